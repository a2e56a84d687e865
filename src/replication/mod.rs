//! A partition's replicas: the leader pushes its log to the followers, and moves the high watermark
//! as they acknowledge. `docs/replication.md` explains the protocol.
//!
//! The decisions have no I/O, so a model checker runs the code that we ship: [`Leadership`] says
//! where the high watermark is and who is in sync, and [`Verdict`] where two logs part. The rest
//! drives them on a shard, whose partitions share one `Replicator`.

mod catch_up;
mod divergence;
mod follower;
mod leader;
mod leadership;
mod link;
mod mending;
mod message;
mod partition;
mod replicator;
mod state;
mod stream;
mod throttle;
mod wire;

pub use self::divergence::{Lineage, Testimony, Tip, Verdict};
pub(crate) use self::leader::{Acks, Leader};
pub use self::leadership::{Ends, Leadership, Position};
pub(crate) use self::message::{Push, Reply, Session, SessionNumber};
pub(crate) use self::partition::Partition;
pub(crate) use self::replicator::{Peer, Replicator, Surroundings};
pub use self::state::{BrokerEpoch, Move, PartitionState, Petition, Proposal, Replicas};
pub(crate) use self::throttle::Throttles;
pub(crate) use self::wire::{Hello, PROTOCOL, Sender};
use crate::storage::StorageError;

/// Why a replica does not do what a client asks.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReplicaError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("this node does not lead the partition")]
    NotLeader,
    #[error("the leader is handing the partition over")]
    HandingOver,
    #[error("the client's leader epoch is older than the partition's")]
    ClientIsBehind,
    #[error("the client's leader epoch is newer than any that this node knows")]
    ClientIsAhead,
    #[error("fewer replicas are in sync than min.insync.replicas")]
    TooFewInSync,
    #[error("the batch was appended, but fewer replicas are now in sync than min.insync.replicas")]
    TooFewAfterAppend,
    #[error("the in-sync replicas did not all take the batch in time, and may yet")]
    TimedOut,
    #[error("the high watermark has yet to reach what an earlier leader may have shown")]
    OffsetUnknown,
}
