//! Limits on the memory that one shard's requests and responses hold. When it is spent, no more
//! requests are taken, and connections that hold on to it are made to let go.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::connection::Connection;
use crate::runtime::{self, Instant, Notify, timeout_at};

/// When memory is short, a connection that has kept us waiting this long may be closed for it.
const PATIENCE: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// Each has an account of its own, so that none can starve the others.
#[derive(Clone, Copy)]
pub enum Purpose {
    SmallFrame,
    LargeFrame,
    Response,
}

/// One of something for each [`Purpose`].
pub type ByPurpose<T> = [T; 3];

pub struct Budget(ByPurpose<Account>);

#[derive(Default)]
struct Account {
    limit_bytes: usize,
    spent_bytes: Cell<usize>,
    /// One charge at a time may go over the limit. Otherwise frames that have half arrived could
    /// hold the whole budget, and each wait for the others.
    is_overdrawn: Cell<bool>,
    refunded: Notify,
    next_sweep: Cell<Instant>,
}

impl Budget {
    pub fn new(large_bytes: usize) -> Self {
        Self(
            [large_bytes / 4, large_bytes, large_bytes]
                .map(|limit_bytes| Account { limit_bytes, ..Account::default() }),
        )
    }

    pub fn spent_bytes(&self) -> usize {
        self.0.iter().map(|account| account.spent_bytes.get()).sum()
    }
}

/// What one request or one send has been charged, until it is dropped.
pub struct Charge {
    connection: Rc<Connection>,
    purpose: Purpose,
    size_bytes: usize,
    may_overdraw: bool,
}

impl Charge {
    pub fn new(connection: &Rc<Connection>, purpose: Purpose) -> Self {
        Self { connection: connection.clone(), purpose, size_bytes: 0, may_overdraw: false }
    }

    pub fn add(&mut self, more_bytes: usize) {
        self.size_bytes += more_bytes;
        self.meters().iter().for_each(|meter| meter.update(|spent| spent + more_bytes));
    }

    pub fn raise_to(&mut self, size_bytes: usize) {
        self.add(size_bytes - self.size_bytes);
    }

    pub fn has_room(&self) -> bool {
        self.may_overdraw || self.account().spent_bytes.get() < self.account().limit_bytes
    }

    /// Waits until this charge may grow.
    pub async fn wait_for_room(&mut self) {
        // A response is charged whole and at once, so none needs an overdraft to be finished.
        let grows_in_steps = !matches!(self.purpose, Purpose::Response);
        while !self.has_room() {
            self.may_overdraw = grows_in_steps && !self.account().is_overdrawn.replace(true);
            self.sweep();
            let could_go_on =
                || self.has_room() || grows_in_steps && !self.account().is_overdrawn.get();
            let refunded = Box::pin(self.account().refunded.wait_until(could_go_on));
            timeout_at(runtime::now() + SWEEP_INTERVAL, refunded).await;
        }
    }

    /// Ends the long polls that hold memory, and closes the connections that have stalled longest
    /// until theirs would make room.
    fn sweep(&self) {
        let (now, account) = (runtime::now(), self.account());
        if account.next_sweep.get() > now {
            return;
        }
        account.next_sweep.set(now + SWEEP_INTERVAL);
        let held_bytes =
            |connection: &Connection| connection.charged_bytes[self.purpose as usize].get();
        let mut holders = self.connection.shard.connections.all();
        holders.retain(|connection| held_bytes(connection) > 0);
        holders.iter().for_each(|connection| connection.hurry());

        holders.retain(|connection| {
            connection.stalled_since().is_some_and(|since| now - since >= PATIENCE)
        });
        holders.sort_by_key(|connection| connection.stalled_since());
        let mut spent_bytes = account.spent_bytes.get();
        for connection in holders {
            if spent_bytes < account.limit_bytes / 4 * 3 {
                break;
            }
            spent_bytes -= held_bytes(&connection);
            connection.abort("it has stalled while holding memory that others need");
        }
    }

    fn account(&self) -> &Account {
        &self.connection.shard.budget.0[self.purpose as usize]
    }

    fn meters(&self) -> [&Cell<usize>; 2] {
        [&self.account().spent_bytes, &self.connection.charged_bytes[self.purpose as usize]]
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meters().iter().for_each(|meter| meter.update(|spent| spent - self.size_bytes));
        if self.may_overdraw {
            self.account().is_overdrawn.set(false);
        }
        self.account().refunded.notify();
    }
}
