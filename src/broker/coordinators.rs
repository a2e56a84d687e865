//! The coordinators on a shard, and getting a command to the one that looks after its id.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};

use super::handlers::sift;
use super::{Shard, ShardId};
use crate::config::NodeConfig;
use crate::controller::{Command, OFFSETS_TOPIC, Outcome, TRANSACTIONS_TOPIC};
use crate::coordination::{Text, partition_of};
use crate::protocol::{ErrorCode, Failure};
use crate::record::ProducerId;
use crate::replication::Leader;
use crate::runtime::{self, timeout_at};
use crate::storage::PartitionKey;
use crate::transaction::{self, Cluster, Partitions, Verdict};

const PRODUCER_IDS_PATIENCE: Duration = Duration::from_secs(2);

impl Shard {
    /// They load, and run their timers, whether or not a client asks.
    pub(super) async fn keep_starting_coordinators(self: &Rc<Self>) {
        let leaders = |topic| {
            let route = self.topics.borrow().named(topic);
            route
                .into_iter()
                .flat_map(|route| route.local.borrow().clone())
                .flatten()
                .flat_map(|it| it.leader())
        };
        loop {
            self.replicator.new_leaders().await;
            leaders(OFFSETS_TOPIC).for_each(|leader| drop(self.groups.of(leader)));
            leaders(TRANSACTIONS_TOPIC)
                .for_each(|leader| drop(self.transaction_coordinator(leader)));
        }
    }

    pub(super) fn transaction_coordinator(
        self: &Rc<Self>,
        leader: Rc<Leader>,
    ) -> Rc<transaction::Coordinator> {
        self.transactions
            .of(leader, |ledger| transaction::Coordinator::begin(ledger, Rc::downgrade(self) as _))
    }

    /// Has `work` done for each id on the shard that leads its partition of the internal `topic`.
    pub(super) async fn ask_coordinators<Q: Send + 'static, A: Send + 'static>(
        self: &Rc<Self>,
        topic: &str,
        questions: impl IntoIterator<Item = Result<(Text, Q), Failure>>,
        work: impl AsyncFn(&Rc<Shard>, Rc<Leader>, &Text, Q) -> Result<A, Failure>
        + Clone
        + Send
        + 'static,
    ) -> impl Iterator<Item = Result<A, Failure>> {
        let address = |question: Result<(Text, Q), Failure>| {
            let (id, asked) = question?;
            let (owner, key) = self.locate(topic, &id).ok_or(ErrorCode::NotCoordinator)?;
            Ok((owner, (key, id, asked)))
        };
        let (questions, gaps) = sift(questions.into_iter().map(address));
        let answers = self.scatter(questions, |owner, questions| {
            let owner = owner.clone();
            async move {
                let answer = async |(key, id, asked)| {
                    work(&owner, owner.coordinating(key)?, &id, asked).await
                };
                join_all(questions.into_iter().map(&answer)).await
            }
        });
        gaps.fill(answers.await)
    }

    /// Like [`Self::ask_coordinators`], for one id.
    pub(super) async fn ask_coordinator<Q: Send + 'static, A: Send + 'static>(
        self: &Rc<Self>,
        topic: &str,
        question: Result<(Text, Q), Failure>,
        work: impl AsyncFn(&Rc<Shard>, Rc<Leader>, &Text, Q) -> Result<A, Failure>
        + Clone
        + Send
        + 'static,
    ) -> Result<A, Failure> {
        self.ask_coordinators(topic, [question], work)
            .await
            .next()
            .expect("every question has an answer")
    }

    /// Joins the lists of all this node's coordinators for `topic`.
    pub(super) async fn list_coordinated<A: Send + 'static>(
        self: &Rc<Self>,
        topic: &str,
        list: impl AsyncFn(&Rc<Shard>, Rc<Leader>) -> Result<Vec<A>, Failure> + Clone + Send + 'static,
    ) -> Result<Vec<A>, Failure> {
        let route = self.topics.borrow().named(topic);
        let replicas = route.iter().flat_map(|route| {
            (0..route.partition_count() as i32).flat_map(|index| route.owner(index))
        });
        let lists = self.scatter(replicas.collect(), |owner, keys| {
            let owner = owner.clone();
            async move {
                let list = async |key| list(&owner, owner.coordinating(key)?).await;
                join_all(keys.into_iter().map(&list)).await
            }
        });
        let is_ours = |list: &Result<_, Failure>| {
            !list.as_ref().is_err_and(|it| it.code == ErrorCode::NotCoordinator)
        };
        let lists: Vec<_> = lists.await.into_iter().filter(is_ours).collect::<Result<_, _>>()?;
        Ok(lists.into_iter().flatten().collect())
    }

    fn coordinating(&self, key: PartitionKey) -> Result<Rc<Leader>, ErrorCode> {
        self.leader(key, None).map_err(|_| ErrorCode::NotCoordinator)
    }

    fn locate(&self, topic: &str, id: &str) -> Option<(ShardId, PartitionKey)> {
        let route = self.topics.borrow().named(topic).ok()?;
        route.owner(partition_of(id, route.partition_count()) as i32).ok()
    }
}

impl Cluster for Shard {
    fn config(&self) -> Arc<NodeConfig> {
        self.running_config()
    }

    fn level(&self) -> i16 {
        self.metadata().image.transaction_version()
    }

    /// A block of ids is committed before any of it is given out, so no restart gives one twice.
    fn producer_id(self: Rc<Self>) -> LocalBoxFuture<'static, Option<ProducerId>> {
        let deadline = runtime::turn_time() + PRODUCER_IDS_PATIENCE;
        Box::pin(async move {
            let mut ids = self.producer_ids.lock().await;
            if ids.is_empty()
                && self.metadata().controller.is_some()
                && let Some(Ok(mut answered)) =
                    timeout_at(deadline, self.controller.submit(vec![Command::TakeProducerIds]))
                        .await
                && let Some(Ok(Outcome::ProducerIds(block))) = answered.reply.pop()
            {
                *ids = block;
            }
            ids.next().map(ProducerId)
        })
    }

    fn mark(
        self: Rc<Self>,
        verdict: Verdict,
        partitions: Partitions,
    ) -> LocalBoxFuture<'static, Partitions> {
        Box::pin(async move { self.send_markers(verdict, partitions).await })
    }
}
