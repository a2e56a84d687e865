//! One producer's connection. A sending half keeps a window of requests in flight, while a
//! receiving half checks and times the answers, so that neither holds up the other.

use std::time::Duration;

use kafka_protocol::messages::{MetadataRequest, ProduceRequest, ProduceResponse};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::meter::{Amount, Meter};
use super::pace::Pace;
use super::payload::Stamp;
use super::requests::{Request, Requests};
use super::{Acks, Error};
use crate::client::{Connection, Pending, Receiver, Refusal, Sender};

pub struct Producer {
    pub connection: Connection,
    pub requests: Requests,
    pub in_flight: usize,
    pub acks: Acks,
}

/// A request that has been sent and not answered.
struct Sent<'a> {
    pending: Pending<ProduceRequest>,
    due: Duration,
    partitions: usize,
    amount: Amount,
    _place_in_window: SemaphorePermit<'a>,
}

impl Producer {
    /// Sends until the phase is over, and then waits for the last answers.
    pub async fn run(self, pace: Pace, meter: &Meter) -> Result<(), Error> {
        let Self { mut connection, requests, in_flight, acks } = self;
        let window = Semaphore::new(in_flight);
        // The window bounds this channel.
        let (sent, unanswered) = unbounded_channel();
        let (sender, receiver) = connection.split();
        let sending = Sending { sender, requests, pace, window: &window, in_flight, sent };
        tokio::try_join!(biased; sending.run(meter), receive(receiver, unanswered, acks, meter))?;

        if acks == Acks::None {
            // Once this is answered, the broker has read all before it, and has not closed the
            // connection, which is its only way to refuse.
            connection.call(&MetadataRequest::default().with_topics(Some(Vec::new()))).await?;
        }
        Ok(())
    }
}

struct Sending<'a> {
    sender: Sender<'a>,
    requests: Requests,
    pace: Pace,
    window: &'a Semaphore,
    in_flight: usize,
    sent: UnboundedSender<Sent<'a>>,
}

impl Sending<'_> {
    async fn run(mut self, meter: &Meter) -> Result<(), Error> {
        while !meter.is_over(meter.now()) {
            self.queue_next(meter).await?;
            if !self.has_more_ready(meter) {
                self.sender.flush().await?;
            }
        }
        Ok(self.sender.flush().await?)
    }

    async fn queue_next(&mut self, meter: &Meter) -> Result<(), Error> {
        let place = self.window.acquire().await.expect("the window is never closed");
        let due = self.pace.due(meter.now());
        // Made before the wait, so that encoding is no part of an open loop's latency.
        let Request { frame, partitions, amount } =
            self.requests.next(Stamp { run: meter.run, due })?;
        if self.pace.wait(meter).await? {
            meter.claim(amount);
            self.pace.advance(amount.records);
            let pending = self.sender.queue(frame);
            let sent = Sent { pending, due, partitions, amount, _place_in_window: place };
            self.sent.send(sent).expect("the receiving half ends last");
        }
        Ok(())
    }

    /// Whether another request can join the same write without a wait.
    fn has_more_ready(&self, meter: &Meter) -> bool {
        self.window.available_permits() > 0
            && self.sender.queued() < self.in_flight
            && self.pace.is_due(meter.now())
    }
}

async fn receive(
    mut receiver: Receiver<'_>,
    mut unanswered: UnboundedReceiver<Sent<'_>>,
    acks: Acks,
    meter: &Meter,
) -> Result<(), Error> {
    while let Some(sent) = unanswered.recv().await {
        if acks != Acks::None {
            check(&receiver.receive(sent.pending).await?, sent.partitions)?;
            meter.answered.latencies.record(sent.due, meter.now());
        }
        meter.answered.add(sent.amount);
    }
    Ok(())
}

/// Fails unless every partition that was `asked` took its batch.
fn check(response: &ProduceResponse, asked: usize) -> Result<(), Error> {
    let mut answered = 0;
    for partition in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
        let action = format_args!("write to partition {}", partition.index);
        Refusal::check(action, partition.error_code, partition.error_message.as_deref())?;
        answered += 1;
    }
    if answered == asked { Ok(()) } else { Err(Error::PartlyAnswered { asked, answered }) }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_response::{
        PartitionProduceResponse, TopicProduceResponse,
    };

    use super::*;

    fn response(codes: &[i16]) -> ProduceResponse {
        let partitions =
            codes.iter().map(|&code| PartitionProduceResponse::default().with_error_code(code));
        let topic = TopicProduceResponse::default().with_partition_responses(partitions.collect());
        ProduceResponse::default().with_responses(vec![topic])
    }

    #[test]
    fn a_request_counts_only_if_every_partition_took_its_batch() {
        assert!(check(&response(&[0, 0]), 2).is_ok());
        assert!(matches!(check(&response(&[0, 6]), 2), Err(Error::Refused(_))));
        assert!(matches!(check(&response(&[0]), 2), Err(Error::PartlyAnswered { .. })));
    }
}
