//! A member's side of the classic protocol.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::MemberIdRequired;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::member::{Member, REBALANCE_TIMEOUT, Speaks, TIMEOUT};
use super::{PARTITIONS, SESSION};
use crate::wire::client::*;

impl Member {
    pub async fn rejoin(&mut self) -> Option<()> {
        if self.speaks == Speaks::Eager {
            self.keep_only(&BTreeSet::new());
        }
        let joined = self.call(&self.join_request(), 9, REBALANCE_TIMEOUT + TIMEOUT).await?;
        if error(joined.error_code) == Some(MemberIdRequired) {
            self.id = joined.member_id;
            return Box::pin(self.rejoin()).await;
        }
        self.heed(joined.error_code)?;
        self.id = joined.member_id;
        let request = SyncGroupRequest::default()
            .with_group_id(self.ledger.id.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(joined.protocol_type)
            .with_protocol_name(joined.protocol_name)
            .with_assignments(if joined.skip_assignment {
                Vec::new()
            } else {
                self.assign(&joined.members)
            });
        let synced = self.call(&request, 5, REBALANCE_TIMEOUT + TIMEOUT).await?;
        self.heed(synced.error_code)?;
        let topics = decode::<ConsumerProtocolAssignment>(synced.assignment).assigned_partitions;
        let partitions: BTreeSet<_> =
            topics.into_iter().flat_map(|topic| topic.partitions).collect();
        self.must_join = self.owned.keys().any(|partition| !partitions.contains(partition));
        self.take(joined.generation_id, partitions);
        Some(())
    }

    pub async fn classic_heartbeat(&mut self) -> Option<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.ledger.id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id());
        let response = self.call(&request, 4, TIMEOUT).await?;
        self.heed(response.error_code)
    }

    /// A static member does not say that it leaves.
    pub async fn classic_leave(&mut self) {
        if self.instance_id().is_none() {
            let request = LeaveGroupRequest::default().with_group_id(self.ledger.id.clone());
            self.call(&request.with_member_id(self.id.clone()), 2, TIMEOUT).await;
        }
    }

    fn join_request(&self) -> JoinGroupRequest {
        let name = &self.ledger.topic.name;
        let owned = consumer_protocol_subscription::TopicPartition::default()
            .with_topic(name.clone())
            .with_partitions(self.owned.keys().copied().collect());
        let subscription =
            ConsumerProtocolSubscription::default().with_topics(vec![name.0.clone()]);
        let metadata = encode(&subscription.with_owned_partitions(vec![owned]));
        JoinGroupRequest::default()
            .with_group_id(self.ledger.id.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id())
            .with_session_timeout_ms(SESSION.as_millis() as i32)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT.as_millis() as i32)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default()
                    .with_name(text("turns"))
                    .with_metadata(metadata),
            ])
    }

    /// In turns, from a member that depends on the leader. A partition waits for its last owner to give it up.
    fn assign(&self, members: &[JoinGroupResponseMember]) -> Vec<SyncGroupRequestAssignment> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for (place, member) in members.iter().enumerate() {
            let topics =
                decode::<ConsumerProtocolSubscription>(member.metadata.clone()).owned_partitions;
            topics
                .iter()
                .flat_map(|it| &it.partitions)
                .for_each(|&it| claims.entry(it).or_default().push(place));
        }
        let first = members.iter().position(|member| member.member_id == self.id).unwrap_or(0);
        let assignment = |(place, member): (usize, &JoinGroupResponseMember)| {
            let is_due = |&partition: &i32| (first + partition as usize) % members.len() == place;
            let is_free = |partition: &i32| {
                claims.get(partition).is_none_or(|owners| owners.contains(&place))
            };
            let topic = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(self.ledger.topic.name.clone())
                .with_partitions((0..PARTITIONS).filter(is_due).filter(is_free).collect());
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(encode(
                    &ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]),
                ))
        };
        members.iter().enumerate().map(assignment).collect()
    }
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(1);
    message.encode(&mut bytes, 1).unwrap();
    bytes.freeze()
}

fn decode<M: Decodable>(mut bytes: Bytes) -> M {
    let version = bytes.get_i16();
    M::decode(&mut bytes, version).unwrap()
}
