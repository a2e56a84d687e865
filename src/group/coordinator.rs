//! Drives the groups of one partition for one term of its leader: loads them, gives them their
//! turns, appends what they write, and runs their timers.
//!
//! Nothing is ever undone. A turn that may write is given only while the leader takes appends, and
//! what it appends is either committed, or dropped with this whole coordinator when the term ends.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::coordinators::{Context, TopicNews};
use super::{Group, Reply, Text, Turn, keep, stored};
use crate::protocol::{ErrorCode, Failure};
use crate::record::Timestamp;
use crate::replication::{Acks, Leader, ReplicaError};
use crate::runtime::{self, Instant, Notify, oneshot, timeout_at};

/// Loading nearly always ends within this, which saves the client a pause and a retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);
const RETRY_LOAD_AFTER: Duration = Duration::from_secs(1);

/// Timers that are this late were held up by us, and so perhaps were the members' heartbeats.
const STALL: Duration = Duration::from_secs(1);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// Work on all groups lets the shard take a turn after this many.
const GROUPS_AT_ONCE: usize = 64;

pub struct Coordinator {
    leader: Rc<Leader>,
    context: Rc<RefCell<Context>>,
    groups: RefCell<BTreeMap<Text, Group>>,
    /// The `wake_at` of each group that has one.
    alarms: RefCell<BTreeSet<(Instant, Text)>>,
    is_loaded: Cell<bool>,
    /// Some offsets may be those of a deleted topic.
    has_orphans: Cell<bool>,
    /// A turn has been refused since the members' sessions were last renewed.
    has_stalled: Cell<bool>,
    changed: Notify,
}

impl Coordinator {
    pub(super) fn new(leader: Rc<Leader>, context: Rc<RefCell<Context>>) -> Self {
        Self {
            leader,
            context,
            groups: RefCell::default(),
            alarms: RefCell::default(),
            is_loaded: Cell::new(false),
            has_orphans: Cell::new(true),
            has_stalled: Cell::new(false),
            changed: Notify::default(),
        }
    }

    /// Gives the group a turn in which it writes nothing.
    pub async fn read<T>(
        &self,
        id: &Text,
        decide: impl FnOnce(&mut Group, &mut Turn<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.loaded().await?;
        let outcome = self.give_turn(id, decide);
        self.committed().await.and(outcome)
    }

    /// Gives the group a turn, and returns once what that has seen and written is committed.
    pub async fn write<T>(
        &self,
        id: &Text,
        decide: impl FnOnce(&mut Group, &mut Turn<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.loaded().await?;
        self.ensure_writable()?;
        let outcome = self.give_turn(id, decide);
        self.committed().await.and(outcome)
    }

    /// Like [`Self::write`], for a command that may be answered in a later turn.
    pub async fn write_and_wait<T>(
        &self,
        id: &Text,
        decide: impl FnOnce(&mut Group, &mut Turn<'_>, Reply<T>),
    ) -> Result<T, Failure> {
        self.loaded().await?;
        self.ensure_writable()?;
        let (reply, answer) = oneshot::channel();
        self.give_turn(id, |group, turn| decide(group, turn, reply));
        let outcome = answer.await.map_err(|_| ErrorCode::NotCoordinator)?;
        self.committed().await.and(outcome)
    }

    /// What `inspect` makes of each group.
    pub async fn list<T>(
        &self,
        inspect: impl Fn(&Text, &Group) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        self.loaded().await?;
        let found =
            self.groups.borrow().iter().filter_map(|(id, group)| inspect(id, group)).collect();
        self.committed().await.map(|()| found)
    }

    /// Returns whether its term goes on. If not, all who wait are sent to the next coordinator.
    pub(super) fn carry_on(&self, news: TopicNews) -> bool {
        self.has_orphans.update(|had| had || news == TopicNews::Deletions);
        if self.leader.is_over() {
            self.groups.take();
        }
        self.changed.notify();
        !self.leader.is_over()
    }

    pub(super) async fn run(self: Rc<Self>) {
        self.load().await;
        let interval = self.context.borrow().config.offsets_check_interval;
        let mut expire_at = runtime::now() + interval;
        loop {
            let first_alarm =
                || self.alarms.borrow().first().map_or(expire_at, |it| it.0.min(expire_at));
            let deadline = first_alarm();
            let has_news =
                self.changed.wait_until(|| self.has_orphans.get() || first_alarm() < deadline);
            timeout_at(deadline, has_news).await;
            if runtime::now() - deadline > STALL {
                self.has_stalled.set(true);
            }
            if self.do_chores(&mut expire_at, interval).await.is_err() {
                runtime::sleep(LOOK_AGAIN_AFTER).await;
            }
        }
    }

    async fn load(&self) {
        let (started, step_bytes) =
            (runtime::now(), self.context.borrow().config.offsets_load_bytes);
        let live = loop {
            match stored::read_live(self.leader.log(), step_bytes).await {
                Ok(live) => break live,
                Err(error) => self.leader.read_failed(&error),
            }
            runtime::sleep(RETRY_LOAD_AFTER).await;
        };
        for (count, (id, record, time)) in live.enumerate() {
            self.groups.borrow_mut().entry(id).or_default().replay(record, time);
            if count % (64 * GROUPS_AT_ONCE) == 0 {
                runtime::yield_now().await;
            }
        }
        self.visit_all(Group::renew_sessions, || Ok(())).await.expect("nothing stops it");
        self.is_loaded.set(true);
        self.changed.notify();
        if let count @ 1.. = self.groups.borrow().len() {
            let (id, time) = (self.leader.log().id(), runtime::now() - started);
            tracing::info!("loaded {count} groups from {id} in {time:.3?}");
        }
    }

    /// Whatever is left undone when the leader stops taking appends is done by a later call.
    async fn do_chores(&self, expire_at: &mut Instant, interval: Duration) -> Result<(), Failure> {
        let is_writable = || self.ensure_writable();
        is_writable()?;
        if self.has_stalled.take() {
            self.visit_all(Group::renew_sessions, is_writable).await?;
        }
        let is_due = |(at, _): &&(Instant, Text)| *at <= runtime::turn_time();
        let due: Vec<_> =
            self.alarms.borrow().iter().take_while(is_due).map(|it| it.1.clone()).collect();
        due.iter().for_each(|id| self.give_turn(id, Group::tick));
        if self.has_orphans.take() {
            let outcome = self.visit_all(Group::forget_deleted_topics, is_writable).await;
            outcome.inspect_err(|_| self.has_orphans.set(true))?;
        }
        if *expire_at <= runtime::now() {
            self.visit_all(Group::expire, is_writable).await?;
            *expire_at = runtime::now() + interval;
        }
        Ok(())
    }

    async fn visit_all(
        &self,
        decide: fn(&mut Group, &mut Turn<'_>),
        may_go_on: impl Fn() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let ids: Vec<_> = self.groups.borrow().keys().cloned().collect();
        for ids in ids.chunks(GROUPS_AT_ONCE) {
            may_go_on()?;
            ids.iter().for_each(|id| self.give_turn(id, decide));
            runtime::yield_now().await;
        }
        may_go_on()
    }

    fn give_turn<T>(&self, id: &Text, decide: impl FnOnce(&mut Group, &mut Turn<'_>) -> T) -> T {
        let (mut groups, context) = (self.groups.borrow_mut(), &mut *self.context.borrow_mut());
        let (count, mut unknown) = (groups.len(), None);
        let group = groups.get_mut(id).unwrap_or_else(|| unknown.insert(Group::default()));
        let mut turn = Turn {
            now: runtime::turn_time(),
            time: Timestamp(runtime::unix_millis()),
            config: &context.config,
            image: &context.metadata.image,
            group_id: id,
            topics_version: context.topics_version,
            has_room: group.exists() || count < context.config.max_groups,
            random: &mut context.random,
            records: &mut context.records,
            wake_at: None,
            rebalance: None,
        };
        let alarm = group.wake_at;
        let outcome = decide(group, &mut turn);
        let wake_at = group.end_turn(turn);
        if wake_at != alarm {
            self.move_alarm(keep(id), alarm, wake_at);
        }
        match (group.exists(), unknown) {
            (true, Some(new)) => drop(groups.insert(keep(id), new)),
            (false, None) => drop(groups.remove(id)),
            _ => {}
        }
        if let Some(batch) = context.records.take() {
            self.leader.append_of_any_size(batch, Acks::All).expect("the leader takes appends");
        }
        outcome
    }

    fn move_alarm(&self, id: Text, from: Option<Instant>, to: Option<Instant>) {
        let mut alarms = self.alarms.borrow_mut();
        from.inspect(|&at| _ = alarms.remove(&(at, id.clone())));
        alarms.extend(to.map(|at| (at, id)));
        self.changed.notify();
    }

    fn ensure_writable(&self) -> Result<(), Failure> {
        self.leader.ensure_writable(Acks::All).map_err(|error| {
            self.has_stalled.set(true);
            refusal(error)
        })
    }

    async fn loaded(&self) -> Result<(), Failure> {
        let has_ended = || self.is_loaded.get() || self.leader.is_over();
        if !has_ended() {
            let loading = Box::pin(self.changed.wait_until(has_ended));
            timeout_at(runtime::now() + LOAD_PATIENCE, loading).await;
        }
        match self.is_loaded.get() {
            _ if self.leader.is_over() => Err(ErrorCode::NotCoordinator.into()),
            true => Ok(()),
            false => Err(ErrorCode::CoordinatorLoadInProgress.into()),
        }
    }

    async fn committed(&self) -> Result<(), Failure> {
        let deadline = runtime::turn_time() + self.context.borrow().config.offsets_commit_timeout;
        let end = self.leader.log().end_offset();
        self.leader.acknowledged(end, Acks::All, deadline).await.map_err(refusal)
    }
}

/// Clients retry after either, once they have looked for the coordinator again.
fn refusal(error: ReplicaError) -> Failure {
    match error {
        ReplicaError::NotLeader | ReplicaError::HandingOver => ErrorCode::NotCoordinator.into(),
        _ => ErrorCode::CoordinatorNotAvailable.into(),
    }
}
