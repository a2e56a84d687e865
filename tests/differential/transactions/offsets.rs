//! The steps that concern the group's offsets.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::txn_offset_commit_request::*;
use kafka_protocol::messages::*;

use super::{Claim, LONG_MS, Scene};
use crate::pair::{Outcome, text};

impl Scene<'_> {
    /// The group gets a member of either protocol, or none.
    pub(super) fn join_group(&mut self) -> Outcome {
        match self.dice.roll(0..=2) {
            0 => self.join_classic_group(),
            1 => self.join_consumer_group(),
            _ => Ok(()),
        }
    }

    /// It may be left waiting for its assignment.
    fn join_classic_group(&mut self) -> Outcome {
        let request = JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(LONG_MS)
            .with_rebalance_timeout_ms(LONG_MS)
            .with_protocol_type(text("other"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("any"))]);
        let joined = self.pair.ask(&request, 3)?;
        self.member = (joined.member_id.clone(), joined.generation_id);
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(joined.member_id)
            .with_generation_id(joined.generation_id);
        if self.dice.one_in(3) { Ok(()) } else { self.pair.ask(&request, 2).map(drop) }
    }

    fn join_consumer_group(&mut self) -> Outcome {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(text("member"))
            .with_rebalance_timeout_ms(LONG_MS)
            .with_subscribed_topic_names(Some(vec![self.topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()));
        self.member = (text("member"), self.pair.ask(&request, 1)?.member_epoch);
        Ok(())
    }

    pub(super) fn add_offsets(&mut self, claim: Claim) -> Outcome {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(claim.id)
            .with_producer_epoch(claim.epoch)
            .with_group_id(self.dice.mostly(self.group.clone(), &[text("")]));
        let version = self.dice.version::<AddOffsetsToTxnRequest>();
        self.pair
            .ask_for(claim.producer, version, |id| request.clone().with_producer_id(id))
            .map(drop)
    }

    pub(super) fn commit_offsets(&mut self, claim: Claim) -> Outcome {
        let (dice, version) = (&self.dice, self.version::<TxnOffsetCommitRequest>(&claim, 5));
        let partition = |index| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(dice.roll(-1..=100).into())
                .with_committed_leader_epoch(dice.roll(-1..=3))
                .with_committed_metadata(dice.pick(&[None, Some(text("m"))]))
        };
        let (topic, indexes) = self.some_partitions();
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic.name)
            .with_topic_id(topic.id)
            .with_partitions(indexes.into_iter().map(partition).collect());
        let mut request = TxnOffsetCommitRequest::default()
            .with_transactional_id(claim.id)
            .with_producer_epoch(claim.epoch)
            .with_group_id(self.group.clone())
            .with_topics(vec![topic]);
        if version >= 3 && !dice.one_in(4) {
            let (id, generation) = self.member.clone();
            request = request
                .with_member_id(dice.pick(&[id.clone(), id.clone(), id, text("unknown"), text("")]))
                .with_generation_id_or_member_epoch(dice.pick(&[
                    generation,
                    generation,
                    generation,
                    generation + 1,
                    generation - 1,
                    -1,
                ]))
                .with_group_instance_id(dice.mostly(None, &[Some(text("unknown"))]));
        }
        self.pair
            .ask_for(claim.producer, version, |id| request.clone().with_producer_id(id))
            .map(drop)
    }

    /// It competes with the offsets that are pending.
    pub(super) fn commit_plainly(&mut self) -> Outcome {
        let partition = OffsetCommitRequestPartition::default()
            .with_committed_offset(self.dice.roll(0..=100).into());
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member.0.clone())
            .with_generation_id_or_member_epoch(self.member.1)
            .with_topics(vec![topic]);
        self.pair.ask(&request, 9).map(drop)
    }

    pub(super) fn fetch_offsets(&mut self) -> Outcome {
        let (dice, (topic, indexes)) = (&self.dice, self.some_partitions());
        let (version, names_topics) = (dice.roll(6..=10) as i16, dice.one_in(2));
        let request =
            OffsetFetchRequest::default().with_require_stable(version >= 7 && !dice.one_in(3));
        let request = if version < 8 {
            let topic = OffsetFetchRequestTopic::default()
                .with_name(topic.name)
                .with_partition_indexes(indexes);
            request.with_group_id(self.group.clone()).with_topics(names_topics.then(|| vec![topic]))
        } else {
            let topic = OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_topic_id(topic.id)
                .with_partition_indexes(indexes);
            let group = OffsetFetchRequestGroup::default()
                .with_group_id(self.group.clone())
                .with_topics(names_topics.then(|| vec![topic]));
            request.with_groups(vec![group])
        };
        self.pair.ask(&request, version).map(drop)
    }
}
