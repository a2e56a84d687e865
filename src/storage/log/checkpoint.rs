//! Checkpoints, which bound how much a recovery has to read.

use std::rc::Rc;

use super::{Log, State};
use crate::record::Offset;
use crate::runtime::{Disk, FileError, Open, spawn, unblock};
use crate::storage::StorageError;
use crate::storage::aborts::{self, Aborted};
use crate::storage::epochs::Epochs;
use crate::storage::index::IndexUpdate;
use crate::storage::layout::{LOG, PartitionDir, SNAPSHOT};
use crate::storage::recovery::Recovered;

/// Reading less than this again at a restart costs less than saving what is derived from it.
const WORTH_SAVING_BYTES: u64 = 256 << 10;

/// A log that has been synced anyway saves once it has this much to save, which then costs little.
const SAVE_AFTER_SYNC_BYTES: u64 = 32 << 20;

/// What the last checkpoint left on the disk.
pub(super) struct Saved {
    /// The newest, and an older one to go back to if that is cut off.
    snapshots: Vec<Offset>,
    recovery_point: Offset,
    pub committed: Offset,
    epochs: Epochs,
    /// Appended since the snapshot.
    pub unsaved_bytes: u64,
}

impl Saved {
    pub fn new(recovered: &Recovered) -> Self {
        Self {
            snapshots: recovered.snapshots.clone(),
            recovery_point: recovered.synced.offset,
            committed: recovered.committed,
            epochs: Epochs::default(),
            unsaved_bytes: recovered.unsaved_bytes,
        }
    }
}

/// What is derived from the log below `end`, as far as the files lack it.
struct Derived {
    end: Offset,
    indexes: Vec<IndexUpdate>,
    aborts: Vec<(Offset, Vec<Aborted>)>,
    /// The segments that have been closed, and their sizes.
    closed: Vec<(Offset, u64)>,
    epochs: Option<Epochs>,
    producers: Vec<u8>,
    outdated_snapshots: Vec<Offset>,
}

impl Log {
    /// Syncs the segments, and durably records how far. If a segment has been closed, or there is
    /// enough to make it worthwhile, it also saves the indexes, epochs and producers.
    pub(in crate::storage) async fn checkpoint(self: &Rc<Self>) -> Result<(), StorageError> {
        let _chore = self.chore.lock().await;
        self.ensure_open()?;
        let (end, is_worth_saving) = {
            let State { contents, saved, .. } = &*self.state.borrow();
            let has_rolled = contents.has_unsaved_closed_segment();
            (contents.end().offset, has_rolled || saved.unsaved_bytes >= WORTH_SAVING_BYTES)
        };
        if is_worth_saving {
            self.save_derived().await?;
        }
        let is_recorded = {
            let state = self.state.borrow();
            state.saved.recovery_point >= end && state.saved.committed >= state.committed_below(end)
        };
        if is_recorded { Ok(()) } else { self.record_recovery_point(end).await }
    }

    /// If it fails, the store's next checkpoint tries again.
    pub(super) fn start_checkpoint(self: &Rc<Self>) {
        let log = self.clone();
        spawn(async move { drop(log.checkpoint().await) }).detach();
    }

    pub(super) fn checkpoint_if_cheap(self: &Rc<Self>) {
        if self.state.borrow().saved.unsaved_bytes >= SAVE_AFTER_SYNC_BYTES
            && self.chore.try_lock().is_ok()
        {
            self.start_checkpoint();
        }
    }

    async fn record_recovery_point(self: &Rc<Self>, end: Offset) -> Result<(), StorageError> {
        self.flush().await?;
        self.sync_in_segments(end).await?;
        let _permit = self.store.syncs.acquire().await;
        let point = self.recovery_point(self.state.borrow().syncer.synced);
        let directory = self.directory.clone();
        let recording = unblock(move |disk| {
            directory.set_recovery_point(disk, point)?;
            disk.open(&directory.recovery_point_file(), Open::Create)?.blocking_sync()
        });
        self.judge(recording.await)?;
        let saved = &mut self.state.borrow_mut().saved;
        (saved.recovery_point, saved.committed) = (end, point.committed);
        Ok(())
    }

    /// The caller holds the chore lock.
    pub(super) async fn save_derived(self: &Rc<Self>) -> Result<(), StorageError> {
        let derived = self.derived();
        let (end, epochs, saved_bytes) =
            (derived.end, derived.epochs.clone(), self.state.borrow().saved.unsaved_bytes);
        let updates: Vec<_> =
            derived.indexes.iter().map(|update| (update.base, update.counts)).collect();
        let abort_counts: Vec<_> =
            derived.aborts.iter().map(|(base, list)| (*base, list.len())).collect();
        let (closed_count, outdated) = (derived.closed.len(), derived.outdated_snapshots.clone());
        self.flush().await?;
        self.sync_in_segments(end).await?;

        let _permit = self.store.chores.acquire().await;
        let directory = self.directory.clone();
        self.judge(unblock(move |disk| derived.save(disk, &directory)).await)?;

        for (base, count) in abort_counts {
            self.with_segment(base, |segment| segment.saved_aborts = Some(count))?;
        }
        for (number, (base, counts)) in updates.into_iter().enumerate() {
            let index = self.with_segment(base, |segment| {
                segment.saved_entries = counts;
                segment
                    .index
                    .take_if(|_| number < closed_count)
                    .inspect(|_| segment.aborted = Vec::new())
            })?;
            if let Some(index) = index {
                let memory_bytes = index.memory_bytes();
                self.store.caches.borrow_mut().indexes.insert(
                    (self.key, base),
                    index.into(),
                    memory_bytes,
                );
            }
        }
        let saved = &mut self.state.borrow_mut().saved;
        saved.snapshots.retain(|snapshot| *snapshot != end && !outdated.contains(snapshot));
        saved.snapshots.push(end);
        saved.recovery_point = end;
        saved.unsaved_bytes -= saved_bytes;
        if let Some(epochs) = epochs {
            saved.epochs = epochs;
        }
        Ok(())
    }

    fn derived(&self) -> Derived {
        let state @ State { contents, saved, .. } = &*self.state.borrow();
        let end = contents.end().offset;
        let snapshots = || saved.snapshots.iter().copied();
        let fallback = snapshots()
            .chain([end])
            .rfind(|&at| at <= state.committed_below(end))
            .or(snapshots().next());
        let unsaved = || {
            contents.segments.iter().filter_map(|segment| Some((segment, segment.index.as_ref()?)))
        };
        let closed = unsaved()
            .map(|(segment, _)| segment)
            .filter(|segment| segment.base != contents.active().base);
        Derived {
            end,
            indexes: unsaved()
                .map(|(segment, index)| index.update_since(segment.saved_entries))
                .collect(),
            aborts: unsaved()
                .filter(|(segment, _)| segment.saved_aborts != Some(segment.aborted.len()))
                .map(|(segment, _)| (segment.base, segment.aborted.clone()))
                .collect(),
            closed: closed.map(|segment| (segment.base, segment.size_bytes)).collect(),
            epochs: (contents.epochs != saved.epochs).then(|| contents.epochs.clone()),
            producers: contents.producers.encode(),
            outdated_snapshots: snapshots()
                .filter(|&at| at != end && Some(at) != fallback)
                .collect(),
        }
    }
}

impl Derived {
    /// The snapshot goes last: it is what tells a recovery that the rest can be trusted.
    fn save(self, disk: &Disk, directory: &PartitionDir) -> Result<(), FileError> {
        for (base, size_bytes) in self.closed {
            // Gives back the space that was set aside beyond the end.
            disk.open(&directory.file(base, LOG), Open::Existing)?.blocking_truncate(size_bytes)?;
        }
        self.indexes.into_iter().try_for_each(|update| update.save(disk, directory))?;
        self.aborts
            .iter()
            .try_for_each(|(base, list)| aborts::save(disk, directory, *base, list))?;
        if let Some(epochs) = self.epochs {
            disk.replace(&directory.epochs_file(), epochs.encode())?;
        }
        disk.replace(&directory.file(self.end, SNAPSHOT), self.producers)?;
        let mut outdated = self.outdated_snapshots.into_iter();
        outdated.try_for_each(|snapshot| disk.remove_file(&directory.file(snapshot, SNAPSHOT)))
    }
}
