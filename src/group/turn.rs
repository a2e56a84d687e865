//! What a group is given to decide one command, and where its decisions go.

use std::time::Duration;

use super::history::{Cause, Rebalance};
use super::stored::{Batcher, Record};
use super::{MAX_TEXT_BYTES, Text};
use crate::config::{GroupConfig, NodeConfig};
use crate::controller::Image;
use crate::protocol::{ErrorCode, Failure};
use crate::record::{Offset, Producer, Timestamp};
use crate::runtime::{Instant, oneshot};

/// For an answer that a later turn gives. Dropping it sends the client to find its coordinator again.
pub type Reply<T> = oneshot::Sender<Result<T, Failure>>;

/// Who has sent a request, and in which version.
pub struct Caller {
    pub version: i16,
    pub client_id: Text,
    pub host: Text,
}

pub struct Turn<'a> {
    pub now: Instant,
    pub time: Timestamp,
    pub config: &'a NodeConfig,
    pub image: &'a Image,
    pub(super) group_id: &'a Text,
    /// Rises when a topic is made, deleted or given more partitions.
    pub(super) topics_version: u64,
    /// Whether the group is, or may become, one of the coordinator's.
    pub(super) has_room: bool,
    pub(super) random: &'a mut fastrand::Rng,
    pub(super) records: &'a mut Batcher,
    /// Where its records go.
    pub(super) offset: Offset,
    /// Whose transaction they are part of.
    pub(super) transaction: Option<Producer>,
    pub(super) wake_at: Option<Instant>,
    pub(super) rebalance: Option<Rebalance>,
}

impl Turn<'_> {
    pub(super) fn write(&mut self, record: &Record) {
        self.records.push(self.group_id, record, self.time);
    }

    /// Has the group ticked by then. A tick must ask again for every deadline that is left.
    pub(super) fn wake_by(&mut self, deadline: Instant) -> Instant {
        self.wake_at = Some(self.wake_at.map_or(deadline, |earlier| earlier.min(deadline)));
        deadline
    }

    pub(super) fn wake_in(&mut self, timeout: Duration) -> Instant {
        self.wake_by(self.now + timeout)
    }

    /// A turn begins at most one rebalance, so its first cause stands.
    pub(super) fn note_rebalance(&mut self, generation: i32, cause: Cause) {
        self.rebalance.get_or_insert(Rebalance { time: self.time, generation, cause });
    }

    pub(super) fn random_id(&mut self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid()
    }

    pub(super) fn timers(&self) -> GroupConfig {
        GroupConfig::resolve(self.config, self.image.group_overrides.get(&**self.group_id))
    }

    pub(super) fn ensure_room(&self) -> Result<(), Failure> {
        if self.group_id.len() > MAX_TEXT_BYTES {
            return Err(ErrorCode::InvalidGroupId.into());
        }
        let reason = "the coordinator has offsets.partition.max.groups groups; delete some";
        require(self.has_room, ErrorCode::PolicyViolation, reason)
    }

    /// For a group whose members would bring `size_bytes` in all, and have brought `before_bytes`.
    pub(super) fn ensure_fits(
        &self,
        before_bytes: usize,
        size_bytes: usize,
    ) -> Result<(), Failure> {
        let fits = size_bytes <= self.config.max_group_bytes.max(before_bytes);
        let reason = "the group's members would have more than group.max.metadata.bytes";
        require(fits, ErrorCode::GroupMaxSizeReached, reason)
    }
}

pub(super) fn require(holds: bool, code: ErrorCode, otherwise: &str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::new(code, otherwise)) }
}

pub(super) fn ensure_storable<'a>(
    texts: impl IntoIterator<Item = &'a Text>,
) -> Result<(), Failure> {
    let fits = texts.into_iter().all(|text| text.len() <= MAX_TEXT_BYTES);
    require(fits, ErrorCode::InvalidRequest, "a name has more than 32767 bytes")
}

/// A negative time is none.
pub(super) fn millis(wire: i32) -> Duration {
    Duration::from_millis(wire.max(0) as u64)
}
