//! Decisions about one partition: its replicas' petitions, elections and reassignments.

use serde::{Deserialize, Serialize};

use super::decide::Decision;
use super::election::Revision;
use super::{Image, Outcome, Record, Refusal};
use crate::replication::{Move, PartitionState, Petition, Proposal, Replicas};
use crate::storage::{Id, PartitionKey};
use crate::zab::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Election {
    /// The leader hands over to the first replica.
    Preferred,
    /// A partition without a leader gets the best one that is up, whatever that lacks.
    Unclean,
}

impl Image {
    /// A replica learns what came of its petition from the metadata, so none is refused.
    pub(super) fn hear(
        &self,
        node: NodeId,
        incarnation: Id,
        key: PartitionKey,
        petition: Petition,
    ) -> Decision {
        let is_current = self.brokers.get(&node).is_some_and(|it| it.incarnation == incarnation);
        let state =
            self.partition(key).filter(|state| is_current && state.replicas.contains(&node));
        let record = state.and_then(|state| match petition {
            Petition::Propose(proposal)
                if proposal.partition_epoch == state.partition_epoch
                    && state.leader == Some(node) =>
            {
                self.revise(key, |partition| self.grant(&proposal, partition))
            }
            Petition::Tell(epoch, testimony)
                if epoch == state.leader_epoch && !state.has_heard_from(node) =>
            {
                self.revise(key, |partition| partition.testimonies.push((node, testimony)))
            }
            Petition::Disqualify { partition_epoch }
                if partition_epoch == state.partition_epoch =>
            {
                self.revise(key, |partition| {
                    partition.disqualify(node);
                    partition.starts_epoch = true;
                })
            }
            _ => None,
        });
        done(record)
    }

    fn grant(&self, proposal: &Proposal, partition: &mut Revision<'_>) {
        partition.partition_epoch += 1;
        for &(node, epoch) in &proposal.joining {
            let is_same_life = self.brokers.get(&node).is_some_and(|broker| broker.epoch == epoch);
            if is_same_life && self.is_available(node) && partition.replicas.contains(&node) {
                partition.admit(node);
            }
        }
        proposal.leaving.iter().for_each(|&node| partition.demote(node));
        if proposal.hands_over
            && let Some(heir) = partition.heir.filter(|heir| partition.in_sync.contains(heir))
        {
            (partition.leader, partition.starts_epoch) = (Some(heir), true);
        }
    }

    pub(super) fn elect(&self, key: PartitionKey, election: Election) -> Decision {
        let state = self.partition(key).ok_or(Refusal::UnknownPartition)?;
        let preferred = state.replicas[0];
        match election {
            Election::Preferred if state.leader == Some(preferred) => {
                Err(Refusal::ElectionNotNeeded)
            }
            Election::Preferred if !state.in_sync.contains(&preferred) => {
                Err(Refusal::PreferredUnavailable)
            }
            Election::Preferred => {
                done(self.revise(key, |partition| partition.heir = Some(preferred)))
            }
            Election::Unclean if state.leader.is_some() => Err(Refusal::ElectionNotNeeded),
            Election::Unclean => {
                let record = self.revise(key, |partition| partition.is_forced = true);
                done(Some(record.ok_or(Refusal::NobodyToElect)?))
            }
        }
    }

    pub(super) fn reassign(
        &self,
        key: PartitionKey,
        target: Replicas,
        may_change_count: bool,
    ) -> Decision {
        let state = self.partition(key).ok_or(Refusal::UnknownPartition)?;
        let count = state.moving.as_ref().map_or(&state.replicas, |it| &it.target).len();
        if target.is_empty() || !self.are_distinct_brokers(&target) {
            return Err(Refusal::Target);
        }
        if target.len() != count && !may_change_count {
            return Err(Refusal::CountChanged(count));
        }
        let origin = state.moving.as_ref().map_or(&state.replicas, |it| &it.origin).clone();
        let others = state.replicas.iter().filter(|node| !target.contains(node));
        let replicas = target.iter().chain(others).copied().collect();
        done(self.revise(key, |partition| {
            partition.set_replicas(replicas);
            partition.moving = Some(Move { origin, target }.into());
        }))
    }

    pub(super) fn call_move_off(&self, key: PartitionKey) -> Decision {
        let state @ PartitionState { moving, .. } =
            self.partition(key).ok_or(Refusal::UnknownPartition)?;
        let Move { origin, .. } = &**moving.as_ref().ok_or(Refusal::NotMoving)?;
        let copies = |nodes: &Replicas| nodes.iter().filter(|&&node| state.trusts(node)).count();
        if copies(origin) < copies(&state.replicas).min(state.min_in_sync.into()) {
            return Err(Refusal::CannotGoBack);
        }
        done(self.revise(key, |partition| {
            partition.moving = None;
            partition.set_replicas(origin.clone());
        }))
    }
}

fn done(record: Option<Record>) -> Decision {
    Ok((record.into_iter().collect(), Outcome::Done))
}
