//! KIP-848's groups, in which the coordinator assigns, and each member moves by itself.
//!
//! Any change in who wants what raises the *group epoch*. An assignor then gives each member a
//! *target*. With its heartbeats, a member's *holding* moves to its target: it first gives up what it
//! must, and is then given each new partition as that becomes free. So none ever has two owners.
//!
//! All but the deadlines changes only in [`ConsumerGroup::replay`], live as after a failover.

mod classic_members;
mod describe;
mod heartbeat;
mod holding;
mod member;
mod migration;
mod subscriptions;
mod target;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub use self::heartbeat::{JOINING, check_heartbeat};
pub use self::holding::{Holding, Owned, Progress};
use self::member::Member;
pub use self::member::{ClassicTraits, Profile};
pub use self::migration::upgrade;
pub use self::subscriptions::Subscription;
use self::subscriptions::Subscriptions;
use super::classic::Support;
use super::history::Deed;
use super::instances::Instances;
use super::offsets::Subscribed;
use super::stored::Record;
use super::turn::require;
use super::{Cause, Committer, Text, Turn};
use crate::protocol::{ErrorCode, Failure};
use crate::record::Timestamp;
use crate::runtime::Instant;
use crate::storage::PartitionKey;

/// A member's profile comes before its other records, and its tombstone after theirs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// With a hash of the subscribed topics and their sizes.
    GroupEpoch(Option<(i32, i64)>),
    Profile(Text, Option<Box<Profile>>),
    /// The group epoch for which the targets were made, and when.
    TargetEpoch(Option<(i32, Timestamp)>),
    /// The partitions ascend.
    Target(Text, Option<Vec<PartitionKey>>),
    Holding(Text, Option<Holding>),
}

impl Change {
    pub fn is_tombstone(&self) -> bool {
        use Change::*;
        matches!(
            self,
            GroupEpoch(None)
                | TargetEpoch(None)
                | Profile(_, None)
                | Target(_, None)
                | Holding(_, None)
        )
    }
}

/// No member's epoch is above `target_epoch`, nor that above `epoch`.
#[derive(Default)]
pub struct ConsumerGroup {
    epoch: i32,
    topics_hash: i64,
    /// When the epoch last rose.
    pub changed: Timestamp,
    target_epoch: i32,
    assigned: Timestamp,
    members: BTreeMap<Text, Member>,

    instances: Instances,
    /// How many members hold each partition. More than one only if a classic leader has had it so.
    held: FxHashMap<PartitionKey, u32>,
    subscriptions: Subscriptions,
    /// Of the classic members.
    support: Support,
    /// Of the profiles.
    size_bytes: usize,
    /// When it last wrote a record, or was loaded.
    stirred_at: Instant,
}

impl ConsumerGroup {
    /// Of a group that has no members yet.
    pub fn first_records() -> Vec<Change> {
        vec![Change::GroupEpoch(Some((1, 0))), Change::TargetEpoch(Some((1, Timestamp(0))))]
    }

    pub fn write(&mut self, turn: &mut Turn<'_>, change: Change) {
        let record = Record::Consumer(change);
        turn.write(&record);
        let Record::Consumer(change) = record else { unreachable!() };
        self.replay(change, turn.time);
        self.stirred_at = turn.now;
    }

    pub fn replay(&mut self, change: Change, time: Timestamp) {
        match change {
            Change::GroupEpoch(epoch) => {
                (self.epoch, self.topics_hash) = epoch.unwrap_or_default();
                self.changed = time;
            }
            Change::TargetEpoch(epoch) => {
                (self.target_epoch, self.assigned) = epoch.unwrap_or_default()
            }
            Change::Profile(id, profile) => self.set_profile(id, profile),
            Change::Target(id, target) => {
                self.members
                    .entry(id)
                    .and_modify(|member| member.target = target.unwrap_or_default());
            }
            Change::Holding(id, holding) => self.set_holding(&id, holding.unwrap_or_default()),
        }
    }

    /// A member that is behind may commit what it has had since before that epoch (KIP-1251).
    pub fn check_commit(
        &self,
        turn: &Turn<'_>,
        committer: &Committer,
        mut partitions: impl Iterator<Item = PartitionKey>,
    ) -> Result<(), Failure> {
        if committer.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let member @ Member { holding, .. } = self.member(&committer.member_id)?;
        if member.profile.classic.is_none()
            && !committer.knows_member_epochs
            && turn.transaction.is_none()
        {
            return Err(ErrorCode::UnsupportedVersion.into());
        }
        let had_it =
            |key| holding.held_since(key).is_some_and(|since| since <= committer.generation);
        match committer.generation {
            epoch if epoch < holding.epoch && partitions.all(had_it) => Ok(()),
            epoch if epoch != holding.epoch && !committer.knows_member_epochs => {
                Err(ErrorCode::IllegalGeneration.into())
            }
            epoch => Ok(member.check_epoch(epoch)?),
        }
    }

    pub fn check_fetch(&self, id: &Text, epoch: i32) -> Result<(), Failure> {
        Ok(self.member(id)?.check_epoch(epoch)?)
    }

    pub fn tick(&mut self, turn: &mut Turn<'_>) {
        let mut gone = Vec::new();
        for (id, member) in &self.members {
            match member.answer_by.filter(|&at| at < member.expires) {
                None if member.expires <= turn.now => gone.push((id.clone(), Deed::FellSilent)),
                Some(at) if at <= turn.now => gone.push((id.clone(), Deed::TookTooLong)),
                at => _ = turn.wake_by(at.unwrap_or(member.expires)),
            }
        }
        gone.iter().for_each(|(id, _)| self.remove(turn, id));
        if let Some((id, deed)) = gone.first() {
            self.rebalance(turn, deed.by(id, None));
        }
    }

    pub fn renew_sessions(&mut self, turn: &mut Turn<'_>) {
        let session_timeout = turn.timers().session_timeout;
        for member in self.members.values_mut() {
            member.renew(turn, session_timeout);
            member.answer_by = None;
            member.await_answer_if(turn, member.holding.progress == Progress::Revoking);
        }
        self.stirred_at = turn.now;
    }

    pub fn erase(mut self, turn: &mut Turn<'_>) {
        while let Some(id) = self.members.keys().next().cloned() {
            self.remove(turn, &id);
        }
        self.write(turn, Change::TargetEpoch(None));
        self.write(turn, Change::GroupEpoch(None));
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn subscribed(&mut self, turn: &Turn<'_>) -> Subscribed {
        self.subscriptions.resolve(turn);
        Subscribed::To(self.subscriptions.topic_names(turn.image))
    }

    fn member(&self, id: &Text) -> Result<&Member, ErrorCode> {
        self.members.get(id).ok_or(ErrorCode::UnknownMemberId)
    }

    fn member_mut(&mut self, id: &Text) -> &mut Member {
        self.members.get_mut(id).expect("it has been identified")
    }

    fn identify(&self, id: &Text, instance: Option<&Text>) -> Result<&Member, ErrorCode> {
        self.instances.check(id, instance).and_then(|()| self.member(id))
    }

    /// Adds the member or brings it up to date, in the place of the `earlier` one if there is one.
    /// Returns why the group must rebalance, if it must.
    fn admit(
        &mut self,
        turn: &mut Turn<'_>,
        id: &Text,
        earlier: Option<&Text>,
        profile: Profile,
    ) -> Result<Option<Deed>, Failure> {
        self.ensure_room(turn, id, earlier, &profile)?;
        let before = earlier.and_then(|id| self.members.get(id));
        let deed = match before.map(|member| &member.profile) {
            None => Some(Deed::Joined),
            Some(before) if before.subscription != profile.subscription => {
                Some(Deed::ChangedSubscription)
            }

            Some(before) if *before == profile && earlier == Some(id) => return Ok(None),
            Some(_) => None,
        };

        let changes_vote = before.is_some_and(|it| it.profile.assignor != profile.assignor);
        let elected = changes_vote.then(|| self.assignor(turn.config));
        match earlier.filter(|earlier| *earlier != id && before.is_some()) {
            Some(earlier) => self.replace(turn, earlier, id, profile),
            None => self.write(turn, Change::Profile(id.clone(), Some(profile.into()))),
        }
        let has_new_assignor = elected.is_some_and(|it| it != self.assignor(turn.config));
        Ok(deed.or(has_new_assignor.then_some(Deed::Rejoined)))
    }

    fn ensure_room(
        &self,
        turn: &Turn<'_>,
        id: &Text,
        earlier: Option<&Text>,
        profile: &Profile,
    ) -> Result<(), Failure> {
        let freed_bytes = earlier.and_then(|id| Some(self.members.get(id)?.profile.size_bytes(id)));
        let has_seat =
            freed_bytes.is_some() || self.members.len() < turn.config.max_consumer_members;
        require(
            has_seat,
            ErrorCode::GroupMaxSizeReached,
            "it has group.consumer.max.size members",
        )?;
        let size_bytes = self.size_bytes - freed_bytes.unwrap_or(0) + profile.size_bytes(id);
        turn.ensure_fits(self.size_bytes, size_bytes)?;
        self.subscriptions.check(&profile.subscription)
    }

    /// A static member has restarted, and takes over its partitions.
    fn replace(&mut self, turn: &mut Turn<'_>, earlier: &Text, id: &Text, profile: Profile) {
        let Member { target, holding, .. } = &self.members[earlier];
        let (target, holding) = (target.clone(), holding.restarted());
        self.remove(turn, earlier);
        self.write(turn, Change::Profile(id.clone(), Some(profile.into())));
        self.write(turn, Change::Target(id.clone(), Some(target)));
        self.write(turn, Change::Holding(id.clone(), Some(holding)));
    }

    fn remove(&mut self, turn: &mut Turn<'_>, id: &Text) {
        self.write(turn, Change::Holding(id.clone(), None));
        self.write(turn, Change::Target(id.clone(), None));
        self.write(turn, Change::Profile(id.clone(), None));
    }

    fn rebalance(&mut self, turn: &mut Turn<'_>, cause: Cause) {
        turn.note_rebalance(self.epoch, cause);
        let topics_hash = self.subscriptions.resolve(turn);
        self.write(turn, Change::GroupEpoch(Some((self.epoch.saturating_add(1), topics_hash))));
        if self.is_empty() {
            // There is nothing to assign, and so no reason for the next member to wait.
            self.write(turn, Change::TargetEpoch(Some((self.epoch, Timestamp(0)))));
        }
    }

    /// Rebalances if there is `cause`, or if the subscribed topics have changed.
    fn rebalance_if_due(&mut self, turn: &mut Turn<'_>, cause: Option<Cause>) {
        let have_topics_changed = self.subscriptions.resolve(turn) != self.topics_hash;
        if let Some(cause) = cause.or(have_topics_changed.then_some(Cause::TopicsChanged)) {
            self.rebalance(turn, cause);
        }
    }

    fn set_profile(&mut self, id: Text, profile: Option<Box<Profile>>) {
        // The new subscription first, so that one which stays is not resolved again.
        let profile =
            profile.map(|profile| (self.subscriptions.add(&profile.subscription), *profile));
        let earlier =
            self.members.remove(&id).inspect(|Member { profile, subscription, .. }| {
                self.subscriptions.remove(*subscription);
                self.instances.remove(profile.instance_id.as_ref());
                profile.classic.iter().for_each(|classic| self.support.remove(&classic.protocols));
                self.size_bytes -= profile.size_bytes(&id);
            });
        if let Some((subscription, profile)) = profile {
            self.instances.add(profile.instance_id.as_ref(), &id);
            profile.classic.iter().for_each(|classic| self.support.add(&classic.protocols));
            self.size_bytes += profile.size_bytes(&id);
            self.members
                .insert(id, Member { profile, subscription, ..earlier.unwrap_or_default() });
        }
    }

    fn set_holding(&mut self, id: &Text, holding: Holding) {
        let Some(member) = self.members.get_mut(id) else { return };
        holding.partitions().for_each(|key| *self.held.entry(key).or_default() += 1);
        for key in std::mem::replace(&mut member.holding, holding).partitions() {
            match self.held.get_mut(&key).expect("it was counted") {
                1 => drop(self.held.remove(&key)),
                count => *count -= 1,
            }
        }
    }
}
