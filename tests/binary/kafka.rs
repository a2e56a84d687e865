//! librdkafka, as the stories use it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn config(address: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", address)
        .set("reconnect.backoff.ms", "10")
        .set("reconnect.backoff.max.ms", "50");
    settings.iter().for_each(|&(name, value)| _ = config.set(name, value));
    config
}

pub type Admin = AdminClient<DefaultClientContext>;

pub fn admin(address: &str) -> Admin {
    config(address, &[]).create().unwrap()
}

/// With the default number of replicas, which is three in a cluster.
pub fn create_topic(address: &str, name: &str, partitions: i32, settings: &[(&str, &str)]) {
    try_create_topic(&admin(address), name, partitions, settings, PATIENCE).unwrap();
}

pub fn try_create_topic(
    admin: &Admin,
    name: &str,
    partitions: i32,
    settings: &[(&str, &str)],
    timeout: Duration,
) -> Result<(), String> {
    let topic = NewTopic {
        config: settings.to_vec(),
        ..NewTopic::new(name, partitions, TopicReplication::Fixed(-1))
    };
    let mut creating = Box::pin(
        admin.create_topics([&topic], &AdminOptions::new().request_timeout(Some(timeout))),
    );
    let outcomes = wait_for("the topic", || creating.as_mut().now_or_never());
    outcomes
        .map_err(|error| error.to_string())?
        .remove(0)
        .map(drop)
        .map_err(|(_, code)| code.to_string())
}

type Place = Result<(i32, i64), String>;

/// Collects the partition and offset of each delivery, by the number that it was sent with.
#[derive(Default)]
pub struct Deliveries(pub Mutex<Vec<(usize, Place)>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let place = result
            .as_ref()
            .map(|message| (message.partition(), message.offset()))
            .map_err(|(error, _)| error.to_string());
        self.0.lock().unwrap().push((number, place));
    }
}

pub fn producer(address: &str, settings: &[(&str, &str)]) -> ThreadedProducer<Deliveries> {
    config(address, settings).create_with_context(Deliveries::default()).unwrap()
}

pub fn consumer(address: &str) -> BaseConsumer {
    let settings = [
        ("group.id", "unused"),
        ("enable.auto.commit", "false"),
        ("check.crcs", "true"),
        ("fetch.wait.max.ms", "10"),
        ("fetch.queue.backoff.ms", "1"),
    ];
    config(address, &settings).create().unwrap()
}

/// Everything in each of a topic's partitions.
pub fn read_all(address: &str, topic: &str, partitions: i32) -> Vec<Vec<OwnedMessage>> {
    let (consumer, mut assignment, mut left) = (consumer(address), TopicPartitionList::new(), 0);
    for partition in 0..partitions {
        assignment.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
        left += consumer.fetch_watermarks(topic, partition, PATIENCE).unwrap().1;
    }
    consumer.assign(&assignment).unwrap();
    let mut messages = vec![Vec::new(); partitions as usize];
    for _ in 0..left {
        let message = consumer.poll(PATIENCE).expect("a record is missing").unwrap().detach();
        let partition = &mut messages[message.partition() as usize];
        assert_eq!(message.offset(), partition.len() as i64);
        partition.push(message);
    }
    messages
}

pub struct Placement {
    pub leader: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

/// Waits until the node at `address` shows `topic` with partitions that all pass `check`.
pub fn wait_for_partitions(
    what: &str,
    address: &str,
    topic: &str,
    check: impl Fn(&Placement) -> bool,
) -> Vec<Placement> {
    wait_for(what, || {
        // A client that has had one answer may put its next question to any node.
        let client: BaseConsumer = config(address, &[]).create().unwrap();
        let metadata = client.fetch_metadata(Some(topic), Duration::from_secs(2)).ok()?;
        let partitions = metadata.topics()[0].partitions().iter().map(|it| Placement {
            leader: it.leader(),
            replicas: it.replicas().to_vec(),
            in_sync: it.isr().to_vec(),
        });
        Some(Vec::from_iter(partitions)).filter(|all| !all.is_empty() && all.iter().all(&check))
    })
}
