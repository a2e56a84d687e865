//! Taking records back, starting over, and appending another log's batches.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use ringwater::record::{LeaderEpoch, Producer, ProducerId};
use ringwater::runtime::{sim, sleep};
use ringwater::storage::{Piece, ReadLimits};

use super::*;

/// Added to the number of a record that is written after a cut.
const NEW: u64 = 1000;

/// The `sparse_end` of a log that was never compacted.
const NO_GAPS: Offset = Offset(0);

fn files(machine: &Machine, suffix: &str) -> Vec<u64> {
    let files = machine.disk().list(Path::new("data/orders-0")).unwrap();
    files.iter().filter_map(|file| file.name.strip_suffix(suffix)?.parse().ok()).collect()
}

/// Like [`numbered`], from a producer whose sequence numbers are the same.
fn sequenced(number: u64) -> Batch {
    let producer = Producer { id: ProducerId(7), epoch: 0, base_sequence: number as i32 };
    let (now, value) = (Timestamp(runtime::unix_millis()), format!("{number:032}"));
    BatchBuilder::default().sent_by(producer).push(now, None, Some(value.as_bytes()), &[]).build()
}

/// Batches as a leader has stored them in `epoch`, each numbered `shift` above its offset.
fn copies(offsets: Range<u64>, epoch: u32, shift: u64) -> Bytes {
    let stamped = offsets.flat_map(|offset| {
        let mut bytes = sequenced(offset + shift).as_bytes().to_vec();
        bytes[..8].copy_from_slice(&offset.to_be_bytes());
        bytes[12..16].copy_from_slice(&epoch.to_be_bytes());
        bytes
    });
    stamped.collect()
}

/// The offset and number of every record.
async fn contents(log: &Log) -> Vec<(u64, u64)> {
    let (mut found, mut decompressor) = (Vec::new(), Decompressor::default());
    for offset in log.start_offset().0..log.end_offset().0 {
        let bytes = log.read(Offset(offset), BATCH_BYTES as usize).await.unwrap();
        let record = decompressor.records(&bytes, 100).unwrap().next().unwrap().unwrap();
        found.push((
            record.offset.0,
            str::from_utf8(record.value.unwrap()).unwrap().parse().unwrap(),
        ));
    }
    found
}

#[test]
fn a_cut_anywhere_keeps_all_before_it_and_the_log_goes_on_from_there() {
    for end in [0, 1, 9, 10, 11, 20, 34, 35] {
        story(small_segments(), async move |machine, _, log| {
            append_numbers(&log, 0..35);
            let log = log.truncate(Offset(end)).await.unwrap();
            assert_eq!((log.end_offset(), log.durable_offset()), (Offset(end), Offset(end)));
            assert!(files(&machine, ".log").iter().all(|&base| base <= end));

            append_numbers(&log, end..40);
            log.flush().await.unwrap();
            assert!(matches!(read_numbers(&log, 0).await, (40, None)));
        });
    }
}

#[test]
fn a_cut_inside_a_batch_takes_the_whole_batch() {
    story(small_segments(), async |_, _, log| {
        append_numbers(&log, 0..3);
        let mut builder = BatchBuilder::default();
        (0..5).for_each(|_| _ = builder.push(Timestamp(1), None, None, &[]));
        log.append(builder.build()).unwrap();
        assert_eq!(log.truncate(Offset(6)).await.unwrap().end_offset(), Offset(3));
    });
}

/// B3 and D3: epochs and producer state are functions of the log.
#[test]
fn epochs_and_producers_are_cut_with_the_log_even_if_a_snapshot_lies_beyond() {
    for has_snapshot in [false, true] {
        story(small_segments(), async move |machine, store, log| {
            for (offsets, epoch) in [(0..8, 1), (8..16, 3), (16..25, 4)] {
                log.append_copies(copies(offsets, epoch, 0), LeaderEpoch(4), NO_GAPS).unwrap();
            }
            if has_snapshot {
                log.sync().await.unwrap();
                store.checkpoint().await.unwrap();
                assert!(files(&machine, ".snapshot").iter().any(|&offset| offset > 13));
            }
            let log = log.truncate(Offset(13)).await.unwrap();
            assert!(files(&machine, ".snapshot").iter().all(|&offset| offset <= 13));
            assert_eq!(log.last_epoch(), Some(LeaderEpoch(3)));
            assert_eq!(log.end_of_epoch(LeaderEpoch(2)), Some((LeaderEpoch(1), Offset(8))));
            assert_eq!(log.end_of_epoch(LeaderEpoch(4)), None);

            log.begin_epoch(LeaderEpoch(5));
            let ahead = log.append(sequenced(24));
            assert!(matches!(ahead, Err(StorageError::OutOfSequence { expected: 13, .. })));
            for number in 8..14 {
                assert_eq!(log.append(sequenced(number)).unwrap().base_offset, Offset(number));
            }
            assert_eq!(log.end_offset(), Offset(14));
        });
    }
}

/// E10: bytes that a socket may still hold never change.
#[test]
fn a_range_that_was_handed_out_keeps_its_bytes_through_a_cut_below_the_committed_offset() {
    for cut in [Cut::Truncate { end: 100, committed: 2000 }, Cut::Restart(0), Cut::Aside] {
        story(TopicConfig::default(), async move |_, _, log| {
            append_numbers(&log, 0..2000);
            log.flush().await.unwrap();
            let limits = ReadLimits { below: Offset(2000), max_bytes: 150_000, at_least_one: true };
            let slice = log.slice(Offset(0), limits).await.unwrap();
            let [Piece::File { file, position, length }] = &slice.pieces[..] else {
                panic!("{slice:?}")
            };
            let before = file.read(*position, *length).await.unwrap();

            let log = cut.make(&log).await.unwrap();
            (0..2000).for_each(|number| _ = log.append(numbered(NEW + number)).unwrap());
            log.flush().await.unwrap();
            assert!(file.read(*position, *length).await.unwrap() == before);
        });
    }
}

#[test]
fn a_log_that_starts_over_remembers_no_record_epoch_or_producer() {
    for start in [0, 15, 20, 25, 100] {
        story(small_segments(), async move |machine, _, log| {
            log.append_copies(copies(0..25, 3, 0), LeaderEpoch(3), NO_GAPS).unwrap();
            let log = log.restart_at(Offset(start)).await.unwrap();
            assert_eq!((log.start_offset(), log.end_offset()), (Offset(start), Offset(start)));
            assert_eq!((files(&machine, ".log"), log.last_epoch()), (vec![start], None));

            log.append(sequenced(0)).unwrap();
            assert_eq!(log.end_offset(), Offset(start + 1));
        });
    }
}

#[test]
fn segments_that_are_set_aside_stay_through_a_second_repair_until_they_are_discarded() {
    story(small_segments(), async |machine, _, mut log| {
        for count in [25, 3] {
            append_numbers(&log, 0..count);
            log.sync().await.unwrap();
            log = log.set_aside().await.unwrap();
            assert!(log.has_damaged_files() && log.end_offset() == Offset(0));
            assert_eq!(files(&machine, ".log.damaged"), [0, 10, 20]);
            assert_eq!(size_of(&machine, &segment(0, "log.damaged")), Some(10 * BATCH_BYTES));
        }
        log.discard_damaged_files().await.unwrap();
        assert!(!log.has_damaged_files() && files(&machine, ".log.damaged").is_empty());
    });
}

/// B18 and E2: copies must be intact, and go on from the log's end.
#[test]
fn copies_are_stored_as_they_are_across_segments_or_refused_whole() {
    story(small_segments(), async |machine, _, log| {
        let good = copies(0..25, 2, 0);
        log.append_copies(good.clone(), LeaderEpoch(3), NO_GAPS).unwrap();
        let mut flipped = copies(25..27, 2, 0).to_vec();
        flipped[190] ^= 4;
        for (fault, bad) in [
            ("a gap", copies(26..27, 2, 0)),
            ("a gap inside", [copies(25..26, 2, 0), copies(27..28, 2, 0)].concat().into()),
            ("an overlap", copies(24..26, 2, 0)),
            ("an older epoch", copies(25..26, 1, 0)),
            ("an epoch to come", copies(25..26, 4, 0)),
            ("a missing end", copies(25..27, 2, 0).slice(..190)),
            ("a flipped bit", flipped.into()),
        ] {
            let outcome = log.append_copies(bad, LeaderEpoch(3), NO_GAPS);
            assert!(matches!(outcome, Err(StorageError::BadCopy(_))), "{fault}: {outcome:?}");
            assert_eq!(log.end_offset(), Offset(25));
        }
        log.flush().await.unwrap();
        let read = |base| machine.disk().read(&segment(base, "log"), 1 << 20).unwrap().unwrap();
        assert!([0, 10, 20].map(read).concat() == good);
    });
}

#[derive(Clone, Copy, Debug)]
enum Cut {
    Truncate { end: u64, committed: u64 },
    Restart(u64),
    Aside,
}

impl Cut {
    async fn make(self, log: &Rc<Log>) -> Result<Rc<Log>, StorageError> {
        match self {
            Self::Truncate { end, committed } => {
                log.set_committed_offset(Offset(committed));
                log.truncate(Offset(end)).await
            }
            Self::Restart(start) => log.restart_at(Offset(start)).await,
            Self::Aside => log.set_aside().await,
        }
    }
}

/// Cuts a log of 35 durable records, some of them only in the journal, and copies 12 new ones. The
/// power fails before the disk's `change`th change. Returns whether all was done by then.
async fn survives_a_power_cut(machine: Machine, cut: Cut, change: u64) -> bool {
    let (faulty, (cut_made, was_cut)) = (machine.clone(), runtime::oneshot::channel());
    let life = machine.run(async move || {
        let store = open_store().await.unwrap();
        let log = store.log("orders", 0, small_segments()).await.unwrap();
        sleep(Duration::from_millis(100)).await;
        log.append_copies(copies(0..22, 1, 0), LeaderEpoch(1), NO_GAPS).unwrap();
        log.sync().await.unwrap();
        store.checkpoint().await.unwrap();
        log.append_copies(copies(22..35, 1, 0), LeaderEpoch(1), NO_GAPS).unwrap();
        log.sync().await.unwrap();

        faulty.cut_power_at_disk_change(Some(change));
        let log = cut.make(&log).await.ok().filter(|log| log.ended().is_none())?;
        let end = log.end_offset().0;
        cut_made.send(()).unwrap();
        log.append_copies(copies(end..end + 12, 2, NEW), LeaderEpoch(2), NO_GAPS).ok()?;
        log.sync().await.ok()
    });
    let (is_done, was_cut) = (life.await.flatten().is_some(), was_cut.await.is_ok());
    machine.cut_power();
    machine.mend();

    let context = format!("{cut:?}, change {change}");
    let found = with_orders(&machine, small_segments(), async |_, log| contents(&log).await).await;
    let found = found.unwrap_or_else(|error| panic!("{context}: {error}"));
    let (kept, resumed_at) = match cut {
        Cut::Truncate { end, .. } => (end, end),
        Cut::Restart(start) => (0, start),
        Cut::Aside => (0, 0),
    };
    let old = |offset| (offset, offset);
    let new = (resumed_at..resumed_at + 12).map(|offset| (offset, offset + NEW));
    let finished: Vec<_> = (0..kept).map(old).chain(new).collect();
    assert!(found.starts_with(&finished[..kept as usize]), "{context}: {found:?}");
    match (is_done, was_cut) {
        (true, _) => assert_eq!(found, finished, "{context}"),
        (_, true) => assert!(finished.starts_with(&found), "{context}: {found:?}"),
        _ => assert!(found.iter().all(|&it| it == old(it.0)), "{context}: {found:?}"),
    }
    is_done
}

fn cut_the_power_at_every_step_of(cut: Cut) {
    for round in 0..3 {
        let is_done = |&change: &u64| {
            sim::run(1000 * round + change, async move |world| {
                survives_a_power_cut(world.add_machine(), cut, change).await
            })
        };
        assert!((0..1000).find(is_done).unwrap() > 5);
    }
}

/// E6: a cut is durable before anything is appended over it.
#[test]
fn a_power_cut_during_a_truncation_keeps_what_was_to_stay_and_revives_nothing() {
    for (end, committed) in [(0, 0), (13, 5), (13, 35), (20, 20), (27, 20), (27, 35)] {
        cut_the_power_at_every_step_of(Cut::Truncate { end, committed });
    }
}

#[test]
fn a_power_cut_while_a_log_starts_over_leaves_one_that_opens() {
    [0, 15, 20, 35, 100].map(Cut::Restart).into_iter().for_each(cut_the_power_at_every_step_of);
}

#[test]
fn a_power_cut_while_a_log_is_set_aside_leaves_one_that_opens() {
    cut_the_power_at_every_step_of(Cut::Aside);
}
