//! Consumer groups and their offsets, kept in `__consumer_offsets`. `docs/groups.md` has the design.
//!
//! The leader of each partition of that topic is the [`Coordinator`] of the groups that hash to it.
//! A [`Group`] decides each command in one [`Turn`], with no I/O. The coordinator appends the
//! records of that turn as one batch, and holds every answer back until all before it is committed.

mod assignor;
mod classic;
mod consumer;
mod coordinator;
mod coordinators;
mod history;
mod membership;
mod offsets;
mod stored;
mod turn;

use kafka_protocol::protocol::StrBytes;

pub use self::consumer::check_heartbeat;
pub use self::coordinator::Coordinator;
pub use self::coordinators::{Coordinators, TopicNews};
pub use self::history::{Cause, Rebalance};
pub use self::membership::Group;
pub use self::offsets::{Commit, Committer};
pub use self::turn::{Caller, Reply, Turn};

/// The most that a string has in a record, or in an old version of a response.
pub const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// The protocol type of consumers. Any other is opaque to us.
const CONSUMER: &str = "consumer";

/// A name or an id. It is cheap to clone into a response.
pub type Text = StrBytes;

/// Copies text out of a request, so that keeping it does not keep the request's frame alive.
pub fn keep(text: &str) -> Text {
    if text.is_empty() { Text::new() } else { text.to_owned().into() }
}

/// As Kafka chooses it: by Java's hash of the id, without its sign.
pub fn partition_of(group_id: &str, partition_count: usize) -> usize {
    let hash = group_id
        .encode_utf16()
        .fold(0_i32, |it, unit| it.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partition_count
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn groups_go_to_the_partitions_that_kafka_gives_them() {
        // The hashes are 3556498, -1008770331, 1772899 and the one that has no positive twin.
        let partitions =
            ["test", "orders", "😀", "polygenelubricants"].map(|id| partition_of(id, 50));
        assert_eq!(partitions, [48, 31, 49, 0]);
    }
}
