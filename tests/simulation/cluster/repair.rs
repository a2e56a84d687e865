//! Nodes that have lost their logs, and nodes that do not belong.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use ringwater::config::NodeConfig;
use ringwater::runtime::sim::{self, Machine};
use ringwater::runtime::{Open, sleep};
use ringwater::zab::Role;

use super::Cluster;
use crate::wire::client::*;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    FlippedBit,
    CutShort,
    Emptied,
    Deleted,
}

impl Damage {
    pub const ALL: [Self; 4] = [Self::FlippedBit, Self::CutShort, Self::Emptied, Self::Deleted];

    /// Anywhere in the synced frames of the quorum's log.
    pub fn inflict(self, machine: &Machine) {
        machine.mend();
        let (disk, path) = (machine.disk(), Path::new("data/quorum/log"));
        let bytes = disk.read(path, usize::MAX).unwrap().unwrap();
        let (file, nonce) = (disk.open(path, Open::Existing).unwrap(), &bytes[8..16]);
        let last_frame = bytes.windows(8).rposition(|window| window == nonce).unwrap();
        let position = 4096 + ringwater::runtime::random() as usize % (last_frame - 4096);
        match self {
            Self::FlippedBit => {
                file.blocking_write(position as u64, Bytes::from(vec![bytes[position] ^ 1]))
            }
            Self::CutShort => file.blocking_truncate(position as u64),
            Self::Emptied => file.blocking_truncate(0),
            Self::Deleted => disk.remove_file(path),
        }
        .unwrap();
        file.blocking_sync().unwrap();
        disk.sync_dir(path.parent().unwrap()).unwrap();
    }
}

/// C14, with whole nodes.
#[test]
fn a_voter_that_has_lost_its_log_does_not_vote_until_the_others_have_taken_it_back() {
    for (seed, damage) in (0..40).zip(Damage::ALL.map(Some).into_iter().chain([None]).cycle()) {
        sim::run(seed, async move |world| {
            let cluster = Cluster::formed(&world, 3, 0).await;
            cluster.end(3, Machine::kill).await;
            let created =
                cluster.client(1).await.try_create(new_topic("orders", 1, &[])).await.unwrap();
            cluster.end(1, Machine::kill).await;
            cluster.end(2, Machine::kill).await;
            damage.map_or_else(
                || cluster.machine(2).wipe(),
                |damage| damage.inflict(cluster.machine(2)),
            );

            cluster.start(2);
            cluster.start(3);
            sleep(Duration::from_secs(10)).await;
            assert_eq!(cluster.leader(), None, "two nodes that lack the topic made a quorum");

            cluster.settle().await;
            cluster.end(1, Machine::kill).await;
            cluster.until("2 and 3 have a leader", || cluster.leader().is_some()).await;
            assert!(cluster.topic(2, created.topic_id).await.is_some());
        });
    }
}

#[test]
fn a_damaged_log_is_kept_and_the_nodes_records_survive_its_recovery() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 0).await;
        let topic = cluster.create(1, 3).await;
        let (node, partition) = (cluster.leaders(1, &topic).await[0] as u32, 0);
        cluster.client(node).await.produce(&topic, partition, batch(&["precious"])).await;

        cluster.end(node, Machine::kill).await;
        Damage::FlippedBit.inflict(cluster.machine(node));
        cluster.settle().await;

        assert_eq!(cluster.client(node).await.values(&topic, partition).await, ["precious"]);
        let aside =
            cluster.machine(node).disk().read(Path::new("data/quorum/log.damaged"), 1 << 20);
        assert!(aside.unwrap().is_some());
    });
}

#[test]
fn a_node_without_peers_names_its_damaged_log_and_leaves_it_alone() {
    for (seed, damage) in (0..60).zip(Damage::ALL[..3].iter().copied().cycle()) {
        sim::run(seed, async move |world| {
            let mut cluster = Cluster::plan(&world, 1, 0, &[]);
            cluster.config(1).peer_listener = None;
            cluster.settle().await;
            cluster.end(1, Machine::kill).await;
            damage.inflict(cluster.machine(1));
            for _ in 0..2 {
                let refusal = cluster.refusal(1).await;
                assert!(refusal.starts_with("data/quorum/log is damaged at byte"), "{refusal}");
            }
        });
    }
}

#[test]
fn a_wiped_founder_with_its_old_command_line_rejoins_the_cluster_that_grew_from_it() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 1, 2).await;
        cluster.add_voters([2, 3]).await;
        let cluster_id = cluster.metadata(2).await.cluster_id;

        cluster.end(1, Machine::wipe).await;
        sleep(Duration::from_secs(60)).await;
        cluster.settle().await;

        assert_eq!(cluster.metadata(1).await.cluster_id, cluster_id);
        assert_eq!(cluster.view(1).unwrap().role, Role::Following);
    });
}

#[test]
fn a_second_node_with_the_same_id_is_refused_and_the_first_is_undisturbed() {
    for id in 1..=4 {
        sim::run(1, async move |world| {
            let mut cluster = Cluster::formed(&world, 3, 1).await;
            let config = NodeConfig { node_id: id, ..cluster.config(4).clone() };
            let (twin, commits) = (cluster.add_seat(config), cluster.seen().witness.length());

            let refusal = cluster.refusal(twin).await;
            assert!(refusal.contains(&format!("already has the id {id}")), "{refusal}");
            assert_eq!(cluster.seen().witness.length(), commits);
        });
    }
}

#[test]
fn a_used_node_that_is_told_to_join_another_cluster_is_refused() {
    sim::run(1, async |world| {
        let ours = Cluster::formed(&world, 3, 0).await;
        let mut theirs = Cluster::formed(&world, 1, 0).await;
        theirs.end(1, Machine::kill).await;
        theirs.config(1).join = vec![ours.peer_address(2)];

        let refusal = theirs.refusal(1).await;
        let our_id = ours.metadata(1).await.cluster_id.unwrap();
        assert!(refusal.contains("another cluster") && refusal.contains(&*our_id), "{refusal}");
        assert_eq!(ours.seen().witness.leader_count(), 1);
    });
}

#[test]
fn a_stranger_at_a_voters_address_is_shut_out_and_ends_nobody() {
    sim::run(1, async |world| {
        let mut cluster = Cluster::formed(&world, 1, 2).await;
        cluster.add_voters([2, 3]).await;
        for (node, harm) in (1..).zip([Machine::wipe, Machine::kill, Machine::kill]) {
            cluster.end(node, harm).await;
        }
        let stranger =
            crate::node::start(&cluster.machine(1).clone(), cluster.config(1).clone()).await;

        for node in [2, 3] {
            cluster.start(node);
            sleep(Duration::from_secs(10)).await;
        }
        let theirs = cluster.metadata(1).await;
        assert!(stranger.is_some() && theirs.brokers.len() == 1);
        assert_ne!(cluster.metadata(2).await.cluster_id, theirs.cluster_id);
        assert_eq!(cluster.seen().exits, []);
    });
}

#[test]
fn a_member_of_a_larger_cluster_does_not_start_without_a_peer_port() {
    sim::run(1, async |world| {
        let mut cluster = Cluster::formed(&world, 3, 0).await;
        cluster.end(1, Machine::kill).await;
        cluster.config(1).first_voters.clear();
        assert!(cluster.refusal(1).await.contains("belongs to a cluster of several nodes"));
    });
}

#[test]
fn the_log_stays_small_and_a_node_that_was_away_catches_up_by_snapshot() {
    sim::run(1, async |world| {
        let trims_early = [("metadata.log.max.record.bytes.between.snapshots", "10000")];
        let cluster = Cluster::plan(&world, 3, 0, &trims_early);
        cluster.settle().await;
        cluster.end(3, Machine::kill).await;
        for _ in 0..500 {
            cluster.end(2, Machine::kill).await;
            cluster.start(2);
            cluster.until("it is back", || cluster.is_ready(2)).await;
        }
        cluster.settle().await;

        assert!(cluster.seen().witness.length() > 1000);
        for node in cluster.nodes() {
            let files = cluster.machine(node).disk().list(Path::new("data/quorum")).unwrap();
            assert!(files.iter().map(|file| file.size_bytes).sum::<u64>() < 40_000, "{files:?}");
        }
    });
}

#[test]
fn a_leader_whose_disk_is_stuck_gives_way() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 0).await;
        let stuck = cluster.leader().unwrap();
        cluster.machine(stuck).slow_syncs(Duration::from_secs(100_000));
        cluster.client(stuck).await.try_create(new_topic("orders", 1, &[])).await;
        cluster
            .until("another leads", || cluster.leader().is_some_and(|leader| leader != stuck))
            .await;
    });
}
