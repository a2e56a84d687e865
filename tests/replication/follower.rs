//! One session as a follower, after `src/replication/follower.rs`.

use ringwater::record::Offset;
use ringwater::replication::{Lineage, Position, Tip, Verdict};

use crate::audit::{Breach, Sight};
use crate::flaws::Flaw;
use crate::node::{Effect, Name, Push, Replica, Reply, Session, Turn};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Follower {
    leader: Name,
    pub session: Session,
    phase: Phase,
    sync_to: Offset,
    high_watermark: Offset,
    told: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Phase {
    /// It waits for its writes to end.
    Preparing(Option<Verdict>),
    /// Its log is damaged and cannot be set aside yet, so it does not answer.
    Waiting,
    Greeting(Tip),
    Agreed(Tip),
    Over,
}

impl Follower {
    pub fn new(leader: Name, session: Session) -> Self {
        let (sync_to, high_watermark, told) = Default::default();
        Self { leader, session, phase: Phase::Preparing(None), sync_to, high_watermark, told }
    }

    pub fn receive(&mut self, replica: &mut Replica, push: Push, turn: &mut Turn) {
        match (push, self.phase) {
            (_, Phase::Over) | (Push::Append { .. }, Phase::Preparing(_)) => {}
            (Push::Close, _) => self.phase = Phase::Over,
            (Push::Cut(verdict), Phase::Greeting(_)) => {
                self.phase = Phase::Preparing(Some(verdict));
            }
            (
                Push::Append { after, sync_to, high_watermark, record },
                Phase::Greeting(tip) | Phase::Agreed(tip),
            ) if after == tip || turn.has(Flaw::IgnoresAfter) => {
                (self.sync_to, self.high_watermark) = (sync_to, high_watermark);
                record.into_iter().for_each(|record| replica.log.append(record));
                self.phase = Phase::Agreed(replica.log.tip());
                replica.log.request_sync(sync_to);
            }
            _ => self.quit(turn),
        }
        self.note_progress(replica, turn);
    }

    pub fn note_progress(&mut self, replica: &mut Replica, turn: &mut Turn) {
        let is_flushed = replica.log.written == replica.log.end();
        match self.phase {
            Phase::Preparing(verdict) if is_flushed || turn.has(Flaw::GreetsUnflushed) => {
                self.greet(replica, verdict, turn);
            }
            Phase::Agreed(_) => self.acknowledge(replica, turn),
            _ => {}
        }
    }

    /// Call it when the metadata has changed.
    pub fn resume(&mut self, replica: &mut Replica, turn: &mut Turn) {
        if self.phase == Phase::Waiting && !replica.is_counted_on() {
            self.phase = Phase::Preparing(None);
            self.note_progress(replica, turn);
        }
    }

    pub fn quit(&mut self, turn: &mut Turn) {
        self.phase = Phase::Over;
        self.reply(Reply::Quit, turn);
        turn.emit(Effect::Saw(Sight::Quit));
    }

    fn acknowledge(&mut self, replica: &mut Replica, turn: &mut Turn) {
        let position = match turn.has(Flaw::AcksOnReceipt) {
            true => Position { written: replica.log.end(), durable: replica.log.end() },
            false => replica.log.position(),
        };
        let settled = position.settled(self.sync_to);
        replica.high_watermark = replica.high_watermark.max(self.high_watermark.min(settled));
        if settled > self.told.settled(self.sync_to)
            || turn.has(Flaw::JoinsUnsynced) && position != self.told
        {
            self.told = position;
            self.reply(Reply::Ack(position), turn);
        }
    }

    fn greet(&mut self, replica: &mut Replica, verdict: Option<Verdict>, turn: &mut Turn) {
        if replica.is_damaged && replica.is_counted_on() {
            return self.phase = Phase::Waiting;
        }
        if std::mem::take(&mut replica.is_damaged) {
            replica.cut(Offset(0));
            turn.emit(Effect::Saw(Sight::SetAside));
        } else if let Some(verdict) = verdict {
            let end = verdict.end_for(&replica.log);
            turn.emit(match end < replica.log.end() {
                true => Effect::Saw(Sight::Cut),
                false => Effect::Broke(Breach::HandshakeMakesNoProgress),
            });
            replica.cut(end);
        } else if turn.has(Flaw::CutsToHighWatermark) {
            replica.cut(replica.high_watermark);
        }
        let tip = replica.log.tip();
        replica.answered_in = Some(self.session.epoch);
        (self.phase, self.told) = (Phase::Greeting(tip), replica.log.position());
        self.reply(Reply::Tip { tip, durable: replica.log.durable }, turn);
    }

    fn reply(&self, reply: Reply, turn: &mut Turn) {
        turn.emit(Effect::Reply(self.leader, self.session, reply));
    }
}
