//! The settings of a topic, and so of each of its logs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::table::{self, Setting, settings};
use super::values::*;
use super::{ConfigError, SHARE_GROUPS, TIERED_STORAGE};
use crate::record::{Codec, Compression, Rules, Timestamp};

/// Settings as text, by name.
pub type Overrides = BTreeMap<String, String>;

/// What an `acks=all` answer promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Disk,
    PageCache,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CleanupPolicy {
    Compact,
    Delete,
}

const DURABILITIES: OneOf<Durability> =
    OneOf(&[("disk", Durability::Disk), ("page-cache", Durability::PageCache)]);
const TIMESTAMP_TYPES: OneOf<TimestampType> = OneOf(&[
    ("CreateTime", TimestampType::CreateTime),
    ("LogAppendTime", TimestampType::LogAppendTime),
]);
const CODECS: OneOf<Codec> = OneOf(&[
    ("uncompressed", Codec::None),
    ("gzip", Codec::Gzip),
    ("snappy", Codec::Snappy),
    ("lz4", Codec::Lz4),
    ("zstd", Codec::Zstd),
]);
const POLICIES: OneOf<CleanupPolicy> =
    OneOf(&[("compact", CleanupPolicy::Compact), ("delete", CleanupPolicy::Delete)]);

/// As in Kafka, this level stands for the fast compressor, and not for a level of the thorough one.
const FAST_LZ4: i32 = 9;

settings! {
    /// How a topic's logs check, keep and sync their records.
    TopicConfig {
        /// What `acks=all` waits for: a sync to the disk, or (as in Kafka) only the page cache.
        "ack.durability" | "log.ack.durability" => durability: Durability = "disk", DURABILITIES;
        /// `compact` keeps only the last record of each key. `delete` lets retention delete old segments.
        "cleanup.policy" | "log.cleanup.policy" => cleanup_policy: Vec<CleanupPolicy> = "delete", ListOf(POLICIES);
        /// The level for batches that the broker compresses with gzip.
        "compression.gzip.level" | "compression.gzip.level" => gzip_level: Option<i32> = "-1", NoneOr("-1", Number(1..=9));
        /// The level for batches that the broker compresses with lz4. As in Kafka, 9 is the fast
        /// compressor, and any other is a level of the thorough one.
        "compression.lz4.level" | "compression.lz4.level" => lz4_level: i32 = "9", Number(1..=17);
        /// The codec that batches are stored with. `producer` keeps each as it came.
        "compression.type" | "compression.type" => codec: Option<Codec> = "producer", NoneOr("producer", CODECS);
        /// The level for batches that the broker compresses with zstd.
        "compression.zstd.level" | "compression.zstd.level" => zstd_level: i32 = "3", Number(-131_072..=22);
        /// How long a tombstone stays after compaction has first passed over it.
        "delete.retention.ms" | "log.cleaner.delete.retention.ms" => tombstone_retention: Duration = "86400000", Millis(0);
        /// Whether share groups may put the records here that they cannot deliver.
        "errors.deadletterqueue.group.enable" => _takes_dead_letters: () = "false", Without(SHARE_GROUPS, "false");
        /// The longest that a deleted segment's files may stay. They always go at once, since a
        /// reader keeps its open file, and so retention frees a full disk without a wait.
        "file.delete.delay.ms" | "log.segment.delete.delay.ms" => max_deletion_delay: Duration = "60000", Millis(0);
        /// Sync before answering, whatever `acks` says, once this many records are unsynced.
        "flush.messages" | "log.flush.interval.messages" => flush_messages: u64 = "9223372036854775807", Number(1..=MAX_LONG);
        /// Sync a record at most this long after it was appended.
        "flush.ms" | "log.flush.interval.ms" => flush_interval: Duration = "9223372036854775807", Millis(0);
        /// The replicas that `follower.replication.throttled.rate` holds for while they are out of sync.
        "follower.replication.throttled.replicas" => throttled_followers: ReplicaSet = "", SomeReplicas;
        /// Bytes of log between two index entries.
        "index.interval.bytes" | "log.index.interval.bytes" => index_interval_bytes: usize = "4096", Number(0..=MAX_INT);
        /// For tests: stands in for `segment.bytes`, and may be smaller than that allows.
        "internal.segment.bytes" => test_segment_bytes: Option<usize> = "", NoneOr("", Number(1..=MAX_INT));
        /// The replicas that `leader.replication.throttled.rate` holds for while they lead.
        "leader.replication.throttled.replicas" => throttled_leaders: ReplicaSet = "", SomeReplicas;
        /// How much of a tiered log stays on the node. -2 is `retention.bytes`.
        "local.retention.bytes" | "log.local.retention.bytes" => _local_retention_bytes: () = "-2", Without(TIERED_STORAGE, "-2");
        /// How long a tiered log's segments stay on the node. -2 is `retention.ms`.
        "local.retention.ms" | "log.local.retention.ms" => _local_retention: () = "-2", Without(TIERED_STORAGE, "-2");
        /// Compact a log, and close its segment for that, once a record has waited this long.
        "max.compaction.lag.ms" | "log.cleaner.max.compaction.lag.ms" => max_compaction_lag: Duration = "9223372036854775807", Millis(1);
        /// The most that one compressed batch may expand to.
        "max.decompressed.batch.bytes" | "max.decompressed.batch.bytes" => max_expanded_bytes: usize = "134217728", Number(1..=MAX_INT - 8);
        /// The most that one record of a compressed batch may expand to. It is checked as the batch
        /// arrives, so lowering it never stops the compaction or the search of what is stored.
        "max.decompressed.message.bytes" | "max.decompressed.message.bytes" => max_expanded_record_bytes: usize = "2147483639", Number(1..=MAX_INT - 8);
        /// The largest batch, as sent and as stored.
        "max.message.bytes" | "message.max.bytes" => max_batch_bytes: usize = "1048588", Number(0..=MAX_INT);
        /// How far ahead of the broker's clock a record's create time may be.
        "message.timestamp.after.max.ms" | "log.message.timestamp.after.max.ms" => max_time_ahead: Duration = "3600000", Millis(0);
        /// How far behind the broker's clock a record's create time may be.
        "message.timestamp.before.max.ms" | "log.message.timestamp.before.max.ms" => max_time_behind: Duration = "9223372036854775807", Millis(0);
        /// Whether records keep the producer's time or get the broker's.
        "message.timestamp.type" | "log.message.timestamp.type" => timestamp_type: TimestampType = "CreateTime", TIMESTAMP_TYPES;
        /// Compact a log once this share of its closed segments' bytes has never been compacted.
        "min.cleanable.dirty.ratio" | "log.cleaner.min.cleanable.ratio" => min_dirty_ratio: f64 = "0.5", Real(0.0..=1.0);
        /// Leave a segment uncompacted while its newest record is younger than this.
        "min.compaction.lag.ms" | "log.cleaner.min.compaction.lag.ms" => min_compaction_lag: Duration = "0", Millis(0);
        /// In-sync replicas that `acks=all` needs, and without which consumers see nothing new. `auto`
        /// is a majority. As in Kafka, a partition with fewer replicas than this needs them all.
        "min.insync.replicas" | "min.insync.replicas" => min_in_sync: Option<usize> = "auto", NoneOr("auto", Number(1..=MAX_INT));
        /// Whether disk space is set aside from a segment's first write, 32 MiB or a thousandth of
        /// the volume at a time. Otherwise that starts at 1 MiB, in steps that grow with the segment.
        "preallocate" | "log.preallocate" => preallocates: bool = "false", BOOLEAN;
        /// How much must follow a segment before it is copied to remote storage.
        "remote.copy.lag.bytes" | "log.remote.copy.lag.bytes" => _remote_lag_bytes: () = "-1", Without(TIERED_STORAGE, "-1");
        /// How old a segment must be before it is copied to remote storage.
        "remote.copy.lag.ms" | "log.remote.copy.lag.ms" => _remote_lag: () = "0", Without(TIERED_STORAGE, "0");
        /// Whether copying to remote storage is paused.
        "remote.log.copy.disable" => _pauses_remote: () = "false", Without(TIERED_STORAGE, "false");
        /// Whether remote segments are deleted when tiering is turned off.
        "remote.log.delete.on.disable" => _deletes_remote: () = "false", Without(TIERED_STORAGE, "false");
        /// Whether old segments move to remote storage.
        "remote.storage.enable" => _is_tiered: () = "false", Without(TIERED_STORAGE, "false");
        /// Delete the oldest segments while a partition would still hold this much without them.
        "retention.bytes" | "log.retention.bytes" => retention_bytes: Option<u64> = "-1", Limit;
        /// Delete a segment once its newest record is older than this.
        "retention.ms" | "log.retention.ms" => retention: Option<Duration> = "604800000", NoneOr("-1", Millis(0));
        /// Start a new segment before one grows past this.
        "segment.bytes" | "log.segment.bytes" => segment_bytes: usize = "1073741824", Number(1 << 20..=MAX_INT);
        /// Start a new segment before one of its indexes grows past this.
        "segment.index.bytes" | "log.index.size.max.bytes" => segment_index_bytes: usize = "10485760", Number(4..=MAX_INT);
        /// Take a random time of up to this off `segment.ms`, so that partitions do not roll together.
        "segment.jitter.ms" | "log.roll.jitter.ms" => segment_jitter: Duration = "0", Millis(0);
        /// Start a new segment for a batch that is this much newer than the segment's first.
        "segment.ms" | "log.roll.ms" => segment_age: Duration = "604800000", Millis(1);
        /// Whether a replica that may lack acknowledged records becomes the leader when no other can.
        "unclean.leader.election.enable" | "unclean.leader.election.enable" => elects_unclean: bool = "false", BOOLEAN;
    }
}

impl TopicConfig {
    /// The defaults, changed by a node's settings and then by a topic's own.
    pub fn resolve(node: &Overrides, topic: &Overrides) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        node.iter().chain(topic).try_for_each(|(name, value)| config.set(name, value))?;
        config.segment_bytes = config.test_segment_bytes.unwrap_or(config.segment_bytes);
        Ok(config)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        table::set(Self::TABLE, self, name, value)
    }

    /// Whether the settings can hold together.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.min_compaction_lag > self.max_compaction_lag {
            return Err(ConfigError::Conflict(format!(
                "min.compaction.lag.ms is {}, and may not exceed max.compaction.lag.ms, which is {}",
                self.min_compaction_lag.as_millis(),
                self.max_compaction_lag.as_millis()
            )));
        }
        Ok(())
    }

    /// The setting whose default a node's setting gives.
    pub fn name_for_twin(twin: &str) -> Option<&'static str> {
        Some(Self::with_twin(twin)?.name)
    }

    pub(super) fn with_twin(twin: &str) -> Option<&'static Setting<Self>> {
        Self::TABLE.iter().find(|setting| setting.node_twin == Some(twin))
    }

    pub fn is_compacted(&self) -> bool {
        self.cleanup_policy.contains(&CleanupPolicy::Compact)
    }

    pub fn flushes_by_count(&self) -> bool {
        self.flush_messages < MAX_LONG
    }

    /// What a batch that arrives at `now` is checked against.
    pub fn rules(&self, now: Timestamp) -> Rules {
        let earliest = now.before(self.max_time_behind);
        let latest = Timestamp(now.0.saturating_add(self.max_time_ahead.as_millis() as i64));
        let level = |codec| match codec {
            Codec::Zstd => Some(self.zstd_level),
            Codec::Lz4 => Some(self.lz4_level).filter(|&level| level != FAST_LZ4),
            _ => self.gzip_level,
        };
        Rules {
            max_batch_bytes: self.max_batch_bytes,
            max_expanded_bytes: self.max_expanded_bytes,
            max_expanded_record_bytes: self.max_expanded_record_bytes,
            create_times: (self.timestamp_type == TimestampType::CreateTime)
                .then_some(earliest..=latest),
            compression: self.codec.map(|codec| Compression { codec, level: level(codec) }),
            needs_keys: self.is_compacted(),
        }
    }
}
