//! Reading by offset: from the tail cache, from the file into memory, or as a range to splice.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use super::search::Located;
use super::{Log, State};
use crate::record::{Batches, Offset};
use crate::runtime::File;
use crate::storage::StorageError;

/// From this size on, splicing costs less than reading and sending.
const SPLICE_BYTES: usize = 96 << 10;

/// The most that one read checks, unless one batch is larger.
const CHECK_BYTES: usize = 1 << 20;

/// How far a read may go.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// No batch that reaches this offset is returned.
    pub below: Offset,
    pub max_bytes: usize,
    /// Return the first batch even if it is larger than `max_bytes`, so that a reader gets on.
    pub at_least_one: bool,
}

impl ReadLimits {
    pub(super) fn admits(self, taken_bytes: usize, batch_bytes: usize) -> bool {
        taken_bytes + batch_bytes <= self.max_bytes || taken_bytes == 0 && self.at_least_one
    }
}

/// Bytes of a log. A file's range stays valid even if its segment is deleted.
#[derive(Clone, Debug)]
pub enum Piece {
    Memory(Bytes),
    File { file: File, position: u64, length: usize },
}

impl Piece {
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File { length, .. } => *length,
        }
    }
}

/// Whole, consecutive batches. The first may start before the offset that was asked for, or, in a
/// compacted log, after it.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub pieces: SmallVec<[Piece; 1]>,
    pub size_bytes: usize,
    /// How many offsets it has from the one that was asked for.
    pub record_count: u64,
    /// There is more to read below the limit.
    pub is_cut_short: bool,
}

impl From<Bytes> for Slice {
    /// Its records are not counted.
    fn from(batches: Bytes) -> Self {
        let mut slice = Self::default();
        slice.push(Piece::Memory(batches));
        slice
    }
}

impl Slice {
    pub(crate) fn push(&mut self, piece: Piece) {
        if piece.size_bytes() > 0 {
            self.size_bytes += piece.size_bytes();
            self.pieces.push(piece);
        }
    }

    fn has_only_empty_batches(&self) -> bool {
        let is_empty =
            |bytes| Batches::new(bytes).flatten().all(|(header, _)| header.record_count() == 0);
        matches!(&self.pieces[..], [Piece::Memory(bytes)] if is_empty(bytes))
    }
}

impl Log {
    /// Written batches, starting with the one that holds `from`: that one, and then up to
    /// `max_bytes` in all. It is empty only at the end of the log. Walk it with [`Batches`].
    pub async fn read(&self, from: Offset, max_bytes: usize) -> Result<Bytes, StorageError> {
        let limits = ReadLimits { below: self.written_offset(), max_bytes, at_least_one: true };
        let slice = self.slice(from, limits).await?;
        match &slice.pieces[..] {
            [Piece::File { file, position, length }] => Ok(file.read(*position, *length).await?),
            [Piece::Memory(bytes)] => Ok(bytes.clone()),
            pieces => {
                let mut joined = BytesMut::with_capacity(slice.size_bytes);
                for piece in pieces {
                    let Piece::Memory(bytes) = piece else {
                        unreachable!("a file's range comes alone")
                    };
                    joined.extend_from_slice(bytes);
                }
                Ok(joined.freeze())
            }
        }
    }

    /// Like [`Self::read`], but leaves large ranges in their file, to be sent without a copy.
    pub async fn slice(&self, from: Offset, limits: ReadLimits) -> Result<Slice, StorageError> {
        self.ensure_in_range(from, self.start_offset())?;
        let mut slice = self.slice_to_copy(from, limits).await?;
        // Some clients never get past an answer that has batches but no records.
        let mut next = from;
        while slice.is_cut_short && slice.has_only_empty_batches() {
            next = next + slice.record_count;
            slice = Box::pin(self.slice_to_copy(next, limits)).await?;
        }
        slice.record_count += next - from;
        Ok(slice)
    }

    /// Like [`Self::slice`], but it skips no batch, and may start at [`Self::stored_start_offset`].
    pub async fn slice_to_copy(
        &self,
        from: Offset,
        mut limits: ReadLimits,
    ) -> Result<Slice, StorageError> {
        self.ensure_in_range(from, self.stored_start_offset())?;
        limits.below = limits.below.min(self.written_offset());
        {
            let State { tail, removals, .. } = &mut *self.state.borrow_mut();
            if from >= limits.below {
                tail.expect_reader();
                return Ok(Slice::default());
            }
            if !limits.admits(0, 1) {
                return Ok(Slice { is_cut_short: true, ..Slice::default() });
            }
            if from >= removals.sparse_end
                && let Some(slice) = tail.read(from, limits)
            {
                return Ok(slice);
            }
        }
        let slice = Box::pin(self.slice_from_file(from, limits)).await;
        // A cut may have changed what was read. And whatever went wrong, retention may be why.
        self.ensure_open()?;
        slice
            .or_else(|error| self.ensure_in_range(from, self.stored_start_offset()).and(Err(error)))
    }

    /// Has every range checked again when it is next read, as if an earlier process had written it.
    pub fn distrust(&self) {
        let State { contents, writer, .. } = &mut *self.state.borrow_mut();
        for segment in contents.segments.iter_mut().filter(|it| it.base <= writer.written.segment) {
            let end = writer.written.position_in(segment.base).unwrap_or(segment.size_bytes);
            segment.unchecked = std::iter::once(0..end).collect();
        }
    }

    fn ensure_in_range(&self, offset: Offset, start: Offset) -> Result<(), StorageError> {
        self.ensure_open()?;
        let end = self.end_offset();
        if start <= offset && offset <= end {
            Ok(())
        } else {
            Err(StorageError::OutOfRange { offset, start, end })
        }
    }

    async fn slice_from_file(
        &self,
        from: Offset,
        limits: ReadLimits,
    ) -> Result<Slice, StorageError> {
        let _pinned = self.pin(from).await;
        let _permit = self.store.reads.acquire().await;
        let (base, segment_end, segment_bytes) =
            self.with_segment(from, |segment| (segment.base, segment.end, segment.size_bytes))?;
        let file = self.file_to_read(base).await?;
        let first = self.locate(&file, from).await?;
        let (limit, limit_offset) = if limits.below < segment_end {
            self.start_of(&file, base, limits.below).await?
        } else {
            (segment_bytes, segment_end)
        };
        let first_bytes = (first.bytes.end - first.bytes.start) as usize;
        if first.bytes.end > limit || !limits.admits(0, first_bytes) {
            return Ok(Slice { is_cut_short: first.bytes.end <= limit, ..Slice::default() });
        }

        let start = first.bytes.start;
        let up_to = |max_bytes: usize| {
            start..limit.min(start.saturating_add(max_bytes.max(first_bytes) as u64))
        };
        let wanted = up_to(limits.max_bytes);
        let (piece, end) = if !self.with_segment(base, |segment| segment.is_checked(&wanted))? {
            let range = up_to(limits.max_bytes.min(CHECK_BYTES));
            let read_bytes = range.end - start;
            whole_batches(
                self.read_and_check(&file, range, first.base_offset).await?,
                read_bytes,
                from,
            )
        } else if wanted.end - start < SPLICE_BYTES as u64 {
            let read_bytes = wanted.end - start;
            whole_batches(file.read(start, read_bytes as usize).await?, read_bytes, from)
        } else {
            let (position, end) = if wanted.end == limit {
                (limit, limit_offset)
            } else {
                self.boundary_up_to(&file, base, wanted.end).await?
            };
            (Piece::File { file, position: start, length: (position - start) as usize }, end)
        };

        if end == limits.below {
            self.state.borrow_mut().tail.expect_reader();
        }
        let (size_bytes, is_cut_short) = (piece.size_bytes(), end < limits.below);
        Ok(Slice { pieces: [piece].into(), size_bytes, record_count: end - from, is_cut_short })
    }

    /// The position and base offset of the batch that holds `offset`. That is nearly always a mark.
    async fn start_of(
        &self,
        file: &File,
        base: Offset,
        offset: Offset,
    ) -> Result<(u64, Offset), StorageError> {
        let known = {
            let State { writer, syncer, .. } = &*self.state.borrow();
            [writer.written, syncer.durable].into_iter().find(|mark| mark.offset == offset)
        };
        match known.and_then(|mark| mark.position_in(base)) {
            Some(position) => Ok((position, offset)),
            None => self.locate(file, offset).await.map(Located::start),
        }
    }

    /// The position and the offset at which the last whole batch before `position` ends.
    async fn boundary_up_to(
        &self,
        file: &File,
        base: Offset,
        position: u64,
    ) -> Result<(u64, Offset), StorageError> {
        let next = self.batch_at(file, base, position).await?;
        if next.base_offset >= self.sparse_end() {
            return Ok(next.start());
        }
        let last = self.batch_at(file, base, next.bytes.start - 1).await?;
        Ok((last.bytes.end, last.end_offset))
    }

    async fn batch_at(
        &self,
        file: &File,
        base: Offset,
        position: u64,
    ) -> Result<Located, StorageError> {
        let landmark = self.with_index(base, |index| index.up_to_position(position)).await?;
        let batch = self.walk(file, base, landmark, |_, bytes| bytes.end > position).await?;
        Ok(batch.expect("a walk covers every written byte"))
    }

    /// Splicing checks nothing, so bytes that an earlier process wrote are checked when first read.
    /// Returns the good batches at the start of `range`, of which there must be one.
    pub(super) async fn read_and_check(
        &self,
        file: &File,
        range: Range<u64>,
        base_offset: Offset,
    ) -> Result<Bytes, StorageError> {
        let bytes = file.read(range.start, (range.end - range.start) as usize).await?;
        let mut verifier = self.verifier_at(base_offset)?;
        let mut good_bytes = 0;
        for batch in Batches::new(&bytes) {
            let verdict = batch
                .map_err(|error| error.to_string())
                .and_then(|(header, batch)| verifier.verify(header, batch).map(|()| batch.len()));
            match verdict {
                Ok(size_bytes) => good_bytes += size_bytes,
                Err(_) if good_bytes > 0 => break,
                Err(reason) => return Err(StorageError::damaged(file.path(), range.start, reason)),
            }
        }
        self.with_segment(base_offset, |segment| {
            segment.mark_checked(&(range.start..range.start + good_bytes as u64))
        })?;
        Ok(bytes.slice(..good_bytes))
    }
}

/// The whole batches at the start of `bytes`, and the offset at which they end.
fn whole_batches(bytes: Bytes, read_bytes: u64, from: Offset) -> (Piece, Offset) {
    let batches = Batches::new(&bytes).map_while(Result::ok);
    let (length, end) = batches.fold((0, from), |(length, _), (header, batch)| {
        (length + batch.len(), header.end_offset())
    });
    // Readers account for what they are given, so it must not keep much more than that alive.
    let kept = if (length as u64) < read_bytes / 2 {
        Bytes::copy_from_slice(&bytes[..length])
    } else {
        bytes.slice(..length)
    };
    (Piece::Memory(kept), end.max(from))
}
