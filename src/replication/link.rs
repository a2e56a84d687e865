//! One shard's connection to one follower's node, for all the partitions that the shard leads.
//! It also carries the shard's calls to that node.

use std::cell::RefCell;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::stream::Stream;
use super::{Hello, Peer, Push, Replicator, Reply, Sender, SessionNumber};
use crate::runtime::{self, Semaphore, Socket, oneshot, timeout_at};

/// That are unanswered. Any more fail at once.
const MAX_CALLS: usize = 1 << 16;
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// Bytes that are sent and not yet acknowledged count against the credit of their lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Fresh appends. Nobody waits for this credit: a stream that finds it spent falls behind.
    Live,
    /// What an in-sync follower lacks.
    Behind,
    /// Small, since fresh appends queue behind it on the same connection.
    CatchUp,
    /// Apart, since it is acknowledged late on purpose.
    Throttled,
}

impl Lane {
    pub const ALL: [Self; 4] = [Self::Live, Self::Behind, Self::CatchUp, Self::Throttled];

    pub const fn credit_bytes(self) -> usize {
        match self {
            Self::Live => 32 << 20,
            Self::Behind => 16 << 20,
            Self::CatchUp => 8 << 20,
            Self::Throttled => 4 << 20,
        }
    }
}

/// It takes messages at once, and lasts for one connection. Every session ends with it.
pub struct Link {
    pub peer: Peer,
    pub sender: Sender,
    pub streams: RefCell<FxHashMap<SessionNumber, Weak<Stream>>>,
    calls: RefCell<FxHashMap<SessionNumber, oneshot::Sender<Bytes>>>,
    credits: [Semaphore; Lane::ALL.len()],
}

impl Link {
    pub fn new(peer: Peer) -> Rc<Self> {
        let credits = Lane::ALL.map(|lane| Semaphore::new(lane.credit_bytes()));
        let (sender, streams, calls) = Default::default();
        Rc::new(Self { peer, sender, streams, calls, credits })
    }

    pub fn call(&self, number: SessionNumber, question: Bytes) -> oneshot::Receiver<Bytes> {
        let ((reply, answer), mut calls) = (oneshot::channel(), self.calls.borrow_mut());
        if calls.len() < MAX_CALLS {
            calls.insert(number, reply);
            self.sender.send(number, &Push::Call, question.into());
        }
        answer
    }

    /// Their callers learn that no answer will come.
    pub fn abandon_calls(&self) {
        self.calls.take();
    }

    pub fn credit(&self, lane: Lane) -> &Semaphore {
        &self.credits[lane as usize]
    }

    /// Dials until it gets through, and returns when that connection has failed.
    pub async fn run(&self, hello: Hello, replicator: &Replicator) {
        let socket = self.connect(hello, replicator.peer_timeout).await;
        let receive = |session, reply: Reply, answer| {
            if matches!(reply, Reply::Answer) {
                return drop(
                    self.calls.borrow_mut().remove(&session).map(|call| call.send(answer)),
                );
            }
            let stream = self.streams.borrow().get(&session).and_then(Weak::upgrade);
            stream.inspect(|stream| stream.receive(reply));
        };
        let outcome = self.sender.converse(&socket, replicator, receive).await;
        // The quorum reports a node that has died.
        if let Some(error) = outcome.err().filter(|error| error.kind() == io::ErrorKind::Other) {
            tracing::warn!("closing a replication link to node {}: {error}", self.peer.node);
        }
    }

    async fn connect(&self, hello: Hello, timeout: Duration) -> Socket {
        let (address, began) = (&self.peer.address, runtime::now());
        let (mut pause, mut has_warned) = (FIRST_PAUSE, false);
        loop {
            let attempt = async {
                let socket =
                    Socket::connect(runtime::resolve(&address.host, address.port).await?).await?;
                hello.send(&socket).await.map(|()| socket)
            };
            let outcome = timeout_at(runtime::now() + timeout, attempt).await;
            match outcome.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
                Ok(socket) => return socket,
                Err(error) if !has_warned && runtime::now() - began > 2 * timeout => {
                    tracing::warn!(
                        "cannot replicate to node {} at {address}: {error}",
                        self.peer.node
                    );
                    has_warned = true;
                }
                Err(_) => {}
            }
            runtime::sleep(pause).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }
}
