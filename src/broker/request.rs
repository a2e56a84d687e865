//! One request, as its handler sees it, and the faults that close a connection.

use std::rc::Rc;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::Shard;
use super::budget::Charge;
use super::connection::Connection;
use super::outgoing::Pieces;
use crate::config::HostPort;
use crate::controller::Broker;
use crate::protocol::{ErrorCode, Key, RequestHeader};

/// Finishes a request and writes its response. It is first polled when all earlier ones have ended.
pub type Answer = LocalBoxFuture<'static, Result<(), Fault>>;

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Normal, and not logged.
    #[error("the client hung up")]
    HungUp,
    #[error(
        "a frame claims {0} bytes; is this a Kafka client, without TLS, within socket.request.max.bytes?"
    )]
    Length(i32),
    #[error("a {0:?} request has {1} bytes, and may have {2}")]
    TooLarge(Key, usize, usize),
    #[error("version {version} of API {key} is not served")]
    Unsupported { key: i16, version: i16 },
    #[error("a {0:?} request is malformed: {1}")]
    Malformed(Key, String),
    /// With no response, closing is the only way to tell the producer.
    #[error("a produce with acks=0 failed with {0:?}")]
    Unanswerable(ErrorCode),
}

pub struct Request {
    pub connection: Rc<Connection>,
    pub header: RequestHeader,
    pub charge: Charge,
}

impl Request {
    pub fn shard(&self) -> &Rc<Shard> {
        &self.connection.shard
    }

    pub fn version(&self) -> i16 {
        self.header.version
    }

    pub fn malformed(&self, reason: impl ToString) -> Fault {
        Fault::Malformed(self.header.key, reason.to_string().escape_debug().take(200).collect())
    }

    pub fn decode<M: Decodable>(&self, body: BytesMut) -> Result<M, Fault> {
        M::decode(&mut body.freeze(), self.version()).map_err(|error| self.malformed(error))
    }

    pub fn respond(&self, encode: impl FnOnce(&mut BytesMut, &mut Pieces)) {
        self.connection.outgoing.borrow_mut().push(self.header, encode);
    }

    /// It fails only if the response echoes something that its version cannot hold.
    pub fn respond_with(&self, response: &impl Encodable) -> Result<(), Fault> {
        let mut body = BytesMut::new();
        response.encode(&mut body, self.version()).map_err(|error| self.malformed(error))?;
        self.respond(|out, _| out.unsplit(body));
        Ok(())
    }

    /// Without an advertised address, this node goes by the one that the client came to.
    pub fn address_of(&self, broker: &Broker) -> HostPort {
        let config = &self.shard().config;
        let is_unadvertised = broker.id.0 == config.node_id && config.advertised_listener.is_none();
        let reached_at = self.connection.socket.local_address().ok().filter(|_| is_unadvertised);
        reached_at.map_or_else(|| broker.address.clone(), HostPort::from)
    }
}
