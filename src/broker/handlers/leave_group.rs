//! LeaveGroup, from a member or from an administrator.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::groups::named;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

const FIRST_BATCHED: i16 = 3;

pub async fn handle(request: &Request, asked: LeaveGroupRequest) -> LeaveGroupResponse {
    let is_batched = request.version() >= FIRST_BATCHED;
    let leavers = if is_batched {
        asked.members
    } else {
        vec![MemberIdentity::default().with_member_id(asked.member_id)]
    };
    let outcomes = request.coordinate(
        named(&asked.group_id),
        leavers.clone(),
        async |coordinator, id, leavers| {
            coordinator.write(id, |group, turn| Ok(group.leave(turn, &leavers))).await
        },
    );
    let response = LeaveGroupResponse::default();
    let codes = match outcomes.await {
        Ok(outcomes) => {
            outcomes.into_iter().map(|outcome| outcome.err().as_ref().map_or(0, ErrorCode::code))
        }
        Err(failure) => return response.with_error_code(failure.code.code()),
    };
    if !is_batched {
        return response.with_error_code(codes.sum());
    }
    let members = leavers.into_iter().zip(codes).map(|(leaver, code)| {
        MemberResponse::default()
            .with_member_id(leaver.member_id)
            .with_group_instance_id(leaver.group_instance_id)
            .with_error_code(code)
    });
    response.with_members(members.collect())
}
