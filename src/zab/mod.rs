//! ZAB: atomic broadcast that keeps a [`State`] the same on every node, while a majority lives.
//!
//! [`Peer`] is the protocol: one node's state machine, with no I/O, no clock and no chance.
//! [`Quorum`] runs a peer on a core of the [runtime](crate::runtime), with a log file and TCP, and
//! a [`Handle`] takes requests to it. `examples/key_value.rs` is a whole service made that way, and
//! `docs/zab.md` explains the protocol.

mod history;
mod ids;
mod membership;
mod message;
mod peer;
mod quorum;
mod status;

use std::fmt::Debug;
use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::history::{Change, Entry, History, Mark, Proposal, Snapshot};
pub use self::ids::{Epoch, Identity, NodeId, Zxid};
pub use self::membership::{Member, Membership, VoterChange, VoterRefusal};
pub use self::message::{
    Ballot, Message, Notice, Promise, Rank, Request, Response, Stance, Start, Ticket,
};
pub use self::peer::{Input, LinkId, Output, Peer};
pub use self::quorum::{
    Answered, Conflict, Guest, Handle, MAX_IN_FLIGHT, Network, Options, Quorum, QuorumError,
    Survivor, Unknown,
};
pub use self::status::{NodeStatus, Role, Status};

/// What a quorum replicates. Only the leader decides, and every node replays.
pub trait State: Clone + Default + 'static {
    type Request: Datum;
    type Reply: Datum;
    /// What is logged and broadcast. It is stored in postcard's encoding.
    type Payload: Datum;

    /// The leader calls this on a state that shows all earlier proposals, committed or not. The
    /// reply is held back until those and one more have been committed, so even a reply without a
    /// payload is never out of date.
    fn decide(&self, request: Self::Request) -> (Option<Self::Payload>, Self::Reply);

    /// It must do the same on every node.
    fn replay(&mut self, payload: &Self::Payload);

    /// One payload that builds this state when it is replayed onto the default one.
    fn snapshot(&self) -> Self::Payload;
}

/// A value that can be sent, stored, and compared by a model checker.
pub trait Datum:
    Clone + Debug + Eq + Hash + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<T> Datum for T where
    T: Clone + Debug + Eq + Hash + Serialize + DeserializeOwned + Send + Sync + 'static
{
}
