//! InitProducerId, for idempotent producers. Each call gives a new id, as in Kafka.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use crate::broker::request::Request;
use crate::controller::{Command, Outcome};
use crate::protocol::ErrorCode;

pub async fn handle(request: &Request, asked: InitProducerIdRequest) -> InitProducerIdResponse {
    let id = match asked.transactional_id {
        _ if (asked.producer_id.0 == -1) != (asked.producer_epoch == -1) => {
            Err(ErrorCode::InvalidRequest)
        }
        Some(name) if name.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(_) => Err(ErrorCode::CoordinatorNotAvailable),
        None => next_id(request).await,
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(ProducerId(id as i64)).with_producer_epoch(0),
        Err(error) => response
            .with_error_code(error.code())
            .with_producer_id(ProducerId(-1))
            .with_producer_epoch(-1),
    }
}

/// A block of ids is committed before any of it is given out, so no restart gives one twice.
async fn next_id(request: &Request) -> Result<u64, ErrorCode> {
    let mut ids = request.shard().producer_ids.lock().await;
    if ids.is_empty()
        && let Some(Ok(Outcome::ProducerIds(block))) =
            request.petition(vec![Command::TakeProducerIds], request.short_patience()).await.pop()
    {
        *ids = block;
    }
    ids.next().ok_or(ErrorCode::CoordinatorLoadInProgress)
}
