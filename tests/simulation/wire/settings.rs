//! Describing and changing the settings of topics, brokers and groups.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Setting, DescribeConfigsResult,
};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use ringwater::record::{BatchBuilder, Codec};
use ringwater::runtime::sleep;

use super::client::*;
use super::{like_kafka, unlike_kafka, with_settings};

/// A type of resource, and its name.
pub type Resource<'a> = (i8, &'a str);
pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
const THIS_NODE: Resource = (BROKER, "1");
pub const ALL_NODES: Resource = (BROKER, "");

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

const FROM_TOPIC: i8 = 1;
const FROM_NODE: i8 = 2;
pub const FROM_CLUSTER: i8 = 3;
const FROM_START: i8 = 4;
const BY_DEFAULT: i8 = 5;
const FROM_GROUP: i8 = 8;

/// Kafka answers a change before its broker has seen it.
pub const SETTLING: Duration = Duration::from_millis(500);

pub fn alteration(
    (kind, name): Resource<'_>,
    edits: &[(i8, &str, &str)],
) -> IncrementalAlterConfigsRequest {
    let configs = edits.iter().map(|&(operation, name, value)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(name))
            .with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn replacement(
    (kind, name): Resource<'_>,
    settings: &[(&str, Option<&str>)],
) -> AlterConfigsRequest {
    let configs = settings.iter().map(|&(name, value)| {
        alter_configs_request::AlterableConfig::default()
            .with_name(text(name))
            .with_value(value.map(text))
    });
    let resource = alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

fn question((kind, name): Resource<'_>, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

fn synonyms(setting: &Setting) -> Vec<(&str, &str, i8)> {
    setting.synonyms.iter().map(|it| (&*it.name, it.value.as_deref().unwrap(), it.source)).collect()
}

fn gzipped(value: &str) -> Bytes {
    batch_from(BatchBuilder::default().compressed(Codec::Gzip), &["small", value])
}

impl Client {
    async fn try_alter(
        &mut self,
        resource: Resource<'_>,
        edits: &[(i8, &str, &str)],
    ) -> Option<ResponseError> {
        error(self.call(&alteration(resource, edits), 1).await.responses[0].error_code)
    }

    pub async fn alter(&mut self, resource: Resource<'_>, edits: &[(i8, &str, &str)]) {
        assert_eq!(self.try_alter(resource, edits).await, None, "{edits:?}");
        sleep(SETTLING).await;
    }

    async fn settings(&mut self, resource: Resource<'_>) -> DescribeConfigsResult {
        self.call(&question(resource, None).with_include_synonyms(true), 4).await.results.remove(0)
    }

    async fn setting(&mut self, resource: Resource<'_>, name: &str) -> Setting {
        let all = self.settings(resource).await.configs;
        all.into_iter().find(|it| *it.name == *name).unwrap_or_else(|| panic!("there is no {name}"))
    }

    /// And its source.
    pub async fn value_of(&mut self, resource: Resource<'_>, name: &str) -> (String, i8) {
        let setting = self.setting(resource, name).await;
        (setting.value.unwrap().to_string(), setting.config_source)
    }
}

#[test]
fn every_version_describes_a_topics_settings_and_gives_only_what_is_asked_for() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[("segment.bytes", "1073741824")]).await;
        let resource = (TOPIC, topic.name.as_str());
        for version in 1..=4 {
            let request = question(resource, Some(&["segment.bytes", "no.such.setting"]));
            let full = request
                .clone()
                .with_include_synonyms(true)
                .with_include_documentation(version >= 3);
            let [full] = &client.call(&full, version).await.results[0].configs[..] else {
                panic!()
            };
            assert_eq!(
                (full.config_source, full.read_only, full.is_sensitive),
                (FROM_TOPIC, false, false)
            );
            assert_eq!(
                synonyms(full),
                [
                    ("segment.bytes", "1073741824", FROM_TOPIC),
                    ("log.segment.bytes", "1073741824", BY_DEFAULT)
                ]
            );
            assert_eq!(full.documentation.as_ref().is_some_and(|it| !it.is_empty()), version >= 3);

            let bare = client.call(&request, version).await.results.remove(0).configs.remove(0);
            assert!(bare.synonyms.is_empty() && bare.documentation.is_none_or(|it| it.is_empty()));
        }
        let with_no_keys = client.call(&question(resource, Some(&[])), 4).await;
        assert_eq!(
            with_no_keys.results[0].configs.len(),
            client.settings(resource).await.configs.len()
        );
    });
}

#[test]
fn a_topic_has_each_of_kafkas_settings_with_its_type_and_takes_back_what_it_shows() {
    const TYPES: [(i8, &str); 6] = [
        (
            1,
            "errors.deadletterqueue.group.enable preallocate remote.log.copy.disable \
             remote.log.delete.on.disable remote.storage.enable unclean.leader.election.enable",
        ),
        (2, "compression.type message.timestamp.type"),
        (
            3,
            "compression.gzip.level compression.lz4.level compression.zstd.level index.interval.bytes \
             max.decompressed.message.bytes max.message.bytes min.insync.replicas segment.bytes \
             segment.index.bytes",
        ),
        (
            5,
            "delete.retention.ms file.delete.delay.ms flush.messages flush.ms local.retention.bytes \
             local.retention.ms max.compaction.lag.ms message.timestamp.after.max.ms \
             message.timestamp.before.max.ms min.compaction.lag.ms remote.copy.lag.bytes \
             remote.copy.lag.ms retention.bytes retention.ms segment.jitter.ms segment.ms",
        ),
        (6, "min.cleanable.dirty.ratio"),
        (
            7,
            "cleanup.policy follower.replication.throttled.replicas leader.replication.throttled.replicas",
        ),
    ];
    const OURS: [&str; 2] = ["ack.durability", "max.decompressed.batch.bytes"];
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let mut shown = client.settings((TOPIC, &topic.name)).await.configs;
        shown.retain(|it| !OURS.contains(&it.name.as_str()));
        shown.sort_by_key(|it| (it.config_type, it.name.clone()));
        let expected =
            TYPES.iter().flat_map(|&(kind, names)| names.split(' ').map(move |name| (kind, name)));
        assert_eq!(
            Vec::from_iter(shown.iter().map(|it| (it.config_type, &*it.name))),
            Vec::from_iter(expected)
        );

        let copy: Vec<_> =
            shown.iter().map(|it| (&*it.name, it.value.as_deref().unwrap())).collect();
        assert!(copy.contains(&("min.insync.replicas", "1")));
        client.create(1, &copy).await;
    });
}

#[test]
fn a_broker_shows_numbers_as_numbers_and_says_which_settings_can_change() {
    like_kafka(async |mut client| {
        for setting in client.settings(THIS_NODE).await.configs {
            if let (3 | 5, Some(value)) = (setting.config_type, &setting.value) {
                assert!(value.parse::<i64>().is_ok(), "{setting:?}");
            }
        }
        for (name, is_read_only) in [
            ("broker.id", true),
            ("auto.create.topics.enable", true),
            ("log.roll.hours", true),
            ("log.cleaner.enable", true),
            ("log.cleaner.backoff.ms", false),
            ("log.segment.delete.delay.ms", false),
            ("producer.id.expiration.ms", false),
        ] {
            assert_eq!(client.setting(THIS_NODE, name).await.read_only, is_read_only, "{name}");
        }
        assert_eq!(client.value_of(THIS_NODE, "log.roll.hours").await, ("168".into(), BY_DEFAULT));
    });
}

#[test]
fn what_cannot_be_described_gets_kafkas_code() {
    like_kafka(async |mut client| {
        for (resource, expected) in [
            ((TOPIC, "missing"), Some(UnknownTopicOrPartition)),
            ((TOPIC, "a/b"), Some(InvalidTopicException)),
            ((TOPIC, ""), Some(InvalidTopicException)),
            ((BROKER, "2"), Some(InvalidRequest)),
            ((BROKER, "one"), Some(InvalidRequest)),
            ((GROUP, ""), Some(InvalidRequest)),
            ((64, "x"), Some(InvalidRequest)),
            ((8, "1"), None),
        ] {
            assert_eq!(error(client.settings(resource).await.error_code), expected, "{resource:?}");
        }
    });
}

#[test]
fn a_time_that_a_broker_takes_in_several_units_has_no_default_among_its_synonyms() {
    like_kafka(async |mut client| {
        for name in ["flush.ms", "retention.ms", "segment.jitter.ms", "segment.ms"] {
            let topic = client.create(1, &[(name, "5000")]).await;
            let setting = client.setting((TOPIC, &topic.name), name).await;
            assert_eq!(synonyms(&setting), [(name, "5000", FROM_TOPIC)]);
        }
    });
}

#[test]
fn a_resource_that_is_named_twice_is_described_twice() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let names = ["flush.ms", "segment.ms"];
        let resources =
            names.map(|name| question((TOPIC, &topic.name), Some(&[name])).resources.remove(0));
        let request = DescribeConfigsRequest::default().with_resources(resources.into());
        let results = client.call(&request, 4).await.results;
        assert_eq!(Vec::from_iter(results.iter().map(|it| &*it.configs[0].name)), names);
    });
}

#[test]
fn an_answer_has_room_for_all_that_there_is_and_a_thousand_descriptions_more() {
    unlike_kafka(async |mut client| {
        client.create(1, &[]).await;
        let mut request = question((GROUP, "readers"), None);
        request.resources = vec![request.resources.remove(0); 1002];
        let results = client.call(&request, 4).await.results;
        assert_eq!(results.iter().position(|it| it.configs.is_empty()), Some(1001));
        assert_eq!(error(results[1001].error_code), Some(InvalidRequest));
    });
}

#[test]
fn a_topic_falls_back_on_its_broker_and_then_on_the_cluster() {
    like_kafka(async |mut client| {
        let (name, twin) = ("file.delete.delay.ms", "log.segment.delete.delay.ms");
        let topic = client.create(1, &[(name, "1")]).await;
        let topic = (TOPIC, topic.name.as_str());
        client.alter(THIS_NODE, &[(SET, twin, "2")]).await;
        client.alter(ALL_NODES, &[(SET, twin, "3")]).await;
        let all = [
            (name, "1", FROM_TOPIC),
            (twin, "2", FROM_NODE),
            (twin, "3", FROM_CLUSTER),
            (twin, "60000", BY_DEFAULT),
        ];
        assert_eq!(synonyms(&client.setting(topic, name).await), all);
        assert_eq!(synonyms(&client.setting(THIS_NODE, twin).await), all[1..]);
        assert_eq!(synonyms(&client.setting(ALL_NODES, twin).await), all[2..3]);

        for (step, resource) in [topic, THIS_NODE, ALL_NODES].into_iter().enumerate() {
            client.alter(resource, &[(DELETE, all[step].0, "")]).await;
            let (_, value, source) = all[step + 1];
            assert_eq!(client.value_of(topic, name).await, (value.into(), source));
        }
        assert!(client.settings(ALL_NODES).await.configs.iter().all(|it| *it.name != *twin));
    });
}

#[test]
fn a_brokers_default_reaches_the_topics_that_exist_and_overrides_what_it_was_started_with() {
    with_settings(&[("message.max.bytes", "2000")], async |mut client| {
        let (open, own) =
            (client.create(3, &[]).await, client.create(3, &[("max.message.bytes", "2000")]).await);
        let name = "max.message.bytes";
        assert_eq!(client.value_of((TOPIC, &open.name), name).await, ("2000".into(), FROM_START));

        for (operation, expected) in [(SET, Some(MessageTooLarge)), (DELETE, None)] {
            let edit = (operation, "message.max.bytes", "500");
            assert_eq!(client.try_alter(ALL_NODES, &[edit]).await, None);
            let new = client.create(3, &[]).await;
            for partition in 0..3 {
                for (topic, expected) in [(&open, expected), (&new, expected), (&own, None)] {
                    let answer =
                        client.produce(topic, partition, batch(&[&"x".repeat(1000)])).await;
                    assert_eq!(error(answer.error_code), expected);
                }
            }
        }
    });
}

#[test]
fn every_version_of_the_old_request_replaces_all_that_was_set() {
    like_kafka(async |mut client| {
        for version in 0..=2 {
            let topic = client.create(1, &[("segment.ms", "7")]).await;
            let topic = (TOPIC, topic.name.as_str());
            let good = ("flush.ms", Some("8"));
            for (request, expected) in [
                (replacement(topic, &[good]).with_validate_only(true), None),
                (replacement(topic, &[good, good]), Some(InvalidRequest)),
                (replacement(topic, &[good, ("segment.ms", None)]), Some(InvalidRequest)),
                (replacement(topic, &[good, ("segment.ms", Some("0"))]), Some(InvalidConfig)),
                (replacement((TOPIC, "missing"), &[good]), Some(UnknownTopicOrPartition)),
                (replacement(THIS_NODE, &[("node.id", Some("2"))]), Some(InvalidRequest)),
            ] {
                let answer = client.call(&request, version).await.responses.remove(0);
                assert_eq!(error(answer.error_code), expected, "{request:?}");
            }
            assert_eq!(client.value_of(topic, "segment.ms").await, ("7".into(), FROM_TOPIC));

            assert_eq!(
                client.call(&replacement(topic, &[good]), version).await.responses[0].error_code,
                0
            );
            sleep(SETTLING).await;
            assert_eq!(client.value_of(topic, "flush.ms").await, ("8".into(), FROM_TOPIC));
            assert_eq!(client.value_of(topic, "segment.ms").await.1, BY_DEFAULT);
        }
    });
}

#[test]
fn a_list_is_added_to_and_taken_from_in_its_order() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let (topic, name) = ((TOPIC, topic.name.as_str()), "cleanup.policy");
        for (operation, items, expected) in [
            (APPEND, "compact", "delete,compact"),
            (APPEND, "delete", "delete,compact"),
            (SUBTRACT, "delete", "compact"),
            (SET, " compact , delete", "compact,delete"),
        ] {
            client.alter(topic, &[(operation, name, items)]).await;
            assert_eq!(client.value_of(topic, name).await, (expected.into(), FROM_TOPIC));
        }
    });
}

#[test]
fn a_keyword_in_any_case_is_read_back_as_kafka_spells_it() {
    unlike_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let topic = (TOPIC, topic.name.as_str());
        for (edit @ (_, name, _), expected) in [
            ((SET, "message.timestamp.type", "logappendtime"), "LogAppendTime"),
            ((SET, "compression.type", "GZIP"), "gzip"),
            ((SET, "compression.type", "Producer"), "producer"),
            ((SET, "cleanup.policy", "COMPACT, Delete"), "compact,delete"),
            ((SUBTRACT, "cleanup.policy", "delete"), "compact"),
        ] {
            client.alter(topic, &[edit]).await;
            assert_eq!(client.value_of(topic, name).await.0, expected);
        }
        assert!(client.value_of(THIS_NODE, "listeners").await.0.starts_with("PLAINTEXT://"));
    });
}

#[test]
fn a_wrong_change_gets_kafkas_code_and_changes_nothing() {
    like_kafka(async |mut client| {
        let (topic, group) = (client.create(1, &[]).await, fresh_name());
        let (topic, group) = ((TOPIC, topic.name.as_str()), (GROUP, group.as_str()));
        let for_topic = (SET, "max.compaction.lag.ms", "5");
        let for_node = (SET, "log.cleaner.backoff.ms", "5");
        let for_group = (SET, "consumer.heartbeat.interval.ms", "6000");
        for (resource, edits, expected) in [
            (topic, [for_topic, (SET, "no.such.setting", "1")], InvalidConfig),
            (topic, [for_topic, (SET, "compression.lz4.level", "18")], InvalidConfig),
            (topic, [for_topic, (SET, "min.compaction.lag.ms", "6")], InvalidConfig),
            (topic, [for_topic, (SET, "remote.storage.enable", "true")], InvalidConfig),
            (topic, [for_topic, (APPEND, "retention.ms", "1")], InvalidConfig),
            (topic, [for_topic, (APPEND, "cleanup.policy", "shred")], InvalidConfig),
            (topic, [for_topic, for_topic], InvalidRequest),
            ((TOPIC, "missing"), [for_topic, (SET, "flush.ms", "1")], UnknownTopicOrPartition),
            ((TOPIC, "a/b"), [for_topic, (SET, "flush.ms", "1")], InvalidTopicException),
            ((TOPIC, ""), [for_topic, (SET, "flush.ms", "1")], InvalidRequest),
            ((64, "x"), [for_topic, (SET, "flush.ms", "1")], InvalidRequest),
            (THIS_NODE, [for_node, (SET, "log.retention.ms", "soon")], InvalidRequest),
            (THIS_NODE, [for_node, (SET, "log.retention.hours", "1")], InvalidRequest),
            (THIS_NODE, [for_node, (SET, "num.partitions", "2")], InvalidRequest),
            (THIS_NODE, [for_node, (APPEND, "log.retention.ms", "1")], InvalidConfig),
            (ALL_NODES, [for_node, (SET, "log.segment.bytes", "1")], InvalidRequest),
            (
                ALL_NODES,
                [for_node, (SET, "group.consumer.assignment.interval.ms", "20000")],
                InvalidRequest,
            ),
            ((BROKER, "99"), [for_node, (SET, "log.retention.ms", "1")], InvalidRequest),
            (group, [for_group, (SET, "no.such.setting", "1")], InvalidConfig),
            (group, [for_group, (SET, "consumer.session.timeout.ms", "44999")], InvalidConfig),
            (group, [for_group, (SET, "consumer.session.timeout.ms", "60001")], InvalidConfig),
            (
                (GROUP, ""),
                [for_group, (SET, "consumer.session.timeout.ms", "50000")],
                InvalidRequest,
            ),
        ] {
            assert_eq!(
                client.try_alter(resource, &edits).await,
                Some(expected),
                "{resource:?} {edits:?}"
            );
        }
        sleep(SETTLING).await;
        for (resource, (_, name, _)) in
            [(topic, for_topic), (THIS_NODE, for_node), (group, for_group)]
        {
            assert_eq!(client.value_of(resource, name).await.1, BY_DEFAULT);
        }
    });
}

#[test]
fn a_group_is_listed_for_as_long_as_it_has_settings() {
    like_kafka(async |mut client| {
        let (id, name) = (fresh_name(), "consumer.session.timeout.ms");
        let groups = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]);
        for (operation, value, source) in
            [(SET, "50000", FROM_GROUP), (DELETE, "45000", BY_DEFAULT)]
        {
            client.alter((GROUP, &id), &[(operation, name, value)]).await;
            assert_eq!(client.value_of((GROUP, &id), name).await, (value.into(), source));
            let listed = client.call(&groups, 1).await.config_resources;
            assert!(listed.iter().all(|it| it.resource_type == GROUP));
            assert_eq!(listed.iter().any(|it| *it.resource_name == *id), operation == SET);
        }
    });
}

#[test]
fn resources_are_listed_by_type() {
    like_kafka(async |mut client| {
        let (topic, everything) =
            (client.create(1, &[]).await, ListConfigResourcesRequest::default());
        let listed = client.call(&everything, 1).await.config_resources;
        let listed: Vec<_> =
            listed.iter().map(|it| (it.resource_type, &*it.resource_name)).collect();
        assert!(listed.contains(&(TOPIC, &topic.name)) && listed.contains(&THIS_NODE));
        assert!(client.call(&everything, 0).await.config_resources.is_empty());
        let unknown = everything.with_resource_types(vec![TOPIC, 64]);
        assert_eq!(error(client.call(&unknown, 1).await.error_code), Some(UnsupportedVersion));
    });
}

#[test]
fn a_setting_that_would_do_nothing_is_refused_with_the_reason() {
    unlike_kafka(async |mut client| {
        let (topic, long_id) = (client.create(1, &[]).await, "g".repeat(1025));
        let topic = (TOPIC, topic.name.as_str());
        for (resource, name, value, code, reason) in [
            (topic, "local.retention.ms", "5", InvalidConfig, "no tiered storage"),
            (
                topic,
                "errors.deadletterqueue.group.enable",
                "true",
                InvalidConfig,
                "no share groups",
            ),
            ((GROUP, "g"), "streams.num.standby.replicas", "1", InvalidConfig, "streams groups"),
            (
                (GROUP, &long_id),
                "consumer.session.timeout.ms",
                "50000",
                PolicyViolation,
                "1024 bytes",
            ),
            (ALL_NODES, "log.retention.mss", "1", InvalidConfig, "did you mean log.retention.ms?"),
            (ALL_NODES, "max.connections", "1", InvalidRequest, "while the node runs"),
            ((8, "1"), "root", "DEBUG", InvalidRequest, "no log levels"),
            ((16, "m"), "interval.ms", "1000", InvalidRequest, "no client telemetry"),
        ] {
            let answer = client
                .call(&alteration(resource, &[(SET, name, value)]), 1)
                .await
                .responses
                .remove(0);
            assert_eq!(error(answer.error_code), Some(code), "{name}");
            assert!(answer.error_message.as_ref().unwrap().contains(reason), "{answer:?}");
        }
    });
}

#[test]
fn one_record_may_expand_only_so_far_but_a_plain_one_is_not_held_to_that() {
    like_kafka(async |mut client| {
        let topic = client
            .create(1, &[("max.decompressed.message.bytes", "1000"), ("retention.bytes", "-5")])
            .await;
        for (batch, expected) in [
            (gzipped(&"x".repeat(993)), None),
            (gzipped(&"x".repeat(994)), Some(InvalidRecord)),
            (batch(&[&"x".repeat(2000)]), None),
        ] {
            assert_eq!(error(client.produce(&topic, 0, batch).await.error_code), expected);
        }
    });
}

#[test]
fn a_thorough_lz4_level_stores_less_than_the_default() {
    like_kafka(async |mut client| {
        let value: String =
            (0..20_000_u64).map(|number| format!("{} ", number * number % 977)).collect();
        let mut sizes = Vec::new();
        for level in ["9", "12"] {
            let topic = client
                .create(1, &[("compression.type", "lz4"), ("compression.lz4.level", level)])
                .await;
            client.produce(&topic, 0, batch(&[&value])).await;
            let fetched = client.fetch(&topic.fetch(&[(0, 0)])).await.remove(0);
            assert!(records(&fetched) == [(0, value.clone())]);
            sizes.push(fetched.records.unwrap().len());
        }
        assert!(sizes[1] < sizes[0], "{sizes:?}");
    });
}

#[test]
fn the_segment_size_for_tests_holds_and_is_shown_where_it_is_set() {
    like_kafka(async |mut client| {
        let name = "internal.segment.bytes";
        let topic = client.create(1, &[(name, "500")]).await;
        assert_eq!(client.value_of((TOPIC, &topic.name), name).await, ("500".into(), FROM_TOPIC));
        for (size_bytes, expected) in [(300, None), (300, None), (600, Some(RecordListTooLarge))] {
            let answer = client.produce(&topic, 0, batch(&[&"x".repeat(size_bytes)])).await;
            assert_eq!(error(answer.error_code), expected);
        }
    });
}

#[test]
fn retention_first_looks_after_the_initial_delay_and_goes_by_a_changed_default() {
    with_settings(&[("log.initial.task.delay.ms", "10000")], async |mut client| {
        let topic = client.create(1, &[]).await;
        client.produce(&topic, 0, batch(&["old"])).await;
        client.alter(ALL_NODES, &[(SET, "log.retention.ms", "1")]).await;
        for expected in [None, Some(OffsetOutOfRange)] {
            sleep(Duration::from_secs(6)).await;
            assert_eq!(error(client.fetch(&topic.fetch(&[(0, 0)])).await[0].error_code), expected);
        }
    });
}
