//! ListGroups: the groups that this node coordinates.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use crate::broker::request::Request;
use crate::controller::OFFSETS_TOPIC;
use crate::coordination::Text;

pub async fn handle(request: &Request, mut asked: ListGroupsRequest) -> ListGroupsResponse {
    let groups = request.shard().list_coordinated(OFFSETS_TOPIC, async |shard, leader| {
        shard
            .groups
            .of(leader)
            .list(|id, group| Some(group.listing()?.with_group_id(id.clone().into())))
            .await
    });
    let response = ListGroupsResponse::default();
    let groups = match groups.await {
        Ok(groups) => groups,
        Err(failure) => return response.with_error_code(failure.code.code()),
    };
    for filter in [&mut asked.states_filter, &mut asked.types_filter] {
        filter.iter_mut().for_each(|word| *word = word.trim().to_lowercase().into());
        filter.sort_unstable();
    }
    let passes = |filter: &[Text], word: &Text| {
        filter.is_empty() || filter.binary_search(&word.to_lowercase().into()).is_ok()
    };
    let is_wanted = |it: &ListedGroup| {
        passes(&asked.states_filter, &it.group_state) && passes(&asked.types_filter, &it.group_type)
    };
    response.with_groups(groups.into_iter().filter(is_wanted).collect())
}
