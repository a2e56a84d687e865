//! One pass of compaction. The shard only hands its steps to the pool, and appends go on meanwhile.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::dirt::Plan;
use super::{Log, State, wall_clock};
use crate::record::{HEADER_BYTES, Offset, Timestamp};
use crate::runtime::{self, Disk, FileError, Open, unblock, unblock_in_background};
use crate::storage::StorageError;
use crate::storage::aborts::{self, AbortSet, Aborted};
use crate::storage::compaction::{self, KeyMap, Markers, Rewrite, Stop, Visitor, swap};
use crate::storage::contents::Mark;
use crate::storage::index::TIME_ENTRY_BYTES;
use crate::storage::layout::{LOG, PartitionDir};
use crate::storage::scan::{Scanner, Verifier};
use crate::storage::segment::Segment;

/// A pass that is held back looks this often for a higher rate, or for the log's end.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Consecutive segments that become one.
struct Run {
    offsets: Range<Offset>,
    size_bytes: u64,
    newest_time: Timestamp,
}

impl Log {
    /// Compacts the closed segments now, however little is new in them. The store does this by
    /// itself when the topic's settings ask for it.
    pub async fn compact(self: &Rc<Self>) -> Result<(), StorageError> {
        self.prepare_for_compaction().await?;
        while self.compact_once().await? {}
        Ok(())
    }

    /// Returns whether there was anything to do.
    pub(in crate::storage) async fn compact_once(self: &Rc<Self>) -> Result<bool, StorageError> {
        let _alone = self.compaction.lock().await;
        let Some(plan) = self.plan() else { return Ok(false) };
        let outcome = self.pass(plan).await;
        if outcome.is_err() {
            self.with_files(|disk, directory| disk.remove_file(&swap::draft_file(directory)))
                .await?;
        }
        match outcome {
            // Retention has overtaken it.
            Err(StorageError::OutOfRange { .. }) => Ok(true),
            outcome => outcome.map(|()| true),
        }
    }

    async fn pass(
        self: &Rc<Self>,
        Plan { dirty, purged_end, .. }: Plan,
    ) -> Result<(), StorageError> {
        let (started, purged_end) = (runtime::now(), purged_end.unwrap_or_default());
        let keys =
            KeyMap::new(dirty.start, self.store.allowance().key_bytes, runtime::random() as u64);
        let keys = self.visit(&dirty, keys).await?;
        let sieve = unblock_in_background(move |_| keys.into_sieve(purged_end)).await;
        let (clean_end, runs) = (sieve.mapped.end, self.runs_reaching(sieve.mapped.end));
        let sparse_end = runs.last().map_or(clean_end, |run| run.offsets.end);
        // Only a new `purged_end` makes a replica that has been away start over.
        let markers =
            Markers::new(if purged_end > self.purged_end() { purged_end } else { Offset(0) });
        self.save_removals(|removals| {
            removals.sparse_end = removals.sparse_end.max(sparse_end);
            removals.purged_end = removals.purged_end.max(purged_end);
        })
        .await?;

        let remembered = self.state.borrow().contents.producers.remembered_offsets();
        let mut rewrite =
            Rewrite::new(sieve, markers, remembered, self.config().index_interval_bytes);
        let (before_bytes, mut after_bytes) = (runs.iter().map(|it| it.size_bytes).sum::<u64>(), 0);
        for run in runs {
            let segment;
            (rewrite, segment) = self.rewrite(&run, rewrite).await?;
            after_bytes += segment.size_bytes;
            // The last close of a removed file takes as long as many steps, so it is kept out of the swap.
            let originals = self.open_large_segments(&run).await?;
            self.swap(segment).await?;
            unblock_in_background(|_| drop(originals)).await;
        }

        // Giving back a large map takes milliseconds.
        let (tombstones_end, now) =
            (unblock_in_background(move |_| rewrite.tombstones_end()).await, wall_clock());
        self.save_removals(|removals| {
            removals.clean_end = removals.clean_end.max(clean_end);
            removals.forget_tombstones_below(purged_end);
            tombstones_end
                .filter(|&end| end > purged_end)
                .inspect(|&end| removals.note_tombstones(end, now));
        })
        .await?;
        tracing::info!(
            "compacted {} below offset {clean_end} from {before_bytes} to {after_bytes} bytes in {:.3?}",
            self.id,
            runtime::now() - started
        );
        Ok(())
    }

    /// Of the segments that start below `end`. No run makes a segment that the settings forbid.
    fn runs_reaching(&self, end: Offset) -> Vec<Run> {
        let (config, state, mut runs) = (self.config(), self.state.borrow(), Vec::<Run>::new());
        let entries = config.segment_index_bytes / TIME_ENTRY_BYTES;
        let indexed_bytes =
            entries.saturating_sub(1) * config.index_interval_bytes.max(HEADER_BYTES);
        let max_bytes = config.segment_bytes.min(indexed_bytes) as u64;
        for segment in state.contents.segments.iter().take_while(|segment| segment.base < end) {
            let (size_bytes, newest_time) = (segment.size_bytes, segment.newest_time());
            match runs.last_mut() {
                Some(run)
                    if run.size_bytes + size_bytes <= max_bytes
                        && segment.end - run.offsets.start <= i32::MAX as u64 =>
                {
                    run.offsets.end = segment.end;
                    run.size_bytes += size_bytes;
                    run.newest_time = run.newest_time.max(newest_time);
                }
                _ => runs.push(Run { offsets: segment.base..segment.end, size_bytes, newest_time }),
            }
        }
        runs
    }

    /// Leaves the run's successor in the draft file, synced.
    async fn rewrite(
        &self,
        run: &Run,
        mut rewrite: Rewrite,
    ) -> Result<(Rewrite, Segment), StorageError> {
        let draft = self.with_files(|disk, directory| {
            let path = swap::draft_file(directory);
            disk.remove_file(&path).and_then(|()| disk.open(&path, Open::Create))
        });
        let Range { start, end } = run.offsets;
        rewrite.begin(draft.await?, Segment::new(start, run.newest_time), end);
        let mut rewrite = self.visit(&run.offsets, rewrite).await?;
        self.judge(unblock(move |_| rewrite.finish().map(|segment| (rewrite, segment))).await)
    }

    /// Shows `visitor` the segments that hold `offsets`, until it has had enough.
    async fn visit<V: Visitor>(
        &self,
        offsets: &Range<Offset>,
        mut visitor: V,
    ) -> Result<V, StorageError> {
        let mut next = offsets.start;
        while next < offsets.end {
            let (base, end) = self.with_segment(next, |segment| (segment.base, segment.end))?;
            let verifier = Verifier::new(base, self.sparse_end());
            let opening = self.with_files(move |disk, directory| {
                disk.open(&directory.file(base, LOG), Open::Existing)
            });
            let file =
                opening.await.or_else(|error| self.with_segment(base, |_| ()).and(Err(error)))?;
            let stop;
            let aborted = self.aborted_in(base..end).await?;
            (visitor, stop) = self.visit_file(file, verifier, end, aborted, visitor).await?;
            next = if stop == Stop::HadEnough { offsets.end } else { end };
        }
        Ok(visitor)
    }

    async fn visit_file<V: Visitor>(
        &self,
        file: runtime::File,
        verifier: Verifier,
        end: Offset,
        aborted: Vec<Aborted>,
        mut visitor: V,
    ) -> Result<(V, Stop), StorageError> {
        let opening = move |_: &Disk| {
            Ok::<_, StorageError>((Scanner::new(file, 0, verifier)?, AbortSet::new(&aborted)))
        };
        let (mut scanner, mut aborted) = unblock_in_background(opening).await?;
        loop {
            let (started, step_bytes) = (runtime::now(), self.store.allowance().step_bytes);
            let stepping = unblock_in_background(move |_| {
                let outcome = compaction::step(&mut scanner, &aborted, &mut visitor, step_bytes)?;
                Ok::<_, StorageError>((scanner, aborted, visitor, outcome))
            });
            let (stop, moved_bytes);
            (scanner, aborted, visitor, (stop, moved_bytes)) = stepping.await?;
            self.pace(started, moved_bytes).await?;
            match stop {
                Stop::Pause => {}
                Stop::EndOfFile => return scanner.ensure_ends_at(end).map(|()| (visitor, stop)),
                Stop::HadEnough => return Ok((visitor, stop)),
            }
        }
    }

    /// Waits until a step has taken as long as the rate asks.
    async fn pace(
        &self,
        started: runtime::Instant,
        moved_bytes: usize,
    ) -> Result<(), StorageError> {
        loop {
            self.ensure_open()?;
            let seconds = moved_bytes as f64 / self.store.allowance().bytes_per_second;
            match started + Duration::from_secs_f64(seconds) - runtime::now() {
                Duration::ZERO => return Ok(()),
                left => runtime::sleep(left.min(LONGEST_PAUSE)).await,
            }
        }
    }

    /// There are at most 16.
    async fn open_large_segments(&self, run: &Run) -> Result<Vec<runtime::File>, StorageError> {
        let bases: Vec<_> = {
            let is_large = |it: &&Segment| {
                run.offsets.contains(&it.base) && it.size_bytes > run.size_bytes / 16
            };
            self.state
                .borrow()
                .contents
                .segments
                .iter()
                .filter(is_large)
                .map(|it| it.base)
                .collect()
        };
        self.with_files(move |disk, directory| {
            Ok(bases
                .into_iter()
                .flat_map(|base| disk.open(&directory.file(base, LOG), Open::Existing))
                .collect())
        })
        .await
    }

    /// Readers of these offsets wait meanwhile, so that none pairs one file with another's index.
    async fn swap(&self, mut successor: Segment) -> Result<(), StorageError> {
        let offsets = successor.base..successor.end;
        let _barred = self.bar_readers(offsets.clone()).await;
        let _chore = self.chore.lock().await;
        self.ensure_open().and(self.with_segment(offsets.start, |_| ()))?;
        let originals = {
            let segments = &self.state.borrow().contents.segments;
            let position_of = |offset| segments.partition_point(|segment| segment.base < offset);
            position_of(offsets.start)..position_of(offsets.end)
        };
        self.retire_from_journal(originals.end).await?;

        let index = std::sync::Arc::new(successor.index.take().expect("it was just built"));
        let swap = move |disk: &Disk, directory: &PartitionDir| {
            swap::carry_out(disk, directory, &offsets)?;
            aborts::save(disk, directory, offsets.start, &[])
                .or_else(FileError::unless_shortage)?;
            index.save_whole(disk, directory)
        };
        self.change_files(&self.store.chores, self.uncache(originals.clone()), swap).await?;

        let State { contents, writer, syncer, swaps, .. } = &mut *self.state.borrow_mut();
        *swaps += 1;
        let end =
            Mark { offset: successor.end, segment: successor.base, position: successor.size_bytes };
        let marks = syncer.marks().into_iter().chain([&mut writer.written]);
        marks.filter(|mark| mark.segment < end.offset).for_each(|mark| *mark = end);
        contents.segments.drain(originals.start + 1..originals.end);
        contents.segments[originals.start] = successor;
        Ok(())
    }

    /// Once the log is closed, its directory may be a successor's.
    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Disk, &PartitionDir) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, StorageError> {
        let (_chore, directory) = (self.chore.lock().await, self.directory.clone());
        self.ensure_open()?;
        Ok(unblock(move |disk| work(disk, &directory)).await?)
    }
}
