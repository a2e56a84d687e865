//! One handler for each API. A handler decodes, asks the owner, and encodes the answer.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod alter_configs;
pub mod alter_partition_reassignments;
pub mod api_versions;
pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_groups;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_groups;
pub mod describe_log_dirs;
pub mod describe_producers;
pub mod describe_quorum;
pub mod describe_topic_partitions;
pub mod describe_transactions;
pub mod elect_leaders;
pub mod end_txn;
pub mod fetch;
pub mod find_coordinator;
mod groups;
pub mod heartbeat;
pub mod incremental_alter_configs;
pub mod init_producer_id;
pub mod join_group;
pub mod leave_group;
pub mod list_config_resources;
pub mod list_groups;
pub mod list_offsets;
pub mod list_partition_reassignments;
pub mod list_transactions;
pub mod metadata;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod offset_for_leader_epoch;
pub mod produce;
pub mod quorum;
pub mod rebalances;
mod settings;
pub mod sync_group;
mod transactions;
pub mod txn_offset_commit;
pub mod unregister_broker;
pub mod update_features;
pub mod write_txn_markers;

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::messages::{self, BrokerId};
use kafka_protocol::protocol::StrBytes;

use super::{Shard, ShardId};
use crate::controller::{Image, Metadata, Refusal};
use crate::protocol::{ErrorCode, Failure};
use crate::record::LeaderEpoch;
use crate::replication::{Leader, ReplicaError, Replicas};
use crate::storage::PartitionKey;
use crate::zab::NodeId;

/// With no access control, everybody may do all that there is to do. Each bit is an ACL operation.
const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const ALL_TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

/// The operations that a client is allowed, if it asked.
fn operations(asked: bool, all: i32) -> i32 {
    if asked { all } else { i32::MIN }
}

fn text(text: impl ToString) -> StrBytes {
    text.to_string().into()
}

fn topic_name(name: &str) -> messages::TopicName {
    text(name).into()
}

fn broker_id(node: NodeId) -> BrokerId {
    BrokerId(node.0 as i32)
}

fn message(failure: &Failure) -> Option<StrBytes> {
    failure.message.as_ref().map(text)
}

fn code_and_message<T>(outcome: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |failure| (failure.code.code(), message(failure)))
}

/// A negative id becomes one that no node has.
fn nodes(ids: &[BrokerId]) -> Replicas {
    ids.iter().map(|id| NodeId(id.0 as u32)).collect()
}

/// A negative index becomes one that no topic has.
fn partition_key(image: &Image, topic: &str, index: i32) -> Result<PartitionKey, Failure> {
    let topic = image.topic_named(topic).ok_or(Refusal::UnknownName)?;
    Ok(PartitionKey { topic: topic.id, index: index as u32 })
}

/// The items that occur more than once.
fn repeated<T: Ord>(items: impl Iterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    items.filter_map(|item| seen.replace(item)).collect()
}

/// Splits off the items that can go on. [`Gaps::fill`] puts their outcomes back among the
/// errors, in the first order.
pub(super) fn sift<T, U, E>(items: impl IntoIterator<Item = Result<T, E>>) -> (Vec<T>, Gaps<U, E>) {
    let (mut good, mut errors) = (Vec::new(), Vec::new());
    for (position, item) in items.into_iter().enumerate() {
        match item {
            Ok(item) => good.push(item),
            Err(error) => errors.push((position, Err(error))),
        }
    }
    (good, Gaps(errors))
}

/// The errors that [`sift`] took out, with their positions.
pub(super) struct Gaps<U, E>(Vec<(usize, Result<U, E>)>);

impl<U, E> Gaps<U, E> {
    pub fn fill(
        self,
        outcomes: impl IntoIterator<Item = Result<U, E>>,
    ) -> impl Iterator<Item = Result<U, E>> {
        let (mut errors, mut outcomes) = (self.0.into_iter().peekable(), outcomes.into_iter());
        (0..).map_while(move |position| match errors.next_if(|(at, _)| *at == position) {
            Some((_, error)) => Some(error),
            None => outcomes.next(),
        })
    }
}

/// A question for one partition's leader, from a client that believes in some leader epoch.
struct Question<Q> {
    partition: PartitionKey,
    leader_epoch: Option<LeaderEpoch>,
    asked: Q,
}

impl Shard {
    /// Any node takes admin requests, so while the controller is out of reach, clients are sent here.
    fn controller_for_clients(&self, metadata: &Metadata) -> BrokerId {
        let controller = metadata.controller.filter(|&node| metadata.image.is_live(node));
        broker_id(controller.unwrap_or(self.node()))
    }

    fn address<Q>(
        &self,
        topic: &str,
        index: i32,
        leader_epoch: i32,
        asked: Q,
    ) -> Result<(ShardId, Question<Q>), ErrorCode> {
        let (owner, partition) = self.topics.borrow().named(topic)?.owner(index)?;
        Ok((
            owner,
            Question { partition, leader_epoch: LeaderEpoch::from_wire(leader_epoch), asked },
        ))
    }

    /// One of the partitions that this shard leads, if the client's idea of its epoch is right.
    pub(super) fn leader(
        &self,
        key: PartitionKey,
        claimed: Option<LeaderEpoch>,
    ) -> Result<Rc<Leader>, ErrorCode> {
        let (_, partition) = self.topics.borrow().local(key)?;
        partition.check_epoch(claimed)?;
        Ok(partition.leader()?)
    }

    /// Has each partition's owner run `answer`, and returns the outcomes in the questions' order.
    async fn ask_leaders<Q: Send + 'static, A: Send + 'static>(
        self: &Rc<Self>,
        questions: Vec<Result<(ShardId, Question<Q>), ErrorCode>>,
        answer: impl AsyncFn(&Leader, Q) -> Result<A, ReplicaError> + Clone + Send + 'static,
    ) -> impl Iterator<Item = Result<A, ErrorCode>> {
        let (questions, gaps) = sift(questions);
        let answers = self.scatter(questions, |owner, questions: Vec<Question<Q>>| {
            let owner = owner.clone();
            async move {
                let mut answers = Vec::with_capacity(questions.len());
                for Question { partition, leader_epoch, asked } in questions {
                    answers.push(match owner.leader(partition, leader_epoch) {
                        Ok(leader) => answer(&leader, asked).await.map_err(Into::into),
                        Err(code) => Err(code),
                    });
                }
                answers
            }
        });
        gaps.fill(answers.await)
    }
}
