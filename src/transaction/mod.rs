//! Transactions, kept in `__transaction_state`. `docs/transactions.md` has the design.
//!
//! The leader of each partition of that topic is the [`Coordinator`] of the transactional ids that
//! hash to it. A [`Transaction`] decides each command with no I/O. The coordinator stores what it
//! becomes, answers once that is committed, and then has a marker written to each of its partitions.

mod completion;
mod coordinator;
mod decide;
mod state;
mod stored;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

pub use self::coordinator::Coordinator;
pub use self::state::{State, Transaction};
use crate::config::NodeConfig;
use crate::record::{Marker, ProducerId};
use crate::storage::TopicName;

/// By topic and index, as in Kafka's records.
pub type Partitions = BTreeSet<(TopicName, u32)>;

/// Who a producer says that it is. A new epoch fences all earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub id: ProducerId,
    pub epoch: i16,
}

impl Identity {
    /// A negative id becomes one that no producer has.
    pub fn from_wire(id: i64, epoch: i16) -> Self {
        Self { id: ProducerId(id as u64), epoch }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// The producer adds each partition before it writes there, and keeps its epoch.
    First,
    /// KIP-890's: a write adds its partition, and each transaction has its own epoch.
    Second,
}

impl Protocol {
    /// For a request or a level of `transaction.version`, of which `first_of_second` is the first to use it.
    pub fn of(version: i16, first_of_second: i16) -> Self {
        if version >= first_of_second { Self::Second } else { Self::First }
    }

    pub fn at_level(level: i16) -> Self {
        Self::of(level, 2)
    }
}

/// A marker, on its way to a partition. Under the second protocol its epoch is the next transaction's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub marker: Marker,
    pub protocol: Protocol,
}

/// What a coordinator needs of the broker around it.
pub trait Cluster {
    fn config(&self) -> Arc<NodeConfig>;

    /// The level of `transaction.version`.
    fn level(&self) -> i16;

    /// One that has never been given out.
    fn producer_id(self: Rc<Self>) -> LocalBoxFuture<'static, Option<ProducerId>>;

    /// Tries once to have the marker committed on each partition. Returns those that may lack it.
    fn mark(
        self: Rc<Self>,
        verdict: Verdict,
        partitions: Partitions,
    ) -> LocalBoxFuture<'static, Partitions>;
}
