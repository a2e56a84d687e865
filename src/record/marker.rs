//! The control batch that ends a transaction on one partition.

use serde::{Deserialize, Serialize};

use super::batch::CONTROL;
use super::{
    Batch, BatchBuilder, Codec, HEADER_BYTES, Header, Producer, ProducerId, Records, Timestamp,
};

/// How a transaction ends. The number is the marker's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

/// It follows all that its producer has written in a transaction, and says whether that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: i16,
    pub outcome: Outcome,
    /// The leader epoch of the coordinator that sent it.
    pub coordinator_epoch: i32,
}

impl Outcome {
    pub fn from_wire(is_commit: bool) -> Self {
        if is_commit { Self::Commit } else { Self::Abort }
    }
}

impl Marker {
    pub fn to_batch(self, time: Timestamp) -> Batch {
        let key = [0, 0, 0, self.outcome as u8];
        let mut value = [0; 6];
        value[2..].copy_from_slice(&self.coordinator_epoch.to_be_bytes());
        let mut batch = BatchBuilder::default().push(time, Some(&key), Some(&value), &[]).build();
        batch.set_attributes(CONTROL, CONTROL);
        batch.in_transaction_of(Producer::unsequenced(self.producer, self.epoch))
    }

    /// `None` unless `batch`, which `header` opens, is a marker.
    pub fn parse(header: Header<'_>, batch: &[u8]) -> Option<Self> {
        if !header.is_control() || header.codec() != Codec::None {
            return None;
        }
        let Producer { id, epoch, .. } = header.producer()?;
        let record = Records::new(header, batch.get(HEADER_BYTES..)?).next()?.ok()?;
        let outcome = match record.key?.get(2..4)? {
            [0, 0] => Outcome::Abort,
            [0, 1] => Outcome::Commit,
            _ => return None,
        };
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?);
        Some(Self { producer: id, epoch, outcome, coordinator_epoch })
    }
}
