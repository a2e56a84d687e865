//! Random work on a log that is compacted and read all the while, compared with all that was ever
//! appended to it, through kills and power cuts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use fastrand::Rng;
use ringwater::record::Codec;

use super::*;
use crate::seeds;

/// It outlives the processes.
#[derive(Default)]
struct Model {
    /// By offset.
    records: Vec<Written>,
    /// For each producer, its batches as they were stored.
    sent: [Vec<Batch>; 2],
    /// Below these offsets, records must survive a kill, and a power cut.
    written: u64,
    durable: u64,
    /// The start that was last confirmed, and the one that was last asked for.
    start: Offset,
    asked_start: Offset,
    epoch: LeaderEpoch,
}

struct Written {
    change: String,
    time: Timestamp,
    epoch: LeaderEpoch,
}

impl Model {
    fn changes(&self, from: u64) -> Vec<Change> {
        (0..)
            .zip(&self.records)
            .skip(from as usize)
            .map(|(at, it)| (at, it.change.clone()))
            .collect()
    }

    /// Whether it is its key's last record, and no tombstone.
    fn must_stay(&self, offset: u64) -> bool {
        let [Written { change, .. }, later @ ..] = &self.records[offset as usize..] else {
            panic!("offset {offset} was never written")
        };
        value_of(change).is_some() && later.iter().all(|it| key_of(&it.change) != key_of(change))
    }

    /// `found` is what a reader got for `offsets`.
    fn check(&self, found: &[Change], offsets: Range<u64>) {
        assert!(found.is_sorted_by(|a, b| a.0 < b.0), "{}", listed(found));
        let found: BTreeMap<_, _> = found.iter().cloned().collect();
        for offset in offsets {
            match found.get(&offset) {
                Some(change) => assert_eq!(*change, self.records[offset as usize].change),
                None => assert!(!self.must_stay(offset), "offset {offset} is lost"),
            }
        }
    }

    fn forget_from(&mut self, end: u64) {
        assert!((self.written..=self.records.len() as u64).contains(&end), "it ends at {end}");
        self.records.truncate(end as usize);
        for batches in &mut self.sent {
            batches.retain(|batch| batch.header().base_offset().0 < end);
        }
        self.written = end;
    }
}

/// What a seed holds fixed.
#[derive(Clone)]
struct Setup {
    node: NodeConfig,
    topic: TopicConfig,
    key_count: u32,
}

impl Setup {
    fn draw(rng: &mut Rng) -> Self {
        let node = NodeConfig {
            cleaners: 0,
            cleaner_key_bytes: rng.choice([100, 300, 1024, 1 << 20]).unwrap(),
            cleaner_step_bytes: rng.choice([1, 1024, 1 << 20]).unwrap(),
            ..small_node()
        };
        let mut topic = TopicConfig {
            segment_bytes: rng.choice([1500, 4000]).unwrap(),
            segment_age: Duration::from_millis(rng.choice([20, 1 << 40]).unwrap()),
            tombstone_retention: Duration::from_millis(rng.choice([0, 30, 1 << 40]).unwrap()),
            max_compaction_lag: Duration::from_millis(rng.choice([20, 1 << 40]).unwrap()),
            retention_bytes: Some(3000),
            ..compacted()
        };
        topic.cleanup_policy.extend((rng.u8(..3) == 0).then_some(CleanupPolicy::Delete));
        Self { node, topic, key_count: rng.choice([3, 12, 60]).unwrap() }
    }
}

/// One log, beside its model.
#[derive(Clone)]
struct Subject {
    log: Rc<Log>,
    model: Arc<Mutex<Model>>,
    key_count: u32,
}

impl Subject {
    fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    /// Checks what survived, and makes the model forget what was allowed to be lost.
    async fn recover(&self, rng: &mut Rng) {
        {
            let (mut model, start) = (self.model(), self.log.start_offset());
            model.forget_from(self.log.end_offset().0);
            let has_retention = self.log.config().cleanup_policy.contains(&CleanupPolicy::Delete);
            assert!(model.start <= start && (start <= model.asked_start || has_retention));
            model.epoch = model.epoch.next();
            self.log.begin_epoch(model.epoch);
        }
        self.check_whole().await;
        self.repeat_a_batch(rng);
    }

    /// Nothing else may be going on. A reader whom a pass overtakes can miss a tombstone.
    async fn check_whole(&self) -> Vec<Change> {
        let (found, start) = (read_all(&self.log).await, self.log.start_offset().0);
        let model = self.model();
        model.check(&found, start..model.records.len() as u64);
        assert_eq!(table(&found), table(&model.changes(start)));
        for (offset, written) in (0..).zip(&model.records).skip(start as usize) {
            assert_eq!(self.log.epoch_at(Offset(offset)), Some(written.epoch), "at {offset}");
        }
        found
    }

    async fn compact_and_check(&self) {
        self.log.compact().await.unwrap();
        let found = self.check_whole().await;
        let closed = found.iter().filter(|(offset, _)| *offset < self.log.sparse_end().0);
        let mut keys: Vec<_> = closed.map(|(_, change)| key_of(change)).collect();
        keys.sort();
        assert!(keys.is_sorted_by(|a, b| a < b), "a key is left twice: {}", listed(&found));
    }

    fn append(&self, rng: &mut Rng) {
        let (model, producer) = (&mut *self.model(), rng.usize(..4));
        let mut builder = BatchBuilder::default().compressed(rng.choice(Codec::ALL).unwrap());
        if let Some(sent) = model.sent.get(producer) {
            let base_sequence = sent.iter().map(|it| it.header().record_count() as i32).sum();
            let id = ProducerId(producer as u64);
            builder = builder.sent_by(Producer { id, epoch: 0, base_sequence });
        }
        let base_offset = Offset(model.records.len() as u64);
        for _ in 0..rng.choice([1, 1, 3, 8]).unwrap() {
            let (key, width) = (rng.u32(..self.key_count), rng.choice([1, 1, 100]).unwrap());
            let change = match rng.u8(..4) {
                0 => format!("k{key}"),
                _ => format!("k{key}={:0width$}", rng.u32(..)),
            };
            // Times mostly rise, and often go back.
            let time = Timestamp(runtime::unix_millis() - rng.i64(0..10));
            push(&mut builder, time, &change);
            model.records.push(Written { change, time, epoch: model.epoch });
        }
        let mut batch = builder.build();
        assert_eq!(self.log.append(batch.clone()).unwrap().base_offset, base_offset);
        batch.stamp(base_offset, model.epoch);
        model.sent.get_mut(producer).into_iter().for_each(|sent| sent.push(batch.clone()));
    }

    fn repeat_a_batch(&self, rng: &mut Rng) {
        let model = self.model();
        if let Some(batch) = rng.choice(&model.sent).unwrap().iter().nth_back(rng.usize(..5)) {
            let repeat = self.log.append(batch.clone()).unwrap();
            assert_eq!(repeat.base_offset, batch.header().base_offset());
        }
    }

    async fn sync(&self) {
        let end = self.log.end_offset().0;
        self.log.sync().await.unwrap();
        let mut model = self.model();
        (model.written, model.durable) = (end, end);
    }

    async fn delete_a_little(&self, rng: &mut Rng) {
        let start = self.log.end_offset().min(self.log.start_offset() + rng.u64(..40));
        self.model().asked_start = start;
        self.log.delete_before(start).await.unwrap();
        self.model().start = start;
    }

    async fn read_somewhere(&self, rng: &mut Rng) {
        let from = rng.u64(self.log.start_offset().0..=self.log.written_offset().0);
        match self.log.read(Offset(from), rng.choice([0, 300, 1 << 20]).unwrap()).await {
            Ok(bytes) => self.model().check(&changes_in(&bytes), from..end_of(&bytes).unwrap_or(0)),
            Err(error) => assert!(from < self.log.start_offset().0, "{error}"),
        }
    }

    async fn search_by_time(&self, rng: &mut Rng) {
        let Some(time) = rng.choice(&self.model().records).map(|it| it.time) else { return };
        let (start, end) = (self.log.start_offset(), self.log.written_offset());
        let found = self.log.find_by_time(time).await.unwrap();
        let model = self.model();
        if let Some(found) = found {
            assert!(found.offset >= start && found.timestamp >= time);
            assert_eq!(found.timestamp, model.records[found.offset.0 as usize].time);
        }
        for offset in self.log.start_offset().0..found.map_or(end, |found| found.offset).0 {
            let is_late_enough = model.records[offset as usize].time >= time;
            assert!(!is_late_enough || !model.must_stay(offset), "{found:?} is after {offset}");
        }
    }

    async fn keep_compacting(self, mut rng: Rng) {
        loop {
            sleep(Duration::from_millis(rng.u64(..20))).await;
            self.log.compact().await.unwrap();
        }
    }

    async fn keep_reading(self, mut rng: Rng) {
        loop {
            sleep(Duration::from_micros(rng.u64(..2000))).await;
            self.read_somewhere(&mut rng).await;
            self.search_by_time(&mut rng).await;
        }
    }
}

async fn live(setup: Setup, model: Arc<Mutex<Model>>, steps: usize, mut rng: Rng) {
    let store = open_store().await.unwrap();
    store.set_config(setup.node);
    let log = store.log("orders", 0, setup.topic).await.unwrap();
    let subject = Subject { log, model, key_count: setup.key_count };
    subject.recover(&mut rng).await;
    if steps == 0 || rng.u8(..4) == 0 {
        subject.compact_and_check().await;
    }
    let _background = [
        spawn(subject.clone().keep_compacting(rng.fork())),
        spawn(subject.clone().keep_reading(rng.fork())),
    ];
    for _ in 0..steps {
        match rng.u8(..100) {
            ..55 => subject.append(&mut rng),
            55..70 => subject.sync().await,
            70..75 => subject.repeat_a_batch(&mut rng),
            75..77 => subject.delete_a_little(&mut rng).await,
            77..81 => subject.log.apply_retention().await.unwrap(),
            81..83 => store.checkpoint().await.unwrap(),
            _ => sleep(Duration::from_millis(rng.u64(..10))).await,
        }
    }
}

#[test]
fn a_compacted_log_matches_a_map_through_kills_and_power_cuts() {
    for seed in seeds(60) {
        sim::run(seed, async |world| {
            let (machine, mut rng) = (world.add_machine(), world.rng());
            let (setup, model) = (Setup::draw(&mut rng), Arc::<Mutex<Model>>::default());
            for steps in [100, 100, 100, 100, 100, 0] {
                let change = rng.choice([30, 300, 3000]).map(|most| rng.u64(..most));
                let is_power_cut = rng.bool();
                match (steps, is_power_cut) {
                    (0, _) => machine.mend(),
                    (_, true) => machine.cut_power_at_disk_change(change),
                    (_, false) => machine.kill_at_disk_change(change),
                }
                let (setup, shared, rng) = (setup.clone(), model.clone(), rng.fork());
                machine.run(move || live(setup, shared, steps, rng)).await;
                machine.kill();
                if is_power_cut {
                    machine.cut_power();
                    let mut model = model.lock().unwrap();
                    model.written = model.durable;
                }
            }
        });
    }
}
