//! IncrementalAlterConfigs: any setting of a topic, and those of a node that can change as it runs.

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::{code_and_message, repeated};
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::{Command, Edit, Reconfiguration, Resource};
use crate::protocol::{ErrorCode, Failure};
use crate::zab::NodeId;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

pub async fn handle(
    request: &Request,
    asked: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let name = |it: &AlterConfigsResource| (it.resource_type, it.resource_name.clone());
    let repeats = repeated(asked.resources.iter().map(name));
    let command = |wanted: &AlterConfigsResource| {
        if repeats.contains(&name(wanted))
            || !repeated(wanted.configs.iter().map(|it| &it.name)).is_empty()
        {
            return Err(invalid("the request names this resource, or one of its settings, twice"));
        }
        Ok(Command::Configure(Reconfiguration {
            resource: resource(wanted)?,
            edits: wanted.configs.iter().map(edit).collect::<Result<_, _>>()?,
            validate_only: asked.validate_only,
        }))
    };
    let outcomes =
        request.petition_valid(asked.resources.iter().map(command).collect(), patience(0)).await;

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

fn resource(wanted: &AlterConfigsResource) -> Result<Resource, Failure> {
    match (wanted.resource_type, wanted.resource_name.as_str()) {
        (TOPIC, name) => Ok(Resource::Topic(name.to_owned())),
        (BROKER, "") => Ok(Resource::Node(None)),
        (BROKER, id) => match id.parse() {
            Ok(id) => Ok(Resource::Node(Some(NodeId(id)))),
            Err(_) => Err(invalid("a broker is named by its id, and all brokers by an empty name")),
        },
        _ => Err(invalid("only topics and brokers have settings")),
    }
}

fn edit(config: &AlterableConfig) -> Result<(String, Edit), Failure> {
    let edit = match (config.config_operation, config.value.as_ref().map(ToString::to_string)) {
        (0, Some(value)) => Edit::Set(value),
        (1, _) => Edit::Delete,
        (2, Some(items)) => Edit::Append(items),
        (3, Some(items)) => Edit::Subtract(items),
        (0..=3, None) => return Err(invalid(format!("{:?} has no value", config.name.as_str()))),
        (other, _) => return Err(invalid(format!("there is no operation {other}"))),
    };
    Ok((config.name.to_string(), edit))
}

fn invalid(reason: impl ToString) -> Failure {
    Failure::new(ErrorCode::InvalidRequest, reason)
}
