//! Where the answers may differ. `docs/compatibility.md` has each of these too.

use std::fmt;

use kafka_protocol::messages::ApiKey::{self, *};

use crate::fields::Fields;
use crate::groups::INSTANCES;

/// A name, and whether it covers a difference.
type Intended = (&'static str, fn(&Difference<'_>) -> bool);

pub const INTENDED: &[Intended] = &[
    ("each broker has its own address, cluster and disk", |it| {
        it.is_in(&["port", "cluster_id", "log_dir", "total_bytes", "usable_bytes"])
    }),
    ("of two mistakes in one request, the other may be reported", |it| {
        it.is_in(&["error_code"])
            && matches!(
                (it.api, it.values()),
                (CreateTopics, ["39" | "40" | "42", "36"] | ["42", "40"] | ["37", "38"])
                    | (AlterConfigs | IncrementalAlterConfigs, ["3" | "17" | "42", "40"])
                    | (Produce, ["21", "3" | "100"] | ["3" | "100", "53"])
                    | (ConsumerGroupHeartbeat, ["128", "25" | "69" | "82" | "110" | "111"])
            )
    }),
    // Groups.
    ("members are asked back sooner after a change", |it| {
        it.is_in(&["heartbeat_interval_ms"]) && (50..it.kafkas_number()).contains(&it.our_number())
    }),
    ("a static member that has restarted is described with its new client id and rack", |it| {
        it.is_in(&["client_id", "rack_id"]) && it.is_of_a_static_member()
    }),
    ("a member that one LeaveGroup names twice is unknown the second time", |it| {
        it.api == LeaveGroup && it.path.ends_with("'].error_code") && it.values() == ["25", "0"]
    }),
    ("a refused join repeats its member id", |it| {
        it.api == JoinGroup
            && it.path == ".member_id"
            && it.is_beside_an_error()
            && it.values()[1] == "\"\""
    }),
    ("in a rebalance, a classic member is described with the last assignment that it had", |it| {
        let (group, _) = it.path.split_once(".members").unwrap_or_default();
        let state = it.ours.get(&format!("{group}.group_state"));
        it.is_in(&["member_assignment"]) && state.is_some_and(|state| state != "\"Stable\"")
    }),
    // Settings.
    ("topics have two more settings", |it| {
        ["[\"ack.durability\"]", "[\"max.decompressed.batch.bytes\"]"]
            .iter()
            .any(|name| it.path.ends_with(name))
    }),
    ("no min.insync.replicas is stored for the cluster", |it| {
        let is_source = it.is_in(&["config_source"]) && it.values() == ["5", "3"];
        it.path.contains("[\"min.insync.replicas\"]")
            && (is_source || it.path.contains(".synonyms"))
    }),
    ("group.consumer.assignment.interval.ms is 0 by default", |it| {
        it.path.contains("[\"consumer.assignment.interval.ms\"].synonyms")
            && it.values() == ["\"0\"", "\"1000\""]
    }),
    ("brokers have no loggers to list", |it| {
        it.api == ListConfigResources
            && it.path.starts_with(".config_resources[\"1\"")
            && it.kafkas.iter().any(|(path, kind)| path.ends_with("resource_type") && kind == "8")
    }),
    // Partitions.
    ("a partition that one ListOffsets names twice is refused twice", |it| {
        it.api == ListOffsets && it.path.ends_with("']") && it.values() == ["present", "absent"]
    }),
    ("aborted transactions are null or empty by the isolation level, even beside an error", |it| {
        it.is_in(&["aborted_transactions"]) && it.is_beside_an_error()
    }),
    ("a refused produce does not give the log's start", |it| {
        it.api == Produce && it.is_in(&["log_start_offset"]) && it.is_beside_an_error()
    }),
    ("a batch that is sent again is given no time of append", |it| {
        it.is_in(&["log_append_time_ms"]) && it.our_number() == -1
    }),
    ("segments that DeleteRecords has emptied go at once", |it| {
        it.is_in(&["partition_size"]) && it.our_number() < it.kafkas_number()
    }),
    ("a producer's last timestamp is the time of the append", |it| {
        it.api == DescribeProducers && it.is_in(&["last_timestamp"])
    }),
];

/// A field that has two values, or that only one answer has.
pub struct Difference<'a> {
    pub api: ApiKey,
    pub version: i16,
    pub path: &'a str,
    pub ours: &'a Fields,
    pub kafkas: &'a Fields,
}

impl Difference<'_> {
    fn is_in(&self, names: &[&str]) -> bool {
        self.path.rsplit('.').next().is_some_and(|name| names.contains(&name))
    }

    /// Our value of another field of the same structure.
    fn beside(&self, name: &str) -> Option<&String> {
        self.ours.get(&format!("{}.{name}", self.path.rsplit_once('.')?.0))
    }

    fn is_beside_an_error(&self) -> bool {
        self.beside("error_code").is_some_and(|code| code != "0")
    }

    /// Old versions of DescribeGroups show the instance id only as the start of the member id.
    fn is_of_a_static_member(&self) -> bool {
        let mut ids = ["member_id", "instance_id", "group_instance_id"]
            .into_iter()
            .filter_map(|it| self.beside(it));
        ids.any(|id| INSTANCES.iter().any(|name| id.contains(name)))
    }

    fn values(&self) -> [&str; 2] {
        [self.ours, self.kafkas].map(|it| it.get(self.path).map_or("absent", String::as_str))
    }

    fn our_number(&self) -> i64 {
        self.values()[0].parse().unwrap_or(i64::MIN)
    }

    fn kafkas_number(&self) -> i64 {
        self.values()[1].parse().unwrap_or(i64::MIN)
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { api, version, path, .. }, [ours, kafkas]) = (self, self.values());
        write!(f, "{api:?} v{version} {path} is {ours} here, and {kafkas} in Kafka")
    }
}
