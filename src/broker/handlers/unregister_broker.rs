//! UnregisterBroker: forgets a broker that has been retired.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::{code_and_message, nodes};
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::Command;

pub async fn handle(request: &Request, asked: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let (node, voters) = (nodes(&[asked.broker_id])[0], request.shard().metadata().voters.clone());
    let command = Ok(Command::UnregisterBroker { node, voters });
    let outcome = request.petition_valid(vec![command], patience(0)).await.remove(0);
    let (code, message) = code_and_message(&outcome);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
