//! ListConfigResources: the topics, the live brokers, and the groups that have settings.

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::settings::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use super::text;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

const KINDS: [i8; 5] = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP];

pub async fn handle(
    request: &Request,
    asked: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (image, response) =
        (&request.shard().metadata().image, ListConfigResourcesResponse::default());
    let kinds = match &asked.resource_types[..] {
        _ if request.version() == 0 => &[CLIENT_METRICS][..],
        [] => &KINDS,
        kinds => kinds,
    };
    if !kinds.iter().all(|kind| KINDS.contains(kind)) {
        return response.with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    let resources = KINDS.into_iter().filter(|kind| kinds.contains(kind)).flat_map(|kind| {
        let names = match kind {
            TOPIC => image.topics.values().map(|topic| text(&topic.name)).collect(),
            BROKER => image.live_brokers().map(|broker| text(broker.id)).collect(),
            GROUP => image.group_overrides.keys().map(text).collect(),
            _ => Vec::new(),
        };
        let resource = ConfigResource::default().with_resource_type(kind);
        names.into_iter().map(move |name| resource.clone().with_resource_name(name))
    });
    response.with_config_resources(resources.collect())
}
