//! Finds which broker leads each partition of a topic, and where its log starts and ends.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    BrokerId, ListOffsetsRequest, MetadataRequest, MetadataResponse, TopicName,
};
use uuid::Uuid;

use super::{Address, Client, Connection, Error, Refusal};
use crate::record::Offset;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The timestamps by which ListOffsets asks for the two ends of a log.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const NOT_A_REPLICA: BrokerId = BrokerId(-1);

/// A topic at a moment when every partition's leader answered for it.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    /// Nil on brokers that have no topic ids.
    pub id: Uuid,
    pub leaders: Vec<Leader>,
}

/// A broker and the partitions that it leads, of which there is at least one.
#[derive(Clone, Debug)]
pub struct Leader {
    pub address: Address,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    pub log_start: Offset,
    pub high_watermark: Offset,
}

impl Topic {
    pub fn partition_count(&self) -> usize {
        self.leaders.iter().map(|leader| leader.partitions.len()).sum()
    }
}

impl Client {
    pub async fn has_topic(&self, name: &str) -> Result<bool, Error> {
        let metadata = self.metadata(&[topic_name(name)]).await?;
        let unknown = ResponseError::UnknownTopicOrPartition.code();
        Ok(metadata.topics.iter().any(|topic| topic.error_code != unknown))
    }

    /// Asks until every partition has a leader that answers for it. Writes nothing.
    pub async fn wait_for_topic(&self, name: &str) -> Result<Topic, Error> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match self.describe_topic(topic_name(name)).await {
                Err(Error::Refused(refusal))
                    if refusal.is_retriable() && started.elapsed() < self.timeout => {}
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Connects to the broker that takes changes to the cluster's metadata.
    pub async fn connect_to_controller(&self) -> Result<Connection, Error> {
        let metadata = self.metadata(&[]).await?;
        match address_of(metadata.controller_id, &metadata) {
            Some(controller) => self.connect(&controller).await,
            None => self.connect_to_any().await,
        }
    }

    async fn metadata(&self, topics: &[TopicName]) -> Result<MetadataResponse, Error> {
        let ask = |name: &TopicName| MetadataRequestTopic::default().with_name(Some(name.clone()));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(ask).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.connect_to_any().await?.call(&request).await?;
        Refusal::check("read the cluster's metadata", response.error_code, None)?;
        Ok(response)
    }

    async fn describe_topic(&self, name: TopicName) -> Result<Topic, Error> {
        let metadata = self.metadata(std::slice::from_ref(&name)).await?;
        let (id, placement) = placement(&name, &metadata)?;
        let mut leaders = Vec::new();
        for (address, indexes) in placement {
            let partitions =
                describe_partitions(self.connect(&address).await?, &name, &indexes).await?;
            leaders.push(Leader { address, partitions });
        }
        Ok(Topic { name, id, leaders })
    }
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

/// A topic's id, and the indexes of its partitions under each leader.
fn placement(
    name: &str,
    metadata: &MetadataResponse,
) -> Result<(Uuid, BTreeMap<Address, Vec<i32>>), Refusal> {
    let action = format_args!("find the leaders of {name}");
    let no_leader = || Refusal::new(action, ResponseError::LeaderNotAvailable, None);
    let topic = metadata.topics.first().ok_or_else(no_leader)?;
    Refusal::check(action, topic.error_code, None)?;

    let mut placement = BTreeMap::<_, Vec<_>>::new();
    for partition in &topic.partitions {
        let leader = address_of(partition.leader_id, metadata).ok_or_else(no_leader)?;
        placement.entry(leader).or_default().push(partition.partition_index);
    }
    placement.values_mut().for_each(|indexes| indexes.sort_unstable());
    if placement.is_empty() { Err(no_leader()) } else { Ok((topic.topic_id, placement)) }
}

fn address_of(id: BrokerId, metadata: &MetadataResponse) -> Option<Address> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == id)?;
    Some(Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? })
}

async fn describe_partitions(
    mut leader: Connection,
    name: &TopicName,
    indexes: &[i32],
) -> Result<Vec<Partition>, Error> {
    let starts = list_offsets(&mut leader, name, indexes, EARLIEST).await?;
    let ends = list_offsets(&mut leader, name, indexes, LATEST).await?;
    let partitions = indexes.iter().zip(starts).zip(ends);
    Ok(partitions
        .map(|((&index, log_start), high_watermark)| Partition { index, log_start, high_watermark })
        .collect())
}

/// One offset for each of `indexes`, in their order.
async fn list_offsets(
    leader: &mut Connection,
    name: &TopicName,
    indexes: &[i32],
    timestamp: i64,
) -> Result<Vec<Offset>, Error> {
    let ask = |&index| {
        ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
    };
    let topic = ListOffsetsTopic::default()
        .with_name(name.clone())
        .with_partitions(indexes.iter().map(ask).collect());
    let request =
        ListOffsetsRequest::default().with_replica_id(NOT_A_REPLICA).with_topics(vec![topic]);
    let response = leader.call(&request).await?;

    let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
    let answers: BTreeMap<_, _> = answers.map(|answer| (answer.partition_index, answer)).collect();
    let offset = |index| {
        let action = format_args!("list the offsets of {}-{index}", name.as_str());
        let missing = || Refusal::new(action, ResponseError::OffsetNotAvailable, None);
        let answer = answers.get(index).ok_or_else(missing)?;
        Refusal::check(action, answer.error_code, None)?;
        Ok(Offset(answer.offset.try_into().map_err(|_| missing())?))
    };
    indexes.iter().map(offset).collect()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::{
        MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
    };

    use super::*;

    /// Brokers 1 and 2, on ports 1 and 2, and a topic whose partitions have these leaders.
    fn cluster(leaders: &[i32]) -> MetadataResponse {
        let broker =
            |id| MetadataResponseBroker::default().with_node_id(BrokerId(id)).with_port(id);
        let partitions = (0..).zip(leaders).map(|(index, &id)| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(id))
        });
        MetadataResponse::default().with_brokers(vec![broker(1), broker(2)]).with_topics(vec![
            MetadataResponseTopic::default().with_partitions(partitions.collect()),
        ])
    }

    #[test]
    fn partitions_are_grouped_under_their_leaders() {
        let (_, placement) = placement("orders", &cluster(&[2, 1, 2])).unwrap();
        let by_port: Vec<_> = placement.into_iter().map(|(at, led)| (at.port, led)).collect();
        assert_eq!(by_port, [(1, vec![1]), (2, vec![0, 2])]);
    }

    #[test]
    fn a_partition_without_a_leader_is_worth_asking_about_again() {
        assert!(placement("orders", &cluster(&[1, -1])).unwrap_err().is_retriable());
    }
}
