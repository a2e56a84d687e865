//! Requests that Kafka's protocol lacks. They share its framing and its oldest headers, have keys
//! far from its own, and are not advertised. A body is one value in postcard's encoding.

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, VersionRange};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One of Kafka's APIs, or one of ours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Kafka(ApiKey),
    Quorum,
    Rebalances,
}

impl Key {
    pub const fn code(self) -> i16 {
        match self {
            Self::Kafka(key) => key as i16,
            Self::Quorum => 21_000,
            Self::Rebalances => 21_001,
        }
    }

    pub fn from_code(code: i16) -> Option<Self> {
        let private = [Self::Quorum, Self::Rebalances].into_iter().find(|key| key.code() == code);
        private.or_else(|| ApiKey::try_from(code).ok().map(Self::Kafka))
    }

    pub fn has_flexible_request_header(self, version: i16) -> bool {
        matches!(self, Self::Kafka(key) if key.request_header_version(version) >= 2)
    }

    pub fn has_flexible_response_header(self, version: i16) -> bool {
        matches!(self, Self::Kafka(key) if key.response_header_version(version) >= 1)
    }
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Kafka(key) => key.fmt(f),
            Self::Quorum => f.write_str("Quorum"),
            Self::Rebalances => f.write_str("Rebalances"),
        }
    }
}

/// A value as a message of version 0, behind a header of version `HEADER`.
#[derive(Clone, Debug)]
pub struct Private<T, const HEADER: i16>(pub T);

pub type PrivateRequest<T> = Private<T, 1>;
pub type PrivateResponse<T> = Private<T, 0>;

impl<T, const HEADER: i16> Message for Private<T, HEADER> {
    const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl<T, const HEADER: i16> HeaderVersion for Private<T, HEADER> {
    fn header_version(_: i16) -> i16 {
        HEADER
    }
}

impl<T: Serialize, const HEADER: i16> Encodable for Private<T, HEADER> {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> anyhow::Result<()> {
        out.put_slice(&postcard::to_stdvec(&self.0)?);
        Ok(())
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(postcard::to_stdvec(&self.0)?.len())
    }
}

impl<T: DeserializeOwned, const HEADER: i16> Decodable for Private<T, HEADER> {
    fn decode<B: ByteBuf>(body: &mut B, _: i16) -> anyhow::Result<Self> {
        Ok(Self(postcard::from_bytes(&body.copy_to_bytes(body.remaining()))?))
    }
}
