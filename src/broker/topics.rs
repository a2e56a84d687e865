//! One shard's view of the topics: where each partition lives, and those that live here.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ShardId;
use super::placement::{Owners, Placed};
use crate::config::TopicConfig;
use crate::metrics::Traffic;
use crate::protocol::{ErrorCode, TopicKey};
use crate::replication::Partition;
use crate::storage::{Id, PartitionId, PartitionKey, TopicId, TopicName};

pub struct Route {
    pub id: TopicId,
    pub name: TopicName,
    pub config: RefCell<Arc<TopicConfig>>,
    owners: RefCell<Owners>,
    /// By partition: the replicas that this shard owns.
    pub local: RefCell<Vec<Option<Rc<Partition>>>>,
    /// What this shard has appended and read.
    traffic: Cell<Traffic>,
}

impl Route {
    pub fn owner(&self, index: i32) -> Result<(ShardId, PartitionKey), ErrorCode> {
        let owner =
            usize::try_from(index).ok().and_then(|index| self.owners.borrow().get(index).copied());
        let owner = owner.ok_or(ErrorCode::UnknownTopicOrPartition)?;
        Ok((
            owner.ok_or(ErrorCode::NotLeaderOrFollower)?,
            PartitionKey { topic: self.id, index: index as u32 },
        ))
    }

    pub fn partition_count(&self) -> usize {
        self.owners.borrow().len()
    }

    pub fn partition_id(&self, index: u32) -> PartitionId {
        PartitionId { topic_id: self.id, topic: self.name.clone(), index }
    }

    pub fn count(&self, more: Traffic) {
        let mut traffic = self.traffic.get();
        traffic += more;
        self.traffic.set(traffic);
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic.get()
    }
}

#[derive(Default)]
pub struct Topics {
    by_id: FxHashMap<TopicId, Rc<Route>>,
    by_name: FxHashMap<TopicName, Rc<Route>>,
}

impl Topics {
    /// Adds a topic, or brings it up to date.
    pub fn put(&mut self, Placed { topic, config, owners, .. }: &Placed) -> Rc<Route> {
        let route = self.by_id.entry(topic.id).or_insert_with(|| {
            let route = Rc::new(Route {
                id: topic.id,
                name: topic.name.clone(),
                config: config.clone().into(),
                owners: RefCell::default(),
                local: RefCell::default(),
                traffic: Cell::default(),
            });
            self.by_name.insert(topic.name.clone(), route.clone());
            route
        });
        route.config.replace(config.clone());
        route.owners.replace(owners.clone());
        route.local.borrow_mut().resize(owners.len(), None);
        route.clone()
    }

    pub fn remove(&mut self, id: TopicId) -> Rc<Route> {
        let route = self.by_id.remove(&id).expect("every shard is told of every topic");
        self.by_name.remove(&route.name);
        route
    }

    pub fn routes(&self) -> impl Iterator<Item = &Rc<Route>> {
        self.by_id.values()
    }

    /// The replicas that this shard owns.
    pub fn partitions(&self) -> impl Iterator<Item = Rc<Partition>> {
        self.routes().flat_map(|route| route.local.borrow().clone()).flatten()
    }

    pub fn named(&self, name: &str) -> Result<Rc<Route>, ErrorCode> {
        self.by_name.get(name).cloned().ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    pub fn find(&self, key: &TopicKey) -> Result<Rc<Route>, ErrorCode> {
        match key {
            TopicKey::Name(name) => self.named(str::from_utf8(name).unwrap_or_default()),
            TopicKey::Id(id) => {
                self.by_id.get(&TopicId(Id(*id))).cloned().ok_or(ErrorCode::UnknownTopicId)
            }
        }
    }

    pub fn count(&self, topic: TopicId, more: Traffic) {
        self.by_id.get(&topic).inspect(|route| route.count(more));
    }

    pub fn owner(&self, key: PartitionKey) -> Option<ShardId> {
        *self.by_id.get(&key.topic)?.owners.borrow().get(key.index as usize)?
    }

    /// A replica that this shard owns. It may have gone since the sender looked.
    pub fn local(&self, key: PartitionKey) -> Result<(&Route, Rc<Partition>), ErrorCode> {
        let route = self.by_id.get(&key.topic).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let partition = route.local.borrow()[key.index as usize].clone();
        Ok((route, partition.ok_or(ErrorCode::NotLeaderOrFollower)?))
    }
}
