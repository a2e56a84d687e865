//! DescribeTopicPartitions: topics in the order of their names, a page of partitions at a time.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
};

use super::{ALL_TOPIC_OPERATIONS, broker_id, topic_name};
use crate::broker::request::Request;
use crate::controller::Image;
use crate::protocol::ErrorCode;
use crate::replication::{PartitionState, Replicas};
use crate::storage::TopicName;

pub async fn handle(
    request: &Request,
    asked: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let (image, mut response) =
        (&request.shard().metadata().image, DescribeTopicPartitionsResponse::default());
    let named: BTreeSet<_> = asked.topics.iter().map(|topic| topic.name.as_str()).collect();
    let start = asked.cursor.as_ref().map(|it| (it.topic_name.as_str(), it.partition_index));
    if start.is_some_and(|(name, index)| index < 0 || !named.is_empty() && !named.contains(name)) {
        let refused = named.iter().map(|name| refusal(name, ErrorCode::InvalidRequest));
        return response.with_topics(refused.collect());
    }
    let (first_name, first_index) = start.unwrap_or_default();
    let names = match named.is_empty() {
        true => image.topics.values().map(|topic| &*topic.name).collect(),
        false => named,
    };

    let limit = request.shard().config.max_described_partitions;
    let mut room = limit.min(asked.response_partition_limit.max(1) as usize);
    for &name in names.range(first_name..) {
        let cursor = |index| {
            Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index))
        };
        if room == 0 {
            return response.with_next_cursor(cursor(0));
        }
        let Some(topic) = image.topic_named(name) else {
            response.topics.push(missing(name));
            continue;
        };
        let skipped = if name == first_name { first_index as usize } else { 0 };
        let mut rest = (0..).zip(&topic.partitions).skip(skipped);
        let page: Vec<_> =
            rest.by_ref().take(room).map(|(index, state)| describe(image, index, state)).collect();
        room -= page.len();
        response.topics.push(
            DescribedTopic::default()
                .with_name(Some(topic_name(name)))
                .with_topic_id(topic.id.0.0)
                .with_is_internal(topic.is_internal())
                .with_topic_authorized_operations(ALL_TOPIC_OPERATIONS)
                .with_partitions(page),
        );
        if let Some((index, _)) = rest.next() {
            return response.with_next_cursor(cursor(index));
        }
    }
    response
}

fn missing(name: &str) -> DescribedTopic {
    let error = match TopicName::new(name) {
        Ok(_) => ErrorCode::UnknownTopicOrPartition,
        Err(_) => ErrorCode::InvalidTopicException,
    };
    refusal(name, error).with_topic_authorized_operations(ALL_TOPIC_OPERATIONS)
}

fn refusal(name: &str, error: ErrorCode) -> DescribedTopic {
    DescribedTopic::default().with_name(Some(topic_name(name))).with_error_code(error.code())
}

fn describe(image: &Image, index: i32, state: &PartitionState) -> Partition {
    let ids = |nodes: &Replicas| nodes.iter().copied().map(broker_id).collect();
    let offline = state.replicas.iter().copied().filter(|&node| !image.is_live(node));
    Partition::default()
        .with_partition_index(index)
        .with_leader_id(state.leader.map_or(BrokerId(-1), broker_id))
        .with_leader_epoch(state.leader_epoch.to_wire())
        .with_replica_nodes(ids(&state.replicas))
        .with_isr_nodes(ids(&state.in_sync))
        .with_eligible_leader_replicas(Some(ids(&state.eligible)))
        .with_last_known_elr(Some(ids(&state.restarted)))
        .with_offline_replicas(ids(&offline.collect()))
}
