//! One shard's coordinators, which come and go with the leaderships of their partitions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Coordinator;
use super::stored::Batcher;
use crate::config::NodeConfig;
use crate::controller::Metadata;
use crate::replication::Leader;
use crate::runtime::{self, Task, spawn};

/// What they share.
pub(super) struct Context {
    pub config: Arc<NodeConfig>,
    pub metadata: Arc<Metadata>,
    pub topics_version: u64,
    pub random: fastrand::Rng,
    pub records: Batcher,
}

/// What has happened to the topics, apart from changes of leader and settings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicNews {
    None,
    MorePartitions,
    Deletions,
}

/// By the index of its partition.
type Running = BTreeMap<u32, (Rc<Coordinator>, Task<()>)>;

pub struct Coordinators {
    context: Rc<RefCell<Context>>,
    running: RefCell<Running>,
}

impl Coordinators {
    pub fn new(config: Arc<NodeConfig>, metadata: Arc<Metadata>) -> Self {
        let (random, records) =
            (fastrand::Rng::with_seed(runtime::random() as u64), Batcher::default());
        let context = Context { config, metadata, topics_version: 0, random, records };
        Self { context: Rc::new(context.into()), running: RefCell::default() }
    }

    /// Call it once the partitions have taken in the same metadata.
    pub fn update(&self, config: Arc<NodeConfig>, metadata: Arc<Metadata>, news: TopicNews) {
        let context = &mut *self.context.borrow_mut();
        (context.config, context.metadata) = (config, metadata);
        context.topics_version += u64::from(news != TopicNews::None);
        self.running.borrow_mut().retain(|_, (coordinator, _)| coordinator.carry_on(news));
    }

    /// The coordinator for this term, which starts loading if it is new.
    pub fn of(&self, leader: Rc<Leader>) -> Rc<Coordinator> {
        let mut running = self.running.borrow_mut();
        let (coordinator, _) = running.entry(leader.log().id().index).or_insert_with(|| {
            let coordinator = Rc::new(Coordinator::new(leader, self.context.clone()));
            (coordinator.clone(), spawn(coordinator.run()))
        });
        coordinator.clone()
    }
}
