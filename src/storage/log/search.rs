//! Finding a batch by offset, or a record by time: bisect the index, then walk a few headers.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use bytes::Bytes;

use super::{Log, State};
use crate::record::{
    BatchError, Codec, Decompressor, HEADER_BYTES, Header, LeaderEpoch, MAX_STORED_EXPANDED_BYTES,
    Offset, Record, Timestamp,
};
use crate::runtime::{File, unblock};
use crate::storage::StorageError;
use crate::storage::index::{Index, Landmark};
use crate::storage::recovery::rebuild_index;
use crate::storage::scan::Verifier;
use crate::storage::segment::Segment;

/// With the default index interval, one read of this size holds all the headers between entries.
const WINDOW_BYTES: u64 = 4096 + 2 * HEADER_BYTES as u64;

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
    pub end_offset: Offset,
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
        let mut from = Offset(0);
        loop {
            self.ensure_open()?;
            let later = {
                let State { contents, writer, .. } = &*self.state.borrow();
                from = from.max(self.start_offset());
                let mut segments = contents.segments.iter();
                let segment = segments.find(|it| it.end > from && it.largest_time.0 >= time);
                segment
                    .map(|segment| segment.base.max(from))
                    .filter(|&at| at < writer.written.offset)
            };
            let Some(later) = later else { return Ok(None) };
            // A cut may have changed what was read.
            match self.find_in_segment(later, time).await {
                Ok(ControlFlow::Break(found)) => return self.ensure_open().map(|()| Some(found)),
                Ok(ControlFlow::Continue(next)) => from = next,
                Err(_) if later < self.stored_start_offset() => {} // Retention took it meanwhile.
                Err(error) => return self.ensure_open().and(Err(error)),
            }
        }
    }

    /// Looks in one batch, at most. The record that gave that its time may have been deleted.
    async fn find_in_segment(
        &self,
        from: Offset,
        time: Timestamp,
    ) -> Result<ControlFlow<Found, Offset>, StorageError> {
        let _pinned = self.pin(from).await;
        let _permit = self.store.reads.acquire().await;
        let written = self.written_offset();
        let (base, end) =
            self.with_segment(from, |segment| (segment.base, segment.end.min(written)))?;
        let file = self.file_to_read(base).await?;
        let landmark = self
            .with_index(base, |index| index.before_time(time).max(index.before_offset(from + 1)));
        let is_wanted = |header: Header<'_>, _: &_| {
            header.max_timestamp() >= time && header.last_offset() >= from
        };
        let Some(batch) = self.walk(&file, base, landmark.await?, is_wanted).await? else {
            return Ok(ControlFlow::Continue(end));
        };
        let bytes = self.read_and_check(&file, batch.bytes.clone(), batch.base_offset).await?;
        let is_compressed = Header::parse(&bytes).is_ok_and(|header| header.codec() != Codec::None);
        let search = move || first_record_since(&bytes, from, time);
        let found = if is_compressed { unblock(move |_| search()).await } else { search() };
        // Its checksum is right, so every replica has the same, and none could repair it.
        found.map_err(|reason| StorageError::unusable(file.path(), batch.bytes.start, reason))
    }

    /// The batch that holds `offset`, which is written, or the next if compaction has dropped that.
    pub(super) async fn locate(
        &self,
        file: &File,
        offset: Offset,
    ) -> Result<Located, StorageError> {
        let base = self.with_segment(offset, |segment| segment.base)?;
        let landmark = self.with_index(base, |index| index.before_offset(offset + 1)).await?;
        match self.walk(file, base, landmark, |header, _| header.last_offset() >= offset).await? {
            Some(batch) if batch.base_offset <= offset.max(self.sparse_end()) => Ok(batch),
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

    /// For the batches from `offset` to the end of its segment.
    pub(super) fn verifier_at(&self, offset: Offset) -> Result<Verifier, StorageError> {
        let sparse_end = self.sparse_end();
        self.with_segment(offset, |segment| Verifier::new(offset, sparse_end.min(segment.end)))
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
        let (mut position, mut window, mut verifier) = (0, Bytes::new(), self.verifier_at(base)?);
        while let Some(claimed) = landmark {
            let there = read_window(claimed.position).await?;
            if let Some(header) = Header::parse(&there)
                .ok()
                .filter(|header| header.last_offset() == claimed.last_offset)
            {
                verifier.next_offset = header.base_offset();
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
            verifier
                .follow(header)
                .map_err(|reason| StorageError::damaged(file.path(), position, reason))?;
            if is_wanted(header, &bytes) {
                let (base_offset, end_offset) = (header.base_offset(), header.end_offset());
                return Ok(Some(Located { base_offset, end_offset, bytes }));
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
            let sparse_end = self.sparse_end();
            let rebuilding = unblock(move |disk| {
                rebuild_index(disk, &directory, base..end, sparse_end, interval_bytes)
            });
            match rebuilding.await {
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

/// Or else where the batch ends.
fn first_record_since(
    batch: &[u8],
    from: Offset,
    time: Timestamp,
) -> Result<ControlFlow<Found, Offset>, BatchError> {
    let header = Header::parse(batch)?;
    for record in Decompressor::default().records(batch, MAX_STORED_EXPANDED_BYTES)? {
        let Record { offset, timestamp, .. } = record?;
        if offset >= from && timestamp >= time {
            return Ok(ControlFlow::Break(Found {
                offset,
                timestamp,
                leader_epoch: header.leader_epoch(),
            }));
        }
    }
    Ok(ControlFlow::Continue(header.end_offset()))
}
