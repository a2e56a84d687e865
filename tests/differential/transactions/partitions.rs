//! The steps that write to the topic's partitions, or read them.

use std::ops::Range;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::*;
use kafka_protocol::messages::produce_request::*;
use kafka_protocol::messages::write_txn_markers_request::*;
use kafka_protocol::messages::*;
use ringwater::record::{self, Batch, BatchBuilder, Producer, Timestamp};

use super::{Claim, PARTITIONS, STRANGER, Scene};
use crate::pair::{Outcome, Topic};

impl Scene<'_> {
    fn some_time(&self) -> i64 {
        self.first_millis + i64::from(self.dice.roll(0..=50))
    }

    fn some_index(&self) -> i32 {
        self.dice.roll(0..=PARTITIONS - 1)
    }

    pub(super) fn produce_plainly(&mut self, index: i32) -> Outcome {
        let batch = BatchBuilder::default()
            .push(Timestamp(self.some_time()), None, Some(b"v"), &[])
            .build();
        self.pair.ask(&produce_request(&self.topic, [(index, batch)]), 9).map(drop)
    }

    /// Now and then it is sent twice, or its batches are not part of the transaction.
    pub(super) fn produce(&mut self, claim: Claim) -> Outcome {
        let (dice, version) = (self.dice.clone(), self.version::<ProduceRequest>(&claim, 12));
        let ((topic, indexes), time) = (self.some_partitions(), Timestamp(self.some_time()));
        // With a later epoch, it would keep the coordinator's markers out, and Kafka would give up.
        let is_transactional = claim.epoch > self.epoch_of(&claim) || !dice.one_in(16);
        let plan = |index| Some((index, self.some_sequences(&claim, index)?));
        let plans: Vec<_> = indexes.into_iter().filter_map(plan).collect();
        if plans.is_empty() {
            return Ok(());
        }
        let id = dice.mostly(Some(claim.id.clone()), &[None]);
        let build = |producer: ProducerId| {
            let batches = plans.iter().map(|(index, sequences)| {
                let (id, base_sequence) = (record::ProducerId(producer.0 as u64), sequences.start);
                let sender = Producer { id, epoch: claim.epoch, base_sequence };
                let mut batch = BatchBuilder::default().sent_by(sender);
                sequences.clone().for_each(|_| _ = batch.push(time, None, Some(b"t"), &[]));
                let batch = batch.build();
                (*index, if is_transactional { batch.in_transaction_of(sender) } else { batch })
            });
            produce_request(&topic, batches).with_transactional_id(id.clone())
        };
        let answer = self.pair.ask_for(claim.producer, version, build)?;
        if dice.one_in(4) {
            self.pair.ask_for(claim.producer, version, build)?;
        }
        for (index, sequences) in plans {
            let outcomes = &answer.responses[0].partition_responses;
            let is_taken = outcomes.iter().any(|it| (it.index, it.error_code) == (index, 0));
            let last = self.sent.entry((claim.producer, claim.epoch, index)).or_insert(0..0);
            let is_appended = is_taken && *last != sequences;
            if is_transactional && is_appended {
                self.stopped.remove(&(claim.producer, index));
            } else if is_transactional {
                self.stopped.insert((claim.producer, index), sequences.start);
            }
            if is_appended {
                *last = sequences;
            }
        }
        Ok(())
    }

    /// Mostly those that are next in the producer's real epoch, or else its last, or after a gap.
    fn some_sequences(&self, claim: &Claim, index: i32) -> Option<Range<i32>> {
        let last =
            self.sent.get(&(claim.producer, self.epoch_of(claim), index)).cloned().unwrap_or(0..0);
        let next = last.end..last.end + self.dice.roll(1..=2);
        if let Some(&lowest) = self.stopped.get(&(claim.producer, index)) {
            return Some(next).filter(|next| next.start <= lowest);
        }
        let (repeat, gap) = (last.start..last.end.max(1), next.start + 1..next.end + 1);
        Some(if self.dice.one_in(8) { self.dice.pick(&[repeat, gap]) } else { next })
    }

    /// The one that its producer has last been given. A stranger has whichever it claims.
    fn epoch_of(&self, claim: &Claim) -> i16 {
        let mut known = self.clients.iter().map(|client| &client.described);
        known
            .find(|it| it.producer_id.0 == claim.producer)
            .map_or(claim.epoch, |it| it.producer_epoch)
    }

    /// Only a stranger's may have a later epoch than the coordinator's own markers.
    pub(super) fn write_marker(&mut self, claim: Claim) -> Outcome {
        if claim.epoch > self.epoch_of(&claim) {
            return Ok(());
        }
        let (dice, (topic, indexes)) = (&self.dice, self.some_partitions());
        let (version, producer) = (
            dice.version::<WriteTxnMarkersRequest>(),
            dice.pick(&[claim.producer, claim.producer, STRANGER]),
        );
        let topic =
            WritableTxnMarkerTopic::default().with_name(topic.name).with_partition_indexes(indexes);
        let marker = WritableTxnMarker::default()
            .with_producer_epoch(claim.epoch)
            .with_transaction_result(dice.one_in(2))
            .with_coordinator_epoch(dice.roll(-1..=if producer == STRANGER { 2 } else { 0 }))
            .with_transaction_version(if version >= 2 { dice.pick(&[0, 1, 2]) } else { 0 })
            .with_topics(vec![topic]);
        let build = |id| {
            WriteTxnMarkersRequest::default()
                .with_markers(vec![marker.clone().with_producer_id(id)])
        };
        self.pair.ask_for(producer, version, build).map(drop)
    }

    pub(super) fn fetch(&mut self) -> Outcome {
        let dice = &self.dice;
        let partition = FetchPartition::default()
            .with_partition(self.some_index())
            .with_fetch_offset(dice.pick(&[0, dice.roll(0..=12)]).into())
            .with_partition_max_bytes(dice.pick(&[1, 1 << 20, 1 << 20]));
        let topic = FetchTopic::default()
            .with_topic(self.topic.name.clone())
            .with_topic_id(self.topic.id)
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_isolation_level(dice.pick(&[0, 1, 1, 1]))
            .with_topics(vec![topic]);
        self.pair.ask(&request, dice.version::<FetchRequest>()).map(drop)
    }

    pub(super) fn list_offsets(&mut self) -> Outcome {
        let (dice, version) = (&self.dice, self.dice.version::<ListOffsetsRequest>());
        let partition = |index| {
            let timestamp = dice.pick(&[-1, -2, -3, self.some_time()]);
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        };
        let topic = ListOffsetsTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions((0..PARTITIONS).map(partition).collect());
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level((version >= 2 && !dice.one_in(4)).into())
            .with_topics(vec![topic]);
        self.pair.ask(&request, version).map(drop)
    }

    pub(super) fn describe_producers(&mut self) -> Outcome {
        let topic = describe_producers_request::TopicRequest::default()
            .with_name(self.topic.name.clone())
            .with_partition_indexes((0..PARTITIONS).collect());
        self.pair.ask(&DescribeProducersRequest::default().with_topics(vec![topic]), 0).map(drop)
    }
}

fn produce_request(
    topic: &Topic,
    batches: impl IntoIterator<Item = (i32, Batch)>,
) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch.into_bytes()))
    });
    let topic = TopicProduceData::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(10_000).with_topic_data(vec![topic])
}
