//! What is refused when partitions are added, moved or given leaders, and brokers are unregistered.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;

use super::client::*;
use super::like_kafka;

fn ids(nodes: &[i32]) -> Vec<BrokerId> {
    nodes.iter().copied().map(BrokerId).collect()
}

#[test]
fn partitions_that_cannot_be_added_get_kafkas_code() {
    like_kafka(async |mut client| {
        let topic = client.create(2, &[]).await;
        let grow = |name: &str, count, assigned: Option<&[&[i32]]>| {
            let list =
                |nodes: &&[i32]| CreatePartitionsAssignment::default().with_broker_ids(ids(nodes));
            CreatePartitionsTopic::default()
                .with_name(text(name).into())
                .with_count(count)
                .with_assignments(assigned.map(|lists| lists.iter().map(list).collect()))
        };
        let (requests, expected): (Vec<_>, Vec<_>) = [
            (vec![grow("missing", 3, None)], Some(UnknownTopicOrPartition)),
            (vec![grow("a/b", 3, None)], Some(UnknownTopicOrPartition)),
            (vec![grow(&topic.name, 2, None)], Some(InvalidPartitions)),
            (vec![grow(&topic.name, -1, None)], Some(InvalidPartitions)),
            (vec![grow(&topic.name, 3, Some(&[]))], Some(InvalidReplicaAssignment)),
            (vec![grow(&topic.name, 3, Some(&[&[]]))], Some(InvalidReplicaAssignment)),
            (vec![grow(&topic.name, 3, Some(&[&[9]]))], Some(InvalidReplicaAssignment)),
            (vec![grow(&topic.name, 3, Some(&[&[1, 1]]))], Some(InvalidReplicaAssignment)),
            (vec![grow(&topic.name, 3, Some(&[&[1], &[1]]))], Some(InvalidReplicaAssignment)),
            (vec![grow(&topic.name, 3, None); 2], Some(InvalidRequest)),
            (vec![grow(&topic.name, 3, Some(&[&[1]]))], None),
        ]
        .into_iter()
        .map(|(topics, code)| (topics, vec![code]))
        .unzip();
        let mut codes = Vec::new();
        for topics in requests {
            let request =
                CreatePartitionsRequest::default().with_topics(topics).with_timeout_ms(30_000);
            let results = client.call(&request, 3).await.results;
            codes.push(Vec::from_iter(results.iter().map(|it| error(it.error_code))));
        }
        assert_eq!(codes, expected);
    });
}

#[test]
fn an_election_that_cannot_be_held_gets_kafkas_code() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        for (kind, name, index, expected) in [
            (0, &**topic.name, 0, (None, ElectionNotNeeded)),
            (1, &topic.name, 0, (None, ElectionNotNeeded)),
            (0, &topic.name, 1, (None, UnknownTopicOrPartition)),
            (0, &topic.name, -1, (None, UnknownTopicOrPartition)),
            (0, "missing", 0, (None, UnknownTopicOrPartition)),
            (2, &topic.name, 0, (Some(InvalidRequest), InvalidRequest)),
        ] {
            let wanted = TopicPartitions::default()
                .with_topic(text(name).into())
                .with_partitions(vec![index]);
            let request = ElectLeadersRequest::default()
                .with_election_type(kind)
                .with_topic_partitions(Some(vec![wanted]));
            let response = client.call(&request, 2).await;
            let partition = &response.replica_election_results[0].partition_result[0];
            assert_eq!(
                (error(response.error_code), error(partition.error_code).unwrap()),
                expected
            );
        }
        let everything = ElectLeadersRequest::default().with_topic_partitions(None);
        let results = client.call(&everything, 2).await.replica_election_results;
        assert!(
            results.iter().find(|it| it.topic == topic.name).unwrap().partition_result.is_empty()
        );
    });
}

#[test]
fn a_reassignment_that_cannot_be_made_gets_kafkas_code() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        for (name, index, target, expected) in [
            ("missing", 0, Some(&[1][..]), Some(UnknownTopicOrPartition)),
            (&topic.name, 1, Some(&[1]), Some(UnknownTopicOrPartition)),
            (&topic.name, 0, Some(&[]), Some(InvalidReplicaAssignment)),
            (&topic.name, 0, Some(&[9]), Some(InvalidReplicaAssignment)),
            (&topic.name, 0, Some(&[-1]), Some(InvalidReplicaAssignment)),
            (&topic.name, 0, Some(&[1, 1]), Some(InvalidReplicaAssignment)),
            (&topic.name, 0, None, Some(NoReassignmentInProgress)),
            (&topic.name, 0, Some(&[1]), None),
        ] {
            let partition = ReassignablePartition::default()
                .with_partition_index(index)
                .with_replicas(target.map(ids));
            let wanted = ReassignableTopic::default()
                .with_name(text(name).into())
                .with_partitions(vec![partition]);
            let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![wanted]);
            for version in 0..=1 {
                let response = client.call(&request, version).await;
                assert_eq!(
                    error(response.responses[0].partitions[0].error_code),
                    expected,
                    "{target:?}"
                );
            }
        }
    });
}

#[test]
fn a_broker_that_was_never_registered_cannot_be_unregistered() {
    like_kafka(async |mut client| {
        let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(9));
        assert_eq!(error(client.call(&request, 0).await.error_code), Some(BrokerIdNotRegistered));
    });
}
