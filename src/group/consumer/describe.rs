//! A KIP-848 group as administrators see it.

use kafka_protocol::messages::consumer_group_describe_response::{
    self as described, Assignment, DescribedGroup, TopicPartitions,
};

use super::{ConsumerGroup, Member, Progress};
use crate::controller::Image;
use crate::group::{Turn, keep};
use crate::storage::PartitionKey;

impl ConsumerGroup {
    pub fn state(&self) -> &'static str {
        match self.is_settled() {
            _ if self.is_empty() => "Empty",
            _ if self.target_epoch < self.epoch => "Assigning",
            true => "Stable",
            false => "Reconciling",
        }
    }

    pub fn describe(&self, turn: &Turn<'_>) -> DescribedGroup {
        let members = self.members.iter().map(|(id, Member { profile, holding, target, .. })| {
            // A partition is the member's until it has given it up.
            let mut held: Vec<_> = holding.partitions().collect();
            held.sort_unstable();
            described::Member::default()
                .with_member_id(id.clone())
                .with_instance_id(profile.instance_id.clone())
                .with_rack_id(profile.rack.clone())
                .with_member_epoch(holding.epoch)
                .with_client_id(profile.client_id.clone())
                .with_client_host(profile.host.clone())
                .with_subscribed_topic_names(
                    profile.subscription.names.iter().cloned().map(Into::into).collect(),
                )
                .with_subscribed_topic_regex(Some(profile.subscription.pattern.clone()))
                .with_assignment(describe_partitions(&held, turn.image))
                .with_target_assignment(describe_partitions(target, turn.image))
                .with_member_type(profile.classic.is_none().into())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor(turn.config).name().into())
            .with_members(members.collect())
    }

    pub(super) fn is_settled(&self) -> bool {
        let is_settled = |it: &Member| {
            (it.holding.epoch, it.holding.progress) == (self.epoch, Progress::Settled)
        };
        self.members.values().all(is_settled)
    }
}

fn describe_partitions(keys: &[PartitionKey], image: &Image) -> Assignment {
    let topics = keys.chunk_by(|a, b| a.topic == b.topic).filter_map(|keys| {
        let topic = image.topics.get(&keys[0].topic)?;
        let partitions = TopicPartitions::default()
            .with_topic_id(topic.id.0.0)
            .with_topic_name(keep(&topic.name).into());
        Some(partitions.with_partitions(keys.iter().map(|key| key.index as i32).collect()))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
