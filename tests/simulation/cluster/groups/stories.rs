//! What becomes of groups and their offsets as nodes fail and join.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use ringwater::client::{Private, RebalancesRequest};
use ringwater::controller::OFFSETS_TOPIC;
use ringwater::runtime::sim::{self, Machine, World};
use ringwater::runtime::{now, sleep};

use super::member::{Member, Speaks};
use super::{Groups, KINDS, PARTITIONS, SESSION, SETTINGS};
use crate::cluster::Cluster;
use crate::wire::client::*;

const SECOND: Duration = Duration::from_secs(1);

async fn three_nodes(world: &World, settings: &[(&str, &str)]) -> Cluster {
    let cluster = Cluster::plan(world, 3, 0, settings);
    cluster.settle().await;
    cluster
}

impl Cluster {
    async fn coordinator(&self, through: u32, group: &str) -> u32 {
        let request = FindCoordinatorRequest::default().with_key(text(group));
        loop {
            match self.client(through).await.call(&request, 3).await.node_id.0 {
                ..=0 => sleep(SECOND / 50).await,
                node => return node as u32,
            }
        }
    }

    /// Of partition 0.
    async fn commit(
        &self,
        node: u32,
        group: &str,
        topic: &Topic,
        offset: i64,
    ) -> Option<ResponseError> {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_topics(vec![topic]);
        error(self.client(node).await.call(&request, 9).await.topics[0].partitions[0].error_code)
    }

    async fn committed(&self, node: u32, group: &str) -> Result<Vec<i64>, ResponseError> {
        let request =
            OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(None);
        let response = self.client(node).await.call(&request, 7).await;
        let offsets = response
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .map(|it| it.committed_offset);
        error(response.error_code).map_or(Ok(offsets.collect()), Err)
    }

    async fn rebalances(&self, node: u32, group: &str) -> Vec<String> {
        let request = Private(RebalancesRequest { group_id: group.into() });
        let rebalances = self.client(node).await.call(&request, 0).await.0.unwrap();
        rebalances.iter().map(|rebalance| rebalance.cause.to_string()).collect()
    }

    fn offsets_topic(&self) -> Topic {
        let id = self.seen().witness.state().topic_named(OFFSETS_TOPIC).unwrap().id.0.0;
        Topic { name: text(OFFSETS_TOPIC).into(), id }
    }
}

#[test]
fn a_confirmed_commit_survives_a_power_cut_of_every_node_whatever_the_defaults() {
    sim::run(1, async |world| {
        let cluster =
            three_nodes(&world, &[("log.ack.durability", "page-cache"), ("log.retention.ms", "1")])
                .await;
        let topic = cluster.client(1).await.create(1, &[]).await;
        let node = cluster.coordinator(1, "billing").await;
        assert_eq!(cluster.commit(node, "billing", &topic, 42).await, None);

        cluster.nodes().for_each(|node| cluster.machine(node).cut_power());
        sleep(SECOND).await;
        cluster.settle().await;
        sleep(60 * SECOND).await;
        let node = cluster.coordinator(1, "billing").await;
        assert_eq!(cluster.committed(node, "billing").await, Ok(vec![42]));
    });
}

#[test]
fn neither_a_commit_nor_a_fetch_of_it_is_answered_before_every_replica_has_synced() {
    sim::run(2, async |world| {
        let cluster = three_nodes(&world, &[]).await;
        let topic = cluster.client(1).await.create(1, &[]).await;
        let node = cluster.coordinator(1, "billing").await;
        cluster.machine(node % 3 + 1).slow_syncs(SECOND / 2);

        let started = now();
        let committing =
            async { (cluster.commit(node, "billing", &topic, 42).await, now() - started) };
        let fetching = async {
            sleep(SECOND / 20).await;
            (cluster.committed(node, "billing").await, now() - started)
        };
        let (committed, fetched) = futures_util::future::join(committing, fetching).await;
        assert_eq!((committed.0, fetched.0), (None, Ok(vec![42])));
        assert!(committed.1.min(fetched.1) > SECOND / 10, "{:?} and {:?}", committed.1, fetched.1);
    });
}

#[test]
fn a_deposed_coordinator_confirms_nothing_and_shows_nothing_that_its_successor_lacks() {
    sim::run(3, async |world| {
        let cluster = three_nodes(&world, &[]).await;
        let topic = cluster.client(1).await.create(1, &[]).await;
        let old = cluster.coordinator(1, "billing").await;
        assert_eq!(cluster.commit(old, "billing", &topic, 1).await, None);

        cluster.isolate(old);
        assert_eq!(cluster.commit(old, "billing", &topic, 2).await, Some(CoordinatorNotAvailable));
        assert_eq!(cluster.committed(old, "billing").await, Err(CoordinatorNotAvailable));
        let new = cluster.coordinator(old % 3 + 1, "billing").await;
        assert_eq!(cluster.committed(new, "billing").await, Ok(vec![1]));

        world.heal_network();
        sleep(20 * SECOND).await;
        assert_eq!(cluster.coordinator(1, "billing").await, old);
        assert_eq!(cluster.committed(old, "billing").await, Ok(vec![1]));
        assert_eq!(cluster.committed(new, "billing").await, Err(NotCoordinator));
    });
}

#[test]
fn groups_of_every_kind_outlive_their_coordinators_without_a_rebalance() {
    sim::run(4, async |world| {
        let cluster = three_nodes(&world, &SETTINGS).await;
        let groups = Groups::of(&cluster, &KINDS).await;
        groups.verify(&cluster).await;

        let settled = now();
        for node in cluster.nodes() {
            cluster.end(node, Machine::kill).await;
            groups.verify(&cluster).await;
            cluster.settle().await;
            cluster.until_all_in_sync().await;
        }
        for ledger in &groups.ledgers {
            assert!(ledger.changed_at.get() < settled, "{:?} has moved partitions", ledger.kind);
        }
    });
}

#[test]
fn members_are_not_expelled_while_their_coordinator_cannot_write() {
    sim::run(5, async |world| {
        let cluster = Cluster::plan(&world, 1, 2, &SETTINGS);
        cluster.settle().await;
        let groups = Groups::of(&cluster, &KINDS).await;
        groups.verify(&cluster).await;

        let settled = now();
        cluster.end(2, Machine::kill).await;
        cluster.end(3, Machine::kill).await;
        sleep(5 * SESSION).await;
        cluster.settle().await;
        groups.verify(&cluster).await;
        for ledger in &groups.ledgers {
            assert!(ledger.changed_at.get() < settled, "{:?} has moved partitions", ledger.kind);
        }
    });
}

#[test]
fn a_group_that_goes_back_to_classic_still_rebalances_after_its_coordinator_restarts() {
    sim::run(9, async |world| {
        let cluster = Cluster::plan(&world, 1, 0, &SETTINGS);
        cluster.settle().await;
        let ledger = Groups::of(&cluster, &[KINDS[5]]).await.ledgers.remove(0);
        let member = |seat, speaks| {
            let draws = std::iter::repeat_with(|| Member::new(ledger.clone(), seat, world.rng()));
            draws.into_iter().find(|member| member.speaks == speaks).unwrap()
        };
        let (mut modern, mut classic) = (member(0, Speaks::Kip848), member(1, Speaks::Eager));
        modern.poll().await.unwrap();
        classic.poll().await.unwrap();
        assert!(classic.owned.is_empty());

        modern.leave().await;
        cluster.end(1, Machine::kill).await;
        cluster.settle().await;
        for _ in 0..5 {
            classic.poll().await;
        }
        assert_eq!(classic.owned.len(), PARTITIONS as usize);
    });
}

#[test]
fn a_group_remembers_who_began_its_last_rebalances() {
    for kind in [KINDS[0], KINDS[3]] {
        sim::run(6, async move |world| {
            let cluster = three_nodes(&world, &SETTINGS).await;
            let mut groups = Groups::of(&cluster, &[kind]).await;
            groups.verify(&cluster).await;
            let node = cluster.coordinator(1, "group-0").await;
            let joins = cluster.rebalances(node, "group-0").await;
            assert!(
                !joins.is_empty() && joins.iter().all(|cause| cause.ends_with("\" joined")),
                "{joins:?}"
            );

            groups._members.pop();
            sleep(2 * SESSION).await;
            let causes = cluster.rebalances(node, "group-0").await;
            assert_eq!(causes[..joins.len()], joins);
            assert!(causes[joins.len()].ends_with("sent no heartbeat within its session timeout"));

            groups.set_stormy(true);
            let mut deeds = BTreeSet::new();
            for _ in 0..30 {
                sleep(SECOND).await;
                deeds.extend(
                    cluster
                        .rebalances(node, "group-0")
                        .await
                        .iter()
                        .map(|it| it.rsplit('"').next().unwrap().to_owned()),
                );
            }
            assert!(deeds.contains(" left"), "{deeds:?}");
            assert_eq!(cluster.rebalances(node, "group-0").await.len(), 10);
        });
    }
}

#[test]
fn coordinators_gain_replicas_and_spread_as_nodes_join() {
    sim::run(7, async |world| {
        let cluster = Cluster::plan(&world, 1, 3, &[("offsets.topic.num.partitions", "12")]);
        cluster.start(1);
        cluster.until("it serves", || cluster.is_ready(1)).await;
        let (topic, ids) =
            (cluster.client(1).await.create(1, &[]).await, (0..24).map(|it| format!("group-{it}")));
        for id in ids.clone() {
            assert_eq!(
                cluster.commit(cluster.coordinator(1, &id).await, &id, &topic, 7).await,
                None
            );
        }
        assert_eq!(cluster.state(&cluster.offsets_topic(), 0).replicas.len(), 1);

        cluster.settle().await;
        sleep(15 * SECOND).await;
        for partition in 0..12 {
            assert_eq!(cluster.state(&cluster.offsets_topic(), partition).in_sync.len(), 3);
        }
        let mut coordinators = BTreeSet::new();
        for id in ids {
            let node = cluster.coordinator(1, &id).await;
            assert_eq!(cluster.committed(node, &id).await, Ok(vec![7]));
            coordinators.insert(node);
        }
        assert!(coordinators.len() >= 3, "{coordinators:?}");
    });
}

#[test]
fn a_coordinator_loads_only_the_live_state_and_the_newest_segment() {
    sim::run(8, async |world| {
        let settings = [
            ("offsets.topic.num.partitions", "1"),
            ("offsets.topic.segment.bytes", "1048576"),
            ("log.cleaner.backoff.ms", "50"),
        ];
        let cluster = Cluster::plan(&world, 1, 0, &settings);
        cluster.settle().await;
        let topic = cluster.client(1).await.create(1, &[]).await;
        cluster.coordinator(1, "early").await;
        assert_eq!(cluster.commit(1, "early", &topic, 1).await, None);
        let long_name = "g".repeat(20_000);
        for offset in 0..400 {
            assert_eq!(cluster.commit(1, &long_name, &topic, offset).await, None);
        }
        sleep(SECOND).await;
        assert!(
            cluster.stored_bytes(1, &cluster.offsets_topic(), 0).len() < 1_100_000,
            "8 MB were written"
        );

        cluster.end(1, Machine::cut_power).await;
        cluster.settle().await;
        assert_eq!(cluster.committed(1, "early").await, Ok(vec![1]));
        assert_eq!(cluster.committed(1, &long_name).await, Ok(vec![399]));
    });
}
