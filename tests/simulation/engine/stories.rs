//! What the engine does when nothing goes wrong.

use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use ringwater::runtime::{sim, sleep};
use ringwater::storage::{Piece, ReadLimits};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn segments(machine: &Machine) -> Vec<u64> {
    let files = machine.disk().list(Path::new("data/orders-0")).unwrap();
    files.iter().filter_map(|file| file.name.strip_suffix(".log")?.parse().ok()).collect()
}

#[test]
fn a_partition_has_no_files_until_its_first_append() {
    story(small_segments(), async |machine, store, log| {
        log.sync().await.unwrap();
        store.checkpoint().await.unwrap();
        assert!(machine.disk().list(Path::new("data/orders-0")).is_err());
    });
}

#[test]
fn many_partitions_share_a_sync_and_one_turns_appends_share_a_write() {
    story(TopicConfig::default(), async |machine, store, _| {
        let logs =
            try_join_all((1..=3).map(|index| store.log("orders", index, TopicConfig::default())))
                .await
                .unwrap();
        for round in 0..3 {
            sleep(Duration::from_secs(1)).await;
            let before = machine.disk_changes();
            logs.iter().for_each(|log| append_numbers(log, 50 * round..50 * (round + 1)));
            try_join_all(logs.iter().map(Log::sync)).await.unwrap();
            // Three writes, perhaps one of them short, and two commits of a write and a sync each.
            assert!(
                round == 0 || machine.disk_changes() - before <= 8,
                "{}",
                machine.disk_changes() - before
            );
        }
    });
}

#[test]
fn segments_roll_by_size_and_by_age() {
    story(TopicConfig { segment_age: MINUTE, ..small_segments() }, async |machine, _, log| {
        append_numbers(&log, 0..12);
        sleep(MINUTE / 2).await;
        append_numbers(&log, 12..13);
        sleep(MINUTE).await;
        append_numbers(&log, 13..14);
        log.flush().await.unwrap();
        assert_eq!(segments(&machine), [0, 10, 13]);
    });
}

#[test]
fn retention_by_size_keeps_at_least_the_limit() {
    story(
        TopicConfig { retention_bytes: Some(1500), ..small_segments() },
        async |machine, _, log| {
            append_numbers(&log, 0..44);
            sleep(6 * MINUTE).await;
            assert_eq!(segments(&machine), [20, 30, 40]);
            assert!(matches!(
                log.read(Offset(19), 100).await,
                Err(StorageError::OutOfRange { .. })
            ));
            assert!(matches!(read_numbers(&log, 20).await, (44, None)));
        },
    );
}

#[test]
fn a_log_that_has_wholly_expired_keeps_its_end_through_a_power_cut() {
    for seed in 0..20 {
        sim::run(seed, async |world| {
            let machine = world.add_machine();
            let config = TopicConfig { retention: Some(MINUTE), ..small_segments() };
            let life = async |_: &Store, log: Rc<Log>| {
                append_numbers(&log, 0..15);
                log.sync().await.unwrap();
                sleep(MINUTE / 2).await;
                log.apply_retention().await.unwrap();
                assert_eq!(log.start_offset(), Offset(0));
                sleep(MINUTE).await;
                log.apply_retention().await.unwrap();
            };
            with_orders(&machine, config.clone(), life).await.unwrap();
            machine.cut_power();
            assert_eq!(segments(&machine), [15]);
            with_orders(&machine, config, async |_, log| append_numbers(&log, 15..16))
                .await
                .unwrap();
        });
    }
}

#[test]
fn a_deleted_log_stays_deleted_though_the_journal_held_it() {
    for seed in 0..20 {
        sim::run(seed, async |world| {
            let machine = world.add_machine();
            let life = async |_: &Store, log: Rc<Log>| {
                sleep(MINUTE).await;
                append_numbers(&log, 0..5);
                log.sync().await.unwrap();
                append_numbers(&log, 5..6);
                log.delete().await.unwrap();
                assert!(matches!(log.append(numbered(6)), Err(StorageError::Closed)));
            };
            with_orders(&machine, small_segments(), life).await.unwrap();
            machine.cut_power();
            assert_eq!(
                with_orders(&machine, small_segments(), async |_, log| log.end_offset())
                    .await
                    .unwrap(),
                Offset(0)
            );
        });
    }
}

#[test]
fn a_large_range_stays_in_its_file_and_the_tail_comes_from_memory() {
    story(TopicConfig::default(), async |machine, _, log| {
        let limits = ReadLimits { below: Offset(u64::MAX), max_bytes: 150_050, at_least_one: true };
        append_numbers(&log, 0..2000);
        log.flush().await.unwrap();
        let slice = log.slice(Offset(7), limits).await.unwrap();
        assert!(
            matches!(slice.pieces[..], [Piece::File { position: 700, length: 150_000, .. }]),
            "{slice:?}"
        );
        assert_eq!((slice.record_count, slice.is_cut_short), (1500, true));

        assert_eq!(log.slice(Offset(2000), limits).await.unwrap().size_bytes, 0);
        append_numbers(&log, 2000..2003);
        log.flush().await.unwrap();
        machine
            .disk()
            .open(&segment(0, "log"), Open::Existing)
            .unwrap()
            .blocking_truncate(0)
            .unwrap();
        assert!(matches!(read_numbers(&log, 2001).await, (2003, None)), "the file was not needed");
    });
}

#[test]
fn the_flush_settings_sync_without_being_asked() {
    story(
        TopicConfig { flush_messages: 3, flush_interval: MINUTE / 6, ..TopicConfig::default() },
        async |_, _, log| {
            append_numbers(&log, 0..3);
            sleep(Duration::from_secs(1)).await;
            append_numbers(&log, 3..4);
            sleep(Duration::from_secs(1)).await;
            assert_eq!(log.durable_offset(), Offset(3));
            sleep(MINUTE / 6).await;
            assert_eq!(log.durable_offset(), Offset(4));
        },
    );
}

#[test]
fn data_that_nobody_synced_is_synced_by_the_next_checkpoint() {
    story(TopicConfig::default(), async |_, _, log| {
        append_numbers(&log, 0..5);
        sleep(MINUTE / 2).await;
        assert_eq!(log.durable_offset(), Offset(0));
        sleep(MINUTE).await;
        assert_eq!(log.durable_offset(), Offset(5));
    });
}
