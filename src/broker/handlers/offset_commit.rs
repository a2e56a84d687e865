//! OffsetCommit. It is answered once every in-sync replica has synced the offsets.

use std::cell::Cell;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::groups::has_partition;
use super::sift;
use crate::broker::request::Request;
use crate::controller::Topic;
use crate::group::{self, Commit, Committer};
use crate::protocol::ErrorCode;
use crate::record::Timestamp;
use crate::runtime;

pub async fn handle(request: &Request, asked: OffsetCommitRequest) -> OffsetCommitResponse {
    let (image, time) = (&request.shard().metadata().image, Timestamp(runtime::unix_millis()));
    let retention_ms = Some(asked.retention_time_ms).filter(|&millis| millis != -1);
    let is_any_too_large = Cell::new(false);
    let parse = |topic: &Topic, partition: &OffsetCommitRequestPartition| {
        let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
        has_partition(topic, partition.partition_index)?;
        if metadata.len() > request.shard().config.max_offset_metadata_bytes {
            is_any_too_large.set(true);
            return Err(ErrorCode::OffsetMetadataTooLarge);
        }
        let commit = Commit {
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: group::keep(metadata),
            time,
            expires: retention_ms.map(|millis| Timestamp(time.0.saturating_add(millis).max(0))),
            topic_id: Some(topic.id),
        };
        Ok((topic.name.clone(), partition.partition_index, commit))
    };
    let (commits, gaps) = sift(asked.topics.iter().flat_map(|topic| {
        let found = request.find_topic(image, &topic.name, topic.topic_id);
        topic.partitions.iter().map(move |partition| parse(found?, partition))
    }));

    let committer = Committer {
        version: request.version(),
        generation: asked.generation_id_or_member_epoch,
        member_id: asked.member_id,
        instance_id: asked.group_instance_id,
    };
    let (count, mut outcome) = (commits.len(), Ok(()));
    if count > 0 || is_any_too_large.get() {
        let committing = request.coordinate(
            Ok(asked.group_id.0),
            (committer, commits),
            async |coordinator, id, (committer, commits)| {
                coordinator.write(id, |group, turn| group.commit(turn, &committer, commits)).await
            },
        );
        outcome = committing.await.map_err(|failure| failure.code);
    }

    // A client that must join again hears of that first, since it gives up after too much metadata.
    let mut outcomes = gaps.fill(std::iter::repeat_n(outcome, count)).map(|own| match own {
        Err(ErrorCode::OffsetMetadataTooLarge) => outcome.and(own),
        _ => own,
    });
    let topics = asked.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(outcome.err().map_or(0, |error| error.code()))
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
