//! Two transactional producers that share a topic and a group, and make mistakes. After every step,
//! their transactions are left to complete, and are described.
//!
//! After some intended differences the two brokers would no longer be alike, so sequences keep clear
//! of them. The wire stories cover these instead:
//!
//! - A request that arrives while a transaction is completing.
//! - InitProducerId with another identity than the current one during a transaction, or with the
//!   previous epoch after a commit.
//! - EndTxn v5 with the previous epoch, unless the last transaction has raised it.
//! - A transactional batch without a producer id, and a marker with a negative id or epoch.
//! - A first sequence number other than 0 on a partition that has never held a record.
//! - A sequence number above that of a batch which has failed to open a transaction on the
//!   partition. Kafka refuses it, even if it is the next, until a transaction has been opened there.

mod offsets;
mod partitions;

use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::messages::add_partitions_to_txn_request::*;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

use crate::dice::Dice;
use crate::pair::{Outcome, Pair, Topic, text};

const STEPS: usize = 100;
const PARTITIONS: i32 = 2;
const LONG_MS: i32 = 600_000;
/// A producer id that neither broker gives out.
const STRANGER: i64 = 1 << 41;

struct Scene<'a> {
    pair: &'a mut Pair,
    dice: Dice,
    topic: Topic,
    group: GroupId,
    /// The id and the generation of the group's member, or else what stands for none.
    member: (StrBytes, i32),
    clients: [Client; 2],
    /// The sequence numbers of the last batch, by producer id, epoch and partition.
    sent: BTreeMap<(i64, i16, i32), Range<i32>>,
    /// By producer id and partition: the lowest sequence number that has failed to open a transaction.
    stopped: BTreeMap<(i64, i32), i32>,
    /// Ahead of the clock, so that no search by time finds a marker.
    first_millis: i64,
}

struct Client {
    id: TransactionalId,
    /// It mostly speaks KIP-890's protocol.
    prefers_second: bool,
    described: TransactionState,
    /// Its epoch comes from the end of its last transaction.
    has_raised_epoch: bool,
}

/// Who a request says that it is from.
struct Claim {
    id: TransactionalId,
    producer: i64,
    epoch: i16,
    is_second: bool,
}

pub fn sequence(pair: &mut Pair) -> Outcome {
    let (dice, topic, group) =
        (pair.dice.clone(), pair.create("a", PARTITIONS)?, pair.name("group"));
    let clients = ["left", "right"].map(|name| Client {
        id: pair.name(name),
        prefers_second: dice.one_in(2),
        described: TransactionState::default(),
        has_raised_epoch: false,
    });
    let first_millis =
        std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + i64::from(LONG_MS);
    let (member, (sent, stopped)) = ((text(""), -1), Default::default());
    let mut scene =
        Scene { pair, dice, topic, group, member, clients, sent, stopped, first_millis };
    scene.begin()?;
    (0..STEPS).try_for_each(|_| scene.step())
}

impl Scene<'_> {
    fn begin(&mut self) -> Outcome {
        (0..PARTITIONS).try_for_each(|index| self.produce_plainly(index))?;
        self.join_group()?;
        for client in &self.clients {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(client.id.clone()))
                .with_transaction_timeout_ms(LONG_MS);
            self.pair.ask(&request, self.dice.version::<InitProducerIdRequest>())?;
        }
        self.describe()
    }

    fn step(&mut self) -> Outcome {
        let claim = self.some_claim();
        match self.dice.roll(0..=33) {
            0..=1 => self.init(claim),
            2..=5 => self.add_partitions(claim),
            6..=7 => self.add_offsets(claim),
            8..=10 => self.commit_offsets(claim),
            11..=17 => self.produce(claim),
            18..=22 => self.end(claim),
            23 => self.write_marker(claim),
            24..=26 => self.fetch(),
            27 => self.list_offsets(),
            28..=29 => self.fetch_offsets(),
            30 => self.commit_plainly(),
            31 => self.describe_producers(),
            32 => self.produce_plainly(0),
            _ => self.list(claim),
        }?;
        self.describe()
    }

    fn some_claim(&self) -> Claim {
        let (dice, seat) = (&self.dice, self.dice.pick(&[0, 0, 1]));
        let (own, other) = (&self.clients[seat], &self.clients[1 - seat]);
        let shift = if dice.one_in(6) { dice.pick(&[-2, -1, -1, -1, 1]) } else { 0 };
        Claim {
            id: dice
                .mostly(own.id.clone(), &[other.id.clone(), self.pair.name("unknown"), text("")]),
            producer: dice
                .mostly(own.described.producer_id.0, &[other.described.producer_id.0, STRANGER]),
            epoch: (own.described.producer_epoch + shift).max(0),
            is_second: own.prefers_second != dice.one_in(12),
        }
    }

    /// One of the claim's protocol.
    fn version<R: Request>(&self, claim: &Claim, first_of_second: i16) -> i16 {
        let (min, max) = match claim.is_second {
            true => (first_of_second, R::VERSIONS.max),
            false => (R::VERSIONS.min, first_of_second - 1),
        };
        self.dice.roll(min.into()..=max.into()) as i16
    }

    fn client_of(&self, claim: &Claim) -> Option<&Client> {
        self.clients.iter().find(|client| client.id == claim.id)
    }

    fn some_partitions(&self) -> (Topic, Vec<i32>) {
        let topic = self.dice.mostly(self.topic.clone(), &[self.pair.missing_topic()]);
        let indexes = self.dice.pick(&[&[0][..], &[1], &[0, 1]]);
        (topic, self.dice.mostly(indexes, &[&[0, PARTITIONS], &[-1]]).to_vec())
    }

    fn init(&mut self, claim: Claim) -> Outcome {
        let (dice, version) = (&self.dice, self.dice.version::<InitProducerIdRequest>());
        let would_differ = self.client_of(&claim).is_some_and(|Client { described, .. }| {
            let is_current = (claim.producer, claim.epoch)
                == (described.producer_id.0, described.producer_epoch);
            !is_current && ["Ongoing", "CompleteCommit"].contains(&&*described.transaction_state)
        });
        let recovers = version >= 3 && !would_differ && !dice.one_in(3);
        let (producer, epoch) =
            if recovers { (claim.producer, dice.mostly(claim.epoch, &[-1])) } else { (-1, -1) };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(claim.id.clone()))
            .with_transaction_timeout_ms(dice.mostly(LONG_MS + dice.roll(0..=1), &[-1, 0, 900_001]))
            .with_producer_epoch(epoch);
        let answer =
            self.pair.ask_for(producer, version, |id| request.clone().with_producer_id(id))?;
        self.note_epoch(&claim, answer.error_code, false);
        Ok(())
    }

    fn add_partitions(&mut self, claim: Claim) -> Outcome {
        let (version, (topic, indexes)) =
            (self.version::<AddPartitionsToTxnRequest>(&claim, 4), self.some_partitions());
        let topics =
            vec![AddPartitionsToTxnTopic::default().with_name(topic.name).with_partitions(indexes)];
        let only_verifies = self.dice.one_in(2);
        let build = |producer| {
            let request = AddPartitionsToTxnRequest::default();
            if version < 4 {
                return request
                    .with_v3_and_below_transactional_id(claim.id.clone())
                    .with_v3_and_below_producer_id(producer)
                    .with_v3_and_below_producer_epoch(claim.epoch)
                    .with_v3_and_below_topics(topics.clone());
            }
            let transaction = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(claim.id.clone())
                .with_producer_id(producer)
                .with_producer_epoch(claim.epoch)
                .with_verify_only(only_verifies)
                .with_topics(topics.clone());
            request.with_transactions(vec![transaction])
        };
        self.pair.ask_for(claim.producer, version, build).map(drop)
    }

    /// Now and then it is sent twice.
    fn end(&mut self, claim: Claim) -> Outcome {
        let commits = self.dice.one_in(2);
        for _ in 0..self.dice.pick(&[1, 1, 2]) {
            let version = self.version::<EndTxnRequest>(&claim, 5);
            let would_differ = self.client_of(&claim).is_some_and(|client| {
                claim.is_second
                    && claim.epoch + 1 == client.described.producer_epoch
                    && !client.has_raised_epoch
            });
            if would_differ {
                break;
            }
            let request = EndTxnRequest::default()
                .with_transactional_id(claim.id.clone())
                .with_producer_epoch(claim.epoch)
                .with_committed(self.dice.mostly(commits, &[!commits]));
            let answer = self
                .pair
                .ask_for(claim.producer, version, |id| request.clone().with_producer_id(id))?;
            self.note_epoch(&claim, answer.error_code, claim.is_second);
            self.describe()?;
        }
        Ok(())
    }

    fn note_epoch(&mut self, claim: &Claim, error_code: i16, is_raised: bool) {
        let clients =
            self.clients.iter_mut().filter(|client| error_code == 0 && client.id == claim.id);
        clients.for_each(|client| client.has_raised_epoch = is_raised);
    }

    fn describe(&mut self) -> Outcome {
        let mut ids: Vec<_> = self.clients.iter().map(|client| client.id.clone()).collect();
        ids.push(self.pair.name("unknown"));
        self.pair.await_completion(&ids);
        ids.extend(self.dice.mostly(None, &[Some(text(""))]));
        let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
        let states = self.pair.ask(&request, 0)?.transaction_states;
        self.clients.iter_mut().zip(states).for_each(|(client, state)| client.described = state);
        Ok(())
    }

    fn list(&mut self, claim: Claim) -> Outcome {
        let (dice, version) = (&self.dice, self.dice.version::<ListTransactionsRequest>());
        let states = ["Empty", "Ongoing", "CompleteCommit", "CompleteAbort", "Dead", "ongoing"];
        let pattern = dice.pick(&[None, Some(""), Some(".*left"), Some("left"), Some("(")]);
        let request = ListTransactionsRequest::default()
            .with_state_filters(dice.pick(&[vec![], dice.some(states.map(text))]))
            .with_duration_filter(if version >= 1 {
                dice.pick(&[-1, -1, LONG_MS.into()])
            } else {
                -1
            })
            .with_transactional_id_pattern(pattern.filter(|_| version >= 2).map(text));
        let count = dice.pick(&[0, 0, 1]);
        let build = |id| request.clone().with_producer_id_filters(vec![id; count]);
        self.pair.ask_for(claim.producer, version, build).map(drop)
    }
}
