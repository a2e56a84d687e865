//! A leader's decisions for one epoch: how far the log is committed, and who should be in sync.
//! The leader is one more replica, whose own writes count as its acknowledgements.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{BrokerEpoch, PartitionState, Proposal};
use crate::record::Offset;
use crate::storage::Log;
use crate::zab::NodeId;

/// A handover goes ahead after this many ticks, even if some replica still lacks records.
const HANDOVER_TICKS: u32 = 10;

/// How much of the leader's log a replica has stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub written: Offset,
    pub durable: Offset,
}

impl Position {
    pub(super) fn of(log: &Log) -> Self {
        Self { written: log.written_offset(), durable: log.durable_offset() }
    }

    /// What counts, when all below `sync_to` has been asked to become durable.
    pub fn settled(self, sync_to: Offset) -> Offset {
        if self.durable < sync_to { self.durable } else { self.written }
    }
}

/// The leader's log at the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ends {
    pub log: Offset,
    pub sync_to: Offset,
    pub high_watermark: Offset,
    /// Every in-sync replica has synced this far.
    pub durable: Offset,
    pub start: Offset,
    pub sparse_end: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Leadership {
    me: NodeId,
    /// An earlier leader may have committed anything below this.
    epoch_start: Offset,
    max_late_ticks: u32,
    members: SmallVec<[Member; 3]>,
    partition_epoch: u32,
    has_enough_in_sync: bool,
    /// There is one proposal for each partition epoch.
    has_proposed: bool,
    /// For how long there has been an heir.
    handover_ticks: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Member {
    node: NodeId,
    standing: Standing,
    /// `None` until it has shown, in its current session, that its log is part of ours.
    position: Option<Position>,
    /// It has durably deleted all below this. It is as recent as the position.
    start: Offset,
    /// Its life, unless that is fenced or ending.
    life: Option<BrokerEpoch>,
    /// Where the log ended `late_ticks` ago.
    owed: Offset,
    late_ticks: u32,
}

/// The high watermark waits for all but those that are out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Standing {
    Out,
    /// Within a tick of the log's end. The slowest replica would otherwise never reach the high
    /// watermark of a busy partition.
    Close,
    /// It may be in the ISR already.
    Proposed,
    InSync,
}

impl Leadership {
    /// Follow it with an [`update`](Self::update).
    pub fn new(me: NodeId, epoch_start: Offset, max_late_ticks: u32) -> Self {
        Self {
            me,
            epoch_start,
            max_late_ticks,
            members: SmallVec::new(),
            partition_epoch: 0,
            has_enough_in_sync: false,
            has_proposed: false,
            handover_ticks: None,
        }
    }

    /// `life_of` gives the broker epoch of a node that may join the ISR. A position must be
    /// [forgotten](Self::set_position) before its node's life changes.
    pub fn update(
        &mut self,
        state: &PartitionState,
        log_end: Offset,
        life_of: impl Fn(NodeId) -> Option<BrokerEpoch>,
    ) {
        let is_news = self.members.is_empty() || state.partition_epoch != self.partition_epoch;
        let mut earlier = std::mem::take(&mut self.members);
        for &node in &state.replicas {
            let known = earlier.iter().position(|member| member.node == node);
            let mut member =
                known.map_or_else(|| Member::new(node, log_end), |at| earlier.remove(at));
            member.life = life_of(node);
            if is_news {
                let is_in_sync = state.in_sync.contains(&node);
                member.standing = if is_in_sync { Standing::InSync } else { Standing::Out };
            }
            self.members.push(member);
        }
        self.has_proposed &= !is_news;
        self.partition_epoch = state.partition_epoch;
        self.has_enough_in_sync = state.has_enough_in_sync();
        self.handover_ticks = state.heir.and(self.handover_ticks.or(Some(0)));
    }

    /// `None` when a session ends.
    pub fn set_position(&mut self, node: NodeId, position: Option<Position>) {
        if let Some(member) = self.members.iter_mut().find(|member| member.node == node) {
            member.position = position;
        }
    }

    /// Returns whether that is news.
    pub fn set_start(&mut self, node: NodeId, start: Offset) -> bool {
        let member = self.members.iter_mut().find(|member| member.node == node);
        member.is_some_and(|member| std::mem::replace(&mut member.start, start) != start)
    }

    /// Whoever leads next has deleted all below this. `None` while that cannot be said.
    pub fn least_start(&self) -> Option<Offset> {
        let counted = self.members.iter().filter(|member| member.standing != Standing::Out);
        counted
            .map(|member| member.position.and(Some(member.start)))
            .min()?
            .filter(|_| self.has_enough_in_sync)
    }

    /// How far every replica that counts has settled, and how far it has synced. `None` while the
    /// high watermark must stand still. A sync that nobody asked for does not count, since a replica
    /// may join without it.
    pub fn committed(&self, sync_to: Offset) -> Option<Position> {
        self.has_enough_in_sync.then_some(())?;
        let mut least = Position { written: Offset(u64::MAX), durable: sync_to };
        for member in self.members.iter().filter(|member| member.standing != Standing::Out) {
            least.written = least.written.min(member.position?.settled(sync_to));
            least.durable = least.durable.min(member.position?.durable);
        }
        Some(least)
    }

    /// Ticks are counted rather than time, so that a leader which was held up blames nobody.
    pub fn tick(&mut self, ends: Ends) {
        for member in &mut self.members {
            let has_paid = member.has_reached(member.owed, ends);
            if matches!(member.standing, Standing::Out | Standing::Close) {
                let is_close = has_paid && member.late_ticks == 0 && member.life.is_some();
                member.standing = if is_close { Standing::Close } else { Standing::Out };
            }
            (member.owed, member.late_ticks) = match has_paid {
                true => (ends.log, 0),
                false => (member.owed, (member.late_ticks + 1).min(self.max_late_ticks + 1)),
            };
        }
        self.handover_ticks = self.handover_ticks.map(|ticks| HANDOVER_TICKS.min(ticks + 1));
    }

    /// The next change to ask for, if any. From then on, those that it adds are waited for.
    pub fn propose(&mut self, ends: Ends) -> Option<Proposal> {
        if self.has_proposed {
            return None;
        }
        let (needed, limit) = (ends.high_watermark.max(self.epoch_start), self.max_late_ticks);
        let is_late = |it: &Member| it.late_ticks > limit && !it.has_reached(it.owed, ends);
        let mut proposal =
            Proposal { partition_epoch: self.partition_epoch, ..Proposal::default() };
        let (mut punctual_count, mut is_drained) = (0, true);
        for member in &mut self.members {
            if member.standing == Standing::InSync {
                is_drained &= member.has_reached(ends.log, ends);
                match is_late(member) {
                    true => proposal.leaving.push(member.node),
                    false => punctual_count += 1,
                }
            } else if let Some(life) = member.life
                && member.has_reached(needed, ends)
                && member.start >= ends.start
                && !is_late(member)
            {
                member.standing = Standing::Proposed;
                proposal.joining.push((member.node, life));
            }
        }
        // The others may be late only because we are, and somebody has to stay.
        if proposal.leaving.contains(&self.me) {
            proposal.leaving.retain(|node| *node == self.me && punctual_count > 0);
        }
        proposal.hands_over =
            self.handover_ticks.is_some_and(|ticks| is_drained || ticks == HANDOVER_TICKS);
        self.has_proposed =
            proposal.hands_over || !proposal.joining.is_empty() || !proposal.leaving.is_empty();
        self.has_proposed.then_some(proposal)
    }

    /// Whether a tick could change anything.
    pub fn is_unsettled(&self, ends: Ends) -> bool {
        let matters = |member: &&Member| member.standing != Standing::Out || member.life.is_some();
        let is_behind =
            |member: &Member| !member.has_reached(ends.log, ends) || member.late_ticks > 0;
        self.members.len() > 1
            && (self.is_handing_over() || self.members.iter().filter(matters).any(is_behind))
    }

    /// How many records each follower lacks. For one that is away, those that came since it was last
    /// level with us, or since our epoch began.
    pub fn lags(&self, log_end: Offset) -> impl Iterator<Item = (NodeId, u64)> {
        let followers = self.members.iter().filter(|member| member.node != self.me);
        followers.map(move |it| (it.node, log_end - it.position.map_or(it.owed, |at| at.written)))
    }

    pub fn has_enough_in_sync(&self) -> bool {
        self.has_enough_in_sync
    }

    /// No more appends are taken meanwhile.
    pub fn is_handing_over(&self) -> bool {
        self.handover_ticks.is_some()
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }
}

impl Member {
    fn new(node: NodeId, owed: Offset) -> Self {
        Self {
            node,
            standing: Standing::Out,
            position: None,
            start: Offset(0),
            life: None,
            owed,
            late_ticks: 0,
        }
    }

    fn has_reached(&self, offset: Offset, ends: Ends) -> bool {
        self.position.is_some_and(|position| position.settled(ends.sync_to) >= offset)
    }
}
