//! What classic consumers put in the bytes that the protocol passes on. A version that is newer than
//! ours only has more fields at its end.

use bytes::{BufMut, Bytes, BytesMut};

use crate::controller::Image;
use crate::group::Text;
use crate::protocol::{Malformed, Reader, Writer};
use crate::storage::PartitionKey;

const FIRST_WITH_OWNED: i16 = 1;
const FIRST_WITH_RACK: i16 = 3;
const LATEST: i16 = 3;

/// Partitions by the names of their topics.
#[derive(Default)]
pub struct Named(Vec<(Text, Vec<i32>)>);

pub struct Subscription {
    pub version: i16,
    pub topics: Vec<Text>,
    /// What a cooperative member keeps while it joins. An eager one has given up everything.
    pub owned: Named,
    pub rack: Option<Text>,
}

impl Subscription {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader { bytes: &mut bytes.into(), flexible: false };
        let version = reader.i16()?.min(LATEST);
        let (topics, _user_data) = (reader.array(|reader| reader.text())?, reader.records()?);
        let owned =
            if version >= FIRST_WITH_OWNED { Named::decode(reader)? } else { Named::default() };
        let rack = if version >= FIRST_WITH_RACK {
            reader.i32().and_then(|_generation| reader.text_or_null())?
        } else {
            None
        };
        Ok(Self { version, topics, owned, rack })
    }
}

/// Also says whether the assignor has added data of its own.
pub fn decode_assignment(bytes: &[u8]) -> Result<(Named, bool), Malformed> {
    if bytes.is_empty() {
        return Ok(Default::default());
    }
    let reader = &mut Reader { bytes: &mut bytes.into(), flexible: false };
    reader.i16()?;
    Ok((Named::decode(reader)?, !reader.records()?.is_empty()))
}

/// In the version of the member's `subscription`. The partitions ascend.
pub fn encode_assignment(subscription: &[u8], partitions: &[PartitionKey], image: &Image) -> Bytes {
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic);
    let topics: Vec<_> =
        topics.filter_map(|all| Some((image.topics.get(&all[0].topic)?, all))).collect();
    let mut bytes = BytesMut::new();
    let writer = &mut Writer { out: &mut bytes, flexible: false };
    writer.out.put_i16(Subscription::decode(subscription).map_or(0, |it| it.version.max(0)));
    writer.array(topics, |writer, (topic, partitions)| {
        writer.text(&topic.name);
        writer.array(partitions, |writer, partition| writer.out.put_u32(partition.index));
    });
    writer.length(None);
    bytes.freeze()
}

impl Named {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(|reader| Ok((reader.text()?, reader.array(|reader| reader.i32())?))).map(Self)
    }

    /// Those that exist.
    pub fn keys(&self, image: &Image) -> impl Iterator<Item = PartitionKey> {
        let topics = self
            .0
            .iter()
            .filter_map(|(name, indexes)| Some((image.topic_named(name)?.id, indexes)));
        let keys = topics.flat_map(|(topic, all)| {
            all.iter().map(move |&it| PartitionKey { topic, index: it as u32 })
        });
        keys.filter(|&key| image.partition(key).is_some())
    }
}
