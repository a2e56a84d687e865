//! A segment's sparse offset index and time index, searched by bisection, and their files.

use bytes::{Buf, BufMut};

use super::layout::{OFFSET_INDEX, PartitionDir, TIME_INDEX};
use crate::record::{Offset, Timestamp};
use crate::runtime::{Disk, FileError, Open};

pub const OFFSET_ENTRY_BYTES: usize = 8;
pub const TIME_ENTRY_BYTES: usize = 12;

/// No setting allows a larger index.
const MAX_FILE_BYTES: usize = i32::MAX as usize;

/// Where one batch starts. Its last offset is relative to the segment's base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct OffsetEntry {
    last_offset: u32,
    position: u32,
}

/// The largest timestamp so far, and the last offset of the batch that brought it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TimeEntry {
    timestamp: Timestamp,
    last_offset: u32,
}

/// A batch that an index knows of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Landmark {
    pub last_offset: Offset,
    pub position: u64,
}

/// Both lists ascend in both of their fields. Whenever an offset entry is added, the time entries
/// are brought up to date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    base: Offset,
    offsets: Vec<OffsetEntry>,
    times: Vec<TimeEntry>,
}

/// How many entries of each kind there are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryCounts {
    offsets: usize,
    times: usize,
}

/// What an index's files lack.
pub struct IndexUpdate {
    pub base: Offset,
    pub counts: EntryCounts,
    /// For each file: its extension, where the new bytes go, and the bytes.
    files: [(&'static str, usize, Vec<u8>); 2],
}

impl Index {
    pub fn new(base: Offset) -> Self {
        Self { base, offsets: Vec::new(), times: Vec::new() }
    }

    pub fn add_batch(&mut self, batch: Landmark) {
        let last_offset = self.relative(batch.last_offset);
        self.offsets.push(OffsetEntry { last_offset, position: batch.position as u32 });
    }

    /// Adds an entry if the segment's largest timestamp has grown.
    pub fn add_time(&mut self, (timestamp, last_offset): (Timestamp, Offset)) {
        if timestamp > self.largest_time().0 {
            self.times.push(TimeEntry { timestamp, last_offset: self.relative(last_offset) });
        }
    }

    pub fn largest_time(&self) -> (Timestamp, Offset) {
        let last = self.times.last();
        last.map_or((Timestamp::NONE, self.base), |entry| {
            (entry.timestamp, self.absolute(entry.last_offset))
        })
    }

    pub fn last(&self) -> Option<Landmark> {
        self.landmark_among_first(self.offsets.len())
    }

    /// The last known batch that ends before `offset`.
    pub fn before_offset(&self, offset: Offset) -> Option<Landmark> {
        self.landmark_among_first(
            self.offsets.partition_point(|entry| self.absolute(entry.last_offset) < offset),
        )
    }

    /// The last known batch that starts at or before `position`.
    pub fn up_to_position(&self, position: u64) -> Option<Landmark> {
        self.landmark_among_first(
            self.offsets.partition_point(|entry| u64::from(entry.position) <= position),
        )
    }

    /// The last known batch up to which every record is older than `time`.
    pub fn before_time(&self, time: Timestamp) -> Option<Landmark> {
        match self.times.get(self.times.partition_point(|entry| entry.timestamp < time)) {
            Some(reached) => self.before_offset(self.absolute(reached.last_offset)),
            None => self.last(),
        }
    }

    /// Whether another batch might take a file past `limit_bytes`, leaving room for the time entry
    /// that closes the segment.
    pub fn is_full(&self, limit_bytes: usize) -> bool {
        (self.offsets.len() + 1) * OFFSET_ENTRY_BYTES > limit_bytes
            || (self.times.len() + 2) * TIME_ENTRY_BYTES > limit_bytes
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.offsets[..]) + size_of_val(&self.times[..])
    }

    pub fn counts(&self) -> EntryCounts {
        EntryCounts { offsets: self.offsets.len(), times: self.times.len() }
    }

    pub fn update_since(&self, saved: EntryCounts) -> IndexUpdate {
        let (mut offsets, mut times) = (Vec::new(), Vec::new());
        for entry in &self.offsets[saved.offsets..] {
            offsets.put_u32(entry.last_offset);
            offsets.put_u32(entry.position);
        }
        for entry in &self.times[saved.times..] {
            times.put_i64(entry.timestamp.0);
            times.put_u32(entry.last_offset);
        }
        let files = [
            (OFFSET_INDEX, saved.offsets * OFFSET_ENTRY_BYTES, offsets),
            (TIME_INDEX, saved.times * TIME_ENTRY_BYTES, times),
        ];
        IndexUpdate { base: self.base, counts: self.counts(), files }
    }

    /// Saves it if there is room. No crash or full disk leaves a plausible part of it.
    pub fn save_whole(&self, disk: &Disk, directory: &PartitionDir) -> Result<(), FileError> {
        let files = self.update_since(EntryCounts::default()).files;
        let replace =
            |(extension, _, bytes)| disk.replace(&directory.file(self.base, extension), bytes);
        files.into_iter().try_for_each(replace).or_else(FileError::unless_shortage)
    }

    /// Reads the entries for offsets below `end`, up to the first that is implausible, and says
    /// whether that was all of both files.
    pub fn load(
        disk: &Disk,
        directory: &PartitionDir,
        offsets: std::ops::Range<Offset>,
        log_bytes: u64,
    ) -> Result<(Self, bool), FileError> {
        let mut index = Self::new(offsets.start);
        let read = |extension| disk.read(&directory.file(offsets.start, extension), MAX_FILE_BYTES);
        let (Some(offset_file), Some(time_file)) = (read(OFFSET_INDEX)?, read(TIME_INDEX)?) else {
            return Ok((index, false));
        };
        let is_inside = |relative: u32| offsets.contains(&(offsets.start + relative.into()));
        for mut bytes in offset_file.chunks_exact(OFFSET_ENTRY_BYTES) {
            let entry = OffsetEntry { last_offset: bytes.get_u32(), position: bytes.get_u32() };
            let last = index.offsets.last().unwrap_or(&OffsetEntry { last_offset: 0, position: 0 });
            let ascends = entry.last_offset > last.last_offset && entry.position > last.position;
            if !(ascends && is_inside(entry.last_offset) && u64::from(entry.position) < log_bytes) {
                break;
            }
            index.offsets.push(entry);
        }
        for mut bytes in time_file.chunks_exact(TIME_ENTRY_BYTES) {
            let entry =
                TimeEntry { timestamp: Timestamp(bytes.get_i64()), last_offset: bytes.get_u32() };
            let follows = |last: &TimeEntry| {
                entry.timestamp > last.timestamp && entry.last_offset > last.last_offset
            };
            if !(index.times.last().is_none_or(follows) && is_inside(entry.last_offset)) {
                break;
            }
            index.times.push(entry);
        }
        let is_whole = index.offsets.len() * OFFSET_ENTRY_BYTES == offset_file.len()
            && index.times.len() * TIME_ENTRY_BYTES == time_file.len();
        Ok((index, is_whole))
    }

    fn landmark_among_first(&self, count: usize) -> Option<Landmark> {
        let entry = self.offsets[..count].last()?;
        Some(Landmark {
            last_offset: self.absolute(entry.last_offset),
            position: entry.position.into(),
        })
    }

    fn relative(&self, offset: Offset) -> u32 {
        (offset - self.base) as u32
    }

    fn absolute(&self, relative: u32) -> Offset {
        self.base + relative.into()
    }
}

impl IndexUpdate {
    /// Writes and syncs both files, but not their directory.
    pub fn save(self, disk: &Disk, directory: &PartitionDir) -> Result<(), FileError> {
        self.files.into_iter().try_for_each(|(extension, position, bytes)| {
            let file = disk.open(&directory.file(self.base, extension), Open::Create)?;
            let end = position + bytes.len();
            file.blocking_write(position as u64, bytes.into())?;
            file.blocking_truncate(end as u64)?;
            file.blocking_sync()
        })
    }
}
