//! What a partition remembers of idempotent and transactional producers.

mod snapshot;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::aborts::Aborted;
use super::transactions::Transactions;
use super::{Appended, StorageError};
use crate::record::{Header, Marker, Offset, Producer, ProducerId, Timestamp};

/// A producer has at most this many batches in flight, so it repeats no older one.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers {
    histories: BTreeMap<ProducerId, History>,
    pub transactions: Transactions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct History {
    epoch: i16,
    /// Of this epoch, oldest first. There is none if a marker began it.
    batches: VecDeque<Sent>,
    /// By the broker's clock, so that a producer of old records does not look idle.
    appended: Timestamp,
    /// Of its last marker.
    coordinator_epoch: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sent {
    last_sequence: i32,
    last_offset: Offset,
    offset_delta: u32,
    appended: Timestamp,
}

/// A producer, as of its last batch or marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: ProducerId,
    pub epoch: i16,
    /// `None` if it has sent nothing in this epoch.
    pub last_sequence: Option<i32>,
    /// By the broker's clock.
    pub appended: Timestamp,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub open_since: Option<Offset>,
}

/// Sequence numbers wrap from `i32::MAX` to 0.
fn sequence_after(sequence: i32, count: u32) -> i32 {
    sequence.wrapping_add_unsigned(count) & i32::MAX
}

impl Producers {
    /// Whether the batch may come next. If it is a repeat, returns where the original went.
    pub fn check(
        &self,
        header: Header<'_>,
        marker: Option<Marker>,
        log_end: Offset,
    ) -> Result<Option<Appended>, StorageError> {
        let Some(producer @ Producer { id, epoch, base_sequence: found }) = header.producer()
        else {
            return Ok(None);
        };
        let history = self.histories.get(&id);
        history.map_or(Ok(()), |history| history.check_epochs(epoch, marker))?;
        let expected = match history {
            _ if !producer.is_sequenced() => found,
            // We may have forgotten the producer, unless there never was a record. Then its first
            // batch must have failed, and could never follow if this one were let in.
            None if log_end > Offset(0) => found,
            Some(history) if epoch == history.epoch => {
                match history.original_of(found, header.last_offset_delta()) {
                    Some(original) => return Ok(Some(original)),
                    None => history.last_sequence().map_or(0, |last| sequence_after(last, 1)),
                }
            }
            _ => 0,
        };
        if found != expected {
            return Err(StorageError::OutOfSequence { expected, found });
        }
        if !header.is_transactional() && self.transactions.start_of(id).is_some() {
            return Err(StorageError::OutsideTransaction);
        }
        Ok(None)
    }

    /// Accounts for a batch that is in the log, and returns the transaction that it aborts.
    pub fn add(
        &mut self,
        header: Header<'_>,
        marker: Option<Marker>,
        now: Timestamp,
    ) -> Option<Aborted> {
        let producer @ Producer { id, epoch, base_sequence } = header.producer()?;
        let appended = if header.is_log_append_time() { header.max_timestamp() } else { now };
        let sent = producer.is_sequenced().then(|| Sent {
            last_sequence: sequence_after(base_sequence, header.last_offset_delta()),
            last_offset: header.last_offset(),
            offset_delta: header.last_offset_delta(),
            appended,
        });
        let history = self.histories.entry(id).or_default();
        history.add(epoch, sent, appended, marker.map(|marker| marker.coordinator_epoch));
        self.transactions.add(header, marker)
    }

    pub fn get(&self, id: ProducerId) -> Option<ActiveProducer> {
        let history @ &History { epoch, appended, coordinator_epoch, .. } =
            self.histories.get(&id)?;
        let (last_sequence, open_since) = (history.last_sequence(), self.transactions.start_of(id));
        Some(ActiveProducer { id, epoch, last_sequence, appended, coordinator_epoch, open_since })
    }

    pub fn active(&self) -> Vec<ActiveProducer> {
        self.histories.keys().filter_map(|&id| self.get(id)).collect()
    }

    /// The last offset of each batch that a repeat is recognised by.
    pub fn remembered_offsets(&self) -> BTreeSet<Offset> {
        self.histories.values().flat_map(|it| &it.batches).map(|sent| sent.last_offset).collect()
    }

    pub fn expire(&mut self, now: Timestamp, after: Duration) {
        self.histories.retain(|&id, history| {
            history.appended > now.before(after) || self.transactions.start_of(id).is_some()
        });
    }
}

impl History {
    fn last_sequence(&self) -> Option<i32> {
        self.batches.back().map(|sent| sent.last_sequence)
    }

    fn check_epochs(&self, epoch: i16, marker: Option<Marker>) -> Result<(), StorageError> {
        match self.coordinator_epoch.zip(marker.map(|marker| marker.coordinator_epoch)) {
            _ if epoch < self.epoch => {
                Err(StorageError::StaleProducer { current: self.epoch, found: epoch })
            }
            Some((current, found)) if found < current => {
                Err(StorageError::StaleCoordinator { current, found })
            }
            _ => Ok(()),
        }
    }

    fn add(
        &mut self,
        epoch: i16,
        sent: Option<Sent>,
        appended: Timestamp,
        coordinator_epoch: Option<i32>,
    ) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.batches.clear();
        }
        if sent.is_some() && self.batches.len() == REMEMBERED_BATCHES {
            self.batches.pop_front();
        }
        self.batches.extend(sent);
        self.appended = appended;
        self.coordinator_epoch = coordinator_epoch.or(self.coordinator_epoch);
    }

    fn original_of(&self, base_sequence: i32, offset_delta: u32) -> Option<Appended> {
        let wanted = (sequence_after(base_sequence, offset_delta), offset_delta);
        let sent =
            self.batches.iter().find(|sent| (sent.last_sequence, sent.offset_delta) == wanted)?;
        let base_offset = Offset(sent.last_offset.0.saturating_sub(offset_delta.into()));
        Some(Appended { base_offset, end_offset: sent.last_offset + 1, time: sent.appended })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{BatchBuilder, LeaderEpoch};

    /// A partition to which producer 7 sends batches of two records.
    #[derive(Default)]
    struct Partition {
        producers: Producers,
        end: Offset,
    }

    impl Partition {
        fn send(&mut self, epoch: i16, base_sequence: i32) -> Result<u64, StorageError> {
            let mut builder = BatchBuilder::default().sent_by(Producer {
                id: ProducerId(7),
                epoch,
                base_sequence,
            });
            let mut batch = builder
                .push(Timestamp(1), None, None, &[])
                .push(Timestamp(1), None, None, &[])
                .build();
            if let Some(original) = self.producers.check(batch.header(), None, self.end)? {
                return Ok(original.base_offset.0);
            }
            batch.stamp(self.end, LeaderEpoch(0));
            self.producers.add(batch.header(), None, Timestamp(1000));
            self.end = batch.header().end_offset();
            Ok(batch.header().base_offset().0)
        }
    }

    #[test]
    fn each_of_the_last_five_batches_is_recognised_also_from_a_snapshot() {
        let mut partition = Partition::default();
        (0..6)
            .for_each(|batch| assert_eq!(partition.send(0, 2 * batch).unwrap(), 2 * batch as u64));
        partition.producers = Producers::decode(&partition.producers.encode()).unwrap();

        (1..6)
            .for_each(|batch| assert_eq!(partition.send(0, 2 * batch).unwrap(), 2 * batch as u64));
        assert_eq!(partition.end, Offset(12));
        assert!(matches!(
            partition.send(0, 0),
            Err(StorageError::OutOfSequence { expected: 12, .. })
        ));
        assert!(matches!(
            partition.send(0, 14),
            Err(StorageError::OutOfSequence { expected: 12, .. })
        ));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
        let mut partition = Partition::default();
        partition.send(0, 0).unwrap();
        assert!(matches!(
            partition.send(1, 2),
            Err(StorageError::OutOfSequence { expected: 0, .. })
        ));
        assert_eq!(partition.send(1, 0).unwrap(), 2);
        assert!(matches!(
            partition.send(0, 2),
            Err(StorageError::StaleProducer { current: 1, .. })
        ));
    }

    #[test]
    fn a_forgotten_producer_starts_anywhere_except_on_a_partition_that_never_had_a_record() {
        let mut partition = Partition::default();
        assert!(matches!(
            partition.send(0, 2),
            Err(StorageError::OutOfSequence { expected: 0, .. })
        ));
        partition.send(0, 0).unwrap();
        partition.producers.expire(Timestamp(2000), Duration::from_secs(1));

        assert_eq!(partition.send(0, i32::MAX).unwrap(), 2);
        assert_eq!(partition.send(0, 1).unwrap(), 4, "sequence numbers wrap to zero");
    }
}
