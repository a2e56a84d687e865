//! The produce requests that a connection sends, going round its leader's partitions.
//!
//! They are encoded once and shared, so sending one costs a reference count, and its records keep
//! the timestamp of the run's start. Only requests that carry a stamp are encoded afresh.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::meter::Amount;
use super::payload::{Payload, Stamp};
use super::{Error, Mode, Workload};
use crate::client::{Frame, Partition, Topic};

/// One request, ready to send.
#[derive(Clone)]
pub struct Request {
    pub frame: Frame<ProduceRequest>,
    pub partitions: usize,
    pub amount: Amount,
}

/// An endless round of requests to one leader.
#[derive(Clone)]
pub struct Requests {
    source: Source,
    /// How many requests it takes to reach every partition once.
    round: usize,
    next: usize,
}

#[derive(Clone)]
enum Source {
    Prepared(Rc<[Request]>),
    Stamped(Rc<Template>, Payload),
}

impl Requests {
    pub fn new(template: Template, workload: &Workload) -> Result<Self, Error> {
        let (payload, round) = (Payload::new(workload), template.groups.len());
        let source = if workload.mode == Mode::EndToEnd {
            Source::Stamped(Rc::new(template), payload)
        } else {
            let batch = payload.to_batch();
            let encode = |group| template.encode(group, &batch, payload.record_count());
            Source::Prepared((0..round).map(encode).collect::<Result<_, _>>()?)
        };
        Ok(Self { source, round, next: 0 })
    }

    /// The same round for one of several `connections`, which start evenly spaced along it.
    pub fn staggered(&self, place: usize, connections: usize) -> Self {
        Self { next: place * self.round / connections, ..self.clone() }
    }

    pub fn next(&mut self, stamp: Stamp) -> Result<Request, Error> {
        let group = self.next;
        self.next = (group + 1) % self.round;
        match &mut self.source {
            Source::Prepared(requests) => Ok(requests[group].clone()),
            Source::Stamped(template, payload) => {
                payload.stamp(stamp);
                template.encode(group, &payload.to_batch(), payload.record_count())
            }
        }
    }
}

/// All that a leader's requests hold, but for their records.
pub struct Template {
    envelope: ProduceRequest,
    version: i16,
    /// The partitions that each request of the round writes to.
    groups: Vec<Vec<i32>>,
}

impl Template {
    pub fn new(
        topic: &Topic,
        partitions: &[Partition],
        workload: &Workload,
        version: i16,
        timeout_ms: i32,
    ) -> Self {
        let topic =
            TopicProduceData::default().with_name(topic.name.clone()).with_topic_id(topic.id);
        let envelope = ProduceRequest::default()
            .with_acks(workload.acks as i16)
            .with_timeout_ms(timeout_ms)
            .with_topic_data(vec![topic]);
        let indexes = |group: &[Partition]| group.iter().map(|partition| partition.index).collect();
        let groups = partitions.chunks(workload.partitions_per_request).map(indexes).collect();
        Self { envelope, version, groups }
    }

    fn encode(&self, group: usize, batch: &Bytes, record_count: usize) -> Result<Request, Error> {
        let data = |&index| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch.clone()))
        };
        let mut request = self.envelope.clone();
        request.topic_data[0].partition_data = self.groups[group].iter().map(data).collect();

        let partitions = self.groups[group].len();
        let amount = Amount::new(partitions * record_count, partitions * batch.len());
        Ok(Request {
            frame: Frame::encode(&request, self.version, group as i32)?,
            partitions,
            amount,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::bench::Preset;
    use crate::record::Offset;

    #[test]
    fn a_round_reaches_each_partition_once_from_wherever_it_starts() {
        let workload = Preset::Wide.workload();
        let topic = Topic { name: Default::default(), id: Default::default(), leaders: Vec::new() };
        let partition =
            |index| Partition { index, log_start: Offset(0), high_watermark: Offset(0) };
        let partitions: Vec<_> = (0..250).map(partition).collect();
        let template = Template::new(&topic, &partitions, &workload, 13, 1000);
        let mut requests = Requests::new(template, &workload).unwrap().staggered(1, 3);

        let stamp = Stamp { run: 0, due: Duration::ZERO };
        let records = [(); 4].map(|()| requests.next(stamp).unwrap().amount.records);
        assert_eq!(records, [400, 200, 400, 400]);
    }
}
