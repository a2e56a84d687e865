//! Opens a partition's directory after a stop of any kind. It blocks, so it runs on the pool.
//!
//! Two offsets steer it. Below the newest producer snapshot, all that is derived was saved, so
//! nothing there is read. Below the recovery point the segments were synced, so a bad batch there
//! is damage, and is left alone. Above it, a bad batch is a torn tail, and is cut with all that
//! follows.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::{Buf, BytesMut};

use super::aborts;
use super::compaction::swap;
use super::contents::{Contents, Mark};
use super::epochs::Epochs;
use super::index::{Index, OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use super::layout::{
    self, ABORT_INDEX, DAMAGED, LOG, OFFSET_INDEX, PartitionDir, SNAPSHOT, TIME_INDEX,
};
use super::producers::Producers;
use super::removals::Removals;
use super::scan::{Scanner, Verifier, peek};
use super::segment::Segment;
use super::{PartitionId, StorageError};
use crate::record::{Offset, Timestamp};
use crate::runtime::{DirEntry, Disk, File, FileError, Open};

/// The most that is read of a snapshot or an epoch list.
const MAX_STATE_BYTES: usize = 1 << 30;

pub struct Recovered {
    pub contents: Contents,
    /// What is known to be on the disk. After `kill -9` the rest may be only in the page cache.
    pub synced: Mark,
    pub committed: Offset,
    /// Those that can be gone back to, ascending.
    pub snapshots: Vec<Offset>,
    /// How much had to be read.
    pub unsaved_bytes: u64,
    pub has_damaged_files: bool,
    pub removals: Removals,
}

impl Recovered {
    pub fn new(contents: Contents) -> Self {
        Self {
            contents,
            synced: Mark::default(),
            committed: Offset(0),
            snapshots: Vec::new(),
            unsaved_bytes: 0,
            has_damaged_files: false,
            removals: Removals::default(),
        }
    }
}

/// `None` if the partition has no directory, or had one that never held anything durable.
pub fn recover(
    disk: &Disk,
    directory: &PartitionDir,
    id: &PartitionId,
    index_interval_bytes: usize,
) -> Result<Option<Recovered>, StorageError> {
    let entries = match disk.list(directory.path()) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    if swap::finish_interrupted(disk, directory, &entries)? {
        return recover(disk, directory, id, index_interval_bytes);
    }
    let mut files = BTreeMap::new();
    for entry in &entries {
        match layout::parse_name(&entry.name) {
            _ if entry.name.ends_with(".tmp") => {
                disk.remove_file(&directory.path().join(&entry.name))?
            }
            Some((offset, extension)) => drop(files.insert((extension, offset), entry)),
            None => {}
        }
    }
    let removals = Removals::load(disk, directory)?;
    let recovery = Recovery { disk, directory, files, removals, index_interval_bytes };
    let point = directory.recovery_point(disk)?;
    let synced = point.map(|point| point.synced).max(recovery.offsets(SNAPSHOT).last().copied());
    if directory.topic_id(disk)? == Some(id.topic_id) {
        if directory.stated_topic_id(disk)? != Some(id.topic_id) {
            directory.create(disk, id.topic_id)?;
        }
        let mut log = recovery.run(synced.unwrap_or_default())?;
        log.committed = point.map(|point| point.committed).unwrap_or_default();
        log.has_damaged_files |= entries.iter().any(|entry| entry.name.ends_with(DAMAGED));
        return Ok(Some(log));
    }
    if synced.is_some() {
        let reason = format!("it does not name topic id {}", id.topic_id.0);
        return Err(StorageError::damaged(&directory.metadata_file(), 0, reason));
    }
    // A power cut took the directory's topic id, so its records may be a deleted topic's.
    directory.set_aside(disk)?;
    Ok(None)
}

/// Makes a closed segment's index again from its batches, and saves it if there is room.
pub fn rebuild_index(
    disk: &Disk,
    directory: &PartitionDir,
    offsets: Range<Offset>,
    sparse_end: Offset,
    index_interval_bytes: usize,
) -> Result<Index, StorageError> {
    let file = disk.open(&directory.file(offsets.start, LOG), Open::Existing)?;
    let mut scanner =
        Scanner::new(file, 0, Verifier::new(offsets.start, sparse_end.min(offsets.end)))?;
    let mut segment = Segment::new(offsets.start, Timestamp::NONE);
    while let Some((header, _)) = scanner.next()? {
        segment.add(header, index_interval_bytes);
    }
    scanner.ensure_ends_at(offsets.end)?;
    segment.close();
    let index = segment.index.expect("it was just built");
    index.save_whole(disk, directory)?;
    Ok(index)
}

struct Recovery<'a> {
    disk: &'a Disk,
    directory: &'a PartitionDir,
    files: BTreeMap<(&'a str, Offset), &'a DirEntry>,
    removals: Removals,
    index_interval_bytes: usize,
}

impl Recovery<'_> {
    fn run(&self, synced: Offset) -> Result<Recovered, StorageError> {
        let bases = self.offsets(LOG);
        let mut log = self.saved_state(bases.first().copied().unwrap_or_default())?;
        let saved = log.snapshots.last().copied().unwrap_or_default();
        // The segment that ends at the snapshot may have been open then, so it counts as unsaved.
        let first_unsaved = bases.partition_point(|&base| base < saved).saturating_sub(1);
        if !bases.is_empty() {
            let closed = bases[..=first_unsaved]
                .windows(2)
                .map(|pair| self.closed_segment(pair[0]..pair[1]));
            log.contents.segments = closed.collect::<Result<VecDeque<_>, _>>()?;
        }

        let mut unsaved = &bases[first_unsaved..];
        while let [base, later @ ..] = unsaved {
            let file = self.disk.open(&self.directory.file(*base, LOG), Open::Existing)?;
            let mut outcome = self.read_segment(&file, *base, saved, synced, &mut log);
            let (segment, next) = (log.contents.active(), later.first().copied());
            if outcome.is_ok() && next.map_or(segment.end < synced, |next| next != segment.end) {
                outcome = Err(ends_early(&file, segment, next.unwrap_or(synced)));
            }
            match outcome {
                Ok(()) if next.is_some() => log.contents.active_mut().close(),
                Err(StorageError::Damaged { .. }) if segment.end >= synced => {
                    self.cut(&file, segment.size_bytes, later)?;
                    log.has_damaged_files = true;
                    break;
                }
                outcome => outcome?,
            }
            unsaved = later;
        }
        if log.contents.end().offset < synced {
            return Err(StorageError::damaged(
                self.directory.path(),
                0,
                "its segments are missing",
            ));
        }
        let start = log.contents.start();
        log.contents.epochs.forget_before(start);
        // After a cut. What was said of those offsets must not be taken to hold for their next records.
        log.removals = self.removals.cut_at(log.contents.end().offset);
        if log.removals != self.removals {
            log.removals.save(self.disk, self.directory)?;
        } else if log.removals != Removals::default() {
            // A kill may have come between the file's renaming and the sync of that.
            self.disk.sync_dir(self.directory.path())?;
        }
        Ok(log)
    }

    /// The producers and epochs as of the newest snapshot, if those files can be read. One from
    /// before the log's `start` lacks batches that are gone, and may lack markers that are.
    fn saved_state(&self, start: Offset) -> Result<Recovered, StorageError> {
        let mut log = Recovered::new(Contents::new(Timestamp::NONE));
        let mut snapshots = self.offsets(SNAPSHOT);
        let start = start.max(self.removals.purged_end.min(self.removals.sparse_end));
        for outdated in snapshots.extract_if(.., |snapshot| *snapshot < start) {
            self.disk.remove_file(&self.directory.file(outdated, SNAPSHOT))?;
        }
        let Some(&newest) = snapshots.last() else { return Ok(log) };
        let read = |path| {
            Ok::<_, StorageError>(self.disk.read(path, MAX_STATE_BYTES)?.unwrap_or_default())
        };
        let (snapshot_file, epochs_file) =
            (self.directory.file(newest, SNAPSHOT), self.directory.epochs_file());
        // Producers whose records retention has deleted are known only from the snapshot.
        let state =
            Producers::decode(&read(&snapshot_file)?).zip(Epochs::decode(&read(&epochs_file)?));
        let Some((producers, epochs)) = state else {
            tracing::warn!(
                "{}: saved state is unreadable, so it is rebuilt",
                self.directory.path().display()
            );
            return Ok(log);
        };
        (log.contents.producers, log.contents.epochs) = (producers, epochs);
        log.contents.epochs.forget_from(newest);
        Ok(Recovered { snapshots, ..log })
    }

    /// A segment whose index was saved. Only its largest timestamp is read now.
    fn closed_segment(&self, offsets: Range<Offset>) -> Result<Segment, StorageError> {
        let size_bytes = self.files[&(LOG, offsets.start)].size_bytes;
        let largest_time = match self.saved_largest_time(&offsets)? {
            Some(largest_time) => largest_time,
            None => rebuild_index(
                self.disk,
                self.directory,
                offsets.clone(),
                self.removals.sparse_end,
                self.index_interval_bytes,
            )?
            .largest_time(),
        };
        let unchecked = std::iter::once(0..size_bytes).collect();
        Ok(Segment {
            end: offsets.end,
            size_bytes,
            largest_time,
            index: None,
            saved_aborts: self
                .files
                .get(&(ABORT_INDEX, offsets.start))
                .and_then(|file| aborts::count_in(file.size_bytes)),
            unchecked,
            ..self.new_segment(offsets.start)
        })
    }

    /// `None` if an index is missing or implausible.
    fn saved_largest_time(
        &self,
        offsets: &Range<Offset>,
    ) -> Result<Option<(Timestamp, Offset)>, StorageError> {
        let base = offsets.start;
        let size_of = |extension, entry_bytes| {
            self.files
                .get(&(extension, base))
                .map(|file| file.size_bytes)
                .filter(|size| size % entry_bytes as u64 == 0)
        };
        let Some(size_bytes) =
            size_of(OFFSET_INDEX, OFFSET_ENTRY_BYTES).and(size_of(TIME_INDEX, TIME_ENTRY_BYTES))
        else {
            return Ok(None);
        };
        let Some(position) = size_bytes.checked_sub(TIME_ENTRY_BYTES as u64) else {
            let log = self.disk.open(&self.directory.file(base, LOG), Open::Existing)?;
            let first_time = peek(&log, 0, |header| header.max_timestamp());
            return Ok(first_time.filter(|&time| time == Timestamp::NONE).map(|time| (time, base)));
        };
        let mut entry = BytesMut::new();
        let file = self.disk.open(&self.directory.file(base, TIME_INDEX), Open::Existing)?;
        file.blocking_read(position, &mut entry, TIME_ENTRY_BYTES)?;
        let (time, offset) = (Timestamp(entry.get_i64()), base + entry.get_u32().into());
        // Retention goes by this time, so a zeroed entry must not pass.
        Ok((time > Timestamp(0) && offsets.contains(&offset)).then_some((time, offset)))
    }

    /// Adds a segment to `log`, reading whatever its saved index does not cover.
    fn read_segment(
        &self,
        file: &File,
        base: Offset,
        saved: Offset,
        synced: Offset,
        log: &mut Recovered,
    ) -> Result<(), StorageError> {
        let Recovered { contents, .. } = log;
        contents.segments.push_back(self.resumed_segment(file, base..saved)?);
        if base < saved {
            self.resume_aborts(contents, saved)?;
        }
        let (start, modified) = (contents.end(), contents.active().modified);
        if start.offset <= synced || contents.segments.len() == 1 {
            log.synced = start;
        }
        let verifier = Verifier::new(start.offset, self.removals.sparse_end);
        let mut scanner = Scanner::new(file.clone(), start.position, verifier)?;
        while let Some((header, batch)) = scanner.next()? {
            if header.base_offset() < saved {
                contents.active_mut().add(header, self.index_interval_bytes);
            } else {
                contents.add(header, batch, self.index_interval_bytes, modified);
                log.unsaved_bytes += header.size_bytes() as u64;
            }
            if header.end_offset() <= synced {
                log.synced = contents.end();
            }
        }
        Ok(())
    }

    /// Gives the last segment the aborts that it had at `saved`. Its file may have later ones too.
    fn resume_aborts(&self, contents: &mut Contents, saved: Offset) -> Result<(), StorageError> {
        let (disk, directory, base) = (self.disk, self.directory, contents.active().base);
        let mut list = match aborts::load(disk, directory, base)? {
            Some(list) => list,
            None => {
                let bounds: Vec<_> =
                    contents.segments.iter().map(|it| it.base).chain([saved]).collect();
                aborts::rebuild(disk, directory, &bounds, base, self.removals.sparse_end)?
            }
        };
        list.retain(|aborted| aborted.marker < saved);
        let file = self.files.get(&(ABORT_INDEX, base));
        let count = file.and_then(|file| aborts::count_in(file.size_bytes));
        let segment = contents.active_mut();
        (segment.saved_aborts, segment.aborted) = (count.filter(|&it| it == list.len()), list);
        Ok(())
    }

    /// The segment as it was just before the last batch that its index knows among `saved`.
    fn resumed_segment(&self, file: &File, saved: Range<Offset>) -> Result<Segment, StorageError> {
        let fresh = self.new_segment(saved.start);
        if saved.is_empty() {
            return Ok(fresh);
        }
        let (index, _) =
            Index::load(self.disk, self.directory, saved, file.blocking_size_bytes()?)?;
        let resume = || {
            let last = index.last()?;
            let (end, last_offset, time) = peek(file, last.position, |header| {
                (header.base_offset(), header.last_offset(), header.max_timestamp())
            })?;
            let first_time = peek(file, 0, |header| header.max_timestamp())?;
            let largest_time = index.largest_time();
            let is_plausible =
                last_offset == last.last_offset && time.max(first_time) <= largest_time.0;
            is_plausible.then_some((end, last.position, first_time, largest_time))
        };
        let Some((end, size_bytes, first_time, largest_time)) = resume() else { return Ok(fresh) };
        let (saved_entries, unchecked) = (index.counts(), std::iter::once(0..size_bytes).collect());
        Ok(Segment {
            end,
            size_bytes,
            largest_time,
            first_time,
            index: Some(index),
            saved_entries,
            unchecked,
            ..fresh
        })
    }

    /// Durably cuts a torn tail, so that it cannot come back behind later appends.
    fn cut(&self, file: &File, size_bytes: u64, later: &[Offset]) -> Result<(), StorageError> {
        tracing::warn!(
            "cutting an unsynced, torn tail from {} at byte {size_bytes}, and {} later segments",
            file.path().display(),
            later.len(),
        );
        // It may have been damage, and a replica has to remember that until it has asked its peers.
        self.disk
            .replace(&self.directory.torn_tail_file(), "")
            .or_else(FileError::unless_shortage)?;
        self.directory.remove_segments(self.disk, later.iter().rev().copied())?;
        file.blocking_truncate(size_bytes)?;
        Ok(file.blocking_sync()?)
    }

    fn new_segment(&self, base: Offset) -> Segment {
        Segment::new(base, Timestamp(self.files[&(LOG, base)].modified_millis))
    }

    fn offsets(&self, extension: &str) -> Vec<Offset> {
        self.files.keys().filter(|key| key.0 == extension).map(|key| key.1).collect()
    }
}

fn ends_early(file: &File, segment: &Segment, expected: Offset) -> StorageError {
    let reason = format!("it ends at offset {}, and should at {expected}", segment.end);
    StorageError::damaged(file.path(), segment.size_bytes, reason)
}
