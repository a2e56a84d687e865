//! The 61-byte batch header, and whole batches: borrowed from a log, or owned and ready to append.

use bytes::{Bytes, BytesMut};

use super::{BatchError, Codec, LeaderEpoch, Offset, Producer, ProducerId, Timestamp};

/// The size of a batch's header, which its records follow.
pub const HEADER_BYTES: usize = 61;

/// Where each field of the header starts. All are big-endian.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    /// The length counts from here.
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CHECKSUM: usize = 17;
    /// The checksum covers the batch from here on.
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

pub(super) const MAGIC: u8 = 2;
const CODEC_BITS: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;

/// CRC-32C, the checksum of batches and of Ringwater's own files.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// A view of a batch's header whose magic is 2 and whose length, offsets and codec are possible.
#[derive(Clone, Copy)]
pub struct Header<'a>(&'a [u8; HEADER_BYTES]);

impl<'a> Header<'a> {
    /// Reads the header at the start of `bytes`, which need not hold the rest of the batch.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        if bytes.get(at::MAGIC).is_some_and(|&magic| magic != MAGIC) {
            return Err(BatchError::Invalid("its magic is not 2"));
        }
        let header = Self(bytes.first_chunk().ok_or(BatchError::Invalid("it is cut short"))?);
        if header.i32(at::LENGTH) < (HEADER_BYTES - at::LEADER_EPOCH) as i32 {
            return Err(BatchError::Corrupt("its length is less than a header's"));
        }
        if header.i64(at::BASE_OFFSET) < 0 || header.i32(at::LAST_OFFSET_DELTA) < 0 {
            return Err(BatchError::Invalid("its offsets are negative"));
        }
        if Codec::from_id(header.attributes() & CODEC_BITS).is_none() {
            return Err(BatchError::Invalid("its compression codec is unknown"));
        }
        Ok(header)
    }

    pub fn base_offset(self) -> Offset {
        Offset(self.i64(at::BASE_OFFSET) as u64)
    }

    pub fn last_offset_delta(self) -> u32 {
        self.i32(at::LAST_OFFSET_DELTA) as u32
    }

    pub fn last_offset(self) -> Offset {
        self.base_offset() + u64::from(self.last_offset_delta())
    }

    /// The offset that follows this batch.
    pub fn end_offset(self) -> Offset {
        self.last_offset() + 1
    }

    /// The size of the whole batch, header included.
    pub fn size_bytes(self) -> usize {
        at::LEADER_EPOCH + self.i32(at::LENGTH) as usize
    }

    pub fn leader_epoch(self) -> Option<LeaderEpoch> {
        LeaderEpoch::from_wire(self.i32(at::LEADER_EPOCH))
    }

    pub fn codec(self) -> Codec {
        Codec::from_id(self.attributes() & CODEC_BITS).expect("parsing checked the codec")
    }

    /// Whether every record counts as stamped with [`Self::max_timestamp`], by the broker.
    pub fn is_log_append_time(self) -> bool {
        self.attributes() & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL != 0
    }

    pub fn base_timestamp(self) -> Timestamp {
        Timestamp(self.i64(at::BASE_TIMESTAMP))
    }

    pub fn max_timestamp(self) -> Timestamp {
        Timestamp(self.i64(at::MAX_TIMESTAMP))
    }

    /// `None` unless an idempotent producer sent the batch.
    pub fn producer(self) -> Option<Producer> {
        Some(Producer {
            id: ProducerId::from_wire(self.i64(at::PRODUCER_ID))?,
            epoch: i16::from_be_bytes(self.field(at::PRODUCER_EPOCH)),
            base_sequence: self.i32(at::BASE_SEQUENCE),
        })
    }

    pub fn record_count(self) -> u32 {
        self.i32(at::RECORD_COUNT) as u32
    }

    /// Checks `batch`, the whole batch that this header opens, against its checksum.
    pub fn verify(self, batch: &[u8]) -> Result<(), BatchError> {
        if checksum(&batch[at::ATTRIBUTES..]) == u32::from_be_bytes(self.field(at::CHECKSUM)) {
            Ok(())
        } else {
            Err(BatchError::Corrupt("its checksum does not match"))
        }
    }

    pub(super) fn as_bytes(self) -> &'a [u8; HEADER_BYTES] {
        self.0
    }

    fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    fn i32(self, at: usize) -> i32 {
        i32::from_be_bytes(self.field(at))
    }

    fn i64(self, at: usize) -> i64 {
        i64::from_be_bytes(self.field(at))
    }

    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("every field lies inside the header")
    }
}

/// The whole batches at the start of some bytes, each with its header. A last batch that is cut
/// short, as a fetch may return, ends the walk without an error.
pub struct Batches<'a>(&'a [u8]);

impl<'a> Batches<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<(Header<'a>, &'a [u8]), BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = std::mem::take(&mut self.0);
        if bytes.len() < HEADER_BYTES {
            return None;
        }
        let header = match Header::parse(bytes) {
            Ok(header) => header,
            Err(error) => return Some(Err(error)),
        };
        let (batch, rest) = bytes.split_at_checked(header.size_bytes())?;
        self.0 = rest;
        Some(Ok((header, batch)))
    }
}

/// One well-formed batch that has no offsets yet. Only a [`super::Checker`] or a
/// [`super::BatchBuilder`] makes one, so a log never stores anything else.
#[derive(Clone, Debug)]
pub struct Batch(pub(super) BytesMut);

impl Batch {
    pub fn header(&self) -> Header<'_> {
        Header(self.0.first_chunk().expect("a batch has a header"))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0.freeze()
    }

    /// Gives the batch its place in a log. The checksum covers neither field.
    pub fn stamp(&mut self, base_offset: Offset, epoch: LeaderEpoch) {
        self.put(at::BASE_OFFSET, base_offset.to_wire().to_be_bytes());
        self.put(at::LEADER_EPOCH, epoch.to_wire().to_be_bytes());
    }

    /// Makes the batch a part of that producer's transaction.
    #[must_use]
    pub fn in_transaction_of(mut self, producer: Producer) -> Self {
        self.set_attributes(TRANSACTIONAL, TRANSACTIONAL);
        self.set_producer(Some(producer));
        self.seal();
        self
    }

    /// Makes `now` the timestamp of every record.
    pub fn stamp_log_append_time(&mut self, now: Timestamp) {
        self.set_attributes(LOG_APPEND_TIME, LOG_APPEND_TIME);
        self.put(at::MAX_TIMESTAMP, now.0.to_be_bytes());
        self.seal();
    }

    pub(super) fn set_max_create_time(&mut self, timestamp: Timestamp) {
        self.set_attributes(LOG_APPEND_TIME, 0);
        self.put(at::MAX_TIMESTAMP, timestamp.0.to_be_bytes());
    }

    pub(super) fn set_producer(&mut self, producer: Option<Producer>) {
        let (id, epoch, sequence) =
            producer.map_or((-1, -1, -1), |it| (it.id.to_wire(), it.epoch, it.base_sequence));
        self.put(at::PRODUCER_ID, id.to_be_bytes());
        self.put(at::PRODUCER_EPOCH, epoch.to_be_bytes());
        self.put(at::BASE_SEQUENCE, sequence.to_be_bytes());
    }

    pub(super) fn set_codec(&mut self, codec: Codec) {
        self.set_attributes(CODEC_BITS, codec as u16);
    }

    /// Brings the length and the checksum up to date.
    pub(super) fn seal(&mut self) {
        self.put(at::LENGTH, ((self.0.len() - at::LEADER_EPOCH) as i32).to_be_bytes());
        self.put(at::CHECKSUM, checksum(&self.0[at::ATTRIBUTES..]).to_be_bytes());
    }

    pub(super) fn put<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&value);
    }

    pub(super) fn set_attributes(&mut self, mask: u16, bits: u16) {
        self.put(at::ATTRIBUTES, (self.header().attributes() & !mask | bits).to_be_bytes());
    }
}
