//! Threads for work that must not delay a core.
//!
//! They are in the kernel's idle class. Being nice is not enough: a nice thread still gets its share,
//! a whole tick at a time, and the requests that arrive meanwhile make up the 99th percentile.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::pool::Pool;
use super::thread_cpu_time;
use crate::runtime::host::Job;

/// A job has starved if it has taken this long, and has had less than a twentieth of that.
const PATIENCE: Duration = Duration::from_millis(100);
const FEED_FOR: Duration = Duration::from_secs(2);

pub struct Background {
    pool: Pool,
    starved_at: Arc<Mutex<Option<Instant>>>,
}

impl Background {
    pub fn start(threads: usize) -> io::Result<Self> {
        Ok(Self {
            pool: Pool::start_with("background", threads, become_idle)?,
            starved_at: Arc::default(),
        })
    }

    /// On a machine that has no idle time, the work goes to the `ordinary` pool for a while.
    pub fn run(&self, job: Job, ordinary: &Pool) {
        let (queued, starved_at) = (Instant::now(), self.starved_at.clone());
        if starved_at
            .lock()
            .expect("nothing panics under it")
            .is_some_and(|at| queued < at + FEED_FOR)
        {
            return ordinary.run(job);
        }
        self.pool.run(Box::new(move || {
            let before = thread_cpu_time();
            job();
            if queued.elapsed() > PATIENCE.max(20 * (thread_cpu_time() - before)) {
                *starved_at.lock().expect("nothing panics under it") = Some(Instant::now());
            }
        }));
    }
}

/// If the kernel refuses, the thread stays as it is, which costs only latency.
fn become_idle() {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: The kernel only reads the struct, and only during the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &parameters) };
}
