//! Which transaction markers a pass keeps.
//!
//! A marker stays while any batch of its transaction does. Then it is treated as a tombstone: a
//! replica that has the batches must either be sent the marker, or start over.

use std::collections::BTreeMap;

use crate::record::{Header, Offset, ProducerId};

/// It must be shown every batch, from the log's start.
pub struct Markers {
    /// The producers that have had batches since their last markers, and whether any was kept.
    open: BTreeMap<ProducerId, bool>,
    purged_end: Offset,
    /// It has kept a marker that nothing needs any more.
    pub has_spared_any: bool,
}

impl Markers {
    /// It drops markers below `purged_end`, if an earlier pass has taken their batches.
    pub fn new(purged_end: Offset) -> Self {
        Self { open: BTreeMap::new(), purged_end, has_spared_any: false }
    }

    pub fn note_batch(&mut self, header: Header<'_>, is_kept: bool) {
        if let Some(producer) = header.producer().filter(|_| header.is_transactional()) {
            *self.open.entry(producer.id).or_default() |= is_kept;
        }
    }

    pub fn keeps(&mut self, marker: Header<'_>) -> bool {
        let has_kept_any = marker.producer().and_then(|producer| self.open.remove(&producer.id));
        let keeps = has_kept_any.is_some() || marker.base_offset() >= self.purged_end;
        self.has_spared_any |= keeps && has_kept_any != Some(true);
        keeps
    }
}
