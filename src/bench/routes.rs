//! Shares connections among a topic's leaders, and each leader's partitions among its consumers.

use crate::client::{Leader, Topic};

/// Each leader with its share of `connections`. None goes without, even if that makes more.
pub fn connections_per_leader(
    topic: &Topic,
    connections: usize,
) -> impl Iterator<Item = (&Leader, usize)> {
    let leaders = topic.leaders.len();
    let share = move |place| (connections + leaders - 1 - place) / leaders;
    topic.leaders.iter().enumerate().map(move |(place, leader)| (leader, share(place).max(1)))
}

/// Deals `partitions` into `hands`. With more hands than partitions, some get the same one.
pub fn deal<T: Copy>(partitions: &[T], hands: usize) -> impl Iterator<Item = Vec<T>> {
    let firsts = (0..partitions.len()).cycle().take(hands);
    firsts.map(move |first| partitions[first..].iter().step_by(hands).copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_are_shared_evenly_and_reach_every_leader() {
        let leader = Leader { address: "localhost:1".parse().unwrap(), partitions: Vec::new() };
        let topic =
            Topic { name: Default::default(), id: Default::default(), leaders: vec![leader; 3] };
        let shares =
            |count| connections_per_leader(&topic, count).map(|it| it.1).collect::<Vec<_>>();
        assert_eq!(shares(7), [3, 2, 2]);
        assert_eq!(shares(1), [1, 1, 1]);
    }

    #[test]
    fn every_partition_is_read_and_no_consumer_is_idle() {
        let dealt = |partitions: &[u8], hands| deal(partitions, hands).collect::<Vec<_>>();
        assert_eq!(dealt(&[0, 1, 2], 2), [vec![0, 2], vec![1]]);
        assert_eq!(dealt(&[0, 1], 3), [[0], [1], [0]]);
        assert!(dealt(&[], 3).is_empty());
    }
}
