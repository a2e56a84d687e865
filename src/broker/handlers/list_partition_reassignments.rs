//! ListPartitionReassignments. Partitions that are not moving, or do not exist, are left out.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::{broker_id, topic_name};
use crate::broker::request::Request;
use crate::controller::Topic;
use crate::replication::{PartitionState, Replicas};

pub async fn handle(
    request: &Request,
    asked: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in asked.topics.iter().flatten() {
        wanted.entry(&topic.name).or_default().extend(&topic.partition_indexes);
    }
    let list = |topic: &Topic| {
        let indexes =
            asked.topics.as_ref().map_or(Some(None), |_| wanted.get(&*topic.name).map(Some))?;
        let partitions = (0..)
            .zip(&topic.partitions)
            .filter(|(index, _)| indexes.is_none_or(|it| it.contains(index)));
        let moving: Vec<_> =
            partitions.filter_map(|(index, state)| describe(index, state)).collect();
        let listed = OngoingTopicReassignment::default().with_name(topic_name(&topic.name));
        (!moving.is_empty()).then(|| listed.with_partitions(moving))
    };
    let topics =
        request.shard().metadata().image.topics.values().filter_map(|it| list(it)).collect();
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
}

fn describe(index: i32, state: &PartitionState) -> Option<OngoingPartitionReassignment> {
    let moving = state.moving.as_ref()?;
    let without = |nodes: &Replicas, others: &[_]| {
        nodes.iter().filter(|node| !others.contains(*node)).copied().map(broker_id).collect()
    };
    Some(
        OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(without(&state.replicas, &[]))
            .with_adding_replicas(without(&moving.target, &moving.origin))
            .with_removing_replicas(without(&state.replicas, &moving.target)),
    )
}
