//! JoinGroup. It is answered when the other members have joined too.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::groups::named;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

const FIRST_WITH_NULL_PROTOCOL: i16 = 7;

pub async fn handle(request: &Request, asked: JoinGroupRequest) -> JoinGroupResponse {
    let (group_id, member_id) = (named(&asked.group_id), asked.member_id.clone());
    let joining = request.coordinate(
        group_id,
        (request.caller(), asked),
        async |coordinator, id, (caller, asked)| {
            coordinator
                .write_and_wait(id, |group, turn, reply| group.join(turn, &caller, &asked, reply))
                .await
        },
    );
    let mut response = request.unless_hurried(joining).await.unwrap_or_else(|failure| {
        let member_id = Some(member_id).filter(|_| failure.code != ErrorCode::GroupMaxSizeReached);
        JoinGroupResponse::default()
            .with_error_code(failure.code.code())
            .with_protocol_name(None)
            .with_member_id(member_id.unwrap_or_default())
    });
    if request.version() < FIRST_WITH_NULL_PROTOCOL {
        response.protocol_name.get_or_insert_default();
    }
    response
}
