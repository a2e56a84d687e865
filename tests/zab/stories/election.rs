//! Who may lead, and in which epoch.

use ringwater::zab::{Epoch, Role};

use super::{M, N};
use crate::cluster::Cluster;
use crate::node::Name::{A, B, C};
use crate::world::Event::{Deliver, Store};

/// C1. Votes are ranked by current epoch before zxid.
#[test]
fn a_later_epoch_outranks_a_later_zxid() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.log_alone_and_crash(A, M);
    cluster.settle();
    cluster.log_alone_and_crash(C, N);

    // By zxid alone, A would lead now and commit m, and then C would lead and erase it.
    cluster.join(A, B);
    cluster.crash(A);
    cluster.join(B, C);

    assert_eq!(cluster.leader_of(C), Some(B));
    cluster.heal();
    assert!(cluster.state_of(A).is_empty());
}

/// C2. The accepted epoch is a promise, and says nothing of the history.
#[test]
fn an_epoch_that_was_only_accepted_wins_no_election_and_is_not_used_again() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.commit(A, M);
    cluster.crash(A);
    cluster.link(A, C);
    cluster.run_until(|cluster| cluster.node(C).disk.mark().accepted == Epoch(2));

    cluster.crash(A);
    cluster.crash(C);
    cluster.join(B, C);

    assert_eq!((cluster.leader_of(C), cluster.epoch_of(C)), (Some(B), 3));
    assert_eq!(cluster.state_of(C), [M]);
}

/// C3. Only the first promise of an epoch counts.
#[test]
fn two_candidates_that_pick_one_epoch_do_not_both_lead_it() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.crash(A);
    cluster.link(A, B);
    cluster.delay_vote(A, B);

    // C returns and outranks B. It picks epoch 2, and has A's promise, but A hears no more of it.
    cluster.link(B, C);
    cluster.run_until(|cluster| cluster.peer(C).role() == Role::Leading);
    cluster.cut_unnoticed(B, C);
    cluster.link(A, C);
    cluster.run_until(|cluster| cluster.peer(C).history().mark().current == Epoch(2));
    cluster.cut(A, C);

    // The old vote arrives, so B picks epoch 2 as well, and A promises it a second time.
    cluster.release(Deliver { from: A, to: B });
    cluster.run_until(|cluster| cluster.peer(B).role() == Role::Leading);
    assert_eq!(cluster.peer(B).history().mark().accepted, Epoch(2));
    cluster.settle();

    cluster.cut(A, B);
    cluster.join(A, C);
    assert_eq!((cluster.leader_of(A), cluster.epoch_of(A)), (Some(C), 2));
    assert_eq!(cluster.epoch_of(B), 1);
    cluster.heal();
}

/// C3. A lower epoch is refused.
#[test]
fn a_node_that_has_accepted_an_epoch_never_returns_to_an_older_leader() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.cut_unnoticed(C, A);
    cluster.cut(B, C);
    cluster.cut(A, B);

    // A invites B back, but the invitation is slow, and B gives itself to C meanwhile.
    cluster.link(B, C);
    cluster.delay_vote(B, C);
    cluster.link(A, B);
    cluster.delay_vote(B, A);
    cluster.hold(Deliver { from: A, to: B });
    cluster.release(Deliver { from: B, to: A });
    cluster.release(Deliver { from: B, to: C });
    cluster.settle();
    cluster.commit(C, M);
    cluster.cut(B, C);

    cluster.apply(Deliver { from: A, to: B });

    assert_eq!(cluster.peer(B).role(), Role::Looking);
    assert!(!cluster.has_end(B, A), "B hangs up");
    cluster.heal();
    assert_eq!(cluster.state_of(A), [M]);
}

/// C4. The election is only a hint.
#[test]
fn a_candidate_gives_way_to_a_voter_that_has_moved_on_since_it_voted() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.cut_unnoticed(C, A);
    cluster.cut(A, B);
    cluster.delay_vote(B, C);
    cluster.join(A, B);
    cluster.commit(A, M);
    cluster.crash(A);

    cluster.release(Deliver { from: B, to: C });
    cluster.run_until(|cluster| cluster.peer(C).role() == Role::Leading);
    cluster.settle();

    assert_eq!(cluster.epoch_of(C), 1, "C never began an epoch of its own");
    cluster.join(B, C);
    assert_eq!(cluster.leader_of(C), Some(B));
    assert_eq!(cluster.state_of(C), [M]);
}

/// C9. The log is drained before a vote.
#[test]
fn a_node_casts_no_vote_while_a_write_is_under_way() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.cut(A, C);
    cluster.hold(Store(B));
    cluster.submit(A, M);
    cluster.submit(A, N);
    assert_eq!(cluster.peer(B).backlog(), 1, "n waits behind m");

    cluster.crash(A);
    cluster.settle();
    assert_eq!([B, C].map(|name| cluster.peer(name).role()), [Role::Looking; 2]);

    cluster.release(Store(B));
    cluster.settle();
    assert_eq!(cluster.leader_of(C), Some(B), "its vote spoke for both");
    assert_eq!(cluster.state_of(C), [M, N]);
}
