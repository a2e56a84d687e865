//! AlterConfigs: replaces all the settings that a topic, a broker or a group has been given.

use kafka_protocol::messages::alter_configs_request::AlterableConfig;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::code_and_message;
use super::settings::{Wanted, alter, value_of};
use crate::broker::request::Request;
use crate::controller::Edit;
use crate::protocol::Failure;

pub async fn handle(request: &Request, asked: AlterConfigsRequest) -> AlterConfigsResponse {
    let wanted = asked.resources.iter().map(|it| Wanted {
        kind: it.resource_type,
        name: &it.resource_name,
        edits: it.configs.iter().map(edit).collect(),
    });
    let outcomes = alter(request, wanted.collect(), true, asked.validate_only).await;

    let responses = asked.resources.iter().zip(outcomes).map(|(wanted, outcome)| {
        let (code, message) = code_and_message(&outcome);
        AlterConfigsResourceResponse::default()
            .with_resource_type(wanted.resource_type)
            .with_resource_name(wanted.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

fn edit(config: &AlterableConfig) -> Result<(String, Edit), Failure> {
    Ok((config.name.to_string(), Edit::Set(value_of(&config.name, &config.value)?)))
}
