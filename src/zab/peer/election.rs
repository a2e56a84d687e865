//! Looking: founding a cluster, and fast leader election.
//!
//! A ballot lives on a link, and goes with it. So it needs no round number and is never sent
//! twice, and nobody votes for a node that has gone. The outcome is only a hint: discovery checks it.

use super::leader::Leader;
use super::{Part, Peer};
use crate::zab::{
    Ballot, Entry, Epoch, Identity, Member, Membership, NodeId, Rank, Snapshot, Stance, State, Zxid,
};

/// Where a cluster's history begins. It is after an empty log, so a founder outranks the others.
const FOUNDING: Zxid = Zxid::new(Epoch(0), 1);

impl<S: State> Peer<S> {
    /// Casts our vote, and begins to lead if we have won.
    pub(super) fn look(&mut self) -> Stance {
        self.found();
        // A vote speaks for the disk, so no write may land after it.
        if !self.local.is_drained() {
            return Stance::Busy;
        }
        let ballot = self.ballot();
        match self.epoch_won(&ballot) {
            Some(epoch) => {
                self.part = Part::Leading(Leader::new(&mut self.local, epoch));
                Stance::Leading(epoch)
            }
            None => Stance::Looking(ballot),
        }
    }

    fn ballot(&self) -> Ballot {
        let (me, disk) = (self.local.me.identity, self.local.durable);
        let is_voter = self.local.is_voter();
        let rank = Rank { current: disk.current, last: disk.last, is_voter, node: me.node };
        let stands = self.is_quorum_with_us(|ballot| ballot.rank < rank);

        let rivals =
            self.local.ballots().filter(|(.., ballot)| ballot.stands && ballot.rank > rank);
        let candidates = rivals.map(|(_, member, ballot)| (ballot.rank, member.identity));
        let best = candidates.chain(stands.then_some((rank, me))).max().map(|(_, best)| best);
        let vote = self.sitting_leader().or(best);
        Ballot { rank, accepted: disk.accepted, stands, vote, founders: self.founders().to_vec() }
    }

    fn sitting_leader(&self) -> Option<Identity> {
        let leaders = self.local.neighbours().filter_map(|(_, link)| match link.notice.stance {
            Stance::Leading(epoch) => Some((epoch, link.member.identity)),
            _ => None,
        });
        leaders.max().map(|(_, leader)| leader)
    }

    /// If a quorum votes for us, an epoch above all that it and our other neighbours have accepted.
    fn epoch_won(&self, ours: &Ballot) -> Option<Epoch> {
        let is_for_us = |ballot: &Ballot| ballot.vote == Some(self.local.me.identity);
        if !is_for_us(ours) || !self.is_quorum_with_us(is_for_us) {
            return None;
        }
        let accepted = self.local.ballots().map(|(.., ballot)| ballot.accepted);
        accepted.fold(ours.accepted, Epoch::max).0.checked_add(1).map(Epoch)
    }

    fn is_quorum_with_us(&self, agrees: impl Fn(&Ballot) -> bool) -> bool {
        let is_with_us = |voter| {
            let mut ballots = self.local.ballots();
            voter == self.local.me.identity
                || ballots.any(|(_, member, ballot)| member.identity == voter && agrees(ballot))
        };
        self.local.history.membership().is_some_and(|membership| membership.is_quorum(is_with_us))
    }

    /// With whom we would found a cluster. Nobody, once we have one or can see one.
    pub(super) fn founders(&self) -> &[NodeId] {
        let is_empty = self.local.cluster_id().is_none()
            && self.local.links.values().all(|link| link.notice.cluster_id.is_none());
        self.founding.as_ref().filter(|_| is_empty).map_or(&[], |(founders, _)| founders)
    }

    /// That founder, if it is here, empty, and told of the same founders as we are.
    pub(super) fn founder(&self, node: NodeId) -> Option<&Member> {
        let willing =
            self.local.ballots().filter(|(.., ballot)| ballot.founders == self.founders());
        let mut members = willing.map(|(_, member, _)| member).chain([&self.local.me]);
        members.find(|member| member.identity.node == node)
    }

    /// The lowest founder writes the first snapshot, and the others get it as any follower would.
    /// It needs all of them empty: a mere majority might be the wiped part of a living cluster.
    fn found(&mut self) {
        let founders = self.founders().iter().copied();
        if founders.clone().min() == Some(self.local.me.identity.node)
            && let Some(voters) = founders.map(|node| self.founder(node).cloned()).collect()
            && let Some((_, cluster_id)) = self.founding.take()
        {
            let membership = Membership { cluster_id, voters, outgoing: None }.into();
            let state = S::default().snapshot().into();
            let snapshot = Snapshot { through: FOUNDING, length: 0, membership, state };
            self.local.log(Entry::Snapshot(snapshot));
        }
    }
}
