//! Which shard owns which of this node's replicas. The table is local to the node and is never
//! stored, so the number of shards may change at any restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::ShardId;
use crate::config::{NodeConfig, Overrides, TopicConfig};
use crate::controller::{Image, Metadata, Topic};
use crate::runtime::oneshot;
use crate::storage::{TopicId, TopicName};
use crate::zab::NodeId;

/// Ready once all the directories that were to go from under some topic name are gone.
pub(super) type NameIsFree = Shared<BoxFuture<'static, ()>>;

/// A shard holds it until it has deleted its part.
pub(super) type Deletion = Arc<oneshot::Sender<()>>;

/// By partition. `None` for one that has no replica on this node.
pub(super) type Owners = Arc<[Option<ShardId>]>;

/// What every shard is told when the metadata changes. Deletions come first.
#[derive(Clone)]
pub struct Update {
    pub(super) metadata: Arc<Metadata>,
    /// The node's settings as they are now. The pointer changes only when they do.
    pub config: Arc<NodeConfig>,
    pub(super) deleted: Vec<(TopicId, Deletion)>,
    /// The topics that are new, or have changed.
    pub(super) placed: Arc<[Placed]>,
}

pub(super) struct Placed {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    pub owners: Owners,
    /// The partitions whose state or settings are new.
    pub changed: Vec<u32>,
    /// For replicas that have come, and for those that have gone.
    pub name_is_free: Option<NameIsFree>,
    pub deletion: Option<Deletion>,
}

pub struct Placer {
    node: NodeId,
    started_with: NodeConfig,
    /// As of the last update, and what they made of the node's settings.
    node_overrides: OrdMap<Option<NodeId>, Overrides>,
    config: Arc<NodeConfig>,
    /// How many replicas each shard owns.
    loads: Vec<usize>,
    /// As of the last update. It shares its structure with the next, so they are quick to compare.
    topics: OrdMap<TopicId, Arc<Topic>>,
    known: BTreeMap<TopicId, (Owners, Arc<TopicConfig>)>,
    deletions: BTreeMap<TopicName, NameIsFree>,
}

impl Placer {
    pub fn new(config: &NodeConfig, shard_count: usize) -> Self {
        Self {
            node: NodeId(config.node_id),
            started_with: config.clone(),
            node_overrides: OrdMap::new(),
            config: config.clone().into(),
            loads: vec![0; shard_count],
            topics: OrdMap::new(),
            known: BTreeMap::new(),
            deletions: BTreeMap::new(),
        }
    }

    pub fn update(&mut self, metadata: Arc<Metadata>) -> Update {
        self.deletions.retain(|_, deletion| deletion.clone().now_or_never().is_none());
        let earlier = std::mem::replace(&mut self.topics, metadata.image.topics.clone());
        let (mut deleted, mut changed) = (Vec::new(), Vec::new());
        for difference in earlier.diff(&metadata.image.topics) {
            match difference {
                DiffItem::Remove(&id, topic) => deleted.push((id, self.remove(topic))),
                DiffItem::Add(_, topic) => changed.push((None, topic)),
                DiffItem::Update { old: (_, old), new: (_, new) } => {
                    changed.push((Some(&**old), new))
                }
            }
        }
        if self.reconfigure(&metadata.image) {
            changed = metadata.image.topics.values().map(|topic| (None, topic)).collect();
        }
        let placed =
            changed.into_iter().map(|(earlier, topic)| self.place(earlier, topic)).collect();
        Update { metadata, config: self.config.clone(), deleted, placed }
    }

    /// Returns whether the defaults for topics have changed.
    fn reconfigure(&mut self, image: &Image) -> bool {
        if self.node_overrides == image.node_overrides {
            return false;
        }
        self.node_overrides = image.node_overrides.clone();
        let config = image.running_config(self.started_with.clone());
        let has_new_defaults = config.topic_defaults != self.config.topic_defaults;
        if config != *self.config {
            self.config = config.into();
        }
        has_new_defaults
    }

    fn place(&mut self, earlier: Option<&Topic>, topic: &Arc<Topic>) -> Placed {
        let (owners, config) = self.known.remove(&topic.id).unzip();
        let same_settings = earlier.filter(|earlier| earlier.overrides == topic.overrides);
        let config = same_settings.and(config).unwrap_or_else(|| {
            let config = TopicConfig::resolve(&self.config.topic_defaults, &topic.overrides);
            config.expect("settings are checked before they are stored").into()
        });
        let mut before = same_settings.into_iter().flat_map(|earlier| &earlier.partitions);
        let changed =
            (0..).zip(&topic.partitions).filter(|(_, state)| before.next() != Some(state));
        let changed: Vec<_> = changed.map(|(index, _)| index).collect();

        let mut owners = owners.unwrap_or_default().to_vec();
        owners.resize(topic.partitions.len(), None);
        let name_is_free = self.deletions.get(&topic.name).cloned();
        let deletion =
            self.deal(topic, &changed, &mut owners).then(|| self.start_deletion(&topic.name));
        let owners = Owners::from(owners);
        self.known.insert(topic.id, (owners.clone(), config.clone()));
        Placed { topic: topic.clone(), config, owners, changed, name_is_free, deletion }
    }

    /// Deals the replicas that have come round the shards, starting with those that own the fewest.
    /// Leading costs more than following, so those of each preferred leader are dealt together.
    /// Returns whether any replica has gone.
    fn deal(&mut self, topic: &Topic, changed: &[u32], owners: &mut [Option<ShardId>]) -> bool {
        let (mut come, mut has_any_gone) = (Vec::new(), false);
        for index in changed.iter().map(|&index| index as usize) {
            let replicas = &topic.partitions[index].replicas;
            if let Some(owner) = owners[index].take_if(|_| !replicas.contains(&self.node)) {
                self.loads[owner.index()] -= 1;
                has_any_gone = true;
            } else if owners[index].is_none() && replicas.contains(&self.node) {
                come.push((replicas[0], index));
            }
        }
        come.sort_unstable();
        let mut shards: Vec<_> = (0..self.loads.len()).collect();
        shards.sort_by_key(|&shard| self.loads[shard]);
        for ((_, index), shard) in come.into_iter().zip(shards.into_iter().cycle()) {
            owners[index] = Some(ShardId::new(shard));
            self.loads[shard] += 1;
        }
        has_any_gone
    }

    fn remove(&mut self, topic: &Topic) -> Deletion {
        let (owners, _) = self.known.remove(&topic.id).expect("every topic has been placed");
        owners.iter().flatten().for_each(|owner| self.loads[owner.index()] -= 1);
        self.start_deletion(&topic.name)
    }

    fn start_deletion(&mut self, name: &TopicName) -> Deletion {
        let (token, all_tokens_dropped) = oneshot::channel();
        let earlier = self.deletions.remove(name);
        let deletion = async move {
            let _ = all_tokens_dropped.await;
            if let Some(earlier) = earlier {
                earlier.await;
            }
        };
        self.deletions.insert(name.clone(), deletion.boxed().shared());
        token.into()
    }
}
