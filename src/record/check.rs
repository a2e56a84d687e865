//! Checks what a producer sent, down to every record, before a log may store it.

use std::ops::RangeInclusive;

use bytes::BytesMut;

use super::{
    Batch, BatchError, Codec, Compression, Decompressor, HEADER_BYTES, Header, Offset, Records,
    Timestamp,
};

/// What a topic asks of a batch.
#[derive(Clone, Debug)]
pub struct Rules {
    /// Holds for the batch as sent, and again after recompression.
    pub max_batch_bytes: usize,
    pub max_expanded_bytes: usize,
    /// For each record of a compressed batch, without its length.
    pub max_expanded_record_bytes: usize,
    /// The create times that records may have; `None` where the log will stamp its own time.
    pub create_times: Option<RangeInclusive<Timestamp>>,
    /// The codec to store; `None` keeps the producer's.
    pub compression: Option<Compression>,
    pub needs_keys: bool,
}

impl Rules {
    /// The compression that a batch sent with `codec` has to change to, if any.
    pub fn recompression(&self, codec: Codec) -> Option<Compression> {
        self.compression.filter(|compression| compression.codec != codec)
    }
}

/// Turns producers' bytes into [`Batch`]es.
#[derive(Default)]
pub struct Checker {
    decompressor: Decompressor,
}

impl Checker {
    /// How much the last check decompressed.
    pub fn expanded_bytes(&self) -> usize {
        self.decompressor.expanded_bytes()
    }

    /// Takes `bytes` if they are exactly one acceptable batch, and leaves them alone if not.
    ///
    /// The batch comes back as it was sent unless the rules ask for another codec, or its header
    /// has the wrong largest timestamp, as older sarama's has.
    pub fn check(&mut self, bytes: &mut BytesMut, rules: &Rules) -> Result<Batch, BatchError> {
        let header = check_header(bytes, rules)?;
        let (codec, body) = (header.codec(), &bytes[HEADER_BYTES..]);
        let plain = self.decompressor.expand(codec, body, rules.max_expanded_bytes)?;
        let max_timestamp = check_records(header, plain, rules)?;
        let limit_bytes = rules.max_expanded_record_bytes;
        require(
            codec == Codec::None
                || plain.len() <= limit_bytes
                || Records::new(header, plain).sizes().all(|size_bytes| size_bytes <= limit_bytes),
            "a record expands to more than max.decompressed.message.bytes",
        )?;
        let header_is_right =
            max_timestamp == header.max_timestamp() && !header.is_log_append_time();

        let mut batch = match rules.recompression(codec) {
            None if header_is_right => return Ok(Batch(std::mem::take(bytes))),
            None => Batch(std::mem::take(bytes)),
            Some(compression) => {
                let mut batch = Batch(BytesMut::from(&bytes[..HEADER_BYTES]));
                compression.compress(plain, &mut batch.0);
                check_size(batch.0.len(), rules)?;
                batch.set_codec(compression.codec);
                batch
            }
        };
        batch.set_max_create_time(max_timestamp);
        batch.seal();
        Ok(batch)
    }
}

fn check_header<'a>(bytes: &'a [u8], rules: &Rules) -> Result<Header<'a>, BatchError> {
    let header = Header::parse(bytes)?;
    require(header.size_bytes() == bytes.len(), "a partition must get exactly one whole batch")?;
    require(header.base_offset() == Offset(0), "its base offset is not 0")?;
    check_size(bytes.len(), rules)?;
    header.verify(bytes)?;
    require(
        header.record_count() == header.last_offset_delta() + 1,
        "its record count and its offset range disagree",
    )?;
    require(!header.is_control(), "only the broker may write control batches")?;
    require(
        header.producer().is_none_or(|producer| producer.is_sequenced() && producer.epoch >= 0),
        "it has a producer id, but no epoch or sequence number",
    )?;
    require(
        !header.is_transactional() || header.producer().is_some(),
        "it is part of a transaction, but has no producer id",
    )?;
    if header.is_log_append_time() && rules.create_times.is_none() {
        return Err(BatchError::TimestampType);
    }
    Ok(header)
}

/// Walks every record, and returns the largest timestamp.
fn check_records(header: Header<'_>, plain: &[u8], rules: &Rules) -> Result<Timestamp, BatchError> {
    let any_time = Timestamp(i64::MIN)..=Timestamp(i64::MAX);
    let (earliest, latest) = rules.create_times.clone().unwrap_or(any_time).into_inner();
    let mut max_timestamp = Timestamp::NONE;
    let mut index = 0;
    for record in Records::new(header, plain).with_create_times() {
        let record = record?;
        require(record.offset == Offset(index.into()), "its records' offsets do not count up")?;
        if rules.needs_keys && record.key.is_none() {
            return Err(BatchError::Keyless { index });
        }
        let timestamp = record.timestamp;
        if (timestamp < earliest || timestamp > latest) && timestamp != Timestamp::NONE {
            return Err(BatchError::Timestamp { index, timestamp });
        }
        max_timestamp = max_timestamp.max(timestamp);
        index += 1;
    }
    require(index == header.record_count(), "its record count is wrong")?;
    Ok(max_timestamp)
}

fn check_size(size_bytes: usize, rules: &Rules) -> Result<(), BatchError> {
    if size_bytes > rules.max_batch_bytes {
        return Err(BatchError::TooLarge { size_bytes, limit_bytes: rules.max_batch_bytes });
    }
    Ok(())
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), BatchError> {
    if holds { Ok(()) } else { Err(BatchError::Invalid(otherwise)) }
}
