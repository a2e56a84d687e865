//! The classic protocol, in which one member assigns and the coordinator only passes bytes on.
//!
//! ```text
//! Empty ──▶ Joining ──▶ Syncing ──▶ Stable
//!   ▲        │  ▲          │          │
//!   └────────┘  └──────────┴──────────┘
//! ```
//!
//! As in Kafka, a generation is stored once it has its assignment, or is empty. The next coordinator
//! goes on from there, and the members of a later one, who own nothing yet, join again.

pub(super) mod embedded;
mod join;
mod roster;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupResponse, SyncGroupResponse};

pub use self::join::{check_join, join_refusal, needs_member_id};
use self::roster::Roster;
pub use self::roster::{Profile, Protocol, Support};
use super::history::Deed;
use super::offsets::Subscribed;
use super::stored::Record;
use super::{CONSUMER, Cause, Committer, Reply, Text, Turn};
use crate::protocol::{ErrorCode, Failure};
use crate::record::Timestamp;
use crate::runtime::Instant;

/// What is stored of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub protocol_type: Text,
    pub generation: i32,
    pub protocol: Option<Text>,
    pub leader: Option<Text>,
    pub changed: Timestamp,
    /// Each with its id and its assignment.
    pub members: Vec<(Text, Profile, Bytes)>,
}

#[derive(Default)]
pub struct ClassicGroup {
    /// Empty if nobody has ever joined.
    pub protocol_type: Text,
    generation: i32,
    protocol: Option<Text>,
    leader: Option<Text>,
    /// When the last generation was stored.
    pub changed: Timestamp,
    roster: Roster,
    /// Ids that have been given out, and until when they may be used to join.
    pending: BTreeMap<Text, Instant>,
    phase: Phase,
    /// The members of this generation that have yet to ask for their assignment.
    unsynced: BTreeSet<Text>,
    /// For the members to join, or else for the unsynced to sync.
    deadline: Instant,
}

#[derive(Default)]
enum Phase {
    #[default]
    Empty,
    Joining {
        waiting: BTreeMap<Text, Reply<JoinGroupResponse>>,
        /// A group that was empty cannot know who is coming, so it waits until nobody has for a while.
        quiet_at: Option<Instant>,
    },
    Syncing {
        waiting: BTreeMap<Text, Reply<SyncGroupResponse>>,
    },
    Stable,
}

impl ClassicGroup {
    /// Follow it with [`Self::renew_sessions`].
    pub fn restore(snapshot: Snapshot) -> Self {
        let Snapshot { protocol_type, generation, protocol, leader, changed, members } = snapshot;
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let mut group =
            Self { protocol_type, generation, protocol, leader, changed, phase, ..Self::default() };
        for (id, profile, assignment) in members {
            group.roster.put(id, profile).assignment = assignment;
        }
        group
    }

    /// In a rebalance, it has the assignments of the last generation that had any.
    pub fn snapshot(&self) -> Snapshot {
        let members = self
            .roster
            .iter()
            .map(|(id, it)| (id.clone(), it.profile.clone(), it.assignment.clone()));
        Snapshot {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            changed: self.changed,
            members: members.collect(),
        }
    }

    pub fn heartbeat(
        &mut self,
        turn: &mut Turn<'_>,
        asked: &HeartbeatRequest,
    ) -> Result<(), Failure> {
        self.check_member(
            turn,
            &asked.member_id,
            asked.group_instance_id.as_ref(),
            asked.generation_id,
        )?;
        match self.phase {
            Phase::Joining { .. } => Err(ErrorCode::RebalanceInProgress.into()),
            _ => Ok(()),
        }
    }

    pub fn leave(
        &mut self,
        turn: &mut Turn<'_>,
        leavers: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        let mut cause = None;
        let leave = |leaver: &MemberIdentity| {
            let id = self.roster.instances.id_of(leaver);
            if self.pending.remove(&id).is_none() {
                self.roster.identify(&id, leaver.group_instance_id.as_ref())?;
                self.remove(&id, ErrorCode::UnknownMemberId);
                cause.get_or_insert_with(|| Deed::Left.by(&id, leaver.reason.as_ref()));
            }
            Ok(())
        };
        let outcomes = leavers.iter().map(leave).collect();
        self.go_on(turn, cause);
        outcomes
    }

    /// A member may commit until the join ends, which is its last chance before it loses partitions.
    pub fn check_commit(
        &mut self,
        turn: &mut Turn<'_>,
        committer: &Committer,
    ) -> Result<(), Failure> {
        let Committer { generation, member_id, instance_id, .. } = committer;
        if *generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.check_member(turn, member_id, instance_id.as_ref(), *generation)?;
        match self.phase {
            Phase::Syncing { .. } if turn.transaction.is_none() => {
                Err(ErrorCode::RebalanceInProgress.into())
            }
            _ => Ok(()),
        }
    }

    pub fn tick(&mut self, turn: &mut Turn<'_>) {
        let now = turn.now;
        self.pending.retain(|_, expires| *expires > now);
        let is_late = |id: &Text| self.deadline <= now && self.unsynced.contains(id);
        let gone =
            self.roster.iter().filter(|(id, _)| !self.is_waiting(id)).filter_map(|(id, member)| {
                let deed = if member.expires <= now { Deed::FellSilent } else { Deed::TookTooLong };
                (member.expires <= now || is_late(id)).then(|| (id.clone(), deed))
            });
        let gone: Vec<_> = gone.collect();
        gone.iter().for_each(|(id, _)| self.remove(id, ErrorCode::UnknownMemberId));
        self.go_on(turn, gone.first().map(|(id, deed)| deed.by(id, None)));

        let sessions =
            self.roster.iter().filter(|(id, _)| !self.is_waiting(id)).map(|(_, it)| it.expires);
        let phase = match self.phase {
            Phase::Joining { quiet_at, .. } => Some(quiet_at.unwrap_or(self.deadline)),
            _ => (!self.unsynced.is_empty()).then_some(self.deadline),
        };
        sessions
            .chain(self.pending.values().copied())
            .chain(phase)
            .for_each(|at| _ = turn.wake_by(at));
    }

    /// A group that was stored without a leader also begins its rebalance.
    pub fn renew_sessions(&mut self, turn: &mut Turn<'_>) {
        if matches!(self.phase, Phase::Stable) && self.leader.is_none() {
            self.leader = self.roster.iter().next().map(|(id, _)| id.clone());
            self.begin_joining(turn);
        }
        self.roster.renew_all(turn);
        self.deadline = self.deadline.max(turn.now + self.roster.rebalance_timeout());
    }

    /// Those who wait are told to join again, and then find whatever has taken its place.
    pub fn erase(mut self, turn: &mut Turn<'_>) {
        let ids: Vec<_> = self.roster.iter().map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.stop_waiting(id, ErrorCode::RebalanceInProgress));
        turn.write(&Record::Classic(None));
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.phase, Phase::Empty)
    }

    pub fn expects_members(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn has_consumers(&self) -> bool {
        *self.protocol_type == *CONSUMER
    }

    pub fn subscribed(&self) -> Subscribed {
        let topics_of = |(_, member): (_, &roster::Member)| {
            let metadata = &member.profile.protocols.first()?.metadata;
            Some(
                embedded::Subscription::decode(metadata)
                    .ok()
                    .filter(|_| self.has_consumers())?
                    .topics,
            )
        };
        let topics = self.roster.iter().map(topics_of).collect::<Option<Vec<_>>>();
        match topics.filter(|topics| !topics.is_empty() || self.is_empty()) {
            Some(topics) => Subscribed::To(topics.into_iter().flatten().collect()),
            None => Subscribed::Any,
        }
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| matches!(self.phase, Phase::Stable));
        let members = self.roster.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.profile.instance_id.clone())
                .with_client_id(member.profile.client_id.clone())
                .with_client_host(member.profile.host.clone())
                .with_member_metadata(member.profile.metadata_for(protocol))
                .with_member_assignment(member.assignment.clone())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(members.collect())
    }

    /// Whatever a member of this generation sends counts as a heartbeat.
    fn check_member(
        &mut self,
        turn: &mut Turn<'_>,
        id: &Text,
        instance: Option<&Text>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.roster.identify(id, instance)?;
        if generation != self.generation {
            return Err(ErrorCode::IllegalGeneration);
        }
        self.roster.renew(turn, id);
        Ok(())
    }

    /// Begins a rebalance if there is `cause` and none is under way, and ends the join if it can.
    fn go_on(&mut self, turn: &mut Turn<'_>, cause: Option<Cause>) {
        if let Some(cause) = cause.filter(|_| !matches!(self.phase, Phase::Joining { .. })) {
            turn.note_rebalance(self.generation, cause);
            self.begin_joining(turn);
        }
        self.end_joining_if_due(turn);
    }

    fn store(&mut self, turn: &mut Turn<'_>) {
        self.changed = turn.time;
        turn.write(&Record::Classic(Some(self.snapshot())));
    }

    fn remove(&mut self, id: &Text, why: ErrorCode) {
        self.stop_waiting(id, why);
        self.unsynced.remove(id);
        self.roster.remove(id);
        if self.leader.as_ref() == Some(id) {
            self.leader = self.roster.iter().next().map(|(id, _)| id.clone());
        }
    }

    /// A member sends no heartbeats while it waits for our answer.
    fn is_waiting(&self, id: &Text) -> bool {
        match &self.phase {
            Phase::Joining { waiting, .. } => waiting.contains_key(id),
            Phase::Syncing { waiting } => waiting.contains_key(id),
            Phase::Empty | Phase::Stable => false,
        }
    }

    fn stop_waiting(&mut self, id: &Text, why: ErrorCode) {
        match &mut self.phase {
            Phase::Joining { waiting, .. } => {
                let Some((id, reply)) = waiting.remove_entry(id) else { return };
                let id = if why == ErrorCode::UnknownMemberId { Text::new() } else { id };
                drop(reply.send(Ok(join_refusal(why, id))));
            }
            Phase::Syncing { waiting } => {
                let Some(reply) = waiting.remove(id) else { return };
                drop(reply.send(Err(why.into())));
            }
            Phase::Empty | Phase::Stable => {}
        }
    }
}
