//! IncrementalAlterConfigs: changes some settings of a topic, a broker or a group.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::code_and_message;
use super::settings::{Wanted, alter, invalid, value_of};
use crate::broker::request::Request;
use crate::controller::Edit;
use crate::protocol::Failure;

pub async fn handle(
    request: &Request,
    asked: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let wanted = asked.resources.iter().map(|it| Wanted {
        kind: it.resource_type,
        name: &it.resource_name,
        edits: it.configs.iter().map(edit).collect(),
    });
    let outcomes = alter(request, wanted.collect(), false, asked.validate_only).await;

    let responses = asked.resources.iter().zip(outcomes).map(|(wanted, outcome)| {
        let (code, message) = code_and_message(&outcome);
        AlterConfigsResourceResponse::default()
            .with_resource_type(wanted.resource_type)
            .with_resource_name(wanted.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn edit(config: &AlterableConfig) -> Result<(String, Edit), Failure> {
    let value = || value_of(&config.name, &config.value);
    let edit = match config.config_operation {
        0 => Edit::Set(value()?),
        1 => Edit::Delete,
        2 => Edit::Append(value()?),
        3 => Edit::Subtract(value()?),
        other => return Err(invalid(format!("there is no operation {other}"))),
    };
    Ok((config.name.to_string(), edit))
}
