//! One request, as its handler sees it, and the faults that close a connection.

use std::rc::Rc;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::Shard;
use super::budget::Charge;
use super::connection::Connection;

use crate::config::HostPort;
use crate::controller::Broker;
use crate::protocol::{ErrorCode, Key, Referrals, RequestHeader, Topics};
use crate::storage::PartitionKey;
use crate::storage::outgoing::Pieces;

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
        self.connection.outgoing.borrow_mut().push(|out, pieces| {
            self.header.encode_response(out);
            encode(out, pieces);
        });
    }

    /// It fails only if the response echoes something that its version cannot hold.
    pub fn respond_with(&self, response: &impl Encodable) -> Result<(), Fault> {
        let mut body = BytesMut::new();
        response.encode(&mut body, self.version()).map_err(|error| self.malformed(error))?;
        self.respond(|out, _| out.unsplit(body));
        Ok(())
    }

    /// The leaders of those of a request's partitions, in its order, that were refused for not being
    /// ours. An older leader than the client knows of would be ignored.
    pub fn referrals(
        &self,
        topics: &Topics,
        outcomes: impl Iterator<Item = (i32, Option<ErrorCode>)>,
    ) -> Referrals {
        let (shard, mut referrals) = (self.shard(), Referrals::default());
        let keys = topics.iter().flat_map(|(key, count)| std::iter::repeat_n(key, count));
        let misled = keys.zip(outcomes).enumerate().filter(|(_, (_, (_, code)))| {
            matches!(code, Some(ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch))
        });
        for (position, (key, (index, _))) in misled {
            let (image, route) = (&shard.metadata().image, shard.topics.borrow().find(key));
            let state = route.ok().and_then(|route| {
                image.partition(PartitionKey { topic: route.id, index: index as u32 })
            });
            if let Some(state) = state
                && let Some(leader) = state.leader.and_then(|leader| image.brokers.get(&leader))
            {
                referrals.leaders.insert(position, (leader.id.0, state.leader_epoch));
                referrals
                    .nodes
                    .entry(leader.id.0)
                    .or_insert_with(|| (self.address_of(leader), leader.rack.clone()));
            }
        }
        referrals
    }

    /// Without an advertised address, this node goes by the one that the client came to.
    pub fn address_of(&self, broker: &Broker) -> HostPort {
        let config = &self.shard().config;
        let is_unadvertised = broker.id.0 == config.node_id && config.advertised_listener.is_none();
        let reached_at = self.connection.socket.local_address().ok().filter(|_| is_unadvertised);
        reached_at.map_or_else(|| broker.address.clone(), HostPort::from)
    }
}
