//! Damage, torn tails, full disks and failed syncs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringwater::config::TopicConfig;
use ringwater::record::Offset;
use ringwater::runtime::sim::{self, Machine};
use ringwater::runtime::{Open, sleep};
use ringwater::storage::StorageError;

use super::*;

/// Leaves `count` records behind, synced and with the journal empty.
async fn store_cleanly(machine: &Machine, config: TopicConfig, count: u64) {
    let life = async move |store: &Store, log| {
        append_numbers(&log, 0..count);
        store.close().await.unwrap();
    };
    with_orders(machine, config, life).await.unwrap();
}

async fn read_back(
    machine: &Machine,
    config: TopicConfig,
) -> Result<(u64, Option<StorageError>), StorageError> {
    with_orders(machine, config, async |_, log| read_numbers(&log, 0).await).await
}

/// Waits for the journal's first file.
async fn journal_ready() {
    sleep(Duration::from_millis(100)).await;
}

#[test]
fn a_bad_batch_in_synced_data_is_damage_and_the_file_is_kept() {
    // In the base offset, the length, the magic and a record. The checksum covers only the last.
    for byte in [7, 11, 16, 90] {
        for batch in [0, 2, 4] {
            sim::run(1, async move |world| {
                let machine = world.add_machine();
                store_cleanly(&machine, small_segments(), 5).await;
                flip_bit(&machine, &segment(0, "log"), batch * BATCH_BYTES + byte);

                let error = read_back(&machine, small_segments()).await.unwrap_err().to_string();
                assert!(
                    error.starts_with(&format!(
                        "{} is damaged at byte {}",
                        segment(0, "log").display(),
                        batch * BATCH_BYTES
                    )),
                    "{error}"
                );
                assert_eq!(size_of(&machine, &segment(0, "log")), Some(5 * BATCH_BYTES));
            });
        }
    }
}

#[test]
fn a_synced_segment_that_is_cut_short_or_gone_is_damage() {
    let harms: [fn(&Machine); 2] = [
        |machine| {
            machine
                .disk()
                .open(&segment(0, "log"), Open::Existing)
                .unwrap()
                .blocking_truncate(300)
                .unwrap()
        },
        |machine| machine.disk().remove_file(&segment(0, "log")).unwrap(),
    ];
    for harm in harms {
        sim::run(1, async move |world| {
            let machine = world.add_machine();
            store_cleanly(&machine, small_segments(), 5).await;
            harm(&machine);
            assert!(matches!(
                read_back(&machine, small_segments()).await,
                Err(StorageError::Damaged { .. })
            ));
        });
    }
}

#[test]
fn damage_is_known_as_such_straight_after_a_sync() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        // Too much for the journal, so the segment is synced, and there is no checkpoint.
        let life = async |_: &Store, log: Rc<Log>| {
            append_numbers(&log, 0..1000);
            log.sync().await.unwrap();
        };
        with_orders(&machine, TopicConfig::default(), life).await.unwrap();
        flip_bit(&machine, &segment(0, "log"), 999 * BATCH_BYTES + 90);
        assert!(matches!(
            read_back(&machine, TopicConfig::default()).await,
            Err(StorageError::Damaged { .. })
        ));
    });
}

#[test]
fn a_bad_batch_above_the_last_sync_is_cut_and_never_comes_back() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        store_cleanly(&machine, small_segments(), 3).await;
        let life = async |_: &Store, log: Rc<Log>| {
            append_numbers(&log, 3..8);
            log.flush().await.unwrap();
        };
        with_orders(&machine, small_segments(), life).await.unwrap();
        flip_bit(&machine, &segment(0, "log"), 5 * BATCH_BYTES + 90);

        let life = async |_: &Store, log: Rc<Log>| {
            append_numbers(&log, 5..6);
            log.sync().await.unwrap();
        };
        with_orders(&machine, small_segments(), life).await.unwrap();
        machine.cut_power();
        assert!(matches!(read_back(&machine, small_segments()).await, Ok((6, None))));
    });
}

#[test]
fn damage_that_recovery_does_not_read_is_found_by_the_first_reader() {
    for byte in [7, 11, 90] {
        sim::run(1, async move |world| {
            let machine = world.add_machine();
            store_cleanly(&machine, small_segments(), 35).await;
            flip_bit(&machine, &segment(10, "log"), 3 * BATCH_BYTES + byte);

            let life = async |_: &Store, log: Rc<Log>| {
                (read_numbers(&log, 0).await, read_numbers(&log, 14).await)
            };
            let (before, after) = with_orders(&machine, small_segments(), life).await.unwrap();
            assert!(matches!(before, (13, Some(StorageError::Damaged { .. }))), "{before:?}");
            assert!(matches!(after, (35, None)), "{after:?}");
        });
    }
}

#[test]
fn whatever_is_derived_is_rebuilt_if_it_is_missing_or_damaged() {
    let mut derived: Vec<PathBuf> =
        ["leader-epoch-checkpoint", "recovery-point", "partition.metadata"]
            .map(|name| Path::new("data/orders-0").join(name))
            .into();
    derived.extend([
        segment(10, "index"),
        segment(10, "timeindex"),
        segment(30, "index"),
        segment(30, "timeindex"),
        segment(37, "snapshot"),
    ]);
    for path in derived {
        for flipped in [None, Some(0), Some(3), Some(7), Some(9)] {
            let path = path.clone();
            sim::run(1, async move |world| {
                let machine = world.add_machine();
                store_cleanly(&machine, small_segments(), 37).await;
                assert!(size_of(&machine, &path).is_some(), "{path:?} was not saved");
                match flipped.filter(|&position| Some(position) < size_of(&machine, &path)) {
                    Some(position) => flip_bit(&machine, &path, position),
                    None => machine.disk().remove_file(&path).unwrap(),
                }
                let life = async |_: &Store, log: Rc<Log>| {
                    for from in 0..37 {
                        assert!(matches!(read_numbers(&log, from).await, (37, None)));
                    }
                };
                with_orders(&machine, small_segments(), life).await.unwrap();
            });
        }
    }
}

#[test]
fn the_journal_brings_back_a_partition_that_a_power_cut_took_whole() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let life = async |_: &Store, log: Rc<Log>| {
            journal_ready().await;
            append_numbers(&log, 0..5);
            log.sync().await.unwrap();
        };
        with_orders(&machine, small_segments(), life).await.unwrap();
        machine.disk().remove_dir(Path::new("data/orders-0")).unwrap();
        assert!(matches!(read_back(&machine, small_segments()).await, Ok((5, None))));
    });
}

#[test]
fn damage_in_the_middle_of_a_journal_stops_the_start() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let life = async |_: &Store, log: Rc<Log>| {
            journal_ready().await;
            for number in 0..3 {
                append_numbers(&log, number..number + 1);
                log.sync().await.unwrap();
            }
        };
        with_orders(&machine, small_segments(), life).await.unwrap();
        for file in machine
            .disk()
            .list(Path::new("data/journal"))
            .unwrap()
            .iter()
            .filter(|file| file.size_bytes > 5000)
        {
            flip_bit(&machine, &Path::new("data/journal").join(&file.name), 4096 + 100);
        }
        let error = read_back(&machine, small_segments()).await.unwrap_err().to_string();
        assert!(
            error.contains(".journal is damaged at byte 4096") && error.contains("move it away"),
            "{error}"
        );
    });
}

#[test]
fn a_failed_sync_is_final() {
    for count in [1, 1000] {
        sim::run(1, async move |world| {
            let machine = world.add_machine();
            let faulty = machine.clone();
            let life = async move |store: &Store, log: Rc<Log>| {
                journal_ready().await;
                append_numbers(&log, 0..1);
                log.sync().await.unwrap();
                journal_ready().await;

                faulty.fail_sync(0);
                append_numbers(&log, 1..1 + count);
                assert!(log.sync().await.is_err() && log.sync().await.is_err());
                assert!(store.failure().await.to_string().starts_with("cannot sync data/"));
                assert!(log.append(numbered(0)).is_err() && store.close().await.is_err());
            };
            with_orders(&machine, TopicConfig::default(), life).await.unwrap();

            // The next process must not build on pages that never reached the disk.
            let life = async |_: &Store, log: Rc<Log>| {
                let end = log.end_offset().0;
                append_numbers(&log, end..end + 1000);
                log.sync().await.unwrap();
                end + 1000
            };
            let synced = with_orders(&machine, TopicConfig::default(), life).await.unwrap();
            machine.cut_power();
            let (end, error) = read_back(&machine, TopicConfig::default()).await.unwrap();
            assert!(end == synced && synced > 1000 && error.is_none());
        });
    }
}

#[test]
fn nothing_is_built_on_a_sync_that_failed_during_recovery() {
    let sync_one_more = async |_: &Store, log: Rc<Log>| {
        journal_ready().await;
        let end = log.end_offset().0;
        append_numbers(&log, end..end + 1);
        log.sync().await.unwrap();
        journal_ready().await;
    };
    for seed in 0..200 {
        sim::run(seed, async move |world| {
            let machine = world.add_machine();
            with_orders(&machine, TopicConfig::default(), sync_one_more).await.unwrap();
            with_orders(&machine, TopicConfig::default(), sync_one_more).await.unwrap();
            machine.fail_sync(seed % 20);
            drop(with_orders(&machine, TopicConfig::default(), async |_: &Store, _| ()).await);
            machine.mend();

            with_orders(&machine, TopicConfig::default(), sync_one_more).await.unwrap();
            machine.cut_power();
            let (end, error) = read_back(&machine, TopicConfig::default()).await.unwrap();
            assert!(end == 3 && error.is_none(), "{end} records, {error:?}");
        });
    }
}

#[test]
fn a_full_disk_refuses_appends_serves_reads_and_recovers_by_itself() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let faulty = machine.clone();
        let config = TopicConfig { retention_bytes: Some(1000), ..small_segments() };
        let life = async move |_: &Store, log: Rc<Log>| {
            append_numbers(&log, 0..25);
            log.sync().await.unwrap();

            faulty.set_disk_full(true);
            append_numbers(&log, 25..27);
            assert!(
                matches!(log.sync().await, Err(StorageError::File(error)) if error.is_shortage())
            );
            assert!(log.append(numbered(27)).is_err());
            assert!(matches!(read_numbers(&log, 0).await, (25, None)));
            log.apply_retention().await.unwrap();
            assert_eq!(log.start_offset(), Offset(10));

            faulty.set_disk_full(false);
            sleep(Duration::from_secs(1)).await;
            append_numbers(&log, 27..30);
            log.sync().await.unwrap();
        };
        with_orders(&machine, config, life).await.unwrap();
        machine.cut_power();
        let survivors =
            with_orders(&machine, small_segments(), async |_, log| read_numbers(&log, 10).await);
        assert!(matches!(survivors.await, Ok((30, None))));
    });
}

#[test]
fn a_batch_whose_base_offset_has_slipped_is_never_served() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let life = async |store: &Store, log: Rc<Log>| {
            let mut builder = BatchBuilder::default();
            (0..10).for_each(|_| _ = builder.push(Timestamp(1), None, None, &[]));
            (0..20).for_each(|_| _ = log.append(builder.build()).unwrap());
            store.close().await.unwrap();
            builder.build().as_bytes().len() as u64
        };
        let batch_bytes = with_orders(&machine, small_segments(), life).await.unwrap();
        // The fourth batch now claims 26 to 35, where it holds 30 to 39.
        flip_bit(&machine, &segment(0, "log"), 3 * batch_bytes + 7);
        let read =
            with_orders(&machine, small_segments(), async |_, log| log.read(Offset(30), 1).await);
        assert!(matches!(read.await.unwrap(), Err(StorageError::Damaged { .. })));
    });
}

#[test]
fn retention_frees_a_segment_while_a_write_to_the_next_is_stuck() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let faulty = machine.clone();
        let config = TopicConfig { retention_bytes: Some(0), ..small_segments() };
        let life = async move |_: &Store, log: Rc<Log>| {
            append_numbers(&log, 0..20);
            log.flush().await.unwrap();
            faulty.set_disk_full(true);
            append_numbers(&log, 20..21);
            assert!(log.sync().await.is_err());
            sleep(Duration::from_secs(1)).await;
            log.apply_retention().await.unwrap();
            assert!(log.durable_offset() == Offset(20) && log.start_offset() >= Offset(10));
        };
        with_orders(&machine, config, life).await.unwrap();
    });
}
