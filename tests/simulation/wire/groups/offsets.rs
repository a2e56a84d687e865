//! Committing, fetching, deleting and forgetting offsets. Each story uses partition 0.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::protocol::StrBytes;
use ringwater::runtime::sleep;

use super::members::{Classic, Consumer};
use super::{Group, SECOND, with_machine};
use crate::wire::client::*;
use crate::wire::settings::SETTLING;
use crate::wire::{like_kafka, unlike_kafka, with_settings};

const BRIEF_RETENTION: &[(&str, &str)] =
    &[("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "1000")];

/// An offset, its leader epoch and its metadata.
type Committed = (i64, i32, String);

impl Group {
    /// From a consumer that has not joined.
    pub fn commit_of(&self, topic: &Topic, offset: i64, metadata: &str) -> OffsetCommitRequest {
        let partition = OffsetCommitRequestPartition::default()
            .with_committed_offset(offset)
            .with_committed_leader_epoch(7)
            .with_committed_metadata(Some(text(metadata)));
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(vec![partition]);
        OffsetCommitRequest::default().with_group_id(self.id.clone()).with_topics(vec![topic])
    }

    pub async fn send(
        &mut self,
        commit: &OffsetCommitRequest,
        version: i16,
    ) -> Option<ResponseError> {
        error(self.admin.call(commit, version).await.topics[0].partitions[0].error_code)
    }

    pub async fn commit(&mut self, topic: &Topic, offset: i64) -> Option<ResponseError> {
        self.commit_as((text(""), -1), topic, offset).await
    }

    async fn commit_as(
        &mut self,
        (id, epoch): (StrBytes, i32),
        topic: &Topic,
        offset: i64,
    ) -> Option<ResponseError> {
        let commit = self.commit_of(topic, offset, "").with_member_id(id);
        self.send(&commit.with_generation_id_or_member_epoch(epoch), 9).await
    }

    /// Of one topic, or else of all.
    async fn fetch(&mut self, topic: Option<&Topic>) -> Vec<Committed> {
        let topic = topic.map(|topic| {
            let asked = OffsetFetchRequestTopics::default().with_name(topic.name.clone());
            vec![asked.with_partition_indexes(vec![0])]
        });
        let group =
            OffsetFetchRequestGroup::default().with_group_id(self.id.clone()).with_topics(topic);
        let request = OffsetFetchRequest::default().with_groups(vec![group]);
        let answer = self.admin.call(&request, 9).await.groups.remove(0);
        assert_eq!(error(answer.error_code), None);
        let partitions = answer.topics.into_iter().flat_map(|topic| topic.partitions);
        partitions
            .map(|it| {
                (it.committed_offset, it.committed_leader_epoch, it.metadata.unwrap().to_string())
            })
            .collect()
    }

    pub async fn offset(&mut self, topic: &Topic) -> Option<i64> {
        Some(self.fetch(Some(topic)).await[0].0).filter(|&offset| offset != -1)
    }

    async fn delete_offset(&mut self, topic: &Topic) -> Option<ResponseError> {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request = OffsetDeleteRequest::default().with_group_id(self.id.clone());
        let answer = self.admin.call(&request.with_topics(vec![topic]), 0).await;
        error(answer.error_code).or_else(|| error(answer.topics[0].partitions[0].error_code))
    }
}

impl Classic {
    fn claim(&self) -> (StrBytes, i32) {
        (self.id(), self.generation)
    }
}

impl Consumer {
    fn claim(&self) -> (StrBytes, i32) {
        (self.request.member_id.clone(), self.request.member_epoch)
    }
}

/// A group, a topic for its members, and another.
async fn cast(client: &mut Client) -> (Group, Topic, Topic) {
    (Group::new(client).await, client.create(2, &[]).await, client.create(1, &[]).await)
}

#[test]
fn every_version_commits_and_the_leader_epoch_comes_back_by_topic_and_with_all() {
    like_kafka(async |mut client| {
        let (mut group, topic, _) = cast(&mut client).await;
        assert_eq!(group.fetch(Some(&topic)).await, [(-1, -1, String::new())]);
        assert_eq!(group.fetch(None).await, []);
        for version in 2..=10 {
            assert_eq!(
                group.send(&group.commit_of(&topic, version.into(), "note"), version).await,
                None
            );
            let expected = [(version.into(), if version >= 6 { 7 } else { -1 }, "note".to_owned())];
            assert_eq!(group.fetch(Some(&topic)).await, expected);
            assert_eq!(group.fetch(None).await, expected);
        }
    });
}

#[test]
fn an_offset_and_its_leader_epoch_outlive_the_broker_and_a_deleted_one_stays_deleted() {
    with_machine(async |mut client, machine| {
        let (mut group, topic, other) = cast(&mut client).await;
        group.send(&group.commit_of(&topic, 5, "note"), 9).await;
        assert_eq!(
            (group.commit(&other, 6).await, group.delete_offset(&other).await),
            (None, None)
        );
        Classic::new(&group, &topic).await.lead_alone().await;

        group.restart_node(machine).await;
        assert_eq!(group.fetch(Some(&topic)).await, [(5, 7, "note".to_owned())]);
        assert_eq!(group.fetch(None).await, [(5, 7, "note".to_owned())]);
    });
}

#[test]
fn a_classic_member_commits_in_its_own_generation_but_not_while_it_awaits_its_assignment() {
    like_kafka(async |mut client| {
        let (mut group, topic, _) = cast(&mut client).await;
        let (mut member, mut newcomer) =
            (Classic::new(&group, &topic).await, Classic::new(&group, &topic).await);
        assert_eq!(group.commit_as((text("a"), 1), &topic, 9).await, Some(GroupIdNotFound));
        member.lead_alone().await;
        assert_eq!(group.commit(&topic, 9).await, Some(UnknownMemberId));

        newcomer.begin_join().await;
        member.await_rebalance().await;
        let earlier = member.claim();
        assert_eq!(group.commit_as(member.claim(), &topic, 1).await, None);
        member.join().await;
        assert_eq!(group.commit_as(member.claim(), &topic, 9).await, Some(RebalanceInProgress));
        assert_eq!(group.commit_as(earlier, &topic, 9).await, Some(IllegalGeneration));
        assert_eq!(group.offset(&topic).await, Some(1));
    });
}

#[test]
fn a_member_that_is_behind_commits_only_what_it_has_had_since_that_epoch() {
    like_kafka(async |mut client| {
        let (mut group, topic, other) = cast(&mut client).await;
        let mut member = Consumer::new(&group, "a", &[&topic]).await;
        group.settle([&mut member]).await;
        let earlier = member.claim();
        member.request.subscribed_topic_names = Some(vec![topic.name.clone(), other.name.clone()]);
        member.await_partitions(3).await;

        assert_eq!(group.commit_as(earlier.clone(), &topic, 1).await, None);
        assert_eq!(group.commit_as(earlier, &other, 9).await, Some(StaleMemberEpoch));
        assert_eq!(group.commit_as(member.claim(), &other, 2).await, None);
        assert_eq!(group.commit_as((text("a"), 99), &topic, 9).await, Some(StaleMemberEpoch));
        assert_eq!(group.commit(&topic, 9).await, Some(UnknownMemberId));
        assert_eq!((group.offset(&topic).await, group.offset(&other).await), (Some(1), Some(2)));
    });
}

#[test]
fn an_offset_is_deleted_unless_a_member_subscribes_to_its_topic() {
    like_kafka(async |mut client| {
        for is_classic in [true, false] {
            let (mut group, topic, other) = cast(&mut client).await;
            assert_eq!(group.delete_offset(&topic).await, Some(GroupIdNotFound));
            assert_eq!(
                (group.commit(&topic, 1).await, group.commit(&other, 2).await),
                (None, None)
            );
            match is_classic {
                true => Classic::new(&group, &topic).await.lead_alone().await,
                false => group.settle([&mut Consumer::new(&group, "a", &[&topic]).await]).await,
            }
            assert_eq!(group.delete_offset(&topic).await, Some(GroupSubscribedToTopic));
            assert_eq!(group.delete_offset(&other).await, None);
            assert_eq!((group.offset(&topic).await, group.offset(&other).await), (Some(1), None));
        }
    });
}

#[test]
fn a_subscription_guards_its_offsets_from_the_moment_that_its_member_asks_to_join() {
    unlike_kafka(async |mut client| {
        let (mut group, topic, other) = cast(&mut client).await;
        let (mut member, mut newcomer) =
            (Classic::new(&group, &topic).await, Classic::new(&group, &other).await);
        member.lead_alone().await;
        newcomer.begin_join().await;
        member.await_rebalance().await;
        assert_eq!(group.delete_offset(&other).await, Some(GroupSubscribedToTopic));
    });
}

#[test]
fn a_group_is_deleted_with_its_offsets_once_it_is_empty() {
    like_kafka(async |mut client| {
        let (mut group, topic, _) = cast(&mut client).await;
        assert_eq!(group.delete().await, Some(GroupIdNotFound));
        group.commit(&topic, 1).await;
        let mut worker = Classic::new(&group, &topic).await.with_protocols("connect", &["default"]);
        worker.lead_alone().await;
        assert_eq!(
            [group.delete().await, group.delete_offset(&topic).await],
            [Some(NonEmptyGroup); 2]
        );

        worker.leave().await;
        assert_eq!((group.offset(&topic).await, group.delete().await), (Some(1), None));
        assert_eq!((group.offset(&topic).await, &*group.state().await), (None, "Dead"));
    });
}

#[test]
fn a_deleted_topics_offsets_do_not_pass_to_a_new_topic_of_that_name() {
    like_kafka(async |mut client| {
        let (mut group, topic, other) = cast(&mut client).await;
        assert_eq!((group.commit(&topic, 1).await, group.commit(&other, 2).await), (None, None));
        client.delete(&topic).await;
        sleep(SETTLING).await;
        assert_eq!(group.commit(&topic, 9).await, Some(UnknownTopicOrPartition));
        assert_eq!(group.fetch(None).await, [(2, 7, String::new())]);

        client.try_create(new_topic(&topic.name, 1, &[])).await;
        sleep(SETTLING).await;
        assert_eq!(group.offset(&topic).await, None);
        assert_eq!(group.send(&group.commit_of(&topic, 9, ""), 10).await, Some(UnknownTopicId));
        assert_eq!((group.commit(&topic, 3).await, group.offset(&topic).await), (None, Some(3)));
    });
}

#[test]
fn without_members_each_offset_expires_counting_from_its_commit_and_then_the_group_goes() {
    with_settings(BRIEF_RETENTION, async |mut client| {
        let (mut group, topic, other) = cast(&mut client).await;
        group.commit(&topic, 1).await;
        sleep(58 * SECOND).await;
        assert_eq!((group.commit(&other, 2).await, group.offset(&topic).await), (None, Some(1)));
        sleep(4 * SECOND).await;
        assert_eq!((group.offset(&topic).await, group.offset(&other).await), (None, Some(2)));
        sleep(58 * SECOND).await;
        assert_eq!((group.offset(&other).await, group.listed_as(&[], &[]).await), (None, None));
    });
}

#[test]
fn a_subscribed_offset_stays_and_expires_counting_from_when_the_group_emptied() {
    with_settings(BRIEF_RETENTION, async |mut client| {
        let (mut old, topic, other) = cast(&mut client).await;
        let mut new = Group::new(&client).await;
        for group in [&mut old, &mut new] {
            assert_eq!(
                (group.commit(&topic, 1).await, group.commit(&other, 2).await),
                (None, None)
            );
        }
        let (mut classic, mut consumer) =
            (Classic::new(&old, &topic).await, Consumer::new(&new, "a", &[&topic]).await);
        classic.lead_alone().await;
        for _ in 0..20 {
            assert_eq!((classic.heartbeat().await, consumer.heartbeat().await), (None, None));
            sleep(5 * SECOND).await;
        }
        classic.leave().await;
        consumer.leave(-1).await;

        for (wait, expected) in [(58 * SECOND, Some(1)), (4 * SECOND, None)] {
            sleep(wait).await;
            for group in [&mut old, &mut new] {
                assert_eq!(
                    (group.offset(&topic).await, group.offset(&other).await),
                    (expected, None)
                );
            }
        }
        assert_eq!([old.state().await, new.state().await], ["Dead"; 2]);
    });
}

#[test]
fn an_old_client_chooses_when_its_offset_expires() {
    with_settings(BRIEF_RETENTION, async |mut client| {
        let (mut group, soon, late) = cast(&mut client).await;
        for (topic, retention_ms) in [(&soon, 5_000), (&late, 90_000)] {
            group
                .send(&group.commit_of(topic, 1, "").with_retention_time_ms(retention_ms), 4)
                .await;
        }
        for (wait, expected) in
            [(3, [Some(1); 2]), (4, [None, Some(1)]), (81, [None, Some(1)]), (4, [None; 2])]
        {
            sleep(wait * SECOND).await;
            assert_eq!([group.offset(&soon).await, group.offset(&late).await], expected);
        }
    });
}
