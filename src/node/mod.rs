//! A whole node: starting its parts in order, wiring them, and stopping them.
//!
//! The core that calls [`Node::start`] accepts connections, places partitions and serves HTTP. The
//! controller has a core of its own, so that no busy shard delays it, and each shard has one.

mod cores;
mod http;
mod listen;
mod quorum;
mod recovery;
mod registration;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use self::cores::Cores;
pub use self::recovery::Recovery;
use self::registration::Registration;
use crate::broker::{Placer, ShardAddress, ShardId, ShardPlan, shard_mailbox};
use crate::config::{ConfigError, HostPort, NodeConfig};
use crate::controller::{Handle, Image, Metadata, Topic};
use crate::runtime::mailbox::Mailbox;
use crate::runtime::{self, FileError, Task, spawn};
use crate::storage::{DataDir, Listed, PartitionId, StorageError};
use crate::zab::{NodeId, Peer, QuorumError};

/// Why a node cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot listen on {address}: {cause}; {cure}")]
    Listen { address: HostPort, cause: std::io::Error, cure: String },
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}; stopping, since the disk may no longer hold what was written to it")]
    DiskFailed(StorageError),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Core(#[from] std::io::Error),
}

/// A running node. Dropping it stops it abruptly; [`Node::stop`] stops it cleanly.
pub struct Node {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    shards: Rc<[ShardAddress]>,
    /// The tasks that take new connections.
    listening: Vec<Task<()>>,
    /// They publish the metadata, and keep this broker unfenced.
    _chores: [Task<()>; 2],
    cores: Cores,
}

impl Node {
    /// Returns once the node has registered with the quorum, however long that takes, has recovered
    /// every partition, and is serving clients.
    pub async fn start(config: NodeConfig) -> Result<Self, NodeError> {
        Self::start_watched(config, |_| ()).await
    }

    /// Like [`Self::start`]. `watch` is called on the controller's core after each batch of the
    /// quorum's work, before any of it shows outside, so that a simulation can check every step.
    pub async fn start_watched(
        config: NodeConfig,
        watch: impl FnMut(&Peer<Image>) + Send + 'static,
    ) -> Result<Self, NodeError> {
        let network = quorum::listen(&config).await?;
        let listener = listen::bind(&config.listener, "--listen").await?;
        let http_listener = match &config.http_listener {
            Some(address) => Some(listen::bind(address, "--http").await?),
            None => None,
        };
        let address = listener.address()?;
        let data_dir = Arc::new(DataDir::open(&config.data_dir).await?);
        let on_disk = data_dir.partitions().await?;

        let mut cores = Cores::default();
        let broker = registration::describe(&config, &data_dir, address, network.as_ref());
        let (node, options) =
            (broker.id, quorum::options(&config, &data_dir, network, !on_disk.is_empty()));
        let (controller, mut publications) =
            quorum::start_controller(&mut cores, &config, options, watch).await?;
        let registering = Registration::register(broker, controller.clone(), &mut publications);
        let registering =
            listen::turning_away([Some(&listener), http_listener.as_ref()], registering);
        let registration = Rc::new(cores.unless_failed(registering).await?);
        let metadata = registration.metadata();
        let tidied = on_disk.into_iter().map(|found| tidy(&data_dir, found, node, &metadata.image));
        try_join_all(tidied).await.map_err(StorageError::from)?;

        let (shards, placer) = start_shards(&mut cores, &data_dir, &config, &controller, metadata);
        let publishing =
            spawn(keep_publishing(publications, placer, shards.clone(), registration.clone()));
        // A shard opens its mail only when it has recovered its partitions.
        cores.unless_failed(join_all(shards.iter().map(|shard| shard.ask(async |_| ())))).await?;
        let ours = registration.clone();
        let _chores = [publishing, spawn(async move { ours.keep_unfenced().await })];
        cores.unless_failed(registration.unfenced()).await?;

        let http_address = http_listener.as_ref().map(|listener| listener.address()).transpose()?;
        let limit = config.connection_limit(runtime::disk().max_open_files(), shards.len());
        let mut listening = vec![spawn(listen::keep_accepting(listener, shards.clone(), limit))];
        listening
            .extend(http_listener.map(|listener| spawn(http::serve(listener, shards.clone()))));
        Ok(Self { address, http_address, shards, listening, _chores, cores })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Serves until `stop` is ready, and then stops cleanly: it answers the requests that have
    /// started, and syncs everything. If a disk fails first, it stops at once.
    pub async fn serve_until(mut self, stop: impl Future<Output = ()>) -> Result<(), NodeError> {
        let stopping = async {
            stop.await;
            self.listening.clear();
            join_all(self.shards.iter().map(|shard| shard.ask(async |shard| shard.drain().await)))
                .await;
            join_all(self.shards.iter().map(|shard| shard.ask(async |shard| shard.close().await)))
                .await
        };
        let closed = self.cores.unless_failed(stopping).await;
        self.cores.end().await;
        Ok(closed?.into_iter().flatten().collect::<Result<(), _>>()?)
    }

    pub async fn stop(self) -> Result<(), NodeError> {
        self.serve_until(async {}).await
    }
}

/// Finishes a deletion that a crash cut short. What is not known to be deleted is never removed.
async fn tidy(
    data_dir: &DataDir,
    found: Listed,
    node: NodeId,
    image: &Image,
) -> Result<(), FileError> {
    let is_ours = |topic: &&Arc<Topic>| {
        topic
            .partitions
            .get(found.index as usize)
            .is_some_and(|state| state.replicas.contains(&node))
    };
    let live = image.topic_named(&found.topic).filter(is_ours);
    match found.topic_id {
        stated if live.is_some_and(|topic| stated.is_none_or(|id| id == topic.id)) => Ok(()),
        Some(topic_id) if image.was_deleted(topic_id) => {
            data_dir.remove(PartitionId { topic_id, topic: found.topic, index: found.index }).await
        }
        _ => data_dir.set_aside(found).await,
    }
}

fn start_shards(
    cores: &mut Cores,
    data_dir: &Arc<DataDir>,
    config: &NodeConfig,
    controller: &Handle,
    metadata: Arc<Metadata>,
) -> (Rc<[ShardAddress]>, Placer) {
    let cpus = runtime::cpus();
    let count = config.shards.unwrap_or(cpus.len().max(1));
    let mut placer = Placer::new(NodeId(config.node_id), count, config.topic_defaults.clone());
    let topics = placer.update(metadata);
    let (addresses, inboxes): (Vec<_>, Vec<_>) = (0..count).map(|_| shard_mailbox()).unzip();
    for (index, inbox) in inboxes.into_iter().enumerate() {
        let plan = ShardPlan {
            id: ShardId::new(index),
            config: config.clone(),
            data_dir: data_dir.clone(),
            controller: controller.clone(),
            addresses: addresses.clone(),
            inbox,
            topics: topics.clone(),
        };
        let cpu = cpus.iter().cycle().nth(index).copied();
        cores
            .start(format!("shard-{index}"), cpu, async || NodeError::DiskFailed(plan.run().await));
    }
    (addresses.into(), placer)
}

/// Of several publications that wait, only the last matters.
async fn keep_publishing(
    mut publications: Mailbox<Arc<Metadata>>,
    mut placer: Placer,
    shards: Rc<[ShardAddress]>,
    registration: Rc<Registration>,
) {
    loop {
        let first = publications.receive().await;
        let metadata = std::iter::from_fn(|| publications.try_receive()).last().unwrap_or(first);
        let update = placer.update(metadata.clone());
        shards.iter().for_each(|shard| shard.publish(update.clone()));
        registration.update(metadata);
    }
}
