//! FindCoordinator. The first to ask for one of either kind has its internal topic made.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{broker_id, message, text};
use crate::broker::request::Request;
use crate::controller::{Broker, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordination::partition_of;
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
    let topic = match asked.key_type {
        GROUP => Ok(OFFSETS_TOPIC),
        TRANSACTION => Ok(TRANSACTIONS_TOPIC),
        SHARE if request.version() >= FIRST_WITH_SHARE_GROUPS => Err(Failure::new(
            ErrorCode::CoordinatorNotAvailable,
            "this release has no share groups",
        )),
        _ => Err(ErrorCode::InvalidRequest.into()),
    };
    if let Ok(topic) = topic
        && !keys.is_empty()
    {
        request.make_internal_topic(topic).await;
    }

    let image = &shard.metadata().image;
    let mut coordinators = keys.into_iter().map(|key| {
        let find = |topic| {
            coordinator(image, topic, &key).ok_or(ErrorCode::CoordinatorNotAvailable.into())
        };
        describe(request, topic.clone().and_then(find)).with_key(key)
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

fn coordinator<'a>(image: &'a Image, topic: &str, id: &str) -> Option<&'a Broker> {
    let partitions = &image.topic_named(topic)?.partitions;
    image.brokers.get(&partitions[partition_of(id, partitions.len())].leader?)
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
