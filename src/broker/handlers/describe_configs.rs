//! DescribeConfigs: the settings of topics, of groups and of this broker, and those of all brokers.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::code_and_message;
use super::settings::{BROKER_LOGGER, describe_topic, invalid, resource};
use crate::broker::Shard;
use crate::broker::request::Request;
use crate::config::{Described, Source, Synonym};
use crate::controller::{DEFAULT_REPLICAS, Metadata, Refusal, Resource};
use crate::protocol::Failure;
use crate::runtime;

/// What describing one resource counts as; see [`Shard::pace`].
const WORK_BYTES: usize = 64 << 10;

/// A description has a thousand times the bytes of its question. So one answer has room for each
/// topic and each group with settings, and for only this many more.
const SPARE_DESCRIPTIONS: usize = 1000;

pub async fn handle(request: &Request, asked: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let (shard, metadata) = (request.shard(), request.shard().metadata());
    let image = &metadata.image;
    let mut room = image.topics.len() + image.group_overrides.len() + SPARE_DESCRIPTIONS;
    let mut results = Vec::new();
    for wanted in &asked.resources {
        let outcome = match resource(wanted.resource_type, &wanted.resource_name) {
            Ok(_) if room == 0 => Err(invalid("the answer is full; ask for fewer resources")),
            Ok(resource) => describe(shard, &metadata, resource).inspect(|_| room -= 1),
            Err(_) if wanted.resource_type == BROKER_LOGGER => Ok(Vec::new()),
            Err(failure) => Err(failure),
        };
        let (code, message) = code_and_message(&outcome);
        let keys: BTreeSet<_> =
            wanted.configuration_keys.iter().flatten().map(|it| it.as_str()).collect();
        let settings =
            outcome.into_iter().flatten().filter(|it| keys.is_empty() || keys.contains(it.name));
        results.push(
            DescribeConfigsResult::default()
                .with_resource_type(wanted.resource_type)
                .with_resource_name(wanted.resource_name.clone())
                .with_error_code(code)
                .with_error_message(message)
                .with_configs(settings.map(|setting| encode(setting, &asked)).collect()),
        );
        shard.pace(WORK_BYTES).await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn describe(
    shard: &Shard,
    metadata: &Metadata,
    resource: Resource,
) -> Result<Vec<Described>, Failure> {
    let (image, layers) = (&metadata.image, metadata.image.layers(Some(&shard.config)));
    let settings = match resource {
        Resource::Topic(name) => {
            let topic = image.topic_named(&name).ok_or(Refusal::UnknownName)?;
            return Ok(describe_topic(&layers, topic).collect());
        }
        Resource::Group(id) => layers.group(image.group_overrides.get(&id)).collect(),
        Resource::Node(Some(node)) if node == shard.node() => layers.node(),
        Resource::Node(Some(node)) => {
            return Err(invalid(format!(
                "this is broker {}; ask broker {node} itself",
                shard.node()
            )));
        }
        Resource::Node(None) => {
            let mut settings = image.layers(None).node();
            settings.iter_mut().for_each(|it| it.synonyms.truncate(1));
            settings.into_iter().filter(|it| it.source == Source::Cluster).collect()
        }
    };
    Ok(settings.into_iter().map(|it| it.with_auto_as(|name| auto(shard, metadata, name))).collect())
}

/// What `auto` comes to for a node's setting.
fn auto(shard: &Shard, metadata: &Metadata, name: &str) -> Option<usize> {
    let (config, shards) = (&shard.config, shard.post.shard_count());
    let nodes: BTreeSet<_> = metadata.image.brokers.keys().chain(&metadata.voters).collect();
    let replicas = nodes.len().min(DEFAULT_REPLICAS);
    let file_limit = runtime::disk().max_open_files();
    Some(match name {
        "default.replication.factor" => replicas,
        "min.insync.replicas" => config.replication_factor.map_or(replicas, usize::from) / 2 + 1,
        "transaction.state.log.min.isr" => {
            nodes.len().min(config.transactions_replicas.into()) / 2 + 1
        }
        "num.shards" => shards,
        "max.connections" => config.connection_limit(file_limit, shards),
        "log.max.open.files" => config.open_files_per_shard(file_limit, shards),
        _ => return None,
    })
}

fn encode(setting: Described, asked: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonym = |Synonym { name, value, source }| {
        DescribeConfigsSynonym::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
            .with_source(source as i8)
    };
    let synonyms = setting.synonyms.into_iter().filter(|_| asked.include_synonyms);
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(Some(setting.value.into()))
        .with_read_only(setting.is_read_only)
        .with_config_source(setting.source as i8)
        .with_synonyms(synonyms.map(synonym).collect())
        .with_config_type(setting.kind as i8)
        .with_documentation(asked.include_documentation.then(|| setting.doc.into()))
}
