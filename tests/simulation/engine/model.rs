//! Random work on a few logs, compared at every step with a list of batches in memory, through
//! kills and power cuts.

use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::try_join_all;
use ringwater::config::TopicConfig;
use ringwater::record::{
    Batch, BatchBuilder, Codec, LeaderEpoch, Offset, Producer, ProducerId, Timestamp,
};
use ringwater::runtime;
use ringwater::runtime::sim::{self, Machine};
use ringwater::storage::{Log, StorageError, Store};

use super::open_store;
use crate::seeds;

const RETENTION_BYTES: usize = 30_000;

/// What one log must hold.
#[derive(Default)]
struct Model {
    /// As stored, each with its records' timestamps.
    batches: Vec<(Batch, Vec<i64>)>,
    /// Below these offsets, records must survive a kill, and a power cut.
    written: Offset,
    durable: Offset,
    /// Retention may have deleted what is below this.
    deletable: Offset,
    epoch: LeaderEpoch,
}

/// Outlives the processes.
#[derive(Clone, Default)]
struct Models(Arc<[Mutex<Model>; 3]>);

impl Model {
    fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |(batch, _)| batch.header().end_offset())
    }

    fn since(&self, offset: Offset) -> &[(Batch, Vec<i64>)] {
        &self.batches
            [self.batches.partition_point(|(batch, _)| batch.header().end_offset() <= offset)..]
    }

    fn idempotent(&self) -> impl DoubleEndedIterator<Item = &Batch> {
        self.batches
            .iter()
            .map(|(batch, _)| batch)
            .filter(|batch| batch.header().producer().is_some())
    }

    fn next_batch(&self, rng: &mut Rng) -> (Batch, Vec<i64>) {
        let mut builder = BatchBuilder::default().compressed(rng.choice(Codec::ALL).unwrap());
        if rng.bool() {
            let base_sequence =
                self.idempotent().map(|batch| batch.header().record_count() as i32).sum();
            builder = builder.sent_by(Producer { id: ProducerId(7), epoch: 0, base_sequence });
        }
        // Times mostly rise, and often go back.
        let times: Vec<_> = (0..rng.usize(1..4))
            .map(|_| runtime::unix_millis() + 10 * self.batches.len() as i64 - rng.i64(0..100))
            .collect();
        for &time in &times {
            let mut value =
                vec![0; rng.choice([0, 30, 30, 30, 30, 700, 700, 6000, 40_000]).unwrap()];
            rng.fill(&mut value);
            builder.push(Timestamp(time), None, Some(&value), &[]);
        }
        (builder.build(), times)
    }
}

/// One log, beside its model.
struct Subject<'a> {
    log: Rc<Log>,
    model: &'a Mutex<Model>,
}

impl<'a> Subject<'a> {
    /// Checks what survived, and makes the model forget what was allowed to be lost.
    async fn recover(
        store: &Store,
        index: usize,
        model: &'a Mutex<Model>,
        rng: &mut Rng,
    ) -> Result<Self, StorageError> {
        let config = TopicConfig {
            segment_bytes: [130_000, 150_000, 1 << 20][index],
            segment_age: Duration::from_millis([60, 1 << 40, 1 << 40][index]),
            index_interval_bytes: [100, 4096, 4096][index],
            retention_bytes: (index < 2).then_some(RETENTION_BYTES as u64),
            ..TopicConfig::default()
        };
        let subject = Self { log: store.log("model", index as u32, config).await?, model };
        let (start, end) = (subject.log.start_offset(), subject.log.end_offset());
        {
            let mut model = subject.model();
            assert!(
                model.written <= end && end <= model.end(),
                "log {index} ends at {end}, below {}",
                model.written
            );
            assert!(start <= model.deletable, "log {index} starts at {start}");
            model.batches.retain(|(batch, _)| batch.header().base_offset() < end);
            assert_eq!(model.end(), end);
            (model.written, model.epoch) = (end, model.epoch.next());
            subject.log.begin_epoch(model.epoch);
        }
        let mut from = start;
        while from < end {
            from = subject.read(from, rng).await?;
        }
        subject.repeat_a_batch(rng)?;
        Ok(subject)
    }

    fn model(&self) -> MutexGuard<'a, Model> {
        self.model.lock().unwrap()
    }

    fn append(&self, rng: &mut Rng) -> Result<(), StorageError> {
        let mut model = self.model();
        let (mut batch, times) = model.next_batch(rng);
        assert_eq!(self.log.append(batch.clone())?.base_offset, model.end());
        batch.stamp(model.end(), model.epoch);
        model.batches.push((batch, times));
        Ok(())
    }

    fn repeat_a_batch(&self, rng: &mut Rng) -> Result<(), StorageError> {
        let model = self.model();
        if let Some(batch) = model.idempotent().nth_back(rng.usize(..5)) {
            assert_eq!(self.log.append(batch.clone())?.base_offset, batch.header().base_offset());
            assert_eq!(self.log.end_offset(), model.end());
        }
        Ok(())
    }

    async fn flush(&self) -> Result<(), StorageError> {
        let end = self.log.end_offset();
        self.log.flush().await?;
        self.model().written = end;
        Ok(())
    }

    async fn sync(&self) -> Result<(), StorageError> {
        let end = self.log.end_offset();
        self.log.sync().await?;
        let mut model = self.model();
        (model.written, model.durable) = (end, end);
        Ok(())
    }

    /// Returns the offset after what was read.
    async fn read(&self, from: Offset, rng: &mut Rng) -> Result<Offset, StorageError> {
        let max_bytes = rng.choice([0, 500, 20_000, 120_000, 1 << 20]).unwrap();
        let bytes = self.log.read(from, max_bytes).await?;
        let (model, mut rest, mut end) = (self.model(), &bytes[..], from);
        for (batch, _) in model.since(from) {
            let Some(after) = rest.strip_prefix(batch.as_bytes()) else { break };
            assert!(
                end == from || bytes.len() <= max_bytes,
                "only the first batch may exceed the limit"
            );
            assert_eq!(
                self.log.epoch_at(batch.header().base_offset()),
                batch.header().leader_epoch()
            );
            (rest, end) = (after, batch.header().end_offset());
        }
        assert!(rest.is_empty() && end > from, "reading from {from} gave wrong bytes after {end}");
        Ok(end)
    }

    async fn read_somewhere(&self, rng: &mut Rng) -> Result<(), StorageError> {
        let (start, end) = (self.log.start_offset(), self.log.written_offset());
        if start < end {
            let from = if rng.bool() {
                rng.u64(start.0..end.0)
            } else {
                start.0.max(end.0.saturating_sub(rng.u64(1..5)))
            };
            self.read(Offset(from), rng).await?;
        }
        Ok(())
    }

    async fn search_by_time(&self, rng: &mut Rng) -> Result<(), StorageError> {
        self.flush().await?;
        let times: Vec<_> = self
            .model()
            .since(self.log.start_offset())
            .iter()
            .flat_map(|(_, times)| times.clone())
            .collect();
        assert_eq!(self.log.largest_timestamp().map(|time| time.0), times.iter().copied().max());
        let time = rng.choice(&times).unwrap_or(&0) + rng.i64(-1..=1);
        let expected = (self.log.start_offset().0..).zip(times).find(|&(_, found)| found >= time);
        let found = self.log.find_by_time(Timestamp(time)).await?;
        assert_eq!(found.map(|found| (found.offset.0, found.timestamp.0)), expected);
        Ok(())
    }

    async fn apply_retention(&self) -> Result<(), StorageError> {
        if self.log.config().retention_bytes.is_some() {
            let (mut model, mut kept_bytes) = (self.model(), 0);
            let oldest_kept = model.batches.iter().rev().find(|(batch, _)| {
                kept_bytes += batch.as_bytes().len();
                kept_bytes >= RETENTION_BYTES
            });
            model.deletable = oldest_kept
                .map_or(Offset(0), |(batch, _)| batch.header().base_offset())
                .max(model.deletable);
        }
        self.log.apply_retention().await?;
        assert!(self.log.start_offset() <= self.model().deletable);
        Ok(())
    }
}

async fn live(models: Models, steps: usize, mut rng: Rng) -> Result<(), StorageError> {
    let (store, mut subjects) = (open_store().await?, Vec::new());
    for (index, model) in models.0.iter().enumerate() {
        subjects.push(Subject::recover(&store, index, model, &mut rng).await?);
    }
    for _ in 0..steps {
        let subject = rng.choice(&subjects).unwrap();
        match rng.u8(..100) {
            ..45 => subject.append(&mut rng)?,
            45..60 => subject.sync().await?,
            60..68 => drop(try_join_all(subjects.iter().map(Subject::sync)).await?),
            68..74 => subject.flush().await?,
            74..84 => subject.read_somewhere(&mut rng).await?,
            84..89 => subject.search_by_time(&mut rng).await?,
            89..92 => subject.repeat_a_batch(&mut rng)?,
            92..96 => subject.apply_retention().await?,
            96..98 => store.checkpoint().await?,
            _ => runtime::sleep(Duration::from_millis(rng.u64(..100))).await,
        }
    }
    if rng.u8(..4) == 0 {
        store.close().await?;
        subjects.iter().for_each(|subject| subject.model().durable = subject.log.end_offset());
    }
    Ok(())
}

/// One life of the process, which ends in a kill, or in a power cut before the disk's change `cut`.
async fn live_on(machine: &Machine, models: &Models, steps: usize, cut: Option<u64>, rng: Rng) {
    machine.cut_power_at_disk_change(cut);
    let shared = models.clone();
    machine.run(move || live(shared, steps, rng)).await.transpose().unwrap();
    machine.kill();
    if cut.is_some() {
        machine.cut_power();
        models
            .0
            .iter()
            .map(|model| model.lock().unwrap())
            .for_each(|mut model| model.written = model.durable);
    }
}

#[test]
fn a_log_matches_its_model_through_kills_and_power_cuts() {
    for seed in seeds(60) {
        sim::run(seed, async |world| {
            let (machine, models, mut rng) = (world.add_machine(), Models::default(), world.rng());
            for _ in 0..6 {
                let cut = rng
                    .choice([None, Some(30), Some(300), Some(3000)])
                    .unwrap()
                    .map(|most| rng.u64(..most));
                live_on(&machine, &models, 120, cut, rng.fork()).await;
            }
            live_on(&machine, &models, 0, None, rng.fork()).await;
        });
    }
}

#[test]
fn nothing_synced_is_lost_to_a_power_cut_between_any_two_disk_operations() {
    /// Returns how many changes the disk made before the cut.
    fn run(seed: u64, cut: u64) -> u64 {
        sim::run(seed, async move |world| {
            let (machine, models, mut rng) = (world.add_machine(), Models::default(), world.rng());
            live_on(&machine, &models, 120, Some(cut), rng.fork()).await;
            let changes = machine.disk_changes();
            // The power fails again during the recovery.
            live_on(&machine, &models, 5, Some(rng.u64(..40)), rng.fork()).await;
            live_on(&machine, &models, 5, None, rng.fork()).await;
            changes
        })
    }
    for seed in seeds(2) {
        for cut in 0..run(seed, u64::MAX) {
            assert_eq!(run(seed, cut), cut, "the same seed must take the same way to the cut");
        }
    }
}
