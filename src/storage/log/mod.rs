//! One partition's log.
//!
//! An append is given its offsets at once, and then moves through three marks: *written* to the
//! page cache, *durable* in the journal or its segment, and *synced* in its segment.

mod append;
mod checkpoint;
mod compact;
mod copy;
mod dirt;
mod files;
mod pins;
mod read;
mod removal;
mod reopen;
mod retention;
mod search;
mod stable;
mod sync;
mod tail;

use std::cell::{OnceCell, RefCell};
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

pub use self::append::Appended;
use self::append::Writer;
use self::checkpoint::Saved;
pub use self::dirt::{Reserves, Steward};
use self::files::OnDisk;
use self::pins::Pins;
pub use self::read::{Piece, ReadLimits, Slice};
pub use self::search::Found;
use self::sync::Syncer;
use self::tail::Tail;
use super::contents::Contents;
use super::layout::PartitionDir;
use super::recovery::Recovered;
use super::removals::Removals;
use super::store::Shared;
use super::{PartitionId, StorageError};
use crate::config::TopicConfig;
use crate::record::{LeaderEpoch, Offset, ProducerId, Timestamp};
use crate::runtime::{self, FileError, Instant, Mutex, Notify};

const RETRY_AFTER_SHORTAGE: Duration = Duration::from_millis(250);

/// A partition's records, on the core of its [`super::Store`].
pub struct Log {
    store: Rc<Shared>,
    /// Unique within the store.
    key: u64,
    id: PartitionId,
    directory: PartitionDir,
    config: RefCell<Arc<TopicConfig>>,
    state: RefCell<State>,
    /// A mark has moved, or the log has run into trouble.
    progress: Notify,
    observer: OnceCell<Box<dyn Fn()>>,
    steward: OnceCell<Weak<dyn Steward>>,
    /// Held for a checkpoint, retention, a swap, a cut or deletion, which never overlap.
    chore: Mutex<()>,
    /// Held for a pass.
    compaction: Mutex<()>,
}

/// `syncer.synced <= syncer.durable <= syncer.covered <= writer.written <= contents.end()`.
struct State {
    contents: Contents,
    writer: Writer,
    syncer: Syncer,
    tail: Tail,
    saved: Saved,
    on_disk: OnDisk,
    removals: Removals,
    /// While the start is on its way there.
    wanted_start: Option<Offset>,
    /// While retention removes files, where the first of them starts.
    removing_from: Option<Offset>,
    pins: Pins,
    /// How many times compaction has replaced segments.
    swaps: u64,
    /// A pass that has failed is not tried again at once.
    compacts_after: Instant,
    /// The shortage that the writer, the syncer or both are waiting out.
    shortages: Vec<FileError>,
    /// The high watermark, once somebody has set one.
    committed: Option<Offset>,
    has_damaged_files: bool,
    /// Why it is not open: it was deleted, it has a successor, or it never could be opened.
    closed: Option<StorageError>,
}

impl Log {
    pub(super) fn new(
        store: &Rc<Shared>,
        id: PartitionId,
        config: Arc<TopicConfig>,
        recovered: Option<Recovered>,
    ) -> Rc<Self> {
        let on_disk = OnDisk::new(recovered.as_ref());
        let recovered = recovered.unwrap_or_else(|| Recovered::new(Contents::new(wall_clock())));
        store.add_dirty_bytes(recovered.unsaved_bytes);
        let state = State {
            writer: Writer::new(recovered.contents.end()),
            syncer: Syncer::new(recovered.synced),
            tail: Tail::default(),
            saved: Saved::new(&recovered),
            on_disk,
            removals: recovered.removals,
            wanted_start: None,
            removing_from: None,
            pins: Pins::default(),
            swaps: 0,
            compacts_after: Instant::default(),
            shortages: Vec::new(),
            committed: None,
            has_damaged_files: recovered.has_damaged_files,
            closed: None,
            contents: recovered.contents,
        };
        let log = Rc::new(Self {
            store: store.clone(),
            key: store.new_key(),
            directory: PartitionDir::new(store.data_dir.path(), &id),
            id,
            config: config.into(),
            state: state.into(),
            progress: Notify::default(),
            observer: OnceCell::new(),
            steward: OnceCell::new(),
            chore: Mutex::new(()),
            compaction: Mutex::new(()),
        });
        store.logs.borrow_mut().insert(log.key, log.clone());
        log
    }

    pub fn id(&self) -> &PartitionId {
        &self.id
    }

    /// Do not keep it across an `await`.
    pub fn config(&self) -> impl Deref<Target = Arc<TopicConfig>> + '_ {
        self.config.borrow()
    }

    /// The settings hold for what is appended, and for retention, from now on.
    pub fn set_config(&self, config: Arc<TopicConfig>) {
        self.config.replace(config);
    }

    pub fn producers(&self) -> Vec<super::ActiveProducer> {
        self.state.borrow().contents.producers.active()
    }

    pub fn producer(&self, id: ProducerId) -> Option<super::ActiveProducer> {
        self.state.borrow().contents.producers.get(id)
    }

    /// Of all its segments, with what is yet to be written.
    pub fn size_bytes(&self) -> u64 {
        self.state.borrow().contents.segments.iter().map(|segment| segment.size_bytes).sum()
    }

    /// The offset that the next record will get.
    pub fn end_offset(&self) -> Offset {
        self.state.borrow().contents.end().offset
    }

    /// Records below this are in the page cache: they can be read, and survive `kill -9`.
    pub fn written_offset(&self) -> Offset {
        self.state.borrow().writer.written.offset
    }

    /// Records below this survive a power cut.
    pub fn durable_offset(&self) -> Offset {
        self.state.borrow().syncer.durable.offset
    }

    /// Records below this have all that was asked for them: the durable offset while a sync is
    /// owed, and otherwise the written one.
    pub fn settled_offset(&self) -> Offset {
        let State { writer, syncer, .. } = &*self.state.borrow();
        if syncer.durable.offset < syncer.sync_to {
            syncer.durable.offset
        } else {
            writer.written.offset
        }
    }

    /// Records below this will not be cut. Until one is set, it is the one that was last saved.
    pub fn committed_offset(&self) -> Offset {
        let State { committed, saved, removals, .. } = &*self.state.borrow();
        committed.unwrap_or(saved.committed).max(self.start_offset()).max(removals.sparse_end)
    }

    /// From now on, retention spares all from `offset` on, and a cut there is quick. Checkpoints
    /// save it.
    pub fn set_committed_offset(&self, offset: Offset) {
        let State { committed, contents, .. } = &mut *self.state.borrow_mut();
        *committed = Some(offset);
        contents.producers.transactions.settle(offset);
    }

    /// Stamps appends with `epoch` from now on, and notes where it starts.
    pub fn begin_epoch(self: &Rc<Self>, epoch: LeaderEpoch) {
        let end = self.end_offset();
        self.state.borrow_mut().contents.epochs.begin(epoch, end);
        self.disown_purges_beyond(end);
    }

    /// The epoch that wrote `offset`.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().contents.epochs.at(offset)
    }

    /// The largest epoch up to `asked`, and the offset at which it ends.
    pub fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let contents = &self.state.borrow().contents;
        contents.epochs.end_of(asked, contents.end().offset)
    }

    /// Has `observer` called whenever an offset moves or trouble starts. There can be only one.
    pub fn observe(&self, observer: impl Fn() + 'static) {
        assert!(self.observer.set(Box::new(observer)).is_ok(), "{} has an observer", self.id);
    }

    /// Waits until `holds`, which is asked whenever an offset has moved. Trouble ends the wait,
    /// and leaves the outcome of pending appends unknown: after a shortage they are still written.
    pub async fn wait_until(&self, mut holds: impl FnMut() -> bool) -> Result<(), StorageError> {
        self.progress
            .wait_for(|| if holds() { Some(Ok(())) } else { self.trouble().map(Err) })
            .await
    }

    pub(super) fn key(&self) -> u64 {
        self.key
    }

    pub(super) fn announce(&self) {
        if let Some(observer) = self.observer.get() {
            observer();
        }
        self.progress.notify();
    }

    /// Why the log takes no appends at the moment.
    pub fn trouble(&self) -> Option<StorageError> {
        self.ended().or_else(|| self.state.borrow().shortages.first().cloned().map(Into::into))
    }

    /// Why the log will never do anything again.
    pub fn ended(&self) -> Option<StorageError> {
        self.state.borrow().closed.clone().or_else(|| self.store.ended())
    }

    fn ensure_open(&self) -> Result<(), StorageError> {
        self.ended().map_or(Ok(()), Err)
    }

    /// Repeats `attempt` for as long as the machine is short of space or descriptors, refusing
    /// appends meanwhile. Any other error ends the store. Returns whether it succeeded.
    async fn persevere(
        self: &Rc<Self>,
        mut attempt: impl AsyncFnMut() -> Result<(), FileError>,
    ) -> bool {
        let mut was_short = false;
        let succeeded = loop {
            if self.ended().is_some() {
                break false;
            }
            match attempt().await {
                Ok(()) => break true,
                Err(error) if !error.is_shortage() => self.store.end(error.into()),
                Err(error) => {
                    if !std::mem::replace(&mut was_short, true) {
                        tracing::error!("{} refuses appends until it can go on: {error}", self.id);
                        self.state.borrow_mut().shortages.push(error);
                        // What is written must not wait for this: retention goes by it.
                        self.make_durable_if_owed(None);
                        self.announce();
                    }
                    runtime::sleep(RETRY_AFTER_SHORTAGE).await;
                }
            }
        };
        if was_short {
            self.state.borrow_mut().shortages.pop();
        }
        succeeded
    }

    /// Passes on the outcome of a chore. Only a shortage leaves the store running.
    fn judge<T>(&self, outcome: Result<T, FileError>) -> Result<T, StorageError> {
        if let Err(error) = &outcome
            && !error.is_shortage()
        {
            self.store.end(error.clone().into());
        }
        Ok(outcome?)
    }
}

impl State {
    /// How much of what is below `end` is committed. In a log that has no replicas, all of it is.
    fn committed_below(&self, end: Offset) -> Offset {
        self.committed.map_or(end, |committed| committed.min(end))
    }
}

fn wall_clock() -> Timestamp {
    Timestamp(runtime::unix_millis())
}
