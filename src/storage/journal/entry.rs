//! One journal entry: some bytes of a segment, and where they belong.

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::record::Offset;
use crate::storage::contents::Mark;
use crate::storage::{Id, PartitionId, TopicId, TopicName};

/// An entry as it is read back. On disk it is the topic id, the name's length (1 byte) and the
/// name, the partition (4), the segment's base (8), the end position (4), the end offset (8), and
/// the length (4) of the bytes that follow.
pub struct Entry {
    pub partition: PartitionId,
    pub end: Mark,
    pub bytes: Bytes,
}

pub fn size_bytes(partition: &PartitionId, length: usize) -> usize {
    45 + partition.topic.len() + length
}

pub fn encode(out: &mut impl BufMut, partition: &PartitionId, end: Mark, chunks: &[Bytes]) {
    out.put_u128(partition.topic_id.0.0.as_u128());
    out.put_u8(partition.topic.len() as u8);
    out.put_slice(partition.topic.as_bytes());
    out.put_u32(partition.index);
    out.put_u64(end.segment.0);
    out.put_u32(end.position as u32);
    out.put_u64(end.offset.0);
    out.put_u32(chunks.iter().map(|chunk| chunk.len() as u32).sum());
    chunks.iter().for_each(|chunk| out.put_slice(chunk));
}

impl Entry {
    /// Takes one entry from the front of a frame's payload.
    pub fn decode(payload: &mut Bytes) -> Option<Self> {
        let take = |payload: &mut Bytes, length: usize| {
            (length <= payload.len()).then(|| payload.split_to(length))
        };
        let topic_id = TopicId(Id(Uuid::from_u128(payload.try_get_u128().ok()?)));
        let name_bytes = payload.try_get_u8().ok()?.into();
        let topic = TopicName::new(str::from_utf8(&take(payload, name_bytes)?).ok()?).ok()?;
        let mut fixed = take(payload, 28)?;
        let partition = PartitionId { topic_id, topic, index: fixed.get_u32() };
        let end = Mark {
            segment: Offset(fixed.get_u64()),
            position: fixed.get_u32().into(),
            offset: Offset(fixed.get_u64()),
        };
        let bytes = take(payload, fixed.get_u32() as usize)?;
        (bytes.len() as u64 <= end.position).then_some(Self { partition, end, bytes })
    }

    pub fn position(&self) -> u64 {
        self.end.position - self.bytes.len() as u64
    }
}
