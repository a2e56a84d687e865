//! The headers of requests and responses.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;

use super::wire::{Reader, Writer};
use super::{Key, Malformed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub key: Key,
    pub version: i16,
    /// Echoed, and never judged: clients use any value.
    pub correlation_id: i32,
    /// Not kept for Produce and Fetch.
    pub client_id: Bytes,
}

impl RequestHeader {
    /// Takes the header from a frame that starts with `key`, and leaves the body.
    pub fn decode(key: Key, frame: &mut BytesMut) -> Result<Self, Malformed> {
        let mut reader = Reader { bytes: frame, flexible: false };
        let (_key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        // The client id keeps its old form even in a flexible header.
        let client_id = match key {
            Key::Kafka(ApiKey::Produce | ApiKey::Fetch) => {
                reader.skip_string().map(|()| Bytes::new())?
            }
            _ => reader.string()?,
        };
        reader.flexible = key.has_flexible_request_header(version);
        reader.skip_tags()?;
        Ok(Self { key, version, correlation_id, client_id })
    }

    /// Writes the header of this request's response.
    pub fn encode_response(&self, out: &mut BytesMut) {
        out.put_i32(self.correlation_id);
        Writer { out, flexible: self.key.has_flexible_response_header(self.version) }.no_tags();
    }
}
