//! The steps of a group's sequence that concern its offsets.

use kafka_protocol::messages::GroupId;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;

use crate::groups::{Claim, Group, Member};
use crate::pair::{Outcome, Topic, text};

impl Group<'_> {
    pub fn commit(&mut self, member: &Member) -> Outcome {
        let (dice, version) = (&self.dice, self.dice.version::<OffsetCommitRequest>());
        let outsider = Claim { id: text(""), instance: None, epoch: -1 };
        let claim = if dice.one_in(4) { outsider } else { self.claim(member, version >= 7) };
        let id = self.own_id();
        let longest = if id == self.id && self.has_members() { 4097 } else { 4096 };
        let partition = |index| {
            let length = dice.mostly(Some(2), &[None, Some(0), Some(longest)]);
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(dice.roll(-2..=100).into())
                .with_committed_leader_epoch(dice.roll(-2..=3))
                .with_committed_metadata(length.map(|length| text(&"m".repeat(length))))
        };
        let topics = self.some_partitions().into_iter().map(|(topic, indexes)| {
            OffsetCommitRequestTopic::default()
                .with_name(topic.name)
                .with_topic_id(topic.id)
                .with_partitions(indexes.into_iter().map(partition).collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(id.clone())
            .with_member_id(claim.id)
            .with_group_instance_id(claim.instance)
            .with_generation_id_or_member_epoch(claim.epoch)
            .with_retention_time_ms(dice.pick(&[-1, 3_600_000]))
            .with_topics(topics.collect());
        self.pair.ask_as(&member.client, &request, version).map(drop)
    }

    pub fn fetch_offsets(&mut self, member: &Member) -> Outcome {
        let version = self.dice.version::<OffsetFetchRequest>();
        let topics = (version < 2 || self.dice.one_in(2)).then(|| self.some_partitions());
        let request =
            OffsetFetchRequest::default().with_require_stable(version >= 7 && self.dice.one_in(2));
        if version < 8 {
            let topic = |(topic, indexes): (Topic, _)| {
                OffsetFetchRequestTopic::default()
                    .with_name(topic.name)
                    .with_partition_indexes(indexes)
            };
            let topics = topics.map(|topics| topics.into_iter().map(topic).collect());
            let request = request.with_group_id(self.own_id()).with_topics(topics);
            return self.pair.ask(&request, version).map(drop);
        }
        let topic = |(topic, indexes): (Topic, _)| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_topic_id(topic.id)
                .with_partition_indexes(indexes)
        };
        let mut group = OffsetFetchRequestGroup::default()
            .with_group_id(self.own_id())
            .with_topics(topics.map(|topics| topics.into_iter().map(topic).collect()));
        if self.dice.one_in(2) {
            let claim = self.claim(member, false);
            group = group.with_member_id(Some(claim.id)).with_member_epoch(claim.epoch);
        }
        self.pair.ask(&request.with_groups(vec![group]), version).map(drop)
    }

    pub fn delete_offsets(&mut self) -> Outcome {
        let partition = |index| OffsetDeleteRequestPartition::default().with_partition_index(index);
        let topics = self.some_partitions().into_iter().map(|(topic, indexes)| {
            OffsetDeleteRequestTopic::default()
                .with_name(topic.name)
                .with_partitions(indexes.into_iter().map(partition).collect())
        });
        let request = OffsetDeleteRequest::default().with_group_id(self.some_id());
        self.pair.ask(&request.with_topics(topics.collect()), 0).map(drop)
    }

    /// Never the empty id, whose offsets all sequences would share.
    fn own_id(&self) -> GroupId {
        self.dice.mostly(self.id.clone(), &[self.pair.name("other")])
    }

    fn some_partitions(&self) -> Vec<(Topic, Vec<i32>)> {
        let topics = self.dice.pick(&[0..1, 0..1, 1..2, 0..3]);
        let indexes = || self.dice.pick(&[&[0][..], &[1], &[0, 1, 2], &[-1, 1, 9]]).to_vec();
        self.topics[topics].iter().map(|topic| (topic.clone(), indexes())).collect()
    }
}
