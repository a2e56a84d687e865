//! Drives the transactions of one partition for one term of its leader: loads them, has commands
//! decided, and stores what they become.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::decide::{Decision, Turn};
use super::{Cluster, Identity, Partitions, Protocol, State, Transaction, stored};
use crate::coordination::{Ledger, MAX_TEXT_BYTES, Stored, Text, keep};
use crate::metrics::TransactionReport;
use crate::protocol::ErrorCode;
use crate::record::{Offset, Outcome, Timestamp};
use crate::runtime::{self, Instant, Task, spawn, timeout_at};

/// How long a command waits for other replicas.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Coordinator {
    pub ledger: Ledger,
    cluster: Weak<dyn Cluster>,
    pub(super) entries: RefCell<BTreeMap<Text, Entry>>,
    /// The `due` of each entry that has one.
    pub(super) alarms: RefCell<BTreeSet<(Instant, Text)>>,
    /// The ids whose markers are being written.
    pub(super) completing: RefCell<BTreeSet<Text>>,
}

pub(super) struct Entry {
    /// Shared with its key.
    id: Text,
    pub transaction: Transaction,
    /// Its last record lies below this.
    pub end: Offset,
    /// When it times out.
    due: Option<Instant>,
}

impl Coordinator {
    /// It loads, and then runs its timers, for as long as the task is kept.
    pub fn begin(ledger: Ledger, cluster: Weak<dyn Cluster>) -> (Rc<Self>, Task<()>) {
        let (entries, alarms, completing) = Default::default();
        let coordinator = Rc::new(Self { ledger, cluster, entries, alarms, completing });
        let running = coordinator.clone();
        (
            coordinator,
            spawn(async move {
                running.load().await;
                running.keep_time().await;
            }),
        )
    }

    /// Returns whether its term goes on. If not, all who wait are sent to the next coordinator.
    pub fn carry_on(&self) -> bool {
        self.ledger.changed.notify();
        !self.ledger.leader.is_over()
    }

    /// Markers carry it, so that a partition can refuse those of a deposed coordinator.
    pub fn epoch(&self) -> i32 {
        self.ledger.leader.epoch().to_wire()
    }

    pub async fn init(
        self: &Rc<Self>,
        id: &Text,
        timeout: Duration,
        claimed: Option<Identity>,
    ) -> Result<Identity, ErrorCode> {
        self.decide(id, |turn| turn.init(timeout, claimed)).await
    }

    pub async fn add(
        self: &Rc<Self>,
        id: &Text,
        producer: Identity,
        partitions: &Partitions,
        protocol: Protocol,
    ) -> Result<(), ErrorCode> {
        self.decide(id, |turn| turn.add(producer, partitions, protocol)).await
    }

    /// Returns those of `partitions` that are not part of the producer's transaction.
    pub async fn verify(
        self: &Rc<Self>,
        id: &Text,
        producer: Identity,
        partitions: &Partitions,
    ) -> Result<Partitions, ErrorCode> {
        self.decide(id, |turn| turn.verify(producer, partitions)).await
    }

    /// Returns, once the outcome is certain, who the producer is from now on.
    pub async fn end(
        self: &Rc<Self>,
        id: &Text,
        producer: Identity,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Result<Identity, ErrorCode> {
        self.decide(id, |turn| turn.end(producer, outcome, protocol)).await
    }

    pub async fn describe(&self, id: &Text) -> Result<Transaction, ErrorCode> {
        self.ledger.loaded().await?;
        let found = self.entries.borrow().get(id).map(|entry| entry.transaction.clone());
        self.committed(id).await.and(found.ok_or(ErrorCode::TransactionalIdNotFound))
    }

    /// What `inspect` makes of each id.
    pub async fn list<T>(
        &self,
        inspect: impl Fn(&Text, &Transaction) -> Option<T>,
    ) -> Result<Vec<T>, ErrorCode> {
        self.ledger.loaded().await?;
        let found = self
            .entries
            .borrow()
            .iter()
            .filter_map(|(id, it)| inspect(id, &it.transaction))
            .collect();
        self.ledger.committed(self.ledger.end(), COMMIT_PATIENCE).await.and(Ok(found))
    }

    pub fn add_to(&self, report: &mut TransactionReport) {
        let (entries, alarms, completing) =
            (self.entries.borrow(), self.alarms.borrow(), self.completing.borrow());
        let open = alarms.iter().map(|(_, id)| id).chain(&*completing);
        let oldest = open.map(|id| entries[id].transaction.started).min();
        let age_millis = oldest.map_or(0, |started| wall_clock().millis_since(started).max(0));
        report.open += alarms.len() + completing.len();
        report.oldest_age = report.oldest_age.max(Duration::from_millis(age_millis as u64));
    }

    /// Every answer waits until what it was decided on is committed.
    pub(super) async fn decide<T>(
        self: &Rc<Self>,
        id: &Text,
        command: impl Fn(&Turn<'_>) -> Decision<T>,
    ) -> Result<T, ErrorCode> {
        if id.is_empty() || id.len() > MAX_TEXT_BYTES {
            return Err(ErrorCode::InvalidRequest);
        }
        self.ledger.loaded().await?;
        let (cluster, mut spare_id) = (self.cluster()?, None);
        let deadline = runtime::turn_time() + cluster.config().completion_patience;
        loop {
            self.completed(id, deadline).await?;
            let decision = command(&Turn {
                current: self.entries.borrow().get(id).map(|entry| &entry.transaction),
                time: wall_clock(),
                level: cluster.level(),
                spare_id,
            });
            match decision {
                Decision::Answer(next, answer) => {
                    next.map_or(Ok(()), |next| self.store(id, next))?;
                    return self.committed(id).await.and(Ok(answer));
                }
                Decision::Final(answer) => {
                    self.ledger.prove_term()?;
                    return self
                        .ledger
                        .committed(self.ledger.end(), COMMIT_PATIENCE)
                        .await
                        .and(answer);
                }
                Decision::AbortFirst(next) => {
                    spare_id = None;
                    self.store(id, next)?;
                }
                Decision::NeedsId => {
                    let fetched = cluster.clone().producer_id().await;
                    spare_id = Some(fetched.ok_or(ErrorCode::CoordinatorLoadInProgress)?);
                }
            }
        }
    }

    pub(super) fn store(self: &Rc<Self>, id: &Text, next: Transaction) -> Result<(), ErrorCode> {
        let cluster = self.cluster()?;
        let entries = self.entries.borrow();
        if entries.len() >= cluster.config().max_transactional_ids && !entries.contains_key(id) {
            return Err(ErrorCode::PolicyViolation);
        }
        drop(entries);
        self.ledger.ensure_writable()?;
        if next.state.prepared().is_none() {
            // Woken before the log's writer, the next transaction's first record shares this one's write.
            self.ledger.changed.notify();
        }
        let value = Some(&next).filter(|next| next.state != State::Dead);
        self.ledger.append(stored::encode(id, value, cluster.level(), wall_clock()));
        self.replay(id, next);
        Ok(())
    }

    pub(super) async fn committed(&self, id: &Text) -> Result<(), ErrorCode> {
        let end = self.entries.borrow().get(id).map_or(self.ledger.end(), |entry| entry.end);
        self.ledger.committed(end, COMMIT_PATIENCE).await
    }

    pub(super) fn cluster(&self) -> Result<Rc<dyn Cluster>, ErrorCode> {
        self.cluster
            .upgrade()
            .filter(|_| !self.ledger.leader.is_over())
            .ok_or(ErrorCode::NotCoordinator)
    }

    async fn load(self: &Rc<Self>) {
        let Ok(step_bytes) = self.cluster().map(|it| it.config().transactions_load_bytes) else {
            return;
        };
        let partition = self.ledger.leader.log().id();
        let replay = |Stored { key, value, .. }| match stored::decode(&key, &value) {
            Ok(Some((id, transaction))) => self.replay(&id, transaction),
            Ok(None) => {}
            Err(error) => tracing::error!("{partition} has a record that cannot be read: {error}"),
        };
        self.ledger.load(step_bytes, |key| Cow::Borrowed(key), replay).await;
        self.ledger.open();
    }

    /// For a record that is in the log, whether it was just stored or has been loaded.
    fn replay(self: &Rc<Self>, id: &Text, transaction: Transaction) {
        let (mut entries, mut alarms) = (self.entries.borrow_mut(), self.alarms.borrow_mut());
        let (id, earlier_due) =
            entries.get(id).map_or_else(|| (keep(id), None), |it| (it.id.clone(), it.due));
        let due = transaction
            .time_left(wall_clock())
            .map(|left| earlier_due.unwrap_or_else(|| runtime::now() + left));
        if due != earlier_due {
            earlier_due.inspect(|&at| _ = alarms.remove(&(at, id.clone())));
            alarms.extend(due.map(|at| (at, id.clone())));
        }
        if transaction.state.prepared().is_some() {
            self.completing.borrow_mut().insert(id.clone());
            spawn(self.clone().complete(id.clone())).detach();
        } else {
            self.completing.borrow_mut().remove(&id);
        }
        match transaction.state {
            State::Dead => entries.remove(&id),
            _ => entries.insert(id.clone(), Entry { id, transaction, end: self.ledger.end(), due }),
        };
    }

    /// Waits for the id's last transaction to be completed, so that its producer need not sleep and retry.
    async fn completed(&self, id: &Text, deadline: Instant) -> Result<(), ErrorCode> {
        let may_go_on = || !self.completing.borrow().contains(id) || self.ledger.leader.is_over();
        if !may_go_on() {
            let waiting = timeout_at(deadline, self.ledger.changed.wait_until(may_go_on));
            waiting.await.ok_or(ErrorCode::ConcurrentTransactions)?;
        }
        self.ledger.ensure_loaded()
    }
}

pub(super) fn wall_clock() -> Timestamp {
    Timestamp(runtime::unix_millis())
}
