//! The topics in which coordinators keep their state: making them, and giving them their replicas.

use std::cell::RefCell;
use std::time::Duration;

use super::{Command, Handle, Image, Metadata, NewTopic, Placement, Refusal};
use crate::config::{CleanupPolicy, Durability, NodeConfig, Overrides, TopicConfig};
use crate::replication::PartitionState;
use crate::runtime::{self, Notify, timeout_at};
use crate::storage::{Id, PartitionKey, TopicId, TopicName};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// An internal topic has these as its own, whatever the nodes' defaults may become.
const FIXED_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("ack.durability", "disk")];

/// Nodes that start together are then all there.
const GROW_AFTER: Duration = Duration::from_secs(1);

pub fn is_internal(topic: &str) -> bool {
    [OFFSETS_TOPIC, "__transaction_state"].contains(&topic)
}

impl NewTopic {
    pub fn for_offsets(config: &NodeConfig, metadata: &Metadata) -> Self {
        let absent_voters =
            metadata.voters.iter().filter(|it| !metadata.image.brokers.contains_key(*it));
        let nodes = metadata.image.brokers.len() + absent_voters.count();
        let replicas = usize::from(config.offsets_replicas).min(nodes) as u16;
        let segment_bytes = config.offsets_segment_bytes.to_string();
        let settings = [("segment.bytes", &*segment_bytes), ("compression.type", "producer")];
        Self {
            id: TopicId(Id::random()),
            name: TopicName::new(OFFSETS_TOPIC).expect("it is a valid name"),
            placement: Placement::Spread {
                partitions: config.offsets_partitions,
                replicas: Some(replicas),
            },
            overrides: settings.map(|(name, value)| (name.into(), value.into())).into(),
            validate_only: false,
            voters: metadata.voters.clone(),
        }
    }
}

/// Adds the settings without which a coordinator would lose state, and refuses others in their place.
pub(super) fn with_fixed_settings(
    topic: &str,
    mut overrides: Overrides,
) -> Result<Overrides, Refusal> {
    if !is_internal(topic) {
        return Ok(overrides);
    }
    for (name, value) in FIXED_SETTINGS {
        overrides.entry(name.into()).or_insert(value.into());
    }
    let config = TopicConfig::resolve(&Overrides::new(), &overrides)?;
    let deletes = config.cleanup_policy.contains(&CleanupPolicy::Delete);
    match config.is_compacted() && !deletes && config.durability == Durability::Disk {
        true => Ok(overrides),
        false => Err(Refusal::Config(format!(
            "{topic} must keep cleanup.policy=compact and ack.durability=disk"
        ))),
    }
}

/// Gives the offsets' partitions more replicas as nodes join.
pub(super) struct Growth {
    replicas: usize,
    /// The latest image, if we are the controller and have not looked at it yet.
    unseen: RefCell<Option<Image>>,
    changed: Notify,
}

impl Growth {
    pub fn new(config: &NodeConfig) -> Self {
        Self {
            replicas: config.offsets_replicas.into(),
            unseen: RefCell::default(),
            changed: Notify::default(),
        }
    }

    /// `None` unless we are the controller.
    pub fn note(&self, image: Option<&Image>) {
        self.unseen.replace(image.filter(|image| self.wanting(image).next().is_some()).cloned());
        self.changed.notify();
    }

    pub async fn keep_growing(&self, controller: &Handle) {
        loop {
            self.changed.wait_until(|| self.unseen.borrow().is_some()).await;
            runtime::sleep(GROW_AFTER).await;
            // It stays unseen until a later image shows that the moves have begun.
            let image = self.unseen.borrow().clone().unwrap_or_default();
            let commands: Vec<_> =
                self.wanting(&image).map(|(key, state)| self.grow(&image, key, state)).collect();
            if !commands.is_empty() {
                tracing::info!(
                    "giving {} partitions of {OFFSETS_TOPIC} more replicas",
                    commands.len()
                );
                timeout_at(runtime::now() + GROW_AFTER, controller.submit(commands)).await;
            }
        }
    }

    fn wanting<'a>(
        &self,
        image: &'a Image,
    ) -> impl Iterator<Item = (PartitionKey, &'a PartitionState)> {
        let partitions = image.topic_named(OFFSETS_TOPIC).into_iter().flat_map(|topic| {
            (0..).map(|index| PartitionKey { topic: topic.id, index }).zip(&topic.partitions)
        });
        partitions.filter(|(_, state)| {
            let is_spare = |node| image.is_available(node) && !state.replicas.contains(&node);
            state.replicas.len() < self.replicas
                && state.moving.is_none()
                && image.brokers.keys().copied().any(is_spare)
        })
    }

    /// Partitions take turns, both for the new replicas and for the preferred leader.
    fn grow(&self, image: &Image, partition: PartitionKey, state: &PartitionState) -> Command {
        let spare = image
            .brokers
            .keys()
            .copied()
            .filter(|&it| image.is_available(it) && !state.replicas.contains(&it));
        let (mut spare, turn): (Vec<_>, _) = (spare.collect(), partition.index as usize);
        let first = turn % spare.len();
        spare.rotate_left(first);
        let mut target: Vec<_> =
            state.replicas.iter().copied().chain(spare).take(self.replicas).collect();
        target.sort_unstable();
        let preferred = turn % target.len();
        target.rotate_left(preferred);
        Command::Reassign { partition, target: Some(target.into()), may_change_count: true }
    }
}
