//! Limits on the memory that one shard's requests hold. When it is spent, sockets are not read.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::connection::Connection;
use crate::runtime::{self, Instant, Notify, timeout_at};

/// Larger frames have a budget of their own, so that they cannot starve the small ones.
pub const SMALL_FRAME_BYTES: usize = 64 << 10;

/// When memory is short, a connection that has kept us waiting this long may be closed for it.
const PATIENCE: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

pub struct Budget {
    /// For small frames and for large ones.
    accounts: [Account; 2],
    refunded: Notify,
    next_sweep: Cell<Instant>,
}

#[derive(Default)]
struct Account {
    limit_bytes: usize,
    spent_bytes: Cell<usize>,
    /// One frame at a time may go over the limit. Otherwise frames that have half arrived could
    /// hold the whole budget, and each wait for the others.
    is_overdrawn: Cell<bool>,
}

impl Budget {
    pub fn new(large_bytes: usize) -> Self {
        let accounts = [large_bytes / 4, large_bytes]
            .map(|limit_bytes| Account { limit_bytes, ..Account::default() });
        Self { accounts, refunded: Notify::default(), next_sweep: Cell::default() }
    }

    pub fn spent_bytes(&self) -> usize {
        self.accounts.iter().map(|account| account.spent_bytes.get()).sum()
    }
}

/// What one frame has been charged, until it is dropped.
pub struct Charge {
    connection: Rc<Connection>,
    is_large: bool,
    size_bytes: usize,
    may_overdraw: bool,
}

impl Charge {
    pub fn new(connection: &Rc<Connection>, frame_bytes: usize) -> Self {
        Self {
            connection: connection.clone(),
            is_large: frame_bytes > SMALL_FRAME_BYTES,
            size_bytes: 0,
            may_overdraw: false,
        }
    }

    pub fn raise_to(&mut self, size_bytes: usize) {
        let more = size_bytes - std::mem::replace(&mut self.size_bytes, size_bytes);
        self.meters().iter().for_each(|meter| meter.set(meter.get() + more));
    }

    pub fn has_room(&self) -> bool {
        self.may_overdraw || self.account().spent_bytes.get() < self.account().limit_bytes
    }

    /// Waits until this frame may take more memory.
    pub async fn wait_for_room(&mut self) {
        while !self.has_room() {
            self.may_overdraw = !self.account().is_overdrawn.replace(true);
            let could_go_on = || self.has_room() || !self.account().is_overdrawn.get();
            if timeout_at(
                runtime::now() + SWEEP_INTERVAL,
                self.budget().refunded.wait_until(could_go_on),
            )
            .await
            .is_none()
            {
                self.close_stalled();
            }
        }
    }

    /// Closes the connections that have stalled longest, until their memory would make room.
    fn close_stalled(&self) {
        let (now, account) = (runtime::now(), self.account());
        if self.budget().next_sweep.get() > now {
            return;
        }
        self.budget().next_sweep.set(now + SWEEP_INTERVAL);
        let held_bytes =
            |connection: &Connection| connection.charged_bytes[usize::from(self.is_large)].get();
        let mut stalled = self.connection.shard.connections.all();
        stalled.retain(|connection| {
            held_bytes(connection) > 0
                && connection.stalled_since().is_some_and(|since| now - since >= PATIENCE)
        });
        stalled.sort_by_key(|connection| connection.stalled_since());
        let mut spent_bytes = account.spent_bytes.get();
        for connection in stalled {
            if spent_bytes < account.limit_bytes / 4 * 3 {
                break;
            }
            spent_bytes -= held_bytes(&connection);
            connection.abort("it has stalled while holding memory that others need");
        }
    }

    fn budget(&self) -> &Budget {
        &self.connection.shard.budget
    }

    fn account(&self) -> &Account {
        &self.budget().accounts[usize::from(self.is_large)]
    }

    fn meters(&self) -> [&Cell<usize>; 2] {
        [&self.account().spent_bytes, &self.connection.charged_bytes[usize::from(self.is_large)]]
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meters().iter().for_each(|meter| meter.set(meter.get() - self.size_bytes));
        if self.may_overdraw {
            self.account().is_overdrawn.set(false);
        }
        self.budget().refunded.notify();
    }
}
