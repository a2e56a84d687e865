//! What a coordinator does unasked: it sees each decision through, aborts the transactions that time
//! out, and forgets idle ids.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::coordinator::wall_clock;
use super::{Coordinator, Identity, State, Transaction, Verdict};
use crate::coordination::Text;
use crate::protocol::ErrorCode;
use crate::record::Marker;
use crate::runtime::{self, timeout_at};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(200);
const WARN_AFTER: Duration = Duration::from_secs(30);
/// Work on many ids lets the shard take a turn after this many.
const IDS_AT_ONCE: usize = 256;

impl Coordinator {
    /// The second phase. It gives up only when the term ends, and then the next coordinator starts over.
    pub(super) async fn complete(self: Rc<Self>, id: Text) -> Result<(), ErrorCode> {
        let mut transaction = self.entries.borrow()[&id].transaction.clone();
        let Transaction { producer: Identity { id: producer, epoch }, state, protocol, .. } =
            transaction;
        let outcome = state.prepared().expect("it has been decided");
        let verdict = Verdict {
            marker: Marker { producer, epoch, outcome, coordinator_epoch: self.epoch() },
            protocol,
        };
        let (mut unmarked, mut pause) = (std::mem::take(&mut transaction.partitions), FIRST_PAUSE);
        let mut warn_at = Some(runtime::turn_time() + WARN_AFTER);
        loop {
            // Until the decision is committed, a successor may come to the other.
            if self.ledger.loaded().await.is_ok() && self.committed(&id).await.is_ok() {
                unmarked = self.cluster()?.mark(verdict, unmarked).await;
                if unmarked.is_empty() && self.ledger.ensure_writable().is_ok() {
                    transaction.complete(wall_clock());
                    return self.store(&id, transaction);
                }
            }
            self.cluster()?;
            if let Some((topic, index)) = unmarked.first()
                && warn_at.take_if(|at| *at <= runtime::now()).is_some()
            {
                tracing::warn!(
                    "the transaction of {:?} is held up: its marker cannot be written to {topic}-{index}",
                    &*id
                );
            }
            runtime::sleep(pause).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    pub(super) async fn keep_time(self: &Rc<Self>) {
        let Ok(config) = self.cluster().map(|cluster| cluster.config()) else { return };
        let mut expire_at = runtime::now() + config.transactional_id_check_interval;
        loop {
            let first_alarm =
                || self.alarms.borrow().first().map_or(expire_at, |it| it.0.min(expire_at));
            let deadline = first_alarm();
            timeout_at(deadline, self.ledger.changed.wait_until(|| first_alarm() < deadline)).await;
            let mut outcome = self.abort_overdue().await;
            if outcome.is_ok() && expire_at <= runtime::now() {
                outcome = self.forget_idle(config.transactional_id_expiration).await;
                if outcome.is_ok() {
                    expire_at = runtime::now() + config.transactional_id_check_interval;
                }
            }
            if outcome.is_err() {
                runtime::sleep(MAX_PAUSE).await;
            }
        }
    }

    async fn abort_overdue(self: &Rc<Self>) -> Result<(), ErrorCode> {
        let overdue: Vec<_> = {
            let (alarms, entries, now) =
                (self.alarms.borrow(), self.entries.borrow(), runtime::now());
            let due = alarms.iter().take_while(|(at, _)| *at <= now).take(IDS_AT_ONCE);
            due.map(|(_, id)| (id.clone(), entries[id].transaction.started)).collect()
        };
        let abort = async |(id, started): &(Text, _)| {
            self.decide(id, |turn| turn.time_out(*started)).await?;
            tracing::info!("the transaction of {:?} has timed out", &**id);
            Ok(())
        };
        join_all(overdue.iter().map(&abort)).await.into_iter().collect()
    }

    async fn forget_idle(self: &Rc<Self>, expiration: Duration) -> Result<(), ErrorCode> {
        let ids: Vec<_> = self.entries.borrow().keys().cloned().collect();
        for ids in ids.chunks(IDS_AT_ONCE) {
            let limit = wall_clock().before(expiration);
            for id in ids {
                let is_idle = |it: &&Transaction| !it.state.is_open() && it.updated <= limit;
                let idle = Some(&self.entries.borrow()[id].transaction).filter(is_idle).cloned();
                idle.map_or(Ok(()), |idle| {
                    self.store(id, Transaction { state: State::Dead, ..idle })
                })?;
            }
            runtime::yield_now().await;
        }
        Ok(())
    }
}
