//! Decisions about topics.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::decide::Decision;
use super::placement::Replicas;
use super::{Image, Outcome, PartitionState, Placement, Record, Refusal, Topic};
use crate::config::{Overrides, TopicConfig};
use crate::record::LeaderEpoch;
use crate::storage::{TopicId, TopicName};

/// The most that one request may create, as in Kafka.
pub const MAX_PARTITIONS_AT_ONCE: usize = 10_000;
pub(super) const MAX_PARTITIONS: usize = 500_000;

/// Brokers do not copy records to each other, so a second replica would be a false promise.
const MAX_REPLICAS: usize = 1;

/// Kafka's own topics, which clients cannot create.
const RESERVED_NAMES: [&str; 4] =
    ["__cluster_metadata", "__consumer_offsets", "__share_group_state", "__transaction_state"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NewTopic {
    /// Random, and chosen by the sender, so that a repeat can be recognised.
    pub id: TopicId,
    pub name: TopicName,
    pub placement: Placement,
    pub overrides: Overrides,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

impl Image {
    pub(super) fn create_topic(&self, new: NewTopic) -> Decision {
        let NewTopic { id, name, placement, overrides, validate_only } = new;
        match self.topic_named_like(&name) {
            Some(same) if same.id == id => return Ok((Vec::new(), Outcome::Topic(same.clone()))),
            _ if self.was_deleted(id) => return Err(Refusal::Unavailable),
            Some(other) if other.name == name => return Err(Refusal::TopicExists(name)),
            Some(other) => return Err(Refusal::NameCollides(other.name.clone())),
            None if RESERVED_NAMES.contains(&&*name.replace('.', "_")) => {
                return Err(Refusal::NameReserved(name));
            }
            None => {}
        }
        TopicConfig::resolve(&Overrides::new(), &overrides)
            .map_err(|error| Refusal::Config(error.to_string()))?;
        let room = MAX_PARTITIONS_AT_ONCE.min(MAX_PARTITIONS - self.partition_count);
        let placed = match placement.partition_count() {
            0 => return Err(Refusal::NoPartitions),
            count if count > room => return Err(Refusal::TooManyPartitions),
            _ => self.place(placement, MAX_REPLICAS)?,
        };
        if placed[0].len() > MAX_REPLICAS {
            return Err(Refusal::Unreplicated);
        }
        let partitions = placed.into_iter().map(|replicas| self.new_partition(replicas)).collect();
        let topic = Arc::new(Topic { id, name, overrides, partitions });
        let records =
            if validate_only { Vec::new() } else { vec![Record::TopicCreated(topic.clone())] };
        Ok((records, Outcome::Topic(topic)))
    }

    pub(super) fn delete_topic(&self, topic: &TopicRef) -> Decision {
        let topic = match topic {
            TopicRef::Name(name) => self.topic_named(name).ok_or(Refusal::UnknownName)?,
            TopicRef::Id(id) => self.topics.get(id).ok_or(Refusal::UnknownId)?,
        };
        Ok((vec![Record::TopicDeleted(topic.id)], Outcome::Topic(topic.clone())))
    }

    fn new_partition(&self, replicas: Replicas) -> PartitionState {
        let in_sync: Replicas =
            replicas.iter().copied().filter(|&node| self.is_live(node)).collect();
        let leader = in_sync.first().copied();
        PartitionState {
            replicas,
            in_sync,
            leader,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
        }
    }
}
