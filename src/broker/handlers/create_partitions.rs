//! CreatePartitions. It is answered once this node's metadata shows the partitions.

use std::collections::BTreeSet;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::{code_and_message, nodes, repeated};
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::{Command, MAX_PARTITIONS_AT_ONCE, MorePartitions, Refusal};
use crate::protocol::{ErrorCode, Failure};

pub async fn handle(
    request: &Request,
    mut asked: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let metadata = request.shard().metadata();
    let repeats = repeated(asked.topics.iter().map(|topic| topic.name.clone()));
    let mut answered = BTreeSet::new();
    asked.topics.retain(|topic| answered.insert(topic.name.clone()));
    let mut added = 0;
    let command = |topic: &CreatePartitionsTopic| {
        if repeats.contains(&topic.name) {
            return Err(Failure::new(
                ErrorCode::InvalidRequest,
                "the request names this topic twice",
            ));
        }
        let count = topic.count.max(0) as u32;
        let known = metadata.image.topic_named(&topic.name);
        added += known.map_or(0, |known| (count as usize).saturating_sub(known.partitions.len()));
        if added > MAX_PARTITIONS_AT_ONCE {
            return Err(Refusal::TooManyPartitions.into());
        }
        let assigned = topic.assignments.as_ref();
        Ok(Command::AddPartitions(MorePartitions {
            topic: topic.name.to_string(),
            count,
            assigned: assigned.map(|lists| lists.iter().map(|it| nodes(&it.broker_ids)).collect()),
            validate_only: asked.validate_only,
            voters: metadata.voters.clone(),
        }))
    };
    let commands = asked.topics.iter().map(command).collect();
    let outcomes = request.petition_valid(commands, patience(asked.timeout_ms)).await;

    let results = asked.topics.iter().zip(outcomes).map(|(topic, outcome)| {
        let (code, message) = code_and_message(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
