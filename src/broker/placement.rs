//! Which shard owns which partition. The table is local to the node and is never stored, so the
//! number of shards may change at any restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::ShardId;
use crate::config::{Overrides, TopicConfig};
use crate::controller::{Image, Topic};
use crate::runtime::oneshot;
use crate::storage::{TopicId, TopicName};

/// Ready once the directories of all earlier topics of some name are gone.
pub(super) type NameIsFree = Shared<BoxFuture<'static, ()>>;

/// What every shard is told when the metadata changes. Deletions come first.
#[derive(Clone)]
pub struct Update {
    pub(super) image: Arc<Image>,
    /// Each with a token that a shard holds until it has deleted its part.
    pub(super) deleted: Vec<(TopicId, Arc<oneshot::Sender<()>>)>,
    pub(super) created: Vec<Placed>,
}

#[derive(Clone)]
pub(super) struct Placed {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// By partition.
    pub owners: Arc<[ShardId]>,
    pub name_is_free: Option<NameIsFree>,
}

pub struct Placer {
    topic_defaults: Overrides,
    /// How many partitions each shard owns.
    loads: Vec<usize>,
    topics: BTreeMap<TopicId, (TopicName, Arc<[ShardId]>)>,
    deletions: BTreeMap<TopicName, NameIsFree>,
}

impl Placer {
    pub fn new(shard_count: usize, topic_defaults: Overrides) -> Self {
        Self {
            topic_defaults,
            loads: vec![0; shard_count],
            topics: BTreeMap::new(),
            deletions: BTreeMap::new(),
        }
    }

    pub fn update(
        &mut self,
        image: Arc<Image>,
        changed_topics: impl Iterator<Item = TopicId>,
    ) -> Update {
        self.deletions.retain(|_, deletion| deletion.clone().now_or_never().is_none());
        let (present, absent): (Vec<_>, Vec<_>) =
            changed_topics.partition(|id| image.topics.contains_key(id));
        let deleted = absent.into_iter().filter_map(|id| Some((id, self.remove(id)?))).collect();
        let created = present.iter().map(|id| self.place(&image.topics[id])).collect();
        Update { image, deleted, created }
    }

    /// Deals a topic's partitions round the shards, starting with those that own the fewest.
    fn place(&mut self, topic: &Arc<Topic>) -> Placed {
        let mut shards: Vec<_> = (0..self.loads.len()).collect();
        shards.sort_by_key(|&shard| self.loads[shard]);
        let owners: Arc<[_]> =
            shards.into_iter().cycle().take(topic.partitions.len()).map(ShardId::new).collect();
        owners.iter().for_each(|owner| self.loads[owner.index()] += 1);
        let earlier = self.topics.insert(topic.id, (topic.name.clone(), owners.clone()));
        assert!(earlier.is_none(), "{} changed while the node was serving it", topic.name);

        let config = TopicConfig::resolve(&self.topic_defaults, &topic.overrides);
        let config = config.expect("settings are checked before they are stored").into();
        Placed {
            topic: topic.clone(),
            config,
            owners,
            name_is_free: self.deletions.get(&topic.name).cloned(),
        }
    }

    fn remove(&mut self, id: TopicId) -> Option<Arc<oneshot::Sender<()>>> {
        let (name, owners) = self.topics.remove(&id)?;
        owners.iter().for_each(|owner| self.loads[owner.index()] -= 1);
        let (token, all_tokens_dropped) = oneshot::channel();
        let earlier = self.deletions.remove(&name);
        let deletion = async move {
            let _ = all_tokens_dropped.await;
            if let Some(earlier) = earlier {
                earlier.await;
            }
        };
        self.deletions.insert(name, deletion.boxed().shared());
        Some(token.into())
    }
}
