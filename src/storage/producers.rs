//! What a partition remembers of idempotent producers, and Kafka's `.snapshot` file.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::{Buf, BufMut};

use super::{Appended, StorageError};
use crate::record::{Header, Offset, Producer, ProducerId, Timestamp, checksum};

/// A producer has at most this many batches in flight, so it repeats no older one.
const REMEMBERED_BATCHES: usize = 5;

const SNAPSHOT_VERSION: i16 = 1;
const SNAPSHOT_ENTRY_BYTES: usize = 46;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers(BTreeMap<ProducerId, History>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct History {
    epoch: i16,
    /// Oldest first, and never empty.
    batches: VecDeque<Sent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sent {
    last_sequence: i32,
    last_offset: Offset,
    offset_delta: u32,
    /// By the broker's clock, so that a producer of old records does not look idle.
    appended: Timestamp,
}

/// An idempotent producer, as of its last batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    /// By the broker's clock.
    pub appended: Timestamp,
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
        log_end: Offset,
    ) -> Result<Option<Appended>, StorageError> {
        let Some(Producer { id, epoch, base_sequence: found }) = header.producer() else {
            return Ok(None);
        };
        let expected = match self.0.get(&id) {
            // We may have forgotten the producer, unless there never was a record. Then its first
            // batch must have failed, and could never follow if this one were let in.
            None if log_end > Offset(0) => found,
            None => 0,
            Some(history) if epoch > history.epoch => 0,
            Some(history) if epoch < history.epoch => {
                return Err(StorageError::StaleProducer { current: history.epoch, found: epoch });
            }
            Some(history) => match history.original_of(found, header.last_offset_delta()) {
                Some(original) => return Ok(Some(original)),
                None => sequence_after(history.last().last_sequence, 1),
            },
        };
        if found == expected {
            Ok(None)
        } else {
            Err(StorageError::OutOfSequence { expected, found })
        }
    }

    /// Accounts for a batch that is in the log.
    pub fn add(&mut self, header: Header<'_>, now: Timestamp) {
        let Some(Producer { id, epoch, base_sequence }) = header.producer() else { return };
        let sent = Sent {
            last_sequence: sequence_after(base_sequence, header.last_offset_delta()),
            last_offset: header.last_offset(),
            offset_delta: header.last_offset_delta(),
            appended: if header.is_log_append_time() { header.max_timestamp() } else { now },
        };
        self.remember(id, epoch, sent);
    }

    pub fn active(&self) -> Vec<ActiveProducer> {
        let describe = |(&id, history): (_, &History)| {
            let Sent { last_sequence, appended, .. } = *history.last();
            ActiveProducer { id, epoch: history.epoch, last_sequence, appended }
        };
        self.0.iter().map(describe).collect()
    }

    /// The last offset of each batch that a repeat is recognised by.
    pub fn remembered_offsets(&self) -> BTreeSet<Offset> {
        self.0.values().flat_map(|history| &history.batches).map(|sent| sent.last_offset).collect()
    }

    pub fn expire(&mut self, now: Timestamp, after: Duration) {
        self.0.retain(|_, history| {
            now.millis_since(history.last().appended) < after.as_millis() as i64
        });
    }

    /// Kafka writes one entry for each producer. We write one for each remembered batch, oldest
    /// first, so a reader that keeps the last sees just what Kafka would have written.
    pub fn encode(&self) -> Vec<u8> {
        let count: usize = self.0.values().map(|history| history.batches.len()).sum();
        let mut body = (count as u32).to_be_bytes().to_vec();
        for (id, history) in &self.0 {
            for sent in &history.batches {
                body.put_u64(id.0);
                body.put_i16(history.epoch);
                body.put_i32(sent.last_sequence);
                body.put_u64(sent.last_offset.0);
                body.put_u32(sent.offset_delta);
                body.put_i64(sent.appended.0);
                body.put_i32(-1); // The transaction coordinator's epoch.
                body.put_i64(-1); // Where an open transaction starts.
            }
        }
        [&SNAPSHOT_VERSION.to_be_bytes()[..], &checksum(&body).to_be_bytes(), &body].concat()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let is_intact = bytes.try_get_i16().ok()? == SNAPSHOT_VERSION
            && bytes.try_get_u32().ok()? == checksum(bytes);
        if !is_intact || bytes.try_get_u32().ok()? as usize * SNAPSHOT_ENTRY_BYTES != bytes.len() {
            return None;
        }
        let mut producers = Self::default();
        for mut entry in bytes.chunks_exact(SNAPSHOT_ENTRY_BYTES) {
            let (id, epoch) = (ProducerId(entry.get_u64()), entry.get_i16());
            let sent = Sent {
                last_sequence: entry.get_i32(),
                last_offset: Offset::from_wire(entry.get_i64())?,
                offset_delta: entry.get_u32(),
                appended: Timestamp(entry.get_i64()),
            };
            producers.remember(id, epoch, sent);
        }
        Some(producers)
    }

    fn remember(&mut self, id: ProducerId, epoch: i16, sent: Sent) {
        let history = self.0.entry(id).or_default();
        if std::mem::replace(&mut history.epoch, epoch) != epoch {
            history.batches.clear();
        }
        if history.batches.len() == REMEMBERED_BATCHES {
            history.batches.pop_front();
        }
        history.batches.push_back(sent);
    }
}

impl History {
    fn last(&self) -> &Sent {
        self.batches.back().expect("a producer is known by its batches")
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
            if let Some(original) = self.producers.check(batch.header(), self.end)? {
                return Ok(original.base_offset.0);
            }
            batch.stamp(self.end, LeaderEpoch(0));
            self.producers.add(batch.header(), Timestamp(1000));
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
