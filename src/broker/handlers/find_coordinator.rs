//! FindCoordinator. There are no groups or transactions yet, so there is no coordinator. The API is
//! still advertised: without it, librdkafka does not use lz4.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use crate::broker::request::Request;
use crate::protocol::ErrorCode;

const FIRST_BATCHED: i16 = 4;

pub async fn handle(request: &Request, asked: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let code = ErrorCode::CoordinatorNotAvailable.code();
    let message = Some("this release has no consumer groups or transactions".into());
    let response = FindCoordinatorResponse::default();
    if request.version() < FIRST_BATCHED {
        return response
            .with_error_code(code)
            .with_error_message(message)
            .with_node_id(BrokerId(-1))
            .with_port(-1);
    }
    let nobody = Coordinator::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_node_id(BrokerId(-1))
        .with_port(-1);
    response.with_coordinators(
        asked.coordinator_keys.into_iter().map(|key| nobody.clone().with_key(key)).collect(),
    )
}
