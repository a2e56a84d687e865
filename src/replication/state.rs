//! What the controller has committed about a partition, and what its replicas may ask of it.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Testimony;
use crate::record::LeaderEpoch;
use crate::zab::NodeId;

pub type Replicas = SmallVec<[NodeId; 4]>;

/// Rises each time that a node starts.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct BrokerEpoch(pub u64);

/// Every member of `in_sync` and of `eligible` has all that is below the high watermark. That
/// stands still while fewer than `min_in_sync` are in sync, and only then is anybody `eligible` or
/// `restarted`. A node is in at most one of the three.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionState {
    /// The preferred leader first.
    pub replicas: Replicas,
    pub in_sync: Replicas,
    pub eligible: Replicas,
    /// They were eligible, and then stopped uncleanly, so they have only what they had synced.
    pub restarted: Replicas,
    pub min_in_sync: u16,
    /// It is in sync.
    pub leader: Option<NodeId>,
    /// Who is to lead the next epoch, once the leader has let its last appends reach everybody.
    pub heir: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change, of the leader or of anything else.
    pub partition_epoch: u32,
    pub moving: Option<Box<Move>>,
    /// While there is no leader: what each replica says of its log, if it can open it.
    pub testimonies: Vec<(NodeId, Option<Testimony>)>,
}

/// A reassignment. Until it ends, the replicas are the target's, and then all earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Move {
    pub origin: Replicas,
    pub target: Replicas,
}

impl PartitionState {
    pub fn has_enough_in_sync(&self) -> bool {
        self.in_sync.len() >= self.min_in_sync.into()
    }

    /// Whether an election would count on this node's log.
    pub fn trusts(&self, node: NodeId) -> bool {
        [&self.in_sync, &self.eligible, &self.restarted].iter().any(|nodes| nodes.contains(&node))
    }

    pub fn has_heard_from(&self, node: NodeId) -> bool {
        self.testimonies.iter().any(|(teller, _)| *teller == node)
    }
}

/// What a replica asks of the controller. One that names an epoch which has passed does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Petition {
    Propose(Proposal),
    /// The partition has no leader, and this is what our log holds.
    Tell(LeaderEpoch, Option<Testimony>),
    /// Our log is damaged, so count on it for nothing. It starts a new leader epoch, in which no
    /// position that we have given is remembered.
    Disqualify {
        partition_epoch: u32,
    },
}

/// A leader's change to the ISR. It raises the partition epoch even if none of it is granted, so
/// the next state that the leader sees is its outcome, whatever became of the reply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proposal {
    pub partition_epoch: u32,
    /// Each in the life in which it caught up.
    pub joining: Vec<(NodeId, BrokerEpoch)>,
    /// A leader whose own disk is stuck names itself.
    pub leaving: Replicas,
    pub hands_over: bool,
}
