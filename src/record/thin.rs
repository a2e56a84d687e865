//! Taking records out of stored batches. A batch keeps its offsets, its epoch and its producer's
//! sequence numbers, however few records it has left.

use std::ops::Range;

use bytes::{BufMut, BytesMut};

use super::batch::{MAGIC, TRANSACTIONAL, at};
use super::{
    Batch, BatchError, Codec, Compression, Decompressor, HEADER_BYTES, Header, LeaderEpoch,
    MAX_STORED_EXPANDED_BYTES, Offset, Record, Timestamp,
};

/// Copies batches without some of their records, in buffers that it reuses.
#[derive(Default)]
pub struct Thinner {
    decompressor: Decompressor,
    kept: Vec<u8>,
}

impl Thinner {
    /// Appends `batch` to `out` with the records that `keeps` chooses, unless that is none.
    pub fn thin(
        &mut self,
        batch: &[u8],
        out: &mut BytesMut,
        mut keeps: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<(), BatchError> {
        let header = Header::parse(batch)?;
        let mut records = self.decompressor.records(batch, MAX_STORED_EXPANDED_BYTES)?;
        let (mut count, mut max_timestamp) = (0, Timestamp::NONE);
        self.kept.clear();
        while let Some((record, bytes)) = records.next_with_bytes().transpose()? {
            if keeps(&record) {
                self.kept.extend_from_slice(bytes);
                (count, max_timestamp) = (count + 1, max_timestamp.max(record.timestamp));
            }
        }
        if count > 0 && count == header.record_count() {
            out.put_slice(batch);
        } else if count > 0 {
            let mut thinned = Batch(out.split_off(out.len()));
            thinned.0.put_slice(&batch[..HEADER_BYTES]);
            Compression::from(header.codec()).compress(&self.kept, &mut thinned.0);
            thinned.put(at::RECORD_COUNT, count.to_be_bytes());
            thinned.put(at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
            thinned.seal();
            out.unsplit(thinned.0);
        }
        Ok(())
    }
}

impl Batch {
    /// The batch that `header` opens, without its records, and so without a time. It leaves its
    /// transaction, whose marker it may outlive.
    pub(crate) fn emptied(header: Header<'_>) -> Self {
        let mut batch = Self(header.as_bytes()[..].into());
        batch.set_codec(Codec::None);
        batch.set_attributes(TRANSACTIONAL, 0);
        batch.set_max_create_time(Timestamp::NONE);
        batch.put(at::BASE_TIMESTAMP, Timestamp::NONE.0.to_be_bytes());
        batch.put(at::RECORD_COUNT, [0; 4]);
        batch.seal();
        batch
    }

    /// Stands for `offsets`, whose records are gone. There may be 2³¹ of them.
    pub(crate) fn filler(offsets: Range<Offset>, epoch: Option<LeaderEpoch>) -> Self {
        // In every field that is left alone, -1 means "none".
        let mut batch = Self([0xff; HEADER_BYTES][..].into());
        batch.stamp(offsets.start, epoch.unwrap_or_default());
        batch.put(at::MAGIC, [MAGIC]);
        batch.put(at::ATTRIBUTES, [0; 2]);
        batch.put(at::LAST_OFFSET_DELTA, ((offsets.end - offsets.start - 1) as u32).to_be_bytes());
        batch.put(at::RECORD_COUNT, [0; 4]);
        batch.seal();
        batch
    }
}
