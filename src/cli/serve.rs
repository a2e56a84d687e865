//! `ringwater serve`.

use std::error::Error;
use std::path::PathBuf;
use std::pin::pin;

use futures_util::future::{Either, select};
use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};

use crate::config::{NodeConfig, Settings};
use crate::node::Node;
use crate::runtime;

/// What a node logs, followed by its address, once it serves.
pub const READY: &str = "ready for clients on";

/// Run a broker until SIGTERM or Ctrl-C
///
/// Settings come from a properties file, from the environment (RINGWATER_NUM_PARTITIONS for
/// num.partitions) and from these flags, in rising order. docs/settings.md lists them all.
#[derive(clap::Args, Default)]
pub struct Args {
    /// A server.properties file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where everything is stored (log.dirs) [default: data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where clients connect (listeners) [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to serve /metrics and /health (http.listener) [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// How many shards to run (num.shards) [default: one for each usable core]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// This node's number (node.id) [default: 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// The first voters of a new cluster, this node among them (controller.quorum.voters)
    #[arg(long, value_name = "1@HOST:PORT,2@HOST:PORT,...")]
    peers: Option<String>,
    /// The peer address of any member of a cluster to join (controller.quorum.bootstrap.servers)
    #[arg(long, value_name = "HOST:PORT")]
    join: Option<String>,
    /// Where other nodes connect (peer.listener) [default: this node's entry in --peers; with
    /// --join, the client port plus 10000; else nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// Any setting; it wins over the flags above
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// For `ringwater cluster`, whose nodes must not outlive it even if it is killed.
    #[arg(long, hide = true)]
    stop_with_parent: bool,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    if args.stop_with_parent {
        set_parent_process_death_signal(Some(Signal::TERM))?;
    }
    let config = settings(args)?;
    prepare_process();
    runtime::block_on(config.driver, async move {
        let mut stop = pin!(runtime::stop_signal()?);
        let data_dir = config.data_dir.clone();
        // Starting takes for as long as there is no quorum. It promises nothing, so it can be dropped.
        let Either::Left((started, _)) = select(pin!(Node::start(config)), &mut stop).await else {
            tracing::info!("stopped before it was ready");
            return Ok(());
        };
        let node = started?;
        if let Some(address) = node.http_address() {
            tracing::info!("serving /metrics and /health on http://{address}");
        }
        let (shards, driver) = (node.shard_count(), runtime::driver_name());
        tracing::info!(shards, %driver, ?data_dir, "{READY} {}", node.address());
        node.serve_until(stop).await?;
        tracing::info!("stopped cleanly");
        Ok(())
    })?
}

fn settings(args: Args) -> Result<NodeConfig, Box<dyn Error>> {
    let mut settings = Settings::default();
    if let Some(path) = args.config {
        let name = path.display().to_string();
        let contents = std::fs::read(&path).map_err(|error| {
            format!("cannot read {name}: {error}; check the path given to --config")
        })?;
        settings.add_file(&name, &contents[..])?;
    }
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    settings
        .add_environment(std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))))?;

    let flags = [
        ("log.dirs", args.data_dir),
        ("listeners", args.listen),
        ("http.listener", args.http),
        ("num.shards", args.shards),
        ("node.id", args.node_id),
        ("controller.quorum.voters", args.peers),
        ("controller.quorum.bootstrap.servers", args.join),
        ("peer.listener", args.peer_listen),
    ];
    for (name, value) in flags {
        value.map_or(Ok(()), |value| settings.set(name, &value))?;
    }
    for assignment in &args.set {
        let (name, value) = assignment
            .split_once('=')
            .ok_or_else(|| format!("--set {assignment:?} has no value; write it as KEY=VALUE"))?;
        settings.set(name, value)?;
    }
    if settings.joins_unnamed() {
        return Err("--join needs --node-id, or this node could take the place of node 1".into());
    }
    Ok(settings.finish())
}

fn prepare_process() {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();

    // A broker with one dead core would still look alive.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    runtime::allow_only_requested_huge_pages();

    // With a lower limit, the cache of open files is just smaller.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
