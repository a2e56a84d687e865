//! DescribeCluster: the cluster's id, its controller and its brokers.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{ALL_CLUSTER_OPERATIONS, broker_id, operations, text};
use crate::broker::request::Request;
use crate::protocol::ErrorCode;

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;

pub async fn handle(request: &Request, asked: DescribeClusterRequest) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if asked.endpoint_type != BROKER_ENDPOINT {
        let is_known = asked.endpoint_type == CONTROLLER_ENDPOINT;
        let error = if is_known {
            ErrorCode::MismatchedEndpointType
        } else {
            ErrorCode::UnsupportedEndpointType
        };
        return response
            .with_error_code(error.code())
            .with_error_message(Some(text("this is a broker's endpoint")));
    }
    let metadata = request.shard().metadata();
    let brokers = metadata.image.brokers.values();
    let brokers =
        brokers.filter(|broker| asked.include_fenced_brokers || !broker.is_fenced).map(|broker| {
            let address = request.address_of(broker);
            DescribeClusterBroker::default()
                .with_broker_id(broker_id(broker.id))
                .with_host(text(address.host))
                .with_is_fenced(broker.is_fenced)
                .with_port(address.port.into())
                .with_rack(broker.rack.as_ref().map(text))
        });
    response
        .with_cluster_id(text(metadata.cluster_id))
        .with_controller_id(request.shard().controller_for_clients(&metadata))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations(
            asked.include_cluster_authorized_operations,
            ALL_CLUSTER_OPERATIONS,
        ))
}
