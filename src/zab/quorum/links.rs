//! A node's links: who may have one, carrying messages over them, and noticing that one is dead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use smallvec::smallvec;

use super::Event;
use super::wire::{Conflict, Hello, MAX_MESSAGE_BYTES, Trouble, Wire, encode};
use crate::config::HostPort;
use crate::runtime::mailbox::Address;
use crate::runtime::{self, Notify, Socket, timeout_at};
use crate::zab::{Input, LinkId, Message, State};

/// A link is closed after this many ticks of silence, and has a heartbeat at each. Ticks are counted
/// rather than time, so that a node which was itself held up does not blame its peers.
pub const TICKS_PER_TIMEOUT: u32 = 10;

/// A peer is dropped if, at a tick, this much waits behind the send that is under way. It comes
/// back, and is synchronised.
const MAX_UNSENT_BYTES: usize = 64 << 20;

pub struct Links<S: State> {
    pub ours: RefCell<Hello>,
    pub timeout: Duration,
    pub events: Address<Event<S>>,
    /// Told when a link has ended.
    pub ended: Notify,
    open: RefCell<BTreeMap<LinkId, Rc<Link>>>,
    last_id: Cell<u64>,
    /// While this is set, the node plays dead.
    is_withdrawn: Cell<bool>,
}

struct Link {
    socket: Socket,
    theirs: Hello,
    dialled: Option<HostPort>,
    unsent: RefCell<Vec<u8>>,
    /// It ends once `unsent` has gone.
    is_closing: Cell<bool>,
    changed: Notify,
    silent_ticks: Cell<u32>,
}

impl<S: State> Links<S> {
    pub fn new(ours: Hello, timeout: Duration, events: Address<Event<S>>) -> Self {
        Self {
            ours: ours.into(),
            timeout,
            events,
            ended: Notify::default(),
            open: RefCell::default(),
            last_id: Cell::new(0),
            is_withdrawn: Cell::new(false),
        }
    }

    pub fn send(&self, id: LinkId, message: &Message<S>) {
        if let Some(link) = self.open.borrow().get(&id) {
            link.send(message);
        }
    }

    pub fn close(&self, id: LinkId) {
        if let Some(link) = self.open.borrow().get(&id) {
            link.is_closing.set(true);
            link.changed.notify();
        }
    }

    pub fn tick(&self) {
        for link in self.open.borrow().values() {
            link.silent_ticks.update(|ticks| ticks + 1);
            if link.silent_ticks.get() > TICKS_PER_TIMEOUT {
                link.drop_for("it has fallen silent");
            } else if link.unsent.borrow().len() > MAX_UNSENT_BYTES {
                link.drop_for("it has fallen too far behind");
            } else if link.unsent.borrow().is_empty() {
                link.send(&());
            }
        }
    }

    pub fn set_withdrawn(&self, is_withdrawn: bool) {
        if !self.is_withdrawn.replace(is_withdrawn) && is_withdrawn {
            self.open.borrow().values().for_each(|link| link.drop_for("our own disk is stuck"));
        }
    }

    pub fn reaches(&self, address: &HostPort) -> bool {
        let is_there = |link: &Rc<Link>| {
            [&link.dialled, &link.theirs.member.address]
                .iter()
                .any(|at| at.as_ref() == Some(address))
        };
        self.open.borrow().values().any(is_there)
    }

    /// Shakes hands, and then carries messages until the link ends. It fails if there never was one.
    pub async fn serve(&self, mut wire: Wire, dialled: Option<HostPort>) -> Result<(), Trouble> {
        let deadline = runtime::now() + self.timeout;
        let ours = self.ours.borrow().clone();
        let theirs = timeout_at(deadline, wire.greet(&ours)).await.ok_or(Trouble::Silent)??;
        if theirs.incarnation == ours.incarnation {
            return Err(Trouble::Ourselves);
        }
        if self.is_withdrawn.get() {
            return Err(Trouble::Io("our own disk is stuck".into()));
        }
        let objection = self.objection(&theirs);
        // It is listed before the next wait, so that two nodes with one id cannot both get in.
        let link = Rc::new(Link::new(wire.socket.clone(), theirs, dialled));
        let listed = objection.is_none().then(|| self.list(&link));
        timeout_at(deadline, wire.agree(objection)).await.ok_or(Trouble::Silent)??;

        let id = listed.as_ref().expect("there was no objection").id;
        self.events.send(Event::Input(Input::Linked(id, link.theirs.member.clone())));
        select(pin!(self.keep_receiving(id, &link, wire)), pin!(link.keep_sending())).await;
        Ok(())
    }

    fn objection(&self, theirs: &Hello) -> Option<Conflict> {
        let (ours, open) = (self.ours.borrow(), self.open.borrow());
        let node = |hello: &Hello| hello.member.identity.node;
        if let (Some(here), Some(there)) = (ours.cluster_id, theirs.cluster_id)
            && here != there
        {
            return Some(Conflict::OtherCluster((node(&ours), here), (node(theirs), there)));
        }
        let mut known = open.values().map(|link| &link.theirs).chain([&*ours]);
        known
            .any(|known| node(known) == node(theirs) && known.incarnation != theirs.incarnation)
            .then_some(Conflict::DuplicateId(node(theirs)))
    }

    fn list(&self, link: &Rc<Link>) -> Listed<'_, S> {
        self.last_id.update(|id| id + 1);
        let id = LinkId(self.last_id.get());
        self.open.borrow_mut().insert(id, link.clone());
        Listed { links: self, id }
    }

    async fn keep_receiving(&self, id: LinkId, link: &Link, mut wire: Wire) {
        loop {
            match wire.take(MAX_MESSAGE_BYTES) {
                Ok(Some(message)) => self.events.send(Event::Input(Input::Received(id, message))),
                Ok(None) if wire.receive().await.is_ok() => link.silent_ticks.set(0),
                Ok(None) => return,
                Err(trouble) => return link.drop_for(trouble),
            }
        }
    }
}

/// A link's place in the table.
struct Listed<'a, S: State> {
    links: &'a Links<S>,
    id: LinkId,
}

impl<S: State> Drop for Listed<'_, S> {
    fn drop(&mut self) {
        self.links.open.borrow_mut().remove(&self.id);
        self.links.events.send(Event::Input(Input::Lost(self.id)));
        self.links.ended.notify();
    }
}

impl Link {
    fn new(socket: Socket, theirs: Hello, dialled: Option<HostPort>) -> Self {
        Self {
            socket,
            theirs,
            dialled,
            unsent: RefCell::default(),
            is_closing: Cell::new(false),
            changed: Notify::default(),
            silent_ticks: Cell::new(0),
        }
    }

    fn send(&self, value: &impl serde::Serialize) {
        if !self.is_closing.get() {
            encode(&mut self.unsent.borrow_mut(), value);
            self.changed.notify();
        }
    }

    /// Nothing more is sent on it, so what arrives at the other end has no gap.
    fn drop_for(&self, reason: impl std::fmt::Display) {
        if !self.is_closing.replace(true) {
            tracing::warn!(
                "closing the link to node {}: {reason}",
                self.theirs.member.identity.node
            );
        }
        self.socket.shut_down();
        self.changed.notify();
    }

    /// All that one turn has for a peer goes in one send.
    async fn keep_sending(&self) {
        loop {
            self.changed
                .wait_until(|| self.is_closing.get() || !self.unsent.borrow().is_empty())
                .await;
            let bytes = self.unsent.take();
            if bytes.is_empty() || self.socket.send(smallvec![bytes.into()], false).await.is_err() {
                return self.socket.shut_down();
            }
        }
    }
}
