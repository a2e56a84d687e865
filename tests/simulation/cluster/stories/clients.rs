//! What producers, consumers and a scraper see of replication.

use bytes::BytesMut;
use ringwater::runtime::Socket;

use super::*;

impl Stage {
    /// The value of one series on a node's page.
    pub async fn metric(&self, node: u32, series: &str) -> f64 {
        let socket = Socket::connect((self.machine(node).address(), 8080).into()).await.unwrap();
        let request = Bytes::from_static(b"GET /metrics HTTP/1.1\r\n\r\n");
        socket.send([request].into_iter().collect(), false).await.unwrap();
        let mut page = BytesMut::new();
        while socket.receive(&mut page, 1 << 16, false).await.unwrap() > 0 {}
        let (page, prefix) = (String::from_utf8_lossy(&page), format!("ringwater_{series} "));
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("{series} is not in {page}")).parse().unwrap()
    }
}

#[test]
fn a_write_that_a_follower_holds_up_times_out_and_may_be_committed_later() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.separate(A, C);
        let (request, start) = (stage.topic.produce(ALL, [(0, batch(&["m"]))]), now());
        let response = stage.client(A).await.call(&request.with_timeout_ms(1000), 13).await;
        assert_eq!(
            error(response.responses[0].partition_responses[0].error_code),
            Some(RequestTimedOut)
        );
        assert!((SECOND..SECOND * 5 / 4).contains(&(now() - start)), "{:?}", now() - start);
        stage.ends_with(&["m"]).await;
    });
}

#[test]
fn a_waiting_write_is_told_when_the_isr_falls_below_the_minimum() {
    sim::run(1, async |world| {
        let stage = Stage::with(&world, &[A, B], SHORT_LAG, &[]).await;
        stage.separate(A, B);
        assert_eq!(stage.send(A, ALL, batch(&["m"])).await, Err(NotEnoughReplicasAfterAppend));
        assert_eq!(stage.send(A, ALL, batch(&["n"])).await, Err(NotEnoughReplicas));
        stage.ends_with(&["m"]).await;
    });
}

#[test]
fn a_consumer_sees_a_record_only_once_every_replica_in_sync_has_it() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.write(ALL, "first").await;
        stage.separate(A, C);
        stage.write(1, "m").await;
        let mut client = stage.client(A).await;
        assert_eq!(client.values(&stage.topic, 0).await, ["first"]);

        let request = stage.topic.fetch(&[(0, 1)]).with_max_wait_ms(5000);
        let poll = spawn(async move { client.fetch(&request).await });
        sleep(SECOND).await;
        assert!(!poll.is_finished());
        world.heal_network();
        sleep(SECOND).await;
        assert!(poll.is_finished());
        assert_eq!(records(&poll.await[0]), [(1, "m".to_owned())]);
    });
}

#[test]
fn a_former_leader_refers_producers_and_consumers_to_the_new_one() {
    sim::run(1, async |world| {
        let stage = Stage::new(&world, &[A, B, C]).await;
        stage.kill(A).await;
        stage.recover().await;
        let (mut client, expected) =
            (stage.client(A).await, (B as i32, 1, stage.address(B).to_string()));

        let response = client.call(&stage.topic.produce(ALL, [(0, batch(&["m"]))]), 13).await;
        let (refusal, node) =
            (&response.responses[0].partition_responses[0], &response.node_endpoints[0]);
        let (leader, address) = (&refusal.current_leader, format!("{}:{}", node.host, node.port));
        assert_eq!(error(refusal.error_code), Some(NotLeaderOrFollower));
        assert_eq!((leader.leader_id.0, leader.leader_epoch, address), expected);

        let mut request = stage.topic.fetch(&[(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = 0;
        let response = client.call(&request, 18).await;
        let (refusal, node) = (&response.responses[0].partitions[0], &response.node_endpoints[0]);
        let (leader, address) = (&refusal.current_leader, format!("{}:{}", node.host, node.port));
        assert_eq!(error(refusal.error_code), Some(FencedLeaderEpoch));
        assert_eq!((leader.leader_id.0, leader.leader_epoch, address), expected);
    });
}

#[test]
fn a_leader_that_is_told_to_stop_loses_no_record_and_makes_no_producer_repeat_one() {
    for (seed, acks) in (0..6).zip([1, ALL].into_iter().cycle()) {
        sim::run(seed, async move |world| {
            let stage = Stage::new(&world, &[A, B, C]).await;
            stage.machine(A).slow_path_to(stage.machine(B), Duration::from_millis(3));
            let (mut client, mut sent) = (stage.client(A).await, Vec::new());
            while sent.len() < 50 || client.address == stage.address(A) {
                if sent.len() == 20 {
                    stage.tell_to_stop(A);
                }
                let value = sent.len().to_string();
                let response =
                    client.call(&stage.topic.produce(acks, [(0, batch(&[&value]))]), 13).await;
                let answer = &response.responses[0].partition_responses[0];
                match error(answer.error_code) {
                    None => sent.push(value),
                    Some(NotLeaderOrFollower) => {
                        client = stage.client(answer.current_leader.leader_id.0 as u32).await
                    }
                    Some(other) => panic!("{other}"),
                }
            }
            stage.stop(A).await;
            stage.ends_with(&Vec::from_iter(sent.iter().map(String::as_str))).await;
        });
    }
}

#[test]
fn a_consumer_is_sent_to_a_follower_in_its_rack_for_as_long_as_that_is_in_sync() {
    sim::run(1, async |world| {
        let mut cluster = Cluster::plan(&world, 3, 3, QUICK);
        for (node, rack) in [(A, "east"), (B, "west"), (C, "north")] {
            cluster.config(node).rack = Some(rack.into());
        }
        let stage = Stage::on(cluster, &[A, B, C], &[]).await;
        let fetch = async |node, rack| {
            let request = stage.topic.fetch(&[(0, 0)]).with_rack_id(text(rack));
            let fetched = stage.client(node).await.fetch(&request).await.remove(0);
            (fetched.preferred_read_replica.0, records(&fetched).len())
        };
        stage.write(ALL, "m").await;
        sleep(MOMENT).await;
        assert_eq!(fetch(A, "west").await, (B as i32, 0));
        assert_eq!(fetch(A, "east").await, (-1, 1));
        assert_eq!(fetch(A, "nowhere").await, (-1, 1));

        stage.separate(A, C);
        stage.write(1, "not committed").await;
        sleep(MOMENT).await;
        assert_eq!(fetch(B, "west").await, (-1, 1));

        stage.kill(B).await;
        assert_eq!(fetch(A, "west").await, (-1, 1));
    });
}

#[test]
fn a_slow_follower_outside_the_isr_delays_nobody() {
    sim::run(1, async |world| {
        let stage = Stage::on(Cluster::plan(&world, 3, 3, SHORT_LAG), &[A, B, C], &[]).await;
        stage.write(ALL, "first").await;
        sleep(SECOND).await;
        stage.machine(C).slow_syncs(FOR_EVER);
        stage.write(ALL, "held up").await;
        assert_eq!(stage.in_sync(), [A, B]);

        for _ in 0..50 {
            let start = now();
            stage.write_bulk(ALL, 1, 10_000).await;
            assert!(now() - start < SECOND / 20, "{:?}", now() - start);
            sleep(MOMENT).await;
        }
    });
}

#[test]
fn the_metrics_show_a_follower_falling_behind_and_a_partition_going_offline() {
    sim::run(1, async |world| {
        let stage =
            Stage::with(&world, &[A, B, C], &[("http.listener", "0.0.0.0:8080")], &[]).await;
        let lag = format!(r#"follower_lag_records{{topic="orders",follower="{C}"}}"#);
        let expect = async |node, values: &[(&str, f64)]| {
            for &(series, value) in values {
                assert_eq!(stage.metric(node, series).await, value, "{series}");
            }
        };
        expect(A, &[("partitions_led", 1.), ("partitions_under_replicated", 0.), (&lag, 0.)]).await;

        stage.kill(C).await;
        stage.write_bulk(ALL, 3, 10).await;
        expect(A, &[("partitions_under_replicated", 1.), ("partitions_under_min_isr", 0.)]).await;
        expect(A, &[(&lag, 3.), ("commit_duration_seconds_count", 3.)]).await;
        stage.kill(B).await;
        expect(A, &[("partitions_under_min_isr", 1.), ("isr_shrinks_total", 2.)]).await;

        stage.recover().await;
        expect(A, &[("isr_expands_total", 2.), (&lag, 0.), ("partitions_offline", 0.)]).await;
        for node in [C, B, A] {
            stage.kill(node).await;
        }
        expect(1, &[("partitions_offline", 1.)]).await;
    });
}

#[test]
fn idle_partitions_cause_no_work_of_their_own() {
    let steps_when_idle = |partitions| {
        sim::run(1, async move |world| {
            let cluster = Cluster::formed(&world, 3, 0).await;
            let created =
                cluster.client(1).await.try_create(new_topic("idle", partitions, &[])).await;
            let topic = created.map(|it| Topic { name: it.name, id: it.topic_id }).unwrap();
            sleep(SECOND).await;
            for index in 0..partitions {
                let mut client =
                    cluster.client(cluster.state(&topic, index).leader.unwrap().0).await;
                assert_eq!(
                    error(client.produce(&topic, index, batch(&["m"])).await.error_code),
                    None
                );
            }
            sleep(2 * SECOND).await;
            let before = world.steps();
            sleep(10 * SECOND).await;
            world.steps() - before
        })
    };
    let (few, many) = (steps_when_idle(3), steps_when_idle(150));
    assert!(many < few * 11 / 10, "{few} steps with 3 partitions, and {many} with 150");
}
