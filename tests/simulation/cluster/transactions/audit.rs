//! What must hold of the bank once every fault has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::fetch_response::PartitionData;
use ringwater::record::{Batches, LeaderEpoch, Marker};
use ringwater::runtime::{now, sleep};
use ringwater::zab::NodeId;

use super::clerks::Job;
use super::{ACCOUNTS, Bank, Fate, Sightings, TELLERS};
use crate::cluster::{Cluster, PATIENCE};
use crate::keyed::*;
use crate::transactional::committed_in;
use crate::wire::client::*;

impl Bank {
    /// Call it once the clients have stopped and every replica is in sync.
    pub async fn verify(&self, cluster: &Cluster) {
        let books = &self.books;
        // Before any new transaction could cover up one that hangs.
        self.until_all_is_stable(cluster).await;
        let (tellers, before) =
            (self.employ(cluster, (0..TELLERS).map(Job::Teller)), self.committed_count());
        cluster.until("transfers are committed", || self.committed_count() > before + 2).await;
        drop(tellers);
        self.until_all_is_stable(cluster).await;

        books.copied.take();
        let copiers = self.employ(cluster, (0..ACCOUNTS).map(Job::Copier));
        let mut entries = Vec::new();
        for account in 0..ACCOUNTS {
            let (end, committed) = cluster.read_committed(&books.entries, account).await;
            self.check_sightings(cluster, account, &committed);
            cluster
                .until("all is copied", || books.copied.borrow().get(&account) >= Some(&end))
                .await;
            let expected: Vec<_> =
                committed.iter().map(|(offset, entry)| format!("{offset}={entry}")).collect();
            let (_, copies) = cluster.read_committed(&books.copies, account).await;
            assert_eq!(
                Vec::from_iter(copies.into_iter().map(|it| it.1)),
                expected,
                "the copies of account {account}"
            );
            entries.extend(committed);
        }
        drop(copiers);
        let latest = self.check_transfers(&entries);
        cluster
            .for_each_replica(&books.latest, 0, |node, found| {
                assert_eq!(table(&found), table(&latest), "on node {node}")
            })
            .await;
    }

    async fn until_all_is_stable(&self, cluster: &Cluster) {
        for topic in self.topics() {
            let count =
                cluster.seen().witness.state().topic_named(&topic.name).unwrap().partitions.len();
            for partition in 0..count as i32 {
                cluster.stable_end(topic, partition).await;
            }
        }
    }

    /// Each is there whole or not at all. Returns the latest records of those that are.
    fn check_transfers(&self, entries: &[Change]) -> Vec<Change> {
        let mut amounts = BTreeMap::<usize, Vec<i64>>::new();
        for (_, entry) in entries {
            amounts
                .entry(key_of(entry).parse().unwrap())
                .or_default()
                .push(value_of(entry).unwrap().parse().unwrap());
        }
        let mut latest = Vec::new();
        for (number, transfer) in self.books.transfers.borrow().iter().enumerate() {
            let Some(amounts) = amounts.get(&number) else {
                assert_ne!(transfer.fate, Fate::Committed, "transfer {number} is lost");
                continue;
            };
            assert_ne!(
                transfer.fate,
                Fate::NotCommitted,
                "transfer {number} is read, and was never committed"
            );
            assert_eq!(
                (amounts.len(), amounts.iter().sum()),
                (transfer.entry_count, 0),
                "transfer {number} is torn"
            );
            latest.extend(transfer.latest.clone());
        }
        latest.sort();
        latest
    }

    /// A reader was shown just what is committed, and only once its marker was there to stay.
    fn check_sightings(&self, cluster: &Cluster, account: i32, committed: &[Change]) {
        let (topic, sightings) = (&self.books.entries, self.books.sightings.borrow());
        let Some(Sightings { position, entries, marks }) = sightings.get(&account) else { return };
        let passed = committed.partition_point(|(offset, _)| (*offset as i64) < *position);
        assert_eq!(
            listed(entries),
            listed(&committed[..passed]),
            "what was read of account {account}"
        );

        let bytes =
            cluster.stored_bytes(cluster.state(topic, account).leader.unwrap().0, topic, account);
        let mut open = BTreeMap::new();
        for (header, batch) in Batches::new(&bytes).map(Result::unwrap) {
            let (producer, offset) =
                (header.producer().unwrap().id, header.base_offset().to_wire());
            if Marker::parse(header, batch).is_none() {
                open.entry(producer).or_insert(offset);
            } else if let Some(first) = open.remove(&producer) {
                let early =
                    marks.range((first + 1, 0, LeaderEpoch(0))..(offset + 1, 0, LeaderEpoch(0)));
                // A later leader may start from a high watermark that lags behind a marker which its
                // snapshot knows to be safe.
                let mut early = early.filter(|(.., epoch)| Some(*epoch) <= header.leader_epoch());
                let early = early.find(|(_, high_watermark, _)| *high_watermark <= offset);
                assert_eq!(
                    early, None,
                    "account {account} was stable beyond {first} before the marker at {offset} was safe"
                );
            }
        }
    }
}

impl Cluster {
    /// Waits until the leader's last stable offset has caught up with its log.
    pub async fn stable_end(&self, topic: &Topic, partition: i32) -> i64 {
        let start = now();
        loop {
            let mut answers = Vec::new();
            if let Some(NodeId(leader)) = self.state(topic, partition).leader {
                let mut client = self.client(leader).await;
                let end = client.list_offset(topic, partition, -1, 11).await.offset;
                answers = client.fetch(&topic.fetch(&[(partition, end)])).await;
                if end >= 0
                    && (answers[0].last_stable_offset, answers[0].high_watermark) == (end, end)
                {
                    return end;
                }
            }
            assert!(
                now() - start < PATIENCE,
                "a transaction hangs in {topic:?}, {partition}: {answers:?}"
            );
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Where the partition ends once it is stable, and its committed records, on which all replicas agree.
    pub async fn read_committed(&self, topic: &Topic, partition: i32) -> (i64, Vec<Change>) {
        let mut agreed = None;
        let compare = |node, found: Vec<_>| {
            assert_eq!(*agreed.get_or_insert_with(|| found.clone()), found, "on node {node}")
        };
        (self.for_each_replica(topic, partition, compare).await, agreed.unwrap())
    }

    /// Shows `check` what a reader of committed transactions gets from each, up to the end that is returned.
    async fn for_each_replica(
        &self,
        topic: &Topic,
        partition: i32,
        mut check: impl FnMut(u32, Vec<Change>),
    ) -> i64 {
        let (end, start) = (self.stable_end(topic, partition).await, now());
        for NodeId(node) in self.state(topic, partition).replicas {
            let (mut client, mut next, mut found) = (self.client(node).await, 0, Vec::new());
            while next < end && self.state(topic, partition).replicas.contains(&NodeId(node)) {
                let request = topic.fetch(&[(partition, next)]).with_isolation_level(1);
                let fetched: PartitionData = client.fetch(&request).await.remove(0);
                found.extend(
                    committed_in(&fetched)
                        .into_iter()
                        .filter(|it| (next..end).contains(&(it.0 as i64))),
                );
                match end_of(fetched.records.as_ref().unwrap()) {
                    Some(end) => next = end as i64,
                    None => sleep(Duration::from_millis(20)).await,
                }
                assert!(
                    now() - start < PATIENCE,
                    "node {node} shows {topic:?}, {partition} only to {next}: {fetched:?}"
                );
            }
            if next >= end {
                check(node, found);
            }
        }
        end
    }
}
