//! The requests of a transactional producer, and what a reader of committed transactions makes of a fetch.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use ringwater::record::{self, BatchBuilder, Batches, Marker, Outcome, Producer};

use crate::keyed::{Change, changes_in, keyed_from};
use crate::wire::client::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    First,
    Second,
}

/// Who a producer believes that it is. Each method gives a request, and the version to send it in.
#[derive(Clone, Debug)]
pub struct Transactor {
    pub name: TransactionalId,
    pub protocol: Protocol,
    pub id: i64,
    pub epoch: i16,
}

impl Transactor {
    pub fn new(name: &str, protocol: Protocol) -> Self {
        Self { name: text(name).into(), protocol, id: -1, epoch: -1 }
    }

    pub fn init(&self, timeout_ms: i32) -> (InitProducerIdRequest, i16) {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.name.clone()))
            .with_transaction_timeout_ms(timeout_ms);
        (request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch), 5)
    }

    pub fn add(&self, topic: &Topic, partitions: &[i32]) -> (AddPartitionsToTxnRequest, i16) {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch);
        (request.with_v3_and_below_topics(vec![topic]), 3)
    }

    /// With a record for each `key=value`.
    pub fn batch(&self, base_sequence: i32, changes: &str) -> Bytes {
        let producer =
            Producer { id: record::ProducerId(self.id as u64), epoch: self.epoch, base_sequence };
        keyed_from(BatchBuilder::default(), changes).in_transaction_of(producer).into_bytes()
    }

    pub fn produce(
        &self,
        topic: &Topic,
        partition: i32,
        base_sequence: i32,
        changes: &str,
    ) -> (ProduceRequest, i16) {
        let request = topic.produce(-1, [(partition, self.batch(base_sequence, changes))]);
        (request.with_transactional_id(Some(self.name.clone())), self.version(11, 13))
    }

    pub fn add_offsets(&self, group: &str) -> (AddOffsetsToTxnRequest, i16) {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch);
        (request.with_group_id(text(group).into()), 4)
    }

    pub fn commit_offset(
        &self,
        group: &str,
        topic: &Topic,
        partition: i32,
        offset: i64,
    ) -> (TxnOffsetCommitRequest, i16) {
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group).into());
        (request.with_topics(vec![topic.with_partitions(vec![partition])]), self.version(4, 6))
    }

    pub fn end(&self, outcome: Outcome) -> (EndTxnRequest, i16) {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch);
        (request.with_committed(outcome == Outcome::Commit), self.version(4, 5))
    }

    fn version(&self, first: i16, second: i16) -> i16 {
        if self.protocol == Protocol::First { first } else { second }
    }
}

/// The records that are not aborted, found as Kafka's consumers find them.
pub fn committed_in(fetched: &PartitionData) -> Vec<Change> {
    let listed = fetched.aborted_transactions.iter().flatten();
    without_aborted(
        fetched.records.as_ref().unwrap(),
        listed.map(|it| (it.first_offset as u64, it.producer_id.0 as u64)).collect(),
    )
}

/// `listed` has the first offset and the producer of each aborted transaction.
pub fn without_aborted(batches: &[u8], mut listed: Vec<(u64, u64)>) -> Vec<Change> {
    listed.sort_unstable_by(|a, b| b.cmp(a));
    let (mut aborted, mut changes) = (BTreeSet::new(), Vec::new());
    for (header, batch) in Batches::new(batches).map(Result::unwrap) {
        while let Some((_, producer)) = listed.pop_if(|(first, _)| *first <= header.last_offset().0)
        {
            aborted.insert(producer);
        }
        match (Marker::parse(header, batch), header.producer()) {
            (Some(Marker { producer, outcome: Outcome::Abort, .. }), _) => {
                aborted.remove(&producer.0);
            }
            (Some(_), _) => {}
            (_, Some(producer))
                if header.is_transactional() && aborted.contains(&producer.id.0) => {}
            _ => changes.extend(changes_in(batch)),
        }
    }
    changes
}
