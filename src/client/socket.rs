//! A TCP socket on either transport. One read and one write may be under way at once.

use std::io::{self, IoSlice};
use std::mem;
use std::net::Shutdown;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::Interest;
use tokio_uring::buf::BoundedBuf;

use super::{Address, Transport};

/// The most buffers that the kernel takes in one write: `IOV_MAX`.
const MAX_CHUNKS: usize = 1024;

pub(super) enum Socket {
    Ring(tokio_uring::net::TcpStream),
    Epoll(tokio::net::TcpStream),
}

impl Socket {
    pub async fn connect(transport: Transport, address: &Address) -> io::Result<Self> {
        let stream = tokio::net::TcpStream::connect((address.host.as_str(), address.port)).await?;
        stream.set_nodelay(true)?;
        if transport == Transport::Epoll {
            return Ok(Self::Epoll(stream));
        }
        // The ring does the waiting, unless the socket says that it must not.
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        Ok(Self::Ring(tokio_uring::net::TcpStream::from_std(stream)))
    }

    /// Reads at least one byte into the spare capacity of `buffer`.
    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<()> {
        let count = match self {
            Self::Ring(stream) => {
                let filled = buffer.len();
                let (count, lent) = stream.read(mem::take(buffer).slice(filled..)).await;
                *buffer = lent.into_inner();
                count?
            }
            Self::Epoll(stream) => {
                stream.async_io(Interest::READABLE, || stream.try_read_buf(buffer)).await?
            }
        };
        if count == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the broker closed it"));
        }
        Ok(())
    }

    /// Writes from the front of `chunks` without joining them, and removes what was written.
    pub async fn write(&self, chunks: &mut Vec<Bytes>) -> io::Result<()> {
        let front = &chunks[..chunks.len().min(MAX_CHUNKS)];
        let count = match (self, front) {
            (Self::Ring(stream), [only]) => stream.write(only.clone()).submit().await.0?,
            (Self::Ring(stream), _) => stream.writev(front.to_vec()).await.0?,
            (Self::Epoll(stream), _) => {
                let slices: Vec<_> = front.iter().map(|chunk| IoSlice::new(chunk)).collect();
                stream.async_io(Interest::WRITABLE, || stream.try_write_vectored(&slices)).await?
            }
        };
        remove_front(chunks, count);
        Ok(())
    }
}

impl Drop for Socket {
    /// A read that was abandoned on the ring would hold the socket open for good.
    fn drop(&mut self) {
        if let Self::Ring(stream) = self {
            let _already_closed = stream.shutdown(Shutdown::Both);
        }
    }
}

fn remove_front(chunks: &mut Vec<Bytes>, mut count: usize) {
    chunks.retain_mut(|chunk| {
        let taken = count.min(chunk.len());
        chunk.advance(taken);
        count -= taken;
        !chunk.is_empty()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_write_resumes_in_the_middle_of_a_chunk() {
        let mut chunks = vec![Bytes::from("one"), Bytes::from("two"), Bytes::from("three")];
        remove_front(&mut chunks, 4);
        assert_eq!(chunks, ["wo", "three"]);
    }
}
