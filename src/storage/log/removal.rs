//! Moving a log's start, and recording what else has been taken out of it.

use std::rc::Rc;

use super::{Log, RETRY_AFTER_SHORTAGE, State};
use crate::record::Offset;
use crate::runtime::{self, spawn, unblock};
use crate::storage::StorageError;
use crate::storage::removals::Removals;

impl Log {
    /// The first offset that has not been deleted.
    pub fn start_offset(&self) -> Offset {
        let State { contents, removals, .. } = &*self.state.borrow();
        contents.start().max(removals.start)
    }

    /// No power cut brings back a record below this.
    pub fn durable_start_offset(&self) -> Offset {
        let State { contents, removals, removing_from, .. } = &*self.state.borrow();
        removing_from.unwrap_or(contents.start()).max(removals.start)
    }

    /// Where the first segment starts. A copy of the log starts here, since no batch is cut in two.
    pub fn stored_start_offset(&self) -> Offset {
        self.state.borrow().contents.start()
    }

    /// Compaction may have left gaps below this.
    pub fn sparse_end(&self) -> Offset {
        self.state.borrow().removals.sparse_end
    }

    /// Compaction may have dropped tombstones below this, here or in the log that this is a copy of.
    pub fn purged_end(&self) -> Offset {
        self.state.borrow().removals.purged_end
    }

    /// For an empty log that is about to become a copy of one with this [`Self::purged_end`].
    pub async fn inherit_purged_end(&self, end: Offset) -> Result<(), StorageError> {
        if end == self.purged_end() {
            return Ok(());
        }
        self.save_removals(|removals| removals.purged_end = end).await
    }

    /// For an unfinished copy that goes on by itself. What it was copying is not what will follow.
    pub(super) fn disown_purges_beyond(self: &Rc<Self>, end: Offset) {
        if self.purged_end() > end {
            self.state.borrow_mut().removals.purged_end = end;
            let log = self.clone();
            spawn(async move { drop(log.save_removals(|_| ()).await) }).detach();
        }
    }

    /// Durably deletes the records below `start`, which must be committed. Their space is freed
    /// soon after, a segment at a time.
    pub async fn delete_before(self: &Rc<Self>, start: Offset) -> Result<(), StorageError> {
        self.flush().await?;
        let end = self.state.borrow().committed_below(self.written_offset());
        if start > end {
            return Err(StorageError::OutOfRange {
                offset: start,
                start: self.start_offset(),
                end,
            });
        }
        self.request_deletion(start);
        self.wait_until(|| self.durable_start_offset() >= start).await
    }

    /// Like [`Self::delete_before`], without waiting. `start` is committed and written.
    pub fn request_deletion(self: &Rc<Self>, start: Offset) {
        if start > self.start_offset() {
            let wanted = &mut self.state.borrow_mut().wanted_start;
            if wanted.replace(start.max(wanted.unwrap_or_default())).is_none() {
                spawn(self.clone().keep_deleting()).detach();
            }
        }
    }

    async fn keep_deleting(self: Rc<Self>) {
        let wanted = || self.state.borrow().wanted_start.filter(|&it| it > self.start_offset());
        while let Some(start) = wanted().filter(|_| self.ended().is_none()) {
            let saving = async {
                // The log must never come back from a power cut with its end below its start.
                self.sync_in_segments(start).await?;
                self.save_removals(|removals| removals.start = start).await
            };
            let outcome = saving.await;
            self.announce();
            // On a full disk, this is what makes the room to save.
            drop(self.apply_retention().await);
            if outcome.is_err() {
                runtime::sleep(RETRY_AFTER_SHORTAGE).await;
            }
        }
        self.state.borrow_mut().wanted_start = None;
    }

    /// The change shows only once it is durable.
    pub(super) async fn save_removals(
        &self,
        change: impl Fn(&mut Removals),
    ) -> Result<(), StorageError> {
        let _chore = self.chore.lock().await;
        self.ensure_open()?;
        let (mut changed, directory) =
            (self.state.borrow().removals.clone(), self.directory.clone());
        change(&mut changed);
        let _permit = self.store.syncs.acquire().await;
        self.judge(unblock(move |disk| changed.save(disk, &directory)).await)?;
        change(&mut self.state.borrow_mut().removals);
        Ok(())
    }
}
