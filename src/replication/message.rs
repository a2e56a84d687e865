//! What a leader and a follower say to each other about one partition.
//!
//! ```text
//! leader                          follower
//!   Offer                    ──▶
//!                            ◀──  Tip
//!   Cut, if the logs differ  ──▶  cuts, and sends its Tip again
//!   Append, Append, ...      ──▶
//!                            ◀──  Ack, for all so far
//! ```

use serde::{Deserialize, Serialize};

use super::{Ends, Position, Tip, Verdict};
use crate::record::{LeaderEpoch, Offset};
use crate::storage::PartitionKey;
use crate::zab::Zxid;

/// Rises with each stream that one shard opens. Every message on a link names one.
pub type SessionNumber = u64;

/// One shard has a partition for a whole leader epoch, so the greater session is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Session {
    pub epoch: LeaderEpoch,
    pub number: SessionNumber,
}

/// From the leader.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Push {
    /// It waits until the follower's metadata has reached `version`.
    Offer {
        partition: PartitionKey,
        epoch: LeaderEpoch,
        version: Zxid,
    },
    /// A log that this leaves empty takes on the leader's `purged_end`.
    Cut {
        verdict: Verdict,
        purged_end: Offset,
    },
    /// Any number of batches fill the rest of the frame.
    Append {
        after: Tip,
        ends: Ends,
    },
    Close,
    /// A question from one broker to another fills the rest of the frame. It has a session of its own.
    Call,
}

/// From the follower.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// All up to the tip is written.
    Tip {
        tip: Tip,
        start: Offset,
        durable: Offset,
        purged_end: Offset,
    },
    Ack {
        position: Position,
        start: Offset,
    },
    /// It has ended the session, and wants another.
    Quit {
        got_damaged_batch: bool,
    },
    /// To a call. It fills the rest of the frame.
    Answer,
}
