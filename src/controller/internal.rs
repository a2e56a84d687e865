//! The topics in which coordinators keep their state: making them, and giving them their replicas.

use std::cell::RefCell;
use std::time::Duration;

use super::{Command, Handle, Image, Metadata, NewTopic, Placement, Refusal};
use crate::config::{CleanupPolicy, Durability, NodeConfig, Overrides, TopicConfig};
use crate::replication::PartitionState;
use crate::runtime::{self, Notify, timeout_at};
use crate::storage::{Id, PartitionKey, TopicId, TopicName};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// An internal topic has these as its own, whatever the nodes' defaults may become.
const FIXED_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("ack.durability", "disk")];

/// Nodes that start together are then all there.
const GROW_AFTER: Duration = Duration::from_secs(1);

pub fn is_internal(topic: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic)
}

impl NewTopic {
    /// `name` is that of an internal topic.
    pub fn internal(name: &str, config: &NodeConfig, metadata: &Metadata) -> Self {
        let (partitions, replicas, segment_bytes, min_in_sync) = match name {
            OFFSETS_TOPIC => (
                config.offsets_partitions,
                config.offsets_replicas,
                config.offsets_segment_bytes,
                None,
            ),
            _ => (
                config.transactions_partitions,
                config.transactions_replicas,
                config.transactions_segment_bytes,
                config.transactions_min_in_sync,
            ),
        };
        let absent_voters =
            metadata.voters.iter().filter(|it| !metadata.image.brokers.contains_key(*it));
        let nodes = metadata.image.brokers.len() + absent_voters.count();
        let replicas = Some(usize::from(replicas).min(nodes) as u16);
        let mut overrides = Overrides::from([
            ("segment.bytes".into(), segment_bytes.to_string()),
            ("compression.type".into(), "producer".into()),
        ]);
        overrides
            .extend(min_in_sync.map(|count| ("min.insync.replicas".into(), count.to_string())));
        Self {
            id: TopicId(Id::random()),
            name: TopicName::new(name).expect("it is a valid name"),
            placement: Placement::Spread { partitions, replicas },
            overrides,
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

/// Gives their partitions more replicas as nodes join.
pub(super) struct Growth {
    /// How many each topic should have.
    replicas: [(&'static str, u16); 2],
    /// The latest image, if we are the controller and have not looked at it yet.
    unseen: RefCell<Option<Image>>,
    changed: Notify,
}

impl Growth {
    pub fn new(config: &NodeConfig) -> Self {
        Self {
            replicas: [
                (OFFSETS_TOPIC, config.offsets_replicas),
                (TRANSACTIONS_TOPIC, config.transactions_replicas),
            ],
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
            let commands: Vec<_> = self
                .wanting(&image)
                .map(|(key, state, wanted)| grow(&image, key, state, wanted))
                .collect();
            if !commands.is_empty() {
                tracing::info!(
                    "giving {} partitions of internal topics more replicas",
                    commands.len()
                );
                timeout_at(runtime::now() + GROW_AFTER, controller.submit(commands)).await;
            }
        }
    }

    fn wanting<'a>(
        &self,
        image: &'a Image,
    ) -> impl Iterator<Item = (PartitionKey, &'a PartitionState, usize)> {
        let topics = self
            .replicas
            .into_iter()
            .filter_map(|(name, wanted)| Some((image.topic_named(name)?, wanted)));
        let partitions = topics.flat_map(|(topic, wanted)| {
            (0..).zip(&topic.partitions).map(move |(index, state)| {
                (PartitionKey { topic: topic.id, index }, state, wanted.into())
            })
        });
        partitions.filter(|&(_, state, wanted)| {
            let is_spare = |node| image.is_available(node) && !state.replicas.contains(&node);
            state.replicas.len() < wanted
                && state.moving.is_none()
                && image.brokers.keys().copied().any(is_spare)
        })
    }
}

/// Partitions take turns, both for the new replicas and for the preferred leader.
fn grow(image: &Image, partition: PartitionKey, state: &PartitionState, wanted: usize) -> Command {
    let spare = image
        .brokers
        .keys()
        .copied()
        .filter(|&it| image.is_available(it) && !state.replicas.contains(&it));
    let (mut spare, turn): (Vec<_>, _) = (spare.collect(), partition.index as usize);
    let first = turn % spare.len();
    spare.rotate_left(first);
    let mut target: Vec<_> = state.replicas.iter().copied().chain(spare).take(wanted).collect();
    target.sort_unstable();
    let preferred = turn % target.len();
    target.rotate_left(preferred);
    Command::Reassign { partition, target: Some(target.into()), may_change_count: true }
}
