//! The page that Prometheus scrapes.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::latencies::BOUNDS_MICROS;
use super::{ClusterReport, Distribution, ReplicationReport, ShardReport, Traffic};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric's name, its help text, and how to read it.
type Metric<Source, Value> = (&'static str, &'static str, fn(&Source) -> Value);

const BY_TOPIC: [Metric<Traffic, u64>; 4] = [
    ("messages_in", "Records appended.", |traffic| traffic.messages_in),
    ("bytes_in", "Bytes of batches appended.", |traffic| traffic.bytes_in),
    ("messages_out", "Records fetched.", |traffic| traffic.messages_out),
    ("bytes_out", "Bytes of batches fetched.", |traffic| traffic.bytes_out),
];

const SHARD_COUNTERS: [Metric<ShardReport, f64>; 2] = [
    ("shard_cpu_seconds", "CPU time of the shard's thread.", |shard| {
        shard.load.cpu_time.as_secs_f64()
    }),
    ("shard_turns", "Turns of the shard's loop.", |shard| shard.load.turns as f64),
];

const SHARD_GAUGES: [Metric<ShardReport, usize>; 4] = [
    ("shard_connections", "Open client connections.", |shard| shard.connections),
    ("shard_partitions", "Partitions that the shard owns.", |shard| shard.partitions),
    ("shard_offline_partitions", "Partitions that could not be opened.", |shard| {
        shard.offline_partitions
    }),
    ("shard_queued_request_bytes", "Bytes of requests and unsent responses.", |shard| {
        shard.queued_request_bytes
    }),
];

const CLUSTER_GAUGES: [Metric<ClusterReport, i64>; 7] = [
    ("quorum_has_leader", "1 if this node is in touch with the quorum's leader.", |it| {
        it.has_leader.into()
    }),
    ("quorum_is_leader", "1 if this node leads the quorum, and so is the controller.", |it| {
        it.is_leader.into()
    }),
    ("quorum_epoch", "Rises with each election.", |it| it.epoch.into()),
    ("brokers_live", "Registered brokers that are not fenced.", |it| it.live_brokers as i64),
    ("brokers_fenced", "Registered brokers that are starting or gone.", |it| {
        it.fenced_brokers as i64
    }),
    ("partitions_offline", "Partitions of the whole cluster that have no leader.", |it| {
        it.offline_partitions as i64
    }),
    ("partitions_reassigning", "Partitions of the whole cluster that are being moved.", |it| {
        it.moving_partitions as i64
    }),
];

const LEADER_GAUGES: [Metric<ReplicationReport, usize>; 3] = [
    ("partitions_led", "Partitions that this node leads.", |it| it.leaders),
    ("partitions_under_replicated", "Those of them that have a replica out of sync.", |it| {
        it.under_replicated
    }),
    ("partitions_under_min_isr", "Those of them that refuse acks=all.", |it| it.under_min_isr),
];

const LEADER_COUNTERS: [Metric<ReplicationReport, u64>; 2] = [
    ("isr_shrinks", "Replicas that have left the ISR of a partition that this node leads.", |it| {
        it.isr_changes.shrinks
    }),
    ("isr_expands", "Replicas that have joined one.", |it| it.isr_changes.expands),
];

/// `shards` is in the order of their numbers. Labels come from topic names and our own constants,
/// neither of which has a character that needs escaping.
pub fn render(shards: Vec<ShardReport>) -> String {
    let mut registry = Registry::with_prefix("ringwater");
    registry.register_collector(Box::new(Page(shards)));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}

#[derive(Debug)]
struct Page(Vec<ShardReport>);

impl Collector for Page {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        let traffic = self.sum(|shard| &shard.traffic);
        for (name, help, read) in BY_TOPIC {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (topic, traffic) in &traffic {
                metric
                    .encode_family(&[("topic", topic.as_str())])?
                    .encode_counter::<NoLabelSet, _, u64>(&read(traffic), None)?;
            }
        }
        let help =
            "Time from a request's last byte until its answer is ready, long polls included.";
        histograms(
            &mut page,
            "request_duration_seconds",
            help,
            "api",
            self.sum(|shard| &shard.request_latency),
        )?;
        let help = "Time that a journal commit, or a sync of a partition's segments, takes.";
        histograms(
            &mut page,
            "sync_duration_seconds",
            help,
            "target",
            self.sum(|shard| &shard.sync_latency),
        )?;

        self.encode_replication(&mut page)?;
        self.encode_transactions(&mut page)?;
        let cluster = self.0.first().and_then(|shard| shard.cluster).unwrap_or_default();
        for (name, help, read) in CLUSTER_GAUGES {
            page.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&read(&cluster))?;
        }
        for (name, help, read) in SHARD_COUNTERS {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (number, shard) in self.0.iter().enumerate() {
                metric
                    .encode_family(&[("shard", number)])?
                    .encode_counter::<NoLabelSet, _, u64>(&read(shard), None)?;
            }
        }
        for (name, help, read) in SHARD_GAUGES {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (number, shard) in self.0.iter().enumerate() {
                metric.encode_family(&[("shard", number)])?.encode_gauge(&(read(shard) as i64))?;
            }
        }
        Ok(())
    }
}

impl Page {
    fn encode_replication(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let shards = || self.0.iter().map(|shard| &shard.replication);
        for (name, help, read) in LEADER_GAUGES {
            let sum = shards().map(read).sum::<usize>() as i64;
            page.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&sum)?;
        }
        for (name, help, read) in LEADER_COUNTERS {
            let sum: u64 = shards().map(read).sum();
            page.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&sum, None)?;
        }
        let help = "Records that a follower lacks, of the partitions that this node leads.";
        let mut metric =
            page.encode_descriptor("follower_lag_records", help, None, MetricType::Gauge)?;
        for ((topic, follower), lag) in self.sum(|shard| &shard.replication.lags) {
            let labels = [("topic", topic.clone()), ("follower", follower.to_string())];
            metric.encode_family(&labels)?.encode_gauge(&(lag as i64))?;
        }
        let mut latency = Distribution::default();
        shards().for_each(|shard| latency += shard.commit_latency);
        let help = "Time from a turn's appends to a partition until its high watermark moves past the first.";
        histogram(
            page.encode_descriptor("commit_duration_seconds", help, None, MetricType::Histogram)?,
            latency,
        )
    }

    fn encode_transactions(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let shards = || self.0.iter().map(|shard| shard.transactions);
        let help = "Transactions that this node coordinates, and has not completed.";
        page.encode_descriptor("transactions_open", help, None, MetricType::Gauge)?
            .encode_gauge(&(shards().map(|it| it.open).sum::<usize>() as i64))?;
        let (help, age) =
            ("Time since the oldest of them began.", shards().map(|it| it.oldest_age).max());
        page.encode_descriptor("transaction_oldest_age_seconds", help, None, MetricType::Gauge)?
            .encode_gauge(&age.unwrap_or_default().as_secs_f64())?;
        let help =
            "Records that open transactions hold back, of the partitions that this node leads.";
        let mut metric = page.encode_descriptor(
            "last_stable_offset_lag_records",
            help,
            None,
            MetricType::Gauge,
        )?;
        self.sum(|shard| &shard.replication.unstable).into_iter().try_for_each(|(topic, lag)| {
            metric.encode_family(&[("topic", topic.as_str())])?.encode_gauge(&(lag as i64))
        })
    }

    fn sum<L: Ord + 'static, T: AddAssign + Copy + Default + 'static>(
        &self,
        pick: fn(&ShardReport) -> &BTreeMap<L, T>,
    ) -> BTreeMap<&L, T> {
        let mut sums = BTreeMap::<_, T>::new();
        for (label, value) in self.0.iter().flat_map(pick) {
            *sums.entry(label).or_default() += *value;
        }
        sums
    }
}

fn histograms(
    page: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    label: &str,
    series: BTreeMap<&String, Distribution>,
) -> fmt::Result {
    let mut metric = page.encode_descriptor(name, help, None, MetricType::Histogram)?;
    series.into_iter().try_for_each(|(value, distribution)| {
        histogram(metric.encode_family(&[(label, value.as_str())])?, distribution)
    })
}

fn histogram(
    mut metric: MetricEncoder<'_>,
    Distribution { counts, total }: Distribution,
) -> fmt::Result {
    let bounds = BOUNDS_MICROS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
    let buckets: Vec<_> = bounds.zip(counts).collect();
    metric.encode_histogram::<NoLabelSet>(total.as_secs_f64(), counts.iter().sum(), &buckets, None)
}
