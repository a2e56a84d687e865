//! One group, whose members come, go and make mistakes, and which is described after every step.
//!
//! After some intended differences the two groups would no longer be alike, so sequences keep clear
//! of them. The wire stories cover these instead:
//!
//! - What Kafka leaves to chance: who succeeds a leader, a tied vote for a protocol, the uniform
//!   assignor, the place of a random id in a range, and when a valid pattern is resolved.
//! - A group's first commit, if all of it has too much metadata.
//! - Leaving with an unused id, or while a member waits for its assignment.
//! - OffsetDelete or an upgrade in the middle of a classic rebalance; an upgrade by a static
//!   member that takes the place of a classic one.
//! - A classic member that heartbeats while the targets are out of date, or that takes the place of
//!   the last KIP-848 member.
//! - A KIP-848 member that joins with no subscription, or a static one that joins again with its id.

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, StrBytes};

use crate::dice::Dice;
use crate::pair::{Outcome, Pair, Pending, Topic, embed, text};

const STEPS: usize = 80;
const SEATS: i32 = 3;
const LONG_MS: i32 = 600_000;
pub const INSTANCES: [&str; 2] = ["east", "west"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Protocol {
    #[default]
    Classic,
    Consumer,
}

pub struct Group<'a> {
    pub pair: &'a mut Pair,
    pub dice: Dice,
    pub id: GroupId,
    /// The last does not exist.
    pub topics: Vec<Topic>,
    protocols: &'a [Protocol],
    clients_started: usize,
    /// As it was last described, in either protocol.
    classic: describe_groups_response::DescribedGroup,
    consumer: consumer_group_describe_response::DescribedGroup,
    /// Its instance id, or else its member id.
    leader: Option<StrBytes>,
    is_anyone_syncing: bool,
}

/// What one client believes.
#[derive(Default)]
pub struct Member {
    pub client: String,
    protocol: Protocol,
    id: StrBytes,
    instance: Option<StrBytes>,
    epoch: i32,
    subscription: Vec<TopicName>,
    assigned: Vec<TopicPartitions>,
    owned: Vec<consumer_protocol_subscription::TopicPartition>,
    must_sync: bool,
    must_join: bool,
    joining: Option<Pending<JoinGroupRequest>>,
    syncing: Option<Pending<SyncGroupRequest>>,
}

/// Who a request says that it is from.
pub struct Claim {
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub epoch: i32,
}

pub fn sequence(pair: &mut Pair, protocols: &[Protocol]) -> Outcome {
    let topics = vec![pair.create("a", 3)?, pair.create("b", 2)?, pair.missing_topic()];
    let (dice, id) = (pair.dice.clone(), pair.name("group"));
    let mut group = Group {
        pair,
        dice,
        id,
        topics,
        protocols,
        clients_started: 0,
        classic: Default::default(),
        consumer: Default::default(),
        leader: None,
        is_anyone_syncing: false,
    };
    let mut members: Vec<_> = (0..SEATS).map(|_| group.start_client()).collect();
    for _ in 0..STEPS {
        group.is_anyone_syncing = members.iter().any(|member| member.syncing.is_some());
        group.step(&mut members[group.dice.roll(0..=SEATS - 1) as usize])?;
        group.pair.await_commit(&group.id);
        members.iter_mut().try_for_each(|member| group.take_answers(member))?;
        group.describe()?;
    }
    Ok(())
}

impl Group<'_> {
    fn step(&mut self, member: &mut Member) -> Outcome {
        match (self.dice.roll(0..=29), member.protocol) {
            (0, _) => self.list(),
            (1, _) => self.delete(),
            (2, _) if *self.classic.group_state != *"PreparingRebalance" => self.delete_offsets(),
            (2..=4, _) => self.fetch_offsets(member),
            (5..=7, _) => self.commit(member),
            (8, _) if !self.is_anyone_syncing && !member.has_unused_id() => self.leave(member),
            (9, _) => {
                *member = self.start_client();
                Ok(())
            }
            _ if member.joining.is_some() || member.syncing.is_some() => self.heartbeat(member),
            (13, _) if self.protocols == [Protocol::Consumer] => self.add_partitions(),
            (10..=12, Protocol::Consumer) => self.consumer_leave(member),
            (_, Protocol::Consumer) if self.would_upgrade_otherwise(member) => self.commit(member),
            (_, Protocol::Consumer) => self.consumer_heartbeat(member),
            (10..=11, _) => self.heartbeat(member),
            (12, _) => self.sync(member),
            (13..=15, _) => self.join(member),
            _ if member.must_sync => self.sync(member),
            _ if member.must_join => self.join(member),
            _ => self.heartbeat(member),
        }
    }

    fn start_client(&mut self) -> Member {
        self.clients_started += 1;
        let mut member = Member {
            client: format!("client{:02}", self.clients_started),
            protocol: self.dice.pick(self.protocols),
            instance: self.dice.one_in(2).then(|| text(self.dice.pick(&INSTANCES))),
            must_join: true,
            ..Member::default()
        };
        if member.protocol == Protocol::Consumer && !self.dice.one_in(6) {
            member.id = text(&member.client);
        }
        member
    }

    pub fn claim(&self, member: &Member, has_instance: bool) -> Claim {
        let Member { id, instance, epoch, .. } = member;
        let instance = self.dice.mostly(instance.clone(), &[None, Some(text(INSTANCES[0]))]);
        Claim {
            id: self.dice.mostly(id.clone(), &[text("stranger"), text("")]),
            instance: instance.filter(|_| has_instance),
            epoch: self.dice.mostly(*epoch, &[epoch - 1, epoch - 1, epoch + 1, -1]),
        }
    }

    pub fn has_members(&self) -> bool {
        !self.classic.members.is_empty() || !self.consumer.members.is_empty()
    }

    pub fn some_id(&self) -> GroupId {
        self.dice.mostly(self.id.clone(), &[self.pair.name("other"), text("")])
    }

    /// Whether it would upgrade a group in which it has a namesake, or a rebalancing one that has assignments.
    fn would_upgrade_otherwise(&self, member: &Member) -> bool {
        let is_rebalancing = self.classic.group_state.ends_with("Rebalance");
        self.classic.members.iter().any(|it| {
            let is_namesake = member.instance.is_some() && it.group_instance_id == member.instance;
            is_namesake || is_rebalancing && !it.member_assignment.is_empty()
        })
    }

    /// Whether its instance id is that of the only KIP-848 member.
    fn is_last_consumer(&self, member: &Member) -> bool {
        let mut consumers = self.consumer.members.iter().filter(|it| it.member_type == 1);
        member.instance.is_some()
            && consumers.all(|it| it.instance_id == member.instance)
            && !self.consumer.members.is_empty()
    }

    fn maybe_resubscribe(&self, member: &mut Member) -> bool {
        let is_ordered = member.instance.is_some() || member.id.starts_with("client");
        let changes = member.subscription.is_empty() || self.dice.one_in(5);
        if changes {
            let topics = self.dice.pick(&[0..1, 0..2, 0..2, 1..3]);
            let topics = &self.topics[if is_ordered { topics } else { 2..3 }];
            member.subscription = topics.iter().map(|topic| topic.name.clone()).collect();
        }
        changes
    }

    fn join(&mut self, member: &mut Member) -> Outcome {
        let (dice, version) = (&self.dice, self.dice.version::<JoinGroupRequest>());
        let version = if member.instance.is_some() { version.max(5) } else { version };
        if member.id.is_empty() && self.is_last_consumer(member) {
            return self.heartbeat(member);
        }
        self.maybe_resubscribe(member);
        if dice.one_in(2) {
            member.owned.clear();
        }
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(member.subscription.iter().map(|name| name.0.clone()).collect())
            .with_owned_partitions(member.owned.clone());
        let metadata = embed(&subscription, dice.mostly(3, &[1, 2]));
        let names = dice.mostly(&["range", "sticky"][..], &[&["range"], &["sticky"], &[]]);
        let protocols = names.iter().map(|name| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(metadata.clone())
        });
        let request = JoinGroupRequest::default()
            .with_group_id(dice.mostly(self.id.clone(), &[text("")]))
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
            .with_session_timeout_ms(dice.mostly(LONG_MS, &[-1, 5_999, 1_800_001]))
            .with_rebalance_timeout_ms(LONG_MS)
            .with_protocol_type(text(dice.mostly("consumer", &["connect", ""])))
            .with_protocols(protocols.collect());
        member.joining = Some(self.pair.start(&member.client, &request, version));
        Ok(())
    }

    /// Every member brings an assignment, of which only the leader's counts.
    fn sync(&mut self, member: &mut Member) -> Outcome {
        let (dice, version) = (&self.dice, self.dice.version::<SyncGroupRequest>());
        let parts = self.classic.members.iter().zip(0..3).map(|(member, index)| {
            let partitions = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(self.topics[0].name.clone())
                .with_partitions(vec![index]);
            let part =
                ConsumerProtocolAssignment::default().with_assigned_partitions(vec![partitions]);
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(embed(&part, 3))
        });
        let claim = self.claim(member, version >= 3);
        let request = SyncGroupRequest::default()
            .with_group_id(self.some_id())
            .with_member_id(claim.id)
            .with_group_instance_id(claim.instance)
            .with_generation_id(claim.epoch)
            .with_protocol_type(dice.mostly(Some("consumer"), &[None, Some("connect")]).map(text))
            .with_protocol_name(dice.mostly(Some("range"), &[None, Some("sticky")]).map(text))
            .with_assignments(parts.collect());
        member.syncing = Some(self.pair.start(&member.client, &request, version));
        Ok(())
    }

    fn take_answers(&mut self, member: &mut Member) -> Outcome {
        if let Some(joining) = &mut member.joining
            && let Some(answer) = self.pair.poll(joining)?
        {
            member.joining = None;
            if answer.error_code == 0 {
                (member.epoch, member.must_sync, member.must_join) =
                    (answer.generation_id, true, false);
            }
            if [0, MemberIdRequired.code()].contains(&answer.error_code) {
                member.id = answer.member_id;
            }
            self.heed(member, answer.error_code);
        }
        if let Some(syncing) = &mut member.syncing
            && let Some(answer) = self.pair.poll(syncing)?
        {
            (member.syncing, member.must_sync) = (None, false);
            member.owned = owned_in(answer.assignment).unwrap_or_default();
            self.heed(member, answer.error_code);
        }
        Ok(())
    }

    fn heed(&mut self, member: &mut Member, code: i16) {
        match ResponseError::try_from_code(code) {
            Some(RebalanceInProgress | IllegalGeneration) => member.must_join = true,
            Some(FencedMemberEpoch) if member.instance.is_some() => *member = self.start_client(),
            Some(FencedMemberEpoch) => (member.epoch, member.assigned) = (0, Vec::new()),
            Some(UnknownMemberId | FencedInstanceId | UnreleasedInstanceId | GroupIdNotFound)
                if self.dice.one_in(2) =>
            {
                *member = self.start_client();
            }
            _ => {}
        }
    }

    fn heartbeat(&mut self, member: &mut Member) -> Outcome {
        if *self.consumer.group_state == *"Assigning" {
            return Ok(());
        }
        let version = self.dice.version::<HeartbeatRequest>();
        let claim = self.claim(member, version >= 3);
        let request = HeartbeatRequest::default()
            .with_group_id(self.some_id())
            .with_member_id(claim.id)
            .with_group_instance_id(claim.instance)
            .with_generation_id(claim.epoch);
        let code = self.pair.ask_as(&member.client, &request, version)?.error_code;
        if member.joining.is_none() && member.syncing.is_none() {
            self.heed(member, code);
        }
        Ok(())
    }

    fn leave(&mut self, member: &Member) -> Outcome {
        let version = self.dice.version::<LeaveGroupRequest>();
        let Claim { id, instance, .. } = self.claim(member, version >= 3);
        let names_leader = [&Some(id.clone()), &instance, &member.instance].contains(&&self.leader);
        if names_leader && self.classic.members.len() > 2 {
            return self.remove_all_but_one();
        }
        let request = LeaveGroupRequest::default().with_group_id(self.some_id());
        let leaver = MemberIdentity::default()
            .with_member_id(self.dice.pick(&[id.clone(), id.clone(), text("")]))
            .with_group_instance_id(instance);
        let request = match version {
            ..3 => request.with_member_id(id),
            _ => request.with_members(vec![leaver; self.dice.mostly(1, &[0, 2])]),
        };
        self.pair.ask(&request, version).map(drop)
    }

    fn remove_all_but_one(&mut self) -> Outcome {
        let leavers = self.classic.members[1..]
            .iter()
            .map(|it| MemberIdentity::default().with_member_id(it.member_id.clone()));
        let request = LeaveGroupRequest::default().with_group_id(self.id.clone());
        self.pair.ask(&request.with_members(leavers.collect()), 5).map(drop)
    }

    fn consumer_heartbeat(&mut self, member: &mut Member) -> Outcome {
        let dice = &self.dice;
        let version = if member.id.is_empty() { 0 } else { dice.pick(&[0, 1, 1]) };
        let (is_new, is_full) =
            (self.maybe_resubscribe(member), member.epoch == 0 || dice.one_in(5));
        let says = |usually: bool| dice.mostly(usually, &[usually, !usually]);
        let names = says(is_full || is_new).then(|| member.subscription.clone());
        let pattern =
            dice.mostly(None, &[Some(""), Some("(")]).filter(|_| version >= 1 && names.is_some());
        let (epoch, is_static) = (member.epoch, member.instance.is_some());
        let least = i32::from(is_static).min(epoch);
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(dice.mostly(self.id.clone(), &[text(""), text(" ")]))
            .with_member_id(member.id.clone())
            .with_member_epoch(dice.mostly(epoch, &[least, (epoch - 1).max(least), epoch + 1, -3]))
            .with_instance_id(member.instance.clone().filter(|_| is_full || dice.one_in(2)))
            .with_rack_id(dice.mostly(None, &[Some("rack"), Some("")]).map(text))
            .with_rebalance_timeout_ms(if says(is_full) { LONG_MS } else { -1 })
            .with_subscribed_topic_names(names)
            .with_subscribed_topic_regex(pattern.map(text))
            .with_server_assignor(dice.mostly(None, &[Some("range"), Some("other")]).map(text))
            .with_topic_partitions(
                says(is_full || dice.one_in(2)).then(|| member.assigned.clone()),
            );
        let answer = self.pair.ask_as(&member.client, &request, version)?;
        if answer.error_code != 0 {
            self.heed(member, answer.error_code);
        } else if epoch == 0 || !self.dice.one_in(10) {
            member.accept(answer);
        }
        Ok(())
    }

    fn consumer_leave(&mut self, member: &mut Member) -> Outcome {
        let Claim { id, instance, .. } = self.claim(member, true);
        let usual_epoch = if instance.is_some() { self.dice.pick(&[-2, -2, -1]) } else { -1 };
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.some_id())
            .with_member_id(id)
            .with_member_epoch(self.dice.mostly(usual_epoch, &[-2]))
            .with_instance_id(instance);
        let answer = self.pair.ask_as(&member.client, &request, self.dice.pick(&[0, 1]))?;
        if answer.error_code != 0 {
            return Ok(());
        }
        if self.dice.one_in(4) {
            (member.epoch, member.assigned) = (0, Vec::new());
        } else {
            *member = Member { instance: member.instance.take(), ..self.start_client() };
        }
        Ok(())
    }

    fn describe(&mut self) -> Outcome {
        let mut ids = vec![self.id.clone()];
        ids.extend(Some(self.some_id()).filter(|id| *id != self.id));
        let request = ConsumerGroupDescribeRequest::default()
            .with_group_ids(ids.clone())
            .with_include_authorized_operations(self.dice.one_in(4));
        self.pair.ask(&request, self.dice.version::<ConsumerGroupDescribeRequest>())?;

        let version = self.dice.version::<DescribeGroupsRequest>();
        let request = DescribeGroupsRequest::default()
            .with_groups(ids)
            .with_include_authorized_operations(version >= 3 && self.dice.one_in(4));
        self.pair.ask(&request, version)?;
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.consumer = self.pair.ask(&request, 1)?.groups.remove(0);
        self.follow_leader()
    }

    /// Only a member that has been alone is sure to lead on both brokers.
    fn follow_leader(&mut self) -> Outcome {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]);
        self.classic = self.pair.ask(&request, 5)?.groups.remove(0);
        self.classic.members.sort_by_key(|it| it.client_id.clone());
        let names = self.classic.members.iter();
        let names: Vec<_> =
            names.map(|it| it.group_instance_id.as_ref().unwrap_or(&it.member_id)).collect();
        if names.len() <= 1 {
            self.leader = names.first().copied().cloned();
        } else if !self.leader.as_ref().is_some_and(|leader| names.contains(&leader)) {
            return self.remove_all_but_one().and_then(|()| self.follow_leader());
        }
        Ok(())
    }

    fn add_partitions(&mut self) -> Outcome {
        let topic = create_partitions_request::CreatePartitionsTopic::default()
            .with_name(self.topics[1].name.clone())
            .with_count(self.dice.roll(3..=6))
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        self.pair.change(&request.with_timeout_ms(10_000), 3).map(drop)
    }

    fn list(&mut self) -> Outcome {
        let version = self.dice.version::<ListGroupsRequest>();
        let states = ["Stable", "empty", " PreparingRebalance ", "RECONCILING", "Assigning", "?"];
        let filter = |words: &[&str], first_version| {
            let is_used = version >= first_version && self.dice.one_in(2);
            self.dice.some(words.iter().filter(|_| is_used).map(|word| text(word)))
        };
        let request = ListGroupsRequest::default()
            .with_states_filter(filter(&states, 4))
            .with_types_filter(filter(&["classic", "Consumer", "share", "?"], 5));
        self.pair.ask(&request, version).map(drop)
    }

    fn delete(&mut self) -> Outcome {
        let ids =
            vec![self.id.clone(), self.dice.pick(&[self.pair.name("other"), self.id.clone()])];
        let request = DeleteGroupsRequest::default().with_groups_names(ids);
        self.pair.ask(&request, self.dice.version::<DeleteGroupsRequest>()).map(drop)
    }
}

impl Member {
    fn has_unused_id(&self) -> bool {
        self.protocol == Protocol::Classic && self.epoch == 0 && !self.id.is_empty()
    }
    fn accept(&mut self, answer: ConsumerGroupHeartbeatResponse) {
        (self.id, self.epoch) = (answer.member_id.unwrap_or_default(), answer.member_epoch);
        if let Some(assignment) = answer.assignment {
            let topics = assignment.topic_partitions.into_iter().map(|it| {
                TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
            });
            self.assigned = topics.collect();
        }
    }
}

fn owned_in(mut bytes: Bytes) -> Option<Vec<consumer_protocol_subscription::TopicPartition>> {
    let version = bytes.try_get_i16().ok()?;
    let assignment = ConsumerProtocolAssignment::decode(&mut bytes, version).ok()?;
    let topics = assignment.assigned_partitions.into_iter().map(|it| {
        consumer_protocol_subscription::TopicPartition::default()
            .with_topic(it.topic)
            .with_partitions(it.partitions)
    });
    Some(topics.collect())
}
