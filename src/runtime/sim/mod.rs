//! The seeded simulator: machines with a virtual clock, a network, and disks that lose or tear
//! what was not synced. Every core and pool job of every machine is stepped on the calling thread,
//! so one seed gives one history.
//!
//! ```
//! use std::time::Duration;
//! use ringwater::runtime::{self, sim};
//!
//! sim::run(7, async |world| {
//!     let machine = world.add_machine();
//!     let an_hour_later = machine.run(|| async {
//!         runtime::sleep(Duration::from_secs(3600)).await;
//!         "done"
//!     });
//!     assert_eq!(an_hour_later.await, Some("done"));
//! });
//! ```

mod disk;
mod driver;
mod machine;
mod network;
mod volume;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;

use self::driver::SimDriver;
pub use self::machine::Machine;
use self::machine::Process;
use self::network::Network;
use super::executor::Executor;
use super::host::{Job, NewCore};
use super::{Instant, Task, oneshot};

/// Runs `story` on a machine of its own, until it returns. A panic names the seed.
pub fn run<T: 'static>(seed: u64, story: impl AsyncFnOnce(World) -> T + 'static) -> T {
    let world = World(Arc::new(Shared {
        nanos: AtomicU64::new(0),
        steps: AtomicU64::new(0),
        chance: Mutex::new(fastrand::Rng::with_seed(seed)),
        agenda: Mutex::default(),
        network: Mutex::default(),
    }));
    let mut simulation = Simulation { seed, world: world.clone(), cores: Vec::new() };
    let process = world.add_machine().process();
    let story = simulation.start(process, async move { story(world).await });
    while !story.is_finished() {
        simulation.step();
    }
    story.now_or_never().expect("it has finished")
}

/// Everything that is simulated.
#[derive(Clone)]
pub struct World(Arc<Shared>);

struct Shared {
    nanos: AtomicU64,
    steps: AtomicU64,
    chance: Mutex<fastrand::Rng>,
    agenda: Mutex<Agenda>,
    network: Mutex<Network>,
}

#[derive(Default)]
struct Agenda {
    /// Moments at which an operation may be able to complete.
    moments: BinaryHeap<Reverse<Instant>>,
    jobs: BTreeMap<(Instant, u64), (Arc<Process>, Job)>,
    job_count: u64,
    new_cores: Vec<(Arc<Process>, NewCore)>,
}

impl World {
    /// A machine with two CPUs and an empty disk.
    pub fn add_machine(&self) -> Machine {
        Machine::new(self.clone())
    }

    /// Opens every path between machines, and makes it quick.
    pub fn heal_network(&self) {
        lock(&self.0.network).paths.clear();
    }

    /// How often every core has been given a turn.
    pub fn steps(&self) -> u64 {
        self.0.steps.load(Ordering::Relaxed)
    }

    /// A generator that the seed decides.
    pub fn rng(&self) -> fastrand::Rng {
        lock(&self.0.chance).fork()
    }

    fn now(&self) -> Instant {
        Instant { nanos: self.0.nanos.load(Ordering::Relaxed) }
    }

    /// A moment about `typical` from now, and now and then twenty times that. The clock stops there.
    fn after_about(&self, typical: Duration) -> Instant {
        let mut chance = lock(&self.0.chance);
        let factor = if chance.u8(..50) == 0 { 20.0 } else { 2.0 };
        let moment = self.now() + typical.mul_f64(factor * chance.f64());
        lock(&self.0.agenda).moments.push(Reverse(moment));
        moment
    }
}

/// Simulated state is behind locks only because handles to it must be `Send`.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Simulation {
    seed: u64,
    world: World,
    cores: Vec<SimCore>,
}

struct SimCore {
    name: String,
    process: Arc<Process>,
    main: Option<(Task<()>, oneshot::Sender<std::io::Result<()>>)>,
    executor: Executor,
}

impl Simulation {
    fn start<T: 'static>(
        &mut self,
        process: Arc<Process>,
        main: impl Future<Output = T> + 'static,
    ) -> Task<T> {
        let executor = Executor::new(process.clone(), Box::new(SimDriver::new(self.world.clone())));
        let _entered = executor.enter();
        self.cores.push(SimCore { name: String::new(), process, main: None, executor });
        super::spawn(main)
    }

    /// Gives every core a turn, in a random order. If none had anything to do, time jumps.
    fn step(&mut self) {
        self.world.0.steps.fetch_add(1, Ordering::Relaxed);
        let mut busy = self.start_new_cores() | self.run_due_jobs();
        lock(&self.world.0.chance).shuffle(&mut self.cores);
        for core in self.cores.iter_mut().filter(|core| core.process.runs(&core.name)) {
            let _entered = core.executor.enter();
            core.executor.submit();
            busy |= core.process.is_alive() && core.executor.turn();
        }
        busy |= self.remove_ended_cores();
        let now = self.world.now();
        let next = if busy { now + Duration::from_micros(1) } else { self.next_moment(now) };
        self.world.0.nanos.store(next.nanos, Ordering::Relaxed);
    }

    fn start_new_cores(&mut self) -> bool {
        let new_cores = std::mem::take(&mut lock(&self.world.0.agenda).new_cores);
        let any = !new_cores.is_empty();
        for (process, NewCore { name, main, ended, .. }) in new_cores {
            let task = self.start(process, async { main().await });
            let core = self.cores.last_mut().expect("just started");
            (core.name, core.main) = (name, Some((task, ended)));
        }
        any
    }

    fn run_due_jobs(&mut self) -> bool {
        let due = (self.world.now(), u64::MAX);
        let jobs: Vec<_> =
            lock(&self.world.0.agenda).jobs.extract_if(..=due, |_, _| true).collect();
        let any = !jobs.is_empty();
        jobs.into_iter()
            .filter(|(_, (process, _))| process.is_alive())
            .for_each(|(_, (_, job))| job());
        any
    }

    fn remove_ended_cores(&mut self) -> bool {
        let has_returned =
            |core: &SimCore| core.main.as_ref().is_some_and(|(task, _)| task.is_finished());
        let ended: Vec<_> = self
            .cores
            .extract_if(.., |core| !core.process.is_alive() || has_returned(core))
            .collect();
        let any = !ended.is_empty();
        for SimCore { process, main, executor, .. } in ended {
            drop(executor);
            if let Some((_, ended)) = main.filter(|_| process.is_alive()) {
                drop(ended.send(Ok(())));
            }
        }
        any
    }

    fn next_moment(&mut self, now: Instant) -> Instant {
        let mut agenda = lock(&self.world.0.agenda);
        let running = self.cores.iter().filter(|core| core.process.runs(&core.name));
        let timers = running.filter_map(|core| core.executor.next_timer());
        let next = timers.chain(agenda.moments.peek().map(|moment| moment.0)).min();
        let next = next.expect("every task waits for something that can never happen").max(now);
        while agenda.moments.peek().is_some_and(|moment| moment.0 <= next) {
            agenda.moments.pop();
        }
        next
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the simulation failed with seed {}", self.seed);
        }
        self.cores.clear();
        // The agenda refers to processes, which refer to the world.
        let agenda = std::mem::take(&mut *lock(&self.world.0.agenda));
        drop(agenda);
    }
}
