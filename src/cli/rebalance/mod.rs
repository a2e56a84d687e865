//! `ringwater rebalance`. It keeps no state of its own, so a run that was stopped is simply run again.

mod moves;
mod plan;

use std::collections::BTreeSet;
use std::error::Error;
use std::io::{self, IsTerminal, Write};

use comfy_table::{Table, presets};

use self::plan::Change;
use super::bench::{positive_size, stop_on_signals};
use super::target::Target;
use crate::client::{self, Client, Layout, Reassigner};
use crate::zab::NodeId;

/// A longer plan is only summed up.
const MAX_LISTED: usize = 30;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Even out the nodes' replicas and leaders in the fewest moves, or empty a node
///
/// It shows its plan and asks before it acts. After Ctrl-C no more moves start, and those under way
/// go on; run it again to finish, or with --cancel to call them off.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Move everything off this node; may be repeated
    #[arg(long, value_name = "NODE")]
    remove: Vec<u32>,
    /// Bytes a second that each node may send, and copy, such as 50MB
    #[arg(long, value_name = "RATE", value_parser = positive_size)]
    throttle: Option<u64>,
    /// How many partitions may be moving at a time
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    at_once: u16,
    /// Call off all moves that are under way, and remove the throttle
    #[arg(long, conflicts_with_all = ["remove", "throttle", "at_once"])]
    cancel: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only show what would be done
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

pub fn run(args: Args) -> Outcome {
    client::block_on(async |transport| {
        let client = Client::new(transport, args.target.bootstrap.clone(), args.target.timeout);
        let cluster = &mut Reassigner::new(client);
        if args.cancel { cancel(cluster, &args).await } else { rebalance(cluster, &args).await }
    })
}

async fn rebalance(cluster: &mut Reassigner, args: &Args) -> Outcome {
    let layout = moves::wait_for_others(cluster).await?;
    let leaving: BTreeSet<_> = args.remove.iter().copied().map(NodeId).collect();
    let changes = plan::plan(&layout, &leaving)?;
    say(&describe(&layout, &leaving, &changes))?;
    if changes.is_empty() {
        // The run that set the throttle may have been stopped during its last moves.
        if args.throttle.is_some() && args.may_act() {
            remove_throttle(cluster, &layout).await?;
        }
        return Ok(());
    }
    if !args.confirm()? {
        return Ok(());
    }

    let stop = stop_on_signals()?;
    let work = async {
        if args.throttle.is_some() {
            let copied = changes.iter().filter(|change| change.moves() > 0);
            let topics = copied.map(|change| &*change.partition.topic).collect();
            cluster.throttle(layout.nodes.keys().copied(), topics, args.throttle).await?;
        }
        moves::carry_out(cluster, &changes, args.at_once.into(), &stop).await?;
        if args.throttle.is_some() {
            remove_throttle(cluster, &layout).await?;
        }
        Outcome::Ok(())
    };
    work.await.map_err(|error| {
        let throttle = if args.throttle.is_some() { ", and the throttle stays" } else { "" };
        format!(
            "{error}\nMoves under way go on{throttle}. Run the same command to finish, or \
             `ringwater rebalance --cancel` to call them off."
        )
    })?;
    say(&match leaving.is_empty() {
        true => "Done.".to_owned(),
        false => format!("Done. Nothing is left on node {}.", list(&leaving, " or ")),
    })
}

async fn cancel(cluster: &mut Reassigner, args: &Args) -> Outcome {
    let layout = cluster.layout().await?;
    let moving = counted(layout.moving.len(), "partition");
    say(&format!("Moves to call off: {moving}. Any throttle will be removed."))?;
    if args.confirm()? {
        cluster.reassign(&Vec::from_iter(layout.moving.iter().map(|name| (name, None)))).await?;
        remove_throttle(cluster, &layout).await?;
        say("Done.")?;
    }
    Ok(())
}

/// From every topic, since an earlier run may have throttled others than this one did.
async fn remove_throttle(cluster: &mut Reassigner, layout: &Layout) -> Outcome {
    let topics = layout.partitions.keys().map(|name| &*name.topic).collect();
    Ok(cluster.throttle(layout.nodes.keys().copied(), topics, None).await?)
}

impl Args {
    fn may_act(&self) -> bool {
        self.yes || !self.dry_run && io::stdin().is_terminal()
    }

    fn confirm(&self) -> Outcome<bool> {
        if !self.may_act() {
            let instead = if self.dry_run { " in place of --dry-run" } else { "" };
            say(&format!("Nothing was done. To go on, run this again with --yes{instead}."))?;
            return Ok(false);
        }
        if self.yes {
            return Ok(true);
        }
        write!(io::stderr(), "Go on? [y/N] ")?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        let agrees = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        if !agrees {
            say("Nothing was done.")?;
        }
        Ok(agrees)
    }
}

fn say(text: &str) -> Outcome {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn describe(layout: &Layout, leaving: &BTreeSet<NodeId>, changes: &[Change]) -> String {
    let nodes = layout.nodes.iter().map(|(id, node)| {
        let shift = |has: &dyn Fn(&[NodeId]) -> bool| {
            let now = layout.partitions.values().filter(|it| has(&it.replicas)).count();
            let gained = changes.iter().filter(|it| has(&it.to)).count();
            match now + gained - changes.iter().filter(|it| has(&it.from)).count() {
                then if then == now => now.to_string(),
                then => format!("{now} → {then}"),
            }
        };
        let state = match (leaving.contains(id), node.is_live) {
            (true, _) => " (leaving)",
            (false, false) => " (down)",
            (false, true) => "",
        };
        [
            format!("{id}{state}"),
            node.rack.clone().unwrap_or("-".to_owned()),
            shift(&|replicas| replicas.contains(id)),
            shift(&|replicas| replicas.first() == Some(id)),
        ]
    });
    let mut text = table(["Node", "Rack", "Replicas", "Preferred leaders"], nodes);
    if changes.is_empty() {
        return text + "Nothing to move: the cluster is as even as it can be.";
    }
    if changes.len() <= MAX_LISTED {
        let row = |it: &Change| [it.partition.to_string(), list(&it.from, ","), list(&it.to, ",")];
        text += &table(["Partition", "From", "To"], changes.iter().map(row));
    }
    let reordered = changes.iter().filter(|change| change.moves() == 0).count();
    format!(
        "{text}{} to copy, in {}; {} to reorder, which copies nothing.",
        counted(changes.iter().map(Change::moves).sum(), "replica"),
        counted(changes.len() - reordered, "partition"),
        counted(reordered, "partition"),
    )
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED);
    table.set_header(header).add_rows(rows);
    table.trim_fmt() + "\n\n"
}

fn list<'a>(nodes: impl IntoIterator<Item = &'a NodeId>, separator: &str) -> String {
    Vec::from_iter(nodes.into_iter().map(NodeId::to_string)).join(separator)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
