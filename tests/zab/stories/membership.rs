//! A voter is a node with a particular log.

use ringwater::zab::Role;

use super::{M, N, O};
use crate::cluster::Cluster;
use crate::node::Name::{A, B, C};
use crate::world::Event::Store;

/// C14. A wiped voter does not vote as if it were new.
#[test]
fn a_wiped_voter_makes_no_quorum_with_one_that_lags() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.commit(A, M);
    cluster.wipe(B);
    cluster.crash(A);

    cluster.join(B, C);

    assert_eq!([B, C].map(|name| cluster.peer(name).role()), [Role::Looking; 2]);
    cluster.heal();
    assert_eq!((cluster.peer(B).role(), cluster.state_of(B)), (Role::Following, &[M][..]));
}

/// C14. Catching up is not enough: the others must commit its replacement.
#[test]
fn a_wiped_voter_counts_only_once_the_others_have_taken_it_back() {
    let mut cluster = Cluster::formed(3, 0);
    cluster.commit(A, M);
    cluster.wipe(B);
    cluster.hold(Store(C));
    cluster.join(A, B);
    assert_eq!(cluster.state_of(B), [M]);

    cluster.submit(A, N);
    assert!(!cluster.has_confirmed(N));

    cluster.heal();
    cluster.crash(C);
    cluster.commit(A, O);
}
