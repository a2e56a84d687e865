//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use crate::broker::request::Request;
use crate::controller::OFFSETS_TOPIC;
use crate::coordination::partition_of;
use crate::protocol::ErrorCode;
use crate::transaction::{Identity, Protocol};

const FIRST_WITH_FENCED: i16 = 2;

pub async fn handle(request: &Request, asked: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let outcome = add(request, asked).await;
    AddOffsetsToTxnResponse::default().with_error_code(request.code_for(outcome, FIRST_WITH_FENCED))
}

async fn add(request: &Request, asked: AddOffsetsToTxnRequest) -> Result<(), ErrorCode> {
    request.make_internal_topic(OFFSETS_TOPIC).await;
    let route = request.shard().topics.borrow().named(OFFSETS_TOPIC);
    let route = route.map_err(|_| ErrorCode::CoordinatorNotAvailable)?;
    let partition =
        (route.name.clone(), partition_of(&asked.group_id, route.partition_count()) as u32);
    let producer = Identity::from_wire(asked.producer_id.0, asked.producer_epoch);
    let adding = request.transact(
        asked.transactional_id.0,
        partition,
        async move |coordinator, id, partition| {
            coordinator.add(id, producer, &[partition].into(), Protocol::First).await
        },
    );
    adding.await
}
