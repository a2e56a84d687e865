//! What can be asked of a peer. Ask after a flush.

use super::leader::{Leader, Learners};
use super::local::Local;
use super::{Part, Peer};
use crate::config::HostPort;
use crate::storage::Id;
use crate::zab::{History, Member, NodeId, NodeStatus, Role, Stance, State, Status, Zxid};

impl<S: State> Peer<S> {
    pub fn me(&self) -> &Member {
        &self.local.me
    }

    pub fn cluster_id(&self) -> Option<Id> {
        self.local.cluster_id()
    }

    /// What is committed, as far as this node knows.
    pub fn state(&self) -> &S {
        &self.local.state
    }

    /// The last proposal that [`Self::state`] shows.
    pub fn committed(&self) -> Zxid {
        self.local.committed
    }

    /// It includes what is not yet committed, and what is not yet durable.
    pub fn history(&self) -> &History<S::Payload> {
        &self.local.history
    }

    /// How many entries wait for the write that is under way to end.
    pub fn backlog(&self) -> usize {
        self.local.unwritten.len()
    }

    pub fn role(&self) -> Role {
        match self.part {
            Part::Looking => Role::Looking,
            Part::Following(_) => following(self.local.is_voter()),
            Part::Leading(_) => Role::Leading,
        }
    }

    /// The established leader, if that is us or we are up to date with it.
    pub fn leader(&self) -> Option<&Member> {
        match &self.part {
            Part::Following(follower) if follower.is_current() => {
                Some(&self.local.links[&follower.link()].member)
            }
            _ => self.established().map(|_| &self.local.me),
        }
    }

    /// Whether it takes requests.
    pub fn is_current(&self) -> bool {
        self.leader().is_some()
    }

    /// The other nodes that have a session with us, if we are the established leader.
    pub fn learners(&self) -> Option<impl Iterator<Item = &Member>> {
        self.established().map(|leader| leader.learners().members())
    }

    /// The nodes of our cluster that we have a link to. One may come twice.
    pub fn neighbours(&self) -> impl Iterator<Item = &Member> {
        self.local.neighbours().map(|(_, link)| &link.member)
    }

    /// Where the driver should keep links to: the voters, and any leader that we could follow.
    pub fn addresses(&self) -> impl Iterator<Item = &HostPort> {
        let voters = self.history().membership().into_iter().flat_map(|voters| voters.members());
        let others = voters.filter(|voter| voter.identity.node != self.me().identity.node);
        let heard_of = self.local.neighbours().filter_map(|(_, link)| match &link.notice.stance {
            Stance::Following(leader) if self.role() == Role::Looking => leader.as_ref(),
            _ => None,
        });
        others.filter_map(|voter| voter.address.as_ref()).chain(heard_of)
    }

    /// The other founders that are not yet here, empty, and told of the same founders.
    pub fn missing_founders(&self) -> Vec<NodeId> {
        self.founders().iter().copied().filter(|&node| self.founder(node).is_none()).collect()
    }

    /// This node's own view. A follower gets the leader's with [`crate::zab::Request::Describe`].
    pub fn status(&self) -> Status {
        let leader = self.leader().map(|leader| leader.identity.node);
        Status {
            leader,
            ..describe(&self.local, self.role(), self.established().map(Leader::learners))
        }
    }

    fn established(&self) -> Option<&Leader<S>> {
        let Part::Leading(leader) = &self.part else { return None };
        leader.is_established().then_some(leader)
    }
}

/// `learners` are there if we are the established leader.
pub(super) fn describe<S: State>(
    local: &Local<S>,
    role: Role,
    learners: Option<&Learners>,
) -> Status {
    let (history, me) = (&local.history, &local.me);
    let voters = || history.membership().into_iter().flat_map(|membership| membership.members());
    let status = |member: &Member| {
        let identity = member.identity;
        let is_voter = voters().any(|voter| voter.identity == identity);
        let link = local.neighbours().find(|(_, link)| link.member.identity == identity);
        let (role, logged) = match link.map(|(_, link)| &link.notice.stance) {
            _ if identity == me.identity => (Some(role), Some(history.last())),
            Some(Stance::Following(_)) => {
                (Some(following(is_voter)), learners.and_then(|all| all.acked_by(identity)))
            }
            Some(Stance::Leading(_)) => (Some(Role::Leading), None),
            stance => (stance.map(|_| Role::Looking), None),
        };
        let logged = logged.and_then(|zxid| history.length_at(zxid));
        NodeStatus { member: member.clone(), is_voter, role, logged }
    };
    let linked = local.neighbours().map(|(_, link)| &link.member);
    let mut nodes: Vec<_> = [me].into_iter().chain(linked).chain(voters()).map(status).collect();
    nodes.sort_by_key(|node| (!node.is_voter, node.member.identity));
    nodes.dedup_by_key(|node| node.member.identity);
    Status {
        cluster_id: local.cluster_id(),
        leader: learners.map(|_| me.identity.node),
        epoch: history.mark().current,
        committed: history.length_at(local.committed).unwrap_or(0),
        nodes,
    }
}

fn following(is_voter: bool) -> Role {
    if is_voter { Role::Following } else { Role::Observing }
}
