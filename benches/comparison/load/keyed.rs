//! A partition for compaction to work on.

use std::time::SystemTime;

use anyhow::Result;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, ProduceRequest};
use ringwater::client::{Client, Topic};
use ringwater::record::{BatchBuilder, Timestamp};

use super::check;

pub const SETTINGS: [(&str, &str); 2] = [("segment.bytes", "134217728"), ("segment.ms", "1800000")];

/// A record that is this much later starts a segment.
const MUCH_LATER_MS: i64 = 2_700_000;

/// With 16 bytes of key and 100 of value, they make about the 16 KB of the Java client's batches.
const RECORDS_PER_BATCH: usize = 128;

/// Returns the size of the closed segments.
pub async fn fill(client: &Client, topic: &Topic, keys: u64, size_bytes: usize) -> Result<usize> {
    let (mut broker, mut random) = (client.connect_to_any().await?, fastrand::Rng::with_seed(1));
    let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64);
    let value: Vec<_> = (0..100).map(|_| random.u8(b'A'..=b'Z')).collect();
    let mut write = async |time, acks| {
        let mut builder = BatchBuilder::default();
        for _ in 0..RECORDS_PER_BATCH {
            builder.push(
                time,
                Some(format!("{:016}", random.u64(..keys)).as_bytes()),
                Some(&value),
                &[],
            );
        }
        let batch = builder.build().into_bytes();
        let partition = PartitionProduceData::default().with_records(Some(batch.clone()));
        let data =
            TopicProduceData::default().with_name(topic.name.clone()).with_topic_id(topic.id);
        let request = ProduceRequest::default()
            .with_acks(acks)
            .with_timeout_ms(client.broker_timeout_ms())
            .with_topic_data(vec![data.with_partition_data(vec![partition])]);
        check(broker.call(&request).await?.responses[0].partition_responses[0].error_code)
            .map(|()| batch.len())
    };
    let mut written_bytes = 0;
    while written_bytes < size_bytes {
        written_bytes += write(now, 1).await?;
    }
    write(Timestamp(now.0 + MUCH_LATER_MS), -1).await?;
    Ok(written_bytes)
}

pub async fn compact(client: &Client, topic: String) -> Result<()> {
    const TOPIC: i8 = 2;
    let policy = AlterableConfig::default()
        .with_name("cleanup.policy".into())
        .with_value(Some("compact".into()));
    let resource =
        AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(topic.into());
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(vec![policy])]);
    check(client.connect_to_any().await?.call(&request).await?.responses[0].error_code)
}
