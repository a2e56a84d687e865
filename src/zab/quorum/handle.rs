//! Taking requests to a quorum, from any core.

use std::sync::Arc;
use std::time::Duration;

use super::Event;
use super::petitions::{Caller, Petition};
use crate::runtime::mailbox::Address;
use crate::runtime::{Semaphore, oneshot, sleep};
use crate::zab::{Request, Response, State, Status, VoterChange, VoterRefusal, Zxid};

/// Requests that one node has under way. They are decided in the order in which they were first
/// polled. Any more wait for room, and may be overtaken.
pub const MAX_IN_FLIGHT: usize = 4096;

/// The leader was lost first, or this node is stopping. The request may yet take effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the leader was lost before it answered, so the outcome is unknown")]
pub struct Unknown;

#[derive(Clone, Debug)]
pub struct Answered<R> {
    pub reply: R,
    /// This node's state, which shows all that the reply depends on, had come this far.
    pub version: Zxid,
}

/// A request waits for as long as there is no leader, so give it a deadline. One that is dropped
/// before it has found a leader is never sent.
pub struct Handle<S: State> {
    events: Address<Event<S>>,
    in_flight: Arc<Semaphore>,
}

impl<S: State> Clone for Handle<S> {
    fn clone(&self) -> Self {
        Self { events: self.events.clone(), in_flight: self.in_flight.clone() }
    }
}

impl<S: State> Handle<S> {
    pub(super) fn new(events: Address<Event<S>>) -> Self {
        Self { events, in_flight: Semaphore::new(MAX_IN_FLIGHT).into() }
    }

    /// Has the leader decide, and returns once the outcome is committed, and applied on this node.
    pub async fn submit(&self, request: S::Request) -> Result<Answered<S::Reply>, Unknown> {
        match self.ask(Request::Decide(request)).await? {
            Answered { reply: Response::Decided(reply), version } => {
                Ok(Answered { reply, version })
            }
            _ => Err(Unknown),
        }
    }

    /// Like [`Self::submit`], for a request that may safely take effect twice.
    pub async fn submit_until_known(&self, request: S::Request) -> Answered<S::Reply> {
        insist(|| self.submit(request.clone())).await
    }

    /// It succeeds if the voters already are as it asks.
    pub async fn change_voters(&self, change: VoterChange) -> Result<(), VoterRefusal> {
        insist(|| async {
            match self.ask(Request::ChangeVoters(change)).await?.reply {
                Response::VotersChanged(outcome) => Ok(outcome),
                _ => Err(Unknown),
            }
        })
        .await
    }

    /// The leader's view or, if this node has no leader, its own.
    pub async fn status(&self) -> Status {
        insist(|| async {
            match self.ask(Request::Describe).await?.reply {
                Response::Described(status) => Ok(*status),
                _ => Err(Unknown),
            }
        })
        .await
    }

    async fn ask(
        &self,
        request: Request<S::Request>,
    ) -> Result<Answered<Response<S::Reply>>, Unknown> {
        let _turn = self.in_flight.clone().acquire_owned().await.expect("it is never closed");
        let (reply, answer) = oneshot::channel();
        self.events.send(Event::Petition(Petition { request, caller: Caller { reply, _turn } }));
        answer.await.map_err(|_| Unknown)
    }
}

/// The pause keeps a caller from spinning once the quorum has stopped.
async fn insist<T, F: Future<Output = Result<T, Unknown>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(outcome) => return outcome,
            Err(Unknown) => sleep(Duration::from_millis(1)).await,
        }
    }
}
