//! `ringwater quorum`.

use std::collections::BTreeSet;
use std::error::Error;
use std::io::Write;
use std::path::PathBuf;

use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::json;

use super::target::Target;
use crate::client::{self, Client};
use crate::controller::Broker;
use crate::node::Recovery;
use crate::runtime::{self, DriverChoice};
use crate::zab::{Epoch, NodeId, NodeStatus, Status, VoterChange};

const SECOND_VOTER: &str = "Two voters survive no failure, so add a third. Give the first node --join \
    from now on, or it would found a new cluster if it ever lost its disk.";

/// Show the metadata quorum, or change its voters
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
    /// Print the quorum as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the leader, the voters and the observers; fail if there is no leader
    Status,
    /// Give a vote to a node that has joined as an observer
    Add { node_id: u32 },
    /// Take a node's vote away; if it is running, it goes on as an observer
    Remove { node_id: u32 },
    /// When a majority of the voters is gone for good, make one stopped node the only voter
    ///
    /// Changes to the metadata that this node never received are lost, so first run this on every
    /// survivor without --force, which only shows how far each has come.
    Recover {
        /// The stopped node's data directory
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
        /// Do it
        #[arg(long)]
        force: bool,
    },
}

pub fn run(Args { action, target, json }: Args) -> Result<(), Box<dyn Error>> {
    let change = match action {
        Action::Recover { data_dir, force } => {
            return runtime::block_on(DriverChoice::Auto, recover(data_dir, force, json))?;
        }
        Action::Status => None,
        Action::Add { node_id } => Some(VoterChange::Add(NodeId(node_id))),
        Action::Remove { node_id } => Some(VoterChange::Remove(NodeId(node_id))),
    };
    let (status, brokers) = client::block_on(async |transport| {
        Client::new(transport, target.bootstrap, target.timeout).quorum(change).await
    })?;
    let report = Report::new(&status, &brokers);
    let text = if json { serde_json::to_string_pretty(&report)? } else { report.to_text() };
    writeln!(std::io::stdout(), "{text}")?;
    match (status.leader, change) {
        (None, None) => Err("this node has no leader; start a majority of the voters".into()),
        (_, Some(VoterChange::Add(_)))
            if report.nodes.iter().filter(|row| row.voter).count() == 2 =>
        {
            Ok(writeln!(std::io::stderr(), "{SECOND_VOTER}")?)
        }
        _ => Ok(()),
    }
}

async fn recover(data_dir: PathBuf, force: bool, json: bool) -> Result<(), Box<dyn Error>> {
    let recovery = Recovery::open(&data_dir).await?;
    let (Epoch(epoch), logged) = recovery.standing();
    let cluster_id = if force { Some(recovery.carry_out().await?.to_string()) } else { None };
    let text = match &cluster_id {
        _ if json => {
            json!({ "epoch": epoch, "logged": logged, "cluster_id": cluster_id }).to_string()
        }
        None => format!(
            "This node is at epoch {epoch}, with {logged} changes logged. Nothing was done.\n\
             Choose the survivor with the highest epoch, and then the most changes, and add --force."
        ),
        Some(cluster_id) => format!(
            "This node is now the only voter of cluster {cluster_id}.\n\
             Stop every other node and delete its quorum directory. Then start them all, and give \
             them their votes back with `ringwater quorum add`."
        ),
    };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

#[derive(Serialize)]
struct Report {
    cluster_id: Option<String>,
    leader: Option<NodeId>,
    epoch: u32,
    committed: u64,
    nodes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    id: NodeId,
    voter: bool,
    state: String,
    /// Committed proposals that it has yet to log.
    lag: Option<u64>,
    peer_address: Option<String>,
    directory_id: Option<String>,
    /// These two are missing until the node has registered as a broker.
    client_address: Option<String>,
    fenced: Option<bool>,
}

impl Report {
    fn new(status: &Status, brokers: &[Broker]) -> Self {
        let row = |id: NodeId, node: Option<&NodeStatus>| {
            let broker = brokers.iter().find(|broker| broker.id == id);
            let role = node.and_then(|node| node.role);
            Row {
                id,
                voter: node.is_some_and(|node| node.is_voter),
                state: role.map_or("unreachable".to_owned(), |role| role.to_string()),
                lag: node.and_then(|node| Some(status.committed.saturating_sub(node.logged?))),
                peer_address: node.and_then(|node| Some(node.member.address.as_ref()?.to_string())),
                directory_id: node.map(|node| node.member.identity.directory.to_string()),
                client_address: broker.map(|broker| broker.address.to_string()),
                fenced: broker.map(|broker| broker.is_fenced),
            }
        };
        let listed: BTreeSet<_> =
            status.nodes.iter().map(|node| node.member.identity.node).collect();
        let gone = brokers.iter().filter(|broker| !listed.contains(&broker.id));
        let nodes = status.nodes.iter().map(|node| row(node.member.identity.node, Some(node)));
        Self {
            cluster_id: status.cluster_id.map(|id| id.to_string()),
            leader: status.leader,
            epoch: status.epoch.0,
            committed: status.committed,
            nodes: nodes.chain(gone.map(|broker| row(broker.id, None))).collect(),
        }
    }

    fn to_text(&self) -> String {
        let Self { cluster_id, leader, epoch, committed, nodes } = self;
        let mut table = Table::new();
        table.load_style(presets::UTF8_FULL_CONDENSED);
        table.set_header([
            "Node",
            "Votes",
            "State",
            "Lag",
            "Broker",
            "Clients",
            "Peers",
            "Directory",
        ]);
        table.add_rows(nodes.iter().map(|row| {
            let cells = [
                Some(row.id.to_string()),
                Some(if row.voter { "yes" } else { "no" }.to_owned()),
                Some(row.state.clone()),
                row.lag.map(|lag| lag.to_string()),
                row.fenced.map(|fenced| if fenced { "fenced" } else { "live" }.to_owned()),
                row.client_address.clone(),
                row.peer_address.clone(),
                row.directory_id.clone(),
            ];
            cells.map(|cell| cell.unwrap_or("-".to_owned()))
        }));
        let leader = leader
            .map_or("no leader".to_owned(), |node| format!("node {node} leads epoch {epoch}"));
        let cluster_id = cluster_id.as_deref().unwrap_or_default();
        format!(
            "Cluster {cluster_id}: {leader}, {committed} changes committed\n\n{}",
            table.trim_fmt()
        )
    }
}
