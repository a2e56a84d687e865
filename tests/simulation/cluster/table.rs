//! The clients of a compacted partition, which set and delete its keys and delete its first records
//! through every fault, and what they have been promised.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use ringwater::record::{BatchBuilder, Batches, Producer, ProducerId};
use ringwater::runtime::{Task, spawn};
use ringwater::zab::NodeId;

use super::traffic::{LOOSE, Step, User, referral};
use super::{Cluster, Seen};
use crate::keyed::*;
use crate::wire::client::*;

/// All that is known of the topic's one partition.
pub struct Table {
    pub topic: Topic,
    seen: Arc<Mutex<Seen>>,
    key_count: u32,
    /// By offset. The producer is idempotent, so its sequence numbers count these.
    acknowledged: RefCell<BTreeMap<u64, String>>,
    /// It is sent until it is acknowledged.
    pending: RefCell<Option<Bytes>>,
    /// The highest start that was confirmed, and the highest that was asked for.
    start: Cell<i64>,
    asked_start: Cell<i64>,
}

impl Table {
    pub async fn new(cluster: &Cluster) -> Rc<Self> {
        let mut rng = cluster.world.rng();
        let settings = [
            ("cleanup.policy", "compact,delete"),
            ("segment.ms", rng.choice(["30", "1000"]).unwrap()),
            ("max.compaction.lag.ms", "150"),
            ("delete.retention.ms", rng.choice(["0", "100"]).unwrap()),
        ];
        let request = new_topic(&fresh_name(), 1, &settings);
        let created = cluster.client(1).await.try_create(request).await.unwrap();
        assert_eq!(error(created.error_code), None);
        Rc::new(Self {
            topic: Topic { name: created.name, id: created.topic_id },
            seen: cluster.seen.clone(),
            key_count: rng.choice([8, 30]).unwrap(),
            acknowledged: RefCell::default(),
            pending: RefCell::default(),
            start: Cell::default(),
            asked_start: Cell::default(),
        })
    }

    pub fn start_client(self: &Rc<Self>, cluster: &Cluster, pause: Duration) -> Task<()> {
        tracing::info!("{} is the compacted topic", *self.topic.name);
        spawn(User::new(self, cluster, pause).keep(User::do_anything))
    }

    /// Call it once the clients have stopped and every replica is in sync.
    pub async fn verify(self: &Rc<Self>, cluster: &Cluster) {
        let (topic, before) = (&self.topic, self.end());
        let changing =
            spawn(User::new(self, cluster, Duration::from_millis(10)).keep(User::change));
        let has_settled = || self.end() > before && self.pending.borrow().is_none();
        cluster.until(&format!("{topic:?} takes writes"), has_settled).await;
        drop(changing);

        // Those writes bring on a pass, which finds any damage.
        let is_whole = |NodeId(node): &NodeId| {
            let bytes = cluster.stored_bytes(*node, topic, 0);
            Batches::new(&bytes).all(|it| it.is_ok_and(|(header, it)| header.verify(it).is_ok()))
                && end_of(&bytes) >= Some(self.end())
        };
        let replicas = || cluster.state(topic, 0).replicas;
        cluster.until(&format!("{topic:?} is whole"), || replicas().iter().all(is_whole)).await;
        for NodeId(node) in replicas() {
            self.check(node, &changes_in(&cluster.stored_bytes(node, topic, 0)));
        }
        cluster.until_all_in_sync().await;
        for NodeId(node) in replicas() {
            let mut user = User::new(self, cluster, Duration::ZERO);
            _ = user.check_start(&mut cluster.client(node).await).await;
        }
    }

    /// Each key's last record on a replica must be the last acknowledged, or a later loose one.
    fn check(&self, node: u32, stored: &[Change]) {
        let acknowledged = self.acknowledged.borrow();
        let context = format!("on node {node}, {:?} has {}", self.topic, listed(stored));
        for (offset, change) in stored.iter().filter(|(_, change)| !change.ends_with(LOOSE)) {
            assert_eq!(acknowledged.get(offset), Some(change), "{context}");
        }
        let held: BTreeMap<_, _> = stored.iter().map(|(at, it)| (key_of(it), at)).collect();
        let last: BTreeMap<_, _> = acknowledged.iter().map(|it| (key_of(it.1), it)).collect();
        for (key, (offset, change)) in last {
            let is_deleted =
                value_of(change).is_none() || (*offset as i64) < self.asked_start.get();
            match held.get(key) {
                Some(&at) => assert!(at >= offset, "{offset}:{change} is undone: {context}"),
                None => assert!(is_deleted, "{offset}:{change} is lost: {context}"),
            }
        }
    }

    fn end(&self) -> u64 {
        self.acknowledged.borrow().last_key_value().map_or(0, |(offset, _)| offset + 1)
    }
}

impl User<Table> {
    async fn do_anything(&mut self, client: &mut Client) -> Step {
        match self.rng.u8(..20) {
            0 => self.delete_records(client).await,
            1..3 => self.check_start(client).await,
            3..6 => self.change_loosely(client).await,
            _ => self.change(client).await,
        }
    }

    async fn change(&mut self, client: &mut Client) -> Step {
        let table = self.ledger.clone();
        let batch = table.pending.borrow_mut().get_or_insert_with(|| self.next_batch()).clone();
        let base_offset = self.send(client, -1, batch.clone()).await?;
        let changes = changes_in(&batch).into_iter().map(|(at, it)| (base_offset + at, it));
        table.acknowledged.borrow_mut().extend(changes);
        table.pending.take();
        Ok(())
    }

    fn next_batch(&mut self) -> Bytes {
        let base_sequence = self.ledger.acknowledged.borrow().len() as i32;
        let changes = (base_sequence..base_sequence + self.rng.i32(1..4)).map(|number| {
            let key = self.rng.u32(..self.ledger.key_count);
            if self.rng.u8(..3) == 0 { format!("k{key}") } else { format!("k{key}={number}") }
        });
        let producer = Producer { id: ProducerId(1 << 61), epoch: 0, base_sequence };
        let builder = BatchBuilder::default().sent_by(producer);
        keyed_from(builder, &Vec::from_iter(changes).join(" ")).into_bytes()
    }

    /// It may be lost, and must then have replaced nothing.
    async fn change_loosely(&mut self, client: &mut Client) -> Step {
        let change = format!("k{}={LOOSE}", self.rng.u32(..self.ledger.key_count));
        self.send(client, 1, keyed(&change).into_bytes()).await.map(drop)
    }

    async fn send(&self, client: &mut Client, acks: i16, batch: Bytes) -> Step<u64> {
        let request = self.ledger.topic.produce(acks, [(0, batch)]).with_timeout_ms(400);
        let response = client.try_call(&request, 13).await.ok_or(None)?;
        let answer = &response.responses[0].partition_responses[0];
        match error(answer.error_code) {
            None => Ok(answer.base_offset as u64),
            // A deposed leader lacks what its successor has acknowledged.
            Some(code) if code.is_retriable() || code == OutOfOrderSequenceNumber => {
                Err(referral(answer.current_leader.leader_id))
            }
            Some(code) => panic!("{:?} refuses a batch: {code:?}", self.ledger.topic),
        }
    }

    /// Mostly a few, so that old keys are left to be revived. The last acknowledged one stays.
    async fn delete_records(&mut self, client: &mut Client) -> Step {
        let (table, most) = (&self.ledger, self.rng.choice([3, 3, 3, 100]).unwrap());
        let start = (table.start.get() + self.rng.i64(1..=most)).min(table.end().max(1) as i64 - 1);
        table.asked_start.update(|earlier| earlier.max(start));
        let request = table.topic.deletion(&[(0, start)]).with_timeout_ms(400);
        let confirmed = client.try_delete(&request).await.and_then(Result::ok).ok_or(None)?;
        assert!((start..=table.asked_start.get()).contains(&confirmed), "{confirmed} for {start}");
        table.start.update(|earlier| earlier.max(confirmed));
        Ok(())
    }

    /// No member of the ISR may start below what was confirmed.
    async fn check_start(&mut self, client: &mut Client) -> Step {
        let table = &self.ledger;
        let state = table.seen.lock().unwrap().state(&table.topic, 0);
        let is_in_sync =
            state.in_sync.iter().any(|node| self.addresses[node.0 as usize - 1] == client.address);
        let request = table.topic.fetch(&[(0, table.end() as i64)]);
        let response = client.try_call(&request, 18).await.ok_or(None)?;
        let fetched = &response.responses[0].partitions[0];
        if fetched.error_code == 0 && is_in_sync {
            let (found, confirmed) = (fetched.log_start_offset, table.start.get());
            assert!(found >= confirmed, "{} starts at {found}, not {confirmed}", client.address);
        }
        Ok(())
    }
}
