//! Metadata, creating and deleting topics, and describing the cluster.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use ringwater::runtime::sleep;

use super::client::*;
use super::{like_kafka, unlike_kafka, with_settings};

fn about(name: &str) -> MetadataRequest {
    MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(name).into()))]))
}

fn delete(name: &str) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_topic_names(vec![text(name).into()]).with_timeout_ms(30_000)
}

#[test]
fn every_version_of_metadata_describes_the_topic_and_its_leader() {
    like_kafka(async |mut client| {
        let topic = client.create(2, &[]).await;
        for version in 0..=13 {
            let all = MetadataRequest::default().with_topics((version == 0).then(Vec::new));
            for request in [about(&topic.name), all] {
                let response = client.call(&request, version).await;
                let [broker] = &response.brokers[..] else { panic!("{:?}", response.brokers) };
                assert_eq!(format!("{}:{}", broker.host, broker.port), client.address.to_string());
                let found = response
                    .topics
                    .iter()
                    .find(|found| found.name.as_ref() == Some(&topic.name))
                    .unwrap();
                assert_eq!(
                    (found.error_code, found.partitions.len(), found.topic_id == topic.id),
                    (0, 2, version >= 10)
                );
                assert!(
                    found.partitions.iter().all(|partition| partition.leader_id == broker.node_id
                        && partition.isr_nodes == [broker.node_id])
                );
            }
        }
        assert!(
            client
                .call(&MetadataRequest::default().with_topics(Some(Vec::new())), 1)
                .await
                .topics
                .is_empty()
        );
    });
}

#[test]
fn metadata_looks_up_ids_and_names_what_it_cannot_find() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let by_id = |id| {
            MetadataRequest::default().with_topics(Some(vec![
                MetadataRequestTopic::default().with_name(None).with_topic_id(id),
            ]))
        };
        assert_eq!(
            client.call(&by_id(topic.id), 12).await.topics[0].name,
            Some(topic.name.clone())
        );
        let unknown = client.call(&by_id(uuid::Uuid::max()), 12).await.topics.remove(0);
        assert_eq!((error(unknown.error_code), unknown.name), (Some(UnknownTopicId), None));

        let without_creating = about(&fresh_name()).with_allow_auto_topic_creation(false);
        for (request, expected) in
            [(without_creating, UnknownTopicOrPartition), (about("../up"), InvalidTopicException)]
        {
            for _ in 0..2 {
                assert_eq!(
                    error(client.call(&request, 13).await.topics[0].error_code),
                    Some(expected)
                );
            }
        }
        let allowed = about(&topic.name)
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(true);
        let allowed = client.call(&allowed, 10).await;
        assert_eq!(
            (allowed.cluster_authorized_operations, allowed.topics[0].topic_authorized_operations),
            (8096, 3576)
        );
    });
}

#[test]
fn asking_for_a_topic_creates_it_ready_for_records() {
    with_settings(&[("num.partitions", "4")], async |mut client| {
        let created = client.call(&about("new"), 13).await.topics.remove(0);
        assert_eq!((created.error_code, created.partitions.len()), (0, 4));
        assert_eq!(client.try_create(new_topic("other", -1, &[])).await.unwrap().num_partitions, 4);
        let (topic, mut other) = (
            Topic { name: text("new").into(), id: created.topic_id },
            Client::connect(client.address).await,
        );
        assert_eq!(other.produce(&topic, 3, batch(&["x"])).await.error_code, 0);
    });
}

#[test]
fn settings_can_forbid_creating_and_deleting_and_name_another_address() {
    let settings = &[
        ("auto.create.topics.enable", "false"),
        ("delete.topic.enable", "false"),
        ("advertised.listeners", "PLAINTEXT://kafka.example:1"),
        ("broker.rack", "r1"),
    ];
    with_settings(settings, async |mut client| {
        let response = client.call(&about("new"), 13).await;
        assert_eq!(error(response.topics[0].error_code), Some(UnknownTopicOrPartition));
        assert_eq!(
            (
                &*response.brokers[0].host,
                response.brokers[0].port,
                response.brokers[0].rack.as_deref()
            ),
            ("kafka.example", 1, Some("r1"))
        );
        let topic = client.create(1, &[]).await;
        assert_eq!(
            error(client.call(&delete(&topic.name), 5).await.responses[0].error_code),
            Some(TopicDeletionDisabled)
        );
    });
}

#[test]
fn every_version_creates_and_deletes() {
    like_kafka(async |mut client| {
        for version in 2..=7 {
            let name = fresh_name();
            let request = CreateTopicsRequest::default().with_topics(vec![new_topic(
                &name,
                1,
                &[("retention.ms", "604800000")],
            )]);
            assert_eq!(
                client.call(&request.clone().with_validate_only(true), version).await.topics[0]
                    .error_code,
                0
            );
            let created = client.call(&request, version).await.topics.remove(0);
            assert_eq!((created.error_code, created.error_message), (0, None));
            if version >= 5 {
                assert_eq!((created.num_partitions, created.replication_factor), (1, 1));
                let source = |name: &str| {
                    created
                        .configs
                        .as_ref()
                        .unwrap()
                        .iter()
                        .find(|config| *config.name == *name)
                        .unwrap()
                        .config_source
                };
                assert_eq!((source("retention.ms"), source("segment.ms")), (1, 5));
            }
            assert_eq!(
                error(client.call(&request, version).await.topics[0].error_code),
                Some(TopicAlreadyExists)
            );

            let by_id = DeleteTopicState::default().with_name(None).with_topic_id(created.topic_id);
            let (request, gone) = match version {
                7 => (
                    DeleteTopicsRequest::default().with_topics(vec![by_id]).with_timeout_ms(30_000),
                    UnknownTopicId,
                ),
                _ => (delete(&name), UnknownTopicOrPartition),
            };
            let deleted = client.call(&request, version - 1).await.responses.remove(0);
            assert_eq!((deleted.error_code, deleted.name), (0, Some(text(&name).into())));
            assert_eq!(
                error(client.call(&request, version - 1).await.responses[0].error_code),
                Some(gone)
            );
        }
    });
}

#[test]
fn a_topic_that_cannot_be_created_gets_kafkas_code() {
    like_kafka(async |mut client| {
        let name = fresh_name();
        client.try_create(new_topic(&format!("{name}.x"), 1, &[])).await;
        let on = |index, node| {
            vec![
                CreatableReplicaAssignment::default()
                    .with_partition_index(index)
                    .with_broker_ids(vec![BrokerId(node)]),
            ]
        };
        for (topic, expected) in [
            (new_topic("..", 1, &[]), Some(InvalidTopicException)),
            (new_topic("a/b", 1, &[]), Some(InvalidTopicException)),
            (new_topic(&"x".repeat(250), 1, &[]), Some(InvalidTopicException)),
            (new_topic(&format!("{name}_x"), 1, &[]), Some(InvalidTopicException)),
            (new_topic("__cluster_metadata", 1, &[]), Some(InvalidRequest)),
            (new_topic(&name, 0, &[]), Some(InvalidPartitions)),
            (new_topic(&name, -2, &[]), Some(InvalidPartitions)),
            (new_topic(&name, i32::MAX, &[]), Some(PolicyViolation)),
            (new_topic(&name, 1, &[]).with_replication_factor(0), Some(InvalidReplicationFactor)),
            (new_topic(&name, 1, &[]).with_replication_factor(2), Some(InvalidReplicationFactor)),
            (new_topic(&name, 1, &[("retention", "1")]), Some(InvalidConfig)),
            (new_topic(&name, 1, &[("retention.ms", "-2")]), Some(InvalidConfig)),
            (new_topic(&name, 1, &[(&"x".repeat(20_000), "1")]), Some(InvalidConfig)),
            (new_topic(&name, 1, &[]).with_assignments(on(0, 1)), Some(InvalidRequest)),
            (new_topic(&name, -1, &[]).with_assignments(on(1, 1)), Some(InvalidReplicaAssignment)),
            (new_topic(&name, -1, &[]).with_assignments(on(0, 9)), Some(InvalidReplicaAssignment)),
            (new_topic(&name, -1, &[]).with_assignments(on(0, 1)), None),
        ] {
            let created = client.try_create(topic.clone()).await.unwrap();
            assert_eq!(
                (error(created.error_code), created.error_message.is_some()),
                (expected, expected.is_some()),
                "{topic:?}"
            );
        }
        let twice =
            CreateTopicsRequest::default().with_topics(vec![new_topic(&fresh_name(), 1, &[]); 2]);
        assert!(
            matches!(&client.call(&twice, 7).await.topics[..], [only] if error(only.error_code) == Some(InvalidRequest))
        );
    });
}

#[test]
fn a_topic_that_is_created_again_starts_empty() {
    unlike_kafka(async |mut client| {
        for round in 0..6 {
            let created = client.try_create(new_topic("again", 2 + round % 2, &[])).await.unwrap();
            let topic = Topic { name: created.name, id: created.topic_id };
            // One life of the topic writes nothing, and so has nothing of its own to wait for.
            if round != 3 {
                assert_eq!(
                    client.produce(&topic, 1, batch(&[&round.to_string()])).await.base_offset,
                    0
                );
                sleep(Duration::from_millis(round as u64 * 10)).await;
                assert_eq!(client.values(&topic, 1).await, [round.to_string()]);
            }
            assert_eq!(client.call(&delete("again"), 5).await.responses[0].error_code, 0);
        }
    });
}

#[test]
fn every_version_describes_the_cluster() {
    like_kafka(async |mut client| {
        let metadata =
            client.call(&MetadataRequest::default().with_topics(Some(Vec::new())), 13).await;
        for version in 0..=2 {
            let cluster = client.call(&DescribeClusterRequest::default(), version).await;
            assert_eq!(
                (Some(cluster.cluster_id), cluster.controller_id),
                (metadata.cluster_id.clone(), metadata.controller_id)
            );
            assert_eq!(
                (cluster.brokers.len(), cluster.brokers[0].port),
                (1, client.address.port().into())
            );
        }
        for (endpoint, expected) in [(2, MismatchedEndpointType), (3, UnsupportedEndpointType)] {
            assert_eq!(
                error(
                    client
                        .call(&DescribeClusterRequest::default().with_endpoint_type(endpoint), 2)
                        .await
                        .error_code
                ),
                Some(expected)
            );
        }
    });
}

#[test]
fn what_is_not_built_is_refused_and_never_ignored() {
    unlike_kafka(async |mut client| {
        let of_share_groups = FindCoordinatorRequest::default().with_key_type(2);
        let response =
            client.call(&of_share_groups.with_coordinator_keys(vec![text("orders")]), 6).await;
        assert_eq!(error(response.coordinators[0].error_code), Some(CoordinatorNotAvailable));
        let tiered = new_topic("new", 1, &[("remote.storage.enable", "true")]);
        assert_eq!(error(client.try_create(tiered).await.unwrap().error_code), Some(InvalidConfig));
    });
}
