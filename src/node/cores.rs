//! The cores that a node has started. Each runs until it fails or is told to end.

use std::pin::pin;

use futures_util::future::{Either, join_all, select};

use super::NodeError;
use crate::runtime::mailbox::{Address, Mailbox, mailbox};
use crate::runtime::{Task, oneshot, spawn, start_core};

pub struct Cores {
    /// A core ends when its sender is dropped.
    keep_alive: Vec<oneshot::Sender<()>>,
    ended: Vec<Task<()>>,
    reporter: Address<NodeError>,
    failures: Mailbox<NodeError>,
}

impl Default for Cores {
    fn default() -> Self {
        let (reporter, failures) = mailbox();
        Self { keep_alive: Vec::new(), ended: Vec::new(), reporter, failures }
    }
}

impl Cores {
    /// `main` returns only if it fails.
    pub fn start(
        &mut self,
        name: String,
        cpu: Option<usize>,
        main: impl AsyncFnOnce() -> NodeError + Send + 'static,
    ) {
        let (keep_alive, told_to_end) = oneshot::channel();
        let (inside, outside) = (self.reporter.clone(), self.reporter.clone());
        let ended = start_core(name, cpu, || async move {
            if let Either::Left((failure, _)) = select(pin!(main()), told_to_end).await {
                inside.send(failure);
            }
        });
        self.keep_alive.push(keep_alive);
        self.ended.push(spawn(async move {
            ended.await.unwrap_or_else(|error| outside.send(error.into()))
        }));
    }

    pub async fn failure(&mut self) -> NodeError {
        self.failures.receive().await
    }

    /// The output of `work`, unless a core fails first.
    pub async fn unless_failed<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, NodeError> {
        match select(pin!(self.failure()), pin!(work)).await {
            Either::Left((failure, _)) => Err(failure),
            Either::Right((output, _)) => Ok(output),
        }
    }

    /// Ends every core, and waits until they have let go of their files and sockets.
    pub async fn end(&mut self) {
        self.keep_alive.clear();
        join_all(self.ended.drain(..)).await;
    }
}
