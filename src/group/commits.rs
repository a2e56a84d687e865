//! The offsets that a group has committed, and those that wait for the end of a transaction.

use std::collections::{BTreeMap, BTreeSet};

use super::stored::Record;
use super::{Text, Turn};
use crate::controller::Image;
use crate::record::{Marker, Offset, Outcome, ProducerId, Timestamp};
use crate::storage::{TopicId, TopicName};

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

#[derive(Default)]
pub(super) struct Offsets {
    settled: Table,
    /// None is empty.
    pending: BTreeMap<ProducerId, Table>,
}

/// Each commit with the place of its record.
#[derive(Default)]
struct Table(BTreeMap<TopicName, BTreeMap<i32, (Commit, Offset)>>);

impl Commit {
    pub(super) fn is_of_current_topic(&self, topic: &str, image: &Image) -> bool {
        image.topic_named(topic).is_some_and(|topic| self.topic_id.is_none_or(|id| id == topic.id))
    }
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.settled.0.is_empty() && self.pending.is_empty()
    }

    pub fn get(&self, topic: &str, index: i32) -> Option<&Commit> {
        self.settled.get(topic, index).map(|(commit, _)| commit)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TopicName, i32, &Commit)> {
        self.settled.iter()
    }

    pub fn is_pending(&self, topic: &str, index: i32) -> bool {
        self.pending.values().any(|table| table.get(topic, index).is_some())
    }

    pub fn write(
        &mut self,
        turn: &mut Turn<'_>,
        topic: TopicName,
        index: i32,
        commit: Option<Commit>,
    ) {
        turn.write(&Record::Offset(topic.clone(), index, commit.clone()));
        self.set(topic, index, commit, turn.offset, turn.transaction.map(|producer| producer.id));
    }

    /// A tombstone deletes what is pending too.
    pub fn set(
        &mut self,
        topic: TopicName,
        index: i32,
        commit: Option<Commit>,
        at: Offset,
        pending_for: Option<ProducerId>,
    ) {
        if let Some(commit) = commit {
            let table =
                pending_for.map_or(&mut self.settled, |id| self.pending.entry(id).or_default());
            table.0.entry(topic).or_default().insert(index, (commit, at));
        } else {
            self.settled.remove(&topic, index);
            self.pending.values_mut().for_each(|table| table.remove(&topic, index));
            self.pending.retain(|_, table| !table.0.is_empty());
        }
    }

    /// As for compaction, it is the later record that counts, and not the later marker.
    pub fn end_transaction(&mut self, marker: Marker) {
        let pending =
            self.pending.remove(&marker.producer).filter(|_| marker.outcome == Outcome::Commit);
        for (topic, partitions) in pending.into_iter().flat_map(|table| table.0) {
            let settled = self.settled.0.entry(topic).or_default();
            for (index, (commit, at)) in partitions {
                if settled.get(&index).is_none_or(|known| known.1 < at) {
                    settled.insert(index, (commit, at));
                }
            }
        }
    }

    /// Deletes a partition's offset, and those pending for it, if all of them are doomed.
    pub fn delete_where(
        &mut self,
        turn: &mut Turn<'_>,
        is_doomed: impl Fn(&TopicName, &Commit) -> bool,
    ) {
        let tables = || self.pending.values().chain([&self.settled]);
        let is_spared = |topic: &TopicName, index| {
            tables().filter_map(|table| table.get(topic, index)).any(|it| !is_doomed(topic, &it.0))
        };
        let doomed = tables()
            .flat_map(Table::iter)
            .filter(|&(topic, index, commit)| is_doomed(topic, commit) && !is_spared(topic, index));
        let doomed: BTreeSet<_> = doomed.map(|(topic, index, _)| (topic.clone(), index)).collect();
        doomed.into_iter().for_each(|(topic, index)| self.write(turn, topic, index, None));
    }

    /// Like [`Self::delete_where`], but it spares every partition for which an offset is pending.
    pub fn delete_settled_where(
        &mut self,
        turn: &mut Turn<'_>,
        is_doomed: impl Fn(&TopicName, &Commit) -> bool,
    ) {
        let doomed = self.iter().filter(|&(topic, index, commit)| {
            is_doomed(topic, commit) && !self.is_pending(topic, index)
        });
        let doomed: Vec<_> = doomed.map(|(topic, index, _)| (topic.clone(), index)).collect();
        doomed.into_iter().for_each(|(topic, index)| self.write(turn, topic, index, None));
    }
}

impl Table {
    fn get(&self, topic: &str, index: i32) -> Option<&(Commit, Offset)> {
        self.0.get(topic)?.get(&index)
    }

    fn iter(&self) -> impl Iterator<Item = (&TopicName, i32, &Commit)> {
        self.0
            .iter()
            .flat_map(|(topic, all)| all.iter().map(move |(&index, it)| (topic, index, &it.0)))
    }

    fn remove(&mut self, topic: &str, index: i32) {
        if let Some(partitions) = self.0.get_mut(topic) {
            partitions.remove(&index);
            if partitions.is_empty() {
                self.0.remove(topic);
            }
        }
    }
}
