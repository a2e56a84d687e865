//! DeleteGroups: groups that have no members, with their offsets.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::code_and_message;
use super::groups::drop_repeats;
use crate::broker::request::Request;

pub async fn handle(request: &Request, mut asked: DeleteGroupsRequest) -> DeleteGroupsResponse {
    drop_repeats(&mut asked.groups_names, Clone::clone);
    let questions = asked.groups_names.iter().map(|id| Ok((id.0.clone(), ())));
    let outcomes = request.coordinate_each(questions, async |coordinator, id, ()| {
        coordinator.write(id, |group, turn| group.delete(turn)).await
    });
    let results = outcomes.await.zip(&asked.groups_names).map(|(outcome, id)| {
        let (code, message) = code_and_message(&outcome);
        DeletableGroupResult::default()
            .with_group_id(id.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
