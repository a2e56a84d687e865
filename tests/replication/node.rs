//! One node's replica, after `src/replication/partition.rs` and `mending.rs`, and what nodes say.

use ringwater::record::{LeaderEpoch, Offset};
use ringwater::replication::{Petition, Position, Testimony, Tip, Verdict};
use ringwater::zab::NodeId;

use crate::audit::{Breach, Sight};
use crate::flaws::Flaw;
use crate::follower::Follower;
use crate::leader::Leader;
use crate::log::{Acks, Log, Record};
use crate::metadata::{Metadata, Topic};

pub type Name = usize;
pub const NAMES: [Name; 3] = [A, B, C];
pub const A: Name = 0;
pub const B: Name = 1;
pub const C: Name = 2;

/// Stands for an incarnation.
pub type Life = u8;

pub fn id(name: Name) -> NodeId {
    NodeId(name as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Session {
    pub epoch: LeaderEpoch,
    pub number: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Push {
    Offer { version: u16 },
    Cut(Verdict),
    Append { after: Tip, sync_to: Offset, high_watermark: Offset, record: Option<Record> },
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Reply {
    Tip { tip: Tip, durable: Offset },
    Ack(Position),
    Quit,
}

/// A producer that has yet to be answered.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Waiter {
    pub offset: Offset,
    pub record: Record,
    pub acks: Acks,
}

pub enum Effect {
    Dial(Name, Life),
    HangUp(Name),
    Push(Name, Session, Push),
    Reply(Name, Session, Reply),
    Petition(Petition),
    Assigned(Offset, Record),
    Confirm(Waiter),
    Saw(Sight),
    Broke(Breach),
}

/// What a node is given for one step, and what it does in that.
pub struct Turn {
    pub topic: Topic,
    pub flaw: Option<Flaw>,
    pub effects: Vec<Effect>,
}

impl Turn {
    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Node {
    pub role: Role,
    pub replica: Replica,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Role {
    Down { was_clean: bool },
    Idle,
    Leader(Box<Leader>),
    Follower(Follower),
}

/// What outlasts a role.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Replica {
    pub name: Name,
    pub life: Life,
    /// Stands for the directory id.
    pub disk: u8,
    pub log: Log,
    pub high_watermark: Offset,
    pub view: Metadata,
    /// How many commits `view` shows.
    pub version: u16,
    /// For each node that we have dialled, the life that the link is meant for.
    pub links: [Option<Life>; 3],
    pub waiters: Vec<Waiter>,
    pub is_damaged: bool,
    pub answered_in: Option<LeaderEpoch>,
}

impl Node {
    pub fn new(name: Name, view: Metadata) -> Self {
        let replica = Replica {
            name,
            life: 0,
            disk: 0,
            log: Log::default(),
            high_watermark: Offset(0),
            view,
            version: 0,
            links: [None; 3],
            waiters: Vec::new(),
            is_damaged: false,
            answered_in: None,
        };
        Self { role: Role::Idle, replica }
    }

    pub fn is_up(&self) -> bool {
        !matches!(self.role, Role::Down { .. })
    }

    pub fn leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    pub fn with_leader(&mut self, act: impl FnOnce(&mut Leader, &mut Replica)) {
        if let Role::Leader(leader) = &mut self.role {
            act(leader, &mut self.replica);
        }
    }

    pub fn learn(&mut self, view: Metadata, version: u16, turn: &mut Turn) {
        let earlier = std::mem::replace(&mut self.replica.view, view);
        self.replica.version = version;
        for name in NAMES {
            if self.replica.links[name].take_if(|life| view.peer(name) != Some(*life)).is_some() {
                turn.emit(Effect::HangUp(name));
            }
        }
        let term = |it: Metadata| (it.partition.leader, it.partition.leader_epoch);
        if term(earlier) != term(view) {
            self.with_leader(|leader, replica| leader.end(replica, turn));
            self.role = Role::Idle;
        }
        self.take_role(turn);
    }

    pub fn take_role(&mut self, turn: &mut Turn) {
        let (view, me) = (self.replica.view, id(self.replica.name));
        let state = &view.partition;
        if state.leader == Some(me) && self.leader().is_none() {
            self.role = Role::Leader(Leader::new(&mut self.replica, turn).into());
        }
        self.with_leader(|leader, replica| leader.update(replica, turn));
        if let Role::Follower(follower) = &mut self.role {
            follower.resume(&mut self.replica, turn);
        }

        let has_company = state.in_sync.iter().any(|&node| node != me);
        if self.replica.is_damaged && self.replica.is_counted_on() && has_company {
            let partition_epoch = state.partition_epoch;
            turn.emit(Effect::Petition(Petition::Disqualify { partition_epoch }));
        } else if state.leader.is_none() && !state.has_heard_from(me) {
            let log = &self.replica.log;
            let end = if turn.has(Flaw::TellsUnwritten) { log.end() } else { log.written };
            let tip = Some(log.tip_at(end));
            turn.emit(Effect::Petition(Petition::Tell(
                state.leader_epoch,
                tip.map(|tip| Testimony { tip, ..Testimony::default() }),
            )));
        }
    }

    pub fn receive(&mut self, from: Name, session: Session, push: Push, turn: &mut Turn) {
        match (push, &mut self.role) {
            (Push::Offer { .. }, Role::Follower(follower)) if follower.session >= session => {}
            (Push::Offer { .. }, Role::Idle | Role::Follower(_)) => {
                let state = &self.replica.view.partition;
                if session.epoch == state.leader_epoch && state.leader.is_some() {
                    self.role = Role::Follower(Follower::new(from, session));
                    self.note_progress(turn);
                }
            }
            (_, Role::Follower(follower))
                if follower.session == session || turn.has(Flaw::HeedsOldPushes) =>
            {
                follower.receive(&mut self.replica, push, turn);
            }
            _ => {}
        }
    }

    pub fn note_progress(&mut self, turn: &mut Turn) {
        match &mut self.role {
            Role::Leader(leader) => leader.note_own_progress(&mut self.replica, turn),
            Role::Follower(follower) => follower.note_progress(&mut self.replica, turn),
            Role::Idle | Role::Down { .. } => {}
        }
    }

    /// A read finds a bad batch in a log that still opens.
    pub fn find_damage(&mut self, turn: &mut Turn) {
        self.replica.is_damaged = true;
        if let Role::Follower(follower) = &mut self.role {
            if !turn.has(Flaw::LeavesSilently) {
                follower.quit(turn);
            }
            self.role = Role::Idle;
        }
        self.take_role(turn);
    }

    /// Only what is below `end` is left. An unclean stop is taken to have saved no high watermark.
    pub fn stop(&mut self, end: Offset, was_clean: bool) {
        let replica = &mut self.replica;
        replica.log.recover(end);
        replica.high_watermark = if was_clean { replica.high_watermark } else { Offset(0) };
        (replica.links, replica.waiters, replica.answered_in) = Default::default();
        self.role = Role::Down { was_clean };
    }
}

impl Replica {
    pub fn is_counted_on(&self) -> bool {
        let state = &self.view.partition;
        state.trusts(id(self.name)) || self.answered_in == Some(state.leader_epoch)
    }

    pub fn cut(&mut self, end: Offset) {
        self.log.truncate(end);
        self.high_watermark = self.high_watermark.min(end);
    }
}
