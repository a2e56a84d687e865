//! One shard's view of the topics: where each partition lives, and those that live here.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ShardId;
use super::placement::{Owners, Placed};
use crate::config::TopicConfig;

use crate::metrics::Traffic;
use crate::protocol::{ErrorCode, TopicKey};
use crate::replication::Partition;
use crate::storage::{Id, Log, PartitionId, TopicId, TopicName};

/// A partition, as one shard names it to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PartitionKey {
    pub topic: TopicId,
    pub index: u32,
}

pub struct Route {
    id: TopicId,
    pub name: TopicName,
    pub config: Arc<TopicConfig>,
    owners: Owners,
    /// Set for the partitions that this shard owns, unless they could not be opened.
    pub local: Box<[OnceCell<Rc<Partition>>]>,
    /// What this shard has appended and read.
    traffic: Cell<Traffic>,
}

impl Route {
    pub fn owner(&self, index: i32) -> Result<(ShardId, PartitionKey), ErrorCode> {
        let index = u32::try_from(index).ok().filter(|&index| (index as usize) < self.owners.len());
        let index = index.ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let owner = self.owners[index as usize].ok_or(ErrorCode::NotLeaderOrFollower)?;
        Ok((owner, PartitionKey { topic: self.id, index }))
    }

    pub fn partition_id(&self, index: u32) -> PartitionId {
        PartitionId { topic_id: self.id, topic: self.name.clone(), index }
    }

    pub fn open(&self, log: Rc<Log>) {
        self.local[log.id().index as usize].get_or_init(|| Partition::new(log));
    }

    pub fn owned_by(&self, shard: ShardId) -> impl Iterator<Item = u32> {
        (0..)
            .zip(self.owners.iter())
            .filter(move |(_, owner)| **owner == Some(shard))
            .map(|(index, _)| index)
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
    pub fn add(&mut self, Placed { topic, config, owners, .. }: &Placed) -> Rc<Route> {
        let local = owners.iter().map(|_| OnceCell::new()).collect();
        let route = Rc::new(Route {
            id: topic.id,
            name: topic.name.clone(),
            config: config.clone(),
            owners: owners.clone(),
            local,
            traffic: Cell::default(),
        });
        self.by_id.insert(topic.id, route.clone());
        self.by_name.insert(topic.name.clone(), route.clone());
        route
    }

    pub fn remove(&mut self, id: TopicId) -> Rc<Route> {
        let route = self.by_id.remove(&id).expect("every shard is told of every topic");
        self.by_name.remove(&route.name);
        route
    }

    pub fn with_id(&self, id: TopicId) -> Rc<Route> {
        self.by_id.get(&id).expect("every shard is told of every topic").clone()
    }

    pub fn routes(&self) -> impl Iterator<Item = &Rc<Route>> {
        self.by_id.values()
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

    /// A partition that this shard leads. Its topic may have been deleted since the sender looked.
    pub fn local(&self, key: PartitionKey) -> Result<(&Route, Rc<Partition>), ErrorCode> {
        let route = self.by_id.get(&key.topic).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let partition =
            route.local[key.index as usize].get().ok_or(ErrorCode::KafkaStorageError)?;
        if partition.is_leader() {
            Ok((route, partition.clone()))
        } else {
            Err(ErrorCode::NotLeaderOrFollower)
        }
    }
}
