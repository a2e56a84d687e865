//! A partition as its leader sees it: the log, the leader epoch and the high watermark. So far the
//! leader is the only replica, so the high watermark follows its own log.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use crate::config::Durability;
use crate::record::{Batch, LeaderEpoch, Offset};
use crate::runtime::Signal;
use crate::storage::{Appended, Log, ReadLimits, Slice, StorageError};

/// What a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    /// The leader's page cache.
    Leader,
    /// The high watermark.
    All,
}

/// A client has another idea of the leader epoch than we have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochMismatch {
    ClientIsBehind,
    ClientIsAhead,
}

/// `log.start_offset() <= high_watermark <= log.written_offset()`, and it never falls.
pub struct Partition {
    log: Rc<Log>,
    /// The last epoch in which this node has led, and whether it still does.
    leader_epoch: Cell<LeaderEpoch>,
    is_leader: Cell<bool>,
    /// Where the log ended when that epoch began.
    epoch_start: Cell<Offset>,
    high_watermark: Cell<Offset>,
    /// Fetches, on any shard, to wake when the high watermark next moves.
    watchers: RefCell<Vec<Weak<Signal>>>,
}

impl Partition {
    pub fn new(log: Rc<Log>) -> Rc<Self> {
        // A batch does not record its `acks`, so what was recovered counts as asking for a sync.
        if log.config().durability == Durability::Disk {
            log.request_sync(log.end_offset());
        }
        let partition = Rc::new(Self {
            high_watermark: log.settled_offset().into(),
            log,
            leader_epoch: Cell::default(),
            is_leader: Cell::new(false),
            epoch_start: Cell::default(),
            watchers: RefCell::default(),
        });
        let observer = Rc::downgrade(&partition);
        partition
            .log
            .observe(move || observer.upgrade().map_or((), |partition| partition.advance()));
        partition
    }

    /// Leads in `epoch`, or stops leading. Waiting fetches are woken, to find that out.
    pub fn set_leadership(&self, epoch: Option<LeaderEpoch>) {
        if epoch == self.is_leader().then(|| self.leader_epoch()) {
            return;
        }
        self.is_leader.set(epoch.is_some());
        if let Some(epoch) = epoch {
            self.leader_epoch.set(epoch);
            self.epoch_start.set(self.log.end_offset());
            self.log.begin_epoch(epoch);
        }
        self.wake_watchers();
    }

    pub fn is_leader(&self) -> bool {
        self.is_leader.get()
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch.get()
    }

    /// Consumers see only what is below this.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark.get()
    }

    /// A client that names no epoch is not checked.
    pub fn check_epoch(&self, claimed: Option<LeaderEpoch>) -> Result<(), EpochMismatch> {
        match claimed.map(|claimed| claimed.cmp(&self.leader_epoch())) {
            Some(Ordering::Less) => Err(EpochMismatch::ClientIsBehind),
            Some(Ordering::Greater) => Err(EpochMismatch::ClientIsAhead),
            _ => Ok(()),
        }
    }

    /// A repeated batch is not stored again, but it is held to its `acks` like a new one.
    pub fn append(&self, batch: Batch, acks: Acks) -> Result<Appended, StorageError> {
        let appended = self.log.append(batch)?;
        if acks == Acks::All && self.log.config().durability == Durability::Disk {
            self.log.request_sync(appended.end_offset);
        }
        Ok(appended)
    }

    /// Waits until an append that ends at `end` may be answered.
    pub async fn acknowledged(&self, end: Offset, acks: Acks) -> Result<(), StorageError> {
        let config = self.log.config();
        let asks_for_sync =
            acks == Acks::All && config.durability == Durability::Disk || config.flushes_by_count();
        let needs_sync = asks_for_sync && self.log.is_sync_requested(end);
        let is_stored = || {
            end <= if needs_sync { self.log.durable_offset() } else { self.log.written_offset() }
        };
        self.log
            .wait_until(|| is_stored() && (acks != Acks::All || end <= self.high_watermark()))
            .await
    }

    /// Waits until the high watermark is no lower than one that an earlier leader may have shown.
    pub async fn caught_up(&self) -> Result<(), StorageError> {
        self.log.wait_until(|| self.high_watermark() >= self.epoch_start.get()).await
    }

    pub async fn read(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Slice, StorageError> {
        self.log
            .slice(from, ReadLimits { below: self.high_watermark(), max_bytes, at_least_one })
            .await
    }

    /// Has `signal` raised when the high watermark next moves, or the partition goes away.
    pub fn watch(&self, signal: &Arc<Signal>) {
        let mut watchers = self.watchers.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
            let alive = watchers.len();
            watchers.reserve(alive);
        }
        watchers.push(Arc::downgrade(signal));
    }

    pub fn wake_watchers(&self) {
        self.watchers
            .borrow_mut()
            .drain(..)
            .filter_map(|watcher| watcher.upgrade())
            .for_each(|signal| signal.notify_one());
    }

    fn advance(&self) {
        let settled = self.log.settled_offset();
        if settled > self.high_watermark() {
            self.high_watermark.set(settled);
            self.wake_watchers();
        }
    }
}
