//! One handler for each API. A handler decodes, asks the owner, and encodes the answer.

pub mod api_versions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_quorum;
pub mod fetch;
pub mod find_coordinator;
pub mod init_producer_id;
pub mod list_offsets;
pub mod metadata;
pub mod offset_for_leader_epoch;
pub mod produce;
pub mod quorum;

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::messages::{self, BrokerId};
use kafka_protocol::protocol::StrBytes;

use super::topics::PartitionKey;
use super::{Shard, ShardId};
use crate::controller::Metadata;
use crate::protocol::{ErrorCode, Failure};
use crate::record::LeaderEpoch;
use crate::replication::Partition;
use crate::storage::StorageError;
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

/// The items that occur more than once.
fn repeated<T: Ord>(items: impl Iterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    items.filter_map(|item| seen.replace(item)).collect()
}

/// Splits off the items that can go on. [`Gaps::fill`] puts their outcomes back among the
/// errors, in the first order.
fn sift<T, U, E>(items: impl IntoIterator<Item = Result<T, E>>) -> (Vec<T>, Gaps<U, E>) {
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
struct Gaps<U, E>(Vec<(usize, Result<U, E>)>);

impl<U, E> Gaps<U, E> {
    fn fill(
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

    /// One of this shard's partitions, if the client's idea of its epoch is right.
    fn leader(
        &self,
        key: PartitionKey,
        claimed: Option<LeaderEpoch>,
    ) -> Result<Rc<Partition>, ErrorCode> {
        let (_, partition) = self.topics.borrow().local(key)?;
        partition.check_epoch(claimed)?;
        Ok(partition)
    }

    /// Has each partition's owner run `answer`, and returns the outcomes in the questions' order.
    async fn ask_leaders<Q: Send + 'static, A: Send + 'static>(
        self: &Rc<Self>,
        questions: Vec<Result<(ShardId, Question<Q>), ErrorCode>>,
        answer: impl AsyncFn(&Partition, Q) -> Result<A, StorageError> + Clone + Send + 'static,
    ) -> impl Iterator<Item = Result<A, ErrorCode>> {
        let (questions, gaps) = sift(questions);
        let answers = self.scatter(questions, |owner, questions: Vec<Question<Q>>| {
            let owner = owner.clone();
            async move {
                let mut answers = Vec::with_capacity(questions.len());
                for Question { partition, leader_epoch, asked } in questions {
                    answers.push(match owner.leader(partition, leader_epoch) {
                        Ok(partition) => answer(&partition, asked)
                            .await
                            .map_err(|error| owner.read_failed(&error)),
                        Err(code) => Err(code),
                    });
                }
                answers
            }
        });
        gaps.fill(answers.await)
    }

    fn read_failed(&self, error: &StorageError) -> ErrorCode {
        if matches!(error, StorageError::File(_) | StorageError::Damaged { .. }) {
            self.complain(error);
        }
        error.into()
    }
}
