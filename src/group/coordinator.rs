//! Drives the groups of one partition for one term of its leader: loads them, gives them their
//! turns, appends what they write, and runs their timers.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::coordinators::{Context, TopicNews};
use super::stored::{self, Record};
use super::{Group, Reply, Text, Turn, keep};
use crate::coordination::{Ledger, Stored};
use crate::protocol::{ErrorCode, Failure};
use crate::record::{Marker, Producer, ProducerId, Timestamp};
use crate::runtime::{self, Instant, oneshot, timeout_at};

/// Timers that are this late were held up by us, and so perhaps were the members' heartbeats.
const STALL: Duration = Duration::from_secs(1);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// Work on all groups lets the shard take a turn after this many.
const GROUPS_AT_ONCE: usize = 64;

pub struct Coordinator {
    pub ledger: Ledger,
    context: Rc<RefCell<Context>>,
    groups: RefCell<BTreeMap<Text, Group>>,
    /// The `wake_at` of each group that has one.
    alarms: RefCell<BTreeSet<(Instant, Text)>>,
    /// The groups that each open transaction may have committed offsets for.
    touched: RefCell<BTreeMap<ProducerId, BTreeSet<Text>>>,
    /// Some offsets may be those of a deleted topic.
    has_orphans: Cell<bool>,
    /// A turn has been refused since the members' sessions were last renewed.
    has_stalled: Cell<bool>,
}

impl Coordinator {
    pub(super) fn new(ledger: Ledger, context: Rc<RefCell<Context>>) -> Self {
        Self {
            ledger,
            context,
            groups: RefCell::default(),
            alarms: RefCell::default(),
            touched: RefCell::default(),
            has_orphans: Cell::new(true),
            has_stalled: Cell::new(false),
        }
    }

    /// Gives the group a turn in which it writes nothing.
    pub async fn read<T>(
        &self,
        id: &Text,
        decide: impl FnOnce(&mut Group, &mut Turn<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.ledger.loaded().await?;
        let outcome = self.give_turn(id, decide);
        self.committed().await.and(outcome)
    }

    /// Gives the group a turn, and returns once what that has seen and written is committed.
    pub async fn write<T>(
        &self,
        id: &Text,
        decide: impl FnOnce(&mut Group, &mut Turn<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.ledger.loaded().await?;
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
        self.ledger.loaded().await?;
        self.ensure_writable()?;
        let (reply, answer) = oneshot::channel();
        self.give_turn(id, |group, turn| decide(group, turn, reply));
        let outcome = answer.await.map_err(|_| ErrorCode::NotCoordinator)?;
        self.committed().await.and(outcome)
    }

    /// Like [`Self::write`], but what the turn writes is part of that producer's transaction. The
    /// ledger is loaded, and the producer has just been admitted to its partition.
    pub async fn write_in_transaction(
        &self,
        id: &Text,
        producer: Producer,
        decide: impl FnOnce(&mut Group, &mut Turn<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.ensure_writable()?;
        let outcome = self.give_turn(id, |group, turn| {
            turn.transaction = Some(producer);
            decide(group, turn).inspect(|()| self.touch(producer.id, id))
        });
        self.committed().await.and(outcome)
    }

    /// Call it as soon as the marker has been appended.
    pub fn end_transaction(&self, marker: Marker) {
        let mut groups = self.groups.borrow_mut();
        for id in self.touched.borrow_mut().remove(&marker.producer).into_iter().flatten() {
            groups.entry(id).and_modify(|group| group.offsets.end_transaction(marker));
        }
    }

    /// What `inspect` makes of each group.
    pub async fn list<T>(
        &self,
        inspect: impl Fn(&Text, &Group) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        self.ledger.loaded().await?;
        let found =
            self.groups.borrow().iter().filter_map(|(id, group)| inspect(id, group)).collect();
        self.committed().await.map(|()| found)
    }

    /// Returns whether its term goes on. If not, all who wait are sent to the next coordinator.
    pub(super) fn carry_on(&self, news: TopicNews) -> bool {
        self.has_orphans.update(|had| had || news == TopicNews::Deletions);
        if self.ledger.leader.is_over() {
            self.groups.take();
        }
        self.ledger.changed.notify();
        !self.ledger.leader.is_over()
    }

    pub(super) async fn run(self: Rc<Self>) {
        self.load().await;
        let interval = self.context.borrow().config.offsets_check_interval;
        let mut expire_at = runtime::now() + interval;
        loop {
            let first_alarm =
                || self.alarms.borrow().first().map_or(expire_at, |it| it.0.min(expire_at));
            let deadline = first_alarm();
            let has_news = self
                .ledger
                .changed
                .wait_until(|| self.has_orphans.get() || first_alarm() < deadline);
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
        self.ledger.load(step_bytes, stored::rename, |stored| self.replay(stored)).await;
        self.visit_all(Group::renew_sessions, || Ok(())).await.expect("nothing stops it");
        self.ledger.open();
        if let count @ 1.. = self.groups.borrow().len() {
            let (id, time) = (self.ledger.leader.log().id(), runtime::now() - started);
            tracing::info!("loaded {count} groups from {id} in {time:.3?}");
        }
    }

    fn replay(&self, Stored { pending_for, key, value, time, offset }: Stored) {
        match Record::decode(&key, &value) {
            Ok(Some((id, record))) => {
                pending_for.inspect(|&producer| self.touch(producer, &id));
                self.groups.borrow_mut().entry(id).or_default().replay(
                    record,
                    time,
                    offset,
                    pending_for,
                );
            }
            Ok(None) => {}
            Err(error) => tracing::error!(
                "{} has a record that cannot be read: {error}",
                self.ledger.leader.log().id()
            ),
        }
    }

    fn touch(&self, producer: ProducerId, id: &Text) {
        self.touched.borrow_mut().entry(producer).or_default().insert(keep(id));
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
            offset: self.ledger.end(),
            transaction: None,
            wake_at: None,
            rebalance: None,
        };
        let alarm = group.wake_at;
        let outcome = decide(group, &mut turn);
        let (transaction, wake_at) = (turn.transaction, group.end_turn(turn));
        if wake_at != alarm {
            self.move_alarm(keep(id), alarm, wake_at);
        }
        match (group.exists(), unknown) {
            (true, Some(new)) => drop(groups.insert(keep(id), new)),
            (false, None) => drop(groups.remove(id)),
            _ => {}
        }
        if let Some(batch) = context.records.take() {
            self.ledger.append(match transaction {
                Some(producer) => batch.in_transaction_of(producer),
                None => batch,
            });
        }
        outcome
    }

    fn move_alarm(&self, id: Text, from: Option<Instant>, to: Option<Instant>) {
        let mut alarms = self.alarms.borrow_mut();
        from.inspect(|&at| _ = alarms.remove(&(at, id.clone())));
        alarms.extend(to.map(|at| (at, id)));
        self.ledger.changed.notify();
    }

    fn ensure_writable(&self) -> Result<(), Failure> {
        Ok(self.ledger.ensure_writable().inspect_err(|_| self.has_stalled.set(true))?)
    }

    async fn committed(&self) -> Result<(), Failure> {
        let patience = self.context.borrow().config.offsets_commit_timeout;
        Ok(self.ledger.committed(self.ledger.end(), patience).await?)
    }
}
