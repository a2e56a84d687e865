//! Everything that a voter must remember, in one file of checksummed frames.
//!
//! The file starts with a snapshot, and grows by one frame a sync. Epochs are entries too, so they
//! are ordered with the history, and need no new file when the disk is full. A new snapshot, or a
//! cut, replaces the whole file by renaming.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Epoch, Membership, Zxid};
use crate::runtime::{Disk, File, FileError, Open, unblock};
use crate::storage::StorageError;
use crate::storage::frames::{FIRST_FRAME, FRAME_HEADER_BYTES, Format, Frames, Nonce};

const FORMAT: Format = Format { magic: b"RWQUORM1", alignment: 1 };
const FILE_NAME: &str = "log";
const MAX_FILE_BYTES: usize = 1 << 30;

/// Space that is kept set aside beyond the end, so that topics can be deleted on a full disk.
const RESERVE_BYTES: u64 = 4 << 20;

/// The log is replaced once it has grown by this much, and by as much as its snapshot has.
const MIN_GROWTH_BYTES: u64 = 1 << 20;

/// A frame's payload is a list of these, in postcard's encoding. Add variants only at the end.
#[derive(Serialize, Deserialize)]
pub enum Entry<T> {
    /// Stands for every proposal up to `through`, all of which are committed.
    Snapshot {
        through: Zxid,
        membership: Membership,
        state: Vec<T>,
    },
    /// A promise to ignore the leaders of older epochs.
    AcceptedEpoch(Epoch),
    /// What precedes this is the whole history of that epoch's leader.
    CurrentEpoch(Epoch),
    Proposal(Zxid, Change<T>),
}

#[derive(Serialize, Deserialize)]
pub enum Change<T> {
    Payload(Vec<T>),
    Membership(Membership),
}

pub struct QuorumLog<T> {
    file: File,
    nonce: Nonce,
    /// Where the next frame goes.
    end: u64,
    durable_bytes: u64,
    reserved_to: u64,
    snapshot_bytes: u64,
    entries: PhantomData<fn(T)>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> QuorumLog<T> {
    pub async fn exists(directory: &Path) -> Result<bool, StorageError> {
        let directory = directory.to_owned();
        unblock(move |disk| {
            disk.create_dirs_durably(&directory)?;
            Ok(disk.list(&directory)?.iter().any(|entry| entry.name == FILE_NAME))
        })
        .await
    }

    pub async fn create(directory: &Path, entries: Vec<Entry<T>>) -> Result<(), FileError> {
        Self::write_new(directory.join(FILE_NAME), entries).await.map(drop)
    }

    pub async fn open(directory: &Path) -> Result<(Self, Vec<Entry<T>>), StorageError> {
        let directory = directory.to_owned();
        unblock(move |disk| Self::read(disk, &directory)).await
    }

    pub async fn append(&mut self, entries: &[Entry<T>]) -> Result<(), FileError> {
        let frame = frame(self.nonce, self.durable_bytes, entries);
        let end = self.end + frame.len() as u64;
        if self.reserved_to < end + RESERVE_BYTES / 2
            && self.file.allocate(end, RESERVE_BYTES).await.is_ok()
        {
            self.reserved_to = end + RESERVE_BYTES;
        }
        self.file.write(self.end, smallvec![frame]).await?;
        self.file.sync().await?;
        (self.end, self.durable_bytes) = (end, end);

        // An empty frame says that this one was synced, so that damage to it cannot pass for a
        // torn end. Nothing depends on it, so it is neither synced nor insisted on.
        let seal = seal(self.nonce, end);
        let seal_bytes = seal.len() as u64;
        if self.file.write(end, smallvec![seal]).await.is_ok() {
            self.end += seal_bytes;
        }
        Ok(())
    }

    pub async fn replace(&mut self, entries: Vec<Entry<T>>) -> Result<(), FileError> {
        // Whatever comes of this, do not try again at the very next commit.
        self.snapshot_bytes = self.end;
        *self = Self::write_new(self.file.path().to_owned(), entries).await?;
        Ok(())
    }

    pub fn has_outgrown_snapshot(&self) -> bool {
        self.end - self.snapshot_bytes > self.snapshot_bytes.max(MIN_GROWTH_BYTES)
    }

    pub fn damaged(&self, reason: &str) -> StorageError {
        with_cure(StorageError::damaged(self.file.path(), FIRST_FRAME, reason))
    }

    async fn write_new(path: PathBuf, entries: Vec<Entry<T>>) -> Result<Self, FileError> {
        let nonce = Nonce::random();
        unblock(move |disk| {
            let mut bytes = [FORMAT.first_block(nonce), frame(nonce, 0, &entries)].concat();
            bytes.extend(seal(nonce, bytes.len() as u64));
            let end = bytes.len() as u64;
            let file = disk.replace_with(&path, |file| {
                file.blocking_write(0, bytes.into())?;
                // The old file's reserve goes with it, so this one must have its own first.
                file.blocking_allocate(end, RESERVE_BYTES)
                    .or_else(|error| if error.is_shortage() { Err(error) } else { Ok(()) })
            })?;
            Ok(Self {
                file,
                nonce,
                end,
                durable_bytes: end,
                reserved_to: end + RESERVE_BYTES,
                snapshot_bytes: end,
                entries: PhantomData,
            })
        })
        .await
    }

    fn read(disk: &Disk, directory: &Path) -> Result<(Self, Vec<Entry<T>>), StorageError> {
        let path = directory.join(FILE_NAME);
        let bytes = disk.read(&path, MAX_FILE_BYTES)?.unwrap_or_default();
        let Frames { nonce, payloads, end, .. } = FORMAT.read(&path, &bytes).map_err(with_cure)?;
        let mut entries = Vec::new();
        for payload in payloads.iter().filter(|payload| !payload.is_empty()) {
            let decoded: Vec<_> = postcard::from_bytes(payload).map_err(|error| {
                StorageError::Unusable(format!("{} has an entry that this release cannot read ({error}); run a newer Ringwater", path.display()))
            })?;
            entries.extend(decoded);
        }
        let file = disk.open(&path, Open::Existing)?;
        if end < bytes.len() as u64 {
            file.blocking_truncate(end)?;
        }
        // A process that was killed may have left its last frame, or its rename, unsynced.
        file.blocking_sync()?;
        disk.sync_dir(directory)?;
        let snapshot_bytes =
            FIRST_FRAME + payloads.first().map_or(0, |snapshot| snapshot.len() as u64);
        Ok((
            Self {
                file,
                nonce,
                end,
                durable_bytes: end,
                reserved_to: 0,
                snapshot_bytes,
                entries: PhantomData,
            },
            entries,
        ))
    }
}

fn frame<T: Serialize>(nonce: Nonce, durable_bytes: u64, entries: &[Entry<T>]) -> Bytes {
    let bytes = postcard::to_extend(entries, vec![0; FRAME_HEADER_BYTES]);
    finish(bytes.expect("writing to memory cannot fail"), nonce, durable_bytes)
}

fn seal(nonce: Nonce, durable_bytes: u64) -> Bytes {
    finish(vec![0; FRAME_HEADER_BYTES], nonce, durable_bytes)
}

fn finish(mut frame: Vec<u8>, nonce: Nonce, durable_bytes: u64) -> Bytes {
    let payload_bytes = frame.len() - FRAME_HEADER_BYTES;
    FORMAT.finish_frame(&mut frame, payload_bytes, nonce, durable_bytes);
    frame.into()
}

fn with_cure(error: StorageError) -> StorageError {
    StorageError::Unusable(format!("{error}; it holds the metadata, so restore it from a backup"))
}
