//! Judges all that peers do: their states by the [`Witness`], and their outputs here.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use ringwater::zab::{
    Change, Identity, Message, NodeId, Peer, Request, Response, Start, VoterChange, Zxid,
};

use crate::numbers::Numbers;
use crate::shared::Shared;
use crate::witness::{Broken, Witness};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Audit {
    pub witness: Witness<Numbers>,
    /// Every set of voters that has been committed, joint ones aside.
    electorates: BTreeSet<Vec<NodeId>>,
    /// The first invariant that was broken.
    pub broken: Option<Broken>,
    pub sights: Sights,
}

/// Something that a test wants to be sure it has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    Confirmed(u32),
    VotersChanged,
    Diff,
    Trunc,
    Snap,
    /// A leader committed a proposal that an earlier one had left uncommitted.
    Inheritance,
}

/// They bear on nothing that follows, so the search does not tell worlds apart by them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sights(pub Shared<BTreeSet<Sight>>);

impl Hash for Sights {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Audit {
    pub fn flushed(&mut self, peer: &Peer<Numbers>) {
        let (history, length) = (peer.history(), self.witness.length());
        self.broken = self.broken.or(self.witness.observe(peer).err());
        if self.witness.length() > length && peer.committed().epoch() < history.mark().current {
            self.see(Sight::Inheritance);
        }
        if self.witness.length() > length || self.electorates.is_empty() {
            self.note_electorates(peer);
        }
    }

    pub fn sent(&mut self, sender: &Peer<Numbers>, to: Identity, message: &Message<Numbers>) {
        let (Message::NewLeader { proposals, .. } | Message::Propose { proposals, .. }) = message
        else {
            return;
        };
        let is_voter = sender.history().membership().is_some_and(|voters| voters.includes(to));
        let are_committed = proposals.iter().all(|proposal| proposal.zxid <= sender.committed());
        self.require(is_voter || are_committed, "observers get only what is committed");
    }

    pub fn received(&mut self, start: &Start<Vec<u32>>) {
        self.see(match start {
            Start::Diff => Sight::Diff,
            Start::Trunc(_) => Sight::Trunc,
            Start::Snap(_) => Sight::Snap,
        });
    }

    /// The witness has already found the peer's state to be a prefix of what is committed.
    pub fn answered(&mut self, peer: &Peer<Numbers>, asked: Request<u32>, answer: Response<usize>) {
        let is_true = match (asked, answer) {
            (Request::Decide(number), Response::Decided(place)) => {
                self.see(Sight::Confirmed(number));
                peer.state().0.get(place) == Some(&number)
            }
            (Request::ChangeVoters(change), Response::VotersChanged(Ok(()))) => {
                self.see(Sight::VotersChanged);
                self.electorates.iter().any(|voters| match change {
                    VoterChange::Add(node) => voters.contains(&node),
                    VoterChange::Remove(node) => !voters.contains(&node),
                })
            }
            (Request::ChangeVoters(_), Response::VotersChanged(Err(_))) => true,
            _ => false,
        };
        self.require(is_true, "every confirmed request is committed");
    }

    pub fn require(&mut self, holds: bool, invariant: Broken) {
        self.broken = self.broken.or((!holds).then_some(invariant));
    }

    pub fn has_seen(&self, sight: Sight) -> bool {
        self.sights.0.contains(&sight)
    }

    fn see(&mut self, sight: Sight) {
        self.sights.0.insert(sight);
    }

    fn note_electorates(&mut self, peer: &Peer<Numbers>) {
        let committed = peer.history().between(Zxid::default(), peer.committed());
        let changes = committed.filter_map(|proposal| match &proposal.change {
            Change::Membership(membership) => Some(membership),
            _ => None,
        });
        let first = peer.history().snapshot().map(|snapshot| &snapshot.membership);
        for membership in changes.chain(first).filter(|voters| voters.outgoing.is_none()) {
            let voters = membership.voters.iter().map(|voter| voter.identity.node);
            self.electorates.insert(voters.collect());
        }
    }
}
