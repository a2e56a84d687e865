//! Where a new topic's replicas go.
//!
//! Each partition in turn takes the brokers that have had the least so far. A topic is spread evenly
//! in itself, since its partitions tend to be equally busy, and ties go to the emptiest broker.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::image::Load;
use super::{Image, Refusal};
use crate::replication::Replicas;
use crate::zab::NodeId;

/// Or as many as there are nodes.
pub const DEFAULT_REPLICAS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Placement {
    /// Without a count of replicas, the default.
    Spread {
        partitions: u32,
        replicas: Option<u16>,
    },
    Assigned(Vec<Replicas>),
}

impl Placement {
    pub fn partition_count(&self) -> usize {
        match self {
            Self::Spread { partitions, .. } => *partitions as usize,
            Self::Assigned(partitions) => partitions.len(),
        }
    }
}

impl Image {
    /// A voter that has never registered counts as a broker that is fenced, so that a topic which is
    /// made while the cluster forms gets all its replicas.
    pub(super) fn place(
        &self,
        placement: Placement,
        voters: &[NodeId],
    ) -> Result<Vec<Replicas>, Refusal> {
        match placement {
            Placement::Spread { partitions, replicas } => {
                let mut dealer = Dealer::new(self, voters);
                let brokers = dealer.hands.len();
                let replicas = replicas.map_or(brokers.min(DEFAULT_REPLICAS), usize::from);
                if !(1..=brokers).contains(&replicas) {
                    return Err(Refusal::ReplicationFactor(brokers));
                }
                if self.live_brokers().next().is_none() {
                    return Err(Refusal::NoLiveBroker);
                }

                Ok((0..partitions).map(|_| dealer.deal(replicas)).collect())
            }
            Placement::Assigned(partitions) => {
                let is_valid = |replicas: &Replicas| {
                    self.are_distinct_brokers(replicas)
                        && replicas.len() == partitions[0].len()
                        && replicas.iter().any(|&node| self.is_live(node))
                };
                if partitions.iter().all(is_valid) {
                    Ok(partitions)
                } else {
                    Err(Refusal::Assignment)
                }
            }
        }
    }

    pub(super) fn are_distinct_brokers(&self, nodes: &Replicas) -> bool {
        let known = nodes.iter().filter(|node| self.brokers.contains_key(*node));
        known.collect::<BTreeSet<_>>().len() == nodes.len()
    }
}

struct Dealer<'a> {
    hands: Vec<Hand<'a>>,
    /// How many of this topic's partitions each rack leads.
    rack_leaders: BTreeMap<Option<&'a str>, usize>,
}

struct Hand<'a> {
    node: NodeId,
    rack: Option<&'a str>,
    is_away: bool,
    /// From other topics, and from this one.
    earlier: Load,
    dealt: Load,
}

impl<'a> Dealer<'a> {
    fn new(image: &'a Image, voters: &[NodeId]) -> Self {
        let hand = |&node: &NodeId| Hand {
            node,
            rack: image.brokers.get(&node).and_then(|broker| broker.rack.as_deref()),
            is_away: !image.is_available(node),
            earlier: image.loads.get(&node).copied().unwrap_or_default(),
            dealt: Load::default(),
        };
        let nodes: BTreeSet<_> = image.brokers.keys().chain(voters).collect();
        let hands: Vec<_> = nodes.into_iter().map(hand).collect();
        Self { rack_leaders: hands.iter().map(|hand| (hand.rack, 0)).collect(), hands }
    }

    fn deal(&mut self, replicas: usize) -> Replicas {
        let mut seats = SmallVec::<[usize; 4]>::from_elem(self.leader(), 1);
        while seats.len() < replicas {
            seats.push(self.follower(&seats));
        }
        let leader = &mut self.hands[seats[0]];
        leader.dealt.leaders += 1;
        *self.rack_leaders.entry(leader.rack).or_default() += 1;
        seats.iter().for_each(|&seat| self.hands[seat].dealt.replicas += 1);
        seats.into_iter().map(|seat| self.hands[seat].node).collect()
    }

    fn leader(&self) -> usize {
        let cost = |&seat: &usize| {
            let Hand { rack, is_away, earlier, dealt, .. } = &self.hands[seat];
            let in_rack = self.rack_leaders[rack];
            (is_away, dealt.leaders, in_rack, earlier.leaders, dealt.replicas)
        };
        (0..self.hands.len()).min_by_key(cost).expect("there is a broker")
    }

    /// Ties go to a different broker each time, so that a leader's partitions do not all fail over
    /// to the same one.
    fn follower(&self, taken: &[usize]) -> usize {
        let cost = |&seat: &usize| {
            let Hand { rack, is_away, earlier, dealt, .. } = &self.hands[seat];
            let in_rack = taken.iter().filter(|&&other| self.hands[other].rack == *rack);
            (is_away, in_rack.count(), dealt.replicas, earlier.replicas)
        };
        let (leader, count) = (&self.hands[taken[0]], self.hands.len());
        let first = taken[0] + 1 + (leader.earlier.leaders + leader.dealt.leaders) % (count - 1);
        let free =
            (first..first + count).map(|seat| seat % count).filter(|seat| !taken.contains(seat));
        free.min_by_key(cost).expect("there are as many brokers as replicas")
    }
}
