//! All that is derived from a log's batches. Appending and recovery build it with the same code.

use std::collections::VecDeque;

use super::epochs::Epochs;
use super::producers::Producers;
use super::segment::Segment;
use crate::record::{Header, LeaderEpoch, Marker, Offset, Timestamp};

/// A place between two batches, as an offset and as a byte position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub offset: Offset,
    /// The base offset of the segment that `position` is in.
    pub segment: Offset,
    pub position: u64,
}

impl Mark {
    /// Where this is in `segment`, if it is in it. One segment's end is also the next one's start.
    pub fn position_in(self, segment: Offset) -> Option<u64> {
        if self.segment == segment {
            Some(self.position)
        } else {
            (self.offset == segment).then_some(0)
        }
    }
}

pub struct Contents {
    /// Never empty. Each ends where the next starts, and only the last takes appends.
    pub segments: VecDeque<Segment>,
    pub epochs: Epochs,
    pub producers: Producers,
}

impl Contents {
    pub fn new(now: Timestamp) -> Self {
        let segments = [Segment::new(Offset(0), now)].into();
        Self { segments, epochs: Epochs::default(), producers: Producers::default() }
    }

    pub fn start(&self) -> Offset {
        self.segments[0].base
    }

    pub fn end(&self) -> Mark {
        let active = self.active();
        Mark { offset: active.end, segment: active.base, position: active.size_bytes }
    }

    /// The epoch that wrote the last record.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.at(Offset(self.end().offset.0.checked_sub(1)?))
    }

    pub fn active(&self) -> &Segment {
        self.segments.back().expect("a log has a segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has a segment")
    }

    pub fn has_unsaved_closed_segment(&self) -> bool {
        self.segments.iter().nth_back(1).is_some_and(|closed| closed.index.is_some())
    }

    /// The segment that holds `offset`, or would; `None` below the start.
    pub fn segment_at(&mut self, offset: Offset) -> Option<&mut Segment> {
        let after = self.segments.partition_point(|segment| segment.base <= offset);
        self.segments.get_mut(after.checked_sub(1)?)
    }

    /// Accounts for a batch at the end of the log.
    pub fn add(
        &mut self,
        header: Header<'_>,
        batch: &[u8],
        index_interval_bytes: usize,
        now: Timestamp,
    ) {
        let aborted = self.producers.add(header, Marker::parse(header, batch), now);
        let active = self.active_mut();
        assert!(header.base_offset() >= active.end, "a batch must follow the last one");
        active.add(header, index_interval_bytes);
        active.modified = now;
        active.aborted.extend(aborted);
        if let Some(epoch) = header.leader_epoch() {
            self.epochs.begin(epoch, header.base_offset());
        }
    }

    pub fn roll(&mut self, now: Timestamp) {
        self.active_mut().close();
        self.segments.push_back(Segment::new(self.active().end, now));
    }
}
