//! What each command does to a transactional id. None is decided while markers are being written.

use std::time::Duration;

use super::{Identity, Partitions, Protocol, State, Transaction};
use crate::protocol::ErrorCode;
use crate::record::{Outcome, ProducerId, Timestamp};

/// What a command is decided with.
pub struct Turn<'a> {
    /// `None` if the id is not known.
    pub current: Option<&'a Transaction>,
    pub time: Timestamp,
    /// The level of `transaction.version`.
    pub level: i16,
    /// It is fetched only for a command that has asked.
    pub spare_id: Option<ProducerId>,
}

pub enum Decision<T> {
    /// Once this is stored, if there is anything to store.
    Answer(Option<Transaction>, T),
    /// It changes nothing, and is a refusal or tells how a transaction has ended. A deposed
    /// coordinator may be wrong about either, so it is given only by one that has proved its term.
    Final(Result<T, ErrorCode>),
    /// Store and complete this, and decide again.
    AbortFirst(Transaction),
    /// Decide again, with a spare id.
    NeedsId,
}

impl Turn<'_> {
    /// A producer that says who it has been is recovering. Any other fences whoever had the id.
    pub fn init(&self, timeout: Duration, claimed: Option<Identity>) -> Decision<Identity> {
        let begin = |producer, former| {
            Decision::Answer(
                Some(Transaction::empty(producer, former, timeout, self.time)),
                producer,
            )
        };
        let begin_anew = |former| {
            self.spare_id.map_or(Decision::NeedsId, |id| begin(Identity { id, epoch: 0 }, former))
        };
        let Some(current @ &Transaction { producer, former, state, .. }) = self.current else {
            return begin_anew(None);
        };
        match claimed.filter(|&claimed| claimed != producer) {
            Some(_) if claimed != former => Decision::Final(Err(ErrorCode::ProducerFenced)),
            // A late repeat, which must not disturb what the producer has done since.
            Some(_) if matches!(state, State::Ongoing | State::CompleteCommit) => {
                Decision::Final(Ok(producer))
            }
            Some(_) => begin(producer, former),
            None if state == State::Ongoing => self
                .fence(current, claimed.is_some())
                .map_or(Decision::NeedsId, Decision::AbortFirst),
            None if current.is_exhausted() => begin_anew(claimed),
            None => begin(Identity { epoch: producer.epoch + 1, ..producer }, claimed),
        }
    }

    pub fn add(
        &self,
        producer: Identity,
        partitions: &Partitions,
        protocol: Protocol,
    ) -> Decision<()> {
        match self.of(producer) {
            Ok(current)
                if current.state != State::Ongoing
                    || !partitions.is_subset(&current.partitions) =>
            {
                let mut next = current.clone();
                next.add(partitions, protocol, self.time);
                Decision::Answer(Some(next), ())
            }
            Ok(_) => Decision::Answer(None, ()),
            Err(refusal) => Decision::Final(Err(refusal)),
        }
    }

    /// Returns those of `partitions` that are not part of the producer's transaction.
    pub fn verify(&self, producer: Identity, partitions: &Partitions) -> Decision<Partitions> {
        match self.of(producer).map(|current| partitions - &current.partitions) {
            Ok(strangers) if strangers.is_empty() => Decision::Answer(None, strangers),
            answer => Decision::Final(answer),
        }
    }

    /// Returns who the producer is from now on.
    pub fn end(
        &self,
        producer: Identity,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Decision<Identity> {
        let is_second = protocol == Protocol::Second;
        let is_repeat = |it: &&Transaction| {
            is_second
                && it.protocol == protocol
                && it.former == Some(producer)
                && it.state.completed().is_some()
        };
        let as_before = |it: &Transaction| match it.state.completed() == Some(outcome) {
            true => Ok(it.producer),
            false => Err(ErrorCode::InvalidTxnState),
        };
        let answer = match (self.current.filter(is_repeat), self.of(producer)) {
            (Some(current), _) => as_before(current),
            (_, Err(refusal)) => Err(refusal),
            // Under the second protocol, a producer cannot know whether its first write has added anything.
            (_, Ok(current))
                if current.state == State::Ongoing || is_second && outcome == Outcome::Abort =>
            {
                let next =
                    if is_second { self.with_next_epoch(current) } else { Some(current.clone()) };
                let Some(mut next) = next else { return Decision::NeedsId };
                next.prepare(outcome, protocol, self.time);
                let successor = next.successor();
                return Decision::Answer(Some(next), successor);
            }
            (_, Ok(_)) if is_second => Err(ErrorCode::InvalidTxnState),
            (_, Ok(current)) => as_before(current),
        };
        Decision::Final(answer)
    }

    /// For the transaction that began at `started`, if that is still ongoing.
    pub fn time_out(&self, started: Timestamp) -> Decision<()> {
        let Some(current) =
            self.current.filter(|it| it.state == State::Ongoing && it.started == started)
        else {
            return Decision::Answer(None, ());
        };
        let may_recover = Protocol::at_level(self.level) == Protocol::Second;
        self.fence(current, may_recover)
            .map_or(Decision::NeedsId, |next| Decision::Answer(Some(next), ()))
    }

    fn of(&self, producer: Identity) -> Result<&Transaction, ErrorCode> {
        let current = self.current.filter(|current| current.producer.id == producer.id);
        let current = current.ok_or(ErrorCode::InvalidProducerIdMapping)?;
        if current.producer == producer { Ok(current) } else { Err(ErrorCode::ProducerFenced) }
    }

    /// Aborts with a new epoch, so that no later write of the old one gets in.
    fn fence(&self, current: &Transaction, may_recover: bool) -> Option<Transaction> {
        let mut next = self.with_next_epoch(current)?;
        (next.state, next.former) = (State::PrepareEpochFence, next.former.filter(|_| may_recover));
        next.prepare(Outcome::Abort, Protocol::at_level(self.level), self.time);
        Some(next)
    }

    /// `None` for want of a spare id.
    fn with_next_epoch(&self, current: &Transaction) -> Option<Transaction> {
        let next_id = if current.is_exhausted() { Some(self.spare_id?) } else { None };
        let mut next = current.clone();
        next.raise_epoch(next_id);
        Some(next)
    }
}
