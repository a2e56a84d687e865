//! DescribeLogDirs: the size of each of this node's replicas, in its one directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::{text, topic_name};
use crate::broker::ShardId;
use crate::broker::request::Request;
use crate::protocol::ErrorCode;
use crate::runtime::{FileError, unblock};
use crate::storage::PartitionId;

pub async fn handle(request: &Request, asked: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let shard = request.shard();
    let everyone = (0..shard.post.shard_count()).map(|index| (ShardId::new(index), ()));
    let sizes = shard.scatter(everyone.collect(), |owner, _| {
        let topics = owner.topics.borrow();
        let logs = topics.partitions().map(|partition| partition.log());
        let sizes: Vec<_> = logs.map(|log| (log.id().clone(), log.size_bytes())).collect();
        async { vec![sizes] }
    });
    let sizes: BTreeMap<_, _> = sizes.await.into_iter().flatten().collect();

    let wanted: Option<BTreeSet<_>> = asked.topics.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|it| it.partitions.iter().map(|&index| (it.topic.as_str(), index)))
            .collect()
    });
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (PartitionId { topic, index, .. }, &size_bytes) in &sizes {
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(&(&**topic, *index as i32))) {
            let partition = DescribeLogDirsPartition::default().with_partition_index(*index as i32);
            topics.entry(topic).or_default().push(partition.with_partition_size(size_bytes as i64));
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    });
    let directory = std::path::absolute(&shard.config.data_dir).unwrap_or_default();
    let result = DescribeLogDirsResult::default().with_log_dir(text(directory.display()));
    let result = match measure(shard.config.data_dir.clone()).await {
        Ok([total, free]) => result.with_total_bytes(total as i64).with_usable_bytes(free as i64),
        Err(_) => result.with_error_code(ErrorCode::KafkaStorageError.code()),
    };
    DescribeLogDirsResponse::default().with_results(vec![result.with_topics(topics.collect())])
}

async fn measure(directory: PathBuf) -> Result<[u64; 2], FileError> {
    unblock(move |disk| Ok([disk.capacity_bytes(&directory)?, disk.free_bytes(&directory)?])).await
}
