//! Where the searches begin. Each is reached by a story, so the audit knows all that came before.

use ringwater::zab::VoterChange;

use crate::cluster::Cluster;
use crate::node::Name::{A, B, C};
use crate::world::{Event, World};

/// Three empty nodes.
pub fn cold() -> World {
    World::new(3, 0)
}

/// A leads B and C.
pub fn established() -> World {
    Cluster::formed(3, 0).world
}

/// A alone has <1,1>, C alone has <2,1>, and nobody is linked.
pub fn diverged() -> World {
    let mut cluster = Cluster::formed(3, 0);
    cluster.log_alone_and_crash(A, 1);
    cluster.settle();
    cluster.log_alone_and_crash(C, 2);
    cluster.world
}

/// A leads B, and has trimmed away what C lacks.
pub fn lagging() -> World {
    let mut cluster = Cluster::formed(3, 0);
    cluster.isolate(C);
    cluster.commit(A, 1);
    cluster.commit_and_trim(A, [2, 3]);
    cluster.world
}

/// A, the only voter, has been asked to give its observer a vote.
pub fn growing_to_two() -> World {
    asked(Cluster::formed(1, 1), VoterChange::Add(B.id()))
}

/// A has made B a voter, and has been asked to make C one.
pub fn growing_to_three() -> World {
    let mut cluster = Cluster::from(asked(Cluster::formed(1, 2), VoterChange::Add(B.id())));
    cluster.settle();
    asked(cluster, VoterChange::Add(C.id()))
}

/// A has been asked to give up its own vote.
pub fn removing_the_leader() -> World {
    asked(Cluster::formed(3, 0), VoterChange::Remove(A.id()))
}

/// B has lost its log, and with it a commit that C has yet to get.
pub fn wiped() -> World {
    let mut cluster = Cluster::formed(3, 0);
    cluster.apply(Event::Submit(A, 1));
    cluster.hold(Event::Deliver { from: A, to: C });
    cluster.settle();
    cluster.wipe(B);
    cluster.world
}

fn asked(mut cluster: Cluster, change: VoterChange) -> World {
    cluster.apply(Event::ChangeVoters(A, change));
    cluster.world
}
