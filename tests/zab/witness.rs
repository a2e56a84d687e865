//! ZAB's invariants, checked against all that any peer has ever shown. The model, the stories and
//! the simulation of whole nodes share it.

use std::collections::BTreeMap;

use ringwater::zab::{Change, Epoch, Identity, Peer, Proposal, State, Zxid};

/// The invariant that is broken, by its name in ZooKeeper's `Zab.tla`.
pub type Broken = &'static str;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Witness<S: State> {
    leaders: BTreeMap<Epoch, Identity>,
    proposed: BTreeMap<Zxid, Change<S::Payload>>,
    /// The one order of delivery.
    delivered: Vec<Delivery<S>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Delivery<S> {
    zxid: Zxid,
    /// Whose leader committed it, which may be a later one than proposed it.
    epoch: Epoch,
    state: S,
}

impl<S: State + PartialEq> Witness<S> {
    /// Call it after every flush of every peer.
    pub fn observe(&mut self, peer: &Peer<S>) -> Result<(), Broken> {
        self.observe_log(peer)?;
        if peer.leader() == Some(peer.me()) {
            self.observe_leader(peer)?;
        }
        let Some(length) = peer.history().length_at(peer.committed()) else { return Ok(()) };
        if self.delivered.len() < length as usize {
            let known = self.delivered.last().map_or(Zxid::default(), |delivery| delivery.zxid);
            for proposal in peer.history().between(known, peer.committed()) {
                self.deliver(proposal, peer.history().mark().current)?;
            }
        }
        // A state shows every delivery and their order, so this covers whole prefixes.
        let agrees =
            |ours: &Delivery<S>| ours.zxid == peer.committed() && ours.state == *peer.state();
        let agrees = length == 0 || self.delivered.get(length as usize - 1).is_some_and(agrees);
        require(agrees, "PrefixConsistency, Agreement and TotalOrder")
    }

    /// How many proposals have been committed.
    pub fn length(&self) -> usize {
        self.delivered.len()
    }

    /// What they have built.
    pub fn state(&self) -> S {
        self.delivered.last().map(|delivery| delivery.state.clone()).unwrap_or_default()
    }

    /// How many leaders have been established.
    pub fn leader_count(&self) -> usize {
        self.leaders.len()
    }

    fn observe_leader(&mut self, leader: &Peer<S>) -> Result<(), Broken> {
        let (history, me) = (leader.history(), leader.me().identity);
        let epoch = history.mark().current;
        require(*self.leaders.entry(epoch).or_insert(me) == me, "Leadership")?;

        if let Some(last) = self.delivered.iter().rposition(|delivery| delivery.epoch <= epoch) {
            let zxid = self.delivered[last].zxid;
            let has_it = history.holds(zxid) && history.length_at(zxid) == Some(last as u64 + 1);
            require(has_it, "every commit is in every later leader's log")?;
        }
        let inherited = history.floor(Zxid::new(epoch, 0));
        require(inherited.is_none_or(|zxid| zxid <= leader.committed()), "PrimaryIntegrity")
    }

    /// Whoever is first seen with a proposal has made it, though it may have resigned since.
    fn observe_log(&mut self, peer: &Peer<S>) -> Result<(), Broken> {
        let (history, me) = (peer.history(), peer.me().identity);
        for Proposal { zxid, change } in history.between(Zxid::default(), history.last()) {
            if !self.proposed.contains_key(zxid) {
                require(*self.leaders.entry(zxid.epoch()).or_insert(me) == me, "Leadership")?;
            }
            let first = self.proposed.entry(*zxid).or_insert_with(|| change.clone());
            require(first == change, "a zxid is given once")?;
        }
        Ok(())
    }

    fn deliver(&mut self, proposal: &Proposal<S::Payload>, epoch: Epoch) -> Result<(), Broken> {
        let Proposal { zxid, change } = proposal;
        require(self.proposed.get(zxid) == Some(change), "Integrity")?;
        let before = self.delivered.last().map_or(Zxid::default(), |delivery| delivery.zxid);
        require(before.epoch() <= zxid.epoch(), "GlobalPrimaryOrder")?;
        let expected = if before.epoch() == zxid.epoch() { before.counter() + 1 } else { 1 };
        require(zxid.counter() == expected, "LocalPrimaryOrder")?;

        let mut state = self.state();
        if let Change::Payload(payload) = change {
            state.replay(payload);
        }
        self.delivered.push(Delivery { zxid: *zxid, epoch, state });
        Ok(())
    }
}

fn require(holds: bool, invariant: Broken) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(invariant) }
}
