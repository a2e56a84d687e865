//! The records inside a batch, decoded in place.

use super::{BatchError, Header, Offset, Timestamp};

const MALFORMED: BatchError = BatchError::Invalid("a record's fields do not fill its length");

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// The records of one batch, in order. An error ends the walk.
pub struct Records<'a> {
    rest: Fields<'a>,
    base_offset: Offset,
    base_timestamp: Timestamp,
    log_append_time: Option<Timestamp>,
}

impl<'a> Records<'a> {
    /// `body` is what follows `header`, decompressed; see [`super::Decompressor::records`].
    pub(super) fn new(header: Header<'_>, body: &'a [u8]) -> Self {
        Self {
            rest: Fields(body),
            base_offset: header.base_offset(),
            base_timestamp: header.base_timestamp(),
            log_append_time: header.is_log_append_time().then(|| header.max_timestamp()),
        }
    }

    /// Yields the producer's own timestamps, even from a batch marked as LogAppendTime.
    pub(super) fn with_create_times(self) -> Self {
        Self { log_append_time: None, ..self }
    }

    /// The bytes of each record, without its length.
    pub(super) fn sizes(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || Some(self.rest.bytes()??.len()))
    }

    /// The next record, and all of its bytes.
    #[inline(always)]
    pub(super) fn next_with_bytes(&mut self) -> Option<Result<(Record<'a>, &'a [u8]), BatchError>> {
        let before = self.rest.0;
        Some(self.next()?.map(|record| (record, &before[..before.len() - self.rest.0.len()])))
    }

    #[inline(always)]
    fn decode(&mut self) -> Option<Record<'a>> {
        let mut fields = Fields(self.rest.bytes()??);
        let _attributes = fields.take(1)?;
        let created = Timestamp(self.base_timestamp.0.wrapping_add(fields.varint()?));
        let offset = self.base_offset + u64::from(fields.count()?);
        let (key, value) = (fields.bytes()?, fields.bytes()?);
        let header_count = fields.count()?;
        let headers = Headers(fields);
        for _ in 0..header_count {
            fields.header()?;
        }
        let timestamp = self.log_append_time.unwrap_or(created);
        fields.0.is_empty().then_some(Record { offset, timestamp, key, value, headers })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.0.is_empty() {
            return None;
        }
        let record = self.decode();
        if record.is_none() {
            self.rest = Fields(&[]);
        }
        Some(record.ok_or(MALFORMED))
    }
}

/// A record's headers, as (key, value).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers<'a>(Fields<'a>);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.header()
    }
}

/// Undecoded bytes. Each method takes one field from the front, or gives `None` if it is malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// A zigzag number of up to `max_bytes`. Nearly all have one or two.
    #[inline(always)]
    fn zigzag(&mut self, max_bytes: usize) -> Option<i64> {
        let (bits, length) = match *self.0 {
            [low @ ..0x80, ..] => (u64::from(low), 1),
            [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
            _ => long_varint(self.0, max_bytes)?,
        };
        self.0 = &self.0[length..];
        Some((bits >> 1) as i64 ^ -((bits & 1) as i64))
    }

    #[inline(always)]
    fn varint(&mut self) -> Option<i64> {
        self.zigzag(10)
    }

    #[inline(always)]
    fn count(&mut self) -> Option<u32> {
        u32::try_from(self.zigzag(5)?).ok()
    }

    /// A length and that many bytes; the inner `None` is a null.
    #[inline(always)]
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.zigzag(5)? {
            -1 => Some(None),
            length => self.take(usize::try_from(length).ok()?).map(Some),
        }
    }

    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.bytes()??, self.bytes()?))
    }
}

fn long_varint(bytes: &[u8], max_bytes: usize) -> Option<(u64, usize)> {
    let length = bytes.iter().take(max_bytes).position(|&byte| byte < 0x80)? + 1;
    let bits = bytes[..length].iter().rfold(0, |bits, &byte| bits << 7 | u64::from(byte & 0x7f));
    Some((bits, length))
}
