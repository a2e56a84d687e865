//! Files of checksummed frames, in which a torn end can be told from damage. The journal and the
//! quorum's log are such files.
//!
//! The first block holds 8 bytes that name the kind of file, a random 64-bit nonce, and a checksum.
//! Each frame after it has the nonce, a checksum of the rest of the frame, the payload's length,
//! how much of the file was durable when the frame was written, and the payload. Only the current
//! nonce counts, so a new one empties the file, and no payload can pose as a frame.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};

use super::StorageError;
use crate::record::checksum;
use crate::runtime::{self, BLOCK_BYTES, aligned_buffer};

/// Where the first frame starts.
pub const FIRST_FRAME: u64 = BLOCK_BYTES as u64;

pub const FRAME_HEADER_BYTES: usize = 24;
const CHECKSUM_AT: usize = 8;
const LENGTH_AT: usize = 12;

/// One kind of framed file.
#[derive(Clone, Copy)]
pub struct Format {
    pub magic: &'static [u8; 8],
    /// Frames are padded to a multiple of this.
    pub alignment: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nonce(u64);

impl Nonce {
    pub fn random() -> Self {
        Self(runtime::random() as u64 | 1)
    }
}

/// The intact frames of a file.
pub struct Frames {
    pub nonce: Nonce,
    pub payloads: Vec<Bytes>,
    /// Where the next frame goes.
    pub end: u64,
    /// Some of a later frame reached the disk, though the one before it did not.
    has_remnants: bool,
    /// The file ends before the frame at `end` would, or where its header would be.
    pub is_cut_short: bool,
}

impl Frames {
    /// Whether frames can be written from the start, with no old one to turn up behind them.
    pub fn is_blank(&self) -> bool {
        self.payloads.is_empty() && !self.has_remnants
    }
}

impl Format {
    /// The first block of a file, aligned for direct I/O.
    pub fn first_block(self, nonce: Nonce) -> Bytes {
        let mut block = aligned_buffer(BLOCK_BYTES);
        block.put_slice(self.magic);
        block.put_u64(nonce.0);
        block.put_u32(checksum(&block));
        block.resize(BLOCK_BYTES, 0);
        block.freeze()
    }

    pub fn frame_bytes(self, payload_bytes: usize) -> usize {
        (FRAME_HEADER_BYTES + payload_bytes).next_multiple_of(self.alignment)
    }

    /// Makes `frame` one around its payload, which is in place after the header.
    pub fn finish_frame(
        self,
        frame: &mut [u8],
        payload_bytes: usize,
        nonce: Nonce,
        durable_bytes: u64,
    ) {
        assert_eq!(frame.len(), self.frame_bytes(payload_bytes));
        let (frame, padding) = frame.split_at_mut(FRAME_HEADER_BYTES + payload_bytes);
        padding.fill(0);
        let mut header = &mut frame[..FRAME_HEADER_BYTES];
        header.put_u64(nonce.0);
        header.put_u32(0);
        header.put_u32(payload_bytes.try_into().expect("a frame is under 4 GB"));
        header.put_u64(durable_bytes);
        let sum = checksum(&frame[LENGTH_AT..]);
        (&mut frame[CHECKSUM_AT..]).put_u32(sum);
    }

    /// Reads up to the first bad frame. That is damage if a later frame says that it was durable.
    pub fn read(self, path: &Path, file: &Bytes) -> Result<Frames, StorageError> {
        let nonce =
            file.get(self.magic.len()..).and_then(|mut rest| rest.try_get_u64().ok()).map(Nonce);
        let nonce = nonce.filter(|&nonce| file.starts_with(&self.first_block(nonce)[..20]));
        let nonce = nonce
            .ok_or_else(|| StorageError::damaged(path, 0, "its header is not as it was written"))?;

        let (mut payloads, mut end) = (Vec::new(), BLOCK_BYTES);
        while let Some(payload) = file.get(end..).and_then(|rest| payload(rest, nonce)) {
            end += self.frame_bytes(payload.len());
            payloads.push(file.slice_ref(payload));
        }
        let rest = file.get(end..).unwrap_or_default();
        let vouches_for_it = |at: usize| {
            let durable_bytes =
                rest.get(at + LENGTH_AT + 4..).and_then(|mut field| field.try_get_u64().ok());
            durable_bytes
                .is_some_and(|durable| end < durable as usize && durable as usize <= end + at)
        };
        let remnants: Vec<_> = memchr::memmem::find_iter(rest, &nonce.0.to_be_bytes()).collect();
        if remnants.iter().copied().any(vouches_for_it) {
            return Err(StorageError::damaged(
                path,
                end as u64,
                "a frame that was synced fails its checksum",
            ));
        }
        let claimed = rest.get(LENGTH_AT..).and_then(|mut field| field.try_get_u32().ok());
        let claimed = claimed.filter(|_| remnants.first() == Some(&0)).unwrap_or(0) as usize;
        let is_cut_short = rest.len() < FRAME_HEADER_BYTES + claimed;
        Ok(Frames {
            nonce,
            payloads,
            end: end as u64,
            has_remnants: !remnants.is_empty(),
            is_cut_short,
        })
    }
}

fn payload(frame: &[u8], nonce: Nonce) -> Option<&[u8]> {
    let mut header = frame.get(..FRAME_HEADER_BYTES)?;
    let (found, sum, length) =
        (Nonce(header.get_u64()), header.get_u32(), header.get_u32() as usize);
    let frame = frame.get(..FRAME_HEADER_BYTES + length).filter(|_| found == nonce)?;
    (checksum(&frame[LENGTH_AT..]) == sum).then_some(&frame[FRAME_HEADER_BYTES..])
}
