//! Stories of replication. Nodes 1 to 3 are bare voters and the replicas are on observers, so every
//! replica can fail while the quorum lives.

mod admin;
mod clients;
mod decisions;
mod recovery;
mod removal;
mod safety;
mod settings;
mod transactions;

use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use ringwater::replication::PartitionState;
use ringwater::runtime::sim::{self, Machine, World};
use ringwater::runtime::{Task, now, sleep, spawn};
use ringwater::zab::NodeId;

use super::Cluster;
use crate::wire::client::*;

const A: u32 = 4;
const B: u32 = 5;
const C: u32 = 6;
const D: u32 = 7;

const ALL: i16 = -1;
const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

/// Long enough for every node that is in touch to hear of a commit.
const MOMENT: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);
const FOR_EVER: Duration = Duration::from_secs(1_000_000);

type Settings<'a> = &'a [(&'a str, &'a str)];

/// Silent nodes are soon fenced, and leaders stay where a story has put them.
const QUICK: Settings = &[
    ("controller.quorum.fetch.timeout.ms", "200"),
    ("broker.session.timeout.ms", "100"),
    ("auto.leader.rebalance.enable", "false"),
    ("log.initial.task.delay.ms", "100"),
    ("log.retention.check.interval.ms", "100"),
];
const SHORT_LAG: Settings = &[("replica.lag.time.max.ms", "200")];
/// Each holds one batch of [`Stage::write_bulk`]'s 600 kB.
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

/// A cluster, and the topic whose partition 0 the story is about.
struct Stage {
    cluster: Cluster,
    topic: Topic,
}

impl Stage {
    async fn new(world: &World, replicas: &[u32]) -> Self {
        Self::with(world, replicas, &[], &[]).await
    }

    async fn with(
        world: &World,
        replicas: &[u32],
        node: Settings<'_>,
        topic: Settings<'_>,
    ) -> Self {
        Self::on(Cluster::plan(world, 3, 4, &[QUICK, node].concat()), replicas, topic).await
    }

    async fn on(cluster: Cluster, replicas: &[u32], settings: Settings<'_>) -> Self {
        cluster.settle().await;
        let topic = create_orders(&cluster, replicas, settings).await;
        Self { cluster, topic }
    }

    fn partition(&self) -> PartitionState {
        self.state(&self.topic, 0)
    }

    fn led_by(&self) -> Option<u32> {
        self.partition().leader.map(|node| node.0)
    }

    fn in_sync(&self) -> Vec<u32> {
        sorted(&self.partition().in_sync)
    }

    async fn until_led_by(&self, node: u32) {
        self.until(&format!("{node} leads"), || self.led_by() == Some(node)).await;
        sleep(MOMENT).await;
    }

    async fn until_in_sync(&self, nodes: &[u32]) {
        self.until(&format!("the ISR is {nodes:?}"), || self.in_sync() == nodes).await;
        sleep(MOMENT).await;
    }

    /// Returns once the others know.
    async fn kill(&self, node: u32) {
        self.end(node, Machine::kill).await;
        let is_live = || self.seen().witness.state().is_live(NodeId(node));
        self.until("it is fenced", || !is_live()).await;
        sleep(MOMENT).await;
    }

    async fn stop(&self, node: u32) {
        self.tell_to_stop(node);
        self.end(node, |_| ()).await;
    }

    /// Both still reach the quorum.
    fn separate(&self, one: u32, other: u32) {
        super::isolate(self.machine(one), std::slice::from_ref(self.machine(other)));
    }

    /// The task ends with the answer, or with `None` if the node hangs up.
    fn begin(&self, node: u32, acks: i16, batch: Bytes) -> Task<Option<PartitionProduceResponse>> {
        let (address, request) = (self.address(node), self.topic.produce(acks, [(0, batch)]));
        spawn(async move {
            let mut response = Client::connect(address).await.try_call(&request, 13).await?;
            response.responses.remove(0).partition_responses.pop()
        })
    }

    async fn send(&self, node: u32, acks: i16, batch: Bytes) -> Result<i64, ResponseError> {
        outcome(self.begin(node, acks, batch).await)
    }

    /// To the leader, which must take it.
    async fn write(&self, acks: i16, value: &str) {
        self.send(self.led_by().unwrap(), acks, batch(&[value])).await.unwrap();
    }

    async fn write_bulk(&self, acks: i16, count: usize, size_bytes: usize) {
        for _ in 0..count {
            self.write(acks, &"x".repeat(size_bytes)).await;
        }
    }

    async fn fetch(&self, node: u32, offset: i64) -> PartitionData {
        self.client(node).await.fetch(&self.topic.fetch(&[(0, offset)])).await.remove(0)
    }

    /// What a consumer gets from `node` at the moment.
    async fn shown_by(&self, node: u32) -> Vec<String> {
        let fetched = self.fetch(node, 0).await;
        assert_eq!(error(fetched.error_code), None);
        records(&fetched).into_iter().map(|(_, value)| value).collect()
    }

    fn held_by(&self, node: u32) -> Vec<String> {
        self.stored(node, &self.topic, 0).into_iter().map(|(_, value)| value).collect()
    }

    fn bytes_on(&self, node: u32) -> Vec<u8> {
        self.stored_bytes(node, &self.topic, 0)
    }

    /// Ends every fault, and waits until all the replicas are back and in sync.
    async fn recover(&self) {
        self.world.heal_network();
        self.nodes().for_each(|node| self.machine(node).mend());
        self.settle().await;
        self.until_all_in_sync().await;
        sleep(SECOND / 2).await;
    }

    /// Recovers, and checks that consumers and all the replicas have just these values.
    async fn ends_with(&self, values: &[&str]) {
        self.recover().await;
        assert_eq!(self.shown_by(self.led_by().unwrap()).await, values);
        for NodeId(node) in self.partition().replicas {
            assert_eq!(self.held_by(node), values, "on node {node}");
        }
    }

    async fn elect(&self, election: i8, partition: i32) -> Option<ResponseError> {
        let wanted = TopicPartitions::default()
            .with_topic(self.topic.name.clone())
            .with_partitions(vec![partition]);
        let request = ElectLeadersRequest::default()
            .with_election_type(election)
            .with_topic_partitions(Some(vec![wanted]));
        let response = self.client(1).await.call(&request, 2).await;
        sleep(MOMENT).await;
        error(response.replica_election_results[0].partition_result[0].error_code)
    }
}

impl Deref for Stage {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

async fn create_orders(cluster: &Cluster, replicas: &[u32], settings: Settings<'_>) -> Topic {
    create_placed(cluster, "orders", replicas, settings).await
}

async fn create_placed(
    cluster: &Cluster,
    name: &str,
    replicas: &[u32],
    settings: Settings<'_>,
) -> Topic {
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(broker_ids(replicas));
    let request = new_topic(name, -1, settings).with_assignments(vec![assignment]);
    let created = cluster.client(1).await.try_create(request).await.unwrap();
    assert_eq!(error(created.error_code), None, "{:?}", created.error_message);
    sleep(SECOND / 4).await;
    Topic { name: created.name, id: created.topic_id }
}

/// The base offset, or the refusal.
fn outcome(answer: Option<PartitionProduceResponse>) -> Result<i64, ResponseError> {
    let answer = answer.expect("the node answers");
    error(answer.error_code).map_or(Ok(answer.base_offset), Err)
}

fn broker_ids(nodes: &[u32]) -> Vec<BrokerId> {
    nodes.iter().map(|&node| BrokerId(node as i32)).collect()
}

fn sorted(nodes: &[NodeId]) -> Vec<u32> {
    let mut numbers: Vec<_> = nodes.iter().map(|node| node.0).collect();
    numbers.sort();
    numbers
}
