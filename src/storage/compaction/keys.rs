//! Which records a pass keeps.

use std::ops::{ControlFlow, Range};

use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;

use super::Visitor;
use crate::record::{BatchError, Decompressor, Header, MAX_STORED_EXPANDED_BYTES, Offset, Record};

/// The most that a key takes: 25 bytes in a table that is at least 7/16 full, and its offset again
/// in the sieve. While the table doubles, it also has its former half.
const BYTES_PER_KEY: u64 = 96;

/// Keys are told apart by 128 bits of a seeded hash, so that each takes the same room.
struct Latest {
    seed: u64,
    offsets: FxHashMap<(u64, u64), Offset>,
}

impl Latest {
    fn digest(&self, key: &[u8]) -> (u64, u64) {
        let hash = XxHash3_128::oneshot_with_seed(self.seed, key);
        (hash as u64, (hash >> 64) as u64)
    }
}

/// The last offset of each key in a range of the log, which grows until the map is full.
pub struct KeyMap {
    latest: Latest,
    max_keys: usize,
    range: Range<Offset>,
    decompressor: Decompressor,
    /// The keys of one batch. Looking them up in one tight loop lets their cache misses overlap.
    digests: Vec<((u64, u64), Offset)>,
}

impl KeyMap {
    pub fn new(start: Offset, memory_bytes: u64, seed: u64) -> Self {
        Self {
            latest: Latest { seed, offsets: FxHashMap::default() },
            max_keys: (memory_bytes / BYTES_PER_KEY).max(1) as usize,
            range: start..start,
            decompressor: Decompressor::default(),
            digests: Vec::new(),
        }
    }

    /// The sieve also drops the tombstones below `purged_end`.
    pub fn into_sieve(self, purged_end: Offset) -> Sieve {
        let mut survivors: Vec<_> = self.latest.offsets.values().copied().collect();
        survivors.sort_unstable_by(|a, b| b.cmp(a));
        Sieve {
            latest: self.latest,
            mapped: self.range,
            survivors,
            purged_end,
            tombstones_end: None,
        }
    }
}

impl Visitor for KeyMap {
    fn visit(
        &mut self,
        header: Header<'_>,
        batch: &[u8],
        is_aborted: bool,
    ) -> Result<ControlFlow<()>, BatchError> {
        const KEYS_AT_ONCE: usize = 256;
        let Self { latest, max_keys, range, decompressor, digests } = self;
        if header.end_offset() <= range.start || is_aborted || header.is_control() {
            range.end = range.end.max(header.end_offset());
            return Ok(ControlFlow::Continue(()));
        }
        let mut records = decompressor.records(batch, MAX_STORED_EXPANDED_BYTES)?.peekable();
        while records.peek().is_some() {
            for record in records.by_ref().take(KEYS_AT_ONCE) {
                if let Record { offset, key: Some(key), .. } = record?
                    && offset >= range.start
                {
                    digests.push((latest.digest(key), offset));
                }
            }
            for (digest, offset) in digests.drain(..) {
                if latest.offsets.len() >= *max_keys && !latest.offsets.contains_key(&digest) {
                    range.end = offset;
                    return Ok(ControlFlow::Break(()));
                }
                latest.offsets.insert(digest, offset);
            }
        }
        range.end = header.end_offset();
        Ok(ControlFlow::Continue(()))
    }
}

/// Judges records, which it must be shown in the order of their offsets.
pub struct Sieve {
    latest: Latest,
    /// Below it a record stays unless its key is in the map, and above it every record stays.
    pub mapped: Range<Offset>,
    /// Those of the mapped range that are still to come, descending.
    survivors: Vec<Offset>,
    purged_end: Offset,
    /// After the last tombstone that it has kept in the mapped range.
    pub tombstones_end: Option<Offset>,
}

impl Sieve {
    /// If not, the batch need not be opened.
    pub fn may_keep_any(&self, header: Header<'_>) -> bool {
        header.base_offset() < self.mapped.start
            || header.end_offset() > self.mapped.end
            || self.survivors.last().is_some_and(|&next| next < header.end_offset())
    }

    pub fn keeps(&mut self, &Record { offset, key, value, .. }: &Record<'_>) -> bool {
        if offset < self.mapped.start {
            let is_replaced = |key| self.latest.offsets.contains_key(&self.latest.digest(key));
            return (value.is_some() || offset >= self.purged_end) && !key.is_none_or(is_replaced);
        }
        // Retention may have deleted some since they were mapped.
        while self.survivors.pop_if(|next| *next < offset).is_some() {}
        let survives = self.survivors.pop_if(|next| *next == offset).is_some();
        if survives && value.is_none() {
            self.tombstones_end = Some(offset + 1);
        }
        survives || offset >= self.mapped.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{BatchBuilder, Timestamp};

    #[test]
    fn a_map_stops_inside_a_batch_rather_than_outgrow_its_memory() {
        let mut builder = BatchBuilder::default();
        for key in 0..20_000_u32 {
            builder.push(Timestamp(1), Some(&key.to_be_bytes()), None, &[]);
        }
        let batch = builder.build();
        for memory_bytes in (1024..1 << 20).step_by(9973) {
            let mut map = KeyMap::new(Offset(0), memory_bytes, 7);
            assert!(map.visit(batch.header(), batch.as_bytes(), false).unwrap().is_break());
            let Sieve { latest, mapped, survivors, .. } = map.into_sieve(Offset(0));
            assert_eq!(mapped.end, Offset(memory_bytes / BYTES_PER_KEY));

            let buckets = latest.offsets.capacity().next_power_of_two();
            let table_bytes = buckets * (size_of::<((u64, u64), Offset)>() + 1);
            let peak_bytes = table_bytes + size_of_val(&survivors[..]).max(table_bytes / 2);
            assert!(peak_bytes as u64 <= memory_bytes, "{peak_bytes} of {memory_bytes} bytes");
        }
    }
}
