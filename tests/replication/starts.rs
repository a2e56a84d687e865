//! Worlds for searches to start from, each reached by a short story.

use crate::log::Acks;
use crate::metadata::Topic;
use crate::node::{A, B, C};
use crate::world::{Cause, Step, World};

/// No story takes nearly as many steps to come to rest.
const MAX_STEPS: usize = 10_000;

impl World {
    /// Takes every step that `is_held` lets through.
    pub fn settle_but(mut self, is_held: impl Fn(Step) -> bool) -> Self {
        for _ in 0..MAX_STEPS {
            assert_eq!(self.audit.breach, None);
            let Some(step) = self.due().find(|&step| !is_held(step)) else { return self };
            self.take(step);
        }
        panic!("it never comes to rest: {self:?}");
    }

    pub fn settle(self) -> Self {
        self.settle_but(|_| false)
    }

    pub fn then(mut self, cause: Cause) -> Self {
        assert!(self.allows(cause), "{cause:?} cannot happen");
        self.suffer(cause);
        self
    }
}

/// A leads, all are in sync, and the log is empty.
pub fn established(topic: Topic) -> World {
    World::new(topic).settle()
}

/// A and B have confirmed a record that C lacks. C is fenced, and about to come back.
pub fn lagging(topic: Topic) -> World {
    let world = established(topic).then(Cause::Suspect(C)).settle_but(keeps_fenced);
    world.then(Cause::Produce(A, Acks::All)).settle_but(keeps_fenced)
}

/// Like [`lagging`], but B is fenced too, and so is eligible. A has gone on with `acks=1`.
pub fn alone(topic: Topic) -> World {
    let world = lagging(topic).then(Cause::Suspect(B)).settle_but(keeps_fenced);
    world.then(Cause::Produce(A, Acks::Leader)).settle_but(keeps_fenced)
}

/// Like [`alone`], and then B has led alone and written another record at the same offset. A is
/// eligible.
pub fn diverged(topic: Topic) -> World {
    let mut world = alone(topic).then(Cause::Suspect(A));
    world.take(Step::Unfence(B));
    world.settle_but(keeps_fenced).then(Cause::Produce(B, Acks::Leader)).settle_but(keeps_fenced)
}

pub fn keeps_fenced(step: Step) -> bool {
    matches!(step, Step::Unfence(_))
}
