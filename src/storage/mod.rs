//! The storage engine: partition logs in Kafka's format, made durable by group commit.
//!
//! It needs no broker. A [`Store`] belongs to one core, and so do its [`Log`]s:
//!
//! ```
//! use ringwater::config::TopicConfig;
//! use ringwater::record::{BatchBuilder, Batches, Offset, Timestamp};
//! use ringwater::runtime::{self, DriverChoice};
//! use ringwater::storage::Store;
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().to_owned();
//! runtime::block_on(DriverChoice::Auto, async move {
//!     let store = Store::open(path).await?;
//!     let log = store.log("orders", 0, TopicConfig::default()).await?;
//!
//!     let now = Timestamp(runtime::unix_millis());
//!     log.append(BatchBuilder::default().push(now, None, Some(b"paid"), &[]).build())?;
//!     log.sync().await?; // From here on the record survives a power cut.
//!
//!     let bytes = log.read(Offset(0), 1 << 20).await?;
//!     assert_eq!(Batches::new(&bytes).count(), 1);
//!     store.close().await
//! })??;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod aborts;
mod caches;
mod cleaner;
mod compaction;
mod contents;
mod cut;
mod data_dir;
mod epochs;
pub(crate) mod frames;
mod id;
mod index;
mod journal;
mod layout;
mod log;
pub(crate) mod outgoing;
mod producers;
mod recovery;
mod removals;
mod scan;
mod segment;
mod store;
mod transactions;

use std::path::Path;

pub use aborts::Aborted;
pub use data_dir::{DataDir, Listed};
pub use id::{Id, PartitionId, PartitionKey, TopicId, TopicName};
#[doc(hidden)] // For the benchmarks.
pub use index::{Index, Landmark};
pub use log::{Appended, Found, Log, Piece, ReadLimits, Reserves, Slice, Steward};
pub use producers::ActiveProducer;
pub use store::{Share, Store};

use crate::record::Offset;
use crate::runtime::FileError;

/// Everything that the engine can refuse or fail at.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    /// After a shortage of space or descriptors the engine carries on by itself. After any other
    /// failure to write or sync, the whole store refuses everything; see [`Store::failure`].
    #[error(transparent)]
    File(#[from] FileError),
    /// Data that had been synced is not as it was written. The file is left as it is.
    #[error("{} is damaged at byte {position}: {reason}", path.display())]
    Damaged { path: Box<Path>, position: u64, reason: Box<str> },
    /// The data directory cannot be used. The sentence names the cure.
    #[error("{0}")]
    Unusable(String),
    #[error("the log is closed or deleted")]
    Closed,
    #[error("{0}")]
    InvalidName(String),
    #[error("offset {offset} is outside the log, which runs from {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error("a copied batch cannot be appended: {0}")]
    BadCopy(String),
    #[error("the batch is larger than segment.bytes")]
    LargerThanSegment,
    #[error("the batch starts at sequence number {found}, and {expected} is next")]
    OutOfSequence { expected: i32, found: i32 },
    #[error("the batch has producer epoch {found}, and the producer has gone on to {current}")]
    StaleProducer { current: i16, found: i16 },
    #[error("the marker has coordinator epoch {found}, and the producer's last had {current}")]
    StaleCoordinator { current: i32, found: i32 },
    #[error("the producer has a transaction open, and the batch is not part of it")]
    OutsideTransaction,
}

impl StorageError {
    pub(crate) fn damaged(path: &Path, position: u64, reason: impl ToString) -> Self {
        Self::Damaged { path: path.into(), position, reason: reason.to_string().into() }
    }

    /// For a batch that is as it was written, and cannot be read all the same.
    pub(crate) fn unusable(path: &Path, position: u64, reason: impl ToString) -> Self {
        Self::Unusable(format!("{} at byte {position}: {}", path.display(), reason.to_string()))
    }
}
