//! Getting a transaction's markers to the leaders of its partitions, and writing them there. Those of
//! one turn share their sends, their writes and their sync.
//!
//! Under the first protocol, only its place tells a marker from one of the producer's next
//! transaction. So a repeat must never be overtaken by the attempt that it repeats: each names the
//! leader epoch that it is meant for, and is appended in the order in which it was sent.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::errands::Errand;
use super::handlers::sift;
use crate::controller::OFFSETS_TOPIC;
use crate::protocol::ErrorCode;
use crate::record::{LeaderEpoch, Offset, Timestamp};
use crate::replication::{Acks, Leader};
use crate::runtime;
use crate::storage::PartitionKey;
use crate::transaction::{Partitions, Protocol, Verdict};

/// How long a marker waits for other replicas.
const PATIENCE: Duration = Duration::from_secs(5);

/// For the leader of that epoch, or else for whoever leads.
pub type Addressed = (PartitionKey, Option<LeaderEpoch>, Verdict);

impl Shard {
    /// Returns the partitions that may still lack the marker. One that has been deleted needs none.
    pub(super) async fn send_markers(
        self: &Rc<Self>,
        verdict: Verdict,
        partitions: Partitions,
    ) -> Partitions {
        let (image, mut unmarked) = (&self.metadata().image, Partitions::new());
        let mut by_leader = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (topic, index) in partitions {
            let key =
                image.topic_named(&topic).map(|topic| PartitionKey { topic: topic.id, index });
            let Some((key, state)) = key.and_then(|key| Some((key, image.partition(key)?))) else {
                continue;
            };
            match state.leader {
                Some(node) => by_leader
                    .entry(node)
                    .or_default()
                    .extend([((topic, index), (key, state.leader_epoch))]),
                None => drop(unmarked.insert((topic, index))),
            }
        }
        let send =
            |(node, (names, keys))| (names, self.send_errand(node, Errand::Mark(verdict, keys)));
        for (names, errand) in by_leader.into_iter().map(send).collect::<Vec<_>>() {
            let outcomes = errand.await.unwrap_or_default();
            // A partition that knows a later epoch has seen the end of this transaction.
            let is_done = |at: usize| {
                outcomes.get(at).is_some_and(|it| {
                    it.is_ok() || *it == Err(ErrorCode::InvalidProducerEpoch.code())
                })
            };
            unmarked.extend(
                names.into_iter().enumerate().filter(|(at, _)| !is_done(*at)).map(|it| it.1),
            );
        }
        unmarked
    }

    /// They are on their way to their owners when this returns, and end once every replica has synced.
    pub(super) fn write_markers(
        self: &Rc<Self>,
        markers: Vec<Result<Addressed, ErrorCode>>,
    ) -> impl Future<Output = impl Iterator<Item = Result<(), ErrorCode>> + use<>> + use<> {
        let (markers, gaps) = sift(markers.into_iter().map(|marker| {
            let owner = self.topics.borrow().owner(marker?.0);
            Ok((owner.ok_or(ErrorCode::NotLeaderOrFollower)?, marker?))
        }));
        let outcomes = self.scatter(markers, |owner, markers| {
            let started: Vec<_> =
                markers.into_iter().map(|marker| owner.append_marker(marker)).collect();
            let deadline = runtime::turn_time() + PATIENCE;
            async move {
                let mut outcomes = Vec::with_capacity(started.len());
                for append in started {
                    outcomes.push(match append {
                        Ok((leader, end)) => leader
                            .acknowledged(end, Acks::Synced, deadline)
                            .await
                            .map_err(Into::into),
                        Err(code) => Err(code),
                    });
                }
                outcomes
            }
        });
        async { gaps.fill(outcomes.await) }
    }

    fn append_marker(
        &self,
        (key, leader_epoch, verdict): Addressed,
    ) -> Result<(Rc<Leader>, Offset), ErrorCode> {
        let (leader, Verdict { marker, protocol }) = (self.leader(key, leader_epoch)?, verdict);
        let known = leader.log().producer(marker.producer);
        let is_late = known.is_some_and(|it| it.epoch == marker.epoch && it.open_since.is_some());
        if protocol == Protocol::Second && is_late && marker.epoch < i16::MAX {
            return Err(ErrorCode::InvalidProducerEpoch);
        }
        let groups =
            (*leader.log().id().topic == *OFFSETS_TOPIC).then(|| self.groups.of(leader.clone()));
        groups.iter().try_for_each(|groups| groups.ledger.ensure_loaded())?;

        let appended = leader
            .append_of_any_size(marker.to_batch(Timestamp(runtime::unix_millis())), Acks::Synced)?;
        groups.inspect(|groups| groups.end_transaction(marker));
        self.admissions.note_marker(verdict);
        Ok((leader, appended.end_offset))
    }
}
