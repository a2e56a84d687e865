//! DescribeProducers: the producers that each of this node's replicas remembers.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::sift;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::record::Offset;
use crate::storage::{ActiveProducer, TopicName};

pub async fn handle(
    request: &Request,
    asked: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (shard, mut seen) = (request.shard(), BTreeSet::new());
    let mut address = |topic: &str, index| {
        TopicName::new(topic).map_err(|_| ErrorCode::InvalidTopicException)?;
        let (owner, key) = shard.topics.borrow().named(topic)?.owner(index)?;
        // One answer may be long, so none is given twice.
        if seen.insert(key) { Ok((owner, key)) } else { Err(ErrorCode::InvalidRequest) }
    };
    let wanted = asked
        .topics
        .iter()
        .flat_map(|it| it.partition_indexes.iter().map(|&index| (&it.name, index)));
    let (keys, gaps) = sift(wanted.map(|(topic, index)| address(topic, index)));
    let answers = shard.scatter(keys, |owner, keys| {
        let look_up = |key| Ok(owner.topics.borrow().local(key)?.1.log().producers());
        std::future::ready(keys.into_iter().map(look_up).collect())
    });
    let mut answers = gaps.fill(answers.await);

    let topics = asked.topics.iter().map(|topic| {
        let partitions =
            topic.partition_indexes.iter().zip(&mut answers).map(|(&index, answer)| {
                let response = PartitionResponse::default().with_partition_index(index);
                match answer {
                    Ok(producers) => {
                        response.with_active_producers(producers.iter().map(describe).collect())
                    }
                    Err(error) => response.with_error_code(error.code()),
                }
            });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn describe(producer: &ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.to_wire().into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.appended.0)
        .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
        .with_current_txn_start_offset(producer.open_since.map_or(-1, Offset::to_wire))
}
