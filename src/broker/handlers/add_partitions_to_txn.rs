//! AddPartitionsToTxn. A client's request is answered as a batch of one, and then put in its own form.

use futures_util::future::join_all;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::groups::has_partition;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::transaction::{Identity, Partitions, Protocol};

const FIRST_WITH_FENCED: i16 = 2;
/// Kafka's brokers send these to each other.
const FIRST_BATCHED: i16 = 4;

pub async fn handle(
    request: &Request,
    asked: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if request.version() >= FIRST_BATCHED {
        let results = asked.transactions.into_iter().map(|transaction| add(request, transaction));
        return response.with_results_by_transaction(join_all(results).await);
    }
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(asked.v3_and_below_transactional_id)
        .with_producer_id(asked.v3_and_below_producer_id)
        .with_producer_epoch(asked.v3_and_below_producer_epoch)
        .with_topics(asked.v3_and_below_topics);
    response.with_results_by_topic_v3_and_below(add(request, transaction).await.topic_results)
}

/// If any partition is unknown, none is added.
async fn add(request: &Request, asked: AddPartitionsToTxnTransaction) -> AddPartitionsToTxnResult {
    let image = &request.shard().metadata().image;
    let find = |topic: &AddPartitionsToTxnTopic, index| {
        let topic = image.topic_named(&topic.name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        has_partition(topic, index).map(|()| (topic.name.clone(), index as u32))
    };
    let partitions = asked
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|&index| find(topic, index)));
    let producer = Identity::from_wire(asked.producer_id.0, asked.producer_epoch);
    let (protocol, only_verifies) =
        (Protocol::of(request.version(), FIRST_BATCHED), asked.verify_only);
    let strangers = match partitions.collect::<Result<Partitions, _>>() {
        Ok(partitions) => {
            let id = asked.transactional_id.0.clone();
            request
                .transact(id, partitions, async move |coordinator, id, partitions| {
                    match only_verifies {
                        true => coordinator.verify(id, producer, &partitions).await,
                        false => coordinator
                            .add(id, producer, &partitions, protocol)
                            .await
                            .and(Ok(Partitions::new())),
                    }
                })
                .await
        }
        Err(_) => Err(ErrorCode::OperationNotAttempted),
    };

    let outcome = |topic, index| match (find(topic, index)?, &strangers) {
        (partition, Ok(strangers)) if strangers.contains(&partition) => {
            Err(ErrorCode::TransactionAbortable)
        }
        (_, outcome) => outcome.as_ref().map(drop).map_err(|&code| code),
    };
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(
                    request.code_for(outcome(topic, index), FIRST_WITH_FENCED),
                )
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResult::default()
        .with_topic_results(topics.collect())
        .with_transactional_id(asked.transactional_id)
}
