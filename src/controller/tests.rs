use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::config::{GroupBounds, HostPort};
use crate::record::LeaderEpoch;
use crate::replication::{BrokerEpoch, Replicas};
use crate::storage::{TopicId, TopicName};
use crate::zab::State;

fn id(number: u128) -> Id {
    Id(uuid::Uuid::from_u128(number))
}

fn apply(image: &mut Image, command: Command) -> Result<Outcome, Refusal> {
    let (records, mut outcomes) = image.decide(vec![command]);
    image.replay(&records.unwrap_or_default());
    outcomes.remove(0)
}

fn register(node: u32, life: u128, rack: Option<u8>) -> Command {
    let broker = Broker {
        id: NodeId(node),
        epoch: BrokerEpoch(0),
        incarnation: id(life),
        directory: Id::default(),
        address: HostPort { host: "localhost".into(), port: 9092 },
        rack: rack.map(|rack| rack.to_string()),
        peer_address: None,
        topic_defaults: Default::default(),
        is_fenced: false,
        is_leaving: false,
    };
    Command::RegisterBroker(broker, None)
}

/// Live brokers from 0 up, in these racks.
fn cluster(racks: impl IntoIterator<Item = Option<u8>>) -> Image {
    let mut image = Image::default();
    for (node, rack) in (0..).zip(racks) {
        apply(&mut image, register(node, 0, rack)).unwrap();
        apply(&mut image, Command::UnfenceBroker(NodeId(node), BrokerEpoch(0))).unwrap();
    }
    image
}

fn create(number: u128, name: &str, partitions: u32) -> Command {
    Command::CreateTopic(NewTopic {
        id: TopicId(id(number)),
        name: TopicName::new(name).unwrap(),
        placement: Placement::Spread { partitions, replicas: Some(1) },
        overrides: [("retention.ms".into(), "5".into())].into(),
        validate_only: false,
        voters: Vec::new(),
    })
}

fn configure(resource: Resource, name: &str, value: &str, replaces: bool) -> Command {
    Command::Configure(Reconfiguration {
        resource,
        edits: vec![(name.into(), Edit::Set(value.into()))],
        replaces,
        validate_only: false,
        bounds: GroupBounds::of(&NodeConfig::default()),
    })
}

fn configure_group(id: impl ToString) -> Command {
    configure(Resource::Group(id.to_string()), "consumer.session.timeout.ms", "50000", false)
}

fn spread(image: &Image, partitions: u32, replicas: u16) -> Result<Vec<Replicas>, Refusal> {
    image.place(Placement::Spread { partitions, replicas: Some(replicas) }, &[])
}

fn leaders(image: &Image, topic: &str) -> Vec<(Option<u32>, LeaderEpoch)> {
    let partitions = &image.topic_named(topic).unwrap().partitions;
    partitions.iter().map(|state| (state.leader.map(|node| node.0), state.leader_epoch)).collect()
}

/// The most that any of `0..brokers` has, less the least.
fn unevenness(brokers: usize, nodes: impl Iterator<Item = NodeId>) -> usize {
    let mut counts = vec![0; brokers];
    nodes.for_each(|node| counts[node.0 as usize] += 1);
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn a_snapshot_builds_the_same_image() {
    let mut image = cluster([None; 3]);
    let off = FeatureUpdate { name: "group.version".into(), level: 0, is_downgrade: true };
    for command in [
        Command::FenceBroker(NodeId(2), BrokerEpoch(0)),
        Command::UnregisterBroker { node: NodeId(2), voters: Vec::new() },
        Command::UpdateFeatures { updates: vec![off], validate_only: false },
        configure(Resource::Node(None), "log.retention.ms", "5", false),
        configure_group("readers"),
    ] {
        apply(&mut image, command).unwrap();
    }
    let delete = Command::DeleteTopic(TopicRef::Name("gone".into()));
    let (ids, restart) = (Command::TakeProducerIds, register(1, 1, None));
    for command in [create(1, "a.b", 1), create(2, "gone", 2), delete, ids, restart] {
        apply(&mut image, command).unwrap();
    }
    let mut rebuilt = Image::default();
    rebuilt
        .replay(&postcard::from_bytes(&postcard::to_stdvec(&image.snapshot()).unwrap()).unwrap());

    assert_eq!(rebuilt, image);
    assert!(Image::default().serves_consumer_protocol() && !rebuilt.serves_consumer_protocol());
    assert_eq!(apply(&mut rebuilt, Command::TakeProducerIds), Ok(Outcome::ProducerIds(1000..2000)));
    assert!(matches!(apply(&mut rebuilt, create(3, "a_b", 1)), Err(Refusal::NameCollides(_))));
}

#[test]
fn the_topic_of_offsets_stays_compacted_and_synced() {
    let (mut image, name) = (cluster([None]), "__consumer_offsets");
    apply(&mut image, create(1, name, 1)).unwrap();

    for (setting, value, replaces, is_allowed) in [
        ("cleanup.policy", "compact,delete", false, false),
        ("cleanup.policy", "", false, false),
        ("ack.durability", "page-cache", false, false),
        ("segment.ms", "1000", false, true),
        ("segment.ms", "2000", true, true),
    ] {
        let change = configure(Resource::Topic(name.into()), setting, value, replaces);
        assert_eq!(apply(&mut image, change).is_ok(), is_allowed, "{setting}={value}");
        let overrides = &image.topic_named(name).unwrap().overrides;
        assert_eq!(
            [&overrides["cleanup.policy"], &overrides["ack.durability"]],
            ["compact", "disk"]
        );
    }
}

#[test]
fn only_so_many_groups_have_settings() {
    let mut image = Image::default();
    for group in 0..settings::MAX_CONFIGURED_GROUPS {
        apply(&mut image, configure_group(group)).unwrap();
    }
    assert_eq!(apply(&mut image, configure_group("more")), Err(Refusal::TooManyGroupSettings));
    assert_eq!(apply(&mut image, configure_group(0)), Ok(Outcome::Done));
}

#[test]
fn a_restarted_broker_leads_nothing_until_it_is_unfenced_under_its_new_epoch() {
    let mut image = cluster([None, None]);
    apply(&mut image, create(1, "orders", 2)).unwrap();
    for _repeat in 0..2 {
        apply(&mut image, register(1, 7, None)).unwrap();
    }
    assert_eq!(leaders(&image, "orders"), [(Some(0), LeaderEpoch(0)), (None, LeaderEpoch(1))]);

    let unfence = |epoch| Command::UnfenceBroker(NodeId(1), BrokerEpoch(epoch));
    assert_eq!(apply(&mut image, unfence(0)), Err(Refusal::StaleBrokerEpoch));
    apply(&mut image, unfence(1)).unwrap();
    let late = Command::FenceBroker(NodeId(1), BrokerEpoch(0));
    assert_eq!(apply(&mut image, late), Err(Refusal::StaleBrokerEpoch));
    assert_eq!(leaders(&image, "orders"), [(Some(0), LeaderEpoch(0)), (Some(1), LeaderEpoch(2))]);
}

#[test]
fn a_broker_with_another_data_directory_is_told_what_it_has_lost() {
    let mut image = cluster([None, None]);
    apply(&mut image, create(1, "orders", 6)).unwrap();
    assert_eq!(apply(&mut image, register(1, 1, None)), Ok(Outcome::Done));
    let wiped =
        Broker { directory: id(9), incarnation: id(2), ..image.brokers[&NodeId(1)].clone() };
    assert_eq!(apply(&mut image, Command::RegisterBroker(wiped, None)), Ok(Outcome::Emptied(3)));
}

#[test]
fn a_repeated_creation_succeeds_once_and_never_brings_a_deleted_topic_back() {
    let mut image = cluster([None]);
    let created = apply(&mut image, create(1, "orders", 2));
    assert_eq!(image.decide(vec![create(1, "orders", 2)]), (None, vec![created]));

    apply(&mut image, Command::DeleteTopic(TopicRef::Name("orders".into()))).unwrap();
    assert_eq!(apply(&mut image, create(1, "orders", 2)), Err(Refusal::Unavailable));
}

#[test]
fn topics_of_one_partition_take_turns_on_the_brokers() {
    let mut image = cluster([Some(0), Some(0), Some(1)]);
    for number in 0..9 {
        apply(&mut image, create(number, &format!("topic-{number}"), 1)).unwrap();
    }
    let leaders = image.topics.values().map(|topic| topic.partitions[0].replicas[0]);
    assert_eq!(unevenness(3, leaders), 0);
}

#[test]
fn a_fenced_broker_is_used_only_as_a_follower_of_last_resort() {
    let mut image = cluster([None; 3]);
    apply(&mut image, Command::FenceBroker(NodeId(0), BrokerEpoch(0))).unwrap();
    assert!(spread(&image, 6, 2).unwrap().iter().all(|replicas| !replicas.contains(&NodeId(0))));
    assert!(spread(&image, 6, 3).unwrap().iter().all(|replicas| replicas[2] == NodeId(0)));
    assert_eq!(spread(&image, 6, 4), Err(Refusal::ReplicationFactor(3)));
}

#[test]
fn a_leaders_partitions_fail_over_to_different_brokers() {
    let mut heirs = BTreeMap::<_, BTreeSet<_>>::new();
    for replicas in spread(&cluster([None; 4]), 24, 3).unwrap() {
        heirs.entry(replicas[0]).or_default().insert(replicas[1]);
    }
    assert!(heirs.values().all(|heirs| heirs.len() > 1), "{heirs:?}");
}

proptest! {
    #[test]
    fn replicas_and_leaders_are_spread_over_brokers_and_racks(
        racks in 1..5u8, per_rack in 1..4usize, partitions in 1..60u32, replicas in 1..5u16,
    ) {
        let brokers = usize::from(racks) * per_rack;
        let rack_of = |node: usize| (node / per_rack) as u8;
        let replicas = replicas.min(brokers as u16);
        let placed = spread(&cluster((0..brokers).map(rack_of).map(Some)), partitions, replicas).unwrap();

        for nodes in &placed {
            let used_racks: BTreeSet<_> = nodes.iter().map(|node| rack_of(node.0 as usize)).collect();
            prop_assert_eq!(used_racks.len(), usize::from(replicas).min(racks.into()));
            prop_assert_eq!(nodes.iter().collect::<BTreeSet<_>>().len(), usize::from(replicas));
        }
        let leaders = || placed.iter().map(|nodes| nodes[0]);
        let leading_racks = leaders().map(|node| NodeId(rack_of(node.0 as usize).into()));
        prop_assert!(unevenness(brokers, leaders()) <= 1);
        prop_assert!(unevenness(racks.into(), leading_racks) <= 1);
        prop_assert!(unevenness(brokers, placed.iter().flatten().copied()) <= 2);
    }
}
