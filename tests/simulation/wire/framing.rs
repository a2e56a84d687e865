//! Version negotiation, ordering, and frames that are not requests.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use ringwater::runtime::{Instant, now, sleep};

use super::client::*;
use super::{like_kafka, with_settings};

fn hello() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1.0"))
}

#[test]
fn the_advertised_versions_are_those_of_kafka_4_4() {
    like_kafka(async |mut client| {
        let expected = [
            (0, 0, 13),
            (1, 4, 18),
            (2, 1, 11),
            (3, 0, 13),
            (8, 2, 10),
            (9, 1, 10),
            (10, 0, 6),
            (11, 0, 9),
            (12, 0, 4),
            (13, 0, 5),
            (14, 0, 5),
            (15, 0, 6),
            (16, 0, 5),
            (18, 0, 5),
            (19, 2, 7),
            (20, 1, 6),
            (22, 0, 5),
            (23, 2, 4),
            (32, 1, 4),
            (33, 0, 2),
            (35, 1, 5),
            (42, 0, 3),
            (47, 0, 0),
            (57, 0, 2),
            (60, 0, 2),
            (61, 0, 0),
            (64, 0, 0),
            (68, 0, 1),
            (69, 0, 1),
            (74, 0, 1),
            (75, 0, 0),
        ];
        for version in 0..=5 {
            let apis = client.call(&hello(), version).await.api_keys;
            let advertised: Vec<_> =
                apis.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect();
            assert!(expected.iter().all(|api| advertised.contains(api)), "{advertised:?}");
        }
    });
}

#[test]
fn a_client_from_the_future_is_told_which_version_to_ask_with() {
    like_kafka(async |mut client| {
        client
            .send(with_length(b"\0\x12\0\x63\0\0\0\x07\xff\xff\0 a body that we cannot read"))
            .await;
        let (correlation_id, response) = client.receive::<ApiVersionsRequest>(0).await.unwrap();
        assert_eq!((correlation_id, error(response.error_code)), (7, Some(UnsupportedVersion)));
        assert!(
            matches!(&response.api_keys[..], [api] if (api.api_key, api.max_version) == (18, 5))
        );
        assert_eq!(client.call(&hello(), 5).await.error_code, 0);
    });
}

#[test]
fn a_client_that_expects_another_broker_is_told_to_bootstrap_again() {
    like_kafka(async |mut client| {
        let cluster = client.call(&DescribeClusterRequest::default(), 2).await;
        let (id, node) = (Some(cluster.cluster_id), cluster.brokers[0].broker_id.0);
        for (request, expected) in [
            (hello().with_cluster_id(id.clone()).with_node_id(node), None),
            (hello().with_cluster_id(id.clone()).with_node_id(node + 1), Some(RebootstrapRequired)),
            (
                hello().with_cluster_id(Some(text("other"))).with_node_id(node),
                Some(RebootstrapRequired),
            ),
            (hello().with_cluster_id(id), Some(InvalidRequest)),
            (hello().with_client_software_name(text("two words")), Some(InvalidRequest)),
        ] {
            assert_eq!(error(client.call(&request, 5).await.error_code), expected);
        }
    });
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    like_kafka(async |mut client| {
        let topic = client.create(3, &[]).await;
        let ids = [i32::MAX, i32::MIN, -1, 0, 0, 5];
        let produce = |(number, id)| {
            frame(&topic.produce([-1, 1][number % 2], [(number as i32 % 3, batch(&["x"]))]), 13, id)
        };
        let mut frames: Vec<_> = ids.into_iter().enumerate().map(produce).collect();
        frames.push(frame(&topic.fetch(&[(0, 0)]), 18, 99));
        frames.push(produce((0, 100)));
        client.send(frames.concat().into()).await;

        for (number, id) in ids.into_iter().enumerate() {
            let (answered, response) = client.receive::<ProduceRequest>(13).await.unwrap();
            assert_eq!(
                (answered, response.responses[0].partition_responses[0].base_offset),
                (id, number as i64 / 3)
            );
        }
        let (answered, response) = client.receive::<FetchRequest>(18).await.unwrap();
        assert_eq!((answered, records(&response.responses[0].partitions[0]).len()), (99, 2));
        assert_eq!(client.receive::<ProduceRequest>(13).await.unwrap().0, 100);
    });
}

#[test]
fn bytes_after_the_end_of_a_request_are_ignored() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        // How librdkafka asks for every topic: a null array of four bytes, where one would do.
        client.send(with_length(b"\0\x03\0\x0c\0\0\0\x01\xff\xff\0\0\0\0\0\x01\0\0")).await;
        let topics = client.receive::<MetadataRequest>(12).await.unwrap().1.topics;
        assert!(topics.iter().any(|found| found.topic_id == topic.id));
    });
}

#[test]
fn a_malformed_frame_closes_its_own_connection_only() {
    like_kafka(async |mut bystander| {
        let topic = bystander.create(1, &[]).await;
        let produce = frame(&topic.produce(-1, [(0, batch(&["never stored"]))]), 9, 0);
        for frame in [
            Bytes::from_static(b"GET / HTTP/1.1\r\n\r\n"),
            Bytes::from_static(b"\xff\xff\xff\xff"),
            with_length(b"\0"),
            with_length(b"\x7f\x00\0\0\0\0\0\0\xff\xff"),
            with_length(b"\0\0\0\x02\0\0\0\0\xff\xff\0\x01\0\0\0\0\0\0\0\0"),
            with_length(b"\0\x03\0\x01\0\0\0\0\xff\xff\x7f\xff\xff\xff"),
            with_length(&produce[4..produce.len() - 20]),
        ] {
            let mut client = Client::connect(bystander.address).await;
            client.send(frame.clone()).await;
            assert!(client.is_hung_up_on().await, "{frame:?}");
        }
        bystander.produce(&topic, 0, batch(&["stored"])).await;
        assert_eq!(bystander.values(&topic, 0).await, ["stored"]);
    });
}

#[test]
fn frames_of_every_size_arrive_whole_in_any_mixture() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[("max.message.bytes", "9000000")]).await;
        let sizes = [
            1, 3000, 65_300, 65_500, 70_000, 10, 131_000, 131_100, 2_097_000, 5_000_000, 20,
            40_000, 40_000, 40_000,
        ];
        let values = sizes
            .map(|size| (0..size).map(|at| char::from(b'a' + (at % 23) as u8)).collect::<String>());
        let frames =
            values.iter().map(|value| frame(&topic.produce(1, [(0, batch(&[value]))]), 13, 0));
        client.send(frames.collect::<Vec<_>>().concat().into()).await;
        for _ in sizes {
            assert_eq!(
                client.receive::<ProduceRequest>(13).await.unwrap().1.responses[0]
                    .partition_responses[0]
                    .error_code,
                0
            );
        }
        assert!(client.values(&topic, 0).await == values);
    });
}

#[test]
fn frames_that_stall_are_closed_for_the_memory_that_others_need() {
    with_settings(&[("queued.max.request.bytes", "1048576")], async |mut client| {
        let topic = client.create(1, &[]).await;
        let large = || batch(&[&"x".repeat(900_000)]);
        let mut stalled = Vec::new();
        for _ in 0..24 {
            let staller = Client::connect(client.address).await;
            staller.send(frame(&topic.produce(1, [(0, large())]), 13, 0).slice(..250_000)).await;
            stalled.push(staller);
        }
        sleep(Duration::from_millis(50)).await;

        let start = now();
        assert_eq!(client.produce(&topic, 0, batch(&["small"])).await.error_code, 0);
        assert!(now() - start < Duration::from_millis(100), "small frames have their own budget");
        assert_eq!(client.produce(&topic, 0, large()).await.error_code, 0);
        assert!(stalled[2].is_hung_up_on().await);
    });
}

#[test]
fn long_polls_give_up_the_memory_that_others_need() {
    with_settings(&[("queued.max.request.bytes", "1048576")], async |mut client| {
        let topic = client.create(2, &[]).await;
        let poll = frame(&topic.fetch(&[(1, 0)]).with_max_wait_ms(600_000), 18, 0);
        let mut pollers = Vec::new();
        for _ in 0..12 {
            let poller = Client::connect(client.address).await;
            poller.send(with_length(&[&poll[4..], &[0; 900_000]].concat())).await;
            pollers.push(poller);
        }
        assert_eq!(client.produce(&topic, 0, batch(&[&"x".repeat(900_000)])).await.error_code, 0);
        assert!(now() - Instant::default() < Duration::from_secs(10));
    });
}

#[test]
fn readers_that_never_read_are_closed_for_the_memory_that_others_need() {
    with_settings(&[("queued.max.request.bytes", "1048576")], async |mut client| {
        let topic = client.create(10, &[]).await;
        client
            .call(
                &topic.produce(-1, (0..10).map(|index| (index, batch(&[&"x".repeat(90_000)])))),
                13,
            )
            .await;
        let everything = topic.fetch(&Vec::from_iter((0..10).map(|index| (index, 0))));
        let mut readers = Vec::new();
        for _ in 0..12 {
            let reader = Client::connect(client.address).await;
            reader.send(frame(&everything, 18, 0)).await;
            readers.push(reader);
            sleep(Duration::from_millis(10)).await;
        }
        assert!(client.fetch(&everything).await.iter().all(|fetched| records(fetched).len() == 1));
        sleep(Duration::from_secs(2)).await;
        assert!(readers[0].receive::<FetchRequest>(18).await.is_none());
    });
}

#[test]
fn a_client_past_the_connection_limit_waits_for_another_to_leave() {
    with_settings(&[("max.connections", "1")], async |mut first| {
        first.call(&hello(), 4).await;
        let mut second = Client::connect(first.address).await;
        let start = now();
        let leaving = async {
            sleep(Duration::from_secs(5)).await;
            drop(first);
        };
        let answered = async {
            second.call(&hello(), 4).await;
            now()
        };
        assert!(join(answered, leaving).await.0 - start >= Duration::from_secs(5));
    });
}
