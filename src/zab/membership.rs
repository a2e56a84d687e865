//! Who votes, and what makes a quorum.
//!
//! A node goes by the last membership in its log, committed or not. A change takes two proposals:
//! a joint membership, whose quorums need a majority of the old voters and one of the new, and once
//! that is committed, the new voters alone. So any two quorums that can be at work together overlap.

use serde::{Deserialize, Serialize};

use super::{Identity, NodeId};
use crate::config::{HostPort, MAX_VOTERS};
use crate::storage::Id;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub identity: Identity,
    /// Where its peers reach it, if it listens for any.
    pub address: Option<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Membership {
    pub cluster_id: Id,
    /// In the order of their node ids.
    pub voters: Vec<Member>,
    /// The voters from before a change that is under way.
    pub outgoing: Option<Vec<Member>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum VoterChange {
    /// Gives an observer a vote.
    Add(NodeId),
    /// Makes a voter an observer.
    Remove(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum VoterRefusal {
    #[error("another change of voters is under way; try again in a moment")]
    Busy,
    #[error("node {0} has not caught up with the leader; start it with --join, and try again")]
    Absent(NodeId),
    #[error("node {0} is neither a voter nor an observer")]
    Unknown(NodeId),
    #[error("node {0} is the only voter; add another first")]
    LastVoter(NodeId),
    #[error("a quorum may have {MAX_VOTERS} voters; remove one first")]
    TooMany,
    #[error("most of the new voters would be down; start them, or remove one that is down")]
    NoMajority,
}

impl Membership {
    /// The voters, old and new. One that is both comes twice.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.majorities().flatten()
    }

    pub fn includes(&self, identity: Identity) -> bool {
        self.members().any(|member| member.identity == identity)
    }

    pub fn voter(&self, node: NodeId) -> Option<&Member> {
        self.voters.iter().find(|voter| voter.identity.node == node)
    }

    pub fn is_quorum(&self, agrees: impl Fn(Identity) -> bool) -> bool {
        self.reached(|identity| agrees(identity).then_some(())).is_some()
    }

    /// The furthest that a whole quorum has come.
    pub fn reached<T: Copy + Ord>(&self, progress: impl Fn(Identity) -> Option<T>) -> Option<T> {
        let of_majority = |voters: &Vec<Member>| {
            let mut reached: smallvec::SmallVec<[_; MAX_VOTERS]> =
                voters.iter().map(|voter| progress(voter.identity)).collect();
            reached.sort_unstable();
            *reached.iter().rev().nth(voters.len() / 2)?
        };
        self.majorities().map(of_majority).min().flatten()
    }

    /// The joint membership that takes `node`'s vote away, or gives it to `successor`.
    pub(super) fn changing(&self, node: NodeId, successor: Option<Member>) -> Self {
        let others = self.voters.iter().filter(|voter| voter.identity.node != node).cloned();
        let mut voters: Vec<_> = others.chain(successor).collect();
        voters.sort_by_key(|voter| voter.identity);
        Self { cluster_id: self.cluster_id, voters, outgoing: Some(self.voters.clone()) }
    }

    /// What follows a joint membership.
    pub(super) fn changed(&self) -> Self {
        Self { outgoing: None, ..self.clone() }
    }

    fn majorities(&self) -> impl Iterator<Item = &Vec<Member>> {
        [&self.voters].into_iter().chain(&self.outgoing)
    }
}
