//! One session as a partition's follower. It says where its log ends, cuts that as it is told, and
//! then appends what comes and acknowledges what it has stored.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;

use super::mending::Order;
use super::replicator::TICK;
use super::{Ends, Lineage, Partition, Position, Push, Reply, Session, Tip, Verdict};
use crate::record::{Header, Offset};
use crate::runtime::{self, Task, spawn};
use crate::storage::{Log, Reserves, StorageError};

pub struct Follower {
    pub(super) session: Session,
    reply: Box<dyn Fn(Reply)>,
    phase: Cell<Phase>,
    /// As the leader last gave them.
    ends: Cell<Ends>,
    /// The position and the log's start that the leader knows of.
    told: Cell<(Position, Offset)>,
    /// Holds acknowledgements back until the throttle is open again.
    pause: RefCell<Option<Task<()>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Preparing,
    /// Its log is damaged, and may not be set aside yet.
    Waiting,
    /// It has sent its tip.
    Greeting(Tip),
    /// Its log is a part of the leader's, and the next append must name this.
    Agreed(Tip),
    Over,
}

impl Follower {
    pub(super) fn start(
        partition: &Rc<Partition>,
        session: Session,
        reply: Box<dyn Fn(Reply)>,
    ) -> Rc<Self> {
        let follower = Rc::new(Self {
            session,
            reply,
            phase: Phase::Preparing.into(),
            ends: Cell::default(),
            told: Cell::default(),
            pause: RefCell::default(),
        });
        follower.prepare(partition, None);
        follower
    }

    pub(super) fn is_agreed(&self) -> bool {
        matches!(self.phase.get(), Phase::Agreed(_))
    }

    pub(super) fn reserves(&self) -> Reserves {
        let durable = self.ends.get().durable;
        Reserves { records_from: durable, tombstones_from: durable }
    }

    /// Call it when the metadata has changed.
    pub(super) fn resume(self: &Rc<Self>, partition: &Rc<Partition>) {
        if self.phase.get() == Phase::Waiting
            && (partition.is_sound() || partition.may_be_set_aside())
        {
            self.prepare(partition, None);
        }
    }

    pub(super) fn end(&self) {
        self.phase.set(Phase::Over);
        self.pause.take();
    }

    pub(super) fn receive(self: &Rc<Self>, partition: &Rc<Partition>, push: Push, batches: Bytes) {
        match (push, self.phase.get()) {
            (_, Phase::Over) => {}
            (Push::Close, _) => self.end(),
            // These were on their way. Our next tip makes the leader start over.
            (Push::Append { .. }, Phase::Preparing) => {}
            (Push::Cut { verdict, purged_end }, Phase::Greeting(_)) => {
                self.prepare(partition, Some(Order { verdict, purged_end }))
            }
            (Push::Append { after, ends }, Phase::Greeting(tip) | Phase::Agreed(tip))
                if after == tip =>
            {
                self.ends.set(ends);
                self.append(partition, after, batches);
            }
            _ => self.quit(false),
        }
    }

    /// Acknowledges whatever moves the leader's idea of our position.
    pub(super) fn note_progress(&self, partition: &Partition) {
        if !self.is_agreed() {
            return;
        }
        let (log, ends @ Ends { sync_to, .. }) = (partition.log(), self.ends.get());
        let (now @ (position, start), told) = (progress(&log), self.told.get());
        partition.raise_high_watermark(ends.high_watermark.min(position.settled(sync_to)));
        if ends.start <= partition.high_watermark() {
            log.request_deletion(ends.start);
        }
        let is_news = position.settled(sync_to) > told.0.settled(sync_to) || start != told.1;
        if is_news && self.pause.borrow().is_none() {
            self.told.set(now);
            (self.reply)(Reply::Ack { position, start });
        }
    }

    fn append(self: &Rc<Self>, partition: &Rc<Partition>, after: Tip, batches: Bytes) {
        let (log, size_bytes) = (partition.log(), batches.len());
        // If records were lost in an election, an empty log may end inside one of the new batches.
        if after.epoch.is_none()
            && let Ok(first) = Header::parse(&batches)
            && first.base_offset() < after.end
        {
            let order = Order {
                verdict: Verdict::Restart(first.base_offset()),
                purged_end: log.purged_end(),
            };
            return self.prepare(partition, Some(order));
        }
        self.phase.set(Phase::Agreed(after));
        if size_bytes > 0 {
            if let Err(error) =
                log.append_copies(batches, self.session.epoch, self.ends.get().sparse_end)
            {
                return self.refuse(partition, &error);
            }
            self.phase.set(Phase::Agreed(log.tip()));
            self.throttle(partition, size_bytes);
        }
        log.request_sync(self.ends.get().sync_to);
        self.note_progress(partition);
    }

    fn refuse(&self, partition: &Rc<Partition>, error: &StorageError) {
        let (log, is_bad) = (partition.log(), matches!(error, StorageError::BadCopy(_)));
        self.quit(is_bad);
        if is_bad {
            partition
                .replicator
                .complain(format_args!("{} refuses what its leader sent: {error}", log.id()));
        }
    }

    fn throttle(self: &Rc<Self>, partition: &Rc<Partition>, size_bytes: usize) {
        if !is_throttled(partition) {
            return;
        }
        partition.replicator.throttles.follower.charge(size_bytes as isize);
        let (follower, partition) = (self.clone(), partition.clone());
        self.pause.replace(Some(spawn(async move {
            while !partition.replicator.throttles.follower.is_open() && is_throttled(&partition) {
                runtime::sleep(TICK / 4).await;
            }
            follower.pause.take();
            follower.note_progress(&partition);
        })));
    }

    pub(super) fn quit(&self, got_damaged_batch: bool) {
        self.end();
        (self.reply)(Reply::Quit { got_damaged_batch });
    }

    fn prepare(self: &Rc<Self>, partition: &Rc<Partition>, order: Option<Order>) {
        self.phase.set(Phase::Preparing);
        let (follower, partition) = (self.clone(), partition.clone());
        spawn(async move { follower.greet(&partition, order).await }).detach();
    }

    /// Sends the tip once the log has been cut or repaired, and has no write under way.
    async fn greet(&self, partition: &Rc<Partition>, order: Option<Order>) {
        let is_wanted = || self.phase.get() == Phase::Preparing;
        if let Err(error) = partition.mend(order, is_wanted).await {
            partition.read_failed(&error);
            return self.quit(false);
        }
        let log = partition.log();
        while is_wanted()
            && partition.is_sound()
            && (log.flush().await.is_err() || log.trouble().is_some())
        {
            runtime::sleep(TICK).await;
        }
        let (tip, told @ (Position { durable, .. }, start)) = (log.tip(), progress(&log));
        if !is_wanted() || tip.epoch > Some(self.session.epoch) {
            return;
        }
        if partition.may_answer(self.session.epoch) {
            self.phase.set(Phase::Greeting(tip));
            self.told.set(told);
            (self.reply)(Reply::Tip { tip, start, durable, purged_end: log.purged_end() });
        } else {
            self.phase.set(Phase::Waiting);
        }
    }
}

fn is_throttled(partition: &Partition) -> bool {
    let (log, node) = (partition.log(), partition.replicator.node);
    !partition.state().in_sync.contains(&node)
        && log.config().throttled_followers.contains(log.id().index, node.0)
}

fn progress(log: &Log) -> (Position, Offset) {
    (Position::of(log), log.durable_start_offset())
}
