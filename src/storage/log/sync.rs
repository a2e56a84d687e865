//! Making appends durable: through the journal when they are small, else by syncing their segments.

use std::rc::Rc;
use std::time::Duration;

use smallvec::smallvec;

use super::append::Write;
use super::{Log, State};
use crate::record::Offset;
use crate::runtime::{self, BLOCK_BYTES, Chunks, FileError, spawn, unblock};
use crate::storage::StorageError;
use crate::storage::contents::Mark;
use crate::storage::layout::RecoveryPoint;

/// A longer `flush.ms` is Kafka's way to say "never".
const LONGEST_FLUSH_INTERVAL: Duration = Duration::from_secs(365 * 24 * 60 * 60);

const WRITEBACK_BYTES: u64 = 256 << 10;

pub(super) struct Syncer {
    /// Everything below this has to become durable.
    pub sync_to: Offset,
    /// Everything below this has to be synced in its segment, for a checkpoint or the journal.
    segments_to: Offset,
    /// The end of what is durable or queued in the journal. The next entry must start here.
    covered: Mark,
    pub durable: Mark,
    pub synced: Offset,
    pub running: bool,
    timer_is_set: bool,
}

impl Syncer {
    pub fn new(synced: Mark) -> Self {
        Self {
            sync_to: Offset(0),
            segments_to: Offset(0),
            covered: synced,
            durable: synced,
            synced: synced.offset,
            running: false,
            timer_is_set: false,
        }
    }

    /// For a swap, which changes the positions in a segment.
    pub fn marks(&mut self) -> [&mut Mark; 2] {
        [&mut self.covered, &mut self.durable]
    }

    fn owes_sync(&self, written: Mark) -> bool {
        self.covered.offset < self.sync_to.min(written.offset)
    }

    fn owes_segment_sync(&self) -> bool {
        self.synced < self.segments_to
    }
}

impl Log {
    /// Waits until all that has been appended survives a power cut. Concurrent calls, on any of a
    /// store's logs, share one write to the disk.
    pub async fn sync(self: &Rc<Self>) -> Result<(), StorageError> {
        let end = self.end_offset();
        self.request_sync(end);
        self.wait_until(|| self.durable_offset() >= end).await
    }

    /// Has everything below `end` made durable, without waiting for that.
    pub fn request_sync(self: &Rc<Self>, end: Offset) {
        let mut state = self.state.borrow_mut();
        state.syncer.sync_to = state.syncer.sync_to.max(end.min(state.contents.end().offset));
        // A write that is under way will see to it when it ends.
        if !state.writer.running {
            drop(state);
            self.make_durable_if_owed(None);
        }
    }

    /// Everything below this has been asked to become durable.
    pub fn sync_requested_offset(&self) -> Offset {
        self.state.borrow().syncer.sync_to
    }

    pub(super) fn apply_flush_settings(self: &Rc<Self>, end: Offset) {
        let mut state = self.state.borrow_mut();
        let syncer = &mut state.syncer;
        if end - syncer.sync_to.max(syncer.durable.offset) >= self.config().flush_messages {
            syncer.sync_to = end;
        } else if self.config().flush_interval < LONGEST_FLUSH_INTERVAL
            && !std::mem::replace(&mut syncer.timer_is_set, true)
        {
            let (log, interval) = (Rc::downgrade(self), self.config().flush_interval);
            spawn(async move {
                runtime::sleep(interval).await;
                if let Some(log) = log.upgrade() {
                    log.state.borrow_mut().syncer.timer_is_set = false;
                    log.request_sync(log.end_offset());
                }
            })
            .detach();
        }
    }

    /// Usually all that is owed is the write that has just ended, whose bytes are still at hand.
    pub(super) fn make_durable_if_owed(self: &Rc<Self>, just_written: Option<Write>) {
        let mut state = self.state.borrow_mut();
        if !state.syncer.owes_sync(state.writer.written) {
            return;
        }
        match just_written {
            Some(write)
                if write.start.offset == state.syncer.covered.offset
                    && self.store.journal.takes(write.size_bytes()) =>
            {
                self.add_to_journal(&mut state, write.end, write.chunks);
            }
            _ => self.start_syncing(&mut state),
        }
    }

    pub(in crate::storage) fn made_durable(&self, end: Mark) {
        let mut state = self.state.borrow_mut();
        state.syncer.durable = state.syncer.durable.max(end);
        state.syncer.covered = state.syncer.covered.max(end);
        drop(state);
        self.announce();
    }

    /// Waits until the journal's entries for this log are not needed. False if they always will be.
    pub(in crate::storage) async fn release_journal(self: &Rc<Self>) -> bool {
        let covered = self.state.borrow().syncer.covered.offset;
        self.sync_in_segments(covered).await.is_ok() || self.state.borrow().closed.is_some()
    }

    /// Waits, through any shortage, until the segments are synced below `end`, which is written.
    pub(super) async fn sync_in_segments(self: &Rc<Self>, end: Offset) -> Result<(), StorageError> {
        {
            let mut state = self.state.borrow_mut();
            assert!(end <= state.writer.written.offset, "{}: {end} is not written", self.id);
            state.syncer.segments_to = state.syncer.segments_to.max(end);
            if state.syncer.owes_segment_sync() {
                self.start_syncing(&mut state);
            }
        }
        let is_done = || self.state.borrow().syncer.synced >= end;
        self.progress
            .wait_for(|| if is_done() { Some(Ok(())) } else { self.ended().map(Err) })
            .await
    }

    fn add_to_journal(self: &Rc<Self>, state: &mut State, end: Mark, chunks: Chunks) {
        if state.closed.is_none()
            && let Some(segment) = state.contents.segment_at(end.segment)
        {
            segment.journal_ticket = self.store.journal.add(self.clone(), end, chunks);
            let before = std::mem::replace(&mut state.syncer.covered, end);
            self.pace_writeback(before.position_in(end.segment).unwrap_or(0), end);
        }
    }

    /// Retiring the journal will sync these bytes. Written in small steps, they share the disk with
    /// the journal's commits; all at once, they would hold those up for tens of milliseconds.
    fn pace_writeback(&self, from: u64, end: Mark) {
        // Partitions that fill at the same rate must not all take their steps at the same moment.
        let phase_bytes = self.key * 7 * BLOCK_BYTES as u64 % WRITEBACK_BYTES;
        let last_step =
            |position: u64| (position + phase_bytes) / WRITEBACK_BYTES * WRITEBACK_BYTES;
        let (position, step_end) = (
            last_step(from).saturating_sub(phase_bytes),
            last_step(end.position).saturating_sub(phase_bytes),
        );
        if position < step_end
            && let Some(file) = self.store.caches.borrow_mut().files.get((self.key, end.segment))
        {
            let store = self.store.clone();
            spawn(async move {
                if let Ok(_permit) = store.writebacks.try_acquire() {
                    file.start_writeback(position, (step_end - position) as u32).await;
                }
            })
            .detach();
        }
    }

    fn start_syncing(self: &Rc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.syncer.running, true) {
            spawn(self.clone().keep_syncing()).detach();
        }
    }

    /// One sync at a time: the kernel reports a failure once, and a second sync would miss it.
    async fn keep_syncing(self: Rc<Self>) {
        let is_owed = || {
            let State { syncer, writer, .. } = &*self.state.borrow();
            syncer.owes_segment_sync() || syncer.owes_sync(writer.written)
        };
        while is_owed() && self.persevere(async || self.sync_once().await).await {}
        self.state.borrow_mut().syncer.running = false;
        self.announce();
    }

    async fn sync_once(self: &Rc<Self>) -> Result<(), FileError> {
        let (covered, written, may_use_journal) = {
            let State { syncer, writer, .. } = &*self.state.borrow();
            (syncer.covered, writer.written, !syncer.owes_segment_sync())
        };
        let start = covered.position_in(written.segment).filter(|&start| start < written.position);
        match start.map(|start| (start, (written.position - start) as usize)) {
            Some((start, length)) if may_use_journal && self.store.journal.takes(length) => {
                let bytes = self.file(written.segment).await?.read(start, length).await?;
                self.add_to_journal(&mut self.state.borrow_mut(), written, smallvec![bytes]);
                Ok(())
            }
            _ => self.sync_segments().await,
        }
    }

    pub(super) fn recovery_point(&self, synced: Offset) -> RecoveryPoint {
        let committed = self.state.borrow().committed_below(synced);
        RecoveryPoint { topic_id: self.id.topic_id, synced, committed }
    }

    async fn sync_segments(self: &Rc<Self>) -> Result<(), FileError> {
        let _permit = self.store.syncs.acquire().await;
        let started = runtime::now();
        // A sync covers only the writes that had ended when it began.
        let (end, bases) = {
            let State { contents, writer, syncer, .. } = &*self.state.borrow();
            let unsynced =
                contents.segments.iter().rev().take_while(|segment| segment.end > syncer.synced);
            let bases =
                unsynced.map(|segment| segment.base).filter(|&base| base < writer.written.offset);
            (writer.written, bases.collect::<Vec<_>>())
        };
        let (directory, point) = (self.directory.clone(), self.recovery_point(end.offset));
        let unsynced = self.state.borrow().on_disk.unsynced_up_to(end.segment);
        // One job, since each step through the driver would wait for a turn of a busy shard.
        let syncing = unblock(move |disk| {
            directory.sync_segments(disk, bases)?;
            directory.sync_names(disk, unsynced)?;
            directory.set_recovery_point(disk, point)
        });
        syncing.await?;

        self.state.borrow_mut().on_disk.mark_named(end.segment);
        self.store.latencies.segments.borrow_mut().record(runtime::now() - started);
        self.state.borrow_mut().syncer.synced = end.offset;
        self.state.borrow_mut().saved.committed = point.committed;
        self.made_durable(end);
        self.checkpoint_if_cheap();
        Ok(())
    }
}
