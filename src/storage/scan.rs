//! Reads a segment's batches in order, checking each. It blocks, so it runs on the pool.

use bytes::{Buf, BytesMut};

use super::StorageError;
use crate::record::{HEADER_BYTES, Header, LeaderEpoch, Offset};
use crate::runtime::File;

/// Small enough to be checked while it is still in the CPU's cache.
const READ_BYTES: usize = 256 << 10;

/// Checks stored batches one after another. The checksum covers neither a batch's base offset nor
/// its epoch, so those are checked against the batch before.
#[derive(Clone, Copy)]
pub struct Verifier {
    pub next_offset: Offset,
    pub epoch: Option<LeaderEpoch>,
    /// Compaction may have left gaps below this.
    sparse_end: Offset,
}

impl Verifier {
    pub fn new(next_offset: Offset, sparse_end: Offset) -> Self {
        Self { next_offset, epoch: None, sparse_end }
    }

    pub fn verify(&mut self, header: Header<'_>, batch: &[u8]) -> Result<(), String> {
        header.verify(batch).map_err(|error| error.to_string())?;
        self.follow(header)
    }

    /// Checks only that the batch may come next.
    pub fn follow(&mut self, header: Header<'_>) -> Result<(), String> {
        let (base, end) = (header.base_offset(), header.end_offset());
        if base < self.next_offset || base > self.next_offset && end > self.sparse_end {
            return Err(format!("offset {base} stands where {} should", self.next_offset));
        }
        if header.leader_epoch() < self.epoch {
            return Err("its leader epoch is older than the one before".to_owned());
        }
        (self.next_offset, self.epoch) = (end, header.leader_epoch());
        Ok(())
    }
}

/// Gives each batch from some position to the end of a file. A bad one is [`StorageError::Damaged`].
pub struct Scanner {
    file: File,
    size_bytes: u64,
    verifier: Verifier,
    /// The last batch that was given starts the buffer, and is here in the file.
    last: std::ops::Range<u64>,
    buffer: BytesMut,
}

impl Scanner {
    pub fn new(file: File, position: u64, verifier: Verifier) -> Result<Self, StorageError> {
        let (size_bytes, last) = (file.blocking_size_bytes()?, position..position);
        Ok(Self { file, size_bytes, verifier, last, buffer: BytesMut::new() })
    }

    pub fn next(&mut self) -> Result<Option<(Header<'_>, &[u8])>, StorageError> {
        self.buffer.advance((self.last.end - self.last.start) as usize);
        self.last.start = self.last.end;
        if self.last.end >= self.size_bytes {
            return Ok(None);
        }
        self.fill(HEADER_BYTES)?;
        let batch_bytes = Header::parse(&self.buffer).map_err(|it| self.damaged(it))?.size_bytes();
        self.fill(batch_bytes)?;
        let batch = &self.buffer[..batch_bytes];
        let header = Header::parse(batch).expect("it was just parsed");
        self.verifier.verify(header, batch).map_err(|reason| self.damaged(reason))?;
        self.last.end += batch_bytes as u64;
        Ok(Some((header, batch)))
    }

    /// Call it after the last batch.
    pub fn ensure_ends_at(&self, expected: Offset) -> Result<(), StorageError> {
        match self.verifier.next_offset {
            end if end == expected => Ok(()),
            end => Err(self.damaged(format!("it ends at offset {end}, and should at {expected}"))),
        }
    }

    /// For the last batch, whose checksum is right. Every replica has the same, so none could repair it.
    pub fn unusable(&self, reason: impl ToString) -> StorageError {
        StorageError::unusable(self.file.path(), self.last.start, reason)
    }

    fn damaged(&self, reason: impl ToString) -> StorageError {
        StorageError::damaged(self.file.path(), self.last.start, reason)
    }

    fn fill(&mut self, wanted: usize) -> Result<(), StorageError> {
        let (held, left) = (self.buffer.len(), (self.size_bytes - self.last.start) as usize);
        if wanted > left {
            return Err(self.damaged("the file ends inside a batch"));
        }
        if held < wanted {
            let length = (wanted - held).max(READ_BYTES).min(left - held);
            self.file.blocking_read(self.last.start + held as u64, &mut self.buffer, length)?;
        }
        Ok(())
    }
}

/// What `inspect` makes of the header at `position`, if there is one.
pub fn peek<T>(file: &File, position: u64, inspect: impl FnOnce(Header<'_>) -> T) -> Option<T> {
    let mut bytes = BytesMut::new();
    file.blocking_read(position, &mut bytes, HEADER_BYTES).ok()?;
    Header::parse(&bytes).ok().map(inspect)
}
