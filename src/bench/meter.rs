//! The counts and latencies of one phase, and when it is over. Its connections share one thread
//! and one meter. Times are passed in, measured from the start of the phase.

use std::cell::{Cell, RefCell};
use std::ops::Add;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::sync::Notify;

use super::{Limits, Percentiles};

const LONGEST_LATENCY: Duration = Duration::from_secs(3600);
const SIGNIFICANT_DIGITS: u8 = 3;

/// Some records, and the size of their batches as sent and stored: with headers, and compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub records: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn new(records: usize, bytes: usize) -> Self {
        Self { records: records as u64, bytes: bytes as u64 }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { records: self.records + other.records, bytes: self.bytes + other.bytes }
    }
}

pub struct Meter {
    /// Goes into each timed record's stamp.
    pub run: u64,
    pub limits: Limits,
    started: Instant,
    /// What counts against the limits: all that was sent, or, in consuming, fetched.
    claimed: Cell<Amount>,
    /// Requests, from when they were due until they were answered.
    pub answered: Tally,
    /// Timed records, from when they were due until a consumer had them.
    pub delivered: Tally,
    /// How long after they were due requests were sent, in an open loop.
    pub send_delay: Latencies,
}

impl Meter {
    pub fn start(limits: Limits) -> Self {
        Self {
            run: fastrand::u64(..),
            limits,
            claimed: Cell::default(),
            answered: Tally::default(),
            delivered: Tally::default(),
            send_delay: Latencies::default(),
            started: Instant::now(),
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn claim(&self, amount: Amount) {
        self.claimed.update(|claimed| claimed + amount);
    }

    pub fn claimed(&self) -> Amount {
        self.claimed.get()
    }

    /// The way to the nearest limit, which is reached at 1.
    pub fn progress(&self, now: Duration) -> f64 {
        let (Limits { duration, bytes, records }, claimed) = (self.limits, self.claimed());
        let share =
            |used, limit: Option<u64>| limit.map_or(0.0, |limit| used as f64 / limit as f64);
        let time = duration.map_or(0.0, |limit| now.div_duration_f64(limit));
        time.max(share(claimed.bytes, bytes)).max(share(claimed.records, records))
    }

    pub fn is_over(&self, now: Duration) -> bool {
        self.progress(now) >= 1.0
    }
}

/// How much has reached some stage, and how long that took.
#[derive(Default)]
pub struct Tally {
    total: Cell<Amount>,
    grown: Notify,
    pub latencies: Latencies,
}

impl Tally {
    pub fn add(&self, amount: Amount) {
        self.total.update(|total| total + amount);
        self.grown.notify_one();
    }

    pub fn total(&self) -> Amount {
        self.total.get()
    }

    pub async fn reach(&self, records: u64) {
        while self.total().records < records {
            self.grown.notified().await;
        }
    }
}

/// A histogram of nanoseconds.
pub struct Latencies(RefCell<Histogram<u64>>);

impl Default for Latencies {
    fn default() -> Self {
        let histogram =
            Histogram::new_with_max(LONGEST_LATENCY.as_nanos() as u64, SIGNIFICANT_DIGITS);
        Self(RefCell::new(histogram.expect("the bounds are valid")))
    }
}

impl Latencies {
    pub fn record(&self, due: Duration, now: Duration) {
        self.0.borrow_mut().saturating_record(now.saturating_sub(due).as_nanos() as u64);
    }

    /// `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let histogram = self.0.borrow();
        let micros = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e3;
        (!histogram.is_empty()).then(|| Percentiles {
            p50: micros(0.5),
            p90: micros(0.9),
            p99: micros(0.99),
            p999: micros(0.999),
            max: micros(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_phase_ends_at_whichever_limit_comes_first() {
        let meter =
            Meter::start(Limits { duration: Some(2 * SECOND), bytes: Some(100), records: None });
        meter.claim(Amount::new(1_000, 99));
        assert!(!meter.is_over(SECOND));
        assert!(meter.is_over(2 * SECOND));
        meter.claim(Amount::new(1, 1));
        assert!(meter.is_over(SECOND));
    }

    #[test]
    fn percentiles_are_in_microseconds_from_the_due_time() {
        let latencies = Latencies::default();
        assert!(latencies.percentiles().is_none());
        (1..=100)
            .for_each(|micros| latencies.record(SECOND, SECOND + Duration::from_micros(micros)));
        let Percentiles { p50, p99, max, .. } = latencies.percentiles().unwrap();
        assert_eq!([p50, p99, max].map(f64::round), [50.0, 99.0, 100.0]);
    }
}
