//! What is stored for one transactional id, and the steps from one state to the next.

use std::time::Duration;

use super::{Identity, Partitions, Protocol};
use crate::record::{Outcome, ProducerId, Timestamp};

/// The numbers and the names are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
    /// Its id has expired. It is stored as a tombstone.
    Dead,
    /// Its epoch has been raised against its producer. It is stored only as the abort that follows.
    PrepareEpochFence,
}

impl State {
    /// In the order of their numbers.
    pub const ALL: [Self; 8] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
        Self::Dead,
        Self::PrepareEpochFence,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// What has been decided, while some partition may still lack its marker.
    pub fn prepared(self) -> Option<Outcome> {
        match self {
            Self::PrepareCommit => Some(Outcome::Commit),
            Self::PrepareAbort => Some(Outcome::Abort),
            _ => None,
        }
    }

    pub(super) fn completed(self) -> Option<Outcome> {
        match self {
            Self::CompleteCommit => Some(Outcome::Commit),
            Self::CompleteAbort => Some(Outcome::Abort),
            _ => None,
        }
    }

    pub fn is_open(self) -> bool {
        self == Self::Ongoing || self.prepared().is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// No client is given the highest epoch, so there is always one left for a marker.
    pub producer: Identity,
    /// Who it was before, if the same producer may still think so, having missed an answer.
    pub(super) former: Option<Identity>,
    /// Takes over once the markers are written, since those have the highest epoch.
    pub(super) next_id: Option<ProducerId>,
    pub timeout: Duration,
    pub state: State,
    /// Empty unless it is open.
    pub partitions: Partitions,
    pub started: Timestamp,
    pub(super) updated: Timestamp,
    pub(super) protocol: Protocol,
}

impl Transaction {
    pub(super) fn empty(
        producer: Identity,
        former: Option<Identity>,
        timeout: Duration,
        now: Timestamp,
    ) -> Self {
        Self {
            producer,
            former,
            next_id: None,
            timeout,
            state: State::Empty,
            partitions: Partitions::new(),
            started: Timestamp::NONE,
            updated: now,
            protocol: Protocol::First,
        }
    }

    /// Whether its next epoch would be the highest.
    pub(super) fn is_exhausted(&self) -> bool {
        self.producer.epoch >= i16::MAX - 1
    }

    /// Who its producer is once it has been completed.
    pub(super) fn successor(&self) -> Identity {
        self.next_id.map_or(self.producer, |id| Identity { id, epoch: 0 })
    }

    pub(super) fn add(&mut self, partitions: &Partitions, protocol: Protocol, now: Timestamp) {
        if self.state != State::Ongoing {
            (self.state, self.started) = (State::Ongoing, now);
        }
        self.partitions.extend(partitions.iter().cloned());
        (self.protocol, self.updated) = (protocol, now);
    }

    /// `next_id` is there if it [is exhausted](Self::is_exhausted).
    pub(super) fn raise_epoch(&mut self, next_id: Option<ProducerId>) {
        (self.former, self.next_id) = (Some(self.producer), next_id);
        self.producer.epoch = self.producer.epoch.saturating_add(1);
    }

    pub(super) fn prepare(&mut self, outcome: Outcome, protocol: Protocol, now: Timestamp) {
        if !matches!(self.state, State::Ongoing | State::PrepareEpochFence) {
            self.started = now;
        }
        self.state = match outcome {
            Outcome::Commit => State::PrepareCommit,
            Outcome::Abort => State::PrepareAbort,
        };
        (self.protocol, self.updated) = (protocol, now);
    }

    pub(super) fn complete(&mut self, now: Timestamp) {
        self.state = match self.state.prepared().expect("it has been decided") {
            Outcome::Commit => State::CompleteCommit,
            Outcome::Abort => State::CompleteAbort,
        };
        (self.producer, self.next_id, self.updated) = (self.successor(), None, now);
        self.partitions.clear();
    }

    /// How long until it times out, if it is ongoing. A clock that has gone back gives it no more.
    pub(super) fn time_left(&self, now: Timestamp) -> Option<Duration> {
        let age = Duration::from_millis(now.millis_since(self.started).max(0) as u64);
        (self.state == State::Ongoing).then(|| self.timeout.saturating_sub(age))
    }
}
