//! Real sockets. All are non-blocking, so that a splice never parks a kernel worker on one.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use socket2::{Domain, SockAddr, Socket, Type};

use super::disk::{read_into, slices};
use crate::runtime::socket::{Endpoint, Interest};

const BACKLOG: i32 = 4096;

pub fn listen(address: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
    let socket = tuned(Socket::new(Domain::for_address(address), Type::STREAM, None)?)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(Arc::new(socket))
}

pub fn dial(address: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
    let socket = tuned(Socket::new(Domain::for_address(address), Type::STREAM, None)?)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(Arc::new(socket)),
    }
}

fn tuned(socket: Socket) -> io::Result<Socket> {
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    Ok(socket)
}

pub fn send_flags(more: bool) -> i32 {
    libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 }
}

pub fn poll_flags(interest: Interest) -> PollFlags {
    match interest {
        Interest::Read => PollFlags::IN,
        Interest::Write => PollFlags::OUT,
    }
}

impl Endpoint for Socket {
    fn fd(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }

    fn is_ready(&self, interest: Interest) -> bool {
        poll(&mut [PollFd::new(self, poll_flags(interest))], Some(&Timespec::default())) == Ok(1)
    }

    fn accept(&self) -> io::Result<Arc<dyn Endpoint>> {
        Ok(Arc::new(tuned(Socket::accept(self)?.0)?))
    }

    fn receive(&self, buffer: &mut BytesMut, length: usize) -> io::Result<usize> {
        read_into(buffer, length, |room| Ok(rustix::net::recv(self, room, RecvFlags::empty())?.0.0))
    }

    fn send(&self, chunks: &[Bytes], more: bool) -> io::Result<usize> {
        self.send_vectored_with_flags(&slices(chunks), send_flags(more))
    }

    fn connected(&self) -> io::Result<()> {
        self.take_error()?.map_or(Ok(()), Err)
    }

    fn shut_down(&self) {
        // It fails only if the connection has already ended.
        let _ = self.shutdown(Shutdown::Both);
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        internet(&self.local_addr()?)
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        internet(&self.peer_addr()?)
    }
}

fn internet(address: &SockAddr) -> io::Result<SocketAddr> {
    let address = address.as_socket().ok_or(io::ErrorKind::Unsupported)?;
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
