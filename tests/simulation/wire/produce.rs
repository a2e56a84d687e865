//! Produce and InitProducerId.

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use ringwater::record::{BatchBuilder, Codec, Header, Producer, ProducerId, Timestamp, checksum};
use ringwater::runtime::unix_millis;

use super::client::*;
use super::{like_kafka, unlike_kafka};

/// A batch with some bytes changed, and a checksum that matches.
fn resealed(batch: Bytes, edit: impl FnOnce(&mut [u8])) -> Bytes {
    let mut bytes = BytesMut::from(batch);
    edit(&mut bytes);
    let sum = checksum(&bytes[21..]);
    bytes[17..21].copy_from_slice(&sum.to_be_bytes());
    bytes.freeze()
}

fn sequenced(id: u64, epoch: i16, base_sequence: i32) -> Bytes {
    let producer = Producer { id: ProducerId(id), epoch, base_sequence };
    batch_from(BatchBuilder::default().sent_by(producer), &[&format!("{epoch}/{base_sequence}")])
}

#[test]
fn every_version_stores_its_batch() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        for version in 3..=13 {
            let response =
                client.call(&topic.produce(-1, [(0, batch(&["a", "b"]))]), version).await;
            let stored = &response.responses[0].partition_responses[0];
            assert_eq!(
                (stored.error_code, stored.base_offset, stored.log_append_time_ms),
                (0, 2 * i64::from(version - 3), -1)
            );
            assert_eq!(stored.log_start_offset, if version >= 5 { 0 } else { -1 });
        }
    });
}

#[test]
fn a_bad_batch_fails_its_own_partition_and_stores_nothing() {
    like_kafka(async |mut client| {
        let topic = client.create(2, &[("max.message.bytes", "2000")]).await;
        let good = || batch(&["a", "b"]);
        let mut flipped = BytesMut::from(good());
        flipped[70] ^= 1;
        let in_two_hours = BatchBuilder::default()
            .push(Timestamp(unix_millis() + 7_200_000), None, None, &[])
            .build();
        let cases = [
            (flipped.freeze(), CorruptMessage),
            (Bytes::new(), InvalidRecord),
            (good().slice(..70), InvalidRecord),
            ([good(), good()].concat().into(), InvalidRecord),
            (resealed(good(), |bytes| bytes[7] = 1), InvalidRecord),
            (resealed(good(), |bytes| bytes[22] |= 1 << 5), InvalidRecord),
            (resealed(good(), |bytes| bytes[60] = 3), InvalidRecord),
            (resealed(good(), |bytes| (bytes[26], bytes[60]) = (2, 3)), InvalidRecord),
            (resealed(good(), |bytes| bytes[61] += 2), InvalidRecord),
            (batch(&[&"x".repeat(2000)]), MessageTooLarge),
            (in_two_hours.into_bytes(), InvalidTimestamp),
        ];
        for (number, (bad, expected)) in cases.into_iter().enumerate() {
            let mut answers = client
                .call(&topic.produce(-1, [(0, bad), (1, good())]), 13)
                .await
                .responses
                .remove(0)
                .partition_responses;
            answers.sort_by_key(|answer| answer.index);
            assert_eq!(
                (error(answers[0].error_code), answers[0].base_offset),
                (Some(expected), -1),
                "case {number}"
            );
            assert_eq!((answers[1].error_code, answers[1].base_offset), (0, 2 * number as i64));
        }
        assert_eq!(client.list_offset(&topic, 0, -1, 11).await.offset, 0);
    });
}

#[test]
fn a_request_that_cannot_be_served_gets_kafkas_code() {
    like_kafka(async |mut client| {
        let topic = client
            .create(1, &[("segment.bytes", "1048576"), ("max.message.bytes", "2000000")])
            .await;
        let missing = Topic { name: text(&fresh_name()).into(), id: uuid::Uuid::max() };
        let zstd = || batch_from(BatchBuilder::default().compressed(Codec::Zstd), &["x"]);
        for (request, version, expected) in [
            (topic.produce(2, [(0, batch(&["x"]))]), 13, InvalidRequiredAcks),
            (topic.produce(1, [(1, batch(&["x"]))]), 13, UnknownTopicOrPartition),
            (topic.produce(1, [(-1, batch(&["x"]))]), 13, UnknownTopicOrPartition),
            (missing.produce(1, [(0, batch(&["x"]))]), 12, UnknownTopicOrPartition),
            (missing.produce(1, [(0, batch(&["x"]))]), 13, UnknownTopicId),
            (topic.produce(1, [(0, zstd())]), 6, UnsupportedCompressionType),
            (topic.produce(1, [(0, batch(&[&"x".repeat(1_100_000)]))]), 13, RecordListTooLarge),
        ] {
            let answer = client
                .call(&request, version)
                .await
                .responses
                .remove(0)
                .partition_responses
                .remove(0);
            assert_eq!((error(answer.error_code), answer.base_offset), (Some(expected), -1));
        }
    });
}

#[test]
fn acks_0_gets_no_answer_and_a_failure_closes_the_connection() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        client.send(frame(&topic.produce(0, [(0, batch(&["unanswered"]))]), 13, 1)).await;
        assert_eq!(client.produce(&topic, 0, batch(&["answered"])).await.base_offset, 1);
        client.send(frame(&topic.produce(0, [(7, batch(&["nowhere"]))]), 13, 2)).await;
        assert!(client.is_hung_up_on().await);
    });
}

#[test]
fn a_topic_stores_its_own_codec_whatever_was_sent() {
    like_kafka(async |mut client| {
        for (name, stored) in
            ["uncompressed", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(Codec::ALL)
        {
            let topic = client.create(1, &[("compression.type", name)]).await;
            // The large ones go through the pool, and must not be overtaken.
            let values: Vec<_> =
                (0..10).map(|number| number.to_string().repeat([300_000, 5][number % 2])).collect();
            for (value, sent) in values.iter().zip(Codec::ALL.into_iter().cycle()) {
                client
                    .send(frame(
                        &topic.produce(
                            -1,
                            [(0, batch_from(BatchBuilder::default().compressed(sent), &[value]))],
                        ),
                        13,
                        0,
                    ))
                    .await;
            }
            for offset in 0..10 {
                assert_eq!(
                    client.receive::<ProduceRequest>(13).await.unwrap().1.responses[0]
                        .partition_responses[0]
                        .base_offset,
                    offset
                );
            }
            for offset in 0..10 {
                let fetched = client.fetch(&topic.fetch(&[(0, offset)])).await.remove(0);
                assert_eq!(Header::parse(&fetched.records.unwrap()).unwrap().codec(), stored);
            }
            assert!(client.values(&topic, 0).await == values);
        }
    });
}

#[test]
fn log_append_time_replaces_the_producers() {
    like_kafka(async |mut client| {
        let topic = client.create(1, &[("message.timestamp.type", "LogAppendTime")]).await;
        let before = unix_millis();
        let far_future =
            BatchBuilder::default().push(Timestamp(i64::MAX), None, Some(b"x"), &[]).build();
        let stamped = client.produce(&topic, 0, far_future.into_bytes()).await.log_append_time_ms;
        assert!((before..=unix_millis()).contains(&stamped));

        assert_eq!(client.values(&topic, 0).await, ["x"]);
        assert_eq!(client.list_offset(&topic, 0, 0, 11).await.timestamp, stamped);
    });
}

#[test]
fn a_repeated_batch_gets_its_first_offset_and_a_gap_is_refused() {
    like_kafka(async |mut client| {
        let (topic, id) = (client.create(1, &[]).await, client.try_producer_id().await.unwrap());
        let mut send = async |epoch, sequence| {
            let answer = client.produce(&topic, 0, sequenced(id, epoch, sequence)).await;
            error(answer.error_code).map_or(Ok(answer.base_offset), Err)
        };
        for sequence in (0..7).chain(2..7) {
            assert_eq!(send(0, sequence).await, Ok(sequence.into()));
        }
        assert_eq!(send(0, 1).await, Err(OutOfOrderSequenceNumber));
        assert_eq!(send(0, 8).await, Err(OutOfOrderSequenceNumber));
        assert_eq!(send(1, 7).await, Err(OutOfOrderSequenceNumber));
        assert_eq!(send(1, 0).await, Ok(7));
        assert_eq!(send(0, 7).await, Err(InvalidProducerEpoch));
        assert_eq!(client.produce(&topic, 0, sequenced(id + 1, 0, 40)).await.base_offset, 8);
    });
}

#[test]
fn every_version_gives_a_new_producer_id() {
    like_kafka(async |mut client| {
        let mut ids = vec![client.try_producer_id().await.unwrap() as i64];
        for version in 0..=5 {
            let response = client
                .call(&InitProducerIdRequest::default().with_transactional_id(None), version)
                .await;
            assert_eq!((response.error_code, response.producer_epoch), (0, 0));
            assert!(!ids.contains(&response.producer_id.0));
            ids.push(response.producer_id.0);
        }
    });
}

#[test]
fn what_kafka_would_store_or_fail_on_obscurely_is_refused_clearly() {
    unlike_kafka(async |mut client| {
        let topic = client.create(1, &[("max.decompressed.batch.bytes", "1000000")]).await;
        let bomb =
            batch_from(BatchBuilder::default().compressed(Codec::Zstd), &[&"0".repeat(1_000_000)]);
        for (bad, expected) in [
            (bomb, InvalidRecord),
            (resealed(batch(&["a", "b"]), |bytes| bytes[64] = 2), InvalidRecord),
            (resealed(batch(&["not gzip"]), |bytes| bytes[22] |= 1), InvalidRecord),
            (
                resealed(batch(&["of nobody's transaction"]), |bytes| bytes[22] |= 1 << 4),
                InvalidRecord,
            ),
            (sequenced(1, 0, 1), OutOfOrderSequenceNumber),
        ] {
            let answer = client.produce(&topic, 0, bad).await;
            assert_eq!(error(answer.error_code), Some(expected));
            assert!(answer.error_message.is_some());
        }
    });
}
