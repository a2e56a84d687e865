//! The load generator behind `ringwater bench`, for any broker that speaks Kafka's protocol.
//!
//! A run readies a topic, drives a [`Workload`] against it from one thread, and gives a [`Report`].
//! Any error code fails the run, so whatever is reported was really stored or read. This module
//! owns the topic's life; `phase` owns the timed part.

mod consumer;
mod cpu;
mod error;
mod meter;
mod pace;
mod payload;
mod phase;
mod producer;
mod progress;
mod report;
mod requests;
mod routes;
mod workload;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;

pub use error::Error;
pub use report::{CpuUse, Percentiles, Report};
pub use workload::{Acks, Limits, Mode, Preset, Workload};

use crate::client::{self, Address, Client, NewTopic};
use phase::Phase;

const STOP_POLL: Duration = Duration::from_millis(50);

/// Everything about one run.
pub struct Plan {
    pub bootstrap: Vec<Address>,
    pub timeout: Duration,
    pub workload: Workload,
    /// A topic to use and keep, created if it is missing. `None` makes one and deletes it.
    pub topic: Option<String>,
    pub replicas: Option<i16>,
    pub topic_configs: Vec<(String, String)>,
    /// Local processes whose CPU time counts as the broker's.
    pub broker_pids: Vec<u32>,
    /// A shell command to run once the topic is ready, just before timing starts.
    pub before: Option<String>,
}

/// Carries out `plan`. Setting `stop` ends it early with an error, after cleaning up.
pub fn run(plan: &Plan, stop: &AtomicBool) -> Result<Report, Error> {
    plan.workload.check()?;
    cpu::CpuClocks::read(&plan.broker_pids)?;
    client::block_on(async |transport| {
        let client = Client::new(transport, plan.bootstrap.clone(), plan.timeout);
        let run = Run { plan, client, stop };
        match &plan.topic {
            Some(name) => run.on_named_topic(name).await,
            None => run.on_scratch_topic().await,
        }
    })
}

struct Run<'a> {
    plan: &'a Plan,
    client: Client,
    stop: &'a AtomicBool,
}

impl Run<'_> {
    async fn on_named_topic(&self, name: &str) -> Result<Report, Error> {
        let is_new = self.unless_stopped(self.create_if_missing(name)).await?;
        self.unless_stopped(self.measure(name, is_new)).await
    }

    async fn on_scratch_topic(&self) -> Result<Report, Error> {
        let name = format!("ringwater-bench-{:016x}", fastrand::u64(..));
        // Never abandoned half way, or the topic might appear after we had tried to delete it.
        let outcome = match self.create(&name).await {
            Ok(()) => self.unless_stopped(self.measure(&name, true)).await,
            Err(error) if may_have_taken_effect(&error) => Err(error.into()),
            Err(error) => return Err(error.into()),
        };
        if let Err(error) = self.client.delete_topic(&name).await {
            eprintln!("warning: topic {name} may be left behind: {error}");
        }
        outcome
    }

    /// Says whether it made the topic.
    async fn create_if_missing(&self, name: &str) -> Result<bool, Error> {
        if self.client.has_topic(name).await? {
            return Ok(false);
        }
        match self.create(name).await {
            Err(client::Error::Refused(it)) if it.code() == ResponseError::TopicAlreadyExists => {
                Ok(false)
            }
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    async fn create(&self, name: &str) -> Result<(), client::Error> {
        let shape = NewTopic {
            partitions: self.plan.workload.partitions,
            replicas: self.plan.replicas,
            configs: self.plan.topic_configs.clone(),
        };
        self.client.create_topic(name, &shape).await
    }

    async fn measure(&self, name: &str, is_new: bool) -> Result<Report, Error> {
        let Self { plan, client, .. } = self;
        let mut topic = client.wait_for_topic(name).await?;
        if is_new && plan.workload.mode == Mode::Consume {
            let workload = &plan.workload.filling();
            Phase { client, topic: &topic, workload }.run("filling", &[]).await?;
            topic = client.wait_for_topic(name).await?;
        }
        plan.before.as_deref().map_or(Ok(()), run_shell)?;
        let phase = Phase { client, topic: &topic, workload: &plan.workload };
        phase.run(plan.workload.mode.name(), &plan.broker_pids).await
    }

    async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let stopped = async {
            while !self.stop.load(Ordering::Relaxed) {
                tokio::time::sleep(STOP_POLL).await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            () = stopped => Err(Error::Interrupted),
        }
    }
}

/// Whether a request that failed like this may have been carried out all the same.
fn may_have_taken_effect(error: &client::Error) -> bool {
    match error {
        client::Error::Refused(refusal) => refusal.code() == ResponseError::RequestTimedOut,
        client::Error::TimedOut { .. } | client::Error::Disconnected { .. } => true,
        _ => false,
    }
}

/// The command's output goes to stderr, since stdout is the report's.
fn run_shell(command: &str) -> Result<(), Error> {
    let reason = match Command::new("sh").args(["-c", command]).stdout(std::io::stderr()).status() {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    Err(Error::Before { command: command.to_owned(), reason })
}
