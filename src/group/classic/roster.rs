//! The members of a classic group, and the protocols that they have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupRequest;

use crate::group::instances::Instances;
use crate::group::turn::millis;
use crate::group::{Caller, Text, Turn, keep};
use crate::protocol::ErrorCode;
use crate::runtime::Instant;

/// What a name or a protocol counts as, besides its bytes.
const OVERHEAD_BYTES: usize = 64;

/// For consumers, an assignor and a subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Text,
    pub metadata: Bytes,
}

impl Protocol {
    pub fn size_bytes(&self) -> usize {
        OVERHEAD_BYTES + self.name.len() + self.metadata.len()
    }
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<Text>,
    pub client_id: Text,
    pub host: Text,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
    /// In its order of preference, each once.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub fn new(caller: &Caller, asked: &JoinGroupRequest) -> Self {
        let mut seen = BTreeSet::new();
        let protocols = asked.protocols.iter().filter(|it| seen.insert(&it.name));
        let rebalance_ms =
            if caller.version == 0 { asked.session_timeout_ms } else { asked.rebalance_timeout_ms };
        Self {
            instance_id: asked.group_instance_id.as_deref().map(keep),
            client_id: caller.client_id.clone(),
            host: caller.host.clone(),
            rebalance_timeout: millis(rebalance_ms),
            session_timeout: millis(asked.session_timeout_ms),
            protocols: protocols
                .map(|it| Protocol {
                    name: keep(&it.name),
                    metadata: Bytes::copy_from_slice(&it.metadata),
                })
                .collect(),
        }
    }

    pub fn metadata_for(&self, protocol: Option<&Text>) -> Bytes {
        let chosen = self.protocols.iter().find(|it| Some(&it.name) == protocol);
        chosen.map(|it| it.metadata.clone()).unwrap_or_default()
    }

    pub(super) fn size_bytes(&self) -> usize {
        let names = self.instance_id.iter().chain([&self.client_id, &self.host]);
        let names_bytes: usize = names.map(|name| OVERHEAD_BYTES + name.len()).sum();
        names_bytes + self.protocols.iter().map(Protocol::size_bytes).sum::<usize>()
    }
}

/// How many members speak each protocol.
#[derive(Default)]
pub struct Support {
    members: usize,
    speakers: BTreeMap<Text, usize>,
}

impl Support {
    pub fn add(&mut self, protocols: &[Protocol]) {
        self.members += 1;
        protocols.iter().for_each(|it| *self.speakers.entry(it.name.clone()).or_default() += 1);
    }

    pub fn remove(&mut self, protocols: &[Protocol]) {
        self.members -= 1;
        for Protocol { name, .. } in protocols {
            match self.speakers.get_mut(name).expect("it was added") {
                1 => drop(self.speakers.remove(name)),
                count => *count -= 1,
            }
        }
    }

    pub fn member_count(&self) -> usize {
        self.members
    }

    /// The first of `protocols` that every member speaks.
    pub fn first_common<'a>(&self, protocols: &'a [Protocol]) -> Option<&'a Text> {
        let is_common =
            |name: &&Text| self.speakers.get(*name).copied().unwrap_or(0) == self.members;
        protocols.iter().map(|it| &it.name).find(is_common)
    }

    /// Each member votes for the common protocol that it likes best.
    pub fn elect<'a>(&self, members: impl Iterator<Item = &'a [Protocol]>) -> Option<Text> {
        let mut votes = BTreeMap::<_, usize>::new();
        members
            .filter_map(|it| self.first_common(it))
            .for_each(|name| *votes.entry(name).or_default() += 1);
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
    }
}

pub struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    pub expires: Instant,
}

#[derive(Default)]
pub struct Roster {
    members: BTreeMap<Text, Member>,

    pub instances: Instances,
    pub support: Support,
    /// Of the profiles.
    pub size_bytes: usize,
}

impl Roster {
    /// Adds a member, or changes its profile.
    pub fn put(&mut self, id: Text, profile: Profile) -> &mut Member {
        let (assignment, expires) =
            self.remove(&id).map(|it| (it.assignment, it.expires)).unwrap_or_default();
        self.instances.add(profile.instance_id.as_ref(), &id);
        self.support.add(&profile.protocols);
        self.size_bytes += profile.size_bytes();
        self.members.entry(id).or_insert(Member { profile, assignment, expires })
    }

    pub fn remove(&mut self, id: &Text) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.instances.remove(member.profile.instance_id.as_ref());
        self.support.remove(&member.profile.protocols);
        self.size_bytes -= member.profile.size_bytes();
        Some(member)
    }

    pub fn identify(&self, id: &Text, instance: Option<&Text>) -> Result<&Member, ErrorCode> {
        self.instances.check(id, instance)?;
        self.members.get(id).ok_or(ErrorCode::UnknownMemberId)
    }

    pub fn get(&self, id: &Text) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Member)> {
        self.members.iter()
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn assign(&mut self, assignment_of: impl Fn(&Text) -> Bytes) {
        self.members.iter_mut().for_each(|(id, member)| member.assignment = assignment_of(id));
    }

    pub fn renew(&mut self, turn: &mut Turn<'_>, id: &Text) {
        if let Some(member) = self.members.get_mut(id) {
            member.expires = turn.wake_in(member.profile.session_timeout);
        }
    }

    pub fn renew_all(&mut self, turn: &mut Turn<'_>) {
        self.members
            .values_mut()
            .for_each(|it| it.expires = turn.wake_in(it.profile.session_timeout));
    }

    pub fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|it| it.profile.rebalance_timeout).max().unwrap_or_default()
    }

    pub fn elect_protocol(&self) -> Option<Text> {
        self.support.elect(self.members.values().map(|it| &it.profile.protocols[..]))
    }
}
