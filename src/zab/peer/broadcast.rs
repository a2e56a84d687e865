//! An established leader's work: it turns requests into proposals, changes the voters, and answers
//! each request once all that it depends on is committed.

use std::collections::VecDeque;

use super::LinkId;
use super::leader::Learners;
use super::local::Local;
use super::view::describe;
use crate::config::MAX_VOTERS;
use crate::zab::{
    Change, Entry, Epoch, Member, Membership, Message, Proposal, Request, Response, Role, State,
    Ticket, VoterChange, VoterRefusal, Zxid,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Broadcast<S: State> {
    epoch: Epoch,
    /// Shows every proposal, committed or not. Nothing that it shows may be revealed.
    working: S,
    /// Each waits for the commit of its zxid.
    answers: VecDeque<(Zxid, Origin, Response<S::Reply>)>,
    /// Who asked for the change of voters that is in its joint stage.
    changing: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The link that forwarded it, if any.
    pub link: Option<LinkId>,
    pub ticket: Ticket,
}

impl<S: State> Broadcast<S> {
    pub fn new(epoch: Epoch, local: &Local<S>) -> Self {
        assert_eq!(local.committed, local.history.last(), "a new leader commits all that it has");
        Self { epoch, working: local.state.clone(), answers: VecDeque::new(), changing: None }
    }

    pub fn serve(
        &mut self,
        local: &mut Local<S>,
        learners: &Learners,
        origin: Origin,
        request: Request<S::Request>,
    ) {
        let next = local.history.last().next_in(self.epoch);
        let Some(next) = next.filter(|_| !self.is_over(local)) else {
            return origin.abandon(local);
        };
        let response = match request {
            Request::Decide(request) => {
                let (payload, reply) = self.working.decide(request);
                if let Some(payload) = payload {
                    self.working.replay(&payload);
                    self.propose(local, Change::Payload(payload.into()));
                }
                Response::Decided(reply)
            }
            Request::ChangeVoters(change) => match plan(local, learners, change) {
                Ok(Some(joint)) => {
                    self.changing = Some(origin);
                    return self.propose(local, Change::Membership(joint.into()));
                }
                unchanged => Response::VotersChanged(unchanged.map(drop)),
            },
            Request::Describe => {
                let status = describe(local, Role::Leading, Some(learners));
                return origin.answer(local, Response::Described(status.into()));
            }
        };
        // Even a refusal waits for a later commit, or a deposed leader would give it from old state.
        self.answers.push_back((next, origin, response));
    }

    /// Makes the proposals that no request makes.
    pub fn tend(&mut self, local: &mut Local<S>, learners: &Learners) {
        self.tend_membership(local, learners);
        if self.answers.back().is_some_and(|(awaited, ..)| local.history.last() < *awaited) {
            self.propose(local, Change::Nothing);
        }
    }

    /// Finishes a change of voters, or begins one that nobody has to ask for.
    fn tend_membership(&mut self, local: &mut Local<S>, learners: &Learners) {
        if !local.history.has_membership_by(local.committed) || self.is_over(local) {
            return;
        }
        if local.membership().outgoing.is_some() {
            self.propose(local, Change::Membership(local.membership().changed().into()));
            let done = |origin| (local.history.last(), origin, Response::VotersChanged(Ok(())));
            self.answers.extend(self.changing.take().map(done));
        } else if let Some(joint) = succession(local, learners) {
            self.propose(local, Change::Membership(joint.into()));
        }
    }

    /// Call it once the learners have been told what is committed.
    pub fn answer(&mut self, local: &mut Local<S>) {
        while let Some((_, origin, response)) =
            self.answers.pop_front_if(|(zxid, ..)| *zxid <= local.committed)
        {
            origin.answer(local, response);
        }
    }

    /// Whether the epoch has run out of zxids, or our own removal is committed.
    pub fn is_over(&self, local: &Local<S>) -> bool {
        local.history.last().next_in(self.epoch).is_none()
            || !local.is_voter() && local.history.has_membership_by(local.committed)
    }

    pub fn forget(&mut self, link: LinkId) {
        self.answers.retain(|(_, origin, _)| origin.link != Some(link));
        self.changing.take_if(|origin| origin.link == Some(link));
    }

    pub fn abandon(self, local: &mut Local<S>) {
        let waiting = self.answers.into_iter().map(|(_, origin, _)| origin).chain(self.changing);
        waiting.for_each(|origin| origin.abandon(local));
    }

    fn propose(&self, local: &mut Local<S>, change: Change<S::Payload>) {
        let zxid = local.history.last().next_in(self.epoch).expect("the epoch is not over");
        local.log(Entry::Proposal(Proposal { zxid, change }));
    }
}

impl Origin {
    fn answer<S: State>(self, local: &mut Local<S>, response: Response<S::Reply>) {
        match self.link {
            Some(link) => local.send(link, Message::Answer(self.ticket, response)),
            None => local.answer(self.ticket, Some(response)),
        }
    }

    /// Only for a leader that resigns. A learner finds out when its link is closed.
    fn abandon<S: State>(self, local: &mut Local<S>) {
        if self.link.is_none() {
            local.answer(self.ticket, None);
        }
    }
}

/// The joint membership that begins `change`, or `None` if the voters already are as it asks.
fn plan<S: State>(
    local: &Local<S>,
    learners: &Learners,
    change: VoterChange,
) -> Result<Option<Membership>, VoterRefusal> {
    let membership = local.membership();
    if membership.outgoing.is_some() || !local.history.has_membership_by(local.committed) {
        return Err(VoterRefusal::Busy);
    }
    let find = |node| present(local, learners).find(|member| member.identity.node == node).cloned();
    let joint = match change {
        VoterChange::Add(node) if membership.voter(node).is_some() => return Ok(None),
        VoterChange::Add(_) if membership.voters.len() >= MAX_VOTERS => {
            return Err(VoterRefusal::TooMany);
        }
        VoterChange::Add(node) => {
            membership.changing(node, Some(find(node).ok_or(VoterRefusal::Absent(node))?))
        }
        VoterChange::Remove(node) if membership.voter(node).is_none() => {
            let mut members = local.links.values().map(|link| &link.member).chain([&local.me]);
            let is_known = members.any(|member| member.identity.node == node);
            return if is_known { Ok(None) } else { Err(VoterRefusal::Unknown(node)) };
        }
        VoterChange::Remove(node) if membership.voters.len() == 1 => {
            return Err(VoterRefusal::LastVoter(node));
        }
        VoterChange::Remove(node) => membership.changing(node, None),
    };
    if can_commit(&joint, local, learners) {
        Ok(Some(joint))
    } else {
        Err(VoterRefusal::NoMajority)
    }
}

/// Hands a voter's place to the node that now has its id, with a new log or at a new address.
fn succession<S: State>(local: &Local<S>, learners: &Learners) -> Option<Membership> {
    let membership = local.membership();
    let is_gone =
        |voter: &Member| !learners.members().chain([&local.me]).any(|other| other == voter);
    let successor = present(local, learners)
        .find(|member| membership.voter(member.identity.node).is_some_and(is_gone))?;
    Some(membership.changing(successor.identity.node, Some(successor.clone())))
        .filter(|joint| can_commit(joint, local, learners))
}

fn can_commit<S: State>(joint: &Membership, local: &Local<S>, learners: &Learners) -> bool {
    joint.is_quorum(|voter| present(local, learners).any(|member| member.identity == voter))
}

fn present<'a, S: State>(
    local: &'a Local<S>,
    learners: &'a Learners,
) -> impl Iterator<Item = &'a Member> {
    [&local.me].into_iter().chain(learners.caught_up())
}
