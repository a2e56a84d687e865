//! ElectLeaders. A preferred election is answered once the old leader has handed over.

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::{code_and_message, partition_key, topic_name};
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::{Command, Election, Image, Refusal};
use crate::protocol::{ErrorCode, Failure};
use crate::replication::PartitionState;
use crate::runtime;
use crate::storage::PartitionKey;

pub async fn handle(request: &Request, asked: ElectLeadersRequest) -> ElectLeadersResponse {
    let election = match asked.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ => {
            let topics = asked.topic_partitions.unwrap_or_default();
            let refusals = std::iter::repeat(Err(ErrorCode::InvalidRequest.into()));
            return respond(topics, refusals).with_error_code(ErrorCode::InvalidRequest.code());
        }
    };
    let (shard, patience) = (request.shard(), patience(asked.timeout_ms));
    let (metadata, deadline) = (shard.metadata(), runtime::now() + patience);
    let topics = asked.topic_partitions.unwrap_or_else(|| all_in_need(&metadata.image, election));
    let keys = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| partition_key(&metadata.image, &topic.topic, index))
    });
    let keys: Vec<_> = keys.collect();
    let commands = keys.iter().map(|key| Ok(Command::Elect(key.clone()?, election))).collect();
    let outcomes = request.petition_valid(commands, patience).await;

    let is_handing_over =
        |image: &Image, key| image.partition(key).is_some_and(|it| it.heir.is_some());
    let granted = || {
        keys.iter()
            .zip(&outcomes)
            .filter_map(|(key, outcome)| outcome.as_ref().and(key.as_ref()).ok())
    };
    let handed_over =
        shard.wait_for_metadata(|now| !granted().any(|&key| is_handing_over(&now.image, key)));
    request.within(deadline - runtime::now(), handed_over).await;

    let metadata = shard.metadata();
    let outcomes = keys
        .into_iter()
        .zip(outcomes)
        .map(|(key, outcome)| outcome.and_then(|_| confirm(&metadata.image, key?, election)));
    respond(topics, outcomes)
}

fn respond(
    topics: Vec<TopicPartitions>,
    mut outcomes: impl Iterator<Item = Result<(), Failure>>,
) -> ElectLeadersResponse {
    let results = topics.into_iter().map(|topic| {
        let results = topic.partitions.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
            let (code, message) = code_and_message(&outcome);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_topic(topic.topic)
            .with_partition_result(results.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(results.collect())
}

fn is_needed(state: &PartitionState, election: Election) -> bool {
    match election {
        Election::Preferred => state.leader != Some(state.replicas[0]),
        Election::Unclean => state.leader.is_none(),
    }
}

fn all_in_need(image: &Image, election: Election) -> Vec<TopicPartitions> {
    let topics = image.topics.values().map(|topic| {
        let partitions =
            (0..).zip(&topic.partitions).filter(|(_, state)| is_needed(state, election));
        TopicPartitions::default()
            .with_topic(topic_name(&topic.name))
            .with_partitions(partitions.map(|(index, _)| index).collect())
    });
    topics.collect()
}

fn confirm(image: &Image, key: PartitionKey, election: Election) -> Result<(), Failure> {
    match image
        .partition(key)
        .filter(|state| election == Election::Preferred && is_needed(state, election))
    {
        None => Ok(()),
        Some(state) if state.heir.is_none() => Err(Refusal::PreferredUnavailable.into()),
        Some(_) => Err(Failure::new(ErrorCode::RequestTimedOut, "the leader has yet to hand over")),
    }
}
