//! Appending batches that another log has given their offsets, as a follower does.

use std::rc::Rc;

use bytes::Bytes;

use super::{Log, wall_clock};
use crate::record::{Batches, LeaderEpoch};
use crate::storage::StorageError;
use crate::storage::scan::Verifier;

impl Log {
    /// The epoch that wrote the last record.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().contents.last_epoch()
    }

    /// Appends whole batches as they are, or none of them. They must be intact, go on from the end
    /// of the log, and come from no epoch after `newest`.
    pub fn append_copies(
        self: &Rc<Self>,
        mut bytes: Bytes,
        newest: LeaderEpoch,
    ) -> Result<(), StorageError> {
        self.trouble().map_or(Ok(()), Err)?;
        self.verify_copies(&bytes, newest).map_err(StorageError::BadCopy)?;

        let (state, now) = (&mut *self.state.borrow_mut(), wall_clock());
        // An epoch in which we led and wrote nothing may be newer than these batches.
        state.contents.epochs.forget_from(state.contents.end().offset);
        let (mut start, interval_bytes) =
            (state.contents.end(), self.config().index_interval_bytes);
        for (header, _) in Batches::new(&bytes.clone()).map_while(Result::ok) {
            if self.must_roll(&state.contents, header, now) {
                let run_bytes = (state.contents.end().position - start.position) as usize;
                if run_bytes > 0 {
                    self.enqueue(state, start, bytes.split_to(run_bytes));
                }
                state.contents.roll(now);
                start = state.contents.end();
            }
            state.contents.add(header, interval_bytes, now);
        }
        if !bytes.is_empty() {
            self.enqueue(state, start, bytes);
        }
        Ok(())
    }

    fn verify_copies(&self, bytes: &[u8], newest: LeaderEpoch) -> Result<(), String> {
        let mut verifier = Verifier::starting_at(self.end_offset()).after(self.last_epoch());
        let mut left_bytes = bytes.len();
        for batch in Batches::new(bytes) {
            let (header, batch) = batch.map_err(|error| error.to_string())?;
            verifier.verify(header, batch)?;
            if header.leader_epoch().is_none_or(|epoch| epoch > newest) {
                return Err("its leader epoch is not one that the sender can know".to_owned());
            }
            left_bytes -= batch.len();
        }
        if left_bytes == 0 { Ok(()) } else { Err("it is cut short".to_owned()) }
    }
}
