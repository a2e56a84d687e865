//! `kill -9` under load.

use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};

use crate::broker::{Broker, DRIVERS, serve};
use crate::kafka::{PATIENCE, create_topic, producer, read_all, wait_for};

const RECORDS_A_LIFE: usize = 20_000;

/// Kills the broker four times while `producer_settings` send, and restarts it at once on the same
/// port, with another number of shards. Returns each record's number, by partition and offset.
fn produce_through_kills(driver: &str, producer_settings: &[(&str, &str)]) -> Vec<Vec<usize>> {
    let data = tempfile::tempdir().unwrap();
    let mut broker = Broker::start(serve(data.path(), &["--set", driver]));
    let address = broker.address().to_owned();
    create_topic(&address, "orders", 4, &[("segment.bytes", "1048576")]);
    let producer = producer(
        &address,
        &[producer_settings, &[("batch.num.messages", "50"), ("retry.backoff.ms", "10")]].concat(),
    );

    for (life, shards) in ["3", "1", "4", "2"].into_iter().enumerate() {
        for number in life * RECORDS_A_LIFE..(life + 1) * RECORDS_A_LIFE {
            let value = format!("{number:0100}");
            producer
                .send(
                    BaseRecord::<(), _, _>::with_opaque_to("orders", number)
                        .partition(number as i32 % 4)
                        .payload(&value),
                )
                .unwrap();
        }
        let is_midway = || {
            producer.context().0.lock().unwrap().len() > life * RECORDS_A_LIFE + RECORDS_A_LIFE / 10
        };
        wait_for("deliveries", || is_midway().then_some(()));
        broker.kill();
        broker = Broker::start(serve(
            data.path(),
            &["--shards", shards, "--set", driver, "--set", &format!("listeners={address}")],
        ));
    }
    producer.flush(PATIENCE).unwrap();

    let number = |message: &rdkafka::message::OwnedMessage| {
        message.payload_view::<str>().unwrap().unwrap().parse().unwrap()
    };
    let stored: Vec<Vec<usize>> = read_all(&address, "orders", 4)
        .iter()
        .map(|messages| messages.iter().map(number).collect())
        .collect();
    let deliveries = producer.context().0.lock().unwrap();
    assert_eq!(deliveries.len(), 4 * RECORDS_A_LIFE);
    for (number, place) in deliveries.iter() {
        let (partition, offset) = place.clone().unwrap();
        assert_eq!(
            stored[partition as usize].get(offset as usize),
            Some(number),
            "an acknowledged record is not where it was put"
        );
    }
    stored
}

#[test]
fn an_idempotent_producer_loses_and_doubles_nothing() {
    for driver in DRIVERS {
        for (partition, numbers) in
            produce_through_kills(driver, &[("enable.idempotence", "true")]).into_iter().enumerate()
        {
            assert!(numbers.into_iter().eq((partition..4 * RECORDS_A_LIFE).step_by(4)));
        }
    }
}

#[test]
fn acks_1_survives_a_kill() {
    for driver in DRIVERS {
        assert!(
            produce_through_kills(driver, &[("acks", "1")]).concat().len() >= 4 * RECORDS_A_LIFE
        );
    }
}
