//! Why a run gave no report.

use std::io;
use std::time::Duration;

use crate::client;
use crate::record::{BatchError, Offset};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error(transparent)]
    Refused(#[from] client::Refusal),
    #[error("{0}")]
    Workload(String),
    #[error("the broker answered for {answered} of a request's {asked} partitions; see its log")]
    PartlyAnswered { asked: usize, answered: usize },
    #[error("the broker answered for partition {0}, which was not asked for; see its log")]
    StrayPartition(i32),
    #[error("cannot read what the broker sent: {0}")]
    Batch(#[from] BatchError),
    #[error("topic {0} has nothing to consume; produce to it first, or leave out --topic")]
    EmptyTopic(String),
    #[error("the broker sent nothing from offset {offset} of partition {index}, short of its end")]
    Stalled { index: i32, offset: Offset },
    #[error(
        "{missing} records had not reached a consumer {timeout:?} after the last was sent; lower \
         --rate, or raise --timeout"
    )]
    Undelivered { missing: u64, timeout: Duration },
    #[error("cannot read the CPU time of process {pid}: {cause}; name a process on this machine")]
    Cpu { pid: u32, cause: io::Error },
    #[error("cannot pace the requests: {0}; check the limit on open files")]
    Timer(io::Error),
    #[error("the command '{command}' failed: {reason}")]
    Before { command: String, reason: String },
    #[error("interrupted")]
    Interrupted,
}
