//! A shard's figures, for the metrics.

use std::collections::BTreeMap;

use super::Shard;
use crate::metrics::{ClusterReport, ReplicationReport, ShardReport, Traffic, TransactionReport};
use crate::runtime;

impl Shard {
    pub fn report(&self) -> ShardReport {
        let topics = self.topics.borrow();
        let used = topics.routes().filter(|route| route.traffic() != Traffic::default());
        let syncs = self.store.sync_latencies();
        let syncs = [("journal", &syncs.journal), ("segments", &syncs.segments)];
        let mut transactions = TransactionReport::default();
        self.transactions
            .all()
            .iter()
            .for_each(|coordinator| coordinator.add_to(&mut transactions));
        ShardReport {
            cluster: (self.id.index() == 0).then(|| self.cluster_report()),
            replication: self.replication_report(),
            transactions,
            load: runtime::load(),
            connections: self.connections.count(),
            partitions: topics.partitions().count(),
            offline_partitions: topics.partitions().filter(|it| it.is_broken()).count(),
            queued_request_bytes: self.budget.spent_bytes(),
            traffic: used.map(|route| (route.name.to_string(), route.traffic())).collect(),
            request_latency: self.latencies.distributions(),
            sync_latency: syncs
                .map(|(target, latencies)| (target.to_owned(), latencies.borrow().distribution()))
                .into(),
        }
    }

    fn cluster_report(&self) -> ClusterReport {
        let metadata = self.metadata();
        let (image, live_brokers) = (&metadata.image, metadata.image.live_brokers().count());
        ClusterReport {
            has_leader: metadata.controller.is_some(),
            is_leader: metadata.controller == Some(self.node()),
            epoch: metadata.epoch.0,
            live_brokers,
            fenced_brokers: image.brokers.len() - live_brokers,
            offline_partitions: image.partitions().filter(|(_, it)| it.leader.is_none()).count(),
            moving_partitions: image.partitions().filter(|(_, it)| it.moving.is_some()).count(),
        }
    }

    fn replication_report(&self) -> ReplicationReport {
        let mut report = ReplicationReport {
            isr_changes: self.replicator.isr_changes.get(),
            commit_latency: self.replicator.commit_latency.borrow().distribution(),
            ..ReplicationReport::default()
        };
        let (mut lags, mut unstable) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
        for partition in self.topics.borrow().partitions() {
            let (Ok(leader), state) = (partition.leader(), partition.state()) else { continue };
            let wanted = state.moving.as_ref().map_or(&state.replicas, |it| &it.origin).len();
            report.leaders += 1;
            report.under_replicated += usize::from(state.in_sync.len() < wanted);
            report.under_min_isr += usize::from(!state.has_enough_in_sync());
            let log = leader.log();
            *unstable.entry(log.id().topic.clone()).or_default() +=
                leader.high_watermark().0.saturating_sub(log.stable_offset().0);
            for (follower, lag) in leader.lags() {
                *lags.entry((log.id().topic.clone(), follower.0)).or_default() += lag;
            }
        }
        report.unstable =
            unstable.into_iter().map(|(topic, lag)| (topic.to_string(), lag)).collect();
        report.lags =
            lags.into_iter().map(|((topic, node), lag)| ((topic.to_string(), node), lag)).collect();
        report
    }
}
