//! DeleteTopics, by name or by id. The files go in the background.

use std::collections::BTreeSet;

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::{message, repeated, sift, topic_name};
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::{Command, Outcome, TopicRef};
use crate::protocol::{ErrorCode, Failure};
use crate::storage::{Id, TopicId};

pub async fn handle(request: &Request, asked: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name =
        asked.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut topics: Vec<_> =
        by_name.chain(asked.topics).map(|topic| (topic.name, topic.topic_id)).collect();
    let repeats = repeated(topics.iter().cloned());
    let mut answered = BTreeSet::new();
    topics.retain(|topic| answered.insert(topic.clone()));

    let (commands, gaps) = sift(topics.iter().map(|topic| {
        let invalid = |reason| Err(Failure::new(ErrorCode::InvalidRequest, reason));
        match topic {
            _ if !request.shard().config.delete_topics => Err(disabled(request.version())),
            _ if repeats.contains(topic) => invalid("the request names this topic twice"),
            (Some(name), id) if id.is_nil() => {
                Ok(Command::DeleteTopic(TopicRef::Name(name.to_string())))
            }
            (None, id) if !id.is_nil() => Ok(Command::DeleteTopic(TopicRef::Id(TopicId(Id(*id))))),
            _ => invalid("give either a name or an id"),
        }
    }));
    let outcomes = request.petition(commands, patience(asked.timeout_ms)).await;

    let outcomes = gaps.fill(outcomes.into_iter().map(|outcome| outcome.map_err(Failure::from)));
    let results = topics.into_iter().zip(outcomes).map(|((name, id), outcome)| {
        let result = DeletableTopicResult::default();
        match outcome {
            Ok(Outcome::Topic(deleted)) => {
                result.with_name(Some(topic_name(&deleted.name))).with_topic_id(deleted.id.0.0)
            }
            Ok(other) => unreachable!("deleting a topic gave {other:?}"),
            Err(failure) => result
                .with_name(name)
                .with_topic_id(id)
                .with_error_code(failure.code.code())
                .with_error_message(message(&failure)),
        }
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn disabled(version: i16) -> Failure {
    let code =
        if version < 3 { ErrorCode::InvalidRequest } else { ErrorCode::TopicDeletionDisabled };
    Failure::new(code, "delete.topic.enable is false")
}
