//! Classic members of a KIP-848 group. None of them leads, and none waits for another. A member's
//! generation is its epoch, and it is told to join again whenever its holding could move.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{ConsumerGroup, Member, Profile, Progress};
use crate::group::classic::{self, Protocol, embedded};
use crate::group::history::Deed;
use crate::group::{CONSUMER, Caller, Text, Turn, keep};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::Id;

impl ConsumerGroup {
    pub fn join(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        asked: &JoinGroupRequest,
    ) -> Result<JoinGroupResponse, Failure> {
        if self.is_empty() {
            return Err(ErrorCode::UnknownMemberId.into());
        }
        let profile = classic::Profile::new(caller, asked);
        let protocol = profile.protocols.first().map(|it| it.name.clone());
        let is_common = *asked.protocol_type == *CONSUMER
            && self.support.first_common(&profile.protocols).is_some();
        let (profile, owned) = Profile::of_classic(profile, None)
            .ok()
            .filter(|_| is_common)
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let id = if asked.member_id.is_empty() {
            Id(turn.random_id()).to_string().into()
        } else {
            keep(&asked.member_id)
        };
        if classic::needs_member_id(caller, asked) {
            return Ok(classic::join_refusal(ErrorCode::MemberIdRequired, id));
        }
        let earlier = match &asked.group_instance_id {
            Some(instance) if asked.member_id.is_empty() => self.instances.get(instance).cloned(),
            Some(instance) => self.identify(&id, Some(instance)).map(|_| Some(id.clone()))?,
            None => Some(id.clone()),
        };
        let (timers, uses) = (turn.timers(), owned.keys(turn.image).collect::<Vec<_>>());
        let deed = self.admit(turn, &id, earlier.as_ref(), profile)?;
        self.rebalance_if_due(turn, deed.map(|deed| deed.by(&id, asked.reason.as_ref())));
        self.assign_if_due(turn, timers.assignment_interval);
        self.reconcile(turn, &id, Some(&uses), deed.is_some());

        let member = self.member_mut(&id);
        member.renew(turn, timers.session_timeout);
        member.answer_by = Some(turn.wake_in(member.profile.rebalance_timeout));
        Ok(JoinGroupResponse::default()
            .with_generation_id(member.holding.epoch)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(protocol)
            .with_member_id(id))
    }

    pub fn sync(
        &mut self,
        turn: &mut Turn<'_>,
        asked: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, Failure> {
        let id = &asked.member_id;
        let protocol =
            self.check_classic(turn, id, asked.group_instance_id.as_ref(), asked.generation_id)?;
        if asked.protocol_type.as_ref().is_some_and(|it| **it != *CONSUMER)
            || asked.protocol_name.as_ref().is_some_and(|it| *it != protocol.name)
        {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        let (target_epoch, member) = (self.target_epoch, self.member_mut(id));
        // One that must give partitions up has to be told which, however far behind it is.
        let is_behind =
            member.holding.epoch < target_epoch && member.holding.progress != Progress::Revoking;
        member.answer_by = None;
        member.await_answer_if(turn, is_behind);
        if is_behind {
            return Err(ErrorCode::RebalanceInProgress.into());
        }
        Ok(SyncGroupResponse::default()
            .with_protocol_type(asked.protocol_type.clone())
            .with_protocol_name(asked.protocol_name.clone())
            .with_assignment(embedded::encode_assignment(
                &protocol.metadata,
                &member.holding.assigned_keys(),
                turn.image,
            )))
    }

    pub fn classic_heartbeat(
        &mut self,
        turn: &mut Turn<'_>,
        asked: &HeartbeatRequest,
    ) -> Result<(), Failure> {
        let id = &asked.member_id;
        self.check_classic(turn, id, asked.group_instance_id.as_ref(), asked.generation_id)?;
        let have_topics_changed = self.subscriptions.resolve(turn) != self.topics_hash;
        let member @ Member { holding, .. } = &self.members[id];
        let could_move =
            holding.progress == Progress::Revoking || self.has_nothing_to_wait_for(member);
        if could_move || holding.epoch < self.epoch || have_topics_changed {
            self.member_mut(id).await_answer_if(turn, true);
            return Err(ErrorCode::RebalanceInProgress.into());
        }
        Ok(())
    }

    /// Administrators also remove KIP-848 members this way.
    pub fn classic_leave(
        &mut self,
        turn: &mut Turn<'_>,
        leavers: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        let mut cause = None;
        let leave = |leaver: &MemberIdentity| {
            let id = self.instances.id_of(leaver);
            self.identify(&id, leaver.group_instance_id.as_ref())?;
            self.remove(turn, &id);
            cause.get_or_insert_with(|| Deed::Left.by(&id, leaver.reason.as_ref()));
            Ok(())
        };
        let outcomes = leavers.iter().map(leave).collect();
        if let Some(cause) = cause {
            self.rebalance(turn, cause);
        }
        outcomes
    }

    /// Renews its session, and returns the protocol that it has been told to use.
    fn check_classic(
        &mut self,
        turn: &mut Turn<'_>,
        id: &Text,
        instance: Option<&Text>,
        generation: i32,
    ) -> Result<Protocol, ErrorCode> {
        let member = self.identify(id, instance)?;
        let classic = member.profile.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        member.check_epoch(generation)?;
        let (protocol, session_timeout) = (classic.protocols[0].clone(), classic.session_timeout);
        self.member_mut(id).renew(turn, session_timeout);
        Ok(protocol)
    }
}
