//! First-in, first-out messages to a task on any core.
//!
//! A mailbox never refuses a message. Work is admitted against a budget where it enters the node,
//! and that budget is what bounds the queue.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::task::AtomicWaker;

/// The sending side. Messages to a mailbox that is gone are dropped.
pub struct Address<T> {
    queue: crossbeam_channel::Sender<T>,
    reader: Arc<AtomicWaker>,
}

pub struct Mailbox<T> {
    queue: crossbeam_channel::Receiver<T>,
    reader: Arc<AtomicWaker>,
}

pub fn mailbox<T>() -> (Address<T>, Mailbox<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let reader = Arc::new(AtomicWaker::new());
    (Address { queue: sender, reader: reader.clone() }, Mailbox { queue: receiver, reader })
}

impl<T> Address<T> {
    pub fn send(&self, message: T) {
        if self.queue.send(message).is_ok() {
            self.reader.wake();
        }
    }
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), reader: self.reader.clone() }
    }
}

impl<T> Mailbox<T> {
    /// The next message, however long that takes.
    pub async fn receive(&mut self) -> T {
        poll_fn(|context| {
            let message = self.try_receive().or_else(|| {
                self.reader.register(context.waker());
                self.try_receive()
            });
            message.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub fn try_receive(&mut self) -> Option<T> {
        self.queue.try_recv().ok()
    }
}
