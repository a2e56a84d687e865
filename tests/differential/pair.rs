//! The two brokers as one: a request goes to both, and our answer comes back if Kafka's is the same.
//!
//! A sequence knows only our ids. On the way to Kafka, each is replaced by the one that it made.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError::{ConcurrentTransactions, TransactionalIdNotFound};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use ringwater::record::Batches;
use uuid::Uuid;

use crate::admin::{GROUP, alteration};
use crate::dice::Dice;
use crate::fields::{Fields, Ids};
use crate::intended::{Difference, INTENDED};

const PATIENCE: Duration = Duration::from_secs(10);
const GLANCE: Duration = Duration::from_millis(5);

/// Or else a report of what differs.
pub type Outcome<T = ()> = Result<T, String>;

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

pub struct Pair {
    pub dice: Dice,
    /// Sets this sequence's topics and groups apart from all others.
    prefix: String,
    /// Here and below, ours comes first.
    connections: [Connection; 2],
    ids: [Ids; 2],
    marks: u32,
}

/// A request whose answer may wait for later ones. It has connections of its own.
pub struct Pending<R> {
    question: Question<R>,
    connections: [Connection; 2],
}

struct Question<R> {
    version: i16,
    text: String,
    request: PhantomData<R>,
}

impl Pair {
    pub fn connect(seed: u64) -> Self {
        let (dice, prefix) = (Dice::new(seed), format!("{:08x}-", fastrand::u32(..)));
        let mut pair =
            Self { dice, prefix, connections: connect(), ids: Default::default(), marks: 0 };
        pair.connections.iter_mut().for_each(Connection::await_coordinators);
        pair
    }

    pub fn name<T: From<StrBytes>>(&self, name: &str) -> T {
        text(&format!("{}{name}", self.prefix))
    }

    pub fn create(&mut self, name: &str, partitions: i32) -> Outcome<Topic> {
        let topic = CreatableTopic::default()
            .with_name(self.name(name))
            .with_num_partitions(partitions)
            .with_replication_factor(1);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let created = self.change(&request, 7)?.topics.remove(0);
        Ok(Topic { name: created.name, id: created.topic_id })
    }

    pub fn missing_topic(&self) -> Topic {
        Topic { name: self.name("missing"), id: Uuid::from_u128(u128::MAX / 7) }
    }

    pub fn ask<R: Asked>(&mut self, request: &R, version: i16) -> Outcome<R::Response> {
        self.ask_as("admin", request, version)
    }

    pub fn ask_as<R: Asked>(
        &mut self,
        client: &str,
        request: &R,
        version: i16,
    ) -> Outcome<R::Response> {
        self.exchange(client, [request; 2], version)
    }

    /// For a request that names a producer. `build` is given each broker's id for it.
    pub fn ask_for<R: Asked>(
        &mut self,
        producer: i64,
        version: i16,
        build: impl Fn(ProducerId) -> R,
    ) -> Outcome<R::Response> {
        let ids = [producer, self.ids[1].producer_known_to(&self.ids[0], producer)];
        self.exchange("producer", ids.map(|id| build(id.into())).each_ref(), version)
    }

    /// Both brokers answer EndTxn before they write the markers.
    pub fn await_completion(&mut self, ids: &[TransactionalId]) {
        self.connections.iter_mut().for_each(|connection| connection.await_completion(ids));
    }

    fn exchange<R: Asked>(
        &mut self,
        client: &str,
        requests: [&R; 2],
        version: i16,
    ) -> Outcome<R::Response> {
        let (question, frames) = self.frames(client, requests, version);
        self.connections.iter_mut().zip(&frames).for_each(|(to, frame)| to.send(frame));
        let mut answers = self.connections.each_mut().map(|from| from.receive::<R>(version));
        // To abort a transaction and start anew takes one InitProducerId here, and two in Kafka.
        if let Some(InitProducerIdRequest { transactional_id: Some(id), .. }) =
            (requests[1] as &dyn Any).downcast_ref()
            && let Ok(answer) = &answers[1]
            && let Some(InitProducerIdResponse { error_code, .. }) =
                (answer as &dyn Any).downcast_ref()
            && *error_code == ConcurrentTransactions.code()
        {
            let kafka = &mut self.connections[1];
            kafka.await_completion(std::slice::from_ref(id));
            kafka.send(&frames[1]);
            answers[1] = kafka.receive::<R>(version);
        }
        self.compare(&question, answers)
    }

    /// For a change of metadata, which Kafka answers before its broker has seen it. The broker has
    /// acted on it once it shows a later change, and then another.
    pub fn change<R: Asked>(&mut self, request: &R, version: i16) -> Outcome<R::Response> {
        let answer = self.ask(request, version)?;
        for _ in 0..2 {
            self.marks += 1;
            self.connections[1].leave_mark(&format!("mark-{}", self.prefix), self.marks);
        }
        Ok(answer)
    }

    /// Returns once both brokers have taken the request in.
    pub fn start<R: Asked>(&mut self, client: &str, request: &R, version: i16) -> Pending<R> {
        let ((question, frames), mut connections) =
            (self.frames(client, [request; 2], version), connect());
        for ((own, shared), frame) in connections.iter_mut().zip(&mut self.connections).zip(frames)
        {
            own.call(&ApiVersionsRequest::default(), 0);
            own.send(&frame);
            shared.call(&ApiVersionsRequest::default(), 0);
        }

        Pending { question, connections }
    }

    /// Returns once we have given the answers that only waited for the group's records to commit.
    pub fn await_commit(&mut self, group: &GroupId) {
        self.connections[0]
            .call(&DescribeGroupsRequest::default().with_groups(vec![group.clone()]), 0);
    }

    /// `None` while both brokers hold their answers back. Once one answers, so must the other.
    pub fn poll<R: Asked>(&mut self, pending: &mut Pending<R>) -> Outcome<Option<R::Response>> {
        let Pending { question, connections } = pending;
        if !connections.iter().any(Connection::has_answer) {
            return Ok(None);
        }
        let answers = connections.each_mut().map(|from| from.receive::<R>(question.version));
        self.compare(question, answers).map(Some)
    }

    fn frames<R: Asked>(
        &self,
        client: &str,
        requests: [&R; 2],
        version: i16,
    ) -> (Question<R>, [Vec<u8>; 2]) {
        let [ours, mut kafkas] = requests.map(|request| frame(client, request, version));
        let [our_ids, kafkas_ids] = &self.ids;
        for (alias, id) in our_ids.0.iter().filter(|(alias, _)| !alias.starts_with("producer")) {
            let encode = |id: &str| Uuid::try_parse(id).map_or(id.into(), Vec::<u8>::from);
            let Some(theirs) = kafkas_ids.0.get(alias).map(|id| encode(id)) else { continue };
            for at in memchr::memmem::find_iter(&ours, &encode(id)) {
                kafkas[at..][..theirs.len()].copy_from_slice(&theirs);
            }
        }
        let text = format!("{client} asks in version {version}: {}", brief(requests[0]));
        (Question { version, text, request: PhantomData }, [ours, kafkas])
    }

    fn compare<R: Asked>(
        &mut self,
        question: &Question<R>,
        answers: [Result<R::Response, ErrorKind>; 2],
    ) -> Outcome<R::Response> {
        let Question { version, text: asked, .. } = question;
        let [Ok(mut answer), Ok(mut kafkas)] = answers else {
            let [ours, kafkas] = answers.each_ref().map(brief);
            return Err(format!("{asked}\n  here: {ours}\n  in Kafka: {kafkas}"));
        };
        self.tidy(&mut answer, &self.ids[0]);
        self.tidy(&mut kafkas, &self.ids[1]);
        log(format_args!("{asked}\n  {}", brief(&answer)));
        let (ours, kafkas) = (self.ids[0].fields_of(&answer), self.ids[1].fields_of(&kafkas));
        let api = ApiKey::try_from(R::KEY).expect("it is one of Kafka's");
        let unintended: String = differing_paths(&ours, &kafkas)
            .map(|path| Difference { api, version: *version, path, ours: &ours, kafkas: &kafkas })
            .filter(|difference| !INTENDED.iter().any(|(_, allows)| allows(difference)))
            .map(|difference| format!("\n  {difference}"))
            .collect();
        if unintended.is_empty() { Ok(answer) } else { Err(format!("{asked}{unintended}")) }
    }

    /// Leaves out what belongs to other sequences or tells the time, and orders what is inside
    /// assignments. `ids` are those of the broker that has answered.
    fn tidy(&self, answer: &mut dyn Any, ids: &Ids) {
        let is_own = |name: &str| name.starts_with(&self.prefix);
        if let Some(ListGroupsResponse { groups, .. }) = answer.downcast_mut() {
            groups.retain(|group| is_own(&group.group_id));
        } else if let Some(ListConfigResourcesResponse { config_resources, .. }) =
            answer.downcast_mut()
        {
            config_resources.retain(|it| is_own(&it.resource_name) || *it.resource_name == *"1");
        } else if let Some(SyncGroupResponse { assignment, .. }) = answer.downcast_mut() {
            sort_assignment(assignment);
        } else if let Some(DescribeGroupsResponse { groups, .. }) = answer.downcast_mut() {
            let members = groups.iter_mut().flat_map(|group| &mut group.members);
            members.for_each(|member| sort_assignment(&mut member.member_assignment));
        } else if let Some(ListTransactionsResponse { transaction_states, .. }) =
            answer.downcast_mut()
        {
            transaction_states.retain(|it| is_own(&it.transactional_id));
        } else if let Some(DescribeTransactionsResponse { transaction_states, .. }) =
            answer.downcast_mut()
        {
            let starts = transaction_states.iter_mut().map(|it| &mut it.transaction_start_time_ms);
            starts.for_each(|millis| *millis = millis.signum());
        } else if let Some(FetchResponse { responses, .. }) = answer.downcast_mut() {
            let partitions = responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            for PartitionData { records, aborted_transactions, .. } in partitions {
                let Some(records) = records else { continue };
                // Kafka also lists aborted transactions that start after the records it sends.
                let last = Batches::new(records).map_while(Result::ok).last();
                let end = last.map_or(0, |(header, _)| header.end_offset().to_wire());
                aborted_transactions
                    .iter_mut()
                    .for_each(|all| all.retain(|it| it.first_offset < end));
                *records = restamp(records, |id| self.ids[0].producer_known_to(ids, id));
            }
        }
    }
}

pub trait Asked: Request<Response: Debug + 'static> + Debug + 'static {}
impl<R: Request<Response: Debug + 'static> + Debug + 'static> Asked for R {}

/// Of an element that only one answer has, the fields are left out.
fn differing_paths<'a>(ours: &'a Fields, kafkas: &'a Fields) -> impl Iterator<Item = &'a str> {
    let is_shared = |path: &str| ours.contains_key(path) && kafkas.contains_key(path);
    let paths: BTreeSet<_> = ours.keys().chain(kafkas.keys()).map(String::as_str).collect();
    paths.into_iter().filter(move |&path| {
        ours.get(path) != kafkas.get(path)
            && path.rfind("].").is_none_or(|end| is_shared(&path[..=end]))
    })
}

fn log(entry: std::fmt::Arguments<'_>) {
    if std::env::var_os("LOG").is_some() {
        println!("{entry}");
    }
}

fn brief(message: &impl Debug) -> String {
    format!("{message:?}").replace(", unknown_tagged_fields: {}", "")
}

/// Gives each intact batch our id of its producer, and so no checksum, and takes a marker's times.
fn restamp(records: &[u8], our_id: impl Fn(i64) -> i64) -> Bytes {
    const CHECKSUM: Range<usize> = 17..21;
    const TIMES: Range<usize> = 27..43;
    const PRODUCER_ID: Range<usize> = 43..51;
    let (mut restamped, mut start) = (records.to_vec(), 0);
    for (header, batch) in Batches::new(records).map_while(Result::ok) {
        let copy = &mut restamped[start..][..batch.len()];
        start += batch.len();
        if let Some(producer) = header.producer().filter(|_| header.verify(batch).is_ok()) {
            copy[PRODUCER_ID].copy_from_slice(&our_id(producer.id.to_wire()).to_be_bytes());
            copy[CHECKSUM].fill(0);
        }
        if header.is_control() {
            copy[TIMES].fill(0);
        }
    }
    restamped.into()
}

fn sort_assignment(bytes: &mut Bytes) {
    let mut rest = bytes.clone();
    let Ok(version) = rest.try_get_i16() else { return };
    let Ok(mut assignment) = ConsumerProtocolAssignment::decode(&mut rest, version) else { return };
    assignment.assigned_partitions.sort_by_key(|it| it.topic.clone());
    assignment.assigned_partitions.iter_mut().for_each(|it| it.partitions.sort_unstable());
    *bytes = embed(&assignment, version);
}

/// As consumers put a subscription or an assignment in a classic group's bytes.
pub fn embed(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = version.to_be_bytes().to_vec();
    message.encode(&mut bytes, version).unwrap();
    bytes.into()
}

fn frame<R: Request>(client: &str, request: &R, version: i16) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(text(client)));
    let mut frame = Vec::new();
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap_or_else(|it| panic!("{} v{version}: {it}", R::KEY));
    frame
}

fn connect() -> [Connection; 2] {
    ["RINGWATER_ADDRESS", "KAFKA"].map(|variable| {
        let address = std::env::var(variable).unwrap_or_else(|_| panic!("set {variable}=IP:PORT"));
        let stream = TcpStream::connect(address).expect("the broker listens");
        stream.set_nodelay(true).unwrap();
        Connection(stream)
    })
}

struct Connection(TcpStream);

impl Connection {
    fn send(&mut self, frame: &[u8]) {
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    fn has_answer(&self) -> bool {
        self.0.set_read_timeout(Some(GLANCE)).unwrap();
        self.0.peek(&mut [0]).is_ok()
    }

    fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response, ErrorKind> {
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut read = |length| {
            let mut bytes = vec![0; length];
            self.0.read_exact(&mut bytes).map(|()| Bytes::from(bytes)).map_err(|it| it.kind())
        };
        let length = read(4)?.get_u32();
        let mut frame = read(length as usize)?;
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        R::Response::decode(&mut frame, version).map_err(|_| ErrorKind::InvalidData)
    }

    fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.send(&frame("harness", request, version));
        self.receive::<R>(version).expect("the broker answers")
    }

    fn call_until<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        is: impl Fn(R::Response) -> bool,
    ) {
        let deadline = Instant::now() + 3 * PATIENCE;
        while !is(self.call(request, version)) {
            assert!(Instant::now() < deadline, "API {} never answers as it should", R::KEY);
            std::thread::sleep(GLANCE);
        }
    }

    fn await_coordinators(&mut self) {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.call_until(&request, 0, |it| it.error_code == 0);
        self.call_until(&FindCoordinatorRequest::default(), 0, |it| it.error_code == 0);
        // These groups have the three coordinators between them.
        let request =
            DescribeGroupsRequest::default().with_groups(["a", "b", "c"].map(text).into());
        self.call_until(&request, 0, |it| it.groups.iter().all(|group| group.error_code == 0));
        let request = FindCoordinatorRequest::default().with_key_type(1).with_key(text("a"));
        self.call_until(&request, 1, |it| it.error_code == 0);
        self.await_completion(&["a", "b", "c"].map(text));
    }

    /// Until the coordinators of these ids have loaded, and have no markers to write.
    fn await_completion(&mut self, ids: &[TransactionalId]) {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(ids.into());
        self.call_until(&request, 0, |answer| {
            answer.transaction_states.iter().all(|it| {
                [0, TransactionalIdNotFound.code()].contains(&it.error_code)
                    && !it.transaction_state.starts_with("Prepare")
            })
        });
    }

    fn leave_mark(&mut self, group: &str, count: u32) {
        let (name, value) = ("consumer.assignment.interval.ms", count.to_string());
        self.call(&alteration(GROUP, text(group), &[(0, name, Some(&value))]), 1);
        let resource = DescribeConfigsResource::default()
            .with_resource_type(GROUP)
            .with_resource_name(text(group))
            .with_configuration_keys(Some(vec![text(name)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        self.call_until(&request, 4, |it| it.results[0].configs[0].value == Some(text(&value)));
    }
}
