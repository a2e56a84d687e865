//! A fixed set of threads that run blocking jobs in order of arrival.

use std::io;

use crossbeam_channel::Sender;

use crate::runtime::host::Job;

/// Its threads finish the queued jobs and end when it is dropped.
pub struct Pool(Sender<Job>);

impl Pool {
    pub fn start(name: &str, threads: usize) -> io::Result<Self> {
        Self::start_with(name, threads, || ())
    }

    pub fn start_in_background(name: &str, threads: usize) -> io::Result<Self> {
        Self::start_with(name, threads, give_way)
    }

    fn start_with(name: &str, threads: usize, prepare: fn()) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::unbounded::<Job>();
        for _ in 0..threads {
            let jobs = jobs.clone();
            std::thread::Builder::new().name(name.into()).spawn(move || {
                prepare();
                jobs.iter().for_each(|job| job());
            })?;
        }
        Ok(Self(sender))
    }

    pub fn run(&self, job: Job) {
        self.0.send(job).expect("the threads live as long as the pool");
    }
}

/// Being nice only shrinks a thread's share. It is its long time slice that lets a thread with an
/// ordinary one take the CPU as soon as that wakes. The idle class would starve on a busy node.
fn give_way() {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_BATCH as u32,
        sched_flags: 0,
        sched_nice: 10,
        sched_priority: 0,
        sched_runtime: 100_000_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: The kernel only reads the struct, whose size that states, and only during the call.
    // If it refuses, the thread stays as it is, which costs only latency.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
