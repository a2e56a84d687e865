//! The numbers that name nodes, leaderships and proposals.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::storage::Id;

/// Rises with each leader of the quorum.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Epoch(pub u32);

/// Epoch in the high 32 bits, counter in the low 32, so integer order is history order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Zxid(u64);

impl Zxid {
    /// An epoch's first proposal has the counter 1.
    pub const fn new(epoch: Epoch, counter: u32) -> Self {
        Self((epoch.0 as u64) << 32 | counter as u64)
    }

    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32)
    }

    pub fn counter(self) -> u32 {
        self.0 as u32
    }

    /// What the leader of `epoch` proposes after this. `None` if the counter would wrap into an
    /// epoch that nobody has accepted.
    pub(super) fn next_in(self, epoch: Epoch) -> Option<Self> {
        let counter = if self.epoch() == epoch { self.counter().checked_add(1)? } else { 1 };
        Some(Self::new(epoch, counter))
    }
}

impl fmt::Debug for Zxid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{},{}>", self.epoch().0, self.counter())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A node with a particular log. With another log it has forgotten its promises, and is a stranger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    /// Drawn at random whenever the quorum's directory is given a new, empty log.
    pub directory: Id,
}
