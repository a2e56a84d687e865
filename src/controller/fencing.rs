//! Fences the brokers that have gone. A broker's heartbeats are those of its link to the quorum's
//! leader, so a closed connection is noticed at once, and a silent one at its timeout.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;

use super::{Command, Handle, Image};
use crate::replication::BrokerEpoch;
use crate::runtime::{self, Instant, Notify, timeout_at};
use crate::zab::{Member, NodeId, Peer};

/// Long enough to dial again, or to find that it is we who have been left behind.
const GRACE: Duration = Duration::from_millis(20);

pub struct Absences {
    session_timeout: Duration,
    /// For each node that we have had a link to: when we lost the last one, if we have none.
    losses: RefCell<BTreeMap<NodeId, Option<Instant>>>,
    /// When to fence each live broker that has no session. It is empty unless we lead.
    deadlines: RefCell<BTreeMap<(NodeId, BrokerEpoch), Instant>>,
    changed: Notify,
}

impl Absences {
    pub fn new(session_timeout: Duration) -> Self {
        let (losses, deadlines, changed) = Default::default();
        Self { session_timeout, losses, deadlines, changed }
    }

    pub fn note(&self, peer: &Peer<Image>) {
        let (now, node) = (runtime::turn_time(), |member: &Member| member.identity.node);
        let (mut losses, linked): (_, BTreeSet<_>) =
            (self.losses.borrow_mut(), peer.neighbours().map(node).collect());
        losses.extend(linked.iter().map(|&node| (node, None)));
        for (_, lost_at) in losses.iter_mut().filter(|(node, _)| !linked.contains(node)) {
            lost_at.get_or_insert(now);
        }

        let earlier = self.deadlines.take();
        if let Some(learners) = peer.learners() {
            let present: BTreeSet<_> = learners.chain([peer.me()]).map(node).collect();
            let absent = peer.state().live_brokers().filter(|broker| !present.contains(&broker.id));
            let deadline = |broker: (NodeId, _)| {
                // An older loss may be from a time when we were the one who was cut off.
                let lost_at = losses.get(&broker.0).copied().flatten();
                let has_just_gone = lost_at.is_some_and(|at| now - at < self.session_timeout);
                let deadline = now
                    + if has_just_gone {
                        GRACE.min(self.session_timeout)
                    } else {
                        self.session_timeout
                    };
                (broker, earlier.get(&broker).map_or(deadline, |&earlier| earlier.min(deadline)))
            };
            self.deadlines
                .replace(absent.map(|broker| deadline((broker.id, broker.epoch))).collect());
        }
        if *self.deadlines.borrow() != earlier {
            self.changed.notify();
        }
    }

    pub async fn keep_fencing(&self, controller: &Handle) {
        let first = || self.deadlines.borrow().values().min().copied();
        loop {
            let due = self.changed.wait_for(first).await;
            if timeout_at(due, self.changed.wait_until(|| first() != Some(due))).await.is_some() {
                continue;
            }
            let deadlines = self.deadlines.borrow().clone();
            let fence = |((node, epoch), _)| {
                tracing::warn!("fencing node {node}, which has lost touch with the quorum");
                Command::FenceBroker(node, epoch)
            };
            let commands = deadlines.into_iter().filter(|(_, at)| *at <= due).map(fence).collect();
            // Should we lose the leadership, it is dropped, and the next leader judges afresh.
            let moot = self.changed.wait_until(|| first() != Some(due));
            select(pin!(controller.quorum().submit(commands)), pin!(moot)).await;
        }
    }
}
