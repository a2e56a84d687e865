//! Whether a log should be compacted now, and how far.

use std::rc::{Rc, Weak};
use std::time::Duration;

use super::{Log, State, wall_clock};
use crate::record::{Offset, Timestamp};
use crate::runtime;
use crate::storage::StorageError;
use crate::storage::segment::Segment;

const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// What compaction must leave alone for the sake of a log's other replicas.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reserves {
    /// A power cut or an election could still take records from here on, so they replace nothing.
    pub records_from: Offset,
    /// Somebody who has earlier records has yet to be sent these.
    pub tombstones_from: Offset,
}

/// Answers for a log that has other replicas.
pub trait Steward {
    fn reserves(&self) -> Reserves;
    fn compaction_failed(self: Rc<Self>, error: &StorageError);
}

/// What a pass would do.
pub(super) struct Plan {
    /// Closed segments that no pass has seen the whole of. It may be empty.
    pub dirty: std::ops::Range<Offset>,
    /// Where the tombstones end that have been kept for long enough.
    pub purged_end: Option<Offset>,
    /// The dirty share of the bytes, or more than 1 if a deadline has passed.
    urgency: f64,
}

impl Log {
    pub fn set_steward(&self, steward: Weak<dyn Steward>) {
        assert!(self.steward.set(steward).is_ok(), "{} has a steward", self.id);
    }

    /// `None` unless the topic's settings ask for a pass.
    pub(in crate::storage) async fn urgency(self: &Rc<Self>) -> Option<f64> {
        if runtime::now() < self.state.borrow().compacts_after {
            return None;
        }
        self.prepare_for_compaction().await.ok()?;
        let urgency = self.plan()?.urgency;
        (urgency > self.config().min_dirty_ratio || urgency >= 1.).then_some(urgency)
    }

    pub(in crate::storage) fn put_compaction_off(&self, error: &StorageError) {
        tracing::warn!("the compaction of {} is held up: {error}", self.id);
        self.state.borrow_mut().compacts_after = runtime::now() + RETRY_AFTER_FAILURE;
        if let Some(steward) = self.steward.get().and_then(Weak::upgrade) {
            steward.compaction_failed(error);
        }
    }

    /// Closes a segment that is overdue, and has every replica sync what is closed.
    pub(super) async fn prepare_for_compaction(self: &Rc<Self>) -> Result<(), StorageError> {
        if self.active_is_overdue() {
            let _chore = self.chore.lock().await;
            self.ensure_open()?;
            if self.active_is_overdue() {
                self.state.borrow_mut().contents.roll(wall_clock());
                // Appends may roll again meanwhile.
                let opened = self.state.borrow().contents.segments.len() - 1;
                self.flush().await?;
                self.secure_segment(opened).await?;
            }
        }
        if self.state.borrow().contents.has_unsaved_closed_segment() {
            self.checkpoint().await?;
        }
        if self.sync_requested_offset() < self.durable_offset() {
            self.request_sync(self.durable_offset());
            self.announce();
        }
        Ok(())
    }

    /// `None` if a pass would change nothing.
    pub(super) fn plan(&self) -> Option<Plan> {
        let (reserves, now, config) = (self.reserves(), wall_clock(), self.config());
        let State { contents, removals, .. } = &*self.state.borrow();
        let is_old = |segment: &Segment| {
            config.min_compaction_lag.is_zero()
                || segment.newest_time() <= now.before(config.min_compaction_lag)
        };
        let is_ready = |segment: &&Segment| {
            segment.index.is_none()
                && segment.end <= reserves.records_from
                && (segment.base < removals.clean_end || is_old(segment))
        };
        let ready = || contents.segments.iter().take_while(is_ready);
        let dirty = || ready().filter(|segment| segment.end > removals.clean_end);
        let (start, end) = (removals.clean_end.max(contents.start()), ready().last()?.end);

        let limit = reserves.tombstones_from.min(end);
        let purged_end = removals.tombstones_seen_by(now.before(config.tombstone_retention), limit);
        let is_overdue = purged_end.is_some() && purged_end == removals.tombstones_end()
            || dirty().any(|segment| self.is_overdue(segment.first_time));
        let bytes = |segment: &Segment| segment.size_bytes as f64;
        let dirty_ratio = dirty().map(bytes).sum::<f64>() / ready().map(bytes).sum::<f64>();
        let urgency = dirty_ratio + f64::from(is_overdue);
        (config.is_compacted() && (start < end || purged_end.is_some())).then_some(Plan {
            dirty: start.min(end)..end,
            purged_end,
            urgency,
        })
    }

    fn reserves(&self) -> Reserves {
        let limit = self.stable_offset().min(self.durable_offset());
        let Some(steward) = self.steward.get() else {
            return Reserves { records_from: limit, tombstones_from: limit };
        };
        let reserves = steward.upgrade().map(|steward| steward.reserves()).unwrap_or_default();
        Reserves { records_from: reserves.records_from.min(limit), ..reserves }
    }

    fn active_is_overdue(&self) -> bool {
        let state = self.state.borrow();
        let active = state.contents.active();
        let is_timeless = active.first_time == Timestamp::NONE;
        active.size_bytes > 0
            && self.is_overdue(if is_timeless { active.created } else { active.first_time })
    }

    /// A time that is not known counts as long ago.
    fn is_overdue(&self, time: Timestamp) -> bool {
        time < wall_clock().before(self.config().max_compaction_lag)
    }
}
