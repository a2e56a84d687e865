//! The five kinds of record that hold a KIP-848 group. Each has only version 0, which is flexible.

use bytes::BufMut;

use super::kind;
use crate::group::classic::Protocol;
use crate::group::consumer::{
    Change, ClassicTraits, Holding, Owned, Profile, Progress, Subscription,
};
use crate::group::turn::millis;
use crate::protocol::{Malformed, Reader, Writer};
use crate::record::Timestamp;
use crate::storage::{Id, PartitionKey, TopicId};

pub fn encode(key: &mut Writer<'_>, value: &mut Writer<'_>, change: &Change) {
    if let Change::Profile(id, _) | Change::Target(id, _) | Change::Holding(id, _) = change {
        key.text(id);
    }
    if change.is_tombstone() {
        return;
    }
    value.flexible = true;
    value.out.put_i16(0);
    match change {
        Change::GroupEpoch(Some((epoch, number)))
        | Change::TargetEpoch(Some((epoch, Timestamp(number)))) => {
            value.out.put_i32(*epoch);
            value.tag(0, Some(|field: &mut Writer<'_>| field.out.put_i64(*number)));
        }
        Change::Profile(_, Some(profile)) => encode_profile(value, profile),
        Change::Target(_, Some(partitions)) => {
            let topics: Vec<_> = partitions.chunk_by(|a, b| a.topic == b.topic).collect();
            value.array(topics, |value, partitions| {
                value.uuid(partitions[0].topic.0.0);
                value.array(partitions, |value, partition| value.out.put_u32(partition.index));
                value.no_tags();
            });
            value.no_tags();
        }
        Change::Holding(_, Some(holding)) => {
            value.out.put_i32(holding.epoch);
            value.out.put_i32(holding.previous_epoch);
            value.out.put_i8(holding.progress as i8);
            encode_owned(value, &holding.assigned);
            encode_owned(value, &holding.revoking);
            value.no_tags();
        }
        _ => unreachable!("a tombstone has no value"),
    }
}

pub fn decode(
    kind: i16,
    key: &mut Reader<'_>,
    value: &mut Reader<'_>,
) -> Result<Change, Malformed> {
    value.flexible = true;
    let mut epoch_and_number =
        || Ok::<_, Malformed>((value.i32()?, value.tag(0, |it| it.i64())?.unwrap_or(0)));
    Ok(match kind {
        kind::GROUP_EPOCH => Change::GroupEpoch(Some(epoch_and_number()?)),
        kind::TARGET_EPOCH => Change::TargetEpoch(Some(
            epoch_and_number().map(|(epoch, time)| (epoch, Timestamp(time)))?,
        )),
        kind::PROFILE => Change::Profile(key.text()?, Some(decode_profile(value)?.into())),
        kind::TARGET => {
            Change::Target(key.text()?, Some(decode_owned(value, 0)?.into_keys().collect()))
        }
        _ => {
            let (epoch, previous_epoch) = (value.i32()?, value.i32()?);
            let progress = match value.i8()? {
                0 => Progress::Settled,
                1 => Progress::Revoking,
                _ => Progress::Waiting,
            };
            let (assigned, revoking) = (decode_owned(value, epoch)?, decode_owned(value, epoch)?);
            Change::Holding(
                key.text()?,
                Some(Holding { epoch, previous_epoch, progress, assigned, revoking }),
            )
        }
    })
}

fn encode_profile(value: &mut Writer<'_>, profile: &Profile) {
    value.text_or_null(profile.instance_id.as_deref());
    value.text_or_null(profile.rack.as_deref());
    value.text(&profile.client_id);
    value.text(&profile.host);
    value.array(&profile.subscription.names, |value, name| value.text(name));
    value.text(&profile.subscription.pattern);
    value.out.put_i32(profile.rebalance_timeout.as_millis() as i32);
    value.text_or_null(profile.assignor.as_deref());
    // Without this tag, Kafka would take the member for a classic one that has no protocols.
    value.tag(0, Some(|field: &mut Writer<'_>| encode_classic(field, profile.classic.as_ref())));
}

fn encode_classic(field: &mut Writer<'_>, classic: Option<&ClassicTraits>) {
    field.out.put_i8(classic.is_some().into());
    if let Some(ClassicTraits { session_timeout, protocols }) = classic {
        field.out.put_i32(session_timeout.as_millis() as i32);
        field.array(protocols, |field, protocol| {
            field.text(&protocol.name);
            field.blob(&protocol.metadata);
            field.no_tags();
        });
        field.no_tags();
    }
}

fn decode_profile(value: &mut Reader<'_>) -> Result<Profile, Malformed> {
    let protocol = |field: &mut Reader<'_>| {
        let protocol = Protocol { name: field.text()?, metadata: field.blob()? };
        field.skip_tags().map(|()| protocol)
    };
    let classic = |field: &mut Reader<'_>| match field.i8()? {
        ..=0 => Ok(None),
        _ => Ok(Some(ClassicTraits {
            session_timeout: millis(field.i32()?),
            protocols: field.array(protocol)?,
        })),
    };
    Ok(Profile {
        instance_id: value.text_or_null()?,
        rack: value.text_or_null()?,
        client_id: value.text()?,
        host: value.text()?,
        subscription: Subscription {
            names: value.array(|value| value.text())?.into_iter().collect(),
            pattern: value.text()?,
        },
        rebalance_timeout: millis(value.i32()?),
        assignor: value.text_or_null()?,
        classic: value.tag(0, classic)?.flatten().filter(|it| !it.protocols.is_empty()),
    })
}

fn encode_owned(value: &mut Writer<'_>, owned: &Owned) {
    let partitions: Vec<_> = owned.iter().collect();
    let topics: Vec<_> = partitions.chunk_by(|a, b| a.0.topic == b.0.topic).collect();
    value.array(topics, |value, partitions| {
        value.uuid(partitions[0].0.topic.0.0);
        value.array(partitions, |value, (partition, _)| value.out.put_u32(partition.index));
        let epochs =
            |field: &mut Writer<'_>| field.array(partitions, |field, it| field.out.put_i32(*it.1));
        value.tag(0, Some(epochs));
    });
}

/// A partition that has no epoch of its own gets `epoch`.
fn decode_owned(value: &mut Reader<'_>, epoch: i32) -> Result<Owned, Malformed> {
    let topics = value.array(|value| {
        let (topic, indexes) = (TopicId(Id(value.uuid()?)), value.array(|value| value.i32())?);
        let epochs = value.tag(0, |field| field.array(|field| field.i32()))?.unwrap_or_default();
        let keys =
            indexes.into_iter().map(move |index| PartitionKey { topic, index: index as u32 });
        Ok(keys.zip(epochs.into_iter().chain(std::iter::repeat(epoch.max(0)))))
    })?;
    Ok(topics.into_iter().flatten().collect())
}
