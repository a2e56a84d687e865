//! A log's transactions: its stable offset, its lists of aborts, and what retention and compaction spare.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use ringwater::config::CleanupPolicy;
use ringwater::record::Outcome::{self, Abort, Commit};
use ringwater::record::{Marker, Producer, ProducerId};
use ringwater::runtime::sleep;
use ringwater::storage::{Piece, ReadLimits};

use super::*;
use crate::keyed::*;
use crate::seeds;
use crate::transactional::without_aborted;

const SECOND: Duration = Duration::from_secs(1);

/// A batch that comes a second after a segment's first starts the next.
fn kept_by(policy: CleanupPolicy) -> TopicConfig {
    TopicConfig {
        cleanup_policy: vec![policy],
        segment_age: SECOND / 2,
        tombstone_retention: SECOND,
        ..small_segments()
    }
}

fn write(log: &Rc<Log>, producer: u64, changes: &str) -> u64 {
    let id = ProducerId(producer);
    let base_sequence = log.producer(id).and_then(|it| it.last_sequence).map_or(0, |last| last + 1);
    log.append(keyed(changes).in_transaction_of(Producer { id, epoch: 0, base_sequence }))
        .unwrap()
        .base_offset
        .0
}

fn end(log: &Rc<Log>, producer: u64, outcome: Outcome) {
    let marker = Marker { producer: ProducerId(producer), epoch: 0, outcome, coordinator_epoch: 3 };
    log.append(marker.to_batch(Timestamp(runtime::unix_millis()))).unwrap();
}

async fn roll(log: &Rc<Log>) {
    sleep(2 * SECOND).await;
    log.append(keyed("roll=1")).unwrap();
    log.sync().await.unwrap();
}

/// Each read is judged by its own list of aborts, as a consumer's is.
async fn committed(log: &Log, max_bytes: usize) -> Vec<Change> {
    log.flush().await.unwrap();
    let (mut next, mut changes) = (log.start_offset(), Vec::new());
    while next < log.stable_offset() {
        let limits = ReadLimits { below: log.end_offset(), max_bytes, at_least_one: true };
        let (slice, aborted) = log.stable_slice(next, limits).await.unwrap();
        let bytes = slice.pieces.iter().flat_map(|piece| match piece {
            Piece::Memory(bytes) => bytes.to_vec(),
            Piece::File { .. } => unreachable!("it is too small to splice"),
        });
        let bytes: Vec<_> = bytes.collect();
        changes.extend(without_aborted(
            &bytes,
            aborted.iter().map(|it| (it.first.0, it.producer.0)).collect(),
        ));
        next = Offset(end_of(&bytes).unwrap());
    }
    changes.retain(|(_, change)| change != "roll=1");
    changes
}

async fn marker_count(log: &Log) -> usize {
    let (mut next, mut count) = (log.start_offset(), 0);
    while next < log.written_offset() {
        let bytes = log.read(next, 1000).await.unwrap();
        count += Batches::new(&bytes).filter(|it| it.as_ref().unwrap().0.is_control()).count();
        next = Offset(end_of(&bytes).unwrap());
    }
    count
}

fn files(machine: &Machine, suffix: &str) -> Vec<std::path::PathBuf> {
    let directory = Path::new("data/orders-0");
    let files = machine.disk().list(directory).unwrap_or_default();
    files.iter().filter(|it| it.name.ends_with(suffix)).map(|it| directory.join(&it.name)).collect()
}

/// D5: a marker that could still be cut does not move the stable offset, even from a snapshot.
#[test]
fn a_transaction_is_stable_only_once_its_marker_is_committed() {
    sim::run(1, async |world| {
        let (machine, config) = (world.add_machine(), kept_by(CleanupPolicy::Delete));
        let first = with_orders(&machine, config.clone(), async |store, log| {
            log.append(keyed("plain=1")).unwrap();
            write(&log, 7, "a=1 b=1");
            log.set_committed_offset(Offset(0));
            end(&log, 7, Abort);
            roll(&log).await;
            log.set_committed_offset(Offset(3));
            store.checkpoint().await.unwrap();
            log.stable_offset()
        });
        assert_eq!(first.await.unwrap(), Offset(1));
        assert!(files(&machine, "05.snapshot").len() == 1);
        let second = with_orders(&machine, config, async |_, log| {
            [3, 4].map(|committed| {
                log.set_committed_offset(Offset(committed));
                log.stable_offset().0
            })
        });
        assert_eq!(second.await.unwrap(), [1, 4]);
    });
}

#[test]
fn cutting_a_marker_opens_its_transaction_again() {
    story(kept_by(CleanupPolicy::Delete), async |_, store, log| {
        write(&log, 7, "a=1");
        roll(&log).await;
        end(&log, 7, Abort);
        roll(&log).await;
        store.checkpoint().await.unwrap();
        let log = log.truncate(Offset(2)).await.unwrap();
        assert_eq!(log.stable_offset(), Offset(0));
        end(&log, 7, Commit);
        roll(&log).await;
        store.checkpoint().await.unwrap();
        assert_eq!(listed(&committed(&log, 1).await), "0:a=1");
    });
}

/// E5: a list that is lost or damaged is made again, and exposes nothing.
#[test]
fn a_bad_list_of_aborts_is_rebuilt_from_the_whole_log() {
    let harms: [fn(&Machine, &Path); 3] = [
        |machine, path| machine.disk().remove_file(path).unwrap(),
        |machine, path| machine.disk().replace(path, "").unwrap(),
        |machine, path| flip_bit(machine, path, size_of(machine, path).unwrap().min(10) - 1),
    ];
    // A recovery needs only the last list, and a reader finds out about the others.
    for (harm, count) in harms.into_iter().flat_map(|harm| [(harm, 5), (harm, 6)]) {
        sim::run(1, async move |world| {
            let (machine, config) = (world.add_machine(), kept_by(CleanupPolicy::Delete));
            let writing = with_orders(&machine, config.clone(), async |store, log| {
                for outcome in [Commit, Abort, Commit, Abort] {
                    write(&log, 7, &format!("a={outcome:?}"));
                    roll(&log).await;
                    end(&log, 7, outcome);
                }
                roll(&log).await;
                store.checkpoint().await.unwrap();
            });
            writing.await.unwrap();
            let lists = || {
                Vec::from_iter(
                    files(&machine, ".txnindex").iter().map(|it| size_of(&machine, it).unwrap()),
                )
            };
            assert_eq!(lists(), [4, 4, 38, 4, 38, 4]);
            files(&machine, ".txnindex").iter().take(count).for_each(|path| harm(&machine, path));
            let reading =
                with_orders(&machine, config, async |_, log| listed(&committed(&log, 1).await));
            assert_eq!(reading.await.unwrap(), "0:a=Commit 6:a=Commit");
            assert_eq!(lists(), [4, 4, 38, 4, 38, 4]);
        });
    }
}

/// D4: a producer with an open transaction is never forgotten.
#[test]
fn retention_and_expiry_spare_an_open_transaction() {
    let config = TopicConfig { retention: Some(SECOND), ..kept_by(CleanupPolicy::Delete) };
    story(config, async |_, _, log| {
        write(&log, 6, "old=1");
        end(&log, 6, Commit);
        roll(&log).await;
        write(&log, 7, "a=1");
        sleep(Duration::from_hours(25)).await;
        assert_eq!((log.start_offset(), log.stable_offset()), (Offset(2), Offset(3)));
        assert_eq!(Vec::from_iter(log.producers().iter().map(|it| it.id.0)), [7]);
        end(&log, 7, Commit);
        assert_eq!(listed(&committed(&log, 1).await), "3:a=1");
    });
}

/// E11: neither an open nor an aborted record replaces anything.
#[test]
fn only_a_committed_record_replaces_another() {
    story(kept_by(CleanupPolicy::Compact), async |_, _, log| {
        write(&log, 7, "a=1 b=1");
        end(&log, 7, Commit);
        write(&log, 7, "a=2");
        write(&log, 8, "b=2");
        roll(&log).await;
        log.compact().await.unwrap();
        assert_eq!(listed(&committed(&log, 1).await), "0:a=1 1:b=1");
        end(&log, 7, Abort);
        end(&log, 8, Commit);
        roll(&log).await;
        log.compact().await.unwrap();
        assert_eq!(listed(&committed(&log, 1).await), "0:a=1 4:b=2");
        assert!(!listed(&changes_in(&log.read(Offset(2), 1).await.unwrap()[..])).contains("a=2"));
    });
}

/// E12: a marker outlives its records by `delete.retention.ms`, and its going moves `purged_end`.
#[test]
fn a_marker_goes_only_after_all_its_records() {
    story(kept_by(CleanupPolicy::Compact), async |_, _, log| {
        for (change, outcome) in [("a=1", Commit), ("b=1", Commit), ("a=2", Abort), ("b=2", Commit)]
        {
            write(&log, 7, change);
            end(&log, 7, outcome);
        }
        roll(&log).await;
        log.compact().await.unwrap();
        assert_eq!((marker_count(&log).await, log.purged_end()), (4, Offset(0)));
        sleep(2 * SECOND).await;
        log.compact().await.unwrap();
        assert_eq!((marker_count(&log).await, log.purged_end()), (2, Offset(8)));
        assert_eq!(listed(&committed(&log, 1).await), "0:a=1 6:b=2");
    });
}

/// What has been written and synced.
#[derive(Default)]
struct Model {
    open: BTreeMap<u64, Vec<Change>>,
    committed: Vec<Change>,
}

impl Model {
    async fn step(&mut self, log: &Rc<Log>, rng: &mut fastrand::Rng) {
        let (producer, key) = (rng.u64(..4), format!("k{}", rng.u8(..8)));
        let change = if rng.u8(..5) == 0 { key } else { format!("{key}={}", log.end_offset()) };
        match rng.u8(..20) {
            0..9 => {
                self.open.entry(producer).or_default().push((write(log, producer, &change), change))
            }
            9..15 => {
                let outcome = Outcome::from_wire(rng.bool());
                end(log, producer, outcome);
                self.committed.extend(
                    self.open.remove(&producer).filter(|_| outcome == Commit).into_iter().flatten(),
                );
            }
            15 => self.committed.push((log.append(keyed(&change)).unwrap().base_offset.0, change)),
            16 => sleep(SECOND).await,
            17 => log.sync().await.and(log.compact().await).unwrap(),
            _ => self.check(log, rng).await,
        }
    }

    async fn check(&mut self, log: &Log, rng: &mut fastrand::Rng) {
        let found = committed(log, rng.choice([1, 300, 5000]).unwrap()).await;
        let stable =
            self.open.values().map(|changes| changes[0].0).min().unwrap_or(log.end_offset().0);
        assert_eq!(log.stable_offset(), Offset(stable));
        self.committed.sort();
        let expected = &self.committed[..self.committed.partition_point(|it| it.0 < stable)];
        match log.config().is_compacted() {
            true => assert!(
                table(&found) == table(expected) && found.iter().all(|it| expected.contains(it)),
                "{found:?}"
            ),
            false => assert_eq!(found, expected),
        }
    }
}

#[test]
fn a_reader_gets_just_the_committed_records_through_compaction_and_crashes() {
    for seed in seeds(60) {
        sim::run(seed, async move |world| {
            let (machine, mut model, mut rng) =
                (world.add_machine(), Model::default(), world.rng());
            let config =
                kept_by(if seed % 3 == 0 { CleanupPolicy::Delete } else { CleanupPolicy::Compact });
            for _ in 0..5 {
                let mut inner = rng.fork();
                let life = with_orders(&machine, config.clone(), async move |_, log| {
                    model.check(&log, &mut inner).await;
                    for _ in 0..inner.usize(..150) {
                        model.step(&log, &mut inner).await;
                    }
                    log.sync().await.unwrap();
                    // The crash may come in the middle of a pass.
                    let pause = Duration::from_micros(inner.u64(..8000));
                    runtime::timeout_at(runtime::now() + pause, log.compact()).await;
                    model
                });
                model = life.await.unwrap();
                machine.cut_power();
                let lost = files(
                    &machine,
                    rng.choice([".txnindex", ".snapshot", "index", "nothing"]).unwrap(),
                );
                lost.iter()
                    .filter(|_| rng.bool())
                    .for_each(|path| machine.disk().remove_file(path).unwrap());
            }
        });
    }
}
