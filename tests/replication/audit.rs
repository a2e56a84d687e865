//! What has been promised to producers and shown to consumers, and whether that still holds.
//!
//! A record is promised once it is confirmed with `acks=all`, or is below any replica's high
//! watermark. On a `disk` topic, the promise for `acks=all` holds through every power cut. Any other
//! is void after one power cut on a `disk` topic, or two losses at a time on a `page-cache` topic.

use std::hash::{Hash, Hasher};

use ringwater::record::{LeaderEpoch, Offset};

use crate::log::{Acks, Record};
use crate::metadata::{Metadata, Topic};
use crate::node::{Name, Node, Replica, Waiter, id};
use crate::shared::Shared;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Breach {
    /// Two values have had the same epoch and offset.
    AssignedTwice,
    /// Two records at one offset have been confirmed, or been below a high watermark.
    PromisedTwice,
    /// A replica that an election would count on lacks a promised record, or has not stored it.
    TrustedReplicaLacks,
    LaterLeaderLacks,
    /// An `acks=1` write is confirmed, and is not in the leader's page cache.
    ConfirmedUnwritten,
    /// A cut took nothing off. As long as each does, every handshake ends.
    HandshakeMakesNoProgress,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sight {
    Confirmed,
    Cut,
    Quit,
    SetAside,
    Shrink,
    Rejoin,
    Handover,
    FromInSync,
    FromEligible,
    FromRestarted,
}

/// Worlds that differ only in this are one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sights(pub u16);

impl Sights {
    pub fn note(&mut self, sight: Sight) {
        self.0 |= 1 << sight as u16;
    }

    pub fn has(self, sight: Sight) -> bool {
        self.0 & 1 << sight as u16 != 0
    }

    pub fn note_commit(&mut self, before: Metadata, after: Metadata, is_proposal: bool) {
        let (before, after) = (&before.partition, &after.partition);
        match after.leader.filter(|&leader| before.leader != Some(leader)) {
            Some(leader) if is_proposal && before.heir == Some(leader) => {
                self.note(Sight::Handover);
            }
            Some(leader) if before.in_sync.contains(&leader) => self.note(Sight::FromInSync),
            Some(leader) if before.eligible.contains(&leader) => self.note(Sight::FromEligible),
            Some(leader) if before.restarted.contains(&leader) => self.note(Sight::FromRestarted),
            None if is_proposal && after.in_sync.len() > before.in_sync.len() => {
                self.note(Sight::Rejoin);
            }
            None if is_proposal && after.in_sync.len() < before.in_sync.len() => {
                self.note(Sight::Shrink);
            }
            _ => {}
        }
    }
}

impl Hash for Sights {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Audit {
    pub breach: Option<Breach>,
    assigned: Vec<(Offset, Record)>,
    promises: Vec<Promise>,
    /// The nodes that have lost data, and are not yet back in a large enough ISR.
    unrepaired: [bool; 3],
    /// Only what was to be synced is still promised.
    are_page_caches_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
struct Promise {
    offset: Offset,
    record: Record,
    is_durable: bool,
    made_in: LeaderEpoch,
}

impl Audit {
    pub fn fail(&mut self, breach: Breach) {
        self.breach.get_or_insert(breach);
    }

    pub fn next_value(&self) -> u16 {
        self.assigned.len() as u16
    }

    pub fn is_all_repaired(&self) -> bool {
        self.unrepaired == [false; 3]
    }

    pub fn note_assigned(&mut self, offset: Offset, record: Record) {
        if self.assigned.iter().any(|(at, other)| (*at, other.epoch) == (offset, record.epoch)) {
            self.fail(Breach::AssignedTwice);
        }
        self.assigned.push((offset, record));
    }

    pub fn note_confirmed(
        &mut self,
        Waiter { offset, record, acks }: Waiter,
        by: &Replica,
        topic: Topic,
    ) {
        if acks == Acks::All {
            self.promise(offset, record, topic == Topic::Disk, by);
        } else if by.log.get(offset) != Some(record) || by.log.written <= offset {
            self.fail(Breach::ConfirmedUnwritten);
        }
    }

    pub fn note_lost_disk(&mut self, name: Name) {
        self.unrepaired[name] = true;
    }

    pub fn note_power_cut(&mut self, name: Name, topic: Topic) {
        self.unrepaired[name] |= topic == Topic::PageCache;
        if topic == Topic::Disk || self.unrepaired.iter().filter(|&&it| it).count() > 1 {
            self.are_page_caches_lost = true;
            self.promises.retain(|promise| promise.is_durable);
        }
    }

    pub fn check(&mut self, nodes: &[Shared<Node>; 3], metadata: Metadata, topic: Topic) {
        let state = &metadata.partition;
        for Node { replica, .. } in nodes.iter().map(|node| &**node) {
            for (offset, &record) in (0..replica.high_watermark.0).zip(&replica.log.records) {
                let is_durable = topic == Topic::Disk && record.acks == Acks::All;
                self.promise(Offset(offset), record, is_durable, replica);
            }
        }
        for node in nodes {
            let (replica, me) = (&node.replica, id(node.replica.name));
            let is_in_sync = state.in_sync.contains(&me);
            if node.is_up() && !replica.is_damaged && is_in_sync && state.has_enough_in_sync() {
                self.unrepaired[replica.name] = false;
            }
            // The controller hears of a loss only when the node starts again.
            let has_its_disk = metadata.brokers[replica.name].disk == replica.disk;
            let is_complete = node.is_up() && (is_in_sync || state.eligible.contains(&me));
            let breach = |promise: &Promise| {
                let has_it = replica.log.get(promise.offset) == Some(promise.record);
                if !has_it && node.leader().is_some_and(|it| it.epoch >= promise.made_in) {
                    return Some(Breach::LaterLeaderLacks);
                }
                let (must_have, stored) = match promise.is_durable {
                    true => (has_its_disk && state.trusts(me), replica.log.durable),
                    false => (is_complete, replica.log.written),
                };
                (must_have && !(has_it && promise.offset < stored))
                    .then_some(Breach::TrustedReplicaLacks)
            };
            self.breach = self.breach.or(self.promises.iter().find_map(breach));
        }
    }

    fn promise(&mut self, offset: Offset, record: Record, is_durable: bool, by: &Replica) {
        if !is_durable && self.are_page_caches_lost {
            return;
        }
        let earlier = || self.promises.iter().filter(|promise| promise.offset == offset);
        if earlier().any(|promise| promise.record != record) {
            self.fail(Breach::PromisedTwice);
        } else if !earlier().any(|promise| promise.is_durable >= is_durable) {
            let made_in = by.view.partition.leader_epoch;
            self.promises.push(Promise { offset, record, is_durable, made_in });
        }
    }
}
