//! The requests that have come through handles, and have yet to be answered.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Answered;
use crate::runtime::{OwnedSemaphorePermit, oneshot};
use crate::zab::{Input, Peer, Request, Response, State, Ticket};

pub struct Petition<S: State> {
    pub request: Request<S::Request>,
    pub caller: Caller<S>,
}

/// Dropping it says that the outcome is unknown.
pub struct Caller<S: State> {
    pub reply: oneshot::Sender<Answered<Response<S::Reply>>>,
    pub _turn: OwnedSemaphorePermit,
}

#[derive(Default)]
pub struct Petitions<S: State> {
    /// Those that wait for a leader, and those that have gone to one.
    waiting: VecDeque<Petition<S>>,
    submitted: FxHashMap<Ticket, Caller<S>>,
    last_ticket: u64,
}

impl<S: State> Petitions<S> {
    pub fn push(&mut self, petition: Petition<S>) {
        self.waiting.push_back(petition);
    }

    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Gives the peer all that it can take. What a caller has given up on is never sent.
    pub fn submit(&mut self, peer: &mut Peer<S>) {
        self.waiting.retain(|petition| !petition.caller.reply.is_closed());
        for Petition { request, caller } in std::mem::take(&mut self.waiting) {
            if peer.is_current() {
                self.last_ticket += 1;
                self.submitted.insert(Ticket(self.last_ticket), caller);
                peer.step(Input::Submit(Ticket(self.last_ticket), request));
            } else if request == Request::Describe {
                caller.answer(Response::Described(peer.status().into()), peer);
            } else {
                self.waiting.push_back(Petition { request, caller });
            }
        }
    }

    pub fn answer(&mut self, ticket: Ticket, response: Option<Response<S::Reply>>, peer: &Peer<S>) {
        if let Some((caller, response)) = self.submitted.remove(&ticket).zip(response) {
            caller.answer(response, peer);
        }
    }
}

impl<S: State> Caller<S> {
    fn answer(self, reply: Response<S::Reply>, peer: &Peer<S>) {
        drop(self.reply.send(Answered { reply, version: peer.committed() }));
    }
}
