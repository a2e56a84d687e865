//! This broker's standing with the controller. It registers, is fenced while it recovers, and from
//! then on asks to be unfenced whenever it finds that it is.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::config::NodeConfig;
use crate::controller::{Broker, BrokerEpoch, Command, Handle, Metadata, Outcome};
use crate::runtime::Notify;
use crate::runtime::mailbox::Mailbox;
use crate::storage::{DataDir, Id};
use crate::zab::{Network, NodeId, Zxid};

/// This broker, as it asks to be known.
pub fn describe(
    config: &NodeConfig,
    data_dir: &DataDir,
    listening_on: SocketAddr,
    network: Option<&Network>,
) -> Broker {
    let mut address = config.advertised_listener.clone().unwrap_or(listening_on.into());
    if let Some(network) = network.filter(|_| address.is_wildcard()) {
        address.host.clone_from(&network.address.host);
    }
    Broker {
        id: NodeId(config.node_id),
        epoch: BrokerEpoch::default(),
        incarnation: Id::random(),
        directory: data_dir.id(),
        address,
        rack: config.rack.clone(),
        is_fenced: true,
    }
}

pub struct Registration {
    broker: Broker,
    controller: Handle,
    /// What the shards were last given.
    metadata: RefCell<Arc<Metadata>>,
    changed: Notify,
}

impl Registration {
    /// Its metadata shows a commit that we asked for, so it is not that of a deposed leader.
    pub async fn register(
        broker: Broker,
        controller: Handle,
        publications: &mut Mailbox<Arc<Metadata>>,
    ) -> Self {
        let version = insist(&controller, Command::RegisterBroker(broker.clone())).await;
        loop {
            let metadata = publications.receive().await;
            if metadata.version >= version {
                return Self {
                    broker,
                    controller,
                    metadata: metadata.into(),
                    changed: Notify::default(),
                };
            }
        }
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub fn update(&self, metadata: Arc<Metadata>) {
        self.metadata.replace(metadata);
        self.changed.notify();
    }

    pub async fn unfenced(&self) {
        self.changed.wait_until(|| self.next_step().is_none()).await;
    }

    /// Start it once the shards can serve.
    pub async fn keep_unfenced(&self) {
        loop {
            let command = self.changed.wait_for(|| self.next_step()).await;
            let version = insist(&self.controller, command).await;
            self.changed.wait_until(|| self.metadata.borrow().version >= version).await;
        }
    }

    fn next_step(&self) -> Option<Command> {
        match self.metadata.borrow().image.brokers.get(&self.broker.id) {
            Some(known) if known.incarnation == self.broker.incarnation => {
                known.is_fenced.then_some(Command::UnfenceBroker(known.id, known.epoch))
            }
            _ => Some(Command::RegisterBroker(self.broker.clone())),
        }
    }
}

/// Returns a version of the metadata that shows what came of it.
async fn insist(controller: &Handle, command: Command) -> Zxid {
    let answered = controller.quorum().submit_until_known(vec![command]).await;
    if let [Ok(Outcome::Emptied(count))] = answered.reply[..] {
        tracing::error!(
            "this node's id last ran with another data directory, so {count} partitions have lost their records; if that disk still exists, stop now and correct --data-dir or --node-id"
        );
    }
    answered.version
}
