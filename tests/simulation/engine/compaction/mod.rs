//! Compaction, and deleting a log's first records.

mod faults;
mod model;
mod settings;
mod stories;

use std::path::Path;
use std::time::Duration;

use ringwater::config::CleanupPolicy;
use ringwater::record::{LeaderEpoch, Producer, ProducerId};
use ringwater::runtime::{sleep, spawn};

use super::*;
use crate::keyed::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// A batch that comes a second after a segment's first starts the next.
fn compacted() -> TopicConfig {
    TopicConfig {
        cleanup_policy: vec![CleanupPolicy::Compact],
        segment_age: SECOND / 2,
        index_interval_bytes: 150,
        ..TopicConfig::default()
    }
}

/// Appends and syncs a segment, with a batch between each two commas. The next call closes it.
async fn add_segment(log: &Rc<Log>, batches: &str) {
    sleep(SECOND).await;
    batches.split(", ").for_each(|changes| _ = log.append(keyed(changes)).unwrap());
    log.sync().await.unwrap();
}

async fn add_segments(log: &Rc<Log>, segments: &[&str]) {
    for batches in segments {
        add_segment(log, batches).await;
    }
}

/// Gives each of `keys` the value, in batches of ten.
fn assignments(keys: std::ops::Range<u32>, value: &str) -> String {
    let changes: Vec<_> = keys.map(|key| format!("k{key}={value}")).collect();
    Vec::from_iter(changes.chunks(10).map(|batch| batch.join(" "))).join(", ")
}

async fn try_read_all(log: &Log) -> Result<Vec<Change>, StorageError> {
    let (mut next, mut changes) = (log.start_offset().0, Vec::new());
    while next < log.written_offset().0 {
        let bytes = log.read(Offset(next), 450).await?;
        changes.extend(changes_in(&bytes).into_iter().filter(|(offset, _)| *offset >= next));
        next = end_of(&bytes).expect("there is more to read");
    }
    Ok(changes)
}

async fn read_all(log: &Log) -> Vec<Change> {
    try_read_all(log).await.unwrap()
}

async fn shown(log: &Log) -> String {
    listed(&read_all(log).await)
}

fn files(machine: &Machine, suffix: &str) -> Vec<String> {
    let files = machine.disk().list(Path::new("data/orders-0")).unwrap();
    files.into_iter().map(|file| file.name).filter(|name| name.ends_with(suffix)).collect()
}

/// Leaves a recovery nothing but the segments and the `removals` file to go by.
fn remove_what_is_derived(machine: &Machine) {
    for name in ["index", ".snapshot", "-checkpoint"].iter().flat_map(|it| files(machine, it)) {
        machine.disk().remove_file(&Path::new("data/orders-0").join(name)).unwrap();
    }
}
