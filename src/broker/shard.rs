//! A shard: one core's connections and partitions.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{Either, join_all, select};

use super::admission::Admissions;
use super::api::RequestLatencies;
use super::budget::Budget;
use super::connection::Connections;
use super::inbound::Inbound;
use super::placement::Update;
use super::post::Post;
use super::topics::Topics;
use super::{Inbox, ShardAddress, ShardId};
use crate::config::NodeConfig;
use crate::controller::{self, Metadata};
use crate::coordination::Terms;
use crate::group::Coordinators;
use crate::record::Checker;
use crate::replication::{Replicator, Throttles};
use crate::runtime::{self, BufferPool, Mutex, Notify, spawn};
use crate::storage::{DataDir, Id, Share, StorageError, Store};
use crate::transaction;
use crate::zab::{NodeId, Zxid};

/// About a millisecond of work, as bytes of plain batches that could be checked in that time.
const SLICE_BYTES: usize = 4 << 20;

/// All that a shard needs to start, on its own core.
pub struct ShardPlan {
    pub id: ShardId,
    pub config: NodeConfig,
    /// By which the metadata knows this life of the node.
    pub incarnation: Id,
    pub data_dir: Arc<DataDir>,
    pub controller: controller::Handle,
    pub throttles: Arc<Throttles>,
    /// Of all shards, this one included.
    pub addresses: Vec<ShardAddress>,
    pub inbox: Inbox,
    pub topics: Update,
}

pub struct Shard {
    pub(super) id: ShardId,
    /// What the node was started with. For the settings that can change, see `running_config`.
    pub(super) config: NodeConfig,
    running_config: RefCell<Arc<NodeConfig>>,
    pub(super) incarnation: Id,
    pub(super) store: Store,
    pub(super) post: Post,

    pub(super) controller: controller::Handle,
    metadata: RefCell<Arc<Metadata>>,
    metadata_changed: Notify,
    pub(super) topics: RefCell<Topics>,
    /// Committed ids that this shard has yet to give out.
    pub(super) producer_ids: Mutex<Range<u64>>,

    pub(super) replicator: Rc<Replicator>,
    pub(super) inbound: Inbound,
    pub(super) groups: Coordinators,
    pub(super) transactions: Terms<transaction::Coordinator>,
    pub(super) admissions: Admissions,

    pub(super) connections: Connections,
    pub(super) budget: Budget,
    pub(super) buffers: RefCell<BufferPool>,
    pub(super) checker: RefCell<Checker>,
    /// Held for a check on the pool, which may take a lot of memory.
    pub(super) slow_check: Mutex<()>,
    work_bytes: Cell<usize>,
    pub(super) latencies: RequestLatencies,
}

impl ShardPlan {
    /// Recovers the shard's partitions, and then serves its mail until its store fails.
    pub async fn run(self) -> StorageError {
        let Self {
            id,
            config,
            incarnation,
            data_dir,
            controller,
            throttles,
            addresses,
            inbox,
            topics,
        } = self;
        let shard = Rc::new(Shard {
            id,
            running_config: topics.config.clone().into(),
            incarnation,
            store: Store::new(
                data_dir,
                NodeConfig::clone(&topics.config),
                Share { index: id.index(), count: addresses.len() },
            ),
            post: Post::new(addresses),
            controller,
            metadata: topics.metadata.clone().into(),
            metadata_changed: Notify::default(),
            topics: RefCell::default(),
            producer_ids: Mutex::new(0..0),
            replicator: Replicator::new(&config, id.index(), throttles),
            inbound: Inbound::default(),
            transactions: Terms::default(),
            admissions: Admissions::default(),
            groups: Coordinators::new(topics.config.clone(), topics.metadata.clone()),
            connections: Connections::default(),
            budget: Budget::new(config.queued_request_bytes),
            buffers: RefCell::default(),
            checker: RefCell::default(),
            slow_check: Mutex::new(()),
            work_bytes: Cell::new(0),
            latencies: RequestLatencies::default(),
            config,
        });
        shard.recover(topics).await;

        let [sender, reader, petitioner, ticker, starter] = [(); 5].map(|()| shard.clone());
        let chores = join_all([
            spawn(async move { sender.keep_sending_mail().await }),
            spawn(async move { reader.keep_opening_mail(inbox).await }),
            spawn(async move { petitioner.keep_petitioning().await }),
            spawn(async move { ticker.replicator.keep_ticking().await }),
            spawn(async move { starter.keep_starting_coordinators().await }),
        ]);
        match select(pin!(shard.store.failure()), chores).await {
            Either::Left((failure, _)) => failure,
            Either::Right(_) => unreachable!("chores never end"),
        }
    }
}

impl Shard {
    /// Stops replicating, and syncs everything. Call it once no shard has a connection left.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.topics.borrow().partitions().for_each(|partition| partition.retire());
        self.store.close().await
    }

    pub(super) fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub(super) fn set_metadata(&self, metadata: Arc<Metadata>) {
        self.metadata.replace(metadata);
        self.metadata_changed.notify();
    }

    pub(super) fn running_config(&self) -> Arc<NodeConfig> {
        self.running_config.borrow().clone()
    }

    pub(super) fn set_running_config(&self, config: Arc<NodeConfig>) {
        if !Arc::ptr_eq(&self.running_config.replace(config.clone()), &config) {
            self.store.set_config(NodeConfig::clone(&config));
        }
    }

    pub(super) fn version(&self) -> Zxid {
        self.metadata.borrow().version
    }

    pub(super) async fn catch_up(&self, version: Zxid) {
        self.wait_for_metadata(|metadata| metadata.version >= version).await;
    }

    pub(super) async fn wait_for_metadata(&self, holds: impl Fn(&Metadata) -> bool) {
        self.metadata_changed.wait_until(|| holds(&self.metadata.borrow())).await;
    }

    pub(super) fn node(&self) -> NodeId {
        NodeId(self.config.node_id)
    }

    /// Accounts for some work, and lets the shard take a turn whenever there has been enough.
    pub(super) async fn pace(&self, work_bytes: usize) {
        self.work_bytes.update(|so_far| so_far + work_bytes);
        if self.work_bytes.get() >= SLICE_BYTES {
            self.work_bytes.set(0);
            runtime::yield_now().await;
        }
    }
}
