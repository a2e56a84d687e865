//! One shard's coordinators, which come and go with the leaderships of their partitions.

use std::cell::RefCell;

use std::rc::Rc;
use std::sync::Arc;

use super::Coordinator;
use super::stored::Batcher;
use crate::config::NodeConfig;
use crate::controller::Metadata;
use crate::coordination::Terms;
use crate::replication::Leader;
use crate::runtime::{self, spawn};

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

pub struct Coordinators {
    context: Rc<RefCell<Context>>,
    running: Terms<Coordinator>,
}

impl Coordinators {
    pub fn new(config: Arc<NodeConfig>, metadata: Arc<Metadata>) -> Self {
        let (random, records) =
            (fastrand::Rng::with_seed(runtime::random() as u64), Batcher::default());
        let context = Context { config, metadata, topics_version: 0, random, records };
        Self { context: Rc::new(context.into()), running: Terms::default() }
    }

    /// Call it once the partitions have taken in the same metadata.
    pub fn update(&self, config: Arc<NodeConfig>, metadata: Arc<Metadata>, news: TopicNews) {
        let context = &mut *self.context.borrow_mut();
        (context.config, context.metadata) = (config, metadata);
        context.topics_version += u64::from(news != TopicNews::None);
        self.running.retain(|coordinator| coordinator.carry_on(news));
    }

    /// The coordinator for this term, which starts loading if it is new.
    pub fn of(&self, leader: Rc<Leader>) -> Rc<Coordinator> {
        self.running.of(leader, |ledger| {
            let coordinator = Rc::new(Coordinator::new(ledger, self.context.clone()));
            (coordinator.clone(), spawn(coordinator.run()))
        })
    }
}
