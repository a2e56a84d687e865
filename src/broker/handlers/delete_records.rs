//! DeleteRecords. It is answered once every in-sync replica has its new start on the disk.

use std::rc::Rc;

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::{Question, sift};
use crate::broker::Shard;
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::config::CleanupPolicy;
use crate::controller::is_internal;
use crate::protocol::ErrorCode;
use crate::record::Offset;
use crate::replication::Leader;
use crate::runtime;

const HIGH_WATERMARK: i64 = -1;

pub async fn handle(request: &Request, asked: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let (shard, deadline) = (request.shard(), runtime::now() + patience(asked.timeout_ms));
    let questions = asked.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let question =
                shard.address(&topic.name, partition.partition_index, -1, partition.offset)?;
            if is_internal(&topic.name) {
                Err(ErrorCode::InvalidTopicException)
            } else {
                Ok(question)
            }
        })
    });
    let (questions, gaps) = sift(questions);
    let answers = shard.scatter(questions, move |owner, questions| {
        let started: Vec<_> = questions.into_iter().map(|it| start(owner, it)).collect();
        async move {
            let mut answers = Vec::with_capacity(started.len());
            for deletion in started {
                answers.push(match deletion {
                    Ok((leader, start)) => {
                        leader.deleted(start, deadline).await.map_err(Into::into)
                    }
                    Err(code) => Err(code),
                });
            }
            answers
        }
    });
    let mut answers = gaps.fill(answers.await);

    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(partition, answer)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index)
                .with_low_watermark(answer.map_or(-1, Offset::to_wire))
                .with_error_code(answer.err().map_or(0, |error| error.code()))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

/// On the owner.
fn start(owner: &Shard, question: Question<i64>) -> Result<(Rc<Leader>, Offset), ErrorCode> {
    let leader = owner.leader(question.partition, None)?;
    let policy = leader.log().config().cleanup_policy.clone();
    if !policy.is_empty() && !policy.contains(&CleanupPolicy::Delete) {
        return Err(ErrorCode::PolicyViolation);
    }
    let start = match question.asked {
        HIGH_WATERMARK => leader.high_watermark(),
        offset => Offset::from_wire(offset).ok_or(ErrorCode::OffsetOutOfRange)?,
    };
    leader.delete_before(start)?;
    Ok((leader, start))
}
