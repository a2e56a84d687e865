//! The storage engine, through its public API.

mod compaction;
mod cuts;
mod faults;
mod model;
mod stories;
mod transactions;

use std::rc::Rc;
use std::sync::Arc;

use ringwater::config::{NodeConfig, TopicConfig};
use ringwater::record::{Batch, BatchBuilder, Batches, Decompressor, Offset, Timestamp};
use ringwater::runtime::sim::{self, Machine};
use ringwater::runtime::{self, Open};
use ringwater::storage::{DataDir, Log, Share, StorageError, Store};

/// The smallest journal and caches, so that short stories reach their limits.
fn small_node() -> NodeConfig {
    NodeConfig {
        journal_bytes: 1 << 20,
        tail_cache_bytes: 8000,
        max_open_files: Some(3),
        ..NodeConfig::default()
    }
}

async fn open_store() -> Result<Store, StorageError> {
    let data_dir = Arc::new(DataDir::open("data").await?);
    Ok(Store::new(data_dir, small_node(), Share { index: 0, count: 1 }))
}

/// Segments of ten of [`numbered`]'s batches, with an index entry for every other one.
fn small_segments() -> TopicConfig {
    TopicConfig { segment_bytes: 1000, index_interval_bytes: 150, ..TopicConfig::default() }
}

const BATCH_BYTES: u64 = 100;

/// A batch of one record, stamped with the current time.
fn numbered(number: u64) -> Batch {
    let value = format!("{number:032}");
    let batch = BatchBuilder::default()
        .push(Timestamp(runtime::unix_millis()), None, Some(value.as_bytes()), &[])
        .build();
    assert_eq!(batch.as_bytes().len() as u64, BATCH_BYTES);
    batch
}

fn append_numbers(log: &Rc<Log>, numbers: std::ops::Range<u64>) {
    numbers.for_each(|number| {
        assert_eq!(log.append(numbered(number)).unwrap().base_offset, Offset(number))
    });
}

/// Reads on from `from`, and returns where that ends, and why if it is not the log's end.
async fn read_numbers(log: &Log, mut from: u64) -> (u64, Option<StorageError>) {
    loop {
        let bytes = match log.read(Offset(from), 450).await {
            Ok(bytes) if !bytes.is_empty() => bytes,
            outcome => return (from, outcome.err()),
        };
        for (_, batch) in Batches::new(&bytes).map(Result::unwrap) {
            let mut decompressor = Decompressor::default();
            let record = decompressor.records(batch, 100).unwrap().next().unwrap().unwrap();
            assert_eq!(
                (record.offset, record.value.unwrap()),
                (Offset(from), format!("{from:032}").as_bytes())
            );
            from += 1;
        }
    }
}

/// One life of a process that has the log `orders-0` open. It ends as `kill -9` would end it.
async fn with_orders<T: Send + 'static>(
    machine: &Machine,
    config: TopicConfig,
    life: impl AsyncFnOnce(&Store, Rc<Log>) -> T + Send + 'static,
) -> Result<T, StorageError> {
    let outcome = machine.run(|| async move {
        let store = open_store().await?;
        Ok(life(&store, store.log("orders", 0, config).await?).await)
    });
    let outcome = outcome.await.expect("the process lives to the end");
    machine.kill();
    outcome
}

fn story(config: TopicConfig, life: impl AsyncFnOnce(Machine, &Store, Rc<Log>) + Send + 'static) {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let inside = machine.clone();
        with_orders(&machine, config, async |store, log| life(inside, store, log).await)
            .await
            .unwrap();
    });
}

fn segment(base: u64, extension: &str) -> std::path::PathBuf {
    format!("data/orders-0/{base:020}.{extension}").into()
}

fn flip_bit(machine: &Machine, path: &std::path::Path, position: u64) {
    let byte = machine.disk().read(path, 1 << 20).unwrap().unwrap()[position as usize];
    machine
        .disk()
        .open(path, Open::Existing)
        .unwrap()
        .blocking_write(position, vec![byte ^ 4].into())
        .unwrap();
}

fn size_of(machine: &Machine, path: &std::path::Path) -> Option<u64> {
    machine.disk().read(path, 1 << 30).unwrap().map(|bytes| bytes.len() as u64)
}
