//! Taking records back. The log is closed, its files are cut, and a recovery opens its successor,
//! so all that is derived from the records is built by the code that every start runs.

use std::rc::Rc;
use std::sync::Arc;

use super::files::OnDisk;
use super::{Log, RETRY_AFTER_SHORTAGE};
use crate::config::TopicConfig;
use crate::record::Offset;
use crate::runtime;
use crate::storage::contents::Mark;
use crate::storage::cut::{self, Cut};
use crate::storage::layout::RecoveryPoint;
use crate::storage::store::Shared;
use crate::storage::{PartitionId, StorageError};

impl Log {
    /// Stands for a directory that could not be opened.
    pub(in crate::storage) fn broken(
        store: &Rc<Shared>,
        id: PartitionId,
        config: Arc<TopicConfig>,
        cause: StorageError,
    ) -> Rc<Self> {
        let log = Self::new(store, id, config, None);
        store.logs.borrow_mut().remove(&log.key);
        log.state.borrow_mut().on_disk = OnDisk::Begun;
        log.state.borrow_mut().closed = Some(cause);
        log
    }

    /// Durably drops the batch that holds `offset`, and all after it. This log is closed, and the
    /// one that is returned takes its place. That has [ended](Self::ended) if it cannot be opened.
    ///
    /// An offset below [`Self::sparse_end`] is out of range: what the dropped records replaced is gone.
    pub async fn truncate(self: &Rc<Self>, offset: Offset) -> Result<Rc<Self>, StorageError> {
        self.sync_all_in_segments().await?;
        if offset >= self.end_offset() {
            return Ok(self.clone());
        }
        let pinned = self.pin(offset).await;
        let segment = self.with_segment(offset, |segment| segment.base)?;
        let file = self.file_to_read(segment).await?;
        let (position, offset) = self.locate(&file, offset).await?.start();
        // A pass may be saving how far it goes. None gets any further once the log is closed.
        drop((self.chore.lock().await, pinned));
        if offset < self.sparse_end() {
            return Err(StorageError::OutOfRange {
                offset,
                start: self.sparse_end(),
                end: self.end_offset(),
            });
        }
        let was_shown = offset < self.state.borrow().committed_below(self.end_offset());
        self.reopen(offset, Cut::At { end: Mark { offset, segment, position }, was_shown }).await
    }

    /// Like [`Self::truncate`], but it drops every record, and goes on from `start`.
    pub async fn restart_at(self: &Rc<Self>, start: Offset) -> Result<Rc<Self>, StorageError> {
        self.sync_all_in_segments().await?;
        self.reopen(start, Cut::All { start }).await
    }

    /// Like [`Self::restart_at`] offset 0, for a log that is damaged. Its segments stay under other
    /// names until [`Self::discard_damaged_files`].
    pub async fn set_aside(self: &Rc<Self>) -> Result<Rc<Self>, StorageError> {
        self.reopen(Offset(0), Cut::Aside).await
    }

    /// Whether it could not be opened, only for want of space or descriptors.
    pub fn awaits_room(&self) -> bool {
        matches!(&self.state.borrow().closed, Some(StorageError::File(error)) if error.is_shortage())
    }

    /// The successor of a log that has ended, unless that [awaits room](Self::awaits_room).
    pub async fn recover_again(&self) -> Option<Rc<Self>> {
        let config = self.config().clone();
        Some(self.store.recover_or_break_log(self.id.clone(), config).await)
            .filter(|it| !it.awaits_room())
    }

    /// Whether it has been set aside, or has had a torn tail cut, since those were last discarded.
    pub fn has_damaged_files(&self) -> bool {
        self.state.borrow().has_damaged_files
    }

    pub async fn discard_damaged_files(&self) -> Result<(), StorageError> {
        self.state.borrow_mut().has_damaged_files = false;
        let _chore = self.chore.lock().await;
        self.ensure_open()?;
        self.change_files(&self.store.chores, Vec::new(), cut::discard_damaged).await
    }

    /// A closed log lets the journal drop its entries, so what is to stay must not need them.
    async fn sync_all_in_segments(self: &Rc<Self>) -> Result<(), StorageError> {
        self.ensure_open()?;
        self.flush().await?;
        self.sync_in_segments(self.written_offset()).await
    }

    async fn reopen(self: &Rc<Self>, end: Offset, cut: Cut) -> Result<Rc<Self>, StorageError> {
        let committed = self.committed_offset().min(end);
        let point = RecoveryPoint { topic_id: self.id.topic_id, synced: end, committed };
        let _chore = self.close().await?;
        self.wait_while_held().await;
        // Retention may have been under way.
        let is_gone =
            matches!(cut, Cut::At { end, .. } if end.segment < self.stored_start_offset());
        let cut = if is_gone { Cut::All { start: end } } else { cut };
        let count = self.state.borrow().contents.segments.len();
        self.retire_from_journal(count).await?;
        // Writes may be waiting for it, so it does not queue behind chores.
        self.change_files(&self.store.syncs, self.uncache(0..count), move |disk, directory| {
            cut.carry_out(disk, directory, point)
        })
        .await?;
        self.store.logs.borrow_mut().remove(&self.key);
        loop {
            match self.recover_again().await {
                Some(successor) => return Ok(successor),
                None => runtime::sleep(RETRY_AFTER_SHORTAGE).await,
            }
        }
    }
}
