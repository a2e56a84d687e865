//! A node's history, in one file of checksummed frames.
//!
//! The first frame says whose log it is, and each later one holds the entries of one write. Epochs
//! are entries too, so they are ordered with the history, and need no new file when the disk is
//! full. Trimming replaces the whole file by renaming.
//!
//! Zeros are synced beyond the end before any frame goes there. So a crash leaves every frame, torn
//! or not, inside the file, and a file that has been cut short is known to be damaged.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use crate::runtime::{Disk, File, FileError, Open, unblock};
use crate::storage::frames::{FIRST_FRAME, FRAME_HEADER_BYTES, Format, Frames, Nonce};
use crate::storage::{Id, StorageError};
use crate::zab::{Datum, Entry, History, Identity};

const FORMAT: Format = Format { magic: b"RWQUORM2", alignment: 1 };
const MAX_FILE_BYTES: usize = u32::MAX as usize;

/// Space that is kept set aside beyond the end, so that topics can be deleted on a full disk.
const RESERVE_BYTES: u64 = 4 << 20;

/// The zeros that always follow a frame: room for its seal, and for an empty header after that.
const MARGIN_BYTES: u64 = 2 * FRAME_HEADER_BYTES as u64;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    pub identity: Identity,
    pub home: Id,
}

/// `durable_bytes <= end < size_bytes`.
pub struct Log {
    file: File,
    owner: Owner,
    nonce: Nonce,
    /// Where the next frame goes.
    end: u64,
    durable_bytes: u64,
    size_bytes: u64,
    reserved_to: u64,
    /// Where `end` was after the last trimming.
    trimmed_bytes: u64,
}

impl Log {
    /// Durably puts a new file in place of any that is there.
    pub async fn create<P: Datum>(
        path: PathBuf,
        owner: Owner,
        entries: Vec<Entry<P>>,
    ) -> Result<Self, FileError> {
        let nonce = Nonce::random();
        unblock(move |disk| {
            let frames = [frame(nonce, 0, &owner), frame(nonce, 0, &entries)];
            let mut bytes = [&[FORMAT.first_block(nonce)], &frames[..]].concat().concat();
            bytes.extend(seal(nonce, bytes.len() as u64));
            let end = bytes.len() as u64;
            let size_bytes = end + padding(end);
            let file = disk.replace_with(&path, |file| {
                file.blocking_write(0, bytes.into())?;
                file.blocking_truncate(size_bytes)?;
                // The old file's reserve goes with it, so this one must have its own first.
                file.blocking_allocate(end, RESERVE_BYTES)
                    .or_else(|error| if error.is_shortage() { Err(error) } else { Ok(()) })
            })?;
            let (durable_bytes, trimmed_bytes, reserved_to) = (end, end, end + RESERVE_BYTES);
            Ok(Self {
                file,
                owner,
                nonce,
                end,
                durable_bytes,
                size_bytes,
                reserved_to,
                trimmed_bytes,
            })
        })
        .await
    }

    /// `None` if there is no such file. All that it returns is synced.
    pub fn read<P: Datum>(
        disk: &Disk,
        path: &Path,
    ) -> Result<Option<(Self, History<P>)>, StorageError> {
        let Some(bytes) = disk.read(path, MAX_FILE_BYTES)? else { return Ok(None) };
        let Frames { nonce, payloads, end, is_cut_short, .. } = FORMAT.read(path, &bytes)?;
        let ([owner, first, ..], false) = (&payloads[..], is_cut_short) else {
            return Err(StorageError::damaged(path, end, "the rest of it is missing"));
        };
        let owner = decode(owner, path)?;
        let mut history = History::default();
        for payload in payloads[1..].iter().filter(|payload| !payload.is_empty()) {
            decode::<Vec<_>>(payload, path)?.into_iter().for_each(|entry| history.replay(entry));
        }

        let file = disk.open(path, Open::Existing)?;
        if let Some(last_torn) = bytes[end as usize..].iter().rposition(|&byte| byte != 0) {
            file.blocking_write(end, vec![0; last_torn + 1].into())?;
        }
        // A process that was killed may have left its last frame, or its rename, unsynced.
        file.blocking_sync()?;
        disk.sync_dir(path.parent().expect("the log is in a directory"))?;
        let (size_bytes, trimmed_bytes) = (bytes.len() as u64, FIRST_FRAME + first.len() as u64);
        let (durable_bytes, reserved_to) = (end, 0);
        let log =
            Self { file, owner, nonce, end, durable_bytes, size_bytes, reserved_to, trimmed_bytes };
        Ok(Some((log, history)))
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    /// After a shortage, call it again with the same entries: part of them may be in the file.
    pub async fn append<P: Datum>(&mut self, entries: &[Entry<P>]) -> Result<(), FileError> {
        let frame = frame(self.nonce, self.durable_bytes, entries);
        let end = self.end + frame.len() as u64;
        self.make_room(end + MARGIN_BYTES).await?;
        self.file.write(self.end, smallvec![frame]).await?;
        self.file.sync().await?;
        (self.end, self.durable_bytes) = (end, end);
        Ok(())
    }

    /// Adds an empty frame which says that the last one was synced, so that damage to it cannot
    /// pass for a torn end. Nothing depends on it, so it is neither synced nor insisted on.
    pub async fn seal(&mut self) {
        if self.file.write(self.end, smallvec![seal(self.nonce, self.end)]).await.is_ok() {
            self.end += FRAME_HEADER_BYTES as u64;
        }
    }

    /// After a shortage, the old file is as it was.
    pub async fn replace<P: Datum>(&mut self, entries: Vec<Entry<P>>) -> Result<(), FileError> {
        // Whatever comes of this, do not try again at the very next write.
        self.trimmed_bytes = self.end;
        let new = Self::create(self.file.path().to_owned(), self.owner, entries).await?;
        let old = std::mem::replace(self, new);
        // Closing it frees its blocks, which can take long enough to hold up commits and heartbeats.
        drop(unblock(move |_| drop(old)));
        Ok(())
    }

    /// Whether it has grown by `growth_bytes`, and has doubled, since it was last trimmed.
    pub fn has_grown_by(&self, growth_bytes: u64) -> bool {
        self.end - self.trimmed_bytes > self.trimmed_bytes.max(growth_bytes)
    }

    async fn make_room(&mut self, end: u64) -> Result<(), FileError> {
        if self.reserved_to < end + RESERVE_BYTES / 2
            && self.file.allocate(self.end, end - self.end + RESERVE_BYTES).await.is_ok()
        {
            self.reserved_to = end + RESERVE_BYTES;
        }
        if self.size_bytes < end {
            let size_bytes = (end + padding(end)).min(self.reserved_to.max(end));
            self.file.write(size_bytes - 1, smallvec![Bytes::from_static(&[0])]).await?;
            self.file.sync().await?;
            self.size_bytes = size_bytes;
        }
        Ok(())
    }
}

/// Growing costs a sync, so the steps grow with the file.
fn padding(end: u64) -> u64 {
    end.min(RESERVE_BYTES / 2)
}

fn frame(nonce: Nonce, durable_bytes: u64, payload: &(impl Serialize + ?Sized)) -> Bytes {
    let frame = postcard::to_extend(payload, vec![0; FRAME_HEADER_BYTES]);
    let mut frame = frame.expect("writing to memory cannot fail");
    let payload_bytes = frame.len() - FRAME_HEADER_BYTES;
    FORMAT.finish_frame(&mut frame, payload_bytes, nonce, durable_bytes);
    frame.into()
}

fn seal(nonce: Nonce, durable_bytes: u64) -> Bytes {
    frame(nonce, durable_bytes, &())
}

fn decode<T: serde::de::DeserializeOwned>(payload: &[u8], path: &Path) -> Result<T, StorageError> {
    postcard::from_bytes(payload).map_err(|error| {
        let path = path.display();
        StorageError::Unusable(format!(
            "{path} has an entry that this release cannot read ({error}); run a newer release"
        ))
    })
}
