//! A client's connection: one side reads and starts requests, the other answers them in order.
//!
//! Produce overlaps Produce: the next starts as soon as the last is in its owners' mailboxes. Any
//! other request waits for all earlier ones, and holds back later ones.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{Either, join, select};
use slab::Slab;

use super::Shard;
use super::api::{Api, Handler};
use super::budget::{ByPurpose, Charge, Purpose};
use super::frames::{Frame, Frames};

use super::request::{Answer, Fault, Request};
use crate::protocol::RequestHeader;
use crate::runtime::{self, Instant, Notify, OwnedSemaphorePermit, Socket, spawn, timeout_at};
use crate::storage::outgoing::Outgoing;

/// Requests that one connection may have unanswered.
const MAX_IN_FLIGHT: usize = 256;

/// Ready responses are gathered into one send, up to about this much.
const SEND_BYTES: usize = 64 << 10;

/// How long a stopping node lets its clients take their last answers.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);

/// One shard's connections.
#[derive(Default)]
pub struct Connections {
    open: RefCell<Slab<Weak<Connection>>>,
    one_closed: Notify,
}

impl Connections {
    pub fn count(&self) -> usize {
        self.open.borrow().len()
    }

    pub fn all(&self) -> Vec<Rc<Connection>> {
        self.open.borrow().iter().filter_map(|(_, connection)| connection.upgrade()).collect()
    }
}

impl Shard {
    /// `admission` is the connection's part of `max.connections`.
    pub fn adopt(self: &Rc<Self>, socket: Socket, admission: OwnedSemaphorePermit) {
        let connection = Rc::new(Connection {
            shard: self.clone(),
            socket,
            outgoing: RefCell::default(),
            is_exclusive: Cell::new(false),
            phase: Cell::new(Phase::Open),
            changed: Notify::default(),
            is_hurried: Cell::new(false),
            charged_bytes: Default::default(),
            receiving_since: Cell::new(None),
            sending_since: Cell::new(None),
        });
        let key = self.connections.open.borrow_mut().insert(Rc::downgrade(&connection));
        spawn(async move {
            connection.serve().await;
            let connections = &connection.shard.connections;
            connections.open.borrow_mut().remove(key);
            connections.one_closed.notify();
            drop(admission);
        })
        .detach();
    }

    /// Takes no more requests, and answers those that have started.
    pub async fn drain(&self) {
        self.connections.all().iter().for_each(|connection| connection.enter(Phase::Finishing));
        let all_closed = self.connections.one_closed.wait_until(|| self.connections.count() == 0);
        timeout_at(runtime::now() + DRAIN_PATIENCE, all_closed).await;
    }
}

pub struct Connection {
    pub shard: Rc<Shard>,
    pub socket: Socket,
    pub outgoing: RefCell<Outgoing>,
    /// A request that overlaps no other is waiting or running.
    is_exclusive: Cell<bool>,
    phase: Cell<Phase>,
    changed: Notify,
    /// Its memory is wanted, so a long poll should be answered now.
    is_hurried: Cell<bool>,
    pub charged_bytes: ByPurpose<Cell<usize>>,
    /// Since when we have waited for the client to finish a large frame, or to take a response.
    pub receiving_since: Cell<Option<Instant>>,
    sending_since: Cell<Option<Instant>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// Nothing more is read, and what has started is answered.
    Finishing,
    /// Nothing more is sent either. Appends that have started still end.
    Broken,
}

/// A request that has been read, and not yet answered.
struct Started {
    api: &'static Api,
    answer: Answer,
    since: Instant,
}

type Queue = RefCell<VecDeque<Started>>;

impl Connection {
    /// Ready when a long poll should not go on: no more requests will come, or memory is short.
    pub async fn hurried(&self) {
        self.changed.wait_until(|| self.phase.get() > Phase::Open || self.is_hurried.take()).await;
    }

    pub fn hurry(&self) {
        self.is_hurried.set(self.is_exclusive.get());
        self.changed.notify();
    }

    pub fn stalled_since(&self) -> Option<Instant> {
        self.receiving_since.get().into_iter().chain(self.sending_since.get()).min()
    }

    pub fn abort(&self, reason: impl Display) {
        self.log_closing(reason);
        self.break_off();
    }

    async fn serve(self: &Rc<Self>) {
        let queue = Queue::default();
        let reading = async {
            let finishing = self.changed.wait_until(|| self.phase.get() > Phase::Open);
            if let Either::Right((Err(fault), _)) =
                select(pin!(finishing), pin!(self.keep_reading(&queue))).await
            {
                self.report(fault);
            }
        };
        // The answering side is polled right after the reading side, so it needs no wake-up.
        join(reading, self.keep_answering(&queue)).await;
    }

    async fn keep_reading(self: &Rc<Self>, queue: &Queue) -> Result<Infallible, Fault> {
        let mut frames = Frames::new(self);
        loop {
            let Frame { api, mut bytes, charge } = frames.next().await?;
            let since = runtime::turn_time();
            self.changed
                .wait_until(|| !self.is_exclusive.get() && queue.borrow().len() < MAX_IN_FLIGHT)
                .await;
            let header = RequestHeader::decode(api.key, &mut bytes)
                .map_err(|error| Fault::Malformed(api.key, error.to_string()))?;
            let request = Request { connection: self.clone(), header, charge };
            let answer = match api.handler {
                Handler::Overlapping(start) => start(request, bytes).await?,
                Handler::Exclusive(handle) => {
                    // Any of these may have a large response.
                    Charge::new(self, Purpose::Response).wait_for_room().await;
                    self.is_exclusive.set(true);
                    handle(request, bytes)
                }
            };
            queue.borrow_mut().push_back(Started { api, answer, since });
        }
    }

    async fn keep_answering(self: &Rc<Self>, queue: &Queue) {
        let next = || {
            let started = queue.borrow_mut().pop_front();
            (started.is_some() || self.phase.get() > Phase::Open).then_some(started)
        };
        while let Some(mut started) = self.changed.wait_for(next).await {
            let outcome =
                match poll_fn(|context| Poll::Ready(started.answer.as_mut().poll(context))).await {
                    Poll::Ready(outcome) => outcome,
                    Poll::Pending => {
                        self.send().await;
                        started.answer.as_mut().await
                    }
                };
            self.finish(started, queue.borrow().len());
            if outcome.is_err()
                || queue.borrow().is_empty()
                || self.outgoing.borrow().size_bytes() >= SEND_BYTES
            {
                self.send().await;
            }
            if let Err(fault) = outcome {
                self.abort(fault);
            }
        }
    }

    fn finish(&self, started: Started, still_queued: usize) {
        self.shard.latencies.record(started.api, runtime::now() - started.since);
        let was_exclusive = matches!(started.api.handler, Handler::Exclusive(_))
            && self.is_exclusive.replace(false);
        if was_exclusive || still_queued + 1 >= MAX_IN_FLIGHT {
            self.changed.notify();
        }
    }

    async fn send(self: &Rc<Self>) {
        if self.outgoing.borrow().size_bytes() == 0 {
            return;
        }
        let unsent = self.outgoing.borrow_mut().take();
        if self.phase.get() == Phase::Broken {
            return;
        }
        let mut charge = Charge::new(self, Purpose::Response);
        charge.add(unsent.memory_bytes());
        self.sending_since.set(Some(runtime::turn_time()));
        match unsent.send(&self.socket).await {
            Ok(()) => {}
            // Only an error of ours, such as a file that cannot be read, has an inner one.
            Err(error) if error.get_ref().is_some() => self.abort(error),
            Err(_) => self.break_off(),
        }
        self.sending_since.set(None);
    }

    fn report(&self, fault: Fault) {
        if !matches!(fault, Fault::HungUp) {
            self.log_closing(fault);
        }
        self.enter(Phase::Finishing);
    }

    fn log_closing(&self, reason: impl Display) {
        if self.phase.get() < Phase::Broken {
            let peer = self
                .socket
                .peer_address()
                .map_or("a client".to_owned(), |address| address.to_string());
            tracing::warn!("closing the connection from {peer}: {reason}");
        }
    }

    fn break_off(&self) {
        self.socket.shut_down();
        self.enter(Phase::Broken);
    }

    fn enter(&self, phase: Phase) {
        self.phase.set(self.phase.get().max(phase));
        self.changed.notify();
    }
}
