//! `ringwater cluster`. Each node is a process of its own, so that one can be killed to see what
//! happens.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::serve::READY;
use crate::config::PEER_PORT_DISTANCE;

const HOST: &str = "127.0.0.1";

/// Further nodes are observers.
const VOTERS: u16 = 5;
const MAX_NODES: u16 = 32;

/// A second signal ends the nodes abruptly, so one that follows sooner is taken for an echo.
const ECHO: Duration = Duration::from_millis(500);

/// Run a cluster on this machine, for trying things, until Ctrl-C
#[derive(clap::Args)]
pub struct Args {
    /// How many nodes; the first five vote
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_NODES)))]
    nodes: u16,
    /// Each node keeps its data in a directory under this one
    #[arg(long, value_name = "DIR", default_value = "cluster-data")]
    data_dir: PathBuf,
    /// The first node's client port; the others count up, and peer ports are 10000 higher
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=55_000))]
    port: u16,
    /// Any setting, for every node
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

enum Event {
    Logged(u16, String),
    Exited(u16),
    Interrupted,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    args.check_size()?;
    let (sender, events) = sync_channel(64);
    let (mut signals, interrupts) = (Signals::new([SIGINT, SIGTERM])?, sender.clone());
    std::thread::spawn(move || {
        signals.forever().try_for_each(|_| interrupts.send(Event::Interrupted))
    });
    let start = |node| Ok((node, start(args.command(node)?, node, sender.clone())?));
    // All are made now, so that a start which fails halfway leaves no wrong size behind.
    (1..=args.nodes)
        .try_for_each(|node| std::fs::create_dir_all(args.data_dir(node)))
        .map_err(|error| format!("cannot make {}: {error}", args.data_dir.display()))?;
    let running = (1..=args.nodes).map(start).collect::<io::Result<_>>()?;
    Cluster { args, running, ready: BTreeSet::new(), stopped_at: None, failure: None }
        .supervise(&events)
}

impl Args {
    fn address(&self, node: u16, distance: u16) -> String {
        format!("{HOST}:{}", self.port + node - 1 + distance)
    }

    fn data_dir(&self, node: u16) -> PathBuf {
        self.data_dir.join(format!("node-{node}"))
    }

    /// The voters are fixed when the cluster forms. The last directory tells, if one was wiped.
    fn check_size(&self) -> Result<(), String> {
        match (1..=MAX_NODES).rfind(|&node| self.data_dir(node).exists()) {
            Some(size) if size.min(VOTERS) != self.nodes.min(VOTERS) => Err(format!(
                "{} holds a cluster of {size}; pass --nodes {size}, or another --data-dir",
                self.data_dir.display()
            )),
            _ => Ok(()),
        }
    }

    fn arguments(&self, node: u16) -> Vec<String> {
        let voters = || 1..=self.nodes.min(VOTERS);
        let (flag, peers): (_, Vec<_>) = match node <= VOTERS {
            true => (
                "--peers",
                voters()
                    .map(|id| format!("{id}@{}", self.address(id, PEER_PORT_DISTANCE)))
                    .collect(),
            ),
            false => ("--join", voters().map(|id| self.address(id, PEER_PORT_DISTANCE)).collect()),
        };
        let flags = [
            ("--node-id", node.to_string()),
            ("--data-dir", self.data_dir(node).display().to_string()),
            ("--listen", self.address(node, 0)),
            (flag, peers.join(",")),
        ];
        let settings = self.set.iter().map(|setting| ("--set", setting.clone()));
        flags
            .into_iter()
            .chain(settings)
            .flat_map(|(flag, value)| [flag.to_owned(), value])
            .collect()
    }

    fn command(&self, node: u16) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--stop-with-parent"]).args(self.arguments(node));
        // In our group it would get a Ctrl-C twice, from the terminal and from us, and not stop cleanly.
        command.process_group(0).stdin(Stdio::null()).stderr(Stdio::piped());
        Ok(command)
    }
}

fn start(mut command: Command, node: u16, events: SyncSender<Event>) -> io::Result<Child> {
    let mut child = command.spawn()?;
    let lines = BufReader::new(child.stderr.take().expect("it is piped")).lines();
    let logged = lines.map_while(Result::ok).map(move |line| Event::Logged(node, line));
    std::thread::spawn(move || {
        logged.chain([Event::Exited(node)]).try_for_each(|event| events.send(event))
    });
    Ok(child)
}

struct Cluster {
    args: Args,
    running: BTreeMap<u16, Child>,
    ready: BTreeSet<u16>,
    stopped_at: Option<Instant>,
    failure: Option<String>,
}

impl Cluster {
    fn supervise(mut self, events: &Receiver<Event>) -> Result<(), Box<dyn Error>> {
        while !self.running.is_empty() {
            match events.recv()? {
                Event::Logged(node, line) => {
                    // With nobody reading, the nodes must still be stopped cleanly.
                    let _ = writeln!(io::stderr(), "node {node} | {line}");
                    if line.contains(READY) && self.ready.insert(node) && self.is_ready() {
                        let _ = io::stdout().write_all(self.welcome().as_bytes());
                    }
                }
                Event::Exited(node) => self.reap(node)?,
                Event::Interrupted => self.stop()?,
            }
        }
        match self.failure {
            None if self.stopped_at.is_none() => Err("every node has exited".into()),
            failure => failure.map_or(Ok(()), |failure| Err(failure.into())),
        }
    }

    fn is_ready(&self) -> bool {
        self.ready.len() == usize::from(self.args.nodes)
    }

    fn reap(&mut self, node: u16) -> io::Result<()> {
        let status = self.running.remove(&node).expect("a node exits once").wait()?;
        if self.stopped_at.is_some() {
            if !status.success() && self.is_ready() {
                self.failure.get_or_insert(format!("node {node} did not stop cleanly ({status})"));
            }
        } else if self.is_ready() {
            let arguments = self.args.arguments(node).join(" ");
            let _ = writeln!(
                io::stdout(),
                "Node {node} has exited ({status}). To bring it back:\n\n  ringwater serve {arguments}\n"
            );
        } else {
            self.failure = Some(format!("node {node} could not start; see its message above"));
            self.stop()?;
        }
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        if self.stopped_at.replace(Instant::now()).is_some_and(|last| last.elapsed() < ECHO) {
            return Ok(());
        }
        Ok(self
            .running
            .values()
            .try_for_each(|child| kill_process(Pid::from_child(child), Signal::TERM))?)
    }

    fn welcome(&self) -> String {
        let line = |(&node, child): (_, &Child)| {
            format!("  node {node}  {}  pid {}\n", self.args.address(node, 0), child.id())
        };
        let nodes: String = self.running.iter().map(line).collect();
        let all: Vec<_> = (1..=self.args.nodes).map(|node| self.args.address(node, 0)).collect();
        let (all, data_dir) = (all.join(","), self.args.data_dir.display());
        format!(
            "\nThe cluster is ready, with its data in {data_dir}. Ctrl-C stops it.\n\n{nodes}\n\
             Connect with bootstrap.servers={all}\n\
             Look at it with: ringwater quorum status -b {all}\n\n"
        )
    }
}
