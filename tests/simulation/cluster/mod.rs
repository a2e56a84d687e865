//! Clusters of whole nodes. A witness checks ZAB's invariants at every step of every node.

mod chaos;
mod controller;
mod groups;
mod load;
mod membership;
mod repair;
mod replicas;
mod stories;
mod table;
mod traffic;
mod transactions;
#[path = "../../zab/witness.rs"]
mod witness;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use ringwater::client::{Private, QuorumRequest, QuorumResponse};
use ringwater::config::{HostPort, NodeConfig};
use ringwater::controller::Image;
use ringwater::node::Node;

use ringwater::runtime::sim::{Machine, World};
use ringwater::runtime::{self, oneshot, sleep, spawn};
use ringwater::zab::{Identity, Mark, Membership, Peer, Role, VoterChange, Zxid};

use self::witness::Witness;
use crate::node::settings;
use crate::wire::client::Client;

/// Far longer than any recovery should take.
const PATIENCE: Duration = Duration::from_secs(30);

/// Nodes count from 1, and each has a machine of its own.
pub struct Cluster {
    world: World,
    seats: Vec<Seat>,
    seen: Arc<Mutex<Seen>>,
}

struct Seat {
    machine: Machine,
    config: NodeConfig,
}

#[derive(Default)]
struct Seen {
    witness: Witness<Image>,
    /// By seat, for those that are running.
    lives: BTreeMap<u32, Life>,
    /// Why a node gave up by itself.
    exits: Vec<(u32, String)>,
    /// What is to befall each of the next leaders, the moment that it is established.
    ambushes: Vec<Box<dyn FnOnce(u32) + Send>>,
}

#[derive(Default)]
struct Life {
    is_ready: bool,
    view: Option<View>,
    stop: Option<oneshot::Sender<()>>,
    /// Its process is gone once this is the only reference.
    token: Arc<()>,
}

#[derive(Clone, Debug, PartialEq)]
struct View {
    identity: Identity,
    role: Role,
    is_current: bool,
    committed: Zxid,
    mark: Mark,
    membership: Option<Arc<Membership>>,
}

impl Cluster {
    /// Nothing is started. A lone voter is given only a peer port, as one that is to grow would be.
    fn plan(world: &World, voters: u32, observers: u32, extra: &[(&str, &str)]) -> Self {
        let mut cluster = Self { world: world.clone(), seats: Vec::new(), seen: Arc::default() };
        for node_id in 1..=voters + observers {
            cluster.add_seat(NodeConfig { node_id, ..settings(1, extra) });
        }
        let first: Vec<_> = (1..=voters).map(|node| (node, cluster.peer_address(node))).collect();
        for Seat { config, .. } in &mut cluster.seats {
            match config.node_id {
                1 if voters == 1 => config.peer_listener = Some(first[0].1.clone()),
                node if node <= voters => config.first_voters = first.clone(),
                _ => config.join = first.iter().map(|(_, address)| address.clone()).collect(),
            }
        }
        cluster
    }

    async fn formed(world: &World, voters: u32, observers: u32) -> Self {
        let cluster = Self::plan(world, voters, observers, &[]);
        cluster.settle().await;
        cluster
    }

    fn add_seat(&mut self, config: NodeConfig) -> u32 {
        let listener = HostPort { host: "0.0.0.0".into(), port: 9092 };
        let config = NodeConfig { listener, ..config };
        self.seats.push(Seat { machine: self.world.add_machine(), config });
        self.seats.len() as u32
    }

    fn nodes(&self) -> impl Iterator<Item = u32> + Clone + use<> {
        1..=self.seats.len() as u32
    }

    fn machine(&self, node: u32) -> &Machine {
        &self.seats[node as usize - 1].machine
    }

    fn config(&mut self, node: u32) -> &mut NodeConfig {
        &mut self.seats[node as usize - 1].config
    }

    fn address(&self, node: u32) -> SocketAddr {
        SocketAddr::new(self.machine(node).address(), 9092)
    }

    fn peer_address(&self, node: u32) -> HostPort {
        SocketAddr::new(self.machine(node).address(), 19092).into()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        let mut seen = self.seen.lock().unwrap();
        seen.lives.retain(|_, life| Arc::strong_count(&life.token) > 1);
        seen
    }

    fn view(&self, node: u32) -> Option<View> {
        self.seen().lives.get(&node)?.view.clone()
    }

    fn is_ready(&self, node: u32) -> bool {
        self.seen().lives.get(&node).is_some_and(|life| life.is_ready && life.stop.is_some())
    }

    /// The one with the latest history, if several believe that they lead.
    fn leader(&self) -> Option<u32> {
        let views = self.nodes().filter_map(|node| Some((self.view(node)?, node)));
        let leaders = views.filter(|(view, _)| view.role == Role::Leading && view.is_current);
        leaders.max_by_key(|(view, _)| view.committed).map(|(_, node)| node)
    }

    fn follower(&self) -> u32 {
        self.nodes()
            .find(|&node| self.view(node).is_some_and(|it| it.role == Role::Following))
            .unwrap()
    }

    fn voters(&self) -> Vec<u32> {
        let membership = self.view(self.leader().unwrap()).unwrap().membership.unwrap();
        membership.voters.iter().map(|voter| voter.identity.node.0).collect()
    }

    /// Does nothing if it is running.
    fn start(&self, node: u32) {
        if self.seen().lives.contains_key(&node) {
            return;
        }
        let (config, (stop, stopped)) =
            (self.seats[node as usize - 1].config.clone(), oneshot::channel());
        let life = Life { stop: Some(stop), ..Life::default() };
        let (token, [seen, watching]) = (life.token.clone(), [(); 2].map(|()| self.seen.clone()));
        self.seen().lives.insert(node, life);
        let serve = async move || {
            let outcome = async {
                let watch = move |peer: &_| watching.lock().unwrap().watch(node, peer);
                let started = Node::start_watched(config, watch).await?;
                seen.lock().unwrap().lives.entry(node).or_default().is_ready = true;
                started.serve_until(async { drop(stopped.await) }).await
            };
            outcome.await.map_err(|error| error.to_string())
        };
        let (ended, seen, machine) =
            (self.machine(node).run(serve), self.seen.clone(), self.machine(node).clone());
        spawn(async move {
            if let Some(outcome) = ended.await {
                tracing::info!("node {node} ends: {outcome:?}");
                machine.kill();
                seen.lock().unwrap().exits.extend(outcome.err().map(|reason| (node, reason)));
            }
            drop(token);
        })
        .detach();
    }

    /// Returns once `harm` has ended the node's process.
    async fn end(&self, node: u32, harm: fn(&Machine)) {
        harm(self.machine(node));
        self.until("it is gone", || !self.seen().lives.contains_key(&node)).await;
    }

    /// `SIGTERM`, which takes effect once the node is ready.
    fn tell_to_stop(&self, node: u32) {
        self.seen().lives.get_mut(&node).and_then(|life| life.stop.take());
    }

    /// Starts a node, and returns the reason for which it gives up.
    async fn refusal(&self, node: u32) -> String {
        self.start(node);
        self.until("it gives up", || !self.seen().lives.contains_key(&node)).await;
        self.seen().exits.pop().unwrap().1
    }

    fn isolate(&self, node: u32) {
        let machines: Vec<_> = self.nodes().map(|node| self.machine(node).clone()).collect();
        isolate(self.machine(node), &machines);
    }

    async fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let (start, mut pause) = (runtime::now(), Duration::from_micros(20));
        while !holds() {
            if runtime::now() - start > PATIENCE {
                let views: Vec<_> =
                    self.nodes().map(|node| (self.is_ready(node), self.view(node))).collect();
                let last_exit = self.seen().exits.pop();
                panic!("waited in vain until {what}: {views:?}; the last exit: {last_exit:?}");
            }
            sleep(pause).await;
            pause = Duration::from_millis(5).min(2 * pause);
        }
    }

    /// Starts whatever is down, and waits until every node serves, has all that is committed, and
    /// has its vote if its id has one.
    async fn settle(&self) {
        self.until("the cluster has settled", || {
            self.nodes().for_each(|node| self.start(node));
            self.nodes().all(|node| self.has_settled(node))
        })
        .await;
    }

    fn has_settled(&self, node: u32) -> bool {
        let leader = self.leader().and_then(|leader| self.view(leader));
        let (Some(leader), Some(ours)) = (leader, self.view(node)) else { return false };
        let (id, membership) = (ours.identity.node, leader.membership.unwrap());
        let is_live = self.seen().witness.state().is_live(id);
        (ours.is_current && ours.committed == leader.mark.last && self.is_ready(node) && is_live)
            && membership.outgoing.is_none()
            && membership.voter(id).is_none_or(|voter| voter.identity == ours.identity)
    }

    async fn client(&self, node: u32) -> Client {
        Client::connect(self.address(node)).await
    }

    async fn metadata(&self, node: u32) -> MetadataResponse {
        self.client(node).await.call(&MetadataRequest::default().with_topics(None), 13).await
    }

    async fn topic(&self, node: u32, id: uuid::Uuid) -> Option<MetadataResponseTopic> {
        self.metadata(node).await.topics.into_iter().find(|topic| topic.topic_id == id)
    }

    async fn change_voters(&self, through: u32, change: VoterChange) -> QuorumResponse {
        change_voters(self.address(through), change).await.unwrap()
    }
}

impl Seen {
    fn watch(&mut self, node: u32, peer: &Peer<Image>) {
        let view = Some(View {
            identity: peer.me().identity,
            role: peer.role(),
            is_current: peer.is_current(),
            committed: peer.committed(),
            mark: peer.history().mark(),
            membership: peer.history().membership().cloned(),
        });
        // Most steps are heartbeats, which change nothing.
        if std::mem::replace(&mut self.lives.entry(node).or_default().view, view.clone()) == view {
            return;
        }
        let leaders = self.witness.leader_count();
        if let Err(invariant) = self.witness.observe(peer) {
            panic!("node {node} broke an invariant: {invariant}");
        }
        if self.witness.leader_count() > leaders
            && let Some(ambush) = self.ambushes.pop()
        {
            ambush(node);
        }
    }
}

fn isolate(machine: &Machine, from: &[Machine]) {
    for other in from {
        machine.block_path_to(other);
        other.block_path_to(machine);
    }
}

async fn change_voters(through: SocketAddr, change: VoterChange) -> Option<QuorumResponse> {
    let request = Private(QuorumRequest { change: Some(change), timeout_ms: 5000 });
    Some(Client::try_connect(through).await?.try_call(&request, 0).await?.0)
}
