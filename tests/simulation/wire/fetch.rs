//! Fetch, ListOffsets and OffsetForLeaderEpoch.

use std::time::Duration;

use futures_util::future::join;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use ringwater::record::{BatchBuilder, Codec, Timestamp};
use ringwater::runtime::{now, sleep};

use super::client::*;
use super::{like_kafka, unlike_kafka, with_settings};

const BRIEFLY: Duration = Duration::from_millis(200);

/// Three partitions of three batches, each of 1,000 bytes.
async fn three_by_three(client: &mut Client) -> Topic {
    let topic = client.create(3, &[]).await;
    for partition in (0..9).map(|number| number % 3) {
        let batch = batch(&[&"x".repeat(930)]);
        assert_eq!(batch.len(), 1000);
        client.produce(&topic, partition, batch).await;
    }
    topic
}

#[test]
fn every_version_returns_the_batch_that_holds_the_offset() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        for values in [&["a"][..], &["b", "c"], &["d"]] {
            client.produce(&topic, 0, batch(values)).await;
        }
        for version in 4..=18 {
            let read_committed = version % 2 == 0;
            let request = topic.fetch(&[(0, 2)]).with_isolation_level(read_committed.into());
            let fetched =
                client.call(&request, version).await.responses.remove(0).partitions.remove(0);
            assert_eq!(records(&fetched), [(1, "b".into()), (2, "c".into()), (3, "d".into())]);
            assert_eq!((fetched.high_watermark, fetched.last_stable_offset), (4, 4));
            assert_eq!(fetched.aborted_transactions, read_committed.then(Vec::new));
        }
    });
}

#[test]
fn byte_limits_hold_but_for_the_first_batch() {
    like_kafka(async |mut client| {
        let topic = three_by_three(&mut client).await;
        for (offsets, max_bytes, partition_max_bytes, expected) in [
            ([0, 0, 0], 9000, 3000, [3, 3, 3]),
            ([0, 0, 0], 9000, 2500, [2, 2, 2]),
            ([0, 0, 0], 3000, 3000, [3, 0, 0]),
            ([0, 0, 0], 4000, 3000, [3, 1, 0]),
            ([0, 0, 0], 5000, 2000, [2, 2, 1]),
            ([0, 0, 0], 9000, 10, [1, 0, 0]),
            ([3, 0, 0], 10, 3000, [0, 1, 0]),
            ([3, 3, 1], 0, 0, [0, 0, 1]),
        ] {
            let mut request = topic
                .fetch(&[0, 1, 2].map(|index| (index as i32, offsets[index])))
                .with_max_bytes(max_bytes);
            request.topics[0]
                .partitions
                .iter_mut()
                .for_each(|partition| partition.partition_max_bytes = partition_max_bytes);
            let counts: Vec<_> =
                client.fetch(&request).await.iter().map(|fetched| records(fetched).len()).collect();
            assert_eq!(counts, expected, "{max_bytes} in all, {partition_max_bytes} each");
        }
    });
}

#[test]
fn the_nodes_own_limit_holds_too() {
    with_settings(&[("fetch.max.bytes", "2500")], async |mut client| {
        let topic = three_by_three(&mut client).await;
        assert_eq!(records(&client.fetch(&topic.fetch(&[(0, 0)])).await[0]).len(), 2);
    });
}

#[test]
fn a_long_poll_ends_when_min_bytes_have_come() {
    like_kafka(async |mut client| {
        let topic = client.create(3, &[]).await;
        let mut producer = Client::connect(client.address).await;
        let request =
            topic.fetch(&[(0, 0), (1, 0), (2, 0)]).with_max_wait_ms(20_000).with_min_bytes(100);
        let start = now();
        let producing = async {
            for partition in [1, 2] {
                sleep(BRIEFLY).await;
                producer.produce(&topic, partition, batch(&["x"])).await;
            }
        };
        let (fetched, ()) = join(client.fetch(&request), producing).await;
        assert_eq!(
            fetched.iter().map(|fetched| records(fetched).len()).collect::<Vec<_>>(),
            [0, 1, 1]
        );
        assert!(now() - start < Duration::from_secs(10));
    });
}

#[test]
fn a_long_poll_that_gets_too_little_ends_on_time_with_what_there_is() {
    like_kafka(async |mut client| {
        let topic = three_by_three(&mut client).await;
        for (offset, expected) in [(2, 1), (3, 0)] {
            let start = now();
            let fetched = client
                .fetch(&topic.fetch(&[(0, offset)]).with_max_wait_ms(300).with_min_bytes(1001))
                .await;
            assert!(now() - start >= Duration::from_millis(290));
            assert_eq!(records(&fetched[0]).len(), expected);
        }
    });
}

#[test]
fn an_error_is_answered_at_once_with_empty_records() {
    like_kafka(async |mut client| {
        let topic = client.create(2, &[]).await;
        let missing = Topic { name: text(&fresh_name()).into(), id: uuid::Uuid::max() };
        let mut from_the_future = topic.fetch(&[(0, 0)]);
        from_the_future.topics[0].partitions[0].current_leader_epoch = 5;
        let start = now();
        for (request, version, expected) in [
            (topic.fetch(&[(1, 0), (0, 1)]), 18, OffsetOutOfRange),
            (topic.fetch(&[(0, -5)]), 18, OffsetOutOfRange),
            (topic.fetch(&[(2, 0)]), 18, UnknownTopicOrPartition),
            (missing.fetch(&[(0, 0)]), 12, UnknownTopicOrPartition),
            (missing.fetch(&[(0, 0)]), 13, UnknownTopicId),
            (from_the_future, 18, UnknownLeaderEpoch),
        ] {
            let fetched = client
                .call(&request.with_max_wait_ms(20_000), version)
                .await
                .responses
                .remove(0)
                .partitions
                .pop()
                .unwrap();
            assert_eq!(
                (error(fetched.error_code), fetched.high_watermark, fetched.records.as_deref()),
                (Some(expected), -1, Some(&[][..]))
            );
        }
        assert!(now() - start < Duration::from_secs(10));

        let incremental = topic.fetch(&[]).with_session_id(77).with_session_epoch(3);
        assert_eq!(
            error(client.call(&incremental, 18).await.error_code),
            Some(FetchSessionIdNotFound)
        );
    });
}

#[test]
fn deleting_a_topic_ends_the_polls_on_it() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let mut admin = Client::connect(client.address).await;
        let start = now();
        let deleting = async {
            sleep(BRIEFLY).await;
            admin
                .call(
                    &DeleteTopicsRequest::default()
                        .with_topic_names(vec![topic.name.clone()])
                        .with_timeout_ms(30_000),
                    5,
                )
                .await
        };
        let (fetched, _) =
            join(client.fetch(&topic.fetch(&[(0, 0)]).with_max_wait_ms(20_000)), deleting).await;
        assert!(fetched[0].error_code != 0 && now() - start < Duration::from_secs(10));
    });
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    like_kafka(async |mut client| {
        let topic = client.create(2, &[("retention.ms", "-1")]).await;
        for (times, codec) in [
            (&[2, 4, 6, 8][..], Codec::None),
            (&[3, 1], Codec::Gzip),
            (&[9, 20, 20, 7], Codec::Lz4),
            (&[20, 5], Codec::None),
        ] {
            let mut builder = BatchBuilder::default().compressed(codec);
            times.iter().for_each(|&time| _ = builder.push(Timestamp(time), None, Some(b"x"), &[]));
            client.produce(&topic, 0, builder.build().into_bytes()).await;
        }
        let (nothing, first, end) = ((-1, -1), (0, -1), (12, -1));
        let cases = [
            (0, 1, (0, 2)),
            (5, 1, (2, 6)),
            (9, 1, (6, 9)),
            (10, 1, (7, 20)),
            (21, 1, nothing),
            (-1, 1, end),
            (-2, 1, first),
            (-3, 7, (7, 20)),
            (-4, 8, first),
            (-5, 9, nothing),
            (-6, 11, nothing),
        ];
        for (asked, since_version, expected) in cases {
            for version in 1..=11 {
                let found = client.list_offset(&topic, 0, asked, version).await;
                let expected = if version >= since_version {
                    (None, expected)
                } else {
                    (Some(UnsupportedVersion), nothing)
                };
                assert_eq!(
                    (error(found.error_code), (found.offset, found.timestamp)),
                    expected,
                    "{asked} at version {version}"
                );
                assert_eq!(
                    found.leader_epoch,
                    if version >= 4 && found.offset >= 0 { 0 } else { -1 }
                );
            }
        }
        for (asked, expected) in [(-1, 0), (-2, 0), (-3, -1), (0, -1)] {
            assert_eq!(
                client.list_offset(&topic, 1, asked, 11).await.offset,
                expected,
                "{asked} on an empty partition"
            );
        }
        assert_eq!(
            error(client.list_offset(&topic, 2, -1, 11).await.error_code),
            Some(UnknownTopicOrPartition)
        );
    });
}

pub async fn end_of_epoch(
    client: &mut Client,
    topic: &Topic,
    epoch: i32,
    version: i16,
) -> (i32, i64) {
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(vec![partition]);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    let end = client.call(&request, version).await.topics.remove(0).partitions.remove(0);
    assert_eq!(end.error_code, 0);
    (end.leader_epoch, end.end_offset)
}

#[test]
fn the_current_epoch_ends_where_the_log_does() {
    like_kafka(async |mut client| {
        let topic = three_by_three(&mut client).await;
        for version in 2..=4 {
            assert_eq!(end_of_epoch(&mut client, &topic, 0, version).await, (0, 3));
            assert_eq!(end_of_epoch(&mut client, &topic, 1, version).await, (-1, -1));
        }
        let mut ahead = topic.fetch(&[(0, 5)]);
        ahead.topics[0].partitions[0].last_fetched_epoch = 0;
        let diverging = client.fetch(&ahead).await.remove(0).diverging_epoch;
        assert_eq!((diverging.epoch, diverging.end_offset), (0, 3));
    });
}

#[test]
fn a_partition_is_read_once_however_often_a_fetch_names_it() {
    unlike_kafka(async |mut client| {
        let topic = three_by_three(&mut client).await;
        let fetched = client.fetch(&topic.fetch(&[(0, 0), (1, 0), (0, 1)])).await;
        assert_eq!(
            fetched.iter().map(|fetched| error(fetched.error_code)).collect::<Vec<_>>(),
            [None, None, Some(InvalidRequest)]
        );
    });
}
