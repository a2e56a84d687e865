//! Which of a partition's transactions are open, and so where its last stable offset is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::aborts::Aborted;
use crate::record::{Header, Marker, Offset, Outcome, ProducerId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transactions {
    /// Where each starts.
    open: BTreeMap<ProducerId, Offset>,
    /// The same offsets, in their own order.
    starts: BTreeSet<Offset>,
    /// Their markers could still be cut. Both offsets ascend: one that starts after a later one's
    /// start holds nothing back, and is left out.
    ended: VecDeque<Ended>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ended {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

impl Transactions {
    /// Accounts for a batch that is in the log, and returns the transaction that it aborts.
    pub fn add(&mut self, header: Header<'_>, marker: Option<Marker>) -> Option<Aborted> {
        let Some(Marker { producer, outcome, .. }) = marker else {
            if header.is_transactional() && !header.is_control() {
                self.begin(header.producer()?.id, header.base_offset());
            }
            return None;
        };
        let (first, marker) = (self.open.remove(&producer)?, header.base_offset());
        self.starts.remove(&first);
        self.note_end(Ended { producer, first, marker });
        let stable = self.starts.first().copied().unwrap_or(marker + 1);
        (outcome == Outcome::Abort).then_some(Aborted { producer, first, marker, stable })
    }

    /// Unless the producer has one open.
    pub fn begin(&mut self, producer: ProducerId, first: Offset) {
        self.open.entry(producer).or_insert_with(|| {
            self.starts.insert(first);
            first
        });
    }

    pub fn note_end(&mut self, ended: Ended) {
        while self.ended.pop_back_if(|earlier| earlier.first > ended.first).is_some() {}
        self.ended.push_back(ended);
    }

    /// The markers below `committed` are there to stay.
    pub fn settle(&mut self, committed: Offset) {
        while self.ended.pop_front_if(|ended| ended.marker < committed).is_some() {}
    }

    /// Where the first starts that is open, or whose marker is not below `committed`.
    pub fn first_unstable(&self, committed: Offset) -> Option<Offset> {
        let ended = self.ended.iter().find(|ended| ended.marker >= committed);
        self.starts.first().copied().into_iter().chain(ended.map(|it| it.first)).min()
    }

    pub fn start_of(&self, producer: ProducerId) -> Option<Offset> {
        self.open.get(&producer).copied()
    }

    pub fn ended(&self) -> impl Iterator<Item = Ended> {
        self.ended.iter().copied()
    }
}
