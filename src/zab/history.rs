//! All that a node must remember: two epochs, a snapshot, and the proposals since. It changes only
//! by replaying an [`Entry`], live and after a restart alike.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Epoch, Membership, Zxid};

/// Stored in postcard's encoding. Add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Entry<P> {
    /// Takes the place of every proposal so far.
    Snapshot(Snapshot<P>),
    /// A promise to ignore the leaders of older epochs.
    AcceptedEpoch(Epoch),
    /// What precedes this includes the whole history that this epoch's leader began with.
    CurrentEpoch(Epoch),
    Proposal(Proposal<P>),
    /// Withdraws the later proposals.
    CutAfter(Zxid),
}

/// Stands for every proposal up to `through`, all of which are committed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Snapshot<P> {
    pub through: Zxid,
    /// How many proposals those are.
    pub length: u64,
    pub membership: Arc<Membership>,
    pub state: Arc<P>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proposal<P> {
    pub zxid: Zxid,
    pub change: Change<P>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Change<P> {
    Payload(Arc<P>),
    Membership(Arc<Membership>),
    /// Its commit shows that its leader had not been deposed when it was proposed.
    Nothing,
}

/// How far a history has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mark {
    pub accepted: Epoch,
    pub current: Epoch,
    pub last: Zxid,
}

/// `base <= snapshot.through <= mark.last`, and `proposals` are all that follow `base`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct History<P> {
    mark: Mark,
    /// A node has none until it has founded a cluster or joined one.
    snapshot: Option<Snapshot<P>>,
    /// Proposals are kept for one snapshot longer than they must, for followers that lag a little.
    base: Zxid,
    proposals: VecDeque<Proposal<P>>,
    /// The last membership, and where it stands.
    membership: Option<(Zxid, Arc<Membership>)>,
}

impl<P> Default for History<P> {
    fn default() -> Self {
        Self {
            mark: Mark::default(),
            snapshot: None,
            base: Zxid::default(),
            proposals: VecDeque::new(),
            membership: None,
        }
    }
}

impl<P: Clone> History<P> {
    pub fn replay(&mut self, entry: Entry<P>) {
        match entry {
            Entry::Snapshot(snapshot) => {
                (self.base, self.mark.last) = (snapshot.through, snapshot.through);
                self.proposals.clear();
                self.snapshot = Some(snapshot);
                self.membership = self.membership_at(self.base);
            }
            Entry::AcceptedEpoch(epoch) => self.mark.accepted = epoch,
            Entry::CurrentEpoch(epoch) => self.mark.current = epoch,
            Entry::Proposal(proposal) => {
                assert!(
                    self.mark.last < proposal.zxid,
                    "{:?} after {:?}",
                    proposal.zxid,
                    self.mark
                );
                if let Change::Membership(membership) = &proposal.change {
                    self.membership = Some((proposal.zxid, membership.clone()));
                }
                self.mark.last = proposal.zxid;
                self.proposals.push_back(proposal);
            }
            Entry::CutAfter(zxid) => {
                self.proposals.truncate(self.count_through(zxid));
                self.mark.last = zxid;
                self.membership = self.membership_at(zxid);
            }
        }
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    pub fn last(&self) -> Zxid {
        self.mark.last
    }

    pub fn snapshot(&self) -> Option<&Snapshot<P>> {
        self.snapshot.as_ref()
    }

    /// The last one, committed or not.
    pub fn membership(&self) -> Option<&Arc<Membership>> {
        self.membership.as_ref().map(|(_, membership)| membership)
    }

    /// Whether the last membership stands at or before `zxid`.
    pub fn has_membership_by(&self, zxid: Zxid) -> bool {
        self.membership.as_ref().is_some_and(|(proposed, _)| *proposed <= zxid)
    }

    /// The last zxid at or before `zxid`, unless that has been trimmed away.
    pub fn floor(&self, zxid: Zxid) -> Option<Zxid> {
        let last_proposal = self.proposals.range(..self.count_through(zxid)).next_back();
        (self.base <= zxid).then(|| last_proposal.map_or(self.base, |proposal| proposal.zxid))
    }

    /// Whether `zxid` is in this history, with all that follows it still at hand.
    pub fn holds(&self, zxid: Zxid) -> bool {
        self.floor(zxid) == Some(zxid)
    }

    /// The proposals after `after`, up to and including `through`.
    pub fn between(&self, after: Zxid, through: Zxid) -> impl Iterator<Item = &Proposal<P>> {
        self.proposals.range(self.count_through(after)..self.count_through(through.max(after)))
    }

    /// The payloads among those.
    pub fn payloads(&self, after: Zxid, through: Zxid) -> impl Iterator<Item = &P> {
        self.between(after, through).filter_map(|proposal| match &proposal.change {
            Change::Payload(payload) => Some(&**payload),
            _ => None,
        })
    }

    /// How many proposals there have ever been up to `zxid`, unless that has been trimmed away.
    pub fn length_at(&self, zxid: Zxid) -> Option<u64> {
        let snapshot = self.snapshot.as_ref().filter(|_| self.base <= zxid)?;
        let [there, here] = [zxid, snapshot.through].map(|zxid| self.count_through(zxid) as u64);
        Some(snapshot.length + there - here)
    }

    /// Takes `state` as the snapshot of what is committed, which is all up to `through`.
    pub(super) fn trim(&mut self, through: Zxid, state: P) {
        let (Some(length), Some((_, membership))) =
            (self.length_at(through), self.membership_at(through))
        else {
            return;
        };
        let snapshot = Snapshot { through, length, membership, state: state.into() };
        if let Some(earlier) = self.snapshot.replace(snapshot) {
            self.proposals.drain(..self.count_through(earlier.through));
            self.base = earlier.through;
        }
    }

    /// The fewest entries that build this history.
    pub(super) fn to_entries(&self) -> Vec<Entry<P>> {
        let through = self.snapshot.as_ref().map_or(self.base, |snapshot| snapshot.through);
        let proposals = self.between(through, self.last()).cloned().map(Entry::Proposal);
        let epochs =
            [Entry::AcceptedEpoch(self.mark.accepted), Entry::CurrentEpoch(self.mark.current)];
        self.snapshot
            .clone()
            .map(Entry::Snapshot)
            .into_iter()
            .chain(proposals)
            .chain(epochs)
            .collect()
    }

    fn count_through(&self, zxid: Zxid) -> usize {
        self.proposals.partition_point(|proposal| proposal.zxid <= zxid)
    }

    fn membership_at(&self, zxid: Zxid) -> Option<(Zxid, Arc<Membership>)> {
        let snapshot = self.snapshot.as_ref()?;
        let changes = self.between(snapshot.through, zxid).filter_map(|proposal| {
            let Change::Membership(membership) = &proposal.change else { return None };
            Some((proposal.zxid, membership))
        });
        let (zxid, membership) = changes.last().unwrap_or((snapshot.through, &snapshot.membership));
        Some((zxid, membership.clone()))
    }
}

impl<P: Clone> FromIterator<Entry<P>> for History<P> {
    fn from_iter<I: IntoIterator<Item = Entry<P>>>(entries: I) -> Self {
        let mut history = Self::default();
        entries.into_iter().for_each(|entry| history.replay(entry));
        history
    }
}
