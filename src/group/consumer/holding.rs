//! Which partitions a member may use, and the steps by which those become its target.

use std::collections::BTreeMap;

use super::heartbeat::{AWAY, JOINING};
use super::{Change, ConsumerGroup, Member};
use crate::group::{Text, Turn};
use crate::storage::PartitionKey;

/// Partitions, each with the member's epoch when it was given.
pub type Owned = BTreeMap<PartitionKey, i32>;

/// The numbers are those of the records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Settled = 0,
    /// It stays in its epoch until it has given up what it must.
    Revoking = 1,
    /// Others have yet to give up some of its target.
    Waiting = 2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub epoch: i32,
    /// The member may have missed the answer that raised it.
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Owned,
    pub revoking: Owned,
}

impl Holding {
    /// Nobody else is given these.
    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionKey> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub(super) fn assigned_keys(&self) -> Vec<PartitionKey> {
        self.assigned.keys().copied().collect()
    }

    pub(super) fn held_since(&self, key: PartitionKey) -> Option<i32> {
        self.assigned.get(&key).or_else(|| self.revoking.get(&key)).copied()
    }

    /// For a static member that has stopped. Its partitions wait for it.
    pub(super) fn away(&self) -> Self {
        Self { epoch: AWAY, previous_epoch: self.previous_epoch, ..self.restarted() }
    }

    /// For its successor, which uses nothing yet.
    pub(super) fn restarted(&self) -> Self {
        let assigned = self.assigned.keys().map(|&key| (key, JOINING)).collect();
        Self { epoch: JOINING, previous_epoch: JOINING, assigned, ..Self::default() }
    }
}

impl ConsumerGroup {
    /// Takes the member as far towards its target as it can go. `uses` is what it says that it has.
    /// Returns whether its partitions have changed.
    pub(super) fn reconcile(
        &mut self,
        turn: &mut Turn<'_>,
        id: &Text,
        uses: Option<&[PartitionKey]>,
        has_new_subscription: bool,
    ) -> bool {
        let member @ Member { holding, .. } = &self.members[id];
        let uses_any = |owned: &Owned| {
            !owned.is_empty()
                && uses.is_none_or(|uses| uses.iter().any(|key| owned.contains_key(key)))
        };
        let is_revoking = holding.progress == Progress::Revoking && uses_any(&holding.revoking);
        let is_settled =
            (holding.progress, holding.epoch) == (Progress::Settled, self.target_epoch);
        if (is_revoking || is_settled) && !has_new_subscription {
            return false;
        }
        // While it still owes partitions, it is only told of more if it has unsubscribed from them.
        let (target, topics) =
            (self.wanted_target(member), self.subscriptions.topics(member.subscription));
        let (assigned, revoking) =
            holding.assigned.iter().partition(|(key, _)| match is_revoking {
                true => topics.contains_key(&key.topic),
                false => target.binary_search(key).is_ok(),
            });
        let mut next = Holding {
            epoch: holding.epoch,
            previous_epoch: holding.epoch,
            progress: Progress::Revoking,
            assigned,
            revoking,
        };
        if is_revoking {
            next.revoking.extend(&holding.revoking);
        } else if !uses_any(&next.revoking) {
            let is_free = |key: &&PartitionKey| {
                self.held
                    .get(key)
                    .is_none_or(|&count| count == 1 && holding.revoking.contains_key(key))
            };
            next.assigned
                .extend(target.iter().filter(is_free).map(|&key| (key, self.target_epoch)));
            next.revoking.clear();
            next.epoch = self.target_epoch;
            next.progress = if next.assigned.len() < target.len() {
                Progress::Waiting
            } else {
                Progress::Settled
            };
        }
        let has_changed = next.assigned != holding.assigned;
        if next != *holding {
            self.write(turn, Change::Holding(id.clone(), Some(next)));
            self.member_mut(id).answer_by.take_if(|_| !is_revoking);
        }
        has_changed
    }

    /// Whether it could now be given all that it waits for.
    pub(super) fn has_nothing_to_wait_for(&self, member: &Member) -> bool {
        let is_ready =
            |key| member.holding.assigned.contains_key(key) || !self.held.contains_key(key);
        member.holding.progress == Progress::Waiting
            && self.wanted_target(member).iter().all(is_ready)
    }

    /// The target may have been made for an earlier subscription.
    fn wanted_target(&self, member: &Member) -> Vec<PartitionKey> {
        let topics = self.subscriptions.topics(member.subscription);
        member.target.iter().copied().filter(|key| topics.contains_key(&key.topic)).collect()
    }
}
