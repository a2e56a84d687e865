//! DescribeQuorum: the ZAB quorum, in the terms of Kafka's own. An offset is a count of proposals.

use std::time::Duration;

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};

use super::{broker_id, text};
use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::runtime;
use crate::zab::{NodeStatus, Status};

/// The one partition that Kafka's quorum has.
const TOPIC: &str = "__cluster_metadata";

const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_WITH_NODES: i16 = 2;

pub async fn handle(request: &Request, asked: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let status = request.within(PATIENCE, request.shard().controller.quorum().status()).await;
    let is_sole = matches!(&asked.topics[..], [topic] if topic.partitions.len() == 1);
    let topics = asked.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let index = partition.partition_index;
            match &status {
                _ if !is_sole || *topic.topic_name != *TOPIC || index != 0 => {
                    refusal(ErrorCode::UnknownTopicOrPartition).with_partition_index(index)
                }
                Some(status) => describe(status, request.version()),
                None => refusal(ErrorCode::RequestTimedOut),
            }
        });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    let response = DescribeQuorumResponse::default().with_topics(topics.collect());
    let voters = status.iter().flat_map(|status| &status.nodes).filter(|node| node.is_voter);
    let mut nodes: Vec<_> = voters.map(endpoints).collect();
    nodes.dedup_by_key(|node| node.node_id);
    if request.version() >= FIRST_WITH_NODES { response.with_nodes(nodes) } else { response }
}

fn refusal(code: ErrorCode) -> PartitionData {
    PartitionData::default().with_error_code(code.code())
}

fn describe(status: &Status, version: i16) -> PartitionData {
    let Some(leader) = status.leader else { return refusal(ErrorCode::NotLeaderOrFollower) };
    // Whoever has a session is streamed to without a pause, so "last fetched" is now.
    let now_if = |holds: bool| if holds { runtime::unix_millis() } else { -1 };
    let replica = |NodeStatus { member, logged, .. }: &NodeStatus| {
        let directory = Some(member.identity.directory.0).filter(|_| version >= FIRST_WITH_NODES);
        ReplicaState::default()
            .with_replica_id(broker_id(member.identity.node))
            .with_replica_directory_id(directory.unwrap_or_default())
            .with_log_end_offset(logged.map_or(-1, |count| count as i64))
            .with_last_fetch_timestamp(now_if(logged.is_some()))
            .with_last_caught_up_timestamp(now_if(*logged >= Some(status.committed)))
    };
    let replicas = |are_voters| status.nodes.iter().filter(move |node| node.is_voter == are_voters);
    PartitionData::default()
        .with_leader_id(broker_id(leader))
        .with_leader_epoch(status.epoch.0 as i32)
        .with_high_watermark(status.committed as i64)
        .with_current_voters(replicas(true).map(replica).collect())
        .with_observers(replicas(false).map(replica).collect())
}

fn endpoints(node: &NodeStatus) -> Node {
    let listeners = node.member.address.iter().map(|address| {
        Listener::default()
            .with_name(text("PEER"))
            .with_host(text(&address.host))
            .with_port(address.port)
    });
    Node::default()
        .with_node_id(broker_id(node.member.identity.node))
        .with_listeners(listeners.collect())
}
