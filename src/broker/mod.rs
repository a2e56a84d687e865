//! The broker: shards that own connections and partitions, and a handler for each API.
//!
//! A request is decoded and checked on the shard that owns its connection, which then asks the
//! shards that own its partitions. When those are the same shard, no mailbox is touched.

mod admission;
mod api;
mod budget;
mod connection;
mod coordinators;
mod errands;
mod errors;
mod frames;
mod handlers;

mod inbound;
mod markers;
mod petition;
mod placement;
mod post;
mod replicas;
mod report;
mod request;
mod shard;
mod topics;

pub use api::api_table;
pub use handlers::quorum::{QuorumRequest, QuorumResponse};
pub use handlers::rebalances::RebalancesRequest;
pub use placement::Placer;
pub use post::{Inbox, ShardAddress, ShardId, shard_mailbox};
pub use shard::{Shard, ShardPlan};
