//! A whole node: starting its parts in order, wiring them, and stopping them.
//!
//! The core that calls [`Node::start`] accepts connections, places partitions and serves HTTP. The
//! controller has a core of its own, so that no busy shard delays it, and each shard has one.

mod cores;
mod handover;
mod http;
mod listen;
mod quorum;
mod recovery;
mod registration;
mod shards;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use self::cores::Cores;
pub use self::recovery::Recovery;
use self::registration::{Registration, Wish};
use self::shards::Shards;
use crate::broker::ShardAddress;
pub use crate::broker::api_table;
use crate::config::{ConfigError, HostPort, NodeConfig};
use crate::controller::Image;
use crate::replication::BrokerEpoch;
use crate::runtime::{self, FileError, Task, spawn};
use crate::storage::{DataDir, Listed, PartitionId, StorageError};
use crate::zab::{Network, NodeId, Peer, QuorumError};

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
    /// They publish the metadata, and keep this broker's standing.
    _chores: [Task<()>; 2],
    watchdog: Option<Task<()>>,
    registration: Rc<Registration>,
    hands_over: bool,
    data_dir: Arc<DataDir>,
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
        config.check()?;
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
        let (node, shards) = (broker.id, Shards::new(&config));
        let guest = Some(quorum::replication(&broker, shards.addresses().to_vec()));
        let network = network.map(|network| Network { guest, ..network });
        let options = quorum::options(&config, &data_dir, network, !on_disk.is_empty());
        let (controller, mut publications) =
            quorum::start_controller(&mut cores, &config, options, watch).await?;
        let clean_stop = data_dir.clean_stop().map(BrokerEpoch);
        let registering =
            Registration::register(broker, clean_stop, controller.clone(), &mut publications);
        let registering =
            listen::turning_away([Some(&listener), http_listener.as_ref()], registering);
        let registration = Rc::new(cores.unless_failed(registering).await?);
        let metadata = registration.metadata();
        let tidied = on_disk.into_iter().map(|found| tidy(&data_dir, found, node, &metadata.image));
        try_join_all(tidied).await.map_err(StorageError::from)?;

        let publisher = shards.start(&mut cores, &data_dir, &controller, &registration);
        let shards = publisher.shards();
        let publishing = spawn(publisher.keep_publishing(publications, registration.clone()));
        // A shard opens its mail only when it has recovered its partitions.
        cores.unless_failed(join_all(shards.iter().map(|shard| shard.ask(async |_| ())))).await?;
        let ours = registration.clone();
        let _chores = [publishing, spawn(async move { ours.keep_standing().await })];
        cores.unless_failed(registration.granted()).await?;
        let (ours, watched) = (registration.clone(), shards.clone());
        let watching =
            async move { handover::keep_watching(&ours, &watched, config.max_lag).await };
        let watchdog = registration.broker.peer_address.is_some().then(|| spawn(watching));

        let http_address = http_listener.as_ref().map(|listener| listener.address()).transpose()?;
        let limit = config.connection_limit(runtime::disk().max_open_files(), shards.len());
        let mut listening = vec![spawn(listen::keep_accepting(listener, shards.clone(), limit))];
        listening
            .extend(http_listener.map(|listener| spawn(http::serve(listener, shards.clone()))));
        let hands_over = config.hands_over;
        Ok(Self {
            address,
            http_address,
            shards,
            listening,
            _chores,
            watchdog,
            registration,
            hands_over,
            data_dir,
            cores,
        })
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

    /// Serves until `stop` is ready, and then stops cleanly: it hands its leaderships over, answers
    /// the requests that have started, and syncs everything. If a disk fails first, it stops at once.
    pub async fn serve_until(mut self, stop: impl Future<Output = ()>) -> Result<(), NodeError> {
        let stopping = async {
            stop.await;
            self.watchdog.take();
            if self.hands_over {
                handover::hand_over(&self.registration).await;
            }
            self.listening.clear();
            join_all(self.shards.iter().map(|shard| shard.ask(async |shard| shard.drain().await)))
                .await;
            // Syncing may take long, and no other node should wait for us meanwhile.
            if self.registration.broker.peer_address.is_some() {
                self.registration.wish(Wish::BeFenced);
            }
            join_all(self.shards.iter().map(|shard| shard.ask(async |shard| shard.close().await)))
                .await
        };
        let closed = self.cores.unless_failed(stopping).await;
        self.cores.end().await;
        let closed = closed?.into_iter().collect::<Option<Result<(), _>>>().transpose()?;
        if let Some(BrokerEpoch(epoch)) = closed.and(self.registration.epoch()) {
            self.data_dir.mark_clean_stop(epoch).await.map_err(StorageError::from)?;
        }
        Ok(())
    }

    pub async fn stop(self) -> Result<(), NodeError> {
        self.serve_until(async {}).await
    }
}

/// Finishes a deletion that a crash cut short, or that came while we were down. What is not known to
/// be deleted, or to have moved away, is never removed.
async fn tidy(
    data_dir: &DataDir,
    found: Listed,
    node: NodeId,
    image: &Image,
) -> Result<(), FileError> {
    let topic =
        image.topic_named(&found.topic).filter(|it| found.topic_id.is_none_or(|id| id == it.id));
    let state = topic.and_then(|topic| topic.partitions.get(found.index as usize));
    match found.topic_id {
        _ if state.is_some_and(|state| state.replicas.contains(&node)) => Ok(()),
        Some(topic_id) if state.is_some() || image.was_deleted(topic_id) => {
            data_dir.remove(PartitionId { topic_id, topic: found.topic, index: found.index }).await
        }
        _ => data_dir.set_aside(found).await,
    }
}
