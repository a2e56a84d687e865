//! OffsetFetch. A request for one group is answered as a batch of one, and then put in its own form.

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::groups::drop_repeats;
use super::topic_name;
use crate::broker::request::Request;
use crate::controller::TRANSACTIONS_TOPIC;
use crate::group::{Commit, Group, Turn};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::{Id, TopicId};

const FIRST_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED: i16 = 8;

pub async fn handle(request: &Request, asked: OffsetFetchRequest) -> OffsetFetchResponse {
    if request.version() >= FIRST_BATCHED {
        return OffsetFetchResponse::default()
            .with_groups(fetch(request, asked.groups, asked.require_stable).await);
    }
    let topics = asked.topics.map(|topics| {
        let topics = topics.into_iter().map(|it| {
            OffsetFetchRequestTopics::default()
                .with_name(it.name)
                .with_partition_indexes(it.partition_indexes)
        });
        topics.collect::<Vec<_>>()
    });
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(asked.group_id)
        .with_topics(topics.clone());
    let OffsetFetchResponseGroup { error_code, topics: mut answers, .. } =
        fetch(request, vec![group], asked.require_stable).await.remove(0);
    if error_code != 0 && request.version() < FIRST_WITH_GROUP_ERROR {
        answers = topics.iter().flatten().map(|topic| answer(topic, |_| Err(error_code))).collect();
    }
    OffsetFetchResponse::default()
        .with_error_code(error_code)
        .with_topics(answers.into_iter().map(unbatched).collect())
}

async fn fetch(
    request: &Request,
    mut groups: Vec<OffsetFetchRequestGroup>,
    wants_stable: bool,
) -> Vec<OffsetFetchResponseGroup> {
    drop_repeats(&mut groups, |group| group.group_id.clone());
    let ids: Vec<_> = groups.iter().map(|group| group.group_id.clone()).collect();
    let questions = groups
        .into_iter()
        .map(|group| Ok((group.group_id.0.clone(), (group, request.names_topics_by_id()))));
    // From an old offset, a transactional consumer would process its records twice.
    let must_be_current =
        wants_stable && request.shard().metadata().image.topic_named(TRANSACTIONS_TOPIC).is_some();
    let answers =
        request.coordinate_each(questions, async move |coordinator, id, (asked, by_id)| {
            if must_be_current {
                coordinator.ledger.loaded().await?;
                coordinator.ledger.prove_term()?;
            }
            coordinator
                .read(id, |group, turn| look_up(group, turn, asked, by_id, wants_stable))
                .await
        });
    let groups = answers.await.zip(ids).map(|(answer, id)| {
        let group = OffsetFetchResponseGroup::default().with_group_id(id);
        match answer {
            Ok(topics) => group.with_topics(topics),
            Err(failure) => group.with_error_code(failure.code.code()),
        }
    });
    groups.collect()
}

/// On the coordinator.
fn look_up(
    group: &Group,
    turn: &Turn<'_>,
    asked: OffsetFetchRequestGroup,
    by_id: bool,
    wants_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, Failure> {
    group.check_fetch(asked.member_id.as_ref(), asked.member_epoch)?;
    let commit_of = |topic: &str, index| match wants_stable && group.is_pending(topic, index) {
        true => Err(ErrorCode::UnstableOffsetCommit.code()),
        false => Ok(group.offset(turn, topic, index)),
    };
    let Some(topics) = asked.topics else { return Ok(everything(group, turn, commit_of)) };
    let mut seen = BTreeSet::new();
    let look_up = |mut topic: OffsetFetchRequestTopics| {
        topic
            .partition_indexes
            .retain(|&index| seen.insert((topic.name.clone(), topic.topic_id, index)));
        let name = match by_id {
            true => turn.image.topics.get(&TopicId(Id(topic.topic_id))).map(|topic| &*topic.name),
            false => Some(&**topic.name),
        };
        let name = name.ok_or(ErrorCode::UnknownTopicId.code());
        answer(&topic, |index| commit_of(name?, index))
    };
    Ok(topics.into_iter().map(look_up).collect())
}

fn everything<'a>(
    group: &Group,
    turn: &Turn<'_>,
    commit_of: impl Fn(&str, i32) -> Result<Option<&'a Commit>, i16>,
) -> Vec<OffsetFetchResponseTopics> {
    let offsets: Vec<_> = group.partitions_with_offsets(turn).collect();
    let topics = offsets.chunk_by(|a, b| a.0 == b.0).filter_map(|offsets| {
        let topic = turn.image.topic_named(offsets[0].0)?;
        let partitions =
            offsets.iter().map(|&(topic, index)| describe(index, commit_of(topic, index)));
        let answer = OffsetFetchResponseTopics::default().with_name(topic_name(&topic.name));
        Some(answer.with_topic_id(topic.id.0.0).with_partitions(partitions.collect()))
    });
    topics.collect()
}

fn answer<'a>(
    topic: &OffsetFetchRequestTopics,
    commit_of: impl Fn(i32) -> Result<Option<&'a Commit>, i16>,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partitions(
            topic
                .partition_indexes
                .iter()
                .map(|&index| describe(index, commit_of(index)))
                .collect(),
        )
}

fn describe(index: i32, commit: Result<Option<&Commit>, i16>) -> OffsetFetchResponsePartitions {
    let partition = OffsetFetchResponsePartitions::default().with_partition_index(index);
    match commit {
        Ok(Some(commit)) => partition
            .with_committed_offset(commit.offset)
            .with_committed_leader_epoch(commit.leader_epoch)
            .with_metadata(Some(commit.metadata.clone())),
        _ => partition.with_committed_offset(-1).with_error_code(commit.err().unwrap_or(0)),
    }
}

fn unbatched(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
