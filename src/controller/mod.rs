//! The one writer of the cluster's metadata: command, records, replay.
//!
//! It decides each command against a working copy, commits the records through the quorum, and
//! only then publishes the new [`Image`]. Commands that arrive together share one commit.

mod decide;
mod image;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use decide::{
    Command, MAX_PARTITIONS_AT_ONCE, NewTopic, Outcome, Placement, Refusal, TopicRef,
};
pub use image::{Broker, BrokerEpoch, Image, PartitionState, Record, Topic};

use crate::runtime::mailbox::{Address, Mailbox, mailbox};
use crate::runtime::{FileError, oneshot};
use crate::storage::{DataDir, StorageError, TopicId};
use crate::zab::{NodeId, Quorum, Voter, Zxid};

/// A committed image, and the topics in which it differs from the one before.
pub struct Publication {
    pub image: Arc<Image>,
    pub changed_topics: BTreeSet<TopicId>,
}

/// The outcome of each command, and the first image that shows them.
pub struct Decisions {
    pub outcomes: Vec<Result<Outcome, Refusal>>,
    pub version: Zxid,
}

struct Petition {
    commands: Vec<Command>,
    reply: oneshot::Sender<Decisions>,
}

/// Reaches the controller from any core. Each connection has at most one petition under way.
#[derive(Clone)]
pub struct Handle(Address<Petition>);

impl Handle {
    pub async fn submit(&self, commands: Vec<Command>) -> Decisions {
        let count = commands.len();
        let (reply, decisions) = oneshot::channel();
        self.0.send(Petition { commands, reply });
        decisions.await.unwrap_or_else(|_| Decisions {
            outcomes: vec![Err(Refusal::Unavailable); count],
            version: Zxid::default(),
        })
    }
}

pub struct Controller {
    quorum: Quorum<Record>,
    committed: Arc<Image>,
    petitions: Mailbox<Petition>,
}

impl Controller {
    /// Opens the metadata, forming a cluster of one if there is none and `may_form` allows it.
    pub async fn open(
        data_dir: &DataDir,
        node: NodeId,
        may_form: bool,
    ) -> Result<(Self, Handle), StorageError> {
        let directory = data_dir.path().join("quorum");
        let me = Voter { node, directory: data_dir.id(), address: None };
        if !Quorum::<Record>::exists(&directory).await? {
            if !may_form {
                return Err(StorageError::Unusable(format!(
                    "{} has partitions but no metadata; restore {}, or choose another data directory",
                    data_dir.path().display(),
                    directory.display()
                )));
            }
            Quorum::<Record>::form(&directory, me.clone()).await?;
        }
        let (quorum, history) = Quorum::lead(&directory, &me).await?;
        let mut image = Image::empty(quorum.membership().cluster_id, node);
        history.into_iter().for_each(|record| image.replay(record));
        let (address, petitions) = mailbox();
        Ok((Self { quorum, committed: image.into(), petitions }, Handle(address)))
    }

    /// Serves petitions until the quorum's log fails.
    pub async fn run(mut self, publish: impl Fn(Publication)) -> FileError {
        loop {
            let first = self.petitions.receive().await;
            let petitions = std::iter::once(first)
                .chain(std::iter::from_fn(|| self.petitions.try_receive()))
                .collect();
            match self.serve(petitions, &publish).await {
                Err(error) if error.is_shortage() => {
                    tracing::error!("the metadata cannot be saved: {error}")
                }
                Err(error) => return error,
                Ok(()) => {}
            }
        }
    }

    /// On an error the replies are dropped, which tells the petitioners to try again.
    async fn serve(
        &mut self,
        petitions: Vec<Petition>,
        publish: &impl Fn(Publication),
    ) -> Result<(), FileError> {
        let (mut working, mut records) = (Image::clone(&self.committed), Vec::new());
        let mut execute = |command| {
            let (decided, outcome) = working.decide(command)?;
            decided.iter().for_each(|record| working.replay(record.clone()));
            records.extend(decided);
            Ok(outcome)
        };
        let decide = |Petition { commands, reply }| {
            (reply, commands.into_iter().map(&mut execute).collect())
        };
        let replies: Vec<_> = petitions.into_iter().map(decide).collect();

        if !records.is_empty() {
            let changed_topics = records.iter().filter_map(Record::topic).collect();
            working.version = self.quorum.commit(records).await?;
            self.committed = working.into();
            publish(Publication { image: self.committed.clone(), changed_topics });
        }
        for (reply, outcomes) in replies {
            drop(reply.send(Decisions { outcomes, version: self.committed.version }));
        }
        if self.quorum.wants_snapshot() {
            self.quorum.snapshot(self.committed.to_records()).await?;
        }
        Ok(())
    }
}
