//! A coordinator's partition, for one term of its leader.
//!
//! Nothing is ever undone. A coordinator changes its state only while the leader takes appends, and
//! what it appends is either committed, or dropped with the whole coordinator when the term ends.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::live::{Rename, Stored, read_live};
use crate::protocol::ErrorCode;
use crate::record::{Batch, Offset};
use crate::replication::{Acks, Leader, ReplicaError};
use crate::runtime::{self, Notify, timeout_at};

/// Loading nearly always ends within this, which saves the client a pause and a retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);
const RETRY_LOAD_AFTER: Duration = Duration::from_secs(1);

pub struct Ledger {
    pub leader: Rc<Leader>,
    is_loaded: Cell<bool>,
    /// Loading or the term has ended, or the coordinator has news of its own.
    pub changed: Notify,
}

impl Ledger {
    pub(super) fn new(leader: Rc<Leader>) -> Self {
        Self { leader, is_loaded: Cell::new(false), changed: Notify::default() }
    }

    /// Shows `replay` the live records in the order of their keys, and then those that are pending.
    pub async fn load(&self, step_bytes: usize, rename: Rename, mut replay: impl FnMut(Stored)) {
        let live = loop {
            match read_live(self.leader.log(), step_bytes, rename).await {
                Ok(live) => break live,
                Err(error) => self.leader.read_failed(&error),
            }
            runtime::sleep(RETRY_LOAD_AFTER).await;
        };
        for (count, stored) in live.into_iter().enumerate() {
            replay(stored);
            if count % 4096 == 0 {
                runtime::yield_now().await;
            }
        }
    }

    /// Ends the loading.
    pub fn open(&self) {
        self.is_loaded.set(true);
        self.changed.notify();
    }

    pub fn ensure_loaded(&self) -> Result<(), ErrorCode> {
        match self.is_loaded.get() {
            _ if self.leader.is_over() => Err(ErrorCode::NotCoordinator),
            true => Ok(()),
            false => Err(ErrorCode::CoordinatorLoadInProgress),
        }
    }

    /// It does not suspend once it has succeeded.
    pub async fn loaded(&self) -> Result<(), ErrorCode> {
        let has_ended = || self.is_loaded.get() || self.leader.is_over();
        if !has_ended() {
            let loading = Box::pin(self.changed.wait_until(has_ended));
            timeout_at(runtime::now() + LOAD_PATIENCE, loading).await;
        }
        self.ensure_loaded()
    }

    pub fn ensure_writable(&self) -> Result<(), ErrorCode> {
        self.leader.ensure_writable(Acks::All).map_err(refusal)
    }

    /// The caller has [ensured](Self::ensure_writable) that it can, and has not waited since.
    pub fn append(&self, batch: Batch) {
        self.leader.append_of_any_size(batch, Acks::All).expect("the leader takes appends");
    }

    /// For an answer that must not come from a coordinator which has been deposed, and does not know
    /// it. Such a one can commit nothing, so this appends an empty batch to wait for.
    pub fn prove_term(&self) -> Result<(), ErrorCode> {
        if self.leader.has_followers() {
            self.ensure_writable()?;
            self.append(Batch::filler(Offset(0)..Offset(1), None));
        }
        Ok(())
    }

    pub fn end(&self) -> Offset {
        self.leader.log().end_offset()
    }

    /// Waits until every in-sync replica has synced all below `end`.
    pub async fn committed(&self, end: Offset, patience: Duration) -> Result<(), ErrorCode> {
        self.leader
            .acknowledged(end, Acks::All, runtime::turn_time() + patience)
            .await
            .map_err(refusal)
    }
}

/// Clients retry after either, once they have looked for the coordinator again.
fn refusal(error: ReplicaError) -> ErrorCode {
    match error {
        ReplicaError::NotLeader | ReplicaError::HandingOver => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}
