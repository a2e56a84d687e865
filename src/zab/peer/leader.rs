//! Leading: discovery, synchronisation, and the stream to each learner, voter or not.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};

use super::broadcast::{Broadcast, Origin};
use super::local::Local;
use super::{LinkId, OUT_OF_TURN, Violation};
use crate::zab::{
    Entry, Epoch, History, Identity, Member, Message, Promise, Request, Start, State, Ticket, Zxid,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Leader<S: State> {
    epoch: Epoch,
    phase: Phase<S>,
    learners: Learners,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase<S: State> {
    /// Until a quorum has promised itself to us, and shown that it has nothing that we lack.
    Discovery,
    /// Until a quorum has our whole history, which that commits.
    Synchronisation,
    Broadcast(Broadcast<S>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Learners(BTreeMap<LinkId, Learner>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Learner {
    member: Member,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Invited,
    Promised(Promise),
    Streaming(Stream),
}

/// `acked <= sent` and `told <= sent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stream {
    /// Where its synchronisation ended.
    joined_at: Zxid,
    sent: Zxid,
    acked: Option<Zxid>,
    /// The last commit that it was told of.
    told: Option<Zxid>,
}

impl<S: State> Leader<S> {
    pub fn new(local: &mut Local<S>, epoch: Epoch) -> Self {
        local.log(Entry::AcceptedEpoch(epoch));
        let mut leader = Self { epoch, phase: Phase::Discovery, learners: Learners::default() };
        leader.invite(local);
        leader
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn is_established(&self) -> bool {
        matches!(self.phase, Phase::Broadcast(_))
    }

    pub fn learners(&self) -> &Learners {
        &self.learners
    }

    pub fn submit(&mut self, local: &mut Local<S>, ticket: Ticket, request: Request<S::Request>) {
        match &mut self.phase {
            Phase::Broadcast(broadcast) => {
                broadcast.serve(local, &self.learners, Origin { link: None, ticket }, request);
            }
            _ => local.answer(ticket, None),
        }
    }

    pub fn receive(
        &mut self,
        local: &mut Local<S>,
        link: LinkId,
        message: Message<S>,
    ) -> Result<(), Violation> {
        let stage = &mut self.learners.0.get_mut(&link).ok_or(OUT_OF_TURN)?.stage;
        match (message, &mut *stage, &mut self.phase) {
            (Message::AckEpoch(promise), Stage::Invited, _) => *stage = Stage::Promised(promise),
            (Message::Ack(zxid), Stage::Streaming(stream), _) if zxid <= stream.sent => {
                stream.acked = Some(zxid);
            }
            (
                Message::Forward(ticket, request),
                Stage::Streaming(_),
                Phase::Broadcast(broadcast),
            ) => {
                broadcast.serve(
                    local,
                    &self.learners,
                    Origin { link: Some(link), ticket },
                    request,
                );
            }
            _ => return Err(OUT_OF_TURN),
        }
        Ok(())
    }

    pub fn forget(&mut self, link: LinkId) {
        self.learners.0.remove(&link);
        if let Phase::Broadcast(broadcast) = &mut self.phase {
            broadcast.forget(link);
        }
    }

    /// Goes as far as the acknowledgements allow. It breaks if we must resign.
    pub fn advance(&mut self, local: &mut Local<S>) -> ControlFlow<()> {
        self.invite(local);
        if matches!(self.phase, Phase::Discovery) && self.has_discovered(local) {
            local.log(Entry::CurrentEpoch(self.epoch));
            self.phase = Phase::Synchronisation;
        }
        if !matches!(self.phase, Phase::Discovery) {
            self.commit(local);
            self.stream(local);
        }
        if let Phase::Broadcast(broadcast) = &mut self.phase {
            broadcast.answer(local);
        }
        if self.must_resign(local) { Break(()) } else { Continue(()) }
    }

    pub fn resign(self, local: &mut Local<S>) {
        self.learners.0.into_keys().for_each(|link| local.close(link));
        if let Phase::Broadcast(broadcast) = self.phase {
            broadcast.abandon(local);
        }
    }

    fn invite(&mut self, local: &mut Local<S>) {
        let willing = local.ballots().filter(|(.., ballot)| {
            ballot.vote == Some(local.me.identity) && ballot.accepted <= self.epoch
        });
        let willing: Vec<_> = willing.map(|(link, member, _)| (link, member.clone())).collect();
        for (link, member) in willing {
            if self.learners.stage_of(member.identity).is_none() {
                self.learners.0.insert(link, Learner { member, stage: Stage::Invited });
                local.send(link, Message::NewEpoch(self.epoch));
            }
        }
    }

    fn has_discovered(&self, local: &Local<S>) -> bool {
        local.durable.accepted == self.epoch
            && self.is_quorum(local, |stage| match stage {
                Stage::Promised(promise) => counts(promise, local),
                _ => false,
            })
    }

    /// Our own log counts like any other: only as far as it is durable.
    fn commit(&mut self, local: &mut Local<S>) {
        let acked = |voter| match voter == local.me.identity {
            true => local.durable_in(self.epoch),
            false => self.learners.acked_by(voter),
        };
        if let Some(zxid) = local.membership().reached(acked) {
            local.commit(zxid);
            if !self.is_established() {
                self.phase = Phase::Broadcast(Broadcast::new(self.epoch, local));
            }
        }
        if let Phase::Broadcast(broadcast) = &mut self.phase {
            broadcast.tend(local, &self.learners);
        }
    }

    /// A learner is synchronised and enrolled for later proposals in one step, so it misses none.
    fn stream(&mut self, local: &mut Local<S>) {
        let committed = self.is_established().then_some(local.committed);
        for (&link, Learner { member, stage }) in &mut self.learners.0 {
            let is_voter = local.membership().includes(member.identity);
            let Some(end) = is_voter.then(|| local.history.last()).or(committed) else { continue };
            if let Stage::Promised(promise) = *stage {
                let (start, base) = start_for(promise, &local.history);
                let proposals = local.history.between(base, end).cloned().collect();
                local.send(link, Message::NewLeader { start, proposals });
                let sent = end.max(base);
                *stage =
                    Stage::Streaming(Stream { joined_at: sent, sent, acked: None, told: None });
            }
            let Stage::Streaming(Stream { sent, told, .. }) = stage else { continue };
            if *sent < end {
                let proposals = local.history.between(*sent, end).cloned().collect();
                local.send(link, Message::Propose { after: *sent, proposals });
                *sent = end;
            }
            if let Some(zxid) = committed.filter(|_| *told < committed) {
                local.send(link, Message::Commit(zxid));
                *told = committed;
            }
        }
    }

    fn must_resign(&self, local: &Local<S>) -> bool {
        let has_hope = self.is_quorum(local, |stage| match (stage, &self.phase) {
            (Stage::Promised(promise), Phase::Discovery) => counts(promise, local),
            _ => true,
        });
        // Such a node can follow nobody until there is a later epoch.
        let shuts_one_out = local.ballots().any(|(.., ballot)| {
            ballot.vote == Some(local.me.identity) && ballot.accepted > self.epoch
        });
        let is_spent =
            matches!(&self.phase, Phase::Broadcast(broadcast) if broadcast.is_over(local));
        !has_hope || shuts_one_out || is_spent
    }

    /// Whether we, and the learners whose stage `agrees`, are a quorum.
    fn is_quorum(&self, local: &Local<S>, agrees: impl Fn(Stage) -> bool) -> bool {
        local.membership().is_quorum(|voter| {
            voter == local.me.identity || self.learners.stage_of(voter).is_some_and(&agrees)
        })
    }
}

impl Learners {
    /// Everybody who has a session, however far it has come.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.0.values().map(|learner| &learner.member)
    }

    /// Those whose disks hold all that they were synchronised to.
    pub fn caught_up(&self) -> impl Iterator<Item = &Member> {
        self.0.values().filter_map(|Learner { member, stage }| match stage {
            Stage::Streaming(stream) if stream.acked >= Some(stream.joined_at) => Some(member),
            _ => None,
        })
    }

    pub fn acked_by(&self, identity: Identity) -> Option<Zxid> {
        let Stage::Streaming(stream) = self.stage_of(identity)? else { return None };
        stream.acked
    }

    fn stage_of(&self, identity: Identity) -> Option<Stage> {
        let learner = self.0.values().find(|learner| learner.member.identity == identity)?;
        Some(learner.stage)
    }
}

/// A promise that may also have gone to a rival proves nothing, and nor does one from a node that
/// may hold a commit which we lack. Both may follow once others have made a quorum.
fn counts<S: State>(promise: Promise, local: &Local<S>) -> bool {
    let ours = local.history.mark();
    promise.is_first && (promise.current, promise.last) <= (ours.current, ours.last)
}

/// What a learner should build on, and where that ends.
fn start_for<P: Clone>(promise: Promise, history: &History<P>) -> (Start<P>, Zxid) {
    // Two histories that share a zxid share all before it. The learner has every earlier zxid of
    // its last epoch, but may lack some of ours from older ones, unless it has committed them.
    let in_its_epoch =
        history.floor(promise.last).filter(|ours| ours.epoch() == promise.last.epoch());
    let shared = in_its_epoch.or(Some(promise.committed).filter(|&zxid| history.holds(zxid)));
    match shared {
        Some(shared) if shared == promise.last => (Start::Diff, shared),
        Some(shared) => (Start::Trunc(shared), shared),
        None => {
            let snapshot = history.snapshot().expect("a leader has a cluster");
            (Start::Snap(snapshot.clone()), snapshot.through)
        }
    }
}
