//! ListTransactions: the transactional ids that this node coordinates.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use regex::Regex;

use crate::broker::request::Request;
use crate::controller::TRANSACTIONS_TOPIC;
use crate::coordination::{Text, compile_pattern};
use crate::protocol::ErrorCode;
use crate::record::Timestamp;
use crate::runtime;
use crate::transaction::{State, Transaction};

/// What is `None` or empty lets everything pass.
struct Filter {
    states: Option<Vec<State>>,
    producers: BTreeSet<i64>,
    started_before: Option<Timestamp>,
    pattern: Option<Regex>,
}

pub async fn handle(request: &Request, asked: ListTransactionsRequest) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let pattern = asked.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(|pattern| compile_pattern(&pattern)).transpose() else {
        return response.with_error_code(ErrorCode::InvalidRegularExpression.code());
    };
    let mut names = BTreeSet::from_iter(asked.state_filters);
    let filter = Arc::new(Filter {
        states: (!names.is_empty()).then(|| {
            State::ALL.into_iter().filter(|it| names.remove(it.name().as_bytes())).collect()
        }),
        producers: asked.producer_id_filters.iter().map(|id| id.0).collect(),
        started_before: (asked.duration_filter >= 0)
            .then(|| Timestamp(runtime::unix_millis() - asked.duration_filter)),
        pattern,
    });
    let listed =
        request.shard().list_coordinated(TRANSACTIONS_TOPIC, async move |shard, leader| {
            let list = |id: &Text, it: &Transaction| filter.passes(id, it).then(|| listing(id, it));
            Ok(shard.transaction_coordinator(leader).list(list).await?)
        });
    match listed.await {
        Ok(states) => response
            .with_transaction_states(states)
            .with_unknown_state_filters(names.into_iter().collect()),
        Err(failure) => response.with_error_code(failure.code.code()),
    }
}

impl Filter {
    fn passes(&self, id: &str, transaction: &Transaction) -> bool {
        self.states.as_ref().is_none_or(|states| states.contains(&transaction.state))
            && (self.producers.is_empty()
                || self.producers.contains(&transaction.producer.id.to_wire()))
            && self.started_before.is_none_or(|limit| transaction.started < limit)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    }
}

fn listing(id: &Text, transaction: &Transaction) -> TransactionState {
    TransactionState::default()
        .with_transactional_id(id.clone().into())
        .with_producer_id(transaction.producer.id.to_wire().into())
        .with_transaction_state(transaction.state.name().into())
}
