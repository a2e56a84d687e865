//! The bytes between two peers, and the handshake that they begin with.
//!
//! Each end sends eight bytes that name the protocol and its version, and then frames: a 32-bit
//! length, and a value in postcard's encoding. The first is a [`Hello`], the second a verdict on
//! the other's, and the rest are messages. An empty frame is a heartbeat.

use bytes::{Buf, BytesMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use crate::runtime::Socket;
use crate::storage::Id;
use crate::zab::{Member, NodeId};

const PROTOCOL: &[u8; 6] = b"RWPEER";
const VERSION: u16 = 1;

const LENGTH_BYTES: usize = 4;
const MAX_HANDSHAKE_BYTES: usize = 1024;
/// A snapshot is one message. Memory is taken only as its bytes arrive.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub member: Member,
    pub cluster_id: Option<Id>,
    /// Random for each start, so that two processes differ even if one's disk is a copy.
    pub incarnation: Id,
}

/// Why two nodes must not be linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Conflict {
    #[error(
        "node {} belongs to cluster {}, and node {} to another cluster, {}; check --join, --peers and --data-dir on both",
        .0.0, .0.1, .1.0, .1.1
    )]
    OtherCluster((NodeId, Id), (NodeId, Id)),
    #[error(
        "another running node already has the id {0}; stop one of the two, or give it its own --node-id"
    )]
    DuplicateId(NodeId),
}

/// Why there is no link, or no longer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Io(String),
    #[error("it does not answer")]
    Silent,
    #[error(
        "it hung up; if it keeps doing so, check that the port is for peers and not for clients"
    )]
    HungUp,
    #[error(
        "it does not speak the protocol between nodes; peer ports and client ports are not the same"
    )]
    Stranger,
    #[error(
        "it speaks version {0} of the protocol between nodes, and this release speaks {VERSION}"
    )]
    Version(u16),
    #[error("it sent a frame that is too long or malformed")]
    Malformed,
    #[error("it is this very node")]
    Ourselves,
    #[error(transparent)]
    Conflict(#[from] Conflict),
}

impl From<std::io::Error> for Trouble {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

/// Appends one frame. `()` gives a heartbeat.
pub fn encode(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    out.extend([0; LENGTH_BYTES]);
    *out = postcard::to_extend(value, std::mem::take(out)).expect("writing to memory cannot fail");
    let length = u32::try_from(out.len() - start - LENGTH_BYTES).unwrap_or(u32::MAX);
    out[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
}

pub struct Wire {
    pub socket: Socket,
    received: BytesMut,
    /// Follows the traffic, so that a quiet link has a small buffer.
    read_bytes: usize,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self { socket, received: BytesMut::new(), read_bytes: MIN_READ_BYTES }
    }

    /// Reads no further than it must to tell.
    pub async fn opens_with(&mut self, protocol: &[u8]) -> Result<bool, Trouble> {
        while let missing @ 1.. = protocol.len() - self.received.len() {
            if self.socket.receive(&mut self.received, missing, false).await? == 0 {
                return Err(Trouble::HungUp);
            }
        }
        Ok(self.received == protocol)
    }

    pub async fn greet(&mut self, ours: &Hello) -> Result<Hello, Trouble> {
        let opening = [&PROTOCOL[..], &VERSION.to_be_bytes()].concat();
        let opening_bytes = opening.len();
        self.send(opening, ours).await?;
        while self.received.len() < opening_bytes {
            self.receive().await.map_err(|_| Trouble::HungUp)?;
        }
        match (self.received.split_to(PROTOCOL.len()), self.received.get_u16()) {
            (protocol, _) if protocol != PROTOCOL[..] => return Err(Trouble::Stranger),
            (_, VERSION) => {}
            (_, other) => return Err(Trouble::Version(other)),
        }
        let theirs: Hello = self.next_in_handshake().await?;
        let is_plain = |host: &str| !host.contains(char::is_control);
        let is_sound =
            theirs.member.address.as_ref().is_some_and(|address| is_plain(&address.host));
        if is_sound { Ok(theirs) } else { Err(Trouble::Malformed) }
    }

    /// Either end may refuse the other.
    pub async fn agree(&mut self, objection: Option<Conflict>) -> Result<(), Trouble> {
        self.send(Vec::new(), &objection).await?;
        let theirs: Option<Conflict> = self.next_in_handshake().await?;
        objection.or(theirs).map_or(Ok(()), |conflict| Err(conflict.into()))
    }

    pub async fn receive(&mut self) -> Result<(), Trouble> {
        let count = self.socket.receive(&mut self.received, self.read_bytes, true).await?;
        self.read_bytes = (2 * count).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        if count > 0 { Ok(()) } else { Err(Trouble::HungUp) }
    }

    /// The next value, if all of it has been received.
    pub fn take<T: DeserializeOwned>(&mut self, limit_bytes: usize) -> Result<Option<T>, Trouble> {
        while let Some(&length) = self.received.first_chunk() {
            let length = u32::from_be_bytes(length) as usize;
            if length > limit_bytes {
                return Err(Trouble::Malformed);
            }
            if self.received.len() < LENGTH_BYTES + length {
                break;
            }
            let frame = self.received.split_to(LENGTH_BYTES + length);
            if length > 2 * MAX_READ_BYTES {
                self.received = self.received[..].into();
            }
            if length > 0 {
                let value = postcard::from_bytes(&frame[LENGTH_BYTES..]);
                return value.map(Some).map_err(|_| Trouble::Malformed);
            }
        }
        Ok(None)
    }

    async fn send(&self, mut bytes: Vec<u8>, value: &impl Serialize) -> Result<(), Trouble> {
        encode(&mut bytes, value);
        Ok(self.socket.send(smallvec![bytes.into()], false).await?)
    }

    async fn next_in_handshake<T: DeserializeOwned>(&mut self) -> Result<T, Trouble> {
        loop {
            match self.take(MAX_HANDSHAKE_BYTES)? {
                Some(value) => return Ok(value),
                None => self.receive().await?,
            }
        }
    }
}
