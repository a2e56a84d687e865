//! How a new leader's history becomes everybody's.

use ringwater::zab::{Input, Output, Role};

use super::{M, N, O};
use crate::audit::Sight;
use crate::cluster::Cluster;
use crate::node::Name::{A, B, C};
use crate::world::Event::{Deliver, Store, Submit, Trim};

/// C5. The new leader's whole log is the initial history.
#[test]
fn a_confirmed_write_survives_though_no_survivor_knew_it_was_committed() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.apply(Submit(A, M));
    cluster.run_until(|cluster| cluster.has_confirmed(M));
    cluster.crash(A);
    assert!(cluster.state_of(B).is_empty());

    cluster.join(B, C);

    assert_eq!([cluster.state_of(B), cluster.state_of(C)], [[M]; 2]);
}

/// C5. Only a quorum's acknowledgement commits that history.
#[test]
fn a_new_leader_serves_nothing_until_a_quorum_has_its_history() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.log_alone_and_crash(A, M);
    cluster.link(A, C);
    cluster.run_until(|cluster| cluster.audit.has_seen(Sight::Diff));
    cluster.hold(Store(C));
    cluster.settle();

    cluster.submit(A, N);
    assert_eq!((cluster.peer(A).role(), cluster.leader_of(A)), (Role::Leading, None));
    assert!(cluster.state_of(A).is_empty());

    cluster.heal();
    assert_eq!(cluster.state_of(C), [M]);
}

/// C6. The history is on disk no later than the current epoch, and both before the ACK.
#[test]
fn a_power_cut_at_any_moment_of_synchronisation_loses_no_commit() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.commit(A, M);
    cluster.log_alone_and_crash(A, N);
    cluster.link(A, C);

    for mut cluster in cluster.moments() {
        let committed = cluster.audit.witness.state().0;
        cluster.crash(A);
        cluster.crash(C);

        cluster.join(B, C);

        assert!(cluster.state_of(C).starts_with(&committed));
        cluster.heal();
    }
}

/// C7. DIFF.
#[test]
fn a_follower_that_lags_gets_only_what_it_lacks() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.commit(A, M);
    cluster.isolate(C);
    cluster.commit(A, N);

    cluster.join(A, C);

    assert!(cluster.audit.has_seen(Sight::Diff));
    assert_eq!(cluster.state_of(C), [M, N]);
}

/// C7. TRUNC.
#[test]
fn a_proposal_that_the_new_leader_lacks_is_cut_and_never_applied() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.commit(A, M);
    cluster.log_alone_and_crash(A, N);
    cluster.settle();
    cluster.commit(C, O);

    cluster.join(A, C);

    assert!(cluster.audit.has_seen(Sight::Trunc));
    assert_eq!(cluster.state_of(A), [M, O]);
}

/// C7. SNAP.
#[test]
fn a_follower_that_lags_behind_the_trimmed_log_gets_a_snapshot() {
    let mut cluster = with_c_behind_the_trimmed_log();

    cluster.join(A, C);

    assert!(cluster.audit.has_seen(Sight::Snap));
    assert_eq!(cluster.state_of(C), [M, N, O]);
}

/// C8. A node reports what its disk holds.
#[test]
fn a_snapshot_that_is_only_in_memory_is_never_reported() {
    let mut cluster = with_c_behind_the_trimmed_log();
    cluster.link(A, C);
    cluster.run_until(|cluster| cluster.audit.has_seen(Sight::Snap));
    cluster.hold(Store(C));
    cluster.crash(A);

    cluster.join(B, C);
    assert_eq!([B, C].map(|name| cluster.peer(name).role()), [Role::Looking; 2]);

    cluster.crash(C);
    cluster.join(B, C);
    assert_eq!(cluster.leader_of(C), Some(B));
    assert_eq!(cluster.state_of(C), [M, N, O]);
}

/// C8. Only what is committed is applied, or taken into a snapshot.
#[test]
fn a_snapshot_leaves_out_what_is_not_committed() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.commit(A, M);
    cluster.apply(Trim(A));

    cluster.log_alone_and_crash(A, N);

    assert_eq!(cluster.state_of(A), [M]);
    cluster.settle();
    cluster.heal();
    assert_eq!(cluster.state_of(A), [M]);
}

/// C10. A follower is synchronised and enrolled in one step.
#[test]
fn a_follower_misses_no_proposal_made_at_any_moment_of_its_joining() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.commit(A, M);
    cluster.link(A, C);

    for mut cluster in cluster.moments() {
        cluster.commit(A, N);
        assert_eq!(cluster.state_of(C), [M, N]);
    }
}

/// C10. A gap is refused.
#[test]
fn a_follower_hangs_up_rather_than_log_past_a_gap() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.hold(Deliver { from: A, to: C });
    cluster.apply(Submit(A, M));
    cluster.apply(Submit(A, N));
    let second = cluster.in_flight(A, C).nth(1).expect("both were proposed").clone();

    let mut follower = cluster.peer(C).clone();
    follower.step(Input::Received(A.link(), second));

    assert!(matches!(follower.flush()[..], [Output::Violation(..), Output::Close(_), ..]));
    assert_eq!(follower.history(), cluster.peer(C).history());
}

fn with_c_behind_the_trimmed_log() -> Cluster {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.commit(A, M);
    cluster.commit_and_trim(A, [N, O]);
    cluster
}
