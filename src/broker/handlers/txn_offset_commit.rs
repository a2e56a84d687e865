//! TxnOffsetCommit. The offsets are stored at once, and count when their transaction commits.

use std::rc::Rc;

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::groups::named;
use super::offset_commit::Asked;
use crate::broker::Shard;
use crate::broker::admission::{Claim, Ticket};
use crate::broker::request::Request;
use crate::controller::OFFSETS_TOPIC;
use crate::coordination::Text;
use crate::group::{Commit, Committer};
use crate::protocol::{ErrorCode, Failure};
use crate::record::Producer;
use crate::replication::Leader;
use crate::storage::TopicName;
use crate::transaction::{Identity, Protocol};

const FIRST_WITH_LOADING: i16 = 2;
const FIRST_WITH_ABORTABLE: i16 = 4;
const FIRST_OF_SECOND_PROTOCOL: i16 = 5;
const FIRST_WITH_MEMBER_EPOCH: i16 = 6;

pub async fn handle(request: &Request, asked: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let (image, version) = (&request.shard().metadata().image, request.version());
    let partitions = asked.topics.iter().flat_map(|topic| {
        let found = request.find_topic(image, &topic.name, topic.topic_id);
        topic.partitions.iter().map(move |it| Asked {
            topic: found,
            index: it.partition_index,
            offset: it.committed_offset,
            leader_epoch: it.committed_leader_epoch,
            metadata: it.committed_metadata.as_deref(),
        })
    });
    let claim = Claim {
        id: asked.transactional_id.0,
        producer: Identity::from_wire(asked.producer_id.0, asked.producer_epoch),
        protocol: Protocol::of(version, FIRST_OF_SECOND_PROTOCOL),
    };
    let committer = Committer {
        knows_member_epochs: version >= FIRST_WITH_MEMBER_EPOCH,
        generation: asked.generation_id_or_member_epoch,
        member_id: asked.member_id,
        instance_id: asked.group_instance_id,
    };
    let store = async |commits| {
        let question = named(&asked.group_id).map(|id| (id, (claim, committer, commits)));
        let outcome = request.shard().ask_coordinator(OFFSETS_TOPIC, question, commit).await;
        outcome.map_err(|failure| known_to(version, failure.code).into())
    };
    let mut codes = request.commit_offsets(partitions, None, store).await;

    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

/// On the shard of the group's coordinator.
async fn commit(
    shard: &Rc<Shard>,
    leader: Rc<Leader>,
    group_id: &Text,
    (claim, committer, commits): (Claim, Committer, Vec<(TopicName, i32, Commit)>),
) -> Result<(), Failure> {
    let Identity { id, epoch } = claim.producer;
    if id.to_wire() < 0 || epoch < 0 {
        return Err(ErrorCode::InvalidProducerIdMapping.into());
    }
    let coordinator = shard.groups.of(leader.clone());
    coordinator.ledger.loaded().await?;
    Ticket::take(shard, claim).admit(&[&leader]).await.remove(0)?;
    let producer = Producer::unsequenced(id, epoch);
    coordinator
        .write_in_transaction(group_id, producer, |group, turn| {
            group.commit(turn, &committer, commits)
        })
        .await
}

fn known_to(version: i16, code: ErrorCode) -> ErrorCode {
    match code {
        ErrorCode::TransactionAbortable if version < FIRST_WITH_ABORTABLE => {
            ErrorCode::InvalidTxnState
        }
        ErrorCode::CoordinatorLoadInProgress if version < FIRST_WITH_LOADING => {
            ErrorCode::CoordinatorNotAvailable
        }
        ErrorCode::ConcurrentTransactions if version < FIRST_OF_SECOND_PROTOCOL => {
            ErrorCode::CoordinatorNotAvailable
        }
        code => code,
    }
}
