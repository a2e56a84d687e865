//! The first half of a rebalance: every member joins, and a generation begins.

use std::collections::BTreeMap;

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{ClassicGroup, Phase, Profile};
use crate::config::NodeConfig;
use crate::group::history::Deed;
use crate::group::turn::{ensure_storable, millis};
use crate::group::{Caller, Reply, Text, Turn, keep};
use crate::protocol::{ErrorCode, Failure};

/// From this version on, a member is given its id first. If that answer is lost, it leaves no ghost.
const FIRST_WITH_ID_FIRST: i16 = 4;
const FIRST_WITH_SKIPPED_ASSIGNMENT: i16 = 9;

/// The ids that may be out at once, even where a group may have fewer members.
const PENDING_IDS: usize = 1000;

/// How much of its client's or its instance's name a member's id starts with.
const ID_PREFIX_CHARS: usize = 255;

/// What comes of a join that is not refused.
enum Admission {
    Answered(JoinGroupResponse),
    Waits(Text, Deed),
}

pub fn check_join(config: &NodeConfig, asked: &JoinGroupRequest) -> Result<(), Failure> {
    let allowed = config.min_session_timeout..=config.max_session_timeout;
    if asked.session_timeout_ms < 0 || !allowed.contains(&millis(asked.session_timeout_ms)) {
        return Err(ErrorCode::InvalidSessionTimeout.into());
    }
    let names = asked.protocols.iter().map(|protocol| &protocol.name);
    ensure_storable(
        names.chain([&asked.protocol_type, &asked.member_id]).chain(&asked.group_instance_id),
    )
}

pub fn needs_member_id(caller: &Caller, asked: &JoinGroupRequest) -> bool {
    caller.version >= FIRST_WITH_ID_FIRST
        && asked.member_id.is_empty()
        && asked.group_instance_id.is_none()
}

pub fn join_refusal(why: ErrorCode, id: Text) -> JoinGroupResponse {
    let response = JoinGroupResponse::default().with_protocol_name(None);
    response.with_error_code(why.code()).with_member_id(id)
}

impl ClassicGroup {
    pub fn join(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        asked: &JoinGroupRequest,
        reply: Reply<JoinGroupResponse>,
    ) {
        let (id, deed) = match self.admit(turn, caller, asked) {
            Ok(Admission::Waits(id, deed)) => (id, deed),
            Ok(Admission::Answered(response)) => return drop(reply.send(Ok(response))),
            Err(failure) => return drop(reply.send(Err(failure))),
        };
        if !matches!(self.phase, Phase::Joining { .. }) {
            turn.note_rebalance(self.generation, deed.by(&id, asked.reason.as_ref()));
            self.begin_joining(turn);
        }
        self.stop_waiting(&id, ErrorCode::RebalanceInProgress);
        if let Phase::Joining { waiting, .. } = &mut self.phase {
            waiting.insert(id, reply);
        }
        self.end_joining_if_due(turn);
    }

    pub(super) fn begin_joining(&mut self, turn: &mut Turn<'_>) {
        let quiet_at = self.is_empty().then_some(turn.now);
        let earlier = std::mem::replace(
            &mut self.phase,
            Phase::Joining { waiting: BTreeMap::new(), quiet_at },
        );
        if let Phase::Syncing { waiting } = earlier {
            for (id, reply) in waiting {
                self.roster.renew(turn, &id);
                drop(reply.send(Err(ErrorCode::RebalanceInProgress.into())));
            }
        }
        self.unsynced.clear();
        self.deadline = turn.wake_in(self.roster.rebalance_timeout());
        self.wait_for_more(turn);
    }

    pub(super) fn end_joining_if_due(&mut self, turn: &mut Turn<'_>) {
        let Phase::Joining { waiting, quiet_at } = &mut self.phase else { return };
        let is_complete = waiting.len() == self.roster.count() && self.pending.is_empty();
        if !quiet_at.map_or(is_complete || self.deadline <= turn.now, |at| at <= turn.now) {
            return;
        }
        let waiting = std::mem::take(waiting);
        // A static member keeps its place until its session ends.
        let late = self
            .roster
            .iter()
            .filter(|(id, it)| !waiting.contains_key(*id) && it.profile.instance_id.is_none());
        let late: Vec<_> = late.map(|(id, _)| id.clone()).collect();
        late.iter().for_each(|id| drop(self.roster.remove(id)));
        if waiting.is_empty() && self.roster.count() > 0 {
            self.phase = Phase::Joining { waiting, quiet_at: None };
            self.deadline = turn.wake_in(self.roster.rebalance_timeout().max(millis(100)));
        } else {
            self.begin_generation(turn, waiting);
        }
    }

    fn begin_generation(
        &mut self,
        turn: &mut Turn<'_>,
        waiting: BTreeMap<Text, Reply<JoinGroupResponse>>,
    ) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.roster.elect_protocol();
        self.leader = self
            .leader
            .take()
            .filter(|id| waiting.contains_key(id))
            .or(waiting.keys().next().cloned());
        if waiting.is_empty() {
            self.phase = Phase::Empty;
            return self.store(turn);
        }
        self.phase = Phase::Syncing { waiting: BTreeMap::new() };
        self.deadline = turn.wake_in(self.roster.rebalance_timeout());
        self.unsynced = self.roster.iter().map(|(id, _)| id.clone()).collect();
        self.roster.renew_all(turn);
        waiting.into_iter().for_each(|(id, reply)| drop(reply.send(Ok(self.welcome(id)))));
    }

    fn admit(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        asked: &JoinGroupRequest,
    ) -> Result<Admission, Failure> {
        let (mut profile, instance) =
            (Profile::new(caller, asked), asked.group_instance_id.as_ref());
        let is_new = asked.member_id.is_empty();
        let known = if is_new {
            instance.and_then(|it| self.roster.instances.get(it))
        } else {
            Some(&asked.member_id)
        };
        let known = known.filter(|id| self.roster.get(id).is_some()).map(|id| keep(id));
        self.check_profile(turn, asked, &profile, known.as_ref())?;
        if !is_new && (instance.is_some() || self.pending.remove(&asked.member_id).is_none()) {
            profile.instance_id =
                self.roster.identify(&asked.member_id, instance)?.profile.instance_id.clone();
            return Ok(self.readmit(turn, keep(&asked.member_id), profile));
        }

        self.wait_for_more(turn);
        let id = if is_new {
            new_member_id(turn, instance.unwrap_or(&caller.client_id))
        } else {
            keep(&asked.member_id)
        };
        if needs_member_id(caller, asked) {
            self.pending.insert(id.clone(), turn.wake_in(profile.session_timeout));
            return Ok(Admission::Answered(join_refusal(ErrorCode::MemberIdRequired, id)));
        }
        if let Some(earlier) = known {
            return Ok(self.replace(turn, caller, &earlier, id, profile));
        }
        self.protocol_type = keep(&asked.protocol_type);
        self.leader.get_or_insert_with(|| id.clone());
        self.roster.put(id.clone(), profile);
        Ok(Admission::Waits(id, Deed::Joined))
    }

    /// `known` is the member whose place the profile would take.
    fn check_profile(
        &self,
        turn: &Turn<'_>,
        asked: &JoinGroupRequest,
        profile: &Profile,
        known: Option<&Text>,
    ) -> Result<(), Failure> {
        let limit = turn.config.max_classic_members;
        let is_crowded = asked.member_id.is_empty() && self.pending.len() >= limit.max(PENDING_IDS);
        if known.is_none() && (self.roster.count() >= limit || is_crowded) {
            return Err(ErrorCode::GroupMaxSizeReached.into());
        }
        let has_its_type = if self.is_empty() {
            !asked.protocol_type.is_empty()
        } else {
            asked.protocol_type == self.protocol_type
        };
        if !has_its_type || self.roster.support.first_common(&profile.protocols).is_none() {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        let freed_bytes =
            known.and_then(|id| self.roster.get(id)).map_or(0, |it| it.profile.size_bytes());
        turn.ensure_fits(
            self.roster.size_bytes,
            self.roster.size_bytes - freed_bytes + profile.size_bytes(),
        )
    }

    /// A member that has changed nothing has only missed our answer. But the leader also joins again
    /// for what only it can see, such as new partitions.
    fn readmit(&mut self, turn: &mut Turn<'_>, id: Text, profile: Profile) -> Admission {
        let is_same =
            self.roster.get(&id).is_some_and(|it| it.profile.protocols == profile.protocols);
        let has_missed_answer = match self.phase {
            Phase::Syncing { .. } => is_same,
            Phase::Stable => is_same && self.leader.as_ref() != Some(&id),
            Phase::Empty | Phase::Joining { .. } => false,
        };
        if has_missed_answer {
            self.roster.renew(turn, &id);
            return Admission::Answered(self.welcome(id));
        }
        self.roster.put(id.clone(), profile);
        Admission::Waits(id, if is_same { Deed::Rejoined } else { Deed::ChangedSubscription })
    }

    /// A static member has restarted. In a stable group it takes over its assignment, and nobody else notices.
    fn replace(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        earlier: &Text,
        id: Text,
        profile: Profile,
    ) -> Admission {
        let assignment =
            self.roster.get(earlier).map(|it| it.assignment.clone()).unwrap_or_default();
        let leads = self.leader.as_ref() == Some(earlier);
        self.remove(earlier, ErrorCode::FencedInstanceId);
        self.roster.put(id.clone(), profile).assignment = assignment;
        if leads {
            self.leader = Some(id.clone());
        }
        if !matches!(self.phase, Phase::Stable) || self.roster.elect_protocol() != self.protocol {
            return Admission::Waits(id, Deed::Restarted);
        }
        self.roster.renew(turn, &id);
        self.store(turn);
        // A leader must not assign again. One that cannot be told so is told that it does not lead.
        Admission::Answered(match self.welcome(id) {
            response if !leads => response,
            response if caller.version >= FIRST_WITH_SKIPPED_ASSIGNMENT => {
                response.with_skip_assignment(true)
            }
            response => response.with_leader(earlier.clone()).with_members(Vec::new()),
        })
    }

    fn wait_for_more(&mut self, turn: &mut Turn<'_>) {
        if let Phase::Joining { quiet_at: Some(at), .. } = &mut self.phase {
            *at = turn.wake_by(self.deadline.min(turn.now + turn.config.initial_rebalance_delay));
        }
    }

    fn welcome(&self, id: Text) -> JoinGroupResponse {
        let members = self.roster.iter().take_while(|_| self.leader.as_ref() == Some(&id)).map(
            |(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(id.clone())
                    .with_group_instance_id(member.profile.instance_id.clone())
                    .with_metadata(member.profile.metadata_for(self.protocol.as_ref()))
            },
        );
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_members(members.collect())
            .with_member_id(id)
    }
}

fn new_member_id(turn: &mut Turn<'_>, name: &str) -> Text {
    format!("{name:.ID_PREFIX_CHARS$}-{}", turn.random_id()).into()
}
