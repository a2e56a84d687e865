//! What all the cores of one process share: clocks, chance, the disk, the network and the pool.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::disk::{Disk, FileSystem};
use super::executor::with_core;
use super::socket::{Endpoint, Pipe};
use super::{Instant, oneshot};

pub(super) type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    Normal,
    Background,
}

/// A core that is yet to start.
pub(super) struct NewCore {
    pub name: String,
    pub cpu: Option<usize>,
    pub main: Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>,
    /// Told once the core has let go of everything, or why it could not start.
    pub ended: oneshot::Sender<io::Result<()>>,
}

/// A real machine or a simulated one.
pub(super) trait Host: Send + Sync {
    fn now(&self) -> Instant;
    fn unix_millis(&self) -> i64;
    fn thread_cpu_time(&self) -> Duration;
    fn random(&self) -> u128;
    fn cpus(&self) -> Vec<usize>;
    fn name(&self) -> String;
    fn file_system(self: Arc<Self>) -> Arc<dyn FileSystem>;
    /// May block.
    fn resolve(&self, host: &str, port: u16) -> io::Result<SocketAddr>;
    fn listen(self: Arc<Self>, address: SocketAddr) -> io::Result<Arc<dyn Endpoint>>;
    /// Starts connecting. The endpoint turns writable when the outcome is known.
    fn dial(self: Arc<Self>, address: SocketAddr) -> io::Result<Arc<dyn Endpoint>>;
    fn pipe(&self) -> Option<Pipe>;
    fn run_on_pool(self: Arc<Self>, job: Job, priority: Priority);
    fn start_core(self: Arc<Self>, core: NewCore);
}

pub(super) fn host() -> Arc<dyn Host> {
    with_core(|core| core.host.clone())
}

/// The wall clock, read once a turn. It may jump. Use [`super::now`] for durations.
pub fn unix_millis() -> i64 {
    with_core(|core| core.turn_millis())
}

/// Bits that nobody can guess, except in the simulator, where the seed decides them.
pub fn random() -> u128 {
    host().random()
}

/// The CPUs worth running a core on: those of the affinity mask, as many as the cgroup pays for.
pub fn cpus() -> Vec<usize> {
    host().cpus()
}

/// The machine's own name for itself.
pub fn host_name() -> String {
    host().name()
}

/// The driver under the calling core: `io_uring`, `epoll` or `simulator`.
pub fn driver_name() -> &'static str {
    with_core(|core| core.driver_name)
}

/// The file system, for blocking use inside [`unblock`].
pub fn disk() -> Disk {
    Disk(host().file_system())
}

/// Runs slow or blocking work on the pool. It starts at once and cannot be cancelled.
///
/// The pool's queue holds one job for each waiting caller, so callers bound it.
pub fn unblock<T, F>(work: F) -> impl Future<Output = T> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce(&Disk) -> T + Send + 'static,
{
    run_on_pool(work, Priority::Normal)
}

/// Like [`unblock`], for work that nobody waits for. It uses the time that the cores leave idle,
/// for as long as they leave any.
pub fn unblock_in_background<T, F>(work: F) -> impl Future<Output = T> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce(&Disk) -> T + Send + 'static,
{
    run_on_pool(work, Priority::Background)
}

fn run_on_pool<T, F>(work: F, priority: Priority) -> impl Future<Output = T> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce(&Disk) -> T + Send + 'static,
{
    let (sender, receiver) = oneshot::channel();
    let disk = disk();
    host().run_on_pool(Box::new(move || drop(sender.send(work(&disk)))), priority);
    async move { receiver.await.expect("the pool outlives every core") }
}

pub async fn resolve(name: &str, port: u16) -> io::Result<SocketAddr> {
    let (host, name) = (host(), name.to_owned());
    unblock(move |_| host.resolve(&name, port)).await
}

/// Starts another core, pinned to `cpu` if given, that lives until `main` returns. The returned
/// future only watches it: it is ready when the core has ended, or has failed to start.
pub fn start_core<M, F>(
    name: String,
    cpu: Option<usize>,
    main: M,
) -> impl Future<Output = io::Result<()>> + use<M, F>
where
    M: FnOnce() -> F + Send + 'static,
    F: Future<Output = ()> + 'static,
{
    let (ended, watch) = oneshot::channel();
    host().start_core(NewCore { name, cpu, main: Box::new(|| Box::pin(main())), ended });
    async move { watch.await.unwrap_or_else(|_| Err(io::Error::other("the core was killed"))) }
}
