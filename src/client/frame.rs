//! Requests into frames, and a stream of bytes into responses. Nothing here does I/O.

use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::Error;
use crate::protocol::Key;

/// A longer response is refused before any memory is set aside for it.
pub const MAX_RESPONSE_BYTES: usize = 256 << 20;

const CLIENT_ID: &str = "ringwater";
const LENGTH_BYTES: usize = 4;
const MIN_READ_BYTES: usize = 4096;

/// An encoded request. It can be sent many times, on many connections, and is never copied: a
/// broker answers in order, so correlation ids need not be unique.
pub struct Frame<R> {
    bytes: Bytes,
    pending: Pending<R>,
}

/// The claim to one response, and what it takes to decode it.
#[must_use = "every response must be received, in the order of the requests"]
pub struct Pending<R> {
    version: i16,
    correlation_id: i32,
    request: PhantomData<fn() -> R>,
}

impl<R: Request> Frame<R> {
    /// `version` comes from [`super::Connection::version`].
    pub fn encode(request: &R, version: i16, correlation_id: i32) -> Result<Self, Error> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(StrBytes::from_static_str(CLIENT_ID)));
        let header_version = R::header_version(version);
        let encoded = request.compute_size(version).and_then(|body_bytes| {
            let length = header.compute_size(header_version)? + body_bytes;
            let mut bytes = BytesMut::with_capacity(LENGTH_BYTES + length);
            bytes.put_i32(length.try_into()?);
            header.encode(&mut bytes, header_version)?;
            request.encode(&mut bytes, version)?;
            Ok(bytes.freeze())
        });
        let unencodable = |reason| Error::Unencodable { api: api_key::<R>(), version, reason };
        let bytes = encoded.map_err(|error| unencodable(error.to_string()))?;
        Ok(Self { bytes, pending: Pending { version, correlation_id, request: PhantomData } })
    }

    pub(super) fn into_parts(self) -> (Bytes, Pending<R>) {
        (self.bytes, self.pending)
    }
}

impl<R> Clone for Frame<R> {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), pending: Pending { ..self.pending } }
    }
}

impl<R: Request> Pending<R> {
    pub(super) fn decode(self, mut frame: Bytes) -> Result<R::Response, String> {
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(self.version));
        let (found, expected) =
            (header.map_err(|e| e.to_string())?.correlation_id, self.correlation_id);
        if found != expected {
            return Err(format!("its correlation id is {found}, and should be {expected}"));
        }
        R::Response::decode(&mut frame, self.version).map_err(|error| error.to_string())
    }
}

pub(super) fn api_key<R: Request>() -> Key {
    Key::from_code(R::KEY).expect("every request has a known key")
}

/// Bytes that have been read and not yet decoded. Frames share its memory, which is used again
/// once they are dropped.
#[derive(Default)]
pub(super) struct Inbox {
    buffer: BytesMut,
    /// Includes the frame that is now arriving.
    largest_frame_bytes: usize,
}

impl Inbox {
    /// Takes the next frame, less its length, if all of it is here.
    pub fn take_frame(&mut self) -> Result<Option<Bytes>, String> {
        let Some(&length) = self.buffer.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_RESPONSE_BYTES {
            return Err(format!(
                "it claims {length} bytes, over the limit of {MAX_RESPONSE_BYTES}"
            ));
        }
        self.largest_frame_bytes = self.largest_frame_bytes.max(LENGTH_BYTES + length);
        if self.buffer.len() < LENGTH_BYTES + length {
            return Ok(None);
        }
        self.buffer.advance(LENGTH_BYTES);
        Ok(Some(self.buffer.split_to(length).freeze()))
    }

    /// The buffer to read into. It has room for the largest frame yet seen, so that a large one
    /// is not moved after its first bytes have arrived.
    pub fn room(&mut self) -> &mut BytesMut {
        let missing = self.largest_frame_bytes.saturating_sub(self.buffer.len());
        self.buffer.reserve(missing.max(MIN_READ_BYTES));
        &mut self.buffer
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ApiVersionsRequest;

    use super::*;

    #[test]
    fn frames_come_out_whole_however_the_bytes_arrive() {
        let stream = b"\0\0\0\x03one\0\0\0\0\0\0\0\x05three";
        for read_bytes in 1..=stream.len() {
            let (mut inbox, mut frames) = (Inbox::default(), Vec::new());
            for read in stream.chunks(read_bytes) {
                inbox.room().put_slice(read);
                frames.extend(std::iter::from_fn(|| inbox.take_frame().unwrap()));
            }
            assert_eq!(frames, ["one", "", "three"]);
        }
    }

    #[test]
    fn a_web_servers_answer_is_refused_for_its_length() {
        let mut inbox = Inbox::default();
        inbox.room().put_slice(b"HTTP/1.1 400 Bad Request");
        assert!(inbox.take_frame().unwrap_err().contains("over the limit"));
    }

    #[test]
    fn the_answer_to_another_request_is_refused() {
        let frame = Frame::encode(&ApiVersionsRequest::default(), 0, 7).unwrap();
        let decode = |answer| frame.clone().into_parts().1.decode(Bytes::from_static(answer));
        assert!(decode(b"\0\0\0\x07\0\0\0\0\0\0").is_ok());
        assert!(decode(b"\0\0\0\x08\0\0\0\0\0\0").unwrap_err().contains("correlation id is 8"));
    }
}
