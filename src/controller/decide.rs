//! Commands, and how they become records or refusals. Nothing here changes the image.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::topics::MAX_PARTITIONS;
use super::{
    Broker, BrokerEpoch, Image, MAX_PARTITIONS_AT_ONCE, NewTopic, Record, Topic, TopicRef,
};
use crate::record::ProducerId;
use crate::storage::TopicName;
use crate::zab::{NodeId, State};

const PRODUCER_ID_BLOCK: u64 = 1000;
/// More than any run of lost commits could have given away.
const LOST_PRODUCER_IDS: u64 = 1 << 32;

/// Sent between nodes, like [`Outcome`] and [`Refusal`]. Add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Command {
    /// A node has started. The controller gives it a new epoch, and it begins fenced.
    RegisterBroker(Broker),
    /// The broker itself says that it is ready to lead.
    UnfenceBroker(NodeId, BrokerEpoch),
    FenceBroker(NodeId, BrokerEpoch),
    CreateTopic(NewTopic),
    DeleteTopic(TopicRef),
    TakeProducerIds,
}

impl Command {
    /// Whether it may be sent again when nobody knows if it took effect. A deletion may not: it
    /// would be refused for having worked, or hit a new topic of the same name.
    pub(super) fn is_repeatable(&self) -> bool {
        !matches!(self, Self::DeleteTopic(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// The broker has another data directory than before, so it lacks this many replicas.
    Emptied(usize),

    /// The topic that was created, or would have been, or was deleted.
    Topic(Arc<Topic>),
    ProducerIds(Range<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the metadata quorum did not confirm the change in time, and may yet make it; try again"
    )]
    Unavailable,
    #[error("the broker has registered again since")]
    StaleBrokerEpoch,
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
    #[error("the replication factor must be from 1 to the number of brokers, which is {0}")]
    ReplicationFactor(usize),
    #[error("this release keeps one replica of each partition; give a replication factor of 1")]
    Unreplicated,
    #[error("every broker is fenced")]
    NoLiveBroker,
    #[error(
        "each partition needs the same number of replicas, all on different, registered brokers, and one that is not fenced"
    )]
    Assignment,
    #[error("{0}")]
    Config(String),
}

pub(super) type Decision = Result<(Vec<Record>, Outcome), Refusal>;

/// The commands of one request are decided in order, and committed together.
impl State for Image {
    type Request = Vec<Command>;
    type Reply = Vec<Result<Outcome, Refusal>>;
    type Payload = Vec<Record>;

    fn decide(&self, commands: Vec<Command>) -> (Option<Vec<Record>>, Self::Reply) {
        let (mut working, mut records, mut replayed) = (self.clone(), Vec::new(), 0);
        let execute = |command| {
            records[replayed..].iter().for_each(|record| working.apply(record));
            replayed = records.len();
            let (decided, outcome) = working.decide_one(command)?;
            records.extend(decided);
            Ok(outcome)
        };
        let outcomes = commands.into_iter().map(execute).collect();
        (Some(records).filter(|records| !records.is_empty()), outcomes)
    }

    fn replay(&mut self, records: &Vec<Record>) {
        records.iter().for_each(|record| self.apply(record));
    }

    fn snapshot(&self) -> Vec<Record> {
        self.to_records()
    }
}

impl Image {
    /// What keeps this image safe to go on from, if later commits may have been lost.
    pub fn after_lost_commits(&self) -> Vec<Record> {
        vec![Record::ProducerIdsTaken(ProducerId(self.next_producer_id.0 + LOST_PRODUCER_IDS))]
    }

    fn decide_one(&self, command: Command) -> Decision {
        match command {
            Command::RegisterBroker(broker) => self.register(broker),
            Command::UnfenceBroker(node, epoch) => self.set_fenced(node, epoch, false),
            Command::FenceBroker(node, epoch) => self.set_fenced(node, epoch, true),
            Command::CreateTopic(topic) => self.create_topic(topic),
            Command::DeleteTopic(topic) => self.delete_topic(&topic),
            Command::TakeProducerIds => {
                let ids = self.next_producer_id.0..self.next_producer_id.0 + PRODUCER_ID_BLOCK;
                Ok((vec![Record::ProducerIdsTaken(ProducerId(ids.end))], Outcome::ProducerIds(ids)))
            }
        }
    }
}
