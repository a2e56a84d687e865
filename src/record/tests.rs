use bytes::BytesMut;
use kafka_protocol::records::RecordBatchDecoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::batch::at;
use super::*;

type Plain = (i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(String, Option<Vec<u8>>)>);

fn any_records() -> impl Strategy<Value = Vec<Plain>> {
    let bytes = |most| proptest::option::of(vec(any::<u8>(), 0..most));
    vec((0..1_i64 << 50, bytes(20), bytes(300), vec(("[a-z]{0,5}", bytes(9)), 0..3)), 1..20)
}

fn any_codec() -> impl Strategy<Value = Codec> {
    proptest::sample::select(&Codec::ALL[..])
}

fn build(records: &[Plain], codec: Codec) -> Batch {
    let mut builder = BatchBuilder::default().compressed(codec);
    for (time, key, value, headers) in records {
        let headers: Vec<_> =
            headers.iter().map(|(key, value)| (key.as_str(), value.as_deref())).collect();
        builder.push(Timestamp(*time), key.as_deref(), value.as_deref(), &headers);
    }
    builder.build()
}

fn read(batch: &Batch) -> Vec<Plain> {
    let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let plain = |record: Record<'_>| {
        let headers =
            record.headers.map(|(key, value)| (String::from_utf8_lossy(key).into(), owned(value)));
        (record.timestamp.0, owned(record.key), owned(record.value), headers.collect())
    };
    Decompressor::default()
        .records(batch.as_bytes(), 1 << 20)
        .unwrap()
        .map(|record| plain(record.unwrap()))
        .collect()
}

fn rules() -> Rules {
    Rules {
        needs_keys: false,
        max_batch_bytes: 1 << 20,
        max_expanded_bytes: 1 << 20,
        max_expanded_record_bytes: 1 << 20,
        create_times: Some(Timestamp(0)..=Timestamp(1 << 50)),
        compression: None,
    }
}

fn check(batch: &Batch, rules: &Rules) -> Result<Batch, BatchError> {
    Checker::default().check(&mut batch.0.clone(), rules)
}

fn at_times(times: &[i64]) -> Vec<Plain> {
    times.iter().map(|&time| (time, None, Some(b"value".to_vec()), Vec::new())).collect()
}

/// The batch with a change that its checksum covers.
fn edited(mut batch: Batch, edit: impl FnOnce(&mut Batch)) -> Batch {
    edit(&mut batch);
    batch.seal();
    batch
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_good_batch_is_stored_as_it_came(records in any_records(), codec in any_codec()) {
        let sent = build(&records, codec);
        let stored = check(&sent, &rules()).unwrap();
        prop_assert_eq!(stored.as_bytes(), sent.as_bytes());
        prop_assert_eq!(read(&stored), records);
    }

    #[test]
    fn recompression_changes_only_the_codec(records in any_records(), from in any_codec(), to in any_codec()) {
        let stored = check(&build(&records, from), &Rules { compression: Some(to.into()), ..rules() }).unwrap();
        prop_assert_eq!(stored.into_bytes(), build(&records, to).into_bytes());
    }

    #[test]
    fn another_decoder_reads_what_we_build(records in any_records()) {
        let decoded = RecordBatchDecoder::decode(&mut build(&records, Codec::None).into_bytes()).unwrap().records;
        prop_assert_eq!(decoded.len(), records.len());
        for (theirs, (time, key, value, _)) in decoded.iter().zip(&records) {
            prop_assert_eq!((theirs.timestamp, theirs.key.as_deref(), theirs.value.as_deref()), (*time, key.as_deref(), value.as_deref()));
        }
    }

    #[test]
    fn any_flipped_bit_but_in_the_epoch_is_noticed(records in any_records(), codec in any_codec(), bit: prop::sample::Index) {
        let mut batch = build(&records, codec);
        let bit = bit.index(batch.0.len() * 8);
        batch.0[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(check(&batch, &rules()).is_ok(), (at::LEADER_EPOCH..at::MAGIC).contains(&(bit / 8)));
    }

    #[test]
    fn whatever_passes_the_check_can_be_read(records in any_records(), codec in any_codec(), edits in vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let batch = edited(build(&records, codec), |batch| {
            for (place, byte) in edits {
                let place = at::ATTRIBUTES + place.index(batch.0.len() - at::ATTRIBUTES);
                batch.0[place] = byte;
            }
        });
        if let Ok(stored) = check(&batch, &rules()) {
            prop_assert_eq!(read(&stored).len(), stored.header().record_count() as usize);
        }
    }
}

#[test]
fn a_batch_that_expands_too_far_is_refused_in_every_codec() {
    let zeros = [(1, None, Some(vec![0; 3 << 20]), Vec::new())];
    for codec in &Codec::ALL[1..] {
        let error = check(&build(&zeros, *codec), &rules()).unwrap_err();
        assert_eq!(error, BatchError::ExpandsTooFar { limit_bytes: 1 << 20 }, "{codec:?}");
    }
}

#[test]
fn the_size_limit_holds_again_after_recompression() {
    let batch = build(&[(1, None, Some(vec![0; 5000]), Vec::new())], Codec::Zstd);
    let rules = Rules { max_batch_bytes: 2000, ..rules() };
    assert!(check(&batch, &rules).is_ok());
    let error =
        check(&batch, &Rules { compression: Some(Codec::None.into()), ..rules }).unwrap_err();
    assert!(matches!(error, BatchError::TooLarge { .. }));
}

#[test]
fn snappy_is_read_as_one_raw_block_too() {
    let records = at_times(&[1, 2]);
    let batch = edited(build(&records, Codec::None), |batch| {
        let block =
            snap::raw::Encoder::new().compress_vec(&batch.0.split_off(HEADER_BYTES)).unwrap();
        batch.0.extend_from_slice(&block);
        batch.set_codec(Codec::Snappy);
    });
    assert_eq!(read(&check(&batch, &rules()).unwrap()), records);
}

#[test]
fn a_missing_largest_timestamp_is_filled_in() {
    for codec in Codec::ALL {
        let right = build(&at_times(&[5, 9, 7]), codec);
        let unset = edited(right.clone(), |batch| batch.set_max_create_time(Timestamp::NONE));
        assert_eq!(check(&unset, &rules()).unwrap().as_bytes(), right.as_bytes());
    }
}

#[test]
fn only_a_missing_timestamp_may_be_out_of_range() {
    let rules = Rules { create_times: Some(Timestamp(10)..=Timestamp(20)), ..rules() };
    let outcome = |times| check(&build(&at_times(times), Codec::Lz4), &rules).map(drop);
    assert_eq!(outcome(&[10, -1, 20]), Ok(()));
    assert_eq!(
        outcome(&[10, 21]),
        Err(BatchError::Timestamp { index: 1, timestamp: Timestamp(21) })
    );
    assert_eq!(outcome(&[9]), Err(BatchError::Timestamp { index: 0, timestamp: Timestamp(9) }));
}

#[test]
fn a_batch_that_lies_about_its_records_is_invalid() {
    let good = || build(&at_times(&[1, 1]), Codec::None);
    let first_offset_delta = HEADER_BYTES + 3;
    let lies: [fn(&mut Batch); 5] = [
        |batch| batch.put(at::RECORD_COUNT, 3_i32.to_be_bytes()),
        |batch| {
            batch.put(at::RECORD_COUNT, 1_i32.to_be_bytes());
            batch.put(at::LAST_OFFSET_DELTA, 0_i32.to_be_bytes());
        },
        |batch| batch.0.truncate(batch.0.len() - 1),
        |batch| batch.0[at::ATTRIBUTES + 1] |= 1 << 5,
        |batch| batch.put(at::PRODUCER_ID, 7_i64.to_be_bytes()),
    ];
    let mut batches: Vec<_> = lies.into_iter().map(|lie| edited(good(), lie)).collect();
    batches.push(edited(good(), |batch| batch.0[first_offset_delta] = 2));
    batches.push(Batch(BytesMut::from(&good().as_bytes().repeat(2)[..])));
    for (number, batch) in batches.iter().enumerate() {
        assert!(matches!(check(batch, &rules()), Err(BatchError::Invalid(_))), "lie {number}");
    }
}

#[test]
fn only_lz4_that_the_java_consumer_can_read_is_accepted() {
    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

    let records = at_times(&[1; 9000]);
    let plain = build(&records, Codec::None);
    let body = &plain.as_bytes()[HEADER_BYTES..];
    let framed = |info: FrameInfo, edit: fn(&mut Vec<u8>)| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        std::io::Write::write_all(&mut encoder, body).unwrap();
        let mut frame = encoder.finish().unwrap();
        edit(&mut frame);
        let batch = edited(plain.clone(), |batch| {
            batch.0.truncate(HEADER_BYTES);
            batch.0.extend_from_slice(&frame);
            batch.set_codec(Codec::Lz4);
        });
        check(&batch, &rules()).ok().map(|batch| read(&batch) == records)
    };
    let small = || FrameInfo::new().block_size(BlockSize::Max64KB);
    let with_everything = || {
        small().block_checksums(true).content_checksum(true).content_size(Some(body.len() as u64))
    };
    assert_eq!(framed(with_everything(), |_| {}), Some(true));
    assert_eq!(framed(FrameInfo::new().block_size(BlockSize::Max4MB), |_| {}), Some(true));

    assert_eq!(framed(small().block_mode(BlockMode::Linked), |_| {}), None);
    assert_eq!(framed(small(), |frame| frame.push(0)), None);
    assert_eq!(framed(small(), |frame| frame.truncate(frame.len() - 4)), None);
    assert_eq!(framed(with_everything(), |frame| *frame.last_mut().unwrap() ^= 1), None);
}
