//! ConsumerGroupHeartbeat, by which a member joins, changes, moves to its target and leaves.

use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::{Change, ConsumerGroup, Member, Profile, Progress};
use crate::config::NodeConfig;
use crate::coordination::compile_pattern;
use crate::group::history::Deed;
use crate::group::turn::{ensure_storable, millis, require};
use crate::group::{Caller, Text, Turn, keep};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::{Id, PartitionKey, TopicId};

type Request = ConsumerGroupHeartbeatRequest;

/// Member epochs that stand for something else.
pub const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that means to come back.
pub const AWAY: i32 = -2;

/// From this version on, a member makes up its own id.
const FIRST_WITH_OWN_ID: i16 = 1;

/// The least time between a member's heartbeats, and what each member of its group adds to that.
const LEAST_INTERVAL: Duration = Duration::from_millis(50);
const INTERVAL_PER_MEMBER: Duration = Duration::from_micros(100);

pub fn check_heartbeat(
    config: &NodeConfig,
    caller: &Caller,
    asked: &Request,
) -> Result<(), Failure> {
    let need = |holds, otherwise| require(holds, ErrorCode::InvalidRequest, otherwise);
    let is_blank = |text: &Text| text.trim().is_empty();
    let needs_id =
        caller.version >= FIRST_WITH_OWN_ID || !matches!(asked.member_epoch, JOINING | ..=AWAY);
    need(!(needs_id && is_blank(&asked.member_id)), "the member id is empty")?;
    need(!is_blank(&asked.group_id), "the group id is empty")?;
    need(
        !asked.instance_id.iter().chain(&asked.rack_id).any(is_blank),
        "the instance id or the rack is empty",
    )?;
    need(asked.member_epoch >= AWAY, "the member epoch is less than -2")?;
    need(
        asked.member_epoch != AWAY || asked.instance_id.is_some(),
        "only a static member may leave for a while",
    )?;
    if asked.member_epoch == JOINING {
        need(
            is_complete(asked),
            "a member joins with its rebalance timeout, subscription and partitions",
        )?;
        need(
            asked.topic_partitions.iter().all(Vec::is_empty),
            "a member joins with no partitions",
        )?;
    }
    let is_known = |name: &Text| config.assignors.iter().any(|assignor| assignor.name() == &**name);
    let reason = "group.consumer.assignors has no assignor of that name";
    require(asked.server_assignor.iter().all(is_known), ErrorCode::UnsupportedAssignor, reason)?;
    let names = asked.subscribed_topic_names.iter().flatten().map(|name| &name.0);
    let others =
        [&asked.instance_id, &asked.rack_id, &asked.subscribed_topic_regex].into_iter().flatten();
    ensure_storable(names.chain(others).chain([&asked.member_id]))?;
    let pattern = asked.subscribed_topic_regex.as_deref().filter(|pattern| !pattern.is_empty());
    pattern
        .map(compile_pattern)
        .transpose()
        .map(drop)
        .map_err(|it| Failure::new(ErrorCode::InvalidRegularExpression, it))
}

/// A member leaves out what has not changed, except when it joins or has missed an answer.
fn is_complete(asked: &Request) -> bool {
    asked.rebalance_timeout_ms != -1
        && (asked.subscribed_topic_names.is_some() || asked.subscribed_topic_regex.is_some())
        && asked.topic_partitions.is_some()
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        asked: &Request,
    ) -> Result<ConsumerGroupHeartbeatResponse, Failure> {
        let id = match &*asked.member_id {
            "" => Id(turn.random_id()).to_string().into(),
            id => keep(id),
        };
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        if asked.member_epoch < JOINING {
            return self
                .leave(turn, &id, asked)
                .map(|()| response.with_member_epoch(asked.member_epoch));
        }
        let (timers, uses) = (turn.timers(), partitions_in_use(asked));
        let earlier = self.recognise(&id, asked, uses.as_deref())?;
        let deed = match updated_profile(
            earlier.as_ref().map(|id| &self.members[id].profile),
            caller,
            asked,
        ) {
            None if earlier.as_ref() == Some(&id) => None,
            profile => {
                let unchanged = || self.members[earlier.as_ref().unwrap_or(&id)].profile.clone();
                self.admit(turn, &id, earlier.as_ref(), profile.unwrap_or_else(unchanged))?
            }
        };
        self.rebalance_if_due(turn, deed.map(|deed| deed.by(&id, None)));
        self.assign_if_due(turn, timers.assignment_interval);
        let has_changed = self.reconcile(turn, &id, uses.as_deref(), deed.is_some());

        let member = self.member_mut(&id);
        member.renew(turn, timers.session_timeout);
        member.await_answer_if(turn, member.holding.progress == Progress::Revoking);
        let member = &self.members[&id];
        let interval = self.heartbeat_interval(turn, member).min(timers.heartbeat_interval);
        Ok(response
            .with_member_epoch(member.holding.epoch)
            .with_heartbeat_interval_ms(interval.as_millis() as i32)
            .with_assignment((has_changed || is_complete(asked)).then(|| assignment_of(member))))
    }

    /// Whether the group that `changes` would make would let the sender join.
    pub fn check_first_join(
        changes: &[Change],
        turn: &Turn<'_>,
        caller: &Caller,
        asked: &Request,
    ) -> Result<(), Failure> {
        let mut group = Self::default();
        changes.iter().for_each(|change| group.replay(change.clone(), turn.time));
        let earlier = group.recognise(&asked.member_id, asked, None)?;
        let profile = updated_profile(None, caller, asked).unwrap_or_default();
        group.ensure_room(turn, &asked.member_id, earlier.as_ref(), &profile)
    }

    fn leave(&mut self, turn: &mut Turn<'_>, id: &Text, asked: &Request) -> Result<(), Failure> {
        let member = self.identify(id, asked.instance_id.as_ref())?;
        if asked.member_epoch == LEAVING {
            self.remove(turn, id);
            self.rebalance(turn, Deed::Left.by(id, None));
        } else {
            self.write(turn, Change::Holding(id.clone(), Some(member.holding.away())));
            self.member_mut(id).answer_by = None;
        }
        Ok(())
    }

    /// The member that the sender is, or takes the place of. `None` if it is new.
    fn recognise(
        &self,
        id: &Text,
        asked: &Request,
        uses: Option<&[PartitionKey]>,
    ) -> Result<Option<Text>, Failure> {
        let instance = asked.instance_id.as_ref();
        if asked.member_epoch != JOINING {
            let Member { holding, .. } = self.identify(id, instance)?;
            // If it has missed the answer that raised its epoch, it uses nothing that it should not.
            let has_missed_answer = asked.member_epoch == holding.previous_epoch
                && asked.member_epoch < holding.epoch
                && uses
                    .is_some_and(|uses| uses.iter().all(|key| holding.assigned.contains_key(key)));
            let reason = "the member's epoch is not the coordinator's; it must give up its partitions and join again";
            require(
                asked.member_epoch == holding.epoch || has_missed_answer,
                ErrorCode::FencedMemberEpoch,
                reason,
            )?;
        } else if let Some(holder) =
            instance.and_then(|it| self.instances.get(it)).filter(|holder| *holder != id)
        {
            let Member { holding, profile, .. } = &self.members[holder];
            let is_free = (holding.epoch == AWAY || profile.classic.is_some())
                && !self.members.contains_key(id);
            require(
                is_free,
                ErrorCode::UnreleasedInstanceId,
                "another member has this instance id, and has not left",
            )?;
            return Ok(Some(holder.clone()));
        }
        Ok(self.members.contains_key(id).then(|| id.clone()))
    }

    /// A member hears of a change only with its next heartbeat, and changes come in bursts. So it
    /// is asked back soon after one, sooner still if it waits for others, and ever later as the group rests.
    fn heartbeat_interval(&self, turn: &Turn<'_>, member: &Member) -> Duration {
        let is_waiting =
            member.holding.progress == Progress::Waiting || self.target_epoch < self.epoch;
        let least = LEAST_INTERVAL + INTERVAL_PER_MEMBER * self.members.len() as u32;
        least.max((turn.now - self.stirred_at) / if is_waiting { 8 } else { 2 })
    }
}

/// `None` if the heartbeat says nothing new.
fn updated_profile(before: Option<&Profile>, caller: &Caller, asked: &Request) -> Option<Profile> {
    let says_nothing = asked.rebalance_timeout_ms == -1
        && asked.subscribed_topic_names.is_none()
        && asked.subscribed_topic_regex.is_none()
        && asked.server_assignor.is_none();
    let is_same = |it: &Profile| {
        (&it.client_id, &it.host, &it.classic) == (&caller.client_id, &caller.host, &None)
            && asked.rack_id.as_ref().is_none_or(|_| asked.rack_id == it.rack)
    };
    if says_nothing && before.is_some_and(is_same) {
        return None;
    }
    let mut profile = before.cloned().unwrap_or_default();
    (profile.client_id, profile.host, profile.classic) =
        (caller.client_id.clone(), caller.host.clone(), None);
    profile.instance_id = asked.instance_id.as_deref().map(keep).or(profile.instance_id);
    profile.rack = asked.rack_id.as_deref().map(keep).or(profile.rack);
    profile.assignor = asked.server_assignor.as_deref().map(keep).or(profile.assignor);
    if asked.rebalance_timeout_ms != -1 {
        profile.rebalance_timeout = millis(asked.rebalance_timeout_ms);
    }
    if let Some(names) = &asked.subscribed_topic_names {
        profile.subscription.names = names.iter().map(|name| keep(name)).collect();
    }
    if let Some(pattern) = &asked.subscribed_topic_regex {
        profile.subscription.pattern = keep(pattern);
    }
    Some(profile)
}

fn partitions_in_use(asked: &Request) -> Option<Vec<PartitionKey>> {
    let keys = asked.topic_partitions.as_ref()?.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|&index| PartitionKey { topic: TopicId(Id(topic.topic_id)), index: index as u32 })
    });
    Some(keys.collect())
}

fn assignment_of(member: &Member) -> Assignment {
    let keys = member.holding.assigned_keys();
    let topics = keys.chunk_by(|a, b| a.topic == b.topic).map(|keys| {
        TopicPartitions::default()
            .with_topic_id(keys[0].topic.0.0)
            .with_partitions(keys.iter().map(|key| key.index as i32).collect())
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
