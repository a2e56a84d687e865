//! Produce, versions 3 to 13.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::protocol::StrBytes;

use super::wire::{Reader, Writer};
use super::{ErrorCode, Failure, Malformed, Referrals, Topics};
use crate::record::{Offset, Timestamp};

const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_REFERRALS: i16 = 10;
const FIRST_WITH_ABORTABLE: i16 = 11;
/// The first version that adds its partitions to its transaction.
pub const FIRST_TO_ENROL: i16 = 12;
const FIRST_BY_ID: i16 = 13;

/// The first version that may carry zstd.
pub const FIRST_WITH_ZSTD: i16 = 7;

#[derive(Debug)]
pub struct Request {
    pub transactional_id: Option<StrBytes>,
    pub acks: i16,
    /// For the wait for other replicas.
    pub timeout: Duration,
    pub topics: Topics,
    /// Each partition's index, and its piece of the frame.
    pub partitions: Vec<(i32, BytesMut)>,
}

impl Request {
    pub fn decode(body: &mut BytesMut, version: i16) -> Result<Self, Malformed> {
        let mut reader = Reader { bytes: body, flexible: version >= FIRST_FLEXIBLE };
        let transactional_id = reader.text_or_null()?;
        let (acks, timeout) = (reader.i16()?, Duration::from_millis(reader.i32()?.max(0) as u64));
        let (topics, partitions) = reader
            .topics(version >= FIRST_BY_ID, |reader| Ok((reader.i32()?, reader.records()?)))?;
        reader.skip_tags()?;
        Ok(Self { transactional_id, acks, timeout, topics, partitions })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub base_offset: Offset,
    pub log_append_time: Option<Timestamp>,
    pub log_start_offset: Offset,
}

pub fn encode_response(
    out: &mut BytesMut,
    version: i16,
    topics: &Topics,
    partitions: impl Iterator<Item = (i32, Result<Stored, Failure>)>,
    referrals: &Referrals,
) {
    let refers = version >= FIRST_WITH_REFERRALS;
    let mut writer = Writer { out, flexible: version >= FIRST_FLEXIBLE };
    writer.topics(topics, partitions.enumerate(), |writer, (position, (index, outcome))| {
        let (stored, failure) = (outcome.as_ref().ok(), outcome.as_ref().err());
        writer.out.put_i32(index);
        writer.error(failure.map(|failure| match failure.code {
            // Older clients do not know this code, and would not try again.
            ErrorCode::KafkaStorageError if version < 4 => ErrorCode::NotLeaderOrFollower,
            ErrorCode::TransactionAbortable if version < FIRST_WITH_ABORTABLE => {
                ErrorCode::InvalidTxnState
            }
            code => code,
        }));
        writer.out.put_i64(stored.map_or(-1, |stored| stored.base_offset.to_wire()));
        writer
            .out
            .put_i64(stored.and_then(|stored| stored.log_append_time).unwrap_or(Timestamp::NONE).0);
        if version >= 5 {
            writer.out.put_i64(stored.map_or(-1, |stored| stored.log_start_offset.to_wire()));
        }
        if version >= 8 {
            let message = failure.and_then(|failure| failure.message.as_deref()).map(str::as_bytes);
            let record = failure.and_then(|failure| failure.record);
            writer.length(Some(record.iter().len()));
            if let Some(record) = record {
                writer.out.put_u32(record);
                writer.string(message);
                writer.no_tags();
            }
            writer.string(message);
        }
        writer.tag(0, referrals.leader(position).filter(|_| refers));
    });
    writer.out.put_i32(0); // Throttle time.
    writer.tag(0, referrals.endpoints().filter(|_| refers));
}
