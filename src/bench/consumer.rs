//! One consumer's connection, with one fetch in flight for all its partitions.

use std::collections::BTreeMap;
use std::convert::Infallible;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::Error;
use super::meter::{Amount, Meter};
use super::pace::Pace;
use super::payload::Stamp;
use crate::client::{Connection, MAX_RESPONSE_BYTES, Partition, Refusal, Topic};
use crate::record::{Batches, Decompressor, Header, Offset};

const LONGEST_POLL_MS: i32 = 500;

pub struct Consumer {
    pub connection: Connection,
    pub cursors: Cursors,
}

impl Consumer {
    /// Reads what the partitions held at the start, over and over, until the phase ends. Records
    /// are counted from their batches' headers, and never decoded.
    pub async fn drain(mut self, mut pace: Pace, meter: &Meter) -> Result<(), Error> {
        self.cursors.seek(|partition| partition.log_start);
        while pace.wait(meter).await? {
            let due = pace.due(meter.now());
            let response = self.connection.call(self.cursors.next_request()).await?;
            meter.answered.latencies.record(due, meter.now());

            let mut amount = Amount::default();
            self.cursors.advance(&response, |header, batch| {
                let records = if header.is_control() { 0 } else { header.record_count() };
                amount = amount + Amount::new(records as usize, batch.len());
                Ok(())
            })?;
            if amount.bytes == 0 {
                return Err(self.cursors.stalled());
            }
            self.cursors.rewind_finished();
            pace.advance(amount.records);
            meter.claim(amount);
            meter.answered.add(amount);
        }
        Ok(())
    }

    /// Follows the ends of the partitions, and times each record that this run stamped.
    pub async fn follow(mut self, meter: &Meter) -> Result<Infallible, Error> {
        let mut decompressor = Decompressor::default();
        self.cursors.seek(|partition| partition.high_watermark);
        loop {
            let response = self.connection.call(self.cursors.next_request()).await?;
            let now = meter.now();
            self.cursors.advance(&response, |_, batch| {
                let mut ours = 0;
                for record in decompressor.records(batch, MAX_RESPONSE_BYTES)? {
                    let stamp = record?.value.and_then(Stamp::read);
                    if let Some(stamp) = stamp.filter(|stamp| stamp.run == meter.run) {
                        meter.delivered.latencies.record(stamp.due, now);
                        ours += 1;
                    }
                }
                if ours > 0 {
                    meter.delivered.add(Amount::new(ours, batch.len()));
                }
                Ok(())
            })?;
        }
    }
}

/// A consumer's place in each of its partitions, and the request that reads on from there.
pub struct Cursors {
    by_index: BTreeMap<i32, Cursor>,
    request: FetchRequest,
}

struct Cursor {
    partition: Partition,
    next: Offset,
}

impl Cursors {
    pub fn new(topic: &Topic, partitions: &[Partition], fetch_bytes: i32, timeout_ms: i32) -> Self {
        let ask = |partition: &Partition| {
            FetchPartition::default()
                .with_partition(partition.index)
                .with_partition_max_bytes(fetch_bytes)
        };
        let topic = FetchTopic::default()
            .with_topic(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(partitions.iter().map(ask).collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(LONGEST_POLL_MS.min(timeout_ms / 2))
            .with_min_bytes(1)
            .with_max_bytes(fetch_bytes)
            .with_topics(vec![topic]);
        let cursor = |&partition: &Partition| {
            (partition.index, Cursor { partition, next: partition.log_start })
        };
        Self { by_index: partitions.iter().map(cursor).collect(), request }
    }

    fn seek(&mut self, to: impl Fn(&Partition) -> Offset) {
        self.by_index.values_mut().for_each(|cursor| cursor.next = to(&cursor.partition));
    }

    fn rewind_finished(&mut self) {
        for Cursor { partition, next } in self.by_index.values_mut() {
            if *next >= partition.high_watermark {
                *next = partition.log_start;
            }
        }
    }

    fn next_request(&mut self) -> &FetchRequest {
        let partitions = &mut self.request.topics[0].partitions;
        // A broker fills a response in the order asked, so each partition takes a turn in front.
        partitions.rotate_left(1);
        for asked in partitions {
            asked.fetch_offset = self.by_index[&asked.partition].next.to_wire();
        }
        &self.request
    }

    /// Moves past each whole batch in `response`, and shows it to `visit`.
    fn advance(
        &mut self,
        response: &FetchResponse,
        mut visit: impl FnMut(Header<'_>, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        Refusal::check("fetch", response.error_code, None)?;
        for answer in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let index = answer.partition_index;
            Refusal::check(format_args!("fetch from partition {index}"), answer.error_code, None)?;
            let cursor = self.by_index.get_mut(&index).ok_or(Error::StrayPartition(index))?;
            for batch in Batches::new(answer.records.as_deref().unwrap_or_default()) {
                let (header, batch) = batch?;
                // A broker may start before the offset asked for; that is not news.
                if header.end_offset() > cursor.next {
                    cursor.next = header.end_offset();
                    visit(header, batch)?;
                }
            }
        }
        Ok(())
    }

    fn stalled(&self) -> Error {
        let index = self.request.topics[0].partitions[0].partition;
        Error::Stalled { index, offset: self.by_index[&index].next }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};

    use super::*;
    use crate::record::{BatchBuilder, LeaderEpoch, Timestamp};

    /// At the start of a partition that holds offsets 10 to 12.
    fn cursors() -> Cursors {
        let topic = Topic { name: Default::default(), id: Default::default(), leaders: Vec::new() };
        let partition = Partition { index: 0, log_start: Offset(10), high_watermark: Offset(13) };
        Cursors::new(&topic, &[partition], 1 << 20, 1000)
    }

    /// One batch of one record at each offset, and then the start of another.
    fn response(offsets: &[u64], error_code: i16) -> FetchResponse {
        let mut batch = BatchBuilder::default().push(Timestamp(0), None, None, &[]).build();
        let mut records = Vec::new();
        for &offset in offsets {
            batch.stamp(Offset(offset), LeaderEpoch(0));
            records.extend(batch.as_bytes());
        }
        records.extend(&batch.as_bytes()[..30]);
        let data =
            PartitionData::default().with_error_code(error_code).with_records(Some(records.into()));
        FetchResponse::default()
            .with_responses(vec![FetchableTopicResponse::default().with_partitions(vec![data])])
    }

    /// How many batches were counted, and where the next fetch starts.
    fn read(cursors: &mut Cursors, offsets: &[u64]) -> (usize, i64) {
        let mut batches = 0;
        let count = |_: Header<'_>, _: &[u8]| {
            batches += 1;
            Ok(())
        };
        cursors.advance(&response(offsets, 0), count).unwrap();
        cursors.rewind_finished();
        (batches, cursors.next_request().topics[0].partitions[0].fetch_offset)
    }

    #[test]
    fn a_drain_counts_each_whole_batch_once_and_starts_again_at_the_end() {
        let mut cursors = cursors();
        assert_eq!(read(&mut cursors, &[10, 11]), (2, 12));
        assert_eq!(read(&mut cursors, &[11, 12]), (1, 10));
    }

    #[test]
    fn an_error_code_fails_the_fetch_whatever_came_with_it() {
        let outcome = cursors().advance(&response(&[10], 1), |_, _| panic!("counted"));
        assert!(outcome.unwrap_err().to_string().contains("OFFSET_OUT_OF_RANGE"));
    }
}
