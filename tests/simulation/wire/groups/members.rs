//! A member of each protocol. Each has a connection of its own, and takes one step when told to.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use ringwater::runtime::{now, sleep};
use uuid::Uuid;

use super::{Group, MOMENT, SECOND};
use crate::wire::client::*;

pub const SESSION: Duration = Duration::from_secs(10);
pub const REBALANCE: Duration = Duration::from_secs(20);

/// It consumes one topic.
pub struct Classic {
    pub client: Client,
    /// What it joins with.
    pub request: JoinGroupRequest,
    pub generation: i32,
    topic: TopicName,
}

impl Classic {
    pub async fn new(group: &Group, topic: &Topic) -> Self {
        let request = JoinGroupRequest::default()
            .with_group_id(group.id.clone())
            .with_session_timeout_ms(SESSION.as_millis() as i32)
            .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
            .with_protocol_type(text("consumer"));
        let client = Client::connect(group.admin.address).await;
        let mut member = Self { client, request, generation: -1, topic: topic.name.clone() };
        member.keep(&[]);
        member
    }

    pub fn with_instance(mut self, instance: &str) -> Self {
        self.request.group_instance_id = Some(text(instance));
        self
    }

    pub fn with_protocols(mut self, kind: &str, names: &[&str]) -> Self {
        let protocols = names.iter().map(|name| protocol(name, format!("for {name}").into()));
        (self.request.protocol_type, self.request.protocols) = (text(kind), protocols.collect());
        self
    }

    pub fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    /// Has it say, as a cooperative member does, that it goes on using these while it joins.
    pub fn keep(&mut self, partitions: &[i32]) {
        let owned = consumer_protocol_subscription::TopicPartition::default()
            .with_topic(self.topic.clone())
            .with_partitions(partitions.into());
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![self.topic.0.clone()])
            .with_owned_partitions(vec![owned]);
        self.request.protocols = vec![protocol("range", embed(&subscription))];
    }

    pub async fn take_id(&mut self) {
        let answer = self.client.call(&self.request, 9).await;
        assert_eq!(error(answer.error_code), Some(MemberIdRequired));
        self.request.member_id = answer.member_id;
    }

    pub async fn begin_join(&mut self) {
        if self.id().is_empty() && self.request.group_instance_id.is_none() {
            self.take_id().await;
        }
        self.client.send(frame(&self.request, 9, 0)).await;
    }

    pub async fn end_join(&mut self) -> JoinGroupResponse {
        let (_, answer) = self.client.receive::<JoinGroupRequest>(9).await.unwrap();
        if answer.error_code == 0 {
            (self.request.member_id, self.generation) =
                (answer.member_id.clone(), answer.generation_id);
        }
        answer
    }

    pub async fn join(&mut self) -> JoinGroupResponse {
        self.begin_join().await;
        self.end_join().await
    }

    pub async fn begin_sync(&mut self, parts: &[(StrBytes, &[i32])]) {
        let parts = parts.iter().map(|(id, partitions)| {
            let topic = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(self.topic.clone())
                .with_partitions(partitions.to_vec());
            let part = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(embed(&part))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(parts.collect());
        self.client.send(frame(&request, 4, 0)).await;
    }

    /// Its partitions, ascending.
    pub async fn end_sync(&mut self) -> Result<Vec<i32>, ResponseError> {
        let (_, answer) = self.client.receive::<SyncGroupRequest>(4).await.unwrap();
        error(answer.error_code).map_or(Ok(()), Err)?;
        let mut bytes = answer.assignment;
        let Ok(version) = bytes.try_get_i16() else { return Ok(Vec::new()) };
        let topics =
            ConsumerProtocolAssignment::decode(&mut bytes, version).unwrap().assigned_partitions;
        let partitions: BTreeSet<_> = topics.into_iter().flat_map(|it| it.partitions).collect();
        Ok(partitions.into_iter().collect())
    }

    pub async fn sync(&mut self, parts: &[(StrBytes, &[i32])]) -> Result<Vec<i32>, ResponseError> {
        self.begin_sync(parts).await;
        self.end_sync().await
    }

    /// Joins an empty group, and takes partitions 0 and 1.
    pub async fn lead_alone(&mut self) {
        assert_eq!(self.join().await.leader, self.id());
        assert_eq!(self.sync(&[(self.id(), &[0, 1])]).await, Ok(vec![0, 1]));
    }

    /// As the only member so far: both join, and neither has synced yet.
    pub async fn join_with(&mut self, newcomer: &mut Self) -> JoinGroupResponse {
        newcomer.begin_join().await;
        self.await_rebalance().await;
        let answer = self.join().await;
        assert_eq!(newcomer.end_join().await.leader, self.id());
        answer
    }

    /// Forms a stable group, in which it has partition 0 and the follower has 1.
    pub async fn lead(&mut self, follower: &mut Self) {
        self.lead_alone().await;
        self.join_with(follower).await;
        assert_eq!(self.sync(&[(self.id(), &[0]), (follower.id(), &[1])]).await, Ok(vec![0]));
        assert_eq!(follower.sync(&[]).await, Ok(vec![1]));
    }

    pub async fn heartbeat(&mut self) -> Option<ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation);
        error(self.client.call(&request, 4).await.error_code)
    }

    /// Heartbeats until the answer is not `usual`. Returns that answer, and how long it has taken.
    pub async fn heartbeat_while(
        &mut self,
        usual: Option<ResponseError>,
    ) -> (Option<ResponseError>, Duration) {
        let started = now();
        loop {
            let (answer, time) = (self.heartbeat().await, now() - started);
            if answer != usual || time > 100 * SECOND {
                return (answer, time);
            }
            sleep(MOMENT).await;
        }
    }

    pub async fn await_rebalance(&mut self) -> Duration {
        let (answer, time) = self.heartbeat_while(None).await;
        assert_eq!(answer, Some(RebalanceInProgress));
        time
    }

    pub async fn leave(&mut self) {
        let request = LeaveGroupRequest::default().with_group_id(self.request.group_id.clone());
        assert_eq!(self.client.call(&request.with_member_id(self.id()), 2).await.error_code, 0);
    }
}

fn protocol(name: &str, metadata: Bytes) -> JoinGroupRequestProtocol {
    JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(metadata)
}

fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 3];
    message.encode(&mut bytes, 3).unwrap();
    bytes.into()
}

/// A member of KIP-848's protocol. It gives a partition up as soon as it is told to.
pub struct Consumer {
    client: Client,
    /// Its next heartbeat, but for the partitions.
    pub request: ConsumerGroupHeartbeatRequest,
    pub owned: BTreeSet<(Uuid, i32)>,
    /// Until its next heartbeat, as it was last told.
    pub interval: Duration,
}

impl Consumer {
    pub async fn new(group: &Group, id: &str, topics: &[&Topic]) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.id.clone())
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
            .with_subscribed_topic_names(Some(topics.iter().map(|it| it.name.clone()).collect()));
        let client = Client::connect(group.admin.address).await;
        Self { client, request, owned: BTreeSet::new(), interval: Duration::ZERO }
    }

    pub fn with_instance(mut self, instance: &str) -> Self {
        self.request.instance_id = Some(text(instance));
        self
    }

    pub fn with_assignor(mut self, name: &str) -> Self {
        self.request.server_assignor = Some(text(name));
        self
    }

    pub fn with_pattern(mut self, pattern: &str) -> Self {
        self.request.subscribed_topic_regex = Some(text(pattern));
        self
    }

    pub fn partitions_of(&self, topic: &Topic) -> Vec<i32> {
        self.owned.iter().filter(|(id, _)| *id == topic.id).map(|&(_, index)| index).collect()
    }

    /// Sends a heartbeat, and takes no notice of the answer.
    pub async fn ask(&mut self) -> ConsumerGroupHeartbeatResponse {
        let owned = self.owned.iter().map(|&(topic, index)| {
            TopicPartitions::default().with_topic_id(topic).with_partitions(vec![index])
        });
        let request = self.request.clone().with_topic_partitions(Some(owned.collect()));
        self.client.call(&request, 1).await
    }

    pub async fn heartbeat(&mut self) -> Option<ResponseError> {
        let answer = self.ask().await;
        if let Some(assignment) = answer.assignment {
            let topics = assignment.topic_partitions.iter();
            self.owned = topics
                .flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)))
                .collect();
            self.request.member_epoch = answer.member_epoch;
            self.interval = Duration::from_millis(answer.heartbeat_interval_ms as u64);
        }
        error(answer.error_code)
    }

    /// Heartbeats until it has that many partitions. Returns how long that has taken.
    pub async fn await_partitions(&mut self, count: usize) -> Duration {
        let started = now();
        loop {
            assert_eq!(self.heartbeat().await, None);
            if self.owned.len() == count {
                return now() - started;
            }
            assert!(now() - started < 100 * SECOND, "it has {:?}", self.owned);
            sleep(MOMENT).await;
        }
    }

    /// With -1 for good, or with -2 for a while.
    pub async fn leave(&mut self, epoch: i32) {
        self.request.member_epoch = epoch;
        let answer = self.ask().await;
        assert_eq!((answer.error_code, answer.member_epoch), (0, epoch));
    }
}

impl Group {
    /// Has them heartbeat until the group is stable, during which no partition may have two owners.
    pub async fn settle<const N: usize>(&mut self, members: [&mut Consumer; N]) {
        for _ in 0..500 {
            for place in 0..N {
                assert_eq!(members[place].heartbeat().await, None);
                let owned: Vec<_> = members.iter().flat_map(|it| &it.owned).collect();
                assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "{owned:?}");
            }
            if self.state().await == "Stable" {
                return;
            }
            sleep(MOMENT).await;
        }
        panic!("it does not settle: {:?}", self.describe().await);
    }
}
