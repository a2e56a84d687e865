//! Crashes, full disks and damage, while a log is compacted or its start is moved.

use ringwater::runtime::oneshot;

use super::*;

/// Arms a crash before one of the disk's next changes.
type Crash = fn(&Machine, Option<u64>);

const CRASHES: [Crash; 2] = [Machine::cut_power_at_disk_change, Machine::kill_at_disk_change];

/// Tells `story` with a crash of each kind at each change, until it says that it got to its end.
fn at_every_disk_change(story: impl AsyncFn(Machine, Crash, u64) -> bool + Copy + 'static) {
    for (round, crash) in (0..6).zip(CRASHES.into_iter().cycle()) {
        let is_done = |&change: &u64| {
            let seed = 1000 * round + change;
            sim::run(seed, async move |world| story(world.add_machine(), crash, change).await)
        };
        assert!((0..1000).find(is_done).unwrap() > 3);
    }
}

/// The power fails again while the log is opened.
async fn recover_badly(machine: &Machine, config: TopicConfig, change: u64) {
    machine.kill();
    machine.cut_power_at_disk_change(Some(change % 13));
    machine.run(async || drop(open_store().await.unwrap().log("orders", 0, config).await)).await;
    machine.cut_power();
    machine.mend();
}

/// E13: a pass that purges a tombstone, and makes two segments of five.
#[test]
fn a_crash_at_any_step_of_a_pass_loses_no_key_and_revives_none() {
    let config = || TopicConfig { segment_bytes: 500, tombstone_retention: SECOND, ..compacted() };
    at_every_disk_change(async move |machine, crash, change| {
        let faulty = machine.clone();
        let life = machine.run(async move || {
            let store = open_store().await.unwrap();
            let log = store.log("orders", 0, config()).await.unwrap();
            add_segments(&log, &["a=1, b=1 c=1, a", "d=1, e=1"]).await;
            log.compact().await.unwrap();
            add_segments(&log, &["d, b=2", "e=2 f=1", "e=3, f", "z=1"]).await;
            crash(&faulty, Some(change));
            log.compact().await.unwrap();
        });
        let is_done = life.await.is_some();
        recover_badly(&machine, config(), change).await;

        let afterwards = async |_: &Store, log: Rc<Log>| {
            let expected = changes_in(keyed("b=2 c=1 e=3 z=1").as_bytes());
            assert_eq!(table(&read_all(&log).await), table(&expected));
            sleep(MINUTE).await;
            log.compact().await.unwrap();
            sleep(MINUTE).await;
            assert_eq!(shown(&log).await, "2:c=1 7:b=2 10:e=3 12:z=1");
        };
        with_orders(&machine, config(), afterwards).await.unwrap();
        assert_eq!([files(&machine, ".swap"), files(&machine, ".tmp")], [[""; 0]; 2]);
        is_done
    });
}

/// B24: a record that is only in the page cache replaces nothing.
#[test]
fn a_power_cut_never_takes_both_a_record_and_the_one_that_it_replaced() {
    at_every_disk_change(async |machine, crash, change| {
        let faulty = machine.clone();
        let life = machine.run(async move || {
            let store = open_store().await.unwrap();
            let log = store.log("orders", 0, compacted()).await.unwrap();
            add_segment(&log, "a=1").await;
            crash(&faulty, Some(change));
            for changes in ["a=2", "a=3"] {
                sleep(SECOND).await;
                log.append(keyed(changes)).unwrap();
            }
            log.compact().await.unwrap();
        });
        let is_done = life.await.is_some();
        recover_badly(&machine, compacted(), change).await;
        let left = with_orders(&machine, compacted(), async |_, log| read_all(&log).await).await;
        assert!(table(&left.unwrap()).contains_key("a"));
        is_done
    });
}

/// B15: whether the start was saved, or retention was just taking those records anyway.
#[test]
fn a_start_that_was_confirmed_survives_a_crash_at_any_step() {
    for (start, retention_bytes) in [(25, None), (35, None), (20, Some(1500))] {
        at_every_disk_change(async move |machine, crash, change| {
            let (faulty, (confirm, confirmed)) = (machine.clone(), oneshot::channel());
            let life = machine.run(async move || {
                let store = open_store().await.unwrap();
                let config = TopicConfig { retention_bytes, ..small_segments() };
                let log = store.log("orders", 0, config).await.unwrap();
                append_numbers(&log, 0..35);
                log.flush().await.unwrap();
                crash(&faulty, Some(change));
                let delete = async {
                    let has_expired = || log.start_offset() > Offset(0);
                    log.wait_until(|| retention_bytes.is_none() || has_expired()).await.unwrap();
                    log.delete_before(Offset(start)).await.unwrap();
                    confirm.send(()).unwrap();
                };
                futures_util::future::join(log.apply_retention(), delete).await.0.unwrap();
                sleep(SECOND).await;
            });
            let (is_done, is_confirmed) = (life.await.is_some(), confirmed.await.is_ok());
            recover_badly(&machine, small_segments(), change).await;

            let afterwards = async move |_: &Store, log: Rc<Log>| {
                let found = log.start_offset().0;
                assert!(found == start || found < start && !is_confirmed, "it starts at {found}");
                let (end, error) = read_numbers(&log, found).await;
                assert!(error.is_none() && (end == 35 || found == 0), "{end}: {error:?}");
            };
            with_orders(&machine, small_segments(), afterwards).await.unwrap();
            is_done
        });
    }
}

/// B15: the second process finds the start saved, as far as the page cache goes.
#[test]
fn a_deletion_that_is_repeated_after_a_crash_is_durable_when_it_is_confirmed() {
    at_every_disk_change(async |machine, crash, change| {
        let faulty = machine.clone();
        let life = machine.run(async move || {
            let store = open_store().await.unwrap();
            let log = store.log("orders", 0, small_segments()).await.unwrap();
            append_numbers(&log, 0..8);
            store.checkpoint().await.unwrap();
            crash(&faulty, Some(change));
            log.delete_before(Offset(5)).await.unwrap();
        });
        let is_done = life.await.is_some();
        machine.kill();
        machine.mend();
        let repeat = async |_: &Store, log: Rc<Log>| log.delete_before(Offset(5)).await;
        with_orders(&machine, small_segments(), repeat).await.flatten().unwrap();
        machine.cut_power();
        let start =
            with_orders(&machine, small_segments(), async |_, log| log.start_offset()).await;
        assert_eq!(start.unwrap(), Offset(5));
        is_done
    });
}

#[test]
fn a_disk_that_fills_at_any_moment_of_a_pass_holds_it_up_and_no_more() {
    for moment in 0..60 {
        story(compacted(), async move |machine, store, log| {
            add_segments(&log, &["a=1, b=1", "a=2, c=1", "z=1"]).await;
            sleep(SECOND).await;
            store.set_config(NodeConfig { cleaner_backoff: SECOND, ..small_node() });
            sleep(Duration::from_micros(30 * moment)).await;
            machine.set_disk_full(true);
            sleep(3 * MINUTE).await;
            assert!(shown(&log).await.ends_with("1:b=1 2:a=2 3:c=1 4:z=1"));
            assert_eq!(files(&machine, ".tmp"), [""; 0]);

            machine.set_disk_full(false);
            sleep(2 * MINUTE).await;
            assert_eq!(shown(&log).await, "1:b=1 2:a=2 3:c=1 4:z=1");
        });
    }
}

#[test]
fn deleting_records_frees_a_full_disk_and_is_confirmed_once_the_start_can_be_saved() {
    story(small_segments(), async |machine, _, log| {
        append_numbers(&log, 0..35);
        log.sync().await.unwrap();
        sleep(SECOND).await;
        machine.set_disk_full(true);
        let deleting = log.clone();
        let deletion = spawn(async move { deleting.delete_before(Offset(25)).await });
        sleep(MINUTE).await;
        assert_eq!((files(&machine, ".log").len(), deletion.is_finished()), (2, false));

        machine.set_disk_full(false);
        deletion.await.unwrap();
        assert_eq!(log.start_offset(), Offset(25));
    });
}

#[test]
fn damage_stops_a_pass_and_is_never_copied_under_a_new_checksum() {
    for (base, position) in [(0, 68), (2, 7), (2, 138)] {
        story(compacted(), async move |machine, _, log| {
            add_segments(&log, &["a=1 b=1", "a=2, c=1", "z=1"]).await;
            flip_bit(&machine, &segment(base, "log"), position);
            let stored = || [0, 2].map(|it| machine.disk().read(&segment(it, "log"), 999).unwrap());
            let before = stored();
            assert!(matches!(log.compact().await, Err(StorageError::Damaged { .. })));
            assert_eq!((stored(), files(&machine, ".tmp")), (before, vec![]));
            add_segment(&log, "z=2").await;
        });
    }
}

#[test]
fn a_compacted_segment_that_has_lost_its_last_batch_is_damaged() {
    story(compacted(), async |machine, _, log| {
        add_segments(&log, &["a=1, a=2, a=3, b=1", "z=1"]).await;
        log.compact().await.unwrap();
        let file = machine.disk().open(&segment(0, "log"), Open::Existing).unwrap();
        let last_bytes = keyed("b=1").as_bytes().len() as u64;
        file.blocking_truncate(file.blocking_size_bytes().unwrap() - last_bytes).unwrap();
        add_segment(&log, "z=2").await;
        assert!(matches!(log.compact().await, Err(StorageError::Damaged { .. })));
    });
}

#[test]
fn without_an_intact_removals_file_a_compacted_log_counts_as_damaged() {
    for is_missing in [false, true] {
        sim::run(1, async move |world| {
            let (machine, path) = (world.add_machine(), Path::new("data/orders-0/removals"));
            let life = async |_: &Store, log: Rc<Log>| {
                add_segments(&log, &["a=1, a=2, a=3", "z=1"]).await;
                log.compact().await.unwrap();
            };
            with_orders(&machine, compacted(), life).await.unwrap();
            if is_missing {
                machine.disk().remove_file(path).unwrap();
            } else {
                flip_bit(&machine, path, 1);
            }
            let read = with_orders(&machine, compacted(), async |_, log| try_read_all(&log).await);
            let Err(StorageError::Damaged { path: named, .. }) = read.await.flatten() else {
                panic!("it was served")
            };
            assert_eq!(*named == *path, !is_missing);
        });
    }
}
