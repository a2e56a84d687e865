//! The records that producers send, and the stamp by which a consumer times one.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::Workload;
use crate::record::{BatchBuilder, Codec, Timestamp};

pub const STAMP_BYTES: usize = 16;

/// The first bytes of a timed record's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Tells this run's records from those that others write to the topic.
    pub run: u64,
    /// When the record was due, from the start of the run.
    pub due: Duration,
}

impl Stamp {
    pub fn read(value: &[u8]) -> Option<Self> {
        let bits = u128::from_be_bytes(*value.first_chunk()?);
        Some(Self { run: (bits >> 64) as u64, due: Duration::from_nanos(bits as u64) })
    }

    fn to_bytes(self) -> [u8; STAMP_BYTES] {
        (u128::from(self.run) << 64 | u128::from(self.due.as_nanos() as u64)).to_be_bytes()
    }
}

/// The values of one batch: random capitals, as Kafka's own tool sends, so that codecs find about
/// as much to save.
#[derive(Clone)]
pub struct Payload {
    values: Vec<Vec<u8>>,
    codec: Codec,
}

impl Payload {
    pub fn new(workload: &Workload) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let mut value = || (0..workload.record_bytes).map(|_| random.u8(b'A'..=b'Z')).collect();
        let values = (0..workload.records_per_batch).map(|_| value()).collect();
        Self { values, codec: workload.codec }
    }

    pub fn record_count(&self) -> usize {
        self.values.len()
    }

    pub fn stamp(&mut self, stamp: Stamp) {
        for value in &mut self.values {
            value[..STAMP_BYTES].copy_from_slice(&stamp.to_bytes());
        }
    }

    pub fn to_batch(&self) -> Bytes {
        let now =
            Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
        let mut builder = BatchBuilder::default().compressed(self.codec);
        for value in &self.values {
            builder.push(now, None, Some(value), &[]);
        }
        builder.build().into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::Preset;
    use crate::record::Decompressor;

    #[test]
    fn every_record_carries_its_stamp_through_every_codec() {
        let stamp = Stamp { run: u64::MAX, due: Duration::from_micros(1234) };
        for codec in Codec::ALL {
            let mut payload = Payload::new(&Workload { codec, ..Preset::Wide.workload() });
            payload.stamp(stamp);
            let (batch, mut decompressor) = (payload.to_batch(), Decompressor::default());
            let records = decompressor.records(&batch, 1 << 20).unwrap();
            let stamps: Vec<_> =
                records.map(|record| Stamp::read(record.unwrap().value?)).collect();
            assert_eq!(stamps, [Some(stamp); 4]);
        }
    }

    #[test]
    fn the_batched_workload_just_fits_the_java_clients_batch_size() {
        let size_bytes = Payload::new(&Preset::Batched.workload()).to_batch().len();
        assert!((15_800..=16_384).contains(&size_bytes), "{size_bytes}");
    }
}
