//! Chooses which of a store's logs to compact, and holds that to the node's limits.

use std::rc::Rc;
use std::time::Duration;

use super::StorageError;
use super::store::Shared;
use crate::runtime::{self, timeout_at};

/// A pass takes its share of these, so that `log.cleaner.threads` can change while passes run.
pub(super) const PERMITS: u32 = 1 << 20;

/// What one pass may use.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub key_bytes: u64,
    pub step_bytes: usize,
    pub bytes_per_second: f64,
}

impl Shared {
    pub(super) async fn keep_compacting(self: Rc<Self>) {
        loop {
            let backoff = self.config.borrow().cleaner_backoff;
            let is_changed =
                self.changed.wait_until(|| self.config.borrow().cleaner_backoff != backoff);
            timeout_at(runtime::now() + backoff.max(Duration::from_millis(1)), is_changed).await;
            while self.compact_each_that_is_due().await {}
        }
    }

    /// One pass for each, the most urgent first. Returns whether that did anything.
    async fn compact_each_that_is_due(&self) -> bool {
        let mut due = Vec::new();
        self.for_each_log(async |log| {
            if self.cleaners() > 0 && log.config().is_compacted() {
                due.extend(log.urgency().await.map(|urgency| (urgency, log)));
            }
        })
        .await;
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut has_compacted = false;
        for (_, log) in due {
            let Some(permits) = PERMITS.checked_div(self.cleaners()) else { break };
            let _turn = self.data_dir.cleaners.acquire_many(permits).await;
            match log.compact_once().await {
                Ok(has_passed) => has_compacted |= has_passed,
                Err(StorageError::Closed) => {}
                Err(error) => log.put_compaction_off(&error),
            }
        }
        has_compacted
    }

    pub(super) fn allowance(&self) -> Allowance {
        let (config, cleaners) = (self.config.borrow(), self.cleaners().max(1));
        Allowance {
            key_bytes: config.cleaner_key_bytes / u64::from(cleaners),
            step_bytes: config.cleaner_step_bytes,
            bytes_per_second: config.cleaner_rate / f64::from(cleaners),
        }
    }

    /// How many passes the node may run at once.
    fn cleaners(&self) -> u32 {
        let config = self.config.borrow();
        if config.compacts { config.cleaners.min(self.share.count as u32) } else { 0 }
    }
}
