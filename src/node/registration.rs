//! This broker's standing with the controller. It registers, is fenced while it recovers, and from
//! then on asks for the standing that it wants whenever it finds that it has another.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;

use crate::config::NodeConfig;
use crate::controller::{Broker, Command, Handle, Metadata, Outcome};
use crate::replication::BrokerEpoch;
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
        peer_address: network.map(|network| network.address.clone()),
        rack: config.rack.clone(),
        topic_defaults: config.topic_defaults.clone(),
        is_fenced: true,
        is_leaving: false,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Serve,
    /// To hand its leaderships over.
    Leave,
    /// To lose them at once.
    BeFenced,
}

pub struct Registration {
    pub broker: Broker,
    controller: Handle,
    wish: Cell<Wish>,
    /// What the shards were last given.
    metadata: RefCell<Arc<Metadata>>,
    changed: Notify,
}

impl Registration {
    /// Its metadata shows a commit that we asked for, so it is not that of a deposed leader.
    pub async fn register(
        broker: Broker,
        clean_stop: Option<BrokerEpoch>,
        controller: Handle,
        publications: &mut Mailbox<Arc<Metadata>>,
    ) -> Self {
        let version =
            insist(&controller, Command::RegisterBroker(broker.clone(), clean_stop)).await;
        loop {
            let metadata = publications.receive().await;
            if metadata.version >= version {
                let (wish, changed) = (Wish::Serve.into(), Notify::default());
                return Self { broker, controller, wish, metadata: metadata.into(), changed };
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

    /// `None` while another process is registered under our id.
    pub fn epoch(&self) -> Option<BrokerEpoch> {
        self.as_known().map(|known| known.epoch)
    }

    pub fn wish(&self, wish: Wish) {
        self.wish.set(wish);
        self.changed.notify();
    }

    /// Waits until the broker has the standing that it wants.
    pub async fn granted(&self) {
        self.changed.wait_until(|| self.next_step().is_none()).await;
    }

    pub async fn wait_until(&self, holds: impl Fn(&Metadata) -> bool) {
        self.changed.wait_until(|| holds(&self.metadata.borrow())).await;
    }

    /// Start it once the shards can serve.
    pub async fn keep_standing(&self) {
        loop {
            let command = self.changed.wait_for(|| self.next_step()).await;
            let version = insist(&self.controller, command).await;
            self.wait_until(|metadata| metadata.version >= version).await;
        }
    }

    fn as_known(&self) -> Option<Broker> {
        let metadata = self.metadata.borrow();
        let known = metadata.image.brokers.get(&self.broker.id);
        known.filter(|known| known.incarnation == self.broker.incarnation).cloned()
    }

    fn next_step(&self) -> Option<Command> {
        match (self.wish.get(), self.as_known()) {
            (Wish::Serve, None) => Some(Command::RegisterBroker(self.broker.clone(), None)),
            (Wish::Serve, Some(it)) if it.is_fenced => {
                Some(Command::UnfenceBroker(it.id, it.epoch))
            }
            (Wish::Leave, Some(it)) if !it.is_leaving => {
                Some(Command::RetireBroker(it.id, it.epoch))
            }
            (Wish::BeFenced, Some(it)) if !it.is_fenced => {
                Some(Command::FenceBroker(it.id, it.epoch))
            }
            _ => None,
        }
    }
}

/// Returns a version of the metadata that shows what came of it.
async fn insist(controller: &Handle, command: Command) -> Zxid {
    let answered = controller.quorum().submit_until_known(vec![command]).await;
    if let [Ok(Outcome::Emptied(count))] = answered.reply[..] {
        tracing::error!(
            "this node's id last ran with another data directory, so {count} partitions have lost their only replica; if that disk still exists, stop now and correct --data-dir or --node-id"
        );
    }
    answered.version
}
