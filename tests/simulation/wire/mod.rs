//! What a broker answers, request by request.
//!
//! With `KAFKA=127.0.0.1:PORT`, the stories that [`like_kafka`] tells run against that broker
//! instead, which shows that they expect what Apache Kafka does.

mod admin;
pub mod client;
mod features;
pub mod fetch;
mod framing;
mod groups;
mod inspection;
mod partitions;
mod produce;
pub mod removal;
pub mod settings;
mod transactions;

use ringwater::runtime::{self, DriverChoice, sim};

use self::client::Client;
use crate::node::{settings, start};

fn like_kafka(story: impl AsyncFn(Client) + Copy + 'static) {
    let Ok(address) = std::env::var("KAFKA") else { return with_settings(&[], story) };
    let address = address.parse().expect("write KAFKA=IP:PORT");
    runtime::block_on(
        DriverChoice::Auto,
        async move { story(Client::connect(address).await).await },
    )
    .unwrap();
}

/// A story in which we differ from Kafka on purpose.
fn unlike_kafka(story: impl AsyncFn(Client) + Copy + 'static) {
    with_settings(&[], story);
}

/// Runs on one shard, where nothing crosses a mailbox, and on three, where most things do.
fn with_settings(extra: &'static [(&str, &str)], story: impl AsyncFn(Client) + Copy + 'static) {
    for shards in [1, 3] {
        sim::run(shards as u64, async move |world| {
            let address = start(&world.add_machine(), settings(shards, extra))
                .await
                .expect("the node starts");
            story(Client::connect(address).await).await;
        });
    }
}
