//! Decisions about topics.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::decide::Decision;
use super::internal::with_fixed_settings;
use super::{Image, Outcome, Placement, Record, Refusal, Topic, is_internal};
use crate::config::Overrides;
use crate::replication::{PartitionState, Replicas};
use crate::storage::{TopicId, TopicName};
use crate::zab::NodeId;

/// The most that one request may create, as in Kafka.
pub const MAX_PARTITIONS_AT_ONCE: usize = 10_000;
pub(super) const MAX_PARTITIONS: usize = 500_000;

/// Kafka's own topics. Only those of our coordinators can be created, and only by their very names.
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
    /// They count as brokers even if they have yet to register.
    pub voters: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MorePartitions {
    pub topic: String,
    /// How many there are to be in all.
    pub count: u32,
    pub assigned: Option<Vec<Replicas>>,
    pub validate_only: bool,
    pub voters: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

impl Image {
    pub(super) fn create_topic(&self, new: NewTopic) -> Decision {
        let NewTopic { id, name, placement, overrides, validate_only, voters } = new;
        match self.topic_named_like(&name) {
            Some(same) if same.id == id => return Ok((Vec::new(), Outcome::Topic(same.clone()))),
            _ if self.was_deleted(id) => return Err(Refusal::Unavailable),
            Some(other) if other.name == name => return Err(Refusal::TopicExists(name)),
            Some(other) => return Err(Refusal::NameCollides(other.name.clone())),
            None if !is_internal(&name) && RESERVED_NAMES.contains(&&*name.replace('.', "_")) => {
                return Err(Refusal::NameReserved(name));
            }
            None => {}
        }
        let overrides = with_fixed_settings(&name, overrides)?;
        self.check_topic_settings(&overrides)?;
        let partitions = self.new_partitions(placement, &overrides, &voters)?.collect();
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
        ensure_not_internal(topic)?;
        Ok((vec![Record::TopicDeleted(topic.id)], Outcome::Topic(topic.clone())))
    }

    pub(super) fn add_partitions(&self, more: MorePartitions) -> Decision {
        let topic = self.topic_named(&more.topic).ok_or(Refusal::UnknownName)?;
        ensure_not_internal(topic)?;
        let (first, existing) = (&topic.partitions[0], topic.partitions.len());
        let replicas = first.moving.as_ref().map_or(&first.replicas, |it| &it.target).len();
        let partitions = more.count.checked_sub(existing as u32).filter(|&added| added > 0);
        let partitions = partitions.ok_or(Refusal::NoMorePartitions(existing))?;
        let placement = match more.assigned {
            None => Placement::Spread { partitions, replicas: Some(replicas as u16) },
            Some(assigned)
                if assigned.len() == partitions as usize && assigned[0].len() == replicas =>
            {
                Placement::Assigned(assigned)
            }
            Some(_) => return Err(Refusal::NewAssignments),
        };
        let states = self.new_partitions(placement, &topic.overrides, &more.voters)?;
        let record = |(index, state)| Record::PartitionChanged { topic: topic.id, index, state };
        let records = (existing as u32..).zip(states).map(record);
        Ok((if more.validate_only { Vec::new() } else { records.collect() }, Outcome::Done))
    }

    fn new_partitions(
        &self,
        placement: Placement,
        overrides: &Overrides,
        voters: &[NodeId],
    ) -> Result<impl Iterator<Item = PartitionState>, Refusal> {
        let room = MAX_PARTITIONS_AT_ONCE.min(MAX_PARTITIONS - self.partition_count);
        let placed = match placement.partition_count() {
            0 => return Err(Refusal::NoPartitions),
            count if count > room => return Err(Refusal::TooManyPartitions),
            _ => self.place(placement, voters)?,
        };
        Ok(placed.into_iter().map(|replicas| self.first_state(overrides, replicas)))
    }
}

fn ensure_not_internal(topic: &Topic) -> Result<(), Refusal> {
    if topic.is_internal() { Err(Refusal::Internal(topic.name.clone())) } else { Ok(()) }
}
