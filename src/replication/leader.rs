//! One term as a partition's leader. It takes appends, streams them to the followers before its own
//! write has ended, and tells those who wait when enough replicas have them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use smallvec::SmallVec;

use super::link::Lane;
use super::stream::Stream;
use super::throttle::Throttle;
use super::{
    Ends, Leadership, Partition, PartitionState, Petition, Position, ReplicaError, Replicator, Tip,
};
use crate::config::{Durability, TopicConfig};
use crate::record::{Batch, LeaderEpoch, Offset};
use crate::runtime::{self, Instant, Notify, timeout_at};
use crate::storage::{Appended, Log, Reserves, StorageError};
use crate::zab::NodeId;

/// The appends of any further turns are left out of the time to the high watermark.
const MAX_TIMED_TURNS: usize = 256;

/// What a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acks {
    None,
    /// The leader's page cache.
    Leader,
    /// The high watermark.
    All,
    /// That, and a sync on every replica, whatever the topic's `ack.durability`.
    Synced,
}

impl Acks {
    fn ask_for_sync(self, config: &TopicConfig) -> bool {
        self == Self::Synced || self == Self::All && config.durability == Durability::Disk
    }
}

/// Whoever waits holds on to it, and nothing in it moves once it is over. So an append is never
/// confirmed by what a later term has put at its offsets.
pub struct Leader {
    partition: Weak<Partition>,
    replicator: Rc<Replicator>,
    log: Rc<Log>,
    epoch: LeaderEpoch,
    leadership: RefCell<Leadership>,
    /// One for each follower that is up.
    streams: RefCell<SmallVec<[Rc<Stream>; 2]>>,

    own: Cell<Position>,
    /// The high watermark, and how far every in-sync replica has synced. Neither ever falls.
    committed: Cell<Position>,
    is_over: Cell<bool>,
    changed: Notify,
    /// Somebody waits for our own write, if that is below this.
    awaited_end: Cell<Offset>,

    /// The first offset of each turn's appends that are not yet committed.
    appended_at: RefCell<VecDeque<(Offset, Instant)>>,
    wants_tick: Cell<bool>,
}

impl Leader {
    /// Follow it with an [`update`](Self::update).
    pub(super) fn new(partition: &Rc<Partition>, epoch: LeaderEpoch) -> Rc<Self> {
        let (log, replicator) = (partition.log(), partition.replicator.clone());
        log.begin_epoch(epoch);
        // A batch does not record its `acks`, so all that we inherit counts as asking for a sync.
        if log.config().durability == Durability::Disk {
            log.request_sync(log.end_offset());
        }
        let leadership =
            Leadership::new(replicator.node, log.end_offset(), replicator.max_late_ticks);
        Rc::new(Self {
            partition: Rc::downgrade(partition),
            replicator,
            log,
            epoch,
            leadership: leadership.into(),
            streams: RefCell::default(),
            own: Cell::default(),
            committed: Position { written: partition.high_watermark(), durable: Offset(0) }.into(),
            is_over: Cell::new(false),
            changed: Notify::default(),
            awaited_end: Cell::default(),
            appended_at: RefCell::default(),
            wants_tick: Cell::new(false),
        })
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn high_watermark(&self) -> Offset {
        self.committed.get().written
    }

    pub fn is_over(&self) -> bool {
        self.is_over.get()
    }

    /// If so, a batch that has no producer id is taken, until the caller next waits.
    pub fn ensure_writable(&self, acks: Acks) -> Result<(), ReplicaError> {
        if self.leadership.borrow().is_handing_over() {
            return Err(ReplicaError::HandingOver);
        }
        if acks >= Acks::All && !self.leadership.borrow().has_enough_in_sync() {
            return Err(ReplicaError::TooFewInSync);
        }
        self.obstacle().map_or(Ok(()), Err)
    }

    /// A repeated batch is not stored again, but it is held to its `acks` like a new one.
    pub fn append(self: &Rc<Self>, batch: Batch, acks: Acks) -> Result<Appended, ReplicaError> {
        self.log.ensure_fits(&batch)?;
        self.append_of_any_size(batch, acks)
    }

    /// For a coordinator, whose records of one decision must not be split.
    pub fn append_of_any_size(
        self: &Rc<Self>,
        batch: Batch,
        acks: Acks,
    ) -> Result<Appended, ReplicaError> {
        self.ensure_writable(acks)?;
        let (appended, stored) = self.log.append_and_share(batch)?;
        if acks.ask_for_sync(&self.log.config()) {
            self.log.request_sync(appended.end_offset);
        }
        if acks < Acks::All {
            self.awaited_end.update(|end| end.max(appended.end_offset));
        }
        let (ends, tip) = (self.ends(), Tip { epoch: Some(self.epoch), end: appended.end_offset });
        for stream in self.streams.borrow().iter() {
            match &stored {
                Some(batch) => stream.forward(batch, tip, ends),
                None => stream.inform(ends),
            }
        }
        if stored.is_some() {
            self.start_timing(appended.base_offset);
            self.ask_for_tick(ends);
        } else {
            self.advance();
        }
        Ok(appended)
    }

    /// Waits until an append that ends at `end` may be answered. The deadline is looked at once a
    /// tick, and is only for other replicas.
    pub async fn acknowledged(
        &self,
        end: Offset,
        acks: Acks,
        deadline: Instant,
    ) -> Result<(), ReplicaError> {
        let asks_for_sync = {
            let config = self.log.config();
            acks.ask_for_sync(&config) || config.flushes_by_count()
        };
        let needs_sync = asks_for_sync && end <= self.log.sync_requested_offset();
        let verdict = || {
            let reached = if acks >= Acks::All { self.committed.get() } else { self.own.get() };
            if end <= reached.written && (!needs_sync || end <= reached.durable) {
                return Some(Ok(()));
            }
            match self.obstacle() {
                None if acks < Acks::All => None,
                None if !self.leadership.borrow().has_enough_in_sync() => {
                    Some(ReplicaError::TooFewAfterAppend)
                }
                None if self.wants_tick.get() && runtime::turn_time() > deadline => {
                    Some(ReplicaError::TimedOut)
                }
                obstacle => obstacle,
            }
            .map(Err)
        };
        self.changed.wait_for(verdict).await
    }

    /// Waits for a handover to end, so that the client can be told where to go.
    pub async fn handed_over(&self, deadline: Instant) {
        let has_ended = || self.is_over.get() || !self.leadership.borrow().is_handing_over();
        self.changed.wait_until(|| has_ended() || runtime::turn_time() > deadline).await;
    }

    /// Waits until the high watermark is no lower than `offset`, nor than one that an earlier
    /// leader may have shown.
    pub async fn caught_up(&self, offset: Offset, deadline: Instant) -> Result<(), ReplicaError> {
        let needed = offset.max(self.leadership.borrow().epoch_start());
        let verdict = || match self.high_watermark() >= needed {
            true => Some(Ok(())),
            false => self.obstacle().map(Err),
        };
        let outcome = timeout_at(deadline, self.changed.wait_for(verdict)).await;
        outcome.unwrap_or(Err(ReplicaError::OffsetUnknown))
    }

    /// Has every replica delete the records below `start`.
    pub fn delete_before(&self, start: Offset) -> Result<(), ReplicaError> {
        let (end, epoch_start) = (self.high_watermark(), self.leadership.borrow().epoch_start());
        match start {
            _ if start <= end => self.log.request_deletion(start),
            _ if start <= epoch_start => return Err(ReplicaError::OffsetUnknown),
            offset => {
                return Err(StorageError::OutOfRange {
                    offset,
                    start: self.log.start_offset(),
                    end,
                }
                .into());
            }
        }
        Ok(())
    }

    /// Waits until no election can bring back a record below `start`. Returns the least start.
    pub async fn deleted(&self, start: Offset, deadline: Instant) -> Result<Offset, ReplicaError> {
        let verdict = || match self.leadership.borrow().least_start() {
            _ if self.is_over.get() => Some(Err(ReplicaError::NotLeader)),
            least => least.filter(|&least| least >= start).map(Ok),
        };
        timeout_at(deadline, self.changed.wait_for(verdict))
            .await
            .unwrap_or(Err(ReplicaError::TimedOut))
    }

    /// An in-sync follower in `rack` that has `offset`. Partitions take turns among several.
    pub fn follower_in(&self, rack: &str, offset: Offset) -> Option<NodeId> {
        let (partition, streams) = (self.partition.upgrade()?, self.streams.borrow());
        let suits = |stream: &&Rc<Stream>| {
            stream.link.peer.rack.as_deref() == Some(rack)
                && stream.is_agreed()
                && stream.holds().contains(&offset)
                && partition.state().in_sync.contains(&stream.node())
        };
        let suitable: SmallVec<[_; 2]> = streams.iter().filter(suits).collect();
        Some(suitable[(self.log.id().index as usize).checked_rem(suitable.len())?].node())
    }

    pub fn has_followers(&self) -> bool {
        self.partition.upgrade().is_some_and(|partition| partition.state().replicas.len() > 1)
    }

    /// How many records each follower lacks.
    pub fn lags(&self) -> Vec<(NodeId, u64)> {
        self.leadership.borrow().lags(self.log.end_offset()).collect()
    }

    /// Takes in new metadata. Streams end and begin as followers go and come.
    pub(super) fn update(self: &Rc<Self>, state: &PartitionState) {
        let (replicator, mut leadership) = (&self.replicator, self.leadership.borrow_mut());
        let mut streams = self.streams.borrow_mut();
        streams.retain(|stream| {
            if !state.replicas.contains(&stream.node()) || !replicator.is_current(&stream.link) {
                stream.close();
                leadership.set_position(stream.node(), None);
            }
            !stream.is_closed()
        });
        leadership.update(state, self.log.end_offset(), |node| replicator.life_of(node));
        for &node in &state.replicas {
            if streams.iter().all(|stream| stream.node() != node) {
                streams.extend(replicator.open_stream(self, node));
            }
        }
        drop((streams, leadership));
        self.changed.notify();
        self.note_own_progress();
    }

    pub(super) fn end(&self) {
        self.is_over.set(true);
        self.streams.take().iter().for_each(|stream| stream.close());
        self.changed.notify();
    }

    pub(super) fn note_own_progress(self: &Rc<Self>) {
        let own = Position::of(&self.log);
        let before = self.own.replace(own);
        if before.settled(self.log.sync_requested_offset()) < self.awaited_end.get()
            || self.log.trouble().is_some()
        {
            self.changed.notify();
        }
        self.set_progress(self.replicator.node, own, self.log.durable_start_offset());
    }

    pub(super) fn set_progress(self: &Rc<Self>, node: NodeId, position: Position, start: Offset) {
        self.leadership.borrow_mut().set_position(node, Some(position));
        if self.leadership.borrow_mut().set_start(node, start) {
            self.streams.borrow().iter().for_each(|stream| stream.inform(self.ends()));
            self.changed.notify();
        }
        self.advance();
    }

    /// Ends a session. The next begins at the next tick, so that a lasting fault does not spin.
    pub(super) fn lose(self: &Rc<Self>, stream: &Stream) {
        stream.close();
        self.leadership.borrow_mut().set_position(stream.node(), None);
        self.ask_for_tick(self.ends());
    }

    pub(super) fn tick(self: &Rc<Self>) {
        self.wants_tick.set(false);
        let Some(partition) = self.partition.upgrade().filter(|_| !self.is_over.get()) else {
            return;
        };
        let ends = self.ends();
        self.leadership.borrow_mut().tick(ends);
        self.streams.borrow().iter().for_each(|stream| stream.inform(ends));
        if self.streams.borrow().iter().any(|stream| stream.is_closed()) {
            self.update(&partition.state());
        }
        self.changed.notify();
        self.advance();
    }

    pub(super) fn ends(&self) -> Ends {
        let (log, Position { written: high_watermark, durable }) =
            (&self.log, self.committed.get());
        Ends {
            log: log.end_offset(),
            sync_to: log.sync_requested_offset(),
            high_watermark,
            durable,
            start: log.start_offset(),
            sparse_end: log.sparse_end(),
        }
    }

    /// A follower that is catching up is not made to start over.
    pub(super) fn reserves(&self) -> Reserves {
        let (records_from, streams) = (self.committed.get().durable, self.streams.borrow());
        let sent = streams.iter().filter(|it| it.is_agreed()).map(|stream| stream.sent.get().end);
        Reserves { records_from, tombstones_from: sent.fold(records_from, Offset::min) }
    }

    /// How a follower that is behind is served, and the throttle that this is charged to, if any.
    pub(super) fn lane_for(&self, node: NodeId) -> (Lane, Option<&Throttle>) {
        if self.partition.upgrade().is_some_and(|it| it.state().in_sync.contains(&node)) {
            return (Lane::Behind, None);
        }
        let (config, index) = (self.log.config(), self.log.id().index);
        if config.throttled_leaders.contains(index, self.replicator.node.0) {
            (Lane::Throttled, Some(&self.replicator.throttles.leader))
        } else if config.throttled_followers.contains(index, node.0) {
            (Lane::Throttled, None)
        } else {
            (Lane::CatchUp, None)
        }
    }

    pub fn read_failed(&self, error: &StorageError) {
        let partition = self.partition.upgrade().filter(|_| !self.is_over.get());
        partition.inspect(|partition| partition.read_failed(error));
    }

    /// The outcome of what is still waiting is unknown after any of these.
    fn obstacle(&self) -> Option<ReplicaError> {
        if self.is_over.get() {
            Some(ReplicaError::NotLeader)
        } else {
            self.log.trouble().map(Into::into)
        }
    }

    fn advance(self: &Rc<Self>) {
        let (before, sync_to) = (self.committed.get(), self.log.sync_requested_offset());
        let reached = self.leadership.borrow().committed(sync_to).unwrap_or(before);
        let now = Position {
            written: reached.written.max(before.written),
            durable: reached.durable.max(before.durable),
        };
        self.committed.set(now);
        let ends = self.ends();
        // Consumers are woken first, so theirs is the first send of the turn.
        if now.written > before.written {
            self.publish(ends);
        }
        if now != before {
            self.changed.notify();
        }
        if let Some(proposal) = self.leadership.borrow_mut().propose(ends) {
            self.replicator.petition(self.log.id().key(), Petition::Propose(proposal));
        }
        self.ask_for_tick(ends);
    }

    /// Consumers are sent only to followers in some rack. The others hear with the next append or tick.
    fn publish(&self, ends: Ends) {
        self.partition
            .upgrade()
            .inspect(|partition| partition.raise_high_watermark(ends.high_watermark));
        let streams = self.streams.borrow();
        streams.iter().filter(|it| it.link.peer.rack.is_some()).for_each(|it| it.inform(ends));
        let mut appended_at = self.appended_at.borrow_mut();
        while let Some((_, time)) =
            appended_at.pop_front_if(|(first, _)| *first < ends.high_watermark)
        {
            self.replicator.commit_latency.borrow_mut().record(runtime::turn_time() - time);
        }
    }

    fn start_timing(&self, first: Offset) {
        let (mut appended_at, now) = (self.appended_at.borrow_mut(), runtime::turn_time());
        if appended_at.len() < MAX_TIMED_TURNS
            && appended_at.back().is_none_or(|last| last.1 != now)
        {
            appended_at.push_back((first, now));
        }
    }

    fn ask_for_tick(self: &Rc<Self>, ends: Ends) {
        let needs_care = |stream: &Rc<Stream>| stream.is_closed() || !stream.is_informed(ends);
        if !self.wants_tick.get()
            && (self.leadership.borrow().is_unsettled(ends)
                || self.streams.borrow().iter().any(needs_care))
        {
            self.wants_tick.set(true);
            self.replicator.tick_soon(self);
        }
    }
}
