//! Starting a node's shards, and telling them of each change in the metadata.

use std::rc::Rc;
use std::sync::Arc;

use super::NodeError;
use super::cores::Cores;
use super::registration::Registration;
use crate::broker::{Inbox, Placer, ShardAddress, ShardId, ShardPlan, shard_mailbox};
use crate::config::NodeConfig;
use crate::controller::{Handle, Metadata};
use crate::replication::Throttles;
use crate::runtime;
use crate::runtime::mailbox::Mailbox;
use crate::storage::DataDir;

/// They take mail before they have started.
pub struct Shards {
    config: NodeConfig,
    addresses: Vec<ShardAddress>,
    inboxes: Vec<Inbox>,
}

pub struct Publisher {
    shards: Rc<[ShardAddress]>,
    placer: Placer,
    throttles: Arc<Throttles>,
}

impl Shards {
    pub fn new(config: &NodeConfig) -> Self {
        let count = config.shards.unwrap_or(runtime::cpus().len().max(1));
        let (addresses, inboxes) = (0..count).map(|_| shard_mailbox()).unzip();
        Self { config: config.clone(), addresses, inboxes }
    }

    pub fn addresses(&self) -> &[ShardAddress] {
        &self.addresses
    }

    pub fn start(
        self,
        cores: &mut Cores,
        data_dir: &Arc<DataDir>,
        controller: &Handle,
        registration: &Registration,
    ) -> Publisher {
        let Self { config, addresses, inboxes } = self;
        let mut placer = Placer::new(&config, inboxes.len());
        let (topics, throttles, cpus) =
            (placer.update(registration.metadata()), Arc::<Throttles>::default(), runtime::cpus());
        set_rates(&throttles, &topics.config);
        for (index, inbox) in inboxes.into_iter().enumerate() {
            let plan = ShardPlan {
                id: ShardId::new(index),
                config: config.clone(),
                incarnation: registration.broker.incarnation,
                data_dir: data_dir.clone(),
                controller: controller.clone(),
                throttles: Arc::clone(&throttles),
                addresses: addresses.clone(),
                inbox,
                topics: topics.clone(),
            };
            let cpu = cpus.iter().cycle().nth(index).copied();
            cores.start(format!("shard-{index}"), cpu, async || {
                NodeError::DiskFailed(plan.run().await)
            });
        }
        Publisher { shards: addresses.into(), placer, throttles }
    }
}

impl Publisher {
    pub fn shards(&self) -> Rc<[ShardAddress]> {
        self.shards.clone()
    }

    /// Of several publications that wait, only the last matters.
    pub async fn keep_publishing(
        mut self,
        mut publications: Mailbox<Arc<Metadata>>,
        registration: Rc<Registration>,
    ) {
        loop {
            let first = publications.receive().await;
            let metadata =
                std::iter::from_fn(|| publications.try_receive()).last().unwrap_or(first);
            let update = self.placer.update(metadata.clone());
            set_rates(&self.throttles, &update.config);
            self.shards.iter().for_each(|shard| shard.publish(update.clone()));
            registration.update(metadata);
        }
    }
}

fn set_rates(throttles: &Throttles, config: &NodeConfig) {
    throttles.leader.set_rate(config.leader_throttle);
    throttles.follower.set_rate(config.follower_throttle);
}
