//! Reads a partition for its coordinator. Only the last record of each key is kept, so it makes no
//! difference which of the others compaction has taken.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::record::{
    BatchError, Batches, Decompressor, Header, MAX_STORED_EXPANDED_BYTES, Marker, Offset, Outcome,
    ProducerId, Record, Timestamp,
};
use crate::runtime::{self, unblock};
use crate::storage::{Log, StorageError};

/// Gives a key its one form, if it has had several.
pub type Rename = fn(&[u8]) -> Cow<'_, [u8]>;

/// A record that nothing has replaced.
pub struct Stored {
    /// Whose open transaction it is part of, if any.
    pub pending_for: Option<ProducerId>,
    pub key: Box<[u8]>,
    pub value: Vec<u8>,
    pub time: Timestamp,
    pub offset: Offset,
}

type Table = FxHashMap<Box<[u8]>, (Vec<u8>, Timestamp, Offset)>;

#[derive(Default)]
struct Live {
    settled: Table,
    pending: BTreeMap<ProducerId, Table>,
    decompressor: Decompressor,
}

pub async fn read_live(
    log: &Log,
    step_bytes: usize,
    rename: Rename,
) -> Result<Vec<Stored>, StorageError> {
    log.flush().await?;
    let (mut live, mut next, mut purged_end) =
        (Live::default(), log.start_offset(), log.purged_end());
    while next < log.end_offset() {
        let bytes = log.read(next, step_bytes).await?;
        for (header, batch) in Batches::new(&bytes).flatten() {
            let unusable =
                |error| StorageError::Unusable(format!("{} at offset {next}: {error}", log.id()));
            live.add(header, batch, rename).map_err(unusable)?;
            next = header.end_offset();
        }
        // We may have read a record, and missed its tombstone or its marker.
        if std::mem::replace(&mut purged_end, log.purged_end()) != purged_end {
            (live, next) = (Live::default(), log.start_offset());
        }
        runtime::yield_now().await;
    }
    let Live { settled, pending, .. } = live;
    if settled.is_empty() && pending.is_empty() {
        return Ok(Vec::new());
    }
    Ok(unblock(|_| sorted(settled, pending)).await)
}

impl Live {
    fn add(&mut self, header: Header<'_>, batch: &[u8], rename: Rename) -> Result<(), BatchError> {
        if header.is_control() {
            Marker::parse(header, batch).inspect(|marker| self.end_transaction(marker));
            return Ok(());
        }
        let producer = header.producer().filter(|_| header.is_transactional());
        for record in self.decompressor.records(batch, MAX_STORED_EXPANDED_BYTES)? {
            let Record { key, value, timestamp, offset, .. } = record?;
            let key = &*rename(key.unwrap_or_default());
            let Some(value) = value else {
                let tables = self.pending.values_mut().chain([&mut self.settled]);
                tables.for_each(|table| drop(table.remove(key)));
                continue;
            };
            let table =
                producer.map_or(&mut self.settled, |it| self.pending.entry(it.id).or_default());
            if let Some(known) = table.get_mut(key) {
                value.clone_into(&mut known.0);
                (known.1, known.2) = (timestamp, offset);
            } else {
                table.insert(key.into(), (value.into(), timestamp, offset));
            }
        }
        Ok(())
    }

    /// As for compaction, it is the later record that counts, and not the later marker.
    fn end_transaction(&mut self, marker: &Marker) {
        let pending =
            self.pending.remove(&marker.producer).filter(|_| marker.outcome == Outcome::Commit);
        for (key, entry) in pending.into_iter().flatten() {
            if self.settled.get(&key).is_none_or(|known| known.2 < entry.2) {
                self.settled.insert(key, entry);
            }
        }
    }
}

fn sorted(settled: Table, pending: BTreeMap<ProducerId, Table>) -> Vec<Stored> {
    let tables = pending.into_iter().map(|(id, table)| (Some(id), table)).chain([(None, settled)]);
    let records = tables.flat_map(|(pending_for, table)| {
        table.into_iter().map(move |(key, (value, time, offset))| Stored {
            pending_for,
            key,
            value,
            time,
            offset,
        })
    });
    let mut records: Vec<_> = records.collect();
    records.sort_unstable_by(|a, b| (a.pending_for, &a.key).cmp(&(b.pending_for, &b.key)));
    records
}
