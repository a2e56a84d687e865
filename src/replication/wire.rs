//! The bytes of a link between a leader's shard and a follower's node.
//!
//! The leader dials the peer port, and sends the protocol's name, its version and a [`Hello`]. From
//! then on both ends send frames: a 32-bit length, a session number and a message in postcard's
//! encoding, and then any batches. An empty frame is a heartbeat, and the follower's first says
//! that it has taken the link.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::future::select;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Replicator, SessionNumber};
use crate::runtime::{self, BufferPool, Notify, Socket};
use crate::storage::outgoing::Outgoing;
use crate::storage::{Id, Slice};
use crate::zab::NodeId;

pub const PROTOCOL: [u8; 6] = *b"RWREPL";
const VERSION: u16 = 3;

const LENGTH_BYTES: usize = 4;
/// Enough for a hello, and for any message without its batches.
const MESSAGE_BYTES: usize = 128;
/// No setting allows a larger batch. Memory is taken only as its bytes arrive.
const MAX_FRAME_BYTES: usize = MESSAGE_BYTES + i32::MAX as usize;

/// The buffer follows the traffic. A frame that is too large for it gets one of its own.
const BUFFER_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=256 << 10;
/// What a frame is given on its word alone. Beyond this its buffer doubles as it fills.
const TRUSTED_BYTES: usize = 2 << 20;

/// A link that has been silent for this many heartbeats is closed.
const MAX_SILENT_BEATS: u32 = 5;

/// Says who dials, and which life of which node it means.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub cluster_id: Id,
    pub from: NodeId,
    pub shard: u16,
    pub directory: Id,
    pub incarnation: Id,
}

impl Hello {
    /// Returns once the other end has taken the link.
    pub(super) async fn send(self, socket: &Socket) -> io::Result<()> {
        let mut hello = [0; MESSAGE_BYTES];
        postcard::to_slice(&self, &mut hello).expect("it has room");
        let opening = [&PROTOCOL[..], &VERSION.to_be_bytes(), &hello].concat();
        socket.send(smallvec![opening.into()], false).await?;
        let refused = |_| {
            io::Error::other("it refuses the link; it may have restarted, or run another release")
        };
        receive_exactly(socket, LENGTH_BYTES).await.map(drop).map_err(refused)
    }

    /// Reads what follows the protocol's name. `None` unless that is a hello of our version.
    pub async fn receive(socket: &Socket) -> Option<Self> {
        let mut bytes =
            receive_exactly(socket, size_of_val(&VERSION) + MESSAGE_BYTES).await.ok()?;
        (bytes.get_u16() == VERSION).then(|| postcard::from_bytes(&bytes).ok())?
    }
}

async fn receive_exactly(socket: &Socket, length: usize) -> io::Result<BytesMut> {
    let mut bytes = BytesMut::new();
    while let missing @ 1.. = length - bytes.len() {
        if socket.receive(&mut bytes, missing, false).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes)
}

/// One end of a link. All that a turn gives it goes in one send. What waits is bounded by the
/// leader's credit.
#[derive(Default)]
pub struct Sender {
    outgoing: RefCell<Outgoing>,
    queued: Notify,
    has_sent: Cell<bool>,
}

impl Sender {
    pub fn send(&self, session: SessionNumber, message: &impl Serialize, batches: Slice) {
        let mut encoded = [0; MESSAGE_BYTES];
        let encoded = postcard::to_slice(&(session, message), &mut encoded).expect("it has room");
        self.outgoing.borrow_mut().push(|out, pieces| {
            out.put_slice(encoded);
            pieces.place(out, batches);
        });
        self.queued.notify();
    }

    pub fn send_heartbeat(&self) {
        self.outgoing.borrow_mut().push(|_, _| ());
        self.queued.notify();
    }

    /// Carries messages both ways until the link fails.
    pub async fn converse<M: DeserializeOwned>(
        &self,
        socket: &Socket,
        replicator: &Replicator,
        receive: impl FnMut(SessionNumber, M, Bytes),
    ) -> io::Result<()> {
        let silent_beats = Cell::new(0);
        let (receiving, sending, beating) = (
            pin!(keep_receiving(socket, &replicator.buffers, &silent_beats, receive)),
            pin!(self.keep_sending(socket)),
            pin!(self.keep_beating(replicator.peer_timeout / 2, &silent_beats)),
        );
        let talking = async { select(receiving, sending).await.factor_first().0 };
        let outcome = select(pin!(talking), beating).await.factor_first().0;
        socket.shut_down();
        outcome
    }

    async fn keep_sending(&self, socket: &Socket) -> io::Result<()> {
        loop {
            self.queued.wait_until(|| self.outgoing.borrow().size_bytes() > 0).await;
            let unsent = self.outgoing.borrow_mut().take();
            self.has_sent.set(true);
            unsent.send(socket).await?;
        }
    }

    async fn keep_beating(&self, interval: Duration, silent_beats: &Cell<u32>) -> io::Result<()> {
        while silent_beats.replace(silent_beats.get() + 1) < MAX_SILENT_BEATS {
            runtime::sleep(interval).await;
            if !self.has_sent.take() {
                self.send_heartbeat();
            }
        }
        Err(io::Error::other("it has fallen silent"))
    }
}

async fn keep_receiving<M: DeserializeOwned>(
    socket: &Socket,
    pool: &RefCell<BufferPool>,
    silent_beats: &Cell<u32>,
    mut receive: impl FnMut(SessionNumber, M, Bytes),
) -> io::Result<()> {
    let mut frames = Frames::default();
    loop {
        frames.receive(socket, pool).await?;
        silent_beats.set(0);
        while let Some(frame) = frames.take() {
            if !frame.is_empty() {
                let ((session, message), batches) =
                    postcard::take_from_bytes(&frame).map_err(io::Error::other)?;
                receive(session, message, frame.slice_ref(batches));
            }
        }
    }
}

/// Cuts what is received into frames, without copying them.
#[derive(Default)]
struct Frames {
    buffer: BytesMut,

    /// What the last receive got, and whether it had room for more.
    last_bytes: usize,
    is_drained: bool,
}

impl Frames {
    fn frame_bytes(&self) -> Option<usize> {
        self.buffer.first_chunk().map(|&length| LENGTH_BYTES + u32::from_be_bytes(length) as usize)
    }

    fn take(&mut self) -> Option<Bytes> {
        let frame_bytes = self.frame_bytes().filter(|&wanted| wanted <= self.buffer.len())?;
        self.buffer.advance(LENGTH_BYTES);
        Some(self.buffer.split_to(frame_bytes - LENGTH_BYTES).freeze())
    }

    async fn receive(&mut self, socket: &Socket, pool: &RefCell<BufferPool>) -> io::Result<()> {
        let (held, frame_bytes) = (self.buffer.len(), self.frame_bytes().unwrap_or(0));
        if frame_bytes > MAX_FRAME_BYTES {
            return Err(io::Error::other("a frame is too long"));
        }
        let usual = (4 * self.last_bytes).clamp(*BUFFER_BYTES.start(), *BUFFER_BYTES.end());
        // Only the start of the next frame comes with a large one, so a run of them is never copied.
        let (least, most) = match frame_bytes > BUFFER_BYTES.end() / 4 {
            true if frame_bytes <= TRUSTED_BYTES => (frame_bytes, frame_bytes + MESSAGE_BYTES),
            true => (held + 1, (frame_bytes + MESSAGE_BYTES).min(TRUSTED_BYTES.max(2 * held))),
            false => (frame_bytes.max(held + usual / 4), usual.max(2 * frame_bytes)),
        };
        if self.buffer.capacity() < least {
            let mut larger = pool.borrow_mut().take(most);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        let room = self.buffer.capacity().min(most) - held;
        self.last_bytes = socket.receive(&mut self.buffer, room, self.is_drained).await?;
        self.is_drained = self.last_bytes < room;
        if self.last_bytes > 0 { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}
