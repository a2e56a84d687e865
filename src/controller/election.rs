//! The rules that every change to a partition goes through: who stays in sync, who is eligible, who
//! leads, and when a reassignment ends.
//!
//! A leader is taken from the first of these that has one who is up:
//!
//! 1. The ISR.
//! 2. The eligible replicas, which left the ISR only when the high watermark had stopped.
//! 3. Those that were either, and have stopped uncleanly since. On a topic that syncs, any of them
//!    will do, but one that has dropped a bad tail waits for a second opinion. Otherwise each may
//!    have lost records, so all are waited for.
//! 4. If all those have lost their disks, the best log of all the replicas. If an unclean election
//!    is allowed, the best of those that are up.

use std::cmp::Reverse;
use std::ops::{Deref, DerefMut};

use super::{Image, Record};
use crate::config::{Durability, Overrides, TopicConfig};
use crate::record::Offset;
use crate::replication::{Move, PartitionState, Replicas, Testimony, Tip};
use crate::storage::{PartitionId, PartitionKey};
use crate::zab::NodeId;

/// The topic settings that these rules go by.
pub(super) const SETTINGS: [&str; 3] =
    ["ack.durability", "min.insync.replicas", "unclean.leader.election.enable"];

/// A partition's next state, while it is being worked out.
pub(super) struct Revision<'a> {
    image: &'a Image,
    overrides: &'a Overrides,
    state: PartitionState,
    /// Every session is to start over, even if the leader stays.
    pub starts_epoch: bool,
    /// An operator has asked for a leader at any price.
    pub is_forced: bool,
    /// Why records may be gone.
    loss: Option<String>,
}

impl Image {
    /// Lets `edit` change a partition that exists, and draws the consequences.
    pub(super) fn revise(
        &self,
        key: PartitionKey,
        edit: impl FnOnce(&mut Revision<'_>),
    ) -> Option<Record> {
        let topic = &self.topics[&key.topic];
        let before = &topic.partitions[key.index as usize];
        let mut revision = Revision::new(self, &topic.overrides, before.clone());
        edit(&mut revision);
        revision.settle();

        let Revision { mut state, starts_epoch, loss, .. } = revision;
        if let Some(loss) = loss {
            let id =
                PartitionId { topic_id: topic.id, topic: topic.name.clone(), index: key.index };
            tracing::warn!("{id}: {loss}");
        }
        if starts_epoch {
            state.leader_epoch = before.leader_epoch.next();
        }
        (state != *before).then(|| {
            state.partition_epoch = before.partition_epoch + 1;
            Record::PartitionChanged { topic: key.topic, index: key.index, state }
        })
    }

    /// A new partition has no records, so every replica has them all.
    pub(super) fn first_state(&self, overrides: &Overrides, replicas: Replicas) -> PartitionState {
        let state =
            PartitionState { in_sync: replicas.clone(), replicas, ..PartitionState::default() };
        let mut revision = Revision::new(self, overrides, state);
        revision.settle();
        revision.state
    }
}

impl<'a> Revision<'a> {
    fn new(image: &'a Image, overrides: &'a Overrides, state: PartitionState) -> Self {
        Self { image, overrides, state, starts_epoch: false, is_forced: false, loss: None }
    }

    pub fn admit(&mut self, node: NodeId) {
        self.disqualify(node);
        self.in_sync.push(node);
    }

    /// It stays eligible for as long as the high watermark cannot move without it.
    pub fn demote(&mut self, node: NodeId) {
        if self.in_sync.contains(&node) {
            self.disqualify(node);
            self.eligible.push(node);
        }
    }

    pub fn note_unclean_stop(&mut self, node: NodeId) {
        if self.trusts(node) {
            self.disqualify(node);
            self.restarted.push(node);
        }
    }

    pub fn disqualify(&mut self, node: NodeId) {
        let PartitionState { in_sync, eligible, restarted, .. } = &mut self.state;
        [in_sync, eligible, restarted].into_iter().for_each(|nodes| nodes.retain(|it| *it != node));
    }

    /// A replica that is dropped is deleted, and may be made again, empty, before the leader has
    /// seen it go. So its position must not outlive this.
    pub fn set_replicas(&mut self, replicas: Replicas) {
        for node in std::mem::replace(&mut self.replicas, replicas) {
            if !self.replicas.contains(&node) {
                self.disqualify(node);
                self.testimonies.retain(|(teller, _)| *teller != node);
                self.starts_epoch = true;
            }
        }
    }

    fn settle(&mut self) {
        for node in self.in_sync.clone() {
            // One that is about to stop leads until it has handed over.
            let may_stay = self.leader == Some(node) && self.image.is_live(node);
            if !may_stay && !self.image.is_available(node) {
                self.demote(node);
            }
        }
        if self.leader.is_none_or(|leader| !self.in_sync.contains(&leader)) {
            let elected = self.elect();
            self.starts_epoch |= elected != self.leader;
            self.leader = elected;
        }
        let Some(leader) = self.leader else { return self.heir = None };
        self.testimonies.clear();
        self.heir = self.heir.filter(|heir| !self.starts_epoch && self.in_sync.contains(heir));
        self.advance_move(leader);
        if !self.image.is_available(leader) {
            self.heir = self
                .replicas
                .iter()
                .copied()
                .find(|&it| it != leader && self.in_sync.contains(&it));
        }

        self.min_in_sync = self
            .min_in_sync_of(self.moving.as_ref().map_or(&self.replicas, |it| &it.origin), leader);
        if self.has_enough_in_sync() {
            self.eligible.clear();
            self.restarted.clear();
        }
    }

    /// Dropping replicas takes a new epoch, so it waits for a handover, if only to the same node.
    fn advance_move(&mut self, leader: NodeId) {
        let Some(Move { origin, target }) = self.moving.as_deref().cloned() else { return };
        let in_sync: Replicas =
            target.iter().copied().filter(|it| self.in_sync.contains(it)).collect();
        let drops_any = self.replicas.len() > target.len();
        let is_ready = target.iter().all(|node| origin.contains(node) || in_sync.contains(node))
            && (!drops_any || in_sync.len() >= self.min_in_sync_of(&target, leader).into());
        if is_ready && (!drops_any || self.starts_epoch && target.contains(&leader)) {
            self.moving = None;
            self.set_replicas(target);
        } else if is_ready {
            self.heir = Some(if target.contains(&leader) { leader } else { in_sync[0] });
        }
    }

    fn elect(&mut self) -> Option<NodeId> {
        let up: Replicas =
            self.replicas.iter().copied().filter(|&it| self.image.is_available(it)).collect();
        let first_of = |nodes: &Replicas| up.iter().copied().find(|node| nodes.contains(node));
        let complete = first_of(&self.in_sync).or(first_of(&self.eligible));
        let elected = match complete {
            None if self.replicas.len() == 1 => *up.first()?,
            None => self.best_restarted(&up).or_else(|| self.best_of_the_rest(&up))?,
            Some(complete) => complete,
        };
        if !self.in_sync.contains(&elected) {
            self.admit(elected);
        }
        Some(elected)
    }

    fn best_restarted(&mut self, up: &Replicas) -> Option<NodeId> {
        let candidates = || self.restarted.iter().filter(|node| up.contains(node));
        let (best, tip) = self.best_of(candidates())?;
        let have_all_told = up.iter().all(|&node| self.has_heard_from(node));
        // Any other replica will do as well, if its log is known to go on from this one's.
        let best_extension = |durable: Offset| {
            let extends = |it: Testimony| it.extends(tip) && it.durable >= durable;
            self.best_of(
                up.iter()
                    .filter(|&&node| node == best || self.testimony_of(node).is_some_and(extends)),
            )
        };
        if self.replicas.iter().all(|&node| self.config_on(node).durability == Durability::Disk) {
            let is_sure =
                |&node: &NodeId| self.testimony_of(node).is_some_and(|it| !it.is_doubtful);
            if candidates().any(is_sure) {
                return candidates().all(|&node| self.has_heard_from(node)).then_some(best);
            }
            return Some(best_extension(tip.end).filter(|_| have_all_told && up.len() > 1)?.0);
        }
        (self.eligible.is_empty() && candidates().count() == self.restarted.len() && have_all_told)
            .then_some(())?;
        let (best, tip) = best_extension(Offset(0))?;
        self.loss = Some(format!(
            "every replica that had all its records has stopped uncleanly; node {best} is to lead from offset {}, and a power cut may have taken later records",
            tip.end
        ));
        Some(best)
    }

    fn best_of_the_rest(&mut self, up: &Replicas) -> Option<NodeId> {
        let (best, tip) = self.best_of(up.iter())?;
        let awaited: Vec<_> =
            self.eligible.iter().chain(&self.restarted).map(NodeId::to_string).collect();
        let is_allowed =
            |&node: &NodeId| self.has_heard_from(node) && self.config_on(node).elects_unclean;
        let cause = if awaited.is_empty() {
            let have_all_told = self
                .replicas
                .iter()
                .all(|&node| up.contains(&node) && self.testimony_of(node).is_some());
            (have_all_told || self.is_forced || up.iter().all(is_allowed)).then_some(())?;
            "every replica that had all its records has lost them".to_owned()
        } else {
            (self.is_forced || up.iter().all(is_allowed)).then_some(())?;
            format!("an unclean election passes over node {}", awaited.join(" and "))
        };
        self.loss = Some(format!(
            "{cause}; node {best} is to lead from offset {}, and any later records are given up",
            tip.end
        ));
        self.eligible.clear();
        self.restarted.clear();
        Some(best)
    }

    /// Of equals, the one that is preferred.
    fn best_of<'n>(&self, nodes: impl Iterator<Item = &'n NodeId>) -> Option<(NodeId, Tip)> {
        let seat = |node| self.replicas.iter().position(|&replica| replica == node);
        let told = nodes.filter_map(|&node| Some((node, self.testimony_of(node)?.tip)));
        told.max_by_key(|&(node, tip)| (tip, Reverse(seat(node))))
    }

    fn testimony_of(&self, node: NodeId) -> Option<Testimony> {
        self.testimonies.iter().find(|(teller, _)| *teller == node)?.1
    }

    fn min_in_sync_of(&self, replicas: &Replicas, leader: NodeId) -> u16 {
        self.config_on(leader).min_in_sync.unwrap_or(replicas.len() / 2 + 1).min(replicas.len())
            as u16
    }

    /// Only [`SETTINGS`] are filled in.
    fn config_on(&self, node: NodeId) -> TopicConfig {
        let defaults = self.image.topic_defaults(Some(node));
        let mut config = TopicConfig::default();
        for name in SETTINGS {
            if let Some(value) = self.overrides.get(name).or_else(|| defaults.get(name)) {
                config.set(name, value).expect("settings are checked before they are stored");
            }
        }
        config
    }
}

impl Deref for Revision<'_> {
    type Target = PartitionState;

    fn deref(&self) -> &PartitionState {
        &self.state
    }
}

impl DerefMut for Revision<'_> {
    fn deref_mut(&mut self) -> &mut PartitionState {
        &mut self.state
    }
}
