//! Heartbeat, of a classic member.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::groups::named;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

pub async fn handle(request: &Request, asked: HeartbeatRequest) -> HeartbeatResponse {
    let outcome =
        request.coordinate(named(&asked.group_id), asked, async |coordinator, id, asked| {
            coordinator.read(id, |group, turn| group.heartbeat(turn, &asked)).await
        });
    // Clients do not expect to hear of loading here, and its end renews every session.
    let error =
        outcome.await.err().filter(|failure| failure.code != ErrorCode::CoordinatorLoadInProgress);
    HeartbeatResponse::default().with_error_code(error.map_or(0, |failure| failure.code.code()))
}
