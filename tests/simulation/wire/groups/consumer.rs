//! KIP-848's protocol.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::*;
use ringwater::runtime::sleep;

use super::members::{Classic, Consumer, REBALANCE};
use super::{Group, MOMENT, SECOND, assert_near, with_machine};
use crate::wire::client::*;
use crate::wire::features::{DOWN, GROUPS, UP, update};
use crate::wire::settings::{GROUP, SET, SETTLING};
use crate::wire::{like_kafka, unlike_kafka, with_settings};

/// A group, a topic of six partitions, and subscribers to it that have yet to join.
async fn cast<const N: usize>(client: &mut Client) -> (Group, Topic, [Consumer; N]) {
    let (topic, group) = (client.create(6, &[]).await, Group::new(client).await);
    let mut members = Vec::new();
    for place in 0..N {
        members.push(Consumer::new(&group, &format!("member-{place}"), &[&topic]).await);
    }
    (group, topic, members.try_into().ok().unwrap())
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    like_kafka(async |mut client| {
        let (mut group, _, [mut first, mut second]) = cast(&mut client).await;
        group.settle([&mut first]).await;
        let epoch = first.request.member_epoch;

        while group.state().await != "Reconciling" {
            assert_eq!((second.heartbeat().await, second.owned.len()), (None, 0));
        }
        first.await_partitions(3).await;
        assert_eq!((second.heartbeat().await, second.owned.len()), (None, 0));
        assert_eq!(first.request.member_epoch, epoch);
        let members = group.describe().await.members;
        let described = members.iter().find(|it| it.member_id == first.request.member_id).unwrap();
        assert_eq!(described.assignment.topic_partitions[0].partitions.len(), 6);

        assert_eq!((first.heartbeat().await, first.request.member_epoch), (None, epoch + 1));
        assert_eq!((second.heartbeat().await, second.owned.len()), (None, 3));
        assert!(first.owned.is_disjoint(&second.owned));
    });
}

#[test]
fn a_member_gets_back_at_once_what_it_was_giving_up_for_one_that_has_left() {
    like_kafka(async |mut client| {
        let (mut group, _, [mut first, mut second]) = cast(&mut client).await;
        group.settle([&mut first]).await;
        second.heartbeat().await;
        first.await_partitions(3).await;
        second.leave(-1).await;
        sleep(2 * SECOND).await;
        // Kafka makes the targets in the background, after a heartbeat that changes nothing else.
        client.call(&first.request, 1).await;
        sleep(SECOND).await;
        assert_eq!((first.heartbeat().await, first.owned.len()), (None, 6));
    });
}

#[test]
fn the_uniform_assignor_is_even_and_moves_no_more_than_it_must() {
    like_kafka(async |mut client| {
        let (mut group, _, [mut a, mut b, mut c]) = cast(&mut client).await;
        group.settle([&mut a, &mut b]).await;
        let before = [a.owned.clone(), b.owned.clone()];
        group.settle([&mut a, &mut b, &mut c]).await;
        assert_eq!([&a, &b, &c].map(|it| it.owned.len()), [2; 3]);
        assert!(a.owned.is_subset(&before[0]) && b.owned.is_subset(&before[1]));

        let before = [b.owned.clone(), c.owned.clone()];
        a.leave(-1).await;
        group.settle([&mut b, &mut c]).await;
        assert_eq!([&b, &c].map(|it| it.owned.len()), [3; 2]);
        assert!(b.owned.is_superset(&before[0]) && c.owned.is_superset(&before[1]));
        assert_eq!(group.describe().await.assignor_name, text("uniform"));
    });
}

#[test]
fn the_range_assignor_cuts_topics_of_one_size_alike() {
    like_kafka(async |mut client| {
        let topics = [&client.create(3, &[]).await, &client.create(3, &[]).await];
        let mut group = Group::new(&client).await;
        let mut b = Consumer::new(&group, "b", &topics).await.with_assignor("range");
        let mut a = Consumer::new(&group, "a", &topics).await;
        group.settle([&mut b, &mut a]).await;
        for topic in topics {
            assert_eq!((a.partitions_of(topic), b.partitions_of(topic)), (vec![0, 1], vec![2]));
        }
        assert_eq!(a.with_assignor("sticky").heartbeat().await, Some(UnsupportedAssignor));
    });
}

#[test]
fn a_vote_for_an_assignor_starts_a_rebalance_only_if_it_changes_the_outcome() {
    like_kafka(async |mut client| {
        let (mut group, _, [mut member]) = cast(&mut client).await;
        group.settle([&mut member]).await;
        let epoch = member.request.member_epoch;
        for (assignor, expected) in [("uniform", epoch), ("range", epoch + 1)] {
            member = member.with_assignor(assignor);
            group.settle([&mut member]).await;
            assert_eq!(member.request.member_epoch, expected);
        }
    });
}

#[test]
fn an_emptied_groups_assignment_is_not_behind() {
    like_kafka(async |mut client| {
        let (mut group, _, [mut member]) = cast(&mut client).await;
        group.settle([&mut member]).await;
        member.leave(-1).await;
        let described = group.describe().await;
        assert_eq!(
            (&*described.group_state, described.assignment_epoch),
            ("Empty", described.group_epoch)
        );
    });
}

#[test]
fn new_partitions_are_dealt_and_those_of_a_deleted_topic_are_taken_back() {
    like_kafka(async |mut client| {
        let (_, topic, [mut member]) = cast(&mut client).await;
        member.await_partitions(6).await;
        let more = CreatePartitionsTopic::default().with_name(topic.name.clone()).with_count(8);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![more.with_assignments(None)]);
        client.call(&request.with_timeout_ms(30_000), 3).await;
        member.await_partitions(8).await;

        client.delete(&topic).await;
        member.await_partitions(0).await;
    });
}

#[test]
fn a_pattern_matches_whole_names_and_topics_that_are_made_later() {
    like_kafka(async |mut client| {
        let (topic, group) = (client.create(1, &[]).await, Group::new(&client).await);
        let name = topic.name.as_str();
        let mut member =
            Consumer::new(&group, "a", &[]).await.with_pattern(&format!(r"{name}(-\d)?"));
        member.await_partitions(1).await;

        client.try_create(new_topic(&format!("{name}-12"), 4, &[])).await;
        client.try_create(new_topic(&format!("{name}-1"), 2, &[])).await;
        member.await_partitions(3).await;

        member = member.with_pattern("(");
        assert_eq!(member.heartbeat().await, Some(InvalidRegularExpression));
        member.with_pattern("").await_partitions(0).await;
    });
}

#[test]
fn the_first_answer_has_the_partitions_of_a_pattern_and_heartbeats_slow_down_as_the_group_rests() {
    unlike_kafka(async |mut client| {
        let (topic, group) = (client.create(2, &[]).await, Group::new(&client).await);
        let mut member = Consumer::new(&group, "a", &[]).await.with_pattern("topic-.*");
        assert_eq!((member.heartbeat().await, member.partitions_of(&topic)), (None, vec![0, 1]));
        assert_eq!(member.interval, MOMENT);

        sleep(11 * SECOND).await;
        assert_eq!((member.heartbeat().await, member.interval), (None, 5 * SECOND));
    });
}

#[test]
fn a_fenced_member_joins_again_with_its_own_id() {
    like_kafka(async |mut client| {
        let (mut group, _, [mut member]) = cast(&mut client).await;
        group.settle([&mut member]).await;
        member.request.member_epoch += 1;
        assert_eq!(member.heartbeat().await, Some(FencedMemberEpoch));

        (member.request.member_epoch, member.owned) = Default::default();
        member.await_partitions(6).await;
        assert_eq!(group.describe().await.members.len(), 1);
    });
}

#[test]
fn a_fenced_static_member_joins_again_too() {
    unlike_kafka(async |mut client| {
        let (_, _, [member]) = cast(&mut client).await;
        let mut member = member.with_instance("east");
        member.await_partitions(6).await;
        (member.request.member_epoch, member.owned) = Default::default();
        assert_eq!((member.heartbeat().await, member.owned.len()), (None, 6));
    });
}

#[test]
fn a_member_that_missed_an_answer_is_given_it_again() {
    like_kafka(async |mut client| {
        let (mut group, _, [mut a, mut b]) = cast(&mut client).await;
        group.settle([&mut a, &mut b]).await;
        b.leave(-1).await;
        while a.ask().await.member_epoch == a.request.member_epoch {
            sleep(MOMENT).await;
        }
        assert_eq!((a.heartbeat().await, a.owned.len()), (None, 6));
    });
}

#[test]
fn a_static_members_partitions_wait_for_it_and_nobody_takes_its_place_while_it_runs() {
    like_kafka(async |mut client| {
        let (mut group, _, [old, mut other, new]) = cast(&mut client).await;
        let (mut old, mut new) = (old.with_instance("east"), new.with_instance("east"));
        group.settle([&mut old, &mut other]).await;
        let epoch = other.request.member_epoch;
        assert_eq!(new.heartbeat().await, Some(UnreleasedInstanceId));

        old.leave(-2).await;
        assert_eq!((other.heartbeat().await, other.owned.len()), (None, 3));
        group.settle([&mut new, &mut other]).await;
        assert_eq!((&new.owned, other.request.member_epoch), (&old.owned, epoch));
        old.request.member_epoch = epoch;
        assert_eq!(old.heartbeat().await, Some(FencedInstanceId));
    });
}

#[test]
fn a_silent_member_and_one_that_stays_away_are_removed_when_their_sessions_end() {
    with_settings(&[], async |mut client| {
        for goes_away in [false, true] {
            let (mut group, _, [mut stayer, gone]) = cast(&mut client).await;
            let mut gone = gone.with_instance("east");
            group.settle([&mut stayer, &mut gone]).await;
            if goes_away {
                gone.leave(-2).await;
            }
            assert_near(stayer.await_partitions(6).await, 45 * SECOND);
            assert_eq!(gone.heartbeat().await, Some(UnknownMemberId));
        }
    });
}

#[test]
fn a_member_that_does_not_give_partitions_up_is_removed_at_its_rebalance_timeout() {
    with_settings(&[], async |mut client| {
        let (mut group, _, [mut stuck, mut newcomer]) = cast(&mut client).await;
        group.settle([&mut stuck]).await;
        newcomer.heartbeat().await;
        stuck.ask().await;
        sleep(5 * SECOND).await;
        assert_eq!(stuck.ask().await.error_code, 0);
        assert_near(newcomer.await_partitions(6).await, REBALANCE - 5 * SECOND);
        assert_eq!(stuck.heartbeat().await, Some(UnknownMemberId));
    });
}

#[test]
fn a_groups_settings_hold_from_the_next_heartbeat() {
    with_settings(&[], async |mut client| {
        let (mut group, _, [mut a, mut b, mut c]) = cast(&mut client).await;
        group.settle([&mut a]).await;
        sleep(30 * SECOND).await;
        let edits = [
            (SET, "consumer.heartbeat.interval.ms", "7000"),
            (SET, "consumer.session.timeout.ms", "60000"),
            (SET, "consumer.assignment.interval.ms", "3000"),
        ];
        client.alter((GROUP, &group.id), &edits).await;
        assert_eq!((a.heartbeat().await, a.interval), (None, 7 * SECOND));

        b.heartbeat().await;
        a.await_partitions(3).await;
        c.heartbeat().await;
        assert_near(a.await_partitions(2).await, 3 * SECOND);
        group.settle([&mut a, &mut b, &mut c]).await;
        assert_near(group.reaches("Empty").await, 60 * SECOND);
    });
}

#[test]
fn members_keep_their_epochs_and_partitions_through_a_restart_of_the_broker() {
    with_machine(async |mut client, machine| {
        let (mut group, _, [mut a, mut b]) = cast(&mut client).await;
        group.settle([&mut a, &mut b]).await;
        let before = group.describe().await;
        group.restart_node(machine).await;
        assert_eq!(group.describe().await, before);
    });
}

#[test]
fn without_the_feature_only_the_classic_protocol_is_served() {
    like_kafka(async |mut client| {
        let (mut group, topic, [mut member]) = cast(&mut client).await;
        client.call(&update(&[(GROUPS, 0, DOWN)]), 2).await;
        sleep(SETTLING).await;
        let refusals = [member.heartbeat().await, error(group.describe().await.error_code)];
        Classic::new(&Group::new(&client).await, &topic).await.lead_alone().await;

        client.call(&update(&[(GROUPS, 1, UP)]), 2).await;
        sleep(SETTLING).await;
        assert_eq!(refusals, [Some(UnsupportedVersion); 2]);
        member.await_partitions(6).await;
    });
}
