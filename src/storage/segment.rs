//! What is known, in memory, of one segment file.

use std::ops::Range;

use super::aborts::{Aborted, MAX_ABORTS};
use super::index::{EntryCounts, Index, Landmark};
use super::journal::Ticket;
use crate::config::TopicConfig;
use crate::record::{Header, Offset, Timestamp};

/// Scattered reads split the unchecked ranges. Past this many, they are checked again instead.
const MAX_UNCHECKED_RANGES: usize = 256;

/// It counts every batch that has been given offsets, whether or not that is written yet.
pub struct Segment {
    pub base: Offset,
    pub end: Offset,
    pub size_bytes: u64,
    /// The largest timestamp, and the last offset of the first batch that has it.
    pub largest_time: (Timestamp, Offset),
    /// The first batch's timestamp, from which the segment's age is measured.
    pub first_time: Timestamp,
    /// Stand in, by the broker's clock, for timestamps that the records lack.
    pub created: Timestamp,
    pub modified: Timestamp,
    /// Here until the segment is closed and its index is saved; then it is loaded when needed.
    pub index: Option<Index>,
    pub saved_entries: EntryCounts,
    /// The transactions that it has the abort markers of. They stay here as long as the index does.
    pub aborted: Vec<Aborted>,
    /// How many of them its file has, unless that is yet to be made.
    pub saved_aborts: Option<usize>,
    /// The last journal entry that holds bytes of this segment.
    pub journal_ticket: Ticket,
    /// Bytes that this process has neither written nor checked, ascending.
    pub unchecked: Vec<Range<u64>>,
}

impl Segment {
    pub fn new(base: Offset, now: Timestamp) -> Self {
        Self {
            base,
            end: base,
            size_bytes: 0,
            largest_time: (Timestamp::NONE, base),
            first_time: Timestamp::NONE,
            created: now,
            modified: now,
            index: Some(Index::new(base)),
            saved_entries: EntryCounts::default(),
            aborted: Vec::new(),
            saved_aborts: None,
            journal_ticket: Ticket::default(),
            unchecked: Vec::new(),
        }
    }

    /// Accounts for a batch at the end of the segment.
    pub fn add(&mut self, header: Header<'_>, index_interval_bytes: usize) {
        let batch = Landmark { last_offset: header.last_offset(), position: self.size_bytes };
        if batch.position == 0 {
            self.first_time = header.max_timestamp();
        }
        if header.max_timestamp() > self.largest_time.0 {
            self.largest_time = (header.max_timestamp(), batch.last_offset);
        }
        let index = self.index.as_mut().expect("an open segment has its index");
        if batch.position - index.last().map_or(0, |last| last.position)
            > index_interval_bytes as u64
        {
            index.add_batch(batch);
            index.add_time(self.largest_time);
        }
        self.size_bytes += header.size_bytes() as u64;
        self.end = header.end_offset();
    }

    /// Ends the time index with the largest timestamp, where a restart looks for it.
    pub fn close(&mut self) {
        self.index.as_mut().expect("an open segment has its index").add_time(self.largest_time);
    }

    /// Whether `next` has to start a new segment. `jitter` is a random number.
    pub fn is_full_for(
        &self,
        next: Header<'_>,
        config: &TopicConfig,
        now: Timestamp,
        jitter: u64,
    ) -> bool {
        let age_millis = match self.first_time {
            Timestamp::NONE => now.millis_since(self.created),
            first_time => next.max_timestamp().millis_since(first_time),
        };
        let max_age_millis = config.segment_age.as_millis() as u64;
        let jitter_millis =
            jitter.checked_rem(max_age_millis.min(config.segment_jitter.as_millis() as u64));
        self.size_bytes > 0
            && (self.size_bytes + next.size_bytes() as u64 > config.segment_bytes as u64
                || age_millis > (max_age_millis - jitter_millis.unwrap_or(0)) as i64
                || next.last_offset() - self.base > i32::MAX as u64
                || self.aborted.len() >= MAX_ABORTS
                || self
                    .index
                    .as_ref()
                    .is_some_and(|index| index.is_full(config.segment_index_bytes)))
    }

    /// The time that retention goes by.
    pub fn newest_time(&self) -> Timestamp {
        if self.largest_time.0 == Timestamp::NONE { self.modified } else { self.largest_time.0 }
    }

    pub fn is_checked(&self, range: &Range<u64>) -> bool {
        self.unchecked
            .iter()
            .all(|unchecked| unchecked.end <= range.start || range.end <= unchecked.start)
    }

    pub fn mark_checked(&mut self, checked: &Range<u64>) {
        let around = |range: &Range<u64>| {
            [range.start..range.end.min(checked.start), range.start.max(checked.end)..range.end]
        };
        let rest: Vec<_> =
            self.unchecked.iter().flat_map(around).filter(|range| !range.is_empty()).collect();
        if rest.len() <= MAX_UNCHECKED_RANGES {
            self.unchecked = rest;
        }
    }
}
