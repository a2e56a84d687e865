//! Counters and histograms. Each shard owns its own, so recording takes no lock and no atomic; a
//! scrape asks every shard for a [`ShardReport`], and adds them up.

mod latencies;
mod page;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

pub use latencies::{Distribution, Latencies};
pub use page::{CONTENT_TYPE, render};

use crate::runtime::Load;

/// How long a store's two kinds of sync take.
#[derive(Default)]
pub struct SyncLatencies {
    pub journal: RefCell<Latencies>,
    pub segments: RefCell<Latencies>,
}

/// What has been appended to a topic, and fetched from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages_in: u64,
    pub bytes_in: u64,
    pub messages_out: u64,
    pub bytes_out: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.messages_in += other.messages_in;
        self.bytes_in += other.bytes_in;
        self.messages_out += other.messages_out;
        self.bytes_out += other.bytes_out;
    }
}

/// The cluster, as one node sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterReport {
    pub has_leader: bool,
    pub is_leader: bool,
    pub epoch: u32,
    pub live_brokers: usize,
    pub fenced_brokers: usize,
    /// Those without a leader.
    pub offline_partitions: usize,
    pub moving_partitions: usize,
}

/// How many replicas have left an ISR, and how many have joined one.
#[derive(Clone, Copy, Debug, Default)]
pub struct IsrChanges {
    pub shrinks: u64,
    pub expands: u64,
}

/// The partitions that one shard leads.
#[derive(Debug, Default)]
pub struct ReplicationReport {
    pub leaders: usize,
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub isr_changes: IsrChanges,
    /// Records that are lacking, by topic and follower.
    pub lags: BTreeMap<(String, u32), u64>,
    /// Records between the last stable offset and the high watermark, by topic.
    pub unstable: BTreeMap<String, u64>,
    /// From an append until the high watermark has passed it.
    pub commit_latency: Distribution,
}

/// The transactions that one shard coordinates.
#[derive(Clone, Copy, Debug, Default)]
pub struct TransactionReport {
    /// Ongoing, or being completed.
    pub open: usize,
    pub oldest_age: Duration,
}

/// One shard's figures at one moment.
#[derive(Debug, Default)]
pub struct ShardReport {
    /// Only the first shard gives it.
    pub cluster: Option<ClusterReport>,
    pub replication: ReplicationReport,
    pub transactions: TransactionReport,
    pub load: Load,
    pub connections: usize,
    pub partitions: usize,
    pub offline_partitions: usize,
    pub queued_request_bytes: usize,
    /// By topic.
    pub traffic: BTreeMap<String, Traffic>,
    /// By API.
    pub request_latency: BTreeMap<String, Distribution>,
    /// By what was synced.
    pub sync_latency: BTreeMap<String, Distribution>,
}
