//! The small Kafka client that the commands and the load generator share.
//!
//! It runs on one thread, inside [`block_on`]. A [`Client`] knows how to reach a cluster and finds
//! each partition's leader; a [`Connection`] carries any request of the `kafka-protocol` crate to
//! one broker. Every wait has a timeout, and every response a size limit.
//!
//! ```no_run
//! use std::time::Duration;
//! use ringwater::client::{self, Client};
//!
//! let orders = client::block_on(async |transport| {
//!     let bootstrap = vec!["127.0.0.1:9092".parse()?];
//!     Client::new(transport, bootstrap, Duration::from_secs(5)).wait_for_topic("orders").await
//! })?;
//! println!("orders has {} partitions", orders.partition_count());
//! # Ok::<(), client::Error>(())
//! ```

mod address;
mod admin;
mod connection;
mod error;
mod frame;
mod quorum;
mod reassign;
mod routing;
mod socket;
mod transport;

use std::time::Duration;

pub use address::Address;
pub use admin::NewTopic;
pub use connection::{Connection, Receiver, Sender};
pub use error::{Error, Refusal};
pub use frame::{Frame, MAX_RESPONSE_BYTES, Pending};
pub use reassign::{Layout, Node, PartitionName, Reassigner, Seats};
pub use routing::{Leader, Partition, Topic};
pub use transport::{Transport, block_on};

#[doc(hidden)] // For simulations, which cannot use this client.
pub use crate::{
    broker::{QuorumRequest, QuorumResponse, RebalancesRequest},
    protocol::Private,
};

/// The way to a cluster. It keeps no connection, so one request that fails never spoils the next.
pub struct Client {
    transport: Transport,
    bootstrap: Vec<Address>,
    timeout: Duration,
}

impl Client {
    /// `timeout` bounds each wait: for a connection, for a broker to read or answer, for a leader.
    ///
    /// # Panics
    /// If `bootstrap` is empty.
    pub fn new(transport: Transport, bootstrap: Vec<Address>, timeout: Duration) -> Self {
        assert!(!bootstrap.is_empty(), "a client needs a broker to start from");
        Self { transport, bootstrap, timeout }
    }

    pub async fn connect(&self, broker: &Address) -> Result<Connection, Error> {
        Connection::open(self.transport, broker, self.timeout).await
    }

    /// Connects to the first bootstrap broker that answers.
    pub async fn connect_to_any(&self) -> Result<Connection, Error> {
        let (last, others) = self.bootstrap.split_last().expect("there is a bootstrap broker");
        for broker in others {
            if let Ok(connection) = self.connect(broker).await {
                return Ok(connection);
            }
        }
        self.connect(last).await
    }

    pub fn transport(&self) -> Transport {
        self.transport
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How long to let a broker work on a request: less than we wait, so that its verdict arrives.
    pub fn broker_timeout_ms(&self) -> i32 {
        (self.timeout.as_millis() * 9 / 10).try_into().unwrap_or(i32::MAX)
    }
}
