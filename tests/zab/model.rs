//! A stateright model of the [`World`]: from one start, all that can happen within some bounds.
//!
//! These reductions lose nothing:
//! - A crash and the restart are one step. A node that stays down is one that stays unlinked.
//! - Both ends of a link open in one step. A late end is like one whose messages are late.
//! - Only a peer that is current gets requests, since any other refuses them and stays as it was.
//! - Worlds that differ only in their [sights](Sight) are one.
//!
//! Every input is flushed by itself, which leaves out batches, and no log is wiped or trimmed after
//! the start. The walk has all three. [`Prompt`] says which orders of events are left out.

use std::time::Instant;

use ringwater::zab::Message;
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::audit::Sight;
use crate::world::{Event, World};

/// The numbers that the search submits begin here, above those of any start.
const FIRST_NUMBER: u32 = 100;

pub struct Search {
    pub start: World,
    pub prompt: Prompt,
    pub budget: Budget,
    /// Elections can spoil each other for ever, so the search stops this many epochs on.
    pub epochs: u32,
    /// What some path must reach, or the search has not tested what it was meant to.
    pub goals: &'static [Goal],
}

/// Which events happen as soon as they are due, in a fixed order, unless a stall is spent on them.
/// Faults and requests may still come between any two steps.
#[derive(Clone, Copy, Debug)]
pub enum Prompt {
    /// No order is left out.
    Nothing,
    /// It leaves out the orders in which a notice waits at the head of its link.
    Notices,
    /// It leaves out the orders that take more stalls than there are, and so affords more faults.
    Everything,
}

/// How many of each one path may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Budget {
    pub crashes: u8,
    /// Of a sound link. Those that crashes and peers close are free.
    pub cuts: u8,
    pub requests: u8,
    /// One holds up a disk, one way of a link, its loss or its making, for any length of time.
    pub stalls: u8,
}

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    Commit,
    SecondLeader,
    ThirdLeader,
    Diff,
    Trunc,
    Snap,
    Inheritance,
    VotersChanged,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Situation {
    world: World,
    left: Budget,
    stalled: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Let(Event),
    Stall(Event),
    /// A fault or a request, out of the budget.
    Cause(Event),
}

impl Search {
    /// Panics with the path to a broken invariant, or with a goal that is never reached.
    pub fn run(self) {
        let (Self { prompt, budget, epochs, .. }, began) = (&self, Instant::now());
        let title = format!("prompt {prompt:?}, {budget:?}, {epochs} epochs");
        let checker = self.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
        let (states, steps) = (checker.unique_state_count(), checker.state_count());
        println!("{title}: {states} states, {steps} steps, {:.1?}", began.elapsed());

        for property in ["safety", "progress"] {
            if let Some(path) = checker.discovery(property) {
                let broken = path.last_state().world.audit.broken.unwrap_or(property);
                panic!("{title}: {broken:?} after {:?}", path.into_actions());
            }
        }
        checker.assert_properties();
    }

    fn is_prompt(&self, world: &World, event: Event) -> bool {
        match (self.prompt, event) {
            (Prompt::Everything, _) => true,
            (Prompt::Notices, Event::Deliver { from, to }) => {
                matches!(world.in_flight(from, to).next(), Some(Message::Notice(_)))
            }
            _ => false,
        }
    }

    fn causes(&self, Situation { world, left, .. }: &Situation) -> Vec<Event> {
        let mut causes = Vec::new();
        if left.crashes > 0 {
            causes.extend(world.names().map(Event::Crash));
            let writers = world.names().filter(|&name| world.node(name).writing.is_some());
            causes.extend(writers.map(Event::CrashAfterWrite));
        }
        if left.cuts > 0 {
            let sound = world.ends().filter(|&(by, other)| world.has_end(other, by));
            causes.extend(sound.map(|(by, other)| Event::Lose { by, other }));
        }
        if left.requests > 0 {
            let number = FIRST_NUMBER + u32::from(self.budget.requests - left.requests);
            let current = world.names().filter(|&name| world.peer(name).is_current());
            causes.extend(current.map(|name| Event::Submit(name, number)));
        }
        causes
    }
}

impl Model for Search {
    type State = Situation;
    type Action = Action;

    fn init_states(&self) -> Vec<Situation> {
        let mut world = self.start.clone();
        world.audit.sights = Default::default();
        vec![Situation { world, left: self.budget, stalled: Vec::new() }]
    }

    fn actions(&self, situation: &Situation, actions: &mut Vec<Action>) {
        let Situation { world, left, stalled } = situation;
        if world.audit.broken.is_some() {
            return;
        }
        let is_next = |event: &Event| self.is_prompt(world, *event) && !stalled.contains(event);
        match world.due().find(is_next) {
            Some(next) => {
                actions.push(Action::Let(next));
                actions.extend((left.stalls > 0).then_some(Action::Stall(next)));
                actions.extend(stalled.iter().copied().map(Action::Let));
            }
            None => actions.extend(world.due().map(Action::Let)),
        }
        actions.extend(self.causes(situation).into_iter().map(Action::Cause));
    }

    fn next_state(&self, situation: &Situation, action: Action) -> Option<Situation> {
        let Situation { mut world, mut left, mut stalled } = situation.clone();
        match action {
            Action::Let(event) => {
                stalled.retain(|other| *other != event);
                world.apply(event);
            }
            Action::Stall(event) => {
                left.stalls -= 1;
                stalled.push(event);
            }
            Action::Cause(event) => {
                match event {
                    Event::Crash(_) | Event::CrashAfterWrite(_) => left.crashes -= 1,
                    Event::Lose { .. } => left.cuts -= 1,
                    _ => left.requests -= 1,
                }
                world.apply(event);
            }
        }
        stalled.retain(|&event| world.due().any(|due| due == event));
        Some(Situation { world, left, stalled })
    }

    fn within_boundary(&self, situation: &Situation) -> bool {
        last_epoch(&situation.world) <= last_epoch(&self.start) + self.epochs
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let invariants = [
            Property::<Self>::always("safety", |_, now| now.world.audit.broken.is_none()),
            Property::<Self>::always("progress", |_, now| {
                now.world.due().next().is_some() || now.world.is_in_order()
            }),
        ];
        invariants.into_iter().chain(self.goals.iter().map(|goal| goal.property())).collect()
    }
}

impl Goal {
    fn property(self) -> Property<Search> {
        let sometimes = Property::<Search>::sometimes;
        match self {
            Self::Commit => sometimes("a commit", |_, now| now.saw(Sight::Confirmed(FIRST_NUMBER))),
            Self::SecondLeader => sometimes("a second leader", |_, now| now.leader_count() >= 2),
            Self::ThirdLeader => sometimes("a third leader", |_, now| now.leader_count() >= 3),
            Self::Diff => sometimes("DIFF", |_, now| now.saw(Sight::Diff)),
            Self::Trunc => sometimes("TRUNC", |_, now| now.saw(Sight::Trunc)),
            Self::Snap => sometimes("SNAP", |_, now| now.saw(Sight::Snap)),
            Self::Inheritance => sometimes("an inheritance", |_, now| now.saw(Sight::Inheritance)),
            Self::VotersChanged => sometimes("new voters", |_, now| now.saw(Sight::VotersChanged)),
        }
    }
}

impl Situation {
    fn saw(&self, sight: Sight) -> bool {
        self.world.audit.has_seen(sight)
    }

    fn leader_count(&self) -> usize {
        self.world.audit.witness.leader_count()
    }
}

fn last_epoch(world: &World) -> u32 {
    world.names().map(|name| world.peer(name).history().mark().accepted.0).fold(0, u32::max)
}
