//! Elections, reassignments, throttles, more partitions, and changed settings.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;

use super::*;
use crate::wire::settings::*;

const ORDERS: Resource = (TOPIC, "orders");

impl Stage {
    fn reassignment(
        &self,
        index: i32,
        target: Option<&[u32]>,
    ) -> AlterPartitionReassignmentsRequest {
        let partition = ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(target.map(broker_ids));
        let topic = ReassignableTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions(vec![partition]);
        AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
    }

    async fn ask(&self, request: AlterPartitionReassignmentsRequest) -> Option<ResponseError> {
        error(self.client(1).await.call(&request, 1).await.responses[0].partitions[0].error_code)
    }

    pub(super) async fn begin_move(&self, target: &[u32]) {
        assert_eq!(self.ask(self.reassignment(0, Some(target))).await, None);
    }

    pub(super) async fn until_only_on(&self, nodes: &[u32]) {
        let has_files = |node| self.machine(node).disk().list("data/orders-0".as_ref()).is_ok();
        self.until("the move has ended", || self.partition().moving.is_none()).await;
        assert_eq!(Vec::from_iter(self.partition().replicas.iter().map(|node| node.0)), nodes);
        let is_tidy = || self.nodes().all(|node| has_files(node) == nodes.contains(&node));
        self.until("only the replicas have files", is_tidy).await;
    }

    /// The replicas of each partition that is moving, those being added, and those being removed.
    async fn moves(&self, only: Option<i32>) -> Vec<[Vec<BrokerId>; 3]> {
        let topics = only.map(|index| {
            let topic =
                ListPartitionReassignmentsTopics::default().with_name(self.topic.name.clone());
            vec![topic.with_partition_indexes(vec![index])]
        });
        let request = ListPartitionReassignmentsRequest::default().with_topics(topics);
        let topics = self.client(1).await.call(&request, 0).await.topics;
        let partitions = topics.into_iter().flat_map(|topic| topic.partitions);
        partitions.map(|it| [it.replicas, it.adding_replicas, it.removing_replicas]).collect()
    }

    async fn alter(
        &self,
        resource: Resource<'_>,
        edits: &[(i8, &str, &str)],
    ) -> Option<ResponseError> {
        let response = self.client(1).await.call(&alteration(resource, edits), 1).await;
        sleep(MOMENT).await;
        error(response.responses[0].error_code)
    }

    async fn grow(
        &self,
        name: &str,
        count: i32,
        assigned: Option<&[&[u32]]>,
    ) -> Option<ResponseError> {
        let list = |nodes: &&[u32]| {
            CreatePartitionsAssignment::default().with_broker_ids(broker_ids(nodes))
        };
        let topic = CreatePartitionsTopic::default()
            .with_name(text(name).into())
            .with_count(count)
            .with_assignments(assigned.map(|lists| lists.iter().map(list).collect()));
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        error(self.client(1).await.call(&request, 3).await.results[0].error_code)
    }
}

#[test]
fn an_election_moves_the_leader_to_the_preferred_replica_or_says_why_not() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        assert_eq!(stage.elect(PREFERRED, 0).await, Some(ElectionNotNeeded));
        assert_eq!(stage.elect(PREFERRED, 1).await, Some(UnknownTopicOrPartition));
        stage.kill(A).await;
        assert_eq!(stage.elect(PREFERRED, 0).await, Some(PreferredLeaderNotAvailable));

        stage.recover().await;
        assert_eq!(stage.led_by(), Some(B));
        let everything = ElectLeadersRequest::default().with_topic_partitions(None);
        stage.client(1).await.call(&everything, 2).await;
        assert_eq!(stage.led_by(), Some(A));

        stage.kill(B).await;
        stage.kill(A).await;
        assert_eq!(stage.elect(UNCLEAN, 0).await, Some(EligibleLeadersNotAvailable));
    });
}

#[test]
fn a_partition_grows_shrinks_and_leaves_its_leader_with_all_its_records() {
    sim::run(1, async |world| {
        let (stage, mut values) = (Stage::new(&world, &[A]).await, Vec::new());
        let moves: [(_, &[u32]); 4] =
            [("grow", &[A, B, C]), ("shrink", &[A, C]), ("replace", &[D, C]), ("return", &[A, B])];
        for (value, target) in moves {
            stage.write(ALL, value).await;
            values.push(value);
            stage.begin_move(target).await;
            stage.until_only_on(target).await;
            stage.ends_with(&values).await;
        }
    });
}

#[test]
fn a_move_is_listed_until_it_is_called_off_and_then_leaves_nothing_behind() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write(ALL, "m").await;
        stage.kill(D).await;
        stage.begin_move(&[B, C, D]).await;
        stage.until_in_sync(&[A, B, C]).await;
        stage.write(ALL, "n").await;

        let listed = [[broker_ids(&[B, C, D, A]), broker_ids(&[C, D]), broker_ids(&[A])]];
        assert_eq!(stage.moves(None).await, listed);
        assert_eq!(stage.moves(Some(0)).await, listed);
        assert!(stage.moves(Some(1)).await.is_empty());

        assert_eq!(stage.ask(stage.reassignment(0, None)).await, None);
        assert!(stage.moves(None).await.is_empty());
        stage.until_only_on(&[A, B]).await;
        stage.ends_with(&["m", "n"]).await;
    });
}

#[test]
fn a_node_that_was_down_while_its_replica_moved_deletes_it_when_it_is_back() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.write(ALL, "m").await;
        stage.kill(C).await;
        stage.begin_move(&[A, B, D]).await;
        stage.until("the move has ended", || stage.partition().moving.is_none()).await;
        assert_eq!(stage.held_by(C), ["m"]);

        stage.ends_with(&["m"]).await;
        stage.until_only_on(&[A, B, D]).await;
    });
}

#[test]
fn a_reassignment_that_makes_no_sense_is_refused_and_changes_nothing() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        let (before, to) =
            (stage.partition(), |target: &[u32]| stage.reassignment(0, Some(target)));
        for (request, expected) in [
            (to(&[]), InvalidReplicaAssignment),
            (to(&[A, A]), InvalidReplicaAssignment),
            (to(&[A, 99]), InvalidReplicaAssignment),
            (to(&[A, -1_i32 as u32]), InvalidReplicaAssignment),
            (to(&[A]).with_allow_replication_factor_change(false), InvalidReplicationFactor),
            (stage.reassignment(1, Some(&[A])), UnknownTopicOrPartition),
            (stage.reassignment(-1, Some(&[A])), UnknownTopicOrPartition),
            (stage.reassignment(0, None), NoReassignmentInProgress),
        ] {
            assert_eq!(stage.ask(request).await, Some(expected));
        }
        assert_eq!(stage.partition(), before);
    });
}

#[test]
fn a_throttle_holds_a_move_to_its_rate_until_the_moment_that_it_is_lifted() {
    for (side, lifts_rate) in
        [("leader", true), ("leader", false), ("follower", true), ("follower", false)]
    {
        sim::run(1, async move |world| {
            let stage = Stage::new(&world, &[A]).await;
            stage.write_bulk(ALL, 80, 100_000).await;
            let [rate, replicas] =
                ["rate", "replicas"].map(|it| format!("{side}.replication.throttled.{it}"));
            assert_eq!(stage.alter(ALL_NODES, &[(SET, &rate, "500000")]).await, None);
            let items = format!("0:{A},0:{B}");
            assert_eq!(stage.alter(ORDERS, &[(APPEND, &replicas, &items)]).await, None);

            stage.begin_move(&[A, B]).await;
            sleep(7 * SECOND).await;
            // A follower takes up to a megabyte at a time.
            let copied_bytes = stage.bytes_on(B).len();
            assert!((3_000_000..4_600_000).contains(&copied_bytes), "{side}: {copied_bytes}");

            let (resource, operation, name) =
                if lifts_rate { (ALL_NODES, DELETE, rate) } else { (ORDERS, SUBTRACT, replicas) };
            let start = now();
            assert_eq!(stage.alter(resource, &[(operation, &name, &items)]).await, None);
            stage.until_only_on(&[A, B]).await;
            assert!(now() - start < SECOND / 2, "{:?} after {name} was lifted", now() - start);
        });
    }
}

#[test]
fn new_partitions_are_replicated_like_the_old_and_bad_counts_are_refused() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        assert_eq!(stage.grow("missing", 2, None).await, Some(UnknownTopicOrPartition));
        for count in [-1, 0, 1] {
            assert_eq!(stage.grow("orders", count, None).await, Some(InvalidPartitions));
        }
        let wrong: [&[&[u32]]; 5] = [&[], &[&[C]], &[&[C, C]], &[&[C, 99]], &[&[A, B], &[C, D]]];
        for assigned in wrong {
            assert_eq!(
                stage.grow("orders", 2, Some(assigned)).await,
                Some(InvalidReplicaAssignment)
            );
        }

        assert_eq!(stage.grow("orders", 2, Some(&[&[D, C]])).await, None);
        assert_eq!(stage.grow("orders", 4, None).await, None);
        sleep(MOMENT).await;
        assert_eq!(stage.state(&stage.topic, 1).leader, Some(NodeId(D)));
        for index in 0..4 {
            let state = stage.state(&stage.topic, index);
            stage
                .client(state.leader.unwrap().0)
                .await
                .produce(&stage.topic, index, batch(&["m"]))
                .await;
            let copies =
                state.replicas.iter().map(|node| stage.stored(node.0, &stage.topic, index).len());
            assert_eq!(Vec::from_iter(copies), [1, 1]);
        }
    });
}

#[test]
fn a_changed_setting_holds_at_once_and_a_bad_change_is_refused_whole() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        let strict = (SET, "min.insync.replicas", "3");
        stage.kill(C).await;
        for (resource, edit, expected) in [
            (ORDERS, (SET, "no.such.setting", "1"), InvalidConfig),
            (ORDERS, (SET, "retention.ms", "soon"), InvalidConfig),
            (ORDERS, (APPEND, "retention.ms", "1"), InvalidConfig),
            (ORDERS, (SUBTRACT, "retention.ms", "1"), InvalidConfig),
            (ORDERS, (APPEND, "leader.replication.throttled.replicas", "0"), InvalidConfig),
            (ORDERS, (9, "retention.ms", "1"), InvalidRequest),
            (ORDERS, strict, InvalidRequest),
            ((2, "missing"), (SET, "retention.ms", "1"), UnknownTopicOrPartition),
            (ALL_NODES, (SET, "num.shards", "2"), InvalidRequest),
            ((4, "one"), (SET, "retention.ms", "1"), InvalidRequest),
            ((4, "99"), (SET, "retention.ms", "1"), InvalidRequest),
            ((64, "orders"), (SET, "retention.ms", "1"), InvalidRequest),
        ] {
            assert_eq!(stage.alter(resource, &[strict, edit]).await, Some(expected), "{edit:?}");
        }
        let trial = alteration(ORDERS, &[strict]).with_validate_only(true);
        assert_eq!(stage.client(1).await.call(&trial, 1).await.responses[0].error_code, 0);
        sleep(MOMENT).await;
        stage.write(ALL, "m").await;

        assert_eq!(stage.alter(ORDERS, &[strict]).await, None);
        assert_eq!(stage.send(A, ALL, batch(&["refused"])).await, Err(NotEnoughReplicas));
        assert_eq!(stage.alter(ORDERS, &[(DELETE, strict.1, "")]).await, None);
        stage.write(ALL, "n").await;
    });
}

#[test]
fn a_topic_that_is_made_while_a_voter_is_away_has_a_replica_for_it() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 0).await;
        cluster.end(3, Machine::kill).await;
        sleep(SECOND).await;
        let topic = cluster.client(1).await.try_create(new_topic("orders", 1, &[])).await.unwrap();
        let stage = Stage { cluster, topic: Topic { name: topic.name, id: topic.topic_id } };
        sleep(MOMENT).await;

        assert_eq!(
            (sorted(&stage.partition().replicas), stage.in_sync()),
            (vec![1, 2, 3], vec![1, 2])
        );
        stage.write(ALL, "m").await;
        stage.ends_with(&["m"]).await;
    });
}
