//! What has been taken out of a log on purpose, and the file that tells it from damage.

use bytes::BufMut;
use serde::{Deserialize, Serialize};

use super::StorageError;
use super::layout::PartitionDir;
use crate::record::{Offset, Timestamp, checksum};
use crate::runtime::{Disk, FileError};

/// With more, two entries become one, and the earlier one's tombstones stay a little longer.
const MAX_TOMBSTONE_ENTRIES: usize = 64;
const MAX_FILE_BYTES: usize = 4096;

/// Each offset is durable before anything relies on it. `clean_end <= sparse_end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removals {
    /// The records below this are deleted, although a segment may still hold them.
    pub start: Offset,
    /// Batches may be missing below this. A segment always has its first and its last, and an
    /// epoch its first, if only as headers.
    pub sparse_end: Offset,
    /// No key occurs twice below this.
    pub clean_end: Offset,
    /// Tombstones below this may be gone, and the records that they deleted are. It lies beyond the
    /// end of a log that is being copied from one of which this was true.
    pub purged_end: Offset,
    /// Where the tombstones end that a pass was the first to see, and when it did. Ascending.
    tombstones: Vec<(Offset, Timestamp)>,
}

impl Removals {
    pub fn note_tombstones(&mut self, end: Offset, now: Timestamp) {
        if end <= self.tombstones_end().unwrap_or_default() {
            return;
        }
        self.tombstones.push((end, now));
        if self.tombstones.len() > MAX_TOMBSTONE_ENTRIES {
            // The oldest is spared, so that there is always one that comes of age.
            let wait = |&at: &usize| self.tombstones[at + 1].1.millis_since(self.tombstones[at].1);
            let least_delayed = (1..MAX_TOMBSTONE_ENTRIES).min_by_key(wait);
            self.tombstones.remove(least_delayed.expect("there are many"));
        }
    }

    pub fn forget_tombstones_below(&mut self, end: Offset) {
        self.tombstones.retain(|&(their_end, _)| their_end > end);
    }

    /// The end of the tombstones below `limit` that compaction had seen by `time`, if there are any.
    pub fn tombstones_seen_by(&self, time: Timestamp, limit: Offset) -> Option<Offset> {
        let old = self.tombstones.iter().take_while(|&&(end, seen)| end <= limit && seen <= time);
        old.last().map(|&(end, _)| end)
    }

    pub fn tombstones_end(&self) -> Option<Offset> {
        self.tombstones.last().map(|&(end, _)| end)
    }

    /// What still holds after the log has been cut at `end`.
    pub fn cut_at(&self, end: Offset) -> Self {
        Self {
            start: self.start.min(end),
            sparse_end: self.sparse_end.min(end),
            clean_end: self.clean_end.min(end),
            purged_end: self.purged_end,
            tombstones: self.tombstones.iter().copied().filter(|it| it.0 <= end).collect(),
        }
    }

    pub fn save(&self, disk: &Disk, directory: &PartitionDir) -> Result<(), FileError> {
        let mut bytes = postcard::to_stdvec(self).expect("numbers can be encoded");
        bytes.put_u32(checksum(&bytes));
        disk.replace(&directory.removals_file(), bytes)
    }

    pub fn load(disk: &Disk, directory: &PartitionDir) -> Result<Self, StorageError> {
        let path = directory.removals_file();
        let Some(bytes) = disk.read(&path, MAX_FILE_BYTES)? else { return Ok(Self::default()) };
        bytes
            .split_last_chunk()
            .filter(|(body, sum)| checksum(body) == u32::from_be_bytes(**sum))
            .and_then(|(body, _)| postcard::from_bytes(body).ok())
            .ok_or_else(|| StorageError::damaged(&path, 0, "its checksum does not match"))
    }
}
