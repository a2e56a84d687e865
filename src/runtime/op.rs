//! Operations, which own all that they touch, and the driver that carries them out.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use slab::Slab;

use super::executor::{Core, with_core};
use super::socket::{Interest, Pipe};
use super::{Chunks, File, Socket};

/// Most buffers that one system call takes; the rest are left for the next, as after a short write.
pub(super) const MAX_CHUNKS: usize = 1024;

/// One request to the kernel. Reads append to their buffer, which has room for `length` more.
pub(super) enum Op {
    Read { file: File, position: u64, buffer: BytesMut, length: usize },
    Write { file: File, position: u64, chunks: Chunks, durably: bool },
    Sync { file: File },
    Allocate { file: File, position: u64, length: u64 },
    StartWriteback { file: File, position: u64, length: u32 },
    FillPipe { file: File, position: u64, pipe: Arc<Pipe>, length: usize },
    Receive { socket: Socket, buffer: BytesMut, length: usize, expect_wait: bool },
    Send { socket: Socket, chunks: Chunks, more: bool },
    DrainPipe { socket: Socket, pipe: Arc<Pipe>, length: usize, more: bool },
    Ready { socket: Socket, interest: Interest },
}

impl Op {
    /// What the operation may have to wait for. File operations wait only for the disk.
    pub fn waits_for(&self) -> Option<(&Socket, Interest)> {
        match self {
            Self::Receive { socket, .. } => Some((socket, Interest::Read)),
            Self::Send { socket, .. } | Self::DrainPipe { socket, .. } => {
                Some((socket, Interest::Write))
            }
            Self::Ready { socket, interest } => Some((socket, *interest)),
            _ => None,
        }
    }

    /// Does the operation on this thread: a file's blocks, and a socket's fails if it would.
    pub fn attempt(&mut self) -> io::Result<usize> {
        match self {
            Self::Read { file, position, buffer, length } => {
                file.handle().read_at(*position, buffer, *length)
            }
            Self::Write { file, position, chunks, durably } => {
                file.handle().write_at(*position, chunks, *durably)
            }
            Self::Sync { file } => file.handle().sync().map(|()| 0),
            Self::Allocate { file, position, length } => {
                file.handle().allocate(*position, *length).map(|()| 0)
            }
            Self::StartWriteback { file, position, length } => {
                file.handle().start_writeback(*position, *length).map(|()| 0)
            }
            Self::FillPipe { file, position, pipe, length } => pipe.fill(file, *position, *length),
            Self::Receive { socket, buffer, length, .. } => socket.0.receive(buffer, *length),
            Self::Send { socket, chunks, more } => socket.0.send(chunks, *more),
            Self::DrainPipe { socket, pipe, length, more } => pipe.drain(socket, *length, *more),
            Self::Ready { socket, interest } if socket.0.is_ready(*interest) => Ok(0),
            Self::Ready { .. } => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    /// Queues the operation for the end of this turn.
    pub fn submit(self) -> Submitted {
        let core = with_core(Rc::clone);
        let mut ops = core.ops.borrow_mut();
        let id = ops.states.insert(State::Running(None));
        let cancellable = self.waits_for().is_some();
        ops.commands.push(Command::Start(id, self));
        drop(ops);
        Submitted { core, id: Some(id), cancellable }
    }
}

/// Names an operation from its start until its completion has been handed out.
pub(super) type OpId = usize;

pub(super) enum Command {
    Start(OpId, Op),
    /// Asks for a socket operation to end early. It still completes, one way or the other.
    Cancel(OpId),
}

pub(super) struct Completion {
    pub id: OpId,
    pub op: Op,
    pub result: io::Result<usize>,
}

/// Carries out operations. Each one that is started completes exactly once.
pub(super) trait Driver {
    fn name(&self) -> &'static str;

    /// Ends a sleep in [`Self::exchange`], from any thread.
    fn doorbell(&self) -> Waker;

    /// Takes all `commands` and adds what has completed. If nothing has, it may sleep for up to
    /// `patience`, or without limit for `None`.
    fn exchange(
        &mut self,
        commands: &mut Vec<Command>,
        patience: Option<Duration>,
        completions: &mut Vec<Completion>,
    );
}

/// One core's operations.
#[derive(Default)]
pub(super) struct Ops {
    pub commands: Vec<Command>,
    states: Slab<State>,
}

enum State {
    Running(Option<Waker>),
    /// Nobody waits any more. The driver keeps the buffers until the operation completes.
    Abandoned,
    Done(Op, io::Result<usize>),
}

impl Ops {
    pub fn complete(&mut self, Completion { id, op, result }: Completion) {
        match std::mem::replace(&mut self.states[id], State::Done(op, result)) {
            State::Running(Some(waker)) => waker.wake(),
            State::Running(None) => {}
            State::Abandoned => drop(self.states.remove(id)),
            State::Done(..) => unreachable!("operation {id} completed twice"),
        }
    }
}

/// Resolves to the operation, with its buffers, and its result.
pub(super) struct Submitted {
    core: Rc<Core>,
    id: Option<OpId>,
    cancellable: bool,
}

impl Future for Submitted {
    type Output = (Op, io::Result<usize>);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let id = this.id.expect("polled after completion");
        let mut ops = this.core.ops.borrow_mut();
        if let State::Running(waker) = &mut ops.states[id] {
            if !waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                *waker = Some(context.waker().clone());
            }
            return Poll::Pending;
        }
        this.id = None;
        let State::Done(op, result) = ops.states.remove(id) else { unreachable!("we still wait") };
        Poll::Ready((op, result))
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let mut ops = self.core.ops.borrow_mut();
        match std::mem::replace(&mut ops.states[id], State::Abandoned) {
            State::Done(..) => drop(ops.states.remove(id)),
            _ if self.cancellable => ops.commands.push(Command::Cancel(id)),
            _ => {}
        }
    }
}
