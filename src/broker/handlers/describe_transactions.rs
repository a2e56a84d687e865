//! DescribeTransactions.

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::groups::drop_repeats;
use super::topic_name;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::transaction::Transaction;

pub async fn handle(
    request: &Request,
    asked: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut ids = asked.transactional_ids;
    drop_repeats(&mut ids, Clone::clone);
    let questions: Vec<_> = ids.iter().map(|id| (id.0.clone(), ())).collect();
    let answers = request
        .transact_each(questions, async |coordinator, id, ()| coordinator.describe(id).await);
    let states = answers.await.zip(ids).map(|(answer, id)| {
        let refuse = |error: ErrorCode| TransactionState::default().with_error_code(error.code());
        answer.map_or_else(refuse, describe).with_transactional_id(id)
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

fn describe(transaction: Transaction) -> TransactionState {
    let partitions: Vec<_> = transaction.partitions.into_iter().collect();
    let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|partitions| {
        TopicData::default()
            .with_topic(topic_name(&partitions[0].0))
            .with_partitions(partitions.iter().map(|&(_, index)| index as i32).collect())
    });
    TransactionState::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(transaction.started.0)
        .with_producer_id(transaction.producer.id.to_wire().into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
