//! Clients that keep every node busy, and remember what they were promised.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};
use ringwater::runtime::{self, Task, sleep, spawn, timeout_at};
use uuid::Uuid;

use super::Cluster;
use crate::wire::client::*;

const TIMEOUT_MS: i32 = 1000;

#[derive(Default)]
pub struct Promises {
    /// Created, and nobody has tried to delete them.
    topics: BTreeMap<Uuid, Topic>,
    deleted: BTreeSet<Uuid>,
    producer_ids: BTreeSet<u64>,
    /// By topic, partition and offset, with the node that has the only replica, if one has.
    records: BTreeMap<(Uuid, i32, i64), (String, Option<u32>)>,
}

pub struct Load {
    promises: Rc<RefCell<Promises>>,
    clients: Vec<Task<()>>,
}

struct Worker {
    node: u32,
    client: Client,
    promises: Rc<RefCell<Promises>>,
}

impl Load {
    pub fn new() -> Self {
        Self { promises: Rc::default(), clients: Vec::new() }
    }

    /// Each client waits for up to `pause` between its requests.
    pub fn start(&mut self, cluster: &Cluster, pause: Duration) {
        let work = |node| {
            let (address, promises) = (cluster.address(node), self.promises.clone());
            spawn(keep_working(node, address, promises, cluster.world.rng(), pause))
        };
        self.clients = cluster.nodes().map(work).collect();
    }

    pub fn stop(&mut self) {
        self.clients.clear();
    }

    /// With one replica, a wiped disk takes its records with it.
    pub fn forget_records_on(&self, node: u32) {
        self.promises.borrow_mut().records.retain(|_, (_, holder)| *holder != Some(node));
    }

    /// Call it once the load has stopped and the cluster has settled.
    pub async fn verify(&self, cluster: &Cluster) {
        let promises = self.promises.take();
        for node in cluster.nodes() {
            // This shows progress, and brings the node's metadata up to date.
            let mut client = cluster.client(node).await;
            let created = client.try_create(new_topic(&fresh_name(), 1, &[])).await.unwrap();
            assert_eq!(error(created.error_code), None);
            let listed: BTreeSet<_> =
                cluster.metadata(node).await.topics.iter().map(|topic| topic.topic_id).collect();
            assert!(
                promises.topics.keys().all(|id| listed.contains(id)),
                "a confirmed topic is gone"
            );
            assert!(promises.deleted.is_disjoint(&listed), "a deleted topic is back");
        }
        for (&(id, partition, offset), (value, _)) in &promises.records {
            let Some(topic) = promises.topics.get(&id) else { continue };
            let fetched = cluster.read(topic, partition, offset).await;
            assert_eq!(fetched.first(), Some(&(offset as u64, value.clone())), "in {topic:?}");
        }
        self.promises.replace(promises);
    }
}

async fn keep_working(
    node: u32,
    address: SocketAddr,
    promises: Rc<RefCell<Promises>>,
    mut rng: fastrand::Rng,
    pause: Duration,
) {
    loop {
        sleep(Duration::from_millis(5)).await;
        let Some(client) = Client::try_connect(address).await else { continue };
        let mut worker = Worker { node, client, promises: promises.clone() };
        let deadline = || runtime::now() + Duration::from_millis(2 * TIMEOUT_MS as u64);
        while timeout_at(deadline(), worker.work(&mut rng)).await.flatten().is_some() {
            sleep(pause.mul_f64(rng.f64())).await;
        }
    }
}

impl Worker {
    /// `None` if the connection is lost.
    async fn work(&mut self, rng: &mut fastrand::Rng) -> Option<()> {
        let (count, topic) = {
            let topics = &self.promises.borrow().topics;
            (topics.len(), rng.choice(topics.values()).cloned())
        };
        match (rng.u8(..10), topic) {
            (0, _) => self.take_producer_id().await,
            (1..4, Some(topic)) => self.produce(&topic).await,
            (_, Some(topic)) if count > rng.usize(5..20) => self.delete(&topic).await,
            _ => self.create(rng.i32(1..4)).await,
        }
    }

    async fn create(&mut self, partitions: i32) -> Option<()> {
        let request = CreateTopicsRequest::default()
            .with_topics(vec![new_topic(&fresh_name(), partitions, &[])])
            .with_timeout_ms(TIMEOUT_MS);
        let created = self.client.try_call(&request, 7).await?.topics.remove(0);
        match error(created.error_code) {
            Some(RequestTimedOut) => return Some(()),
            Some(InvalidReplicationFactor) if created.error_message?.contains("fenced") => {
                return Some(());
            }
            other => assert_eq!(other, None),
        }
        let topic = Topic { name: created.name, id: created.topic_id };
        let partitions_seen = self.partitions(&topic).await;
        self.promises.borrow_mut().topics.insert(topic.id, topic);
        assert_eq!(
            partitions_seen?.len(),
            partitions as usize,
            "a client does not see its own topic"
        );
        Some(())
    }

    async fn delete(&mut self, topic: &Topic) -> Option<()> {
        self.promises.borrow_mut().topics.remove(&topic.id);
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_topic_id(topic.id)])
            .with_timeout_ms(TIMEOUT_MS);
        match error(self.client.try_call(&request, 6).await?.responses[0].error_code) {
            Some(RequestTimedOut) => return Some(()),
            other => assert_eq!(other, None),
        }
        self.promises.borrow_mut().deleted.insert(topic.id);
        assert!(self.partitions(topic).await?.is_empty(), "a client still sees what it deleted");
        Some(())
    }

    async fn take_producer_id(&mut self) -> Option<()> {
        let id = self.client.try_producer_id().await?;
        assert!(self.promises.borrow_mut().producer_ids.insert(id), "producer id {id} came twice");
        Some(())
    }

    async fn produce(&mut self, topic: &Topic) -> Option<()> {
        let partitions = self.partitions(topic).await?;
        let Some(led) = partitions.iter().find(|it| it.leader_id == self.node as i32) else {
            return Some(());
        };
        let (index, value) = (led.partition_index, fresh_name());
        let response =
            self.client.try_call(&topic.produce(-1, [(index, batch(&[&value]))]), 13).await?;
        let answer = &response.responses[0].partition_responses[0];
        if answer.error_code == 0 {
            tracing::info!(
                "node {} has acknowledged {value} in {}-{index}",
                self.node,
                *topic.name
            );
            let (place, holder) = (
                (topic.id, index, answer.base_offset),
                (led.replica_nodes.len() == 1).then_some(self.node),
            );
            assert_eq!(self.promises.borrow_mut().records.insert(place, (value, holder)), None);
        }
        Some(())
    }

    async fn partitions(&mut self, topic: &Topic) -> Option<Vec<MetadataResponsePartition>> {
        let wanted = MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
        let request = MetadataRequest::default().with_topics(Some(vec![wanted]));
        Some(self.client.try_call(&request, 13).await?.topics.remove(0).partitions)
    }
}
