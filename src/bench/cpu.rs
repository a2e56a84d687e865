//! The CPU time of the broker's processes and of our own, from `/proc`, in steps of a clock tick
//! (usually 10 ms). It covers all their threads, io_uring's workers among them.

use std::time::Duration;
use std::{fs, io};

use super::Error;

/// `utime` and `stime` are fields 14 and 15 of `/proc/PID/stat`, and the name is field 2.
const FIELDS_FROM_NAME_TO_UTIME: usize = 11;

pub struct CpuClocks {
    /// `None` if no process was named.
    pub broker: Option<CpuTime>,
    pub generator: CpuTime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}

impl CpuClocks {
    pub fn read(broker_pids: &[u32]) -> Result<Self, Error> {
        let brokers =
            broker_pids.iter().map(|&pid| CpuTime::read(pid)).collect::<Result<Vec<_>, _>>()?;
        let broker = brokers.into_iter().reduce(CpuTime::plus);
        Ok(Self { broker, generator: CpuTime::read(std::process::id())? })
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let broker = self.broker.zip(earlier.broker).map(|(now, then)| now.minus(then));
        Self { broker, generator: self.generator.minus(earlier.generator) }
    }
}

impl CpuTime {
    fn read(pid: u32) -> Result<Self, Error> {
        let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .and_then(|stat| Self::parse(&stat, tick).ok_or(io::ErrorKind::InvalidData.into()))
            .map_err(|cause| Error::Cpu { pid, cause })
    }

    fn parse(stat: &str, tick: Duration) -> Option<Self> {
        let (_, after_name) = stat.rsplit_once(')')?;
        let mut fields = after_name.split_whitespace().skip(FIELDS_FROM_NAME_TO_UTIME);
        let mut time = || Some(tick.mul_f64(fields.next()?.parse::<u64>().ok()? as f64));
        Some(Self { user: time()?, system: time()? })
    }

    fn plus(self, other: Self) -> Self {
        Self { user: self.user + other.user, system: self.system + other.system }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            user: self.user.saturating_sub(other.user),
            system: self.system.saturating_sub(other.system),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_brackets_does_not_shift_the_fields() {
        let stat = "42 (a) b (c) S 1 42 42 0 -1 4194560 9 0 0 0 300 100 7 7 20 0 3 0";
        let time = CpuTime::parse(stat, Duration::from_millis(10)).unwrap();
        assert_eq!(time, CpuTime { user: Duration::from_secs(3), system: Duration::from_secs(1) });
    }
}
