//! Consumer groups and their offsets.

mod classic;
mod consumer;
mod limits;
mod members;
mod migration;
mod offsets;

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use ringwater::runtime::{now, sim, sleep};

use self::members::{Classic, Consumer};
use super::client::*;
use super::{like_kafka, unlike_kafka};
use crate::node::{restart, settings, start};

const MOMENT: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);
const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// A group with a name of its own, as an administrator sees it.
struct Group {
    id: GroupId,
    admin: Client,
}

impl Group {
    /// Returns once its coordinator answers.
    async fn new(client: &Client) -> Self {
        let (id, admin) = (text(&fresh_name()).into(), Client::connect(client.address).await);
        let mut group = Self { id, admin };
        let find = FindCoordinatorRequest::default().with_key(group.id.0.clone());
        while group.admin.call(&find, 3).await.error_code != 0 || group.state().await != "Dead" {
            sleep(MOMENT).await;
        }
        group
    }

    async fn describe_classic(&mut self) -> describe_groups_response::DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]);
        self.admin.call(&request, 6).await.groups.remove(0)
    }

    async fn describe(&mut self) -> consumer_group_describe_response::DescribedGroup {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.admin.call(&request, 1).await.groups.remove(0)
    }

    /// In whichever protocol it has.
    async fn state(&mut self) -> String {
        match self.describe().await {
            described if described.error_code == 0 => described.group_state.to_string(),
            _ => self.describe_classic().await.group_state.to_string(),
        }
    }

    /// Returns how long that has taken.
    async fn reaches(&mut self, state: &str) -> Duration {
        let started = now();
        for _ in 0..5000 {
            if self.state().await == state {
                return now() - started;
            }
            sleep(MOMENT).await;
        }
        panic!("the group is {}, not {state}", self.state().await);
    }

    /// Kills the node and starts it again. The group must have been stable.
    async fn restart_node(&mut self, machine: &sim::Machine) {
        self.admin = restart(machine, 2).await;
        self.reaches("Stable").await;
    }

    /// Its type, if ListGroups shows it with these filters.
    async fn listed_as(&mut self, states: &[&str], types: &[&str]) -> Option<String> {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|it| text(it)).collect())
            .with_types_filter(types.iter().map(|it| text(it)).collect());
        let groups = self.admin.call(&request, 5).await.groups;
        Some(groups.iter().find(|it| it.group_id == self.id)?.group_type.to_string())
    }

    async fn delete(&mut self) -> Option<ResponseError> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]);
        error(self.admin.call(&request, 2).await.results[0].error_code)
    }
}

/// A story that is given the node's machine, so that it can [`Group::restart_node`].
fn with_machine(story: impl AsyncFn(Client, &sim::Machine) + Copy + 'static) {
    sim::run(1, async move |world| {
        let machine = world.add_machine();
        let address = start(&machine, settings(3, &[])).await.expect("the node starts");
        story(Client::connect(address).await, &machine).await;
    });
}

fn assert_near(time: Duration, expected: Duration) {
    assert!(time.abs_diff(expected) <= 3 * MOMENT, "it took {time:?}, not {expected:?}");
}

#[test]
fn every_version_finds_the_coordinator() {
    like_kafka(async |mut client| {
        let (group, port) = (Group::new(&client).await, i32::from(client.address.port()));
        for version in 0..=3 {
            let request = FindCoordinatorRequest::default().with_key(group.id.0.clone());
            let found = client.call(&request, version).await;
            assert_eq!((found.error_code, found.node_id.0, found.port), (0, 1, port));
        }
        for version in 4..=6 {
            let keys = vec![group.id.0.clone(), text("")];
            let request = FindCoordinatorRequest::default().with_coordinator_keys(keys);
            let found = client.call(&request, version).await.coordinators;
            let found: Vec<_> = found.iter().map(|it| (it.error_code, it.port)).collect();
            assert_eq!(found, [(0, port); 2]);
        }
    });
}

#[test]
fn the_offsets_topic_is_ready_for_the_first_to_ask_and_keeps_its_partitions() {
    unlike_kafka(async |mut client| {
        assert_eq!(client.call(&FindCoordinatorRequest::default(), 3).await.error_code, 0);

        let name = TopicName(text(OFFSETS_TOPIC));
        let request = DeleteTopicsRequest::default().with_topic_names(vec![name.clone()]);
        let deleted = client.call(&request, 5).await.responses.remove(0);
        let topic = create_partitions_request::CreatePartitionsTopic::default()
            .with_name(name)
            .with_count(51)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        let grown = client.call(&request, 3).await.results.remove(0);
        assert_eq!([deleted.error_code, grown.error_code].map(error), [Some(InvalidRequest); 2]);

        let topics = client.call(&MetadataRequest::default().with_topics(None), 12).await.topics;
        assert_eq!((topics[0].is_internal, topics[0].partitions.len()), (true, 50));
    });
}

#[test]
fn no_client_can_produce_to_the_offsets_topic() {
    like_kafka(async |mut client| {
        Group::new(&client).await;
        let topic = Topic { name: text(OFFSETS_TOPIC).into(), id: uuid::Uuid::nil() };
        let answer = client.call(&topic.produce(-1, [(0, batch(&["forged"]))]), 12).await;
        let code = answer.responses[0].partition_responses[0].error_code;
        assert_eq!(error(code), Some(InvalidTopicException));
    });
}

#[test]
fn groups_are_listed_by_state_and_type_in_any_letter_case() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let (mut old, mut new) = (Group::new(&client).await, Group::new(&client).await);
        Classic::new(&old, &topic).await.lead_alone().await;
        let mut member = Consumer::new(&new, "a", &[&topic]).await;
        new.settle([&mut member]).await;
        member.leave(-1).await;

        for (states, types, expected) in [
            (&[][..], &[][..], [Some("classic"), Some("consumer")]),
            (&["STABLE"], &[], [Some("classic"), None]),
            (&["Dead", "empty"], &[], [None, Some("consumer")]),
            (&[], &["Consumer"], [None, Some("consumer")]),
            (&["Stable"], &["consumer"], [None, None]),
            (&["resting"], &[], [None, None]),
        ] {
            let listed = [old.listed_as(states, types).await, new.listed_as(states, types).await];
            assert_eq!(listed.each_ref().map(Option::as_deref), expected, "{states:?} {types:?}");
        }
    });
}

#[test]
fn a_group_that_is_named_twice_is_answered_once() {
    unlike_kafka(async |mut client| {
        let twice = vec![Group::new(&client).await.id; 2];
        let request = DescribeGroupsRequest::default().with_groups(twice.clone());
        assert_eq!(client.call(&request, 6).await.groups.len(), 1);
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(twice);
        assert_eq!(client.call(&request, 1).await.groups.len(), 1);
    });
}
