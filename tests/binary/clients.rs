//! Producing and consuming, on each driver, with one shard and with several.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use rdkafka::consumer::Consumer;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};
use ringwater::record::{Batches, Codec};

use crate::broker::{Broker, DRIVERS, ringwater, serve};
use crate::kafka::{PATIENCE, consumer, create_topic, producer, read_all, wait_for};

const FIRST_TIME: i64 = 1_700_000_000_000;

fn on_every_setup(story: impl Fn(&Broker, &Path)) {
    for driver in DRIVERS {
        for shards in ["1", "3"] {
            let data = tempfile::tempdir().unwrap();
            let broker = Broker::start(serve(
                data.path(),
                &["--shards", shards, "--set", driver, "--set", "num.partitions=3"],
            ));
            story(&broker, data.path());
            assert_eq!(broker.stop().lines().count(), 1, "all went well, so it had nothing to say");
        }
    }
}

/// Every tenth value is null, and the rest compress well.
fn value(number: usize) -> Option<String> {
    (number % 10 != 9).then(|| number.to_string().repeat(100))
}

fn send(address: &str, topic: &str, count: usize, settings: &[(&str, &str)]) {
    let producer = producer(address, settings);
    for number in 0..count {
        let (key, value) = (number.to_string(), value(number));
        let headers = OwnedHeaders::new().insert(Header { key: "origin", value: Some(topic) });
        let mut record = BaseRecord::with_opaque_to(topic, number)
            .key(&key)
            .headers(headers)
            .timestamp(FIRST_TIME + number as i64);
        record.payload = value.as_ref();
        producer.send(record.partition(number as i32 % 3)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    assert!(producer.context().0.lock().unwrap().iter().all(|(_, place)| place.is_ok()));
}

fn assert_holds(address: &str, topic: &str, count: usize) {
    let partitions = wait_for("every record", || {
        Some(read_all(address, topic, 3))
            .filter(|all| all.iter().map(Vec::len).sum::<usize>() >= count)
    });
    for (partition, messages) in partitions.into_iter().enumerate() {
        assert_eq!(messages.len(), count / 3);
        for (message, number) in messages.iter().zip((partition..).step_by(3)) {
            assert_eq!(message.key(), Some(number.to_string().as_bytes()));
            assert_eq!(message.payload(), value(number).as_ref().map(String::as_bytes));
            assert_eq!(message.timestamp().to_millis(), Some(FIRST_TIME + number as i64));
            assert_eq!(message.headers().unwrap().get(0).value, Some(topic.as_bytes()));
        }
    }
}

#[test]
fn records_come_back_as_sent_and_are_stored_in_the_producers_codec() {
    on_every_setup(|broker, data| {
        let modes =
            [("none", "0"), ("gzip", "1"), ("snappy", "all"), ("lz4", "1"), ("zstd", "all")];
        for ((name, acks), codec) in modes.into_iter().zip(Codec::ALL) {
            let idempotence = (acks == "all").to_string();
            send(
                broker.address(),
                name,
                300,
                &[("compression.type", name), ("acks", acks), ("enable.idempotence", &idempotence)],
            );
            assert_holds(broker.address(), name, 300);

            let segment = std::fs::read(data.join(format!("{name}-0/{:020}.log", 0))).unwrap();
            // librdkafka sends a batch uncompressed if that is smaller, as a lone null may be.
            let mut batches = Batches::new(&segment).map(|batch| batch.unwrap().0);
            assert!(
                batches.all(|header| header.codec() == codec || header.record_count() == 1),
                "{name}"
            );
        }
    });
}

#[test]
fn a_backlog_of_many_segments_is_read_whole_and_searched_by_time() {
    on_every_setup(|broker, _| {
        create_topic(broker.address(), "backlog", 3, &[("segment.bytes", "1048576")]);
        send(broker.address(), "backlog", 30_000, &[("batch.size", "300000")]);
        assert_holds(broker.address(), "backlog", 30_000);

        let mut times = TopicPartitionList::new();
        times.add_partition_offset("backlog", 1, Offset::Offset(FIRST_TIME + 20_000)).unwrap();
        let found = consumer(broker.address()).offsets_for_times(times, PATIENCE).unwrap();
        assert_eq!(found.elements()[0].offset(), Offset::Offset(6667));
    });
}

#[test]
fn metrics_count_the_traffic_and_health_answers() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(serve(
        data.path(),
        &["--shards", "2", "--http", "127.0.0.1:0", "--set", "num.partitions=3"],
    ));
    send(broker.address(), "counted", 300, &[]);
    assert_holds(broker.address(), "counted", 300);

    let page = broker.http("/metrics");
    let value = |series: &str| -> f64 {
        let line =
            page.lines().find_map(|line| line.strip_prefix("ringwater_")?.strip_prefix(series));
        line.unwrap_or_else(|| panic!("no {series} in {page}")).trim().parse().unwrap()
    };
    let stored: u64 = (0..3)
        .map(|index| {
            data.path().join(format!("counted-{index}/{:020}.log", 0)).metadata().unwrap().len()
        })
        .sum();
    for direction in ["in", "out"] {
        assert_eq!(value(&format!("messages_{direction}_total{{topic=\"counted\"}}")), 300.0);
        assert_eq!(value(&format!("bytes_{direction}_total{{topic=\"counted\"}}")), stored as f64);
    }
    assert!(value("request_duration_seconds_bucket{le=\"+Inf\",api=\"Produce\"}") >= 1.0);
    assert!(
        value("sync_duration_seconds_sum{target=\"journal\"}")
            + value("sync_duration_seconds_sum{target=\"segments\"}")
            > 0.0
    );
    assert_eq!(
        value("shard_partitions{shard=\"0\"}") + value("shard_partitions{shard=\"1\"}"),
        3.0 + 50.0,
        "the consumer has had __consumer_offsets made"
    );
    assert!(value("shard_cpu_seconds_total{shard=\"1\"}") > 0.0);
    assert!(
        broker.http("/health").starts_with("HTTP/1.1 200 OK")
            && broker.http("/").starts_with("HTTP/1.1 404")
    );
}

#[test]
fn a_malformed_frame_costs_one_log_line() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(serve(data.path(), &[]));
    let mut socket = TcpStream::connect(broker.address()).unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    let log = broker.stop();
    assert_eq!(
        log.lines().filter(|line| line.contains("closing the connection from 127.0.0.1")).count(),
        1,
        "{log}"
    );
}

#[test]
fn bench_reports_what_it_wrote_and_read() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(serve(data.path(), &[]));
    let bench = |arguments: &[&str]| {
        let output = ringwater()
            .arg("bench")
            .args(arguments)
            .args(["--json", "-b", broker.address()])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["records"]
            .as_u64()
            .unwrap()
    };
    let written = bench(&["tiny", "--records", "500", "--topic", "kept"]);
    assert_eq!(
        read_all(broker.address(), "kept", 16).iter().map(Vec::len).sum::<usize>() as u64,
        written
    );
    assert!(bench(&["consume", "--records", "500", "--topic", "kept"]) >= 500);
    assert!(bench(&["end-to-end", "--records", "200"]) >= 200);
}
