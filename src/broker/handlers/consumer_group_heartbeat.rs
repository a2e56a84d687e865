//! ConsumerGroupHeartbeat, the one request of a KIP-848 member.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::message;
use crate::broker::request::Request;
use crate::group;
use crate::protocol::ErrorCode;

pub async fn handle(
    request: &Request,
    asked: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let (shard, caller) = (request.shard(), request.caller());
    let group_id = match shard.metadata().image.serves_consumer_protocol() {
        true => group::check_heartbeat(&shard.config, &caller, &asked)
            .map(|()| asked.group_id.0.clone()),
        false => Err(ErrorCode::UnsupportedVersion.into()),
    };
    let outcome =
        request.coordinate(group_id, (caller, asked), async |coordinator, id, (caller, asked)| {
            coordinator
                .write(id, |group, turn| group.consumer_heartbeat(turn, &caller, &asked))
                .await
        });
    outcome.await.unwrap_or_else(|failure| {
        ConsumerGroupHeartbeatResponse::default()
            .with_error_code(failure.code.code())
            .with_error_message(message(&failure))
    })
}
