//! The ZAB library without a broker: a key-value store that survives the loss of any minority.
//!
//! Start three nodes, each in a terminal of its own, with `N` as 1, 2 and 3:
//!
//! ```text
//! cargo run --release --example key_value -- --node $N --data-dir /tmp/key-value/$N \
//!     --listen 127.0.0.1:700$N --peers 127.0.0.1:7101,127.0.0.1:7102,127.0.0.1:7103
//! ```
//!
//! Then talk to any of them, as with `nc 127.0.0.1 7002`, and try killing the leader:
//!
//! ```text
//! SET motto still waters    OK
//! GET motto                 VALUE still waters
//! DEL motto                 OK
//! GET motto                 MISSING
//! STATUS                    STATUS leader=3 epoch=1 committed=2
//! ```
//!
//! A line is UTF-8, ends with LF or CRLF, and has at most 16 KiB before that. Each gets one line in
//! answer, which may be `ERROR` and a reason. Lines may be sent without waiting, and are carried
//! out and answered in order.
//!
//! A write is answered once a majority has synced it. A read goes through the quorum too, so it is
//! never out of date.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::BytesMut;
use clap::Parser;
use futures_util::future::try_join;
use ringwater::runtime::{self, DriverChoice, Listener, Semaphore, Socket, Task, spawn};
use ringwater::storage::Id;
use ringwater::zab::{Handle, MAX_IN_FLIGHT, Network, NodeId, Options, Quorum, State, Status};
use serde::{Deserialize, Serialize};
use smallvec::smallvec;
use tokio::sync::mpsc;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MAX_LINE_BYTES: usize = 16 << 10;
const BUFFER_BYTES: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(3);

/// What every node has a copy of.
#[derive(Clone, Default)]
struct Store(BTreeMap<String, String>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Request {
    Read(String),
    Write(Change),
}

/// These are what the log holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Change {
    Set(String, String),
    Delete(String),
    Restore(BTreeMap<String, String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Reply {
    Written,
    Value(String),
    Missing,
}

impl State for Store {
    type Request = Request;
    type Reply = Reply;
    type Payload = Change;

    fn decide(&self, request: Request) -> (Option<Change>, Reply) {
        match request {
            Request::Read(key) => {
                (None, self.0.get(&key).cloned().map_or(Reply::Missing, Reply::Value))
            }
            Request::Write(change) => (Some(change), Reply::Written),
        }
    }

    fn replay(&mut self, change: &Change) {
        match change.clone() {
            Change::Set(key, value) => drop(self.0.insert(key, value)),
            Change::Delete(key) => drop(self.0.remove(&key)),
            Change::Restore(entries) => self.0 = entries,
        }
    }

    fn snapshot(&self) -> Change {
        Change::Restore(self.0.clone())
    }
}

/// One node of a replicated key-value store
#[derive(Parser)]
struct Arguments {
    /// This node's place among the peers, from 1
    #[arg(long)]
    node: u32,
    /// Where it keeps its log
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Where clients connect
    #[arg(long, value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Where the nodes reach each other; give them all the same list
    #[arg(long, value_name = "IP:PORT,...", value_delimiter = ',', required = true)]
    peers: Vec<SocketAddr>,
}

fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    runtime::block_on(DriverChoice::Auto, run(Arguments::parse()))?
}

async fn run(Arguments { node, data_dir, listen, peers }: Arguments) -> anyhow::Result<()> {
    let bind = |at| Listener::bind(at).with_context(|| format!("cannot listen on {at}"));
    let ours = node.checked_sub(1).and_then(|index| peers.get(index as usize));
    let ours = *ours.with_context(|| format!("--node must be from 1 to {}", peers.len()))?;
    let (clients, listener) = (bind(listen)?, bind(ours)?);
    let seeds = peers.iter().filter(|&&peer| peer != ours).map(|&peer| peer.into()).collect();

    let (quorum, handle) = Quorum::<Store>::open(Options {
        node: NodeId(node),
        directory: data_dir,
        // The log is all that a node keeps, so there is nothing for it to be parted from.
        home: Id::default(),
        network: Some(Network { listener, address: ours.into(), seeds, guest: None }),
        founders: (1..=peers.len() as u32).map(NodeId).collect(),
        timeout: Duration::from_millis(1500),
        trim_bytes: 64 << 20,
    })
    .await?;

    tracing::info!("node {node} is ready for clients on {}", clients.address()?);
    let service = Service { quorum: handle, turns: Semaphore::new(MAX_IN_FLIGHT).into() };
    let _accepting = spawn(async move {
        loop {
            spawn(service.clone().serve(clients.next().await)).detach();
        }
    });
    Err(quorum.run(|_| {}).await.into())
}

#[derive(Clone)]
struct Service {
    quorum: Handle<Store>,
    /// Within its limit, a [`Handle`] keeps requests in order.
    turns: Arc<Semaphore>,
}

/// A line for the client, or the reason for an `ERROR`.
type Answer = Result<String, String>;

impl Service {
    async fn serve(self, socket: Socket) -> io::Result<()> {
        let (asked, answers) = mpsc::channel(MAX_IN_FLIGHT);
        try_join(self.take_requests(&socket, asked), send_answers(&socket, answers)).await.map(drop)
    }

    /// Each request gets a task. Tasks begin in the order in which they were spawned.
    async fn take_requests(
        &self,
        socket: &Socket,
        asked: mpsc::Sender<Task<Answer>>,
    ) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        while let Some(line) = next_line(socket, &mut buffer).await? {
            let (command, quorum) = (parse(&line), self.quorum.clone());
            let turn = self.turns.clone().acquire_owned().await;
            let answer = spawn(async move {
                let _turn = turn;
                let answer =
                    runtime::timeout_at(runtime::now() + PATIENCE, carry_out(command?, &quorum))
                        .await;
                answer.ok_or_else(|| {
                    format!("no quorum within {PATIENCE:?}, so the outcome is unknown")
                })?
            });
            asked.send(answer).await.map_err(io::Error::other)?;
        }
        Ok(())
    }
}

/// `None` at the end of the stream. An unfinished line is dropped: it may be half of a value.
async fn next_line(socket: &Socket, buffer: &mut BytesMut) -> io::Result<Option<BytesMut>> {
    loop {
        if let Some(end) = memchr::memchr(b'\n', buffer) {
            return Ok(Some(buffer.split_to(end + 1)));
        }
        // Of a line that is too long, keep just enough to show that it is, even with a CR.
        buffer.truncate(MAX_LINE_BYTES + 2);
        if socket.receive(buffer, BUFFER_BYTES, false).await? == 0 {
            return Ok(None);
        }
    }
}

enum Command {
    Submit(Request),
    Status,
}

fn parse(line: &[u8]) -> Result<Command, String> {
    let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("a line may have {MAX_LINE_BYTES} bytes"));
    }
    let mut words = str::from_utf8(line).map_err(|_| "a line must be UTF-8")?.splitn(3, ' ');
    let verb = words.next().unwrap_or_default().to_ascii_uppercase();
    let request = match (verb.as_str(), words.next(), words.next()) {
        (_, Some(""), _) => return Err("a key must follow after one space".into()),
        ("SET", Some(key), Some(value)) => Request::Write(Change::Set(key.into(), value.into())),
        ("DEL", Some(key), None) => Request::Write(Change::Delete(key.into())),
        ("GET", Some(key), None) => Request::Read(key.into()),
        ("STATUS", None, None) => return Ok(Command::Status),
        _ => return Err("expected SET key value, GET key, DEL key or STATUS".into()),
    };
    Ok(Command::Submit(request))
}

async fn carry_out(command: Command, quorum: &Handle<Store>) -> Answer {
    let Command::Submit(request) = command else {
        let Status { leader, epoch, committed, .. } = quorum.status().await;
        let leader = leader.map_or("none".into(), |leader| leader.to_string());
        return Ok(format!("STATUS leader={leader} epoch={} committed={committed}", epoch.0));
    };
    Ok(match quorum.submit(request).await.map_err(|unknown| unknown.to_string())?.reply {
        Reply::Written => "OK".into(),
        Reply::Value(value) => format!("VALUE {value}"),
        Reply::Missing => "MISSING".into(),
    })
}

/// All the answers that one turn has finished go in one send.
async fn send_answers(
    socket: &Socket,
    mut answers: mpsc::Receiver<Task<Answer>>,
) -> io::Result<()> {
    let mut next = answers.recv().await;
    let mut text = String::new();
    while let Some(answer) = next {
        text += &answer.await.unwrap_or_else(|reason| format!("ERROR {reason}"));
        text.push('\n');
        next = answers.try_recv().ok();
        if !next.as_ref().is_some_and(Task::is_finished) || text.len() >= BUFFER_BYTES {
            socket.send(smallvec![std::mem::take(&mut text).into()], false).await?;
        }
        if next.is_none() {
            next = answers.recv().await;
        }
    }
    Ok(())
}
