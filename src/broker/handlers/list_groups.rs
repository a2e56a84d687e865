//! ListGroups: the groups that this node coordinates.

use futures_util::future::join_all;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use crate::broker::request::Request;
use crate::controller::OFFSETS_TOPIC;
use crate::group::{Group, Text};
use crate::protocol::{ErrorCode, Failure};

pub async fn handle(request: &Request, mut asked: ListGroupsRequest) -> ListGroupsResponse {
    let route = request.shard().topics.borrow().named(OFFSETS_TOPIC);
    let replicas = route
        .iter()
        .flat_map(|route| (0..route.partition_count() as i32).flat_map(|index| route.owner(index)));
    let lists = request.shard().scatter(replicas.collect(), |owner, keys| {
        let listing =
            |id: &Text, group: &Group| Some(group.listing()?.with_group_id(id.clone().into()));
        let coordinators: Vec<_> = keys.into_iter().map(|key| owner.coordinator(key)).collect();
        join_all(coordinators.into_iter().map(move |it| async move { it?.list(listing).await }))
    });
    let is_ours = |list: &Result<_, Failure>| {
        !list.as_ref().is_err_and(|it| it.code == ErrorCode::NotCoordinator)
    };
    let response = ListGroupsResponse::default();
    let groups: Vec<Vec<_>> = match lists.await.into_iter().filter(is_ours).collect() {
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
    response.with_groups(groups.into_iter().flatten().filter(is_wanted).collect())
}
