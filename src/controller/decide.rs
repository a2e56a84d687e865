//! Commands, and how they become records or refusals. Nothing here changes the image.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::settings::{MAX_CONFIGURED_GROUPS, MAX_GROUP_ID_BYTES};
use super::topics::MAX_PARTITIONS;
use super::{
    Broker, Election, FeatureUpdate, Image, MAX_PARTITIONS_AT_ONCE, MorePartitions, NewTopic,
    Reconfiguration, Record, Topic, TopicRef,
};
use crate::record::{LeaderEpoch, ProducerId};
use crate::replication::{BrokerEpoch, PartitionState, Petition, Replicas};
use crate::storage::{Id, PartitionKey, TopicName};
use crate::zab::{NodeId, State};

const PRODUCER_ID_BLOCK: u64 = 1000;
/// More than any run of lost commits could have given away.
const LOST_PRODUCER_IDS: u64 = 1 << 32;
const LOST_LEADER_EPOCHS: u32 = 1 << 16;

/// Sent between nodes, like [`Outcome`] and [`Refusal`]. Add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Command {
    /// A node has started, with the epoch in which it last stopped cleanly, if it did. The controller
    /// gives it a new one, and it begins fenced.
    RegisterBroker(Broker, Option<BrokerEpoch>),
    /// The broker itself says that it is ready to lead.
    UnfenceBroker(NodeId, BrokerEpoch),
    FenceBroker(NodeId, BrokerEpoch),
    CreateTopic(NewTopic),
    DeleteTopic(TopicRef),
    TakeProducerIds,
    /// The broker itself says that it is about to stop.
    RetireBroker(NodeId, BrokerEpoch),
    /// From one incarnation of a broker.
    Petition(NodeId, Id, PartitionKey, Petition),
    Elect(PartitionKey, Election),
    /// Without a target, it calls the reassignment off.
    Reassign {
        partition: PartitionKey,
        target: Option<Replicas>,
        may_change_count: bool,
    },
    AddPartitions(MorePartitions),
    Configure(Reconfiguration),
    UnregisterBroker {
        node: NodeId,
        voters: Vec<NodeId>,
    },
    /// All of them, or none.
    UpdateFeatures {
        updates: Vec<FeatureUpdate>,
        validate_only: bool,
    },
}

impl Command {
    /// Whether it may be sent again when nobody knows if it took effect. The others would be refused
    /// for having worked, or undo what came after them.
    pub(super) fn is_repeatable(&self) -> bool {
        !matches!(
            self,
            Self::DeleteTopic(_)
                | Self::Elect(..)
                | Self::Reassign { .. }
                | Self::AddPartitions(_)
                | Self::Configure(_)
                | Self::UnregisterBroker { .. }
                | Self::UpdateFeatures { .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// The broker has another data directory than before, so this many partitions have lost their
    /// only replica.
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

    #[error("every broker is fenced")]
    NoLiveBroker,
    #[error(
        "each partition needs the same number of replicas, all on different, registered brokers, and one that is not fenced"
    )]
    Assignment,
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    NodeSetting(String),
    #[error("there is no broker {0}")]
    UnknownBroker(NodeId),
    #[error("the topic has no such partition")]
    UnknownPartition,
    #[error("the topic already has {0} partitions, and the count can only grow")]
    NoMorePartitions(usize),
    #[error("give one list of replicas for each new partition, as long as those of the others")]
    NewAssignments,
    #[error("the partition has the leader that the election would give it")]
    ElectionNotNeeded,
    #[error("the preferred replica is down, or is not in sync")]
    PreferredUnavailable,
    #[error("no replica is up")]
    NobodyToElect,
    #[error("the replicas must be different, registered brokers, and at least one")]
    Target,
    #[error("it would change the number of replicas, which is {0}")]
    CountChanged(usize),
    #[error("the partition is not being reassigned")]
    NotMoving,
    #[error("too few of the earlier replicas have all the records; wait until they are in sync")]
    CannotGoBack,
    #[error(
        "{MAX_CONFIGURED_GROUPS} groups may have settings, if their ids have at most {MAX_GROUP_ID_BYTES} bytes"
    )]
    TooManyGroupSettings,
    #[error("{0}")]
    Feature(String),
    #[error("broker {0} is running; stop it first")]
    StillRunning(NodeId),
    #[error("node {0} is a voter; run `ringwater quorum remove {0}` first")]
    StillVoting(NodeId),
    #[error("broker {0} has {1} replicas; run `ringwater rebalance --remove {0}` first")]
    StillHolding(NodeId, usize),
    #[error(
        "{0} cannot be deleted or given more partitions, since every group would lose its offsets"
    )]
    Internal(TopicName),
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
        let partitions = self.partitions().map(|(PartitionKey { topic, index }, state)| {
            let leader_epoch = LeaderEpoch(state.leader_epoch.0 + LOST_LEADER_EPOCHS);
            Record::PartitionChanged {
                topic,
                index,
                state: PartitionState { leader_epoch, ..state.clone() },
            }
        });
        let next_producer_id = ProducerId(self.next_producer_id.0 + LOST_PRODUCER_IDS);
        partitions.chain([Record::ProducerIdsTaken(next_producer_id)]).collect()
    }

    fn decide_one(&self, command: Command) -> Decision {
        match command {
            Command::RegisterBroker(broker, clean_stop) => self.register(broker, clean_stop),
            Command::UnfenceBroker(node, epoch) => {
                self.change_broker(node, epoch, |it| it.is_fenced = false)
            }
            Command::FenceBroker(node, epoch) => {
                self.change_broker(node, epoch, |it| it.is_fenced = true)
            }
            Command::RetireBroker(node, epoch) => {
                self.change_broker(node, epoch, |it| it.is_leaving = true)
            }
            Command::Petition(node, incarnation, partition, petition) => {
                self.hear(node, incarnation, partition, petition)
            }
            Command::Elect(partition, election) => self.elect(partition, election),
            Command::Reassign { partition, target: Some(target), may_change_count } => {
                self.reassign(partition, target, may_change_count)
            }
            Command::Reassign { partition, target: None, .. } => self.call_move_off(partition),
            Command::AddPartitions(more) => self.add_partitions(more),
            Command::Configure(reconfiguration) => self.configure(reconfiguration),
            Command::UnregisterBroker { node, voters } => self.unregister(node, &voters),
            Command::UpdateFeatures { updates, validate_only } => {
                self.update_features(updates, validate_only)
            }
            Command::CreateTopic(topic) => self.create_topic(topic),
            Command::DeleteTopic(topic) => self.delete_topic(&topic),
            Command::TakeProducerIds => {
                let ids = self.next_producer_id.0..self.next_producer_id.0 + PRODUCER_ID_BLOCK;
                Ok((vec![Record::ProducerIdsTaken(ProducerId(ids.end))], Outcome::ProducerIds(ids)))
            }
        }
    }
}
