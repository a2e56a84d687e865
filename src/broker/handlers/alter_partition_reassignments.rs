//! AlterPartitionReassignments: starts moving partitions to other brokers, or calls that off.

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};

use super::{code_and_message, nodes, partition_key};
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::Command;

pub async fn handle(
    request: &Request,
    asked: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let (metadata, may_change_count) =
        (request.shard().metadata(), asked.allow_replication_factor_change);
    let commands = asked.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|wanted| {
            let partition = partition_key(&metadata.image, &topic.name, wanted.partition_index)?;
            let target = wanted.replicas.as_deref().map(nodes);
            Ok(Command::Reassign { partition, target, may_change_count })
        })
    });
    let mut outcomes =
        request.petition_valid(commands.collect(), patience(asked.timeout_ms)).await.into_iter();

    let topics = asked.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(wanted, outcome)| {
            let (code, message) = code_and_message(&outcome);
            ReassignablePartitionResponse::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_count)
        .with_error_message(None)
        .with_responses(topics.collect())
}
