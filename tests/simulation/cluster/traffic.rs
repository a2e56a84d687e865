//! Producers and consumers of a few replicated partitions, which follow their leaders through every
//! fault, and what they have been promised.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::*;
use ringwater::record::{BatchBuilder, Producer, ProducerId};
use ringwater::runtime::sim::Machine;
use ringwater::runtime::{self, Open, Task, sleep, spawn, timeout_at};

use super::replicas::stored_bytes;
use super::table::Table;
use super::{Cluster, Seen};
use crate::wire::client::*;

const IN_FLIGHT: usize = 5;
const TIMEOUT: Duration = Duration::from_millis(600);

/// The values of `acks=1` writes start with this. Nothing is promised of them.
pub const LOOSE: &str = "loose";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Disk,
    /// Its promises hold for as long as at most one node in a round loses its memory.
    PageCache,
    /// Retention overtakes its followers, and its producer is not idempotent.
    ShortLived,
}

pub struct Traffic {
    ledgers: Vec<Rc<Ledger>>,
    table: Rc<Table>,
    clients: Vec<Task<()>>,
}

/// All that is known of a topic's one partition.
struct Ledger {
    kind: Kind,
    topic: Topic,
    machines: Vec<Machine>,
    seen: Arc<Mutex<Seen>>,
    /// The partition epoch at the last audit, and how many audits there have been in it.
    audits: Cell<(u32, u32)>,
    /// The `acks=all` values that were acknowledged or consumed, by offset.
    promised: RefCell<BTreeMap<u64, String>>,
    acknowledged_count: Cell<usize>,
    /// The nodes that may have lost their page cache in this round.
    forgetful: RefCell<BTreeSet<u32>>,
    /// Records may have been lost, in this round or an earlier one.
    may_have_gaps: Cell<bool>,
    writer: RefCell<Writer>,
}

/// An idempotent producer, which sends each batch until it is acknowledged.
#[derive(Default)]
struct Writer {
    id: u64,
    next_sequence: i32,
    unacknowledged: VecDeque<(Vec<String>, Bytes)>,
    /// Until then it sends one batch at a time, since a partition lets a stranger start anywhere.
    is_known: bool,
}

impl Traffic {
    pub async fn new(cluster: &Cluster) -> Self {
        let mut ledgers = Vec::new();
        for kind in [Kind::Disk, Kind::Disk, Kind::PageCache, Kind::ShortLived] {
            let settings = match kind {
                Kind::Disk => &[("segment.ms", "400")][..],
                Kind::PageCache => &[("ack.durability", "page-cache")],
                Kind::ShortLived => &[("segment.ms", "50"), ("retention.ms", "100")],
            };
            let created = cluster
                .client(1)
                .await
                .try_create(new_topic(&fresh_name(), 1, settings))
                .await
                .unwrap();
            assert_eq!(error(created.error_code), None);
            ledgers.push(Rc::new(Ledger {
                kind,
                topic: Topic { name: created.name, id: created.topic_id },
                machines: cluster.nodes().map(|node| cluster.machine(node).clone()).collect(),
                seen: cluster.seen.clone(),
                audits: Cell::default(),
                promised: RefCell::default(),
                acknowledged_count: Cell::new(0),
                forgetful: RefCell::default(),
                may_have_gaps: Cell::new(false),
                writer: RefCell::default(),
            }));
        }
        let table = Table::new(cluster).await;
        cluster.until_all_in_sync().await;
        Self { ledgers, table, clients: Vec::new() }
    }

    /// Each client waits for up to `pause` between its requests.
    pub fn start(&mut self, cluster: &Cluster, pause: Duration) {
        let mut rng = cluster.world.rng();
        for ledger in &self.ledgers {
            tracing::info!("{} is a {:?} topic", *ledger.topic.name, ledger.kind);
            let user = || User::new(ledger, cluster, pause);
            self.clients.push(spawn(user().keep(User::produce)));
            self.clients.push(spawn(user().keep(User::consume)));
            self.clients.extend(rng.bool().then(|| spawn(user().keep(User::produce_loosely))));
        }
        self.clients.push(self.table.start_client(cluster, pause));
    }

    pub fn stop(&mut self) {
        self.clients.clear();
    }

    pub fn acknowledged_count(&self) -> usize {
        self.ledgers.iter().map(|ledger| ledger.acknowledged_count.get()).sum()
    }

    pub fn note_memory_loss(&self, nodes: impl IntoIterator<Item = u32> + Clone) {
        self.ledgers.iter().for_each(|ledger| ledger.forgetful.borrow_mut().extend(nodes.clone()));
    }

    /// Flips a bit in the first batch of a replica on a node that is down, if it has synced that.
    pub fn damage(&self, cluster: &Cluster, node: u32) -> Option<()> {
        let disk = cluster.machine(node).disk();
        let segment = cluster.segments(node, self.any_topic(cluster), 0).into_iter().next()?;
        let point_file = segment.with_file_name("recovery-point");
        let (point, bytes) =
            (disk.read(&point_file, 64).ok()??, disk.read(&segment, 1 << 30).ok()??);
        let (synced, base_offset, byte) = (point.get(16..24)?, bytes.get(..8)?, bytes.get(30)?);
        (synced > base_offset).then_some(())?;
        disk.open(&point_file, Open::Existing).ok()?.blocking_sync().ok()?;
        disk.sync_dir(segment.parent()?).ok()?;
        let file = disk.open(&segment, Open::Existing).ok()?;
        file.blocking_write(30, vec![byte ^ 1].into()).and_then(|()| file.blocking_sync()).ok()
    }

    /// Call it once the clients have stopped and every replica is in sync.
    pub async fn verify(&self, cluster: &Cluster) {
        for ledger in &self.ledgers {
            ledger.verify(cluster).await;
        }
        self.table.verify(cluster).await;
    }

    pub fn any_topic(&self, cluster: &Cluster) -> &Topic {
        let ledger = self.ledgers.get(cluster.world.rng().usize(..=self.ledgers.len()));
        ledger.map_or(&self.table.topic, |ledger| &ledger.topic)
    }
}

/// Moves a partition to at least two nodes, calls that off, or asks for the preferred leaders.
pub fn meddle(cluster: &Cluster, topic: &Topic, through: u32) -> Task<()> {
    let (mut rng, address) = (cluster.world.rng(), cluster.address(through));
    let mut target: Vec<_> = cluster.nodes().map(|node| BrokerId(node as i32)).collect();
    rng.shuffle(&mut target);
    target.truncate(rng.usize(2..=4));
    let partition =
        ReassignablePartition::default().with_replicas((rng.u8(..4) > 0).then_some(target));
    let name = topic.name.clone();
    let topic = ReassignableTopic::default().with_name(name).with_partitions(vec![partition]);
    spawn(async move {
        let Some(mut client) = Client::try_connect(address).await else { return };
        let election =
            ElectLeadersRequest::default().with_topic_partitions(None).with_timeout_ms(500);
        let reassignment = AlterPartitionReassignmentsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(500);
        if rng.u8(..4) == 0 {
            client.try_call(&election, 2).await;
        } else {
            client.try_call(&reassignment, 1).await;
        }
    })
}

impl Ledger {
    fn holds_promises(&self) -> bool {
        self.kind != Kind::PageCache
            || self.forgetful.borrow().len() < 2 && self.machines.len() > 1
            || self.forgetful.borrow().is_empty()
    }

    fn witness(&self, offset: u64, value: &str) {
        let mut promised = self.promised.borrow_mut();
        if let Some(earlier) = promised.get(&offset).filter(|_| self.holds_promises()) {
            assert_eq!(earlier, value, "offset {offset} of {:?} has changed", self.topic);
        }
        if !value.starts_with(LOOSE) {
            promised.insert(offset, value.to_owned());
        }
    }

    /// Any replica that could be elected must have what was just acknowledged. Reading the files
    /// takes long, so it is done for the first few acknowledgements after each change.
    fn audit(&self, value: &str) {
        let (state, (epoch, count)) =
            (self.seen.lock().unwrap().state(&self.topic, 0), self.audits.get());
        let count = if state.partition_epoch == epoch { count + 1 } else { 0 };
        self.audits.set((state.partition_epoch, count));
        if count > 2 * IN_FLIGHT as u32 || self.kind == Kind::ShortLived || !self.holds_promises() {
            return;
        }
        let electable = state.in_sync.iter().chain(&state.eligible).chain(&state.restarted);
        for node in electable.filter(|node| !self.forgetful.borrow().contains(&node.0)) {
            let bytes = stored_bytes(&self.machines[node.0 as usize - 1], &self.topic, 0);
            let has_it = memchr::memmem::rfind(&bytes, value.as_bytes()).is_some();
            assert!(has_it, "node {node} lacks {:?} of {:?}: {state:?}", value.trim(), self.topic);
        }
    }

    async fn verify(self: &Rc<Self>, cluster: &Cluster) {
        let (topic, before) = (&self.topic, self.acknowledged_count.get());
        let user = User::new(self, cluster, Duration::from_millis(10));
        let producing = spawn(user.keep(User::produce));
        cluster
            .until(&format!("{topic:?} takes writes"), || self.acknowledged_count.get() > before)
            .await;
        drop(producing);

        // Retention takes its own time on each replica.
        let are_alike = || {
            let replicas = cluster.state(topic, 0).replicas;
            let mut files: Vec<_> =
                replicas.iter().map(|node| cluster.stored_bytes(node.0, topic, 0)).collect();
            files.sort_by_key(Vec::len);
            files.windows(2).all(|pair| {
                pair[1].ends_with(&pair[0])
                    && (self.kind == Kind::ShortLived || pair[0].len() == pair[1].len())
            })
        };
        // Damage that no recovery has read is found by reading.
        for node in cluster.state(topic, 0).replicas {
            cluster.client(node.0).await.fetch(&topic.fetch(&[(0, 0)])).await;
        }
        sleep(Duration::from_millis(20)).await;
        cluster.until(&format!("the replicas of {topic:?} are alike"), are_alike).await;
        cluster.until_all_in_sync().await;

        let stored = cluster.stored(cluster.state(topic, 0).leader.unwrap().0, topic, 0);
        let strict: Vec<_> = stored.iter().filter(|(_, value)| !value.starts_with(LOOSE)).collect();
        let by_offset: BTreeMap<_, _> = stored.iter().cloned().collect();
        if !self.holds_promises() {
            self.may_have_gaps.set(true);
            self.promised.take();
            self.writer.take();
        }
        for (offset, value) in &*self.promised.borrow() {
            let has_expired =
                self.kind == Kind::ShortLived && stored.first().is_none_or(|it| it.0 > *offset);
            assert!(
                has_expired || by_offset.get(offset) == Some(value),
                "{topic:?} has lost {value} at {offset}"
            );
        }
        let mut last_of = BTreeMap::new();
        for (offset, value) in strict.iter().filter(|_| self.kind != Kind::ShortLived) {
            let (producer, number) = value.split_once(' ').unwrap();
            let number: u32 = number.trim().parse().unwrap();
            let expected = last_of.insert(producer, number).map_or(0, |last| last + 1);
            let is_in_order = number == expected || number > expected && self.may_have_gaps.get();
            assert!(is_in_order, "{topic:?} has {number} at {offset}, and should have {expected}");
        }
        if let Some((last, value)) = stored.last().filter(|_| self.kind != Kind::ShortLived) {
            assert_eq!(cluster.read(topic, 0, *last as i64).await, [(*last, value.clone())]);
        }
        self.forgetful.take();
    }
}

/// One client of one partition.
pub struct User<L> {
    pub ledger: Rc<L>,
    pub addresses: Vec<SocketAddr>,
    pub rng: fastrand::Rng,
    pause: Duration,
}

/// A failure gives the node to go to next if the client is told of one, and `None` to try any other.
pub type Step<T = ()> = Result<T, Option<i32>>;

impl<L> User<L> {
    pub fn new(ledger: &Rc<L>, cluster: &Cluster, pause: Duration) -> Self {
        let addresses = cluster.nodes().map(|node| cluster.address(node)).collect();
        Self { ledger: ledger.clone(), addresses, rng: cluster.world.rng(), pause }
    }

    pub async fn keep(mut self, step: impl AsyncFn(&mut Self, &mut Client) -> Step) {
        let (mut referral, deadline) = (None, || runtime::now() + TIMEOUT);
        loop {
            let node = referral
                .take()
                .map_or(self.rng.usize(..self.addresses.len()), |node| node as usize - 1);
            let mut client =
                timeout_at(deadline(), Client::try_connect(self.addresses[node])).await.flatten();
            while let Some(connected) = &mut client {
                match timeout_at(deadline(), step(&mut self, connected)).await {
                    Some(Ok(())) => sleep(self.pause.mul_f64(self.rng.f64())).await,
                    failure => (client, referral) = (None, failure.and_then(Result::err).flatten()),
                }
            }
            sleep(self.pause.min(Duration::from_millis(20)).mul_f64(self.rng.f64())).await;
        }
    }
}

impl User<Ledger> {
    async fn produce(&mut self, client: &mut Client) -> Step {
        let (ledger, window) = (self.ledger.clone(), self.fill_window());
        for (_, batch) in &window {
            let request = ledger.topic.produce(-1, [(0, batch.clone())]).with_timeout_ms(400);
            client.send(frame(&request, 13, 0)).await;
        }
        for (values, _) in window {
            let (_, response) = client.receive::<ProduceRequest>(13).await.ok_or(None)?;
            let answer = &response.responses[0].partition_responses[0];
            let (topic, value) = (&*ledger.topic.name, values[0].trim());
            let outcome = answer.error_message.as_deref().map_or(Ok(answer.base_offset), Err);
            tracing::debug!("{} answers {value} in {topic}: {outcome:?}", client.address);
            match error(answer.error_code) {
                None => {}
                Some(OutOfOrderSequenceNumber) if !ledger.holds_promises() => {
                    ledger.writer.take();
                    return Err(None);
                }
                // A deposed leader lacks what its successor has acknowledged.
                Some(code) if code.is_retriable() || code == OutOfOrderSequenceNumber => {
                    return Err(referral(answer.current_leader.leader_id));
                }
                Some(code) => {
                    panic!("{:?} refuses {:?}: {code:?} {answer:?}", ledger.topic, values[0].trim())
                }
            }
            (answer.base_offset as u64..)
                .zip(&values)
                .for_each(|(offset, value)| ledger.witness(offset, value));
            ledger.audit(&values[0]);
            ledger.acknowledged_count.update(|count| count + values.len());
            let mut writer = ledger.writer.borrow_mut();
            writer.unacknowledged.pop_front();
            writer.is_known = true;
        }
        Ok(())
    }

    fn fill_window(&mut self) -> Vec<(Vec<String>, Bytes)> {
        let writer = &mut *self.ledger.writer.borrow_mut();
        if writer.id == 0 {
            writer.id = self.rng.u64(1 << 40..1 << 60);
        }
        let wanted = if writer.is_known { self.rng.usize(1..=IN_FLIGHT) } else { 1 };
        while writer.unacknowledged.len() < wanted {
            let (id, base_sequence) = (writer.id, writer.next_sequence);
            writer.next_sequence += self.rng.i32(1..4);
            // A few are too large for the journal, or worth a checkpoint.
            let width = if self.rng.u8(..200) == 0 { 40_000 } else { 1 };
            let values: Vec<_> = (base_sequence..writer.next_sequence)
                .map(|number| format!("{id:x} {number:<width$}"))
                .collect();
            let builder = match self.ledger.kind {
                Kind::ShortLived => BatchBuilder::default(),
                _ => BatchBuilder::default().sent_by(Producer {
                    id: ProducerId(id),
                    epoch: 0,
                    base_sequence,
                }),
            };
            let batch = batch_from(builder, &values.iter().map(String::as_str).collect::<Vec<_>>());
            writer.unacknowledged.push_back((values, batch));
        }
        writer.unacknowledged.iter().cloned().collect()
    }

    async fn produce_loosely(&mut self, client: &mut Client) -> Step {
        let value = format!("{LOOSE} {:x}", self.rng.u64(..));
        let request = self.ledger.topic.produce(1, [(0, batch(&[&value]))]).with_timeout_ms(400);
        let response = client.try_call(&request, 13).await.ok_or(None)?;
        let answer = &response.responses[0].partition_responses[0];
        if answer.error_code == 0 { Ok(()) } else { Err(referral(answer.current_leader.leader_id)) }
    }

    /// Reads near the end, from whichever replica will serve it.
    async fn consume(&mut self, client: &mut Client) -> Step {
        let end =
            self.ledger.promised.borrow().last_key_value().map_or(0, |(offset, _)| offset + 1);
        let from = end.saturating_sub(self.rng.choice([0, 0, 0, 5]).unwrap());
        let request = self.ledger.topic.fetch(&[(0, from as i64)]).with_max_wait_ms(300);
        let mut response = client.try_call(&request, 18).await.ok_or(None)?;
        let fetched = response.responses.remove(0).partitions.remove(0);
        records(&fetched).iter().for_each(|(offset, value)| self.ledger.witness(*offset, value));
        if fetched.error_code == 0 && self.rng.u8(..20) > 0 { Ok(()) } else { Err(None) }
    }
}

pub fn referral(leader: BrokerId) -> Option<i32> {
    Some(leader.0).filter(|&node| node > 0)
}
