//! The settings of a topic, and so of each of its logs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ConfigError;
use super::table::settings;
use super::values::*;
use crate::record::{Codec, Compression, Rules, Timestamp};

/// Topic settings as text, by name.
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
const POLICIES: OneOf<CleanupPolicy> = OneOf(&[("delete", CleanupPolicy::Delete)]);

settings! {
    /// How a topic's logs check, keep and sync their records.
    TopicConfig {
        /// What `acks=all` waits for: a sync to the disk, or (as in Kafka) only the page cache.
        "ack.durability" | "log.ack.durability" => durability: Durability = "disk", DURABILITIES;
        /// Whether retention deletes old segments. There is no compaction yet.
        "cleanup.policy" | "log.cleanup.policy" => cleanup_policy: Option<CleanupPolicy> = "delete", NoneOr("", POLICIES);
        /// The level for batches that the broker compresses with gzip.
        "compression.gzip.level" | "compression.gzip.level" => gzip_level: Option<i32> = "-1", NoneOr("-1", Number(1..=9));
        /// The codec that batches are stored with. `producer` keeps each as it came.
        "compression.type" | "compression.type" => codec: Option<Codec> = "producer", NoneOr("producer", CODECS);
        /// The level for batches that the broker compresses with zstd.
        "compression.zstd.level" | "compression.zstd.level" => zstd_level: i32 = "3", Number(-131_072..=22);
        /// Sync before answering, whatever `acks` says, once this many records are unsynced.
        "flush.messages" | "log.flush.interval.messages" => flush_messages: u64 = "9223372036854775807", Number(1..=MAX_LONG);
        /// Sync a record at most this long after it was appended.
        "flush.ms" | "log.flush.interval.ms" => flush_interval: Duration = "9223372036854775807", Millis(0);
        /// The replicas that `follower.replication.throttled.rate` holds for while they are out of sync.
        "follower.replication.throttled.replicas" => throttled_followers: ReplicaSet = "", SomeReplicas;
        /// Bytes of log between two index entries.
        "index.interval.bytes" | "log.index.interval.bytes" => index_interval_bytes: usize = "4096", Number(0..=MAX_INT);
        /// The replicas that `leader.replication.throttled.rate` holds for while they lead.
        "leader.replication.throttled.replicas" => throttled_leaders: ReplicaSet = "", SomeReplicas;
        /// The most that one compressed batch may expand to.
        "max.decompressed.batch.bytes" | "max.decompressed.batch.bytes" => max_expanded_bytes: usize = "134217728", Number(1..=MAX_INT - 8);
        /// The largest batch, as sent and as stored.
        "max.message.bytes" | "message.max.bytes" => max_batch_bytes: usize = "1048588", Number(0..=MAX_INT);
        /// How far ahead of the broker's clock a record's create time may be.
        "message.timestamp.after.max.ms" | "log.message.timestamp.after.max.ms" => max_time_ahead: Duration = "3600000", Millis(0);
        /// How far behind the broker's clock a record's create time may be.
        "message.timestamp.before.max.ms" | "log.message.timestamp.before.max.ms" => max_time_behind: Duration = "9223372036854775807", Millis(0);
        /// Whether records keep the producer's time or get the broker's.
        "message.timestamp.type" | "log.message.timestamp.type" => timestamp_type: TimestampType = "CreateTime", TIMESTAMP_TYPES;
        /// In-sync replicas that `acks=all` needs, and without which consumers see nothing new. `auto`
        /// is a majority. As in Kafka, a partition with fewer replicas than this needs them all.
        "min.insync.replicas" | "min.insync.replicas" => min_in_sync: Option<usize> = "auto", NoneOr("auto", Number(1..=MAX_INT));
        /// Delete the oldest segments while a partition would still hold this much without them.
        "retention.bytes" | "log.retention.bytes" => retention_bytes: Option<u64> = "-1", NoneOr("-1", Number(0..=MAX_LONG));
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

/// Where a topic's value for a setting comes from. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Node = 4,
    Default = 5,
}

/// The value that a topic has for one setting.
pub struct Effective<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

impl TopicConfig {
    /// The defaults, changed by a node's settings and then by a topic's own.
    pub fn resolve(node: &Overrides, topic: &Overrides) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        node.iter().chain(topic).try_for_each(|(name, value)| config.set(name, value))?;
        Ok(config)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        match Self::TABLE.iter().find(|setting| setting.name == name) {
            Some(setting) => setting.apply(self, name, value),
            None => Err(ConfigError::unknown(name, Self::TABLE.iter().map(|setting| setting.name))),
        }
    }

    /// Whether a setting's value is a list, which can be added to and taken from.
    pub fn is_list(name: &str) -> bool {
        name == "cleanup.policy" || name.ends_with(".throttled.replicas")
    }

    pub fn describe<'a>(
        node: &'a Overrides,
        topic: &'a Overrides,
    ) -> impl Iterator<Item = Effective<'a>> {
        Self::TABLE.iter().map(|setting| {
            let (value, source) = match (topic.get(setting.name), node.get(setting.name)) {
                (Some(value), _) => (value.as_str(), Source::Topic),
                (None, Some(value)) => (value.as_str(), Source::Node),
                (None, None) => (setting.default, Source::Default),
            };
            Effective { name: setting.name, value, source }
        })
    }

    pub fn flushes_by_count(&self) -> bool {
        self.flush_messages < MAX_LONG
    }

    /// What a batch that arrives at `now` is checked against.
    pub fn rules(&self, now: Timestamp) -> Rules {
        let earliest = Timestamp(now.0.saturating_sub(self.max_time_behind.as_millis() as i64));
        let latest = Timestamp(now.0.saturating_add(self.max_time_ahead.as_millis() as i64));
        let level =
            |codec| if codec == Codec::Zstd { Some(self.zstd_level) } else { self.gzip_level };
        Rules {
            max_batch_bytes: self.max_batch_bytes,
            max_expanded_bytes: self.max_expanded_bytes,
            create_times: (self.timestamp_type == TimestampType::CreateTime)
                .then_some(earliest..=latest),
            compression: self.codec.map(|codec| Compression { codec, level: level(codec) }),
        }
    }
}
