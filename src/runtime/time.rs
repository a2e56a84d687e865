//! The monotonic clock, and timers on it.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{Either, select};

use super::executor::{Core, with_core};

/// A moment on the monotonic clock, comparable across the cores of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant {
    pub(super) nanos: u64,
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self { nanos: self.nanos.saturating_add(nanos) }
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}

pub fn now() -> Instant {
    with_core(|core| core.host.now())
}

/// Like [`now`], but the clock is read only once a turn.
pub fn turn_time() -> Instant {
    with_core(|core| core.turn_time())
}

pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Unpin {
    sleep_until(now() + duration)
}

pub fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Unpin {
    Timer { core: with_core(Rc::clone), deadline, id: None }
}

/// The output of `future`, or `None` if the deadline comes first.
pub async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), sleep_until(deadline)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// One core's waiting timers, earliest first.
#[derive(Default)]
pub(super) struct Timers {
    waiting: BTreeMap<(Instant, u64), Waker>,
    last_id: u64,
}

impl Timers {
    pub fn next(&self) -> Option<Instant> {
        self.waiting.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub fn fire(&mut self, clock: impl FnOnce() -> Instant) {
        if self.waiting.is_empty() {
            return;
        }
        let now = clock();
        while let Some(timer) = self.waiting.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
    }
}

struct Timer {
    core: Rc<Core>,
    deadline: Instant,
    /// Set once the timer waits. It has fired when its entry is gone.
    id: Option<u64>,
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { core, deadline, id } = self.get_mut();
        let mut timers = core.timers.borrow_mut();
        match *id {
            Some(id) => match timers.waiting.get_mut(&(*deadline, id)) {
                Some(waker) => waker.clone_from(context.waker()),
                None => return Poll::Ready(()),
            },
            None => {
                timers.last_id += 1;
                let id = *id.insert(timers.last_id);
                timers.waiting.insert((*deadline, id), context.waker().clone());
            }
        }
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.core.timers.borrow_mut().waiting.remove(&(self.deadline, id));
        }
    }
}
