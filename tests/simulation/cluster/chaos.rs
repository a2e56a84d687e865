//! Random faults under load. Each seed draws a cluster and its own mix of faults, and then goes
//! through rounds of harm and healing. After each, all must settle and every promise must hold.

use std::collections::BTreeMap;

use std::time::Duration;

use ringwater::runtime::sim::{self, Machine, World};
use ringwater::runtime::{Task, now, sleep, spawn};
use ringwater::zab::{NodeId, VoterChange};

use super::groups::{self, Groups};
use super::load::Load;
use super::repair::Damage;
use super::traffic::{Traffic, meddle};
use super::transactions::Bank;
use super::{Cluster, change_voters, isolate};
use crate::seeds;

const ROUNDS: usize = 2;
const FAULTS_A_ROUND: usize = 10;

/// Short, so that more happens for each heartbeat that is simulated.
const SETTINGS: [(&str, &str); 8] = [
    ("controller.quorum.fetch.timeout.ms", "200"),
    ("broker.session.timeout.ms", "100"),
    ("replica.lag.time.max.ms", "200"),
    ("leader.imbalance.check.interval.seconds", "1"),
    ("log.initial.task.delay.ms", "150"),
    ("log.retention.check.interval.ms", "150"),
    ("log.cleaner.backoff.ms", "150"),
    ("log.flush.offset.checkpoint.interval.ms", "700"),
];

/// The reasons for which a node may give up. A restart is refused while its old links linger.
const EXCUSES: [&str; 3] = ["Input/output error", "No space left", "already has the id"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Stop,
    PowerCut,
    /// Between two operations of its disk.
    PowerCutSoon,
    PowerCutOfAll,
    Freeze,
    StuckShard,
    OneWayPartition,
    Isolation,
    /// Each of the next few leaders is cut off the moment that it is established.
    Ambush,
    SlowPath,
    SlowDisk,
    FullDisk,
    FailedSync,
    Wipe,
    /// The quorum's.
    DamagedLog,
    DamagedReplica,
    VoterChange,
    /// Of a partition, or the end of one, or an election.
    Reassignment,
}

#[rustfmt::skip]
const FAULTS: [Fault; 19] = {
    use Fault::*;
    [Kill, Stop, PowerCut, PowerCutSoon, PowerCutOfAll, Freeze, StuckShard, OneWayPartition, Isolation, Ambush,
     SlowPath, SlowDisk, FullDisk, FailedSync, Wipe, DamagedLog, DamagedReplica, VoterChange, Reassignment]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Clients {
    Producers,
    Groups,
    Transactions,
}

#[derive(Debug, Default)]
struct Tally {
    seeds: u64,
    steps: u64,
    commits: usize,
    leaders: usize,
    acknowledged: usize,
    faults: BTreeMap<Fault, u64>,
}

#[test]
fn one_voter_keeps_its_promises_through_random_faults_and_recovers() {
    run(1, Clients::Producers, seeds(60));
}

#[test]
fn three_voters_keep_their_promises_through_random_faults_and_recover() {
    run(3, Clients::Producers, seeds(160));
}

#[test]
fn five_voters_keep_their_promises_through_random_faults_and_recover() {
    run(5, Clients::Producers, seeds(60));
}

#[test]
fn groups_keep_their_promises_through_random_faults_and_settle() {
    run(3, Clients::Groups, seeds(40));
}

#[test]
fn transactions_are_all_or_nothing_through_random_faults_and_never_hang() {
    run(3, Clients::Transactions, seeds(30));
}

/// `voters` is how many found the cluster. It has up to two observers, and changes from there.
fn run(voters: u32, clients: Clients, seeds: impl Iterator<Item = u64>) {
    if let Ok(log) = std::env::var("LOG") {
        let level = if log == "2" { tracing::Level::DEBUG } else { tracing::Level::INFO };
        drop(
            tracing_subscriber::fmt()
                .with_max_level(level)
                .without_time()
                .with_test_writer()
                .try_init(),
        );
    }
    let tally = seeds.fold(Tally::default(), |tally, seed| {
        sim::run(seed, async move |world| Chaos::new(&world, voters, clients, tally).run().await)
    });
    println!("{voters} voters, {clients:?}: {tally:?}");
}

struct Chaos {
    cluster: Cluster,
    load: Load,
    clients: Clients,
    /// One of these, from when the cluster has first settled.
    traffic: Option<Traffic>,
    groups: Option<Groups>,
    bank: Option<Bank>,
    rng: fastrand::Rng,
    tally: Tally,
    /// Requests to change the voters or a partition, made in this round.
    changes: Vec<Task<()>>,
    /// Who may lose its log. A second loss waits until the first is repaired, and so does any change
    /// that takes a vote away, since the rest might then be no majority.
    expendable: Vec<u32>,
    has_lost_a_log: bool,
    /// When the round began.
    voter_count: usize,
}

impl Chaos {
    fn new(world: &World, voters: u32, clients: Clients, tally: Tally) -> Self {
        let mut rng = world.rng();

        let mut cluster = Cluster::plan(
            world,
            voters,
            rng.u32(0..=2),
            &[&SETTINGS[..], &groups::SETTINGS].concat(),
        );
        for node in cluster.nodes() {
            cluster.config(node).metadata_trim_bytes = rng.choice([1, 1 << 20]).unwrap();
            cluster.config(node).cleaner_key_bytes = rng.choice([1024, 1 << 20]).unwrap();
            let most = if rng.u8(..30) == 0 { 32 } else { rng.choice([1, 1, 2, 4]).unwrap() };
            cluster.config(node).shards = Some(rng.usize(1..=most));
            cluster.config(node).rack = rng.bool().then(|| "east".into());
        }
        let (changes, expendable, has_lost_a_log, voter_count) = Default::default();
        Self {
            cluster,
            load: Load::new(),
            clients,
            traffic: None,
            groups: None,
            bank: None,
            rng,
            tally,
            changes,
            expendable,
            has_lost_a_log,
            voter_count,
        }
    }

    async fn run(mut self) -> Tally {
        let mut mix = FAULTS.to_vec();
        self.rng.shuffle(&mut mix);
        mix.truncate(self.rng.usize(3..=FAULTS.len()));
        // Some clusters are harmed while they form.
        self.cluster.nodes().for_each(|node| self.cluster.start(node));
        if self.rng.u8(..4) > 0 {
            self.heal().await;
        }
        for _ in 0..ROUNDS {
            let pause = Duration::from_millis(self.rng.choice([10, 50, 50, 200]).unwrap());
            self.load.start(&self.cluster, pause);
            self.traffic.iter_mut().for_each(|traffic| traffic.start(&self.cluster, pause));
            self.groups.iter().for_each(|groups| groups.set_stormy(true));
            if let Some(bank) = &mut self.bank {
                bank.start(&self.cluster);
                // So that the first fault finds transactions at every stage.
                sleep(4 * pause).await;
            }
            for _ in 0..FAULTS_A_ROUND {
                let fault = *self.rng.choice(&mix).unwrap();
                if self.inflict(fault).await.is_some() {
                    *self.tally.faults.entry(fault).or_default() += 1;
                }
                self.pause().await;
                self.relent().await;
            }
            self.heal().await;
            self.load.verify(&self.cluster).await;
        }
        let Self { cluster, mut tally, traffic, groups, bank, .. } = self;
        tally.acknowledged += traffic.map_or(0, |traffic| traffic.acknowledged_count());
        tally.acknowledged += groups.map_or(0, |groups| groups.confirmed_count());
        tally.acknowledged += bank.map_or(0, |bank| bank.committed_count());
        tally.seeds += 1;
        tally.steps += cluster.world.steps();
        tally.commits += cluster.seen().witness.length();
        tally.leaders += cluster.seen().witness.leader_count();
        tally
    }

    /// `None` if the fault cannot be had now.
    async fn inflict(&mut self, fault: Fault) -> Option<()> {
        let Self { cluster, rng, .. } = self;
        let any = |rng: &mut fastrand::Rng| rng.u32(1..=cluster.seats.len() as u32);
        let (node, other) = (cluster.leader().filter(|_| rng.bool()).unwrap_or(any(rng)), any(rng));
        let (machine, millis) = (cluster.machine(node), Duration::from_millis);
        tracing::info!("{fault:?} for node {node}, with node {other}, at {:?}", now());
        if let Some(traffic) = &self.traffic {
            match fault {
                Fault::PowerCut
                | Fault::PowerCutSoon
                | Fault::FailedSync
                | Fault::Wipe
                | Fault::DamagedReplica => traffic.note_memory_loss([node]),
                Fault::PowerCutOfAll | Fault::Ambush => traffic.note_memory_loss(cluster.nodes()),
                _ => {}
            }
        }
        match fault {
            Fault::Kill => cluster.end(node, Machine::kill).await,
            Fault::Stop => cluster.tell_to_stop(node),
            Fault::PowerCut => {
                // A machine without power closes no connection.
                cluster.isolate(node);
                cluster.end(node, Machine::cut_power).await;
            }
            Fault::PowerCutSoon => machine.cut_power_at_disk_change(Some(rng.u64(..12))),
            Fault::PowerCutOfAll => {
                cluster.nodes().for_each(|node| cluster.machine(node).cut_power())
            }
            Fault::Freeze => machine.set_frozen(true),
            Fault::StuckShard => machine.set_stuck_core(Some("shard-0")),
            Fault::OneWayPartition if rng.bool() => machine.block_path_to(cluster.machine(other)),
            Fault::OneWayPartition => cluster.machine(other).block_path_to(machine),
            Fault::Isolation => cluster.isolate(node),
            Fault::Ambush => self.ambush().await?,
            Fault::SlowPath => machine.slow_path_to(cluster.machine(other), millis(rng.u64(1..60))),
            Fault::SlowDisk => machine.slow_syncs(millis(rng.u64(1..40))),
            Fault::FullDisk => machine.set_disk_full(true),
            Fault::FailedSync => machine.fail_sync(rng.u64(..8)),
            Fault::Reassignment => {
                let offsets = self.groups.as_ref().map(|groups| &groups.offsets);
                let topic = offsets
                    .or_else(|| Some(self.traffic.as_ref()?.any_topic(cluster)))
                    .or_else(|| Some(self.bank.as_ref()?.any_topic(cluster)))?;
                self.changes.push(meddle(cluster, topic, other));
            }
            Fault::Wipe | Fault::DamagedLog | Fault::DamagedReplica => {
                self.lose_log(node, fault).await?
            }
            // A lone voter that took in a node with a lost log would be one of two, and stuck.
            Fault::VoterChange if self.has_lost_a_log && self.voter_count == 1 => return None,
            Fault::VoterChange => {
                let adds = self.has_lost_a_log || rng.bool();
                let change = if adds {
                    VoterChange::Add(NodeId(other))
                } else {
                    VoterChange::Remove(NodeId(node))
                };
                let through = cluster.address(any(rng));
                self.changes.push(spawn(async move { drop(change_voters(through, change).await) }));
                self.expendable.clear();
            }
        }
        Some(())
    }

    async fn ambush(&mut self) -> Option<()> {
        let cluster = &self.cluster;
        cluster.isolate(cluster.leader()?);
        for _ in 0..self.rng.u8(1..4) {
            let machines: Vec<_> =
                cluster.nodes().map(|node| cluster.machine(node).clone()).collect();
            let (world, cuts_power) = (cluster.world.clone(), self.rng.u8(..4) == 0);
            cluster.seen().ambushes.push(Box::new(move |leader| {
                world.heal_network();
                isolate(&machines[leader as usize - 1], &machines);
                machines.iter().filter(|_| cuts_power).for_each(Machine::cut_power);
            }));
        }
        for _ in 0..15 {
            if !cluster.seen().ambushes.is_empty() {
                cluster.nodes().for_each(|node| cluster.start(node));
                sleep(Duration::from_millis(100)).await;
            }
        }
        Some(())
    }

    async fn lose_log(&mut self, node: u32, fault: Fault) -> Option<()> {
        self.expendable.contains(&node).then_some(())?;
        (self.expendable, self.has_lost_a_log) = (Vec::new(), true);
        let cluster = &mut self.cluster;
        if fault == Fault::Wipe {
            cluster.end(node, Machine::wipe).await;
            // What it acknowledged just before may still be on its way.
            sleep(Duration::from_millis(10)).await;
            self.load.forget_records_on(node);
        } else if fault == Fault::DamagedReplica {
            cluster.end(node, Machine::kill).await;
            return self.traffic.as_ref()?.damage(cluster, node);
        } else {
            cluster.end(node, Machine::kill).await;
            self.rng.choice(Damage::ALL).unwrap().inflict(cluster.machine(node));
        }
        // A lone founder that nobody can reach would found a second cluster.
        if cluster.config(node).founders() == [node] {
            cluster.config(node).join =
                cluster.nodes().map(|node| cluster.peer_address(node)).collect();
        }
        Some(())
    }

    /// As long as a message, a sync, an election or a timeout takes.
    async fn pause(&mut self) {
        let longest = self.rng.choice([0.0005, 0.005, 0.05, 0.05, 0.5]).unwrap();
        sleep(Duration::from_secs_f64(longest * self.rng.f64())).await;
    }

    /// Undoes some of the harm, so that there is mostly a quorum to harm again.
    async fn relent(&mut self) {
        if self.rng.u8(..3) == 0 {
            self.cluster.world.heal_network();
        }
        for node in self.cluster.nodes().filter(|_| self.rng.bool()) {
            self.cluster.machine(node).set_frozen(false);
            self.cluster.machine(node).set_stuck_core(None);
            self.cluster.machine(node).set_disk_full(false);
            self.cluster.start(node);
        }
        self.pause().await;
    }

    async fn heal(&mut self) {
        let cluster = &self.cluster;
        tracing::info!("healing");
        cluster.seen().ambushes.clear();
        cluster.world.heal_network();
        cluster.nodes().for_each(|node| cluster.machine(node).mend());
        self.load.stop();
        self.traffic.iter_mut().for_each(Traffic::stop);
        self.groups.iter().for_each(|groups| groups.set_stormy(false));
        self.bank.iter_mut().for_each(Bank::stop);
        cluster.settle().await;
        futures_util::future::join_all(self.changes.drain(..)).await;
        // Long enough for what was delayed to arrive, and for any fencing that was due.
        sleep(Duration::from_millis(500)).await;
        cluster.settle().await;
        cluster.until_all_in_sync().await;
        match (&self.traffic, &self.groups, &self.bank, self.clients) {
            (Some(traffic), ..) => traffic.verify(cluster).await,
            (_, Some(groups), ..) => groups.verify(cluster).await,
            (.., Some(bank), _) => bank.verify(cluster).await,
            (.., Clients::Transactions) => self.bank = Some(Bank::open(cluster).await),
            (.., Clients::Producers) => self.traffic = Some(Traffic::new(cluster).await),
            (.., Clients::Groups) => self.groups = Some(Groups::start(cluster).await),
        }
        for (node, reason) in std::mem::take(&mut cluster.seen().exits) {
            assert!(EXCUSES.iter().any(|excuse| reason.contains(excuse)), "node {node}: {reason}");
        }
        let voters = cluster.voters();
        self.expendable =
            cluster.nodes().filter(|node| voters.len() > 2 || !voters.contains(node)).collect();
        (self.has_lost_a_log, self.voter_count) = (false, voters.len());
    }
}
