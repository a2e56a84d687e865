//! One partition's log.
//!
//! An append is given its offsets at once, and then moves through three marks: *written* to the
//! page cache, *durable* in the journal or its segment, and *synced* in its segment.

mod append;
mod checkpoint;
mod files;
mod read;
mod retention;
mod search;
mod sync;
mod tail;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use self::append::Appended;
use self::append::Writer;
use self::checkpoint::Saved;
use self::files::OnDisk;
pub use self::read::{Piece, ReadLimits, Slice};
pub use self::search::Found;
use self::sync::Syncer;
use self::tail::Tail;
use super::contents::{Contents, Mark};
use super::layout::PartitionDir;
use super::recovery::Recovered;
use super::store::Shared;
use super::{PartitionId, StorageError};
use crate::config::TopicConfig;
use crate::record::{LeaderEpoch, Offset, Timestamp};
use crate::runtime::{self, FileError, Mutex, Notify};

const RETRY_AFTER_SHORTAGE: Duration = Duration::from_millis(250);

/// A partition's records, on the core of its [`super::Store`].
pub struct Log {
    store: Rc<Shared>,
    /// Unique within the store.
    key: u64,
    id: PartitionId,
    directory: PartitionDir,
    config: Arc<TopicConfig>,
    state: RefCell<State>,
    /// A mark has moved, or the log has run into trouble.
    progress: Notify,
    observer: OnceCell<Box<dyn Fn()>>,
    /// Held for a checkpoint, retention or deletion, which never overlap.
    chore: Mutex<()>,
}

/// `syncer.synced <= syncer.durable <= syncer.covered <= writer.written <= contents.end()`.
struct State {
    contents: Contents,
    writer: Writer,
    syncer: Syncer,
    tail: Tail,
    saved: Saved,
    on_disk: OnDisk,
    /// The shortage that the writer, the syncer or both are waiting out.
    shortages: Vec<FileError>,
    deleted: bool,
}

impl Log {
    pub(super) fn new(
        store: &Rc<Shared>,
        id: PartitionId,
        config: Arc<TopicConfig>,
        recovered: Option<Recovered>,
    ) -> Rc<Self> {
        let on_disk = OnDisk::new(recovered.as_ref());
        let Recovered { contents, synced, snapshot, unsaved_bytes } =
            recovered.unwrap_or_else(|| Recovered {
                contents: Contents::new(wall_clock()),
                synced: Mark::default(),
                snapshot: None,
                unsaved_bytes: 0,
            });
        store.add_dirty_bytes(unsaved_bytes);
        let state = State {
            writer: Writer::new(contents.end()),
            syncer: Syncer::new(synced),
            tail: Tail::default(),
            saved: Saved::new(snapshot, synced.offset, unsaved_bytes),
            contents,
            on_disk,
            shortages: Vec::new(),
            deleted: false,
        };
        let log = Rc::new(Self {
            store: store.clone(),
            key: store.new_key(),
            directory: PartitionDir::new(store.data_dir.path(), &id),
            id,
            config,
            state: state.into(),
            progress: Notify::default(),
            observer: OnceCell::new(),
            chore: Mutex::new(()),
        });
        store.logs.borrow_mut().insert(log.key, log.clone());
        log
    }

    pub fn id(&self) -> &PartitionId {
        &self.id
    }

    pub fn config(&self) -> &TopicConfig {
        &self.config
    }

    /// The first offset that retention has left.
    pub fn start_offset(&self) -> Offset {
        self.state.borrow().contents.start()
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

    /// Stamps appends with `epoch` from now on, and notes where it starts.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        let contents = &mut self.state.borrow_mut().contents;
        contents.epochs.begin(epoch, contents.end().offset);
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
    fn trouble(&self) -> Option<StorageError> {
        self.ended().or_else(|| self.state.borrow().shortages.first().cloned().map(Into::into))
    }

    /// Why the log will never do anything again.
    fn ended(&self) -> Option<StorageError> {
        if self.state.borrow().deleted { Some(StorageError::Closed) } else { self.store.ended() }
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

fn wall_clock() -> Timestamp {
    Timestamp(runtime::unix_millis())
}
