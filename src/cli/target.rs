//! The flags by which a command finds a cluster.

use std::time::Duration;

use crate::client::Address;

#[derive(clap::Args)]
pub struct Target {
    /// Brokers to start from, separated by commas
    #[arg(short, long, global = true, value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(default_value = "127.0.0.1:9092")]
    pub bootstrap: Vec<Address>,
    /// How long to wait for a broker before failing
    #[arg(long, global = true, value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = super::bench::duration)]
    pub timeout: Duration,
}
