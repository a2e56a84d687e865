//! Looks at the metadata quorum, and changes its voters. Only Ringwater serves this.

use super::{Client, Error};
use crate::broker::{QuorumRequest, QuorumResponse};
use crate::controller::Broker;
use crate::protocol::Private;
use crate::zab::{Status, VoterChange};

impl Client {
    /// The quorum and the registered brokers, once `change` has been committed.
    pub async fn quorum(
        &self,
        change: Option<VoterChange>,
    ) -> Result<(Status, Vec<Broker>), Error> {
        let request = Private(QuorumRequest { change, timeout_ms: self.broker_timeout_ms() });
        match self.connect_to_any().await?.call_private(&request).await?.0 {
            QuorumResponse::Described { status, brokers } => Ok((status, brokers)),
            QuorumResponse::Refused(refusal) => Err(refusal.into()),
            QuorumResponse::TimedOut => Err(Error::NoQuorum),
        }
    }
}
