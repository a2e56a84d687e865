//! Records of compacted topics. Stories write one as `key=value`, and a tombstone as its bare key.

use std::collections::BTreeMap;

use ringwater::record::{Batch, BatchBuilder, Batches, Decompressor, Record, Timestamp};
use ringwater::runtime;

/// A record, with its offset.
pub type Change = (u64, String);

pub fn key_of(change: &str) -> &str {
    change.split_once('=').map_or(change, |(key, _)| key)
}

pub fn value_of(change: &str) -> Option<&str> {
    Some(change.split_once('=')?.1)
}

pub fn push(builder: &mut BatchBuilder, time: Timestamp, change: &str) {
    builder.push(time, Some(key_of(change).as_bytes()), value_of(change).map(str::as_bytes), &[]);
}

/// `builder` with a record for each word, stamped now.
pub fn keyed_from(mut builder: BatchBuilder, changes: &str) -> Batch {
    let now = Timestamp(runtime::unix_millis());
    changes.split(' ').for_each(|change| push(&mut builder, now, change));
    builder.build()
}

pub fn keyed(changes: &str) -> Batch {
    keyed_from(BatchBuilder::default(), changes)
}

/// The records of whole batches, which must be intact.
pub fn changes_in(batches: &[u8]) -> Vec<Change> {
    let (mut decompressor, mut changes) = (Decompressor::default(), Vec::new());
    for (header, batch) in Batches::new(batches).map(Result::unwrap) {
        header.verify(batch).unwrap();
        let before = changes.len();
        for record in decompressor.records(batch, 1 << 30).unwrap() {
            let Record { offset, key, value, .. } = record.unwrap();
            let parts: Vec<_> = [key.unwrap()].into_iter().chain(value).collect();
            changes.push((offset.0, String::from_utf8(parts.join(&b'=')).unwrap()));
        }
        assert_eq!(changes.len() - before, header.record_count() as usize);
    }
    changes
}

/// Such as `0:a=1 3:b`.
pub fn listed(changes: &[Change]) -> String {
    Vec::from_iter(changes.iter().map(|(offset, change)| format!("{offset}:{change}"))).join(" ")
}

/// What a reader of `changes` ends up with.
pub fn table(changes: &[Change]) -> BTreeMap<String, String> {
    let last: BTreeMap<_, _> = changes.iter().map(|(_, it)| (key_of(it), value_of(it))).collect();
    last.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect()
}

/// The offset after the last of some whole batches.
pub fn end_of(batches: &[u8]) -> Option<u64> {
    Batches::new(batches).last().map(|batch| batch.unwrap().0.end_offset().0)
}
