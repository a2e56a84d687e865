//! Looks at where replicas are, and moves them, by Kafka's own requests.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeClusterRequest, ElectLeadersRequest,
    IncrementalAlterConfigsRequest, ListPartitionReassignmentsRequest, MetadataRequest,
};

use super::routing::topic_name;
use super::{Address, Client, Connection, Error, Refusal};
use crate::zab::NodeId;

/// Partitions or topics in one request. With the longest names, that is well under 2 MiB.
const CHUNK: usize = 1000;
const PAUSE: Duration = Duration::from_millis(100);

/// From this version on, DescribeCluster can list fenced brokers.
const LISTS_FENCED: i16 = 2;

/// The numbers of IncrementalAlterConfigs.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// A cluster as one of its nodes sees it, which may be a moment behind.
#[derive(Default)]
pub struct Layout {
    pub nodes: BTreeMap<NodeId, Node>,
    pub partitions: BTreeMap<PartitionName, Seats>,
    /// Those that are being reassigned.
    pub moving: BTreeSet<PartitionName>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub rack: Option<String>,
    pub is_live: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionName {
    pub topic: String,
    pub index: i32,
}

#[derive(Clone, Debug)]
pub struct Seats {
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
}

impl fmt::Display for PartitionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// It keeps to one node for as long as that answers, and then turns to the others that it has
/// heard of. All that it asks is safe to ask twice. Topics that are gone are passed over.
pub struct Reassigner {
    client: Client,
    /// The first is in use.
    brokers: Vec<Address>,
    has_been_answered: bool,
}

impl Reassigner {
    pub fn new(client: Client) -> Self {
        Self { brokers: client.bootstrap.clone(), client, has_been_answered: false }
    }

    pub async fn layout(&mut self) -> Result<Layout, Error> {
        let timeout_ms = self.client.broker_timeout_ms();
        let (layout, addresses) =
            self.ask(async |broker| describe(broker, timeout_ms).await).await?;
        for address in addresses {
            if !self.brokers.contains(&address) {
                self.brokers.push(address);
            }
        }
        Ok(layout)
    }

    /// Starts moving each partition to the given replicas, or with `None` calls its move off.
    pub async fn reassign(
        &mut self,
        targets: &[(&PartitionName, Option<&[NodeId]>)],
    ) -> Result<(), Error> {
        for chunk in targets.chunks(CHUNK) {
            let topics = chunk.chunk_by(|a, b| a.0.topic == b.0.topic).map(|targets| {
                let partitions = targets.iter().map(|(name, nodes)| {
                    let ids = nodes.map(|it| it.iter().map(|id| BrokerId(id.0 as i32)).collect());
                    ReassignablePartition::default()
                        .with_partition_index(name.index)
                        .with_replicas(ids)
                });
                ReassignableTopic::default()
                    .with_name(topic_name(&targets[0].0.topic))
                    .with_partitions(partitions.collect())
            });
            let request = AlterPartitionReassignmentsRequest::default()
                .with_topics(topics.collect())
                .with_timeout_ms(self.client.broker_timeout_ms());
            self.ask(async |broker| {
                let response = broker.call(&request).await?;
                Refusal::check("reassign", response.error_code, response.error_message.as_deref())?;
                for topic in &response.responses {
                    for it in &topic.partitions {
                        let (name, index) = (topic.name.as_str(), it.partition_index);
                        let action = format_args!("reassign {name}-{index}");
                        let checked =
                            Refusal::check(action, it.error_code, it.error_message.as_deref());
                        excuse(checked, &[NoReassignmentInProgress])?;
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Has each partition led by its first replica, if that is in sync.
    pub async fn elect_preferred(&mut self, partitions: &[&PartitionName]) -> Result<(), Error> {
        for chunk in partitions.chunks(CHUNK) {
            let topics = chunk.chunk_by(|a, b| a.topic == b.topic).map(|names| {
                TopicPartitions::default()
                    .with_topic(topic_name(&names[0].topic))
                    .with_partitions(names.iter().map(|name| name.index).collect())
            });
            let request = ElectLeadersRequest::default()
                .with_topic_partitions(Some(topics.collect()))
                .with_timeout_ms(self.client.broker_timeout_ms());
            self.ask(async |broker| {
                let response = broker.call(&request).await?;
                Refusal::check("elect leaders", response.error_code, None)?;
                for topic in &response.replica_election_results {
                    for it in &topic.partition_result {
                        let (name, index) = (topic.topic.as_str(), it.partition_id);
                        let action = format_args!("elect the leader of {name}-{index}");
                        let checked =
                            Refusal::check(action, it.error_code, it.error_message.as_deref());
                        excuse(checked, &[ElectionNotNeeded, PreferredLeaderNotAvailable])?;
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Limits how fast each of `nodes` sends and copies `topics`, or with `None` lifts the limit.
    pub async fn throttle(
        &mut self,
        nodes: impl Iterator<Item = NodeId>,
        topics: BTreeSet<&str>,
        bytes_per_second: Option<u64>,
    ) -> Result<(), Error> {
        let resource = |kind, name: String, setting, value: Option<String>| {
            let configs = ["leader", "follower"].map(|side| {
                AlterableConfig::default()
                    .with_name(format!("{side}.replication.throttled.{setting}").into())
                    .with_config_operation(if value.is_some() { SET } else { DELETE })
                    .with_value(value.clone().map(Into::into))
            });
            AlterConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name.into())
                .with_configs(configs.into())
        };
        let rate = bytes_per_second.map(|rate| rate.to_string());
        // A list of replicas has room for only a few thousand.
        let all = bytes_per_second.map(|_| "*".to_owned());
        let nodes = nodes.map(|node| resource(BROKER, node.to_string(), "rate", rate.clone()));
        let topics = topics.iter().map(|&it| resource(TOPIC, it.into(), "replicas", all.clone()));
        for chunk in nodes.chain(topics).collect::<Vec<_>>().chunks(CHUNK) {
            let request = IncrementalAlterConfigsRequest::default().with_resources(chunk.into());
            self.ask(async |broker| {
                for it in broker.call(&request).await?.responses {
                    let kind = if it.resource_type == TOPIC { "topic" } else { "node" };
                    let name = it.resource_name.as_str();
                    let action = format_args!("change the throttle of {kind} {name}");
                    excuse(
                        Refusal::check(action, it.error_code, it.error_message.as_deref()),
                        &[],
                    )?;
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Gives up once every node has failed and the timeout has passed. A cluster that has never
    /// answered is not waited for, since its address is more likely wrong.
    async fn ask<T>(
        &mut self,
        exchange: impl AsyncFn(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (started, mut failures) = (Instant::now(), 0);
        loop {
            let attempt =
                async { exchange(&mut self.client.connect(&self.brokers[0]).await?).await };
            let error = match attempt.await {
                Ok(answer) => {
                    self.has_been_answered = true;
                    return Ok(answer);
                }
                Err(error) => error,
            };
            failures += 1;
            let is_patient = self.has_been_answered && started.elapsed() < self.client.timeout;
            if !may_pass(&error) || failures >= self.brokers.len() && !is_patient {
                return Err(error);
            }
            self.brokers.rotate_left(1);
            tokio::time::sleep(PAUSE).await;
        }
    }
}

fn may_pass(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => refusal.is_retriable(),
        Error::Unreachable { .. } | Error::Disconnected { .. } | Error::TimedOut { .. } => true,
        _ => false,
    }
}

fn excuse(checked: Result<(), Refusal>, harmless: &[ResponseError]) -> Result<(), Refusal> {
    checked.or_else(|refusal| match refusal.code() {
        code if code == UnknownTopicOrPartition || harmless.contains(&code) => Ok(()),
        _ => Err(refusal),
    })
}

/// The layout, and the addresses of the live nodes.
async fn describe(
    broker: &mut Connection,
    timeout_ms: i32,
) -> Result<(Layout, Vec<Address>), Error> {
    let (mut layout, mut addresses) = (Layout::default(), Vec::new());
    let node_id = |id: &BrokerId| u32::try_from(id.0).ok().map(NodeId);

    // First, so that a move which ends meanwhile is not taken for one that was called off.
    let request = ListPartitionReassignmentsRequest::default().with_topics(None);
    let listed = broker.call(&request.with_timeout_ms(timeout_ms)).await?;
    Refusal::check("list reassignments", listed.error_code, listed.error_message.as_deref())?;
    for topic in &listed.topics {
        let name = |index| PartitionName { topic: topic.name.to_string(), index };
        layout.moving.extend(topic.partitions.iter().map(|it| name(it.partition_index)));
    }

    let lists_fenced = broker.version::<DescribeClusterRequest>()? >= LISTS_FENCED;
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(lists_fenced);
    let cluster = broker.call(&request).await?;
    Refusal::check("list the nodes", cluster.error_code, cluster.error_message.as_deref())?;
    for it in cluster.brokers {
        let node = Node { rack: it.rack.map(|rack| rack.to_string()), is_live: !it.is_fenced };
        if let (true, Ok(port)) = (node.is_live, it.port.try_into()) {
            addresses.push(Address { host: it.host.to_string(), port });
        }
        layout.nodes.extend(node_id(&it.broker_id).map(|id| (id, node)));
    }

    let metadata = broker.call(&MetadataRequest::default().with_topics(None)).await?;
    Refusal::check("read the cluster's metadata", metadata.error_code, None)?;
    for topic in metadata.topics {
        let name = topic.name.unwrap_or_default();
        for it in topic.partitions {
            let replicas: Vec<_> = it.replica_nodes.iter().filter_map(node_id).collect();
            replicas.iter().for_each(|&id| _ = layout.nodes.entry(id).or_default());
            layout.partitions.insert(
                PartitionName { topic: name.to_string(), index: it.partition_index },
                Seats { replicas, leader: node_id(&it.leader_id) },
            );
        }
    }
    Ok((layout, addresses))
}
