//! A stateright model of the [`World`]: from one start, all that can happen within a budget.
//!
//! Steps are taken in a fixed order, the quickest first, unless a stall is spent on one. That holds
//! it up for any length of time. Causes may come between any two steps. With [`ANY_ORDER`], no order
//! is left out, except that a tick waits until nothing else is due.

use std::time::Instant;

use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::audit::{Breach, Sight, Sights};
use crate::log::Acks;
use crate::world::{CAUSES, Cause, Step, World};

/// In place of a number of stalls.
pub const ANY_ORDER: u8 = u8::MAX;

/// A search that takes more steps than this fails, rather than take all the memory.
const MAX_STEPS: usize = 5_000_000;

/// A kind of [`Cause`]. A path has each at most as often as the budget lists it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spend {
    AcksAll,
    AcksOne,
    Retry,
    Kill,
    PowerCut,
    Blackout,
    Wipe,
    Damage,
    Suspect,
    /// A clean stop, or the election of the preferred replica.
    Leave,
    Break,
    Drop,
    Echo,
    Flush,
}

pub struct Search {
    pub start: World,
    pub budget: &'static [Spend],
    pub stalls: u8,
    /// What some path must reach, or the search has not tested what it was meant to.
    pub goals: &'static [Sight],
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Situation {
    world: World,
    /// One bit for each entry of the budget.
    spent: u16,
    stalls_left: u8,
    stalled: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Let(Step),
    Stall(Step),
    Cause(Cause),
}

impl Search {
    /// Panics with the path to a broken invariant, or with a goal that is never reached.
    pub fn run(self) {
        let (title, began) = (self.title(), Instant::now());
        let checker = self.check();
        let (states, steps) = (checker.unique_state_count(), checker.state_count());
        println!("{title}: {states} states, {steps} steps, {:.1?}", began.elapsed());

        for property in ["safety", "progress"] {
            if let Some(path) = checker.discovery(property) {
                let World { audit, control, .. } = path.last_state().world.clone();
                let (breach, state, path) = (audit.breach, control.metadata, path.into_actions());
                panic!("{title}: no {property} ({breach:?}) in {state:?} after {path:?}");
            }
        }
        assert!(steps < MAX_STEPS, "{title}: the search is too large");
        checker.assert_properties();
    }

    /// Prints the path to a breach, if there is one.
    pub fn first_breach(self) -> Option<Breach> {
        let title = self.title();
        let checker = self.check();
        let path = checker.discovery("safety")?;
        let (breach, states) = (path.last_state().world.audit.breach, checker.unique_state_count());
        println!("{title}: {breach:?} within {states} states, after {:?}", path.into_actions());
        breach
    }

    /// Breadth first, so that a path is short enough to read.
    fn check(self) -> impl Checker<Self> {
        let builder = self.checker().finish_when(HasDiscoveries::AnyFailures);
        builder.target_state_count(MAX_STEPS).spawn_bfs().join()
    }

    fn title(&self) -> String {
        let order = match self.stalls {
            ANY_ORDER => "any order".to_owned(),
            stalls => format!("{stalls} stalls"),
        };
        let flaw = self.start.flaw.map(|flaw| format!("{flaw:?}, ")).unwrap_or_default();
        format!("{flaw}{:?}, {:?}, {order}", self.start.topic, self.budget)
    }

    /// The bit of `spent` that pays for `cause`, or none at all if it is free.
    fn price(&self, situation: &Situation, cause: Cause) -> Option<u16> {
        let spend = match cause {
            Cause::Produce(_, Acks::All) => Spend::AcksAll,
            Cause::Produce(_, Acks::Leader) => Spend::AcksOne,
            Cause::Retry(_) => Spend::Retry,
            Cause::Kill(_) => Spend::Kill,
            Cause::PowerCut(_) => Spend::PowerCut,
            Cause::Blackout => Spend::Blackout,
            Cause::Wipe(_) => Spend::Wipe,
            Cause::Damage(_) => Spend::Damage,
            Cause::Suspect(_) => Spend::Suspect,
            Cause::Retire(_) | Cause::Prefer => Spend::Leave,
            Cause::Break(..) => Spend::Break,
            Cause::Drop(..) => Spend::Drop,
            Cause::Echo(_) => Spend::Echo,
            Cause::Flush(_) => Spend::Flush,
            Cause::Leap(name) => {
                let is_late = situation.stalled.contains(&Step::Learn(name));
                return (is_late || self.stalls == ANY_ORDER).then_some(0);
            }
        };
        let is_left = |&at: &usize| self.budget[at] == spend && situation.spent & 1 << at == 0;
        (0..self.budget.len()).find(is_left).map(|at| 1 << at)
    }
}

impl Model for Search {
    type State = Situation;
    type Action = Action;

    fn init_states(&self) -> Vec<Situation> {
        let mut world = self.start.clone();
        world.sights = Sights::default();
        vec![Situation { world, spent: 0, stalls_left: self.stalls, stalled: Vec::new() }]
    }

    fn actions(&self, situation: &Situation, actions: &mut Vec<Action>) {
        let Situation { world, stalls_left, stalled, .. } = situation;
        if world.audit.breach.is_some() {
            return;
        }
        if self.stalls == ANY_ORDER {
            actions.extend(world.due().filter(|it| !matches!(it, Step::Tick(_))).map(Action::Let));
            if actions.is_empty() {
                actions.extend(world.due().map(Action::Let));
            }
        } else if let Some(next) = world.due().find(|step| !stalled.contains(step)) {
            actions.push(Action::Let(next));
            actions.extend((*stalls_left > 0).then_some(Action::Stall(next)));
        }
        actions.extend(stalled.iter().copied().map(Action::Let));
        let may_come =
            |&cause: &Cause| self.price(situation, cause).is_some() && world.allows(cause);
        actions.extend(CAUSES.iter().copied().filter(may_come).map(Action::Cause));
    }

    fn next_state(&self, situation: &Situation, action: Action) -> Option<Situation> {
        let Situation { mut world, mut spent, mut stalls_left, mut stalled } = situation.clone();
        match action {
            Action::Let(step) => {
                stalled.retain(|other| *other != step);
                world.take(step);
            }
            Action::Stall(step) => {
                stalls_left -= 1;
                stalled.push(step);
            }
            Action::Cause(cause) => {
                spent |= self.price(situation, cause)?;
                world.suffer(cause);
                if let Cause::Echo(name) = cause
                    && !stalled.contains(&Step::Hear(name))
                {
                    stalled.push(Step::Hear(name));
                }
            }
        }
        stalled.retain(|&step| world.is_due(step));
        Some(Situation { world, spent, stalls_left, stalled })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let invariants = [
            Property::<Self>::always("safety", |_, now| now.world.audit.breach.is_none()),
            // Nothing makes up for a last append that a link has dropped.
            Property::<Self>::always("progress", |search, Situation { world, .. }| {
                world.flaw.is_some()
                    || search.budget.contains(&Spend::Drop)
                    || world.is_in_order()
                    || world.due().next().is_some()
            }),
        ];
        invariants.into_iter().chain(self.goals.iter().map(|&goal| sometimes(goal))).collect()
    }
}

fn sometimes(goal: Sight) -> Property<Search> {
    macro_rules! one_of {
        ($($sight:ident),*) => {
            match goal {
                $(Sight::$sight => Property::<Search>::sometimes(stringify!($sight), |_, now| {
                    now.world.sights.has(Sight::$sight)
                }),)*
            }
        };
    }
    one_of! {
        Confirmed, Cut, Quit, SetAside, Shrink, Rejoin, Handover, FromInSync, FromEligible,
        FromRestarted
    }
}
