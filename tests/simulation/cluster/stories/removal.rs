//! Compaction and DeleteRecords, with replicas that are away, slow or new.

use std::path::Path;

use ringwater::record::{BatchBuilder, Producer, ProducerId};
use ringwater::runtime::Open;

use super::*;
use crate::keyed::*;
use crate::wire::removal::EARLIEST;
use crate::wire::settings::*;

const BUSY_CLEANER: Settings = &[("log.cleaner.backoff.ms", "50")];

/// Within [`CLEANING`], every record is compacted and every tombstone purged.
const COMPACTED: Settings = &[
    ("cleanup.policy", "compact"),
    ("max.compaction.lag.ms", "100"),
    ("delete.retention.ms", "200"),
];
const CLEANING: Duration = SECOND;

/// Makes a log that takes seconds to copy at [`Stage::throttle`]'s rate.
const BULK_KEYS: usize = 30;

impl Stage {
    async fn compacted(world: &World, replicas: &[u32], settings: Settings<'_>) -> Self {
        Self::with(world, replicas, BUSY_CLEANER, &[COMPACTED, settings].concat()).await
    }

    /// A batch for each word.
    async fn change(&self, acks: i16, changes: &str) {
        for change in changes.split(' ') {
            self.send(self.led_by().unwrap(), acks, keyed(change).into_bytes()).await.unwrap();
        }
    }

    /// With a gap after each batch, once it is compacted.
    async fn add_bulk(&self) {
        for key in 0..BULK_KEYS {
            self.change(ALL, &format!("bulk{key}={} hot={key}", "x".repeat(40_000))).await;
        }
    }

    fn changes_on(&self, node: u32) -> Vec<Change> {
        changes_in(&self.bytes_on(node))
    }

    async fn throttle(&self) {
        let mut client = self.client(1).await;
        client.alter(ALL_NODES, &[(SET, "leader.replication.throttled.rate", "200000")]).await;
        client
            .alter((TOPIC, "orders"), &[(SET, "leader.replication.throttled.replicas", "*")])
            .await;
    }

    /// Recovers, and checks that consumers and all the replicas have just these, beside any bulk.
    async fn ends_with_changes(&self, expected: &str) {
        self.recover().await;
        sleep(CLEANING).await;
        let mut leader = self.client(self.led_by().unwrap()).await;
        let mut shown = leader.changes(&self.topic, 0, 1 << 20).await;
        for NodeId(node) in self.partition().replicas {
            let held = self.changes_on(node);
            assert!(held == shown, "node {node} has {:?}", table(&held).keys());
        }
        shown.retain(|(_, change)| !change.starts_with("bulk"));
        assert_eq!(listed(&shown), expected);
    }

    /// From the leader.
    async fn delete_before(&self, start: i64, timeout_ms: i32) -> Result<i64, ResponseError> {
        let request = self.topic.deletion(&[(0, start)]).with_timeout_ms(timeout_ms);
        self.client(self.led_by().unwrap()).await.try_delete(&request).await.unwrap()
    }

    async fn earliest(&self) -> i64 {
        let mut leader = self.client(self.led_by().unwrap()).await;
        leader.list_offset(&self.topic, 0, EARLIEST, 11).await.offset
    }
}

/// E12: however long a replica was away, it revives no key.
#[test]
fn a_replica_that_was_away_while_a_tombstone_was_purged_does_not_revive_its_key() {
    sim::run(1, async |world| {
        let stage = Stage::compacted(&world, &[A, C, B], &[]).await;
        stage.change(ALL, "a=1 b=1").await;
        stage.kill(C).await;
        stage.change(ALL, "a c=1").await;
        sleep(CLEANING).await;
        assert_eq!(listed(&stage.changes_on(A)), "1:b=1 3:c=1");

        stage.recover().await;
        stage.kill(A).await;
        stage.until_led_by(C).await;
        stage.ends_with_changes("1:b=1 3:c=1").await;
    });
}

#[test]
fn a_replica_that_has_missed_no_purged_tombstone_keeps_its_log() {
    sim::run(1, async |world| {
        let stage = Stage::compacted(&world, &[A, B, C], &[]).await;
        stage.add_bulk().await;
        stage.change(ALL, "a=1 a").await;
        stage.kill(C).await;
        stage.throttle().await;
        stage.change(ALL, "b=1").await;

        let start = now();
        stage.recover().await;
        assert!(now() - start < 2 * SECOND, "it was copied again");
        stage.ends_with_changes("59:hot=29 62:b=1").await;
    });
}

/// E12: half a copy may have a key that is deleted and purged before it goes on.
#[test]
fn a_copy_that_is_interrupted_halfway_revives_no_key_whoever_leads_afterwards() {
    for (changes_leader, purges_more) in [(true, false), (false, true), (true, true)] {
        sim::run(1, async move |world| {
            let stage = Stage::compacted(&world, &[A, B, C], &[]).await;
            stage.change(ALL, "a=1 b=1").await;
            stage.kill(C).await;
            stage.add_bulk().await;
            stage.change(ALL, "a").await;
            stage.throttle().await;
            stage.start(C);
            stage.until("C has half", || stage.bytes_on(C).len() > 500_000).await;

            stage.separate(C, A);
            stage.separate(C, B);
            stage.change(ALL, if purges_more { "b" } else { "b=2" }).await;
            sleep(CLEANING).await;
            if changes_leader {
                stage.kill(A).await;
                stage.until_led_by(B).await;
            }
            assert!(stage.changes_on(C).len() < BULK_KEYS);
            stage
                .ends_with_changes(if purges_more { "61:hot=29" } else { "61:hot=29 63:b=2" })
                .await;
        });
    }
}

/// E12: the leader keeps the tombstones that a slow follower has yet to be sent.
#[test]
fn a_throttled_follower_finishes_its_copy_although_tombstones_keep_coming_of_age() {
    sim::run(1, async |world| {
        let stage = Stage::compacted(&world, &[A], &[]).await;
        stage.change(ALL, "a=1 b=1 b").await;
        stage.add_bulk().await;
        stage.throttle().await;
        stage.begin_move(&[A, B]).await;
        stage.until("B has begun", || stage.bytes_on(B).len() > 100_000).await;

        let start = now();
        while stage.partition().moving.is_some() {
            assert!(now() - start < 9 * SECOND, "B starts over and over");
            stage.change(ALL, "a").await;
            sleep(CLEANING).await;
        }
        stage.ends_with_changes("62:hot=29").await;
    });
}

/// B24: a record that is committed, but only in a page cache, replaces nothing.
#[test]
fn nothing_is_replaced_by_a_record_until_every_in_sync_replica_has_said_that_it_is_synced() {
    sim::run(1, async |world| {
        let stage = Stage::compacted(&world, &[A, B], &[("ack.durability", "page-cache")]).await;
        stage.change(ALL, "a=1").await;
        sleep(CLEANING).await;
        stage.change(ALL, "a=2").await;
        stage.separate(A, B);
        sleep(CLEANING).await;
        assert_eq!(stage.in_sync(), [A, B]);
        assert_eq!(listed(&stage.changes_on(A)), "0:a=1 1:a=2");

        stage.end(B, Machine::cut_power).await;
        stage.ends_with_changes("1:a=2").await;
    });
}

#[test]
fn a_topic_that_never_asks_for_a_sync_is_compacted_on_every_replica() {
    sim::run(1, async |world| {
        let stage = Stage::compacted(&world, &[A, B, C], &[("ack.durability", "page-cache")]).await;
        stage.change(1, "a=1 b=1 a=2 b").await;
        stage.ends_with_changes("2:a=2").await;
    });
}

/// E11: compaction stays below the high watermark.
#[test]
fn a_record_that_an_election_takes_back_has_replaced_nothing() {
    sim::run(1, async |world| {
        let stage = Stage::compacted(&world, &[A, B], &[]).await;
        stage.change(ALL, "a=1").await;
        stage.separate(A, B);
        stage.change(1, "a=2").await;
        sleep(CLEANING).await;
        assert_eq!(listed(&stage.changes_on(A)), "0:a=1 1:a=2");

        stage.kill(A).await;
        stage.until_led_by(B).await;
        stage.ends_with_changes("0:a=1").await;
    });
}

#[test]
fn after_an_unclean_election_a_replica_gets_back_what_its_lost_records_had_replaced() {
    sim::run(1, async |world| {
        let settings = [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")];
        let stage = Stage::compacted(&world, &[A, B], &settings).await;
        stage.change(ALL, "a=1").await;
        stage.kill(B).await;
        stage.change(ALL, "a=2").await;
        sleep(CLEANING).await;
        assert_eq!(listed(&stage.changes_on(A)), "1:a=2");

        stage.kill(A).await;
        stage.start(B);
        stage.until_led_by(B).await;
        stage.ends_with_changes("0:a=1").await;
    });
}

#[test]
fn a_new_replica_copies_a_compacted_log_with_its_producers_and_can_lead() {
    sim::run(1, async |world| {
        let stage = Stage::compacted(&world, &[A], &[]).await;
        let producer = Producer { id: ProducerId(7), epoch: 0, base_sequence: 0 };
        let emptied = keyed_from(BatchBuilder::default().sent_by(producer), "hot=0").into_bytes();
        stage.change(ALL, "a=1 a=2").await;
        assert_eq!(stage.send(A, ALL, emptied.clone()).await, Ok(2));
        stage.add_bulk().await;
        sleep(CLEANING).await;

        stage.begin_move(&[B]).await;
        stage.until_only_on(&[B]).await;
        stage.end(B, Machine::cut_power).await;
        stage.ends_with_changes("1:a=2 62:hot=29").await;
        assert_eq!(stage.changes_on(B).len(), BULK_KEYS + 2);
        assert_eq!(stage.send(B, ALL, emptied).await, Ok(2));
    });
}

#[test]
fn a_follower_whose_cleaner_finds_damage_or_whose_removals_are_damaged_is_repaired() {
    for name in ["00000000000000000000.log", "removals"] {
        sim::run(1, async move |world| {
            let stage = Stage::compacted(&world, &[A, B, C], &[]).await;
            stage.change(ALL, "a=1 b=1 b=2").await;
            sleep(CLEANING).await;
            let path = Path::new("data/orders-0").join(name);
            let file = stage.machine(C).disk().open(&path, Open::Existing).unwrap();
            file.blocking_write(file.blocking_size_bytes().unwrap() - 1, vec![7, 7].into())
                .unwrap();
            if name == "removals" {
                stage.kill(C).await;
            }
            stage.change(ALL, "a=2").await;
            stage.ends_with_changes("2:b=2 3:a=2").await;
        });
    }
}

#[test]
fn the_cleaner_heeds_settings_that_are_changed_for_all_nodes() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B], &[("log.cleaner.threads", "0")], COMPACTED).await;
        stage.change(ALL, "a=1 a=2").await;
        let mut client = stage.client(1).await;
        client.alter(ALL_NODES, &[(SET, "log.cleaner.backoff.ms", "50")]).await;
        stage.ends_with_changes("0:a=1 1:a=2").await;
        client.alter(ALL_NODES, &[(SET, "log.cleaner.threads", "1")]).await;
        stage.ends_with_changes("1:a=2").await;
    });
}

/// B15: the start is on every in-sync disk before it is confirmed.
#[test]
fn a_confirmed_start_survives_a_power_cut_of_all_and_the_loss_of_the_leader() {
    for seed in 0..4 {
        sim::run(seed, async |world| {
            let stage = Stage::new(&world, &[A, B, C]).await;
            stage.write_bulk(1, 5, 10).await;
            sleep(MOMENT).await;
            for node in [B, C] {
                stage.machine(A).slow_path_to(stage.machine(node), MOMENT);
            }
            assert_eq!(stage.delete_before(3, 5000).await, Ok(3));
            [A, B, C].into_iter().for_each(|node| stage.machine(node).cut_power());

            stage.until("nobody leads", || stage.led_by().is_none()).await;
            [B, C].into_iter().for_each(|node| stage.start(node));
            stage.until_in_sync(&[B, C]).await;
            assert_eq!(stage.earliest().await, 3);
            let below = stage.fetch(stage.led_by().unwrap(), 2).await;
            assert_eq!(error(below.error_code), Some(OffsetOutOfRange));
        });
    }
}

/// B15: the start never passes the high watermark.
#[test]
fn a_stalled_follower_holds_up_a_deletion_until_it_has_left_the_isr() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.write_bulk(ALL, 3, 10).await;
        stage.separate(A, C);
        stage.write(1, "uncommitted").await;
        assert_eq!(stage.delete_before(4, 500).await, Err(OffsetOutOfRange));
        assert_eq!(stage.delete_before(-1, 500).await, Err(RequestTimedOut));
        assert_eq!(stage.in_sync(), [A, B, C]);

        assert_eq!(stage.delete_before(3, 30_000).await, Ok(3));
        assert_eq!(stage.in_sync(), [A, B]);
    });
}

/// B15: a replica joins the ISR only once it has saved the leader's start.
#[test]
fn a_replica_that_missed_a_deletion_cannot_lead_without_it() {
    for harm in [Machine::kill as fn(&Machine), Machine::wipe] {
        sim::run(1, async move |world| {
            let stage = Stage::new(&world, &[A, C, B]).await;
            stage.write_bulk(ALL, 5, 10).await;
            stage.end(C, harm).await;
            assert_eq!(stage.delete_before(3, 5000).await, Ok(3));

            stage.start(C);
            stage.until("C is back", || stage.in_sync() == [A, B, C]).await;
            stage.machine(A).cut_power();
            stage.until_led_by(C).await;
            assert_eq!(stage.earliest().await, 3);
        });
    }
}

#[test]
fn a_replica_joins_no_isr_while_it_cannot_save_the_start() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.write_bulk(ALL, 5, 10).await;
        stage.stop(C).await;
        assert_eq!(stage.delete_before(3, 5000).await, Ok(3));
        stage.separate(A, C);
        stage.settle().await;
        stage.machine(C).set_disk_full(true);
        world.heal_network();
        sleep(5 * SECOND).await;
        assert_eq!(stage.in_sync(), [A, B]);
        stage.recover().await;
    });
}

#[test]
fn followers_free_the_segments_that_their_leader_has_deleted() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B], &[], &[SMALL_SEGMENTS]).await;
        stage.write_bulk(ALL, 3, 600_000).await;
        assert_eq!(stage.delete_before(2, 5000).await, Ok(2));
        sleep(MOMENT).await;
        assert_eq!([A, B].map(|node| stage.held_by(node).len()), [1, 1]);
    });
}

#[test]
fn only_a_leader_with_enough_replicas_in_sync_confirms_a_deletion() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write_bulk(ALL, 3, 10).await;
        let request = stage.topic.deletion(&[(0, 1)]);
        let answer = stage.client(B).await.try_delete(&request).await;
        assert_eq!(answer, Some(Err(NotLeaderOrFollower)));

        stage.kill(B).await;
        assert_eq!(stage.delete_before(1, 500).await, Err(RequestTimedOut));
        stage.recover().await;
        assert_eq!(stage.delete_before(1, 500).await, Ok(1));
    });
}
