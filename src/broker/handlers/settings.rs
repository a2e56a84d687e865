//! What the handlers that describe and change settings share.

use kafka_protocol::protocol::StrBytes;

use super::repeated;
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::config::{Described, GroupBounds, Layers};
use crate::controller::{Command, Edit, Outcome, Reconfiguration, Resource, Topic};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::TopicName;
use crate::zab::NodeId;

/// Kafka's types of resource.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

/// What a request wants done to one resource.
pub struct Wanted<'a> {
    pub kind: i8,
    pub name: &'a str,
    pub edits: Result<Vec<(String, Edit)>, Failure>,
}

pub fn resource(kind: i8, name: &str) -> Result<Resource, Failure> {
    match (kind, name) {
        (TOPIC, name) => Ok(Resource::Topic(TopicName::new(name)?.to_string())),
        (BROKER, "") => Ok(Resource::Node(None)),
        (BROKER, id) => match id.parse() {
            Ok(id) => Ok(Resource::Node(Some(NodeId(id)))),
            Err(_) => Err(invalid("a broker is named by its id, and all brokers by an empty name")),
        },
        (GROUP, "") => Err(invalid("a group is named by its id")),
        (GROUP, id) => Ok(Resource::Group(id.to_owned())),
        (BROKER_LOGGER, _) => Err(invalid("this release has no log levels to change")),
        (CLIENT_METRICS, _) => Err(invalid("this release has no client telemetry")),
        _ => Err(invalid("only topics, brokers and groups have settings")),
    }
}

/// Returns once this node goes by the changes that were made.
pub async fn alter(
    request: &Request,
    all: Vec<Wanted<'_>>,
    replaces: bool,
    validate_only: bool,
) -> Vec<Result<Outcome, Failure>> {
    let bounds = GroupBounds::of(&request.shard().running_config());
    let repeats = repeated(all.iter().map(|wanted| (wanted.kind, wanted.name)));
    let command = |Wanted { kind, name, edits }| {
        let edits = edits?;
        if repeats.contains(&(kind, name)) || !repeated(edits.iter().map(|it| &it.0)).is_empty() {
            return Err(invalid("the request names this resource, or one of its settings, twice"));
        }
        if (kind, name) == (TOPIC, "") {
            return Err(invalid("the defaults for topics are settings of brokers"));
        }
        let (resource, bounds) = (resource(kind, name)?, bounds.clone());
        Ok(Command::Configure(Reconfiguration { resource, edits, replaces, validate_only, bounds }))
    };
    request.petition_valid(all.into_iter().map(command).collect(), patience(0)).await
}

pub fn value_of(name: &str, value: &Option<StrBytes>) -> Result<String, Failure> {
    Ok(value.as_ref().ok_or_else(|| invalid(format!("{name:?} has no value")))?.to_string())
}

pub fn describe_topic(layers: &Layers<'_>, topic: &Topic) -> impl Iterator<Item = Described> {
    let min_in_sync = Some(topic.partitions[0].min_in_sync.into());
    layers.topic(&topic.overrides).map(move |setting| setting.with_auto_as(|_| min_in_sync))
}

pub fn invalid(reason: impl ToString) -> Failure {
    Failure::new(ErrorCode::InvalidRequest, reason)
}
