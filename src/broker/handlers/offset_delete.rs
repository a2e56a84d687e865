//! OffsetDelete, for topics that no member of the group subscribes to.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use uuid::Uuid;

use super::groups::{has_partition, named};
use super::sift;
use crate::broker::request::Request;

pub async fn handle(request: &Request, asked: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let image = &request.shard().metadata().image;
    let (partitions, gaps) = sift(asked.topics.iter().flat_map(|topic| {
        let found = request.find_topic(image, &topic.name, Uuid::nil());
        let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
        indexes.map(move |index| has_partition(found?, index).and(Ok((found?.name.clone(), index))))
    }));
    let outcomes = request.coordinate(
        named(&asked.group_id),
        partitions,
        async |coordinator, id, partitions| {
            coordinator.write(id, |group, turn| group.delete_offsets(turn, partitions)).await
        },
    );
    let mut outcomes = match outcomes.await {
        Ok(outcomes) => gaps.fill(outcomes),
        Err(failure) => {
            return OffsetDeleteResponse::default().with_error_code(failure.code.code());
        }
    };
    let topics = asked.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(outcome.err().map_or(0, |error| error.code()))
        });
        OffsetDeleteResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
