//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer learns that the log was cut.

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::record::{LeaderEpoch, Offset};
use crate::replication::{Leader, ReplicaError};

type End = Option<(LeaderEpoch, Offset)>;

pub async fn handle(
    request: &Request,
    asked: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let shard = request.shard();
    let questions = asked.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let epoch = LeaderEpoch::from_wire(partition.leader_epoch);
            shard.address(&topic.topic, partition.partition, partition.current_leader_epoch, epoch)
        })
    });
    let mut answers = shard.ask_leaders(questions.collect(), look_up).await;

    let topics = asked.topics.iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut answers);
        let partitions =
            answers.map(|(partition, answer)| describe(answer).with_partition(partition.partition));
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn look_up(leader: &Leader, epoch: Option<LeaderEpoch>) -> Result<End, ReplicaError> {
    Ok(epoch.and_then(|epoch| leader.log().end_of_epoch(epoch)))
}

fn describe(answer: Result<End, ErrorCode>) -> EpochEndOffset {
    let response = EpochEndOffset::default();
    match answer {
        Ok(Some((epoch, end))) => {
            response.with_leader_epoch(epoch.to_wire()).with_end_offset(end.to_wire())
        }
        Ok(None) => response,
        Err(error) => response.with_error_code(error.code()),
    }
}
