//! What a run measured. It prints as tables, and serialises as the JSON that scripts read.

use std::fmt;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;
use serde::Serialize;

use super::Mode;
use super::cpu::{CpuClocks, CpuTime};
use super::meter::{Amount, Meter};
use super::phase::Phase;

#[derive(Debug, Serialize)]
pub struct Report {
    pub mode: &'static str,
    pub transport: &'static str,
    pub connections: usize,
    pub partitions: usize,
    /// From the first request to the last answer.
    pub seconds: f64,
    pub records: u64,
    /// Of record batches, as sent and stored: with their headers, and compressed.
    pub bytes: u64,
    pub records_per_second: f64,
    pub megabytes_per_second: f64,
    /// From when a request was due until it was answered. `acks=0` has none.
    pub request_latency_us: Option<Percentiles>,
    /// From when a record was due until it was consumed.
    pub end_to_end_latency_us: Option<Percentiles>,
    /// The part of an open loop's latencies that passed before sending: the generator's own
    /// lateness, or a wait for room among the requests in flight.
    pub send_delay_us: Option<Percentiles>,
    pub broker_cpu: Option<CpuUse>,
    pub generator_cpu: CpuUse,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct CpuUse {
    /// 1 is one core, fully used.
    pub cores: f64,
    /// The part of `cores` that was spent outside the kernel.
    pub user_cores: f64,
    /// `None` if too little time was used to measure.
    pub records_per_cpu_second: Option<f64>,
}

impl Report {
    pub(super) fn new(
        phase: &Phase<'_>,
        connections: usize,
        meter: &Meter,
        elapsed: Duration,
        cpu: &CpuClocks,
    ) -> Self {
        let mode = phase.workload.mode;
        let tally = if mode == Mode::EndToEnd { &meter.delivered } else { &meter.answered };
        let (Amount { records, bytes }, seconds) = (tally.total(), elapsed.as_secs_f64());
        Self {
            mode: mode.name(),
            transport: phase.client.transport().name(),
            connections,
            partitions: phase.topic.partition_count(),
            seconds,
            records,
            bytes,
            records_per_second: records as f64 / seconds,
            megabytes_per_second: bytes as f64 / seconds / 1e6,
            request_latency_us: meter.answered.latencies.percentiles(),
            end_to_end_latency_us: meter.delivered.latencies.percentiles(),
            send_delay_us: meter.send_delay.percentiles(),
            broker_cpu: cpu.broker.map(|time| CpuUse::new(time, elapsed, records)),
            generator_cpu: CpuUse::new(cpu.generator, elapsed, records),
        }
    }

    fn throughput_table(&self) -> Table {
        let row = vec![
            self.mode.to_owned(),
            whole(self.records_per_second),
            format!("{:.1}", self.megabytes_per_second),
            HumanCount(self.records).to_string(),
            format!("{:.2}", self.seconds),
        ];
        table(&["Throughput", "records/s", "MB/s", "records", "seconds"], [row])
    }

    fn latency_table(&self) -> Table {
        let kinds = [
            ("end to end", self.end_to_end_latency_us),
            ("request", self.request_latency_us),
            ("send delay", self.send_delay_us),
        ];
        let rows = kinds.into_iter().filter_map(|(name, percentiles)| {
            let Percentiles { p50, p90, p99, p999, max } = percentiles?;
            Some(
                [name.to_owned()]
                    .into_iter()
                    .chain([p50, p90, p99, p999, max].map(whole))
                    .collect(),
            )
        });
        table(&["Latency, µs", "median", "90%", "99%", "99.9%", "max"], rows)
    }

    fn cpu_table(&self) -> Table {
        let users = [("broker", self.broker_cpu), ("generator", Some(self.generator_cpu))];
        let rows = users.into_iter().filter_map(|(name, cpu)| {
            let CpuUse { cores, user_cores, records_per_cpu_second } = cpu?;
            let efficiency = records_per_cpu_second.map_or("-".to_owned(), whole);
            Some(vec![name.to_owned(), percent(cores), percent(user_cores), efficiency])
        });
        table(&["CPU", "of a core", "in user space", "records/CPU-second"], rows)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connections, partitions, transport, .. } = self;
        write!(f, "Connections: {connections}, on {transport}. Partitions: {partitions}.")?;
        let tables = [self.throughput_table(), self.latency_table(), self.cpu_table()];
        tables.iter().filter(|table| !table.is_empty()).try_for_each(|table| write!(f, "\n{table}"))
    }
}

impl CpuUse {
    fn new(time: CpuTime, elapsed: Duration, records: u64) -> Self {
        let total = time.user + time.system;
        Self {
            cores: total.div_duration_f64(elapsed),
            user_cores: time.user.div_duration_f64(elapsed),
            records_per_cpu_second: (!total.is_zero())
                .then(|| records as f64 / total.as_secs_f64()),
        }
    }
}

/// A column of names, and then columns of numbers.
fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(header.to_vec()).add_rows(rows);
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

fn whole(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
