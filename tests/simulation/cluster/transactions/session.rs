//! One life of a transactional client. It finds its own way, by metadata that may be stale.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use ringwater::record::Outcome;
use ringwater::runtime::{now, sleep, spawn, timeout_at};

use super::Books;
use crate::transactional::{Protocol, Transactor};
use crate::wire::client::*;

pub const TRANSACTION_TIMEOUT: Duration = Duration::from_millis(900);
const TIMEOUT: Duration = Duration::from_millis(400);
const GROUP: &str = "copiers";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Coordinator,
    Group,
    Leader(TopicName, i32),
    Anywhere,
}

pub struct Session {
    pub books: Rc<Books>,
    pub rng: fastrand::Rng,
    me: Transactor,
    connections: BTreeMap<Place, Client>,
    sequences: BTreeMap<Place, i32>,
    /// A request of this epoch may still arrive. Under the first protocol, it could then pass for
    /// one of the next transaction, so a careful client takes a new epoch first.
    has_strays: bool,
    /// The last request may have taken effect, even if its last answer was a refusal.
    pub is_in_doubt: bool,
}

pub type Answer<T = ()> = Result<T, ResponseError>;

impl Session {
    pub fn new(books: &Rc<Books>, name: &str, mut rng: fastrand::Rng) -> Self {
        let me = Transactor::new(name, rng.choice([Protocol::First, Protocol::Second]).unwrap());
        let (connections, sequences) = Default::default();
        Self {
            books: books.clone(),
            rng,
            me,
            connections,
            sequences,
            has_strays: false,
            is_in_doubt: false,
        }
    }

    /// True one time in `odds`, during a storm.
    pub fn has_mishap(&mut self, odds: u32) -> bool {
        self.books.is_stormy.get() && self.rng.u32(..odds) == 0
    }

    /// The first time it fences whoever had its name, and later it recovers.
    pub async fn init(&mut self) -> Answer {
        let request = self.me.init(TRANSACTION_TIMEOUT.as_millis() as i32);
        let response =
            self.call(Place::Coordinator, request, self.me.id >= 0, |it| it.error_code).await?;
        self.take_epoch(response.producer_id.0, response.producer_epoch);
        Ok(())
    }

    pub async fn begin(&mut self) -> Answer {
        if self.has_strays && self.me.protocol == Protocol::First {
            self.init().await
        } else {
            Ok(())
        }
    }

    /// Returns the first record's offset.
    pub async fn write(&mut self, topic: &Topic, partition: i32, changes: &str) -> Answer<u64> {
        let (place, (request, version)) = self.prepare_write(topic, partition, changes).await?;
        let answer = |it: &ProduceResponse| it.responses[0].partition_responses[0].clone();
        let response =
            self.call(place, (request, version), true, |it| answer(it).error_code).await?;
        Ok(answer(&response).base_offset as u64)
    }

    /// It arrives at any time, so its transaction must be aborted.
    pub async fn write_late(&mut self, topic: &Topic, partition: i32, changes: &str) -> Answer {
        let (place, request) = self.prepare_write(topic, partition, changes).await?;
        if let Some(address) = timeout_at(now() + TIMEOUT, self.find(&place)).await.flatten() {
            self.send_later(address, &request);
        }
        self.has_strays = true;
        Ok(())
    }

    pub async fn commit_offset(&mut self, account: i32, offset: i64) -> Answer {
        if self.me.protocol == Protocol::First {
            self.call(Place::Coordinator, self.me.add_offsets(GROUP), true, |it| it.error_code)
                .await?;
        }
        let request = self.me.commit_offset(GROUP, &self.books.entries, account, offset);
        let is_safe = self.me.protocol == Protocol::Second;
        self.call(Place::Group, request, is_safe, |it| it.topics[0].partitions[0].error_code)
            .await
            .map(drop)
    }

    pub async fn end(&mut self, outcome: Outcome) -> Answer {
        let is_second = self.me.protocol == Protocol::Second;
        let response = self
            .call(Place::Coordinator, self.me.end(outcome), is_second, |it| it.error_code)
            .await?;
        if is_second {
            self.take_epoch(response.producer_id.0, response.producer_epoch);
        }
        Ok(())
    }

    pub async fn committed_offset(&mut self, account: i32) -> Answer<i64> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.books.entries.name.clone())
            .with_partition_indexes(vec![account]);
        let request = OffsetFetchRequest::default()
            .with_group_id(text(GROUP).into())
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let code_of = |it: &OffsetFetchResponse| {
            it.topics.first().map_or(it.error_code, |it| it.partitions[0].error_code)
        };
        let response = self.call(Place::Group, (request, 7), false, code_of).await?;
        Ok(response.topics[0].partitions[0].committed_offset.max(0))
    }

    /// From any replica, and often only part of a transaction.
    pub async fn read(&mut self, account: i32, offset: i64) -> Answer<PartitionData> {
        let request = self
            .books
            .entries
            .fetch(&[(account, offset)])
            .with_isolation_level(1)
            .with_max_wait_ms(200);
        let request = request.with_max_bytes(self.rng.choice([200, 1 << 20]).unwrap());
        if self.has_mishap(20) {
            self.connections.remove(&Place::Anywhere);
        }
        // A deposed leader takes its successor's offsets for wrong ones.
        let code_of = |it: &FetchResponse| match it.responses[0].partitions[0].error_code {
            code if code == OffsetOutOfRange.code() => NotLeaderOrFollower.code(),
            code => code,
        };
        let mut response = self.call(Place::Anywhere, (request, 18), false, code_of).await?;
        Ok(response.responses.remove(0).partitions.remove(0))
    }

    fn take_epoch(&mut self, id: i64, epoch: i16) {
        assert_ne!((id, epoch), (self.me.id, self.me.epoch), "{:?} has no new epoch", self.me);
        (self.me.id, self.me.epoch, self.has_strays) = (id, epoch, false);
        self.sequences.clear();
    }

    async fn prepare_write(
        &mut self,
        topic: &Topic,
        partition: i32,
        changes: &str,
    ) -> Answer<(Place, (ProduceRequest, i16))> {
        if self.me.protocol == Protocol::First {
            let code_of = |it: &AddPartitionsToTxnResponse| {
                it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            };
            self.call(Place::Coordinator, self.me.add(topic, &[partition]), true, code_of).await?;
        }
        let place = Place::Leader(topic.name.clone(), partition);
        let next = self.sequences.entry(place.clone()).or_default();
        let sequence = std::mem::replace(next, *next + changes.split(' ').count() as i32);
        let (request, version) = self.me.produce(topic, partition, sequence, changes);
        Ok((place, (request.with_timeout_ms(300), version)))
    }

    /// Tries until it has an answer that is final. A request that `may_echo` is now and then sent again later.
    async fn call<R: Request + std::fmt::Debug>(
        &mut self,
        place: Place,
        request: (R, i16),
        may_echo: bool,
        code_of: impl Fn(&R::Response) -> i16,
    ) -> Answer<R::Response> {
        self.is_in_doubt = false;
        loop {
            let response = timeout_at(now() + TIMEOUT, self.attempt(&place, &request, may_echo))
                .await
                .flatten();
            let code = response.as_ref().map(|it| error(code_of(it)));
            tracing::debug!(
                "{:?} is told {code:?} by {place:?} for API {} at {:?}",
                self.me,
                R::KEY,
                now()
            );
            match code {
                Some(None) => return Ok(response.unwrap()),
                Some(Some(code)) if code.is_retriable() || code == ConcurrentTransactions => {}

                Some(Some(
                    code @ (ProducerFenced
                    | InvalidProducerEpoch
                    | InvalidProducerIdMapping
                    | InvalidTxnState
                    | TransactionAbortable
                    | OutOfOrderSequenceNumber),
                )) => return Err(code),
                Some(Some(code)) => panic!("{:?} is told {code:?} for {:?}", self.me, request.0),
                None => self.has_strays = true,
            }
            self.is_in_doubt = true;
            self.connections.remove(&place);
            sleep(Duration::from_millis(self.rng.u64(..20))).await;
        }
    }

    async fn attempt<R: Request>(
        &mut self,
        place: &Place,
        request: &(R, i16),
        may_echo: bool,
    ) -> Option<R::Response> {
        let mut client = match self.connections.remove(place) {
            Some(client) => client,
            None => Client::try_connect(self.find(place).await?).await?,
        };
        if may_echo && self.has_mishap(10) {
            self.is_in_doubt = true;
            self.send_later(client.address, request);
        }
        let response = client.try_call(&request.0, request.1).await?;
        self.connections.insert(place.clone(), client);
        Some(response)
    }

    fn send_later<R: Request>(&mut self, address: SocketAddr, (request, version): &(R, i16)) {
        let delay =
            Duration::from_secs_f64(self.rng.choice([0.002, 0.02, 0.5]).unwrap() * self.rng.f64());
        let (bytes, version) = (frame(request, *version, 0), *version);
        self.books.stragglers.borrow_mut().push(spawn(async move {
            sleep(delay).await;
            let Some(mut client) = Client::try_connect(address).await else { return };
            client.send(bytes).await;
            client.receive::<R>(version).await;
        }));
    }

    async fn find(&mut self, place: &Place) -> Option<SocketAddr> {
        let any = *self.rng.choice(&self.books.nodes)?;
        let (key, key_type) = match place {
            Place::Anywhere => return Some(any),
            Place::Coordinator => (self.me.name.0.clone(), 1),
            Place::Group => (text(GROUP), 0),
            Place::Leader(name, partition) => {
                let topic =
                    metadata_request::MetadataRequestTopic::default().with_name(Some(name.clone()));
                let request = MetadataRequest::default().with_topics(Some(vec![topic]));
                let response = Client::try_connect(any).await?.try_call(&request, 12).await?;
                return self
                    .address_of(response.topics[0].partitions.get(*partition as usize)?.leader_id);
            }
        };
        let request = FindCoordinatorRequest::default().with_key(key).with_key_type(key_type);
        self.address_of(Client::try_connect(any).await?.try_call(&request, 3).await?.node_id)
    }

    fn address_of(&self, node: BrokerId) -> Option<SocketAddr> {
        self.books.nodes.get(usize::try_from(node.0 - 1).ok()?).copied()
    }
}
