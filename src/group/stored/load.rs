//! Reads a partition for its coordinator. Only the last record of each key is decoded, so it makes
//! no difference which of the others compaction has taken.

use rustc_hash::FxHashMap;

use super::{Record, kind};
use crate::group::Text;
use crate::record::{
    self, BatchError, Batches, Decompressor, MAX_STORED_EXPANDED_BYTES, Timestamp,
};
use crate::runtime::{self, unblock};
use crate::storage::{Log, StorageError};

/// The last value of each key that has one, and when that was written.
#[derive(Default)]
struct Live(FxHashMap<Key, (Vec<u8>, Timestamp)>);

type Key = Box<[u8]>;

/// The live records, with their groups and their times, in the order of their kinds.
pub async fn read_live(
    log: &Log,
    step_bytes: usize,
) -> Result<impl Iterator<Item = (Text, Record, Timestamp)> + use<>, StorageError> {
    log.flush().await?;
    let (mut live, mut decompressor) = (Live::default(), Decompressor::default());
    let (mut next, mut purged_end) = (log.start_offset(), log.purged_end());
    while next < log.end_offset() {
        let bytes = log.read(next, step_bytes).await?;
        for (header, batch) in Batches::new(&bytes).flatten() {
            let unusable =
                |error| StorageError::Unusable(format!("{} at offset {next}: {error}", log.id()));
            live.add(&mut decompressor, batch).map_err(unusable)?;
            next = header.end_offset();
        }
        // We may have read a record, and missed its tombstone.
        if std::mem::replace(&mut purged_end, log.purged_end()) != purged_end {
            (live, next) = (Live::default(), log.start_offset());
        }
        runtime::yield_now().await;
    }
    let id = log.id().clone();
    let decode = move |(key, (value, time)): (Key, (Vec<u8>, _))| {
        let skip = |error: &_| tracing::error!("{id} has a record that cannot be read: {error}");
        let (group_id, record) = Record::decode(&key, &value).inspect_err(skip).ok()??;
        Some((group_id, record, time))
    };
    let records =
        if live.0.is_empty() { Vec::new() } else { unblock(|_| live.into_sorted()).await };
    Ok(records.into_iter().filter_map(decode))
}

impl Live {
    fn add(&mut self, decompressor: &mut Decompressor, batch: &[u8]) -> Result<(), BatchError> {
        for record in decompressor.records(batch, MAX_STORED_EXPANDED_BYTES)? {
            let record::Record { key, value, timestamp, .. } = record?;
            let (key, renamed) = (key.unwrap_or_default(), kind::OFFSET.to_be_bytes());
            match key.strip_prefix(&kind::OLDEST_OFFSET.to_be_bytes()) {
                Some(rest) => self.set(&[&renamed, rest].concat(), value, timestamp),
                None => self.set(key, value, timestamp),
            }
        }
        Ok(())
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>, time: Timestamp) {
        match (value, self.0.get_mut(key)) {
            (Some(value), Some(known)) => {
                value.clone_into(&mut known.0);
                known.1 = time;
            }
            (Some(value), None) => drop(self.0.insert(key.into(), (value.into(), time))),
            (None, _) => drop(self.0.remove(key)),
        }
    }

    fn into_sorted(self) -> Vec<(Key, (Vec<u8>, Timestamp))> {
        let mut records: Vec<_> = self.0.into_iter().collect();
        records.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        records
    }
}
