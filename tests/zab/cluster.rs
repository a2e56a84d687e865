//! The verbs that stories are told in. Links are made only when a story says so, and all else that
//! is due happens in a fixed order, unless it is held. A broken invariant panics at once.

use std::ops::Deref;

use ringwater::zab::{Message, Notice, Stance};

use crate::audit::{Sight, Sights};
use crate::node::Name;
use crate::world::{Event, World};

/// Far more steps than any cluster needs to come to rest.
const PATIENCE: usize = 100_000;

#[derive(Clone)]
pub struct Cluster {
    pub world: World,
    held: Vec<Event>,
}

impl Deref for Cluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl From<World> for Cluster {
    fn from(world: World) -> Self {
        Self { world, held: Vec::new() }
    }
}

impl Cluster {
    /// A leads epoch 1, and everybody is up to date with it.
    pub fn formed(voters: usize, observers: usize) -> Self {
        let mut cluster = Self::from(World::new(voters, observers));
        cluster.heal();
        assert_eq!((cluster.leader_of(Name::A), cluster.epoch_of(Name::A)), (Some(Name::A), 1));
        cluster.forget_sights();
        cluster
    }

    pub fn apply(&mut self, event: Event) {
        self.world.apply(event);
        assert_eq!(self.audit.broken, None, "after {event:?}");
    }

    pub fn link(&mut self, one: Name, other: Name) {
        self.apply(Event::Link(one, other));
    }

    /// Links the two, and lets them do all that they can.
    pub fn join(&mut self, one: Name, other: Name) {
        self.link(one, other);
        self.settle();
    }

    /// Both ends notice at once, and what was on its way is lost.
    pub fn cut(&mut self, one: Name, other: Name) {
        for (by, other) in [(one, other), (other, one)] {
            if self.has_end(by, other) {
                self.apply(Event::Lose { by, other });
            }
        }
    }

    /// `by` loses the link, while `other` goes on believing in it.
    pub fn cut_unnoticed(&mut self, by: Name, other: Name) {
        self.apply(Event::Lose { by, other });
        self.hold(Event::Lose { by: other, other: by });
    }

    pub fn isolate(&mut self, name: Name) {
        self.names().for_each(|other| self.cut(name, other));
    }

    /// All that it had on its way, to its disk or to others, is lost.
    pub fn crash(&mut self, name: Name) {
        self.apply(Event::Crash(name));
        self.release(Event::Store(name));
        self.isolate(name);
    }

    pub fn wipe(&mut self, name: Name) {
        self.apply(Event::Wipe(name));
        self.isolate(name);
    }

    /// Submits the number, and lets it get as far as it can.
    pub fn submit(&mut self, name: Name, number: u32) {
        self.apply(Event::Submit(name, number));
        self.settle();
    }

    pub fn commit(&mut self, name: Name, number: u32) {
        self.submit(name, number);
        assert!(self.has_confirmed(number), "{name:?} has not confirmed {number}");
    }

    /// Commits two numbers, and trims away all before them.
    pub fn commit_and_trim(&mut self, leader: Name, numbers: [u32; 2]) {
        for number in numbers {
            self.apply(Event::Trim(leader));
            self.commit(leader, number);
        }
    }

    pub fn log_alone_and_crash(&mut self, leader: Name, number: u32) {
        self.apply(Event::Submit(leader, number));
        self.apply(Event::Store(leader));
        self.crash(leader);
    }

    pub fn hold(&mut self, event: Event) {
        self.held.push(event);
    }

    pub fn release(&mut self, event: Event) {
        self.held.retain(|held| *held != event);
    }

    /// Takes one step, if there is one to take.
    pub fn advance(&mut self) -> bool {
        let is_free =
            |event: &Event| !matches!(event, Event::Link(..)) && !self.held.contains(event);
        let next = self.due().find(is_free);
        next.map(|event| self.apply(event)).is_some()
    }

    pub fn run_until(&mut self, is_reached: impl Fn(&Self) -> bool) {
        while !is_reached(self) {
            assert!(self.advance(), "the cluster came to rest first");
        }
    }

    pub fn settle(&mut self) {
        assert!((0..PATIENCE).any(|_| !self.advance()), "the cluster never comes to rest");
    }

    /// Lets a vote be cast, and holds it on its way.
    pub fn delay_vote(&mut self, from: Name, to: Name) {
        let candidate = Some(self.node(to).identity());
        let is_vote = |message: &Message<_>| match message {
            Message::Notice(Notice { stance: Stance::Looking(ballot), .. }) => {
                ballot.vote == candidate
            }
            _ => false,
        };
        self.run_until(|cluster| cluster.in_flight(from, to).any(is_vote));
        self.hold(Event::Deliver { from, to });
    }

    /// Releases everything, links everybody, and requires progress.
    pub fn heal(&mut self) {
        self.held.clear();
        for _ in 0..PATIENCE {
            let Some(event) = self.due().next() else {
                return assert!(self.is_in_order(), "the cluster is stuck: {:#?}", self.world);
            };
            self.apply(event);
        }
        panic!("the cluster never comes to rest");
    }

    /// The cluster as it is after each step from here until it has settled.
    pub fn moments(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |cluster| {
            let mut next = cluster.clone();
            next.advance().then_some(next)
        })
    }

    pub fn leader_of(&self, name: Name) -> Option<Name> {
        self.peer(name).leader().map(|leader| Name::ALL[leader.identity.node.0 as usize])
    }

    /// Whose history its disk holds.
    pub fn epoch_of(&self, name: Name) -> u32 {
        self.node(name).disk.mark().current.0
    }

    pub fn state_of(&self, name: Name) -> &[u32] {
        &self.peer(name).state().0
    }

    pub fn has_confirmed(&self, number: u32) -> bool {
        self.audit.has_seen(Sight::Confirmed(number))
    }

    pub fn forget_sights(&mut self) {
        self.world.audit.sights = Sights::default();
    }
}
