//! Kafka's `.snapshot` file.

use bytes::{Buf, BufMut};

use super::{History, Producers, Sent};
use crate::record::{Offset, ProducerId, Timestamp, checksum};
use crate::storage::transactions::Ended;

const SNAPSHOT_VERSION: i16 = 1;
const SNAPSHOT_ENTRY_BYTES: usize = 46;

impl Producers {
    /// Kafka writes one entry for each producer. We write one for each remembered batch, oldest
    /// first, so a reader that keeps the last sees just what Kafka would have written. Before them
    /// comes one, with no sequence number, for each marker that is not known to be committed.
    pub fn encode(&self) -> Vec<u8> {
        let ended = self.transactions.ended().map(|Ended { producer, first, marker }| Entry {
            id: producer,
            last_offset: Some(marker),
            first: Some(first),
            ..Entry::default()
        });
        let known = self
            .histories
            .iter()
            .flat_map(|(&id, history)| history.entries(id, self.transactions.start_of(id)));
        let mut body = vec![0; 4];
        ended.chain(known).for_each(|entry| entry.encode(&mut body));
        let count = (body.len() / SNAPSHOT_ENTRY_BYTES) as u32;
        body[..4].copy_from_slice(&count.to_be_bytes());
        [&SNAPSHOT_VERSION.to_be_bytes()[..], &checksum(&body).to_be_bytes(), &body].concat()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let is_intact = bytes.try_get_i16().ok()? == SNAPSHOT_VERSION
            && bytes.try_get_u32().ok()? == checksum(bytes);
        if !is_intact || bytes.try_get_u32().ok()? as usize * SNAPSHOT_ENTRY_BYTES != bytes.len() {
            return None;
        }
        let mut producers = Self::default();
        bytes
            .chunks_exact(SNAPSHOT_ENTRY_BYTES)
            .for_each(|it| producers.restore(Entry::decode(it)));
        Some(producers)
    }

    fn restore(&mut self, entry: Entry) {
        let Entry { id, epoch, offset_delta, appended, coordinator_epoch, .. } = entry;
        if let (None, Some(marker), Some(first)) =
            (entry.last_sequence, entry.last_offset, entry.first)
        {
            return self.transactions.note_end(Ended { producer: id, first, marker });
        }
        let sent =
            entry.last_sequence.zip(entry.last_offset).map(|(last_sequence, last_offset)| Sent {
                last_sequence,
                last_offset,
                offset_delta,
                appended,
            });
        self.histories.entry(id).or_default().add(epoch, sent, appended, coordinator_epoch);
        entry.first.inspect(|&first| self.transactions.begin(id, first));
    }
}

impl History {
    /// The last has the time of the producer's last marker, if that is later.
    fn entries(&self, id: ProducerId, first: Option<Offset>) -> impl Iterator<Item = Entry> {
        let &Self { epoch, appended, coordinator_epoch, .. } = self;
        let count = self.batches.len().max(1);
        (0..count).map(move |number| {
            let sent = self.batches.get(number);
            Entry {
                id,
                epoch,
                last_sequence: sent.map(|sent| sent.last_sequence),
                last_offset: sent.map(|sent| sent.last_offset),
                offset_delta: sent.map_or(0, |sent| sent.offset_delta),
                appended: sent.filter(|_| number + 1 < count).map_or(appended, |it| it.appended),
                coordinator_epoch,
                first,
            }
        })
    }
}

/// One row of a snapshot.
#[derive(Clone, Copy, Default)]
struct Entry {
    id: ProducerId,
    epoch: i16,
    last_sequence: Option<i32>,
    last_offset: Option<Offset>,
    offset_delta: u32,
    appended: Timestamp,
    coordinator_epoch: Option<i32>,
    /// Where a transaction starts.
    first: Option<Offset>,
}

impl Entry {
    fn encode(self, out: &mut Vec<u8>) {
        out.put_u64(self.id.0);
        out.put_i16(self.epoch);
        out.put_i32(self.last_sequence.unwrap_or(-1));
        out.put_i64(self.last_offset.map_or(-1, Offset::to_wire));
        out.put_u32(self.offset_delta);
        out.put_i64(self.appended.0);
        out.put_i32(self.coordinator_epoch.unwrap_or(-1));
        out.put_i64(self.first.map_or(-1, Offset::to_wire));
    }

    fn decode(mut bytes: &[u8]) -> Self {
        Self {
            id: ProducerId(bytes.get_u64()),
            epoch: bytes.get_i16(),
            last_sequence: Some(bytes.get_i32()).filter(|&sequence| sequence >= 0),
            last_offset: Offset::from_wire(bytes.get_i64()),
            offset_delta: bytes.get_u32(),
            appended: Timestamp(bytes.get_i64()),
            coordinator_epoch: Some(bytes.get_i32()).filter(|&epoch| epoch != -1),
            first: Offset::from_wire(bytes.get_i64()),
        }
    }
}
