//! OffsetCommit. It is answered once every in-sync replica has synced the offsets.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::groups::has_partition;
use super::sift;
use crate::broker::request::Request;
use crate::controller::Topic;
use crate::coordination::keep;
use crate::group::{Commit, Committer};
use crate::protocol::{ErrorCode, Failure};
use crate::record::Timestamp;
use crate::runtime;
use crate::storage::TopicName;

const FIRST_WITH_MEMBER_EPOCH: i16 = 9;

/// One partition of an OffsetCommit or a TxnOffsetCommit.
pub(super) struct Asked<'a> {
    pub topic: Result<&'a Topic, ErrorCode>,
    pub index: i32,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Option<&'a str>,
}

impl Request {
    /// Has `store` commit those that are sound, and returns each partition's error code.
    pub(super) async fn commit_offsets<'a>(
        &self,
        partitions: impl Iterator<Item = Asked<'a>>,
        retention_ms: Option<i64>,
        store: impl AsyncFnOnce(Vec<(TopicName, i32, Commit)>) -> Result<(), Failure>,
    ) -> impl Iterator<Item = i16> {
        let (time, mut is_any_too_large) = (Timestamp(runtime::unix_millis()), false);
        let (commits, gaps) =
            sift(partitions.map(|Asked { topic, index, offset, leader_epoch, metadata }| {
                let (topic, metadata) = (topic?, metadata.unwrap_or_default());
                has_partition(topic, index)?;
                if metadata.len() > self.shard().config.max_offset_metadata_bytes {
                    is_any_too_large = true;
                    return Err(ErrorCode::OffsetMetadataTooLarge);
                }
                let expires =
                    retention_ms.map(|millis| Timestamp(time.0.saturating_add(millis).max(0)));
                let commit = Commit {
                    offset,
                    leader_epoch,
                    metadata: keep(metadata),
                    time,
                    expires,
                    topic_id: Some(topic.id),
                };
                Ok((topic.name.clone(), index, commit))
            }));
        let (count, mut outcome) = (commits.len(), Ok(()));
        if count > 0 || is_any_too_large {
            outcome = store(commits).await.map_err(|failure| failure.code);
        }
        // A client that must join again hears of that first, since it gives up after too much metadata.
        gaps.fill(std::iter::repeat_n(outcome, count)).map(move |own| {
            let outcome =
                if own == Err(ErrorCode::OffsetMetadataTooLarge) { outcome.and(own) } else { own };
            outcome.err().map_or(0, |error| error.code())
        })
    }
}

pub async fn handle(request: &Request, asked: OffsetCommitRequest) -> OffsetCommitResponse {
    let image = &request.shard().metadata().image;
    let partitions = asked.topics.iter().flat_map(|topic| {
        let found = request.find_topic(image, &topic.name, topic.topic_id);
        topic.partitions.iter().map(move |it| Asked {
            topic: found,
            index: it.partition_index,
            offset: it.committed_offset,
            leader_epoch: it.committed_leader_epoch,
            metadata: it.committed_metadata.as_deref(),
        })
    });
    let committer = Committer {
        knows_member_epochs: request.version() >= FIRST_WITH_MEMBER_EPOCH,
        generation: asked.generation_id_or_member_epoch,
        member_id: asked.member_id,
        instance_id: asked.group_instance_id,
    };
    let store = async |commits| {
        request
            .coordinate(
                Ok(asked.group_id.0),
                (committer, commits),
                async |coordinator, id, (committer, commits)| {
                    coordinator
                        .write(id, |group, turn| group.commit(turn, &committer, commits))
                        .await
                },
            )
            .await
    };
    let retention_ms = Some(asked.retention_time_ms).filter(|&millis| millis != -1);
    let mut codes = request.commit_offsets(partitions, retention_ms, store).await;

    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
