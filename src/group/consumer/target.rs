//! When the members get new targets, and from which assignor.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Change, ConsumerGroup};
use crate::config::{Assignor, NodeConfig};
use crate::group::Turn;
use crate::group::assignor::{self, Candidate};

/// About ten times what an assignor takes for each partition and member. However fast members come,
/// a large group then leaves its shard the time for other work.
const REST: Duration = Duration::from_micros(1);

impl ConsumerGroup {
    /// The subscriptions have been resolved.
    pub(super) fn assign_if_due(&mut self, turn: &mut Turn<'_>, interval: Duration) {
        let interval = interval.max(REST * (self.held.len() + self.members.len()) as u32);
        let is_too_soon =
            (0..interval.as_millis() as i64).contains(&turn.time.millis_since(self.assigned));
        if self.target_epoch == self.epoch || is_too_soon {
            return;
        }
        let candidates = self.members.values().map(|member| Candidate {
            instance_id: member.profile.instance_id.as_deref(),
            subscription: member.subscription,
            target: &member.target,
        });
        let (candidates, subscriptions): (Vec<_>, _) =
            (candidates.collect(), self.subscriptions.iter().collect());
        let targets = assignor::assign(self.assignor(turn.config), &candidates, &subscriptions);
        let changed = self
            .members
            .iter()
            .zip(targets)
            .filter(|((_, member), target)| member.target != *target);
        let changes: Vec<_> =
            changed.map(|((id, _), target)| Change::Target(id.clone(), Some(target))).collect();
        changes.into_iter().for_each(|change| self.write(turn, change));
        self.write(turn, Change::TargetEpoch(Some((self.epoch, turn.time))));
    }

    /// The one that most members ask for, or else the first.
    pub(super) fn assignor(&self, config: &NodeConfig) -> Assignor {
        let mut votes = BTreeMap::<_, usize>::new();
        let asked = self.members.values().filter_map(|member| member.profile.assignor.as_deref());
        asked.for_each(|name| *votes.entry(name).or_default() += 1);
        let best = config.assignors.iter().rev().max_by_key(|assignor| votes.get(assignor.name()));
        *best.expect("the settings name at least one")
    }
}
