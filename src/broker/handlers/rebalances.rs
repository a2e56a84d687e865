//! Rebalances, our own API: why a group's last few rebalances began. Its coordinator answers.

use serde::{Deserialize, Serialize};

use crate::broker::request::Request;
use crate::group::Rebalance;
use crate::protocol::{Key, Private, PrivateRequest, PrivateResponse};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RebalancesRequest {
    pub group_id: String,
}

/// Oldest first, or else Kafka's error code.
pub type RebalancesResponse = Result<Vec<Rebalance>, i16>;

impl kafka_protocol::protocol::Request for PrivateRequest<RebalancesRequest> {
    const KEY: i16 = Key::Rebalances.code();
    type Response = PrivateResponse<RebalancesResponse>;
}

pub async fn handle(
    request: &Request,
    Private(asked): PrivateRequest<RebalancesRequest>,
) -> PrivateResponse<RebalancesResponse> {
    let answer = request.coordinate(Ok(asked.group_id.into()), (), async |coordinator, id, ()| {
        coordinator.read(id, |group, _| group.rebalances()).await
    });
    Private(answer.await.map_err(|failure| failure.code.code()))
}
