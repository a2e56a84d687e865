//! A group as a whole: its offsets, and members that speak either protocol or both.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
    consumer_group_describe_response, describe_groups_response,
};

use super::classic::{self, ClassicGroup};
use super::commits::Offsets;
use super::consumer::{self, ConsumerGroup};
use super::history::{History, Rebalance};
use super::stored::Record;
use super::turn::require;
use super::{CONSUMER, Caller, Reply, Turn};
use crate::protocol::{ErrorCode, Failure};
use crate::record::{Offset, ProducerId, Timestamp};
use crate::runtime::Instant;

/// A group that does not exist is the default one, so every command has a group to go to.
#[derive(Default)]
pub struct Group {
    pub(super) members: Members,
    pub(super) offsets: Offsets,
    history: History,
    /// No deadline of its is earlier.
    pub(super) wake_at: Option<Instant>,
}

#[derive(Default)]
pub(super) enum Members {
    #[default]
    NoGroup,
    /// Also for consumers that only commit.
    Classic(Box<ClassicGroup>),
    /// KIP-848's. It may have classic members too.
    Consumer(Box<ConsumerGroup>),
}

impl Group {
    pub fn join(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        asked: &JoinGroupRequest,
        reply: Reply<JoinGroupResponse>,
    ) {
        match self.ready_for_join(turn, asked).map(|()| &mut self.members) {
            Ok(Members::Classic(group)) => group.join(turn, caller, asked, reply),
            Ok(Members::Consumer(group)) => drop(reply.send(group.join(turn, caller, asked))),
            Ok(Members::NoGroup) => drop(reply.send(Err(ErrorCode::UnknownMemberId.into()))),
            Err(failure) => drop(reply.send(Err(failure))),
        }
        self.downgrade_if_all_are_classic(turn);
    }

    pub fn sync(
        &mut self,
        turn: &mut Turn<'_>,
        asked: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        match &mut self.members {
            Members::Classic(group) => group.sync(turn, asked, reply),
            Members::Consumer(group) => drop(reply.send(group.sync(turn, asked))),
            Members::NoGroup => drop(reply.send(Err(ErrorCode::UnknownMemberId.into()))),
        }
    }

    /// It writes nothing.
    pub fn heartbeat(
        &mut self,
        turn: &mut Turn<'_>,
        asked: &HeartbeatRequest,
    ) -> Result<(), Failure> {
        match &mut self.members {
            Members::Classic(group) => group.heartbeat(turn, asked),
            Members::Consumer(group) => group.classic_heartbeat(turn, asked),
            Members::NoGroup => Err(ErrorCode::UnknownMemberId.into()),
        }
    }

    pub fn leave(
        &mut self,
        turn: &mut Turn<'_>,
        leavers: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        let outcomes = match &mut self.members {
            Members::Classic(group) => group.leave(turn, leavers),
            Members::Consumer(group) => group.classic_leave(turn, leavers),
            Members::NoGroup => vec![Err(ErrorCode::UnknownMemberId); leavers.len()],
        };
        self.downgrade_if_all_are_classic(turn);
        outcomes
    }

    /// It has passed [`super::check_heartbeat`].
    pub fn consumer_heartbeat(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        asked: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, Failure> {
        if asked.member_epoch == consumer::JOINING {
            self.upgrade(turn, caller, asked)?;
        }
        let Members::Consumer(group) = &mut self.members else {
            return Err(self.not_found(CONSUMER));
        };
        let outcome = group.heartbeat(turn, caller, asked);
        self.downgrade_if_all_are_classic(turn);
        outcome
    }

    pub fn delete(&mut self, turn: &mut Turn<'_>) -> Result<(), Failure> {
        self.ensure_exists()?;
        if !self.is_empty() {
            return Err(ErrorCode::NonEmptyGroup.into());
        }
        self.offsets.delete_where(turn, |_, _| true);
        self.erase_members(turn);
        Ok(())
    }

    pub fn describe_classic(&self) -> Result<describe_groups_response::DescribedGroup, Failure> {
        let Members::Classic(group) = &self.members else { return Err(self.not_found("classic")) };
        Ok(group.describe())
    }

    pub fn describe_consumer(
        &self,
        turn: &Turn<'_>,
    ) -> Result<consumer_group_describe_response::DescribedGroup, Failure> {
        let Members::Consumer(group) = &self.members else { return Err(self.not_found(CONSUMER)) };
        Ok(group.describe(turn))
    }

    pub fn listing(&self) -> Option<ListedGroup> {
        let (kind, protocol_type, state) = match &self.members {
            Members::Classic(group) => ("classic", group.protocol_type.clone(), group.state()),
            Members::Consumer(group) => (CONSUMER, CONSUMER.into(), group.state()),
            Members::NoGroup => return None,
        };
        let listing = ListedGroup::default().with_group_type(kind.into());
        Some(listing.with_protocol_type(protocol_type).with_group_state(state.into()))
    }

    /// The last few since this coordinator took over, oldest first.
    pub fn rebalances(&self) -> Result<Vec<Rebalance>, Failure> {
        self.ensure_exists().map(|()| self.history.0.iter().cloned().collect())
    }

    pub(super) fn exists(&self) -> bool {
        !matches!(self.members, Members::NoGroup)
    }

    pub(super) fn ensure_exists(&self) -> Result<(), Failure> {
        if self.exists() { Ok(()) } else { Err(ErrorCode::GroupIdNotFound.into()) }
    }

    pub(super) fn is_empty(&self) -> bool {
        match &self.members {
            Members::Classic(group) => group.is_empty(),
            Members::Consumer(group) => group.is_empty(),
            Members::NoGroup => true,
        }
    }

    /// The records come in the order of their kinds, and each key only once. Then come the offsets
    /// that are pending for some producer.
    pub(super) fn replay(
        &mut self,
        record: Record,
        time: Timestamp,
        at: Offset,
        pending_for: Option<ProducerId>,
    ) {
        match (record, &mut self.members) {
            (record @ Record::Offset(..), Members::NoGroup) => {
                self.members = Members::Classic(Box::default());
                self.replay(record, time, at, pending_for);
            }
            (Record::Offset(topic, index, commit), _) => {
                self.offsets.set(topic, index, commit, at, pending_for)
            }
            (Record::Classic(snapshot), members) => {
                *members =
                    Members::Classic(ClassicGroup::restore(snapshot.unwrap_or_default()).into());
            }
            (Record::Consumer(change), Members::Consumer(group)) => group.replay(change, time),
            (record, members) => {
                *members = Members::Consumer(Box::default());
                self.replay(record, time, at, pending_for);
            }
        }
    }

    /// Gives every member its whole time again: none could reach us lately.
    pub(super) fn renew_sessions(&mut self, turn: &mut Turn<'_>) {
        match &mut self.members {
            Members::Classic(group) => group.renew_sessions(turn),
            Members::Consumer(group) => group.renew_sessions(turn),
            Members::NoGroup => {}
        }
    }

    pub(super) fn tick(&mut self, turn: &mut Turn<'_>) {
        self.wake_at = None;
        match &mut self.members {
            Members::Classic(group) => group.tick(turn),
            Members::Consumer(group) => group.tick(turn),
            Members::NoGroup => {}
        }
        self.downgrade_if_all_are_classic(turn);
    }

    /// Returns when it next wants a tick.
    pub(super) fn end_turn(&mut self, turn: Turn<'_>) -> Option<Instant> {
        if let Some(rebalance) = turn.rebalance {
            self.history.add(turn.group_id, rebalance);
        }
        self.wake_at = self.wake_at.into_iter().chain(turn.wake_at).min().filter(|_| self.exists());
        self.wake_at
    }

    pub(super) fn erase_members(&mut self, turn: &mut Turn<'_>) {
        match std::mem::take(&mut self.members) {
            Members::Classic(group) => group.erase(turn),
            Members::Consumer(group) => group.erase(turn),
            Members::NoGroup => {}
        }
    }

    /// A group that has no members takes the protocol of whoever joins first.
    fn ready_for_join(
        &mut self,
        turn: &mut Turn<'_>,
        asked: &JoinGroupRequest,
    ) -> Result<(), Failure> {
        classic::check_join(turn.config, asked)?;
        if asked.member_id.is_empty()
            && self.is_empty()
            && !matches!(self.members, Members::Classic(_))
        {
            turn.ensure_room()?;
            self.erase_members(turn);
            self.members = Members::Classic(Box::default());
        }
        Ok(())
    }

    /// A member that is refused changes nothing, however often it tries.
    fn upgrade(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        asked: &ConsumerGroupHeartbeatRequest,
    ) -> Result<(), Failure> {
        let upgraded = match &self.members {
            Members::Consumer(_) => return Ok(()),
            Members::Classic(classic) if !classic.is_empty() => {
                let reason =
                    "it is a classic group, and group.consumer.migration.policy allows no upgrade";
                require(turn.config.migration.upgrades, ErrorCode::GroupIdNotFound, reason)?;
                consumer::upgrade(classic, turn)?
            }
            _ => turn.ensure_room().map(|()| ConsumerGroup::first_records())?,
        };
        ConsumerGroup::check_first_join(&upgraded, turn, caller, asked)?;
        self.erase_members(turn);
        let mut group = Box::<ConsumerGroup>::default();
        upgraded.into_iter().for_each(|change| group.write(turn, change));
        group.renew_sessions(turn);
        self.members = Members::Consumer(group);
        Ok(())
    }

    fn downgrade_if_all_are_classic(&mut self, turn: &mut Turn<'_>) {
        if let Members::Consumer(group) = &self.members
            && let Some(snapshot) = group.downgrade(turn)
        {
            self.erase_members(turn);
            turn.write(&Record::Classic(Some(snapshot.clone())));
            let mut group = Box::new(ClassicGroup::restore(snapshot));
            group.renew_sessions(turn);

            self.members = Members::Classic(group);
        }
    }

    fn not_found(&self, kind: &str) -> Failure {
        match self.exists() {
            true => Failure::new(ErrorCode::GroupIdNotFound, format!("it is not a {kind} group")),
            false => Failure::new(ErrorCode::GroupIdNotFound, "there is no such group"),
        }
    }
}
