//! Where a new topic's replicas go.
//!
//! Each partition in turn takes the brokers that have had the least so far. A topic is spread evenly
//! in itself, since its partitions tend to be equally busy, and ties go to the emptiest broker.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::image::Load;
use super::{Broker, Image, Refusal};
use crate::zab::NodeId;

/// The preferred leader first.
pub type Replicas = SmallVec<[NodeId; 4]>;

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
    /// By default there are `preferred_replicas`, or as many as there are brokers.
    pub(super) fn place(
        &self,
        placement: Placement,
        preferred_replicas: usize,
    ) -> Result<Vec<Replicas>, Refusal> {
        match placement {
            Placement::Spread { partitions, replicas } => {
                let brokers = self.brokers.len();
                let replicas = replicas.map_or(brokers.min(preferred_replicas), usize::from);
                if !(1..=brokers).contains(&replicas) {
                    return Err(Refusal::ReplicationFactor(brokers));
                }
                if self.live_brokers().next().is_none() {
                    return Err(Refusal::NoLiveBroker);
                }
                let mut dealer = Dealer::new(self);
                Ok((0..partitions).map(|_| dealer.deal(replicas)).collect())
            }
            Placement::Assigned(partitions) => {
                let is_valid = |replicas: &Replicas| {
                    let known = replicas.iter().filter(|node| self.brokers.contains_key(*node));
                    known.collect::<BTreeSet<_>>().len() == replicas.len()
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
}

struct Dealer<'a> {
    hands: Vec<Hand<'a>>,
    /// How many of this topic's partitions each rack leads.
    rack_leaders: BTreeMap<&'a Option<String>, usize>,
}

struct Hand<'a> {
    broker: &'a Broker,
    /// From other topics, and from this one.
    earlier: Load,
    dealt: Load,
}

impl<'a> Dealer<'a> {
    fn new(image: &'a Image) -> Self {
        let hand = |broker: &'a Broker| {
            let earlier = image.loads.get(&broker.id).copied().unwrap_or_default();
            Hand { broker, earlier, dealt: Load::default() }
        };
        let rack_leaders = image.brokers.values().map(|broker| (&broker.rack, 0)).collect();
        Self { hands: image.brokers.values().map(hand).collect(), rack_leaders }
    }

    fn deal(&mut self, replicas: usize) -> Replicas {
        let mut seats = SmallVec::<[usize; 4]>::from_elem(self.leader(), 1);
        while seats.len() < replicas {
            seats.push(self.follower(&seats));
        }
        let leader = &mut self.hands[seats[0]];
        leader.dealt.leaders += 1;
        *self.rack_leaders.entry(&leader.broker.rack).or_default() += 1;
        seats.iter().for_each(|&seat| self.hands[seat].dealt.replicas += 1);
        seats.into_iter().map(|seat| self.hands[seat].broker.id).collect()
    }

    fn leader(&self) -> usize {
        let cost = |&seat: &usize| {
            let Hand { broker, earlier, dealt } = &self.hands[seat];
            let in_rack = self.rack_leaders[&broker.rack];
            (broker.is_fenced, dealt.leaders, in_rack, earlier.leaders, dealt.replicas)
        };
        (0..self.hands.len()).min_by_key(cost).expect("there is a broker")
    }

    /// Ties go to a different broker each time, so that a leader's partitions do not all fail over
    /// to the same one.
    fn follower(&self, taken: &[usize]) -> usize {
        let cost = |&seat: &usize| {
            let Hand { broker, earlier, dealt } = &self.hands[seat];
            let in_rack =
                taken.iter().filter(|&&other| self.hands[other].broker.rack == broker.rack);
            (broker.is_fenced, in_rack.count(), dealt.replicas, earlier.replicas)
        };
        let (leader, count) = (&self.hands[taken[0]], self.hands.len());
        let first = taken[0] + 1 + (leader.earlier.leaders + leader.dealt.leaders) % (count - 1);
        let free =
            (first..first + count).map(|seat| seat % count).filter(|seat| !taken.contains(seat));
        free.min_by_key(cost).expect("there are as many brokers as replicas")
    }
}
