//! Deals a KIP-848 group's partitions to its members. Each goes to one that subscribes to its topic.

mod range;
mod uniform;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::config::Assignor;
use crate::storage::{PartitionKey, TopicId};

/// A member. They come in the order of their ids.
pub struct Candidate<'a> {
    pub instance_id: Option<&'a str>,
    pub subscription: usize,
    /// What it was dealt last time.
    pub target: &'a [PartitionKey],
}

/// For each subscription, how many partitions each of its topics has.
pub type Subscriptions<'a> = BTreeMap<usize, &'a BTreeMap<TopicId, u32>>;

/// Topics that have the same subscribers. Most groups have one pool.
struct Pool {
    topics: Vec<(TopicId, u32)>,
    /// Their places among the candidates, ascending.
    members: Vec<usize>,
}

/// Each candidate's partitions, ascending.
pub fn assign(
    assignor: Assignor,
    candidates: &[Candidate<'_>],
    subscriptions: &Subscriptions<'_>,
) -> Vec<Vec<PartitionKey>> {
    let pools = pools(candidates, subscriptions);
    let mut targets = match assignor {
        Assignor::Uniform => uniform::assign(candidates, &pools),
        Assignor::Range => range::assign(candidates, pools),
    };
    targets.iter_mut().for_each(|target| target.sort_unstable());
    targets
}

fn pools(candidates: &[Candidate<'_>], subscriptions: &Subscriptions<'_>) -> Vec<Pool> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (place, candidate) in candidates.iter().enumerate() {
        members.entry(candidate.subscription).or_default().push(place);
    }
    let mut subscribers = BTreeMap::<_, Vec<_>>::new();
    for subscription in members.keys() {
        for (&topic, &count) in subscriptions[subscription] {
            subscribers.entry((topic, count)).or_default().push(subscription);
        }
    }
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    subscribers
        .into_iter()
        .for_each(|(topic, subscribers)| topics.entry(subscribers).or_default().push(topic));
    let pool = |(subscribers, topics): (Vec<&usize>, _)| {
        let mut members: Vec<_> =
            subscribers.into_iter().flat_map(|it| &members[it]).copied().collect();
        members.sort_unstable();
        Pool { topics, members }
    };
    topics.into_iter().map(pool).collect()
}
