//! One member of a KIP-848 group.

use std::time::Duration;

use super::{Holding, Subscription};
use crate::group::classic::Protocol;
use crate::group::{Text, Turn};
use crate::protocol::ErrorCode;
use crate::runtime::Instant;
use crate::storage::PartitionKey;

/// What a name counts as, besides its bytes.
const OVERHEAD_BYTES: usize = 32;

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<Text>,
    pub rack: Option<Text>,
    pub client_id: Text,
    pub host: Text,
    pub subscription: Subscription,
    pub rebalance_timeout: Duration,
    pub assignor: Option<Text>,
    pub classic: Option<ClassicTraits>,
}

/// Of a member that speaks the classic protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassicTraits {
    pub session_timeout: Duration,
    /// Never empty.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub(super) fn size_bytes(&self, id: &Text) -> usize {
        let Self { instance_id, rack, client_id, host, subscription, .. } = self;
        let names =
            [id, client_id, host, &subscription.pattern].into_iter().chain(instance_id).chain(rack);
        let names_bytes: usize =
            names.chain(&subscription.names).map(|it| OVERHEAD_BYTES + it.len()).sum();
        names_bytes
            + self
                .classic
                .iter()
                .flat_map(|it| &it.protocols)
                .map(Protocol::size_bytes)
                .sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct Member {
    pub profile: Profile,
    /// Its place among the group's.
    pub subscription: usize,
    /// Ascending.
    pub target: Vec<PartitionKey>,
    pub holding: Holding,
    pub expires: Instant,
    /// For it to give partitions up, or, if it is classic, to join or to sync.
    pub answer_by: Option<Instant>,
}

impl Member {
    /// A classic member has a session timeout of its own.
    pub fn renew(&mut self, turn: &mut Turn<'_>, session_timeout: Duration) {
        self.expires = turn.wake_in(
            self.profile.classic.as_ref().map_or(session_timeout, |it| it.session_timeout),
        );
    }

    /// Starts its rebalance timeout, unless that is running, or else stops it.
    pub fn await_answer_if(&mut self, turn: &mut Turn<'_>, is_owed: bool) {
        let timeout = self.profile.rebalance_timeout;
        self.answer_by = is_owed.then(|| self.answer_by.unwrap_or_else(|| turn.wake_in(timeout)));
    }

    pub fn check_epoch(&self, epoch: i32) -> Result<(), ErrorCode> {
        match self.profile.classic {
            _ if epoch == self.holding.epoch => Ok(()),
            Some(_) => Err(ErrorCode::IllegalGeneration),
            None => Err(ErrorCode::StaleMemberEpoch),
        }
    }
}
