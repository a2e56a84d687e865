//! Copies consecutive segments into one, without the records that a sieve drops.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use bytes::{BufMut, BytesMut};

use super::{Markers, Sieve, Visitor};
use crate::record::{Batch, BatchError, Header, LeaderEpoch, Offset, Thinner};
use crate::runtime::{File, FileError};
use crate::storage::segment::Segment;

pub struct Rewrite {
    sieve: Sieve,
    markers: Markers,
    /// The last offsets of the batches by which producers' repeats are recognised.
    remembered: BTreeSet<Offset>,
    index_interval_bytes: usize,
    thinner: Thinner,
    unwritten: BytesMut,
    output: Option<Output>,
}

struct Output {
    file: File,
    offsets: Range<Offset>,
    segment: Segment,
    epoch: Option<LeaderEpoch>,
}

impl Rewrite {
    pub fn new(
        sieve: Sieve,
        markers: Markers,
        remembered: BTreeSet<Offset>,
        index_interval_bytes: usize,
    ) -> Self {
        let (thinner, unwritten) = Default::default();
        Self { sieve, markers, remembered, index_interval_bytes, thinner, unwritten, output: None }
    }

    /// The batches from the base of `segment`, which is empty, up to `end` go to `file`.
    pub fn begin(&mut self, file: File, segment: Segment, end: Offset) {
        self.output = Some(Output { file, offsets: segment.base..end, segment, epoch: None });
    }

    /// After the last tombstone or needless marker that it has kept, if a later pass is to drop one.
    pub fn tombstones_end(self) -> Option<Offset> {
        self.markers.has_spared_any.then_some(self.sieve.mapped.end).or(self.sieve.tombstones_end)
    }

    /// Syncs the file, and returns what it holds.
    pub fn finish(&mut self) -> Result<Segment, FileError> {
        let Output { file, offsets, mut segment, .. } = self.output.take().expect("it has begun");
        assert_eq!(segment.end, offsets.end, "{file:?} lacks its last batch");
        segment.close();
        segment.saved_aborts = Some(0);
        file.blocking_sync().map(|()| segment)
    }
}

impl Visitor for Rewrite {
    fn visit(
        &mut self,
        header: Header<'_>,
        batch: &[u8],
        is_aborted: bool,
    ) -> Result<ControlFlow<()>, BatchError> {
        let Self { sieve, markers, unwritten, .. } = self;
        let Output { offsets, segment, epoch, .. } = self.output.as_mut().expect("it has begun");
        let at = unwritten.len();
        if !header.is_control() {
            if !is_aborted && sieve.may_keep_any(header) {
                self.thinner.thin(batch, unwritten, |record| sieve.keeps(record))?;
            }
            markers.note_batch(header, unwritten.len() > at);
        } else if markers.keeps(header) {
            unwritten.put_slice(batch);
        }
        let starts_epoch = std::mem::replace(epoch, header.leader_epoch()) != header.leader_epoch();
        let (base, end) = (header.base_offset(), header.end_offset());
        if unwritten.len() == at {
            if self.remembered.contains(&header.last_offset()) {
                unwritten.put_slice(Batch::emptied(header).as_bytes());
            } else if starts_epoch || base == offsets.start || end == offsets.end {
                unwritten.put_slice(Batch::filler(base..end, *epoch).as_bytes());
            }
        }
        if unwritten.len() > at {
            segment.add(Header::parse(&unwritten[at..])?, self.index_interval_bytes);
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The pages start for the disk at once. In one go, their sync would hold up producers' syncs.
    fn flush(&mut self) -> Result<usize, FileError> {
        let Output { file, segment, .. } = self.output.as_ref().expect("it has begun");
        let size_bytes = self.unwritten.len();
        let position = segment.size_bytes - size_bytes as u64;
        file.blocking_write(position, self.unwritten.split().freeze())?;
        file.blocking_start_writeback(position..segment.size_bytes);
        Ok(size_bytes)
    }
}
