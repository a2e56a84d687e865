//! What the replicas of one shard share: its links to other nodes, a clock that ticks only while
//! some leader needs it, and the queue of petitions for the controller.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::link::Link;
use super::stream::Stream;
use super::{BrokerEpoch, Hello, Leader, PartitionState, Petition, Push, SessionNumber, Throttles};
use crate::config::{HostPort, NodeConfig};
use crate::metrics::{IsrChanges, Latencies};
use crate::runtime::{self, BufferPool, Instant, Notify, Task, spawn};
use crate::storage::{Id, PartitionKey};
use crate::zab::{NodeId, Zxid};

pub(super) const TICK: Duration = Duration::from_millis(100);

/// Trouble that comes up again and again is logged at most this often.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// The most petitions that go to the controller in one request.
const MAX_PETITIONS: usize = 10_000;

/// One life of another broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub node: NodeId,
    pub epoch: BrokerEpoch,
    pub incarnation: Id,
    pub directory: Id,
    pub address: HostPort,
    pub rack: Option<String>,
}

/// What replicas need to know of the metadata, besides their own partitions.
#[derive(Default)]
pub struct Surroundings {
    pub cluster_id: Id,
    pub version: Zxid,
    /// The brokers that are not fenced, each with whether it is about to stop.
    pub peers: BTreeMap<NodeId, (Peer, bool)>,
}

type Running = (Rc<Link>, Task<()>);

pub struct Replicator {
    pub(super) node: NodeId,
    shard: u16,
    pub(super) peer_timeout: Duration,
    pub(super) max_late_ticks: u32,
    pub throttles: Arc<Throttles>,

    surroundings: RefCell<Surroundings>,
    links: RefCell<BTreeMap<NodeId, Running>>,
    last_session: Cell<SessionNumber>,
    pub(super) buffers: RefCell<BufferPool>,

    to_tick: RefCell<Vec<Weak<Leader>>>,
    /// A partition's later petition makes its earlier one pointless.
    petitions: RefCell<BTreeMap<PartitionKey, Petition>>,
    has_new_leaders: Cell<bool>,
    work: Notify,
    pub commit_latency: RefCell<Latencies>,
    pub isr_changes: Cell<IsrChanges>,
    quiet_until: Cell<Instant>,
}

impl Replicator {
    pub fn new(config: &NodeConfig, shard: usize, throttles: Arc<Throttles>) -> Rc<Self> {
        Rc::new(Self {
            node: NodeId(config.node_id),
            shard: shard as u16,
            peer_timeout: config.peer_timeout,
            max_late_ticks: config.max_lag.div_duration_f64(TICK).min(u32::MAX as f64 / 2.) as u32,
            throttles,
            surroundings: RefCell::default(),
            links: RefCell::default(),
            last_session: Cell::new(0),
            buffers: RefCell::default(),
            to_tick: RefCell::default(),
            petitions: RefCell::default(),
            has_new_leaders: Cell::new(false),
            work: Notify::default(),
            commit_latency: RefCell::default(),
            isr_changes: Cell::default(),
            quiet_until: Cell::default(),
        })
    }

    /// Returns whether any broker has come or gone. If so, every partition must take its role anew.
    pub fn update(&self, now: Surroundings) -> bool {
        let is_there =
            |link: &Link| now.peers.get(&link.peer.node).is_some_and(|it| it.0 == link.peer);
        for (_, (link, _)) in self.links.borrow_mut().extract_if(.., |_, (link, _)| !is_there(link))
        {
            link.abandon_calls();
        }
        let earlier = self.surroundings.replace(now);
        earlier.peers != self.surroundings.borrow().peers
    }

    pub async fn keep_ticking(&self) {
        loop {
            self.work.wait_until(|| !self.to_tick.borrow().is_empty()).await;
            runtime::sleep(TICK).await;
            self.to_tick.take().iter().filter_map(Weak::upgrade).for_each(|leader| leader.tick());
        }
    }

    /// Each must reach the controller, however often that takes.
    pub async fn next_petitions(&self) -> Vec<(PartitionKey, Petition)> {
        self.work.wait_until(|| !self.petitions.borrow().is_empty()).await;
        let mut petitions = self.petitions.borrow_mut();
        std::iter::from_fn(|| petitions.pop_first()).take(MAX_PETITIONS).collect()
    }

    /// Waits until some replica has begun to lead. That may be long after the metadata has asked it to.
    pub async fn new_leaders(&self) {
        self.work.wait_until(|| self.has_new_leaders.take()).await;
    }

    pub(super) fn note_new_leader(&self) {
        self.has_new_leaders.set(true);
        self.work.notify();
    }

    pub(super) fn complain(&self, trouble: impl Display) {
        if self.quiet_until.get() <= runtime::now() {
            self.quiet_until.set(runtime::now() + COMPLAINT_INTERVAL);
            tracing::error!("{trouble}");
        }
    }

    pub(super) fn petition(&self, partition: PartitionKey, petition: Petition) {
        self.petitions.borrow_mut().insert(partition, petition);
        self.work.notify();
    }

    pub(super) fn tick_soon(&self, leader: &Rc<Leader>) {
        self.to_tick.borrow_mut().push(Rc::downgrade(leader));
        self.work.notify();
    }

    /// Each change is counted on the node that leads after it.
    pub(super) fn note_isr_change(&self, before: &PartitionState, after: &PartitionState) {
        if after.leader == Some(self.node) {
            let missing = |from: &PartitionState, of: &PartitionState| {
                of.in_sync.iter().filter(|node| !from.in_sync.contains(node)).count() as u64
            };
            self.isr_changes.update(|IsrChanges { shrinks, expands }| IsrChanges {
                shrinks: shrinks + missing(after, before),
                expands: expands + missing(before, after),
            });
        }
    }

    /// The broker epoch of a node that may join an ISR.
    pub(super) fn life_of(&self, node: NodeId) -> Option<BrokerEpoch> {
        let surroundings = self.surroundings.borrow();
        surroundings
            .peers
            .get(&node)
            .filter(|(_, is_leaving)| !is_leaving)
            .map(|(peer, _)| peer.epoch)
    }

    pub(super) fn is_current(&self, link: &Rc<Link>) -> bool {
        self.links.borrow().get(&link.peer.node).is_some_and(|(ours, _)| Rc::ptr_eq(ours, link))
    }

    /// `None` if `node` is this one, or is down.
    pub(super) fn open_stream(
        self: &Rc<Self>,
        leader: &Rc<Leader>,
        node: NodeId,
    ) -> Option<Rc<Stream>> {
        let (link, version) = (self.link_to(node)?, self.surroundings.borrow().version);
        let offer =
            Push::Offer { partition: leader.log().id().key(), epoch: leader.epoch(), version };
        Some(Stream::open(leader, link, self.next_session(), offer))
    }

    /// Puts a question to another node, at once. Of this shard's questions to one life of a node,
    /// none that arrives is overtaken by a later one. `None` if the node is down, or the link fails.
    pub fn call(
        self: &Rc<Self>,
        node: NodeId,
        question: Bytes,
    ) -> impl Future<Output = Option<Bytes>> + use<> {
        let answer = self.link_to(node).map(|link| link.call(self.next_session(), question));
        async { answer?.await.ok() }
    }

    fn next_session(&self) -> SessionNumber {
        self.last_session.update(|number| number + 1);
        self.last_session.get()
    }

    fn link_to(self: &Rc<Self>, node: NodeId) -> Option<Rc<Link>> {
        let Surroundings { cluster_id, peers, .. } = &*self.surroundings.borrow();
        let (peer, _) = peers.get(&node)?;
        let mut links = self.links.borrow_mut();
        let (link, _) = links.entry(node).or_insert_with(|| {
            let Peer { directory, incarnation, .. } = *peer;
            let hello = Hello {
                cluster_id: *cluster_id,
                from: self.node,
                shard: self.shard,
                directory,
                incarnation,
            };
            let link = Link::new(peer.clone());
            (link.clone(), spawn(self.clone().run_link(link, hello)))
        });
        Some(link.clone())
    }

    async fn run_link(self: Rc<Self>, link: Rc<Link>, hello: Hello) {
        link.run(hello, &self).await;
        link.abandon_calls();
        for stream in link.streams.take().values().filter_map(Weak::upgrade) {
            stream.leader.upgrade().inspect(|leader| leader.lose(&stream));
        }
        self.links.borrow_mut().remove(&link.peer.node);
    }
}
