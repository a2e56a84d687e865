//! The hand-written codecs against those that `kafka-protocol` generates from Kafka's schemas.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, ProduceRequest, ProduceResponse, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::*;
use crate::config::HostPort;
use crate::record::{LeaderEpoch, Offset, ProducerId};

/// Topics by name, with each partition's index and some bytes.
type Shape = Vec<(String, Vec<(i32, Vec<u8>)>)>;

fn any_shape() -> impl Strategy<Value = Shape> {
    vec(("[a-z]{1,200}", vec((0..i32::MAX, vec(any::<u8>(), 0..300)), 0..4)), 0..4)
}

fn partitions(shape: &Shape) -> impl Iterator<Item = &(i32, Vec<u8>)> {
    shape.iter().flat_map(|(_, partitions)| partitions)
}

/// A topic as that version names it.
fn identity(name: &str, version: i16) -> (TopicName, Uuid) {
    if version >= 13 {
        (TopicName::default(), Uuid::from_u128(name.len() as u128))
    } else {
        (StrBytes::from(name.to_owned()).into(), Uuid::nil())
    }
}

fn encode(message: &impl Encodable, version: i16) -> BytesMut {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

fn decode_whole<M: Decodable>(bytes: BytesMut, version: i16) -> M {
    let mut bytes = bytes.freeze();
    let message = M::decode(&mut bytes, version).unwrap();
    assert!(bytes.is_empty(), "{} bytes are left over", bytes.len());
    message
}

fn produce_request(shape: &Shape, version: i16) -> BytesMut {
    let topics = shape.iter().map(|(name, partitions)| {
        let partitions = partitions.iter().map(|(index, bytes)| {
            let partition = PartitionProduceData::default()
                .with_index(*index)
                .with_records(Some(bytes.clone().into()));
            if version >= 9 {
                partition.with_unknown_tagged_field(77, Bytes::from_static(b"new"))
            } else {
                partition
            }
        });
        let (name, id) = identity(name, version);
        TopicProduceData::default()
            .with_name(name)
            .with_topic_id(id)
            .with_partition_data(partitions.collect())
    });
    encode(&ProduceRequest::default().with_acks(-1).with_topic_data(topics.collect()), version)
}

fn fetch_request(shape: &Shape, version: i16) -> BytesMut {
    let topics = shape.iter().map(|(name, partitions)| {
        let partitions = partitions.iter().map(|(index, bytes)| {
            FetchPartition::default()
                .with_partition(*index)
                .with_fetch_offset(i64::from(*index) << 8)
                .with_partition_max_bytes(bytes.len() as i32)
                .with_current_leader_epoch(if version >= 9 { 3 } else { -1 })
        });
        let (name, id) = identity(name, version);
        FetchTopic::default()
            .with_topic(name)
            .with_topic_id(id)
            .with_partitions(partitions.collect())
    });
    let request =
        FetchRequest::default().with_max_wait_ms(500).with_min_bytes(2).with_max_bytes(99);
    let rack = if version >= 11 { "west" } else { "" };
    encode(&request.with_topics(topics.collect()).with_rack_id(rack.into()), version)
}

/// For the first partition.
fn referrals() -> Referrals {
    let address = HostPort { host: "there".into(), port: 9 };
    Referrals {
        leaders: [(0, (7, LeaderEpoch(4)))].into(),
        nodes: [(7, (address, Some("east".into())))].into(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn produce_agrees_at_every_version(shape in any_shape(), version in 3..=13_i16) {
        let request = produce::Request::decode(&mut produce_request(&shape, version), version).unwrap();
        prop_assert_eq!(request.acks, -1);
        prop_assert!(request.partitions.iter().map(|(index, bytes)| (index, &bytes[..])).eq(partitions(&shape).map(|(index, bytes)| (index, &bytes[..]))));

        let outcome = |index: i32| match index % 2 {
            0 => Ok(produce::Stored { base_offset: Offset(index as u64), log_append_time: None, log_start_offset: Offset(0) }),
            _ => Err(Failure { record: Some(4), ..Failure::new(ErrorCode::InvalidTimestamp, "too late") }),
        };
        let mut out = BytesMut::new();
        produce::encode_response(&mut out, version, &request.topics, partitions(&shape).map(|&(index, _)| (index, outcome(index))), &referrals());
        let response: ProduceResponse = decode_whole(out, version);
        let first = response.responses.iter().flat_map(|topic| &topic.partition_responses).next();
        let leader = if version >= 10 { 7 } else { -1 };
        prop_assert!(first.is_none_or(|it| it.current_leader.leader_id == leader));
        prop_assert_eq!(response.node_endpoints.first().map(|it| (it.host.as_str(), it.port)), (version >= 10).then_some(("there", 9)));
        prop_assert_eq!(response.responses.len(), shape.len());
        for (topic, (name, partitions)) in response.responses.iter().zip(&shape) {
            prop_assert_eq!((topic.name.clone(), topic.topic_id), identity(name, version));
            let found = topic.partition_responses.iter().map(|found| (found.index, found.error_code, found.base_offset, found.record_errors.len()));
            let expected = partitions.iter().map(|&(index, _)| if index % 2 == 0 { (index, 0, index.into(), 0) } else { (index, 32, -1, usize::from(version >= 8)) });
            prop_assert!(found.eq(expected));
        }
    }

    #[test]
    fn fetch_agrees_at_every_version(shape in any_shape(), version in 4..=18_i16) {
        let request = fetch::Request::decode(&mut fetch_request(&shape, version), version).unwrap();
        prop_assert_eq!((request.max_wait.as_millis(), request.min_bytes, request.max_bytes, request.is_incremental), (500, 2, 99, false));
        let wanted = partitions(&shape).map(|(index, bytes)| fetch::Wanted {
            index: *index,
            current_leader_epoch: (version >= 9).then_some(LeaderEpoch(3)),
            offset: Some(Offset((*index as u64) << 8)),
            last_fetched_epoch: None,
            max_bytes: bytes.len(),
        });
        prop_assert!(request.partitions.iter().copied().eq(wanted));

        let diverges = |index: i32| version >= 12 && index % 4 == 0;
        let answers = partitions(&shape).map(|(index, records)| match index % 2 {
            0 => {
                let diverges_at = diverges(*index).then_some((LeaderEpoch(2), Offset(6)));
                let aborted = Vec::from_iter(request.read_committed.then_some((ProducerId(7), Offset(3))));
                Ok(fetch::Fetched { high_watermark: Offset(9), last_stable_offset: Offset(8), aborted, log_start_offset: Offset(1), diverges_at, preferred_replica: Some(5), size_bytes: records.len(), records })
            }
            _ => Err(ErrorCode::OffsetOutOfRange),
        });
        let mut out = BytesMut::new();
        request.encode_response(&mut out, version, answers, &referrals(), |out, records| out.put_slice(records));
        let response: FetchResponse = decode_whole(out, version);
        let found: Vec<_> = response.responses.iter().flat_map(|topic| &topic.partitions).collect();
        prop_assert_eq!(found.len(), partitions(&shape).count());
        prop_assert_eq!(&request.rack[..], if version >= 11 { &b"west"[..] } else { b"" });
        prop_assert_eq!(response.node_endpoints.first().and_then(|it| it.rack.as_deref()), (version >= 16).then_some("east"));
        if let Some((first, (index, _))) = found.iter().zip(partitions(&shape)).next() {
            prop_assert_eq!(first.current_leader.leader_epoch, if version >= 12 && !diverges(*index) { 4 } else { -1 });
            prop_assert_eq!(first.preferred_read_replica, if version >= 11 && index % 2 == 0 { 5 } else { -1 });
        }
        for (found, (index, records)) in found.into_iter().zip(partitions(&shape)) {
            let expected = if index % 2 == 0 { (0, 9, Some(&records[..])) } else { (1, -1, Some(&[][..])) };
            prop_assert_eq!((found.error_code, found.high_watermark, found.records.as_deref()), expected);
            let aborted: Vec<_> = found.aborted_transactions.iter().flatten().map(|it| (it.producer_id.0, it.first_offset)).collect();
            prop_assert_eq!(aborted, Vec::from_iter((request.read_committed && index % 2 == 0).then_some((7, 3))));
            prop_assert_eq!(found.last_stable_offset, if index % 2 == 0 { 8 } else { -1 });
            prop_assert_eq!(found.diverging_epoch.end_offset, if diverges(*index) { 6 } else { -1 });
        }
    }

    #[test]
    fn a_produce_that_is_cut_short_is_malformed(shape in any_shape(), version in 3..=13_i16, cut: prop::sample::Index) {
        let mut body = produce_request(&shape, version);
        body.truncate(cut.index(body.len()));
        prop_assert!(produce::Request::decode(&mut body, version).is_err());
    }

    #[test]
    fn a_damaged_request_never_yields_more_than_it_holds(shape in any_shape(), version in 4..=13_i16, place: prop::sample::Index, byte: u8) {
        let [mut produce, mut fetch] = [produce_request(&shape, version), fetch_request(&shape, version)].map(|mut body| {
            let place = place.index(body.len());
            body[place] = byte;
            body
        });
        let (produce_bytes, fetch_bytes) = (produce.len(), fetch.len());
        prop_assert!(produce::Request::decode(&mut produce, version).map_or(0, |request| request.partitions.capacity()) <= produce_bytes);
        prop_assert!(fetch::Request::decode(&mut fetch, version).map_or(0, |request| request.partitions.capacity()) <= fetch_bytes);
    }
}
