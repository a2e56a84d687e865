//! CreateTopics. It is answered once this node's metadata shows the topics.

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::settings::describe_topic;
use super::{message, nodes, repeated, sift};
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::config::{Layers, NodeConfig};
use crate::controller::{
    Command, MAX_PARTITIONS_AT_ONCE, NewTopic, Outcome, Placement, Refusal, Topic,
};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::{Id, TopicId, TopicName};
use crate::zab::NodeId;

pub async fn handle(request: &Request, mut asked: CreateTopicsRequest) -> CreateTopicsResponse {
    let (config, metadata) = (&request.shard().config, request.shard().metadata());
    let repeats = repeated(asked.topics.iter().map(|topic| topic.name.clone()));
    let mut answered = std::collections::BTreeSet::new();
    asked.topics.retain(|topic| answered.insert(topic.name.clone()));

    let parse = |topic: &CreatableTopic| {
        if repeats.contains(&topic.name) {
            return Err(Failure::new(
                ErrorCode::InvalidRequest,
                "the request names this topic twice",
            ));
        }
        parse(topic, config, asked.validate_only, &metadata.voters)
    };
    let (topics, gaps) = sift(asked.topics.iter().map(parse));
    let outcomes = if topics.iter().map(|topic| topic.placement.partition_count()).sum::<usize>()
        > MAX_PARTITIONS_AT_ONCE
    {
        vec![Err(Refusal::TooManyPartitions); topics.len()]
    } else {
        request
            .petition(
                topics.into_iter().map(Command::CreateTopic).collect(),
                patience(asked.timeout_ms),
            )
            .await
    };

    let outcomes = gaps.fill(outcomes.into_iter().map(|outcome| outcome.map_err(Failure::from)));
    let results = asked.topics.iter().zip(outcomes).map(|(topic, outcome)| {
        let result = CreatableTopicResult::default().with_name(topic.name.clone());
        match outcome {
            Ok(Outcome::Topic(created)) => {
                describe(result, &created, &metadata.image.layers(Some(config)))
            }
            Ok(other) => unreachable!("creating a topic gave {other:?}"),
            Err(failure) => {
                result.with_error_code(failure.code.code()).with_error_message(message(&failure))
            }
        }
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn parse(
    topic: &CreatableTopic,
    config: &NodeConfig,
    validate_only: bool,
    voters: &[NodeId],
) -> Result<NewTopic, Failure> {
    let name = TopicName::new(&topic.name)?;
    let setting = |name: &str, value: Option<&str>| match value {
        Some(value) => Ok((name.to_owned(), value.trim().to_owned())),
        None => Err(Failure::new(ErrorCode::InvalidConfig, format!("{name:?} has no value"))),
    };
    let overrides = topic
        .configs
        .iter()
        .map(|config| setting(&config.name, config.value.as_deref()))
        .collect::<Result<_, _>>()?;
    Ok(NewTopic {
        id: TopicId(Id::random()),
        name,
        placement: placement(topic, config)?,
        overrides,
        validate_only,
        voters: voters.to_vec(),
    })
}

/// -1 stands for the node's default. Any other negative count becomes 0, which is refused.
fn placement(topic: &CreatableTopic, config: &NodeConfig) -> Result<Placement, Failure> {
    match (topic.num_partitions, topic.replication_factor) {
        (partitions, replicas) if topic.assignments.is_empty() => Ok(Placement::Spread {
            partitions: if partitions == -1 {
                config.num_partitions
            } else {
                partitions.max(0) as u32
            },
            replicas: if replicas == -1 {
                config.replication_factor
            } else {
                Some(replicas.max(0) as u16)
            },
        }),
        (-1, -1) => assigned(topic.assignments.iter().collect()),
        _ => Err(Failure::new(
            ErrorCode::InvalidRequest,
            "give either assignments or counts, not both",
        )),
    }
}

fn assigned(mut partitions: Vec<&CreatableReplicaAssignment>) -> Result<Placement, Failure> {
    partitions.sort_by_key(|partition| partition.partition_index);
    if !(0..).zip(&partitions).all(|(index, partition)| partition.partition_index == index) {
        return Err(Failure::new(
            ErrorCode::InvalidReplicaAssignment,
            "partitions must be numbered from 0, each once",
        ));
    }
    Ok(Placement::Assigned(partitions.iter().map(|it| nodes(&it.broker_ids)).collect()))
}

fn describe(
    result: CreatableTopicResult,
    topic: &Topic,
    layers: &Layers<'_>,
) -> CreatableTopicResult {
    let configs = describe_topic(layers, topic).map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into())
            .with_value(Some(setting.value.into()))
            .with_config_source(setting.source as i8)
    });
    result
        .with_topic_id(topic.id.0.0)
        .with_error_message(None)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16)
        .with_configs(Some(configs.collect()))
}
