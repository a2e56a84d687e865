//! Builds batches from records.

use bytes::{BufMut, BytesMut};

use super::batch::{MAGIC, at};
use super::{Batch, Compression, HEADER_BYTES, Producer, Timestamp};

/// Room for the numbers of a record, so that its buffer seldom grows twice.
const FIELD_BYTES: usize = 32;

/// Collects records into one [`Batch`].
///
/// ```
/// use ringwater::record::{BatchBuilder, Timestamp};
///
/// let mut builder = BatchBuilder::default();
/// builder.push(Timestamp(1_700_000_000_000), Some(b"order-7"), Some(b"paid"), &[]);
/// assert_eq!(builder.build().header().record_count(), 1);
/// ```
#[derive(Default)]
pub struct BatchBuilder {
    body: Vec<u8>,
    record: Vec<u8>,
    count: i32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
    producer: Option<Producer>,
    compression: Compression,
}

impl BatchBuilder {
    #[must_use]
    pub fn compressed(self, compression: impl Into<Compression>) -> Self {
        Self { compression: compression.into(), ..self }
    }

    /// Marks the batch as an idempotent producer's, so that a log recognises a repeat of it.
    #[must_use]
    pub fn sent_by(self, producer: Producer) -> Self {
        Self { producer: Some(producer), ..self }
    }

    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> &mut Self {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);

        let record = &mut self.record;
        record.clear();
        record.reserve(FIELD_BYTES + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len));
        record.push(0); // Attributes: none are defined.
        put_varint(record, timestamp.0.wrapping_sub(self.base_timestamp.0));
        put_varint(record, self.count.into());
        put_bytes(record, key);
        put_bytes(record, value);
        put_varint(record, headers.len() as i64);
        for (key, value) in headers {
            put_bytes(record, Some(key.as_bytes()));
            put_bytes(record, *value);
        }
        self.body.reserve(FIELD_BYTES + record.len());
        put_bytes(&mut self.body, Some(record));
        self.count += 1;
        self
    }

    /// The batch, unless no record was pushed. The builder then starts on another.
    pub fn take(&mut self) -> Option<Batch> {
        let batch = (self.count > 0).then(|| self.build());
        self.body.clear();
        (self.count, self.max_timestamp) = (0, Timestamp::NONE);
        batch
    }

    /// # Panics
    /// If no record was pushed.
    pub fn build(&self) -> Batch {
        assert!(self.count > 0, "a batch needs at least one record");
        let mut bytes = BytesMut::with_capacity(HEADER_BYTES + self.body.len());
        bytes.put_bytes(0, HEADER_BYTES);
        self.compression.compress(&self.body, &mut bytes);

        let mut batch = Batch(bytes);
        batch.put(at::LEADER_EPOCH, (-1_i32).to_be_bytes());
        batch.put(at::MAGIC, [MAGIC]);
        batch.set_codec(self.compression.codec);
        batch.put(at::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        batch.put(at::BASE_TIMESTAMP, self.base_timestamp.0.to_be_bytes());
        batch.set_max_create_time(self.max_timestamp);
        batch.set_producer(self.producer);
        batch.put(at::RECORD_COUNT, self.count.to_be_bytes());
        batch.seal();
        batch
    }
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
