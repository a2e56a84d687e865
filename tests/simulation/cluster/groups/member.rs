//! A consumer that does as Kafka's own does, except that it only commits, and never consumes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use ringwater::runtime::{Instant, now, sleep, timeout_at};

use super::{Confirmed, Ledger, SESSION};
use crate::wire::client::*;

pub const TIMEOUT: Duration = Duration::from_millis(400);
pub const REBALANCE_TIMEOUT: Duration = Duration::from_millis(900);
const LONGEST_POLL: Duration = Duration::from_millis(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaks {
    Eager,
    Cooperative,
    Kip848,
}

pub struct Member {
    pub ledger: Rc<Ledger>,
    seat: usize,
    rng: fastrand::Rng,
    pub speaks: Speaks,
    coordinator: Option<Client>,
    pub id: StrBytes,
    /// Or its epoch.
    pub generation: i32,
    pub must_join: bool,
    /// Each partition's tenure.
    pub owned: BTreeMap<i32, i64>,
    unfetched: BTreeSet<i32>,
    /// Each partition's offset, and when it was asked for. A coordinator that has been deposed, and
    /// does not know it, answers with what it last had. So they count once the same one has committed.
    fetched: Vec<(i32, i64, Instant)>,
}

impl Member {
    pub fn new(ledger: Rc<Ledger>, seat: usize, mut rng: fastrand::Rng) -> Self {
        let speaks = *rng.choice(ledger.kind.protocols).unwrap();
        let id = if speaks == Speaks::Kip848 {
            text(&format!("{:x}", rng.u64(..)))
        } else {
            StrBytes::new()
        };
        let (owned, unfetched, fetched) = Default::default();
        Self {
            ledger,
            seat,
            rng,
            speaks,
            coordinator: None,
            id,
            generation: 0,
            must_join: true,
            owned,
            unfetched,
            fetched,
        }
    }

    pub async fn keep_living(ledger: Rc<Ledger>, seat: usize, mut rng: fastrand::Rng) {
        loop {
            Self::new(ledger.clone(), seat, rng.fork()).live().await;
            ledger.note_holding(seat, BTreeSet::new());
            sleep(SESSION.mul_f64(rng.f64().powi(3) * 1.5)).await;
        }
    }

    async fn live(mut self) {
        loop {
            let poll = LONGEST_POLL.mul_f64(self.rng.f64());
            let mishap = self.rng.u8(..if self.ledger.is_stormy.get() { 30 } else { 1 });
            match mishap {
                // It crashes, perhaps in the middle of a request.
                1 => return timeout_at(now() + poll / 50, self.poll()).await.map_or((), drop),
                2 => return self.leave().await,
                3 => sleep(SESSION.mul_f64(self.rng.f64() * 2.)).await,
                _ => sleep(poll).await,
            }
            // After a pause, it commits before it has learnt anything.
            self.commit().await;
            self.poll().await;
        }
    }

    pub async fn poll(&mut self) -> Option<()> {
        match self.speaks {
            Speaks::Kip848 => self.heartbeat().await?,
            _ if self.must_join => self.rejoin().await?,
            _ => self.classic_heartbeat().await?,
        }
        if !self.unfetched.is_empty() {
            self.fetch_offsets(self.unfetched.iter().copied().collect()).await?;
            self.unfetched.clear();
        }
        Some(())
    }

    async fn heartbeat(&mut self) -> Option<()> {
        let topic = &self.ledger.topic;
        let owned = TopicPartitions::default()
            .with_topic_id(topic.id)
            .with_partitions(self.owned.keys().copied().collect());
        let request = self
            .heartbeat_at(self.generation)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT.as_millis() as i32)
            .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
            .with_topic_partitions(Some(Vec::from_iter(
                Some(owned).filter(|_| !self.owned.is_empty()),
            )));
        let response = self.call(&request, 1, TIMEOUT).await?;
        self.heed(response.error_code)?;
        let topics = response.assignment.expect("it has said everything").topic_partitions;
        self.take(response.member_epoch, topics.into_iter().flat_map(|it| it.partitions).collect());
        Some(())
    }

    fn heartbeat_at(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.ledger.id.clone())
            .with_member_id(self.id.clone())
            .with_instance_id(self.instance_id())
            .with_member_epoch(epoch)
    }

    pub async fn leave(&mut self) {
        match self.speaks {
            Speaks::Kip848 => {
                let epoch = if self.ledger.kind.is_static { -2 } else { -1 };
                self.call(&self.heartbeat_at(epoch), 1, TIMEOUT).await;
            }
            _ => self.classic_leave().await,
        }
    }

    async fn commit(&mut self) -> Option<()> {
        (!self.owned.is_empty() && self.unfetched.is_empty()).then_some(())?;
        let (ledger, offset, sent) = (self.ledger.clone(), self.ledger.next_number(), now());
        let partitions = self.owned.keys().map(|&partition| {
            ledger.commits.borrow_mut().entry(partition).or_default().in_doubt.insert(offset);
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default().with_name(ledger.topic.name.clone());
        let request = OffsetCommitRequest::default()
            .with_group_id(ledger.id.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let code = self.call(&request, 9, TIMEOUT).await?.topics[0].partitions[0].error_code;
        for (&partition, &tenure) in &self.owned {
            match error(code) {
                None => ledger
                    .note_confirmed(partition, Confirmed { offset, tenure, sent, answered: now() }),
                Some(NotCoordinator | CoordinatorNotAvailable) => {}
                Some(_) => {
                    _ = ledger
                        .commits
                        .borrow_mut()
                        .entry(partition)
                        .or_default()
                        .in_doubt
                        .remove(&offset)
                }
            }
        }
        self.heed(code).map(|()| self.check_fetched())
    }

    pub async fn fetch_offsets(&mut self, partitions: Vec<i32>) -> Option<()> {
        let topic = OffsetFetchRequestTopic::default().with_name(self.ledger.topic.name.clone());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.ledger.id.clone())
            .with_topics(Some(vec![topic.with_partition_indexes(partitions)]));
        let asked = now();
        let response = self.call(&request, 7, TIMEOUT).await?;
        self.heed(response.error_code)?;
        let partitions = response.topics[0].partitions.iter();
        self.fetched.extend(partitions.map(|it| (it.partition_index, it.committed_offset, asked)));
        Some(())
    }

    pub fn check_fetched(&mut self) {
        for (partition, offset, asked) in self.fetched.drain(..) {
            self.ledger.check_fetched(partition, offset, asked);
        }
    }

    pub fn instance_id(&self) -> Option<StrBytes> {
        self.ledger.kind.is_static.then(|| text(&format!("seat-{}", self.seat)))
    }

    /// A classic member's tenures end with its generation, since its leader may know nothing of them.
    pub fn take(&mut self, generation: i32, partitions: BTreeSet<i32>) {
        self.ledger.note_assignment(self.seat, generation, &partitions);
        if std::mem::replace(&mut self.generation, generation) != generation
            && self.speaks != Speaks::Kip848
        {
            self.owned.clear();
        }
        self.keep_only(&partitions);
        for &partition in &partitions {
            self.owned.entry(partition).or_insert_with(|| {
                self.unfetched.insert(partition);
                self.ledger.next_number()
            });
        }
    }

    pub fn keep_only(&mut self, partitions: &BTreeSet<i32>) {
        self.owned.retain(|partition, _| partitions.contains(partition));
        self.ledger.note_holding(self.seat, partitions.clone());
    }

    /// `None` for any error.
    pub fn heed(&mut self, code: i16) -> Option<()> {
        let Some(error) = error(code) else { return Some(()) };
        tracing::debug!(
            "seat {} of {} is told {error:?} at {:?}",
            self.seat,
            *self.ledger.id,
            now()
        );
        match error {
            NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress => {
                self.coordinator = None
            }
            RebalanceInProgress => self.must_join = true,
            StaleMemberEpoch | UnreleasedInstanceId => {}
            UnknownMemberId | FencedInstanceId | GroupIdNotFound | IllegalGeneration
            | FencedMemberEpoch => self.start_over(error),
            _ => panic!(
                "{:?} member {} of {} is told {error:?}",
                self.speaks, self.id, *self.ledger.id
            ),
        }
        None
    }

    fn start_over(&mut self, why: ResponseError) {
        self.keep_only(&BTreeSet::new());
        (self.generation, self.must_join) = (0, true);
        if self.speaks != Speaks::Kip848 && why != IllegalGeneration {
            self.id = StrBytes::new();
        }
    }

    /// `None` if the coordinator cannot be found, or does not answer in time.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Option<R::Response> {
        let mut coordinator = match self.coordinator.take() {
            Some(coordinator) => coordinator,
            None => timeout_at(now() + TIMEOUT, self.find_coordinator()).await??,
        };
        let response =
            timeout_at(now() + timeout, coordinator.try_call(request, version)).await??;
        self.coordinator = Some(coordinator);
        Some(response)
    }

    async fn find_coordinator(&mut self) -> Option<Client> {
        self.fetched.clear();
        let mut any = Client::try_connect(*self.rng.choice(&self.ledger.nodes)?).await?;
        let found = any
            .try_call(&FindCoordinatorRequest::default().with_key(self.ledger.id.0.clone()), 3)
            .await?;
        Client::try_connect(*self.ledger.nodes.get(usize::try_from(found.node_id.0 - 1).ok()?)?)
            .await
    }
}
