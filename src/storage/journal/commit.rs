//! Turns the journal's queue into frames, and writes them.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;

use futures_util::future::{Either, select};

use super::file::{FORMAT, JournalFile};
use super::{InUse, Journal, MAX_FRAME_BYTES, Never, Queued, State, entry};
use crate::metrics::Latencies;
use crate::runtime::{self, DirectBuffer, FileError, Instant, Task, spawn};
use crate::storage::frames::FRAME_HEADER_BYTES;

/// While one frame is being written, a second starts once this much is queued, so that the disk
/// does not idle between them. Less than this is cheaper to gather into one.
const OVERLAP_BYTES: usize = 32 << 10;

/// A frame that is being written.
struct Commit {
    write: Task<Result<(), FileError>>,
    entries: Vec<Queued>,
    position: u64,
    started: Instant,
}

impl Journal {
    pub(super) async fn keep_committing(
        &self,
        latencies: &RefCell<Latencies>,
    ) -> Result<Never, FileError> {
        let mut buffers = VecDeque::from([DirectBuffer::default(), DirectBuffer::default()]);
        loop {
            let take_file = || {
                let mut state = self.state.borrow_mut();
                if state.queue.is_empty() { None } else { state.free.pop() }
            };
            let mut active =
                InUse { file: self.work.wait_for(take_file).await, logs: BTreeMap::new() };
            self.change(|state| state.active_room_bytes = Some(active.file.room_bytes()));
            self.fill(&mut active, &mut buffers, latencies).await?;
            self.change(|state| {
                state.active_room_bytes = None;
                state.sealed = state.committed;
                state.sealed_files.push(active);
            });
        }
    }

    /// Commits to one file until it is time to seal it. Frames are credited in their order.
    async fn fill(
        &self,
        active: &mut InUse,
        buffers: &mut VecDeque<DirectBuffer>,
        latencies: &RefCell<Latencies>,
    ) -> Result<(), FileError> {
        let mut commits = VecDeque::<Commit>::new();
        loop {
            let (in_flight, room_bytes) = (commits.len(), active.file.room_bytes());
            let may_start = |state: &State| match in_flight {
                0 => true,
                1 => state.queued_bytes >= OVERLAP_BYTES,
                _ => false,
            };
            let startable = || {
                let state = self.state.borrow();
                let count = if may_start(&state) && !state.must_seal() {
                    state.entries_that_fit(room_bytes)
                } else {
                    0
                };
                let is_over = in_flight == 0 && (state.must_seal() || !state.queue.is_empty());
                (count > 0 || is_over).then_some(count)
            };
            let count = match commits.front_mut() {
                None => self.work.wait_for(startable).await,
                Some(oldest) => {
                    match select(&mut oldest.write, pin!(self.work.wait_for(startable))).await {
                        Either::Right((count, _)) => count,
                        Either::Left((outcome, _)) => {
                            outcome?;
                            self.credit(
                                commits.pop_front().expect("it has just ended"),
                                active,
                                latencies,
                            );
                            continue;
                        }
                    }
                }
            };
            if count == 0 {
                return Ok(());
            }
            let durable_bytes =
                commits.front().map_or(active.file.position, |oldest| oldest.position);
            buffers.rotate_left(1);
            commits.push_back(self.start(count, &mut active.file, durable_bytes, &mut buffers[0]));
        }
    }

    fn start(
        &self,
        count: usize,
        file: &mut JournalFile,
        durable_bytes: u64,
        buffer: &mut DirectBuffer,
    ) -> Commit {
        let mut state = self.state.borrow_mut();
        let mut entries: Vec<_> = state.queue.drain(..count).collect();
        let payload_bytes = entries.iter().map(|entry| entry.size_bytes).sum();
        let frame = buffer.fill(FORMAT.frame_bytes(payload_bytes), |frame| {
            let mut payload = &mut frame[FRAME_HEADER_BYTES..];
            for Queued { log, end, chunks, .. } in &mut entries {
                entry::encode(&mut payload, log.id(), *end, &std::mem::take(chunks));
            }
            FORMAT.finish_frame(frame, payload_bytes, file.nonce, durable_bytes);
        });
        let (position, write) = (file.position, spawn(file.commit(frame)));
        state.queued_bytes -= payload_bytes;
        state.active_room_bytes = Some(file.room_bytes());
        Commit { write, entries, position, started: runtime::turn_time() }
    }

    fn credit(
        &self,
        Commit { entries, started, .. }: Commit,
        active: &mut InUse,
        latencies: &RefCell<Latencies>,
    ) {
        latencies.borrow_mut().record(runtime::turn_time() - started);
        self.state.borrow_mut().committed.0 += entries.len() as u64;
        for Queued { log, end, .. } in entries {
            log.made_durable(end);
            active.logs.entry(log.key()).or_insert(log);
        }
    }
}

impl State {
    /// Whether somebody waits for entries of the active file to be retired.
    fn must_seal(&self) -> bool {
        self.sealed < self.wanted_retired && self.wanted_retired <= self.committed
    }

    /// How many of the queued entries go into one frame, in a file with so much room.
    fn entries_that_fit(&self, room_bytes: usize) -> usize {
        let mut frame_bytes = FRAME_HEADER_BYTES;
        let fits = |entry: &&Queued| {
            frame_bytes += entry.size_bytes;
            frame_bytes <= room_bytes.min(MAX_FRAME_BYTES)
        };
        self.queue.iter().take_while(fits).count()
    }
}
