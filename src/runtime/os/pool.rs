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

    /// Each thread first runs `prepare`.
    pub fn start_with(name: &str, threads: usize, prepare: fn()) -> io::Result<Self> {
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
