//! The protocol, for one node. Give it any number of inputs, and then take its outputs: all that
//! came in together shares one write, and one message for each follower.
//!
//! It needs no timers. Its driver closes a link that falls silent, and every wait ends with a
//! message, a write, or the loss of a link.

mod broadcast;
mod election;
mod follower;
mod leader;
mod local;
mod view;

use self::follower::Follower;
use self::leader::Leader;
use self::local::{Link, Local};
use super::{
    Entry, History, Member, Message, NodeId, Notice, Request, Response, Stance, State, Ticket,
};
use crate::storage::Id;

/// An ordered, two-way connection. Its id may be used again once it has been lost or closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input<S: State> {
    /// Lets a node without a cluster found one with these nodes, itself among them, once all are
    /// present and as empty as it is. The id is random, and used only if this node is the lowest.
    MayFound(Vec<NodeId>, Id),
    Linked(LinkId, Member),
    Received(LinkId, Message<S>),
    Lost(LinkId),
    /// The last [`Output::Store`] is durable.
    Stored,
    /// It is answered at once, with `None`, unless the peer [is current](Peer::is_current).
    Submit(Ticket, Request<S::Request>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Output<S: State> {
    Send(LinkId, Message<S>),
    /// The peer has forgotten the link. What was sent on it should still go out, if it can.
    Close(LinkId),
    /// Append these to the log, all or none, and sync it. There is one of these at a time.
    Store(Vec<Entry<S::Payload>>),
    /// The peer's state shows all that the response depends on. Without a response, the request
    /// may yet take effect, or may not.
    Answer(Ticket, Option<Response<S::Reply>>),
    /// The other end broke the protocol in this way, which no correct peer does. A `Close` follows.
    Violation(LinkId, &'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer<S: State> {
    local: Local<S>,
    part: Part<S>,
    founding: Option<(Vec<NodeId>, Id)>,
    /// What every link has been told.
    announced: Notice,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part<S: State> {
    Looking,
    Following(Follower),
    Leading(Leader<S>),
}

/// A message that no correct peer would have sent.
struct Violation(&'static str);

const OUT_OF_TURN: Violation = Violation("a message came in the wrong phase");

impl<S: State> Peer<S> {
    /// `history` is what the log holds, all of it synced.
    pub fn new(me: Member, history: History<S::Payload>) -> Self {
        let local = Local::new(me, history);
        let announced = Notice { cluster_id: local.cluster_id(), stance: Stance::Busy };
        Self { local, part: Part::Looking, founding: None, announced }
    }

    pub fn step(&mut self, input: Input<S>) {
        match input {
            Input::MayFound(founders, cluster_id) => self.founding = Some((founders, cluster_id)),
            Input::Linked(link, member) => {
                self.local.links.insert(link, Link { member, notice: Notice::default() });
                self.local.send(link, Message::Notice(self.announced.clone()));
            }
            Input::Received(link, message) if self.local.links.contains_key(&link) => {
                if let Err(Violation(what)) = self.receive(link, message) {
                    self.local.outputs.push(Output::Violation(link, what));
                    self.close(link);
                }
            }
            Input::Received(..) => {}
            Input::Lost(link) => self.forget(link),
            Input::Stored => self.local.stored(),
            Input::Submit(ticket, request) => match &mut self.part {
                Part::Following(follower) => follower.forward(&mut self.local, ticket, request),
                Part::Leading(leader) => leader.submit(&mut self.local, ticket, request),
                Part::Looking => self.local.answer(ticket, None),
            },
        }
    }

    /// Does all that the inputs so far allow, and returns what the driver must do, in order.
    pub fn flush(&mut self) -> Vec<Output<S>> {
        if let Part::Leading(leader) = &mut self.part
            && leader.advance(&mut self.local).is_break()
        {
            self.leave();
        }
        let stance = match &mut self.part {
            Part::Looking => self.look(),
            Part::Following(follower) => follower.advance(&mut self.local),
            Part::Leading(leader) => Stance::Leading(leader.epoch()),
        };
        self.announce(stance);
        self.local.store();
        std::mem::take(&mut self.local.outputs)
    }

    /// Takes a snapshot of what is committed. Call it right after a flush that gave a `Store`: the
    /// entries that it returns may then replace the whole log, that `Store` included.
    pub fn trim(&mut self) -> Vec<Entry<S::Payload>> {
        let Local { history, committed, state, .. } = &mut self.local;
        history.trim(*committed, state.snapshot());
        history.to_entries()
    }

    fn receive(&mut self, link: LinkId, message: Message<S>) -> Result<(), Violation> {
        match (message, &mut self.part) {
            (Message::Notice(notice), _) => {
                self.local.links.get_mut(&link).expect("the caller has looked").notice = notice;
                if self.local.is_foreign(link) {
                    self.close(link);
                }
            }
            (Message::NewEpoch(epoch), Part::Looking) if self.local.may_follow(link, epoch) => {
                self.part = Part::Following(Follower::new(&mut self.local, link, epoch));
            }
            (Message::NewEpoch(_), _) => self.close(link),
            (message, Part::Following(follower)) if follower.link() == link => {
                follower.receive(&mut self.local, message)?;
            }
            (message, Part::Leading(leader)) => leader.receive(&mut self.local, link, message)?,
            _ => return Err(OUT_OF_TURN),
        }
        Ok(())
    }

    fn close(&mut self, link: LinkId) {
        self.local.close(link);
        self.forget(link);
    }

    fn forget(&mut self, link: LinkId) {
        self.local.links.remove(&link);
        match &mut self.part {
            Part::Following(follower) if follower.link() == link => self.leave(),
            Part::Leading(leader) => leader.forget(link),
            _ => {}
        }
    }

    fn leave(&mut self) {
        match std::mem::replace(&mut self.part, Part::Looking) {
            Part::Following(follower) => follower.leave(&mut self.local),
            Part::Leading(leader) => leader.resign(&mut self.local),
            Part::Looking => {}
        }
    }

    fn announce(&mut self, stance: Stance) {
        let notice = Notice { cluster_id: self.local.cluster_id(), stance };
        if notice != self.announced {
            let tell = |&link| Output::Send(link, Message::Notice(notice.clone()));
            self.local.outputs.extend(self.local.links.keys().map(tell));
            self.announced = notice;
        }
    }
}

#[cfg(test)]
mod tests;
