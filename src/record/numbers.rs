//! The kinds of number that a batch carries.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A record's place in one partition; never a byte position or a count.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Offset(pub u64);

impl Offset {
    /// `None` for a negative number, which is how Kafka spells "no offset".
    pub fn from_wire(value: i64) -> Option<Self> {
        u64::try_from(value).ok().map(Self)
    }

    pub fn to_wire(self) -> i64 {
        self.0 as i64
    }
}

impl Add<u64> for Offset {
    type Output = Self;

    fn add(self, records: u64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Rises with each new partition leader, so an old leader can be recognised and refused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LeaderEpoch(pub u32);

impl LeaderEpoch {
    /// `None` for a negative number, which is how Kafka spells "no epoch".
    pub fn from_wire(value: i32) -> Option<Self> {
        u32::try_from(value).ok().map(Self)
    }

    pub fn to_wire(self) -> i32 {
        self.0 as i32
    }

    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The stamp of a record that has none. It sorts before every real time.
    pub const NONE: Self = Self(-1);

    /// How long after `earlier` this is; negative if it is before.
    pub fn millis_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    #[must_use]
    pub fn before(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(duration.as_millis() as u64))
    }
}

impl Default for Timestamp {
    fn default() -> Self {
        Self::NONE
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names an idempotent producer, across the whole cluster and for ever.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ProducerId(pub u64);

impl ProducerId {
    /// `None` for a negative number, which is how Kafka spells "no producer".
    pub fn from_wire(value: i64) -> Option<Self> {
        u64::try_from(value).ok().map(Self)
    }

    pub fn to_wire(self) -> i64 {
        self.0 as i64
    }
}

/// Who sent a batch, and where it stands among that producer's batches for the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
    /// The sequence number of the batch's first record. It wraps from `i32::MAX` to 0.
    pub base_sequence: i32,
}

impl Producer {
    /// For what a coordinator writes in a producer's name. No client may send such a batch.
    pub fn unsequenced(id: ProducerId, epoch: i16) -> Self {
        Self { id, epoch, base_sequence: -1 }
    }

    pub fn is_sequenced(self) -> bool {
        self.base_sequence >= 0
    }
}
