//! Where two logs part. Only one leader ever writes in an epoch, and it never takes a record back,
//! so two logs that have the same epoch at an offset are the same up to there.

use serde::{Deserialize, Serialize};

use crate::record::{LeaderEpoch, Offset};
use crate::storage::Log;

/// How far a log goes. Of two that come from one history, the greater has more.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Tip {
    /// Of its last record. `None` if it holds none.
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

impl Tip {
    /// Of as much of `log` as is below `end`.
    pub(super) fn at(end: Offset, log: &impl Lineage) -> Self {
        Self { epoch: (end > log.start()).then(|| log.epoch_at(Offset(end.0 - 1))).flatten(), end }
    }
}

/// What a replica says of its log for an election.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Testimony {
    /// Of what is written. The rest would not survive a kill.
    pub tip: Tip,
    pub before_last_epoch: Tip,
    pub durable: Offset,
    /// It has dropped a bad tail since it was last in sync. That is nearly always a write that was
    /// never acknowledged, but damage to a recent one looks the same.
    pub is_doubtful: bool,
}

impl Testimony {
    pub(super) fn of(log: &Log) -> Self {
        let tip = Tip::at(log.written_offset(), log);
        let earlier = tip.epoch.and_then(|epoch| epoch.0.checked_sub(1));
        let last_epoch_start = earlier.and_then(|epoch| log.end_of_epoch(LeaderEpoch(epoch)));
        Self {
            tip,
            before_last_epoch: last_epoch_start
                .map(|(_, end)| Tip::at(end, log))
                .unwrap_or_default(),
            durable: log.durable_offset(),
            is_doubtful: log.has_damaged_files(),
        }
    }

    /// Whether this log is known to have all that one which ends at `other` has.
    pub fn extends(self, other: Tip) -> bool {
        let covers =
            |tip: Tip| tip.end >= other.end && other.epoch.is_none_or(|_| tip.epoch == other.epoch);
        covers(self.tip) || covers(self.before_last_epoch)
    }
}

/// A log, as far as its offsets and epochs go.
pub trait Lineage {
    fn start(&self) -> Offset;
    fn tip(&self) -> Tip;
    /// The epoch that wrote `offset`, or that will.
    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch>;
    /// The largest epoch up to `asked`, or `asked` if there is none, and where it ends. `None` if
    /// `asked` is yet to come.
    fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)>;
}

/// What a follower must do to its log before it can take the leader's. It then asks again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Verdict {
    /// This is the leader's last epoch up to the follower's, and where it ends.
    Diverged(LeaderEpoch, Offset),
    /// Nothing that the leader still has joins on to the follower's log. Its own starts here.
    Restart(Offset),
}

impl Verdict {
    /// `None` if a log that ends at `tip` can go on with the leader's, which has begun its epoch.
    pub fn on(tip: Tip, leader: &impl Lineage) -> Option<Self> {
        let (start, end) = (leader.start(), leader.tip().end);
        let restart = Some(Self::Restart(start));
        match tip.epoch {
            _ if tip.end < start => restart,
            None => restart.filter(|_| tip.end > end),
            Some(_) if tip.epoch < leader.epoch_at(start) => restart,
            Some(theirs) => match leader.end_of_epoch(theirs) {
                Some((ours, end)) if ours == theirs && tip.end <= end => None,
                Some((ours, end)) => Some(Self::Diverged(ours, end)),
                None => unreachable!("a follower answers no leader that is older than its records"),
            },
        }
    }

    /// Like [`Self::on`], for logs from which compaction may have dropped tombstones.
    ///
    /// A follower that ends below the leader's `purged_end` may hold a record whose tombstone it
    /// would never be sent. It is safe only if it was copied from a log that was purged just as
    /// far, and stays so only while it is copied from such logs.
    pub(super) fn on_purged(tip: Tip, purged_end: Offset, leader: &Log) -> Option<Self> {
        let is_unsafe =
            purged_end != leader.purged_end() && tip.end < purged_end.max(leader.purged_end());
        if is_unsafe { Some(Self::Restart(leader.start())) } else { Self::on(tip, leader) }
    }

    /// Where the follower's log must end.
    pub fn end_for(self, follower: &impl Lineage) -> Offset {
        match self {
            Self::Restart(start) => start,
            Self::Diverged(epoch, end) => {
                follower.end_of_epoch(epoch).map_or(end, |(_, ours)| ours.min(end))
            }
        }
    }
}

impl Lineage for Log {
    fn start(&self) -> Offset {
        self.stored_start_offset()
    }

    fn tip(&self) -> Tip {
        Tip::at(self.end_offset(), self)
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epoch_at(offset)
    }

    fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.end_of_epoch(asked)
    }
}
