//! Works out where replicas should be. It does no I/O.
//!
//! In order of weight: leaving nodes end up empty; no partition is on fewer racks than it was, if
//! there are that many left; the nodes' counts are as even as that allows; the fewest replicas are
//! copied; and, as far as a greedy choice gets, each topic is spread. Preferred leaders are then
//! evened out in the same way, among the replicas that each partition has.

use std::collections::BTreeSet;

use crate::client::{Layout, PartitionName};
use crate::zab::NodeId;

#[derive(Debug)]
pub struct Change {
    pub partition: PartitionName,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

impl Change {
    /// The replicas that must be copied. A change of order has none.
    pub fn moves(&self) -> usize {
        self.to.iter().filter(|node| !self.from.contains(node)).count()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("the cluster has no node {0}; `ringwater quorum status` lists its nodes")]
    Unknown(NodeId),
    #[error(
        "node {0} is down and has replicas; start it, or give them to others with --remove {0}"
    )]
    Down(NodeId),
    #[error("{0} needs {1} nodes for its replicas, and {2} would be left; add a node first")]
    TooFewNodes(PartitionName, usize, usize),
    #[error("{0} has no leader to copy it from; start a node that has it")]
    Offline(PartitionName),
}

pub fn plan(layout: &Layout, leaving: &BTreeSet<NodeId>) -> Result<Vec<Change>, Obstacle> {
    // From here on a node is its place in `ids`, and a rack or a topic is a number too.
    let ids: Vec<_> = layout.nodes.keys().copied().collect();
    let stays: Vec<_> =
        layout.nodes.iter().map(|(id, node)| node.is_live && !leaving.contains(id)).collect();
    check(layout, leaving, stays.iter().filter(|&&stays| stays).count())?;
    let racks = numbered(layout.nodes.values().map(|node| &node.rack).collect());
    let topics = numbered(layout.partitions.keys().map(|name| &name.topic).collect());
    let place = |id| ids.binary_search(id).expect("a layout lists every replica's node");
    let before: Vec<Vec<_>> =
        layout.partitions.values().map(|it| it.replicas.iter().map(place).collect()).collect();

    let staying: Vec<_> = (0..ids.len()).filter(|&node| stays[node]).collect();
    let racks_left = count_racks(&racks, &staying);
    let needed: Vec<_> = before.iter().map(|it| count_racks(&racks, it).min(racks_left)).collect();
    let keeps_racks = |index: usize, nodes: &[usize]| count_racks(&racks, nodes) >= needed[index];
    let mut after = Leveller::new(&before, &topics, &stays, keeps_racks).level();

    // A new replica takes the seat of the one that it replaces, so it may be first already.
    let firsts: Vec<_> = after.iter().map(|it| it.iter().copied().take(1).collect()).collect();
    let is_replica = |index: usize, nodes: &[usize]| after[index].contains(&nodes[0]);
    let leaders = Leveller::new(&firsts, &topics, &stays, is_replica).level();
    for (nodes, leader) in after.iter_mut().zip(leaders) {
        nodes.sort_by_key(|node| !leader.contains(node));
    }

    let changes = layout.partitions.iter().zip(after).filter_map(|((name, seats), nodes)| {
        let to: Vec<_> = nodes.into_iter().map(|node| ids[node]).collect();
        let change = Change { partition: name.clone(), from: seats.replicas.clone(), to };
        match seats.leader {
            _ if change.to == change.from => None,
            None => Some(Err(Obstacle::Offline(change.partition))),
            Some(_) => Some(Ok(change)),
        }
    });
    changes.collect()
}

fn check(layout: &Layout, leaving: &BTreeSet<NodeId>, staying: usize) -> Result<(), Obstacle> {
    if let Some(&id) = leaving.iter().find(|id| !layout.nodes.contains_key(id)) {
        return Err(Obstacle::Unknown(id));
    }
    let mut holders = layout.partitions.values().flat_map(|seats| &seats.replicas);
    if let Some(&id) = holders.find(|id| !layout.nodes[id].is_live && !leaving.contains(id)) {
        return Err(Obstacle::Down(id));
    }
    match layout.partitions.iter().find(|(_, seats)| seats.replicas.len() > staying) {
        Some((name, it)) => Err(Obstacle::TooFewNodes(name.clone(), it.replicas.len(), staying)),
        None => Ok(()),
    }
}

/// Equal items get the same number, which is less than the count of distinct items.
fn numbered<T: Ord>(items: Vec<T>) -> Vec<usize> {
    let distinct = Vec::from_iter(BTreeSet::from_iter(&items));
    items.iter().map(|item| distinct.partition_point(|&other| other < item)).collect()
}

fn count_racks(racks: &[usize], nodes: &[usize]) -> usize {
    let is_new = |&seat: &usize| nodes[..seat].iter().all(|&it| racks[it] != racks[nodes[seat]]);
    (0..nodes.len()).filter(is_new).count()
}

/// Evens out how many partitions each node has a seat in: a minimum-cost flow, found by successive
/// shortest paths over the nodes.
///
/// A full node may have nothing that an empty one can take, so seats are passed along a chain of
/// nodes. Since each chain is the cheapest between its ends, the seating is always the cheapest
/// with its counts, and no cycle has a negative cost. Since it is also the shortest of those, two
/// of its steps that fall to one partition do not conflict.
struct Leveller<'a, F> {
    before: &'a [Vec<usize>],
    topics: &'a [usize],
    stays: &'a [bool],
    /// Whether a partition may be on these nodes.
    allows: F,
    seats: Vec<Vec<usize>>,
    loads: Vec<i64>,
    /// By node, and then by topic.
    topic_loads: Vec<Vec<i64>>,
    /// By giver, taker and place in [`COSTS`]: the partitions whose seat could be passed so.
    offers: Vec<Vec<[BTreeSet<usize>; 3]>>,
}

/// What passing a seat adds to the moves: it undoes one, redirects one, or is a new one.
const COSTS: [i64; 3] = [-1, 0, 1];

/// The load that a node which does not stay seems to have.
const OVERLOAD: i64 = 1 << 40;

/// The best way found to bring a seat to some node. The fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Chain {
    /// The load of the node that it starts from, negated.
    relief: i64,
    cost: i64,
    steps: usize,
}

impl<'a, F: Fn(usize, &[usize]) -> bool> Leveller<'a, F> {
    fn new(before: &'a [Vec<usize>], topics: &'a [usize], stays: &'a [bool], allows: F) -> Self {
        let (nodes, topic_count) = (stays.len(), topics.iter().max().map_or(0, |last| last + 1));
        let mut leveller = Self {
            before,
            topics,
            stays,
            allows,
            seats: before.to_vec(),
            loads: vec![0; nodes],
            topic_loads: vec![vec![0; topic_count]; nodes],
            offers: vec![vec![Default::default(); nodes]; nodes],
        };
        (0..before.len()).for_each(|partition| leveller.count(partition, 1));
        leveller
    }

    fn level(mut self) -> Vec<Vec<usize>> {
        while let Some(nodes) = self.best_chain() {
            let steps: Vec<_> =
                nodes.windows(2).map(|it| (self.choose(it[0], it[1]), it[0], it[1])).collect();
            for (partition, giver, taker) in steps {
                self.count(partition, -1);
                let seat = self.seats[partition].iter_mut().find(|node| **node == giver);
                *seat.expect("it offered that seat") = taker;
                self.count(partition, 1);
            }
        }
        self.seats
    }

    /// Enters a partition in the loads and offers, or with a `sign` of -1 takes it out.
    fn count(&mut self, partition: usize, sign: i64) {
        let (seats, mut trial) = (&self.seats[partition], self.seats[partition].clone());
        let is_new = |node| usize::from(!self.before[partition].contains(&node));
        for (seat, &giver) in seats.iter().enumerate() {
            self.loads[giver] += sign;
            self.topic_loads[giver][self.topics[partition]] += sign;
            for taker in (0..self.stays.len()).filter(|node| !seats.contains(node)) {
                trial[seat] = taker;
                let offers = &mut self.offers[giver][taker][1 + is_new(taker) - is_new(giver)];
                if sign < 0 {
                    offers.remove(&partition);
                } else if (self.allows)(partition, &trial) {
                    offers.insert(partition);
                }
            }
            trial[seat] = giver;
        }
    }

    /// The nodes of the chain that does most for evenness, or else saves a move. By Bellman-Ford.
    fn best_chain(&self) -> Option<Vec<usize>> {
        let nodes = 0..self.stays.len();
        let load = |node: usize| if self.stays[node] { self.loads[node] } else { OVERLOAD };
        let start = |node| Chain { relief: -load(node), cost: 0, steps: 0 };
        let mut chains: Vec<_> = nodes.clone().map(start).collect();
        let mut givers = vec![None; nodes.len()];
        let mut unvisited: BTreeSet<_> = nodes.clone().collect();
        while let Some(giver) = unvisited.pop_first() {
            let Chain { relief, cost, steps } = chains[giver];
            for taker in nodes.clone() {
                let Some((price, _)) = self.cheapest(giver, taker) else { continue };
                let chain = Chain { relief, cost: cost + price, steps: steps + 1 };
                if chain < chains[taker] {
                    assert!(chain.steps < nodes.len(), "a cycle of moves has a negative cost");
                    (chains[taker], givers[taker]) = (chain, Some(giver));
                    unvisited.insert(taker);
                }
            }
        }
        let harm = |&end: &usize| (chains[end].relief + load(end) + 1, chains[end].cost);
        let end = nodes.min_by_key(harm).filter(|end| harm(end) < (0, 0))?;
        let mut chain: Vec<_> = std::iter::successors(Some(end), |&node| givers[node]).collect();
        chain.reverse();
        Some(chain)
    }

    fn cheapest(&self, giver: usize, taker: usize) -> Option<(i64, &BTreeSet<usize>)> {
        COSTS.into_iter().zip(&self.offers[giver][taker]).find(|(_, offers)| !offers.is_empty())
    }

    /// Of the cheapest offers, one whose topic is the most lopsided between the two nodes.
    fn choose(&self, giver: usize, taker: usize) -> usize {
        let (_, offers) = self.cheapest(giver, taker).expect("a chain is made of offers");
        let (given, taken) = (&self.topic_loads[giver], &self.topic_loads[taker]);
        let lack = |&it: &usize| taken[self.topics[it]] - given[self.topics[it]];
        offers.iter().copied().min_by_key(lack).expect("there is an offer")
    }
}

#[cfg(test)]
mod tests;
