//! DescribeGroups, for classic groups.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::groups::{ALL_GROUP_OPERATIONS, drop_repeats};
use super::{message, operations};
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

/// Before this version, a group that is not found is only said to be dead.
const FIRST_WITH_NOT_FOUND: i16 = 6;

pub async fn handle(request: &Request, mut asked: DescribeGroupsRequest) -> DescribeGroupsResponse {
    drop_repeats(&mut asked.groups, Clone::clone);
    let questions = asked.groups.iter().map(|id| Ok((id.0.clone(), ())));
    let answers = request.coordinate_each(questions, async |coordinator, id, ()| {
        coordinator.read(id, |group, _| group.describe_classic()).await
    });
    let allowed = operations(asked.include_authorized_operations, ALL_GROUP_OPERATIONS);
    let groups = answers.await.zip(&asked.groups).map(|(answer, id)| {
        let dead = DescribedGroup::default().with_group_state("Dead".into());
        let described = match answer {
            Ok(described) => described.with_authorized_operations(allowed),
            Err(failure) if failure.code != ErrorCode::GroupIdNotFound => {
                DescribedGroup::default().with_error_code(failure.code.code())
            }
            Err(_) if request.version() < FIRST_WITH_NOT_FOUND => {
                dead.with_authorized_operations(allowed)
            }
            Err(failure) => {
                dead.with_error_code(failure.code.code()).with_error_message(message(&failure))
            }
        };
        described.with_group_id(id.clone())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}
