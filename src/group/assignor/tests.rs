use std::collections::BTreeMap;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::{Assignor, Candidate, assign};
use crate::storage::{Id, PartitionKey, TopicId};

type Targets = Vec<Vec<PartitionKey>>;

fn topic(number: usize) -> TopicId {
    TopicId(Id(uuid::Uuid::from_u128(number as u128)))
}

/// Each member subscribes to some of the topics that have these `sizes`.
fn deal(assignor: Assignor, sizes: &[u32], wishes: &[Vec<usize>], before: &Targets) -> Targets {
    let topics =
        |wish: &Vec<usize>| wish.iter().map(|&number| (topic(number), sizes[number])).collect();
    let topics: Vec<BTreeMap<_, _>> = wishes.iter().map(topics).collect();
    let candidate = |member| Candidate {
        instance_id: None,
        subscription: wishes.iter().position(|wish| *wish == wishes[member]).unwrap(),
        target: before.get(member).map_or(&[], Vec::as_slice),
    };
    let candidates: Vec<_> = (0..wishes.len()).map(candidate).collect();
    let targets = assign(assignor, &candidates, &topics.iter().enumerate().collect());

    let mut dealt = targets.concat();
    dealt.sort();
    let wanted: BTreeMap<_, _> = topics.iter().flatten().collect();
    let all = wanted
        .into_iter()
        .flat_map(|(&topic, &size)| (0..size).map(move |index| PartitionKey { topic, index }));
    assert_eq!(dealt, all.collect::<Vec<_>>(), "each partition is dealt once");
    for (target, topics) in targets.iter().zip(&topics) {
        assert!(target.is_sorted() && target.iter().all(|key| topics.contains_key(&key.topic)));
    }
    targets
}

fn wishes() -> impl Strategy<Value = Vec<Vec<usize>>> {
    vec(btree_set(0..6_usize, 0..6).prop_map(|topics| topics.into_iter().collect()), 1..12)
}

proptest! {
    #[test]
    fn uniform_leaves_no_move_that_would_even_the_load_and_then_moves_nothing(
        (sizes, later_sizes) in (vec(1..40_u32, 6), vec(1..40_u32, 6)),
        (wishes, later_wishes) in (wishes(), wishes()),
    ) {
        let before = deal(Assignor::Uniform, &sizes, &wishes, &Vec::new());
        let after = deal(Assignor::Uniform, &later_sizes, &later_wishes, &before);
        for owner in &after {
            for (other, wish) in after.iter().zip(&later_wishes) {
                let could_take = owner.iter().any(|key| wish.iter().any(|&it| topic(it) == key.topic));
                prop_assert!(!could_take || owner.len() <= other.len() + 1);
            }
        }
        prop_assert_eq!(deal(Assignor::Uniform, &later_sizes, &later_wishes, &after), after);
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_takes_or_a_leaver_had(sizes in vec(1..60_u32, 3), count in 1..20_usize) {
        let all = |count| vec![vec![0, 1, 2]; count];
        let fewer = deal(Assignor::Uniform, &sizes, &all(count), &Vec::new());
        let more = deal(Assignor::Uniform, &sizes, &all(count + 1), &fewer);
        let again = deal(Assignor::Uniform, &sizes, &all(count), &more);
        for member in 0..count {
            let is_kept = |key| fewer[member].contains(key) && again[member].contains(key);
            prop_assert!(more[member].iter().all(is_kept));
        }
    }

    #[test]
    fn range_deals_every_partition_once(sizes in vec(1..40_u32, 6), wishes in wishes()) {
        deal(Assignor::Range, &sizes, &wishes, &Vec::new());
    }
}

#[test]
fn range_cuts_topics_of_one_size_alike() {
    let targets = deal(Assignor::Range, &[5, 5], &vec![vec![0, 1]; 3], &Vec::new());
    let indexes =
        |target: Vec<PartitionKey>| target.iter().map(|key| key.index).collect::<Vec<_>>();
    let indexes: Vec<_> = targets.into_iter().map(indexes).collect();
    assert_eq!(indexes, [vec![0, 1, 0, 1], vec![2, 3, 2, 3], vec![4, 4]]);
}

#[test]
fn range_puts_static_members_first_in_the_order_of_their_instances() {
    let topics = BTreeMap::from([(topic(0), 3)]);
    let candidates = [None, Some("b"), Some("a")].map(|instance_id| Candidate {
        instance_id,
        subscription: 0,
        target: &[],
    });
    let targets = assign(Assignor::Range, &candidates, &[(0, &topics)].into());
    assert_eq!(targets.concat().iter().map(|key| key.index).collect::<Vec<_>>(), [2, 1, 0]);
}
