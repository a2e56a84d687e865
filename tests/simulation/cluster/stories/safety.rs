//! The safety rules that whole nodes can stage. The others are in [`super::decisions`].

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use ringwater::record::{BatchBuilder, Producer, ProducerId};

use super::*;

/// A batch of one idempotent producer.
fn sequenced(base_sequence: i32, value: &str) -> Bytes {
    let producer = Producer { id: ProducerId(7), epoch: 0, base_sequence };
    batch_from(BatchBuilder::default().sent_by(producer), &[value])
}

impl Stage {
    async fn end_of_epoch(&self, node: u32, epoch: i32) -> (i32, i64) {
        let topic = OffsetForLeaderTopic::default()
            .with_topic(self.topic.name.clone())
            .with_partitions(vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)]);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
        let end =
            self.client(node).await.call(&request, 4).await.topics.remove(0).partitions.remove(0);
        assert_eq!(error(end.error_code), None);
        (end.leader_epoch, end.end_offset)
    }

    /// B alone writes "n" in epoch 1 and dies. A, which never saw that epoch, leads again.
    async fn take_turns_alone(&self) {
        self.kill(A).await;
        self.until_led_by(B).await;
        self.write(1, "n").await;
        self.kill(B).await;
        self.start(A);
        self.until_led_by(A).await;
    }

    /// A dies with "m" at offset 1 sent only to C. B takes over, and cannot reach C.
    async fn leave_a_stray_tail_on_c(&self) {
        self.write(ALL, "first").await;
        self.separate(A, B);
        self.separate(B, C);
        let _unanswered = self.begin(A, ALL, batch(&["m"]));
        self.until("C has m", || self.held_by(C).len() == 2).await;
        self.kill(A).await;
        self.until_led_by(B).await;
    }

    /// Sends "m", which must be neither confirmed nor shown within a second.
    async fn assert_m_is_not_committed(&self) {
        let (shown, waiting) = (self.shown_by(A).await, self.begin(A, ALL, batch(&["m"])));
        sleep(SECOND).await;
        assert!(!waiting.is_finished() || outcome(waiting.await).is_err(), "m was confirmed");
        assert_eq!(self.shown_by(A).await, shown);
    }
}

/// B1: a follower never cuts to its own high watermark, which lags behind what is acknowledged.
#[test]
fn a_follower_that_restarts_before_it_learns_the_high_watermark_keeps_what_was_acknowledged() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write(ALL, "m").await;
        stage.kill(B).await;

        // A could be lost at any moment, so there must be none at which B is without m.
        stage.start(B);
        let deadline = now() + SECOND;
        while stage.in_sync() != [A, B] {
            assert!(now() < deadline, "B does not come back");
            assert_eq!(stage.held_by(B), ["m"]);
            sleep(Duration::from_micros(20)).await;
        }
        stage.end(A, Machine::wipe).await;

        stage.until_led_by(B).await;
        stage.ends_with(&["m"]).await;
    });
}

/// B2: logs are compared by epoch, since two of one length may differ.
#[test]
fn replicas_that_each_wrote_one_offset_alone_agree_on_the_leaders_record() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write(ALL, "first").await;
        stage.separate(A, B);
        stage.write(1, "m").await;
        stage.take_turns_alone().await;

        assert_eq!(stage.held_by(B), ["first", "n"]);
        stage.ends_with(&["first", "m"]).await;
    });
}

/// B3: a leader notes where its epoch starts before it has anything to write.
#[test]
fn a_leader_that_has_written_nothing_answers_for_an_epoch_that_it_never_saw() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write(ALL, "first").await;
        stage.take_turns_alone().await;

        assert_eq!(stage.end_of_epoch(A, 1).await, (0, 1));
        stage.ends_with(&["first"]).await;
    });
}

/// B4: a position counts only in the current epoch, and after the check for divergence.
#[test]
fn a_divergent_tail_does_not_count_as_a_copy_of_the_new_leaders_records() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.leave_a_stray_tail_on_c().await;
        let waiting = stage.begin(B, ALL, batch(&["n"]));
        sleep(SECOND).await;
        assert!(!waiting.is_finished());

        world.heal_network();
        assert_eq!(outcome(waiting.await), Ok(1));
        assert_eq!(stage.held_by(C), ["first", "n"]);

        for (epoch, expected) in
            [(0, Some(FencedLeaderEpoch)), (1, None), (2, Some(UnknownLeaderEpoch))]
        {
            let mut request = stage.topic.fetch(&[(0, 0)]);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            assert_eq!(error(stage.client(B).await.fetch(&request).await[0].error_code), expected);
        }
    });
}

/// B5: only the controller shrinks the ISR, and a term's waiting writes fail with it.
#[test]
fn a_leader_that_is_cut_off_confirms_nothing_though_the_offset_is_committed_later() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B, C], SHORT_LAG, &[]).await;
        stage.write(ALL, "first").await;
        stage.isolate(A);
        let waiting = stage.begin(A, ALL, batch(&["m"]));
        stage.until_led_by(B).await;
        stage.write(ALL, "n").await;
        sleep(SECOND).await;
        assert!(!waiting.is_finished(), "A answered by itself");

        stage.recover().await;
        assert_eq!(stage.elect(PREFERRED, 0).await, None);
        stage.write(ALL, "last").await;
        assert_eq!(outcome(waiting.await), Err(NotLeaderOrFollower));
        stage.ends_with(&["first", "n", "last"]).await;
    });
}

/// B7: below `min.insync.replicas` the high watermark stands still, whatever `acks` is.
#[test]
fn too_few_replicas_in_sync_refuse_acks_all_and_show_nothing_new() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.kill(C).await;
        stage.write(ALL, "first").await;
        stage.kill(B).await;

        assert_eq!(stage.send(A, ALL, batch(&["refused"])).await, Err(NotEnoughReplicas));
        stage.write(1, "m").await;
        sleep(SECOND).await;
        assert_eq!(stage.shown_by(A).await, ["first"]);
        stage.ends_with(&["first", "m"]).await;
    });
}

/// B10: a new leader gives no latest offset until its high watermark has reached its epoch's start.
#[test]
fn the_latest_offset_never_goes_back_across_a_failover() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        let latest = async |node, version| {
            let found = stage.client(node).await.list_offset(&stage.topic, 0, -1, version).await;
            error(found.error_code).map_or(Ok(found.offset), Err)
        };
        stage.write(ALL, "m").await;
        stage.separate(A, B);
        stage.separate(B, C);
        assert_eq!(latest(A, 11).await, Ok(1));
        stage.kill(A).await;

        assert_eq!(latest(B, 11).await, Err(OffsetNotAvailable));
        assert_eq!(latest(B, 4).await, Err(LeaderNotAvailable));
        assert_eq!(error(stage.fetch(B, 1).await.error_code), None);
        assert_eq!(stage.end_of_epoch(B, 0).await, (0, 1));

        stage.recover().await;
        assert_eq!(latest(B, 11).await, Ok(1));
    });
}

/// B11: a node that stopped uncleanly leaves the ISR, however soon it is back.
#[test]
fn a_leader_that_loses_its_page_cache_and_returns_at_once_no_longer_leads() {
    for seed in 0..3 {
        sim::run(seed, async |world| {
            let stage =
                Stage::with(&world, &[A, B, C], &[], &[("ack.durability", "page-cache")]).await;
            stage.write(ALL, "m").await;
            stage.end(A, Machine::cut_power).await;
            stage.ends_with(&["m"]).await;
            assert_eq!(stage.led_by(), Some(B));
        });
    }
}

/// B14: a replica belongs to a topic's id, and not to its name.
#[test]
fn a_log_of_an_earlier_topic_of_the_same_name_is_not_taken_for_a_replica() {
    sim::run(1, async |world| {
        let mut stage = Stage::new(&world, &[A, B, C]).await;
        stage.write(ALL, "old").await;
        stage.stop(C).await;

        let deletion =
            DeleteTopicsRequest::default().with_topic_names(vec![stage.topic.name.clone()]);
        stage.client(1).await.call(&deletion, 5).await;
        stage.topic = create_orders(&stage, &[A, B, C], &[]).await;
        stage.write(ALL, "new").await;
        stage.ends_with(&["new"]).await;
    });
}

/// B15: the log's start never passes the high watermark.
#[test]
fn retention_spares_what_the_followers_have_yet_to_copy() {
    sim::run(1, async |world| {
        let settings = [SMALL_SEGMENTS, ("retention.bytes", "1")];
        let stage = Stage::with(&world, &[A, B], &[], &settings).await;
        stage.separate(A, B);
        stage.write_bulk(1, 3, 600_000).await;
        sleep(SECOND).await;
        let fetched = stage.fetch(A, 0).await;
        assert_eq!((fetched.log_start_offset, fetched.high_watermark), (0, 0));
        assert_eq!(stage.held_by(A).len(), 3);

        world.heal_network();
        stage.until("retention goes on", || stage.segments(A, &stage.topic, 0).len() == 1).await;
    });
}

/// B17: what a follower said in an earlier session, or an earlier life, counts for nothing.
#[test]
fn a_late_acknowledgement_from_a_follower_that_has_since_lost_its_disk_commits_nothing() {
    sim::run(1, async |world| {
        let stage = Stage::on(Cluster::plan(&world, 3, 2, &[]), &[A, B], &[]).await;
        stage.machine(B).block_path_to(stage.machine(A));
        let waiting = stage.begin(A, ALL, batch(&["m"]));
        sleep(SECOND / 10).await;
        assert_eq!(stage.held_by(B), ["m"]);
        stage.end(B, Machine::wipe).await;
        stage.settle().await;

        stage.machine(B).set_disk_full(true);
        world.heal_network();
        sleep(3 * SECOND).await;
        assert_eq!(outcome(waiting.await), Err(NotEnoughReplicasAfterAppend));
        assert_eq!(stage.fetch(A, 0).await.high_watermark, 0);
        stage.ends_with(&["m"]).await;
    });
}

/// B18: each append names what it follows, so a follower never skips a batch.
#[test]
fn a_follower_that_had_to_drop_a_batch_gets_it_again_before_the_next() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.machine(C).set_disk_full(true);
        for value in ["stuck", "dropped"] {
            stage.write(1, value).await;
            sleep(MOMENT).await;
        }
        stage.machine(C).set_disk_full(false);
        stage.write(ALL, "next").await;
        assert_eq!(stage.held_by(C), ["stuck", "dropped", "next"]);
    });
}

/// B19: a follower acknowledges what it has synced, and not what it has received or written.
#[test]
fn a_record_is_not_confirmed_until_every_follower_in_sync_has_synced_it() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B, C], &[], &[("min.insync.replicas", "3")]).await;
        stage.write(ALL, "first").await;
        sleep(SECOND).await;
        stage.machine(C).slow_syncs(FOR_EVER);
        stage.assert_m_is_not_committed().await;
        assert_eq!(stage.held_by(C), ["first", "m"]);
    });
}

/// B19: on a topic that does not sync, it acknowledges what it has written.
#[test]
fn a_record_is_not_confirmed_while_a_follower_in_sync_cannot_write_it() {
    sim::run(1, async |world| {
        let settings = [("min.insync.replicas", "3"), ("ack.durability", "page-cache")];
        let stage = Stage::with(&world, &[A, B, C], &[], &settings).await;
        stage.machine(C).set_disk_full(true);
        stage.assert_m_is_not_committed().await;
    });
}

/// B20: the leader sends before its own sync has ended, but is waited for like any other replica.
#[test]
fn a_record_that_the_followers_have_synced_still_waits_for_the_leaders_disk() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write(ALL, "first").await;
        sleep(SECOND).await;
        stage.machine(A).slow_syncs(FOR_EVER);
        stage.assert_m_is_not_committed().await;
        assert_eq!(stage.held_by(B), ["first", "m"]);
    });
}

/// B21: an epoch and an offset are given to one record, ever.
#[test]
fn a_leader_that_sent_a_record_and_died_before_writing_it_does_not_resume_its_epoch() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.machine(A).set_disk_full(true);
        let _unanswered = stage.begin(A, ALL, batch(&["m"]));
        stage.until("B has m", || stage.held_by(B) == ["m"]).await;
        stage.kill(B).await;
        stage.end(A, Machine::kill).await;

        stage.machine(A).mend();
        stage.start(A);
        stage.until("A is back", || stage.is_ready(A)).await;
        stage.until_led_by(A).await;
        assert!(stage.partition().leader_epoch.0 > 0);
        stage.write(1, "n").await;
        stage.ends_with(&["n"]).await;
    });
}

/// B22: disk operations that are under way end before a cut.
#[test]
fn a_slow_sync_of_a_record_that_is_cut_does_not_bring_it_back_over_its_successor() {
    for seed in 0..5 {
        sim::run(seed, async |world| {
            let stage = Stage::on(Cluster::plan(&world, 3, 3, &[]), &[A, B, C], &[]).await;
            stage.machine(C).slow_syncs(SECOND / 5);
            stage.write(ALL, "first").await;
            stage.separate(A, B);
            let _unanswered = stage.begin(A, ALL, batch(&["m"]));
            stage.until("C has m", || stage.held_by(C).len() == 2).await;
            stage.kill(A).await;
            stage.write(ALL, "n").await;

            stage.end(C, Machine::cut_power).await;
            stage.ends_with(&["first", "n"]).await;
        });
    }
}

/// B23: on a topic that syncs, a replica stays eligible through a power cut.
#[test]
fn after_a_power_cut_of_all_a_majority_goes_on_without_the_replica_that_never_returns() {
    for gone in [A, B, C] {
        sim::run(gone.into(), async move |world| {
            let stage = Stage::new(&world, &[A, B, C]).await;
            stage.write(ALL, "m").await;
            stage.nodes().for_each(|node| stage.machine(node).cut_power());
            sleep(SECOND).await;

            stage.nodes().filter(|&node| node != gone).for_each(|node| stage.start(node));
            let survivors: Vec<_> = [A, B, C].into_iter().filter(|&node| node != gone).collect();
            stage.until("they are up", || survivors.iter().all(|&it| stage.is_ready(it))).await;
            stage.until_in_sync(&survivors).await;
            stage.write(ALL, "n").await;
            assert_eq!(stage.shown_by(stage.led_by().unwrap()).await, ["m", "n"]);
        });
    }
}

/// B24: a replica syncs what it catches up on before it joins the ISR.
#[test]
fn a_follower_that_has_copied_everything_stays_out_of_the_isr_until_that_is_synced() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B, C], SHORT_LAG, &[]).await;
        stage.write(ALL, "first").await;
        stage.separate(A, C);
        stage.write(ALL, "m").await;
        sleep(SECOND).await;

        stage.machine(C).slow_syncs(FOR_EVER);
        world.heal_network();
        stage.until("C has m", || stage.held_by(C).len() == 2).await;
        let before = stage.partition();
        sleep(SECOND).await;
        assert_eq!((stage.in_sync(), stage.partition()), (vec![A, B], before));
    });
}

/// B24: a duplicate is confirmed only once the original is synced.
#[test]
fn a_retry_with_acks_all_waits_for_a_sync_that_the_original_did_not_ask_for() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write(ALL, "first").await;
        sleep(SECOND).await;
        stage.machine(B).slow_syncs(FOR_EVER);
        assert_eq!(stage.send(A, 1, sequenced(0, "m")).await, Ok(1));
        sleep(MOMENT).await;

        let retry = stage.begin(A, ALL, sequenced(0, "m"));
        sleep(SECOND).await;
        assert!(!retry.is_finished() || outcome(retry.await).is_err());
    });
}

/// D1: a duplicate gets its original offset, and still waits for the high watermark.
#[test]
fn a_retry_of_a_record_that_is_not_yet_replicated_waits_like_the_original() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.separate(A, B);
        let attempts = [(); 2].map(|()| stage.begin(A, ALL, sequenced(0, "m")));
        sleep(SECOND).await;
        assert!(!attempts.iter().any(Task::is_finished));

        world.heal_network();
        for attempt in attempts {
            assert_eq!(outcome(attempt.await), Ok(0));
        }
        stage.ends_with(&["m"]).await;
    });
}

/// D3: followers build producer state from their logs.
#[test]
fn a_new_leader_knows_the_last_five_batches_of_a_producer() {
    sim::run(1, async |world| {
        let (stage, values) = (Stage::new(&world, &[A, B, C]).await, ["0", "1", "2", "3", "4"]);
        for leader in [A, B] {
            stage.until_led_by(leader).await;
            for (number, value) in (0..).zip(values) {
                assert_eq!(
                    stage.send(leader, ALL, sequenced(number, value)).await,
                    Ok(number.into())
                );
            }
            stage.kill(leader).await;
        }
        stage.ends_with(&values).await;
    });
}

/// D3: producer state is cut with the log.
#[test]
fn a_retry_of_a_record_that_was_cut_is_written_again() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        assert_eq!(stage.send(A, ALL, sequenced(0, "first")).await, Ok(0));
        stage.isolate(A);
        assert_eq!(stage.send(A, 1, sequenced(1, "m")).await, Ok(1));
        stage.until_led_by(B).await;
        stage.write(ALL, "n").await;
        stage.recover().await;
        assert_eq!(stage.elect(PREFERRED, 0).await, None);

        assert_eq!(stage.send(A, ALL, sequenced(1, "m")).await, Ok(2));
        stage.ends_with(&["first", "n", "m"]).await;
    });
}
