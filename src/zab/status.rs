//! A quorum as one node sees it, for people and their tools.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Epoch, Member, NodeId};
use crate::storage::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Looking,
    Following,
    Leading,
    /// Following, without a vote.
    Observing,
}

/// The leader's view. A node without a leader knows only whom it can reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Status {
    pub cluster_id: Option<Id>,
    pub leader: Option<NodeId>,
    pub epoch: Epoch,
    /// How many proposals have ever been committed.
    pub committed: u64,
    /// The voters first, and then by id. A voter that is being replaced comes twice.
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeStatus {
    pub member: Member,
    pub is_voter: bool,
    /// `None` if it cannot be reached.
    pub role: Option<Role>,
    /// How many proposals it is known to have logged.
    pub logged: Option<u64>,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Looking => "looking",
            Self::Following => "following",
            Self::Leading => "leading",
            Self::Observing => "observing",
        })
    }
}
