//! Changing what a replica holds: cutting it where the leader says that their logs part, and
//! starting over when it is damaged.
//!
//! A damaged log is first disqualified, so that nobody counts on it. Its segments are then set
//! aside, and stay until it has been copied again and is back in the ISR.

use std::rc::Rc;
use std::time::Duration;

use super::{Lineage, Partition, Verdict};
use crate::record::{LeaderEpoch, Offset};
use crate::runtime::{self, spawn};
use crate::storage::{Log, StorageError};

const RETRY_AFTER_SHORTAGE: Duration = Duration::from_secs(1);

/// What a leader asks of a log that cannot go on with its own.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub verdict: Verdict,
    pub purged_end: Offset,
}

impl Partition {
    /// Whether its log could not be opened.
    pub fn is_broken(&self) -> bool {
        self.is_damaged.get() && self.log().ended().is_some()
    }

    pub fn read_failed(self: &Rc<Self>, error: &StorageError) {
        if matches!(
            error,
            StorageError::File(_) | StorageError::Damaged { .. } | StorageError::Unusable(_)
        ) {
            self.replicator.complain(error);
        }
        if matches!(error, StorageError::Damaged { .. }) && !self.is_damaged.replace(true) {
            self.stop_following();
            self.take_role();
        }
    }

    /// A log that opens is better than none, so the last one in sync goes on serving what it can.
    pub(super) fn must_be_disqualified(&self) -> bool {
        let (state, me) = (self.state(), self.replicator.node);
        self.is_damaged.get()
            && self.is_counted_on()
            && state.replicas.len() > 1
            && (self.is_broken() || state.in_sync.iter().any(|&node| node != me))
    }

    /// Whether we may tell the leader of `epoch` what we hold. If so, it may count on that.
    pub(super) fn may_answer(&self, epoch: LeaderEpoch) -> bool {
        self.answered_in.update(|earlier| if self.is_sound() { Some(epoch) } else { earlier });
        self.is_sound()
    }

    pub(super) fn is_sound(&self) -> bool {
        !self.is_damaged.get() && self.log().ended().is_none()
    }

    /// A log that could not be opened for any other reason, such as a permission, is left alone.
    pub(super) fn may_be_set_aside(&self) -> bool {
        self.is_damaged.get()
            && !self.is_counted_on()
            && matches!(self.log().ended(), None | Some(StorageError::Damaged { .. }))
    }

    /// Waits for any earlier cut. Then, if that `is_wanted` still, it carries out the leader's
    /// verdict, or sets a damaged log aside.
    pub(super) async fn mend(
        self: &Rc<Self>,
        order: Option<Order>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<(), StorageError> {
        let alone = self.surgery.lock().await;
        let log = self.log();
        let successor = match order {
            _ if !is_wanted() => None,
            _ if self.may_be_set_aside() => {
                tracing::warn!("{} is damaged, and is copied again from its leader", log.id());
                Some(log.set_aside().await)
            }
            Some(order) if self.is_sound() => Some(self.cut(&log, order).await),
            _ => None,
        };
        let outcome = successor.transpose().map(|successor| {
            if let Some(successor) = successor.filter(|it| !Rc::ptr_eq(it, &log)) {
                self.replace_log(successor);
            }
        });
        drop(alone);
        self.take_role();
        outcome
    }

    /// Opens a log that lacked the space or the descriptors for that, unless it is deleted first.
    pub(super) async fn wait_for_room(self: Rc<Self>) {
        while self.log().awaits_room() {
            runtime::sleep(RETRY_AFTER_SHORTAGE).await;
            let (alone, log) = (self.surgery.lock().await, self.log());
            if log.awaits_room()
                && let Some(successor) = log.recover_again().await
            {
                self.replace_log(successor);
            }
            drop(alone);
            self.take_role();
        }
    }

    fn replace_log(self: &Rc<Self>, successor: Rc<Log>) {
        // The settings may have changed meanwhile.
        successor.set_config(self.log().config().clone());
        self.adopt(successor);
    }

    pub(super) fn tidy_after_repair(&self) {
        let log = self.log();
        if log.has_damaged_files()
            && self.state().in_sync.contains(&self.replicator.node)
            && self.state().has_enough_in_sync()
        {
            spawn(async move { drop(log.discard_damaged_files().await) }).detach();
        }
    }

    /// The leader may be about to add us to the ISR on the strength of what we have told it.
    fn is_counted_on(&self) -> bool {
        let state = self.state();
        state.trusts(self.replicator.node) || self.answered_in.get() == Some(state.leader_epoch)
    }

    async fn cut(
        &self,
        log: &Rc<Log>,
        Order { verdict, purged_end }: Order,
    ) -> Result<Rc<Log>, StorageError> {
        let (end, shown) = (verdict.end_for(&**log), self.high_watermark());
        if purged_end != log.purged_end()
            && matches!(verdict, Verdict::Restart(_))
            && log.size_bytes() > 0
        {
            tracing::info!(
                "{} is copied again from its leader, since it may have missed tombstones",
                log.id()
            );
        } else if end < shown {
            tracing::warn!(
                "{} gives up offsets {end} to {}, which consumers may have seen: its new leader lacks them",
                log.id(),
                shown.0 - 1
            );
        }
        let start = match verdict {
            Verdict::Diverged(..) if end >= log.start() => match log.truncate(end).await {
                // The records to be cut have replaced others, which only the leader has now.
                Err(StorageError::OutOfRange { .. }) => Offset(0),
                outcome => return outcome,
            },
            _ => end,
        };
        let successor = log.restart_at(start).await?;
        // If this fails, the leader will give the order again.
        drop(successor.inherit_purged_end(purged_end).await);
        Ok(successor)
    }
}
