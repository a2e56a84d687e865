//! Large buffers that are used again, since fresh memory costs a page fault for every 4 KB.

use std::collections::VecDeque;

use bytes::BytesMut;

/// The sizes worth keeping. The allocator does well enough below them, and larger ones are rare.
const POOLED_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=4 << 20;

/// Most memory that one pool keeps.
const POOL_BYTES: usize = 32 << 20;

/// Hands out buffers, and takes each back by itself once every piece of it has been dropped, on
/// whichever core. It does so by keeping an empty piece of its own.
#[derive(Default)]
pub struct BufferPool {
    /// Each buffer's capacity and our piece of it, most recently handed out first.
    buffers: VecDeque<(usize, BytesMut)>,
    total_bytes: usize,
}

impl BufferPool {
    /// An empty buffer with room for at least `capacity` bytes.
    pub fn take(&mut self, capacity: usize) -> BytesMut {
        if !POOLED_BYTES.contains(&capacity) {
            return BytesMut::with_capacity(capacity);
        }
        let capacity = capacity.next_power_of_two();
        let is_free = |(size, piece): &mut (usize, BytesMut)| {
            *size == capacity && piece.try_reclaim(capacity)
        };
        let mut piece = match self.buffers.iter_mut().position(is_free) {
            Some(index) => self.buffers.remove(index).expect("just found").1,
            None => self.allocate(capacity),
        };
        let buffer = piece.split_off(0);
        self.buffers.push_front((capacity, piece));
        buffer
    }

    fn allocate(&mut self, capacity: usize) -> BytesMut {
        self.total_bytes += capacity;
        while self.total_bytes > POOL_BYTES {
            self.total_bytes -= self.buffers.pop_back().expect("the total counts these").0;
        }
        BytesMut::with_capacity(capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_used_again_only_when_its_last_piece_is_gone() {
        let mut pool = BufferPool::default();
        let mut first = pool.take(100_000);
        let address = first.as_ptr();
        first.extend_from_slice(b"still being written");
        let piece = first.split_to(5).freeze();
        drop(first);

        let second = pool.take(100_000);
        assert_ne!(second.as_ptr(), address);
        drop(piece);
        assert_eq!(pool.take(100_000).as_ptr(), address);
    }
}
