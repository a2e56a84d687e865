//! Transactions on one node.

mod lifetime;
mod offsets;
mod operating;
mod refusals;

use std::ops::Deref;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use ringwater::record::Outcome::{self, Abort, Commit};
use ringwater::runtime::{now, sleep};

use super::client::*;
use super::{like_kafka, unlike_kafka, with_settings};
use crate::keyed::{keyed, listed};
use crate::transactional::Protocol::{self, First, Second};
use crate::transactional::{Transactor, committed_in};

const MOMENT: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE_MS: i32 = 60_000;

type Answer<T = ()> = Result<T, ResponseError>;

fn answer(code: i16) -> Answer {
    error(code).map_or(Ok(()), Err)
}

/// A producer with a transactional id of its own, and a connection.
struct Producer {
    me: Transactor,
    client: Client,
}

impl Deref for Producer {
    type Target = Transactor;

    fn deref(&self) -> &Transactor {
        &self.me
    }
}

impl Producer {
    async fn new(client: &Client, protocol: Protocol) -> Self {
        Self::named(client, &fresh_name(), protocol, MINUTE_MS).await
    }

    /// It fences whoever has had that id.
    async fn named(client: &Client, name: &str, protocol: Protocol, timeout_ms: i32) -> Self {
        let mut producer = Self {
            me: Transactor::new(name, protocol),
            client: Client::connect(client.address).await,
        };
        let find = FindCoordinatorRequest::default().with_key(text(name)).with_key_type(1);
        while producer.client.call(&find, 3).await.error_code != 0
            || producer
                .start(timeout_ms)
                .await
                .is_err_and(|it| it.is_retriable() || it == ConcurrentTransactions)
        {
            sleep(MOMENT).await;
        }
        assert!(producer.id >= 0);
        producer
    }

    async fn call<R: Request>(&mut self, (request, version): (R, i16)) -> R::Response {
        self.client.call(&request, version).await
    }

    async fn start(&mut self, timeout_ms: i32) -> Answer {
        let response = self.call(self.init(timeout_ms)).await;
        answer(response.error_code).map(|()| {
            (self.me.id, self.me.epoch) = (response.producer_id.0, response.producer_epoch)
        })
    }

    async fn enrol(&mut self, topic: &Topic, partitions: &[i32], version: i16) -> Vec<Answer> {
        let mut topics =
            self.call((self.add(topic, partitions).0, version)).await.results_by_topic_v3_and_below;
        topics[0].results_by_partition.sort_by_key(|it| it.partition_index);
        topics[0].results_by_partition.iter().map(|it| answer(it.partition_error_code)).collect()
    }

    async fn send(&mut self, request: (ProduceRequest, i16)) -> Answer<i64> {
        let stored = self.call(request).await.responses.remove(0).partition_responses.remove(0);
        assert_eq!(stored.error_code != 0, stored.base_offset == -1);
        answer(stored.error_code).and(Ok(stored.base_offset))
    }

    /// It must be taken.
    async fn put(&mut self, topic: &Topic, partition: i32, sequence: i32, changes: &str) {
        if self.protocol == First {
            assert_eq!(self.enrol(topic, &[partition], 3).await, [Ok(())]);
        }
        self.send(self.produce(topic, partition, sequence, changes)).await.unwrap();
    }

    /// Returns once the markers are written.
    async fn finish(&mut self, outcome: Outcome) -> Answer {
        let response = self.call(self.end(outcome)).await;
        if response.producer_id.0 >= 0 {
            (self.me.id, self.me.epoch) = (response.producer_id.0, response.producer_epoch);
        }
        while self.state().await.starts_with("Prepare") {
            sleep(MOMENT).await;
        }
        answer(response.error_code)
    }

    async fn describe(&mut self) -> TransactionState {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()]);
        self.call((request, 0)).await.transaction_states.remove(0)
    }

    async fn state(&mut self) -> String {
        self.describe().await.transaction_state.to_string()
    }
}

impl Client {
    /// What a reader of committed transactions gets, the last stable offset and the high watermark.
    async fn committed(&mut self, topic: &Topic, partition: i32) -> (String, i64, i64) {
        let fetched =
            self.fetch(&topic.fetch(&[(partition, 0)]).with_isolation_level(1)).await.remove(0);
        (listed(&committed_in(&fetched)), fetched.last_stable_offset, fetched.high_watermark)
    }
}

#[test]
fn a_transaction_shows_in_all_its_partitions_or_in_none() {
    like_kafka(async |mut client| {
        for protocol in [First, Second] {
            let (topic, mut producer) =
                (client.create(2, &[]).await, Producer::new(&client, protocol).await);
            for (round, outcome) in (0..).zip([Abort, Commit]) {
                for partition in 0..2 {
                    producer
                        .put(
                            &topic,
                            partition,
                            if protocol == First { round } else { 0 },
                            &format!("a={outcome:?}"),
                        )
                        .await;
                }
                let end = 2 * i64::from(round);
                assert_eq!(client.committed(&topic, 1).await, (String::new(), end, end + 1));
                producer.finish(outcome).await.unwrap();
                assert_eq!(producer.state().await, format!("Complete{outcome:?}"));
            }
            assert_eq!(producer.epoch, if protocol == First { 0 } else { 2 });
            for partition in 0..2 {
                assert_eq!(client.committed(&topic, partition).await, ("2:a=Commit".into(), 4, 4));
            }
        }
    });
}

#[test]
fn every_version_of_fetch_lists_aborts_for_readers_of_committed_transactions_alone() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, Second).await);
        client.produce(&topic, 0, keyed("plain=1").into_bytes()).await;
        producer.put(&topic, 0, 0, "a=1").await;
        producer.finish(Abort).await.unwrap();
        producer.put(&topic, 0, 0, "open=1").await;
        for (version, isolation) in (4..=18).flat_map(|version| [(version, 0), (version, 1)]) {
            let request = topic.fetch(&[(0, 0)]).with_isolation_level(isolation);
            let fetched =
                client.call(&request, version).await.responses.remove(0).partitions.remove(0);
            let aborted = fetched.aborted_transactions.as_ref().map(|all| {
                Vec::from_iter(all.iter().map(|it| (it.producer_id.0, it.first_offset)))
            });
            assert_eq!(aborted, (isolation == 1).then(|| vec![(producer.id, 1)]));
            assert_eq!(
                (fetched.last_stable_offset, records(&fetched).len()),
                (3, 4 - isolation as usize)
            );
            assert_eq!(
                records(&fetched)[2].1.len(),
                6,
                "a marker has a version and a coordinator epoch"
            );
        }
    });
}

#[test]
fn a_waiting_reader_is_answered_when_the_transaction_commits() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, Second).await);
        let (request, started) =
            (topic.fetch(&[(0, 0)]).with_isolation_level(1).with_max_wait_ms(30_000), now());
        let writing = async {
            producer.put(&topic, 0, 0, "a=1").await;
            sleep(SECOND / 2).await;
            producer.finish(Commit).await.unwrap();
        };
        let (fetched, ()) = futures_util::future::join(client.fetch(&request), writing).await;
        assert_eq!(listed(&committed_in(&fetched[0])), "0:a=1");
        assert!((SECOND / 2..5 * SECOND).contains(&(now() - started)));
    });
}

#[test]
fn list_offsets_finds_nothing_at_or_beyond_the_last_stable_offset() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, Second).await);
        client.produce(&topic, 0, keyed("plain=1").into_bytes()).await;
        sleep(MOMENT).await;
        let time = ringwater::runtime::unix_millis();
        producer.put(&topic, 0, 0, "a=1").await;
        for (timestamp, expected) in [(-1, [2, 1]), (time, [1, -1]), (-3, [1, -1]), (0, [0, 0])] {
            for (isolation, expected) in (0..).zip(expected) {
                let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
                let asked = ListOffsetsTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(vec![partition]);
                let request = ListOffsetsRequest::default()
                    .with_replica_id(BrokerId(-1))
                    .with_timeout_ms(30_000);
                let response = client
                    .call(&request.with_isolation_level(isolation).with_topics(vec![asked]), 10)
                    .await;
                assert_eq!(
                    response.topics[0].partitions[0].offset, expected,
                    "{timestamp} at level {isolation}"
                );
            }
        }
    });
}

#[test]
fn batches_that_wait_for_the_coordinator_keep_their_order() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(3, &[]).await, Producer::new(&client, Second).await);
        for number in 0..15 {
            let (request, version) =
                producer.produce(&topic, number % 3, number / 3, &format!("k={number}"));
            client.send(frame(&request, version, 0)).await;
        }
        for number in 0..15 {
            let (_, response) = client.receive::<ProduceRequest>(13).await.unwrap();
            assert_eq!(response.responses[0].partition_responses[0].base_offset, number / 3);
        }
        producer.finish(Commit).await.unwrap();
        assert_eq!(client.committed(&topic, 2).await.0, "0:k=2 1:k=5 2:k=8 3:k=11 4:k=14");
    });
}

#[test]
fn a_transaction_is_completed_although_one_of_its_topics_was_deleted() {
    like_kafka(async |mut client| {
        let (kept, deleted) = (client.create(1, &[]).await, client.create(1, &[]).await);
        let mut producer = Producer::new(&client, Second).await;
        producer.put(&kept, 0, 0, "a=1").await;
        producer.put(&deleted, 0, 0, "a=1").await;
        client.delete(&deleted).await;
        producer.finish(Commit).await.unwrap();
        assert_eq!(client.committed(&kept, 0).await, ("0:a=1".into(), 2, 2));
    });
}
