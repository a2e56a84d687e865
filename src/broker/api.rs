//! The table of APIs. Dispatch, ApiVersions and the request metrics all come from it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::messages::ApiKey::*;

use super::handlers::*;
use super::request::{Answer, Fault, Request};
use crate::config::NodeConfig;
use crate::metrics::{Distribution, Latencies};
use crate::protocol::Key::{self, Kafka};

/// The least that holds a header.
const MIN_REQUEST_BYTES: i32 = 10;

/// The `kafka-protocol` crate decodes a request into up to a hundred times its size. An answer
/// that is many times larger than its question needs a lower limit still.
const SMALL: usize = 256 << 10;
const MEDIUM: usize = 2 << 20;
/// A classic leader sends every member's assignment in one request.
const LARGE: usize = 16 << 20;
const ANY: usize = usize::MAX;

pub struct Api {
    pub key: Key,
    pub versions: RangeInclusive<i16>,
    max_bytes: usize,
    pub handler: Handler,
}

#[derive(Clone, Copy)]
pub enum Handler {
    /// Starts the request, while earlier ones may still wait for their answers.
    Overlapping(fn(Request, BytesMut) -> LocalBoxFuture<'static, Result<Answer, Fault>>),
    Exclusive(fn(Request, BytesMut) -> Answer),
}

/// A handler that takes a decoded message and returns one.
macro_rules! decoded {
    ($handle:path) => {
        Handler::Exclusive(|request, body| {
            Box::pin(async move {
                request.respond_with(&$handle(&request, request.decode(body)?).await)
            })
        })
    };
}

macro_rules! raw {
    ($kind:ident, $handle:path) => {
        Handler::$kind(|request, body| Box::pin($handle(request, body)))
    };
}

const fn api(key: Key, versions: RangeInclusive<i16>, max_bytes: usize, handler: Handler) -> Api {
    Api { key, versions, max_bytes, handler }
}

#[rustfmt::skip]
pub const APIS: &[Api] = &[
    api(Kafka(Produce),                     3..=13, ANY,    raw!(Overlapping, produce::start)),
    api(Kafka(Fetch),                       4..=18, ANY,    raw!(Exclusive, fetch::handle)),
    api(Kafka(ListOffsets),                 1..=11, MEDIUM, decoded!(list_offsets::handle)),
    api(Kafka(Metadata),                    0..=13, MEDIUM, decoded!(metadata::handle)),
    api(Kafka(OffsetCommit),                2..=10, MEDIUM, decoded!(offset_commit::handle)),
    api(Kafka(OffsetFetch),                 1..=10, MEDIUM, decoded!(offset_fetch::handle)),
    api(Kafka(FindCoordinator),             0..=6,  SMALL,  decoded!(find_coordinator::handle)),
    api(Kafka(JoinGroup),                   0..=9,  MEDIUM, decoded!(join_group::handle)),
    api(Kafka(Heartbeat),                   0..=4,  SMALL,  decoded!(heartbeat::handle)),
    api(Kafka(LeaveGroup),                  0..=5,  MEDIUM, decoded!(leave_group::handle)),
    api(Kafka(SyncGroup),                   0..=5,  LARGE,  decoded!(sync_group::handle)),
    api(Kafka(DescribeGroups),              0..=6,  MEDIUM, decoded!(describe_groups::handle)),
    api(Kafka(ListGroups),                  0..=5,  SMALL,  decoded!(list_groups::handle)),
    api(Kafka(ApiVersions),                 0..=5,  SMALL,  raw!(Exclusive, api_versions::handle)),
    api(Kafka(CreateTopics),                2..=7,  MEDIUM, decoded!(create_topics::handle)),
    api(Kafka(DeleteTopics),                1..=6,  MEDIUM, decoded!(delete_topics::handle)),
    api(Kafka(DeleteRecords),               0..=2,  MEDIUM, decoded!(delete_records::handle)),
    api(Kafka(InitProducerId),              0..=5,  SMALL,  decoded!(init_producer_id::handle)),
    api(Kafka(OffsetForLeaderEpoch),        2..=4,  MEDIUM, decoded!(offset_for_leader_epoch::handle)),
    api(Kafka(AddPartitionsToTxn),          0..=5,  MEDIUM, decoded!(add_partitions_to_txn::handle)),
    api(Kafka(AddOffsetsToTxn),             0..=4,  SMALL,  decoded!(add_offsets_to_txn::handle)),
    api(Kafka(EndTxn),                      0..=5,  SMALL,  decoded!(end_txn::handle)),
    api(Kafka(WriteTxnMarkers),             1..=2,  SMALL,  decoded!(write_txn_markers::handle)),
    api(Kafka(TxnOffsetCommit),             0..=6,  MEDIUM, decoded!(txn_offset_commit::handle)),
    api(Kafka(DescribeConfigs),             1..=4,  MEDIUM, decoded!(describe_configs::handle)),
    api(Kafka(AlterConfigs),                0..=2,  MEDIUM, decoded!(alter_configs::handle)),
    api(Kafka(DescribeLogDirs),             1..=5,  MEDIUM, decoded!(describe_log_dirs::handle)),
    api(Kafka(CreatePartitions),            0..=3,  MEDIUM, decoded!(create_partitions::handle)),
    api(Kafka(DeleteGroups),                0..=3,  MEDIUM, decoded!(delete_groups::handle)),
    api(Kafka(ElectLeaders),                0..=2,  MEDIUM, decoded!(elect_leaders::handle)),
    api(Kafka(IncrementalAlterConfigs),     0..=1,  MEDIUM, decoded!(incremental_alter_configs::handle)),
    api(Kafka(AlterPartitionReassignments), 0..=1,  MEDIUM, decoded!(alter_partition_reassignments::handle)),
    api(Kafka(ListPartitionReassignments),  0..=0,  MEDIUM, decoded!(list_partition_reassignments::handle)),
    api(Kafka(OffsetDelete),                0..=0,  MEDIUM, decoded!(offset_delete::handle)),
    api(Kafka(DescribeQuorum),              0..=2,  SMALL,  decoded!(describe_quorum::handle)),
    api(Kafka(UpdateFeatures),              0..=2,  SMALL,  decoded!(update_features::handle)),
    api(Kafka(DescribeCluster),             0..=2,  SMALL,  decoded!(describe_cluster::handle)),
    api(Kafka(DescribeProducers),           0..=0,  MEDIUM, decoded!(describe_producers::handle)),
    api(Kafka(UnregisterBroker),            0..=0,  SMALL,  decoded!(unregister_broker::handle)),
    api(Kafka(DescribeTransactions),        0..=0,  MEDIUM, decoded!(describe_transactions::handle)),
    api(Kafka(ListTransactions),            0..=2,  SMALL,  decoded!(list_transactions::handle)),
    api(Kafka(ConsumerGroupHeartbeat),      0..=1,  MEDIUM, decoded!(consumer_group_heartbeat::handle)),
    api(Kafka(ConsumerGroupDescribe),       0..=1,  MEDIUM, decoded!(consumer_group_describe::handle)),
    api(Kafka(ListConfigResources),         0..=1,  SMALL,  decoded!(list_config_resources::handle)),
    api(Kafka(DescribeTopicPartitions),     0..=0,  MEDIUM, decoded!(describe_topic_partitions::handle)),
    api(Key::Quorum,                        0..=0,  SMALL,  decoded!(quorum::handle)),
    api(Key::Rebalances,                    0..=0,  SMALL,  decoded!(rebalances::handle)),
];

impl Api {
    /// As Kafka 4 does, we advertise Produce from 0 and refuse 0 to 2. Without version 0,
    /// librdkafka silently stops compressing.
    pub fn advertised_versions(&self) -> RangeInclusive<i16> {
        if self.key == Kafka(Produce) { 0..=*self.versions.end() } else { self.versions.clone() }
    }
}

/// The table of `docs/compatibility.md`.
pub fn api_table() -> String {
    let row = |Api { key, versions, max_bytes, .. }: &Api| {
        let versions = match (versions.start(), versions.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first} to {last}"),
        };
        let largest = match *max_bytes {
            ANY => "`socket.request.max.bytes`".to_owned(),
            MEDIUM.. => format!("{} MiB", max_bytes >> 20),
            _ => format!("{} KiB", max_bytes >> 10),
        };
        format!("| {key:?} | {} | {versions} | {largest} |\n", key.code())
    };
    let rows: String = APIS.iter().map(row).collect();
    format!("| API | Key | Versions | Largest request |\n|---|---|---|---|\n{rows}")
}

pub fn check_length(length: i32, config: &NodeConfig) -> Result<usize, Fault> {
    let is_possible = length >= MIN_REQUEST_BYTES && length as usize <= config.max_request_bytes;
    if is_possible { Ok(length as usize) } else { Err(Fault::Length(length)) }
}

/// Judges a frame by its first bytes, before the rest is read.
pub fn find(key: i16, version: i16, length: usize) -> Result<&'static Api, Fault> {
    // A client must be able to ask which versions there are, whichever it asks with.
    let serves = |api: &&Api| {
        api.key.code() == key && (api.versions.contains(&version) || api.key == Kafka(ApiVersions))
    };
    let api = APIS.iter().find(serves).ok_or(Fault::Unsupported { key, version })?;
    if length <= api.max_bytes {
        Ok(api)
    } else {
        Err(Fault::TooLarge(api.key, length, api.max_bytes))
    }
}

/// One shard's request latencies, by API key.
#[derive(Default)]
pub struct RequestLatencies(RefCell<BTreeMap<i16, (Key, Latencies)>>);

impl RequestLatencies {
    pub fn record(&self, api: &Api, latency: Duration) {
        self.0
            .borrow_mut()
            .entry(api.key.code())
            .or_insert_with(|| (api.key, Latencies::default()))
            .1
            .record(latency);
    }

    pub fn distributions(&self) -> BTreeMap<String, Distribution> {
        self.0
            .borrow()
            .values()
            .map(|(key, latencies)| (format!("{key:?}"), latencies.distribution()))
            .collect()
    }
}
