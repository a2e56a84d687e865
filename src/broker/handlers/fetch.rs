//! Fetch: read from every owner, apply the byte limits here, and wait if that is not enough.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::{Either, select};

use rustc_hash::FxHashSet;

use super::sift;
use crate::broker::Shard;
use crate::broker::request::{Fault, Request};
use crate::broker::topics::Route;
use crate::metrics::Traffic;
use crate::protocol::ErrorCode;
use crate::protocol::fetch::{self, FIRST_WITH_RACK, Fetched, Wanted};
use crate::record::{LeaderEpoch, Offset};
use crate::replication::Partition;
use crate::runtime::{self, Signal, timeout_at};
use crate::storage::{PartitionKey, Slice};

/// A client that has gone cannot always be noticed, so no poll is longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// What a look at one partition counts as; see [`Shard::pace`].
const READ_WORK_BYTES: usize = 4 << 10;

type Answer = Result<Fetched<Slice>, ErrorCode>;

/// What an owner needs to know of the client, for one pass.
#[derive(Clone)]
struct Reader {
    /// Raised if any of its partitions has more.
    moved: Arc<Signal>,
    may_use_follower: bool,
    read_committed: bool,
    /// Its rack, if that is not ours.
    other_rack: Option<Bytes>,
}

pub async fn handle(request: Request, mut body: BytesMut) -> Result<(), Fault> {
    let (shard, version) = (request.shard(), request.version());
    let mut fetch =
        fetch::Request::decode(&mut body, version).map_err(|error| request.malformed(error))?;
    if fetch.is_incremental {
        request.respond(|out, _| {
            fetch::encode_refusal(out, version, ErrorCode::FetchSessionIdNotFound)
        });
        return Ok(());
    }
    fetch.max_bytes = fetch.max_bytes.min(shard.config.fetch_max_bytes);
    fetch.min_bytes = fetch.min_bytes.min(shard.config.fetch_max_bytes);
    let routes: Vec<_> =
        fetch.topics.iter().map(|(key, count)| (shard.topics.borrow().find(key), count)).collect();
    let routes = || {
        routes.iter().flat_map(|(route, count)| {
            std::iter::repeat_n(route.as_deref().map_err(|&code| code), *count)
        })
    };

    let deadline = runtime::now() + fetch.max_wait.min(LONGEST_WAIT);
    let our_rack = shard.config.rack.as_deref().unwrap_or_default();
    let other_rack = Some(&fetch.rack).filter(|rack| !rack.is_empty() && *rack != our_rack);
    let answers = loop {
        let reader = Reader {
            moved: Arc::default(),
            may_use_follower: version >= FIRST_WITH_RACK,
            read_committed: fetch.read_committed,
            other_rack: other_rack.cloned(),
        };
        let answers = read_all(shard, &fetch, routes(), &reader).await;
        if is_enough(&fetch, &answers) || runtime::now() >= deadline {
            break answers;
        }
        let (moved, hurried) = (pin!(reader.moved.notified()), pin!(request.connection.hurried()));
        if !matches!(timeout_at(deadline, select(moved, hurried)).await, Some(Either::Left(_))) {
            break answers;
        }
    };

    for (route, answer) in routes().zip(&answers) {
        if let (Ok(route), Ok(Fetched { records, .. })) = (route, answer) {
            route.count(Traffic {
                messages_out: records.record_count,
                bytes_out: records.size_bytes as u64,
                ..Traffic::default()
            });
        }
    }
    let codes = fetch
        .partitions
        .iter()
        .zip(&answers)
        .map(|(wanted, it)| (wanted.index, it.as_ref().err().copied()));
    let referrals = request.referrals(&fetch.topics, codes);
    request.respond(|out, pieces| {
        fetch.encode_response(out, version, answers.into_iter(), &referrals, |out, slice| {
            pieces.place(out, slice)
        })
    });
    Ok(())
}

/// One pass over the partitions.
async fn read_all<'a>(
    shard: &Rc<Shard>,
    fetch: &fetch::Request,
    routes: impl Iterator<Item = Result<&'a Route, ErrorCode>>,
    reader: &Reader,
) -> Vec<Answer> {
    let mut seen = FxHashSet::default();
    let address = |(route, wanted): (Result<&Route, _>, &Wanted)| {
        let (owner, partition) = route?.owner(wanted.index)?;
        let is_first = fetch.partitions.len() == 1 || seen.insert(partition);
        if is_first { Ok((owner, (partition, *wanted))) } else { Err(ErrorCode::InvalidRequest) }
    };
    let read = |reads, room: Room| {
        let reader = reader.clone();
        shard.scatter(reads, move |owner, reads| read_owned(owner.clone(), reads, room, reader))
    };
    let (reads, gaps) = sift(routes.zip(&fetch.partitions).map(address));
    let mut room = Room { left_bytes: fetch.max_bytes, is_untouched: true };
    let mut answers = read(reads.clone(), room).await;

    // Each owner had the whole limit to itself, and took its own first batch for the response's.
    // The partition at which the limit really falls is read again, and later ones must fit whole.
    let mut is_full = false;
    for (answer, asked @ (_, (_, wanted))) in answers.iter_mut().zip(reads) {
        let Ok(fetched) = answer else { continue };
        if !room.is_untouched && fetched.size_bytes > room.left_bytes.min(wanted.max_bytes) {
            (fetched.size_bytes, fetched.records) =
                (0, Slice { is_cut_short: true, ..Slice::default() });
            fetched.aborted.clear();
            if !std::mem::replace(&mut is_full, true) {
                *answer = Box::pin(read(vec![asked], room)).await.remove(0);
            }
        }
        room.take(answer.as_ref().map_or(0, |fetched| fetched.size_bytes));
    }
    gaps.fill(answers).collect()
}

/// A partition that has more than it may return counts as having filled its limit.
fn is_enough(fetch: &fetch::Request, answers: &[Answer]) -> bool {
    let mut ready_bytes = 0;
    for (answer, wanted) in answers.iter().zip(&fetch.partitions) {
        match answer {
            Ok(Fetched { records, diverges_at: None, preferred_replica: None, .. }) => {
                ready_bytes +=
                    records.size_bytes.max(if records.is_cut_short { wanted.max_bytes } else { 0 });
            }
            _ => return true,
        }
    }
    answers.is_empty() || ready_bytes >= fetch.min_bytes
}

/// What is left of a response's limit. Its first batch goes in whatever its size.
#[derive(Clone, Copy)]
struct Room {
    left_bytes: usize,
    is_untouched: bool,
}

impl Room {
    fn take(&mut self, size_bytes: usize) {
        self.left_bytes = self.left_bytes.saturating_sub(size_bytes);
        self.is_untouched &= size_bytes == 0;
    }
}

/// On the owner.
async fn read_owned(
    owner: Rc<Shard>,
    reads: Vec<(PartitionKey, Wanted)>,
    mut room: Room,
    reader: Reader,
) -> Vec<Answer> {
    let mut answers = Vec::with_capacity(reads.len());
    for (key, wanted) in reads {
        answers.push(read(&owner, key, wanted, &mut room, &reader).await);
        owner.pace(READ_WORK_BYTES).await;
    }
    answers
}

async fn read(
    owner: &Shard,
    key: PartitionKey,
    wanted: Wanted,
    room: &mut Room,
    reader: &Reader,
) -> Answer {
    let (_, partition) = owner.topics.borrow().local(key)?;
    partition.check_epoch(wanted.current_leader_epoch)?;
    // Without the quorum, a follower would not learn that it has left the ISR.
    let has_controller = || owner.metadata().controller.is_some();
    let leader = match partition.leader() {
        Err(_) if reader.may_use_follower && partition.is_in_step() && has_controller() => None,
        leader => Some(leader?),
    };
    let offset = wanted.offset.ok_or(ErrorCode::OffsetOutOfRange)?;
    let is_early = offset > partition.log().end_offset()
        || wanted.last_fetched_epoch > partition.log().last_epoch();
    if leader.is_none() && is_early {
        // Only the leader can tell an offset that is wrong from one that has yet to get here.
        return Err(ErrorCode::NotLeaderOrFollower);
    }
    let diverges_at = wanted
        .last_fetched_epoch
        .map_or(Ok(None), |epoch| divergence(&partition, epoch, offset))?;
    let rack = reader
        .other_rack
        .as_deref()
        .filter(|_| has_controller())
        .and_then(|rack| str::from_utf8(rack).ok());
    let preferred_replica =
        leader.zip(rack).and_then(|(leader, rack)| leader.follower_in(rack, offset));
    partition.watch(&reader.moved);
    let (records, aborted) = if diverges_at.is_some() || preferred_replica.is_some() {
        Default::default()
    } else {
        let max_bytes = wanted.max_bytes.min(room.left_bytes);
        partition.read(offset, max_bytes, room.is_untouched, reader.read_committed).await?
    };
    room.take(records.size_bytes);
    let log = partition.log();
    Ok(Fetched {
        high_watermark: partition.high_watermark(),
        last_stable_offset: log.stable_offset(),
        log_start_offset: log.start_offset(),
        aborted: aborted.into_iter().map(|it| (it.producer, it.first)).collect(),
        diverges_at,
        preferred_replica: preferred_replica.map(|node| node.0),
        size_bytes: records.size_bytes,
        records,
    })
}

/// Where a reader that got as far as `offset` in `epoch` has records that we do not, if it has any.
fn divergence(
    partition: &Partition,
    epoch: LeaderEpoch,
    offset: Offset,
) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    let ours =
        partition.log().end_of_epoch(epoch).filter(|_| offset >= partition.log().start_offset());
    let (our_epoch, end) = ours.ok_or(ErrorCode::OffsetOutOfRange)?;
    Ok((our_epoch < epoch || end < offset).then_some((our_epoch, end)))
}
