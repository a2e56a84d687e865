//! InitProducerId. A producer that is only idempotent gets a new id each time, as in Kafka.

use std::time::Duration;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::transaction::{Cluster, Identity};

const FIRST_WITH_FENCED: i16 = 4;

pub async fn handle(request: &Request, asked: InitProducerIdRequest) -> InitProducerIdResponse {
    let outcome = init(request, asked).await;
    InitProducerIdResponse::default()
        .with_error_code(request.code_for(outcome, FIRST_WITH_FENCED))
        .with_producer_id(outcome.map_or(-1, |it| it.id.to_wire()).into())
        .with_producer_epoch(outcome.map_or(-1, |it| it.epoch))
}

async fn init(request: &Request, asked: InitProducerIdRequest) -> Result<Identity, ErrorCode> {
    let claimed = match (asked.producer_id.0, asked.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        (id, epoch) => Some(Identity::from_wire(id, epoch)),
    };
    let Some(id) = asked.transactional_id else {
        let id = request.shard().clone().producer_id().await;
        return id.map(|id| Identity { id, epoch: 0 }).ok_or(ErrorCode::CoordinatorLoadInProgress);
    };
    let timeout = Duration::from_millis(asked.transaction_timeout_ms.max(0) as u64);
    if !id.is_empty()
        && (timeout.is_zero() || timeout > request.shard().config.max_transaction_timeout)
    {
        return Err(ErrorCode::InvalidTransactionTimeout);
    }
    request
        .transact(id.0, (), async move |coordinator, id, ()| {
            coordinator.init(id, timeout, claimed).await
        })
        .await
}
