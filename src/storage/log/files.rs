//! Making, opening and naming a log's files. None exists before the first append.

use std::ops::{Deref, Range};
use std::rc::Rc;

use super::Log;
use crate::record::Offset;
use crate::runtime::{
    Disk, File, FileError, MutexGuard, Open, Semaphore, SemaphorePermit, unblock,
};
use crate::storage::StorageError;
use crate::storage::contents::Mark;
use crate::storage::layout::{LOG, PartitionDir, Unsynced};
use crate::storage::recovery::Recovered;

/// How much of the directory exists, and how much of it would survive a power cut.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OnDisk {
    Nothing,
    /// An attempt to make it failed, perhaps halfway.
    Begun,
    Made,
    /// The directory and its topic id are durable, and so are the names of segments up to this.
    Named(Option<Offset>),
}

impl OnDisk {
    pub fn new(recovered: Option<&Recovered>) -> Self {
        match recovered {
            None => Self::Nothing,
            Some(recovered) if recovered.synced.offset > recovered.contents.start() => {
                Self::Named(None)
            }
            Some(_) => Self::Made,
        }
    }

    pub fn unsynced_up_to(self, base: Offset) -> Unsynced {
        match self {
            Self::Named(Some(named)) if named >= base => Unsynced::Nothing,
            Self::Named(_) => Unsynced::Segments,
            _ => Unsynced::Directory,
        }
    }

    pub fn mark_named(&mut self, base: Offset) {
        *self = Self::Named(Some(base)).max(*self);
    }
}

/// A segment's file. One that had to be opened counts against a limit for as long as it is held.
pub(super) struct Borrowed<'a> {
    file: File,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Deref for Borrowed<'_> {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Log {
    /// Deletes the log and its directory. Appends that are not yet written are dropped.
    pub async fn delete(self: &Rc<Self>) -> Result<(), StorageError> {
        let _chore = self.close().await?;
        if self.state.borrow().on_disk != OnDisk::Nothing {
            let count = self.state.borrow().contents.segments.len();
            self.retire_from_journal(count).await?;
            let id = self.id.clone();
            self.change_files(
                &self.store.chores,
                self.uncache(0..count),
                move |disk, directory| directory.remove(disk, &id),
            )
            .await?;
        }
        self.store.logs.borrow_mut().remove(&self.key);
        Ok(())
    }

    /// Ends all work on the log, and returns once nothing touches its files any more.
    pub(super) async fn close(&self) -> Result<MutexGuard<'_, ()>, StorageError> {
        self.store.ended().map_or(Ok(()), Err)?;
        if let Some(closed @ StorageError::Closed) =
            self.state.borrow_mut().closed.replace(StorageError::Closed)
        {
            return Err(closed);
        }
        self.announce();
        let chore = self.chore.lock().await;
        let is_idle = || !self.state.borrow().writer.running && !self.state.borrow().syncer.running;
        self.progress.wait_until(is_idle).await;
        Ok(chore)
    }

    /// Closes `files` on the pool, since the last close of a deleted file is slow, and runs `remove`.
    /// It takes one of `permits` for that.
    pub(super) async fn change_files(
        &self,
        permits: &Semaphore,
        mut files: Vec<File>,
        remove: impl Fn(&Disk, &PartitionDir) -> Result<(), FileError> + Clone + Send + 'static,
    ) -> Result<(), StorageError> {
        let attempt = async || {
            let (files, directory, remove) =
                (std::mem::take(&mut files), self.directory.clone(), remove.clone());
            let _permit = permits.acquire().await;
            let removal = unblock(move |disk| {
                drop(files);
                remove(disk, &directory)
            });
            removal.await
        };
        self.store.insist(attempt).await
    }

    /// Waits until no replay can bring back bytes of the oldest `count` segments.
    pub(super) async fn retire_from_journal(&self, count: usize) -> Result<(), StorageError> {
        let ticket = self
            .state
            .borrow()
            .contents
            .segments
            .range(..count)
            .map(|segment| segment.journal_ticket)
            .max();
        if self.store.journal.retire(ticket.unwrap_or_default()).await {
            Ok(())
        } else {
            Err(self.store.ended().unwrap_or(StorageError::Closed))
        }
    }

    /// Takes some segments, counted from the oldest, out of the caches.
    pub(super) fn uncache(&self, segments: Range<usize>) -> Vec<File> {
        let (state, mut caches) = (self.state.borrow(), self.store.caches.borrow_mut());
        let keys = state.contents.segments.range(segments).map(|segment| (self.key, segment.base));
        let remove = |key| {
            caches.indexes.remove(key);
            caches.aborts.remove(key);
            caches.files.remove(key)
        };
        keys.filter_map(remove).collect()
    }

    pub(super) async fn file(&self, base: Offset) -> Result<Borrowed<'_>, FileError> {
        self.open(base, Open::Existing).await
    }

    /// If the log was deleted meanwhile, the file at that path may be a later topic's.
    pub(super) async fn file_to_read(&self, base: Offset) -> Result<File, StorageError> {
        let file = self.file(base).await?.clone();
        self.ensure_open().map(|()| file)
    }

    /// Makes the segment's file, and the directory, if `start` is their beginning.
    pub(super) async fn file_to_write(&self, start: Mark) -> Result<Borrowed<'_>, FileError> {
        if start.position > 0 {
            return self.file(start.segment).await;
        }
        // If a power cut kept this file and took the first, that would look like retention.
        if self.state.borrow().on_disk == OnDisk::Made && start.segment > self.stored_start_offset()
        {
            Box::pin(self.sync_names(self.stored_start_offset())).await?;
        }
        self.open(start.segment, Open::Create).await
    }

    async fn open(&self, base: Offset, how: Open) -> Result<Borrowed<'_>, FileError> {
        let cached = self.store.caches.borrow_mut().files.get((self.key, base));
        match cached {
            Some(file) => Ok(Borrowed { file, _permit: None }),
            // Boxed, so that the rare case does not make every caller's future large.
            None => Box::pin(self.open_uncached(base, how)).await,
        }
    }

    async fn open_uncached(&self, base: Offset, how: Open) -> Result<Borrowed<'_>, FileError> {
        let permit = self.store.opens.acquire().await.ok();
        let (directory, topic_id) = (self.directory.clone(), self.id.topic_id);
        let needs_directory = self.state.borrow().on_disk < OnDisk::Made;
        let opening = unblock(move |disk| {
            if needs_directory {
                directory.create(disk, topic_id)?;
            }
            disk.open(&directory.file(base, LOG), how)
        });
        let file = opening.await;
        let mut state = self.state.borrow_mut();
        state.on_disk = state.on_disk.max(if file.is_ok() { OnDisk::Made } else { OnDisk::Begun });
        let file = file?;
        // A reader may get here after the segment was deleted, and must not keep its blocks alive.
        if state.closed.is_none() && base >= state.contents.start() {
            self.store.caches.borrow_mut().files.insert((self.key, base), file.clone(), 1);
        }
        Ok(Borrowed { file, _permit: permit })
    }

    /// Makes the directory durable, with the names of the segments up to `base`.
    pub(super) async fn sync_names(&self, base: Offset) -> Result<(), FileError> {
        let (directory, unsynced) =
            (self.directory.clone(), self.state.borrow().on_disk.unsynced_up_to(base));
        unblock(move |disk| directory.sync_names(disk, unsynced)).await?;
        self.state.borrow_mut().on_disk.mark_named(base);
        Ok(())
    }
}
