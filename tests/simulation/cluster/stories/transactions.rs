//! Transactions whose coordinators and partitions fail, and whose requests come late.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::protocol::Request;
use ringwater::controller::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ringwater::record::Outcome::{self, Abort, Commit};
use ringwater::runtime::timeout_at;

use super::*;
use crate::keyed::listed;
use crate::transactional::Protocol::{self, First, Second};
use crate::transactional::{Transactor, committed_in};

const VOTERS: &[u32] = &[1, 2, 3];
const MINUTE_MS: i32 = 60_000;

/// A stage with one coordinator of transactions.
struct Scene {
    stage: Stage,
    states: Topic,
}

impl Deref for Scene {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

impl Scene {
    async fn new(world: &World, replicas: &[u32], coordinators: &[u32]) -> Self {
        let stays_as_placed = [("transaction.state.log.replication.factor", "1")];
        Self::on(Stage::with(world, replicas, &stays_as_placed, &[]).await, coordinators).await
    }

    async fn on(stage: Stage, coordinators: &[u32]) -> Self {
        Self { states: create_placed(&stage, TRANSACTIONS_TOPIC, coordinators, &[]).await, stage }
    }

    fn leader_of(&self, topic: &Topic) -> u32 {
        self.state(topic, 0).leader.expect("there is a leader").0
    }

    /// The task ends with the answer, or with `None` if the node hangs up.
    fn ask<R: Request + 'static>(
        &self,
        node: u32,
        (request, version): (R, i16),
    ) -> Task<Option<R::Response>> {
        let address = self.address(node);
        spawn(async move { Client::connect(address).await.try_call(&request, version).await })
    }

    async fn coordinate<R: Request + 'static>(&self, request: (R, i16)) -> R::Response {
        self.ask(self.leader_of(&self.states), request).await.unwrap()
    }

    async fn producer(&self, protocol: Protocol) -> Transactor {
        let mut producer = Transactor::new("billing", protocol);
        self.init(&mut producer, MINUTE_MS).await.unwrap();
        producer
    }

    async fn init(&self, producer: &mut Transactor, timeout_ms: i32) -> Result<(), ResponseError> {
        let answer = self.coordinate(producer.init(timeout_ms)).await;
        refusal(answer.error_code)
            .map(|()| (producer.id, producer.epoch) = (answer.producer_id.0, answer.producer_epoch))
    }

    async fn add(&self, producer: &Transactor, topic: &Topic) -> Result<(), ResponseError> {
        let answer = self.coordinate(producer.add(topic, &[0])).await;
        refusal(
            answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code,
        )
    }

    /// Without adding the partition.
    async fn produce(
        &self,
        producer: &Transactor,
        topic: &Topic,
        sequence: i32,
        changes: &str,
    ) -> Result<i64, ResponseError> {
        stored_at(
            self.ask(self.leader_of(topic), producer.produce(topic, 0, sequence, changes)).await,
        )
    }

    /// To the story's partition, which must take it.
    async fn put(&self, producer: &Transactor, sequence: i32, changes: &str) {
        if producer.protocol == First {
            self.add(producer, &self.topic).await.unwrap();
        }
        self.produce(producer, &self.topic, sequence, changes).await.unwrap();
    }

    async fn finish(
        &self,
        producer: &mut Transactor,
        outcome: Outcome,
    ) -> Result<(), ResponseError> {
        let answer = self.coordinate(producer.end(outcome)).await;
        if answer.producer_id.0 >= 0 {
            (producer.id, producer.epoch) = (answer.producer_id.0, answer.producer_epoch);
        }
        sleep(MOMENT).await;
        refusal(answer.error_code)
    }

    /// The last stable offset and the high watermark.
    async fn marks(&self) -> (i64, i64) {
        let fetched = self.fetch(self.led_by().unwrap(), 0).await;
        (fetched.last_stable_offset, fetched.high_watermark)
    }

    /// What every replica shows once no transaction is open.
    async fn committed(&self, topic: &Topic) -> String {
        listed(&self.read_committed(topic, 0).await.1)
    }

    /// It still reaches the quorum.
    fn strand(&self, node: u32) {
        [A, B, C]
            .into_iter()
            .filter(|&other| other != node)
            .for_each(|other| self.separate(node, other));
    }
}

fn refusal(code: i16) -> Result<(), ResponseError> {
    error(code).map_or(Ok(()), Err)
}

/// D13: beside an error, the offset is -1.
fn stored_at(response: Option<ProduceResponse>) -> Result<i64, ResponseError> {
    let answer = response.and_then(|mut it| it.responses.remove(0).partition_responses.pop());
    assert!(answer.iter().all(|it| (it.error_code == 0) == (it.base_offset >= 0)), "{answer:?}");
    outcome(answer)
}

/// D1, D2 and D3, for a batch that is part of a transaction.
#[test]
fn a_new_leader_takes_a_retry_for_what_it_is_and_goes_on_with_the_transaction() {
    for protocol in [First, Second] {
        sim::run(1, async move |world| {
            let scene = Scene::new(&world, &[A, B, C], VOTERS).await;
            let mut producer = scene.producer(protocol).await;
            scene.put(&producer, 0, "a=1 b=1").await;
            scene.kill(A).await;
            assert_eq!(scene.produce(&producer, &scene.topic, 0, "a=1 b=1").await, Ok(0));
            assert_eq!(
                scene.produce(&producer, &scene.topic, 3, "d=1").await,
                Err(OutOfOrderSequenceNumber)
            );
            assert_eq!(scene.produce(&producer, &scene.topic, 2, "c=1").await, Ok(2));
            assert_eq!(scene.marks().await, (0, 3));
            scene.finish(&mut producer, Commit).await.unwrap();
            scene.recover().await;
            assert_eq!(scene.committed(&scene.topic).await, "0:a=1 1:b=1 2:c=1");
        });
    }
}

/// D2: a batch that the coordinator could not confirm is not overtaken by the next.
#[test]
fn a_producers_first_batch_can_still_follow_after_its_coordinator_was_away() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, VOTERS, &[A]).await;
        scene.send(1, ALL, crate::keyed::keyed("plain=1").into_bytes()).await.unwrap();
        let producer = scene.producer(First).await;
        scene.add(&producer, &scene.topic).await.unwrap();
        scene.kill(A).await;
        assert_eq!(scene.produce(&producer, &scene.topic, 0, "a=1").await, Err(NotEnoughReplicas));
        scene.recover().await;
        assert_eq!(
            scene.produce(&producer, &scene.topic, 1, "b=1").await,
            Err(OutOfOrderSequenceNumber)
        );
        assert_eq!(scene.produce(&producer, &scene.topic, 0, "a=1").await, Ok(1));
        assert_eq!(scene.produce(&producer, &scene.topic, 1, "b=1").await, Ok(2));
    });
}

/// D4: ids come from the quorum, and a transactional id keeps its own.
#[test]
fn no_producer_id_is_given_twice_whoever_coordinates() {
    sim::run(1, async |world| {
        let (scene, mut ids) =
            (Scene::new(&world, &[D], VOTERS).await, std::collections::BTreeSet::new());
        let first = scene.producer(Second).await;
        for round in 1..=3 {
            let mut other = Transactor::new(&format!("other-{round}"), Second);
            scene.init(&mut other, MINUTE_MS).await.unwrap();
            assert!(ids.insert(other.id) && other.id != first.id);
            scene.nodes().for_each(|node| scene.machine(node).cut_power());
            sleep(MOMENT).await;
            scene.recover().await;
            let again = scene.producer(Second).await;
            assert_eq!((again.id, again.epoch), (first.id, round));
        }
    });
}

/// D5
#[test]
fn a_marker_that_only_the_leader_has_makes_nothing_stable() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, &[A, B, C], VOTERS).await;
        let mut producer = scene.producer(Second).await;
        scene.put(&producer, 0, "a=1").await;
        scene.strand(A);
        scene.finish(&mut producer, Abort).await.unwrap();
        assert!(scene.bytes_on(A).len() > scene.bytes_on(B).len());
        assert_eq!(scene.marks().await, (0, 1));
        scene.kill(A).await;
        scene.recover().await;
        assert_eq!(
            (scene.committed(&scene.topic).await, scene.marks().await),
            (String::new(), (2, 2))
        );
    });
}

/// D6
#[test]
fn a_fetch_lists_an_abort_whose_marker_is_in_a_later_segment() {
    sim::run(1, async |world| {
        let scene =
            Scene::on(Stage::with(&world, &[A, B, C], &[], &[("segment.ms", "500")]).await, VOTERS)
                .await;
        let mut producer = scene.producer(Second).await;
        for outcome in [Abort, Commit] {
            scene.put(&producer, 0, &format!("a={outcome:?}")).await;
            sleep(SECOND).await;
            scene.finish(&mut producer, outcome).await.unwrap();
            sleep(SECOND).await;
        }
        for node in [A, B, C] {
            assert_eq!(scene.segments(node, &scene.topic, 0).len(), 4);
            scene.machine(node).cut_power();
        }
        sleep(MOMENT).await;
        scene.recover().await;
        let request = scene.topic.fetch(&[(0, 0)]).with_isolation_level(1).with_max_bytes(1);
        let fetched = scene.client(scene.led_by().unwrap()).await.fetch(&request).await.remove(0);
        assert_eq!((records(&fetched).len(), committed_in(&fetched)), (1, Vec::new()));
        assert_eq!(scene.committed(&scene.topic).await, "2:a=Commit");
    });
}

/// D7
#[test]
fn nothing_is_written_to_a_partition_that_only_the_coordinator_knows_of() {
    for protocol in [First, Second] {
        sim::run(1, async move |world| {
            let scene = Scene::new(&world, VOTERS, &[A, B, C]).await;
            let (other, mut producer) =
                (create_placed(&scene, "other", VOTERS, &[]).await, scene.producer(protocol).await);
            scene.strand(A);
            let adding =
                (protocol == First).then(|| scene.ask(A, producer.add(&scene.topic, &[0])));
            sleep(MOMENT).await;
            let producing = scene.ask(1, producer.produce(&scene.topic, 0, 0, "p=1"));
            sleep(SECOND / 4).await;
            assert!(adding.is_none_or(|it| !it.is_finished()) && scene.bytes_on(1).is_empty());
            scene.kill(A).await;
            assert_eq!(stored_at(producing.await), Err(NotEnoughReplicas));

            scene.put(&producer, 0, "p=1").await;
            scene.add(&producer, &other).await.unwrap();
            scene.produce(&producer, &other, 0, "q=1").await.unwrap();
            scene.finish(&mut producer, Commit).await.unwrap();
            assert_eq!(
                [scene.committed(&scene.topic).await, scene.committed(&other).await],
                ["0:p=1", "0:q=1"]
            );
        });
    }
}

/// D7
#[test]
fn no_marker_is_sent_for_a_decision_that_only_the_coordinator_knows_of() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, VOTERS, &[A, B, C]).await;
        let mut producer = scene.producer(Second).await;
        scene.put(&producer, 0, "a=1").await;
        scene.strand(A);
        let committing = scene.ask(A, producer.end(Commit));
        sleep(SECOND / 4).await;
        assert_eq!((committing.is_finished(), scene.marks().await), (false, (0, 1)));
        scene.kill(A).await;
        scene.finish(&mut producer, Abort).await.unwrap();
        assert_eq!(scene.committed(&scene.topic).await, "");
    });
}

/// D8
#[test]
fn a_successor_finishes_what_was_decided_and_the_old_marker_ends_no_later_transaction() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, &[D, 1, 2], &[A, B, C]).await;
        let mut producer = scene.producer(First).await;
        scene.put(&producer, 0, "first=1").await;
        scene.finish(&mut producer, Commit).await.unwrap();
        scene.put(&producer, 1, "second=1").await;
        scene.machine(A).block_path_to(scene.machine(D));
        scene.finish(&mut producer, Commit).await.unwrap();
        assert_eq!(scene.marks().await, (2, 3));
        scene.kill(A).await;
        scene.put(&producer, 2, "third=1").await;
        world.heal_network();
        sleep(MOMENT).await;
        assert_eq!(scene.marks().await, (4, 5));
        scene.finish(&mut producer, Abort).await.unwrap();
        assert_eq!(scene.committed(&scene.topic).await, "0:first=1 2:second=1");
    });
}

/// D8, on one node.
#[test]
fn a_confirmed_commit_is_completed_after_a_power_cut_even_on_a_topic_that_asks_for_no_sync() {
    for seed in 0..8 {
        sim::run(seed, async |world| {
            let stage = Stage::on(
                Cluster::plan(&world, 1, 0, QUICK),
                &[1],
                &[("ack.durability", "page-cache")],
            )
            .await;
            let scene = Scene::on(stage, &[1]).await;
            let mut producer = scene.producer(Second).await;
            scene.put(&producer, 0, "a=1").await;
            scene.finish(&mut producer, Commit).await.unwrap();
            scene.end(1, Machine::cut_power).await;
            scene.recover().await;
            assert_eq!(scene.committed(&scene.topic).await, "0:a=1");
        });
    }
}

/// D9
#[test]
fn a_write_that_comes_after_its_transactions_abort_is_refused() {
    for (protocol, refusal) in [(First, TransactionAbortable), (Second, InvalidProducerEpoch)] {
        sim::run(1, async move |world| {
            let scene = Scene::new(&world, &[A, B, C], VOTERS).await;
            let mut producer = scene.producer(protocol).await;
            scene.add(&producer, &scene.topic).await.unwrap();
            let late = producer.clone();
            scene.finish(&mut producer, Abort).await.unwrap();
            assert_eq!(scene.produce(&late, &scene.topic, 0, "late=1").await, Err(refusal));
            assert_eq!(scene.marks().await, (1, 1));
        });
    }
}

/// D9: the coordinator's answer and the marker race each other, on two connections.
#[test]
fn a_write_whose_confirmation_is_overtaken_by_the_marker_is_refused() {
    let outcomes = (0..16).map(|seed| {
        sim::run(seed, async |world| {
            let scene = Scene::new(&world, &[D], &[A]).await;
            let mut producer = scene.producer(First).await;
            scene.put(&producer, 0, "first=1").await;
            scene.finish(&mut producer, Commit).await.unwrap();
            scene.add(&producer, &scene.topic).await.unwrap();
            scene.machine(A).slow_path_to(scene.machine(D), Duration::from_millis(10));
            let producing = scene.ask(D, producer.produce(&scene.topic, 0, 1, "late=1"));
            sleep(Duration::from_millis(2)).await;
            scene.finish(&mut producer, Abort).await.unwrap();
            let outcome = stored_at(producing.await);
            assert_eq!(scene.committed(&scene.topic).await, "0:first=1");
            outcome.is_ok()
        })
    });
    assert_eq!(std::collections::BTreeSet::from_iter(outcomes).len(), 2, "both orders occur");
}

/// D10
#[test]
fn a_late_commit_of_the_second_protocol_commits_no_half_of_the_next_transaction() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, VOTERS, &[A, B, C]).await;
        let mut producer = scene.producer(Second).await;
        scene.put(&producer, 0, "first=1").await;
        let (mut retry, mut late) = (producer.clone(), producer.clone());
        scene.finish(&mut producer, Commit).await.unwrap();
        scene.kill(A).await;
        assert_eq!(scene.finish(&mut retry.clone(), Abort).await, Err(InvalidTxnState));
        assert_eq!((scene.finish(&mut retry, Commit).await, retry.epoch), (Ok(()), producer.epoch));

        scene.put(&producer, 0, "half=1").await;
        assert_eq!(scene.finish(&mut late, Commit).await, Err(ProducerFenced));
        assert_eq!(scene.marks().await, (2, 3));
    });
}

/// D11
#[test]
fn a_zombie_can_neither_write_nor_recover_nor_disturb_its_successor() {
    for protocol in [First, Second] {
        sim::run(1, async move |world| {
            let scene = Scene::new(&world, VOTERS, &[A, B, C]).await;
            let mut zombie = scene.producer(protocol).await;
            scene.put(&zombie, 0, "zombie=1").await;
            let mut successor = scene.producer(protocol).await;
            scene.put(&successor, 0, "successor=1").await;
            scene.kill(A).await;
            assert_eq!(scene.init(&mut zombie, MINUTE_MS).await, Err(ProducerFenced));
            assert_eq!(
                scene.produce(&zombie, &scene.topic, 1, "zombie=2").await,
                Err(InvalidProducerEpoch)
            );
            assert_eq!(scene.finish(&mut zombie, Commit).await, Err(ProducerFenced));
            scene.finish(&mut successor, Commit).await.unwrap();
            assert_eq!(scene.committed(&scene.topic).await, "2:successor=1");
        });
    }
}

/// D11
#[test]
fn a_successor_knows_a_repeated_recovery_and_aborts_on_time() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, VOTERS, &[A, B, C]).await;
        let mut producer = scene.producer(First).await;
        let mut retry = producer.clone();
        scene.init(&mut producer, 3000).await.unwrap();
        scene.put(&producer, 0, "a=1").await;
        let began = now();
        scene.kill(A).await;
        assert_eq!((scene.init(&mut retry, 3000).await, retry.epoch), (Ok(()), producer.epoch));
        assert_eq!(scene.committed(&scene.topic).await, "");
        assert!((2900..3200).contains(&(now() - began).as_millis()), "{:?}", now() - began);
        assert_eq!(scene.finish(&mut producer, Commit).await, Err(ProducerFenced));
    });
}

/// D12: neither a successor nor a deposed coordinator gives out the offset from before a transaction.
#[test]
fn a_new_owner_gets_no_offset_until_the_old_owners_transaction_has_ended() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, VOTERS, VOTERS).await;
        let (offsets, mut producer) = (
            create_placed(&scene, OFFSETS_TOPIC, &[A, B, C], &[]).await,
            scene.producer(Second).await,
        );
        let commit = async |producer: &Transactor, offset| {
            let answer = scene.ask(
                scene.leader_of(&offsets),
                producer.commit_offset("copiers", &scene.topic, 0, offset),
            );
            assert_eq!(answer.await.unwrap().topics[0].partitions[0].error_code, 0);
        };
        let fetch = async |node, is_stable| {
            let topic = OffsetFetchRequestTopic::default()
                .with_name(scene.topic.name.clone())
                .with_partition_indexes(vec![0]);
            let request = OffsetFetchRequest::default()
                .with_group_id(text("copiers").into())
                .with_topics(Some(vec![topic]));
            let response =
                scene.ask(node, (request.with_require_stable(is_stable), 7)).await.unwrap();
            let answer =
                refusal(response.error_code).map(|()| &response.topics[0].partitions[0])?;
            refusal(answer.error_code).map(|()| answer.committed_offset)
        };
        commit(&producer, 10).await;
        scene.finish(&mut producer, Commit).await.unwrap();
        scene.isolate(A);
        scene.until("another coordinates", || scene.leader_of(&offsets) != A).await;
        sleep(MOMENT).await;
        commit(&producer, 20).await;
        assert_eq!(fetch(A, true).await, Err(CoordinatorNotAvailable));

        scene.recover().await;
        scene.kill(scene.leader_of(&offsets)).await;
        let third = scene.leader_of(&offsets);
        assert_eq!(
            (fetch(third, true).await, fetch(third, false).await),
            (Err(UnstableOffsetCommit), Ok(10))
        );
        scene.finish(&mut producer, Commit).await.unwrap();
        assert_eq!(fetch(third, true).await, Ok(20));
    });
}

/// D13
#[test]
fn a_write_that_may_yet_be_committed_is_not_refused_for_good() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, &[A, B, C], VOTERS).await;
        let mut producer = scene.producer(Second).await;
        scene.put(&producer, 0, "a=1").await;
        [B, C].into_iter().for_each(|node| scene.machine(node).block_path_to(scene.machine(A)));
        let producing = scene.ask(A, producer.produce(&scene.topic, 0, 1, "b=1"));
        sleep(MOMENT).await;
        scene.tell_to_stop(A);
        assert_eq!(stored_at(producing.await), Err(NotLeaderOrFollower));
        scene.stop(A).await;
        scene.recover().await;
        scene.finish(&mut producer, Commit).await.unwrap();
        assert_eq!(scene.committed(&scene.topic).await, "0:a=1 1:b=1");
    });
}

/// D13: what it last knew is that the transaction before was committed.
#[test]
fn a_deposed_coordinator_neither_confirms_nor_denies_a_commit_and_fences_nobody() {
    for protocol in [First, Second] {
        sim::run(1, async move |world| {
            let scene = Scene::new(&world, VOTERS, &[A, B, C]).await;
            let mut producer = scene.producer(protocol).await;
            scene.put(&producer, 0, "a=1").await;
            scene.finish(&mut producer, Commit).await.unwrap();
            scene.isolate(A);
            scene.until("another coordinates", || scene.leader_of(&scene.states) != A).await;
            sleep(MOMENT).await;
            scene.put(&producer, i32::from(protocol == First), "b=1").await;
            let answer = scene.ask(A, producer.end(Commit)).await.unwrap();
            assert_eq!(error(answer.error_code), Some(CoordinatorNotAvailable));
            scene.init(&mut producer, MINUTE_MS).await.unwrap();
            let answer = scene.ask(A, producer.init(MINUTE_MS)).await.unwrap();
            assert_eq!(error(answer.error_code), Some(CoordinatorNotAvailable));
        });
    }
}

/// E12
#[test]
fn a_replica_that_was_away_while_an_abort_marker_was_purged_does_not_serve_the_aborted_records() {
    sim::run(1, async |world| {
        let settings = [
            ("cleanup.policy", "compact"),
            ("max.compaction.lag.ms", "100"),
            ("delete.retention.ms", "200"),
        ];
        let stage =
            Stage::with(&world, &[A, B, C], &[("log.cleaner.backoff.ms", "50")], &settings).await;
        let scene = Scene::on(stage, VOTERS).await;
        let mut producer = scene.producer(First).await;
        scene.put(&producer, 0, "aborted=1").await;
        scene.kill(C).await;
        scene.finish(&mut producer, Abort).await.unwrap();
        scene.put(&producer, 1, "committed=1").await;
        scene.finish(&mut producer, Commit).await.unwrap();
        sleep(2 * SECOND).await;
        let bytes = scene.bytes_on(A);
        assert_eq!(
            ringwater::record::Batches::new(&bytes)
                .flatten()
                .filter(|it| it.0.is_control())
                .count(),
            1
        );
        scene.recover().await;
        assert_eq!(scene.committed(&scene.topic).await, "2:committed=1");
    });
}

#[test]
fn the_next_transaction_waits_briefly_for_the_last_and_is_then_told_to_retry() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, &[A, B, C], VOTERS).await;
        let mut producer = scene.producer(Second).await;
        scene.put(&producer, 0, "a=1").await;
        scene.machine(B).slow_syncs(SECOND / 50);
        scene.finish(&mut producer, Commit).await.unwrap();
        scene.put(&producer, 0, "b=1").await;

        scene.strand(A);
        scene.finish(&mut producer, Commit).await.unwrap();
        let refused = timeout_at(now() + SECOND, scene.produce(&producer, &scene.topic, 0, "c=1"));
        assert_eq!(refused.await, Some(Err(ConcurrentTransactions)));
        scene.recover().await;
        assert_eq!(scene.produce(&producer, &scene.topic, 0, "c=1").await, Ok(4));
    });
}

#[test]
fn the_metrics_show_an_open_transaction_and_what_it_holds_back() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A], &[("http.listener", "0.0.0.0:8080")], &[]).await;
        let scene = Scene::on(stage, &[B]).await;
        let figures = async || {
            let lag = scene.metric(A, r#"last_stable_offset_lag_records{topic="orders"}"#).await;
            (
                scene.metric(B, "transactions_open").await,
                scene.metric(B, "transaction_oldest_age_seconds").await.round(),
                lag,
            )
        };
        let mut producer = scene.producer(Second).await;
        scene.put(&producer, 0, "a=1 b=1").await;
        sleep(7 * SECOND).await;
        assert_eq!(figures().await, (1., 7., 2.));
        scene.finish(&mut producer, Commit).await.unwrap();
        assert_eq!(figures().await, (0., 0., 0.));
    });
}

/// D11: it would otherwise get the new epoch, as if its own abort had been answered late.
#[test]
fn a_zombie_cannot_recover_while_its_successor_waits_for_the_abort() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, &[A, B, C], VOTERS).await;
        let mut zombie = scene.producer(Second).await;
        scene.put(&zombie, 0, "zombie=1").await;
        scene.strand(A);
        assert_eq!(
            scene.init(&mut Transactor::new("billing", Second), MINUTE_MS).await,
            Err(ConcurrentTransactions)
        );
        scene.recover().await;
        assert_eq!(
            (scene.finish(&mut zombie, Abort).await, scene.init(&mut zombie, MINUTE_MS).await),
            (Err(ProducerFenced), Err(ProducerFenced))
        );
    });
}

#[test]
fn a_coordinator_whose_log_opens_late_aborts_what_has_timed_out_without_being_asked() {
    sim::run(1, async |world| {
        let scene = Scene::new(&world, VOTERS, &[A]).await;
        let mut producer = Transactor::new("billing", Second);
        scene.init(&mut producer, 3 * MINUTE_MS).await.unwrap();
        scene.put(&producer, 0, "a=1").await;
        sleep(100 * SECOND).await;
        scene.kill(A).await;
        // The recovery has to write this again.
        let metadata = format!("data/{TRANSACTIONS_TOPIC}-0/partition.metadata");
        scene.machine(A).disk().remove_file(metadata.as_ref()).unwrap();
        scene.machine(A).set_disk_full(true);
        scene.start(A);
        sleep(100 * SECOND).await;
        assert_eq!(scene.marks().await, (0, 1));
        scene.machine(A).set_disk_full(false);
        assert_eq!(scene.committed(&scene.topic).await, "");
    });
}

#[test]
fn a_coordinator_gains_replicas_and_keeps_its_transactions() {
    sim::run(1, async |world| {
        let scene = Scene::on(Stage::new(&world, VOTERS).await, &[A]).await;
        let mut producer = scene.producer(Second).await;
        scene.put(&producer, 0, "a=1").await;
        scene.until("it has three", || scene.state(&scene.states, 0).in_sync.len() == 3).await;
        scene.kill(A).await;
        scene.finish(&mut producer, Commit).await.unwrap();
        assert_eq!(scene.committed(&scene.topic).await, "0:a=1");
    });
}
