//! Fetch, versions 4 to 18.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::wire::{Reader, Writer};
use super::{ErrorCode, Malformed, Referrals, Topics};
use crate::record::{LeaderEpoch, Offset, ProducerId};

/// The first version that a follower may answer.
pub const FIRST_WITH_RACK: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_BY_ID: i16 = 13;
const FIRST_WITH_ENDPOINTS: i16 = 16;

#[derive(Debug)]
pub struct Request {
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub read_committed: bool,
    /// It goes on with a fetch session, and so names only what has changed.
    pub is_incremental: bool,
    pub topics: Topics,
    pub partitions: Vec<Wanted>,
    /// Empty if the client names none.
    pub rack: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub index: i32,
    pub current_leader_epoch: Option<LeaderEpoch>,
    /// `None` if it is negative, and so out of every range.
    pub offset: Option<Offset>,
    pub last_fetched_epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
}

impl Request {
    pub fn decode(body: &mut BytesMut, version: i16) -> Result<Self, Malformed> {
        let size =
            |reader: &mut Reader<'_>| reader.i32().map(|size| usize::try_from(size).unwrap_or(0));
        let epoch_since = |first: i16, reader: &mut Reader<'_>| {
            if version >= first { reader.i32().map(LeaderEpoch::from_wire) } else { Ok(None) }
        };
        let mut reader = Reader { bytes: body, flexible: version >= FIRST_FLEXIBLE };
        reader.skip(if version <= 14 { 4 } else { 0 })?; // The replica id.
        let max_wait = Duration::from_millis(size(&mut reader)? as u64);
        let (min_bytes, max_bytes) = (size(&mut reader)?, size(&mut reader)?);
        let read_committed = reader.bytes.try_get_i8()? == 1;
        let (_session_id, session_epoch) =
            if version >= 7 { (reader.i32()?, reader.i32()?) } else { (0, -1) };
        let (topics, partitions) = reader.topics(version >= FIRST_BY_ID, |reader| {
            let (index, current_leader_epoch) = (reader.i32()?, epoch_since(9, reader)?);
            let (offset, last_fetched_epoch) =
                (Offset::from_wire(reader.i64()?), epoch_since(12, reader)?);
            reader.skip(if version >= 5 { 8 } else { 0 })?; // A follower's log start offset.
            Ok(Wanted {
                index,
                current_leader_epoch,
                offset,
                last_fetched_epoch,
                max_bytes: size(reader)?,
            })
        })?;
        let rack = if version >= FIRST_WITH_RACK {
            read_rack(&mut reader, version)?
        } else {
            Bytes::new()
        };
        let is_incremental = !matches!(session_epoch, -1 | 0);
        Ok(Self {
            max_wait,
            min_bytes,
            max_bytes,
            read_committed,
            is_incremental,
            topics,
            partitions,
            rack,
        })
    }
}

/// It follows the topics that a session is to forget.
fn read_rack(reader: &mut Reader<'_>, version: i16) -> Result<Bytes, Malformed> {
    for _ in 0..reader.array_length()? {
        reader.topic_key(version >= FIRST_BY_ID)?;
        let count = reader.array_length()?;
        reader.skip(4 * count)?;
        reader.skip_tags()?;
    }
    reader.string()
}

/// One partition's answer. The caller sends the `records`, which are `size_bytes` long.
#[derive(Clone, Debug)]
pub struct Fetched<R> {
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    /// For a reader of committed transactions: each producer that it must skip, and from where.
    pub aborted: Vec<(ProducerId, Offset)>,
    /// The reader's log differs from ours after the end of this epoch.
    pub diverges_at: Option<(LeaderEpoch, Offset)>,
    /// The follower that the client should read from instead.
    pub preferred_replica: Option<u32>,
    pub size_bytes: usize,
    pub records: R,
}

impl Request {
    /// Writes the response around the records. `place` is called where each partition's belong.
    pub fn encode_response<R>(
        &self,
        out: &mut BytesMut,
        version: i16,
        answers: impl Iterator<Item = Result<Fetched<R>, ErrorCode>>,
        referrals: &Referrals,
        mut place: impl FnMut(&mut BytesMut, R),
    ) {
        let mut writer = start_response(out, version, None);
        writer.topics(
            &self.topics,
            self.partitions.iter().zip(answers).enumerate(),
            |writer, (position, (wanted, answer))| {
                writer.out.put_i32(wanted.index);
                writer.error(answer.as_ref().err().map(|&code| match code {
                    // Older clients do not know this code, and would not try again.
                    ErrorCode::KafkaStorageError if version < 6 => ErrorCode::NotLeaderOrFollower,
                    code => code,
                }));
                let fetched = answer.ok();
                let offset = |pick: fn(&Fetched<R>) -> Offset| {
                    fetched.as_ref().map_or(-1, |it| pick(it).to_wire())
                };
                writer.out.put_i64(offset(|it| it.high_watermark));
                writer.out.put_i64(offset(|it| it.last_stable_offset));
                if version >= 5 {
                    writer.out.put_i64(offset(|it| it.log_start_offset));
                }
                let aborted = fetched.as_ref().map_or(&[][..], |fetched| &fetched.aborted);
                writer.length(self.read_committed.then_some(aborted.len()));
                for (producer, first) in aborted {
                    writer.out.put_i64(producer.to_wire());
                    writer.out.put_i64(first.to_wire());
                    writer.no_tags();
                }
                if version >= FIRST_WITH_RACK {
                    let preferred = fetched.as_ref().and_then(|fetched| fetched.preferred_replica);
                    writer.out.put_i32(preferred.map_or(-1, |node| node as i32));
                }
                // Never null, even beside an error: librdkafka cannot parse that.
                writer.length(Some(fetched.as_ref().map_or(0, |fetched| fetched.size_bytes)));
                let diverges_at = fetched.and_then(|Fetched { records, diverges_at, .. }| {
                    place(writer.out, records);
                    diverges_at
                });
                match diverges_at {
                    Some(at) => {
                        writer.tag(0, Some(|writer: &mut Writer<'_>| write_divergence(writer, at)))
                    }
                    None => writer.tag(1, referrals.leader(position)),
                }
            },
        );
        writer.tag(0, referrals.endpoints().filter(|_| version >= FIRST_WITH_ENDPOINTS));
    }
}

/// A response that refuses the whole request.
pub fn encode_refusal(out: &mut BytesMut, version: i16, error: ErrorCode) {
    let mut writer = start_response(out, version, Some(error));
    writer.length(Some(0));
    writer.no_tags();
}

fn start_response(out: &mut BytesMut, version: i16, error: Option<ErrorCode>) -> Writer<'_> {
    let mut writer = Writer { out, flexible: version >= FIRST_FLEXIBLE };
    writer.out.put_i32(0); // Throttle time.
    if version >= 7 {
        writer.error(error);
        writer.out.put_i32(0); // The session id: 0 declines a session.
    }
    writer
}

fn write_divergence(writer: &mut Writer<'_>, (epoch, end): (LeaderEpoch, Offset)) {
    writer.out.put_i32(epoch.to_wire());
    writer.out.put_i64(end.to_wire());
    writer.no_tags();
}
