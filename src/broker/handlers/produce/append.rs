//! A produce on the shard that owns its partitions.

use std::rc::Rc;

use futures_util::future::Either;

use crate::broker::Shard;
use crate::broker::admission::{Claim, Ticket};
use crate::config::TimestampType;
use crate::metrics::Traffic;
use crate::protocol::produce::Stored;
use crate::protocol::{ErrorCode, Failure};
use crate::record::{Batch, Producer};
use crate::replication::{Acks, Leader, ReplicaError};
use crate::runtime::{Instant, spawn};
use crate::storage::{Appended, PartitionKey};
use crate::transaction::Protocol;

pub type Append = (PartitionKey, Batch);

/// An append that a leader has made, or has refused.
type Started = (Rc<Leader>, Result<Appended, ReplicaError>);

pub fn transactional_sender(batch: &Batch) -> Option<Producer> {
    batch.header().is_transactional().then(|| batch.header().producer())?
}

/// Appends now, or else takes a place in the producer's queue, and waits later.
pub fn append_all(
    owner: &Rc<Shard>,
    appends: Vec<Append>,
    claim: Option<Claim>,
    acks: Acks,
    deadline: Instant,
) -> impl Future<Output = Vec<Result<Stored, Failure>>> + use<> {
    let must_queue = |claim: &Claim| {
        let mut leaders = appends.iter().flat_map(|&(key, _)| owner.leader(key, None));
        leaders.any(|leader| !owner.admissions.waves_through(claim, &leader))
    };
    let started = match claim.filter(must_queue) {
        Some(claim) => {
            let protocol = claim.protocol;
            Either::Right(spawn(append_when_admitted(
                owner.clone(),
                Ticket::take(owner, claim),
                protocol,
                appends,
                acks,
            )))
        }
        None => {
            let append = |(key, batch)| Ok(append(owner, owner.leader(key, None)?, batch, acks));
            Either::Left(appends.into_iter().map(append).collect())
        }
    };
    async move {
        let started: Vec<_> = match started {
            Either::Left(started) => started,
            Either::Right(queued) => queued.await,
        };
        let mut outcomes = Vec::with_capacity(started.len());
        for append in started {
            outcomes.push(match append {
                Ok(started) => acknowledge(started, acks, deadline).await.map_err(Into::into),
                Err(failure) => Err(failure),
            });
        }
        outcomes
    }
}

async fn append_when_admitted(
    owner: Rc<Shard>,
    ticket: Ticket,
    protocol: Protocol,
    appends: Vec<Append>,
    acks: Acks,
) -> Vec<Result<Started, Failure>> {
    let appends: Vec<_> =
        appends.into_iter().map(|(key, batch)| Ok((owner.leader(key, None)?, batch))).collect();
    let claimed =
        appends.iter().flatten().filter(|(_, batch)| transactional_sender(batch).is_some());
    let mut verdicts =
        ticket.admit(&claimed.map(|(leader, _)| &**leader).collect::<Vec<_>>()).await.into_iter();
    let append = |next: Result<(Rc<Leader>, Batch), Failure>| {
        let (leader, batch) = next?;
        if let Some(sender) = transactional_sender(&batch) {
            let verdict = verdicts.next().expect("each has a verdict");
            ticket
                .keep_sequence(&leader, sender, verdict)
                .map_err(|code| refusal(code, protocol))?;
        }
        Ok(append(&owner, leader, batch, acks))
    };
    appends.into_iter().map(append).collect()
}

fn refusal(code: ErrorCode, protocol: Protocol) -> Failure {
    match code {
        ErrorCode::ConcurrentTransactions if protocol == Protocol::Second => code.into(),
        // Every producer retries after this, without a look at the metadata.
        ErrorCode::ConcurrentTransactions | ErrorCode::CoordinatorNotAvailable => Failure::new(
            ErrorCode::NotEnoughReplicas,
            "the transaction's coordinator has not confirmed the partition",
        ),
        ErrorCode::TransactionAbortable => {
            Failure::new(code, "the partition has not been added to the transaction")
        }
        code => code.into(),
    }
}

fn append(owner: &Shard, leader: Rc<Leader>, batch: Batch, acks: Acks) -> Started {
    let (end_before, bytes_in) = (leader.log().end_offset(), batch.as_bytes().len() as u64);
    let outcome = leader.append(batch, acks);
    if let messages_in @ 1.. = leader.log().end_offset() - end_before {
        owner.topics.borrow().count(
            leader.log().id().topic_id,
            Traffic { messages_in, bytes_in, ..Traffic::default() },
        );
    }
    (leader, outcome)
}

async fn acknowledge(
    (leader, outcome): Started,
    acks: Acks,
    deadline: Instant,
) -> Result<Stored, ReplicaError> {
    if matches!(outcome, Err(ReplicaError::HandingOver)) {
        leader.handed_over(deadline).await;
    }
    let (appended, log) = (outcome?, leader.log());
    leader.acknowledged(appended.end_offset, acks, deadline).await?;
    Ok(Stored {
        base_offset: appended.base_offset,
        log_append_time: (log.config().timestamp_type == TimestampType::LogAppendTime)
            .then_some(appended.time),
        log_start_offset: log.start_offset(),
    })
}
