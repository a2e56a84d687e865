//! Which shard owns which of this node's partitions. The table is local to the node and is never
//! stored, so the number of shards may change at any restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::ShardId;
use crate::config::{Overrides, TopicConfig};
use crate::controller::{Metadata, PartitionState, Topic};
use crate::runtime::oneshot;
use crate::storage::{TopicId, TopicName};
use crate::zab::NodeId;

/// Ready once the directories of all earlier topics of some name are gone.
pub(super) type NameIsFree = Shared<BoxFuture<'static, ()>>;

/// By partition. `None` for one that has no replica on this node.
pub(super) type Owners = Arc<[Option<ShardId>]>;

/// What every shard is told when the metadata changes. Deletions come first.
#[derive(Clone)]
pub struct Update {
    pub(super) metadata: Arc<Metadata>,
    /// Each with a token that a shard holds until it has deleted its part.
    pub(super) deleted: Vec<(TopicId, Arc<oneshot::Sender<()>>)>,
    pub(super) created: Vec<Placed>,
    /// Topics whose leaders may have changed.
    pub(super) changed: Vec<Arc<Topic>>,
}

#[derive(Clone)]
pub(super) struct Placed {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    pub owners: Owners,
    pub name_is_free: Option<NameIsFree>,
}

pub struct Placer {
    node: NodeId,
    topic_defaults: Overrides,
    /// How many partitions each shard owns.
    loads: Vec<usize>,
    /// As of the last update. It shares its structure with the next, so they are quick to compare.
    topics: OrdMap<TopicId, Arc<Topic>>,
    owners: BTreeMap<TopicId, Owners>,
    deletions: BTreeMap<TopicName, NameIsFree>,
}

impl Placer {
    pub fn new(node: NodeId, shard_count: usize, topic_defaults: Overrides) -> Self {
        Self {
            node,
            topic_defaults,
            loads: vec![0; shard_count],
            topics: OrdMap::new(),
            owners: BTreeMap::new(),
            deletions: BTreeMap::new(),
        }
    }

    pub fn update(&mut self, metadata: Arc<Metadata>) -> Update {
        self.deletions.retain(|_, deletion| deletion.clone().now_or_never().is_none());
        let earlier = std::mem::replace(&mut self.topics, metadata.image.topics.clone());
        let (mut deleted, mut added, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for difference in earlier.diff(&metadata.image.topics) {
            match difference {
                DiffItem::Remove(&id, topic) => deleted.push((id, self.remove(topic))),
                DiffItem::Add(_, topic) => added.push(topic),
                DiffItem::Update { new: (_, topic), .. } => changed.push(topic.clone()),
            }
        }
        let created = added.into_iter().map(|topic| self.place(topic)).collect();
        Update { metadata, deleted, created, changed }
    }

    /// Deals our share of a topic round the shards, starting with those that own the fewest.
    fn place(&mut self, topic: &Arc<Topic>) -> Placed {
        let mut shards: Vec<_> = (0..self.loads.len()).collect();
        shards.sort_by_key(|&shard| self.loads[shard]);
        let mut turns = shards.into_iter().cycle().map(ShardId::new);
        let owner =
            |state: &PartitionState| state.replicas.contains(&self.node).then(|| turns.next())?;
        let owners: Owners = topic.partitions.iter().map(owner).collect();
        owners.iter().flatten().for_each(|owner| self.loads[owner.index()] += 1);
        self.owners.insert(topic.id, owners.clone());

        let config = TopicConfig::resolve(&self.topic_defaults, &topic.overrides);
        let config = config.expect("settings are checked before they are stored").into();
        let name_is_free = self.deletions.get(&topic.name).cloned();
        Placed { topic: topic.clone(), config, owners, name_is_free }
    }

    fn remove(&mut self, topic: &Topic) -> Arc<oneshot::Sender<()>> {
        let owners = self.owners.remove(&topic.id).expect("every topic has been placed");
        owners.iter().flatten().for_each(|owner| self.loads[owner.index()] -= 1);
        let (token, all_tokens_dropped) = oneshot::channel();
        let earlier = self.deletions.remove(&topic.name);
        let deletion = async move {
            let _ = all_tokens_dropped.await;
            if let Some(earlier) = earlier {
                earlier.await;
            }
        };
        self.deletions.insert(topic.name.clone(), deletion.boxed().shared());
        token.into()
    }
}
