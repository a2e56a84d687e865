//! EndTxn. It is answered once the outcome is certain, while the markers are on their way.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use crate::broker::request::Request;
use crate::record::Outcome;
use crate::transaction::{Identity, Protocol};

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_OF_SECOND_PROTOCOL: i16 = 5;

pub async fn handle(request: &Request, asked: EndTxnRequest) -> EndTxnResponse {
    let producer = Identity::from_wire(asked.producer_id.0, asked.producer_epoch);
    let protocol = Protocol::of(request.version(), FIRST_OF_SECOND_PROTOCOL);
    let ending = request.transact(
        asked.transactional_id.0,
        Outcome::from_wire(asked.committed),
        async move |coordinator, id, outcome| {
            coordinator.end(id, producer, outcome, protocol).await
        },
    );
    let successor = ending.await;
    EndTxnResponse::default()
        .with_error_code(request.code_for(successor, FIRST_WITH_FENCED))
        .with_producer_id(successor.map_or(-1, |it| it.id.to_wire()).into())
        .with_producer_epoch(successor.map_or(-1, |it| it.epoch))
}
