//! ConsumerGroupDescribe, for KIP-848 groups.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::groups::{ALL_GROUP_OPERATIONS, drop_repeats, named};
use super::{message, operations};
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

pub async fn handle(
    request: &Request,
    mut asked: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    drop_repeats(&mut asked.group_ids, Clone::clone);
    let is_served = request.shard().metadata().image.serves_consumer_protocol();
    let questions = asked.group_ids.iter().map(|id| match is_served {
        true => Ok((named(id)?, ())),
        false => Err(ErrorCode::UnsupportedVersion.into()),
    });
    let answers = request.coordinate_each(questions, async |coordinator, id, ()| {
        coordinator.read(id, |group, turn| group.describe_consumer(turn)).await
    });
    let allowed = operations(asked.include_authorized_operations, ALL_GROUP_OPERATIONS);
    let groups = answers.await.zip(&asked.group_ids).map(|(answer, id)| {
        let described = match answer {
            Ok(described) => described.with_authorized_operations(allowed),
            Err(failure) => DescribedGroup::default()
                .with_error_code(failure.code.code())
                .with_error_message(message(&failure)),
        };
        described.with_group_id(id.clone())
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}
