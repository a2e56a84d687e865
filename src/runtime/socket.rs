//! TCP sockets, and sending a file to one without copying it.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rustix::pipe::{SpliceFlags, splice};
use smallvec::smallvec;

use super::executor::with_core;
use super::file::advance;
use super::host::host;
use super::op::Op;
use super::{Chunks, File, now, sleep};

/// Pipes that one core may have. A user without privileges gets 64 MB of them in all.
const MAX_PIPES: usize = 16;

/// How much of a file is in memory at once when no pipe is free.
const COPY_BYTES: usize = 256 << 10;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

const HALF_CLOSED_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    Read,
    Write,
}

/// A real socket or a simulated one. Nothing blocks: it fails with `WouldBlock` instead.
pub(super) trait Endpoint: Send + Sync {
    fn fd(&self) -> BorrowedFd<'_>;
    fn is_ready(&self, interest: Interest) -> bool;
    fn accept(&self) -> io::Result<Arc<dyn Endpoint>>;
    fn receive(&self, buffer: &mut BytesMut, length: usize) -> io::Result<usize>;
    fn send(&self, chunks: &[Bytes], more: bool) -> io::Result<usize>;
    /// The outcome of connecting, once writable.
    fn connected(&self) -> io::Result<()>;
    fn shut_down(&self);
    fn local_address(&self) -> io::Result<SocketAddr>;
    fn peer_address(&self) -> io::Result<SocketAddr>;
}

pub struct Listener(Socket);

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Ok(Self(Socket(host().listen(address)?)))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_address()
    }

    /// The next connection. It may be sent to another core before its first use.
    pub async fn accept(&self) -> io::Result<Socket> {
        loop {
            match self.0.0.accept() {
                Err(error) if would_block(&error) => self.0.ready(Interest::Read).await?,
                result => return result.map(Socket),
            }
        }
    }

    /// Like [`Self::accept`], but it outlasts errors. While there are no descriptors left, a
    /// connection waits in the kernel's backlog.
    pub async fn next(&self) -> Socket {
        let mut quiet_until = now();
        loop {
            match self.accept().await {
                Ok(socket) => return socket,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if quiet_until <= now() {
                        quiet_until = now() + COMPLAINT_INTERVAL;
                        tracing::error!(
                            "cannot accept a connection: {error}; if that is the file limit, raise it (ulimit -n)"
                        );
                    }
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// One end of a connection, closed when the last clone is dropped. One receive and one send may be
/// under way at a time. Dropping either halfway loses bytes, so do that only to close.
#[derive(Clone)]
pub struct Socket(pub(super) Arc<dyn Endpoint>);

impl Socket {
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = Self(host().dial(address)?);
        socket.ready(Interest::Write).await?;
        socket.0.connected()?;
        Ok(socket)
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.0.local_address()
    }

    pub fn peer_address(&self) -> io::Result<SocketAddr> {
        self.0.peer_address()
    }

    /// Ends both directions, and with them any receive or send that is under way.
    pub fn shut_down(&self) {
        self.0.shut_down();
    }

    /// Appends up to `length` bytes to `buffer`, and returns how many: 0 at the end of the stream.
    /// `expect_wait` saves a look at a socket that is probably empty.
    pub async fn receive(
        &self,
        buffer: &mut BytesMut,
        length: usize,
        expect_wait: bool,
    ) -> io::Result<usize> {
        assert!(length > 0, "an empty receive looks like the end of the stream");
        buffer.reserve(length);
        loop {
            let lent = std::mem::take(buffer);
            let receive = Op::Receive { socket: self.clone(), buffer: lent, length, expect_wait };
            let (Op::Receive { buffer: filled, .. }, result) = receive.submit().await else {
                unreachable!()
            };
            *buffer = filled;
            match result {
                Err(error) if would_block(&error) => self.ready(Interest::Read).await?,
                result => return result,
            }
        }
    }

    /// Sends all of `chunks`. With `more`, the kernel may wait to fill a packet from the next send.
    pub async fn send(&self, mut chunks: Chunks, more: bool) -> io::Result<()> {
        while !chunks.is_empty() {
            let send = Op::Send { socket: self.clone(), chunks, more };
            let (Op::Send { chunks: rest, .. }, result) = send.submit().await else {
                unreachable!()
            };
            chunks = rest;
            advance(&mut chunks, self.sent(result).await?);
        }
        Ok(())
    }

    /// Sends part of a file, from the page cache by splice if a pipe is free. The socket may refer
    /// to those pages until the peer has read them, so they must never change.
    pub async fn send_file(
        &self,
        file: &File,
        position: u64,
        length: usize,
        more: bool,
    ) -> io::Result<()> {
        let pipe = with_core(|core| core.pipes.borrow_mut().take(|| core.host.pipe()));
        let mut done = 0;
        while done < length {
            let (position, left) = (position + done as u64, length - done);
            done += match &pipe {
                Some(pipe) => self.splice_some(pipe, file, position, left, more).await?,
                None => self.copy_some(file, position, left, more).await?,
            };
        }
        // Only now is the pipe known to be empty. On any other way out it is closed.
        with_core(|core| core.pipes.borrow_mut().idle.extend(pipe));
        Ok(())
    }

    async fn splice_some(
        &self,
        pipe: &Arc<Pipe>,
        file: &File,
        position: u64,
        length: usize,
        more: bool,
    ) -> io::Result<usize> {
        let fill = Op::FillPipe { file: file.clone(), position, pipe: pipe.clone(), length };
        let filled = file.progress("read", fill.submit().await.1).map_err(io::Error::other)?;
        let more = more || filled < length;
        let mut length = filled;
        while length > 0 {
            let drain = Op::DrainPipe { socket: self.clone(), pipe: pipe.clone(), length, more };
            length -= self.sent(drain.submit().await.1).await?;
        }
        Ok(filled)
    }

    async fn copy_some(
        &self,
        file: &File,
        position: u64,
        length: usize,
        more: bool,
    ) -> io::Result<usize> {
        let bytes = file.read(position, length.min(COPY_BYTES)).await.map_err(io::Error::other)?;
        let copied = bytes.len();
        self.send(smallvec![bytes], more || copied < length).await?;
        Ok(copied)
    }

    /// How much a send moved. If the socket was full that is nothing, once it has room again.
    async fn sent(&self, result: io::Result<usize>) -> io::Result<usize> {
        match result {
            Err(error) if would_block(&error) => {
                self.ready(Interest::Write).await?;
                // A ring's poll also ends, at once, if the peer has only closed its sending side.
                if !self.0.is_ready(Interest::Write) {
                    sleep(HALF_CLOSED_PAUSE).await;
                }
                Ok(0)
            }
            result => result,
        }
    }

    async fn ready(&self, interest: Interest) -> io::Result<()> {
        Op::Ready { socket: self.clone(), interest }.submit().await.1.map(drop)
    }
}

pub(super) fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

/// Carries references to cached pages from a file to a socket.
pub(super) struct Pipe {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
}

impl Pipe {
    pub fn fill(&self, file: &File, mut position: u64, length: usize) -> io::Result<usize> {
        let flags = SpliceFlags::NONBLOCK;
        Ok(splice(file.handle().fd(), Some(&mut position), &self.writer, None, length, flags)?)
    }

    pub fn drain(&self, socket: &Socket, length: usize, more: bool) -> io::Result<usize> {
        Ok(splice(&self.reader, None, socket.0.fd(), None, length, Self::drain_flags(more))?)
    }

    pub fn drain_flags(more: bool) -> SpliceFlags {
        SpliceFlags::NONBLOCK | if more { SpliceFlags::MORE } else { SpliceFlags::empty() }
    }
}

/// One core's pipes.
#[derive(Default)]
pub(super) struct Pipes {
    idle: Vec<Arc<Pipe>>,
    open: Vec<Weak<Pipe>>,
}

impl Pipes {
    fn take(&mut self, make: impl FnOnce() -> Option<Pipe>) -> Option<Arc<Pipe>> {
        self.idle.pop().or_else(|| {
            self.open.retain(|pipe| pipe.strong_count() > 0);
            let pipe = Arc::new((self.open.len() < MAX_PIPES).then(make)??);
            self.open.push(Arc::downgrade(&pipe));
            Some(pipe)
        })
    }
}
