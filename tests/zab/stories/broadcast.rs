//! What it takes to commit.

use ringwater::zab::Role;

use super::{M, N};
use crate::cluster::Cluster;
use crate::node::Name::{A, B, C, D, E};
use crate::world::Event::Store;

/// C11. A proposal counts only where it is durable, the leader's own log included.
#[test]
fn a_write_is_not_confirmed_while_a_power_cut_could_take_it() {
    for slow in [A, B] {
        let mut cluster = Cluster::formed(3, 0);
        cluster.isolate(C);
        cluster.hold(Store(slow));
        cluster.submit(A, M);

        cluster.crash(slow);
        cluster.join(slow, C);

        assert!(cluster.leader_of(C).is_some() && cluster.state_of(C).is_empty());
        assert!(!cluster.has_confirmed(M));
        cluster.heal();
    }
}

/// C11. So does an accepted epoch.
#[test]
fn an_epoch_does_not_begin_while_a_power_cut_could_take_a_promise() {
    for slow in [B, C] {
        let mut cluster = Cluster::formed(3, 0);
        cluster.hold(Store(slow));
        cluster.crash(A);

        cluster.settle();

        assert_eq!(cluster.peer(C).role(), Role::Leading);
        assert_eq!([B, C].map(|name| cluster.peer(name).history().mark().current.0), [1, 1]);
        cluster.heal();
    }
}

/// C11. A leader needs its quorum.
#[test]
fn a_leader_that_loses_its_quorum_steps_down() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.cut(A, B);
    assert_eq!(cluster.leader_of(A), Some(A));

    cluster.cut(A, C);

    assert_eq!(cluster.peer(A).role(), Role::Looking);
}

/// C12. Observers count in no quorum.
#[test]
fn a_leader_cut_off_with_two_observers_commits_nothing() {
    let mut cluster = Cluster::formed(3, 2);
    for voter in [B, C] {
        cluster.cut_unnoticed(voter, A);
        cluster.cut(voter, D);
        cluster.cut(voter, E);
    }

    cluster.submit(A, M);
    cluster.commit(C, N);

    assert_eq!([A, D, E].map(|name| cluster.leader_of(name)), [Some(A); 3]);
    assert!(!cluster.has_confirmed(M));
    assert!(cluster.peer(D).history().last() < cluster.peer(A).history().last());
    cluster.heal();
    assert_eq!(cluster.state_of(D), [N]);
}
