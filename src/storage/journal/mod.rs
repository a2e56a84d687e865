//! Group commit: one sync for many partitions.
//!
//! A sync costs by the file, so small appends are copied to the shard's journal, and one write
//! there makes them all durable. Whatever arrives meanwhile shares the next write. A file that has
//! filled is *retired* in the background: its logs sync their segments, and it is used again.

mod commit;
mod entry;
mod file;
mod replay;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, try_join3};

pub use self::file::JournalFile;
pub use self::replay::replay;
use super::Log;
use super::contents::Mark;
use crate::metrics::Latencies;
use crate::runtime::{self, BLOCK_BYTES, Chunks, FileError, Notify, unblock};

/// The journal's space is split into this many files, which are made as they are needed.
const FILE_COUNT: usize = 16;

/// Writing more than this twice costs more than syncing its own file.
const MAX_ENTRY_BYTES: usize = 128 << 10;
const MAX_FRAME_BYTES: usize = 1 << 20;

const RETRY_AFTER_SHORTAGE: Duration = Duration::from_secs(5);

/// Entries are numbered from 1, in the order in which they are committed and retired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

pub struct Journal {
    directory: PathBuf,
    file_bytes: u64,
    state: RefCell<State>,
    /// Something was queued, or the committer has another reason to look.
    work: Notify,
    /// A file changed hands, or a retirement was asked for or finished.
    upkeep: Notify,
}

/// `retired <= sealed <= committed <= issued`.
#[derive(Default)]
struct State {
    queue: VecDeque<Queued>,
    queued_bytes: usize,
    /// What is left of the file that the committer holds.
    active_room_bytes: Option<usize>,
    free: Vec<JournalFile>,
    sealed_files: Vec<InUse>,
    file_count: usize,
    issued: Ticket,
    committed: Ticket,
    sealed: Ticket,
    retired: Ticket,
    wanted_retired: Ticket,
    closed: bool,
}

struct Queued {
    log: Rc<Log>,
    end: Mark,
    chunks: Chunks,
    size_bytes: usize,
}

/// A file, and the logs that it holds bytes of.
struct InUse {
    file: JournalFile,
    logs: BTreeMap<u64, Rc<Log>>,
}

impl Journal {
    /// Takes over those of the empty `files` that fit its size, and returns the others.
    pub fn new(
        directory: PathBuf,
        size_bytes: u64,
        files: Vec<JournalFile>,
    ) -> (Self, Vec<JournalFile>) {
        let file_bytes =
            (size_bytes / FILE_COUNT as u64).max(64 << 10).next_multiple_of(BLOCK_BYTES as u64);
        let (mut free, mut surplus): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.size_bytes() == file_bytes);
        surplus.extend(free.drain(free.len().min(FILE_COUNT)..));
        let state = State { file_count: free.len(), free, ..State::default() }.into();
        (
            Self {
                directory,
                file_bytes,
                state,
                work: Notify::default(),
                upkeep: Notify::default(),
            },
            surplus,
        )
    }

    /// Whether an entry is small enough, and there is room for it. If not, sync its segment.
    pub fn takes(&self, length: usize) -> bool {
        let state = self.state.borrow();
        let room_bytes =
            state.active_room_bytes.unwrap_or(0) + state.free.len() * self.file_bytes as usize;
        length <= MAX_ENTRY_BYTES.min(self.file_bytes as usize / 2)
            && state.queued_bytes + length < room_bytes
    }

    /// Queues the bytes that end at `end`. When they are durable, the log is told.
    pub fn add(&self, log: Rc<Log>, end: Mark, chunks: Chunks) -> Ticket {
        let size_bytes = entry::size_bytes(log.id(), chunks.iter().map(|chunk| chunk.len()).sum());
        let mut state = self.state.borrow_mut();
        state.queue.push_back(Queued { log, end, chunks, size_bytes });
        state.queued_bytes += size_bytes;
        state.issued.0 += 1;
        self.work.notify();
        state.issued
    }

    pub fn last_ticket(&self) -> Ticket {
        self.state.borrow().issued
    }

    /// Waits until no replay can bring back any entry up to `ticket`. False if that never comes.
    pub async fn retire(&self, ticket: Ticket) -> bool {
        self.change(|state| state.wanted_retired = state.wanted_retired.max(ticket));
        self.upkeep
            .wait_for(|| {
                let state = self.state.borrow();
                (state.retired >= ticket || state.closed).then_some(state.retired >= ticket)
            })
            .await
    }

    /// Lets go of everything, and returns the empty files.
    pub fn close(&self) -> Vec<JournalFile> {
        self.change(|state| {
            std::mem::replace(
                state,
                State { closed: true, retired: state.retired, ..State::default() },
            )
        })
        .free
    }

    /// Does the journal's work until the disk fails.
    pub async fn run(&self, sync_latency: &RefCell<Latencies>) -> FileError {
        let tasks =
            try_join3(self.keep_committing(sync_latency), self.keep_retiring(), self.keep_spares());
        match tasks.await {
            Ok((never, ..)) => match never {},
            Err(error) => error,
        }
    }

    /// Retiring syncs every log concerned, so it waits until half of the journal is in use.
    async fn keep_retiring(&self) -> Result<Never, FileError> {
        loop {
            let take_sealed = || {
                let mut state = self.state.borrow_mut();
                let is_due = state.sealed_files.len() >= FILE_COUNT / 2
                    || state.retired < state.wanted_retired && state.wanted_retired <= state.sealed
                    || state.free.is_empty()
                        && state.active_room_bytes.is_none()
                        && !state.sealed_files.is_empty();
                is_due.then(|| (std::mem::take(&mut state.sealed_files), state.sealed))
            };
            let (mut files, through) = self.upkeep.wait_for(take_sealed).await;
            let logs: BTreeMap<_, _> =
                files.iter_mut().flat_map(|file| std::mem::take(&mut file.logs)).collect();
            if join_all(logs.values().map(Log::release_journal)).await.contains(&false) {
                // The store has failed. The entries must stay, for the replay at the next start.
                return std::future::pending().await;
            }
            for InUse { mut file, .. } in files {
                file.clear().await?;
                self.change(|state| state.free.push(file));
            }
            self.change(|state| state.retired = through);
        }
    }

    /// An idle journal has one file. One in use keeps two more ready.
    async fn keep_spares(&self) -> Result<Never, FileError> {
        loop {
            self.upkeep
                .wait_until(|| {
                    let state = self.state.borrow();
                    let wanted =
                        if state.committed == Ticket(0) && state.active_room_bytes.is_none() {
                            1
                        } else {
                            2
                        };
                    state.free.len() < wanted && state.file_count < FILE_COUNT
                })
                .await;
            match JournalFile::create(&self.directory, self.file_bytes).await {
                Ok(file) => self.change(|state| {
                    state.free.push(file);
                    state.file_count += 1;
                }),
                Err(error) if error.is_shortage() => runtime::sleep(RETRY_AFTER_SHORTAGE).await,
                Err(error) => return Err(error),
            }
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.work.notify();
        self.upkeep.notify();
        change(&mut self.state.borrow_mut())
    }
}

type Never = std::convert::Infallible;

/// Deletes empty files that are not needed.
pub async fn discard(files: Vec<JournalFile>) -> Result<(), FileError> {
    unblock(|disk| files.into_iter().try_for_each(|file| disk.remove_file(file.path()))).await
}
