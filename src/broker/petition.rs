//! Asking the controller for a change, on a client's behalf and within its patience.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::ShardId;
use super::handlers::sift;
use super::request::Request;
use crate::controller::{Command, NewTopic, Outcome, Refusal};
use crate::protocol::Failure;
use crate::runtime::{self, timeout_at};

/// For a request whose timeout is not positive. Kafka's clients take that for "start it, and do not
/// wait", and would never learn that it was not started.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);
const MAX_PATIENCE: Duration = Duration::from_secs(60);

/// For a change that a client did not ask for by name, and for any once its connection is ending.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

impl Request {
    /// Has the controller decide. What it confirms shows in every shard's metadata.
    pub async fn petition(
        &self,
        commands: Vec<Command>,
        patience: Duration,
    ) -> Vec<Result<Outcome, Refusal>> {
        let (shard, count) = (self.shard(), commands.len());
        let answered = match count == 0 || patience.is_zero() {
            true => None,
            false => self.within(patience, shard.controller.submit(commands)).await,
        };
        let Some(Ok(answered)) = answered else { return vec![Err(Refusal::Unavailable); count] };
        shard.catch_up(answered.version).await;
        // A shard holds our letter back until it has caught up with us.
        let everyone = (0..shard.post.shard_count()).map(|index| (ShardId::new(index), ()));
        shard.scatter(everyone.collect(), |_, nothing| async { nothing }).await;
        answered.reply
    }

    /// Like [`Self::petition`], where some commands could not be made. Their failures keep their places.
    pub async fn petition_valid(
        &self,
        commands: Vec<Result<Command, Failure>>,
        patience: Duration,
    ) -> Vec<Result<Outcome, Failure>> {
        let (commands, gaps) = sift(commands);
        let outcomes = self.petition(commands, patience).await;
        gaps.fill(outcomes.into_iter().map(|outcome| Ok(outcome?))).collect()
    }

    /// Unless it is there. If this fails, the client has to ask again.
    pub async fn make_internal_topic(&self, name: &str) {
        let metadata = self.shard().metadata();
        if metadata.image.topic_named(name).is_none() {
            let topic = NewTopic::internal(name, &self.shard().config, &metadata);
            self.petition(vec![Command::CreateTopic(topic)], self.short_patience()).await;
        }
    }

    /// The output of `work`, unless the quorum keeps it waiting for too long.
    pub async fn within<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Option<T> {
        let deadline = runtime::now() + patience;
        let hurried = async {
            self.connection.hurried().await;
            runtime::sleep(SHORT_PATIENCE).await;
        };
        match timeout_at(deadline, select(pin!(work), pin!(hurried))).await? {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// For a request that has no timeout, and holds up a client which may have other things to do.
    pub fn short_patience(&self) -> Duration {
        self.shard().metadata().controller.map_or(Duration::ZERO, |_| SHORT_PATIENCE)
    }
}

/// A little less than a request's timeout, so that the verdict arrives within it.
pub fn patience(timeout_ms: i32) -> Duration {
    match u64::try_from(timeout_ms) {
        Ok(millis @ 1..) => MAX_PATIENCE.min(Duration::from_millis(millis) * 9 / 10),
        _ => DEFAULT_PATIENCE,
    }
}
