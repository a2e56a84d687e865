//! Keeps the readers of a segment's file apart from the swap that replaces it.

use std::ops::Range;

use smallvec::SmallVec;

use super::Log;
use crate::record::Offset;

#[derive(Default)]
pub(super) struct Pins {
    /// One for each read under way, of which a store has only a few.
    pinned: SmallVec<[Offset; 2]>,
    barred: Range<Offset>,
}

/// While it is held, the segment that has this offset is not replaced.
pub(super) struct Pinned<'a>(&'a Log, Offset);

/// While it is held, no offset in some range is pinned.
pub(super) struct Barred<'a>(&'a Log);

impl Log {
    pub(super) async fn pin(&self, offset: Offset) -> Pinned<'_> {
        self.progress.wait_until(|| !self.state.borrow().pins.barred.contains(&offset)).await;
        self.state.borrow_mut().pins.pinned.push(offset);
        Pinned(self, offset)
    }

    /// A reader may need the chore lock, so do not hold that yet.
    pub(super) async fn bar_readers(&self, offsets: Range<Offset>) -> Barred<'_> {
        self.state.borrow_mut().pins.barred = offsets.clone();
        let barred = Barred(self);
        let is_read = || self.state.borrow().pins.pinned.iter().any(|it| offsets.contains(it));
        self.progress.wait_until(|| !is_read()).await;
        barred
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        let Pins { pinned, barred } = &mut self.0.state.borrow_mut().pins;
        pinned.swap_remove(pinned.iter().position(|it| *it == self.1).expect("it is pinned"));
        if barred.contains(&self.1) {
            self.0.progress.notify();
        }
    }
}

impl Drop for Barred<'_> {
    fn drop(&mut self) {
        self.0.state.borrow_mut().pins.barred = Range::default();
        self.0.progress.notify();
    }
}
