//! Sends a follower what it lacks, from the tail cache or by splice, until it can take appends as
//! they are made. Each stream has its own task and waits for its own credit, so it delays no other.

use std::rc::Rc;
use std::time::Duration;

use super::link::Lane;
use super::replicator::TICK;
use super::stream::{Flight, Flow, OVERHEAD_BYTES, Stream, cost};
use super::{Leader, Lineage, Tip};

use crate::runtime::{self, spawn};
use crate::storage::{Log, ReadLimits, Slice, StorageError};

/// Steps double from this while there is more, up to half of their lane's credit.
const FIRST_STEP_BYTES: usize = 256 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Step {
    max_bytes: usize,
    may_be_last: bool,
}

impl Stream {
    pub(super) fn start_catching_up(self: &Rc<Self>) {
        let Some(leader) = self.leader.upgrade() else { return };
        let _task = spawn(self.clone().catch_up(leader));
        self.flow.replace(Flow::CatchingUp { held: None, _task });
    }

    async fn catch_up(self: Rc<Self>, leader: Rc<Leader>) {
        let mut next = Step { max_bytes: FIRST_STEP_BYTES, may_be_last: true };
        loop {
            match self.step(&leader, next).await {
                Ok(None) => return drop(self.flow.replace(Flow::Live)),
                Ok(Some(step)) => next = step,
                // Retention or compaction has overtaken it, which the next session's greeting will show.
                Err(StorageError::OutOfRange { .. }) => return leader.lose(&self),
                Err(error) => {
                    self.hold(None);
                    leader.read_failed(&error);
                    runtime::sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Returns the next one, unless the follower has now been sent everything.
    async fn step(&self, leader: &Leader, step: Step) -> Result<Option<Step>, StorageError> {
        let (lane, throttle) = leader.lane_for(self.node());
        if lane == Lane::Throttled {
            // A throttled follower holds its acknowledgement back until it wants more.
            self.landed.wait_until(|| self.in_flight.borrow().is_empty()).await;
        }
        let most_bytes = throttle
            .map_or(usize::MAX, |it| it.step_bytes())
            .clamp(1, lane.credit_bytes() / 2 - OVERHEAD_BYTES);
        let max_bytes = step.max_bytes.min(most_bytes);
        let credit = self.link.credit(lane).acquire_many(cost(max_bytes, lane)).await;
        let mut credit = credit.expect("it is never closed");
        while throttle.is_some_and(|throttle| !throttle.is_open()) {
            runtime::sleep(TICK / 4).await;
        }
        let charge = |size_bytes| throttle.inspect(|throttle| throttle.charge(size_bytes));
        charge(max_bytes as isize);
        let (log, from, below) = (leader.log(), self.sent.get().end, leader.log().end_offset());
        let slice = self.read(log, step, ReadLimits { below, max_bytes, at_least_one: true }).await;
        charge(slice.as_ref().map_or(0, |slice| slice.size_bytes as isize) - max_bytes as isize);
        let (slice, held) = (slice?, self.hold(None));

        let (end, is_far) = (from + slice.record_count, slice.is_cut_short);
        if end > from {
            let cost = cost(slice.size_bytes.min(max_bytes), lane);
            credit.split(cost as usize).expect("as much was acquired").forget();
            self.in_flight.borrow_mut().push_back(Flight { end, lane, cost });
            self.push(slice, Tip::at(end, &**log), leader.ends());
        }
        let is_level = held
            .filter(|_| end == below)
            .is_some_and(|held| self.try_push_live(held, log.tip(), leader.ends()));
        Ok((!is_level).then_some(Step {
            max_bytes: if is_far { 2 * max_bytes } else { max_bytes },
            may_be_last: !is_far,
        }))
    }

    /// The log goes on while we read, and its newest appends cannot be read at all. So a last step
    /// holds back those to come, and waits for the others to be written.
    async fn read(&self, log: &Log, step: Step, limits: ReadLimits) -> Result<Slice, StorageError> {
        let from = self.sent.get().end;
        if step.may_be_last {
            self.hold(Some(Slice::default()));
            // If the disk is full, all that it has taken can still be sent.
            log.flush()
                .await
                .or_else(|error| if log.written_offset() > from { Ok(()) } else { Err(error) })?;
        }
        let slice = log.slice_to_copy(from, limits).await?;
        match log.purged_end() {
            start if start != self.agreed_purged_end.get() && from < start => {
                Err(StorageError::OutOfRange { offset: from, start, end: limits.below })
            }
            _ => Ok(slice),
        }
    }

    /// Starts or stops holding appends back, and returns those that were.
    fn hold(&self, from_now: Option<Slice>) -> Option<Slice> {
        match &mut *self.flow.borrow_mut() {
            Flow::CatchingUp { held, .. } => std::mem::replace(held, from_now),
            _ => None,
        }
    }
}
