//! One session of a leader with one follower: what has been sent, and what that has cost in credit.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use bytes::Bytes;

use super::link::{Lane, Link};
use super::{Ends, Leader, Lineage, Position, Push, Reply, SessionNumber, Tip, Verdict};
use crate::record::Offset;
use crate::runtime::{Notify, Task};
use crate::storage::{Piece, Slice};
use crate::zab::NodeId;

/// What a message costs in credit beyond its batches, so that their number is bounded too.
pub(super) const OVERHEAD_BYTES: usize = 256;

/// The most that is held back for a follower that is about to catch up.
const MAX_HELD_BYTES: usize = 16 << 20;

pub struct Stream {
    pub(super) leader: Weak<Leader>,
    pub(super) link: Rc<Link>,
    number: SessionNumber,
    pub(super) flow: RefCell<Flow>,
    /// Where the follower's log will end once it has all that was sent.
    pub(super) sent: Cell<Tip>,
    told: Cell<Ends>,
    /// The `purged_end` of our log when the follower's was found a part of it.
    pub(super) agreed_purged_end: Cell<Offset>,
    pub(super) in_flight: RefCell<VecDeque<Flight>>,
    pub(super) landed: Notify,
    /// The offsets that it last said it has.
    holds: Cell<(Offset, Offset)>,
}

pub(super) enum Flow {
    /// Its log has yet to be found a part of ours.
    Greeting,
    /// It is sent each append as that is made.
    Live,
    /// It is sent what the log has written. Appends from some point on may be `held` meanwhile.
    CatchingUp {
        held: Option<Slice>,
        _task: Task<()>,
    },
    Closed,
}

/// Batches that are sent and not yet acknowledged.
pub(super) struct Flight {
    pub end: Offset,
    pub lane: Lane,
    pub cost: u32,
}

/// One batch may be larger than a lane's whole credit.
pub(super) fn cost(size_bytes: usize, lane: Lane) -> u32 {
    (size_bytes + OVERHEAD_BYTES).min(lane.credit_bytes()) as u32
}

impl Stream {
    pub(super) fn open(
        leader: &Rc<Leader>,
        link: Rc<Link>,
        number: SessionNumber,
        offer: Push,
    ) -> Rc<Self> {
        let stream = Rc::new(Self {
            leader: Rc::downgrade(leader),
            link,
            number,
            flow: Flow::Greeting.into(),
            sent: Cell::default(),
            told: Cell::default(),
            agreed_purged_end: Cell::default(),
            in_flight: RefCell::default(),
            landed: Notify::default(),
            holds: Cell::default(),
        });
        stream.link.streams.borrow_mut().insert(number, Rc::downgrade(&stream));
        stream.send(offer, Slice::default());
        stream
    }

    pub(super) fn node(&self) -> NodeId {
        self.link.peer.node
    }

    pub(super) fn holds(&self) -> std::ops::RangeInclusive<Offset> {
        self.holds.get().0..=self.holds.get().1
    }

    pub(super) fn is_agreed(&self) -> bool {
        matches!(*self.flow.borrow(), Flow::Live | Flow::CatchingUp { .. })
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(*self.flow.borrow(), Flow::Closed)
    }

    /// Whatever the follower still says in this session is dropped.
    pub(super) fn close(&self) {
        if !matches!(self.flow.replace(Flow::Closed), Flow::Closed) {
            self.link.streams.borrow_mut().remove(&self.number);
            self.land(Offset(u64::MAX));
            self.send(Push::Close, Slice::default());
        }
    }

    pub(super) fn receive(self: &Rc<Self>, reply: Reply) {
        let Some(leader) = self.leader.upgrade() else { return };
        let is_greeting = matches!(*self.flow.borrow(), Flow::Greeting);
        match reply {
            Reply::Tip { tip, start, durable, purged_end: theirs }
                if is_greeting && tip.epoch <= Some(leader.epoch()) =>
            {
                let purged_end = leader.log().purged_end();
                match Verdict::on_purged(tip, theirs, leader.log()) {
                    Some(verdict) => self.send(Push::Cut { verdict, purged_end }, Slice::default()),
                    None => {
                        self.agreed_purged_end.set(purged_end);
                        self.sent.set(tip);
                        self.push(Slice::default(), tip, leader.ends());
                        if tip.end == leader.log().tip().end {
                            self.flow.replace(Flow::Live);
                        } else {
                            self.start_catching_up();
                        }
                        self.acknowledge(&leader, Position { written: tip.end, durable }, start);
                    }
                }
            }
            Reply::Ack { position, start }
                if !is_greeting && position.written <= self.sent.get().end =>
            {
                self.acknowledge(&leader, position, start);
            }
            reply => {
                if matches!(reply, Reply::Quit { got_damaged_batch: true }) {
                    leader.log().distrust();
                }
                leader.lose(self);
            }
        }
    }

    /// Passes on an append that has brought the log to `tip`.
    pub(super) fn forward(self: &Rc<Self>, batch: &Bytes, tip: Tip, ends: Ends) {
        match &mut *self.flow.borrow_mut() {
            Flow::Live => {}
            Flow::CatchingUp { held, .. } => {
                held.take_if(|held| {
                    held.size_bytes + held.pieces.len() * OVERHEAD_BYTES > MAX_HELD_BYTES
                });
                return held.iter_mut().for_each(|held| held.push(Piece::Memory(batch.clone())));
            }
            Flow::Greeting | Flow::Closed => return,
        }
        if !self.try_push_live(batch.clone().into(), tip, ends) {
            self.start_catching_up();
        }
    }

    /// Returns whether there was the credit.
    pub(super) fn try_push_live(&self, batches: Slice, tip: Tip, ends: Ends) -> bool {
        // No acknowledgement would come to give its credit back.
        if batches.size_bytes == 0 {
            self.push(batches, self.sent.get(), ends);
            return true;
        }
        let (lane, cost) = (Lane::Live, cost(batches.size_bytes, Lane::Live));
        let Ok(credit) = self.link.credit(lane).try_acquire_many(cost) else { return false };
        credit.forget();
        self.in_flight.borrow_mut().push_back(Flight { end: tip.end, lane, cost });
        self.push(batches, tip, ends);
        true
    }

    /// Whether it knows all that an append without batches would tell it. One that is catching up
    /// learns the high watermark with its next batches.
    pub(super) fn is_informed(&self, ends: Ends) -> bool {
        match *self.flow.borrow() {
            Flow::Live => self.told.get() == ends,
            _ => true,
        }
    }

    pub(super) fn inform(&self, ends: Ends) {
        if !self.is_informed(ends) {
            self.push(Slice::default(), self.sent.get(), ends);
        }
    }

    pub(super) fn push(&self, batches: Slice, tip: Tip, ends: Ends) {
        self.told.set(ends);
        self.send(Push::Append { after: self.sent.replace(tip), ends }, batches);
    }

    fn acknowledge(&self, leader: &Rc<Leader>, position: Position, start: Offset) {
        self.holds.set((start, position.written));
        self.land(position.written);
        leader.set_progress(self.node(), position, start);
    }

    /// Takes back the credit for all below `written`.
    fn land(&self, written: Offset) {
        let mut in_flight = self.in_flight.borrow_mut();
        let mut refunds = Lane::ALL.map(|lane| (lane, 0));
        while let Some(Flight { lane, cost, .. }) = in_flight.pop_front_if(|it| it.end <= written) {
            refunds[lane as usize].1 += cost as usize;
        }
        refunds
            .into_iter()
            .filter(|(_, refund)| *refund > 0)
            .for_each(|(lane, refund)| self.link.credit(lane).add_permits(refund));
        self.landed.notify();
    }

    fn send(&self, push: Push, batches: Slice) {
        self.link.sender.send(self.number, &push, batches);
    }
}
