//! The records of `__transaction_state`: Kafka's `TransactionLogKey` and `TransactionLogValue`.

use std::time::Duration;

use bytes::{BufMut, BytesMut};

use super::{Identity, Protocol, State, Transaction};
use crate::coordination::Text;
use crate::protocol::{Malformed, Reader, Writer};
use crate::record::{Batch, BatchBuilder, ProducerId, Timestamp};
use crate::storage::TopicName;

const KEY_KIND: i16 = 0;
const FIRST_FLEXIBLE: i16 = 1;

mod tag {
    pub const FORMER_ID: u8 = 0;
    pub const NEXT_ID: u8 = 1;
    pub const PROTOCOL: u8 = 2;
    /// Our own. Kafka forgets this when it loads, and then fences a producer that repeats itself.
    pub const FORMER_EPOCH: u8 = 100;
}

/// `None` is a tombstone. `level` is that of `transaction.version`.
pub fn encode(id: &str, transaction: Option<&Transaction>, level: i16, time: Timestamp) -> Batch {
    let mut out = BytesMut::with_capacity(128 + id.len());
    out.put_i16(KEY_KIND);
    Writer { out: &mut out, flexible: false }.text(id);
    let key_bytes = out.len();
    if let Some(transaction) = transaction {
        out.put_i16(level.min(FIRST_FLEXIBLE));
        encode_value(&mut Writer { out: &mut out, flexible: level >= FIRST_FLEXIBLE }, transaction);
    }
    let (key, value) = out.split_at(key_bytes);
    BatchBuilder::default().push(time, Some(key), transaction.and(Some(value)), &[]).build()
}

fn encode_value(value: &mut Writer<'_>, transaction: &Transaction) {
    let &Transaction { producer, former, next_id, state, protocol, .. } = transaction;
    value.out.put_i64(producer.id.to_wire());
    value.out.put_i16(producer.epoch);
    value.out.put_i32(transaction.timeout.as_millis() as i32);
    value.out.put_i8(state as i8);
    let partitions: Vec<_> = transaction.partitions.iter().collect();
    let topics = || partitions.chunk_by(|a, b| a.0 == b.0);
    value.length((state != State::Empty).then(|| topics().count()));
    for partitions in topics() {
        value.text(&partitions[0].0);
        value.array(partitions, |value, (_, index)| value.out.put_u32(*index));
        value.no_tags();
    }
    value.out.put_i64(transaction.updated.0);
    value.out.put_i64(transaction.started.0);

    let [former_id, next_id] = [former.map(|it| it.id).filter(|&id| id != producer.id), next_id]
        .map(|id| id.map(|id| id.to_wire().to_be_bytes()));
    let former_epoch = former.map(|former| former.epoch.to_be_bytes());
    value.tags(&[
        (tag::FORMER_ID, former_id.as_ref().map(|it| &it[..])),
        (tag::NEXT_ID, next_id.as_ref().map(|it| &it[..])),
        (tag::PROTOCOL, (protocol == Protocol::Second).then_some(&[0, 2])),
        (tag::FORMER_EPOCH, former_epoch.as_ref().map(|it| &it[..])),
    ]);
}

/// `None` for a kind that only a later Kafka writes.
pub fn decode(key: &[u8], value: &[u8]) -> Result<Option<(Text, Transaction)>, Malformed> {
    let key = &mut Reader { bytes: &mut key.into(), flexible: false };
    let value = &mut Reader { bytes: &mut value.into(), flexible: false };
    if key.i16()? != KEY_KIND {
        return Ok(None);
    }
    value.flexible = value.i16()? >= FIRST_FLEXIBLE;
    let producer = Identity::from_wire(value.i64()?, value.i16()?);
    let timeout = Duration::from_millis(value.i32()?.max(0) as u64);
    let state =
        *State::ALL.get(value.i8()? as usize).ok_or(Malformed("no state has that number"))?;
    let topics = value.array(|topic| {
        let name =
            TopicName::new(&topic.text()?).map_err(|_| Malformed("no topic has that name"))?;
        let partitions = topic.array(|index| Ok((name.clone(), index.i32()? as u32)))?;
        topic.skip_tags().and(Ok(partitions))
    })?;
    let mut transaction = Transaction::empty(producer, None, timeout, Timestamp(value.i64()?));
    (transaction.state, transaction.started) = (state, Timestamp(value.i64()?));
    transaction.partitions.extend(topics.into_iter().flatten());

    let (mut former_id, mut former_epoch) = (None, None);
    value.tags(|number, field| {
        match u8::try_from(number) {
            Ok(tag::FORMER_ID) => former_id = ProducerId::from_wire(field.i64()?),
            Ok(tag::NEXT_ID) => transaction.next_id = ProducerId::from_wire(field.i64()?),
            Ok(tag::PROTOCOL) => transaction.protocol = Protocol::at_level(field.i16()?),
            Ok(tag::FORMER_EPOCH) => former_epoch = Some(field.i16()?),
            _ => {}
        }
        Ok(())
    })?;
    transaction.former =
        former_epoch.map(|epoch| Identity { id: former_id.unwrap_or(producer.id), epoch });
    Ok(Some((key.text()?, transaction)))
}
