//! When a connection's next request is due.
//!
//! In a closed loop it is due at once. In an open loop it is due by a schedule that ignores the
//! broker, so that a stall counts against every request that it holds up.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Error;
use super::meter::Meter;
use crate::client::Transport;

/// An idle core takes tens of microseconds to wake, so it is woken this early, and then spins.
const LONGEST_SPIN: Duration = Duration::from_micros(80);

pub enum Pace {
    Closed,
    Open(Schedule, Alarm),
}

impl Pace {
    pub fn new(schedule: Option<Schedule>, transport: Transport) -> Result<Self, Error> {
        let Some(schedule) = schedule else { return Ok(Self::Closed) };
        Ok(Self::Open(schedule, Alarm::new(transport).map_err(Error::Timer)?))
    }

    pub fn due(&self, now: Duration) -> Duration {
        match self {
            Self::Closed => now,
            Self::Open(schedule, _) => schedule.due(),
        }
    }

    pub fn is_due(&self, now: Duration) -> bool {
        self.due(now) <= now
    }

    /// Waits until the next request is due, and says whether the phase still wants it.
    pub async fn wait(&self, meter: &Meter) -> Result<bool, Error> {
        let Self::Open(schedule, alarm) = self else { return Ok(!meter.is_over(meter.now())) };
        let until = schedule.due().min(meter.limits.duration.unwrap_or(Duration::MAX));
        alarm.wait(until, schedule.spin(), meter).await.map_err(Error::Timer)?;

        let now = meter.now();
        let is_wanted = !meter.is_over(now);
        if is_wanted {
            meter.send_delay.record(until, now);
        }
        Ok(is_wanted)
    }

    /// Moves on past a request of so many `records`.
    pub fn advance(&mut self, records: u64) {
        if let Self::Open(schedule, _) = self {
            schedule.advance(records);
        }
    }
}

/// One connection's turns in a stream of `rate` records a second.
pub struct Schedule {
    rate: u64,
    connections: u64,
    records_per_request: u64,
    /// How many records of the whole stream are due before this connection's next request.
    position: u64,
}

impl Schedule {
    /// The schedule of the connection at `place`, such that all take evenly spaced turns.
    pub fn new(rate: u64, records_per_request: usize, place: usize, connections: usize) -> Self {
        let (records_per_request, connections) = (records_per_request as u64, connections as u64);
        Self {
            rate,
            connections,
            records_per_request,
            position: place as u64 * records_per_request,
        }
    }

    fn due(&self) -> Duration {
        self.time_for(self.position)
    }

    fn advance(&mut self, records: u64) {
        self.position += records * self.connections;
    }

    /// Spinning takes at most a quarter of the core, however high the rate.
    fn spin(&self) -> Duration {
        LONGEST_SPIN.min(self.time_for(self.records_per_request) / 4)
    }

    fn time_for(&self, records: u64) -> Duration {
        Duration::from_secs_f64(records as f64 / self.rate as f64)
    }
}

/// A precise timer. Tokio's own counts in milliseconds, many times the latency to be measured.
pub struct Alarm {
    timer: AsyncFd<OwnedFd>,
    transport: Transport,
}

impl Alarm {
    #[expect(deprecated, reason = "sound for an `OwnedFd`, and its successor needs `unsafe`")]
    fn new(transport: Transport) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Self { timer: AsyncFd::with_interest(timer, Interest::READABLE)?, transport })
    }

    /// Other connections keep sending and receiving meanwhile, also during the `spin`.
    async fn wait(&self, until: Duration, spin: Duration, meter: &Meter) -> io::Result<()> {
        let sleep = until.saturating_sub(meter.now() + spin);
        if !sleep.is_zero() {
            self.sleep(sleep).await?;
        }
        while meter.now() < until {
            self.transport.turn().await?;
        }
        Ok(())
    }

    async fn sleep(&self, duration: Duration) -> io::Result<()> {
        let it_value = duration.try_into().map_err(io::Error::other)?;
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        // Setting the timer forgets its last expiry, so it never needs to be read.
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        self.timer.readable().await?.clear_ready();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_take_evenly_spaced_turns() {
        let mut dues = Vec::new();
        for place in 0..2 {
            let mut schedule = Schedule::new(10_000, 5, place, 2);
            for _ in 0..3 {
                dues.push(schedule.due().as_micros());
                schedule.advance(5);
            }
        }
        assert_eq!(dues, [0, 1000, 2000, 500, 1500, 2500]);
    }

    #[test]
    fn the_spin_shrinks_as_the_rate_rises() {
        assert_eq!(Schedule::new(2_000, 1, 0, 4).spin(), LONGEST_SPIN);
        assert_eq!(Schedule::new(50_000, 1, 0, 4).spin(), Duration::from_micros(5));
    }
}
