//! The random choices of one sequence.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::protocol::Request;

#[derive(Clone)]
pub struct Dice(Rc<RefCell<fastrand::Rng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(fastrand::Rng::with_seed(seed).into()))
    }

    pub fn roll(&self, range: RangeInclusive<i32>) -> i32 {
        self.0.borrow_mut().i32(range)
    }

    pub fn one_in(&self, count: i32) -> bool {
        self.roll(1..=count) == 1
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.0.borrow_mut().usize(..choices.len())].clone()
    }

    /// `right`, but now and then one of the `wrong`.
    pub fn mostly<T: Clone>(&self, right: T, wrong: &[T]) -> T {
        if self.one_in(16) { self.pick(wrong) } else { right }
    }

    /// About half of them, in their order.
    pub fn some<T>(&self, choices: impl IntoIterator<Item = T>) -> Vec<T> {
        choices.into_iter().filter(|_| self.one_in(2)).collect()
    }

    /// Any version that there is, and the latest more often.
    pub fn version<R: Request>(&self) -> i16 {
        let any = self.roll(R::VERSIONS.min.into()..=R::VERSIONS.max.into()) as i16;
        self.pick(&[any, any, R::VERSIONS.max])
    }
}
