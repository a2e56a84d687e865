//! A live group that changes its protocol, one member at a time.

use kafka_protocol::ResponseError::*;
use ringwater::runtime::sleep;

use super::members::{Classic, Consumer};
use super::{Group, MOMENT};
use crate::wire::client::*;
use crate::wire::{like_kafka, unlike_kafka, with_settings};

const POLICY: &str = "group.consumer.migration.policy";

/// A group, a topic of two partitions, and a client of each protocol.
async fn cast(client: &mut Client) -> (Group, Classic, Consumer) {
    let (topic, group) = (client.create(2, &[]).await, Group::new(client).await);
    let (old, new) =
        (Classic::new(&group, &topic).await, Consumer::new(&group, "new", &[&topic]).await);
    (group, old, new)
}

/// Has an eager classic member and a KIP-848 member take turns until each has one partition.
async fn share(group: &mut Group, old: &mut Classic, new: &mut Consumer) {
    for _ in 0..500 {
        assert_eq!(new.heartbeat().await, None);
        assert_eq!(old.join().await.leader, text(""));
        let kept = old.sync(&[]).await.unwrap_or_default();
        assert!(new.owned.iter().all(|(_, index)| !kept.contains(index)));
        if (kept.len(), new.owned.len()) == (1, 1) && group.state().await == "Stable" {
            return;
        }
        sleep(MOMENT).await;
    }
    panic!("it does not settle: {:?}", group.describe().await);
}

async fn kind(group: &mut Group) -> String {
    group.listed_as(&[], &[]).await.expect("it is listed")
}

#[test]
fn a_classic_group_is_upgraded_by_its_first_new_member() {
    like_kafka(async |mut client| {
        let (mut group, mut old, mut new) = cast(&mut client).await;
        old.lead_alone().await;
        assert_eq!((new.heartbeat().await, new.owned.len()), (None, 0));
        assert_eq!(kind(&mut group).await, "consumer");
        assert_eq!(error(group.describe_classic().await.error_code), Some(GroupIdNotFound));

        share(&mut group, &mut old, &mut new).await;
        assert_eq!(old.heartbeat().await, None);
        old.leave().await;
        new.await_partitions(2).await;
    });
}

#[test]
fn a_group_is_downgraded_when_its_last_new_member_leaves() {
    like_kafka(async |mut client| {
        let (mut group, mut old, mut new) = cast(&mut client).await;
        group.settle([&mut new]).await;
        share(&mut group, &mut old, &mut new).await;

        new.leave(-1).await;
        assert_eq!(kind(&mut group).await, "classic");
        old.await_rebalance().await;
        old.lead_alone().await;
    });
}

#[test]
fn a_static_member_changes_its_protocol_and_back_and_keeps_its_partitions() {
    like_kafka(async |mut client| {
        let (mut group, old, new) = cast(&mut client).await;
        let (mut old, mut new) = (old.with_instance("east"), new.with_instance("east"));
        old.lead_alone().await;
        assert_eq!((new.heartbeat().await, new.owned.len()), (None, 2));
        group.settle([&mut new]).await;

        new.leave(-2).await;
        old.request.member_id = text("");
        old.join().await;
        assert_eq!((old.sync(&[]).await, old.heartbeat().await), (Ok(vec![0, 1]), None));
        assert_eq!(kind(&mut group).await, "classic");
    });
}

#[test]
fn an_upgrade_does_not_hand_on_what_a_cooperative_member_has_yet_to_give_up() {
    unlike_kafka(async |mut client| {
        let (mut group, mut old, mut new) = cast(&mut client).await;
        old.lead_alone().await;
        old.keep(&[0, 1]);
        old.join().await;
        assert_eq!(old.sync(&[(old.id(), &[0])]).await, Ok(vec![0]));

        assert_eq!((new.heartbeat().await, new.owned.len()), (None, 0));
        old.keep(&[]);
        share(&mut group, &mut old, &mut new).await;
    });
}

#[test]
fn a_group_that_is_not_of_consumers_is_not_upgraded() {
    like_kafka(async |mut client| {
        let (_, old, mut new) = cast(&mut client).await;
        let mut worker = old.with_protocols("connect", &["default"]);
        worker.lead_alone().await;
        assert_eq!(
            (new.heartbeat().await, worker.heartbeat().await),
            (Some(GroupIdNotFound), None)
        );
    });
}

#[test]
fn with_no_migration_only_an_empty_group_changes_its_protocol() {
    with_settings(&[(POLICY, "disabled")], async |mut client| {
        let (mut group, mut old, mut new) = cast(&mut client).await;
        old.lead_alone().await;
        assert_eq!(new.heartbeat().await, Some(GroupIdNotFound));

        old.leave().await;
        new.await_partitions(2).await;
        new.leave(-1).await;
        old.request.member_id = text("");
        old.lead_alone().await;
        assert_eq!(kind(&mut group).await, "classic");
    });
}

#[test]
fn with_only_upgrades_classic_members_stay_in_the_new_group() {
    with_settings(&[(POLICY, "upgrade")], async |mut client| {
        let (mut group, mut old, mut new) = cast(&mut client).await;
        old.lead_alone().await;
        share(&mut group, &mut old, &mut new).await;

        new.leave(-1).await;
        old.await_rebalance().await;
        old.join().await;
        assert_eq!((old.sync(&[]).await, &*kind(&mut group).await), (Ok(vec![0, 1]), "consumer"));
    });
}

#[test]
fn with_only_downgrades_a_group_does_not_come_back() {
    with_settings(&[(POLICY, "downgrade")], async |mut client| {
        let (mut group, mut old, mut new) = cast(&mut client).await;
        share(&mut group, &mut old, &mut new).await;
        new.leave(-1).await;
        assert_eq!(kind(&mut group).await, "classic");

        (new.request.member_epoch, new.owned) = Default::default();
        assert_eq!(new.heartbeat().await, Some(GroupIdNotFound));
    });
}
