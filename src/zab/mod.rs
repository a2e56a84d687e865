//! Atomic broadcast for the metadata, generic over its payload. So far a quorum has one voter,
//! which elects itself, and commits a proposal by syncing its own log.

mod log;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::log::{Change, Entry, QuorumLog};
use crate::runtime::FileError;
use crate::storage::{Id, StorageError};

/// Epoch in the high 32 bits, counter in the low 32, so integer order is history order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Zxid(u64);

impl Zxid {
    fn first_of(epoch: Epoch) -> Self {
        Self(u64::from(epoch.0) << 32)
    }

    fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32)
    }

    /// `None` if the counter would wrap into an epoch that nobody has accepted.
    fn next(self) -> Option<Self> {
        (self.0 as u32 != u32::MAX).then_some(Self(self.0 + 1))
    }
}

/// Rises with each leader of the quorum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Epoch(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// A node with a particular disk. With another disk it has forgotten its promises.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voter {
    pub node: NodeId,
    pub directory: Id,
    /// Where its peers reach it, if it listens for any.
    pub address: Option<crate::config::HostPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub cluster_id: Id,
    pub voters: Vec<Voter>,
}

/// The leader's side of a quorum that agrees on a sequence of `T`.
pub struct Quorum<T> {
    log: QuorumLog<T>,
    membership: Membership,
    last: Zxid,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Quorum<T> {
    /// Whether `directory` holds a quorum's log.
    pub async fn exists(directory: &Path) -> Result<bool, StorageError> {
        QuorumLog::<T>::exists(directory).await
    }

    /// Durably forms a new cluster, whose one voter is `founder`.
    pub async fn form(directory: &Path, founder: Voter) -> Result<(), StorageError> {
        let membership = Membership { cluster_id: Id::random(), voters: vec![founder] };
        let snapshot =
            Entry::<T>::Snapshot { through: Zxid::default(), membership, state: Vec::new() };
        Ok(QuorumLog::create(directory, vec![snapshot]).await?)
    }

    /// Opens the log and leads a new epoch, which commits all of the history that is returned.
    pub async fn lead(directory: &Path, me: &Voter) -> Result<(Self, Vec<T>), StorageError> {
        let (log, entries) = QuorumLog::open(directory).await?;
        let (mut history, mut membership, mut accepted) = (Vec::new(), None, Epoch::default());
        for entry in entries {
            match entry {
                Entry::Snapshot { membership: members, state, .. } => {
                    (membership, history) = (Some(members), state)
                }
                Entry::AcceptedEpoch(epoch) => accepted = epoch,
                Entry::CurrentEpoch(_) => {}
                Entry::Proposal(_, Change::Membership(members)) => membership = Some(members),
                Entry::Proposal(_, Change::Payload(mut payload)) => history.append(&mut payload),
            }
        }
        let membership = membership.ok_or_else(|| log.damaged("it has no snapshot"))?;
        check_voter(&membership, me, directory)?;
        let mut quorum = Self { log, membership, last: Zxid::first_of(accepted) };
        quorum.begin_epoch().await?;
        Ok((quorum, history))
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Commits all of `payload` or none of it. After a shortage, none is committed and the quorum
    /// can go on; after any other error the outcome is unknown, and it must be dropped.
    pub async fn commit(&mut self, payload: Vec<T>) -> Result<Zxid, FileError> {
        if self.last.next().is_none() {
            self.begin_epoch().await?;
        }
        let zxid = self.last.next().expect("a new epoch has room");
        self.log.append(&[Entry::Proposal(zxid, Change::Payload(payload))]).await?;
        self.last = zxid;
        Ok(zxid)
    }

    /// Whether the log has grown enough since its snapshot to be worth replacing.
    pub fn wants_snapshot(&self) -> bool {
        self.log.has_outgrown_snapshot()
    }

    /// Replaces the history with `state`, a shorter sequence that has the same effect.
    pub async fn snapshot(&mut self, state: Vec<T>) -> Result<(), FileError> {
        let snapshot =
            Entry::Snapshot { through: self.last, membership: self.membership.clone(), state };
        let epoch = self.last.epoch();
        self.log
            .replace(vec![snapshot, Entry::AcceptedEpoch(epoch), Entry::CurrentEpoch(epoch)])
            .await
    }

    async fn begin_epoch(&mut self) -> Result<(), FileError> {
        let epoch = Epoch(self.last.epoch().0 + 1);
        self.log.append(&[Entry::AcceptedEpoch(epoch), Entry::CurrentEpoch(epoch)]).await?;
        self.last = Zxid::first_of(epoch);
        Ok(())
    }
}

fn check_voter(membership: &Membership, me: &Voter, directory: &Path) -> Result<(), StorageError> {
    let complaint = match &membership.voters[..] {
        [voter] if voter.directory != me.directory => {
            "comes from another data directory; put this one's own back".to_owned()
        }
        [voter] if voter.node != me.node => {
            let (owner, ours) = (voter.node.0, me.node.0);
            format!(
                "belongs to node {owner}, and this is node {ours}; pass --node-id {owner}, or choose another data directory"
            )
        }
        [_] => return Ok(()),
        _ => "belongs to a cluster of several nodes; run a newer Ringwater".to_owned(),
    };
    Err(StorageError::Unusable(format!("{} {complaint}", directory.display())))
}

#[cfg(test)]
mod tests;
