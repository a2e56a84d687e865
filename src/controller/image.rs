//! The metadata at one moment, and the records that change it. Copies share their structure.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use serde::{Deserialize, Serialize};

use crate::config::{HostPort, Overrides};
use crate::record::ProducerId;
use crate::replication::{BrokerEpoch, PartitionState};
use crate::storage::{Id, PartitionKey, TopicId, TopicName};
use crate::zab::NodeId;

/// A node that finds the files of a topic that was deleted longer ago sets them aside.
const REMEMBERED_DELETIONS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    /// Random for each start, so that a node knows its own registration.
    pub incarnation: Id,
    pub directory: Id,
    /// The address that it advertises, or else the one that it listens on.
    pub address: HostPort,
    pub peer_address: Option<HostPort>,
    pub rack: Option<String>,
    /// What it was started with, for the settings that a topic leaves open.
    pub topic_defaults: Overrides,
    /// It is starting or gone. It leads nothing, and clients are not told of it.
    pub is_fenced: bool,
    /// It is about to stop, so it hands over what it leads, and is in no other ISR.
    pub is_leaving: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    pub overrides: Overrides,
    pub partitions: Vector<PartitionState>,
}

impl Topic {
    /// Whether a coordinator keeps its state in it.
    pub fn is_internal(&self) -> bool {
        super::is_internal(&self.name)
    }
}

/// Stored in the quorum's log, in postcard's encoding. Never change a variant, or a type that one
/// holds; add a new variant at the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Record {
    BrokerChanged(Broker),
    TopicCreated(Arc<Topic>),
    TopicDeleted(TopicId),
    /// Or added, if it is the next.
    PartitionChanged {
        topic: TopicId,
        index: u32,
        state: PartitionState,
    },
    /// Every id below this one has been given away.
    ProducerIdsTaken(ProducerId),
    TopicConfigured(TopicId, Overrides),
    /// Without a node, for all of them.
    NodeConfigured(Option<NodeId>, Overrides),
    GroupConfigured(String, Overrides),
    FeatureChanged(String, i16),
    BrokerUnregistered(NodeId),
    /// An epoch below this one may have been that of a broker that is unregistered.
    BrokerEpochsTaken(BrokerEpoch),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub brokers: OrdMap<NodeId, Broker>,
    pub topics: OrdMap<TopicId, Arc<Topic>>,
    /// What has been changed while nodes run: for all of them, and for single ones.
    pub node_overrides: OrdMap<Option<NodeId>, Overrides>,
    /// The settings of single groups, by their ids.
    pub group_overrides: OrdMap<String, Overrides>,
    /// The levels of the features that have been changed.
    pub(super) features: OrdMap<String, i16>,
    /// By name, with '_' for each '.': Kafka allows no two names that differ only in those.
    names: OrdMap<String, TopicId>,
    /// The last few that were deleted, oldest first, and the same for looking up.
    deleted: Vector<TopicId>,
    deleted_set: OrdSet<TopicId>,
    /// Of the brokers that have any.
    pub(super) loads: OrdMap<NodeId, Load>,
    pub(super) partition_count: usize,
    pub(super) next_producer_id: ProducerId,
    /// For a node that is not registered.
    pub(super) first_broker_epoch: BrokerEpoch,
}

/// How many partitions prefer a broker as their leader, and how many have a replica on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub leaders: usize,
    pub replicas: usize,
}

impl Image {
    pub fn live_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().filter(|broker| !broker.is_fenced)
    }

    pub fn is_live(&self, node: NodeId) -> bool {
        self.brokers.get(&node).is_some_and(|broker| !broker.is_fenced)
    }

    /// Whether it may be given a leadership, or a place in an ISR.
    pub fn is_available(&self, node: NodeId) -> bool {
        self.brokers.get(&node).is_some_and(|broker| !broker.is_fenced && !broker.is_leaving)
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&PartitionState> {
        self.topics.get(&key.topic)?.partitions.get(key.index as usize)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionKey, &PartitionState)> {
        self.topics.values().flat_map(|topic| {
            (0..).map(|index| PartitionKey { topic: topic.id, index }).zip(&topic.partitions)
        })
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_named_like(name).filter(|topic| *topic.name == *name)
    }

    pub(super) fn topic_named_like(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.names.get(&name_key(name))?)
    }

    pub fn was_deleted(&self, topic: TopicId) -> bool {
        self.deleted_set.contains(&topic)
    }

    pub(super) fn apply(&mut self, record: &Record) {
        match record.clone() {
            Record::BrokerChanged(broker) => drop(self.brokers.insert(broker.id, broker)),
            Record::TopicCreated(topic) => {
                topic.partitions.iter().for_each(|state| self.count(state, 1));
                self.names.insert(name_key(&topic.name), topic.id);
                self.topics.insert(topic.id, topic);
            }
            Record::TopicDeleted(id) => {
                if let Some(topic) = self.topics.remove(&id) {
                    topic.partitions.iter().for_each(|state| self.count(state, -1));
                    self.names.remove(&name_key(&topic.name));
                }
                self.deleted.push_back(id);
                self.deleted_set.insert(id);
                if self.deleted.len() > REMEMBERED_DELETIONS {
                    self.deleted_set.remove(&self.deleted.pop_front().expect("there are many"));
                }
            }
            Record::PartitionChanged { topic, index, state } => {
                self.count(&state, 1);
                let partitions = &mut Arc::make_mut(&mut self.topics[&topic]).partitions;
                if index as usize == partitions.len() {
                    partitions.push_back(state);
                } else {
                    let earlier = partitions.set(index as usize, state);
                    self.count(&earlier, -1);
                }
            }
            Record::TopicConfigured(topic, overrides) => {
                Arc::make_mut(&mut self.topics[&topic]).overrides = overrides;
            }
            Record::NodeConfigured(node, overrides) => {
                put(&mut self.node_overrides, node, overrides)
            }
            Record::GroupConfigured(group, overrides) => {
                put(&mut self.group_overrides, group, overrides)
            }
            Record::FeatureChanged(name, level) => drop(self.features.insert(name, level)),
            Record::BrokerUnregistered(node) => drop(self.brokers.remove(&node)),
            Record::BrokerEpochsTaken(first) => self.first_broker_epoch = first,
            Record::ProducerIdsTaken(next) => self.next_producer_id = next,
        }
    }

    /// Adds a partition to the tallies, or takes it off.
    fn count(&mut self, partition: &PartitionState, change: isize) {
        self.partition_count = self.partition_count.strict_add_signed(change);
        for (position, &node) in partition.replicas.iter().enumerate() {
            let load = self.loads.entry(node).or_default();
            load.leaders = load.leaders.strict_add_signed(if position == 0 { change } else { 0 });
            load.replicas = load.replicas.strict_add_signed(change);
            if load.replicas == 0 {
                self.loads.remove(&node);
            }
        }
    }

    /// The fewest records that build this image: its snapshot.
    pub(super) fn to_records(&self) -> Vec<Record> {
        let brokers = self.brokers.values().cloned().map(Record::BrokerChanged);
        let topics = self.topics.values().cloned().map(Record::TopicCreated);
        let deleted = self.deleted.iter().copied().map(Record::TopicDeleted);
        let settings = self
            .node_overrides
            .iter()
            .map(|(node, overrides)| Record::NodeConfigured(*node, overrides.clone()));
        let groups = self.group_overrides.clone().into_iter();
        let features = self.features.clone().into_iter();
        brokers
            .chain([Record::BrokerEpochsTaken(self.first_broker_epoch)])
            .chain(settings)
            .chain(groups.map(|(group, overrides)| Record::GroupConfigured(group, overrides)))
            .chain(features.map(|(name, level)| Record::FeatureChanged(name, level)))
            .chain(topics)
            .chain(deleted)
            .chain([Record::ProducerIdsTaken(self.next_producer_id)])
            .collect()
    }
}

fn put<K: Ord + Clone>(all: &mut OrdMap<K, Overrides>, key: K, overrides: Overrides) {
    match overrides.is_empty() {
        true => all.remove(&key),
        false => all.insert(key, overrides),
    };
}

fn name_key(name: &str) -> String {
    name.replace('.', "_")
}
