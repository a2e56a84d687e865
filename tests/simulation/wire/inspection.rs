//! Describing partitions, their producers and their directory.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::*;
use ringwater::record::{BatchBuilder, Producer, ProducerId};

use super::client::*;
use super::{like_kafka, with_settings};

fn about(
    names: &[&str],
    limit: i32,
    cursor: Option<(&str, i32)>,
) -> DescribeTopicPartitionsRequest {
    let cursor = cursor.map(|(name, index)| {
        Cursor::default().with_topic_name(text(name).into()).with_partition_index(index)
    });
    DescribeTopicPartitionsRequest::default()
        .with_topics(
            names.iter().map(|name| TopicRequest::default().with_name(text(name).into())).collect(),
        )
        .with_response_partition_limit(limit)
        .with_cursor(cursor)
}

/// The partitions of each topic on a page, and where the next page starts.
fn page(response: &DescribeTopicPartitionsResponse) -> (Vec<Vec<i32>>, Option<(&str, i32)>) {
    let topics = response
        .topics
        .iter()
        .map(|it| it.partitions.iter().map(|it| it.partition_index).collect());
    (
        topics.collect(),
        response.next_cursor.as_ref().map(|it| (it.topic_name.as_str(), it.partition_index)),
    )
}

#[test]
fn partitions_come_in_pages_in_the_order_of_their_topics_names() {
    like_kafka(async |mut client| {
        let mut topics = [client.create(3, &[]).await, client.create(3, &[]).await];
        topics.sort_by_key(|topic| topic.name.clone());
        let [a, b] = topics.each_ref().map(|topic| topic.name.as_str());
        for (limit, cursor, expected) in [
            (100, None, (vec![vec![0, 1, 2], vec![0, 1, 2]], None)),
            (0, None, (vec![vec![0]], Some((a, 1)))),
            (3, None, (vec![vec![0, 1, 2]], Some((b, 0)))),
            (2, Some((a, 2)), (vec![vec![2], vec![0]], Some((b, 1)))),
            (2, Some((b, 1)), (vec![vec![1, 2]], None)),
        ] {
            assert_eq!(page(&client.call(&about(&[b, a, b], limit, cursor), 0).await), expected);
        }

        let topic = client.call(&about(&[], 1, Some((b, 2))), 0).await.topics.remove(0);
        assert_eq!(
            (topic.topic_id, topic.is_internal, topic.topic_authorized_operations),
            (topics[1].id, false, 3576)
        );
        let [partition] = &topic.partitions[..] else { panic!("{topic:?}") };
        assert_eq!(
            (partition.leader_id, &partition.isr_nodes[..]),
            (BrokerId(1), &[BrokerId(1)][..])
        );
        assert_eq!(partition.eligible_leader_replicas, Some(Vec::new()));

        for (request, expected) in [
            (about(&["missing"], 1, None), UnknownTopicOrPartition),
            (about(&["a/b"], 1, None), InvalidTopicException),
            (about(&[a], 1, Some((b, 0))), InvalidRequest),
            (about(&[a], 1, Some((a, -1))), InvalidRequest),
        ] {
            assert_eq!(error(client.call(&request, 0).await.topics[0].error_code), Some(expected));
        }
    });
}

#[test]
fn a_page_is_no_longer_than_the_node_allows() {
    with_settings(&[("max.request.partition.size.limit", "2")], async |mut client| {
        let topic = client.create(3, &[]).await;
        let response = client.call(&about(&[], 100, None), 0).await;
        assert_eq!(page(&response), (vec![vec![0, 1]], Some((topic.name.as_str(), 2))));
    });
}

#[test]
fn a_partition_names_its_idempotent_producers() {
    like_kafka(async |mut client| {
        let (topic, id) = (client.create(2, &[]).await, client.try_producer_id().await.unwrap());
        let builder = BatchBuilder::default().sent_by(Producer {
            id: ProducerId(id),
            epoch: 0,
            base_sequence: 0,
        });
        client.produce(&topic, 1, batch_from(builder, &["a", "b"])).await;
        client.produce(&topic, 0, batch(&["anonymous"])).await;

        let topics = [(&**topic.name, vec![0, 1, 2]), ("missing", vec![0]), ("a/b", vec![0])].map(
            |(name, indexes)| {
                describe_producers_request::TopicRequest::default()
                    .with_name(text(name).into())
                    .with_partition_indexes(indexes)
            },
        );
        let response =
            client.call(&DescribeProducersRequest::default().with_topics(topics.into()), 0).await;
        let partitions: Vec<_> =
            response.topics.iter().flat_map(|topic| &topic.partitions).collect();
        let unknown = (Some(UnknownTopicOrPartition), 0);
        assert_eq!(
            Vec::from_iter(
                partitions.iter().map(|it| (error(it.error_code), it.active_producers.len()))
            ),
            [(None, 0), (None, 1), unknown, unknown, (Some(InvalidTopicException), 0)]
        );
        let producer = &partitions[1].active_producers[0];
        assert_eq!(
            (producer.producer_id.0, producer.producer_epoch, producer.last_sequence),
            (id as i64, 0, 1)
        );
        assert_eq!((producer.coordinator_epoch, producer.current_txn_start_offset), (-1, -1));
        assert!(
            (0..60_000).contains(&(ringwater::runtime::unix_millis() - producer.last_timestamp))
        );
    });
}

#[test]
fn every_version_gives_a_partitions_size_and_later_ones_the_volumes() {
    like_kafka(async |mut client| {
        let (topic, batch) = (client.create(1, &[]).await, batch(&["m"]));
        client.produce(&topic, 0, batch.clone()).await;
        for version in 1..=5 {
            let request = DescribeLogDirsRequest::default().with_topics(None);
            let directory = client.call(&request, version).await.results.remove(0);
            let found = directory.topics.iter().find(|it| it.name == topic.name).unwrap();
            assert_eq!(found.partitions[0].partition_size, batch.len() as i64);
            assert_eq!((1..=directory.total_bytes).contains(&directory.usable_bytes), version >= 4);
            assert!(!directory.is_cordoned);
        }
    });
}
