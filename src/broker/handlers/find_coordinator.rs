//! FindCoordinator. The first to ask for a group's has `__consumer_offsets` made.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{broker_id, message, text};
use crate::broker::request::Request;
use crate::controller::{Broker, Command, Image, NewTopic, OFFSETS_TOPIC};
use crate::group;
use crate::protocol::{ErrorCode, Failure};

const FIRST_BATCHED: i16 = 4;
const FIRST_WITH_SHARE_GROUPS: i16 = 6;

/// The kinds of key.
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub async fn handle(request: &Request, asked: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let (shard, is_batched) = (request.shard(), request.version() >= FIRST_BATCHED);
    let keys = if is_batched { asked.coordinator_keys } else { vec![asked.key] };
    let is_missing = shard.metadata().image.topic_named(OFFSETS_TOPIC).is_none();
    if asked.key_type == GROUP && !keys.is_empty() && is_missing {
        let topic = NewTopic::for_offsets(&shard.config, &shard.metadata());
        request.petition(vec![Command::CreateTopic(topic)], request.short_patience()).await;
    }

    let image = &shard.metadata().image;
    let mut coordinators = keys.into_iter().map(|key| {
        let absent = |what| {
            Failure::new(ErrorCode::CoordinatorNotAvailable, format!("this release has no {what}"))
        };
        let broker = match asked.key_type {
            GROUP => {
                group_coordinator(image, &key).ok_or(ErrorCode::CoordinatorNotAvailable.into())
            }
            TRANSACTION => Err(absent("transactions")),
            SHARE if request.version() >= FIRST_WITH_SHARE_GROUPS => Err(absent("share groups")),
            _ => Err(ErrorCode::InvalidRequest.into()),
        };
        describe(request, broker).with_key(key)
    });
    let response = FindCoordinatorResponse::default();
    if is_batched {
        return response.with_coordinators(coordinators.collect());
    }
    let Coordinator { error_code, error_message, node_id, host, port, .. } =
        coordinators.next().expect("there is one");
    response
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}

fn group_coordinator<'a>(image: &'a Image, group_id: &str) -> Option<&'a Broker> {
    let partitions = &image.topic_named(OFFSETS_TOPIC)?.partitions;
    image.brokers.get(&partitions[group::partition_of(group_id, partitions.len())].leader?)
}

fn describe(request: &Request, broker: Result<&Broker, Failure>) -> Coordinator {
    let coordinator = Coordinator::default();
    match broker.map(|broker| (broker.id, request.address_of(broker))) {
        Ok((node, address)) => coordinator
            .with_node_id(broker_id(node))
            .with_host(text(address.host))
            .with_port(address.port.into()),
        Err(failure) => coordinator
            .with_error_code(failure.code.code())
            .with_error_message(message(&failure))
            .with_node_id(BrokerId(-1))
            .with_port(-1),
    }
}
