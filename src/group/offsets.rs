//! A group's committed offsets: who may commit them, and when they are forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::membership::Members;
use super::stored::Record;
use super::{Group, Text, Turn};
use crate::controller::Image;
use crate::protocol::{ErrorCode, Failure};
use crate::record::Timestamp;
use crate::storage::{PartitionKey, TopicId, TopicName};

/// From this version of OffsetCommit on, a client knows KIP-848 and its error codes.
pub(super) const FIRST_WITH_MEMBER_EPOCH: i16 = 9;

/// The numbers are the client's, and are given back as they came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Text,
    pub time: Timestamp,
    /// Old clients may choose it.
    pub expires: Option<Timestamp>,
    /// It tells a topic from a later one of the same name. The oldest records lack it.
    pub topic_id: Option<TopicId>,
}

/// Who a client says that it is. One that has joined no group has a negative generation.
pub struct Committer {
    pub version: i16,
    pub generation: i32,
    pub member_id: Text,
    pub instance_id: Option<Text>,
}

#[derive(Default)]
pub(super) struct Offsets(BTreeMap<TopicName, BTreeMap<i32, Commit>>);

/// The topics whose offsets a group's members may need.
pub(super) enum Subscribed {
    /// They are not consumers, or have not said yet.
    Any,
    To(BTreeSet<Text>),
}

impl Subscribed {
    fn includes(&self, topic: &str) -> bool {
        !matches!(self, Self::To(topics) if !topics.contains(topic.as_bytes()))
    }
}

impl Commit {
    fn is_of_current_topic(&self, topic: &str, image: &Image) -> bool {
        image.topic_named(topic).is_some_and(|topic| self.topic_id.is_none_or(|id| id == topic.id))
    }
}

impl Offsets {
    pub fn set(&mut self, topic: TopicName, index: i32, commit: Option<Commit>) {
        if let Some(commit) = commit {
            self.0.entry(topic).or_default().insert(index, commit);
        } else if let Some(partitions) = self.0.get_mut(&topic) {
            partitions.remove(&index);
            if partitions.is_empty() {
                self.0.remove(&topic);
            }
        }
    }

    pub fn delete_where(
        &mut self,
        turn: &mut Turn<'_>,
        is_doomed: impl Fn(&TopicName, i32, &Commit) -> bool,
    ) {
        let doomed = self.iter().filter(|&(topic, index, commit)| is_doomed(topic, index, commit));
        let doomed: Vec<_> = doomed.map(|(topic, index, _)| (topic.clone(), index)).collect();
        doomed.into_iter().for_each(|(topic, index)| self.write(turn, topic, index, None));
    }

    fn get(&self, topic: &str, index: i32) -> Option<&Commit> {
        self.0.get(topic)?.get(&index)
    }

    fn iter(&self) -> impl Iterator<Item = (&TopicName, i32, &Commit)> {
        self.0
            .iter()
            .flat_map(|(topic, all)| all.iter().map(move |(&index, it)| (topic, index, it)))
    }

    fn write(&mut self, turn: &mut Turn<'_>, topic: TopicName, index: i32, commit: Option<Commit>) {
        turn.write(&Record::Offset(topic.clone(), index, commit.clone()));
        self.set(topic, index, commit);
    }
}

impl Group {
    /// Commits all of them, or none.
    pub fn commit(
        &mut self,
        turn: &mut Turn<'_>,
        committer: &Committer,
        commits: Vec<(TopicName, i32, Commit)>,
    ) -> Result<(), Failure> {
        match &mut self.members {
            Members::Classic(group) => group.check_commit(turn, committer)?,
            Members::Consumer(group) => {
                let key = |(_, index, commit): &(_, i32, Commit)| {
                    commit.topic_id.map(|topic| PartitionKey { topic, index: *index as u32 })
                };
                group.check_commit(committer, commits.iter().filter_map(key))?;
            }
            Members::NoGroup if committer.generation < 0 && commits.is_empty() => {}
            Members::NoGroup if committer.generation < 0 => {
                turn.ensure_room()?;
                self.members = Members::Classic(Box::default());
            }
            Members::NoGroup if committer.version >= FIRST_WITH_MEMBER_EPOCH => {
                self.ensure_exists()?
            }
            Members::NoGroup => return Err(ErrorCode::IllegalGeneration.into()),
        }
        for (topic, index, commit) in commits {
            self.offsets.write(turn, topic, index, Some(commit));
        }
        Ok(())
    }

    /// Only a KIP-848 member says who it is.
    pub fn check_fetch(&self, member_id: Option<&Text>, member_epoch: i32) -> Result<(), Failure> {
        match &self.members {
            Members::Consumer(group) if member_id.is_some() || member_epoch >= 0 => {
                group.check_fetch(member_id.unwrap_or(&Text::new()), member_epoch)
            }
            _ => Ok(()),
        }
    }

    /// A deleted topic's offsets are gone at once, although their records take a moment.
    pub fn offset(&self, turn: &Turn<'_>, topic: &str, index: i32) -> Option<&Commit> {
        self.offsets
            .get(topic, index)
            .filter(|commit| commit.is_of_current_topic(topic, turn.image))
    }

    /// In the order of topics and partitions.
    pub fn all_offsets(&self, turn: &Turn<'_>) -> impl Iterator<Item = (&TopicName, i32, &Commit)> {
        self.offsets
            .iter()
            .filter(|(topic, _, commit)| commit.is_of_current_topic(topic, turn.image))
    }

    pub fn delete_offsets(
        &mut self,
        turn: &mut Turn<'_>,
        partitions: Vec<(TopicName, i32)>,
    ) -> Result<Vec<Result<(), ErrorCode>>, Failure> {
        self.ensure_exists()?;
        if matches!(&self.members, Members::Classic(it) if !it.is_empty() && !it.has_consumers()) {
            return Err(ErrorCode::NonEmptyGroup.into());
        }
        let (subscribed, _) = self.subscribed(turn);
        let delete = |(topic, index): (TopicName, i32)| {
            if subscribed.includes(&topic) {
                return Err(ErrorCode::GroupSubscribedToTopic);
            }
            if self.offsets.get(&topic, index).is_some() {
                self.offsets.write(turn, topic, index, None);
            }
            Ok(())
        };
        Ok(partitions.into_iter().map(delete).collect())
    }

    pub(super) fn forget_deleted_topics(&mut self, turn: &mut Turn<'_>) {
        let image = turn.image;
        self.offsets
            .delete_where(turn, |topic, _, commit| !commit.is_of_current_topic(topic, image));
    }

    /// Deletes the offsets that nobody has needed for long enough, and then the group if it has nothing.
    pub(super) fn expire(&mut self, turn: &mut Turn<'_>) {
        let retention = Duration::from_mins(turn.config.offsets_retention_minutes.into());
        let ((subscribed, emptied), now) = (self.subscribed(turn), turn.time);
        self.offsets.delete_where(turn, |topic, _, commit| {
            let is_old = commit.time.max(emptied) <= now.before(retention);
            !subscribed.includes(topic) && commit.expires.map_or(is_old, |expires| expires <= now)
        });
        let is_awaited = matches!(&self.members, Members::Classic(it) if it.expects_members());
        if self.offsets.0.is_empty() && self.is_empty() && !is_awaited {
            self.erase_members(turn);
        }
    }

    /// And when the last member left, if it has.
    fn subscribed(&mut self, turn: &Turn<'_>) -> (Subscribed, Timestamp) {
        let (subscribed, changed) = match &mut self.members {
            Members::Classic(group) => (group.subscribed(), group.changed),
            Members::Consumer(group) => (group.subscribed(turn), group.changed),
            Members::NoGroup => (Subscribed::Any, Timestamp::NONE),
        };
        (subscribed, if self.is_empty() { changed } else { Timestamp::NONE })
    }
}
