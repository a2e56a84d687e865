//! Turning a live classic group into a KIP-848 group, and back. Every member keeps its partitions.

use super::{
    Change, ClassicTraits, ConsumerGroup, Holding, Owned, Profile, Progress, Subscription,
};
use crate::group::classic::embedded::{self, Named};
use crate::group::classic::{self, ClassicGroup, Snapshot};
use crate::group::turn::require;
use crate::group::{CONSUMER, Text, Turn};
use crate::protocol::{ErrorCode, Failure, Malformed};
use crate::record::Timestamp;

/// The records of the group that takes the place of `classic`.
pub fn upgrade(classic: &ClassicGroup, turn: &Turn<'_>) -> Result<Vec<Change>, Failure> {
    let need = |holds, otherwise| require(holds, ErrorCode::GroupIdNotFound, otherwise);
    let unreadable =
        |_| Failure::new(ErrorCode::GroupIdNotFound, "its classic members' metadata is malformed");
    let Snapshot { generation: epoch, protocol, members, .. } = classic.snapshot();
    need(classic.has_consumers(), "its classic members are not consumers")?;
    need(
        members.len() <= turn.config.max_consumer_members,
        "it has over group.consumer.max.size members",
    )?;

    let mut changes = vec![
        Change::GroupEpoch(Some((epoch, 0))),
        Change::TargetEpoch(Some((epoch, Timestamp(0)))),
    ];
    for (id, profile, assignment) in members {
        let (profile, owned) =
            Profile::of_classic(profile, protocol.as_ref()).map_err(unreadable)?;
        let (assigned, has_own_data) =
            embedded::decode_assignment(&assignment).map_err(unreadable)?;
        need(!has_own_data, "its classic members have an assignor whose data would be lost")?;
        let assigned: Owned = assigned.keys(turn.image).map(|key| (key, epoch)).collect();
        // A cooperative member may not have given up yet what the last generation took from it.
        let revoking = owned.keys(turn.image).filter(|key| !assigned.contains_key(key));
        let revoking: Owned = revoking.map(|key| (key, epoch)).collect();
        let progress = if revoking.is_empty() { Progress::Settled } else { Progress::Revoking };
        let holding = Holding { epoch, previous_epoch: epoch, progress, assigned, revoking };
        changes.push(Change::Profile(id.clone(), Some(profile.into())));
        changes.push(Change::Target(id.clone(), Some(holding.assigned_keys())));
        changes.push(Change::Holding(id, Some(holding)));
    }
    Ok(changes)
}

impl ConsumerGroup {
    /// If only classic members are left: the group that is to take its place. That has no leader
    /// unless every member has all that it should, so that it rebalances, also after a failover.
    pub fn downgrade(&self, turn: &Turn<'_>) -> Option<Snapshot> {
        let count = self.members.len();
        let may = turn.config.migration.downgrades && count <= turn.config.max_classic_members;
        if !may || count == 0 || self.support.member_count() < count {
            return None;
        }
        let member = |(id, member): (&Text, &super::Member)| {
            let Profile { instance_id, client_id, host, rebalance_timeout, classic, .. } =
                member.profile.clone();
            let ClassicTraits { session_timeout, protocols } = classic?;
            let keys = member.holding.assigned_keys();
            let assignment = embedded::encode_assignment(&protocols[0].metadata, &keys, turn.image);
            let profile = classic::Profile {
                instance_id,
                client_id,
                host,
                rebalance_timeout,
                session_timeout,
                protocols,
            };
            Some((id.clone(), profile, assignment))
        };
        let members: Vec<_> = self.members.iter().filter_map(member).collect();
        // Without a hash, it may have been upgraded in the middle of a rebalance.
        let is_settled = self.is_settled() && self.topics_hash != 0;
        Some(Snapshot {
            protocol_type: CONSUMER.into(),
            // No member knows of an epoch that this very turn has begun.
            generation: turn.rebalance.as_ref().map_or(self.epoch, |it| it.generation),
            protocol: Some(self.support.elect(members.iter().map(|it| &it.1.protocols[..]))?),
            leader: is_settled.then(|| members[0].0.clone()),
            changed: turn.time,
            members,
        })
    }
}

impl Profile {
    /// Also returns what it says that it has. Without a `protocol`, it goes by the member's first.
    pub(super) fn of_classic(
        profile: classic::Profile,
        protocol: Option<&Text>,
    ) -> Result<(Self, Named), Malformed> {
        let metadata =
            profile.metadata_for(protocol.or(profile.protocols.first().map(|it| &it.name)));
        let embedded::Subscription { topics, owned, rack, .. } =
            embedded::Subscription::decode(&metadata)?;
        let classic::Profile {
            instance_id,
            client_id,
            host,
            rebalance_timeout,
            session_timeout,
            protocols,
        } = profile;
        let profile = Self {
            instance_id,
            rack: rack.filter(|rack| !rack.is_empty()),
            client_id,
            host,
            subscription: Subscription {
                names: topics.into_iter().collect(),
                pattern: Text::new(),
            },
            rebalance_timeout,
            assignor: None,
            classic: Some(ClassicTraits { session_timeout, protocols }),
        };
        Ok((profile, owned))
    }
}
