//! Latency histograms.

use std::ops::AddAssign;
use std::time::Duration;

use hdrhistogram::Histogram;

/// The upper bounds of the buckets that are exported, in microseconds.
pub(super) const BOUNDS_MICROS: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 10_000_000, 60_000_000,
];

/// Durations, to within 1%. It grows with the longest, and so costs next to nothing while unused.
pub struct Latencies {
    micros: Histogram<u64>,
    total: Duration,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { micros: Histogram::new(2).expect("two digits are allowed"), total: Duration::ZERO }
    }
}

impl Latencies {
    pub fn record(&mut self, duration: Duration) {
        self.micros.record(duration.as_micros() as u64).expect("the histogram grows to fit");
        self.total += duration;
    }

    pub fn distribution(&self) -> Distribution {
        let mut counts = [0; BOUNDS_MICROS.len() + 1];
        for step in self.micros.iter_recorded() {
            let micros = self.micros.lowest_equivalent(step.value_iterated_to());
            counts[BOUNDS_MICROS.partition_point(|&bound| bound < micros)] += step.count_at_value();
        }
        Distribution { counts, total: self.total }
    }
}

/// A histogram in the exported buckets, and one more for all that is longer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distribution {
    pub(super) counts: [u64; BOUNDS_MICROS.len() + 1],
    pub(super) total: Duration,
}

impl AddAssign for Distribution {
    fn add_assign(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.total += other.total;
    }
}
