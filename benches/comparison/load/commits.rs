//! Clients that commit one offset after another, each for a group of its own.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};
use ringwater::client::{Client, Connection, Topic};

use super::{check, fresh_group};

pub async fn rate(
    client: &Client,
    topic: &Topic,
    clients: usize,
    duration: Duration,
) -> Result<f64> {
    let mut ready = Vec::new();
    for _ in 0..clients {
        let mut broker = client.connect_to_any().await?;
        ready.push((fresh_group(&mut broker).await?, broker));
    }
    let started = Instant::now();
    let start = |(group, broker)| {
        tokio::task::spawn_local(keep_committing(broker, group, topic.clone(), started + duration))
    };
    let counts = try_join_all(ready.into_iter().map(start)).await?;
    Ok(counts.into_iter().sum::<Result<i64>>()? as f64 / started.elapsed().as_secs_f64())
}

async fn keep_committing(
    mut broker: Connection,
    group: GroupId,
    topic: Topic,
    end: Instant,
) -> Result<i64> {
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name)
        .with_topic_id(topic.id)
        .with_partitions(vec![OffsetCommitRequestPartition::default()]);
    let (mut request, mut count) =
        (OffsetCommitRequest::default().with_group_id(group).with_topics(vec![topic]), 0);
    while Instant::now() < end {
        request.topics[0].partitions[0].committed_offset = count;
        check(broker.call(&request).await?.topics[0].partitions[0].error_code)?;
        count += 1;
    }
    Ok(count)
}
