//! One peer and its disk, driven by the same contract as `Quorum` drives it.

use std::collections::BTreeMap;

use ringwater::storage::Id;
use ringwater::zab::{
    Entry, History, Identity, Input, LinkId, Member, NodeId, Output, Peer, Request, Ticket,
};
use uuid::Uuid;

use crate::numbers::Numbers;
use crate::shared::Shared;

/// In the order of their node ids. The first founds the cluster, and the last wins a tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    A,
    B,
    C,
    D,
    E,
    F,
    G,
}

impl Name {
    pub const ALL: [Self; 7] = [Self::A, Self::B, Self::C, Self::D, Self::E, Self::F, Self::G];

    pub fn id(self) -> NodeId {
        NodeId(self as u32)
    }

    /// What the others call their link to this node.
    pub fn link(self) -> LinkId {
        LinkId(self as u64)
    }

    pub fn behind(link: LinkId) -> Self {
        Self::ALL[link.0 as usize]
    }
}

pub type Log = History<Vec<u32>>;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Node {
    pub peer: Peer<Numbers>,
    pub disk: Shared<Log>,
    /// What the disk will hold once the write that is under way has landed.
    pub writing: Option<Shared<Log>>,
    pub wants_trimming: bool,
    pub unanswered: BTreeMap<Ticket, Request<u32>>,
    /// Whether it has had inputs since its last flush.
    pub needs_flush: bool,
    /// With whom it founds a cluster while it has none. An observer has nobody.
    founders: Vec<NodeId>,
}

impl Node {
    pub fn new(name: Name, founders: &[Name]) -> Self {
        let founders = if founders.contains(&name) { founders } else { &[] };
        let identity = Identity { node: name.id(), directory: Id(Uuid::nil()) };
        Self::start(identity, Shared::default(), founders.iter().map(|name| name.id()).collect())
    }

    pub fn identity(&self) -> Identity {
        self.peer.me().identity
    }

    pub fn is_founder(&self) -> bool {
        !self.founders.is_empty()
    }

    /// The write that is under way is lost.
    pub fn restarted(&self) -> Self {
        Self::start(self.identity(), self.disk.clone(), self.founders.clone())
    }

    pub fn wiped(&self) -> Self {
        let Identity { node, directory } = self.identity();
        let directory = Id(Uuid::from_u128(directory.0.as_u128() + 1));
        Self::start(Identity { node, directory }, Shared::default(), self.founders.clone())
    }

    pub fn step(&mut self, input: Input<Numbers>) {
        self.peer.step(input);
        self.needs_flush = true;
    }

    pub fn submit(&mut self, request: Request<u32>) {
        let ticket = Ticket(self.unanswered.last_key_value().map_or(0, |(last, _)| last.0 + 1));
        self.unanswered.insert(ticket, request.clone());
        self.step(Input::Submit(ticket, request));
    }

    pub fn land_write(&mut self) {
        self.disk = self.writing.take().expect("a write is under way");
    }

    pub fn flush(&mut self) -> Vec<Output<Numbers>> {
        self.needs_flush = false;
        self.peer.flush()
    }

    pub fn begin_write(&mut self, entries: Vec<Entry<Vec<u32>>>) {
        assert!(self.writing.is_none(), "there is one Store at a time");
        let mut log = Log::clone(&self.disk);
        if std::mem::take(&mut self.wants_trimming) {
            log = self.peer.trim().into_iter().collect();
        } else {
            entries.into_iter().for_each(|entry| log.replay(entry));
        }
        self.writing = Some(log.into());
    }

    fn start(identity: Identity, disk: Shared<Log>, founders: Vec<NodeId>) -> Self {
        let mut peer = Peer::new(Member { identity, address: None }, Log::clone(&disk));
        if peer.cluster_id().is_none() {
            peer.step(Input::MayFound(founders.clone(), identity.directory));
        }
        let unanswered = BTreeMap::new();
        let (writing, wants_trimming, needs_flush) = (None, false, true);
        Self { peer, disk, writing, wants_trimming, unanswered, needs_flush, founders }
    }
}
