//! The real machine: threads, clocks, and the choice between io_uring and epoll.

mod background;
mod disk;
mod doorbell;
mod epoll;
mod network;
mod pool;
mod uring;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use futures_util::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::background::Background;
use self::epoll::Epoll;
use self::pool::Pool;
use self::uring::Ring;
use super::disk::FileSystem;
use super::executor::Executor;
use super::host::{Host, Job, NewCore, Priority};
use super::op::Driver;
use super::socket::{Endpoint, Pipe};
use super::{Instant, Socket};

/// Which driver real cores use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DriverChoice {
    /// io_uring where a ring can be made; otherwise epoll, with a log line that says why.
    #[default]
    Auto,
    IoUring,
    Epoll,
}

/// Makes the calling thread a core, and runs `future` on it. Tasks that are left are dropped.
pub fn block_on<T: 'static>(
    choice: DriverChoice,
    future: impl Future<Output = T> + 'static,
) -> io::Result<T> {
    Arc::new(Machine::new(choice)?).run(None, future)
}

/// From now on SIGTERM and SIGINT complete the returned future. A second one ends the process.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, stopping.clone())?;
        signal_hook::flag::register(signal, stopping.clone())?;
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    let socket = Socket(Arc::new(socket2::Socket::from(reader)));
    Ok(async move { drop(socket.receive(&mut BytesMut::new(), 1, true).await) })
}

struct Machine {
    choice: DriverChoice,
    /// Set once a ring could not be made, so that it is said once.
    fell_back: AtomicBool,
    started: std::time::Instant,
    cpus: Vec<usize>,
    pool: Pool,
    background: Background,
}

impl Machine {
    fn new(choice: DriverChoice) -> io::Result<Self> {
        let paid_for = std::thread::available_parallelism()?.get();
        let mut cpus: Vec<_> =
            core_affinity::get_core_ids().iter().flatten().map(|core| core.id).collect();
        if cpus.len() > paid_for {
            // Containers with a quota on one host must not all choose its first CPUs.
            let first = fastrand::usize(..cpus.len());
            cpus.rotate_left(first);
            cpus.truncate(paid_for);
        }
        // Started here because threads inherit their parent's affinity, and this one is unpinned.
        let pool = Pool::start("pool", (2 * cpus.len() + 6).min(64))?;
        let background = Background::start(cpus.len().clamp(1, 16))?;
        Ok(Self {
            choice,
            fell_back: false.into(),
            started: std::time::Instant::now(),
            cpus,
            pool,
            background,
        })
    }

    fn driver(&self, cpu: Option<usize>) -> io::Result<Box<dyn Driver>> {
        if self.choice != DriverChoice::Epoll && !self.fell_back.load(Ordering::Relaxed) {
            let reason = match Ring::new(cpu) {
                Ok(ring) => return Ok(Box::new(ring)),
                Err(error) => uring::explain(&error),
            };
            if self.choice == DriverChoice::IoUring {
                let remedy = "set io.driver=auto to run on epoll instead";
                return Err(io::Error::other(format!("cannot use io_uring: {reason}; {remedy}")));
            }
            if !self.fell_back.swap(true, Ordering::Relaxed) {
                tracing::warn!("running on epoll, since io_uring cannot be used: {reason}");
            }
        }
        Ok(Box::new(Epoll::new()?))
    }

    fn run<T: 'static>(
        self: Arc<Self>,
        cpu: Option<usize>,
        future: impl Future<Output = T> + 'static,
    ) -> io::Result<T> {
        if let Some(id) = cpu
            && !core_affinity::set_for_current(core_affinity::CoreId { id })
        {
            tracing::warn!("cannot pin a thread to CPU {id}; it will move between CPUs");
        }
        let driver = self.driver(cpu)?;
        let mut executor = Executor::new(self, driver);
        let _entered = executor.enter();
        let main = super::spawn(future);
        executor.turn();
        while !main.is_finished() {
            executor.submit();
            executor.turn();
        }
        Ok(main.now_or_never().expect("it has finished"))
    }
}

impl Host for Machine {
    fn now(&self) -> Instant {
        Instant::default() + self.started.elapsed()
    }

    fn unix_millis(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
    }

    fn thread_cpu_time(&self) -> Duration {
        thread_cpu_time()
    }

    fn random(&self) -> u128 {
        let mut bytes = [0; 16];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
            .expect("the kernel always gives 16 random bytes");
        u128::from_ne_bytes(bytes)
    }

    fn cpus(&self) -> Vec<usize> {
        self.cpus.clone()
    }

    fn name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    fn file_system(self: Arc<Self>) -> Arc<dyn FileSystem> {
        self
    }

    fn resolve(&self, host: &str, port: u16) -> io::Result<SocketAddr> {
        let addresses = (host, port).to_socket_addrs()?;
        addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into())
    }

    fn listen(self: Arc<Self>, address: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
        network::listen(address)
    }

    fn dial(self: Arc<Self>, address: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
        network::dial(address)
    }

    fn pipe(&self) -> Option<Pipe> {
        let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).ok()?;
        // Through a smaller pipe, splicing costs more than copying.
        rustix::pipe::fcntl_setpipe_size(&writer, 1 << 20).ok()?;
        Some(Pipe { reader, writer })
    }

    fn run_on_pool(self: Arc<Self>, job: Job, priority: Priority) {
        match priority {
            Priority::Normal => self.pool.run(job),
            Priority::Background => self.background.run(job, &self.pool),
        }
    }

    fn start_core(self: Arc<Self>, NewCore { name, cpu, main, ended }: NewCore) {
        let body = move || drop(ended.send(self.run(cpu, async { main().await })));
        if let Err(error) = std::thread::Builder::new().name(name).spawn(body) {
            tracing::error!("cannot start a thread: {error}");
        }
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
