//! Decisions about brokers: registering them, fencing them, and what that means for leaders.

use super::decide::Decision;
use super::{Broker, BrokerEpoch, Image, Outcome, PartitionState, Record, Refusal};
use crate::zab::NodeId;

impl Image {
    /// The node may have lost what it had not synced, so its last life is fenced first. New leader
    /// epochs then keep it from giving the same (epoch, offset) twice.
    pub(super) fn register(&self, broker: Broker) -> Decision {
        let known = self.brokers.get(&broker.id);
        if known.is_some_and(|known| known.incarnation == broker.incarnation) {
            return Ok((Vec::new(), Outcome::Done));
        }
        let outcome = match (known, self.loads.get(&broker.id)) {
            (Some(known), Some(load)) if known.directory != broker.directory => {
                Outcome::Emptied(load.replicas)
            }
            _ => Outcome::Done,
        };
        let epoch = BrokerEpoch(known.map_or(0, |known| known.epoch.0 + 1));
        Ok((self.with_new_leaders(Broker { epoch, is_fenced: true, ..broker }), outcome))
    }

    pub(super) fn set_fenced(&self, node: NodeId, epoch: BrokerEpoch, is_fenced: bool) -> Decision {
        let broker = self.brokers.get(&node).filter(|broker| broker.epoch == epoch);
        let records = match broker.ok_or(Refusal::StaleBrokerEpoch)? {
            broker if broker.is_fenced == is_fenced => Vec::new(),
            broker => self.with_new_leaders(Broker { is_fenced, ..broker.clone() }),
        };
        Ok((records, Outcome::Done))
    }

    /// Records `broker`, and replaces the leaders that it can no longer be, or now can.
    fn with_new_leaders(&self, broker: Broker) -> Vec<Record> {
        let is_live = |node: &NodeId| {
            if *node == broker.id { !broker.is_fenced } else { self.is_live(*node) }
        };
        let mut records = vec![Record::BrokerChanged(broker.clone())];
        for topic in self.topics.values() {
            for (index, state) in (0..).zip(&topic.partitions) {
                let leader = state.leader.iter().chain(&state.in_sync).copied().find(is_live);
                if leader != state.leader {
                    let (leader_epoch, partition_epoch) =
                        (state.leader_epoch.next(), state.partition_epoch + 1);
                    let state =
                        PartitionState { leader, leader_epoch, partition_epoch, ..state.clone() };
                    records.push(Record::PartitionChanged { topic: topic.id, index, state });
                }
            }
        }
        records
    }
}
