//! Consumer groups and their offsets, kept in `__consumer_offsets`. `docs/groups.md` has the design.
//!
//! The leader of each partition of that topic is the [`Coordinator`] of the groups that hash to it.
//! A [`Group`] decides each command in one [`Turn`], with no I/O. The coordinator appends the
//! records of that turn as one batch, and holds every answer back until all before it is committed.

mod assignor;
mod classic;
mod commits;
mod consumer;
mod coordinator;
mod coordinators;
mod history;
mod instances;
mod membership;
mod offsets;
mod stored;
mod turn;

pub use self::commits::Commit;
pub use self::consumer::check_heartbeat;
pub use self::coordinator::Coordinator;
pub use self::coordinators::{Coordinators, TopicNews};
pub use self::history::{Cause, Rebalance};
pub use self::membership::Group;
pub use self::offsets::Committer;
pub use self::turn::{Caller, Reply, Turn};
use crate::coordination::{MAX_TEXT_BYTES, Text, keep};

/// The protocol type of consumers. Any other is opaque to us.
const CONSUMER: &str = "consumer";
