//! Fences the brokers that have gone. A broker's heartbeats are those of its session with the
//! quorum's leader, so a closed connection is noticed at once, and a silent one at its timeout.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{BrokerEpoch, Command, Handle, Image};
use crate::runtime::{self, Instant, Notify, timeout_at};
use crate::zab::{NodeId, Peer};

pub struct Absences {
    session_timeout: Duration,
    /// When to fence each live broker that has no session. It is empty unless we lead.
    deadlines: RefCell<BTreeMap<(NodeId, BrokerEpoch), Instant>>,
    changed: Notify,
}

impl Absences {
    pub fn new(session_timeout: Duration) -> Self {
        Self { session_timeout, deadlines: RefCell::default(), changed: Notify::default() }
    }

    pub fn note(&self, peer: &Peer<Image>) {
        let earlier = self.deadlines.take();
        let Some(learners) = peer.learners() else { return };
        let present: BTreeSet<_> = learners.chain([peer.me()]).map(|it| it.identity.node).collect();
        let absent = peer.state().live_brokers().filter(|broker| !present.contains(&broker.id));
        let from_now = || runtime::now() + self.session_timeout;
        let deadline = |broker| (broker, earlier.get(&broker).copied().unwrap_or_else(from_now));
        self.deadlines.replace(absent.map(|broker| deadline((broker.id, broker.epoch))).collect());
        if *self.deadlines.borrow() != earlier {
            self.changed.notify();
        }
    }

    pub async fn keep_fencing(&self, controller: &Handle) {
        loop {
            let first =
                self.changed.wait_for(|| self.deadlines.borrow().values().min().copied()).await;
            runtime::sleep_until(first).await;
            let mut commands = Vec::new();
            for (&(node, epoch), _) in
                self.deadlines.borrow().iter().filter(|(_, at)| **at <= first)
            {
                tracing::warn!("fencing node {node}, which has lost touch with the quorum");
                commands.push(Command::FenceBroker(node, epoch));
            }
            if !commands.is_empty() {
                // Not repeated: should we lose the leadership, the next leader judges afresh.
                let deadline = runtime::now() + self.session_timeout.max(Duration::from_secs(1));
                timeout_at(deadline, controller.quorum().submit(commands)).await;
            }
        }
    }
}
