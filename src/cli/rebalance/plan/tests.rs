use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;

use super::*;
use crate::client::{Node, Seats};

/// Nodes count from 0, and each has one of `racks`. A partition is a topic and its replicas.
fn layout(racks: &[u8], partitions: impl IntoIterator<Item = (u32, Vec<u32>)>) -> Layout {
    let node = |rack: &u8| Node { rack: Some(rack.to_string()), is_live: true };
    let partitions = (0..).zip(partitions).map(|(index, (topic, replicas))| {
        let replicas: Vec<_> = replicas.into_iter().map(NodeId).collect();
        let name = PartitionName { topic: format!("t{topic}"), index };
        (name, Seats { leader: Some(replicas[0]), replicas })
    });
    Layout {
        nodes: (0..).map(NodeId).zip(racks.iter().map(node)).collect(),
        partitions: partitions.collect(),
        ..Layout::default()
    }
}

/// Returns the moves that it took.
fn rebalance(layout: &mut Layout, leaving: &BTreeSet<NodeId>) -> usize {
    let changes = plan(layout, leaving).unwrap();
    for Change { partition, from, to } in &changes {
        assert_eq!(BTreeSet::from_iter(to).len(), from.len());
        assert!(to.iter().all(|node| !leaving.contains(node)));
        layout.partitions.get_mut(partition).unwrap().replicas = to.clone();
    }
    changes.iter().map(Change::moves).sum()
}

/// How often each node that stays is among the first `seats` replicas.
fn loads(layout: &Layout, leaving: &BTreeSet<NodeId>, seats: usize) -> Vec<usize> {
    let held = || layout.partitions.values().flat_map(|it| it.replicas.iter().take(seats));
    let staying = layout.nodes.keys().filter(|node| !leaving.contains(node));
    staying.map(|node| held().filter(|&it| it == node).count()).collect()
}

fn is_even(loads: &[usize]) -> bool {
    loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1
}

fn racks_of<'a>(layout: &Layout, nodes: impl IntoIterator<Item = &'a NodeId>) -> usize {
    BTreeSet::from_iter(nodes.into_iter().map(|node| &layout.nodes[node].rack)).len()
}

/// The least sum of squared loads, and the fewest moves for it, of all plans that keep the racks.
fn best_by_search(layout: &Layout, leaving: &BTreeSet<NodeId>) -> (usize, usize) {
    let staying: Vec<_> = layout.nodes.keys().filter(|node| !leaving.contains(node)).collect();
    let mut moves_by_loads = BTreeMap::from([(vec![0; staying.len()], 0)]);
    for Seats { replicas, .. } in layout.partitions.values() {
        let needed = racks_of(layout, replicas).min(racks_of(layout, staying.clone()));
        let mut next = BTreeMap::new();
        for set in (0..1u32 << staying.len()).filter(|it| it.count_ones() == replicas.len() as u32)
        {
            let places = || (0..staying.len()).filter(|place| set >> place & 1 == 1);
            if racks_of(layout, places().map(|place| staying[place])) < needed {
                continue;
            }
            let added = places().filter(|&place| !replicas.contains(staying[place])).count();
            for (mut loads, moves) in moves_by_loads.clone() {
                places().for_each(|place| loads[place] += 1);
                let least = next.entry(loads).or_insert(usize::MAX);
                *least = (moves + added).min(*least);
            }
        }
        moves_by_loads = next;
    }
    moves_by_loads.iter().map(|(loads, &moves)| (squares(loads), moves)).min().unwrap()
}

fn squares(loads: &[usize]) -> usize {
    loads.iter().map(|load| load * load).sum()
}

fn partitions(
    nodes: u32,
    replicas: std::ops::RangeInclusive<usize>,
    most: usize,
) -> impl Strategy<Value = Vec<(u32, Vec<u32>)>> {
    vec((0..4u32, subsequence(Vec::from_iter(0..nodes), replicas).prop_shuffle()), 0..=most)
}

proptest! {
    #[test]
    fn without_racks_replicas_and_leaders_end_even_in_as_few_moves_as_the_counts_demand(
        partitions in (1..=4usize).prop_flat_map(|count| partitions(5, count..=count, 80)),
        added in 0..4usize,
    ) {
        let (mut layout, nobody) = (layout(&vec![0; 5 + added], partitions), BTreeSet::new());
        // The fullest nodes keep the remainder, and all that is above a node's share must go.
        let mut before = loads(&layout, &nobody, usize::MAX);
        before.sort_by(|a, b| b.cmp(a));
        let (total, nodes) = (before.iter().sum::<usize>(), before.len());
        let share = |rank| total / nodes + usize::from(rank < total % nodes);
        let bound: usize = (0..nodes).map(|rank| before[rank].saturating_sub(share(rank))).sum();

        prop_assert_eq!(rebalance(&mut layout, &nobody), bound);
        prop_assert!(is_even(&loads(&layout, &nobody, usize::MAX)));
        prop_assert!(is_even(&loads(&layout, &nobody, 1)));
    }

    #[test]
    fn no_plan_that_keeps_the_racks_is_more_even_or_as_even_in_fewer_moves(
        racks in vec(0..4u8, 5..=6),
        partitions in partitions(5, 1..=3, 6),
        leaving in subsequence(Vec::from_iter((0..5).map(NodeId)), 0..=2),
    ) {
        let (mut layout, leaving) = (layout(&racks, partitions), BTreeSet::from_iter(leaving));
        let best = best_by_search(&layout, &leaving);
        let moves = rebalance(&mut layout, &leaving);
        prop_assert_eq!((squares(&loads(&layout, &leaving, usize::MAX)), moves), best);
    }

    #[test]
    fn a_partition_keeps_its_racks_and_a_second_run_finds_nothing_to_do(
        racks in vec(0..4u8, 7..=9),
        partitions in partitions(7, 1..=5, 60),
        leaving in subsequence(Vec::from_iter((0..7).map(NodeId)), 0..=2),
    ) {
        let (mut layout, leaving) = (layout(&racks, partitions), BTreeSet::from_iter(leaving));
        let left = racks_of(&layout, layout.nodes.keys().filter(|it| !leaving.contains(it)));
        for Change { from, to, .. } in plan(&layout, &leaving).unwrap() {
            prop_assert!(racks_of(&layout, &to) >= racks_of(&layout, &from).min(left));
        }
        rebalance(&mut layout, &leaving);
        prop_assert!(plan(&layout, &leaving).unwrap().is_empty());
    }
}

#[test]
fn a_new_node_gets_its_share_of_each_topic_of_ten_thousand_partitions() {
    let partitions = (0..10_000).map(|it| (it / 100, vec![it % 3, (it + 1) % 3, (it + 2) % 3]));
    let (mut layout, nobody) = (layout(&[0; 4], partitions), BTreeSet::new());
    assert_eq!(rebalance(&mut layout, &nobody), 7500);
    assert_eq!(loads(&layout, &nobody, 1), [2500; 4]);

    let mut shares = BTreeMap::new();
    for (name, seats) in &layout.partitions {
        seats.replicas.iter().for_each(|node| *shares.entry((&name.topic, node)).or_insert(0) += 1);
    }
    assert!(shares.values().all(|share| (74..=76).contains(share)), "{shares:?}");
}

#[test]
fn what_cannot_be_done_is_named() {
    let mut layout = layout(&[0; 3], [(0, vec![0, 1])]);
    let name = layout.partitions.keys().next().unwrap().clone();
    let obstacle = |layout: &Layout, leaving: &[u32]| {
        plan(layout, &leaving.iter().copied().map(NodeId).collect()).err()
    };
    assert_eq!(obstacle(&layout, &[7]), Some(Obstacle::Unknown(NodeId(7))));
    assert_eq!(obstacle(&layout, &[0, 2]), Some(Obstacle::TooFewNodes(name.clone(), 2, 1)));

    layout.nodes.get_mut(&NodeId(1)).unwrap().is_live = false;
    assert_eq!(obstacle(&layout, &[]), Some(Obstacle::Down(NodeId(1))));
    assert_eq!(obstacle(&layout, &[1]), None);
    layout.partitions.get_mut(&name).unwrap().leader = None;
    assert_eq!(obstacle(&layout, &[1]), Some(Obstacle::Offline(name)));
}
