//! Keeps a shard's replicas in step with the metadata, and takes their petitions to the controller.

use std::rc::Rc;

use futures_util::future::join_all;

use super::Shard;
use super::placement::{Deletion, Placed, Update};
use super::topics::Route;
use crate::controller::{Broker, Command, Metadata};
use crate::group::TopicNews;
use crate::replication::{Partition, PartitionState, Peer, Surroundings};
use crate::runtime::spawn;

impl Shard {
    /// Opens the replicas that this node had before it started. One that cannot be opened stays
    /// offline, and the rest are served.
    pub(super) async fn recover(self: &Rc<Self>, topics: Update) {
        let recover_topic = async |placed: &Placed| {
            let route = &self.topics.borrow_mut().put(placed);
            let ours = placed
                .changed
                .iter()
                .filter(|&&index| placed.owners[index as usize] == Some(self.id));
            let recover = async |&index: &u32| {
                let log = self
                    .store
                    .recover_or_break_log(route.partition_id(index), placed.config.clone())
                    .await;
                route.local.borrow_mut()[index as usize] =
                    Some(Partition::new(log, &self.replicator));
            };
            join_all(ours.map(&recover)).await;
        };
        join_all(topics.placed.iter().map(&recover_topic)).await;
        self.apply(topics);
    }

    pub(super) fn apply(self: &Rc<Self>, Update { metadata, config, deleted, placed }: Update) {
        self.set_running_config(config);
        let news = if deleted.is_empty() { self.news_of(&placed) } else { TopicNews::Deletions };
        for (id, deletion) in deleted {
            let route = self.topics.borrow_mut().remove(id);
            route
                .local
                .take()
                .into_iter()
                .flatten()
                .for_each(|it| delete(it, Some(deletion.clone())));
        }
        let was_ourselves = self.is_ourselves(&self.metadata());
        let have_brokers_changed = self.replicator.update(self.surroundings(&metadata));
        self.set_metadata(metadata.clone());

        let is_ourselves = self.is_ourselves(&metadata);
        for placed in placed.iter() {
            let route = self.topics.borrow_mut().put(placed);
            for &index in &placed.changed {
                if let Some(partition) = self.place(&route, placed, index).filter(|_| is_ourselves)
                {
                    partition.update(&placed.topic.partitions[index as usize]);
                }
            }
        }
        if was_ourselves != is_ourselves {
            self.disown_or_reclaim(&metadata);
        } else if have_brokers_changed {
            self.topics.borrow().partitions().for_each(|partition| partition.take_role());
        }
        self.groups.update(self.running_config(), metadata, news);
        self.transactions.retain(|coordinator| coordinator.carry_on());
    }

    pub(super) async fn keep_petitioning(&self) {
        loop {
            let petitions = self.replicator.next_petitions().await.into_iter();
            let commands = petitions
                .map(|(key, it)| Command::Petition(self.node(), self.incarnation, key, it));
            self.controller.quorum().submit_until_known(commands.collect()).await;
        }
    }

    fn news_of(&self, placed: &[Placed]) -> TopicNews {
        let count_of = |it: &Placed| {
            self.topics.borrow().named(&it.topic.name).map(|route| route.partition_count())
        };
        let has_grown = placed.iter().any(|it| count_of(it) != Ok(it.topic.partitions.len()));
        if has_grown { TopicNews::MorePartitions } else { TopicNews::None }
    }

    /// Makes or deletes the replica if it has come or gone, and returns it if it is ours.
    fn place(&self, route: &Route, placed: &Placed, index: u32) -> Option<Rc<Partition>> {
        let slot = &mut route.local.borrow_mut()[index as usize];
        if placed.owners[index as usize] != Some(self.id) {
            delete(slot.take()?, placed.deletion.clone());
            return None;
        }
        let partition = slot.get_or_insert_with(|| {
            let log = self.store.create_log(route.partition_id(index), placed.config.clone());
            if let Some(name_is_free) = &placed.name_is_free {
                log.hold_writes_until(name_is_free.clone());
            }
            Partition::new(log, &self.replicator)
        });
        partition.log().set_config(placed.config.clone());
        Some(partition.clone())
    }

    /// While another process is registered under our id, the roles in the metadata are not ours.
    fn is_ourselves(&self, metadata: &Metadata) -> bool {
        metadata
            .image
            .brokers
            .get(&self.node())
            .is_some_and(|it| it.incarnation == self.incarnation)
    }

    fn disown_or_reclaim(&self, metadata: &Metadata) {
        let none = PartitionState::default();
        for partition in self.topics.borrow().partitions() {
            let state = metadata.image.partition(partition.log().id().key());
            partition.update(state.filter(|_| self.is_ourselves(metadata)).unwrap_or(&none));
        }
    }

    fn surroundings(&self, metadata: &Metadata) -> Surroundings {
        let peer = |broker: &Broker| {
            let Broker { id: node, epoch, incarnation, directory, is_leaving, .. } = *broker;
            let rack = broker.rack.clone().filter(|_| self.config.selects_by_rack);
            let peer = Peer {
                node,
                epoch,
                incarnation,
                directory,
                address: broker.peer_address.clone()?,
                rack,
            };
            Some((node, (peer, is_leaving)))
        };
        let others = metadata.image.live_brokers().filter(|broker| broker.id != self.node());
        Surroundings {
            cluster_id: metadata.cluster_id,
            version: metadata.version,
            peers: others.filter_map(peer).collect(),
        }
    }
}

fn delete(partition: Rc<Partition>, deletion: Option<Deletion>) {
    partition.retire();
    spawn(async move {
        partition.delete().await;
        drop(deletion);
    })
    .detach();
}
