//! One topic, whose records are written, read, searched and deleted.

use kafka_protocol::messages::delete_records_request::*;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::*;
use kafka_protocol::messages::produce_request::*;
use kafka_protocol::messages::*;
use ringwater::record::{BatchBuilder, Codec, Producer, ProducerId, Timestamp};

use crate::dice::Dice;
use crate::pair::{Outcome, Pair, Topic};

const STEPS: usize = 60;

struct Partitions<'a> {
    pair: &'a mut Pair,
    dice: Dice,
    topic: Topic,
    /// Recent enough for retention to leave the records alone.
    first_millis: i64,
    next_sequence: i32,
    has_deleted: bool,
}

pub fn sequence(pair: &mut Pair) -> Outcome {
    let (dice, topic) = (pair.dice.clone(), pair.create("a", 2)?);
    let first_millis = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut partitions =
        Partitions { pair, dice, topic, first_millis, next_sequence: 0, has_deleted: false };
    (0..STEPS).try_for_each(|_| match partitions.dice.roll(0..=14) {
        0..=4 => partitions.produce(),
        5..=7 => partitions.fetch(),
        8..=9 => partitions.list_offsets(),
        10 => partitions.delete_records(),
        11 => partitions.end_of_epoch(),
        12 => partitions.describe_producers(),
        13 => partitions.describe_log_dirs(),
        _ => partitions.init_producer(),
    })
}

impl Partitions<'_> {
    fn some_partition(&self) -> (Topic, i32) {
        let topic = self.dice.mostly(self.topic.clone(), &[self.pair.missing_topic()]);
        (topic, self.dice.mostly(0, &[1, 1, 2, -1]))
    }

    fn some_time(&self) -> i64 {
        self.first_millis + i64::from(self.dice.roll(0..=20))
    }

    /// A producer's id need not come from the broker. With the same on both, so are the stored bytes.
    fn produce(&mut self) -> Outcome {
        let (dice, (topic, index)) = (&self.dice, self.some_partition());
        let (count, is_idempotent) = (dice.roll(1..=3), index == 0 && dice.one_in(2));
        let mut batch = BatchBuilder::default().compressed(dice.pick(&[Codec::None, Codec::Gzip]));
        let next = self.next_sequence;
        let base_sequence =
            if next == 0 { 0 } else { dice.mostly(next, &[next - count, next + 1]) };
        if is_idempotent {
            batch = batch.sent_by(Producer { id: ProducerId(1 << 40), epoch: 0, base_sequence });
        }
        (0..count).for_each(|_| _ = batch.push(Timestamp(self.some_time()), None, Some(b"v"), &[]));
        let mut bytes = batch.build().into_bytes().to_vec();
        *bytes.last_mut().unwrap() ^= dice.mostly(0, &[1]);

        let partition =
            PartitionProduceData::default().with_index(index).with_records(Some(bytes.into()));
        let topic = TopicProduceData::default()
            .with_name(topic.name)
            .with_topic_id(topic.id)
            .with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(dice.mostly(-1, &[2]))
            .with_timeout_ms(10_000)
            .with_topic_data(vec![topic]);
        let answer = self.pair.ask(&request, dice.version::<ProduceRequest>())?;
        if is_idempotent && answer.responses[0].partition_responses[0].error_code == 0 {
            self.next_sequence = base_sequence + count;
        }
        Ok(())
    }

    fn fetch(&mut self) -> Outcome {
        let (dice, (topic, index)) = (&self.dice, self.some_partition());
        let partition = FetchPartition::default()
            .with_partition(index)
            .with_current_leader_epoch(dice.mostly(-1, &[0, 1]))
            .with_fetch_offset(dice.roll(-1..=15).into())
            .with_partition_max_bytes(dice.pick(&[1, 1 << 20]));
        let topic = FetchTopic::default()
            .with_topic(topic.name)
            .with_topic_id(topic.id)
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_isolation_level(dice.pick(&[0, 1]))
            .with_topics(vec![topic]);
        self.pair.ask(&request, dice.version::<FetchRequest>()).map(drop)
    }

    /// For the largest timestamp, -3, Kafka would give a record that has been deleted.
    fn list_offsets(&mut self) -> Outcome {
        let (dice, (topic, index)) = (&self.dice, self.some_partition());
        let special = Some(dice.roll(-6..=0)).filter(|&it| it != -3 || !self.has_deleted);
        let partition = ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_current_leader_epoch(dice.mostly(-1, &[0, 1]))
            .with_timestamp(dice.pick(&[self.some_time(), special.unwrap_or(-2).into()]));
        let topic = ListOffsetsTopic::default()
            .with_name(topic.name)
            .with_partitions(vec![partition; dice.mostly(1, &[2])]);
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        self.pair.ask(&request, dice.version::<ListOffsetsRequest>()).map(drop)
    }

    fn delete_records(&mut self) -> Outcome {
        self.has_deleted = true;
        let (dice, (topic, index)) = (&self.dice, self.some_partition());
        let partition = DeleteRecordsPartition::default()
            .with_partition_index(index)
            .with_offset(dice.roll(-2..=12).into());
        let topic =
            DeleteRecordsTopic::default().with_name(topic.name).with_partitions(vec![partition]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(5_000);
        self.pair.ask(&request, dice.version::<DeleteRecordsRequest>()).map(drop)
    }

    fn end_of_epoch(&mut self) -> Outcome {
        let (dice, (topic, index)) = (&self.dice, self.some_partition());
        let partition = OffsetForLeaderPartition::default()
            .with_partition(index)
            .with_current_leader_epoch(dice.mostly(-1, &[0, 1]))
            .with_leader_epoch(dice.roll(-1..=1));
        let topic =
            OffsetForLeaderTopic::default().with_topic(topic.name).with_partitions(vec![partition]);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
        self.pair.ask(&request, dice.version::<OffsetForLeaderEpochRequest>()).map(drop)
    }

    fn describe_producers(&mut self) -> Outcome {
        let (topic, index) = self.some_partition();
        let topic = describe_producers_request::TopicRequest::default()
            .with_name(topic.name)
            .with_partition_indexes(vec![index]);
        self.pair.ask(&DescribeProducersRequest::default().with_topics(vec![topic]), 0).map(drop)
    }

    fn describe_log_dirs(&mut self) -> Outcome {
        let (topic, index) = self.some_partition();
        let topic =
            DescribableLogDirTopic::default().with_topic(topic.name).with_partitions(vec![index]);
        let request = DescribeLogDirsRequest::default().with_topics(Some(vec![topic]));
        self.pair.ask(&request, self.dice.version::<DescribeLogDirsRequest>()).map(drop)
    }

    fn init_producer(&mut self) -> Outcome {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.pair.ask(&request, self.dice.version::<InitProducerIdRequest>().min(5)).map(drop)
    }
}
