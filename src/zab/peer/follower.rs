//! Following and observing. The two are alike here: it is the leader that knows who has a vote,
//! and sends the others only what is committed.

use std::collections::BTreeSet;

use super::local::Local;
use super::{LinkId, OUT_OF_TURN, Violation};
use crate::zab::{
    Entry, Epoch, Message, Promise, Proposal, Request, Stance, Start, State, Ticket, Zxid,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Follower {
    link: LinkId,
    epoch: Epoch,
    phase: Phase,
    acked: Option<Zxid>,
    forwarded: BTreeSet<Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    /// The accepted epoch, and all that was logged before it, is on its way to the disk.
    Promising {
        is_first: bool,
    },
    Promised,
    /// Our history is the leader's.
    Synchronised,
    /// The leader is established, and we have applied all that it had committed when we joined.
    Current,
}

impl Follower {
    pub fn new<S: State>(local: &mut Local<S>, link: LinkId, epoch: Epoch) -> Self {
        let is_first = local.history.mark().accepted < epoch;
        if is_first {
            local.log(Entry::AcceptedEpoch(epoch));
        }
        let phase = Phase::Promising { is_first };
        Self { link, epoch, phase, acked: None, forwarded: BTreeSet::new() }
    }

    pub fn link(&self) -> LinkId {
        self.link
    }

    pub fn is_current(&self) -> bool {
        self.phase == Phase::Current
    }

    pub fn receive<S: State>(
        &mut self,
        local: &mut Local<S>,
        message: Message<S>,
    ) -> Result<(), Violation> {
        match (message, self.phase) {
            (Message::NewLeader { start, proposals }, Phase::Promised) => {
                self.synchronise(local, start, proposals)
            }
            (Message::Propose { after, proposals }, Phase::Synchronised | Phase::Current) => {
                self.check_order(after, &proposals)?;
                check(after == local.history.last(), "proposals would leave a gap")?;
                proposals.into_iter().for_each(|proposal| local.log(Entry::Proposal(proposal)));
                Ok(())
            }
            (Message::Commit(zxid), Phase::Synchronised | Phase::Current) => {
                check(local.history.holds(zxid), "a commit names a proposal that never came")?;
                local.commit(zxid);
                self.phase = Phase::Current;
                Ok(())
            }
            (Message::Answer(ticket, response), _) if self.forwarded.remove(&ticket) => {
                local.answer(ticket, Some(response));
                Ok(())
            }
            _ => Err(OUT_OF_TURN),
        }
    }

    /// Tells the leader what has become durable.
    pub fn advance<S: State>(&mut self, local: &mut Local<S>) -> Stance {
        match (self.phase, local.durable_in(self.epoch)) {
            (Phase::Promising { is_first }, _) if local.is_drained() => {
                let (current, last) = (local.durable.current, local.durable.last);
                let promise = Promise { is_first, current, last, committed: local.committed };
                local.send(self.link, Message::AckEpoch(promise));
                self.phase = Phase::Promised;
            }
            (Phase::Synchronised | Phase::Current, Some(last)) if self.acked < Some(last) => {
                local.send(self.link, Message::Ack(last));
                self.acked = Some(last);
            }
            _ => {}
        }
        Stance::Following(local.links[&self.link].member.address.clone())
    }

    pub fn forward<S: State>(
        &mut self,
        local: &mut Local<S>,
        ticket: Ticket,
        request: Request<S::Request>,
    ) {
        if self.is_current() {
            self.forwarded.insert(ticket);
            local.send(self.link, Message::Forward(ticket, request));
        } else {
            local.answer(ticket, None);
        }
    }

    pub fn leave<S: State>(self, local: &mut Local<S>) {
        self.forwarded.into_iter().for_each(|ticket| local.answer(ticket, None));
    }

    /// All of this goes into one write, so a crash leaves the old history under the old epoch, or
    /// the new under the new.
    fn synchronise<S: State>(
        &mut self,
        local: &mut Local<S>,
        start: Start<S::Payload>,
        proposals: Vec<Proposal<S::Payload>>,
    ) -> Result<(), Violation> {
        let (base, first) = match start {
            Start::Diff => (local.history.last(), None),
            Start::Trunc(shared) => {
                check(local.history.holds(shared), "a cut names a proposal that never came")?;
                (shared, Some(Entry::CutAfter(shared)))
            }
            Start::Snap(snapshot) => (snapshot.through, Some(Entry::Snapshot(snapshot))),
        };
        check(local.committed <= base, "a new leader would undo what is committed")?;
        self.check_order(base, &proposals)?;
        let history = first.into_iter().chain(proposals.into_iter().map(Entry::Proposal));
        history.chain([Entry::CurrentEpoch(self.epoch)]).for_each(|entry| local.log(entry));
        self.phase = Phase::Synchronised;
        Ok(())
    }

    fn check_order<P>(&self, mut last: Zxid, proposals: &[Proposal<P>]) -> Result<(), Violation> {
        for &Proposal { zxid, .. } in proposals {
            let is_next = last < zxid && last.next_in(zxid.epoch()) == Some(zxid);
            check(is_next && zxid.epoch() <= self.epoch, "proposals are out of order")?;
            last = zxid;
        }
        Ok(())
    }
}

fn check(holds: bool, otherwise: &'static str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation(otherwise)) }
}
