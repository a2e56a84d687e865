//! Kafka's `OffsetCommitValue`, versions 0 to 4.

use bytes::BufMut;

use crate::group::Commit;
use crate::protocol::{Malformed, Reader, Writer};
use crate::record::Timestamp;
use crate::storage::{Id, TopicId};

/// The only one that has room for a client's own time of expiry.
const WITH_EXPIRY: i16 = 1;
const FIRST_WITH_LEADER_EPOCH: i16 = 3;
const LATEST: i16 = 4;

pub fn encode(value: &mut Writer<'_>, commit: &Commit) {
    value.flexible = commit.expires.is_none();
    value.out.put_i16(if value.flexible { LATEST } else { WITH_EXPIRY });
    value.out.put_i64(commit.offset);
    if value.flexible {
        value.out.put_i32(commit.leader_epoch);
    }
    value.text(&commit.metadata);
    value.out.put_i64(commit.time.0);
    commit.expires.inspect(|expires| value.out.put_i64(expires.0));
    value.tag(0, commit.topic_id.map(|id| move |field: &mut Writer<'_>| field.uuid(id.0.0)));
}

pub fn decode(value: &mut Reader<'_>, version: i16) -> Result<Commit, Malformed> {
    value.flexible = version >= LATEST;
    Ok(Commit {
        offset: value.i64()?,
        leader_epoch: if version >= FIRST_WITH_LEADER_EPOCH { value.i32()? } else { -1 },
        metadata: value.text()?,
        time: Timestamp(value.i64()?),
        expires: Some(Timestamp(if version == WITH_EXPIRY { value.i64()? } else { -1 }))
            .filter(|&time| time != Timestamp::NONE),
        topic_id: value
            .tag(0, |field| field.uuid())?
            .filter(|id| !id.is_nil())
            .map(|id| TopicId(Id(id))),
    })
}
