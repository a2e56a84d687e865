//! `ringwater bench`: turns flags into a plan for the load generator, and prints its report.

use std::error::Error;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::value_parser;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::target::Target;
use crate::bench::{self, Acks, Limits, Plan, Preset, Workload};
use crate::record::Codec;

const EXAMPLES: &str = "\
Examples:
  ringwater bench tiny --broker-pid 4242
  ringwater bench produce --record-size 1KB --codec lz4 --duration 30s
  ringwater bench consume --topic orders --json
  ringwater bench end-to-end --rate 20000 -b 127.0.0.1:19092";

/// Put load on any Kafka-protocol broker, and measure throughput, latency and CPU
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The load to make; flags override its settings
    workload: Preset,
    #[command(flatten)]
    target: Target,
    /// Report the CPU that this local process uses; repeat it to add up several
    #[arg(long, value_name = "PID")]
    broker_pid: Vec<u32>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// A shell command to run once the topic is ready, just before timing starts
    #[arg(long, value_name = "COMMAND")]
    before: Option<String>,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    topic: TopicArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
struct LoadArgs {
    /// Producers or consumers; end to end, that many of each
    #[arg(long, value_name = "N", value_parser = count_up_to(50_000))]
    connections: Option<usize>,
    /// Unanswered requests on each producer's connection
    #[arg(long, value_name = "N", value_parser = count_up_to(100_000))]
    in_flight: Option<usize>,
    /// Records a second in all, timed from when each was due; 0 is as fast as the broker answers
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
    /// Partitions that each produce request writes a batch to
    #[arg(long, value_name = "N", value_parser = count_up_to(1_000_000))]
    partitions_per_request: Option<usize>,
    /// Records in each batch
    #[arg(long, value_name = "N", value_parser = count_up_to(1_000_000))]
    records_per_batch: Option<usize>,
    /// The size of each record's value, such as 100 or 4KiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    record_size: Option<u64>,
    /// Which replicas must have a batch before the broker answers
    #[arg(long, allow_negative_numbers = true)]
    acks: Option<Acks>,
    /// Compression: none, gzip, snappy, lz4 or zstd
    #[arg(long, value_parser = codec)]
    codec: Option<Codec>,
    /// The most that one fetch asks for
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    fetch_size: Option<u64>,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Limits (the first reached ends the run; any replaces the workload's)"
)]
struct LimitArgs {
    /// Such as 500ms, 10s or 5m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Of record batches, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    bytes: Option<u64>,
    /// Rounded up to whole requests
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    records: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Topic (by default a new one, deleted afterwards)")]
struct TopicArgs {
    /// Use this topic, creating it if it is missing, and keep it
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Partitions of a new topic
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Replicas of a new topic [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A setting for a new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    topic_config: Vec<(String, String)>,
    /// How much to write, untimed, to a new topic that is to be consumed [default: 400MB]
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    fill: Option<u64>,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let (as_json, stop) = (args.json, stop_on_signals()?);
    let report = bench::run(&args.into_plan(), &stop)?;
    let text = if as_json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// The first signal sets the flag, so that the run cleans up; a second ends the process at once.
pub(super) fn stop_on_signals() -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop))?;
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    Ok(stop)
}

impl Args {
    fn into_plan(self) -> Plan {
        Plan {
            workload: self.workload(),
            bootstrap: self.target.bootstrap,
            timeout: self.target.timeout,
            topic: self.topic.topic,
            replicas: self.topic.replicas,
            topic_configs: self.topic.topic_config,
            broker_pids: self.broker_pid,
            before: self.before,
        }
    }

    fn workload(&self) -> Workload {
        let (preset, load) = (self.workload.workload(), &self.load);
        let LimitArgs { duration, bytes, records } = self.limits;
        let limits = Limits { duration, bytes, records };
        Workload {
            mode: preset.mode,
            connections: load.connections.unwrap_or(preset.connections),
            in_flight: load.in_flight.unwrap_or(preset.in_flight),
            partitions: self.topic.partitions.unwrap_or(preset.partitions),
            partitions_per_request: load
                .partitions_per_request
                .unwrap_or(preset.partitions_per_request),
            records_per_batch: load.records_per_batch.unwrap_or(preset.records_per_batch),
            record_bytes: load.record_size.map_or(preset.record_bytes, |size| size as usize),
            acks: load.acks.unwrap_or(preset.acks),
            codec: load.codec.unwrap_or(preset.codec),
            fetch_bytes: load.fetch_size.map_or(preset.fetch_bytes, |size| size as usize),
            fill_bytes: self.topic.fill.unwrap_or(preset.fill_bytes),
            rate: load.rate.or(preset.rate).filter(|&rate| rate > 0),
            limits: if limits == Limits::default() { preset.limits } else { limits },
        }
    }
}

fn count_up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 1e-3), ("s", 1.0), ("", 1.0), ("m", 60.0), ("h", 3600.0)];
    let duration =
        quantity(text, &units).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|it| !it.is_zero())
        .ok_or("expected a time above zero, such as 500ms, 10s or 5m")
}

fn size(text: &str) -> Result<u64, &'static str> {
    let decimal = [("", 1.0), ("B", 1.0), ("KB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12)];
    let binary = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)]
        .map(|(unit, bytes)| (unit, f64::from(bytes)));
    let bytes = quantity(text, &decimal).or_else(|| quantity(text, &binary));
    bytes.map(|bytes| bytes.round() as u64).ok_or("expected a size, such as 100, 16KiB or 1.2GB")
}

pub(super) fn positive_size(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes > 0).ok_or("expected a size above zero")
}

/// A number, times the worth of the unit that follows it.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let unit = text.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let (_, worth) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * worth)
}

fn codec(text: &str) -> Result<Codec, &'static str> {
    let named =
        Codec::ALL.into_iter().find(|codec| format!("{codec:?}").eq_ignore_ascii_case(text));
    named.ok_or("expected none, gzip, snappy, lz4 or zstd")
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').ok_or("expected KEY=VALUE, such as retention.ms=60000")?;
    Ok((key.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    fn parse(line: &str) -> Result<Workload, clap::Error> {
        let words = ["bench"].into_iter().chain(line.split(' '));
        Ok(Command::try_parse_from(words)?.args.workload())
    }

    #[test]
    fn flags_override_a_preset_and_leave_the_rest() {
        let workload = parse("tiny --record-size 4KiB --acks -1 --codec lz4").unwrap();
        assert_eq!(
            (workload.record_bytes, workload.acks, workload.codec),
            (4096, Acks::All, Codec::Lz4)
        );
        assert_eq!((workload.connections, workload.limits), (64, Preset::Tiny.workload().limits));
    }

    #[test]
    fn one_limit_replaces_all_of_the_presets() {
        let limits = parse("bulk --duration 1.5m").unwrap().limits;
        assert_eq!(limits, Limits { duration: Some(Duration::from_secs(90)), ..Limits::default() });
    }

    #[test]
    fn a_rate_of_zero_closes_the_loop() {
        assert_eq!(parse("latency --rate 0").unwrap().rate, None);
    }

    #[test]
    fn senseless_values_are_refused() {
        let flags = [
            "--connections 0",
            "--duration 0s",
            "--duration 2d",
            "--bytes 0",
            "--bytes=-1",
            "--bytes GB",
            "--codec rar",
            "--topic-config x",
        ];
        for flag in flags {
            assert!(parse(&format!("tiny {flag}")).is_err(), "{flag}");
        }
    }
}
