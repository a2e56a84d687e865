//! A client that says exactly what a story tells it to.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use ringwater::record::{BatchBuilder, Batches, Decompressor, Timestamp};
use ringwater::runtime::{self, Socket};
use uuid::Uuid;

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

/// `builder` with a record for each value, stamped now.
pub fn batch_from(mut builder: BatchBuilder, values: &[&str]) -> Bytes {
    for value in values {
        builder.push(Timestamp(runtime::unix_millis()), None, Some(value.as_bytes()), &[]);
    }
    builder.build().into_bytes()
}

pub fn batch(values: &[&str]) -> Bytes {
    batch_from(BatchBuilder::default(), values)
}

/// The offset and value of each record in the whole batches that were fetched.
pub fn records(fetched: &PartitionData) -> Vec<(u64, String)> {
    let (mut decompressor, mut records) = (Decompressor::default(), Vec::new());
    for (header, batch) in Batches::new(fetched.records.as_ref().unwrap()).map(Result::unwrap) {
        header.verify(batch).unwrap();
        for record in decompressor.records(batch, 1 << 30).unwrap().map(Result::unwrap) {
            records.push((
                record.offset.0,
                String::from_utf8(record.value.unwrap().to_vec()).unwrap(),
            ));
        }
    }
    records
}

/// Requests name it in both ways, and each version encodes the one that it has.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Topic {
    pub fn produce(
        &self,
        acks: i16,
        batches: impl IntoIterator<Item = (i32, Bytes)>,
    ) -> ProduceRequest {
        let partitions = batches.into_iter().map(|(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch))
        });
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(partitions.collect());
        ProduceRequest::default()
            .with_acks(acks)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic])
    }

    /// Of each (partition, offset), with generous limits and no wait.
    pub fn fetch(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partitions = positions.iter().map(|&(index, offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(partitions.collect());
        FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
    }
}

pub fn new_topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let configs = configs.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name).into())
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(configs.collect())
}

pub fn fresh_name() -> String {
    format!("topic-{:x}", runtime::random() as u64)
}

pub fn frame<R: Request>(request: &R, version: i16, correlation_id: i32) -> Bytes {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id);
    let mut body = BytesMut::new();
    header.encode(&mut body, R::header_version(version)).unwrap();
    request.encode(&mut body, version).unwrap();
    with_length(&body)
}

pub fn with_length(body: &[u8]) -> Bytes {
    let mut frame = BytesMut::new();
    frame.put_u32(body.len() as u32);
    frame.put_slice(body);
    frame.freeze()
}

pub struct Client {
    pub address: SocketAddr,
    socket: Socket,
    received: BytesMut,
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).await.expect("the broker listens")
    }

    pub async fn try_connect(address: SocketAddr) -> Option<Self> {
        Some(Self {
            address,
            socket: Socket::connect(address).await.ok()?,
            received: BytesMut::new(),
        })
    }

    /// A broker that has hung up shows when the answer is read.
    pub async fn send(&self, bytes: Bytes) {
        let _ = self.socket.send([bytes].into_iter().collect(), false).await;
    }

    /// The next response and its correlation id, or `None` if the broker has hung up.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Option<(i32, R::Response)> {
        while self.received.len() < 4
            || self.received.len() < 4 + (&self.received[..]).get_u32() as usize
        {
            self.socket
                .receive(&mut self.received, 1 << 16, false)
                .await
                .ok()
                .filter(|&count| count > 0)?;
        }
        let length = self.received.get_u32() as usize;
        let mut frame = self.received.split_to(length).freeze();
        let header =
            ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty(), "{} bytes follow the response", frame.len());
        Some((header.correlation_id, response))
    }

    pub async fn is_hung_up_on(&mut self) -> bool {
        self.receive::<ApiVersionsRequest>(0).await.is_none()
    }

    pub async fn try_call<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        self.send(frame(request, version, 0)).await;
        Some(self.receive::<R>(version).await?.1)
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.try_call(request, version)
            .await
            .unwrap_or_else(|| panic!("API {} v{version} was hung up on", R::KEY))
    }

    pub async fn try_create(
        &mut self,
        topic: CreatableTopic,
    ) -> Option<create_topics_response::CreatableTopicResult> {
        self.try_call(&CreateTopicsRequest::default().with_topics(vec![topic]), 7)
            .await?
            .topics
            .pop()
    }

    /// A topic with a name of its own, once all its partitions answer.
    pub async fn create(&mut self, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let created = self.try_create(new_topic(&fresh_name(), partitions, configs)).await.unwrap();
        assert_eq!(error(created.error_code), None, "{:?}", created.error_message);
        let topic = Topic { name: created.name, id: created.topic_id };
        for partition in 0..partitions {
            while self.list_offset(&topic, partition, -1, 11).await.error_code != 0 {
                runtime::sleep(Duration::from_millis(10)).await;
            }
        }
        topic
    }

    pub async fn delete(&mut self, topic: &Topic) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![topic.name.clone()]);
        let deleted = self.call(&request.with_timeout_ms(30_000), 5).await.responses.remove(0);
        assert_eq!(error(deleted.error_code), None);
    }

    pub async fn produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
    ) -> PartitionProduceResponse {
        self.call(&topic.produce(-1, [(partition, batch)]), 13)
            .await
            .responses
            .remove(0)
            .partition_responses
            .remove(0)
    }

    pub async fn fetch(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.call(request, 18).await.responses.remove(0).partitions
    }

    /// Every value of a partition, whose offsets must count up from 0.
    pub async fn values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        let (mut values, end) =
            (Vec::new(), self.list_offset(topic, partition, -1, 11).await.offset);
        while (values.len() as i64) < end {
            let fetched =
                self.fetch(&topic.fetch(&[(partition, values.len() as i64)])).await.remove(0);
            assert_eq!(error(fetched.error_code), None);
            for (offset, value) in records(&fetched) {
                assert_eq!(offset, values.len() as u64);
                values.push(value);
            }
        }
        values
    }

    pub async fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
        version: i16,
    ) -> ListOffsetsPartitionResponse {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_timeout_ms(30_000)
            .with_topics(vec![topic]);
        self.call(&request, version).await.topics.remove(0).partitions.remove(0)
    }

    pub async fn try_producer_id(&mut self) -> Option<u64> {
        loop {
            let response = self
                .try_call(&InitProducerIdRequest::default().with_transactional_id(None), 5)
                .await?;
            if response.error_code == 0 {
                return Some(response.producer_id.0 as u64);
            }
            runtime::sleep(Duration::from_millis(50)).await;
        }
    }
}
