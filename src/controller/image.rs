//! The metadata at one moment, and the records that change it. Copies share their structure.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::config::{HostPort, Overrides};
use crate::record::{LeaderEpoch, ProducerId};
use crate::storage::{Id, TopicId, TopicName};
use crate::zab::{NodeId, Zxid};

/// A node that finds the files of a topic that was deleted longer ago sets them aside.
const REMEMBERED_DELETIONS: usize = 10_000;

/// Rises each time that a node starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BrokerEpoch(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    pub directory: Id,
    /// The address that it advertises, or else the one that it listens on.
    pub address: HostPort,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    pub overrides: Overrides,
    pub partitions: Vector<PartitionState>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    pub replicas: SmallVec<[NodeId; 4]>,
    pub in_sync: SmallVec<[NodeId; 4]>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change, of the leader or of anything else.
    pub partition_epoch: u32,
}

/// Stored in the quorum's log, in postcard's encoding. Never change a variant, or a type that one
/// holds; add a new variant at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    BrokerRegistered(Broker),
    TopicCreated(Arc<Topic>),
    TopicDeleted(TopicId),
    PartitionChanged {
        topic: TopicId,
        index: u32,
        state: PartitionState,
    },
    /// Every id below this one has been given away.
    ProducerIdsTaken(ProducerId),
}

impl Record {
    pub fn topic(&self) -> Option<TopicId> {
        match self {
            Self::TopicCreated(topic) => Some(topic.id),
            Self::TopicDeleted(topic) | Self::PartitionChanged { topic, .. } => Some(*topic),
            Self::BrokerRegistered(_) | Self::ProducerIdsTaken(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The last commit that this shows.
    pub version: Zxid,
    pub cluster_id: Id,
    pub controller: NodeId,
    pub brokers: OrdMap<NodeId, Broker>,
    pub topics: OrdMap<TopicId, Arc<Topic>>,
    /// By name, with '_' for each '.': Kafka allows no two names that differ only in those.
    names: OrdMap<String, TopicId>,
    /// The last few that were deleted, oldest first.
    deleted: Vector<TopicId>,
    pub(super) partition_count: usize,
    pub(super) next_producer_id: ProducerId,
}

impl Image {
    pub fn empty(cluster_id: Id, controller: NodeId) -> Self {
        Self {
            version: Zxid::default(),
            cluster_id,
            controller,
            brokers: OrdMap::new(),
            topics: OrdMap::new(),
            names: OrdMap::new(),
            deleted: Vector::new(),
            partition_count: 0,
            next_producer_id: ProducerId(0),
        }
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_named_like(name).filter(|topic| *topic.name == *name)
    }

    pub(super) fn topic_named_like(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.names.get(&name_key(name))?)
    }

    pub fn was_deleted(&self, topic: TopicId) -> bool {
        self.deleted.contains(&topic)
    }

    pub fn replay(&mut self, record: Record) {
        match record {
            Record::BrokerRegistered(broker) => drop(self.brokers.insert(broker.id, broker)),
            Record::TopicCreated(topic) => {
                self.partition_count += topic.partitions.len();
                self.names.insert(name_key(&topic.name), topic.id);
                self.topics.insert(topic.id, topic);
            }
            Record::TopicDeleted(id) => {
                if let Some(topic) = self.topics.remove(&id) {
                    self.partition_count -= topic.partitions.len();
                    self.names.remove(&name_key(&topic.name));
                }
                self.deleted.push_back(id);
                if self.deleted.len() > REMEMBERED_DELETIONS {
                    self.deleted.pop_front();
                }
            }
            Record::PartitionChanged { topic, index, state } => {
                Arc::make_mut(&mut self.topics[&topic]).partitions[index as usize] = state;
            }
            Record::ProducerIdsTaken(next) => self.next_producer_id = next,
        }
    }

    /// The fewest records that build this image: its snapshot.
    pub fn to_records(&self) -> Vec<Record> {
        let brokers = self.brokers.values().cloned().map(Record::BrokerRegistered);
        let topics = self.topics.values().cloned().map(Record::TopicCreated);
        let deleted = self.deleted.iter().copied().map(Record::TopicDeleted);
        brokers
            .chain(topics)
            .chain(deleted)
            .chain([Record::ProducerIdsTaken(self.next_producer_id)])
            .collect()
    }
}

fn name_key(name: &str) -> String {
    name.replace('.', "_")
}
