//! The classic protocol.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;
use ringwater::runtime::{now, sleep};

use super::members::{Classic, REBALANCE, SESSION};
use super::{Group, MOMENT, SECOND, assert_near, with_machine};
use crate::wire::client::*;
use crate::wire::{like_kafka, unlike_kafka, with_settings};

/// A group, and `N` clients that have yet to join it.
async fn cast<const N: usize>(client: &mut Client) -> (Group, [Classic; N]) {
    let (topic, group) = (client.create(3, &[]).await, Group::new(client).await);
    let mut members = Vec::new();
    for _ in 0..N {
        members.push(Classic::new(&group, &topic).await);
    }
    (group, members.try_into().ok().unwrap())
}

#[test]
fn an_eager_rebalance_passes_subscriptions_to_the_leader_and_assignments_back() {
    like_kafka(async |mut client| {
        let (mut group, [mut leader, mut follower]) = cast(&mut client).await;
        leader.lead_alone().await;
        let joined = leader.join_with(&mut follower).await;
        assert_eq!((joined.generation_id, joined.members.len()), (2, 2));
        assert!(
            joined.members.iter().all(|it| it.metadata == leader.request.protocols[0].metadata)
        );
        assert_eq!(group.state().await, "CompletingRebalance");

        follower.begin_sync(&[]).await;
        assert_eq!(
            leader.sync(&[(leader.id(), &[0]), (follower.id(), &[1, 2])]).await,
            Ok(vec![0])
        );
        assert_eq!(follower.end_sync().await, Ok(vec![1, 2]));
        assert_eq!((follower.heartbeat().await, &*group.state().await), (None, "Stable"));

        leader.leave().await;
        follower.await_rebalance().await;
        follower.lead_alone().await;
        assert_eq!((follower.generation, leader.heartbeat().await), (3, Some(UnknownMemberId)));
    });
}

#[test]
fn a_leader_that_leaves_is_succeeded_by_a_member_that_stays_and_not_by_a_newcomer() {
    like_kafka(async |mut client| {
        let (mut group, [mut leader, stayer, newcomer]) = cast(&mut client).await;
        let (mut stayer, mut newcomer) =
            (stayer.with_instance("west"), newcomer.with_instance("east"));
        leader.lead(&mut stayer).await;
        leader.leave().await;
        newcomer.begin_join().await;
        while group.describe_classic().await.members.len() < 2 {
            sleep(MOMENT).await;
        }
        assert_eq!(stayer.join().await.leader, stayer.id());
    });
}

#[test]
fn a_cooperative_rebalance_waits_for_a_slow_member_and_takes_a_second_round() {
    like_kafka(async |mut client| {
        let (mut group, [mut leader, mut slow, mut third]) = cast(&mut client).await;
        leader.lead(&mut slow).await;
        third.begin_join().await;
        leader.await_rebalance().await;
        leader.keep(&[0]);
        leader.begin_join().await;
        sleep(SECOND).await;
        assert_eq!(group.state().await, "PreparingRebalance");

        slow.keep(&[1]);
        assert_eq!(slow.join().await.generation_id, 3);
        assert_eq!(
            (leader.end_join().await.members.len(), third.end_join().await.generation_id),
            (3, 3)
        );
        assert_eq!(leader.sync(&[(leader.id(), &[0])]).await, Ok(vec![0]));
        assert_eq!((slow.sync(&[]).await, third.sync(&[]).await), (Ok(vec![]), Ok(vec![])));

        slow.keep(&[]);
        slow.begin_join().await;
        third.await_rebalance().await;
        third.begin_join().await;
        assert_eq!(leader.join().await.generation_id, 4);
        third.end_join().await;
        assert_eq!(leader.sync(&[(leader.id(), &[0]), (third.id(), &[1])]).await, Ok(vec![0]));
        assert_eq!(third.sync(&[]).await, Ok(vec![1]));
    });
}

#[test]
fn an_unchanged_follower_that_joins_again_disturbs_nobody_but_the_leader_does() {
    like_kafka(async |mut client| {
        let (_, [mut leader, mut follower]) = cast(&mut client).await;
        leader.lead(&mut follower).await;
        assert_eq!((follower.join().await.generation_id, leader.heartbeat().await), (2, None));

        leader.begin_join().await;
        follower.await_rebalance().await;
        assert_eq!(follower.join().await.generation_id, 3);
    });
}

#[test]
fn any_protocol_type_is_served_with_the_protocol_that_all_members_have() {
    like_kafka(async |mut client| {
        let (mut group, [first, second, other_type, other_names]) = cast(&mut client).await;
        let mut first = first.with_protocols("connect", &["sessioned", "compatible"]);
        first.lead_alone().await;
        let mut second = second.with_protocols("connect", &["compatible", "default"]);
        let joined = first.join_with(&mut second).await;
        assert_eq!(joined.protocol_name, Some(text("compatible")));
        assert!(joined.members.iter().all(|it| it.metadata == "for compatible"));
        assert_eq!(group.describe_classic().await.protocol_type, text("connect"));

        for mut misfit in [
            other_type.with_protocols("consumer", &["compatible"]),
            other_names.with_protocols("connect", &["sessioned", "default"]),
        ] {
            let answer = misfit.client.call(&misfit.request, 9).await;
            assert_eq!(error(answer.error_code), Some(InconsistentGroupProtocol));
        }
    });
}

#[test]
fn only_a_dynamic_member_from_version_4_on_is_given_its_id_first() {
    like_kafka(async |mut client| {
        for version in 0..=9 {
            let (_, [member]) = cast(&mut client).await;
            let answer = client.call(&member.request, version).await;
            assert_eq!(error(answer.error_code), (version >= 4).then_some(MemberIdRequired));
            assert!(!answer.member_id.is_empty());
        }
        let (_, [member]) = cast(&mut client).await;
        assert_eq!(member.with_instance("east").join().await.generation_id, 1);
    });
}

#[test]
fn an_id_that_is_never_used_holds_up_a_rebalance_until_its_session_ends() {
    like_kafka(async |mut client| {
        let (_, [mut leader, mut ghost]) = cast(&mut client).await;
        leader.lead_alone().await;
        let started = now();
        ghost.take_id().await;
        assert_eq!(leader.join().await.members.len(), 1);
        assert!((SESSION - SECOND..REBALANCE).contains(&(now() - started)));
        assert_eq!(error(ghost.join().await.error_code), Some(UnknownMemberId));
    });
}

#[test]
fn a_group_empties_when_its_last_member_expires_while_an_id_is_out() {
    like_kafka(async |mut client| {
        let (mut group, [mut member, mut ghost]) = cast(&mut client).await;
        member.lead_alone().await;
        sleep(2 * SECOND).await;
        ghost.take_id().await;
        assert!(group.reaches("Empty").await < REBALANCE);
    });
}

#[test]
fn the_first_wait_stretches_while_members_arrive_up_to_the_rebalance_timeout() {
    with_settings(&[("group.initial.rebalance.delay.ms", "8000")], async |mut client| {
        for (count, expected) in [(1, 8 * SECOND), (2, 15 * SECOND), (3, REBALANCE)] {
            let ((_, mut members), started) = (cast::<3>(&mut client).await, now());
            members[0].begin_join().await;
            for member in &mut members[1..count] {
                sleep(7 * SECOND).await;
                member.begin_join().await;
            }
            assert_eq!(members[0].end_join().await.members.len(), count);
            assert_near(now() - started, expected);
        }
    });
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    with_settings(&[], async |mut client| {
        let (_, [mut leader, mut silent]) = cast(&mut client).await;
        leader.lead(&mut silent).await;
        assert_near(leader.await_rebalance().await, SESSION);
        assert_eq!(silent.heartbeat().await, Some(UnknownMemberId));
    });
}

#[test]
fn a_member_that_heartbeats_but_does_not_join_is_removed_at_the_rebalance_timeout() {
    with_settings(&[], async |mut client| {
        let (_, [mut stuck, mut newcomer]) = cast(&mut client).await;
        stuck.lead_alone().await;
        newcomer.begin_join().await;
        stuck.await_rebalance().await;
        let (answer, time) = stuck.heartbeat_while(Some(RebalanceInProgress)).await;
        assert_eq!(answer, Some(UnknownMemberId));
        assert_near(time, REBALANCE);
        assert_eq!(newcomer.end_join().await.leader, newcomer.id());
    });
}

#[test]
fn a_leader_that_heartbeats_but_does_not_sync_is_removed_at_the_rebalance_timeout() {
    with_settings(&[], async |mut client| {
        let (_, [mut stuck, mut follower]) = cast(&mut client).await;
        stuck.lead_alone().await;
        stuck.join_with(&mut follower).await;
        follower.begin_sync(&[]).await;
        let (answer, time) = stuck.heartbeat_while(None).await;
        assert_eq!(answer, Some(UnknownMemberId));
        assert_near(time, REBALANCE);
        assert_eq!(follower.end_sync().await, Err(RebalanceInProgress));
        follower.lead_alone().await;
    });
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_its_old_self_is_fenced() {
    like_kafka(async |mut client| {
        let (_, [old, mut follower, new, older_client]) = cast(&mut client).await;
        let (mut old, mut new) = (old.with_instance("east"), new.with_instance("east"));
        old.lead(&mut follower).await;

        let joined = new.join().await;
        assert_eq!(
            (joined.generation_id, joined.leader, joined.skip_assignment),
            (2, new.id(), true)
        );
        assert_eq!(new.sync(&[]).await, Ok(vec![0]));
        assert_eq!(
            (old.heartbeat().await, follower.heartbeat().await),
            (Some(FencedInstanceId), None)
        );

        // A client that cannot be told to skip the assignment is told that another leads.
        let joined = client.call(&older_client.with_instance("east").request, 8).await;
        assert_eq!((joined.generation_id, joined.leader, joined.members.len()), (2, new.id(), 0));
    });
}

#[test]
fn a_static_members_new_id_outlives_the_broker() {
    with_machine(async |mut client, machine| {
        let (mut group, [old, new]) = cast(&mut client).await;
        let (mut old, mut new) = (old.with_instance("east"), new.with_instance("east"));
        old.lead_alone().await;
        new.join().await;

        group.restart_node(machine).await;
        for (member, expected) in [(&mut new, None), (&mut old, Some(FencedInstanceId))] {
            member.client = Client::connect(group.admin.address).await;
            assert_eq!(member.heartbeat().await, expected);
        }
        assert_eq!(new.sync(&[]).await, Ok(vec![0, 1]));
    });
}

#[test]
fn a_static_member_that_restarts_between_join_and_sync_starts_another_round() {
    like_kafka(async |mut client| {
        let (_, [mut leader, old, new]) = cast(&mut client).await;
        let (mut old, mut new) = (old.with_instance("east"), new.with_instance("east"));
        leader.lead_alone().await;
        leader.join_with(&mut old).await;

        let joined = leader.join_with(&mut new).await;
        assert_eq!((joined.generation_id, joined.members.len()), (3, 2));
        assert_eq!(old.sync(&[]).await, Err(FencedInstanceId));
    });
}

#[test]
fn an_administrator_removes_a_static_member_by_its_instance_id() {
    like_kafka(async |mut client| {
        let (mut group, [member]) = cast(&mut client).await;
        member.with_instance("east").lead_alone().await;
        let leavers = ["east", "west"]
            .map(|instance| MemberIdentity::default().with_group_instance_id(Some(text(instance))));
        let request = LeaveGroupRequest::default().with_group_id(group.id.clone());
        let answers = client.call(&request.with_members(leavers.into()), 5).await.members;
        let errors: Vec<_> = answers.iter().map(|it| error(it.error_code)).collect();
        assert_eq!((errors, &*group.state().await), (vec![None, Some(UnknownMemberId)], "Empty"));
    });
}

#[test]
fn a_member_that_is_removed_while_it_waits_for_its_assignment_is_told_so() {
    unlike_kafka(async |mut client| {
        let (group, [mut leader, mut follower]) = cast(&mut client).await;
        leader.lead_alone().await;
        leader.join_with(&mut follower).await;
        follower.begin_sync(&[]).await;
        sleep(SECOND).await;
        let request =
            LeaveGroupRequest::default().with_group_id(group.id).with_member_id(follower.id());
        client.call(&request, 2).await;
        assert_eq!(follower.end_sync().await, Err(UnknownMemberId));
    });
}

#[test]
fn leaving_with_an_id_that_was_never_used_disturbs_nobody() {
    unlike_kafka(async |mut client| {
        let (_, [mut leader, mut ghost]) = cast(&mut client).await;
        leader.lead_alone().await;
        ghost.take_id().await;
        ghost.leave().await;
        assert_eq!(leader.heartbeat().await, None);
    });
}
