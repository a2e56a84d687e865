//! Looking at a cluster's partitions: in the metadata, through their leaders, and on the disks.

use std::path::PathBuf;
use std::time::Duration;

use ringwater::record::{Batches, Decompressor};
use ringwater::replication::PartitionState;
use ringwater::runtime::sim::Machine;
use ringwater::runtime::{now, sleep};
use ringwater::storage::{Id, PartitionKey, TopicId};

use super::{Cluster, PATIENCE, Seen};
use crate::wire::client::*;

impl Cluster {
    pub fn state(&self, topic: &Topic, partition: i32) -> PartitionState {
        self.seen().state(topic, partition)
    }

    /// Waits until every partition has a leader that is staying, and all its replicas in sync.
    pub async fn until_all_in_sync(&self) {
        let is_settled = |state: &PartitionState| {
            state.in_sync.len() == state.replicas.len()
                && state.moving.is_none()
                && state.heir.is_none()
        };
        let start = now();
        loop {
            let image = self.seen().witness.state().clone();
            let Some(unsettled) = image.partitions().find(|(_, it)| !is_settled(it)) else {
                return;
            };
            assert!(
                now() - start < PATIENCE,
                "{} is stuck: {unsettled:?}",
                image.topics[&unsettled.0.topic].name
            );
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// What the leader has from `offset` on, once it has anything there.
    pub async fn read(&self, topic: &Topic, partition: i32, offset: i64) -> Vec<(u64, String)> {
        let (request, start) = (topic.fetch(&[(partition, offset)]).with_max_wait_ms(1000), now());
        loop {
            let state = self.state(topic, partition);
            let mut client = self.client(state.leader.expect("there is a leader").0).await;
            let fetched = client.fetch(&request).await.remove(0);
            if !records(&fetched).is_empty() {
                return records(&fetched).into_iter().filter(|it| it.0 >= offset as u64).collect();
            }
            assert!(
                now() - start < PATIENCE,
                "{topic:?} lacks offset {offset}: {fetched:?}, {state:?}"
            );
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn segments(&self, node: u32, topic: &Topic, partition: i32) -> Vec<PathBuf> {
        segments(self.machine(node), topic, partition)
    }

    pub fn stored_bytes(&self, node: u32, topic: &Topic, partition: i32) -> Vec<u8> {
        stored_bytes(self.machine(node), topic, partition)
    }

    /// The offset and value of each record in a replica's files.
    pub fn stored(&self, node: u32, topic: &Topic, partition: i32) -> Vec<(u64, String)> {
        let (bytes, mut decompressor) =
            (self.stored_bytes(node, topic, partition), Decompressor::default());
        let mut stored = Vec::new();
        for (_, batch) in Batches::new(&bytes).map(Result::unwrap) {
            for record in decompressor.records(batch, 1 << 30).unwrap().map(Result::unwrap) {
                stored
                    .push((record.offset.0, String::from_utf8_lossy(record.value.unwrap()).into()));
            }
        }
        stored
    }
}

impl Seen {
    /// As it is committed.
    pub fn state(&self, topic: &Topic, partition: i32) -> PartitionState {
        let key = PartitionKey { topic: TopicId(Id(topic.id)), index: partition as u32 };
        self.witness.state().partition(key).expect("the partition exists").clone()
    }
}

/// A replica's segments, oldest first.
fn segments(machine: &Machine, topic: &Topic, partition: i32) -> Vec<PathBuf> {
    let directory = PathBuf::from(format!("data/{}-{partition}", *topic.name));
    let entries = machine.disk().list(&directory).unwrap_or_default();
    entries
        .iter()
        .filter(|it| it.name.ends_with(".log"))
        .map(|it| directory.join(&it.name))
        .collect()
}

/// All the bytes of a replica's segments, synced or not.
pub fn stored_bytes(machine: &Machine, topic: &Topic, partition: i32) -> Vec<u8> {
    let (disk, segments) = (machine.disk(), segments(machine, topic, partition));
    segments
        .iter()
        .filter_map(|path| disk.read(path, 1 << 30).unwrap())
        .collect::<Vec<_>>()
        .concat()
}
