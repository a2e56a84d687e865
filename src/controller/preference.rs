//! Gives leaderships back to their preferred replicas, some time after the metadata has changed.

use std::cell::RefCell;
use std::time::Duration;

use super::{Command, Election, Handle, Image};
use crate::runtime::{self, Notify, timeout_at};

pub struct Preferences {
    /// `None` if leaders stay where they are.
    delay: Option<Duration>,
    /// The latest image, if we are the controller and have not looked at it yet.
    unseen: RefCell<Option<Image>>,
    changed: Notify,
}

impl Preferences {
    pub fn new(delay: Option<Duration>) -> Self {
        Self { delay, unseen: RefCell::default(), changed: Notify::default() }
    }

    /// `None` unless we are the controller.
    pub fn note(&self, image: Option<&Image>) {
        self.unseen.replace(
            image.filter(|image| self.delay.is_some() && image.brokers.len() > 1).cloned(),
        );
        self.changed.notify();
    }

    pub async fn keep_restoring(&self, controller: &Handle) {
        loop {
            let delay =
                self.changed.wait_for(|| self.unseen.borrow().as_ref().and(self.delay)).await;
            runtime::sleep(delay).await;
            let image = self.unseen.take().unwrap_or_default();
            let misplaced = image.partitions().filter(|(_, state)| {
                let preferred = state.replicas[0];
                state.leader != Some(preferred)
                    && state.in_sync.contains(&preferred)
                    && state.heir.is_none()
            });
            let commands: Vec<_> =
                misplaced.map(|(key, _)| Command::Elect(key, Election::Preferred)).collect();
            if !commands.is_empty() {
                tracing::info!(
                    "giving {} partitions back to their preferred leaders",
                    commands.len()
                );
                timeout_at(runtime::now() + delay, controller.submit(commands)).await;
            }
        }
    }
}
