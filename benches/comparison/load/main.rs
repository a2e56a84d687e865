//! The loads of `benches/compare groups`, `compaction` and `transactions`, for one broker of either
//! kind. Any error code that a client would not retry fails the run. What is measured goes to stdout
//! as one number.

mod commits;
mod keyed;
mod settling;
mod transactions;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};
use ringwater::client::{self, Address, Client, Connection, NewTopic, Topic};

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Args {
    broker: Address,
    topic: String,
    #[command(subcommand)]
    load: Load,
}

#[derive(Subcommand)]
enum Load {
    /// Offset commits a second, from clients that each wait for their answer
    Commits { clients: usize, seconds: f64 },
    /// Seconds from when members start until each has its share of the partitions
    Settle { protocol: settling::Protocol, members: usize, partitions: i32 },
    /// Fills a new topic with random keys, and closes its last segment; gives the bytes
    Fill { keys: u64, megabytes: usize },
    /// Turns compaction on
    Compact,
    /// Median milliseconds from the start of a transaction until it has been read
    Relay {
        seconds: f64,
        /// Has the topic made with flush.messages=1
        #[arg(long)]
        flush: bool,
    },
    /// Transactions a second, from producers that each wait for their commit
    Transactions { producers: usize, seconds: f64 },
    /// Writes full batches, in transactions of that length if one is given; gives the records
    Stream { megabytes: usize, millis: Option<u64> },
}

fn main() -> Result<()> {
    let Args { broker, topic, load } = Args::parse();
    client::block_on(async |transport| {
        let client = &Client::new(transport, vec![broker], TIMEOUT);
        let figure = match load {
            Load::Commits { clients, seconds } => {
                let topic = ready_topic(client, &topic, 1, &[]).await?;
                commits::rate(client, &topic, clients, Duration::from_secs_f64(seconds)).await?
            }
            Load::Settle { protocol, members, partitions } => {
                let topic = ready_topic(client, &topic, partitions, &[]).await?;
                settling::time(client, &topic, protocol, members).await?.as_secs_f64()
            }
            Load::Fill { keys, megabytes } => {
                let topic = ready_topic(client, &topic, 1, &keyed::SETTINGS).await?;
                keyed::fill(client, &topic, keys, megabytes * 1_000_000).await? as f64
            }
            Load::Compact => return keyed::compact(client, topic).await,
            Load::Relay { seconds, flush } => {
                let settings = Vec::from_iter(flush.then_some(("flush.messages", "1")));
                let topic = ready_topic(client, &topic, 1, &settings).await?;
                transactions::latency(client, &topic, Duration::from_secs_f64(seconds))
                    .await?
                    .as_secs_f64()
                    * 1e3
            }
            Load::Transactions { producers, seconds } => {
                let topic = ready_topic(client, &topic, 16, &[]).await?;
                transactions::rate(client, &topic, producers, Duration::from_secs_f64(seconds))
                    .await?
            }
            Load::Stream { megabytes, millis } => {
                let topic = ready_topic(client, &topic, 16, &[]).await?;
                transactions::stream(
                    client,
                    &topic,
                    megabytes * 1_000_000,
                    millis.map(Duration::from_millis),
                )
                .await? as f64
            }
        };
        println!("{figure}");
        Ok(())
    })
}

async fn ready_topic(
    client: &Client,
    name: &str,
    partitions: i32,
    settings: &[(&str, &str)],
) -> Result<Topic> {
    if !client.has_topic(name).await? {
        let configs = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        client.create_topic(name, &NewTopic { partitions, replicas: None, configs }).await?;
    }
    Ok(client.wait_for_topic(name).await?)
}

/// A group that nobody has used, once its coordinator has loaded.
async fn fresh_group(broker: &mut Connection) -> Result<GroupId> {
    use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
    let (id, started) = (GroupId(format!("load-{:x}", fastrand::u64(..)).into()), Instant::now());
    let group = OffsetFetchRequestGroup::default().with_group_id(id.clone()).with_topics(None);
    let probe = OffsetFetchRequest::default().with_groups(vec![group]);
    broker
        .call(&FindCoordinatorRequest::default().with_coordinator_keys(vec![id.0.clone()]))
        .await?;
    loop {
        match ResponseError::try_from_code(broker.call(&probe).await?.groups[0].error_code) {
            None => return Ok(id),
            Some(error) if error.is_retriable() && started.elapsed() < TIMEOUT => {}
            Some(error) => bail!("the coordinator answers {error}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn check(code: i16) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| bail!("the broker answers {error}"))
}
