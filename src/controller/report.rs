//! Tells the operator where this node stands in the quorum: at each change, and again and again
//! while it has no leader.

use std::cell::RefCell;
use std::fmt::Display;
use std::time::Duration;

use super::Image;
use crate::runtime::{self, Notify, timeout_at};
use crate::zab::{Epoch, Member, NodeId, Peer, Role};

/// An election takes far less than this.
const FIRST_REMINDER: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Reporter {
    standing: RefCell<Option<Standing>>,
    /// What is in the way, while there is no leader.
    obstacle: RefCell<Option<String>>,
    changed: Notify,
}

#[derive(PartialEq)]
struct Standing {
    role: Role,
    leader: NodeId,
    epoch: Epoch,
    voters: Vec<NodeId>,
}

impl Reporter {
    /// A node without peers has nothing to tell.
    pub fn note(&self, peer: &Peer<Image>) {
        if peer.me().address.is_none() {
            return;
        }
        let standing = standing(peer);
        match (&*self.standing.borrow(), &standing) {
            (before, now) if before == now => {}
            (_, Some(Standing { role: Role::Leading, epoch, voters, .. })) => {
                tracing::info!(epoch = epoch.0, voters = %list(voters), "leading the quorum");
            }
            (_, Some(Standing { role, leader, epoch, voters })) => {
                tracing::info!(epoch = epoch.0, voters = %list(voters), "{role} node {leader}");
            }
            (_, None) => tracing::info!("looking for a new leader"),
        }
        self.obstacle.replace(standing.is_none().then(|| obstacle(peer)));
        if self.standing.replace(standing).is_none() || self.obstacle.borrow().is_some() {
            self.changed.notify();
        }
    }

    pub async fn keep_reminding(&self) {
        loop {
            self.changed.wait_until(|| self.obstacle.borrow().is_some()).await;
            let mut pause = FIRST_REMINDER;
            let is_gone = || self.obstacle.borrow().is_none();
            while timeout_at(runtime::now() + pause, self.changed.wait_until(is_gone))
                .await
                .is_none()
            {
                tracing::warn!("{}", self.obstacle.borrow().as_deref().unwrap_or_default());
                pause = REMINDER_INTERVAL;
            }
        }
    }
}

fn standing(peer: &Peer<Image>) -> Option<Standing> {
    let node = |member: &Member| member.identity.node;
    Some(Standing {
        role: peer.role(),
        leader: node(peer.leader()?),
        epoch: peer.history().mark().current,
        voters: peer.history().membership()?.voters.iter().map(node).collect(),
    })
}

fn obstacle(peer: &Peer<Image>) -> String {
    let status = peer.status();
    let voters = |is_reached: bool| {
        let nodes =
            status.nodes.iter().filter(|node| node.is_voter && node.role.is_some() == is_reached);
        list(nodes.map(|node| node.member.identity.node))
    };
    match (status.cluster_id, peer.missing_founders()) {
        (Some(_), _) => format!(
            "there is no leader, which takes a majority of the voters; within reach: {}; out of reach: {}",
            voters(true),
            voters(false)
        ),
        (None, missing) if missing.is_empty() => {
            "waiting to join a cluster that has a leader".to_owned()
        }
        (None, missing) => format!(
            "waiting to form the cluster, for which every node in --peers must be up, empty, and given the same list; missing: {}",
            list(missing)
        ),
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(",") }
}
