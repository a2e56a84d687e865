//! What clients see of a cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use ringwater::runtime::sim::{self, Machine};
use ringwater::runtime::{now, sleep};

use super::Cluster;
use crate::wire::client::*;

impl Cluster {
    /// With one replica. It returns once every node has had time to hear of the topic.
    pub(super) async fn create(&self, through: u32, partitions: i32) -> Topic {
        let request = new_topic(&fresh_name(), partitions, &[]).with_replication_factor(1);
        let created = self.client(through).await.try_create(request).await.unwrap();
        assert_eq!(error(created.error_code), None, "{:?}", created.error_message);
        sleep(Duration::from_millis(20)).await;
        Topic { name: created.name, id: created.topic_id }
    }

    pub(super) async fn leaders(&self, through: u32, topic: &Topic) -> Vec<i32> {
        let partitions = self.topic(through, topic.id).await.unwrap().partitions;
        partitions.iter().map(|partition| partition.leader_id.0).collect()
    }

    async fn partition_led_by(&self, node: u32, topic: &Topic) -> i32 {
        self.leaders(node, topic).await.iter().position(|&leader| leader == node as i32).unwrap()
            as i32
    }

    async fn describe_quorum(
        &self,
        through: u32,
        topic: &str,
        version: i16,
    ) -> DescribeQuorumResponse {
        let topic = TopicData::default()
            .with_topic_name(text(topic).into())
            .with_partitions(vec![PartitionData::default()]);
        self.client(through)
            .await
            .call(&DescribeQuorumRequest::default().with_topics(vec![topic]), version)
            .await
    }
}

#[test]
fn any_node_takes_a_change_and_shows_it_at_once_on_every_shard() {
    sim::run(1, async |world| {
        let mut cluster = Cluster::plan(&world, 3, 1, &[]);
        cluster.nodes().for_each(|node| cluster.config(node).shards = Some(3));
        cluster.settle().await;
        for node in cluster.nodes() {
            let mut client = cluster.client(node).await;
            let created = client.try_create(new_topic(&fresh_name(), 1, &[])).await.unwrap();
            for _shard in 0..3 {
                assert!(cluster.topic(node, created.topic_id).await.is_some());
            }
            client
                .call(&DeleteTopicsRequest::default().with_topic_names(vec![created.name]), 5)
                .await;
            assert!(cluster.topic(node, created.topic_id).await.is_none());
        }
    });
}

#[test]
fn partitions_are_spread_over_racks_and_nodes_and_served_only_by_their_leaders() {
    sim::run(1, async |world| {
        let mut cluster = Cluster::plan(&world, 3, 1, &[]);
        for (node, rack) in (1..).zip(["east", "east", "west", "west"]) {
            cluster.config(node).rack = Some(rack.into());
        }
        cluster.settle().await;
        let topic = cluster.create(4, 8).await;
        assert_eq!(cluster.leaders(2, &topic).await, [1, 3, 2, 4, 1, 3, 2, 4]);

        let (mut leader, mut other) = (cluster.client(3).await, cluster.client(1).await);
        assert_eq!(error(leader.produce(&topic, 1, batch(&["here"])).await.error_code), None);
        assert_eq!(
            error(other.produce(&topic, 1, batch(&["not here"])).await.error_code),
            Some(NotLeaderOrFollower)
        );
        assert_eq!(
            error(other.fetch(&topic.fetch(&[(1, 0)])).await[0].error_code),
            Some(NotLeaderOrFollower)
        );

        // Each listens on a wildcard, so it goes by its peer host.
        for (node, broker) in cluster.nodes().zip(cluster.metadata(1).await.brokers) {
            assert_eq!(
                format!("{}:{}", broker.host, broker.port),
                cluster.address(node).to_string()
            );
        }
    });
}

#[test]
fn replicas_that_cannot_be_had_are_refused() {
    sim::run(1, async |world| {
        let mut client = Cluster::formed(&world, 3, 0).await.client(1).await;
        for (replicas, reason) in [(4, "number of brokers, which is 3"), (0, "must be from 1")] {
            let refused = client
                .try_create(new_topic("orders", 1, &[]).with_replication_factor(replicas))
                .await
                .unwrap();
            assert_eq!(error(refused.error_code), Some(InvalidReplicationFactor));
            assert!(refused.error_message.unwrap().contains(reason));
        }
        for (node, expected) in [(7, Some(InvalidReplicaAssignment)), (3, None)] {
            let assignment =
                CreatableReplicaAssignment::default().with_broker_ids(vec![BrokerId(node)]);
            let topic = new_topic("orders", -1, &[]).with_assignments(vec![assignment]);
            assert_eq!(error(client.try_create(topic).await.unwrap().error_code), expected);
        }
    });
}

#[test]
fn a_broker_that_falls_silent_is_fenced_and_leads_again_when_it_is_back() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 1).await;
        let topic = cluster.create(1, 4).await;
        let index = cluster.partition_led_by(4, &topic).await;
        let mut client = cluster.client(4).await;
        client.produce(&topic, index, batch(&["before"])).await;

        cluster.machine(4).set_frozen(true);
        sleep(Duration::from_millis(2500)).await;
        assert_eq!(cluster.metadata(1).await.brokers.len(), 3);
        let partition = cluster.topic(1, topic.id).await.unwrap().partitions.remove(index as usize);
        assert_eq!(
            (error(partition.error_code), partition.leader_id.0),
            (Some(LeaderNotAvailable), -1)
        );
        assert_eq!(partition.offline_replicas, [4]);
        assert!(!cluster.leaders(1, &cluster.create(1, 8).await).await.contains(&4));
        let everybody = DescribeClusterRequest::default().with_include_fenced_brokers(true);
        assert!(cluster.client(1).await.call(&everybody, 2).await.brokers[3].is_fenced);

        cluster.machine(4).set_frozen(false);
        cluster.settle().await;
        client.produce(&topic, index, batch(&["after"])).await;
        assert_eq!(client.values(&topic, index).await, ["before", "after"]);
        assert_eq!(client.list_offset(&topic, index, -1, 11).await.leader_epoch, 2);
    });
}

#[test]
fn losing_the_leader_fences_nobody_else_and_fails_no_creation() {
    for (seed, harm) in
        (0..20).zip([Machine::kill, |it: &Machine| it.set_frozen(true)].into_iter().cycle())
    {
        sim::run(seed, async move |world| {
            let cluster = Cluster::formed(&world, 3, 2).await;
            let (topic, leader) = (cluster.create(1, 5).await, cluster.leader().unwrap());
            sleep(Duration::from_millis(seed * 17)).await;
            harm(cluster.machine(leader));
            cluster.create(5, 1).await;

            sleep(Duration::from_secs(2)).await;
            for partition in cluster.topic(5, topic.id).await.unwrap().partitions {
                assert_eq!(
                    partition.leader_epoch,
                    i32::from(partition.replica_nodes == [leader as i32])
                );
            }
        });
    }
}

#[test]
fn without_a_quorum_changes_fail_in_time_and_leaders_go_on_serving() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 0).await;
        let (topic, survivor) = (cluster.create(1, 3).await, cluster.leader().unwrap());
        let (index, mut client) =
            (cluster.partition_led_by(survivor, &topic).await, cluster.client(survivor).await);
        cluster.isolate(survivor);

        // First while it still believes that it leads, and then when it knows better.
        for name in ["early", "late"] {
            let (start, topics) = (now(), vec![new_topic(name, 1, &[])]);
            let request = CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(3000);
            let refusal = error(client.call(&request, 7).await.topics[0].error_code).unwrap();
            assert!(refusal.is_retriable() && now() - start < Duration::from_secs(3));
        }
        let start = now();
        let missing = MetadataRequestTopic::default().with_name(Some(text("missing").into()));
        let metadata =
            client.call(&MetadataRequest::default().with_topics(Some(vec![missing])), 13).await;
        assert_eq!(error(metadata.topics[0].error_code), Some(UnknownTopicOrPartition));
        assert_eq!(metadata.controller_id.0, survivor as i32);
        let described = cluster.describe_quorum(survivor, "__cluster_metadata", 2).await;
        assert_eq!(error(described.topics[0].partitions[0].error_code), Some(NotLeaderOrFollower));
        client.produce(&topic, index, batch(&["served"])).await;
        assert_eq!(client.values(&topic, index).await, ["served"]);
        assert!(now() - start < Duration::from_millis(100));

        // What timed out while it waited for a leader is not done behind the client's back.
        world.heal_network();
        cluster.settle().await;
        assert_eq!(cluster.metadata(survivor).await.topics.len(), 1);
    });
}

#[test]
fn a_deposed_leader_does_not_deny_a_topic_that_it_has_not_heard_of() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 0).await;
        let (deposed, other) = (cluster.leader().unwrap(), cluster.follower());
        cluster.isolate(deposed);
        cluster.machine(deposed).set_frozen(true);
        let topic = cluster.create(other, 1).await;

        cluster.machine(deposed).set_frozen(false);
        let deletion = DeleteTopicsRequest::default().with_topic_names(vec![topic.name]);
        let response = cluster.client(deposed).await.call(&deletion, 5).await;
        assert_eq!(error(response.responses[0].error_code), Some(RequestTimedOut));
    });
}

#[test]
fn no_producer_id_is_given_twice_across_nodes_and_leaders() {
    sim::run(1, async |world| {
        let (cluster, mut ids) = (Cluster::formed(&world, 3, 1).await, BTreeSet::new());
        for _ in 0..4 {
            for node in cluster.nodes() {
                assert!(ids.insert(cluster.client(node).await.try_producer_id().await.unwrap()));
            }
            cluster.end(cluster.leader().unwrap(), Machine::cut_power).await;
            cluster.settle().await;
        }
    });
}

#[test]
fn describe_quorum_gives_the_leaders_view_from_any_node() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 1).await;
        let dead = cluster.follower();
        cluster.end(dead, Machine::kill).await;
        sleep(Duration::from_secs(1)).await;

        for version in 0..=2 {
            let mut response = cluster.describe_quorum(4, "__cluster_metadata", version).await;
            let quorum = response.topics.remove(0).partitions.remove(0);
            let committed = cluster.seen().witness.length() as i64;
            assert_eq!(
                (quorum.leader_id.0 as u32, quorum.high_watermark),
                (cluster.leader().unwrap(), committed)
            );
            let replicas = quorum.current_voters.iter().chain(&quorum.observers);
            let ends: Vec<_> = replicas.map(|replica| replica.log_end_offset).collect();
            assert_eq!(ends, [1, 2, 3, 4].map(|node| if node == dead { -1 } else { committed }));
            assert_eq!(
                (quorum.observers.len(), response.nodes.len()),
                (1, if version == 2 { 3 } else { 0 })
            );
        }
        let response = cluster.describe_quorum(4, "orders", 2).await;
        assert_eq!(
            error(response.topics[0].partitions[0].error_code),
            Some(UnknownTopicOrPartition)
        );
    });
}
