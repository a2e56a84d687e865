//! What is refused gets Kafka's code for its version, and changes nothing.

use ringwater::record::{self, BatchBuilder, Marker, Timestamp};

use super::*;
use crate::keyed::keyed_from;

#[test]
fn a_timeout_above_the_maximum_fences_nobody() {
    like_kafka(async |client| {
        let mut producer = Producer::new(&client, Second).await;
        for (timeout_ms, version) in [900_001, 0, -1].into_iter().zip(0..) {
            let response = producer
                .call((Transactor::new(&producer.name, Second).init(timeout_ms).0, version))
                .await;
            assert_eq!(
                (error(response.error_code), response.producer_id.0),
                (Some(InvalidTransactionTimeout), -1)
            );
        }
        assert_eq!(producer.describe().await.producer_epoch, 0);
        assert_eq!((producer.start(900_000).await, producer.epoch), (Ok(()), 1));
    });
}

#[test]
fn a_fenced_producer_hears_so_in_words_that_its_version_knows() {
    like_kafka(async |mut client| {
        let (topic, mut old) = (client.create(1, &[]).await, Producer::new(&client, First).await);
        old.put(&topic, 0, 0, "a=1").await;
        let mut new = Producer::named(&client, &old.name, First, MINUTE_MS).await;
        assert_eq!((new.id, new.epoch), (old.id, 2));
        let fenced = |version, since| {
            Some(if version >= since { ProducerFenced } else { InvalidProducerEpoch })
        };
        for version in 3..=13 {
            assert_eq!(
                old.send((old.produce(&topic, 0, 1, "b=1").0, version)).await,
                Err(InvalidProducerEpoch)
            );
        }
        for version in 0..=5 {
            assert_eq!(
                error(old.call((old.end(Commit).0, version)).await.error_code),
                fenced(version, 2)
            );
        }
        for version in 0..=3 {
            assert_eq!(old.enrol(&topic, &[0], version).await[0].err(), fenced(version, 2));
            assert_eq!(
                error(old.call((old.add_offsets("group").0, version)).await.error_code),
                fenced(version, 2)
            );
        }
        for version in 3..=5 {
            assert_eq!(
                error(old.call((old.init(MINUTE_MS).0, version)).await.error_code),
                fenced(version, 4)
            );
        }
        assert_eq!(
            (new.state().await, client.committed(&topic, 0).await),
            ("Empty".into(), (String::new(), 2, 2))
        );
    });
}

#[test]
fn a_write_outside_its_transaction_is_refused() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(2, &[]).await, Producer::new(&client, First).await);
        producer.put(&topic, 0, 0, "a=1").await;
        for (version, expected) in
            [(3, InvalidTxnState), (10, InvalidTxnState), (11, TransactionAbortable)]
        {
            assert_eq!(
                producer.send((producer.produce(&topic, 1, 0, "b=1").0, version)).await,
                Err(expected)
            );
        }
        let nameless = producer.produce(&topic, 1, 0, "b=1").0.with_transactional_id(None);
        assert_eq!(
            producer.send((nameless.clone(), 13)).await,
            Err(TransactionalIdAuthorizationFailed)
        );
        let misnamed = nameless.with_transactional_id(Some(text("nobody").into()));
        assert_eq!(producer.send((misnamed, 13)).await, Err(InvalidProducerIdMapping));

        let sender = record::Producer {
            id: record::ProducerId(producer.id as u64),
            epoch: 0,
            base_sequence: 1,
        };
        let plain = keyed_from(BatchBuilder::default().sent_by(sender), "c=1").into_bytes();
        assert_eq!(error(client.produce(&topic, 0, plain).await.error_code), Some(InvalidTxnState));
        assert_eq!(
            [client.committed(&topic, 0).await.2, client.committed(&topic, 1).await.2],
            [1, 0]
        );
    });
}

/// D6
#[test]
fn no_client_can_produce_a_marker() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, Second).await);
        producer.put(&topic, 0, 0, "a=1").await;
        let marker = Marker {
            producer: record::ProducerId(producer.id as u64),
            epoch: 0,
            outcome: Commit,
            coordinator_epoch: 9,
        };
        let batch = marker.to_batch(Timestamp(ringwater::runtime::unix_millis())).into_bytes();
        let request =
            topic.produce(-1, [(0, batch)]).with_transactional_id(Some(producer.name.clone()));
        assert_eq!(producer.send((request, 13)).await, Err(InvalidRecord));
        assert_eq!(client.committed(&topic, 0).await, (String::new(), 0, 1));
    });
}

/// D2
#[test]
fn under_the_second_protocol_every_transaction_starts_at_sequence_zero() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, Second).await);
        client.produce(&topic, 0, keyed("plain=1").into_bytes()).await;
        for _ in 0..2 {
            assert_eq!(
                producer.send(producer.produce(&topic, 0, 1, "b=1")).await,
                Err(OutOfOrderSequenceNumber)
            );
            producer.put(&topic, 0, 0, "a=1").await;
            producer.finish(Commit).await.unwrap();
        }
    });
}

#[test]
fn one_unknown_partition_keeps_all_from_being_added() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, First).await);
        assert_eq!(
            producer.enrol(&topic, &[0, 1], 3).await,
            [Err(OperationNotAttempted), Err(UnknownTopicOrPartition)]
        );
        assert_eq!(producer.state().await, "Empty");
    });
}

#[test]
fn only_the_second_protocol_may_end_a_transaction_that_has_not_begun_and_only_by_an_abort() {
    like_kafka(async |client| {
        for (protocol, aborted, epoch) in [(First, Err(InvalidTxnState), 0), (Second, Ok(()), 1)] {
            let mut producer = Producer::new(&client, protocol).await;
            assert_eq!(producer.finish(Commit).await, Err(InvalidTxnState));
            assert_eq!((producer.finish(Abort).await, producer.epoch), (aborted, epoch));
        }
    });
}

#[test]
fn ids_are_limited_in_length_and_in_number() {
    const ONE_ID: [(&str, &str); 2] = [
        ("transaction.state.log.num.partitions", "1"),
        ("transaction.state.log.partition.max.ids", "1"),
    ];
    with_settings(&ONE_ID, async |client| {
        let mut producer = Producer::new(&client, Second).await;
        for (name, expected) in [
            ("other".into(), PolicyViolation),
            ("x".repeat(40_000), InvalidRequest),
            (String::new(), InvalidRequest),
        ] {
            let response = producer.call(Transactor::new(&name, Second).init(MINUTE_MS)).await;
            assert_eq!(error(response.error_code), Some(expected));
        }
        assert_eq!(producer.start(MINUTE_MS).await, Ok(()));
    });
}
