//! Waiting, on one core, for something to become true.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// Wakes the tasks that wait on some state, which its owner changes before calling `notify`.
#[derive(Default)]
pub struct Notify {
    waiters: RefCell<Vec<Waker>>,
}

impl Notify {
    pub fn notify(&self) {
        self.waiters.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// The first value that `check` gives, asking now and after every `notify`.
    pub async fn wait_for<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| {
            check().map_or_else(
                || {
                    self.enlist(context.waker());
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await
    }

    pub async fn wait_until(&self, mut holds: impl FnMut() -> bool) {
        self.wait_for(|| holds().then_some(())).await;
    }

    /// A task that waits on several things is polled for each. Looking at the last few entries
    /// catches nearly all repeats, and the rest are swept out whenever the list would grow.
    fn enlist(&self, waker: &Waker) {
        let mut waiters = self.waiters.borrow_mut();
        if waiters.iter().rev().take(4).any(|waiter| waiter.data() == waker.data()) {
            return;
        }
        if waiters.len() == waiters.capacity() && waiters.len() >= 64 {
            let mut seen = rustc_hash::FxHashSet::default();
            waiters.retain(|waiter| seen.insert(waiter.data()));
            waiters.reserve(seen.len());
        }
        waiters.push(waker.clone());
    }
}
