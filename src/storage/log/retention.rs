//! Retention: deleting a log's oldest segments by age, by size, and when they lie below its start.

use std::rc::Rc;

use super::{Log, State, wall_clock};
use crate::config::CleanupPolicy;
use crate::record::Timestamp;
use crate::storage::StorageError;
use crate::storage::contents::Mark;

impl Log {
    /// Deletes what the topic's retention no longer covers. The store calls this every
    /// `log.retention.check.interval.ms`.
    pub async fn apply_retention(self: &Rc<Self>) -> Result<(), StorageError> {
        let now = wall_clock();
        if self.expired_count(now) == 0 {
            return Ok(());
        }
        let _chore = self.chore.lock().await;
        self.ensure_open()?;
        let mut count = self.expired_count(now);
        if count == self.state.borrow().contents.segments.len() {
            self.state.borrow_mut().contents.roll(now);
        }
        // The next segment's file is what will say where the log starts, so it must exist for good.
        if self.secure_segment(count).await.is_err() {
            self.ensure_open()?;
            count = count.saturating_sub(1);
        }
        // A producer outlives its records through the snapshot. But on a full disk, making room
        // matters more.
        if self.save_derived().await.is_err() {
            self.ensure_open()?;
        }
        self.delete_oldest(count).await
    }

    pub(in crate::storage) fn forget_idle_producers(&self) {
        let expiration = self.store.config.borrow().producer_expiration;
        self.state.borrow_mut().contents.producers.expire(wall_clock(), expiration);
    }

    fn expired_count(&self, now: Timestamp) -> usize {
        let config = self.config();
        let start = self.state.borrow().wanted_start.unwrap_or_default().max(self.start_offset());
        let deletes = config.cleanup_policy.contains(&CleanupPolicy::Delete);
        let settled = self.state.borrow().committed_below(self.settled_offset());
        let (stable, segments) = (self.stable_offset(), &self.state.borrow().contents.segments);
        let mut total_bytes = self.size_bytes();
        let deletable =
            segments.iter().take_while(|segment| segment.size_bytes > 0 && segment.end <= settled);
        let expired = deletable.take_while(|segment| {
            total_bytes -= segment.size_bytes;
            let is_too_old =
                config.retention.is_some_and(|limit| segment.newest_time() < now.before(limit));
            let is_too_much = config.retention_bytes.is_some_and(|limit| total_bytes >= limit);
            segment.end <= start || deletes && segment.end <= stable && (is_too_old || is_too_much)
        });
        expired.count()
    }

    /// Makes sure that the file of the segment at `index` exists, also after a power cut, and that
    /// all before it is synced.
    pub(super) async fn secure_segment(self: &Rc<Self>, index: usize) -> Result<(), StorageError> {
        let base = self.state.borrow().contents.segments[index].base;
        self.sync_in_segments(base).await?;
        let start = Mark { offset: base, segment: base, position: 0 };
        drop(self.judge(self.file_to_write(start).await)?);
        self.judge(self.sync_names(base).await)
    }

    async fn delete_oldest(&self, count: usize) -> Result<(), StorageError> {
        self.retire_from_journal(count).await?;
        let files = self.uncache(0..count);
        let bases: Vec<_> = {
            let State { contents, removing_from, .. } = &mut *self.state.borrow_mut();
            *removing_from = Some(contents.start());
            let bases = contents.segments.drain(..count).map(|segment| segment.base).collect();
            contents.epochs.forget_before(contents.start());
            bases
        };
        self.announce();

        self.change_files(&self.store.chores, files, move |disk, directory| {
            directory.remove_segments(disk, bases.clone())
        })
        .await?;
        self.state.borrow_mut().removing_from = None;
        self.announce();
        Ok(())
    }
}
