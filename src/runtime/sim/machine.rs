//! A simulated machine, the process that runs on it, and what can befall them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::network::Path;
use super::volume::Volume;
use super::{World, lock, network};
use crate::runtime::disk::FileSystem;
use crate::runtime::host::{Host, Job, NewCore, Priority};
use crate::runtime::socket::{Endpoint, Pipe};
use crate::runtime::{Disk, Instant, oneshot};

/// The wall clock when a simulation starts: 2027-01-01.
const START_MILLIS: i64 = 1_798_761_600_000;

/// A machine with one address, one disk and at most one process.
#[derive(Clone)]
pub struct Machine(pub(super) Arc<Hardware>);

pub(super) struct Hardware {
    pub world: World,
    pub address: IpAddr,
    pub volume: Mutex<Volume>,
    process: Mutex<Weak<Process>>,
}

/// One life of the program. Once it is dead, nothing that it still does has any effect.
pub(super) struct Process {
    pub machine: Machine,
    alive: AtomicBool,
    frozen: AtomicBool,
    stuck_core: Mutex<Option<String>>,
}

impl Machine {
    pub(super) fn new(world: World) -> Self {
        let address = lock(&world.0.network).new_address();
        Self(Arc::new(Hardware {
            world,
            address,
            volume: Mutex::default(),
            process: Mutex::default(),
        }))
    }

    pub fn address(&self) -> IpAddr {
        self.0.address
    }

    /// Starts `main` on a new core of this machine. The future gives what it returned, or `None`
    /// if the process died first; dropping it leaves the core running.
    pub fn run<M, F, T>(&self, main: M) -> impl Future<Output = Option<T>> + use<M, F, T>
    where
        M: FnOnce() -> F + Send + 'static,
        F: Future<Output = T> + 'static,
        T: Send + 'static,
    {
        let (output, returned) = oneshot::channel();
        let (ended, watch) = oneshot::channel();
        let main = Box::new(|| Box::pin(async { drop(output.send(main().await)) }) as _);
        self.process().start_core(NewCore { name: String::new(), cpu: None, main, ended });
        async { watch.await.ok().and(returned.await.ok()) }
    }

    /// The disk, for a story to inspect or damage.
    pub fn disk(&self) -> Disk {
        Disk(self.process())
    }

    /// `kill -9`: the process is gone, and the page cache stays.
    pub fn kill(&self) {
        if let Some(process) = std::mem::take(&mut *lock(&self.0.process)).upgrade() {
            process.alive.store(false, Ordering::Relaxed);
        }
        lock(&self.0.volume).unlock_all();
    }

    /// Kills the process, and loses or tears whatever it had not synced.
    pub fn cut_power(&self) {
        self.kill();
        lock(&self.0.volume).lose_unsynced(&mut self.0.world.rng());
    }

    /// Kills the process, and gives the machine an empty disk.
    pub fn wipe(&self) {
        self.kill();
        *lock(&self.0.volume) = Volume::default();
    }

    /// `SIGSTOP` and `SIGCONT`: its cores take no turns, and its connections stay open.
    pub fn set_frozen(&self, frozen: bool) {
        self.process().frozen.store(frozen, Ordering::Relaxed);
    }

    /// The core of this name takes no turns, while the others go on.
    pub fn set_stuck_core(&self, name: Option<&str>) {
        *lock(&self.process().stuck_core) = name.map(str::to_owned);
    }

    /// Holds back all that this machine sends to `other`, until [`World::heal_network`].
    pub fn block_path_to(&self, other: &Self) {
        self.set_path_to(other, Path::Blocked);
    }

    /// Makes what this machine sends to `other` take about `delay`, until [`World::heal_network`].
    pub fn slow_path_to(&self, other: &Self, delay: Duration) {
        self.set_path_to(other, Path::Slow(delay));
    }

    /// Makes each sync on a core take about this much longer.
    pub fn slow_syncs(&self, delay: Duration) {
        lock(&self.0.volume).faults.sync_delay = delay;
    }

    /// Cuts the power just before the disk makes its `count`th change from now, counting from 0.
    pub fn cut_power_at_disk_change(&self, count: Option<u64>) {
        lock(&self.0.volume).faults.crash = count.map(|count| (count, Self::cut_power as _));
    }

    /// Like [`Self::cut_power_at_disk_change`], but the page cache stays.
    pub fn kill_at_disk_change(&self, count: Option<u64>) {
        lock(&self.0.volume).faults.crash = count.map(|count| (count, Self::kill as _));
    }

    /// Makes the `count`th sync from now fail, counting from 0, and throw away what it was to save.
    pub fn fail_sync(&self, count: u64) {
        lock(&self.0.volume).faults.syncs_until_failure = Some(count);
    }

    /// While the disk is full, nothing can be made, and files grow only into space set aside.
    pub fn set_disk_full(&self, full: bool) {
        lock(&self.0.volume).faults.full = full;
    }

    /// Ends a freeze and every fault of the disk, and calls off those that were to come.
    pub fn mend(&self) {
        self.set_frozen(false);
        self.set_stuck_core(None);
        lock(&self.0.volume).faults = Default::default();
    }

    /// How many changes the disk has made, syncs included.
    pub fn disk_changes(&self) -> u64 {
        lock(&self.0.volume).change_count
    }

    fn set_path_to(&self, other: &Self, path: Path) {
        lock(&self.0.world.0.network).paths.insert((self.address(), other.address()), path);
    }

    pub(super) fn process(&self) -> Arc<Process> {
        let mut current = lock(&self.0.process);
        current.upgrade().unwrap_or_else(|| {
            let process = Arc::new(Process {
                machine: self.clone(),
                alive: true.into(),
                frozen: false.into(),
                stuck_core: Mutex::default(),
            });
            *current = Arc::downgrade(&process);
            process
        })
    }
}

impl Process {
    pub fn is_alive(&self) -> bool {
        self.alive.load(Ordering::Relaxed)
    }

    pub fn runs(&self, core: &str) -> bool {
        self.is_alive()
            && !self.frozen.load(Ordering::Relaxed)
            && lock(&self.stuck_core).as_deref() != Some(core)
    }

    pub fn ensure_alive(&self) -> io::Result<()> {
        if self.is_alive() { Ok(()) } else { Err(io::Error::other("the process is dead")) }
    }

    pub fn world(&self) -> &World {
        &self.machine.0.world
    }
}

impl Host for Process {
    fn now(&self) -> Instant {
        self.world().now()
    }

    fn unix_millis(&self) -> i64 {
        START_MILLIS + (self.now().nanos / 1_000_000) as i64
    }

    fn thread_cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    fn random(&self) -> u128 {
        self.world().rng().u128(..)
    }

    fn cpus(&self) -> Vec<usize> {
        vec![0, 1]
    }

    fn name(&self) -> String {
        self.machine.address().to_string()
    }

    fn file_system(self: Arc<Self>) -> Arc<dyn FileSystem> {
        self
    }

    fn resolve(&self, host: &str, port: u16) -> io::Result<SocketAddr> {
        Ok(SocketAddr::new(host.parse().map_err(io::Error::other)?, port))
    }

    fn listen(self: Arc<Self>, address: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
        network::listen(self, address)
    }

    fn dial(self: Arc<Self>, address: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
        network::dial(self, address)
    }

    fn pipe(&self) -> Option<Pipe> {
        None
    }

    fn run_on_pool(self: Arc<Self>, job: Job, _: Priority) {
        let world = self.world().clone();
        let due = world.after_about(Duration::from_micros(100));
        let mut agenda = lock(&world.0.agenda);
        agenda.job_count += 1;
        let key = (due, agenda.job_count);
        agenda.jobs.insert(key, (self, job));
    }

    fn start_core(self: Arc<Self>, core: NewCore) {
        let world = self.world().clone();
        lock(&world.0.agenda).new_cores.push((self, core));
    }
}
