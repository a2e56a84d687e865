//! One stretch of load on a topic that is ready: connect, start the clock, run, report.

use std::rc::Rc;

use kafka_protocol::messages::ProduceRequest;
use tokio::task::JoinSet;

use super::consumer::{Consumer, Cursors};
use super::cpu::CpuClocks;
use super::meter::Meter;
use super::pace::{Pace, Schedule};
use super::producer::Producer;
use super::requests::{Requests, Template};
use super::routes::{connections_per_leader, deal};
use super::{Error, Mode, Report, Workload, progress};
use crate::client::{Client, Leader, Topic};

pub struct Phase<'a> {
    pub client: &'a Client,
    pub topic: &'a Topic,
    pub workload: &'a Workload,
}

/// The connections of a phase, and a pace for each one that makes load.
struct Crew {
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    paces: Vec<Pace>,
}

impl Phase<'_> {
    /// `label` names the phase in the progress bar.
    pub async fn run(&self, label: &'static str, broker_pids: &[u32]) -> Result<Report, Error> {
        let crew = self.connect().await?;
        let connections = crew.producers.len() + crew.consumers.len();
        let clocks_before = CpuClocks::read(broker_pids)?;
        let meter = Rc::new(Meter::start(self.workload.limits));
        tokio::select! {
            outcome = self.drive(crew, &meter) => outcome?,
            never = progress::show(label, &meter) => match never {},
        }
        let elapsed = meter.now();
        let cpu = CpuClocks::read(broker_pids)?.since(&clocks_before);
        Ok(Report::new(self, connections, &meter, elapsed, &cpu))
    }

    async fn drive(&self, crew: Crew, meter: &Rc<Meter>) -> Result<(), Error> {
        let mut paces = crew.paces.into_iter();
        let mut pace = || paces.next().expect("each connection that makes load has a pace");
        let (mut load, mut followers) = (JoinSet::new(), JoinSet::new());
        for consumer in crew.consumers {
            let meter = Rc::clone(meter);
            if self.workload.mode == Mode::EndToEnd {
                followers.spawn_local(async move { consumer.follow(&meter).await });
            } else {
                let pace = pace();
                load.spawn_local(async move { consumer.drain(pace, &meter).await });
            }
        }
        for producer in crew.producers {
            let (pace, meter) = (pace(), Rc::clone(meter));
            load.spawn_local(async move { producer.run(pace, &meter).await });
        }
        tokio::select! {
            outcome = self.finish(load, meter) => outcome,
            Some(failed) = followers.join_next() => match failed.expect("a consumer panicked")? {},
        }
    }

    /// Waits for the `load` to end and, end to end, for all that it sent to be consumed.
    async fn finish(
        &self,
        mut load: JoinSet<Result<(), Error>>,
        meter: &Meter,
    ) -> Result<(), Error> {
        while let Some(outcome) = load.join_next().await {
            outcome.expect("a connection's task panicked")?;
        }
        if self.workload.mode != Mode::EndToEnd {
            return Ok(());
        }
        let (sent, timeout) = (meter.claimed().records, self.client.timeout());
        tokio::time::timeout(timeout, meter.delivered.reach(sent)).await.map_err(|_| {
            Error::Undelivered { missing: sent - meter.delivered.total().records, timeout }
        })
    }

    async fn connect(&self) -> Result<Crew, Error> {
        let mode = self.workload.mode;
        let (mut producers, mut consumers) = (Vec::new(), Vec::new());
        for (leader, count) in connections_per_leader(self.topic, self.workload.connections) {
            if mode != Mode::Consume {
                producers.extend(self.connect_producers(leader, count).await?);
            }
            if mode != Mode::Produce {
                consumers.extend(self.connect_consumers(leader, count).await?);
            }
        }
        let paced = if mode == Mode::Consume { consumers.len() } else { producers.len() };
        if paced == 0 {
            return Err(Error::EmptyTopic(self.topic.name.to_string()));
        }
        Ok(Crew { producers, consumers, paces: self.paces(paced)? })
    }

    async fn connect_producers(
        &self,
        leader: &Leader,
        count: usize,
    ) -> Result<Vec<Producer>, Error> {
        let Self { client, topic, workload } = self;
        let version = client.connect(&leader.address).await?.version::<ProduceRequest>()?;
        let template =
            Template::new(topic, &leader.partitions, workload, version, client.broker_timeout_ms());
        let requests = Requests::new(template, workload)?;

        let mut producers = Vec::new();
        for place in 0..count {
            producers.push(Producer {
                connection: client.connect(&leader.address).await?,
                requests: requests.staggered(place, count),
                in_flight: workload.in_flight,
                acks: workload.acks,
            });
        }
        Ok(producers)
    }

    async fn connect_consumers(
        &self,
        leader: &Leader,
        mut count: usize,
    ) -> Result<Vec<Consumer>, Error> {
        let Self { client, topic, workload } = self;
        let mut partitions = leader.partitions.clone();
        if workload.mode == Mode::EndToEnd {
            // Each record is to be delivered once, so no two consumers share a partition.
            count = count.min(partitions.len());
        } else {
            partitions.retain(|partition| partition.log_start < partition.high_watermark);
        }

        let mut consumers = Vec::new();
        for hand in deal(&partitions, count) {
            let cursors =
                Cursors::new(topic, &hand, workload.fetch_bytes as i32, client.broker_timeout_ms());
            consumers
                .push(Consumer { connection: client.connect(&leader.address).await?, cursors });
        }
        Ok(consumers)
    }

    fn paces(&self, count: usize) -> Result<Vec<Pace>, Error> {
        let (rate, records) = (self.workload.rate, self.records_per_request());
        let schedule = |place| rate.map(|rate| Schedule::new(rate, records, place, count));
        (0..count).map(|place| Pace::new(schedule(place), self.client.transport())).collect()
    }

    /// Near enough to space out the connections' turns. What a fetch will bring is unknown.
    fn records_per_request(&self) -> usize {
        let Workload { mode, records_per_batch, partitions_per_request, .. } = *self.workload;
        let batches = partitions_per_request.min(self.topic.leaders[0].partitions.len());
        if mode == Mode::Consume { 1 } else { batches * records_per_batch }
    }
}
