//! One term as leader, after `src/replication/leader.rs`, `stream.rs` and `catch_up.rs`.

use ringwater::record::{LeaderEpoch, Offset};
use ringwater::replication::{Ends, Leadership, Petition, Position, Tip, Verdict};

use crate::flaws::Flaw;
use crate::log::{Acks, Record};
use crate::metadata::Topic;
use crate::node::{Effect, NAMES, Name, Push, Replica, Reply, Session, Turn, Waiter, id};

const MAX_LATE_TICKS: u32 = 1;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Leader {
    pub epoch: LeaderEpoch,
    leadership: Leadership,
    streams: [Stream; 3],
    committed: Position,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
struct Stream {
    /// Counted for each follower, which keeps their order and makes for fewer states.
    number: u16,
    flow: Flow,
    sent: Tip,
    told: (Offset, Offset),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
enum Flow {
    #[default]
    Absent,
    Greeting,
    Live,
    CatchingUp,
    /// Until the next tick.
    Closed,
}

impl Leader {
    pub fn new(replica: &mut Replica, turn: &Turn) -> Self {
        let (epoch, end) = (replica.view.partition.leader_epoch, replica.log.end());
        replica.log.begun = Some(epoch);
        if turn.topic == Topic::Disk && !turn.has(Flaw::InheritsUnsynced) {
            replica.log.request_sync(end);
        }
        Self {
            epoch,
            leadership: Leadership::new(id(replica.name), end, MAX_LATE_TICKS),
            streams: Default::default(),
            committed: Position { written: replica.high_watermark, durable: Offset(0) },
        }
    }

    pub fn takes(&self, acks: Acks) -> bool {
        !self.leadership.is_handing_over()
            && (acks != Acks::All || self.leadership.has_enough_in_sync())
    }

    pub fn append(&mut self, replica: &mut Replica, value: u16, acks: Acks, turn: &mut Turn) {
        let (offset, record) = (replica.log.end(), Record { epoch: self.epoch, value, acks });
        replica.log.append(record);
        turn.emit(Effect::Assigned(offset, record));
        Self::await_answer(replica, Waiter { offset, record, acks }, turn);
        for name in NAMES {
            if self.streams[name].flow == Flow::Live {
                self.push(replica, name, Some(record), turn);
            }
        }
        if turn.has(Flaw::SkipsOwnWrite) {
            self.note_own_progress(replica, turn);
        }
    }

    /// The last batch comes again, with `acks=all`.
    pub fn repeat(&mut self, replica: &mut Replica, turn: &mut Turn) {
        let offset = Offset(replica.log.end().0 - 1);
        let record = replica.log.get(offset).expect("it is the last");
        Self::await_answer(replica, Waiter { offset, record, acks: Acks::All }, turn);
        self.inform(replica, turn);
        self.advance(replica, turn);
    }

    pub fn update(&mut self, replica: &mut Replica, turn: &mut Turn) {
        let (view, me) = (replica.view, replica.name);
        for name in NAMES {
            if self.streams[name].flow != Flow::Absent && replica.links[name].is_none() {
                self.lose(name, turn);
            }
        }
        self.leadership.update(&view.partition, replica.log.end(), |node| {
            view.life_of(node).filter(|_| node != id(me))
        });
        for name in NAMES.into_iter().filter(|&name| name != me) {
            let Stream { number, flow: Flow::Absent | Flow::Closed, .. } = self.streams[name]
            else {
                continue;
            };
            self.streams[name] = Stream { number, ..Stream::default() };
            let Some(life) = view.peer(name) else { continue };
            if replica.links[name].replace(life).is_none() {
                turn.emit(Effect::Dial(name, life));
            }
            (self.streams[name].number, self.streams[name].flow) = (number + 1, Flow::Greeting);
            self.send(name, Push::Offer { version: replica.version }, turn);
        }
        self.note_own_progress(replica, turn);
    }

    pub fn end(&mut self, replica: &mut Replica, turn: &mut Turn) {
        NAMES.into_iter().for_each(|name| self.lose(name, turn));
        if !turn.has(Flaw::ConfirmsAcrossTerms) {
            replica.waiters.clear();
        }
    }

    pub fn lose(&mut self, name: Name, turn: &mut Turn) {
        let Stream { number, flow, .. } = self.streams[name];
        if !matches!(flow, Flow::Absent | Flow::Closed) {
            self.send(name, Push::Close, turn);
            self.streams[name] = Stream { number, flow: Flow::Closed, ..Stream::default() };
            if !turn.has(Flaw::KeepsPositions) {
                self.leadership.set_position(id(name), None);
            }
        }
    }

    pub fn receive(
        &mut self,
        replica: &mut Replica,
        from: Name,
        (session, reply): (Session, Reply),
        turn: &mut Turn,
    ) {
        let Stream { flow, sent, .. } = self.streams[from];
        let is_current = session == self.session(from) || turn.has(Flaw::HeedsOldReplies);
        if !is_current || matches!(flow, Flow::Absent | Flow::Closed) {
            return;
        }
        let position = match reply {
            Reply::Tip { tip, durable }
                if flow == Flow::Greeting && tip.epoch <= Some(self.epoch) =>
            {
                if let Some(verdict) = Verdict::on(tip, &replica.log) {
                    return self.send(from, Push::Cut(verdict), turn);
                }
                self.streams[from].sent = tip;
                self.push(replica, from, None, turn);
                Position { written: tip.end, durable }
            }
            Reply::Ack(position) if flow != Flow::Greeting && position.written <= sent.end => {
                position
            }
            _ => return self.lose(from, turn),
        };
        self.leadership.set_position(id(from), Some(position));
        self.advance(replica, turn);
    }

    /// Whether a follower that is behind can be sent its next record.
    pub fn can_feed(&self, replica: &Replica, name: Name) -> bool {
        let Stream { flow, sent, .. } = self.streams[name];
        flow == Flow::CatchingUp && sent.end < replica.log.written
    }

    pub fn feed(&mut self, replica: &Replica, name: Name, turn: &mut Turn) {
        self.push(replica, name, replica.log.get(self.streams[name].sent.end), turn);
    }

    pub fn note_own_progress(&mut self, replica: &mut Replica, turn: &mut Turn) {
        let own = match turn.has(Flaw::SkipsOwnWrite) {
            true => Position { written: replica.log.end(), durable: replica.log.end() },
            false => replica.log.position(),
        };
        self.leadership.set_position(id(replica.name), Some(own));
        self.advance(replica, turn);
    }

    /// Whether it asks for a tick, and that would change anything.
    pub fn needs_tick(&self, replica: &Replica) -> bool {
        let ends = self.ends(replica);
        let needs_care = |stream: &Stream| stream.flow == Flow::Closed || !stream.is_informed(ends);
        self.streams.iter().any(needs_care)
            || self.leadership.is_unsettled(ends) && {
                let mut later = self.leadership.clone();
                later.tick(ends);
                later.propose(ends).is_some() || later != self.leadership
            }
    }

    pub fn tick(&mut self, replica: &mut Replica, turn: &mut Turn) {
        self.leadership.tick(self.ends(replica));
        self.inform(replica, turn);
        if self.streams.iter().any(|stream| stream.flow == Flow::Closed) {
            self.update(replica, turn);
        }
        self.advance(replica, turn);
    }

    fn await_answer(replica: &mut Replica, waiter: Waiter, turn: &Turn) {
        if waiter.acks == Acks::All && turn.topic == Topic::Disk {
            replica.log.request_sync(waiter.offset + 1);
        }
        replica.waiters.push(waiter);
    }

    fn advance(&mut self, replica: &mut Replica, turn: &mut Turn) {
        if let Some(reached) = self.leadership.committed(replica.log.sync_to) {
            self.committed.written = self.committed.written.max(reached.written);
            self.committed.durable = self.committed.durable.max(reached.durable);
        }
        replica.high_watermark = replica.high_watermark.max(self.committed.written);
        let mut ends = self.ends(replica);
        if turn.has(Flaw::JoinsUnsynced) {
            ends.sync_to = Offset(0);
        }
        if let Some(proposal) = self.leadership.propose(ends) {
            turn.emit(Effect::Petition(Petition::Propose(proposal)));
        }
        self.answer(replica, turn);
    }

    /// Nobody gives up, since a producer that has can be promised nothing.
    fn answer(&self, replica: &mut Replica, turn: &mut Turn) {
        let own = replica.log.position();
        replica.waiters.retain(|&waiter| {
            let is_all = waiter.acks == Acks::All;
            let needs_sync = is_all && turn.topic == Topic::Disk;
            let reached = if is_all { self.committed } else { own };
            let is_done =
                waiter.offset < reached.written && (!needs_sync || waiter.offset < reached.durable);
            if is_done {
                turn.emit(Effect::Confirm(waiter));
            }
            !is_done
        });
    }

    fn inform(&mut self, replica: &Replica, turn: &mut Turn) {
        for name in NAMES {
            if !self.streams[name].is_informed(self.ends(replica)) {
                self.push(replica, name, None, turn);
            }
        }
    }

    fn push(&mut self, replica: &Replica, name: Name, record: Option<Record>, turn: &mut Turn) {
        let Ends { log: end, sync_to, high_watermark, .. } = self.ends(replica);
        let stream = &mut self.streams[name];
        let after = stream.sent;
        if let Some(record) = record {
            stream.sent = Tip { epoch: Some(record.epoch), end: after.end + 1 };
        }
        stream.flow = if stream.sent.end == end { Flow::Live } else { Flow::CatchingUp };
        stream.told = (sync_to, high_watermark);
        self.send(name, Push::Append { after, sync_to, high_watermark, record }, turn);
    }

    fn send(&self, name: Name, push: Push, turn: &mut Turn) {
        turn.emit(Effect::Push(name, self.session(name), push));
    }

    fn session(&self, name: Name) -> Session {
        Session { epoch: self.epoch, number: self.streams[name].number }
    }

    fn ends(&self, Replica { log, .. }: &Replica) -> Ends {
        Ends {
            log: log.end(),
            sync_to: log.sync_to,
            high_watermark: self.committed.written,
            ..Ends::default()
        }
    }
}

impl Stream {
    fn is_informed(&self, ends: Ends) -> bool {
        self.flow != Flow::Live || self.told == (ends.sync_to, ends.high_watermark)
    }
}
