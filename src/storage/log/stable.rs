//! What a reader of committed transactions needs: how far it may go, and what it must skip.

use std::ops::Range;
use std::rc::Rc;

use super::{Log, ReadLimits, Slice, State};
use crate::record::Offset;
use crate::runtime::unblock;
use crate::storage::StorageError;
use crate::storage::aborts::{self, Aborted};

impl Log {
    /// Every transaction that has records below this has ended for good.
    pub fn stable_offset(&self) -> Offset {
        let state @ State { contents, writer, .. } = &*self.state.borrow();
        let end = state.committed_below(writer.written.offset);
        let first_unstable = contents.producers.transactions.first_unstable(end);
        first_unstable.map_or(end, |first| first.max(self.start_offset()).min(end))
    }

    /// Like [`Self::slice`], but it stops at the [stable offset](Self::stable_offset), and comes
    /// with every aborted transaction that may have records in it.
    pub async fn stable_slice(
        &self,
        from: Offset,
        limits: ReadLimits,
    ) -> Result<(Slice, Vec<Aborted>), StorageError> {
        let limits = ReadLimits { below: limits.below.min(self.stable_offset()), ..limits };
        loop {
            let swaps = self.state.borrow().swaps;
            let slice = self.slice(from, limits).await?;
            let aborted = self.aborted_in(from..from + slice.record_count).await?;
            // A compacted segment lists none, since their records are gone.
            if swaps == self.state.borrow().swaps {
                return Ok((slice, aborted));
            }
        }
    }

    /// The aborted transactions that overlap `offsets`, which are stable, in the order of their
    /// markers. Those may lie in any later segment.
    pub async fn aborted_in(&self, offsets: Range<Offset>) -> Result<Vec<Aborted>, StorageError> {
        let (mut found, mut next) = (Vec::new(), offsets.start);
        while !offsets.is_empty() && next < self.end_offset() {
            // Returns whether no later marker can matter.
            let mut search = |list: &[Aborted]| {
                list[list.partition_point(|it| it.marker < next)..].iter().any(|aborted| {
                    found.extend(Some(*aborted).filter(|it| it.first < offsets.end));
                    aborted.stable >= offsets.end
                })
            };
            let (end, searched) = self.with_segment(next, |segment| {
                let is_at_hand = segment.index.is_some() || segment.saved_aborts == Some(0);
                (segment.end, is_at_hand.then(|| search(&segment.aborted)))
            })?;
            let is_complete = match searched {
                Some(is_complete) => is_complete,
                None => search(&Box::pin(self.saved_aborts(next)).await?),
            };
            if is_complete {
                break;
            }
            next = end;
        }
        Ok(found)
    }

    /// Of the closed segment that holds `offset`.
    async fn saved_aborts(&self, offset: Offset) -> Result<Rc<[Aborted]>, StorageError> {
        let _pinned = self.pin(offset).await;
        let (base, directory) = (self.with_segment(offset, |it| it.base)?, self.directory.clone());
        if let Some(list) = self.store.caches.borrow_mut().aborts.get((self.key, base)) {
            return Ok(list);
        }
        let list: Rc<[_]> = match unblock(move |disk| aborts::load(disk, &directory, base)).await? {
            Some(list) => list.into(),
            None => self.rebuild_aborts(base).await?.into(),
        };
        // After a cut, the file may have been another's.
        self.ensure_open()?;
        self.with_segment(base, |segment| segment.saved_aborts = Some(list.len()))?;
        let memory_bytes = size_of::<Aborted>() * (list.len() + 4);
        self.store.caches.borrow_mut().aborts.insert((self.key, base), list.clone(), memory_bytes);
        Ok(list)
    }

    /// One reading of the log also serves the later segments that lack their files.
    async fn rebuild_aborts(&self, base: Offset) -> Result<Vec<Aborted>, StorageError> {
        let _chore = self.chore.lock().await;
        self.ensure_open().and(self.with_segment(base, |_| ()))?;
        let bounds: Vec<_> = {
            let segments = &self.state.borrow().contents.segments;
            let last = segments
                .iter()
                .rposition(|it| it.base == base || it.index.is_none() && it.saved_aborts.is_none());
            segments.iter().map(|it| it.base).take(last.expect("it is there") + 2).collect()
        };
        let (directory, sparse_end) = (self.directory.clone(), self.sparse_end());
        unblock(move |disk| aborts::rebuild(disk, &directory, &bounds, base, sparse_end)).await
    }
}
