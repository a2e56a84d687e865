//! A producer that keeps writing numbered records to a topic, and the audit of what came of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message};

use crate::kafka::*;
use crate::site::Site;

pub const PARTITIONS: usize = 8;
const NUMBER_BYTES: usize = 10;
const SMALL_BYTES: usize = 100;
const MAX_UNANSWERED: usize = 2000;

/// One record in so many is large. It is odd, so that every partition gets its turn.
const LARGE_EVERY: usize = 251;

pub struct Load {
    topic: &'static str,
    is_idempotent: bool,
    producer: Arc<ThreadedProducer<Deliveries>>,
    /// It ends when it is the last to hold the count.
    sender: JoinHandle<usize>,
    sent: Arc<AtomicUsize>,
}

impl Load {
    pub fn idempotent(site: &Site, topic: &'static str, largest_bytes: usize) -> Self {
        // The timeout is how soon it gives up on a frozen node.
        let settings = [("enable.idempotence", "true"), ("socket.timeout.ms", "2000")];
        Self::start(site, topic, true, producer(&site.bootstrap(), &settings), largest_bytes)
    }

    pub fn with_default_settings(site: &Site, topic: &'static str) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", site.bootstrap());
        let producer = config.create_with_context(Deliveries::default()).unwrap();
        Self::start(site, topic, false, producer, SMALL_BYTES)
    }

    fn start(
        site: &Site,
        topic: &'static str,
        is_idempotent: bool,
        producer: ThreadedProducer<Deliveries>,
        largest_bytes: usize,
    ) -> Self {
        create_topic(&site.bootstrap(), topic, PARTITIONS as i32, &[("segment.bytes", "1048576")]);
        let (producer, sent) = (Arc::new(producer), Arc::new(AtomicUsize::new(0)));
        let (ours, count) = (producer.clone(), sent.clone());
        let sender = std::thread::spawn(move || {
            while Arc::strong_count(&count) > 1 {
                std::thread::sleep(Duration::from_millis(4));
                let next = count.load(Ordering::Relaxed);
                if next - ours.context().0.lock().unwrap().len() > MAX_UNANSWERED {
                    continue;
                }
                for number in next..next + PARTITIONS {
                    let size = if number % LARGE_EVERY == 0 { largest_bytes } else { SMALL_BYTES };
                    let value = format!("{number:0NUMBER_BYTES$}").repeat(size / NUMBER_BYTES);
                    let record = BaseRecord::<(), _, _>::with_opaque_to(topic, number);
                    let record = record.partition((number % PARTITIONS) as i32).payload(&value);
                    ours.send(record).map_err(|(error, _)| error).unwrap();
                    count.fetch_add(1, Ordering::Relaxed);
                }
            }
            count.load(Ordering::Relaxed)
        });
        let load = Self { topic, is_idempotent, producer, sender, sent };
        load.await_progress();
        load
    }

    /// Waits until every partition has answered for records that are yet to be sent.
    pub fn await_progress(&self) {
        let mark = self.sent.load(Ordering::Relaxed) + 500;
        wait_for("deliveries to every partition", || {
            let deliveries = self.producer.context().0.lock().unwrap();
            let later = deliveries.iter().filter(|(number, _)| *number >= mark);
            let answered = later.fold(0, |set, (number, _)| set | 1 << (number % PARTITIONS));
            (answered == (1 << PARTITIONS) - 1).then_some(())
        });
    }

    /// No send has failed, and each record is where it was said to be. An idempotent producer's are
    /// there once, and in order.
    pub fn finish_and_audit(self, address: &str) {
        self.await_progress();
        drop(self.sent);
        let sent = self.sender.join().unwrap();
        self.producer.flush(PATIENCE).unwrap();
        let number = |message: &rdkafka::message::OwnedMessage| -> usize {
            message.payload_view::<str>().unwrap().unwrap()[..NUMBER_BYTES].parse().unwrap()
        };
        let stored: Vec<Vec<_>> = read_all(address, self.topic, PARTITIONS as i32)
            .iter()
            .map(|messages| messages.iter().map(number).collect())
            .collect();

        let deliveries = self.producer.context().0.lock().unwrap();
        assert_eq!(deliveries.len(), sent);
        for (number, place) in deliveries.iter() {
            let (partition, offset) = place.clone().expect("no send fails");
            let found = stored[partition as usize].get(offset as usize);
            assert_eq!(found, Some(number), "at offset {offset} of partition {partition}");
        }
        for (partition, numbers) in stored.into_iter().enumerate().filter(|_| self.is_idempotent) {
            let is_exact = numbers.into_iter().eq((partition..sent).step_by(PARTITIONS));
            assert!(is_exact, "partition {partition} has records doubled or out of order");
        }
    }
}

/// Each partition of `topic` is on three of `nodes`, in segment files with the same names and bytes.
pub fn assert_replicas_are_identical(site: &Site, topic: &str, nodes: &[u16]) {
    for partition in (0..PARTITIONS).map(|index| format!("{topic}-{index}")) {
        let directories = nodes.iter().map(|&node| site.data_dir(node).join(&partition));
        let replicas: Vec<_> = directories.filter(|it| it.exists()).map(segments).collect();
        let sizes = replicas.iter().map(|it| it.iter().map(|(name, bytes)| (name, bytes.len())));
        let sizes: Vec<Vec<_>> = sizes.map(Iterator::collect).collect();
        assert!(
            replicas.len() == 3 && replicas.iter().all(|it| !it.is_empty() && *it == replicas[0]),
            "the replicas of {partition} differ: {sizes:?}"
        );
    }
}

fn segments(directory: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
    let files = std::fs::read_dir(directory).unwrap().map(Result::unwrap);
    let named = files.map(|file| (file.file_name().into_string().unwrap(), file.path()));
    let logs = named.filter(|(name, _)| name.ends_with(".log"));
    logs.map(|(name, path)| (name, std::fs::read(path).unwrap())).collect()
}
