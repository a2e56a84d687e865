//! ListOffsets: a partition's first offset, its last, or the first at some time.

use std::time::Duration;

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::repeated;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::record::{LeaderEpoch, Offset, Timestamp};
use crate::replication::{Leader, ReplicaError};
use crate::runtime::{self, Instant};
use crate::storage::Found;

/// A new leader's high watermark nearly always catches up within this, which saves a retry.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Target {
    Earliest,
    Latest,
    LargestTimestamp,
    Time(Timestamp),
    /// An offset in tiered storage, of which there is none.
    Tiered,
}

impl Target {
    fn from_wire(timestamp: i64, version: i16) -> Result<Self, ErrorCode> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(Timestamp(timestamp))),
            (-1, _) => Ok(Self::Latest),
            (-2, _) | (-4, 8..) => Ok(Self::Earliest),
            (-3, 7..) => Ok(Self::LargestTimestamp),
            (-5, 9..) | (-6, 11..) => Ok(Self::Tiered),
            _ => Err(ErrorCode::UnsupportedVersion),
        }
    }
}

pub async fn handle(request: &Request, asked: ListOffsetsRequest) -> ListOffsetsResponse {
    let (shard, version) = (request.shard(), request.version());
    let partitions = || {
        asked
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|partition| (&topic.name, partition)))
    };
    let repeats =
        repeated(partitions().map(|(topic, partition)| (topic, partition.partition_index)));
    let questions = partitions().map(|(topic, partition)| {
        if repeats.contains(&(topic, partition.partition_index)) {
            return Err(ErrorCode::InvalidRequest);
        }
        let target = Target::from_wire(partition.timestamp, version)?;
        shard.address(topic, partition.partition_index, partition.current_leader_epoch, target)
    });
    let deadline = runtime::now() + PATIENCE;
    let read_committed = asked.isolation_level == 1;
    let answer = async move |leader: &Leader, target| {
        look_up(leader, target, read_committed, deadline).await
    };
    let mut answers = shard.ask_leaders(questions.collect(), answer).await;

    let topics = asked.topics.iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut answers);
        let partitions = answers.map(|(partition, answer)| {
            describe(answer, version).with_partition_index(partition.partition_index)
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn look_up(
    leader: &Leader,
    target: Target,
    read_committed: bool,
    deadline: Instant,
) -> Result<Option<Found>, ReplicaError> {
    let log = leader.log();
    let end = || if read_committed { log.stable_offset() } else { leader.high_watermark() };
    let at =
        |offset, leader_epoch| Ok(Some(Found { offset, timestamp: Timestamp::NONE, leader_epoch }));
    if !matches!(target, Target::Earliest) {
        leader.caught_up(Offset(0), deadline).await?;
    }
    let time = match target {
        Target::Earliest => return at(log.start_offset(), log.epoch_at(log.start_offset())),
        Target::Latest => return at(end(), Some(leader.epoch())),
        Target::Tiered => None,
        Target::Time(time) => Some(time),
        Target::LargestTimestamp => {
            // The record that has it may still be on its way to the high watermark.
            let (largest, end) = (log.largest_timestamp(), log.end_offset());
            leader.caught_up(end, deadline).await?;
            largest
        }
    };
    let Some(time) = time else { return Ok(None) };
    let found = log.find_by_time(time).await.inspect_err(|error| leader.read_failed(error))?;
    Ok(found.filter(|found| found.offset < end()))
}

fn describe(
    answer: Result<Option<Found>, ErrorCode>,
    version: i16,
) -> ListOffsetsPartitionResponse {
    let response = ListOffsetsPartitionResponse::default();
    match answer {
        Ok(Some(Found { offset, timestamp, leader_epoch })) => {
            response.with_offset(offset.to_wire()).with_timestamp(timestamp.0).with_leader_epoch(
                leader_epoch.filter(|_| version >= 4).map_or(-1, LeaderEpoch::to_wire),
            )
        }
        Ok(None) => response,
        // Older clients do not know this code, and would not try again.
        Err(ErrorCode::OffsetNotAvailable) if version < 5 => {
            response.with_error_code(ErrorCode::LeaderNotAvailable.code())
        }
        Err(error) => response.with_error_code(error.code()),
    }
}
