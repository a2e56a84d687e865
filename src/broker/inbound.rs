//! The links that other nodes' shards have dialled. Each message goes on to the shard that owns
//! its partition, and the replies come back the same way.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{Shard, ShardId};
use crate::replication::{Hello, Push, Reply, Sender, Session, SessionNumber};
use crate::runtime::{Socket, Task, spawn};
use crate::storage::{PartitionKey, Slice};
use crate::zab::{NodeId, Zxid};

/// The node and the shard that a link comes from.
type Origin = (NodeId, u16);

/// A later link takes the place of an earlier one from the same origin.
#[derive(Default)]
pub struct Inbound {
    links: RefCell<BTreeMap<Origin, Served>>,
    last_serial: Cell<u64>,
}

type Served = (Rc<Link>, Task<()>);

struct Link {
    origin: Origin,
    /// Tells it from an earlier one, whose sessions may have had the same numbers.
    serial: u64,
    sender: Sender,
    sessions: RefCell<FxHashMap<SessionNumber, Destination>>,
}

enum Destination {
    /// The offer waits until our metadata has caught up with the leader's.
    Unknown {
        _waiting: Task<()>,
    },
    Known(ShardId, PartitionKey, Session),
}

impl Shard {
    /// Serves a link whose hello was meant for this life of this node.
    pub fn adopt_link(self: &Rc<Self>, hello: Hello, socket: Socket) {
        if hello.cluster_id != self.metadata().cluster_id {
            return;
        }
        let (origin, mut links) = ((hello.from, hello.shard), self.inbound.links.borrow_mut());
        let serial = self.inbound.last_serial.replace(self.inbound.last_serial.get() + 1);
        let link = Rc::new(Link {
            origin,
            serial,
            sender: Sender::default(),
            sessions: RefCell::default(),
        });
        link.sender.send_heartbeat();
        links.insert(origin, (link.clone(), spawn(self.clone().serve_link(link, socket))));
    }

    /// The leader's end reports what went wrong.
    async fn serve_link(self: Rc<Self>, link: Rc<Link>, socket: Socket) {
        let receive = |number, push, batches| self.pass_on(&link, number, push, batches);
        drop(link.sender.converse(&socket, &self.replicator, receive).await);
        self.inbound.links.borrow_mut().remove(&link.origin);
    }

    fn pass_on(
        self: &Rc<Self>,
        link: &Rc<Link>,
        number: SessionNumber,
        push: Push,
        batches: Bytes,
    ) {
        if matches!(push, Push::Call) {
            let (answer, link) = (self.take_errand(&batches), link.clone());
            return spawn(
                async move { link.sender.send(number, &Reply::Answer, answer.await.into()) },
            )
            .detach();
        }
        if let Push::Offer { partition, epoch, version } = push {
            return self.take_offer(link, partition, Session { epoch, number }, version);
        }
        if let Some(&Destination::Known(owner, key, session)) = link.sessions.borrow().get(&number)
        {
            self.run_on(owner, move |owner| {
                if let Ok((_, partition)) = owner.topics.borrow().local(key) {
                    partition.receive(session, push, batches);
                }
            });
        }
        if matches!(push, Push::Close) {
            link.sessions.borrow_mut().remove(&number);
        }
    }

    fn take_offer(
        self: &Rc<Self>,
        link: &Rc<Link>,
        key: PartitionKey,
        session: Session,
        version: Zxid,
    ) {
        let mut sessions = link.sessions.borrow_mut();
        if self.version() < version {
            let (shard, link) = (self.clone(), Rc::downgrade(link));
            let _waiting = spawn(async move {
                shard.catch_up(version).await;
                link.upgrade().inspect(|link| shard.take_offer(link, key, session, version));
            });
            return drop(sessions.insert(session.number, Destination::Unknown { _waiting }));
        }
        let Some(owner) = self.topics.borrow().owner(key) else { return };
        sessions.insert(session.number, Destination::Known(owner, key, session));
        let (here, origin, serial) = (self.id, link.origin, link.serial);
        self.run_on(owner, move |owner| {
            let Ok((_, partition)) = owner.topics.borrow().local(key) else { return };
            let owner = Rc::downgrade(owner);
            let reply = move |reply| {
                let send =
                    move |shard: &Rc<Shard>| shard.reply(origin, serial, session.number, reply);
                owner.upgrade().inspect(|owner| owner.run_on(here, send));
            };
            partition.accept(session, Box::new(reply));
        });
    }

    fn reply(&self, origin: Origin, serial: u64, number: SessionNumber, reply: Reply) {
        if let Some((link, _)) =
            self.inbound.links.borrow().get(&origin).filter(|it| it.0.serial == serial)
        {
            link.sender.send(number, &reply, Slice::default());
        }
    }
}
