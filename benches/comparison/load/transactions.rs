//! Producers that use the second transaction protocol, and retry at once where Kafka's would pause.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use futures_util::future::{try_join, try_join_all};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    EndTxnRequest, FetchRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest,
    TransactionalId,
};
use kafka_protocol::protocol::Request;
use ringwater::client::{Client, Connection, Frame, Topic};
use ringwater::record::{self, Batch, BatchBuilder, Batches, ProducerId, Timestamp};

use super::{TIMEOUT, check};

const RECORDS_IN_A_TRANSACTION: usize = 10;
/// About the Java client's 16 KB, and as many as it has in flight.
const RECORDS_IN_A_FULL_BATCH: usize = 145;
const IN_FLIGHT: usize = 5;
const STREAMS: usize = 4;

/// The median time from the start of a transaction until a reader of committed ones has its records.
pub async fn latency(client: &Client, topic: &Topic, duration: Duration) -> Result<Duration> {
    let (mut producer, mut reader) =
        (Producer::start(client, topic, true).await?, client.connect_to_any().await?);
    let mut position = topic.leaders[0].partitions[0].high_watermark.to_wire();
    let (batch, end, mut times) =
        (batch_of(RECORDS_IN_A_TRANSACTION)?, Instant::now() + duration, Vec::new());
    while Instant::now() < end {
        let started = Instant::now();
        let reading = async {
            read_transaction(&mut reader, topic, &mut position).await.map(|()| started.elapsed())
        };
        times.push(try_join(producer.transact(0, &batch), reading).await?.1);
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

/// Commits a second.
pub async fn rate(client: &Client, topic: &Topic, count: usize, duration: Duration) -> Result<f64> {
    let producers = try_join_all((0..count).map(|_| Producer::start(client, topic, true))).await?;
    let (batch, started) = (batch_of(RECORDS_IN_A_TRANSACTION)?, Instant::now());
    let start = |(first, mut producer): (usize, Producer)| {
        let batch = batch.clone();
        tokio::task::spawn_local(async move {
            let mut count = 0;
            while started.elapsed() < duration {
                producer.transact(first + count, &batch).await?;
                count += 1;
            }
            anyhow::Ok(count)
        })
    };
    let counts = try_join_all(producers.into_iter().enumerate().map(start)).await?;
    Ok(counts.into_iter().sum::<Result<usize>>()? as f64 / started.elapsed().as_secs_f64())
}

/// Writes full batches as fast as they are taken, with a commit after each `interval` if there is one.
/// Returns how many records that made.
pub async fn stream(
    client: &Client,
    topic: &Topic,
    size_bytes: usize,
    interval: Option<Duration>,
) -> Result<usize> {
    let batch = batch_of(RECORDS_IN_A_FULL_BATCH)?;
    let windows = size_bytes / batch.as_bytes().len() / IN_FLIGHT / STREAMS;
    let stream = async |_| {
        let (mut producer, mut began) =
            (Producer::start(client, topic, interval.is_some()).await?, Instant::now());
        for window in 0..windows {
            producer.write_window(window * IN_FLIGHT, &batch).await?;
            if interval.is_some_and(|interval| began.elapsed() >= interval || window + 1 == windows)
            {
                producer.commit().await?;
                began = Instant::now();
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..STREAMS).map(&stream)).await?;
    Ok(windows * IN_FLIGHT * STREAMS * RECORDS_IN_A_FULL_BATCH)
}

struct Producer {
    broker: Connection,
    topic: Topic,
    /// `None` for a plain one.
    name: Option<TransactionalId>,
    id: i64,
    epoch: i16,
    /// By partition.
    sequences: Vec<i32>,
}

impl Producer {
    async fn start(client: &Client, topic: &Topic, is_transactional: bool) -> Result<Self> {
        let name = is_transactional
            .then(|| TransactionalId(format!("load-{:x}", fastrand::u64(..)).into()));
        let (broker, sequences) =
            (client.connect_to_any().await?, vec![0; topic.partition_count()]);
        let mut producer =
            Self { broker, topic: topic.clone(), name, id: -1, epoch: -1, sequences };
        if let Some(name) = producer.name.clone() {
            let find = FindCoordinatorRequest::default()
                .with_key_type(1)
                .with_coordinator_keys(vec![name.0.clone()]);
            producer.insist(&find, |it| it.coordinators[0].error_code).await?;
            let init = InitProducerIdRequest::default()
                .with_transactional_id(Some(name))
                .with_transaction_timeout_ms(60_000);
            let answer = producer.insist(&init, |it| it.error_code).await?;
            (producer.id, producer.epoch) = (answer.producer_id.0, answer.producer_epoch);
        }
        Ok(producer)
    }

    async fn transact(&mut self, turn: usize, batch: &Batch) -> Result<()> {
        let request = self.request(turn, batch);
        self.insist(&request, |it| it.responses[0].partition_responses[0].error_code).await?;
        self.commit().await
    }

    /// Each batch goes to another partition, so one that is refused can be sent again by itself.
    async fn write_window(&mut self, first_turn: usize, batch: &Batch) -> Result<()> {
        let requests: Vec<_> =
            (first_turn..first_turn + IN_FLIGHT).map(|turn| self.request(turn, batch)).collect();
        let (version, mut refused) = (self.broker.version::<ProduceRequest>()?, Vec::new());
        let (mut sender, mut receiver) = self.broker.split();
        let frames =
            requests.iter().map(|request| Ok(sender.queue(Frame::encode(request, version, 0)?)));
        let pending = frames.collect::<Result<Vec<_>>>()?;
        sender.flush().await?;
        for (pending, request) in pending.into_iter().zip(&requests) {
            let code =
                receiver.receive(pending).await?.responses[0].partition_responses[0].error_code;
            refused.extend((code != 0).then_some(request));
        }
        for request in refused {
            self.insist(request, |it| it.responses[0].partition_responses[0].error_code).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone().unwrap_or_default())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch);
        let answer = self.insist(&request.with_committed(true), |it| it.error_code).await?;
        (self.id, self.epoch) = (answer.producer_id.0, answer.producer_epoch);
        self.sequences.fill(0);
        Ok(())
    }

    /// The partitions take turns.
    fn request(&mut self, turn: usize, batch: &Batch) -> ProduceRequest {
        let (index, mut batch) = (turn % self.sequences.len(), batch.clone());
        if self.name.is_some() {
            let base_sequence = self.sequences[index];
            self.sequences[index] += batch.header().record_count() as i32;
            batch = batch.in_transaction_of(record::Producer {
                id: ProducerId(self.id as u64),
                epoch: self.epoch,
                base_sequence,
            });
        }
        let partition = PartitionProduceData::default()
            .with_index(index as i32)
            .with_records(Some(batch.into_bytes()));
        let topic = TopicProduceData::default()
            .with_name(self.topic.name.clone())
            .with_topic_id(self.topic.id);
        ProduceRequest::default()
            .with_transactional_id(self.name.clone())
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT.as_millis() as i32)
            .with_topic_data(vec![topic.with_partition_data(vec![partition])])
    }

    async fn insist<R: Request>(
        &mut self,
        request: &R,
        code_of: fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let started = Instant::now();
        loop {
            let response = self.broker.call(request).await?;
            match ResponseError::try_from_code(code_of(&response)) {
                None => return Ok(response),
                Some(error)
                    if (error.is_retriable() || error == ResponseError::ConcurrentTransactions)
                        && started.elapsed() < TIMEOUT => {}
                Some(error) => bail!("the broker answers {error}"),
            }
        }
    }
}

/// Of partition 0.
async fn read_transaction(
    reader: &mut Connection,
    topic: &Topic,
    position: &mut i64,
) -> Result<()> {
    let mut count = 0;
    while count < RECORDS_IN_A_TRANSACTION as u32 {
        let partition = FetchPartition::default()
            .with_fetch_offset(*position)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default()
            .with_topic(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(vec![partition]);
        let request =
            FetchRequest::default().with_isolation_level(1).with_max_wait_ms(500).with_min_bytes(1);
        let fetched = reader
            .call(&request.with_topics(vec![topic]))
            .await?
            .responses
            .remove(0)
            .partitions
            .remove(0);
        check(fetched.error_code)?;
        for batch in Batches::new(&fetched.records.unwrap_or_default()) {
            let (header, _) = batch?;
            count += if header.is_control() { 0 } else { header.record_count() };
            *position = header.end_offset().to_wire();
        }
    }
    Ok(())
}

/// Of 100 bytes each.
fn batch_of(records: usize) -> Result<Batch> {
    let (mut builder, now) =
        (BatchBuilder::default(), Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64));
    for _ in 0..records {
        builder.push(now, None, Some(&[0; 100].map(|_| fastrand::u8(b'A'..=b'Z'))), &[]);
    }
    Ok(builder.build())
}
