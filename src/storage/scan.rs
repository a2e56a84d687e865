//! Reads a segment's batches in order, checking each. It blocks, so it runs on the pool.

use bytes::{Buf, BytesMut};

use super::StorageError;
use crate::record::{HEADER_BYTES, Header, LeaderEpoch, Offset};
use crate::runtime::File;

/// Small enough to be checked while it is still in the CPU's cache.
const READ_BYTES: usize = 256 << 10;

/// Checks stored batches one after another. The checksum covers neither a batch's base offset nor
/// its epoch, so those are checked against the batch before.
pub struct Verifier {
    pub next_offset: Offset,
    epoch: Option<LeaderEpoch>,
}

impl Verifier {
    pub fn starting_at(next_offset: Offset) -> Self {
        Self { next_offset, epoch: None }
    }

    /// For batches that follow one of `epoch`.
    pub fn after(self, epoch: Option<LeaderEpoch>) -> Self {
        Self { epoch, ..self }
    }

    pub fn verify(&mut self, header: Header<'_>, batch: &[u8]) -> Result<(), String> {
        header.verify(batch).map_err(|error| error.to_string())?;
        if header.base_offset() != self.next_offset {
            return Err(format!(
                "offset {} stands where {} should",
                header.base_offset(),
                self.next_offset
            ));
        }
        if header.leader_epoch() < self.epoch {
            return Err("its leader epoch is older than the one before".to_owned());
        }
        (self.next_offset, self.epoch) = (header.end_offset(), header.leader_epoch());
        Ok(())
    }
}

/// Visits each batch from `position`, where `offset` starts, to the end of the file. The first
/// bad one ends the scan with [`StorageError::Damaged`].
pub fn scan(
    file: &File,
    mut position: u64,
    offset: Offset,
    mut visit: impl FnMut(Header<'_>),
) -> Result<(), StorageError> {
    let size_bytes = file.blocking_size_bytes()?;
    let mut verifier = Verifier::starting_at(offset);
    let mut buffer = BytesMut::new();
    while position < size_bytes {
        let left = (size_bytes - position) as usize;
        let damaged = |reason: String| StorageError::damaged(file.path(), position, reason);
        let fill = |buffer: &mut BytesMut, wanted: usize| match buffer.len() {
            _ if wanted > left => Err(damaged("the file ends inside a batch".to_owned())),
            held if held >= wanted => Ok(()),
            held => {
                let length = (wanted - held).max(READ_BYTES).min(left - held);
                Ok(file.blocking_read(position + held as u64, buffer, length)?)
            }
        };
        fill(&mut buffer, HEADER_BYTES)?;
        let batch_bytes =
            Header::parse(&buffer).map_err(|error| damaged(error.to_string()))?.size_bytes();
        fill(&mut buffer, batch_bytes)?;

        let header = Header::parse(&buffer).expect("it was just parsed");
        verifier.verify(header, &buffer[..batch_bytes]).map_err(damaged)?;
        visit(header);
        buffer.advance(batch_bytes);
        position += batch_bytes as u64;
    }
    Ok(())
}

/// What `inspect` makes of the header at `position`, if there is one.
pub fn peek<T>(file: &File, position: u64, inspect: impl FnOnce(Header<'_>) -> T) -> Option<T> {
    let mut bytes = BytesMut::new();
    file.blocking_read(position, &mut bytes, HEADER_BYTES).ok()?;
    Header::parse(&bytes).ok().map(inspect)
}
