//! A connection's unsent frames: bytes, with batches from memory or from files in between.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};

use super::{Piece, Slice};
use crate::runtime::{Chunks, Socket};

/// Copying less than this costs less than sending it as a chunk of its own.
const COPY_BYTES: usize = 4 << 10;

/// Encoded frames share buffers of this size.
const BUFFER_BYTES: usize = 2 << 10;

#[derive(Default)]
pub struct Outgoing {
    bytes: BytesMut,
    pieces: Pieces,
}

/// What is not copied into the bytes, each with the position in them at which it belongs.
#[derive(Default)]
pub struct Pieces {
    list: Vec<(usize, Piece)>,
    size_bytes: usize,
}

impl Pieces {
    pub fn place(&mut self, bytes: &mut BytesMut, slice: Slice) {
        for piece in slice.pieces {
            match piece {
                Piece::Memory(small) if small.len() < COPY_BYTES => bytes.put(small),
                piece => {
                    self.size_bytes += piece.size_bytes();
                    self.list.push((bytes.len(), piece));
                }
            }
        }
    }
}

impl Outgoing {
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + self.pieces.size_bytes
    }

    /// Adds a frame: a 32-bit length, and what `encode` writes.
    pub fn push(&mut self, encode: impl FnOnce(&mut BytesMut, &mut Pieces)) {
        if self.bytes.capacity() - self.bytes.len() < BUFFER_BYTES / 8 {
            self.bytes.reserve(BUFFER_BYTES);
        }
        let length_at = self.bytes.len();
        self.bytes.put_u32(0);
        let before = self.size_bytes();

        encode(&mut self.bytes, &mut self.pieces);
        let length = (self.size_bytes() - before) as u32;
        (&mut self.bytes[length_at..]).put_u32(length);
    }

    /// Takes all that is waiting. A buffer that has grown large goes with it.
    pub fn take(&mut self) -> Unsent {
        let bytes = if self.bytes.capacity() > 16 * BUFFER_BYTES {
            std::mem::take(&mut self.bytes)
        } else {
            self.bytes.split()
        };
        Unsent { bytes: bytes.freeze(), pieces: std::mem::take(&mut self.pieces).list }
    }
}

pub struct Unsent {
    bytes: Bytes,
    pieces: Vec<(usize, Piece)>,
}

impl Unsent {
    pub fn memory_bytes(&self) -> usize {
        let in_memory = self.pieces.iter().filter(|(_, piece)| matches!(piece, Piece::Memory(_)));
        self.bytes.len() + in_memory.map(|(_, piece)| piece.size_bytes()).sum::<usize>()
    }

    pub async fn send(self, socket: &Socket) -> io::Result<()> {
        let Self { mut bytes, pieces } = self;
        let (mut chunks, mut taken, count) = (Chunks::new(), 0, pieces.len());
        for (number, (at, piece)) in pieces.into_iter().enumerate() {
            if at > taken {
                chunks.push(bytes.split_to(at - std::mem::replace(&mut taken, at)));
            }
            match piece {
                Piece::Memory(batches) => chunks.push(batches),
                Piece::File { file, position, length } => {
                    socket.send(std::mem::take(&mut chunks), true).await?;
                    let more = number + 1 < count || !bytes.is_empty();
                    Box::pin(socket.send_file(&file, position, length, more)).await?;
                }
            }
        }
        chunks.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
        socket.send(chunks, false).await
    }
}
