//! The protocol's primitive types. A *flexible* version has varint lengths and tagged fields.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::ErrorCode;

/// The most topics and partitions, together, that one Produce or Fetch may name.
const MAX_ELEMENTS: usize = 500_000;

/// Bytes that are not the request that they claim to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const CUT_SHORT: Malformed = Malformed("it ends inside a field");

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        CUT_SHORT
    }
}

/// A topic as a request names it. A name is not checked: one that is not valid matches no topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicKey {
    Name(Bytes),
    Id(Uuid),
}

/// The topics of a request, each with how many of the flat list of partitions are its own. The
/// response has the same shape.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topics(smallvec::SmallVec<[(TopicKey, usize); 1]>);

impl Topics {
    pub fn iter(&self) -> impl Iterator<Item = (&TopicKey, usize)> {
        self.0.iter().map(|(key, count)| (key, *count))
    }
}

/// Takes fields from the front of a frame. Bytes that are left over are ignored, as in Kafka.
pub struct Reader<'a> {
    pub bytes: &'a mut BytesMut,
    pub flexible: bool,
}

impl Reader<'_> {
    pub fn i8(&mut self) -> Result<i8, Malformed> {
        Ok(self.bytes.try_get_i8()?)
    }

    pub fn i16(&mut self) -> Result<i16, Malformed> {
        Ok(self.bytes.try_get_i16()?)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        Ok(self.bytes.try_get_i32()?)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        Ok(self.bytes.try_get_i64()?)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Malformed> {
        Ok(Uuid::from_u128(self.bytes.try_get_u128()?))
    }

    pub fn skip(&mut self, length: usize) -> Result<(), Malformed> {
        (length <= self.bytes.len()).then(|| self.bytes.advance(length)).ok_or(CUT_SHORT)
    }

    pub fn skip_string(&mut self) -> Result<(), Malformed> {
        let length = self.string_length()?;
        self.skip(length.unwrap_or(0))
    }

    /// Null reads as empty.
    pub fn string(&mut self) -> Result<Bytes, Malformed> {
        let length = self.string_length()?;
        Ok(self.take(length.unwrap_or(0))?.freeze())
    }

    /// Null reads as empty.
    pub fn records(&mut self) -> Result<BytesMut, Malformed> {
        let length = self.length(Self::i32)?;
        self.take(length.unwrap_or(0))
    }

    /// A copy, which keeps nothing else alive.
    pub fn text_or_null(&mut self) -> Result<Option<StrBytes>, Malformed> {
        let Some(length) = self.string_length()? else { return Ok(None) };
        let text = StrBytes::from_utf8(Bytes::copy_from_slice(&self.take(length)?));
        text.map(Some).map_err(|_| Malformed("a string is not UTF-8"))
    }

    /// Null reads as empty.
    pub fn text(&mut self) -> Result<StrBytes, Malformed> {
        self.text_or_null().map(Option::unwrap_or_default)
    }

    /// A copy. Null reads as empty.
    pub fn blob(&mut self) -> Result<Bytes, Malformed> {
        self.records().map(|bytes| Bytes::copy_from_slice(&bytes))
    }

    /// Null reads as empty.
    pub fn array<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.length(Self::i32)?.unwrap_or(0)).map(|_| item(self)).collect()
    }

    pub fn skip_tags(&mut self) -> Result<(), Malformed> {
        self.tags(|_, _| Ok(()))
    }

    /// Takes all the tagged fields, and returns the one that is `wanted`.
    pub fn tag<T>(
        &mut self,
        wanted: usize,
        field: impl Fn(&mut Reader<'_>) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Malformed> {
        let mut found = None;
        self.tags(|tag, reader| {
            if tag == wanted {
                found = Some(field(reader)?);
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Takes all the tagged fields, and shows each to `field`.
    pub fn tags(
        &mut self,
        mut field: impl FnMut(usize, &mut Reader<'_>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, length) = (self.varint()?, self.varint()?);
            field(tag, &mut Reader { bytes: &mut self.take(length)?, flexible: true })?;
        }
        Ok(())
    }

    /// An array of topics, each with an array of what `partition` reads.
    pub fn topics<P>(
        &mut self,
        by_id: bool,
        mut partition: impl FnMut(&mut Self) -> Result<P, Malformed>,
    ) -> Result<(Topics, Vec<P>), Malformed> {
        let (mut topics, mut partitions) = (Topics::default(), Vec::new());
        for _ in 0..self.array_length()? {
            let key = self.topic_key(by_id)?;
            let count = self.array_length()?;
            if topics.0.len() + partitions.len() + count >= MAX_ELEMENTS {
                return Err(Malformed("it names over 500,000 topics and partitions"));
            }
            partitions.reserve(count.min(self.bytes.len() / 5));
            for _ in 0..count {
                partitions.push(partition(self)?);
                self.skip_tags()?;
            }
            self.skip_tags()?;
            topics.0.push((key, count));
        }
        Ok((topics, partitions))
    }

    pub fn topic_key(&mut self, by_id: bool) -> Result<TopicKey, Malformed> {
        if by_id {
            return self.uuid().map(TopicKey::Id);
        }
        let length = self.string_length()?.filter(|&length| length <= i16::MAX as usize);
        Ok(TopicKey::Name(
            self.take(length.ok_or(Malformed("a topic's name is null or too long"))?)?.freeze(),
        ))
    }

    fn take(&mut self, length: usize) -> Result<BytesMut, Malformed> {
        (length <= self.bytes.len()).then(|| self.bytes.split_to(length)).ok_or(CUT_SHORT)
    }

    pub fn array_length(&mut self) -> Result<usize, Malformed> {
        self.length(Self::i32)?.ok_or(Malformed("an array is null"))
    }

    fn string_length(&mut self) -> Result<Option<usize>, Malformed> {
        self.length(|reader| reader.i16().map(i32::from))
    }

    /// `None` for null.
    fn length(
        &mut self,
        classic: impl FnOnce(&mut Self) -> Result<i32, Malformed>,
    ) -> Result<Option<usize>, Malformed> {
        Ok(if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            usize::try_from(classic(self)?).ok()
        })
    }

    fn varint(&mut self) -> Result<usize, Malformed> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.bytes.try_get_u8()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a varint has over five bytes"))
    }
}

/// Appends fields to a response.
pub struct Writer<'a> {
    pub out: &'a mut BytesMut,
    pub flexible: bool,
}

impl Writer<'_> {
    pub fn error(&mut self, error: Option<ErrorCode>) {
        self.out.put_i16(error.map_or(0, |error| error.code()));
    }

    /// Of an array or of bytes; `None` for null.
    pub fn length(&mut self, length: Option<usize>) {
        if self.flexible {
            self.varint(length.map_or(0, |length| length + 1));
        } else {
            self.out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    pub fn string(&mut self, text: Option<&[u8]>) {
        if self.flexible {
            self.length(text.map(<[u8]>::len));
        } else {
            self.out.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.out.put_slice(text.unwrap_or_default());
    }

    pub fn text(&mut self, text: &str) {
        self.string(Some(text.as_bytes()));
    }

    pub fn text_or_null(&mut self, text: Option<&str>) {
        self.string(text.map(str::as_bytes));
    }

    pub fn blob(&mut self, bytes: &[u8]) {
        self.length(Some(bytes.len()));
        self.out.put_slice(bytes);
    }

    pub fn uuid(&mut self, id: Uuid) {
        self.out.put_u128(id.as_u128());
    }

    pub fn array<I>(&mut self, items: I, mut item: impl FnMut(&mut Self, I::Item))
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.length(Some(items.len()));
        items.for_each(|it| item(self, it));
    }

    pub fn no_tags(&mut self) {
        if self.flexible {
            self.out.put_u8(0);
        }
    }

    /// Tagged fields, of which there is none or one.
    pub fn tag(&mut self, tag: u8, field: Option<impl FnOnce(&mut Writer<'_>)>) {
        let Some(field) = field.filter(|_| self.flexible) else { return self.no_tags() };
        let mut bytes = BytesMut::new();
        field(&mut Writer { out: &mut bytes, flexible: true });
        self.tags(&[(tag, Some(&bytes))]);
    }

    /// Tagged fields, in the order of their tags. Those that are `None` are left out.
    pub fn tags(&mut self, fields: &[(u8, Option<&[u8]>)]) {
        if self.flexible {
            let present = || fields.iter().filter_map(|&(tag, bytes)| Some((tag, bytes?)));
            self.varint(present().count());
            for (tag, bytes) in present() {
                self.varint(tag.into());
                self.varint(bytes.len());
                self.out.put_slice(bytes);
            }
        }
    }

    /// The counterpart of [`Reader::topics`]. `partition` writes its own tags.
    pub fn topics<P>(
        &mut self,
        topics: &Topics,
        mut partitions: impl Iterator<Item = P>,
        mut partition: impl FnMut(&mut Self, P),
    ) {
        self.length(Some(topics.0.len()));
        for (key, count) in topics.iter() {
            match key {
                TopicKey::Name(name) => self.string(Some(name)),
                TopicKey::Id(id) => self.uuid(*id),
            }
            self.length(Some(count));
            for _ in 0..count {
                partition(self, partitions.next().expect("every partition has an answer"));
            }
            self.no_tags();
        }
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.out.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.put_u8(value as u8);
    }
}
