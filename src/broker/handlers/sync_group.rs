//! SyncGroup. It is answered when the leader's assignment has been committed.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::groups::named;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

const FIRST_WITH_PROTOCOL: i16 = 5;

pub async fn handle(request: &Request, asked: SyncGroupRequest) -> SyncGroupResponse {
    let names_protocol = asked.protocol_type.is_some() && asked.protocol_name.is_some();
    let group_id = match names_protocol || request.version() < FIRST_WITH_PROTOCOL {
        true => named(&asked.group_id),
        false => Err(ErrorCode::InconsistentGroupProtocol.into()),
    };
    let syncing = request.coordinate(group_id, asked, async |coordinator, id, asked| {
        coordinator.write_and_wait(id, |group, turn, reply| group.sync(turn, &asked, reply)).await
    });
    request.unless_hurried(syncing).await.unwrap_or_else(|failure| {
        let code = match failure.code {
            // Clients do not expect it here, and a new coordinator lacks an unfinished generation anyway.
            ErrorCode::CoordinatorLoadInProgress => ErrorCode::RebalanceInProgress,
            code => code,
        };
        SyncGroupResponse::default().with_error_code(code.code())
    })
}
