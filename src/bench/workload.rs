//! What load to make, and the named workloads on which Ringwater is compared with Kafka.

use std::time::Duration;

use super::Error;
use super::payload::STAMP_BYTES;
use crate::client::MAX_RESPONSE_BYTES;
use crate::record::{Codec, HEADER_BYTES};

/// Kafka's default `socket.request.max.bytes`.
const MAX_REQUEST_BYTES: usize = 100 << 20;
/// Requests are encoded beforehand, with one batch for each partition.
const MAX_PREPARED_BYTES: usize = 2 << 30;
const RECORD_OVERHEAD_BYTES: usize = 7;

#[derive(Clone, Debug)]
pub struct Workload {
    pub mode: Mode,
    /// Producers or consumers; end to end, that many of each.
    pub connections: usize,
    /// Unanswered requests on each producer's connection. A consumer always has one.
    pub in_flight: usize,
    /// For a topic that the run creates.
    pub partitions: i32,
    pub partitions_per_request: usize,
    pub records_per_batch: usize,
    /// The size of each record's value. Records have no key.
    pub record_bytes: usize,
    pub acks: Acks,
    pub codec: Codec,
    pub fetch_bytes: usize,
    /// How much to write to a new topic before consuming it.
    pub fill_bytes: u64,
    /// Records a second over all connections, whatever the broker does. `None` is a closed loop.
    pub rate: Option<u64>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Produce,
    Consume,
    EndToEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Acks {
    #[value(name = "0")]
    None = 0,
    #[value(name = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    All = -1,
}

/// No request is sent once any of these is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub duration: Option<Duration>,
    pub bytes: Option<u64>,
    pub records: Option<u64>,
}

/// A workload to start from.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Preset {
    /// Write as `batched` does, for 10 s or 5 GB
    Produce,
    /// Read as `drain` does, for 10 s
    Consume,
    /// Time records as `latency` does, for 10 s
    EndToEnd,
    /// 64 connections x 1 request of one 100 B record
    Tiny,
    /// 16 connections x 5 requests of one 100 B record
    Pipelined,
    /// 4 connections x 5 requests of 145 x 100 B, the Java client's 16 KB
    Batched,
    /// 2 connections x 5 requests of 500 x 1 KB
    Bulk,
    /// 4 connections x 5 requests of 4 x 250 B to each of 100 partitions, out of 1,000
    Wide,
    /// 4 connections x 1 fetch of 1 MB, from a topic that is filled first
    Drain,
    /// 4 producers and 4 consumers; 2,000 records of 1 KB a second, timed until consumed
    Latency,
}

impl Preset {
    pub fn workload(self) -> Workload {
        let lasting =
            |seconds| Limits { duration: Some(Duration::from_secs(seconds)), ..Limits::default() };
        let base = Workload {
            mode: Mode::Produce,
            connections: 4,
            in_flight: 5,
            partitions: 16,
            partitions_per_request: 1,
            records_per_batch: 1,
            record_bytes: 100,
            acks: Acks::All,
            codec: Codec::None,
            fetch_bytes: 1 << 20,
            fill_bytes: 400_000_000,
            rate: None,
            // Short enough to time the broker, and not the disk under it.
            limits: Limits { bytes: Some(1_200_000_000), ..lasting(2) },
        };
        match self {
            Self::Produce => {
                let limits = Limits { bytes: Some(5_000_000_000), ..lasting(10) };
                Workload { limits, ..Self::Batched.workload() }
            }
            Self::Consume => Workload { limits: lasting(10), ..Self::Drain.workload() },
            Self::EndToEnd => Workload { limits: lasting(10), ..Self::Latency.workload() },
            Self::Tiny => Workload { connections: 64, in_flight: 1, ..base },
            Self::Pipelined => Workload { connections: 16, ..base },
            Self::Batched => Workload { records_per_batch: 145, ..base },
            Self::Bulk => {
                Workload { connections: 2, records_per_batch: 500, record_bytes: 1000, ..base }
            }
            Self::Wide => Workload {
                partitions: 1000,
                partitions_per_request: 100,
                records_per_batch: 4,
                record_bytes: 250,
                ..base
            },
            Self::Drain => {
                Workload { mode: Mode::Consume, partitions: 4, ..Self::Batched.workload() }
            }
            Self::Latency => Workload {
                mode: Mode::EndToEnd,
                partitions: 4,
                record_bytes: 1000,
                rate: Some(2000),
                limits: Limits { duration: Some(Duration::from_secs(3)), ..base.limits },
                ..base
            },
        }
    }
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "produce",
            Self::Consume => "consume",
            Self::EndToEnd => "end-to-end",
        }
    }
}

impl Workload {
    /// The load that writes what this one is to consume.
    pub(super) fn filling(&self) -> Self {
        let limits = Limits { bytes: Some(self.fill_bytes), ..Limits::default() };
        // Only with acks=all is every record readable by the time that the fill ends.
        Self { mode: Mode::Produce, acks: Acks::All, rate: None, limits, ..self.clone() }
    }

    /// Refuses settings that each make sense, but not together.
    pub(super) fn check(&self) -> Result<(), Error> {
        let partitions = self.partitions as usize;
        let record_bytes = self.record_bytes.saturating_add(RECORD_OVERHEAD_BYTES);
        let batch_bytes =
            record_bytes.saturating_mul(self.records_per_batch).saturating_add(HEADER_BYTES);
        let smaller = "lower --record-size or --records-per-batch";

        let problem = if self.limits == Limits::default() {
            "the run would never end; give --duration, --bytes or --records".to_owned()
        } else if self.mode == Mode::EndToEnd && self.record_bytes < STAMP_BYTES {
            format!("a timed record carries its time; raise --record-size to {STAMP_BYTES}")
        } else if batch_bytes > MAX_REQUEST_BYTES / self.partitions_per_request.min(partitions) {
            format!("each request would be over {} MiB; {smaller}", MAX_REQUEST_BYTES >> 20)
        } else if batch_bytes > MAX_PREPARED_BYTES / partitions {
            format!(
                "a batch for each partition takes over {} GiB; {smaller}",
                MAX_PREPARED_BYTES >> 30
            )
        } else if self.fetch_bytes > MAX_RESPONSE_BYTES / 2 {
            format!("lower --fetch-size to {} MiB or less", (MAX_RESPONSE_BYTES / 2) >> 20)
        } else {
            return Ok(());
        };
        Err(Error::Workload(problem))
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn every_preset_can_be_run() {
        for preset in Preset::value_variants() {
            preset.workload().check().unwrap();
            preset.workload().filling().check().unwrap();
        }
    }

    #[test]
    fn a_workload_that_cannot_be_run_names_the_flag_to_change() {
        let problem = |workload: Workload| workload.check().unwrap_err().to_string();
        let timed = Preset::Latency.workload();
        assert!(
            problem(Workload { record_bytes: 8, ..timed.clone() }).contains("raise --record-size")
        );
        assert!(
            problem(Workload { record_bytes: usize::MAX, ..timed.clone() })
                .contains("lower --record")
        );
        assert!(problem(Workload { limits: Limits::default(), ..timed }).contains("--duration"));
    }
}
