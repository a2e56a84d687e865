//! The one writer of the cluster's metadata: command, records, replay.
//!
//! The [`Image`] is the state of a ZAB quorum, so the controller is whichever node leads that. It
//! decides each command against a working copy. Every node replays what is committed, and only then
//! publishes it as new [`Metadata`].

mod brokers;
mod decide;
mod election;
mod features;
mod fencing;
mod image;
mod internal;
mod partitions;
mod placement;
mod preference;
mod report;
mod settings;
mod topics;

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, join4, select};

pub use self::decide::{Command, Outcome, Refusal};
pub use self::features::{FEATURES, FeatureUpdate};
use self::fencing::Absences;
pub use self::image::{Broker, Image, Record, Topic};
use self::internal::Growth;
pub use self::internal::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, is_internal};
pub use self::partitions::Election;
pub use self::placement::{DEFAULT_REPLICAS, Placement};
use self::preference::Preferences;
use self::report::Reporter;
pub use self::settings::{Edit, Reconfiguration, Resource};
pub use self::topics::{MAX_PARTITIONS_AT_ONCE, MorePartitions, NewTopic, TopicRef};
use crate::config::NodeConfig;
use crate::storage::Id;
use crate::zab::{self, Answered, Epoch, NodeId, Peer, Quorum, QuorumError, Unknown, Zxid};

/// What is committed, as far as this node knows.
#[derive(Clone, Debug)]
pub struct Metadata {
    /// The last commit that `image` shows.
    pub version: Zxid,
    pub cluster_id: Id,
    /// `None` while this node has no leader.
    pub controller: Option<NodeId>,
    /// Of the last leader that this node has synchronised with.
    pub epoch: Epoch,
    pub voters: Vec<NodeId>,
    pub image: Image,
}

/// Reaches the controller from any core of any node.
#[derive(Clone)]
pub struct Handle(zab::Handle<Image>);

impl Handle {
    /// The outcome of each command, and a version of this node's metadata that shows them. It waits
    /// for as long as there is no controller, so give it a deadline.
    pub async fn submit(
        &self,
        commands: Vec<Command>,
    ) -> Result<Answered<Vec<Result<Outcome, Refusal>>>, Unknown> {
        if !commands.iter().all(Command::is_repeatable) {
            return self.0.submit(commands).await;
        }
        Ok(self.0.submit_until_known(commands).await)
    }

    pub fn quorum(&self) -> &zab::Handle<Image> {
        &self.0
    }
}

/// This node's part in the metadata quorum.
pub struct Controller {
    quorum: Quorum<Image>,
    handle: Handle,
    absences: Absences,
    preferences: Preferences,
    growth: Growth,
}

impl Controller {
    pub async fn open(options: zab::Options, config: &NodeConfig) -> Result<Self, QuorumError> {
        let (quorum, handle) = Quorum::open(options).await?;
        Ok(Self {
            quorum,
            handle: Handle(handle),
            absences: Absences::new(config.session_timeout),
            preferences: Preferences::new(
                config.restores_leaders.then_some(config.restore_leaders_after),
            ),
            growth: Growth::new(config),
        })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until the quorum fails. `watch` sees the peer after every batch of its work.
    pub async fn run(
        self,
        publish: impl Fn(Arc<Metadata>),
        mut watch: impl FnMut(&Peer<Image>),
    ) -> QuorumError {
        let Self { quorum, handle, absences, preferences, growth } = self;
        let (reporter, mut published) = (Reporter::default(), None);
        let running = quorum.run(|peer| {
            watch(peer);
            reporter.note(peer);
            absences.note(peer);
            let (version, epoch) = (peer.committed(), peer.history().mark().current);
            let controller = peer.leader().map(|leader| leader.identity.node);
            let news = Some((version, epoch, controller));
            if let Some(cluster_id) = peer.cluster_id()
                && std::mem::replace(&mut published, news) != news
            {
                let voters = peer.history().membership().into_iter().flat_map(|it| &it.voters);
                let (voters, image) =
                    (voters.map(|it| it.identity.node).collect(), peer.state().clone());
                preferences.note(peer.learners().map(|_| &image));
                growth.note(peer.learners().map(|_| &image));
                publish(Metadata { version, cluster_id, controller, epoch, voters, image }.into());
            }
        });
        let chores = join4(
            absences.keep_fencing(&handle),
            preferences.keep_restoring(&handle),
            growth.keep_growing(&handle),
            reporter.keep_reminding(),
        );
        match select(pin!(running), pin!(chores)).await {
            Either::Left((error, _)) => error,
            Either::Right(_) => unreachable!("chores never end"),
        }
    }
}

#[cfg(test)]
mod tests;
