//! The records of `__consumer_offsets`, in Kafka's formats.
//!
//! A key is a kind, the group's id, and what tells the record from the group's others of that kind.
//! A value starts with its version. `None` is a tombstone.

mod classic;
mod consumer;

mod offset;

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};

use super::classic::Snapshot;
use super::consumer::Change;
use super::{Commit, Text};
use crate::protocol::{Malformed, Reader, Writer};
use crate::record::{Batch, BatchBuilder, Timestamp};
use crate::storage::TopicName;

/// Each kind's number in a key.
mod kind {
    pub const OLDEST_OFFSET: i16 = 0;
    pub const OFFSET: i16 = 1;
    pub const CLASSIC_GROUP: i16 = 2;
    pub const GROUP_EPOCH: i16 = 3;
    pub const PROFILE: i16 = 5;
    pub const TARGET_EPOCH: i16 = 6;
    pub const TARGET: i16 = 7;
    pub const HOLDING: i16 = 8;
}

/// Buffers that have grown beyond this are not kept for the next turn.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset(TopicName, i32, Option<Commit>),
    Classic(Option<Snapshot>),
    Consumer(Change),
}

/// Gathers the records of one turn. They go in one batch, so a crash leaves all of them or none.
#[derive(Default)]
pub struct Batcher {
    batch: BatchBuilder,
    key: BytesMut,
    value: BytesMut,
}

impl Batcher {
    pub fn push(&mut self, group_id: &str, record: &Record, time: Timestamp) {
        self.key.clear();
        self.value.clear();
        let key = &mut Writer { out: &mut self.key, flexible: false };
        let value = &mut Writer { out: &mut self.value, flexible: false };
        key.out.put_i16(record.kind());
        key.text(group_id);
        match record {
            Record::Offset(topic, index, commit) => {
                key.text(topic);
                key.out.put_i32(*index);
                commit.iter().for_each(|commit| offset::encode(value, commit));
            }
            Record::Classic(snapshot) => snapshot.iter().for_each(|it| classic::encode(value, it)),
            Record::Consumer(change) => consumer::encode(key, value, change),
        }
        self.batch.push(
            time,
            Some(&self.key),
            Some(&self.value[..]).filter(|it| !it.is_empty()),
            &[],
        );
    }

    pub fn take(&mut self) -> Option<Batch> {
        let batch = self.batch.take()?;
        if batch.as_bytes().len() > KEPT_BYTES {
            *self = Self::default();
        }
        Some(batch)
    }
}

impl Record {
    fn kind(&self) -> i16 {
        match self {
            Self::Offset(..) => kind::OFFSET,
            Self::Classic(_) => kind::CLASSIC_GROUP,
            Self::Consumer(Change::GroupEpoch(_)) => kind::GROUP_EPOCH,
            Self::Consumer(Change::Profile(..)) => kind::PROFILE,
            Self::Consumer(Change::TargetEpoch(_)) => kind::TARGET_EPOCH,
            Self::Consumer(Change::Target(..)) => kind::TARGET,
            Self::Consumer(Change::Holding(..)) => kind::HOLDING,
        }
    }

    /// With the id of its group. `None` for a kind that only Kafka writes.
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Option<(Text, Self)>, Malformed> {
        let key = &mut Reader { bytes: &mut key.into(), flexible: false };
        let value = &mut Reader { bytes: &mut value.into(), flexible: false };
        let kind = key.i16()?;
        if !matches!(kind, kind::OFFSET..=kind::GROUP_EPOCH | kind::PROFILE..=kind::HOLDING) {
            return Ok(None);
        }
        let (group_id, version) = (key.text()?, value.i16()?);
        let record = match kind {
            kind::OFFSET => {
                let topic = TopicName::new(&key.text()?)
                    .map_err(|_| Malformed("no topic has that name"))?;
                Self::Offset(topic, key.i32()?, Some(offset::decode(value, version)?))
            }
            kind::CLASSIC_GROUP => Self::Classic(Some(classic::decode(value, version)?)),
            _ => Self::Consumer(consumer::decode(kind, key, value)?),
        };
        Ok(Some((group_id, record)))
    }
}

/// An offset's key has had two numbers.
pub fn rename(key: &[u8]) -> Cow<'_, [u8]> {
    let rest = key.strip_prefix(&kind::OLDEST_OFFSET.to_be_bytes());
    rest.map_or(key.into(), |rest| [&kind::OFFSET.to_be_bytes(), rest].concat().into())
}
