//! WriteTxnMarkers, by which an operator ends a transaction that hangs.

use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::record::{Marker, Outcome, ProducerId};
use crate::transaction::{Protocol, Verdict};

pub async fn handle(request: &Request, asked: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let shard = request.shard();
    let address = |marker, topic: &str, index| {
        let (_, key) = shard.topics.borrow().named(topic)?.owner(index)?;
        Ok((key, None, parse(marker).ok_or(ErrorCode::InvalidRequest)?))
    };
    let markers = asked.markers.iter().flat_map(|marker| {
        marker.topics.iter().flat_map(move |topic| {
            topic.partition_indexes.iter().map(move |&index| address(marker, &topic.name, index))
        })
    });
    let mut outcomes = shard.write_markers(markers.collect()).await;

    let markers = asked.markers.iter().map(|marker| {
        let topics = marker.topics.iter().map(|topic| {
            let partitions =
                topic.partition_indexes.iter().zip(&mut outcomes).map(|(&index, outcome)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(outcome.err().map_or(0, |error| error.code()))
                });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(marker.producer_id)
            .with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}

fn parse(asked: &WritableTxnMarker) -> Option<Verdict> {
    let marker = Marker {
        producer: ProducerId::from_wire(asked.producer_id.0)?,
        epoch: Some(asked.producer_epoch).filter(|&epoch| epoch >= 0)?,
        outcome: Outcome::from_wire(asked.transaction_result),
        coordinator_epoch: asked.coordinator_epoch,
    };
    Some(Verdict { marker, protocol: Protocol::at_level(asked.transaction_version.into()) })
}
