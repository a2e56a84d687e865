//! This node's replica of one partition: its log, its high watermark, and the role that the
//! metadata gives it.

use std::cell::{Cell, Ref, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::follower::Follower;
use super::{
    Leader, PartitionState, Petition, Push, ReplicaError, Replicator, Reply, Session, Testimony,
};
use crate::record::{LeaderEpoch, Offset};
use crate::runtime::{Mutex, Signal, spawn};
use crate::storage::{Aborted, Log, ReadLimits, Reserves, Slice, Steward, StorageError};

pub struct Partition {
    pub(super) replicator: Rc<Replicator>,
    /// A cut replaces it, with `surgery` held. Meanwhile we neither lead nor say where it ends.
    log: RefCell<Rc<Log>>,
    pub(super) surgery: Mutex<()>,
    pub(super) is_damaged: Cell<bool>,
    /// The last leader epoch in which we have told a leader what we hold.
    pub(super) answered_in: Cell<Option<LeaderEpoch>>,

    state: RefCell<PartitionState>,
    role: RefCell<Role>,
    /// It falls only with a cut.
    high_watermark: Cell<Offset>,
    /// Fetches, on any shard, to wake when the high watermark next moves.
    watchers: RefCell<Vec<Weak<Signal>>>,
}

#[derive(Clone)]
enum Role {
    Idle,
    Leader(Rc<Leader>),
    Follower(Rc<Follower>),
    /// The node is stopping, or no longer has this replica.
    Retired,
}

impl Partition {
    pub fn new(log: Rc<Log>, replicator: &Rc<Replicator>) -> Rc<Self> {
        let partition = Rc::new(Self {
            replicator: replicator.clone(),
            log: log.clone().into(),
            surgery: Mutex::new(()),
            is_damaged: Cell::new(false),
            answered_in: Cell::new(None),
            state: RefCell::default(),
            role: Role::Idle.into(),
            high_watermark: Cell::default(),
            watchers: RefCell::default(),
        });
        if log.awaits_room() {
            spawn(partition.clone().wait_for_room()).detach();
        }
        partition.adopt(log);
        partition
    }

    pub fn log(&self) -> Rc<Log> {
        self.log.borrow().clone()
    }

    pub fn state(&self) -> Ref<'_, PartitionState> {
        self.state.borrow()
    }

    /// Consumers see only what is below this.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark.get()
    }

    pub fn leader(&self) -> Result<Rc<Leader>, ReplicaError> {
        match &*self.role.borrow() {
            Role::Leader(leader) => Ok(leader.clone()),
            _ => Err(match self.log.borrow().ended() {
                Some(error)
                    if self.is_damaged.get()
                        && self.state().leader == Some(self.replicator.node) =>
                {
                    StorageError::Unusable(error.to_string()).into()
                }
                _ => ReplicaError::NotLeader,
            }),
        }
    }

    /// Whether consumers may read from us although we do not lead.
    pub fn is_in_step(&self) -> bool {
        matches!(&*self.role.borrow(), Role::Follower(follower) if follower.is_agreed())
            && self.state().in_sync.contains(&self.replicator.node)
    }

    /// A client that names no epoch is not checked.
    pub fn check_epoch(&self, claimed: Option<LeaderEpoch>) -> Result<(), ReplicaError> {
        match claimed.map(|claimed| claimed.cmp(&self.state().leader_epoch)) {
            Some(Ordering::Less) => Err(ReplicaError::ClientIsBehind),
            Some(Ordering::Greater) => Err(ReplicaError::ClientIsAhead),
            _ => Ok(()),
        }
    }

    /// For a reader of committed transactions, it also returns the aborted ones among the records.
    pub async fn read(
        self: &Rc<Self>,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
        read_committed: bool,
    ) -> Result<(Slice, Vec<Aborted>), ReplicaError> {
        let (log, limits) =
            (self.log(), ReadLimits { below: self.high_watermark(), max_bytes, at_least_one });
        let outcome = match read_committed {
            true => log.stable_slice(from, limits).await,
            false => log.slice(from, limits).await.map(|slice| (slice, Vec::new())),
        };
        outcome.map_err(|error| {
            self.read_failed(&error);
            // Clients give up on damage, and another replica is about to serve them.
            if self.must_be_disqualified() { ReplicaError::NotLeader } else { error.into() }
        })
    }

    /// Has `signal` raised when the high watermark next moves, or our role changes.
    pub fn watch(&self, signal: &Arc<Signal>) {
        let mut watchers = self.watchers.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
            let alive = watchers.len();
            watchers.reserve(alive);
        }
        watchers.push(Arc::downgrade(signal));
    }

    pub fn update(self: &Rc<Self>, state: &PartitionState) {
        let earlier = self.state.replace(state.clone());
        if (earlier.leader, earlier.leader_epoch) != (state.leader, state.leader_epoch) {
            self.assume(Role::Idle);
        }
        if earlier.in_sync != state.in_sync && !earlier.replicas.is_empty() {
            self.replicator.note_isr_change(&earlier, state);
            self.wake_watchers();
        }
        self.take_role();
    }

    /// Does what the state asks of us. Call it again when any broker has come or gone.
    pub fn take_role(self: &Rc<Self>) {
        let (state, log, role) = (self.state(), self.log(), self.role.borrow().clone());
        let is_ready = self.surgery.try_lock().is_ok();
        let leads = state.leader == Some(self.replicator.node) && log.ended().is_none();
        match role {
            Role::Retired => return,
            Role::Leader(leader) => leader.update(&state),
            _ if leads && is_ready => {
                let leader = Leader::new(self, state.leader_epoch);
                self.assume(Role::Leader(leader.clone()));
                leader.update(&state);
                self.replicator.note_new_leader();
            }
            Role::Follower(follower) => follower.resume(self),
            Role::Idle => {}
        }
        let is_asked = state.leader.is_none() && state.replicas.len() > 1;
        if self.must_be_disqualified() {
            let partition_epoch = state.partition_epoch;
            self.replicator.petition(log.id().key(), Petition::Disqualify { partition_epoch });
        } else if is_asked && is_ready && !state.has_heard_from(self.replicator.node) {
            let testimony = log.ended().is_none().then(|| Testimony::of(&log));
            self.replicator.petition(log.id().key(), Petition::Tell(state.leader_epoch, testimony));
        }
        self.tidy_after_repair();
    }

    /// Follows the leader that offers `session`, unless we know of a later one.
    pub fn accept(self: &Rc<Self>, session: Session, reply: Box<dyn Fn(Reply)>) {
        let is_latest = match &*self.role.borrow() {
            Role::Idle => true,
            Role::Follower(follower) => follower.session < session,
            Role::Leader(_) | Role::Retired => false,
        };
        if is_latest && session.epoch == self.state().leader_epoch && self.state().leader.is_some()
        {
            self.assume(Role::Follower(Follower::start(self, session, reply)));
        }
    }

    pub fn receive(self: &Rc<Self>, session: Session, push: Push, batches: Bytes) {
        let role = self.role.borrow().clone();
        if let Role::Follower(follower) = role
            && follower.session == session
        {
            follower.receive(self, push, batches);
        }
    }

    /// From now on nothing is appended.
    pub fn retire(&self) {
        self.assume(Role::Retired);
    }

    /// It fails only with the whole store, and then the next start finishes it.
    pub async fn delete(&self) {
        let _alone = self.surgery.lock().await;
        drop(self.log().delete().await);
    }

    pub(super) fn adopt(self: &Rc<Self>, log: Rc<Log>) {
        self.high_watermark.set(log.committed_offset());
        log.set_committed_offset(self.high_watermark());
        self.is_damaged.set(false);
        if let Some(error) = log.ended() {
            tracing::error!("{} is offline on this node until it is repaired: {error}", log.id());
            self.is_damaged.set(true);
        }
        let observer = Rc::downgrade(self);
        log.observe(move || observer.upgrade().map_or((), |partition| partition.note_progress()));
        log.set_steward(Rc::downgrade(self) as _);
        self.log.replace(log);
    }

    pub(super) fn stop_following(&self) {
        let role = self.role.borrow().clone();
        if let Role::Follower(follower) = role {
            follower.quit(false);
            self.assume(Role::Idle);
        }
    }

    pub(super) fn raise_high_watermark(&self, offset: Offset) {
        if offset > self.high_watermark() {
            self.high_watermark.set(offset);
            self.log.borrow().set_committed_offset(offset);
            self.wake_watchers();
        }
    }

    /// Waiting fetches are woken, to find that out.
    fn assume(&self, role: Role) {
        match self.role.replace(role) {
            Role::Idle => {}
            Role::Leader(leader) => leader.end(),
            Role::Follower(follower) => follower.end(),
            Role::Retired => drop(self.role.replace(Role::Retired)),
        }
        self.wake_watchers();
    }

    fn note_progress(&self) {
        let role = self.role.borrow().clone();
        match role {
            Role::Leader(leader) => leader.note_own_progress(),
            Role::Follower(follower) => follower.note_progress(self),
            Role::Idle | Role::Retired => {}
        }
    }

    fn wake_watchers(&self) {
        let mut watchers = self.watchers.borrow_mut();
        watchers.drain(..).filter_map(|it| it.upgrade()).for_each(|signal| signal.notify_one());
    }
}

impl Steward for Partition {
    fn reserves(&self) -> Reserves {
        match &*self.role.borrow() {
            Role::Leader(leader) => leader.reserves(),
            Role::Follower(follower) => follower.reserves(),
            Role::Idle | Role::Retired => Reserves::default(),
        }
    }

    fn compaction_failed(self: Rc<Self>, error: &StorageError) {
        self.read_failed(error);
    }
}
