//! What peers say to each other, in the order in which they come to say it.
//!
//! A link carries notices both ways all its life, and at most one *session*, in which one end leads
//! and the other follows. Whoever leaves a session closes its link, so no message outlives it.

use serde::{Deserialize, Serialize};

use super::{
    Epoch, Identity, NodeId, Proposal, Snapshot, State, Status, VoterChange, VoterRefusal, Zxid,
};
use crate::config::HostPort;
use crate::storage::Id;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Message<S: State> {
    /// Sent first on every link, and again whenever it changes.
    Notice(Notice),

    /// Discovery: opens a session.
    NewEpoch(Epoch),
    AckEpoch(Promise),

    /// Synchronisation: the follower's history becomes `start`, and then `proposals`.
    NewLeader {
        start: Start<S::Payload>,
        proposals: Vec<Proposal<S::Payload>>,
    },

    /// Broadcast: these come right after `after`.
    Propose {
        after: Zxid,
        proposals: Vec<Proposal<S::Payload>>,
    },
    /// The history up to here is on the sender's disk. The first one answers `NewLeader`.
    Ack(Zxid),
    /// All up to here is committed. The first one tells a follower that it is up to date.
    Commit(Zxid),

    Forward(Ticket, Request<S::Request>),
    /// It comes after the commit of all that it depends on.
    Answer(Ticket, Response<S::Reply>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notice {
    pub cluster_id: Option<Id>,
    pub stance: Stance,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stance {
    /// It will look for a leader once its writes have reached the disk.
    #[default]
    Busy,
    Looking(Ballot),
    /// Following or observing the leader at this address.
    Following(Option<HostPort>),
    Leading(Epoch),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ballot {
    pub rank: Rank,
    pub accepted: Epoch,
    /// It is linked to a quorum that is looking, in which nobody outranks it.
    pub stands: bool,
    /// Whom it would follow.
    pub vote: Option<Identity>,
    /// With whom it would found a cluster, if it has none.
    pub founders: Vec<NodeId>,
}

/// The greatest is the best leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank {
    pub current: Epoch,
    pub last: Zxid,
    /// Some voter of every quorum has all that an observer has, so this keeps observers from leading.
    pub is_voter: bool,
    pub node: NodeId,
}

/// The sender has durably accepted the epoch, and this is what its disk holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Promise {
    /// It had not accepted the same epoch before, so it has promised it to nobody else.
    pub is_first: bool,
    pub current: Epoch,
    pub last: Zxid,
    pub committed: Zxid,
}

/// What a follower's history is built on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Start<P> {
    /// All that it has.
    Diff,
    /// What it has up to here.
    Trunc(Zxid),
    Snap(Snapshot<P>),
}

/// Ties an answer to its request. It must be unique among those that a peer has yet to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// Something for the leader to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Request<Q> {
    Decide(Q),
    ChangeVoters(VoterChange),
    Describe,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Response<R> {
    Decided(R),
    VotersChanged(Result<(), VoterRefusal>),
    Described(Box<Status>),
}
