//! Appending. All the batches of one turn go to their segment in one write, and only one write is
//! in flight, so what is written never has a gap.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use rustc_hash::FxBuildHasher;

use super::{Log, State, wall_clock};
use crate::config::TimestampType;
use crate::record::{Batch, Header, Marker, Offset, Timestamp};
use crate::runtime::{Chunks, File, FileError, spawn};
use crate::storage::StorageError;
use crate::storage::contents::{Contents, Mark};

/// Writing into space that was set aside costs up to a third less. A segment gets as much again as
/// it has, within these bounds, so a small partition wastes nothing.
const PREALLOCATION_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=32 << 20;

/// Where a batch went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    /// The offset after its last record.
    pub end_offset: Offset,
    /// When it was appended, by the broker's clock.
    pub time: Timestamp,
}

pub(super) struct Writer {
    pub written: Mark,
    /// One for each segment. Its size is bounded by whoever appends.
    pending: VecDeque<Write>,
    pub running: bool,
    /// The segment that has space set aside, and up to where.
    pub preallocated: (Offset, u64),
    held_for: Option<LocalBoxFuture<'static, ()>>,
}

/// Consecutive batches of one segment.
pub(super) struct Write {
    pub start: Mark,
    pub end: Mark,
    pub chunks: Chunks,
}

impl Write {
    pub fn size_bytes(&self) -> usize {
        (self.end.position - self.start.position) as usize
    }
}

impl Writer {
    pub fn new(written: Mark) -> Self {
        Self {
            written,
            pending: VecDeque::new(),
            running: false,
            preallocated: (Offset(0), 0),
            held_for: None,
        }
    }
}

impl Log {
    /// Gives the batch its offsets, and queues it to be written when this turn ends. A repeat of
    /// one of an idempotent producer's last five batches is answered with the original's place.
    ///
    /// The queue has no limit of its own: wait for [`Self::flush`] or [`Self::sync`] now and then.
    pub fn append(self: &Rc<Self>, batch: Batch) -> Result<Appended, StorageError> {
        self.ensure_fits(&batch)?;
        self.append_and_share(batch).map(|(appended, _)| appended)
    }

    pub fn ensure_fits(&self, batch: &Batch) -> Result<(), StorageError> {
        let fits = batch.as_bytes().len() <= self.config().segment_bytes;
        if fits { Ok(()) } else { Err(StorageError::LargerThanSegment) }
    }

    /// Like [`Self::append`]. Unless the batch is a repeat, it also returns it as it is stored.
    /// One that is larger than a segment gets a segment to itself.
    pub fn append_and_share(
        self: &Rc<Self>,
        mut batch: Batch,
    ) -> Result<(Appended, Option<Bytes>), StorageError> {
        if let Some(trouble) = self.trouble() {
            return Err(trouble);
        }
        let mut state = self.state.borrow_mut();
        let base_offset = state.contents.end().offset;
        let marker = Marker::parse(batch.header(), batch.as_bytes());
        if let Some(original) =
            state.contents.producers.check(batch.header(), marker, base_offset)?
        {
            return Ok((original, None));
        }
        let time = wall_clock();
        batch.stamp(base_offset, state.contents.epochs.latest().unwrap_or_default());
        if self.config().timestamp_type == TimestampType::LogAppendTime {
            batch.stamp_log_append_time(time);
        }
        if self.must_roll(&state.contents, batch.header(), time) {
            state.contents.roll(time);
        }
        let (start, end_offset) = (state.contents.end(), batch.header().end_offset());
        state.contents.add(
            batch.header(),
            batch.as_bytes(),
            self.config().index_interval_bytes,
            time,
        );

        let bytes = batch.into_bytes();
        self.enqueue(&mut state, start, bytes.clone());
        drop(state);

        self.apply_flush_settings(end_offset);
        Ok((Appended { base_offset, end_offset, time }, Some(bytes)))
    }

    /// Waits until all that has been appended is in the page cache.
    pub async fn flush(&self) -> Result<(), StorageError> {
        let end = self.end_offset();
        self.wait_until(|| self.written_offset() >= end).await
    }

    /// Keeps the first write back until `ready`: an earlier topic may still have the directory.
    pub fn hold_writes_until(&self, ready: impl Future<Output = ()> + 'static) {
        self.state.borrow_mut().writer.held_for = Some(Box::pin(ready));
    }

    pub(super) async fn wait_while_held(&self) {
        let held_for = self.state.borrow_mut().writer.held_for.take();
        if let Some(ready) = held_for {
            ready.await;
        }
    }

    pub(super) fn must_roll(&self, contents: &Contents, next: Header<'_>, now: Timestamp) -> bool {
        let jitter = FxBuildHasher.hash_one((self.id.key(), contents.active().base));
        contents.active().is_full_for(next, &self.config(), now, jitter)
    }

    /// Queues the bytes of the batches that the contents have from `start` on.
    pub(super) fn enqueue(self: &Rc<Self>, state: &mut State, start: Mark, bytes: Bytes) {
        let (end, State { writer, saved, .. }) = (state.contents.end(), state);
        saved.unsaved_bytes += bytes.len() as u64;
        self.store.add_dirty_bytes(bytes.len() as u64);
        if writer.pending.back().is_none_or(|write| write.end.segment != start.segment) {
            writer.pending.push_back(Write { start, end, chunks: Chunks::new() });
        }
        let write = writer.pending.back_mut().expect("just ensured");
        write.chunks.push(bytes);
        write.end = end;
        if !std::mem::replace(&mut writer.running, true) {
            spawn(self.clone().keep_writing()).detach();
        }
    }

    async fn keep_writing(self: Rc<Self>) {
        self.wait_while_held().await;
        let next = || self.state.borrow_mut().writer.pending.pop_front();
        while let Some(write) = next() {
            if !self.persevere(async || self.write(&write).await).await {
                self.state.borrow_mut().writer.pending.clear();
                break;
            }
            self.finish(write);
        }
        self.state.borrow_mut().writer.running = false;
        if self.ended().is_some() {
            self.announce();
        }
    }

    /// After a failure the same bytes go to the same place again, so no offset is ever given twice.
    async fn write(&self, write: &Write) -> Result<(), FileError> {
        let file = self.file_to_write(write.start).await?;
        if write.end.position >= *PREALLOCATION_BYTES.start() || self.config().preallocates {
            self.preallocate(&file, write.end).await;
        }
        file.write(write.start.position, write.chunks.clone()).await
    }

    async fn preallocate(&self, file: &File, end: Mark) {
        if self.state.borrow().writer.preallocated >= (end.segment, end.position) {
            return;
        }
        let room = (self.config().segment_bytes as u64).saturating_sub(end.position);
        let wanted = if self.config().preallocates { u64::MAX } else { end.position };
        let length = wanted
            .min(*PREALLOCATION_BYTES.end())
            .min(self.store.data_dir.capacity_bytes() >> 10)
            .min(room);
        self.state.borrow_mut().writer.preallocated = (end.segment, end.position + length);
        // It only saves time, and not every file system can do it.
        let _ = file.allocate(end.position, length).await;
    }

    fn finish(self: &Rc<Self>, write: Write) {
        let before = std::mem::replace(&mut self.state.borrow_mut().writer.written, write.end);
        assert_eq!(before.offset, write.start.offset, "{} has a gap", self.id);
        if let State { committed: None, contents, .. } = &mut *self.state.borrow_mut() {
            contents.producers.transactions.settle(write.end.offset);
        }
        if before.segment != write.end.segment {
            self.start_checkpoint();
        }
        self.cache_write(&write);
        self.make_durable_if_owed(Some(write));
        self.announce();
    }
}
