//! Decisions about brokers: registering them, fencing them, and what that means for partitions.

use super::decide::Decision;
use super::election::Revision;
use super::{Broker, Image, Outcome, Record, Refusal};
use crate::config::Overrides;
use crate::replication::BrokerEpoch;
use crate::zab::NodeId;

impl Image {
    /// The node's last life is fenced first, however quickly it has come back. New leader epochs
    /// then keep it from giving the same (epoch, offset) twice.
    pub(super) fn register(&self, broker: Broker, clean_stop: Option<BrokerEpoch>) -> Decision {
        let (node, known) = (broker.id, self.brokers.get(&broker.id));
        if known.is_some_and(|known| known.incarnation == broker.incarnation) {
            return Ok((Vec::new(), Outcome::Done));
        }
        let is_wiped = known.is_some_and(|known| known.directory != broker.directory);
        let was_clean = known.is_some_and(|known| Some(known.epoch) == clean_stop);
        let epoch = known.map_or(self.first_broker_epoch, |known| BrokerEpoch(known.epoch.0 + 1));
        let broker = Broker { epoch, is_fenced: true, is_leaving: false, ..broker };
        let records = self.with_broker(broker, |partition| {
            partition.testimonies.retain(|(teller, _)| *teller != node);
            match (is_wiped, was_clean) {
                (true, _) => partition.disqualify(node),
                (false, false) => partition.note_unclean_stop(node),
                (false, true) => {}
            }
        });
        let lost = self.partitions().filter(|(_, state)| is_wiped && state.replicas[..] == [node]);
        Ok((
            records,
            Some(lost.count()).filter(|&count| count > 0).map_or(Outcome::Done, Outcome::Emptied),
        ))
    }

    /// Only one that is of no use any more can be forgotten. A live broker would register again, a
    /// voter counts as a broker anyway, and elections need to know which disk a replica was on.
    pub(super) fn unregister(&self, node: NodeId, voters: &[NodeId]) -> Decision {
        let broker = self.brokers.get(&node).ok_or(Refusal::UnknownBroker(node))?;
        match self.loads.get(&node) {
            _ if !broker.is_fenced => return Err(Refusal::StillRunning(node)),
            _ if voters.contains(&node) => return Err(Refusal::StillVoting(node)),
            Some(load) => return Err(Refusal::StillHolding(node, load.replicas)),
            None => {}
        }
        let records = vec![
            Record::BrokerEpochsTaken(self.first_broker_epoch.max(BrokerEpoch(broker.epoch.0 + 1))),
            Record::NodeConfigured(Some(node), Overrides::new()),
            Record::BrokerUnregistered(node),
        ];
        Ok((records, Outcome::Done))
    }

    pub(super) fn change_broker(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        change: impl FnOnce(&mut Broker),
    ) -> Decision {
        let known = self.brokers.get(&node).filter(|broker| broker.epoch == epoch);
        let mut broker = known.ok_or(Refusal::StaleBrokerEpoch)?.clone();
        change(&mut broker);
        let is_news = known != Some(&broker);
        Ok((if is_news { self.with_broker(broker, |_| ()) } else { Vec::new() }, Outcome::Done))
    }

    /// Records `broker`, and revises each partition that has a replica on it.
    fn with_broker(&self, broker: Broker, edit: impl Fn(&mut Revision<'_>)) -> Vec<Record> {
        let (node, changed, mut after) = (broker.id, Record::BrokerChanged(broker), self.clone());
        after.apply(&changed);
        let concerned = after.partitions().filter(|(_, state)| state.replicas.contains(&node));
        let revised = concerned.filter_map(|(partition, _)| after.revise(partition, &edit));
        [changed].into_iter().chain(revised).collect()
    }
}
