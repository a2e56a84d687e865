//! A group's committed offsets: who may commit them, and when they are forgotten.

use std::collections::BTreeSet;
use std::time::Duration;

use super::membership::Members;
use super::{Commit, Group, Text, Turn};
use crate::protocol::{ErrorCode, Failure};
use crate::record::Timestamp;
use crate::storage::{PartitionKey, TopicName};

/// Who a client says that it is. One that has joined no group has a negative generation.
pub struct Committer {
    /// It knows KIP-848 and its error codes.
    pub knows_member_epochs: bool,
    pub generation: i32,
    pub member_id: Text,
    pub instance_id: Option<Text>,
}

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

impl Group {
    /// Commits all of them, or none.
    pub fn commit(
        &mut self,
        turn: &mut Turn<'_>,
        committer: &Committer,
        commits: Vec<(TopicName, i32, Commit)>,
    ) -> Result<(), Failure> {
        // Old transactional producers cannot say for which member they commit.
        let is_anonymous = committer.generation < 0
            && committer.member_id.is_empty()
            && committer.instance_id.is_none();
        match &mut self.members {
            Members::Classic(_) | Members::Consumer(_)
                if is_anonymous && turn.transaction.is_some() => {}
            Members::Classic(group) => group.check_commit(turn, committer)?,
            Members::Consumer(group) => {
                let key = |(_, index, commit): &(_, i32, Commit)| {
                    commit.topic_id.map(|topic| PartitionKey { topic, index: *index as u32 })
                };
                group.check_commit(turn, committer, commits.iter().filter_map(key))?;
            }
            Members::NoGroup if committer.generation < 0 && commits.is_empty() => {}
            Members::NoGroup if committer.generation < 0 => {
                turn.ensure_room()?;
                self.members = Members::Classic(Box::default());
            }
            Members::NoGroup if committer.knows_member_epochs => self.ensure_exists()?,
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

    /// Whether an open transaction has committed an offset for the partition.
    pub fn is_pending(&self, topic: &str, index: i32) -> bool {
        self.offsets.is_pending(topic, index)
    }

    /// In the order of topics and partitions.
    pub fn partitions_with_offsets(
        &self,
        turn: &Turn<'_>,
    ) -> impl Iterator<Item = (&TopicName, i32)> {
        let current = self
            .offsets
            .iter()
            .filter(|(topic, _, commit)| commit.is_of_current_topic(topic, turn.image));
        current.map(|(topic, index, _)| (topic, index))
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
            if self.offsets.get(&topic, index).is_some() || self.is_pending(&topic, index) {
                self.offsets.write(turn, topic, index, None);
            }
            Ok(())
        };
        Ok(partitions.into_iter().map(delete).collect())
    }

    pub(super) fn forget_deleted_topics(&mut self, turn: &mut Turn<'_>) {
        let image = turn.image;
        self.offsets.delete_where(turn, |topic, commit| !commit.is_of_current_topic(topic, image));
    }

    /// Deletes the offsets that nobody has needed for long enough, and then the group if it has nothing.
    pub(super) fn expire(&mut self, turn: &mut Turn<'_>) {
        let retention = Duration::from_mins(turn.config.offsets_retention_minutes.into());
        let ((subscribed, emptied), now) = (self.subscribed(turn), turn.time);
        self.offsets.delete_settled_where(turn, |topic, commit| {
            let is_old = commit.time.max(emptied) <= now.before(retention);
            !subscribed.includes(topic) && commit.expires.map_or(is_old, |expires| expires <= now)
        });
        let is_awaited = matches!(&self.members, Members::Classic(it) if it.expects_members());
        if self.offsets.is_empty() && self.is_empty() && !is_awaited {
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
