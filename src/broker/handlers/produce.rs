//! Produce: check each batch here, append it on its owner, and answer when `acks` is met.

use std::rc::Rc;

use bytes::BytesMut;

use super::sift;
use crate::broker::request::{Answer, Fault, Request};
use crate::broker::topics::Route;
use crate::broker::{Shard, ShardId};
use crate::config::TimestampType;
use crate::controller::is_internal;
use crate::metrics::Traffic;
use crate::protocol::produce::{self, FIRST_WITH_ZSTD, Stored};
use crate::protocol::{ErrorCode, Failure, Topics};
use crate::record::{Batch, BatchError, Checker, Codec, Header, Rules, Timestamp};
use crate::replication::{Acks, Leader, ReplicaError};
use crate::runtime::{self, Instant, unblock};
use crate::storage::{Appended, PartitionKey};

/// A batch that expands to more than this, or is to be compressed and has more than a sixteenth of
/// it, is checked on the pool.
const INLINE_BYTES: usize = 256 << 10;

/// What the check of a batch counts as, for each batch and for each byte of its records; see
/// [`Shard::pace`].
const PLAIN_WORK: (usize, usize) = (256, 1);
const DECOMPRESSION_WORK: (usize, usize) = (32 << 10, 16);
const COMPRESSION_WORK: (usize, usize) = (512 << 10, 128);

/// The memory that a partition's outcome may take until it is answered.
const OUTCOME_BYTES: usize = 256;

type Append = (PartitionKey, Batch);

/// Returns once every good batch is on its way to its owner, behind those of earlier requests.
pub async fn start(mut request: Request, mut body: BytesMut) -> Result<Answer, Fault> {
    let decoded = produce::Request::decode(&mut body, request.version())
        .map_err(|error| request.malformed(error))?;
    let produce::Request { acks, timeout, topics, partitions } = decoded;
    let deadline = runtime::turn_time() + timeout;
    request.charge.add(partitions.len() * OUTCOME_BYTES);
    let indexes: smallvec::SmallVec<[i32; 4]> =
        partitions.iter().map(|&(index, _)| index).collect();
    let (acks, checked) = match parse_acks(acks) {
        Some(acks) => (acks, check_all(&request, &topics, partitions).await),
        None => (Acks::Leader, vec![Err(ErrorCode::InvalidRequiredAcks.into()); partitions.len()]),
    };
    let (appends, gaps) = sift(checked);
    let outcomes = request
        .shard()
        .scatter(appends, move |owner, appends| append_all(owner, appends, acks, deadline));

    Ok(Box::pin(async move {
        let outcomes: Vec<_> = gaps.fill(outcomes.await).collect();
        if acks == Acks::None {
            return outcomes
                .into_iter()
                .find_map(Result::err)
                .map_or(Ok(()), |failure| Err(Fault::Unanswerable(failure.code)));
        }
        let codes =
            outcomes.iter().map(|outcome| outcome.as_ref().err().map(|failure| failure.code));
        let referrals = request.referrals(&topics, indexes.iter().copied().zip(codes));
        request.respond(|out, _| {
            produce::encode_response(
                out,
                request.version(),
                &topics,
                indexes.into_iter().zip(outcomes),
                &referrals,
            )
        });
        Ok(())
    }))
}

fn parse_acks(acks: i16) -> Option<Acks> {
    match acks {
        0 => Some(Acks::None),
        1 => Some(Acks::Leader),
        -1 => Some(Acks::All),
        _ => None,
    }
}

async fn check_all(
    request: &Request,
    topics: &Topics,
    partitions: Vec<(i32, BytesMut)>,
) -> Vec<Result<(ShardId, Append), Failure>> {
    let (mut checked, mut partitions) =
        (Vec::with_capacity(partitions.len()), partitions.into_iter());
    let (shard, now) = (request.shard(), Timestamp(runtime::unix_millis()));
    for (key, count) in topics.iter() {
        let topic = shard.topics.borrow().find(key).map(|route| {
            let rules = route.config.borrow().rules(now);
            (rules, route)
        });
        for (index, bytes) in partitions.by_ref().take(count) {
            checked.push(match &topic {
                Ok((rules, route)) => check(request, route, index, bytes, rules).await,
                Err(code) => Err((*code).into()),
            });
            shard.pace(PLAIN_WORK.0).await;
        }
    }
    checked
}

async fn check(
    request: &Request,
    route: &Route,
    index: i32,
    bytes: BytesMut,
    rules: &Rules,
) -> Result<(ShardId, Append), Failure> {
    let (owner, partition) = route.owner(index)?;
    if is_internal(&route.name) {
        return Err(Failure::new(
            ErrorCode::InvalidTopicException,
            "only coordinators write to this topic",
        ));
    }
    let header = Header::parse(&bytes)?;
    let codec = header.codec();
    if codec == Codec::Zstd && request.version() < FIRST_WITH_ZSTD {
        return Err(ErrorCode::UnsupportedCompressionType.into());
    }
    if header.is_transactional() {
        return Err(Failure::new(ErrorCode::InvalidTxnState, "this release has no transactions"));
    }
    Ok((owner, (partition, check_records(request.shard(), bytes, codec, rules).await?)))
}

/// On the shard if that is brief, and else on the pool.
async fn check_records(
    shard: &Shard,
    mut bytes: BytesMut,
    codec: Codec,
    rules: &Rules,
) -> Result<Batch, BatchError> {
    let is_recompressed = rules.recompression(codec).is_some();
    let (inline_bytes, (batch_work, byte_work)) = match codec {
        _ if is_recompressed => (INLINE_BYTES / 16, COMPRESSION_WORK),
        Codec::None => (usize::MAX, PLAIN_WORK),
        _ => (INLINE_BYTES, DECOMPRESSION_WORK),
    };
    if bytes.len() <= inline_bytes {
        let brief = Rules {
            max_expanded_bytes: rules.max_expanded_bytes.min(inline_bytes),
            ..rules.clone()
        };
        let sent_bytes = bytes.len();
        let outcome = shard.checker.borrow_mut().check(&mut bytes, &brief);
        let expanded_bytes = shard.checker.borrow().expanded_bytes();
        shard.pace(batch_work + byte_work * sent_bytes.max(expanded_bytes)).await;
        if !matches!(outcome, Err(BatchError::ExpandsTooFar { .. })) {
            return outcome;
        }
    }
    let rules = rules.clone();
    Box::pin(async {
        let _alone = shard.slow_check.lock().await;
        unblock(move |_| Checker::default().check(&mut bytes, &rules)).await
    })
    .await
}

/// An append that a leader has made, or has refused.
type Started = (Rc<Leader>, Result<Appended, ReplicaError>);

/// On the owner: appends now, and waits later.
fn append_all(
    owner: &Rc<Shard>,
    appends: Vec<Append>,
    acks: Acks,
    deadline: Instant,
) -> impl Future<Output = Vec<Result<Stored, Failure>>> + use<> {
    let started: Vec<_> = appends
        .into_iter()
        .map(|(partition, batch)| append(owner, partition, batch, acks))
        .collect();
    async move {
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

fn append(owner: &Shard, key: PartitionKey, batch: Batch, acks: Acks) -> Result<Started, Failure> {
    let topics = owner.topics.borrow();
    let (route, partition) = topics.local(key)?;
    let leader = partition.leader()?;
    let (end_before, bytes_in) = (leader.log().end_offset(), batch.as_bytes().len() as u64);
    let outcome = leader.append(batch, acks);
    if let messages_in @ 1.. = leader.log().end_offset() - end_before {
        route.count(Traffic { messages_in, bytes_in, ..Traffic::default() });
    }
    Ok((leader, outcome))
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
