//! Lets a transaction into a partition only once its coordinator has stored that, so that a marker
//! is sure to follow. After its first batch, the partition's own state vouches for it.

use std::cell::{Cell, RefCell};
use std::num::NonZero;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;
use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::Shard;
use super::errands::{Errand, Outcomes};
use crate::controller::TRANSACTIONS_TOPIC;
use crate::coordination::{MAX_TEXT_BYTES, Text, partition_of};
use crate::protocol::{ErrorCode, Failure};
use crate::record::{Producer, ProducerId};
use crate::replication::Leader;
use crate::runtime::{self, Instant, Mutex, timeout_at};
use crate::storage::{PartitionKey, TopicName};
use crate::transaction::{Identity, Protocol, Verdict};
use crate::zab::Zxid;

/// A write that has waited for this long does not ask again.
const PATIENCE: Duration = Duration::from_secs(10);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(1);
const REMEMBERED_REFUSALS: NonZero<usize> = NonZero::new(10_000).unwrap();

/// The transaction that a write says it is part of.
#[derive(Clone)]
pub struct Claim {
    pub id: Text,
    pub producer: Identity,
    pub protocol: Protocol,
}

/// Asks a coordinator to add partitions to a transaction, or under the first protocol whether it has.
#[derive(Serialize, Deserialize)]
pub struct Enrolment {
    id: String,
    producer: Identity,
    protocol: Protocol,
    partitions: Vec<(TopicName, u32)>,
    /// A coordinator that does not know a topic yet would take it for deleted, and send it no marker.
    version: Zxid,
}

/// One shard's writes that wait for their coordinators.
pub struct Admissions {
    queues: RefCell<FxHashMap<ProducerId, Rc<Queue>>>,
    /// The first batches of producers that are new to their partitions, and are to try again.
    refused: RefCell<LruCache<(PartitionKey, ProducerId), Producer, FxBuildHasher>>,
}

#[derive(Default)]
struct Queue {
    front: Mutex<()>,
    /// Of those that could have ended the transaction which a waiting write belongs to.
    markers: Cell<u64>,
}

/// A write's place in its producer's queue.
pub struct Ticket {
    shard: Rc<Shard>,
    claim: Claim,
    queue: Rc<Queue>,
    deadline: Instant,
}

impl Claim {
    fn check_epoch_on(&self, leader: &Leader) -> Result<(), ErrorCode> {
        let is_fenced = leader
            .log()
            .producer(self.producer.id)
            .is_some_and(|it| it.epoch > self.producer.epoch);
        if is_fenced { Err(ErrorCode::InvalidProducerEpoch) } else { Ok(()) }
    }

    /// Whether its producer has that transaction open on the leader's partition.
    fn is_open_on(&self, leader: &Leader) -> bool {
        let known = leader.log().producer(self.producer.id);
        known.is_some_and(|it| it.epoch == self.producer.epoch && it.open_since.is_some())
    }
}

impl Default for Admissions {
    fn default() -> Self {
        let mut refused = LruCache::unbounded_with_hasher(FxBuildHasher);
        refused.resize(REMEMBERED_REFUSALS);
        Self { queues: RefCell::default(), refused: refused.into() }
    }
}

impl Admissions {
    /// Whether a write may be appended at once. It must not overtake one that waits.
    pub fn waves_through(&self, claim: &Claim, leader: &Leader) -> bool {
        claim.is_open_on(leader) && !self.queues.borrow().contains_key(&claim.producer.id)
    }

    /// One of the second protocol has a new epoch, which fences the writes that it makes late.
    pub fn note_marker(&self, Verdict { marker, protocol }: Verdict) {
        let queues = self.queues.borrow();
        let queue = queues.get(&marker.producer).filter(|_| protocol == Protocol::First);
        queue.inspect(|queue| queue.markers.update(|count| count + 1));
    }
}

impl Ticket {
    pub fn take(shard: &Rc<Shard>, claim: Claim) -> Self {
        let queue =
            shard.admissions.queues.borrow_mut().entry(claim.producer.id).or_default().clone();
        Self { shard: shard.clone(), claim, queue, deadline: runtime::turn_time() + PATIENCE }
    }

    /// Whether the write may go to each leader's partition. That holds until the caller next waits.
    /// Tickets get their answers in the order in which they ask, and their questions share a sync.
    pub async fn admit(&self, leaders: &[&Leader]) -> Vec<Result<(), ErrorCode>> {
        let Self { claim, queue, .. } = self;
        let mut markers = queue.markers.get();
        let (_front, mut outcomes) =
            join(queue.front.lock(), self.ask_for_strangers(leaders)).await;
        while std::mem::replace(&mut markers, queue.markers.get()) != markers {
            if runtime::turn_time() > self.deadline {
                return vec![Err(ErrorCode::CoordinatorNotAvailable); leaders.len()];
            }
            outcomes = self.ask_for_strangers(leaders).await;
        }
        let verdict = |(leader, outcome): (&&Leader, Option<_>)| {
            claim.check_epoch_on(leader).and(outcome.map_or(Ok(()), |it| self.judge(leader, it)))
        };
        leaders.iter().zip(outcomes).map(verdict).collect()
    }

    /// A partition takes any sequence number from a producer that it does not know. But if the
    /// second batch got in while the first is being retried, the first could never follow.
    pub fn keep_sequence(
        &self,
        leader: &Leader,
        sender: Producer,
        verdict: Result<(), ErrorCode>,
    ) -> Result<(), ErrorCode> {
        if leader.log().producer(sender.id).is_some() {
            return verdict;
        }
        let (key, mut refused) =
            ((leader.log().id().key(), sender.id), self.shard.admissions.refused.borrow_mut());
        let first_sequence = match self.claim.protocol {
            Protocol::First => {
                refused.peek(&key).filter(|it| it.epoch == sender.epoch).map(|it| it.base_sequence)
            }
            Protocol::Second => Some(0),
        };
        if first_sequence.is_some_and(|first| sender.base_sequence > first) {
            return verdict.and(Err(ErrorCode::OutOfOrderSequenceNumber));
        }
        match verdict {
            Err(ErrorCode::CoordinatorNotAvailable | ErrorCode::ConcurrentTransactions) => {
                refused.put(key, sender)
            }
            _ => refused.pop(&key),
        };
        verdict
    }

    /// `None` for each partition that needs no word from the coordinator.
    async fn ask_for_strangers(&self, leaders: &[&Leader]) -> Vec<Option<Result<i32, i16>>> {
        let Self { shard, claim, .. } = self;
        let must_ask =
            claim.protocol == Protocol::Second || shard.running_config().verifies_partitions;
        let is_stranger =
            |it: &Leader| must_ask && claim.check_epoch_on(it).is_ok() && !claim.is_open_on(it);
        let unanswered = Err(ErrorCode::CoordinatorNotAvailable.code());
        let mut outcomes: Vec<_> =
            leaders.iter().map(|it| is_stranger(it).then_some(unanswered)).collect();
        if outcomes.iter().any(Option::is_some) {
            let answers = self.ask(leaders.iter().copied().filter(|it| is_stranger(it))).await;
            outcomes
                .iter_mut()
                .flatten()
                .zip(answers.unwrap_or_default())
                .for_each(|(outcome, answer)| *outcome = answer);
        }
        outcomes
    }

    async fn ask(&self, leaders: impl Iterator<Item = &Leader>) -> Option<Outcomes> {
        let (&Claim { ref id, producer, protocol }, metadata) =
            (&self.claim, self.shard.metadata());
        let partitions: Vec<_> =
            leaders.map(|it| (it.log().id().topic.clone(), it.log().id().index)).collect();
        if id.len() > MAX_TEXT_BYTES {
            return Some(vec![Err(ErrorCode::InvalidRequest.code()); partitions.len()]);
        }
        let states = &metadata.image.topic_named(TRANSACTIONS_TOPIC)?.partitions;
        let coordinator = states[partition_of(id, states.len())].leader?;
        let enrolment = Enrolment {
            id: id.to_string(),
            producer,
            protocol,
            partitions,
            version: metadata.version,
        };
        self.shard.send_errand(coordinator, Errand::Enrol(enrolment)).await
    }

    fn judge(&self, leader: &Leader, outcome: Result<i32, i16>) -> Result<(), ErrorCode> {
        let known = leader.log().producer(self.claim.producer.id);
        match outcome.map_err(ErrorCode::try_from_code) {
            // A deposed coordinator may not know that its successor has ended the transaction.
            Ok(epoch) if Some(epoch) >= known.and_then(|it| it.coordinator_epoch) => Ok(()),
            Ok(_)
            | Err(None | Some(ErrorCode::NotCoordinator | ErrorCode::CoordinatorLoadInProgress)) => {
                Err(ErrorCode::CoordinatorNotAvailable)
            }
            Err(Some(ErrorCode::ProducerFenced)) => Err(ErrorCode::InvalidProducerEpoch),
            Err(Some(code)) => Err(code),
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // The other is the map's.
        if Rc::strong_count(&self.queue) == 2 {
            self.shard.admissions.queues.borrow_mut().remove(&self.claim.producer.id);
        }
    }
}

impl Shard {
    /// On the coordinator's node.
    pub(super) async fn enrol(self: Rc<Self>, enrolment: Enrolment) -> Outcomes {
        let Enrolment { id, producer, protocol, partitions, version } = enrolment;
        let caught_up =
            timeout_at(runtime::turn_time() + CATCH_UP_PATIENCE, self.catch_up(version)).await;
        let question = caught_up.map(|()| (id.into(), partitions.iter().cloned().collect()));
        let question = question.ok_or(Failure::from(ErrorCode::CoordinatorNotAvailable));
        let answer = self.ask_coordinator(
            TRANSACTIONS_TOPIC,
            question,
            async move |shard, leader, id, partitions| {
                let coordinator = shard.transaction_coordinator(leader);
                let strangers = match protocol {
                    Protocol::First => coordinator.verify(id, producer, &partitions).await?,
                    Protocol::Second => coordinator
                        .add(id, producer, &partitions, protocol)
                        .await
                        .and(Ok(Default::default()))?,
                };
                Ok((coordinator.epoch(), strangers))
            },
        );
        let answer = answer.await;
        let outcome = |partition| match &answer {
            Ok((_, strangers)) if strangers.contains(partition) => {
                Err(ErrorCode::TransactionAbortable.code())
            }
            Ok((epoch, _)) => Ok(*epoch),
            Err(failure) => Err(failure.code.code()),
        };
        partitions.iter().map(outcome).collect()
    }
}
