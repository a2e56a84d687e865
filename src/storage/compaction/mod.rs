//! The work of compaction, which blocks, and so runs in the background. `docs/compaction.md` has the whole.
//!
//! A pass first notes the last offset of each key in the records that no pass has seen: the
//! [`KeyMap`]. It then copies the closed segments through a [`Sieve`], a few at a time, and each
//! [`Rewrite`] takes the place of its originals in a [`swap`].

mod keys;
mod markers;
mod rewrite;
pub mod swap;

use std::ops::ControlFlow;

pub use self::keys::{KeyMap, Sieve};
pub use self::markers::Markers;
pub use self::rewrite::Rewrite;
use super::StorageError;
use super::aborts::AbortSet;
use super::scan::Scanner;
use crate::record::{BatchError, Header};
use crate::runtime::FileError;

/// Is shown a log's batches, in order.
pub trait Visitor: Send + 'static {
    fn visit(
        &mut self,
        header: Header<'_>,
        batch: &[u8],
        is_aborted: bool,
    ) -> Result<ControlFlow<()>, BatchError>;

    /// Ends a step, and returns how much that has written.
    fn flush(&mut self) -> Result<usize, FileError> {
        Ok(0)
    }
}

/// What ended a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Pause,
    EndOfFile,
    HadEnough,
}

/// Shows `visitor` about `step_bytes` of batches. Also returns how much was read and written.
pub fn step(
    scanner: &mut Scanner,
    aborted: &AbortSet,
    visitor: &mut impl Visitor,
    step_bytes: usize,
) -> Result<(Stop, usize), StorageError> {
    let (mut stop, mut read_bytes) = (Stop::Pause, 0);
    while stop == Stop::Pause && read_bytes < step_bytes {
        let Some((header, batch)) = scanner.next()? else {
            stop = Stop::EndOfFile;
            break;
        };
        read_bytes += batch.len();
        let flow = visitor.visit(header, batch, aborted.covers(header));
        if flow.map_err(|error| scanner.unusable(error))?.is_break() {
            stop = Stop::HadEnough;
        }
    }
    Ok((stop, read_bytes + visitor.flush()?))
}
