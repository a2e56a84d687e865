//! Turns a command into records, or refuses it. Nothing here changes the image.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Broker, BrokerEpoch, Image, PartitionState, Record, Topic};
use crate::config::{ConfigError, Overrides, TopicConfig};
use crate::record::{LeaderEpoch, ProducerId};
use crate::storage::{TopicId, TopicName};
use crate::zab::NodeId;

/// The most that one request may create, as in Kafka.
pub const MAX_PARTITIONS_AT_ONCE: usize = 10_000;
const MAX_PARTITIONS: usize = 500_000;

const PRODUCER_ID_BLOCK: u64 = 1000;
const PREFERRED_REPLICAS: usize = 3;

/// Kafka's own topics, which clients cannot create.
const RESERVED_NAMES: [&str; 4] =
    ["__cluster_metadata", "__consumer_offsets", "__share_group_state", "__transaction_state"];

#[derive(Clone, Debug)]
pub enum Command {
    /// A node has started. The controller chooses its epoch.
    RegisterBroker(Broker),
    CreateTopic(NewTopic),
    DeleteTopic(TopicRef),
    TakeProducerIds,
}

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub id: TopicId,
    pub name: TopicName,
    pub placement: Placement,
    pub overrides: Overrides,
    pub validate_only: bool,
}

#[derive(Clone, Debug)]
pub enum Placement {
    /// Without a count of replicas, as many as there are nodes, up to three.
    Spread { partitions: u32, replicas: Option<u16> },
    /// Each partition's replicas, the preferred leader first.
    Assigned(Vec<Vec<NodeId>>),
}

impl Placement {
    pub fn partition_count(&self) -> usize {
        match self {
            Self::Spread { partitions, .. } => *partitions as usize,
            Self::Assigned(partitions) => partitions.len(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Registered,
    /// The topic that was created, or would have been, or was deleted.
    Topic(Arc<Topic>),
    ProducerIds(Range<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the controller could not commit the change; try again")]
    Unavailable,
    #[error("topic {0} already exists")]
    TopicExists(TopicName),
    #[error("the name differs only in '.' and '_' from that of topic {0}")]
    NameCollides(TopicName),
    #[error("{0} is reserved for the broker's own use")]
    NameReserved(TopicName),
    #[error("there is no topic of that name")]
    UnknownName,
    #[error("there is no topic with that id")]
    UnknownId,
    #[error("a topic needs at least one partition")]
    NoPartitions,
    #[error(
        "one request may create {MAX_PARTITIONS_AT_ONCE} partitions, and a cluster may have {MAX_PARTITIONS}"
    )]
    TooManyPartitions,
    #[error("the replication factor must be from 1 to the number of nodes, which is {0}")]
    ReplicationFactor(usize),
    #[error("each partition needs the same number of replicas, all on different, registered nodes")]
    Assignment,
    #[error(transparent)]
    Config(#[from] ConfigError),
}

type Decision = Result<(Vec<Record>, Outcome), Refusal>;

impl Image {
    pub(super) fn decide(&self, command: Command) -> Decision {
        match command {
            Command::RegisterBroker(broker) => Ok((self.register(broker), Outcome::Registered)),
            Command::CreateTopic(topic) => self.create_topic(topic),
            Command::DeleteTopic(topic) => self.delete_topic(&topic),
            Command::TakeProducerIds => {
                let ids = self.next_producer_id.0..self.next_producer_id.0 + PRODUCER_ID_BLOCK;
                Ok((vec![Record::ProducerIdsTaken(ProducerId(ids.end))], Outcome::ProducerIds(ids)))
            }
        }
    }

    /// The node may have lost what it had not synced. New leader epochs keep it from giving the
    /// same (epoch, offset) twice, and show consumers where the log was cut.
    fn register(&self, broker: Broker) -> Vec<Record> {
        let node = broker.id;
        let epoch = BrokerEpoch(self.brokers.get(&node).map_or(0, |known| known.epoch.0 + 1));
        let mut records = vec![Record::BrokerRegistered(Broker { epoch, ..broker })];
        for topic in self.topics.values() {
            for (index, state) in
                (0..).zip(&topic.partitions).filter(|(_, state)| state.leader == Some(node))
            {
                let (leader_epoch, partition_epoch) =
                    (state.leader_epoch.next(), state.partition_epoch + 1);
                let state = PartitionState { leader_epoch, partition_epoch, ..state.clone() };
                records.push(Record::PartitionChanged { topic: topic.id, index, state });
            }
        }
        records
    }

    fn create_topic(
        &self,
        NewTopic { id, name, placement, overrides, validate_only }: NewTopic,
    ) -> Decision {
        match self.topic_named_like(&name) {
            Some(other) if other.name == name => return Err(Refusal::TopicExists(name)),
            Some(other) => return Err(Refusal::NameCollides(other.name.clone())),
            None if RESERVED_NAMES.contains(&&*name.replace('.', "_")) => {
                return Err(Refusal::NameReserved(name));
            }
            None => {}
        }
        TopicConfig::resolve(&Overrides::new(), &overrides)?;
        let new_partition = |replicas: SmallVec<_>| PartitionState {
            leader: Some(replicas[0]),
            in_sync: replicas.clone(),
            replicas,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
        };
        let partitions = self
            .place(placement)?
            .into_iter()
            .map(|replicas| new_partition(replicas.into()))
            .collect();
        let topic = Arc::new(Topic { id, name, overrides, partitions });
        let records =
            if validate_only { Vec::new() } else { vec![Record::TopicCreated(topic.clone())] };
        Ok((records, Outcome::Topic(topic)))
    }

    fn place(&self, placement: Placement) -> Result<Vec<Vec<NodeId>>, Refusal> {
        match placement.partition_count() {
            0 => return Err(Refusal::NoPartitions),
            count if count > MAX_PARTITIONS_AT_ONCE.min(MAX_PARTITIONS - self.partition_count) => {
                return Err(Refusal::TooManyPartitions);
            }
            _ => {}
        }
        let nodes: Vec<_> = self.brokers.keys().copied().collect();
        match placement {
            Placement::Spread { partitions, replicas } => {
                let replicas = replicas.map_or(nodes.len().min(PREFERRED_REPLICAS), usize::from);
                if !(1..=nodes.len()).contains(&replicas) {
                    return Err(Refusal::ReplicationFactor(nodes.len()));
                }
                let starting_at = |first: usize| {
                    nodes.iter().copied().cycle().skip(first % nodes.len()).take(replicas).collect()
                };
                Ok((self.partition_count..).take(partitions as usize).map(starting_at).collect())
            }
            Placement::Assigned(partitions) => {
                let is_valid = |replicas: &Vec<NodeId>| {
                    let distinct: BTreeSet<_> =
                        replicas.iter().filter(|node| nodes.contains(node)).collect();
                    !replicas.is_empty()
                        && distinct.len() == replicas.len()
                        && replicas.len() == partitions[0].len()
                };
                if partitions.iter().all(is_valid) {
                    Ok(partitions)
                } else {
                    Err(Refusal::Assignment)
                }
            }
        }
    }

    fn delete_topic(&self, topic: &TopicRef) -> Decision {
        let topic = match topic {
            TopicRef::Name(name) => self.topic_named(name).ok_or(Refusal::UnknownName)?,
            TopicRef::Id(id) => self.topics.get(id).ok_or(Refusal::UnknownId)?,
        };
        Ok((vec![Record::TopicDeleted(topic.id)], Outcome::Topic(topic.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::HostPort;
    use crate::storage::Id;

    fn apply(image: &mut Image, command: Command) -> Result<Outcome, Refusal> {
        let (records, outcome) = image.decide(command)?;
        records.into_iter().for_each(|record| image.replay(record));
        Ok(outcome)
    }

    fn register() -> Command {
        let address = HostPort { host: "localhost".into(), port: 9092 };
        Command::RegisterBroker(Broker {
            id: NodeId(1),
            epoch: BrokerEpoch(0),
            directory: Id::default(),
            address,
            rack: None,
        })
    }

    fn create(number: u128, name: &str) -> Command {
        Command::CreateTopic(NewTopic {
            id: TopicId(Id(uuid::Uuid::from_u128(number))),
            name: TopicName::new(name).unwrap(),
            placement: Placement::Spread { partitions: 2, replicas: None },
            overrides: [("retention.ms".into(), "5".into())].into(),
            validate_only: false,
        })
    }

    #[test]
    fn a_snapshot_builds_the_same_image() {
        let mut image = Image::empty(Id::default(), NodeId(1));
        let delete = Command::DeleteTopic(TopicRef::Name("gone".into()));
        for command in [
            register(),
            create(1, "a.b"),
            create(2, "gone"),
            delete,
            Command::TakeProducerIds,
            register(),
        ] {
            apply(&mut image, command).unwrap();
        }
        let stored = postcard::to_stdvec(&image.to_records()).unwrap();
        let mut rebuilt = Image::empty(Id::default(), NodeId(1));
        postcard::from_bytes::<Vec<Record>>(&stored)
            .unwrap()
            .into_iter()
            .for_each(|record| rebuilt.replay(record));

        assert_eq!(rebuilt, image);
        assert_eq!(rebuilt.topic_named("a.b").unwrap().partitions[1].leader_epoch, LeaderEpoch(1));
        assert!(
            matches!(apply(&mut rebuilt, Command::TakeProducerIds), Ok(Outcome::ProducerIds(ids)) if ids.start == 1000)
        );
        assert!(matches!(apply(&mut rebuilt, create(3, "a_b")), Err(Refusal::NameCollides(_))));
    }
}
