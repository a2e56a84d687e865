//! Settings that are changed for whole nodes, and brokers that are unregistered.

use super::*;
use crate::wire::settings::*;

impl Stage {
    async fn unregister(&self, node: u32) -> Result<(), String> {
        let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(node as i32));
        let response = self.client(1).await.call(&request, 0).await;
        sleep(MOMENT).await;
        response.error_message.map_or(Ok(()), |reason| Err(reason.to_string()))
    }

    fn broker_epoch(&self, node: u32) -> Option<u64> {
        Some(self.seen().witness.state().brokers.get(&NodeId(node))?.epoch.0)
    }

    async fn described(&self) -> [Vec<BrokerId>; 3] {
        let request = DescribeTopicPartitionsRequest::default();
        let it = self.client(1).await.call(&request, 0).await.topics.remove(0).partitions.remove(0);
        [it.isr_nodes, it.eligible_leader_replicas.unwrap(), it.offline_replicas]
    }
}

#[test]
fn a_setting_for_all_nodes_holds_on_each_and_outlives_a_restart_of_all() {
    sim::run(1, async |world| {
        let cluster = Cluster::formed(&world, 3, 0).await;
        let one_each = new_topic("orders", 3, &[]).with_replication_factor(1);
        let topic = cluster.client(1).await.try_create(one_each).await.unwrap();
        let stage = Stage { cluster, topic: Topic { name: topic.name, id: topic.topic_id } };
        let (limit, timeout) = ("message.max.bytes", "consumer.session.timeout.ms");
        let mut client = stage.client(2).await;
        client.alter(ALL_NODES, &[(SET, limit, "500")]).await;
        client.alter((4, "3"), &[(SET, limit, "5000")]).await;
        client.alter((GROUP, "readers"), &[(SET, timeout, "50000")]).await;

        for _life in 0..2 {
            for partition in 0..3 {
                let node = stage.state(&stage.topic, partition).leader.unwrap().0;
                let mut client = stage.client(node).await;
                let answer =
                    client.produce(&stage.topic, partition, batch(&[&"x".repeat(1000)])).await;
                assert_eq!(error(answer.error_code), (node != 3).then_some(MessageTooLarge));
                assert_eq!(client.value_of(ALL_NODES, limit).await, ("500".into(), FROM_CLUSTER));
                assert_eq!(client.value_of((GROUP, "readers"), timeout).await.0, "50000");
            }
            for node in stage.nodes() {
                stage.end(node, Machine::cut_power).await;
            }
            stage.recover().await;
        }
    });
}

#[test]
fn the_controller_goes_by_a_changed_default_for_the_least_in_sync() {
    sim::run(1, async |world| {
        let (stage, name) = (Stage::new(&world, &[A, B, C]).await, "min.insync.replicas");
        let mut client = stage.client(1).await;
        assert_eq!(client.value_of((TOPIC, "orders"), name).await.0, "2");
        stage.kill(C).await;
        client.alter(ALL_NODES, &[(SET, name, "3")]).await;
        assert_eq!(stage.send(A, ALL, batch(&["refused"])).await, Err(NotEnoughReplicas));

        stage.kill(B).await;
        assert_eq!(stage.described().await, [&[A][..], &[B], &[B, C]].map(broker_ids));
        client.alter(ALL_NODES, &[(SET, name, "1")]).await;
        stage.write(ALL, "m").await;
        stage.ends_with(&["m"]).await;
    });
}

#[test]
fn allowing_unclean_elections_for_all_nodes_gives_a_waiting_partition_a_leader() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B], &[("min.insync.replicas", "1")], &[]).await;
        stage.kill(B).await;
        stage.kill(A).await;
        stage.start(B);
        sleep(2 * SECOND).await;
        assert_eq!(stage.led_by(), None);

        let allow = (SET, "unclean.leader.election.enable", "true");
        stage.client(1).await.alter(ALL_NODES, &[allow]).await;
        assert_eq!(stage.led_by(), Some(B));
    });
}

#[test]
fn a_log_that_preallocates_takes_records_on_a_disk_that_has_filled_since() {
    for preallocates in ["true", "false"] {
        sim::run(1, async move |world| {
            let stage = Stage::with(&world, &[A], &[], &[("preallocate", preallocates)]).await;
            stage.write(ALL, "m").await;
            stage.machine(A).set_disk_full(true);
            let _writing = stage.begin(A, 1, batch(&[&"x".repeat(100_000)]));
            sleep(MOMENT).await;
            assert_eq!(stage.bytes_on(A).len() > 100_000, preallocates == "true");
        });
    }
}

#[test]
fn only_a_retired_broker_is_unregistered_and_it_comes_back_with_a_new_epoch() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B]).await;
        stage.write(ALL, "m").await;
        assert!(stage.unregister(B).await.unwrap_err().contains("is running"));
        stage.kill(3).await;
        assert!(stage.unregister(3).await.unwrap_err().contains("is a voter"));
        stage.kill(B).await;
        assert!(stage.unregister(B).await.unwrap_err().contains("has 1 replicas"));

        stage.begin_move(&[A, C]).await;
        stage.until("the move has ended", || stage.partition().moving.is_none()).await;
        let last_epoch = stage.broker_epoch(B);
        assert_eq!((stage.unregister(B).await, stage.broker_epoch(B)), (Ok(()), None));
        assert!(stage.unregister(B).await.unwrap_err().contains("no broker"));

        stage.ends_with(&["m"]).await;
        stage.until_only_on(&[A, C]).await;
        assert!(stage.broker_epoch(B) > last_epoch);
    });
}
