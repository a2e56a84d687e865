//! The last resort, when a majority of the voters is gone for good.

use std::path::Path;

use super::log::Log;
use super::store::LOG_FILE;
use crate::runtime::unblock;
use crate::storage::{Id, StorageError};
use crate::zab::{Change, Entry, Epoch, History, Member, Membership, Proposal, State, Zxid};

/// The log of a stopped node.
pub struct Survivor<S: State> {
    log: Log,
    history: History<S::Payload>,
}

impl<S: State> Survivor<S> {
    pub async fn open(directory: &Path) -> Result<Self, StorageError> {
        let path = directory.join(LOG_FILE);
        match unblock(move |disk| Log::read(disk, &path)).await? {
            Some((log, history)) if history.snapshot().is_some() => Ok(Self { log, history }),
            _ => Err(StorageError::Unusable(format!(
                "{} holds no metadata; choose another node",
                directory.display()
            ))),
        }
    }

    /// Its epoch, and how many proposals it has logged. The greatest survivor loses the least.
    pub fn standing(&self) -> (Epoch, u64) {
        (self.history.mark().current, self.history.length_at(self.history.last()).unwrap_or(0))
    }

    /// Makes this node the only voter, with all that it has logged, and then what `amend` gives.
    /// Commits that it lacks are lost.
    ///
    /// The cluster gets a new id, which is returned, so that no node can mix another history in.
    pub async fn secede(self, amend: impl FnOnce(&S) -> S::Payload) -> Result<Id, StorageError> {
        let amendment = Change::Payload(amend(&self.state()).into());
        let Self { mut log, mut history } = self;
        let (cluster_id, epoch) = (Id::random(), Epoch(history.mark().accepted.0 + 1));
        let voters = vec![Member { identity: log.owner().identity, address: None }];
        let alone = Change::Membership(Membership { cluster_id, voters, outgoing: None }.into());
        history.replay(Entry::AcceptedEpoch(epoch));
        for (counter, change) in (1..).zip([alone, amendment]) {
            history.replay(Entry::Proposal(Proposal { zxid: Zxid::new(epoch, counter), change }));
        }
        log.replace(history.to_entries()).await?;
        Ok(cluster_id)
    }

    fn state(&self) -> S {
        let snapshot = self.history.snapshot().expect("it was checked when the log was opened");
        let mut state = S::default();
        state.replay(&snapshot.state);
        self.history
            .payloads(snapshot.through, self.history.last())
            .for_each(|it| state.replay(it));
        state
    }
}
