//! Failing over, catching up, and repairing.

use std::path::Path;

use ringwater::runtime::Open;

use super::*;

impl Stage {
    fn has_damaged_files(&self, node: u32) -> bool {
        let files = self.machine(node).disk().list(Path::new("data/orders-0")).unwrap();
        files.iter().any(|file| file.name.ends_with(".damaged"))
    }

    /// Inside the first record, while the node is cleanly stopped.
    async fn damage(&self, node: u32) {
        self.stop(node).await;
        let (disk, path) =
            (self.machine(node).disk(), self.segments(node, &self.topic, 0).remove(0));
        let flipped = vec![self.bytes_on(node)[70] ^ 4];
        disk.open(&path, Open::Existing).unwrap().blocking_write(70, flipped.into()).unwrap();
    }

    /// A and B have "m" and are down. C lacks it and is up.
    async fn leave_only_a_stale_replica(&self) {
        self.write(ALL, "first").await;
        self.kill(C).await;
        self.write(ALL, "m").await;
        self.kill(B).await;
        self.kill(A).await;
        self.start(C);
        sleep(2 * SECOND).await;
    }

    /// How long `acks=all` fails after `harm` to the leader, for a client that knows where to go.
    async fn outage(&self, harm: fn(&Machine)) -> Duration {
        self.write(ALL, "before").await;
        let (old, start) = (self.led_by().unwrap(), now());
        harm(self.machine(old));
        self.until("another leads", || self.led_by().is_some_and(|node| node != old)).await;
        while self.send(self.led_by().unwrap(), ALL, batch(&["after"])).await.is_err() {
            assert!(now() - start < 30 * SECOND, "{:?}", self.partition());
            sleep(MOMENT).await;
        }
        now() - start
    }
}

#[test]
fn writes_resume_within_half_a_second_of_a_kill_and_three_of_a_freeze() {
    let freeze: fn(&Machine) = |machine| machine.set_frozen(true);
    for (harm, limit) in [(Machine::kill as fn(&Machine), SECOND / 2), (freeze, 3 * SECOND)] {
        for (seed, is_controller) in (0..6).zip([false, true].into_iter().cycle()) {
            sim::run(seed, async move |world| {
                let cluster = Cluster::formed(&world, 3, 0).await;
                let victim =
                    if is_controller { cluster.leader().unwrap() } else { cluster.follower() };
                cluster.client(1).await.try_create(new_topic("others", 29, &[])).await.unwrap();
                let stage =
                    Stage::on(cluster, &[victim, victim % 3 + 1, (victim + 1) % 3 + 1], &[]).await;
                let outage = stage.outage(harm).await;
                assert!(outage < limit, "{outage:?}; was it the controller? {is_controller}");
            });
        }
    }
}

#[test]
fn a_stale_replica_leads_by_itself_if_the_topic_allows_an_unclean_election() {
    sim::run(1, async |world| {
        let settings = [("unclean.leader.election.enable", "true")];
        let stage = Stage::with(&world, &[A, B, C], &[], &settings).await;
        stage.leave_only_a_stale_replica().await;
        assert_eq!(stage.led_by(), Some(C));
        stage.write(1, "n").await;
        stage.ends_with(&["first", "n"]).await;
    });
}

#[test]
fn otherwise_a_stale_replica_leads_only_when_an_operator_asks() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        assert_eq!(stage.elect(UNCLEAN, 0).await, Some(ElectionNotNeeded));
        stage.leave_only_a_stale_replica().await;
        assert_eq!(stage.led_by(), None);

        assert_eq!(stage.elect(UNCLEAN, 0).await, None);
        assert_eq!(stage.led_by(), Some(C));
        stage.ends_with(&["first"]).await;
    });
}

#[test]
fn a_follower_that_is_new_wiped_or_far_behind_catches_up() {
    for (count_before, harm) in
        [(0, Machine::kill as fn(&Machine)), (2, Machine::wipe), (2, Machine::kill)]
    {
        sim::run(1, async move |world| {
            let stage = Stage::with(&world, &[A, B, C], &[], &[SMALL_SEGMENTS]).await;
            stage.write_bulk(ALL, count_before, 600_000).await;
            stage.end(C, harm).await;
            stage.write_bulk(ALL, 10, 600_000).await;
            stage.recover().await;
            assert!(stage.bytes_on(C) == stage.bytes_on(A));
        });
    }
}

/// B15: a follower that is wholly behind the leader's start begins again there.
#[test]
fn a_follower_that_retention_has_overtaken_starts_over_at_the_leaders_start() {
    sim::run(1, async |world| {
        let settings = [SMALL_SEGMENTS, ("retention.bytes", "1000000")];
        let stage = Stage::with(&world, &[A, B, C], &[], &settings).await;
        stage.write(ALL, "first").await;
        stage.kill(C).await;
        stage.write_bulk(ALL, 5, 600_000).await;
        sleep(SECOND).await;

        stage.recover().await;
        let offsets =
            |node| Vec::from_iter(stage.stored(node, &stage.topic, 0).iter().map(|it| it.0));
        assert_eq!([offsets(A), offsets(C)], [[4, 5]; 2]);
    });
}

/// E1: damage in synced data is repaired from a peer, and the files are kept until then.
#[test]
fn a_replica_that_finds_damage_as_it_starts_keeps_its_files_until_it_is_back_in_sync() {
    sim::run(1, async |world| {
        let stage = Stage::on(Cluster::plan(&world, 3, 3, &[]), &[A, B, C], &[]).await;
        stage.write(ALL, "a precious record").await;
        stage.damage(C).await;

        stage.machine(C).slow_path_to(stage.machine(A), SECOND / 10);
        stage.start(C);
        stage.until("its files are set aside", || stage.has_damaged_files(C)).await;
        stage.until("they are discarded", || !stage.has_damaged_files(C)).await;
        assert_eq!(stage.in_sync(), [A, B, C]);
        stage.ends_with(&["a precious record"]).await;
    });
}

/// E1: a leader that finds damage gives the partition up, and nobody cuts to match it.
#[test]
fn a_leader_that_finds_damage_as_it_reads_steps_down_and_is_repaired() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B, C], &[], &[SMALL_SEGMENTS]).await;
        stage.write_bulk(ALL, 3, 600_000).await;
        let sound = stage.bytes_on(A);
        stage.damage(A).await;
        stage.recover().await;
        assert_eq!(stage.elect(PREFERRED, 0).await, None);
        assert!(stage.bytes_on(A) != sound, "the start does not read old segments");

        assert!(error(stage.fetch(A, 0).await.error_code).unwrap().is_retriable());
        stage.until_led_by(B).await;
        stage.recover().await;
        assert!([A, B, C].into_iter().all(|node| stage.bytes_on(node) == sound));
        assert!(!stage.has_damaged_files(A));
    });
}

/// E1: the recovery point lags, so damage to a recent write passes for a torn tail.
#[test]
fn a_replica_that_has_dropped_a_bad_tail_does_not_lead_on_its_own_word() {
    for epochs in [1, 2] {
        sim::run(epochs, async move |world| {
            let stage = Stage::new(&world, &[A, B, C]).await;
            stage.write(ALL, "first").await;
            if epochs == 2 {
                stage.stop(A).await;
                stage.recover().await;
            }
            stage.write(ALL, "m").await;
            stage.kill(A).await;
            stage.kill(C).await;
            // Its start empties the journal, which would mend the segment.
            stage.kill(B).await;
            stage.start(B);
            stage.until_led_by(B).await;
            stage.kill(B).await;
            let (disk, segment) =
                (stage.machine(B).disk(), stage.segments(B, &stage.topic, 0).remove(0));
            disk.remove_file(&segment.with_file_name("recovery-point")).unwrap();
            let last = stage.bytes_on(B).len() as u64 - 1;
            disk.open(&segment, Open::Existing).unwrap().blocking_write(last, "!".into()).unwrap();

            for _life in 0..2 {
                stage.end(B, Machine::kill).await;
                stage.start(B);
                sleep(SECOND).await;
                assert_eq!((stage.held_by(B), stage.led_by()), (vec!["first".into()], None));
            }
            stage.start(A);
            stage.until_in_sync(&[A, B]).await;
            stage.ends_with(&["first", "m"]).await;
        });
    }
}

#[test]
fn a_leader_whose_disk_is_full_or_stuck_gives_the_partition_up() {
    let harms: [fn(&Machine); 2] = [|it| it.set_disk_full(true), |it| it.slow_syncs(FOR_EVER)];
    for harm in harms {
        sim::run(1, async move |world| {
            let stage = Stage::with(&world, &[A, B, C], SHORT_LAG, &[]).await;
            stage.write(ALL, "first").await;
            sleep(SECOND).await;
            harm(stage.machine(A));
            let _unanswered = stage.begin(A, ALL, batch(&["m"]));

            stage.until_led_by(B).await;
            stage.write(ALL, "n").await;
            assert_eq!(stage.shown_by(B).await, ["first", "m", "n"]);
        });
    }
}

#[test]
fn a_node_with_a_stuck_shard_gives_up_its_leaderships_and_comes_back_by_itself() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B, C], SHORT_LAG, &[]).await;
        stage.write(ALL, "m").await;
        stage.machine(A).set_stuck_core(Some("shard-0"));

        stage.until_led_by(B).await;
        stage.write(ALL, "n").await;
        stage.ends_with(&["m", "n"]).await;
    });
}

#[test]
fn a_leader_returns_to_its_preferred_replica_by_itself() {
    sim::run(1, async |world| {
        let stage = Stage::on(Cluster::plan(&world, 3, 3, &[]), &[A, B, C], &[]).await;
        stage.kill(A).await;
        stage.write(ALL, "m").await;
        stage.start(A);
        stage.until_led_by(A).await;
        stage.ends_with(&["m"]).await;
    });
}
