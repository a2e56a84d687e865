//! When the store compacts by itself, and within which limits.

use ringwater::runtime::now;

use super::*;

/// It looks every second.
fn eager_node() -> NodeConfig {
    NodeConfig { cleaner_backoff: SECOND, ..small_node() }
}

fn eager_story(config: TopicConfig, life: impl AsyncFnOnce(&Store, Rc<Log>) + Send + 'static) {
    story(config, async |_, store, log| {
        store.set_config(eager_node());
        life(store, log).await;
    });
}

fn change_config(log: &Log, change: impl FnOnce(&mut TopicConfig)) {
    let mut config = TopicConfig::clone(&log.config());
    change(&mut config);
    log.set_config(config.into());
}

async fn shown_after(pause: Duration, log: &Log) -> String {
    sleep(pause).await;
    shown(log).await
}

/// About 50 kB, of which compaction leaves half.
async fn add_bulk(log: &Rc<Log>) {
    let twice = [1, 2].map(|value| assignments(0..200, &format!("{value:0110}"))).join(", ");
    add_segments(log, &[&twice, "z=1"]).await;
}

#[test]
fn a_log_is_compacted_once_enough_of_it_is_new() {
    eager_story(compacted(), async |_, log| {
        add_segments(&log, &["a=1, b=1, c=1, c=2", "a=2"]).await;
        assert_eq!(shown_after(MINUTE, &log).await, "0:a=1 1:b=1 3:c=2 4:a=2");
        add_segment(&log, "z=1").await;
        assert_eq!(shown_after(MINUTE, &log).await, "0:a=1 1:b=1 3:c=2 4:a=2 5:z=1");

        change_config(&log, |config| config.min_dirty_ratio = 0.2);
        assert_eq!(shown_after(2 * SECOND, &log).await, "1:b=1 3:c=2 4:a=2 5:z=1");
    });
}

#[test]
fn only_a_topic_that_asks_for_it_is_compacted() {
    let config = TopicConfig { cleanup_policy: vec![CleanupPolicy::Delete], ..compacted() };
    eager_story(config, async |_, log| {
        add_segments(&log, &["a=1, a=2", "z=1"]).await;
        log.compact().await.unwrap();
        assert_eq!(shown_after(MINUTE, &log).await, "0:a=1 1:a=2 2:z=1");
        change_config(&log, |config| config.cleanup_policy.push(CleanupPolicy::Compact));
        assert_eq!(shown_after(2 * SECOND, &log).await, "1:a=2 2:z=1");
    });
}

#[test]
fn retention_deletes_from_a_compacted_log_only_if_the_policy_has_both() {
    story(TopicConfig { retention: Some(MINUTE), ..compacted() }, async |_, _, log| {
        add_segments(&log, &["a=1, a=2", "z=1"]).await;
        assert_eq!(shown_after(10 * MINUTE, &log).await, "1:a=2 2:z=1");
        change_config(&log, |config| config.cleanup_policy.push(CleanupPolicy::Delete));
        assert_eq!(shown_after(10 * MINUTE, &log).await, "");
    });
}

#[test]
fn a_record_is_left_alone_for_the_least_lag() {
    eager_story(TopicConfig { min_compaction_lag: MINUTE, ..compacted() }, async |_, log| {
        add_segments(&log, &["a=1, a=2", "z=1"]).await;
        assert_eq!(shown_after(58 * SECOND, &log).await, "0:a=1 1:a=2 2:z=1");
        assert_eq!(shown_after(3 * SECOND, &log).await, "1:a=2 2:z=1");
    });
}

#[test]
fn after_the_longest_lag_even_an_open_segment_with_little_news_is_compacted() {
    eager_story(TopicConfig { max_compaction_lag: MINUTE, ..compacted() }, async |_, log| {
        add_segments(&log, &["a=1, b=1, c=1", "a=2"]).await;
        assert_eq!(shown_after(59 * SECOND, &log).await, "0:a=1 1:b=1 2:c=1 3:a=2");
        assert_eq!(shown_after(3 * SECOND, &log).await, "1:b=1 2:c=1 3:a=2");
        add_segment(&log, "z=1").await;
        assert_eq!(shown(&log).await, "1:b=1 2:c=1 3:a=2 4:z=1");
    });
}

#[test]
fn appends_may_roll_on_while_an_overdue_segment_is_being_closed() {
    let config = TopicConfig { max_compaction_lag: SECOND, segment_bytes: 100, ..compacted() };
    eager_story(config, async |_, log| {
        let append_overdue = |number| {
            let mut builder = BatchBuilder::default();
            push(&mut builder, Timestamp(1000), &format!("a={number}"));
            log.append(builder.build()).unwrap();
        };
        append_overdue(0);
        let meanwhile = async { (1..5).for_each(append_overdue) };
        futures_util::future::join(log.compact(), meanwhile).await.0.unwrap();
        assert_eq!(shown_after(2 * SECOND, &log).await, "4:a=4");
    });
}

#[test]
fn a_tombstone_stays_for_its_retention_from_its_first_pass_also_across_a_restart() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let config = TopicConfig { tombstone_retention: 10 * MINUTE, ..compacted() };
        let first_life = async |_: &Store, log: Rc<Log>| {
            add_segment(&log, "a=1, b=1, a").await;
            sleep(20 * MINUTE).await;
            add_segment(&log, "z=1").await;
            assert_eq!(shown_after(5 * MINUTE, &log).await, "1:b=1 2:a 3:z=1");
        };
        with_orders(&machine, config.clone(), first_life).await.unwrap();
        machine.cut_power();
        let second_life = async |_: &Store, log: Rc<Log>| {
            assert_eq!(shown_after(4 * MINUTE, &log).await, "1:b=1 2:a 3:z=1");
            assert_eq!(shown_after(2 * MINUTE, &log).await, "1:b=1 3:z=1");
            assert_eq!(log.purged_end(), Offset(3));
        };
        with_orders(&machine, config, second_life).await.unwrap();
    });
}

#[test]
fn with_more_passes_than_are_remembered_no_tombstone_goes_early_and_all_go_in_the_end() {
    let config = TopicConfig { tombstone_retention: 100 * SECOND, ..compacted() };
    story(config, async |_, _, log| {
        for key in 0..150 {
            add_segment(&log, &format!("k{key}")).await;
            log.compact().await.unwrap();
            let oldest = read_all(&log).await[0].0;
            assert!(oldest == 0 || key - oldest >= 90, "{oldest} is the oldest at {key}");
        }
        assert!(read_all(&log).await.len() < 120);
        assert_eq!(shown_after(3 * MINUTE, &log).await, "149:k149");
    });
}

#[test]
fn the_store_looks_for_work_after_its_backoff_and_at_once_heeds_a_shorter_one() {
    story(compacted(), async |_, store, log| {
        store.set_config(NodeConfig { cleaner_backoff: 10 * MINUTE, ..small_node() });
        add_segments(&log, &["a=1, a=2", "z=1"]).await;
        assert_eq!(shown_after(9 * MINUTE, &log).await, "0:a=1 1:a=2 2:z=1");
        store.set_config(eager_node());
        assert_eq!(shown_after(2 * SECOND, &log).await, "1:a=2 2:z=1");
    });
}

#[test]
fn nothing_is_compacted_while_the_cleaner_is_off_or_has_no_threads() {
    story(compacted(), async |_, store, log| {
        store.set_config(NodeConfig { compacts: false, ..eager_node() });
        add_segments(&log, &["a=1, a=2", "z=1"]).await;
        assert_eq!(shown_after(MINUTE, &log).await, "0:a=1 1:a=2 2:z=1");
        store.set_config(NodeConfig { cleaners: 0, ..eager_node() });
        assert_eq!(shown_after(MINUTE, &log).await, "0:a=1 1:a=2 2:z=1");
        store.set_config(eager_node());
        assert_eq!(shown_after(2 * SECOND, &log).await, "1:a=2 2:z=1");
    });
}

#[test]
fn a_pass_keeps_to_its_rate_until_the_moment_that_it_is_raised() {
    for (is_raised, expected_seconds) in [(false, 120..130), (true, 10..12)] {
        story(compacted(), async move |_, store, log| {
            store.set_config(NodeConfig { cleaner_rate: 1000., cleaners: 0, ..small_node() });
            add_bulk(&log).await;
            let (start, compacting) = (now(), log.clone());
            let pass = spawn(async move { compacting.compact().await });
            sleep(10 * SECOND).await;
            if is_raised {
                store.set_config(small_node());
            }
            pass.await.unwrap();
            let seconds = (now() - start).as_secs();
            assert!(expected_seconds.contains(&seconds), "it took {seconds} s");
        });
    }
}

#[test]
fn the_stores_of_a_node_share_its_threads_and_its_rate() {
    for (cleaners, expected) in [(1, [1, 2]), (2, [0, 2])] {
        sim::run(1, async move |world| {
            let life = world.add_machine().run(async move || {
                let data_dir = Arc::new(DataDir::open("data").await.unwrap());
                let config = NodeConfig { cleaners, cleaner_rate: 1000., ..eager_node() };
                let stores = [0, 1].map(|index| {
                    Store::new(data_dir.clone(), config.clone(), Share { index, count: 2 })
                });
                let mut logs = Vec::new();
                for (store, index) in stores.iter().zip(0..) {
                    logs.push(store.log("orders", index, compacted()).await.unwrap());
                    add_bulk(&logs[index as usize]).await;
                }
                let mut done_counts = [0; 2];
                for count in &mut done_counts {
                    sleep(140 * SECOND).await;
                    *count = logs.iter().filter(|log| log.size_bytes() < 30_000).count();
                }
                done_counts
            });
            assert_eq!(life.await, Some(expected), "with {cleaners} threads");
        });
    }
}

#[test]
fn more_keys_than_fit_in_memory_take_more_passes_and_come_to_the_same() {
    let [ample, tight] = [1 << 20, 1024].map(|cleaner_key_bytes| {
        sim::run(1, async move |world| {
            let machine = world.add_machine();
            let life = async move |store: &Store, log: Rc<Log>| {
                store.set_config(NodeConfig { cleaner_key_bytes, ..small_node() });
                let [old, new] = [assignments(0..95, "1"), assignments(3..90, "2")];
                add_segments(&log, &[&old, &new, "z=1"]).await;
                log.compact().await.unwrap();
                read_all(&log).await
            };
            (with_orders(&machine, compacted(), life).await.unwrap(), machine.disk_changes())
        })
    });
    assert_eq!((ample.0.len(), &ample.0), (96, &tight.0));
    assert!(tight.1 > ample.1 + 18 * 20, "{} and {} changes to the disk", ample.1, tight.1);
}
