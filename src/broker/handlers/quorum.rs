//! Quorum, our own API: shows the metadata quorum, after changing its voters if asked to.

use serde::{Deserialize, Serialize};

use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::Broker;
use crate::protocol::{Key, Private, PrivateRequest, PrivateResponse};
use crate::zab::{Status, VoterChange, VoterRefusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumRequest {
    pub change: Option<VoterChange>,
    pub timeout_ms: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QuorumResponse {
    Described {
        status: Status,
        brokers: Vec<Broker>,
    },
    Refused(VoterRefusal),
    /// A change may yet be made.
    TimedOut,
}

impl kafka_protocol::protocol::Request for PrivateRequest<QuorumRequest> {
    const KEY: i16 = Key::Quorum.code();
    type Response = PrivateResponse<QuorumResponse>;
}

pub async fn handle(
    request: &Request,
    Private(asked): PrivateRequest<QuorumRequest>,
) -> PrivateResponse<QuorumResponse> {
    let (shard, quorum) = (request.shard(), request.shard().controller.quorum());
    let work = async {
        if let Some(change) = asked.change {
            match quorum.change_voters(change).await {
                // A broker that is down and has no vote is as the request wants it.
                Err(VoterRefusal::Unknown(node))
                    if shard.metadata().image.brokers.contains_key(&node) => {}
                Err(refusal) => return QuorumResponse::Refused(refusal),
                Ok(()) => {}
            }
        }
        let status = quorum.status().await;
        let as_reached =
            |broker: &Broker| Broker { address: request.address_of(broker), ..broker.clone() };
        let brokers = shard.metadata().image.brokers.values().map(as_reached).collect();
        QuorumResponse::Described { status, brokers }
    };
    Private(
        request.within(patience(asked.timeout_ms), work).await.unwrap_or(QuorumResponse::TimedOut),
    )
}
