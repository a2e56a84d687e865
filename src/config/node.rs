//! The settings of a node.

use std::path::PathBuf;
use std::time::Duration;

use super::Overrides;
use super::table::settings;
use super::values::*;
use crate::runtime::DriverChoice;

const DRIVERS: OneOf<DriverChoice> = OneOf(&[
    ("auto", DriverChoice::Auto),
    ("io_uring", DriverChoice::IoUring),
    ("epoll", DriverChoice::Epoll),
]);

settings! {
    /// What a node was started with.
    NodeConfig {
        /// This node's number. A data directory keeps the one that it was first used with.
        "node.id" => node_id: u32 = "1", Number(0..=MAX_INT as u32);
        /// Where everything is stored. It is made if need be.
        "log.dirs" => data_dir: PathBuf = "data", OneDirectory;
        /// Where clients connect. Port 0 takes any free port.
        "listeners" => listener: HostPort = "PLAINTEXT://127.0.0.1:9092", Listener { advertised: false };
        /// The address that clients are told to use. Without it, each is told the one by which it came.
        "advertised.listeners" => advertised_listener: Option<HostPort> = "", NoneOr("", Listener { advertised: true });
        /// Where `/metrics` and `/health` are served, if anywhere.
        "http.listener" => http_listener: Option<HostPort> = "", NoneOr("", Address);
        /// The rack that clients are told this node is in.
        "broker.rack" => rack: Option<String> = "", NoneOr("", Label);
        /// How many shards to run. `auto` is one for each core that the affinity mask and the cgroup's
        /// CPU quota allow.
        "num.shards" => shards: Option<usize> = "auto", NoneOr("auto", Number(1..=1024));
        /// How shards do I/O. `auto` is io_uring, or epoll where a ring cannot be made.
        "io.driver" => driver: DriverChoice = "auto", DRIVERS;

        /// Partitions of a topic that is created without a count.
        "num.partitions" => num_partitions: u32 = "1", Number(1..=10_000);
        /// Replicas of a topic that is created without a count. `auto` is 3, or the number of nodes if
        /// that is less.
        "default.replication.factor" => replication_factor: Option<u16> = "auto", NoneOr("auto", Number(1..=i16::MAX as u16));
        /// Whether asking for a missing topic's metadata creates it, if the client allows that too.
        "auto.create.topics.enable" => auto_create_topics: bool = "true", BOOLEAN;
        /// Whether topics may be deleted.
        "delete.topic.enable" => delete_topics: bool = "true", BOOLEAN;

        /// Further clients wait to be accepted. `auto` is what the file limit leaves after storage's needs.
        "max.connections" => max_connections: Option<usize> = "auto", NoneOr("auto", Number(1..=MAX_INT));
        /// The largest Produce or Fetch request. Other requests are limited to 2 MiB or less.
        "socket.request.max.bytes" => max_request_bytes: usize = "104857600", Number(1..=MAX_INT);
        /// Bytes of large requests that each shard holds before it stops reading from their sockets.
        /// Unsent responses have as much again, and small requests a quarter as much.
        "queued.max.request.bytes" => queued_request_bytes: usize = "134217728", Number(1 << 20..=MAX_LONG as usize);
        /// The most that one fetch returns, except that its first batch is always whole.
        "fetch.max.bytes" => fetch_max_bytes: usize = "57671680", Number(1024..=1 << 30);

        /// Disk space for each shard's journal. It is held to an eighth of the volume in all.
        "log.journal.bytes" => journal_bytes: u64 = "134217728", Number(1 << 20..=1 << 30);
        /// Memory in which each shard keeps recent appends for consumers at the tail.
        "log.tail.cache.bytes" => tail_cache_bytes: usize = "16777216", Number(0..=MAX_LONG as usize);
        /// Segment files that each shard keeps open. `auto` shares a quarter of the file limit among them.
        "log.max.open.files" => max_open_files: Option<usize> = "auto", NoneOr("auto", Number(1..=MAX_INT));
        /// How long written data waits at most until it is synced and its recovery point is moved.
        "log.flush.offset.checkpoint.interval.ms" => checkpoint_interval: Duration = "60000", Millis(1);
        /// How often retention looks for segments to delete.
        "log.retention.check.interval.ms" => retention_check_interval: Duration = "300000", Millis(1);
        /// How long a partition remembers an idle idempotent producer.
        "producer.id.expiration.ms" => producer_expiration: Duration = "86400000", Millis(1);
    }
    /// The defaults that were given for topics, under the topic settings' own names.
    topic_defaults: Overrides,
}

impl NodeConfig {
    /// For each of `shards`, in a process that may have `file_limit` descriptors.
    pub fn open_files_per_shard(&self, file_limit: usize, shards: usize) -> usize {
        self.max_open_files.unwrap_or(file_limit / 4 / shards)
    }

    pub fn connection_limit(&self, file_limit: usize, shards: usize) -> usize {
        /// A shard's ring, pipes and journal, and the files that it has in use beyond its cache.
        const OTHER_FILES: usize = 128;
        let for_storage = (self.open_files_per_shard(file_limit, shards) + OTHER_FILES) * shards;
        self.max_connections
            .unwrap_or(file_limit.saturating_sub(for_storage).max(file_limit / 8).min(MAX_INT))
    }
}
