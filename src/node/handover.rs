//! Giving up this node's leaderships: before it stops, and while one of its shards is stuck.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, select};

use super::registration::{Registration, Wish};
use crate::broker::ShardAddress;
use crate::controller::Metadata;
use crate::runtime::{self, timeout_at};
use crate::zab::NodeId;

/// A stop is held up for no longer than this, nor for longer than an election by a lost quorum.
const PATIENCE: Duration = Duration::from_secs(10);
const ELECTION: Duration = Duration::from_millis(500);

/// For busy clients to learn of the new leaders from our answers.
const LINGER: Duration = Duration::from_millis(200);

/// Returns once we lead only what no other running node could.
pub async fn hand_over(registration: &Registration) {
    let node = registration.broker.id;
    if registration.metadata().image.live_brokers().all(|broker| broker.id == node) {
        return;
    }
    let had_any = has_heirs(&registration.metadata(), node);
    registration.wish(Wish::Leave);
    let done = async {
        registration.granted().await;
        registration.wait_until(|metadata| !has_heirs(metadata, node)).await;
        runtime::sleep(if had_any { LINGER } else { Duration::ZERO }).await;
    };
    let quorum_lost = async {
        let has_controller = |metadata: &Metadata| metadata.controller.is_some();
        while timeout_at(runtime::now() + ELECTION, registration.wait_until(has_controller))
            .await
            .is_some()
        {
            registration.wait_until(|metadata| !has_controller(metadata)).await;
        }
    };
    if timeout_at(runtime::now() + PATIENCE, select(pin!(done), pin!(quorum_lost))).await.is_none()
    {
        tracing::warn!("stopping although some partitions have no other replica in sync");
    }
}

/// Whether `node` leads a partition that another could, now or once it has caught up.
fn has_heirs(Metadata { image, .. }: &Metadata, node: NodeId) -> bool {
    let mut led = image.partitions().filter(|(_, state)| state.leader == Some(node));
    led.any(|(_, state)| state.replicas.iter().any(|&it| it != node && image.is_available(it)))
}

/// Heartbeats have a core of their own, so they say nothing of the shards.
pub async fn keep_watching(registration: &Registration, shards: &[ShardAddress], limit: Duration) {
    loop {
        runtime::sleep(limit / 4).await;
        let mut answers = pin!(join_all(shards.iter().map(|shard| shard.ask(async |_| ()))));
        if timeout_at(runtime::now() + limit, answers.as_mut()).await.is_none() {
            tracing::error!(
                "a shard takes no turns, so this node gives up its leaderships until it does"
            );
            registration.wish(Wish::BeFenced);
            answers.await;
            registration.wish(Wish::Serve);
        }
    }
}
