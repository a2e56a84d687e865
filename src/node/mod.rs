//! A whole node: starting its parts in order, wiring them, and stopping them.
//!
//! The core that calls [`Node::start`] accepts connections, places partitions and serves HTTP. The
//! controller has a core of its own, so that no busy shard delays it, and each shard has one.

mod cores;
mod http;
mod listen;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use self::cores::Cores;
use crate::broker::{Placer, ShardAddress, ShardId, ShardPlan, shard_mailbox};
use crate::config::{HostPort, NodeConfig};
use crate::controller::{Broker, BrokerEpoch, Command, Controller, Handle, Image, Publication};
use crate::runtime::mailbox::{Mailbox, mailbox};
use crate::runtime::{self, FileError, Task, oneshot, spawn};
use crate::storage::{DataDir, Listed, PartitionId, StorageError};
use crate::zab::NodeId;

/// Why a node cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot listen on {address}: {cause}; {cure}")]
    Listen { address: HostPort, cause: std::io::Error, cure: String },
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}; stopping, since the disk may no longer hold what was written to it")]
    DiskFailed(StorageError),
    #[error("the metadata cannot be written; free some space on the data directory's disk")]
    Unregistered,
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
    _publishing: Task<()>,
    cores: Cores,
}

impl Node {
    /// Returns once every partition has been recovered, and clients are being served.
    pub async fn start(config: NodeConfig) -> Result<Self, NodeError> {
        let listener = listen::bind(&config.listener, "--listen").await?;
        let http_listener = match &config.http_listener {
            Some(address) => Some(listen::bind(address, "--http").await?),
            None => None,
        };
        let address = listener.address()?;
        let data_dir = Arc::new(DataDir::open(&config.data_dir).await?);
        let on_disk = data_dir.partitions().await?;

        let mut cores = Cores::default();
        let (controller, mut publications) =
            start_controller(&mut cores, &data_dir, &config, on_disk.is_empty()).await?;
        register(&controller, &config, &data_dir, address).await?;
        let image = publications.receive().await.image;
        let tidied = on_disk.into_iter().map(|partition| tidy(&data_dir, partition, &image));
        try_join_all(tidied).await.map_err(StorageError::from)?;

        let (shards, placer) = start_shards(&mut cores, &data_dir, &config, &controller, image);
        // A shard opens its mail only when it has recovered its partitions.
        cores.unless_failed(join_all(shards.iter().map(|shard| shard.ask(async |_| ())))).await?;

        let http_address = http_listener.as_ref().map(|listener| listener.address()).transpose()?;
        let limit = config.connection_limit(runtime::disk().max_open_files(), shards.len());
        let mut listening = vec![spawn(listen::keep_accepting(listener, shards.clone(), limit))];
        listening
            .extend(http_listener.map(|listener| spawn(http::serve(listener, shards.clone()))));
        let _publishing = spawn(keep_publishing(publications, placer, shards.clone()));
        Ok(Self { address, http_address, shards, listening, _publishing, cores })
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

async fn start_controller(
    cores: &mut Cores,
    data_dir: &Arc<DataDir>,
    config: &NodeConfig,
    may_form: bool,
) -> Result<(Handle, Mailbox<Publication>), NodeError> {
    let (data_dir, node) = (data_dir.clone(), NodeId(config.node_id));
    let ((publisher, publications), (opened, handle)) = (mailbox(), oneshot::channel());
    cores.start("controller".to_owned(), None, async move || {
        match Controller::open(&data_dir, node, may_form).await {
            Ok((controller, handle)) => {
                drop(opened.send(handle));
                NodeError::DiskFailed(
                    controller.run(|publication| publisher.send(publication)).await.into(),
                )
            }
            Err(error) => error.into(),
        }
    });
    match handle.await {
        Ok(handle) => Ok((handle, publications)),
        Err(_) => Err(cores.failure().await),
    }
}

async fn register(
    controller: &Handle,
    config: &NodeConfig,
    data_dir: &DataDir,
    listening_on: SocketAddr,
) -> Result<(), NodeError> {
    let broker = Broker {
        id: NodeId(config.node_id),
        epoch: BrokerEpoch::default(),
        directory: data_dir.id(),
        address: config.advertised_listener.clone().unwrap_or(listening_on.into()),
        rack: config.rack.clone(),
    };
    let decisions = controller.submit(vec![Command::RegisterBroker(broker)]).await;
    if decisions.outcomes.iter().all(Result::is_ok) { Ok(()) } else { Err(NodeError::Unregistered) }
}

/// Finishes a deletion that a crash cut short. What is not known to be deleted is never removed.
async fn tidy(data_dir: &DataDir, found: Listed, image: &Image) -> Result<(), FileError> {
    let live = image
        .topic_named(&found.topic)
        .filter(|topic| (found.index as usize) < topic.partitions.len());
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
    image: Arc<Image>,
) -> (Rc<[ShardAddress]>, Placer) {
    let cpus = runtime::cpus();
    let count = config.shards.unwrap_or(cpus.len().max(1));
    let mut placer = Placer::new(count, config.topic_defaults.clone());
    let topics = placer.update(image.clone(), image.topics.keys().copied());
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

async fn keep_publishing(
    mut publications: Mailbox<Publication>,
    mut placer: Placer,
    shards: Rc<[ShardAddress]>,
) {
    loop {
        let Publication { image, changed_topics } = publications.receive().await;
        let update = placer.update(image, changed_topics.into_iter());
        shards.iter().for_each(|shard| shard.publish(update.clone()));
    }
}
