//! Metadata: the brokers, and who leads each partition. Asking for a topic may create it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};

use super::{
    ALL_CLUSTER_OPERATIONS, ALL_TOPIC_OPERATIONS, broker_id, operations, text, topic_name,
};

use crate::broker::request::Request;
use crate::controller::{
    Command, Image, MAX_PARTITIONS_AT_ONCE, NewTopic, Placement, Refusal, Topic, TopicRef,
    is_internal,
};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::{Id, TopicId, TopicName};

pub async fn handle(request: &Request, asked: MetadataRequest) -> MetadataResponse {
    let shard = request.shard();
    // Version 0 has no null, and asks for every topic with an empty list.
    let wanted =
        asked.topics.filter(|topics| request.version() > 0 || !topics.is_empty()).map(distinct);
    let refusals = match &wanted {
        Some(wanted) if asked.allow_auto_topic_creation && shard.config.auto_create_topics => {
            create_missing(request, wanted).await
        }
        _ => BTreeMap::new(),
    };

    let metadata = shard.metadata();
    let image = &metadata.image;
    let mut topics: Vec<_> = match &wanted {
        Some(wanted) => wanted.iter().map(|topic| look_up(image, topic, &refusals)).collect(),
        None => image.topics.values().map(|topic| describe(image, topic)).collect(),
    };
    for topic in &mut topics {
        topic.topic_authorized_operations =
            operations(asked.include_topic_authorized_operations, ALL_TOPIC_OPERATIONS);
    }
    let brokers = image.live_brokers().map(|broker| {
        let address = request.address_of(broker);
        MetadataResponseBroker::default()
            .with_node_id(broker_id(broker.id))
            .with_host(text(address.host))
            .with_port(address.port.into())
            .with_rack(broker.rack.as_ref().map(text))
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(metadata.cluster_id)))
        .with_controller_id(shard.controller_for_clients(&metadata))
        .with_topics(topics)
        .with_cluster_authorized_operations(operations(
            asked.include_cluster_authorized_operations,
            ALL_CLUSTER_OPERATIONS,
        ))
}

/// In the order asked. A zero id means "by name".
fn distinct(topics: Vec<MetadataRequestTopic>) -> Vec<TopicRef> {
    let reference = |topic: MetadataRequestTopic| match topic.name {
        Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name.to_string()),
        _ => TopicRef::Id(TopicId(Id(topic.topic_id))),
    };
    let mut seen = BTreeSet::new();
    topics.into_iter().map(reference).filter(|topic| seen.insert(topic.clone())).collect()
}

/// Unlike Kafka, this waits, so that the very first answer shows a topic that takes records.
async fn create_missing(request: &Request, wanted: &[TopicRef]) -> BTreeMap<TopicName, ErrorCode> {
    let (metadata, config) = (request.shard().metadata(), &request.shard().config);
    let missing = wanted.iter().filter_map(|topic| match topic {
        TopicRef::Name(name) if metadata.image.topic_named(name).is_none() => {
            TopicName::new(name).ok()
        }
        _ => None,
    });
    // The rest are unknown for now, and are created when the client asks again.
    let names: Vec<_> =
        missing.take(MAX_PARTITIONS_AT_ONCE / config.num_partitions as usize).collect();
    let create = |name: &TopicName| {
        if is_internal(name) {
            return Command::CreateTopic(NewTopic::internal(name, config, &metadata));
        }
        Command::CreateTopic(NewTopic {
            id: TopicId(Id::random()),
            name: name.clone(),
            placement: Placement::Spread {
                partitions: config.num_partitions,
                replicas: config.replication_factor,
            },
            overrides: Default::default(),
            validate_only: false,
            voters: metadata.voters.clone(),
        })
    };
    let outcomes =
        request.petition(names.iter().map(create).collect(), request.short_patience()).await;
    let refusals =
        names.into_iter().zip(outcomes).filter_map(|(name, outcome)| match outcome.err()? {
            Refusal::Unavailable | Refusal::TopicExists(_) | Refusal::NameReserved(_) => None,
            refusal => Some((name, Failure::from(refusal).code)),
        });
    refusals.collect()
}

fn look_up(
    image: &Image,
    topic: &TopicRef,
    refusals: &BTreeMap<TopicName, ErrorCode>,
) -> MetadataResponseTopic {
    let missing = |error: ErrorCode| MetadataResponseTopic::default().with_error_code(error.code());
    match topic {
        TopicRef::Id(id) => match image.topics.get(id) {
            Some(topic) => describe(image, topic),
            None => missing(ErrorCode::UnknownTopicId).with_name(None).with_topic_id(id.0.0),
        },
        TopicRef::Name(name) => match image.topic_named(name) {
            Some(topic) => describe(image, topic),
            None if TopicName::new(name).is_err() => {
                missing(ErrorCode::InvalidTopicException).with_name(Some(topic_name(name)))
            }
            None => {
                let error = refusals
                    .get(name.as_str())
                    .copied()
                    .unwrap_or(ErrorCode::UnknownTopicOrPartition);
                missing(error).with_name(Some(topic_name(name)))
            }
        },
    }
}

fn describe(image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        let offline = state.replicas.iter().copied().filter(|&node| !image.is_live(node));
        MetadataResponsePartition::default()
            .with_error_code(state.leader.map_or(ErrorCode::LeaderNotAvailable.code(), |_| 0))
            .with_offline_replicas(offline.map(broker_id).collect())
            .with_partition_index(index)
            .with_leader_id(state.leader.map_or(BrokerId(-1), broker_id))
            .with_leader_epoch(state.leader_epoch.to_wire())
            .with_replica_nodes(state.replicas.iter().copied().map(broker_id).collect())
            .with_isr_nodes(state.in_sync.iter().copied().map(broker_id).collect())
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
