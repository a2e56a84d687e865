//! A shard: one core's connections and partitions.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join, join_all, select};

use super::api::RequestLatencies;
use super::budget::Budget;
use super::connection::Connections;
use super::placement::{Placed, Update};
use super::post::Post;
use super::topics::{Route, Topics};
use super::{Inbox, ShardAddress, ShardId};
use crate::config::NodeConfig;
use crate::controller::{self, Metadata, Topic};
use crate::metrics::{ClusterReport, ShardReport, Traffic};
use crate::record::Checker;
use crate::runtime::{self, BufferPool, Instant, Mutex, Notify, spawn};
use crate::storage::{DataDir, Share, StorageError, Store};
use crate::zab::{NodeId, Zxid};

/// Trouble that clients run into again and again is logged at most this often.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// About a millisecond of work, as bytes of plain batches that could be checked in that time.
const SLICE_BYTES: usize = 4 << 20;

/// All that a shard needs to start, on its own core.
pub struct ShardPlan {
    pub id: ShardId,
    pub config: NodeConfig,
    pub data_dir: Arc<DataDir>,
    pub controller: controller::Handle,
    /// Of all shards, this one included.
    pub addresses: Vec<ShardAddress>,
    pub inbox: Inbox,
    pub topics: Update,
}

pub struct Shard {
    pub(super) id: ShardId,
    pub(super) config: NodeConfig,
    store: Store,
    pub(super) post: Post,

    pub(super) controller: controller::Handle,
    metadata: RefCell<Arc<Metadata>>,
    metadata_changed: Notify,
    pub(super) topics: RefCell<Topics>,
    /// Committed ids that this shard has yet to give out.
    pub(super) producer_ids: Mutex<Range<u64>>,

    pub(super) connections: Connections,
    pub(super) budget: Budget,
    pub(super) buffers: RefCell<BufferPool>,
    pub(super) checker: RefCell<Checker>,
    /// Held for a check on the pool, which may take a lot of memory.
    pub(super) slow_check: Mutex<()>,
    work_bytes: Cell<usize>,
    pub(super) latencies: RequestLatencies,
    quiet_until: Cell<Instant>,
}

impl ShardPlan {
    /// Recovers the shard's partitions, and then serves its mail until its store fails.
    pub async fn run(self) -> StorageError {
        let Self { id, config, data_dir, controller, addresses, inbox, topics } = self;
        let shard = Rc::new(Shard {
            id,
            store: Store::new(
                data_dir,
                config.clone(),
                Share { index: id.index(), count: addresses.len() },
            ),
            post: Post::new(addresses),
            controller,
            metadata: topics.metadata.into(),
            metadata_changed: Notify::default(),
            topics: RefCell::default(),
            producer_ids: Mutex::new(0..0),
            connections: Connections::default(),
            budget: Budget::new(config.queued_request_bytes),
            buffers: RefCell::default(),
            checker: RefCell::default(),
            slow_check: Mutex::new(()),
            work_bytes: Cell::new(0),
            latencies: RequestLatencies::default(),
            quiet_until: Cell::default(),
            config,
        });
        join_all(topics.created.iter().map(|topic| shard.recover(topic))).await;

        let (sender, reader) = (shard.clone(), shard.clone());
        let mail = join(
            spawn(async move { sender.keep_sending_mail().await }),
            spawn(async move { reader.keep_opening_mail(inbox).await }),
        );
        match select(pin!(shard.store.failure()), mail).await {
            Either::Left((failure, _)) => failure,
            Either::Right(_) => unreachable!("mail never ends"),
        }
    }
}

impl Shard {
    /// Syncs everything. Call it once no shard has a connection left.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.store.close().await
    }

    pub fn report(&self) -> ShardReport {
        let topics = self.topics.borrow();
        let owned = || {
            topics
                .routes()
                .flat_map(|route| route.owned_by(self.id).map(|index| &route.local[index as usize]))
        };
        let used = topics.routes().filter(|route| route.traffic() != Traffic::default());
        let syncs = self.store.sync_latencies();
        let syncs = [("journal", &syncs.journal), ("segments", &syncs.segments)];
        let metadata = self.metadata();
        let live_brokers = metadata.image.live_brokers().count();
        ShardReport {
            cluster: ClusterReport {
                has_leader: metadata.controller.is_some(),
                is_leader: metadata.controller == Some(self.node()),
                epoch: metadata.epoch.0,
                live_brokers,
                fenced_brokers: metadata.image.brokers.len() - live_brokers,
            },
            load: runtime::load(),
            connections: self.connections.count(),
            partitions: owned().count(),
            offline_partitions: owned().filter(|partition| partition.get().is_none()).count(),
            queued_request_bytes: self.budget.spent_bytes(),
            traffic: used.map(|route| (route.name.to_string(), route.traffic())).collect(),
            request_latency: self.latencies.distributions(),
            sync_latency: syncs
                .map(|(target, latencies)| (target.to_owned(), latencies.borrow().distribution()))
                .into(),
        }
    }

    pub(super) fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub(super) fn version(&self) -> Zxid {
        self.metadata.borrow().version
    }

    pub(super) async fn catch_up(&self, version: Zxid) {
        self.metadata_changed.wait_until(|| self.version() >= version).await;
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

    pub(super) fn complain(&self, error: &StorageError) {
        if self.quiet_until.get() <= runtime::now() {
            self.quiet_until.set(runtime::now() + COMPLAINT_INTERVAL);
            tracing::error!("{error}");
        }
    }

    pub(super) fn apply(self: &Rc<Self>, Update { metadata, deleted, created, changed }: Update) {
        for (id, token) in deleted {
            let route = self.topics.borrow_mut().remove(id);
            for index in route.owned_by(self.id) {
                let (shard, route, token) = (self.clone(), route.clone(), token.clone());
                spawn(async move {
                    shard.delete(&route, index).await;
                    drop(token);
                })
                .detach();
            }
        }
        for placed in &created {
            let route = self.topics.borrow_mut().add(placed);
            for index in route.owned_by(self.id) {
                let log = self.store.create_log(route.partition_id(index), route.config.clone());
                if let Some(name_is_free) = &placed.name_is_free {
                    log.hold_writes_until(name_is_free.clone());
                }
                route.open(log);
            }
        }
        for topic in created.iter().map(|placed| &placed.topic).chain(&changed) {
            self.take_roles(topic);
        }
        self.metadata.replace(metadata);
        self.metadata_changed.notify();
    }

    /// Leads those of our partitions that `topic` says we do, and no others.
    fn take_roles(&self, topic: &Topic) {
        let route = self.topics.borrow().with_id(topic.id);
        for (partition, state) in route.local.iter().zip(&topic.partitions) {
            if let Some(partition) = partition.get() {
                partition.set_leadership(
                    (state.leader == Some(self.node())).then_some(state.leader_epoch),
                );
            }
        }
    }

    /// It fails only with the whole store, and then the next start finishes it.
    async fn delete(&self, route: &Route, index: u32) {
        match route.local[index as usize].get() {
            Some(partition) => {
                partition.wake_watchers();
                drop(partition.log().delete().await);
            }
            None => self.store.remove_unopened(route.partition_id(index)).await,
        }
    }

    /// A partition that cannot be opened stays offline, and the rest are served.
    async fn recover(&self, placed: &Placed) {
        let route = &self.topics.borrow_mut().add(placed);
        join_all(route.owned_by(self.id).map(|index| async move {
            let id = route.partition_id(index);
            match self.store.recover_log(id.clone(), route.config.clone()).await {
                Ok(log) => route.open(log),
                Err(error) => tracing::error!(
                    "{id} is offline until it is repaired or its topic deleted: {error}"
                ),
            }
        }))
        .await;
        self.take_roles(&placed.topic);
    }
}
