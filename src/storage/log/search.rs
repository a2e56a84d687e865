//! Finding a batch by offset, or a record by time: bisect the index, then walk a few headers.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::Log;
use crate::record::{
    BatchError, Codec, Decompressor, HEADER_BYTES, Header, LeaderEpoch, Offset, Timestamp,
};
use crate::runtime::{File, unblock};
use crate::storage::StorageError;
use crate::storage::index::{Index, Landmark};
use crate::storage::recovery::rebuild_index;
use crate::storage::segment::Segment;

/// With the default index interval, one read of this size holds all the headers between entries.
const WINDOW_BYTES: u64 = 4096 + 2 * HEADER_BYTES as u64;

/// A stored batch was held to the limit of its time, which may have been the highest.
const MAX_EXPANDED_BYTES: usize = i32::MAX as usize - 8;

/// A record that a search by time found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub leader_epoch: Option<LeaderEpoch>,
}

/// A batch's place in its segment.
pub(super) struct Located {
    pub base_offset: Offset,
    pub bytes: Range<u64>,
}

impl Located {
    pub fn start(self) -> (u64, Offset) {
        (self.bytes.start, self.base_offset)
    }
}

impl Log {
    /// The largest timestamp of any record that has been appended, if any has one.
    pub fn largest_timestamp(&self) -> Option<Timestamp> {
        let state = self.state.borrow();
        state
            .contents
            .segments
            .iter()
            .map(|segment| segment.largest_time.0)
            .max()
            .filter(|&time| time != Timestamp::NONE)
    }

    /// The first written record, in offset order, whose timestamp is `time` or later.
    pub async fn find_by_time(&self, time: Timestamp) -> Result<Option<Found>, StorageError> {
        let _permit = self.store.reads.acquire().await;
        loop {
            self.ensure_open()?;
            let base = {
                let state = self.state.borrow();
                let mut written = state
                    .contents
                    .segments
                    .iter()
                    .take_while(|segment| segment.base < state.writer.written.offset);
                written.find(|segment| segment.largest_time.0 >= time).map(|segment| segment.base)
            };
            let Some(base) = base else { return Ok(None) };
            match self.find_in_segment(base, time).await {
                Err(_) if base < self.start_offset() => {} // Retention took it meanwhile.
                // A cut may have changed what was read.
                outcome => return self.ensure_open().and(outcome),
            }
        }
    }

    async fn find_in_segment(
        &self,
        base: Offset,
        time: Timestamp,
    ) -> Result<Option<Found>, StorageError> {
        let file = self.file_to_read(base).await?;
        let landmark = self.with_index(base, |index| index.before_time(time)).await?;
        let Some(batch) =
            self.walk(&file, base, landmark, |header, _| header.max_timestamp() >= time).await?
        else {
            return Ok(None);
        };
        let bytes = self.read_and_check(&file, batch.bytes.clone(), batch.base_offset).await?;
        let is_compressed = Header::parse(&bytes).is_ok_and(|header| header.codec() != Codec::None);
        let search = move || first_record_since(&bytes, time);
        let found = if is_compressed { unblock(move |_| search()).await } else { search() };
        // Its checksum is right, so every replica has the same, and none could repair it.
        found.map_err(|reason| {
            StorageError::Unusable(format!(
                "{} at byte {}: {reason}",
                file.path().display(),
                batch.bytes.start
            ))
        })
    }

    /// The batch that holds `offset`, which is written.
    pub(super) async fn locate(
        &self,
        file: &File,
        offset: Offset,
    ) -> Result<Located, StorageError> {
        let base = self.with_segment(offset, |segment| segment.base)?;
        let landmark = self.with_index(base, |index| index.before_offset(offset + 1)).await?;
        match self.walk(file, base, landmark, |header, _| header.last_offset() >= offset).await? {
            Some(batch) if batch.base_offset <= offset => Ok(batch),
            // Never pass a gap off as the end of the log.
            _ => {
                let position = landmark.map_or(0, |landmark| landmark.position);
                Err(StorageError::damaged(
                    file.path(),
                    position,
                    format!("offset {offset} is missing"),
                ))
            }
        }
    }

    /// The first written batch from `landmark` on that `is_wanted`. An index has no checksum, so a
    /// landmark that is not where it claims to be is passed over for the one before it.
    pub(super) async fn walk(
        &self,
        file: &File,
        base: Offset,
        mut landmark: Option<Landmark>,
        is_wanted: impl Fn(Header<'_>, &Range<u64>) -> bool,
    ) -> Result<Option<Located>, StorageError> {
        let written = self.state.borrow().writer.written.position_in(base);
        let end =
            written.map_or_else(|| self.with_segment(base, |segment| segment.size_bytes), Ok)?;
        let read_window = |position: u64| {
            file.read(position, WINDOW_BYTES.min(end.saturating_sub(position)) as usize)
        };
        // The checksum does not cover a batch's base offset, so each must follow from the last.
        let (mut position, mut window, mut expected) = (0, Bytes::new(), base);
        while let Some(claimed) = landmark {
            let there = read_window(claimed.position).await?;
            if let Some(header) = Header::parse(&there)
                .ok()
                .filter(|header| header.last_offset() == claimed.last_offset)
            {
                expected = header.base_offset();
                (position, window) = (claimed.position, there);
                break;
            }
            landmark =
                self.with_index(base, |index| index.before_offset(claimed.last_offset)).await?;
        }
        while position < end {
            if window.len() < HEADER_BYTES {
                window = read_window(position).await?;
            }
            let header = Header::parse(&window)
                .map_err(|error| StorageError::damaged(file.path(), position, error))?;
            let bytes = position..position + header.size_bytes() as u64;
            if bytes.end > end {
                return Err(StorageError::damaged(
                    file.path(),
                    position,
                    "the file ends inside a batch",
                ));
            }
            if std::mem::replace(&mut expected, header.end_offset()) != header.base_offset() {
                return Err(StorageError::damaged(
                    file.path(),
                    position,
                    "a batch does not follow the one before",
                ));
            }
            if is_wanted(header, &bytes) {
                return Ok(Some(Located { base_offset: header.base_offset(), bytes }));
            }
            window = window.slice(header.size_bytes().min(window.len())..);
            position = bytes.end;
        }
        Ok(None)
    }

    pub(super) fn with_segment<T>(
        &self,
        offset: Offset,
        inspect: impl FnOnce(&mut Segment) -> T,
    ) -> Result<T, StorageError> {
        let contents = &mut self.state.borrow_mut().contents;
        let (start, end) = (contents.start(), contents.end().offset);
        contents.segment_at(offset).map(inspect).ok_or(StorageError::OutOfRange {
            offset,
            start,
            end,
        })
    }

    /// Looks in a segment's index, which is loaded, or made again, if it is not in memory.
    pub(super) async fn with_index<T>(
        &self,
        base: Offset,
        search: impl Fn(&Index) -> T,
    ) -> Result<T, StorageError> {
        if let Some(found) =
            self.with_segment(base, |segment| segment.index.as_ref().map(&search))?
        {
            return Ok(found);
        }
        let cached = self.store.caches.borrow_mut().indexes.get((self.key, base));
        match cached {
            Some(index) => Ok(search(&index)),
            None => Ok(search(&*self.load_index(base).await?)),
        }
    }

    async fn load_index(&self, base: Offset) -> Result<Rc<Index>, StorageError> {
        let (end, size_bytes) =
            self.with_segment(base, |segment| (segment.end, segment.size_bytes))?;
        let directory = self.directory.clone();
        let (mut index, is_whole) =
            unblock(move |disk| Index::load(disk, &directory, base..end, size_bytes)).await?;
        if !is_whole {
            // This writes files, which must not outlive their segment.
            let _chore = self.chore.lock().await;
            self.ensure_open().and(self.with_segment(base, |_| ()))?;
            let (directory, interval_bytes) =
                (self.directory.clone(), self.config().index_interval_bytes);
            match unblock(move |disk| rebuild_index(disk, &directory, base..end, interval_bytes))
                .await
            {
                Ok(rebuilt) => index = rebuilt,
                // The entries that we have still lead to the batches before the damage.
                Err(StorageError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let index = Rc::new(index);
        self.store.caches.borrow_mut().indexes.insert(
            (self.key, base),
            index.clone(),
            index.memory_bytes(),
        );
        Ok(index)
    }
}

fn first_record_since(batch: &[u8], time: Timestamp) -> Result<Option<Found>, BatchError> {
    let leader_epoch = Header::parse(batch)?.leader_epoch();
    let mut decompressor = Decompressor::default();
    let mut records = decompressor.records(batch, MAX_EXPANDED_BYTES)?;
    let record = records
        .find(|record| !record.as_ref().is_ok_and(|record| record.timestamp < time))
        .transpose()?;
    Ok(record.map(|record| Found {
        offset: record.offset,
        timestamp: record.timestamp,
        leader_epoch,
    }))
}
