//! What a group's members subscribe to. Most have the same, so each distinct one is resolved once.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use slab::Slab;

use crate::controller::Image;
use crate::coordination::compile_pattern;
use crate::group::turn::require;
use crate::group::{Text, Turn, keep};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::TopicId;

/// Each is matched against every topic's name whenever the topics change.
const MAX_PATTERNS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub names: BTreeSet<Text>,
    /// A regular expression for whole names, unless it is empty.
    pub pattern: Text,
}

/// How many partitions each topic has.
pub type Topics = BTreeMap<TopicId, u32>;

struct Interest {
    subscription: Subscription,
    members: usize,
    topics: Topics,
    /// Of the topics, when they were looked up.
    version: Option<u64>,
}

#[derive(Default)]
pub struct Subscriptions {
    distinct: Slab<Interest>,
    /// Of all their topics, and the version of the topics for which that holds.
    hash: Option<(i64, u64)>,
}

impl Subscriptions {
    pub fn check(&self, subscription: &Subscription) -> Result<(), Failure> {
        if subscription.pattern.is_empty() || self.find(subscription).is_some() {
            return Ok(());
        }

        let count =
            self.distinct.iter().filter(|(_, it)| !it.subscription.pattern.is_empty()).count();
        let reason = format!("a group may have {MAX_PATTERNS} different subscriptions by pattern");
        require(count < MAX_PATTERNS, ErrorCode::GroupMaxSizeReached, &reason)
    }

    /// Returns its place.
    pub fn add(&mut self, subscription: &Subscription) -> usize {
        let place = self.find(subscription).unwrap_or_else(|| {
            self.hash = None;
            let subscription = subscription.clone();
            self.distinct.insert(Interest {
                subscription,
                members: 0,
                topics: Topics::new(),
                version: None,
            })
        });
        self.distinct[place].members += 1;
        place
    }

    pub fn remove(&mut self, place: usize) {
        self.distinct[place].members -= 1;
        if self.distinct[place].members == 0 {
            self.distinct.remove(place);
            self.hash = None;
        }
    }

    /// Looks the topics up, if anything has changed. Returns a hash of them all, or 0 for none.
    pub fn resolve(&mut self, turn: &Turn<'_>) -> i64 {
        if let Some((hash, _)) = self.hash.filter(|&(_, version)| version == turn.topics_version) {
            return hash;
        }
        for (_, interest) in
            self.distinct.iter_mut().filter(|it| it.1.version != Some(turn.topics_version))
        {
            interest.topics = interest.subscription.look_up(turn.image);
            interest.version = Some(turn.topics_version);
        }
        let topics = self.all_topics();
        let hash = if topics.is_empty() { 0 } else { FxBuildHasher.hash_one(topics) as i64 };
        self.hash.insert((hash, turn.topics_version)).0
    }

    pub fn topics(&self, place: usize) -> &Topics {
        &self.distinct[place].topics
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Topics)> {
        self.distinct.iter().map(|(place, interest)| (place, &interest.topics))
    }

    pub fn all_topics(&self) -> Topics {
        self.iter().flat_map(|(_, topics)| topics.clone()).collect()
    }

    pub fn topic_names(&self, image: &Image) -> BTreeSet<Text> {
        self.all_topics().keys().filter_map(|id| Some(keep(&image.topics.get(id)?.name))).collect()
    }

    fn find(&self, subscription: &Subscription) -> Option<usize> {
        self.distinct
            .iter()
            .find(|(_, it)| it.subscription == *subscription)
            .map(|(place, _)| place)
    }
}

impl Subscription {
    fn look_up(&self, image: &Image) -> Topics {
        let regex =
            Some(&self.pattern).filter(|it| !it.is_empty()).and_then(|it| compile_pattern(it).ok());
        let matching = regex
            .iter()
            .flat_map(|regex| image.topics.values().filter(|it| regex.is_match(&it.name)));
        let named = self.names.iter().filter_map(|name| image.topic_named(name));
        named.chain(matching).map(|topic| (topic.id, topic.partitions.len() as u32)).collect()
    }
}
