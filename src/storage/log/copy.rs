//! Appending batches that another log has given their offsets, as a follower does.

use std::rc::Rc;

use bytes::{BufMut, Bytes, BytesMut};

use super::{Log, wall_clock};
use crate::record::{Batch, Batches, LeaderEpoch, Offset};
use crate::storage::StorageError;
use crate::storage::scan::Verifier;

impl Log {
    /// The epoch that wrote the last record.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().contents.last_epoch()
    }

    /// Appends whole batches as they are, or none of them. They must be intact, go on from the end
    /// of the log, and come from no epoch after `newest`. They may have gaps below the
    /// [`Self::sparse_end`] of their own log.
    pub fn append_copies(
        self: &Rc<Self>,
        bytes: Bytes,
        newest: LeaderEpoch,
        sparse_end: Offset,
    ) -> Result<(), StorageError> {
        self.trouble().map_or(Ok(()), Err)?;
        let mut bytes =
            self.verify_and_fill(bytes, newest, sparse_end).map_err(StorageError::BadCopy)?;
        let (state, now) = (&mut *self.state.borrow_mut(), wall_clock());
        // An epoch in which we led and wrote nothing may be newer than these batches.
        state.contents.epochs.forget_from(state.contents.end().offset);
        let (mut start, interval_bytes) =
            (state.contents.end(), self.config().index_interval_bytes);
        for (header, batch) in Batches::new(&bytes.clone()).map_while(Result::ok) {
            if self.must_roll(&state.contents, header, now) {
                let run_bytes = (state.contents.end().position - start.position) as usize;
                if run_bytes > 0 {
                    self.enqueue(state, start, bytes.split_to(run_bytes));
                }
                state.contents.roll(now);
                start = state.contents.end();
            }
            state.contents.add(header, batch, interval_bytes, now);
        }
        if !bytes.is_empty() {
            self.enqueue(state, start, bytes);
        }
        Ok(())
    }

    /// Each gap gets an empty batch. Here it has no mark on the disk to tell it from a torn write.
    fn verify_and_fill(
        &self,
        bytes: Bytes,
        newest: LeaderEpoch,
        sparse_end: Offset,
    ) -> Result<Bytes, String> {
        let mut verifier = Verifier::new(self.end_offset(), sparse_end);
        verifier.epoch = self.last_epoch();
        // `filled` stands for the bytes before `taken`.
        let (mut filled, mut taken, mut at) = (BytesMut::new(), 0, 0);
        for batch in Batches::new(&bytes) {
            let (header, batch) = batch.map_err(|error| error.to_string())?;
            let (expected, epoch) =
                (verifier.next_offset, verifier.epoch.or(header.leader_epoch()));
            // The sender has filled a gap of its own, in which our log ends.
            let overlaps = header.record_count() == 0
                && (header.base_offset() + 1..header.end_offset()).contains(&expected);
            if overlaps {
                verifier.next_offset = header.base_offset();
            }
            verifier.verify(header, batch)?;
            if header.leader_epoch().is_none_or(|epoch| epoch > newest) {
                return Err("its leader epoch is not one that the sender can know".to_owned());
            }
            let gap = expected..if overlaps { header.end_offset() } else { header.base_offset() };
            if !gap.is_empty() {
                if gap.end - gap.start > i32::MAX as u64 {
                    return Err("it follows a gap that no segment can have".to_owned());
                }
                filled.put_slice(&bytes[taken..at]);
                filled.put_slice(Batch::filler(gap, epoch).as_bytes());
                taken = if overlaps { at + batch.len() } else { at };
            }
            at += batch.len();
        }
        if at < bytes.len() {
            return Err("it is cut short".to_owned());
        }
        if filled.is_empty() {
            return Ok(bytes);
        }
        filled.put_slice(&bytes[taken..]);
        Ok(filled.freeze())
    }
}
