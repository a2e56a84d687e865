//! What the coordinators of groups and of transactions share.
//!
//! Each leads one partition of an internal topic, and looks after the ids that hash to it. It keeps
//! their state there through a [`Ledger`], and lasts for one term of that leader.

mod ledger;
mod live;
mod pattern;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;

pub use self::ledger::Ledger;
pub use self::live::Stored;
pub use self::pattern::compile_pattern;
use crate::replication::Leader;
use crate::runtime::Task;

/// The most that a string has in a record, or in an old version of a response.
pub const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// A name or an id. It is cheap to clone into a response.
pub type Text = StrBytes;

/// Copies text out of a request, so that keeping it does not keep the request's frame alive.
pub fn keep(text: &str) -> Text {
    if text.is_empty() { Text::new() } else { text.to_owned().into() }
}

/// As Kafka chooses it: by Java's hash of the id, without its sign.
pub fn partition_of(id: &str, partition_count: usize) -> usize {
    let hash =
        id.encode_utf16().fold(0_i32, |it, unit| it.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partition_count
}

/// A coordinator, and the task that loads it and runs its timers.
type Term<C> = (Rc<C>, Task<()>);

/// One shard's coordinators of one kind, by the index of their partitions.
pub struct Terms<C>(RefCell<BTreeMap<u32, Term<C>>>);

impl<C> Default for Terms<C> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<C> Terms<C> {
    /// The coordinator for this leader's term, which is begun if it is new.
    pub fn of(&self, leader: Rc<Leader>, begin: impl FnOnce(Ledger) -> Term<C>) -> Rc<C> {
        let mut terms = self.0.borrow_mut();
        terms.entry(leader.log().id().index).or_insert_with(|| begin(Ledger::new(leader))).0.clone()
    }

    /// Call it whenever a leader's term may have ended.
    pub fn retain(&self, goes_on: impl Fn(&C) -> bool) {
        self.0.borrow_mut().retain(|_, (coordinator, _)| goes_on(coordinator));
    }

    pub fn all(&self) -> Vec<Rc<C>> {
        self.0.borrow().values().map(|(coordinator, _)| coordinator.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn ids_go_to_the_partitions_that_kafka_gives_them() {
        // The hashes are 3556498, -1008770331, 1772899 and the one that has no positive twin.
        let partitions =
            ["test", "orders", "😀", "polygenelubricants"].map(|id| partition_of(id, 50));
        assert_eq!(partitions, [48, 31, 49, 0]);
    }
}
