//! Topics and groups that are made, changed, described and deleted.

use kafka_protocol::messages::create_partitions_request::*;
use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::incremental_alter_configs_request::*;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::dice::Dice;
use crate::pair::{Outcome, Pair, text};

const STEPS: usize = 30;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

/// An operation, a setting and its value.
type Edit<'a> = (i8, &'a str, Option<&'a str>);

/// Each with a right value, and then others.
type Settings = &'static [(&'static str, &'static [&'static str])];

const TOPIC_SETTINGS: Settings = &[
    ("cleanup.policy", &["compact", "delete", "compact,delete", "shred"]),
    ("compression.type", &["zstd", "producer", "zip"]),
    ("delete.retention.ms", &["1000", "0", "-1"]),
    ("max.compaction.lag.ms", &["5000", "0"]),
    ("max.message.bytes", &["2000", "-1", "2147483648"]),
    ("message.timestamp.type", &["LogAppendTime", "Never"]),
    ("min.cleanable.dirty.ratio", &["0.25", "1.5"]),
    ("min.compaction.lag.ms", &["1000", "9000", "-1"]),
    ("retention.ms", &["3600000", "-1", "-2", "soon", ""]),
    ("segment.bytes", &["1048576", "1048575"]),
    ("unclean.leader.election.enable", &["true", "yes"]),
];

const GROUP_SETTINGS: Settings = &[
    ("consumer.assignment.interval.ms", &["500", "15001"]),
    ("consumer.heartbeat.interval.ms", &["6000", "4999", "15001"]),
    ("consumer.session.timeout.ms", &["50000", "44999", "long"]),
];

const BROKER_SETTINGS: Settings = &[
    ("log.cleaner.backoff.ms", &["1000", "-1"]),
    ("log.segment.bytes", &["2000000", "5", "large"]),
    ("message.max.bytes", &["2000", "-1"]),
];

pub fn sequence(pair: &mut Pair) -> Outcome {
    let steps: &[fn(&mut Pair, &Dice) -> Outcome] = &[
        create_topic,
        create_topic,
        delete_topic,
        create_partitions,
        describe_topics,
        describe_partitions,
        alter_settings,
        alter_settings,
        alter_settings,
        replace_settings,
        describe_settings,
        describe_settings,
        list_resources,
        describe_cluster,
        find_coordinator,
        elect_leaders,
        reassign,
        update_features,
    ];
    let dice = pair.dice.clone();
    pair.create("a", 2)?;
    (0..STEPS).try_for_each(|_| dice.pick(steps)(pair, &dice))
}

pub fn alteration(kind: i8, name: StrBytes, edits: &[Edit<'_>]) -> IncrementalAlterConfigsRequest {
    let configs = edits.iter().map(|&(operation, name, value)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(name))
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name)
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn some_topic(pair: &Pair) -> TopicName {
    let name = pair.name(pair.dice.pick(&["a", "a", "b"]));
    pair.dice.mostly(name, &[text(""), text(".."), text("no spaces")])
}

fn some_resource(pair: &Pair) -> (i8, StrBytes, Settings) {
    match pair.dice.roll(0..=4) {
        0 => (BROKER, text("1"), BROKER_SETTINGS),
        1 => (GROUP, pair.dice.mostly(pair.name("group"), &[text("")]), GROUP_SETTINGS),
        _ => (TOPIC, some_topic(pair).0, TOPIC_SETTINGS),
    }
}

fn some_values(dice: &Dice, settings: Settings) -> Vec<(&'static str, Option<&'static str>)> {
    let chosen = settings.iter().filter(|_| dice.one_in(settings.len() as i32 / 2 + 1));
    let values = chosen.map(|&(name, values)| (name, dice.pick(&[values[0], dice.pick(values)])));
    values.map(|(name, value)| (name, dice.mostly(Some(value), &[None]))).collect()
}

fn create_topic(pair: &mut Pair, dice: &Dice) -> Outcome {
    let configs = some_values(dice, TOPIC_SETTINGS).into_iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(value.map(text))
    });
    let mut topic = CreatableTopic::default()
        .with_name(some_topic(pair))
        .with_num_partitions(dice.mostly(dice.pick(&[-1, 1, 3]), &[0, -2]))
        .with_replication_factor(dice.mostly(dice.pick(&[-1, 1]), &[0, 2]))
        .with_configs(configs.collect());
    if dice.one_in(4) {
        let assignment = CreatableReplicaAssignment::default()
            .with_partition_index(dice.mostly(0, &[1]))
            .with_broker_ids(some_replicas(dice));
        topic = topic.with_num_partitions(-1).with_assignments(vec![assignment]);
    }
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic; dice.mostly(1, &[0, 2])])
        .with_validate_only(dice.one_in(5));
    pair.change(&request, dice.version::<CreateTopicsRequest>()).map(drop)
}

fn some_replicas(dice: &Dice) -> Vec<BrokerId> {
    dice.pick(&[&[1][..], &[1], &[1], &[], &[2], &[1, 1]]).iter().copied().map(BrokerId).collect()
}

fn delete_topic(pair: &mut Pair, dice: &Dice) -> Outcome {
    let (version, name) = (dice.version::<DeleteTopicsRequest>(), some_topic(pair));
    let (request, count) = (DeleteTopicsRequest::default(), dice.mostly(1, &[2]));
    let by_name = DeleteTopicState::default().with_name(Some(name.clone()));
    let by_id = DeleteTopicState::default().with_topic_id(pair.missing_topic().id);
    let request = match version {
        ..6 => request.with_topic_names(vec![name; count]),
        _ => request.with_topics(vec![dice.pick(&[by_name.clone(), by_name, by_id]); count]),
    };
    pair.change(&request.with_timeout_ms(10_000), version).map(drop)
}

fn create_partitions(pair: &mut Pair, dice: &Dice) -> Outcome {
    let assignment = CreatePartitionsAssignment::default().with_broker_ids(some_replicas(dice));
    let topic = CreatePartitionsTopic::default()
        .with_name(some_topic(pair))
        .with_count(dice.roll(0..=5))
        .with_assignments(dice.one_in(3).then(|| vec![assignment]));
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic; dice.mostly(1, &[2])])
        .with_timeout_ms(10_000)
        .with_validate_only(dice.one_in(5));
    pair.change(&request, dice.version::<CreatePartitionsRequest>()).map(drop)
}

fn describe_topics(pair: &mut Pair, dice: &Dice) -> Outcome {
    let version = dice.version::<MetadataRequest>();
    let topic = MetadataRequestTopic::default().with_name(Some(some_topic(pair)));
    let request = MetadataRequest::default()
        .with_topics(Some(vec![topic]))
        .with_include_cluster_authorized_operations((8..=10).contains(&version) && dice.one_in(2))
        .with_include_topic_authorized_operations(version >= 8 && dice.one_in(2));
    pair.ask(&request, version).map(drop)
}

fn describe_partitions(pair: &mut Pair, dice: &Dice) -> Outcome {
    let cursor =
        Cursor::default().with_topic_name(some_topic(pair)).with_partition_index(dice.roll(-1..=2));
    let topics = ["b", "a"].map(|name| TopicRequest::default().with_name(pair.name(name)));
    let request = DescribeTopicPartitionsRequest::default()
        .with_topics(topics.into())
        .with_response_partition_limit(dice.pick(&[0, 1, 2, 2000]))
        .with_cursor(dice.one_in(2).then_some(cursor));
    pair.ask(&request, 0).map(drop)
}

/// Other sequences share the broker, so a change to it is only validated.
fn alter_settings(pair: &mut Pair, dice: &Dice) -> Outcome {
    let (kind, name, settings) = some_resource(pair);
    let values = some_values(dice, settings).into_iter();
    let edits: Vec<_> =
        values.map(|(name, value)| (dice.pick(&[0, 0, 0, 0, 1, 2, 3]), name, value)).collect();
    let request =
        alteration(kind, name, &edits).with_validate_only(kind == BROKER || dice.one_in(5));
    pair.change(&request, dice.version::<IncrementalAlterConfigsRequest>()).map(drop)
}

fn replace_settings(pair: &mut Pair, dice: &Dice) -> Outcome {
    let (kind, name, settings) = some_resource(pair);
    let configs = some_values(dice, settings).into_iter().map(|(name, value)| {
        let config = alter_configs_request::AlterableConfig::default();
        config.with_name(text(name)).with_value(value.map(text))
    });
    let resource = alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name)
        .with_configs(configs.collect());
    let request = AlterConfigsRequest::default()
        .with_resources(vec![resource])
        .with_validate_only(kind == BROKER || dice.one_in(5));
    pair.change(&request, dice.version::<AlterConfigsRequest>()).map(drop)
}

fn describe_settings(pair: &mut Pair, dice: &Dice) -> Outcome {
    let (version, (kind, name, settings)) =
        (dice.version::<DescribeConfigsRequest>(), some_resource(pair));
    let keys = settings.iter().map(|(name, _)| text(name)).collect();
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name)
        .with_configuration_keys((kind != TOPIC || dice.one_in(2)).then_some(keys));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_synonyms(dice.one_in(2))
        .with_include_documentation(version >= 3 && dice.one_in(2));
    pair.ask(&request, version).map(drop)
}

fn list_resources(pair: &mut Pair, dice: &Dice) -> Outcome {
    let version = dice.version::<ListConfigResourcesRequest>();
    let kinds = dice.some([TOPIC, BROKER, 8, 16, GROUP, dice.mostly(TOPIC, &[3])]);
    let request = ListConfigResourcesRequest::default();
    pair.ask(&request.with_resource_types(if version == 0 { vec![] } else { kinds }), version)
        .map(drop)
}

fn describe_cluster(pair: &mut Pair, dice: &Dice) -> Outcome {
    let version = dice.version::<DescribeClusterRequest>();
    let request = DescribeClusterRequest::default()
        .with_include_cluster_authorized_operations(dice.one_in(2))
        .with_endpoint_type(if version == 0 { 1 } else { dice.pick(&[1, 1, 2, 3]) })
        .with_include_fenced_brokers(version >= 2 && dice.one_in(2));
    pair.ask(&request, version).map(drop)
}

fn find_coordinator(pair: &mut Pair, dice: &Dice) -> Outcome {
    let (version, keys) =
        (dice.version::<FindCoordinatorRequest>(), [pair.name("group"), text("")]);
    let request = match version {
        ..4 => FindCoordinatorRequest::default().with_key(dice.pick(&keys)),
        _ => FindCoordinatorRequest::default().with_coordinator_keys(dice.some(keys)),
    };
    let kind = if version == 0 { 0 } else { dice.mostly(0, &[9]) };
    pair.ask(&request.with_key_type(kind), version).map(drop)
}

fn elect_leaders(pair: &mut Pair, dice: &Dice) -> Outcome {
    let version = dice.version::<ElectLeadersRequest>();
    let topic = elect_leaders_request::TopicPartitions::default()
        .with_topic(some_topic(pair))
        .with_partitions(dice.some([0, 1, 9]));
    let request = ElectLeadersRequest::default()
        .with_election_type(if version == 0 { 0 } else { dice.pick(&[0, 1]) })
        .with_topic_partitions(Some(vec![topic]));
    pair.ask(&request, version).map(drop)
}

fn reassign(pair: &mut Pair, dice: &Dice) -> Outcome {
    let partition = alter_partition_reassignments_request::ReassignablePartition::default()
        .with_partition_index(dice.pick(&[0, 0, 9]))
        .with_replicas((!dice.one_in(4)).then(|| some_replicas(dice)));
    let topic = alter_partition_reassignments_request::ReassignableTopic::default()
        .with_name(some_topic(pair))
        .with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    pair.change(&request, dice.version::<AlterPartitionReassignmentsRequest>())?;
    pair.ask(&ListPartitionReassignmentsRequest::default().with_topics(None), 0).map(drop)
}

/// This too is only validated.
fn update_features(pair: &mut Pair, dice: &Dice) -> Outcome {
    let update = FeatureUpdateKey::default()
        .with_feature(text(dice.mostly("group.version", &["no.such.feature"])))
        .with_max_version_level(dice.roll(-1..=2) as i16)
        .with_upgrade_type(dice.roll(0..=3) as i8);
    let request = UpdateFeaturesRequest::default()
        .with_feature_updates(vec![update])
        .with_validate_only(true);
    pair.ask(&request, dice.pick(&[1, 2])).map(drop)
}
