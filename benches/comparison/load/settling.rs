//! Members that start together, and heartbeat when Kafka's Java client would.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError::{MemberIdRequired, RebalanceInProgress};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use ringwater::client::{Client, Connection, Topic};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{TIMEOUT, check, fresh_group};

/// The Java client's defaults.
const CLASSIC_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
const SESSION_TIMEOUT_MS: i32 = 45_000;
const REBALANCE_TIMEOUT_MS: i32 = 300_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Protocol {
    Classic,
    Consumer,
}

struct Group<'a> {
    id: GroupId,
    topic: &'a Topic,
    /// Each member's id and partitions.
    seats: RefCell<Vec<(StrBytes, Vec<i32>)>>,
    settled: Notify,
}

/// The members share the partitions without a remainder.
pub async fn time(
    client: &Client,
    topic: &Topic,
    protocol: Protocol,
    members: usize,
) -> Result<Duration> {
    let (mut admin, mut brokers) = (client.connect_to_any().await?, Vec::new());
    let seats = vec![Default::default(); members].into();
    let group = &Group { id: fresh_group(&mut admin).await?, topic, seats, settled: Notify::new() };
    for _ in 0..members {
        brokers.push(client.connect_to_any().await?);
    }

    let live = async |(seat, broker)| match protocol {
        Protocol::Classic => group.be_classic(seat, broker).await,
        Protocol::Consumer => group.be_consumer(seat, broker).await,
    };
    let mut members: FuturesUnordered<_> = brokers.into_iter().enumerate().map(&live).collect();
    let started = Instant::now();
    tokio::select! {
        Some(Err(error)) = members.next() => return Err(error),
        settled = timeout(TIMEOUT, group.settled.notified()) => settled?,
    }
    let time = started.elapsed();

    let dealt: BTreeSet<_> = group.seats.borrow().iter().flat_map(|seat| seat.1.clone()).collect();
    ensure!(dealt.len() == topic.partition_count(), "a partition has two owners");
    let leavers =
        group.seats.take().into_iter().map(|(id, _)| MemberIdentity::default().with_member_id(id));
    let request = LeaveGroupRequest::default()
        .with_group_id(group.id.clone())
        .with_members(leavers.collect());
    check(admin.call(&request).await?.error_code).map(|()| time)
}

impl Group<'_> {
    fn note(&self, seat: usize, id: &StrBytes, partitions: Vec<i32>) {
        let mut seats = self.seats.borrow_mut();
        seats[seat] = (id.clone(), partitions);
        let share = self.topic.partition_count() / seats.len();
        if seats.iter().all(|(_, partitions)| partitions.len() == share) {
            self.settled.notify_one();
        }
    }

    /// It acknowledges a new assignment at once, and otherwise waits as long as it is told to.
    async fn be_consumer(&self, seat: usize, mut broker: Connection) -> Result<Infallible> {
        let id = StrBytes::from(format!("{:x}", fastrand::u128(..)));
        let bare = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(id.clone());
        let mut request = bare
            .clone()
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![self.topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()));
        loop {
            let response = broker.call(&request).await?;
            check(response.error_code)?;
            request = bare.clone().with_member_epoch(response.member_epoch);
            let Some(assignment) = response.assignment else {
                sleep(Duration::from_millis(response.heartbeat_interval_ms as u64)).await;
                continue;
            };
            let partitions: Vec<_> =
                assignment.topic_partitions.into_iter().flat_map(|it| it.partitions).collect();
            self.note(seat, &id, partitions.clone());
            let owned =
                TopicPartitions::default().with_topic_id(self.topic.id).with_partitions(partitions);
            request.topic_partitions = Some(vec![owned]);
        }
    }

    /// An eager member.
    async fn be_classic(&self, seat: usize, mut broker: Connection) -> Result<Infallible> {
        let subscription =
            ConsumerProtocolSubscription::default().with_topics(vec![self.topic.name.0.clone()]);
        let protocol = JoinGroupRequestProtocol::default()
            .with_name("range".into())
            .with_metadata(encode(&subscription)?);
        let mut join = JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        loop {
            let joined = broker.call(&join).await?;
            join.member_id = joined.member_id.clone();
            if joined.error_code != MemberIdRequired.code() {
                check(joined.error_code)?;
                self.live_one_generation(seat, &mut broker, joined).await?;
                self.note(seat, &join.member_id, Vec::new());
            }
        }
    }

    async fn live_one_generation(
        &self,
        seat: usize,
        broker: &mut Connection,
        joined: JoinGroupResponse,
    ) -> Result<()> {
        let sync = SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id.clone())
            .with_assignments(self.assign(&joined)?)
            .with_protocol_type(joined.protocol_type)
            .with_protocol_name(joined.protocol_name);
        let SyncGroupResponse { mut error_code, mut assignment, .. } = broker.call(&sync).await?;
        if error_code == 0 {
            let version = assignment.try_get_i16()?;
            let topics =
                ConsumerProtocolAssignment::decode(&mut assignment, version)?.assigned_partitions;
            self.note(
                seat,
                &joined.member_id,
                topics.into_iter().flat_map(|it| it.partitions).collect(),
            );
        }
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id);
        while error_code != RebalanceInProgress.code() {
            check(error_code)?;
            sleep(CLASSIC_HEARTBEAT_INTERVAL).await;
            error_code = broker.call(&heartbeat).await?.error_code;
        }
        Ok(())
    }

    /// Only the leader is told of any members.
    fn assign(&self, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>> {
        let assignments = (0..).zip(&joined.members).map(|(first, member)| {
            let partitions =
                (first..self.topic.partition_count() as i32).step_by(joined.members.len());
            let topic = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(self.topic.name.clone())
                .with_partitions(partitions.collect());
            let assignment = encode(
                &ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]),
            )?;
            Ok(SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(assignment))
        });
        assignments.collect()
    }
}

fn encode(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).map(|()| bytes.freeze())
}
