//! Produce: check each batch here, append it on its owner, and answer when `acks` is met.

mod append;

use bytes::BytesMut;

use self::append::{Append, append_all, transactional_sender};
use super::sift;
use crate::broker::admission::Claim;
use crate::broker::request::{Answer, Fault, Request};
use crate::broker::topics::Route;
use crate::broker::{Shard, ShardId};
use crate::controller::is_internal;
use crate::coordination::Text;
use crate::protocol::produce::{self, FIRST_TO_ENROL, FIRST_WITH_ZSTD};
use crate::protocol::{ErrorCode, Failure, Topics};
use crate::record::{Batch, BatchError, Checker, Codec, Header, Rules, Timestamp};
use crate::replication::Acks;
use crate::runtime::{self, unblock};
use crate::transaction::{Identity, Protocol};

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

/// Returns once every good batch is on its way to its owner, behind those of earlier requests.
pub async fn start(mut request: Request, mut body: BytesMut) -> Result<Answer, Fault> {
    let decoded = produce::Request::decode(&mut body, request.version())
        .map_err(|error| request.malformed(error))?;
    let produce::Request { transactional_id, acks, timeout, topics, partitions } = decoded;
    let deadline = runtime::turn_time() + timeout;
    request.charge.add(partitions.len() * OUTCOME_BYTES);
    let indexes: smallvec::SmallVec<[i32; 4]> =
        partitions.iter().map(|&(index, _)| index).collect();
    let (acks, mut checked) = match parse_acks(acks) {
        Some(acks) => (acks, check_all(&request, &topics, partitions).await),
        None => (Acks::Leader, vec![Err(ErrorCode::InvalidRequiredAcks.into()); partitions.len()]),
    };
    let claim = claim(transactional_id, request.version(), &checked).unwrap_or_else(|failure| {
        checked.fill_with(|| Err(failure.clone()));
        None
    });
    let (appends, gaps) = sift(checked);
    let outcomes = request
        .shard()
        .scatter(appends, move |owner, appends| append_all(owner, appends, claim, acks, deadline));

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

/// The transaction that the request's batches are part of, if any is.
fn claim(
    id: Option<Text>,
    version: i16,
    checked: &[Result<(ShardId, Append), Failure>],
) -> Result<Option<Claim>, Failure> {
    let mut senders =
        checked.iter().flatten().filter_map(|(_, (_, batch))| transactional_sender(batch));
    let Some(first) = senders.next() else { return Ok(None) };
    let id = id.ok_or_else(|| {
        Failure::new(
            ErrorCode::TransactionalIdAuthorizationFailed,
            "the request names no transactional id",
        )
    })?;
    if senders.any(|other| (other.id, other.epoch) != (first.id, first.epoch)) {
        return Err(Failure::new(
            ErrorCode::InvalidProducerIdMapping,
            "the request has batches of several transactions",
        ));
    }
    let producer = Identity { id: first.id, epoch: first.epoch };
    Ok(Some(Claim { id, producer, protocol: Protocol::of(version, FIRST_TO_ENROL) }))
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
