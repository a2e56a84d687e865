//! Record batches in Kafka's format (magic 2): reading, building, checking and compressing them.
//!
//! Nothing here does I/O, and no input causes a panic or an allocation beyond a stated limit.

mod batch;
mod builder;
mod check;
mod compression;
mod lz4;
mod marker;
mod numbers;
mod records;
mod thin;

#[cfg(test)]
mod tests;

pub use batch::{Batch, Batches, HEADER_BYTES, Header, checksum};
pub use builder::BatchBuilder;
pub use check::{Checker, Rules};
pub use compression::{Codec, Compression, Decompressor, MAX_STORED_EXPANDED_BYTES};
pub use marker::{Marker, Outcome};
pub use numbers::{LeaderEpoch, Offset, Producer, ProducerId, Timestamp};
pub use records::{Headers, Record, Records};
pub(crate) use thin::Thinner;

/// Why some bytes are not an acceptable batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes changed on the way, or never were a batch.
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// The bytes arrived as they were sent, but break a rule of the format.
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the batch has {size_bytes} bytes, and max.message.bytes is {limit_bytes}")]
    TooLarge { size_bytes: usize, limit_bytes: usize },
    #[error("the batch expands to over {limit_bytes} bytes, the max.decompressed.batch.bytes")]
    ExpandsTooFar { limit_bytes: usize },
    #[error("record {index} has timestamp {timestamp}, which is outside the allowed range")]
    Timestamp { index: u32, timestamp: Timestamp },
    #[error("record {index} has no key, and the topic is compacted")]
    Keyless { index: u32 },
    #[error("only the broker may mark a batch as LogAppendTime")]
    TimestampType,
}
