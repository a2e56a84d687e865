//! One core's logs, and what they share: the journal, the caches and the background work.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::caches::Caches;
use super::data_dir::journal_dir;
use super::journal::{self, Journal};
use super::layout::PartitionDir;
use super::recovery::recover;
use super::{DataDir, Id, Log, PartitionId, StorageError, TopicId, TopicName};
use crate::config::{NodeConfig, TopicConfig};
use crate::metrics::SyncLatencies;
use crate::runtime::{self, FileError, Mutex, Notify, Semaphore, Task, spawn, timeout_at, unblock};

/// A checkpoint starts early once this much has been appended, which bounds what a recovery reads.
const CHECKPOINT_AFTER_BYTES: u64 = 2 << 30;

/// Limits on slow operations in the driver, so that an append always finds a kernel worker.
const READS_AT_ONCE: usize = 12;
const WRITEBACKS_AT_ONCE: usize = 4;

/// Limits on jobs in the pool, so that opening a file never waits long. Chores are the slowest.
const SYNCS_AT_ONCE: usize = 32;
const CHORES_AT_ONCE: usize = 2;

const RETRY_DELETION_AFTER: Duration = Duration::from_secs(5);

/// Files that may be in use beyond those in the cache.
const OPENS_AT_ONCE: usize = 32;

/// Which of a data directory's stores one is.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

/// The logs of one core. Dropping it stops them as a crash would; [`Store::close`] stops cleanly.
pub struct Store {
    shared: Rc<Shared>,
    background: RefCell<Vec<Task<()>>>,
    /// Held while a log is looked up by name, so that none is opened twice.
    by_name: Mutex<()>,
}

/// What a log can reach of its store.
pub(super) struct Shared {
    pub data_dir: Arc<DataDir>,
    pub share: Share,
    pub config: RefCell<NodeConfig>,
    pub journal: Journal,
    pub caches: RefCell<Caches>,
    pub latencies: SyncLatencies,
    pub syncs: Semaphore,
    pub writebacks: Semaphore,
    pub reads: Semaphore,
    pub chores: Semaphore,
    pub opens: Semaphore,
    pub logs: RefCell<BTreeMap<u64, Rc<Log>>>,
    last_key: Cell<u64>,
    /// Appended or recovered since the last checkpoint began.
    dirty_bytes: Cell<u64>,
    /// Why the store refuses everything.
    ended: RefCell<Option<StorageError>>,
    pub changed: Notify,
}

impl Store {
    /// Opens a data directory with default settings, for this core alone.
    pub async fn open(path: impl Into<PathBuf>) -> Result<Self, StorageError> {
        let data_dir = Arc::new(DataDir::open(path).await?);
        Ok(Self::new(data_dir, NodeConfig::default(), Share { index: 0, count: 1 }))
    }

    /// One of several stores on a data directory. A partition may be open in only one of them.
    pub fn new(data_dir: Arc<DataDir>, config: NodeConfig, share: Share) -> Self {
        let journal_bytes =
            config.journal_bytes.min(data_dir.capacity_bytes() / 8 / share.count as u64);
        let (journal, surplus) = Journal::new(
            journal_dir(data_dir.path()),
            journal_bytes,
            data_dir.take_journal_files(share),
        );
        let max_open_files =
            config.open_files_per_shard(runtime::disk().max_open_files(), share.count);
        let shared = Rc::new(Shared {
            caches: Caches::new(max_open_files, config.tail_cache_bytes).into(),
            data_dir,
            share,
            config: config.into(),
            journal,
            latencies: SyncLatencies::default(),
            syncs: Semaphore::new(SYNCS_AT_ONCE),
            writebacks: Semaphore::new(WRITEBACKS_AT_ONCE),
            reads: Semaphore::new(READS_AT_ONCE),
            chores: Semaphore::new(CHORES_AT_ONCE),
            opens: Semaphore::new(OPENS_AT_ONCE),
            logs: RefCell::default(),
            last_key: Cell::new(0),
            dirty_bytes: Cell::new(0),
            ended: RefCell::default(),
            changed: Notify::default(),
        });
        let background = vec![
            spawn(shared.clone().keep_journal(surplus)),
            spawn(shared.clone().keep_checkpointing()),
            spawn(shared.clone().keep_retention()),
            spawn(shared.clone().keep_forgetting_producers()),
            spawn(shared.clone().keep_compacting()),
        ];
        Self { shared, background: background.into(), by_name: Mutex::new(()) }
    }

    /// Opens a partition by name, recovering it if it exists. One that is open keeps its settings.
    pub async fn log(
        &self,
        topic: &str,
        index: u32,
        config: TopicConfig,
    ) -> Result<Rc<Log>, StorageError> {
        let _alone = self.by_name.lock().await;
        let topic = TopicName::new(topic)?;
        let is_it = |log: &&Rc<Log>| log.id().topic == topic && log.id().index == index;
        if let Some(open) = self.shared.logs.borrow().values().find(is_it) {
            return Ok(open.clone());
        }
        let mut id = PartitionId { topic_id: TopicId(Id::random()), topic, index };
        let directory = PartitionDir::new(self.shared.data_dir.path(), &id);
        id.topic_id = unblock(move |disk| directory.topic_id(disk)).await?.unwrap_or(id.topic_id);
        self.recover_log(id, config.into()).await
    }

    /// Opens a partition that may have a directory: cuts a torn tail, and rebuilds what is derived.
    pub async fn recover_log(
        &self,
        id: PartitionId,
        config: Arc<TopicConfig>,
    ) -> Result<Rc<Log>, StorageError> {
        self.shared.recover_log(id, config).await
    }

    /// Like [`Self::recover_log`], but a failure gives a log that has [ended](Log::ended) with it.
    /// That can still be deleted, or [set aside](Log::set_aside). A failed sync ends the store.
    pub async fn recover_or_break_log(&self, id: PartitionId, config: Arc<TopicConfig>) -> Rc<Log> {
        self.shared.recover_or_break_log(id, config).await
    }

    /// Opens a partition that has no directory. Nothing touches the disk before its first append.
    pub fn create_log(&self, id: PartitionId, config: Arc<TopicConfig>) -> Rc<Log> {
        Log::new(&self.shared, id, config, None)
    }

    /// Syncs every log, saves what a restart would otherwise rebuild, and empties the journal.
    pub async fn checkpoint(&self) -> Result<(), StorageError> {
        self.shared.checkpoint().await
    }

    /// Ends with a checkpoint, so that the next start has next to nothing to read.
    pub async fn close(&self) -> Result<(), StorageError> {
        let outcome = self.checkpoint().await;
        let mut files = self.end();
        journal::discard(files.split_off(files.len().min(1))).await?;
        outcome
    }

    /// Waits for a write or sync to fail for good. The page cache cannot be trusted after that,
    /// so the store refuses everything, and its owner should exit.
    pub async fn failure(&self) -> StorageError {
        let failure = || self.shared.ended().filter(|error| !matches!(error, StorageError::Closed));
        self.shared.changed.wait_for(failure).await
    }

    /// The settings of compaction, and the expiry of producers, follow it.
    pub fn set_config(&self, config: NodeConfig) {
        self.shared.config.replace(config);
        self.shared.changed.notify();
    }

    pub fn sync_latencies(&self) -> &SyncLatencies {
        &self.shared.latencies
    }

    fn end(&self) -> Vec<journal::JournalFile> {
        self.background.take();
        let files = self.shared.journal.close();
        self.shared.end(StorageError::Closed);
        self.shared.logs.take();
        files
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.end();
    }
}

impl Shared {
    async fn recover_log(
        self: &Rc<Self>,
        id: PartitionId,
        config: Arc<TopicConfig>,
    ) -> Result<Rc<Log>, StorageError> {
        let directory = PartitionDir::new(self.data_dir.path(), &id);
        let (wanted, interval_bytes) = (id.clone(), config.index_interval_bytes);
        let recovered =
            unblock(move |disk| recover(disk, &directory, &wanted, interval_bytes)).await?;
        Ok(Log::new(self, id, config, recovered))
    }

    pub async fn recover_or_break_log(
        self: &Rc<Self>,
        id: PartitionId,
        config: Arc<TopicConfig>,
    ) -> Rc<Log> {
        let recovered = self.recover_log(id.clone(), config.clone()).await;
        if let Err(StorageError::File(error)) = &recovered
            && error.is_failed_sync()
        {
            self.end(error.clone().into());
        }
        recovered.unwrap_or_else(|error| Log::broken(self, id, config, error))
    }

    pub fn new_key(&self) -> u64 {
        self.last_key.replace(self.last_key.get() + 1)
    }

    pub fn ended(&self) -> Option<StorageError> {
        self.ended.borrow().clone()
    }

    /// Makes the store refuse everything from now on. The first reason stays.
    pub fn end(&self, reason: StorageError) {
        self.ended.borrow_mut().get_or_insert(reason);
        self.journal.close();
        self.changed.notify();
        self.open_logs().iter().for_each(|log| log.announce());
    }

    /// Repeats a deletion until no shortage stops it. Any other error ends the store.
    pub async fn insist(
        &self,
        mut attempt: impl AsyncFnMut() -> Result<(), FileError>,
    ) -> Result<(), StorageError> {
        while let Err(error) = attempt().await {
            if !error.is_shortage() {
                self.end(error.clone().into());
            }
            self.ended().map_or(Ok(()), Err)?;
            tracing::warn!("a deletion is held up: {error}");
            runtime::sleep(RETRY_DELETION_AFTER).await;
        }
        Ok(())
    }

    pub fn add_dirty_bytes(&self, size_bytes: u64) {
        let before = self.dirty_bytes.replace(self.dirty_bytes.get() + size_bytes);
        if before == 0 || before + size_bytes >= CHECKPOINT_AFTER_BYTES {
            self.changed.notify();
        }
    }

    pub fn open_logs(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().cloned().collect()
    }

    async fn keep_journal(self: Rc<Self>, surplus: Vec<journal::JournalFile>) {
        let error = match journal::discard(surplus).await {
            Ok(()) => self.journal.run(&self.latencies.journal).await,
            Err(error) => error,
        };
        self.end(error.into());
    }

    async fn keep_checkpointing(self: Rc<Self>) {
        loop {
            self.changed.wait_until(|| self.dirty_bytes.get() > 0).await;
            let enough =
                self.changed.wait_until(|| self.dirty_bytes.get() >= CHECKPOINT_AFTER_BYTES);
            let deadline = runtime::now() + self.config.borrow().checkpoint_interval;
            timeout_at(deadline, enough).await;
            if self.checkpoint().await.is_err() {
                self.add_dirty_bytes(1);
            }
        }
    }

    async fn checkpoint(&self) -> Result<(), StorageError> {
        self.dirty_bytes.set(0);
        let ticket = self.journal.last_ticket();
        let checkpoints =
            stream::iter(self.open_logs()).map(async |log| match log.checkpoint().await {
                Err(StorageError::Closed) => Ok(()),
                outcome => outcome,
            });
        let outcomes: Vec<_> = checkpoints.buffer_unordered(SYNCS_AT_ONCE / 4).collect().await;
        self.journal.retire(ticket).await;
        self.ended().map_or(Ok(()), Err).and(outcomes.into_iter().collect())
    }

    async fn keep_retention(self: Rc<Self>) {
        let mut pause = self.config.borrow().first_retention_delay;
        loop {
            runtime::sleep(pause).await;
            self.for_each_log(async |log| match log.apply_retention().await {
                Ok(()) | Err(StorageError::Closed) => {}
                Err(error) => tracing::warn!("retention of {} is held up: {error}", log.id()),
            })
            .await;
            pause = self.config.borrow().retention_check_interval;
        }
    }

    async fn keep_forgetting_producers(self: Rc<Self>) {
        loop {
            let interval = self.config.borrow().producer_check_interval;
            runtime::sleep(interval).await;
            self.for_each_log(async |log| log.forget_idle_producers()).await;
        }
    }

    /// There may be very many, so other tasks get a turn now and then.
    pub async fn for_each_log(&self, mut visit: impl AsyncFnMut(Rc<Log>)) {
        for (count, log) in self.open_logs().into_iter().enumerate() {
            visit(log).await;
            if count % 256 == 255 {
                runtime::yield_now().await;
            }
        }
    }
}
