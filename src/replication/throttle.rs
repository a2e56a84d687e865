//! Kafka's limits on how fast replicas that are out of sync are copied. A node's shards share them.

use std::sync::Mutex;
use std::time::Duration;

use crate::runtime::{self, Instant};

/// What an unused throttle saves up. Whoever waits for one looks more often than this.
const BURST: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Throttles {
    pub leader: Throttle,
    pub follower: Throttle,
}

/// A balance of bytes that grows with time. It may be overdrawn, and is then closed.
#[derive(Default)]
pub struct Throttle(Mutex<Account>);

#[derive(Default)]
struct Account {
    bytes_per_second: f64,
    balance_bytes: f64,
    as_of: Instant,
}

impl Throttle {
    pub fn set_rate(&self, bytes_per_second: u64) {
        self.with_account(|account| account.bytes_per_second = bytes_per_second as f64);
    }

    /// How much to move at a time, so that the flow is even.
    pub(super) fn step_bytes(&self) -> usize {
        self.with_account(|account| (account.bytes_per_second * BURST.as_secs_f64() / 2.) as usize)
    }

    /// A negative amount is a refund.
    pub(super) fn charge(&self, size_bytes: isize) {
        self.with_account(|account| account.balance_bytes -= size_bytes as f64);
    }

    pub(super) fn is_open(&self) -> bool {
        self.with_account(|account| account.balance_bytes >= 0.)
    }

    fn with_account<T>(&self, work: impl FnOnce(&mut Account) -> T) -> T {
        let account = &mut *self.0.lock().expect("nothing panics under this lock");
        let (now, rate) = (runtime::now(), account.bytes_per_second);
        let earned = rate * (now - std::mem::replace(&mut account.as_of, now)).as_secs_f64();
        account.balance_bytes = (account.balance_bytes + earned).min(rate * BURST.as_secs_f64());
        work(account)
    }
}
