//! Forming, growing and shrinking.

use std::time::Duration;

use ringwater::client::QuorumResponse;
use ringwater::runtime::sim::{self, Machine};
use ringwater::runtime::sleep;
use ringwater::zab::VoterChange::{Add, Remove};
use ringwater::zab::{NodeId, Role, VoterChange, VoterRefusal};

use super::Cluster;
use crate::wire::client::*;

impl Cluster {
    pub(super) async fn add_voters(&self, nodes: impl IntoIterator<Item = u32>) {
        for node in nodes {
            assert_eq!(self.verdict(node, Add(NodeId(node))).await, Ok(()));
        }
    }

    async fn verdict(&self, through: u32, change: VoterChange) -> Result<(), VoterRefusal> {
        match self.change_voters(through, change).await {
            QuorumResponse::Described { .. } => Ok(()),
            QuorumResponse::Refused(refusal) => Err(refusal),
            QuorumResponse::TimedOut => panic!("{change:?} timed out"),
        }
    }
}

#[test]
fn a_cluster_forms_only_when_all_its_first_voters_are_there() {
    sim::run(1, async |world| {
        let cluster = Cluster::plan(&world, 3, 0, &[]);
        cluster.start(1);
        cluster.start(2);
        sleep(Duration::from_secs(10)).await;
        assert!(cluster.view(1).unwrap().membership.is_none());

        cluster.settle().await;
        assert_eq!(cluster.voters(), [1, 2, 3]);
    });
}

#[test]
fn forming_resumes_after_a_power_cut_between_any_two_disk_operations() {
    for (node, cut) in [1, 2].into_iter().flat_map(|node| (0..60).map(move |cut| (node, cut))) {
        sim::run(cut, async move |world| {
            let cluster = Cluster::plan(&world, 3, 0, &[]);
            cluster.machine(node).cut_power_at_disk_change(Some(cut));
            cluster.settle().await;
            assert_eq!(cluster.voters(), [1, 2, 3]);
        });
    }
}

#[test]
fn one_used_node_grows_into_three_without_losing_a_record() {
    sim::run(1, async |world| {
        let mut cluster = Cluster::plan(&world, 1, 2, &[]);
        let peer_listener = cluster.config(1).peer_listener.take();
        cluster.start(1);
        cluster.until("it serves", || cluster.is_ready(1)).await;
        let topic = cluster.client(1).await.create(2, &[]).await;
        cluster.client(1).await.produce(&topic, 1, batch(&["from before"])).await;

        cluster.end(1, Machine::kill).await;
        cluster.config(1).peer_listener = peer_listener;
        cluster.settle().await;
        assert_eq!(cluster.view(2).unwrap().role, Role::Observing);
        cluster.add_voters([2, 3]).await;

        cluster.end(1, Machine::cut_power).await;
        cluster.create(2, 1).await;
        cluster.settle().await;
        assert_eq!(cluster.client(1).await.values(&topic, 1).await, ["from before"]);
    });
}

#[test]
fn a_leader_can_be_removed_and_three_can_shrink_to_one() {
    for seed in 0..20 {
        sim::run(seed, async |world| {
            let cluster = Cluster::formed(&world, 3, 0).await;
            let mut removed = Vec::new();
            for through in [1, 2] {
                // Until the leader has heard from every follower, it finds no majority without itself.
                sleep(Duration::from_millis(50)).await;
                removed.push(cluster.leader().unwrap());
                assert_eq!(
                    cluster.verdict(through, Remove(NodeId(cluster.leader().unwrap()))).await,
                    Ok(())
                );
                cluster.settle().await;
            }
            let [last] = cluster.voters()[..] else { panic!("two were removed") };
            for node in removed {
                assert_eq!(cluster.view(node).unwrap().role, Role::Observing);
                cluster.end(node, Machine::kill).await;
            }
            cluster.end(last, Machine::cut_power).await;
            cluster.start(last);
            cluster.until("it leads alone", || cluster.is_ready(last)).await;
            let refused = cluster.verdict(last, Remove(NodeId(last))).await;
            assert_eq!(refused, Err(VoterRefusal::LastVoter(NodeId(last))));
        });
    }
}

#[test]
fn a_change_that_would_leave_no_working_quorum_is_refused() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 1).await;
        let (leader, dead) = (cluster.leader().unwrap(), cluster.follower());
        cluster.end(dead, Machine::kill).await;
        cluster.end(4, Machine::kill).await;

        let verdict = async |change| cluster.verdict(leader, change).await;
        assert_eq!(verdict(Remove(NodeId(leader))).await, Err(VoterRefusal::NoMajority));
        assert_eq!(verdict(Add(NodeId(4))).await, Err(VoterRefusal::Absent(NodeId(4))));
        assert_eq!(verdict(Remove(NodeId(9))).await, Err(VoterRefusal::Unknown(NodeId(9))));
        assert_eq!(verdict(Add(NodeId(leader))).await, Ok(()));
        for _repeat in 0..2 {
            assert_eq!(verdict(Remove(NodeId(dead))).await, Ok(()));
        }
    });
}

#[test]
fn a_voter_that_comes_back_at_another_address_is_found_there_from_then_on() {
    sim::run(1, async |world| {
        let mut cluster = Cluster::formed(&world, 1, 2).await;
        cluster.add_voters([2, 3]).await;
        cluster.end(3, Machine::kill).await;
        let moved = ringwater::config::HostPort { port: 7, ..cluster.peer_address(3) };
        cluster.config(3).peer_listener = Some(moved.clone());
        cluster.settle().await;

        let membership = cluster.view(1).unwrap().membership.unwrap();
        assert_eq!(membership.voter(NodeId(3)).unwrap().address, Some(moved));
    });
}
