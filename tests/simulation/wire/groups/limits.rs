//! The limits on members, groups and metadata.

use kafka_protocol::ResponseError::*;

use super::Group;
use super::members::{Classic, Consumer};
use crate::wire::client::*;
use crate::wire::{like_kafka, with_settings};

#[test]
fn a_full_classic_group_takes_only_a_static_member_that_has_restarted() {
    with_settings(&[("group.max.size", "2")], async |mut client| {
        let (topic, group) = (client.create(2, &[]).await, Group::new(&client).await);
        let member = async || Classic::new(&group, &topic).await;
        let mut leader = member().await;
        leader.lead(&mut member().await.with_instance("east")).await;

        let refused = client.call(&member().await.request, 9).await;
        assert_eq!(
            (error(refused.error_code), refused.member_id),
            (Some(GroupMaxSizeReached), text(""))
        );
        assert_eq!(member().await.with_instance("east").join().await.error_code, 0);
        assert_eq!(leader.heartbeat().await, None);
    });
}

#[test]
fn a_full_consumer_group_takes_a_member_of_neither_protocol_until_one_leaves() {
    with_settings(&[("group.consumer.max.size", "1")], async |mut client| {
        let (topic, group) = (client.create(2, &[]).await, Group::new(&client).await);
        let (mut first, mut second) = (
            Consumer::new(&group, "a", &[&topic]).await,
            Consumer::new(&group, "b", &[&topic]).await,
        );
        first.await_partitions(2).await;
        let classic = Classic::new(&group, &topic).await.with_instance("east").join().await;
        assert_eq!(
            [second.heartbeat().await, error(classic.error_code)],
            [Some(GroupMaxSizeReached); 2]
        );

        first.leave(-1).await;
        second.await_partitions(2).await;
    });
}

#[test]
fn an_upgrade_that_has_no_room_for_its_cause_leaves_the_group_as_it_was() {
    with_settings(&[("group.consumer.max.size", "1")], async |mut client| {
        let (topic, mut group) = (client.create(2, &[]).await, Group::new(&client).await);
        let (mut old, mut new) =
            (Classic::new(&group, &topic).await, Consumer::new(&group, "a", &[&topic]).await);
        old.lead_alone().await;
        assert_eq!(
            (new.heartbeat().await, old.heartbeat().await),
            (Some(GroupMaxSizeReached), None)
        );
        assert_eq!(group.listed_as(&["Stable"], &[]).await.as_deref(), Some("classic"));
    });
}

#[test]
fn subscriptions_and_assignments_must_fit_the_groups_limit() {
    with_settings(&[("group.max.metadata.bytes", "2048")], async |mut client| {
        let (topic, group) = (client.create(2, &[]).await, Group::new(&client).await);
        let mut classic = Classic::new(&group, &topic).await.with_instance("east");
        let mut large = classic.request.clone();
        large.protocols[0].metadata = vec![0; 2048].into();
        assert_eq!(error(client.call(&large, 9).await.error_code), Some(GroupMaxSizeReached));
        classic.join().await;
        assert_eq!(classic.sync(&[(classic.id(), &[0; 512])]).await, Err(GroupMaxSizeReached));
        assert_eq!(classic.sync(&[(classic.id(), &[0])]).await, Ok(vec![0]));

        let mut consumer = Consumer::new(&Group::new(&client).await, "a", &[&topic]).await;
        consumer.await_partitions(2).await;
        let names = (0..100).map(|_| text(&fresh_name()).into());
        consumer.request.subscribed_topic_names = Some(names.collect());
        assert_eq!(consumer.heartbeat().await, Some(GroupMaxSizeReached));
        consumer.request.subscribed_topic_names = None;
        assert_eq!((consumer.heartbeat().await, consumer.owned.len()), (None, 2));
    });
}

#[test]
fn a_full_coordinator_makes_no_group_until_one_is_deleted() {
    const ONE_GROUP: &[(&str, &str)] =
        &[("offsets.topic.num.partitions", "1"), ("offsets.partition.max.groups", "1")];
    with_settings(ONE_GROUP, async |mut client| {
        let topic = client.create(1, &[]).await;
        let (mut first, mut second) = (Group::new(&client).await, Group::new(&client).await);
        assert_eq!((first.commit(&topic, 1).await, first.commit(&topic, 2).await), (None, None));
        let refusals = [
            second.commit(&topic, 1).await,
            error(client.call(&Classic::new(&second, &topic).await.request, 9).await.error_code),
            Consumer::new(&second, "a", &[&topic]).await.heartbeat().await,
        ];
        assert_eq!(refusals, [Some(PolicyViolation); 3]);
        assert_eq!((first.delete().await, second.commit(&topic, 1).await), (None, None));
    });
}

#[test]
fn an_offsets_metadata_has_a_limit_of_which_only_a_rightful_committer_hears() {
    like_kafka(async |mut client| {
        let (topic, mut group) = (client.create(2, &[]).await, Group::new(&client).await);
        let large = group.commit_of(&topic, 2, &"m".repeat(4097));
        assert_eq!(group.send(&large, 9).await, Some(OffsetMetadataTooLarge));
        assert_eq!(group.listed_as(&[], &[]).await, None);

        assert_eq!(group.send(&group.commit_of(&topic, 1, &"m".repeat(4096)), 9).await, None);
        assert_eq!(group.send(&large, 9).await, Some(OffsetMetadataTooLarge));
        assert_eq!(group.offset(&topic).await, Some(1));

        Classic::new(&group, &topic).await.lead_alone().await;
        assert_eq!(group.send(&large, 9).await, Some(UnknownMemberId));
    });
}

#[test]
fn the_limit_on_an_offsets_metadata_is_a_setting() {
    with_settings(&[("offset.metadata.max.bytes", "2")], async |mut client| {
        let (topic, mut group) = (client.create(1, &[]).await, Group::new(&client).await);
        for (metadata, expected) in [("ab", None), ("abc", Some(OffsetMetadataTooLarge))] {
            assert_eq!(group.send(&group.commit_of(&topic, 1, metadata), 9).await, expected);
        }
    });
}
