//! The command line.

mod bench;
mod cluster;
mod quorum;
mod rebalance;
mod serve;
mod target;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A log storage engine and broker that speaks Kafka's protocol.
///
/// With no command, it serves 127.0.0.1:9092 from ./data.
#[derive(Parser)]
#[command(name = "ringwater", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Cluster(cluster::Args),
    Quorum(quorum::Args),
    Rebalance(rebalance::Args),
    Bench(bench::Args),
}

pub fn main() -> ExitCode {
    let outcome =
        match Cli::parse().command.unwrap_or_else(|| Command::Serve(serve::Args::default())) {
            Command::Serve(args) => serve::run(args),
            Command::Cluster(args) => cluster::run(args),
            Command::Quorum(args) => quorum::run(args),
            Command::Rebalance(args) => rebalance::run(args),
            Command::Bench(args) => bench::run(args),
        };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
