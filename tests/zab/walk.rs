//! Long random paths through larger clusters, with all that the searches leave out.
//!
//! `SEEDS=500..9000 cargo test --test zab walk -- --nocapture` takes other seeds.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;

use fastrand::Rng;
use ringwater::zab::{Role, VoterChange};

use crate::audit::Sight;
use crate::cluster::Cluster;
use crate::node::Name;
use crate::world::{Event, World};

const USUAL_SEEDS: Range<u64> = 0..100;
const STEPS: usize = 5_000;

/// Voters and observers, at first.
const SHAPES: [(usize, usize); 5] = [(5, 2), (5, 1), (3, 1), (3, 0), (1, 3)];

#[test]
fn a_cluster_stays_safe_through_random_faults_and_recovers_once_they_end() {
    let (mut sights, mut commits, mut leaders, mut wipes) = (BTreeSet::new(), 0, 0, 0);
    for seed in seeds() {
        let walk = catch_unwind(|| Walk::new(seed).run());
        let walk = walk.unwrap_or_else(|_| panic!("repeat it with SEEDS={seed}..{}", seed + 1));
        sights.extend(walk.world.audit.sights.0.iter().copied());
        commits += walk.world.audit.witness.length();
        leaders += walk.world.audit.witness.leader_count();
        wipes += walk.wipes;
    }
    println!("seeds {:?}: {commits} commits, {leaders} leaders, {wipes} wipes", seeds());

    let goals = [Sight::Diff, Sight::Trunc, Sight::Snap, Sight::Inheritance, Sight::VotersChanged];
    assert!(seeds() != USUAL_SEEDS || wipes > 0 && goals.iter().all(|goal| sights.contains(goal)));
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return USUAL_SEEDS };
    let parse = |(from, to): (&str, &str)| Some(from.parse().ok()?..to.parse().ok()?);
    text.split_once("..").and_then(parse).expect("write SEEDS=FIRST..END")
}

struct Walk {
    world: World,
    rng: Rng,
    /// There is one fault in about this many steps.
    calm: u32,
    /// Slow disks, slow links and partitions: none of these happens while it is listed. A listed
    /// crash is one that the node has yet to come back from.
    stalled: Vec<Event>,
    last_number: u32,
    wipes: usize,
}

impl Walk {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (voters, observers) = SHAPES[rng.usize(..SHAPES.len())];
        let (world, calm) = (World::new(voters, observers), 32 << rng.u32(..4));
        Self { world, rng, calm, stalled: Vec::new(), last_number: 0, wipes: 0 }
    }

    fn run(mut self) -> Self {
        let batching = self.rng.u32(1..8);
        for _ in 0..STEPS {
            self.step();
            if self.rng.u32(..batching) == 0 {
                self.flush();
            }
            assert_eq!(self.world.audit.broken, None);
        }
        self.world.flush();

        let mut cluster = Cluster::from(self.world);
        cluster.heal();
        cluster.commit(Name::A, self.last_number + 1);
        cluster.heal();
        Self { world: cluster.world, ..self }
    }

    fn step(&mut self) {
        if self.rng.u32(..self.calm) == 0 {
            return self.fault();
        }
        let due: Vec<_> = self.world.due().filter(|&event| !self.is_stalled(event)).collect();
        match (self.rng.u32(..100), self.rng.choice(due)) {
            (0..2, Some(event)) | (2..30, Some(event @ Event::Store(_))) => {
                self.stalled.push(event);
            }
            (30..32, _) => self.resume_one(),
            (32..40, _) => self.request(),
            (_, Some(event)) => self.world.step(event),
            (_, None) => self.resume_one(),
        }
    }

    /// A commit is at its frailest when it has just been made, and so is a leader.
    fn flush(&mut self) {
        let news =
            |world: &World| world.audit.witness.length() + world.audit.witness.leader_count();
        let before = news(&self.world);
        self.world.flush();
        if news(&self.world) > before && self.rng.u32(..self.calm) < 16 {
            self.fault();
        }
    }

    fn is_stalled(&self, event: Event) -> bool {
        let is_down = |name| self.stalled.contains(&Event::Crash(name));
        self.stalled.contains(&event)
            || matches!(event, Event::Link(one, other) if is_down(one) || is_down(other))
    }

    fn resume_one(&mut self) {
        if !self.stalled.is_empty() {
            self.stalled.swap_remove(self.rng.usize(..self.stalled.len()));
        }
    }

    fn request(&mut self) {
        let (name, node) = (self.anybody(), self.anybody().id());
        self.last_number += 1;
        self.world.step(match self.rng.u32(..12) {
            0 => Event::ChangeVoters(name, VoterChange::Add(node)),
            1 => Event::ChangeVoters(name, VoterChange::Remove(node)),
            2 | 3 => Event::Trim(name),
            _ => Event::Submit(name, self.last_number),
        });
    }

    /// Half of all faults strike a leader, since those teach the most.
    fn fault(&mut self) {
        let (anybody, other) = (self.anybody(), self.anybody());
        let leads = |name: &Name| self.world.peer(*name).role() == Role::Leading;
        let name = self.world.names().find(leads).filter(|_| self.rng.bool()).unwrap_or(anybody);
        match self.rng.u32(..8) {
            0 => self.wipe(name),
            1 => self.world.names().for_each(|name| self.crash(name)),
            2 | 3 => self.crash(name),
            4 => self.lose(|by, other| by == name || other == name),
            5 => self.lose(|_, other| other == name),
            _ => self.lose(|one, two| [one, two] == [name, other] || [one, two] == [other, name]),
        }
    }

    fn crash(&mut self, name: Name) {
        let has_landed = self.world.node(name).writing.is_some() && self.rng.bool();
        self.world.step(if has_landed { Event::CrashAfterWrite(name) } else { Event::Crash(name) });
        if self.rng.bool() {
            self.stalled.push(Event::Crash(name));
        }
    }

    fn lose(&mut self, is_lost: impl Fn(Name, Name) -> bool) {
        let lost: Vec<_> = self.world.ends().filter(|&(by, other)| is_lost(by, other)).collect();
        lost.into_iter().for_each(|(by, other)| self.world.step(Event::Lose { by, other }));
    }

    /// No protocol outlives the loss of a majority. So first the node is known to be down, lest a
    /// leader count on it in a change of voters, and no membership is left in a dying link alone.
    fn wipe(&mut self, name: Name) {
        self.world.apply(Event::Crash(name));
        while let Some(event) = { self.world.due().find(|due| matches!(due, Event::Lose { .. })) } {
            self.world.apply(event);
        }
        if self.can_spare(name) {
            self.world.step(Event::Wipe(name));
            self.wipes += 1;
        }
    }

    /// Whether every membership that anybody goes by has a quorum without this node, and a founder
    /// is left to tell the others not to found another cluster.
    fn can_spare(&self, name: Name) -> bool {
        let nodes = || self.world.names().map(|name| self.world.node(name));
        let others = || nodes().filter(|node| node.identity().node != name.id());
        let survives = |identity| others().any(|node| node.identity() == identity);
        let logs = nodes().flat_map(|node| {
            [node.peer.history(), &*node.disk].into_iter().chain(node.writing.as_deref())
        });
        logs.filter_map(|log| log.membership()).all(|voters| voters.is_quorum(survives))
            && others().any(|node| node.is_founder() && node.disk.membership().is_some())
    }

    fn anybody(&mut self) -> Name {
        Name::ALL[self.rng.usize(..self.world.names().count())]
    }
}
