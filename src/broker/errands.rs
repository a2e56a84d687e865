//! What one broker asks of another for a transaction. It goes over the shard's replication link, and
//! stays on the node if that is the one to ask.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::Shard;
use super::admission::Enrolment;
use crate::protocol::ErrorCode;
use crate::record::LeaderEpoch;
use crate::runtime::{self, timeout_at};
use crate::storage::PartitionKey;
use crate::transaction::Verdict;
use crate::zab::NodeId;

/// A node that is up answers sooner, if only that it has waited in vain.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Errand {
    Enrol(Enrolment),
    Mark(Verdict, Vec<(PartitionKey, LeaderEpoch)>),
}

/// For each partition of an errand: the coordinator's epoch, or else Kafka's error code.
pub type Outcomes = Vec<Result<i32, i16>>;

impl Shard {
    /// It sets out at once, behind this shard's earlier errands to `node`. `None` if its fate is unknown.
    pub(super) fn send_errand(
        self: &Rc<Self>,
        node: NodeId,
        errand: Errand,
    ) -> LocalBoxFuture<'static, Option<Outcomes>> {
        if node == self.node() {
            return self.run_errand(errand).map(Some).boxed_local();
        }
        let call = timeout_at(
            runtime::turn_time() + PATIENCE,
            self.replicator.call(node, encode(&errand)),
        );
        async { postcard::from_bytes(&call.await??).ok() }.boxed_local()
    }

    /// Starts the errand that another node has sent, and returns the answer. To one that cannot be
    /// read, that is empty.
    pub(super) fn take_errand(
        self: &Rc<Self>,
        question: &[u8],
    ) -> impl Future<Output = Bytes> + use<> {
        let running = postcard::from_bytes(question).map(|errand| self.run_errand(errand));
        async {
            match running {
                Ok(running) => encode(&running.await),
                Err(_) => Bytes::new(),
            }
        }
    }

    fn run_errand(self: &Rc<Self>, errand: Errand) -> LocalBoxFuture<'static, Outcomes> {
        match errand {
            Errand::Enrol(enrolment) => self.clone().enrol(enrolment).boxed_local(),
            Errand::Mark(verdict, partitions) => {
                let markers =
                    partitions.into_iter().map(|(key, epoch)| Ok((key, Some(epoch), verdict)));
                let to_wire = move |outcome: Result<(), ErrorCode>| {
                    outcome.and(Ok(verdict.marker.coordinator_epoch)).map_err(|it| it.code())
                };
                self.write_markers(markers.collect())
                    .map(move |outcomes| outcomes.map(to_wire).collect())
                    .boxed_local()
            }
        }
    }
}

fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("it can be encoded").into()
}
