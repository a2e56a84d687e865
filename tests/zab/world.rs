//! Some nodes and the links between them. Nothing happens but by an [`Event`], and all is audited.
//!
//! Two nodes have one link at most. Each end closes by itself, and the two link again only once
//! both have. A node that crashes starts again at once, but has no links: to the others it is down
//! for as long as that lasts.

use std::collections::{BTreeMap, VecDeque};

use ringwater::zab::{Identity, Input, Message, Output, Peer, Request, VoterChange};

use crate::audit::Audit;
use crate::node::{Name, Node};
use crate::numbers::Numbers;
use crate::shared::Shared;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Deliver {
        from: Name,
        to: Name,
    },
    /// The write that is under way lands, and the peer is told.
    Store(Name),
    /// `by` finds that its link is gone, and with it all that was on its way there.
    Lose {
        by: Name,
        other: Name,
    },
    Link(Name, Name),

    Submit(Name, u32),
    ChangeVoters(Name, VoterChange),
    /// The node's next write replaces its log.
    Trim(Name),
    /// The write that is under way is lost.
    Crash(Name),
    /// The write that is under way lands, but the peer never hears of it.
    CrashAfterWrite(Name),
    Wipe(Name),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    nodes: Vec<Shared<Node>>,
    /// The open ends of links, by who holds each and where it leads.
    ends: BTreeMap<(Name, Name), Shared<End>>,
    pub audit: Shared<Audit>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct End {
    /// Who was there when the link was made.
    other: Identity,
    incoming: VecDeque<Message<Numbers>>,
}

impl World {
    /// Empty nodes without links. The voters come first, and will found a cluster.
    pub fn new(voters: usize, observers: usize) -> Self {
        let names = &Name::ALL[..voters + observers];
        let nodes = names.iter().map(|&name| Node::new(name, &names[..voters]).into()).collect();
        let mut world = Self { nodes, ends: BTreeMap::new(), audit: Shared::default() };
        world.flush();
        world
    }

    pub fn names(&self) -> impl Iterator<Item = Name> + use<> {
        Name::ALL.into_iter().take(self.nodes.len())
    }

    pub fn node(&self, name: Name) -> &Node {
        &self.nodes[name as usize]
    }

    pub fn peer(&self, name: Name) -> &Peer<Numbers> {
        &self.node(name).peer
    }

    pub fn has_end(&self, by: Name, other: Name) -> bool {
        self.ends.contains_key(&(by, other))
    }

    pub fn ends(&self) -> impl Iterator<Item = (Name, Name)> {
        self.ends.keys().copied()
    }

    pub fn in_flight(&self, from: Name, to: Name) -> impl Iterator<Item = &Message<Numbers>> {
        self.ends.get(&(to, from)).into_iter().flat_map(|end| &end.incoming)
    }

    /// All that will happen sooner or later if there are no more faults or requests.
    pub fn due(&self) -> impl Iterator<Item = Event> {
        let filled = self.ends.iter().filter(|(_, end)| !end.incoming.is_empty());
        let writers = self.names().filter(|&name| self.node(name).writing.is_some());
        let orphans = self.ends().filter(|&(by, other)| !self.has_end(other, by));
        let pairs = self.names().flat_map(|one| self.names().map(move |other| (one, other)));
        let apart = pairs.filter(|&(a, b)| a < b && !self.has_end(a, b) && !self.has_end(b, a));
        (filled.map(|(&(to, from), _)| Event::Deliver { from, to }))
            .chain(writers.map(Event::Store))
            .chain(orphans.map(|(by, other)| Event::Lose { by, other }))
            .chain(apart.map(|(one, other)| Event::Link(one, other)))
    }

    /// What must hold once nothing is due: everybody is up to date with one leader, whose voters are
    /// settled and all here, and no request still waits.
    pub fn is_in_order(&self) -> bool {
        let leader = self.nodes[0].peer.leader();
        let is_here = |identity| self.nodes.iter().any(|node| node.identity() == identity);
        let is_in_order = |Node { peer, disk, unanswered, .. }: &Node| {
            let voters = peer.history().membership().filter(|voters| voters.outgoing.is_none());
            peer.leader() == leader
                && peer.committed() == disk.last()
                && disk.length_at(disk.last()) == Some(self.audit.witness.length() as u64)
                && voters.is_some_and(|voters| voters.members().all(|one| is_here(one.identity)))
                && unanswered.is_empty()
        };
        leader.is_some() && self.nodes.iter().all(|node| is_in_order(node))
    }

    pub fn apply(&mut self, event: Event) {
        self.step(event);
        self.flush();
    }

    /// Several steps before one [`Self::flush`] make a batch.
    pub fn step(&mut self, event: Event) {
        match event {
            Event::Deliver { from, to } => self.deliver(from, to),
            Event::Store(name) => {
                self.node_mut(name).land_write();
                self.node_mut(name).step(Input::Stored);
            }
            Event::Lose { by, other } => {
                self.ends.remove(&(by, other)).expect("the end is open");
                self.node_mut(by).step(Input::Lost(other.link()));
            }
            Event::Link(one, other) => {
                // What is still to be output for the last link must not reach the one with its id.
                self.flush();
                self.open_end(one, other);
                self.open_end(other, one);
            }
            Event::Submit(name, number) => self.node_mut(name).submit(Request::Decide(number)),
            Event::ChangeVoters(name, change) => {
                self.node_mut(name).submit(Request::ChangeVoters(change));
            }
            Event::Trim(name) => self.node_mut(name).wants_trimming = true,
            Event::Crash(name) => self.replace(name, self.node(name).restarted()),
            Event::CrashAfterWrite(name) => {
                self.node_mut(name).land_write();
                self.step(Event::Crash(name));
            }
            Event::Wipe(name) => self.replace(name, self.node(name).wiped()),
        }
    }

    pub fn flush(&mut self) {
        for name in self.names() {
            if self.node(name).needs_flush {
                let outputs = self.node_mut(name).flush();
                self.audit.flushed(&self.nodes[name as usize].peer);
                outputs.into_iter().for_each(|output| self.carry_out(name, output));
            }
        }
    }

    fn carry_out(&mut self, name: Name, output: Output<Numbers>) {
        let node = &mut self.nodes[name as usize];
        match output {
            Output::Send(link, message) => {
                if let Some(end) = self.ends.get(&(name, Name::behind(link))) {
                    self.audit.sent(&node.peer, end.other, &message);
                }
                if let Some(end) = self.ends.get_mut(&(Name::behind(link), name)) {
                    end.incoming.push_back(message);
                }
            }
            Output::Close(link) => drop(self.ends.remove(&(name, Name::behind(link)))),
            Output::Store(entries) => node.begin_write(entries),
            Output::Answer(ticket, response) => {
                let request = node.unanswered.remove(&ticket).expect("a request has one answer");
                if let Some(response) = response {
                    self.audit.answered(&node.peer, request, response);
                }
            }
            Output::Violation(_, what) => self.audit.require(false, what),
        }
    }

    fn deliver(&mut self, from: Name, to: Name) {
        let end = self.ends.get_mut(&(to, from)).expect("the end is open");
        let message = end.incoming.pop_front().expect("a message is on its way");
        if let Message::NewLeader { start, .. } = &message {
            self.audit.received(start);
        }
        self.node_mut(to).step(Input::Received(from.link(), message));
    }

    fn open_end(&mut self, by: Name, other: Name) {
        let member = self.peer(other).me().clone();
        let end = End { other: member.identity, incoming: VecDeque::new() };
        assert!(self.ends.insert((by, other), end.into()).is_none(), "they are linked already");
        self.node_mut(by).step(Input::Linked(other.link(), member));
    }

    fn replace(&mut self, name: Name, node: Node) {
        self.ends.retain(|&(by, _), _| by != name);
        self.nodes[name as usize] = node.into();
    }

    fn node_mut(&mut self, name: Name) -> &mut Node {
        &mut self.nodes[name as usize]
    }
}
