//! What the handlers of the group APIs share: getting a command to its group's coordinator.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use kafka_protocol::messages::ApiKey;
use uuid::Uuid;

use super::text;
use crate::broker::Shard;
use crate::broker::request::Request;
use crate::controller::{Image, OFFSETS_TOPIC, Topic};
use crate::coordination::{Text, keep};
use crate::group::{Caller, Coordinator};
use crate::protocol::{ErrorCode, Failure, Key};
use crate::storage::{Id, TopicId};

/// With no access control, everybody may do all that there is to do.
pub const ALL_GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

impl Request {
    pub(super) fn caller(&self) -> Caller {
        let address = self.connection.socket.peer_address().map(|it| it.ip().to_canonical());
        // What is not text would grow as it is replaced, and might then not fit a record.
        let client_id = str::from_utf8(&self.header.client_id).unwrap_or_default();
        let host = address.map_or(Text::new(), |ip| text(format_args!("/{ip}")));
        Caller { version: self.version(), client_id: keep(client_id), host }
    }

    /// Has `work` done with `asked` on the shard of the group's coordinator.
    pub(super) async fn coordinate<Q: Send + 'static, A: Send + 'static>(
        &self,
        group_id: Result<Text, Failure>,
        asked: Q,
        work: impl AsyncFn(&Coordinator, &Text, Q) -> Result<A, Failure> + Clone + Send + 'static,
    ) -> Result<A, Failure> {
        let mut answers = self.coordinate_each([Ok((group_id?, asked))], work).await;
        answers.next().expect("every question has an answer")
    }

    /// Like [`Self::coordinate`], for several groups at once.
    pub(super) async fn coordinate_each<Q: Send + 'static, A: Send + 'static>(
        &self,
        questions: impl IntoIterator<Item = Result<(Text, Q), Failure>>,
        work: impl AsyncFn(&Coordinator, &Text, Q) -> Result<A, Failure> + Clone + Send + 'static,
    ) -> impl Iterator<Item = Result<A, Failure>> {
        let work = async move |shard: &Rc<Shard>, leader, id: &Text, asked| {
            work(&shard.groups.of(leader), id, asked).await
        };
        self.shard().ask_coordinators(OFFSETS_TOPIC, questions, work).await
    }

    /// For an answer that waits for other members. A client that is sent away asks again.
    pub(super) async fn unless_hurried<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        match select(pin!(work), pin!(self.connection.hurried())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => Err(ErrorCode::NotCoordinator.into()),
        }
    }

    /// For the requests that commit and fetch offsets.
    pub(super) fn names_topics_by_id(&self) -> bool {
        self.version()
            >= if self.header.key == Key::Kafka(ApiKey::TxnOffsetCommit) { 6 } else { 10 }
    }

    pub(super) fn find_topic<'a>(
        &self,
        image: &'a Image,
        name: &str,
        id: Uuid,
    ) -> Result<&'a Topic, ErrorCode> {
        match self.names_topics_by_id() {
            true => image.topics.get(&TopicId(Id(id))).ok_or(ErrorCode::UnknownTopicId),
            false => image.topic_named(name).ok_or(ErrorCode::UnknownTopicOrPartition),
        }
        .map(|topic| &**topic)
    }
}

/// Only offsets may belong to the group that has no name.
pub fn named(group_id: &Text) -> Result<Text, Failure> {
    if group_id.is_empty() { Err(ErrorCode::InvalidGroupId.into()) } else { Ok(group_id.clone()) }
}

/// One answer may be long, so none is given twice.
pub fn drop_repeats<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
}

pub fn has_partition(topic: &Topic, index: i32) -> Result<(), ErrorCode> {
    let exists = usize::try_from(index).is_ok_and(|index| index < topic.partitions.len());
    if exists { Ok(()) } else { Err(ErrorCode::UnknownTopicOrPartition) }
}
