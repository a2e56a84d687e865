//! The tail cache: recent writes, kept for readers who have caught up.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::append::Write;
use super::{Log, Piece, ReadLimits, Slice};
use crate::record::{Batches, Offset};

/// Splicing a larger write from the page cache costs less than copying it twice.
const MAX_WRITE_BYTES: usize = 128 << 10;

/// Caching stops when this much has been written with no reader at the tail.
const PATIENCE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Tail {
    /// Ascending, with gaps where a write was not cached. Each is a copy, so as not to keep alive
    /// the much larger buffers that its batches arrived in.
    writes: VecDeque<(Range<Offset>, Bytes)>,
    patience_bytes: usize,
}

impl Tail {
    pub fn expect_reader(&mut self) {
        self.patience_bytes = PATIENCE_BYTES;
    }

    /// `None` unless the batch that holds `from` is cached.
    pub fn read(&mut self, from: Offset, limits: ReadLimits) -> Option<Slice> {
        let first = self.writes.partition_point(|(offsets, _)| offsets.end <= from);
        self.writes.get(first).filter(|(offsets, _)| offsets.start <= from)?;
        self.expect_reader();

        let (mut slice, mut next) = (Slice::default(), from);
        for (offsets, bytes) in self.writes.range(first..) {
            if offsets.start > next {
                break;
            }
            let mut taken = 0..0;
            for (header, batch) in Batches::new(bytes).map_while(Result::ok) {
                if header.end_offset() <= from {
                    taken = taken.end + batch.len()..taken.end + batch.len();
                } else if header.end_offset() <= limits.below
                    && limits.admits(slice.size_bytes + taken.len(), batch.len())
                {
                    taken.end += batch.len();
                    next = header.end_offset();
                } else {
                    break;
                }
            }
            slice.push(Piece::Memory(bytes.slice(taken)));
        }
        (slice.record_count, slice.is_cut_short) = (next - from, next < limits.below);
        Some(slice)
    }
}

impl Log {
    pub(super) fn cache_write(self: &Rc<Self>, write: &Write) {
        let size_bytes = write.size_bytes();
        let mut state = self.state.borrow_mut();
        let is_wanted = state.tail.patience_bytes > 0 && size_bytes <= MAX_WRITE_BYTES;
        state.tail.patience_bytes = state.tail.patience_bytes.saturating_sub(size_bytes);
        if is_wanted {
            state
                .tail
                .writes
                .push_back((write.start.offset..write.end.offset, write.chunks.concat().into()));
            drop(state);
            self.store.caches.borrow_mut().tails.charge(self, size_bytes);
        }
    }

    pub(in crate::storage) fn drop_oldest_cached_write(&self) {
        let writes = &mut self.state.borrow_mut().tail.writes;
        writes.pop_front();
        if writes.len() < writes.capacity() / 4 {
            writes.shrink_to(writes.capacity() / 2);
        }
    }
}
