//! DeleteRecords, and producing to and fetching from compacted topics.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use ringwater::record::{BatchBuilder, Codec, Producer, ProducerId, Timestamp};
use ringwater::runtime::{self, now, sleep};

use super::client::*;
use super::{like_kafka, unlike_kafka, with_settings};
use crate::keyed::*;

const HIGH_WATERMARK: i64 = -1;
pub const EARLIEST: i64 = -2;
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

impl Topic {
    /// Below each (partition, offset).
    pub fn deletion(&self, starts: &[(i32, i64)]) -> DeleteRecordsRequest {
        let partitions = starts.iter().map(|&(index, offset)| {
            DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset)
        });
        let topic = DeleteRecordsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(partitions.collect());
        DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(5000)
    }
}

impl Client {
    /// The new start of each partition, in the order of their numbers.
    async fn delete_all(
        &mut self,
        request: &DeleteRecordsRequest,
        version: i16,
    ) -> Option<Vec<Result<i64, ResponseError>>> {
        let mut answers = self.try_call(request, version).await?.topics.remove(0).partitions;
        answers.sort_by_key(|answer| answer.partition_index);
        let outcomes = answers.iter().map(|answer| {
            assert_eq!(answer.error_code != 0, answer.low_watermark == -1);
            error(answer.error_code).map_or(Ok(answer.low_watermark), Err)
        });
        Some(outcomes.collect())
    }

    /// For a request that names one partition. `None` if the node hangs up.
    pub async fn try_delete(
        &mut self,
        request: &DeleteRecordsRequest,
    ) -> Option<Result<i64, ResponseError>> {
        self.delete_all(request, 2).await?.pop()
    }

    async fn delete_before(&mut self, topic: &Topic, start: i64) -> Result<i64, ResponseError> {
        self.try_delete(&topic.deletion(&[(0, start)])).await.unwrap()
    }

    /// What a consumer gets from `next` to the end, which it must reach.
    pub async fn changes(&mut self, topic: &Topic, mut next: u64, max_bytes: i32) -> Vec<Change> {
        let (end, mut changes) = (self.list_offset(topic, 0, -1, 11).await.offset, Vec::new());
        while (next as i64) < end {
            let request = topic.fetch(&[(0, next as i64)]).with_max_bytes(max_bytes);
            let fetched = self.fetch(&request).await.remove(0);
            assert_eq!(error(fetched.error_code), None);
            let bytes = fetched.records.unwrap();
            changes.extend(changes_in(&bytes).into_iter().filter(|(offset, _)| *offset >= next));
            next = end_of(&bytes).filter(|&end| end > next).expect("a consumer gets on");
        }
        changes
    }
}

#[test]
fn every_version_deletes_records_even_from_the_middle_of_a_batch() {
    like_kafka(async |mut client| {
        for version in 0..=2 {
            let topic = client.create(3, &[]).await;
            for partition in [0, 0, 1] {
                client.produce(&topic, partition, batch(&["a", "b", "c"])).await;
            }
            let request = topic.deletion(&[(0, 4), (1, HIGH_WATERMARK), (2, 0), (3, 0)]);
            let starts = client.delete_all(&request, version).await.unwrap();
            assert_eq!(starts, [Ok(4), Ok(3), Ok(0), Err(UnknownTopicOrPartition)]);

            for time in [EARLIEST, 0] {
                assert_eq!(client.list_offset(&topic, 0, time, 11).await.offset, 4);
            }
            let below = client.fetch(&topic.fetch(&[(0, 3)])).await.remove(0);
            assert_eq!(error(below.error_code), Some(OffsetOutOfRange));
            let rest = client.fetch(&topic.fetch(&[(0, 4)])).await.remove(0);
            assert_eq!((rest.log_start_offset, records(&rest).pop()), (4, Some((5, "c".into()))));
            let next = client.produce(&topic, 1, batch(&["d"])).await;
            assert_eq!((next.base_offset, next.log_start_offset), (3, 3));
        }
    });
}

#[test]
fn a_start_never_falls_and_never_passes_the_high_watermark() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        client.produce(&topic, 0, batch(&["a", "b", "c"])).await;
        for (start, expected) in
            [(2, Ok(2)), (1, Ok(2)), (4, Err(OffsetOutOfRange)), (-2, Err(OffsetOutOfRange))]
        {
            assert_eq!(client.delete_before(&topic, start).await, expected, "before {start}");
        }
        assert_eq!(client.list_offset(&topic, 0, EARLIEST, 11).await.offset, 2);
    });
}

#[test]
fn records_are_not_deleted_from_a_topic_that_is_missing_or_only_compacted() {
    like_kafka(async |mut client| {
        for (policy, expected) in
            [("compact", Err(PolicyViolation)), ("compact,delete", Ok(1)), ("", Ok(1))]
        {
            let topic = client.create(1, &[("cleanup.policy", policy)]).await;
            client.produce(&topic, 0, keyed("a=1").into_bytes()).await;
            assert_eq!(client.delete_before(&topic, 1).await, expected, "under {policy:?}");
        }
        let missing = Topic { name: text(&fresh_name()).into(), id: uuid::Uuid::nil() };
        assert_eq!(client.delete_before(&missing, 0).await, Err(UnknownTopicOrPartition));
    });
}

#[test]
fn a_deletion_without_a_timeout_is_waited_for_all_the_same() {
    unlike_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        client.produce(&topic, 0, batch(&["a"])).await;
        let request = topic.deletion(&[(0, 1)]).with_timeout_ms(0);
        assert_eq!(client.try_delete(&request).await, Some(Ok(1)));
    });
}

#[test]
fn a_producer_is_remembered_after_its_records_are_deleted() {
    like_kafka(async |mut client| {
        let (topic, id) = (client.create(1, &[]).await, client.try_producer_id().await.unwrap());
        let producer = Producer { id: ProducerId(id), epoch: 0, base_sequence: 0 };
        let sent = batch_from(BatchBuilder::default().sent_by(producer), &["a", "b"]);
        client.produce(&topic, 0, sent.clone()).await;
        assert_eq!(client.delete_before(&topic, HIGH_WATERMARK).await, Ok(2));
        let repeat = client.produce(&topic, 0, sent).await;
        assert_eq!((error(repeat.error_code), repeat.base_offset), (None, 0));
    });
}

#[test]
fn a_compacted_topic_refuses_a_batch_with_a_null_key_and_takes_an_empty_one() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[COMPACT]).await;
        for codec in [Codec::None, Codec::Lz4] {
            let (mut builder, now) =
                (BatchBuilder::default().compressed(codec), Timestamp(runtime::unix_millis()));
            builder.push(now, Some(b"a"), Some(b"1"), &[]).push(now, None, Some(b"2"), &[]);
            let answer = client.produce(&topic, 0, builder.build().into_bytes()).await;
            assert_eq!(error(answer.error_code), Some(InvalidRecord));
            assert_eq!(Vec::from_iter(answer.record_errors.iter().map(|it| it.batch_index)), [1]);
        }
        client.produce(&topic, 0, keyed("=1 a").into_bytes()).await;
        assert_eq!(listed(&client.changes(&topic, 0, 1 << 20).await), "0:=1 1:a");
    });
}

#[test]
fn a_consumer_gets_across_gaps_and_empty_batches_from_any_offset() {
    like_kafka(async |mut client| {
        let settings = [COMPACT, ("segment.ms", "1000"), ("min.cleanable.dirty.ratio", "0")];
        let (topic, id) = (client.create(1, &settings).await, client.try_producer_id().await);
        let producer = Producer { id: ProducerId(id.unwrap()), epoch: 0, base_sequence: 0 };
        let emptied = keyed_from(BatchBuilder::default().sent_by(producer), "a=3 b=2").into_bytes();
        for changes in ["a=1", "c=1 a=2 b=1"] {
            client.produce(&topic, 0, keyed(changes).into_bytes()).await;
        }
        client.produce(&topic, 0, emptied.clone()).await;
        for changes in ["a=4", "a=5", "b a=6"] {
            client.produce(&topic, 0, keyed(changes).into_bytes()).await;
        }
        sleep(Duration::from_millis(1500)).await;
        client.produce(&topic, 0, keyed("z=1").into_bytes()).await;

        let start = now();
        while client.changes(&topic, 0, 1 << 20).await.len() > 4 {
            assert!(now() - start < Duration::from_secs(60), "it is never compacted");
            sleep(Duration::from_millis(500)).await;
        }
        let left = client.changes(&topic, 0, 1 << 20).await;
        assert_eq!(listed(&left), "1:c=1 8:b 9:a=6 10:z=1");
        for from in 0..=11 {
            let expected = &left[left.partition_point(|(offset, _)| *offset < from)..];
            assert_eq!(client.changes(&topic, from, 1).await, expected);
        }
        assert_eq!(client.list_offset(&topic, 0, EARLIEST, 11).await.offset, 0);
        assert_eq!(client.list_offset(&topic, 0, 0, 11).await.offset, 1);
        assert_eq!(client.produce(&topic, 0, emptied).await.base_offset, 4);
    });
}

#[test]
fn retention_first_looks_after_its_delay_and_then_at_its_interval() {
    const TIMERS: &[(&str, &str)] =
        &[("log.initial.task.delay.ms", "10000"), ("log.retention.check.interval.ms", "3000")];
    with_settings(TIMERS, async |mut client| {
        let topic = client.create(1, &[("retention.ms", "1")]).await;
        for (start, kept_millis) in [(0, 9000), (1, 2000)] {
            client.produce(&topic, 0, batch(&["a"])).await;
            sleep(Duration::from_millis(kept_millis)).await;
            assert_eq!(client.list_offset(&topic, 0, EARLIEST, 11).await.offset, start);
            sleep(Duration::from_millis(1500)).await;
            assert_eq!(client.list_offset(&topic, 0, EARLIEST, 11).await.offset, start + 1);
        }
    });
}

#[test]
fn an_idle_producer_is_forgotten_at_the_next_check() {
    const TIMERS: &[(&str, &str)] = &[
        ("producer.id.expiration.ms", "1000"),
        ("producer.id.expiration.check.interval.ms", "10000"),
    ];
    with_settings(TIMERS, async |mut client| {
        let topic = client.create(1, &[]).await;
        let producer = Producer { id: ProducerId(7), epoch: 0, base_sequence: 0 };
        let sent = batch_from(BatchBuilder::default().sent_by(producer), &["a"]);
        for (pause_seconds, expected) in [(0, 0), (8, 0), (3, 1)] {
            sleep(Duration::from_secs(pause_seconds)).await;
            assert_eq!(client.produce(&topic, 0, sent.clone()).await.base_offset, expected);
        }
    });
}
