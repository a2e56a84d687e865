//! What a pass keeps, and what readers and copies make of that.

use bytes::Bytes;
use ringwater::record::Codec;
use ringwater::storage::{Piece, ReadLimits};

use super::*;

fn sequenced(base_sequence: i32, changes: &str) -> Batch {
    let producer = Producer { id: ProducerId(7), epoch: 0, base_sequence };
    keyed_from(BatchBuilder::default().sent_by(producer), changes)
}

/// Copies one step of up to `max_bytes`, as a follower is sent it.
async fn copy_step(from: &Log, to: &Rc<Log>, max_bytes: usize) {
    let limits = ReadLimits { below: from.end_offset(), max_bytes, at_least_one: true };
    let (start, mut bytes) = (to.end_offset(), Vec::new());
    let slice = from.slice_to_copy(start, limits).await.unwrap();
    for piece in slice.pieces {
        bytes.extend(match piece {
            Piece::Memory(bytes) => bytes,
            Piece::File { file, position, length } => file.read(position, length).await.unwrap(),
        });
    }
    to.append_copies(bytes.into(), LeaderEpoch(9), from.sparse_end()).unwrap();
    assert_eq!(to.end_offset(), start + slice.record_count, "the sender has lost track");
    to.flush().await.unwrap();
}

async fn copy(from: &Log, to: &Rc<Log>, max_bytes: usize) {
    while to.end_offset() < from.end_offset() {
        copy_step(from, to, max_bytes).await;
    }
}

#[test]
fn each_keys_last_record_stays_at_its_offset_and_the_open_segment_replaces_nothing() {
    story(compacted(), async |machine, _, log| {
        add_segments(&log, &["a=1 b=1, c=1, d=1", "a=2, c, a=3 e=1", "b=2 b=3"]).await;
        log.compact().await.unwrap();
        assert_eq!(shown(&log).await, "1:b=1 3:d=1 5:c 6:a=3 7:e=1 8:b=2 9:b=3");
        assert_eq!((log.start_offset(), log.end_offset()), (Offset(0), Offset(10)));
        assert_eq!(files(&machine, ".log").len(), 2, "the closed segments have become one");
    });
}

#[test]
fn a_thinned_batch_keeps_its_codec_and_its_offsets_and_has_the_time_of_what_is_left() {
    for codec in Codec::ALL {
        story(compacted(), async move |_, _, log| {
            let (mut builder, now) =
                (BatchBuilder::default().compressed(codec), runtime::unix_millis());
            for (age, change) in [(30, "a=1"), (20, "b=1"), (10, "c=1")] {
                push(&mut builder, Timestamp(now - age), change);
            }
            log.append(builder.build()).unwrap();
            add_segments(&log, &["a=2 c=2", "z=1"]).await;
            log.compact().await.unwrap();

            let bytes = log.read(Offset(0), 1).await.unwrap();
            let (header, _) = Batches::new(&bytes).next().unwrap().unwrap();
            assert_eq!(listed(&changes_in(&bytes)), "1:b=1");
            assert_eq!((header.base_offset(), header.end_offset()), (Offset(0), Offset(3)));
            assert_eq!((header.codec(), header.max_timestamp()), (codec, Timestamp(now - 20)));
            let found = log.find_by_time(Timestamp(now - 15)).await.unwrap();
            assert_eq!(found.unwrap().offset, Offset(3));
        });
    }
}

/// E11: a record that an election could still take replaces nothing.
#[test]
fn only_committed_records_replace_others() {
    story(compacted(), async |_, _, log| {
        log.set_committed_offset(Offset(3));
        add_segments(&log, &["a=1, a=2", "b=1, a=3", "z=1"]).await;
        log.compact().await.unwrap();
        let log = log.truncate(Offset(3)).await.unwrap();
        assert_eq!(shown(&log).await, "1:a=2 2:b=1");
    });
}

/// E11: a pass is given up when its log is cut.
#[test]
fn a_cut_at_any_moment_of_a_pass_is_refused_or_leaves_what_the_cut_records_replaced() {
    let outcomes = (0..100).map(|moment| {
        sim::run(moment, async move |world| {
            let life = async move |_: &Store, log: Rc<Log>| {
                add_segments(&log, &["a=1, b=1", "a=2, b=2", "z=1"]).await;
                let compacting = log.clone();
                let pass = spawn(async move { compacting.compact().await });
                sleep(Duration::from_micros(30 * moment)).await;
                let cut = log.truncate(Offset(2)).await;
                assert!(matches!(pass.await, Ok(()) | Err(StorageError::Closed)));
                match &cut {
                    Ok(successor) => assert_eq!(shown(successor).await, "0:a=1 1:b=1"),
                    Err(_) => assert_eq!(shown(&log).await, "2:a=2 3:b=2 4:z=1"),
                }
                cut.is_ok()
            };
            with_orders(&world.add_machine(), compacted(), life).await.unwrap()
        })
    });
    let made_count = outcomes.filter(|&is_made| is_made).count();
    assert!((1..100).contains(&made_count), "{made_count} cuts were made");
}

/// E11: producers and epochs are still functions of the log.
#[test]
fn a_repeat_of_a_batch_that_was_emptied_is_recognised_even_from_the_segments_alone() {
    async fn check(_: &Store, log: Rc<Log>) {
        assert_eq!(shown(&log).await, "16:a=3 17:b=3 18:z=1");
        for number in 3..8 {
            let repeat = log.append(sequenced(2 * number, "a=1 b=1")).unwrap();
            assert_eq!(repeat.base_offset, Offset(2 * number as u64));
        }
        let stale = log.append(sequenced(4, "a=1 b=1"));
        assert!(matches!(stale, Err(StorageError::OutOfSequence { expected: 16, .. })));
        assert_eq!(log.end_of_epoch(LeaderEpoch(1)), Some((LeaderEpoch(1), Offset(2))));
        assert_eq!(log.end_of_epoch(LeaderEpoch(2)), Some((LeaderEpoch(2), Offset(4))));
    }
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let life = async |store: &Store, log: Rc<Log>| {
            for number in 0..8 {
                log.begin_epoch(LeaderEpoch(3.min(number as u32 + 1)));
                log.append(sequenced(2 * number, "a=1 b=1")).unwrap();
            }
            add_segments(&log, &["a=3 b=3", "z=1"]).await;
            log.compact().await.unwrap();
            check(store, log).await;
        };
        with_orders(&machine, compacted(), life).await.unwrap();
        remove_what_is_derived(&machine);
        with_orders(&machine, compacted(), check).await.unwrap();
    });
}

#[test]
fn a_read_goes_past_empty_batches_to_the_next_record() {
    story(compacted(), async |_, _, log| {
        (0..5).for_each(|number| _ = log.append(sequenced(number, "a=1")).unwrap());
        add_segments(&log, &["a=2", "z=1"]).await;
        log.compact().await.unwrap();
        for (from, max_bytes) in [(0, 1), (0, 130), (4, 1)] {
            let bytes = log.read(Offset(from), max_bytes).await.unwrap();
            assert_eq!(listed(&changes_in(&bytes)), "5:a=2");
        }
    });
}

#[test]
fn a_copy_of_a_compacted_log_has_its_records_at_their_offsets_in_steps_of_any_size() {
    for max_bytes in [1, 5000, 100_000, 1 << 20] {
        story(compacted(), async move |_, store, log| {
            let pair = |key| format!("k{key}={:0500}, hot={key}", 0);
            add_segments(&log, &[&Vec::from_iter((0..700).map(pair)).join(", "), "z=1"]).await;
            log.compact().await.unwrap();

            let follower = store.log("copy", 0, compacted()).await.unwrap();
            copy(&log, &follower, max_bytes).await;
            assert_eq!(read_all(&follower).await.len(), 702);
            assert!(read_all(&follower).await == read_all(&log).await);
        });
    }
}

#[test]
fn a_copy_goes_on_from_inside_a_gap_whether_or_not_the_sender_has_filled_that() {
    story(compacted(), async |_, store, log| {
        add_segments(&log, &["b=1, a=1, a=2, a=3, a=4", "z=1"]).await;
        let open = async |index| store.log("copy", index, compacted()).await.unwrap();
        let (whole, partial) = (open(0).await, [open(1).await, open(2).await]);
        for follower in &partial {
            copy_step(&log, follower, 1).await;
            copy_step(&log, follower, 1).await;
        }
        log.compact().await.unwrap();
        copy(&log, &whole, 1000).await;

        for (follower, sender) in partial.iter().zip([&log, &whole]) {
            copy(sender, follower, 1000).await;
            assert_eq!(shown(follower).await, "0:b=1 1:a=1 4:a=4 5:z=1");
        }
    });
}

/// B18: only compaction excuses a gap.
#[test]
fn a_gap_that_reaches_beyond_what_the_sender_has_compacted_is_refused() {
    story(compacted(), async |_, _, log| {
        let mut batch = keyed("a=1");
        batch.stamp(Offset(5), LeaderEpoch(0));
        let bytes: Bytes = batch.into_bytes();
        let early = log.append_copies(bytes.clone(), LeaderEpoch(0), Offset(5));
        assert!(matches!(early, Err(StorageError::BadCopy(_))));
        log.append_copies(bytes, LeaderEpoch(0), Offset(6)).unwrap();
        assert_eq!(log.end_offset(), Offset(6));
    });
}

#[test]
fn a_pass_that_a_deletion_overtakes_at_any_moment_loses_nothing_else() {
    for tenths in 0..30 {
        story(compacted(), async move |_, store, log| {
            add_segments(&log, &["a=1, b=1", "c=1, c=2", "d=1, e=1", "z=1"]).await;
            store.set_config(NodeConfig { cleaner_rate: 500., ..small_node() });
            let compacting = log.clone();
            let pass = spawn(async move { compacting.compact().await });
            sleep(SECOND / 10 * tenths).await;
            log.delete_before(Offset(2)).await.unwrap();
            pass.await.unwrap();
            assert_eq!(shown(&log).await, "3:c=2 4:d=1 5:e=1 6:z=1");
        });
    }
}

/// B15: the start never passes the high watermark, and never falls.
#[test]
fn the_start_moves_only_up_and_only_over_committed_records() {
    story(small_segments(), async |machine, _, log| {
        append_numbers(&log, 0..35);
        log.set_committed_offset(Offset(30));
        let early = log.delete_before(Offset(31)).await;
        assert!(matches!(early, Err(StorageError::OutOfRange { .. })));
        for start in [25, 12] {
            log.delete_before(Offset(start)).await.unwrap();
            assert_eq!(log.start_offset(), Offset(25));
        }
        assert!(matches!(
            read_numbers(&log, 24).await,
            (24, Some(StorageError::OutOfRange { .. }))
        ));
        assert!(matches!(read_numbers(&log, 25).await, (35, None)));
        assert_eq!(log.find_by_time(Timestamp(0)).await.unwrap().unwrap().offset, Offset(25));
        sleep(SECOND).await;
        assert_eq!(files(&machine, ".log").len(), 2);
    });
}

#[test]
fn an_unfinished_copy_that_is_elected_vouches_only_for_what_it_has() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let life = async |_: &Store, log: Rc<Log>| {
            let log = log.restart_at(Offset(0)).await.unwrap();
            log.inherit_purged_end(Offset(100)).await.unwrap();
            add_segment(&log, "a=1 b=1").await;
            log.begin_epoch(LeaderEpoch(1));
            sleep(SECOND).await;
        };
        with_orders(&machine, compacted(), life).await.unwrap();
        let mark = with_orders(&machine, compacted(), async |_, log| log.purged_end()).await;
        assert_eq!(mark.unwrap(), Offset(2));
    });
}
