//! The driver that gives a [`Peer`] a log file, TCP links and a clock. All that happens in one turn
//! of the core is stepped through the peer before it is flushed, so batches grow with the load.

mod handle;
mod links;
mod log;
mod network;
mod petitions;
mod store;
mod survivor;
mod wire;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

pub use self::handle::{Answered, Handle, MAX_IN_FLIGHT, Unknown};

use self::links::{Links, TICKS_PER_TIMEOUT};
pub use self::network::Guest;
use self::network::{Dialler, MAX_PAUSE, dial, keep_accepting};

use self::petitions::{Petition, Petitions};
use self::store::{Opened, Write, keep_writing};
pub use self::survivor::Survivor;
pub use self::wire::Conflict;
use self::wire::{Hello, Trouble};
use super::{Input, Member, NodeId, Output, Peer, State};
use crate::config::HostPort;
use crate::runtime::mailbox::{Address, Mailbox, mailbox};
use crate::runtime::{self, FileError, Listener, Task, spawn, timeout_at};
use crate::storage::{Id, StorageError};

/// A node whose disk is this far behind leaves the quorum until the write has ended.
const MAX_WRITE_TICKS: u32 = 10 * TICKS_PER_TIMEOUT;
const MAX_BACKLOG: usize = 1 << 18;

pub struct Options {
    pub node: NodeId,
    /// Where the log is kept. It is made if need be.
    pub directory: PathBuf,
    /// Any id for the place that `directory` is in. A log that was made in another is refused.
    pub home: Id,
    /// Without one, the node is a cluster by itself.
    pub network: Option<Network>,
    /// With whom an empty node founds a cluster, itself included. With nobody, it waits to join one.
    pub founders: Vec<NodeId>,
    /// How long a peer may be silent before it counts as gone.
    pub timeout: Duration,
    /// The log is trimmed once it has grown by this much, and has doubled.
    pub trim_bytes: u64,
}

pub struct Network {
    pub listener: Listener,
    /// Where peers reach the listener.
    pub address: HostPort,
    /// Where to look while there is no leader, besides the voters that the log names.
    pub seeds: Vec<HostPort>,
    /// Another protocol that shares the port, if any.
    pub guest: Option<Guest>,
}

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error(transparent)]
    Open(#[from] StorageError),
    #[error("{0}; stopping, since the disk may no longer hold what was written to it")]
    Write(#[from] FileError),
    #[error("refused by the peer at {0}: {1}")]
    Refused(HostPort, Conflict),
}

enum Event<S: State> {
    Input(Input<S>),
    Petition(Petition<S>),
    Stored {
        wants_trimming: bool,
    },
    Tick,
    /// The peer at this address has refused us for a while.
    Refused(HostPort, Conflict),
    Failed(FileError),
}

/// One node of a quorum. It does nothing until it is [run](Self::run).
pub struct Quorum<S: State> {
    peer: Peer<S>,
    events: Mailbox<Event<S>>,
    has_had_leader: bool,
    petitions: Petitions<S>,

    writes: Address<Write<S::Payload>>,
    /// For how many ticks the write that is under way has lasted.
    writing_for: Option<u32>,
    wants_trimming: bool,

    links: Rc<Links<S>>,
    seeds: Vec<HostPort>,
    dialler: Dialler,
    tasks: Vec<Task<()>>,
}

impl<S: State> Quorum<S> {
    pub async fn open(options: Options) -> Result<(Self, Handle<S>), QuorumError> {
        let Opened { log, history, was_damaged } = store::open(&options).await?;
        let address = options.network.as_ref().map(|network| network.address.clone());
        let member = Member { identity: log.owner().identity, address };
        let hello = Hello {
            member: member.clone(),
            cluster_id: history.membership().map(|membership| membership.cluster_id),
            incarnation: Id::random(),
        };
        let ((sender, events), (writes, written)) = (mailbox(), mailbox());
        let mut quorum = Self {
            peer: Peer::new(member, history),
            events,
            has_had_leader: false,
            petitions: Petitions::default(),
            writes,
            writing_for: None,
            wants_trimming: false,
            links: Links::new(hello, options.timeout, sender.clone()).into(),
            seeds: Vec::new(),
            dialler: Dialler::default(),
            tasks: vec![spawn(keep_writing(log, options.trim_bytes, written, sender.clone()))],
        };
        let founders = if was_damaged { Vec::new() } else { options.founders };
        match options.network {
            Some(network) => quorum.connect(network, founders).await?,
            None => quorum.stand_alone(founders, &options.directory)?,
        }
        Ok((quorum, Handle::new(sender)))
    }

    /// Takes part in the quorum until that is impossible. `watch` is called after every batch of
    /// work, before any of it shows outside.
    pub async fn run(mut self, mut watch: impl FnMut(&Peer<S>)) -> QuorumError {
        loop {
            self.petitions.submit(&mut self.peer);
            let outputs = self.peer.flush();
            watch(&self.peer);
            self.follow_peer();
            outputs.into_iter().for_each(|output| self.carry_out(output));
            // If that flush has found a leader, there is more to do at once.
            if !(self.petitions.are_waiting() && self.peer.is_current()) {
                let mut event = Some(self.events.receive().await);
                while let Some(next) = event {
                    if let Err(error) = self.handle(next) {
                        return error;
                    }
                    event = self.events.try_receive();
                }
            }
        }
    }

    /// Whether we are a quorum without anybody else. `None` if we have no cluster yet.
    fn is_self_sufficient(&self) -> Option<bool> {
        let membership = self.peer.history().membership()?;
        Some(membership.is_quorum(|voter| voter == self.peer.me().identity))
    }

    fn stand_alone(&mut self, founders: Vec<NodeId>, directory: &Path) -> Result<(), StorageError> {
        match self.is_self_sufficient() {
            Some(false) => Err(StorageError::Unusable(format!(
                "{} belongs to a cluster of several nodes; pass --peers, --join or --peer-listen",
                directory.display()
            ))),
            None if founders != [self.peer.me().identity.node] => Err(store::lost(directory)),
            _ => {
                self.peer.step(Input::MayFound(founders, Id::random()));
                Ok(())
            }
        }
    }

    async fn connect(
        &mut self,
        network: Network,
        mut founders: Vec<NodeId>,
    ) -> Result<(), QuorumError> {
        self.tasks.push(spawn(keep_accepting(network.listener, network.guest, self.links.clone())));
        self.seeds = network.seeds;
        if self.is_self_sufficient() == Some(true) {
            self.check_seeds().await?;
        }
        // A lone founder may be the wiped voter of a living cluster, which would be dialling it.
        let pause = if founders.len() == 1 { 3 * MAX_PAUSE } else { Duration::ZERO };
        founders.sort();
        let (events, tick) = (self.links.events.clone(), self.links.timeout / TICKS_PER_TIMEOUT);
        let founding = events.clone();
        self.tasks.push(spawn(async move {
            runtime::sleep(pause).await;
            founding.send(Event::Input(Input::MayFound(founders, Id::random())));
        }));
        self.tasks.push(spawn(async move {
            loop {
                runtime::sleep(tick).await;
                events.send(Event::Tick);
            }
        }));
        Ok(())
    }

    /// A cluster of one would serve at once, and never notice that it was meant to join another.
    async fn check_seeds(&self) -> Result<(), QuorumError> {
        for seed in &self.seeds {
            let attempt = timeout_at(runtime::now() + MAX_PAUSE, dial(seed, &self.links)).await;
            if let Some(Err(Trouble::Conflict(conflict @ Conflict::OtherCluster(..)))) = attempt {
                return Err(QuorumError::Refused(seed.clone(), conflict));
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event<S>) -> Result<(), QuorumError> {
        match event {
            Event::Input(input) => self.peer.step(input),
            Event::Petition(petition) => self.petitions.push(petition),
            Event::Stored { wants_trimming } => {
                (self.writing_for, self.wants_trimming) = (None, wants_trimming);
                self.links.set_withdrawn(false);
                self.peer.step(Input::Stored);
            }
            Event::Tick => {
                self.writing_for = self.writing_for.map(|ticks| ticks.saturating_add(1));
                if self.writing_for > Some(MAX_WRITE_TICKS) || self.peer.backlog() > MAX_BACKLOG {
                    self.links.set_withdrawn(true);
                }
                self.links.tick();
            }
            // It is the newcomer that must go. A stranger at a voter's address ends nobody.
            Event::Refused(address, conflict @ Conflict::DuplicateId(_))
                if !self.has_had_leader =>
            {
                return Err(QuorumError::Refused(address, conflict));
            }
            Event::Refused(..) => {}
            Event::Failed(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Keeps the links in step with what the peer has become.
    fn follow_peer(&mut self) {
        let (peer, links) = (&self.peer, &self.links);
        self.has_had_leader |= peer.is_current();
        links.ours.borrow_mut().cluster_id = peer.cluster_id();
        let seeds = self.seeds.iter().filter(|_| !peer.is_current());
        self.dialler.want(peer.addresses().chain(seeds).collect(), links);
    }

    fn carry_out(&mut self, output: Output<S>) {
        match output {
            Output::Send(link, message) => self.links.send(link, &message),
            Output::Close(link) => self.links.close(link),
            Output::Store(entries) => {
                // Until there is a leader, a restarted node does not know how much is committed.
                let trims = self.wants_trimming && self.peer.is_current();
                self.writes.send(Write { entries, trimmed: trims.then(|| self.peer.trim()) });
                self.writing_for = Some(0);
            }
            Output::Answer(ticket, response) => self.petitions.answer(ticket, response, &self.peer),
            Output::Violation(_, what) => {
                tracing::error!("closing the link to a peer that broke the protocol: {what}");
                debug_assert!(false, "{what}");
            }
        }
    }
}
