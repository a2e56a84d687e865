//! Gives the node its place in the metadata quorum: a peer port, and the controller's core.

use std::sync::Arc;

use super::cores::Cores;
use super::{NodeError, listen};
use crate::broker::ShardAddress;
use crate::config::{HostPort, NodeConfig};
use crate::controller::{Broker, Controller, Handle, Image, Metadata};
use crate::replication::{Hello, PROTOCOL};
use crate::runtime::mailbox::{Mailbox, mailbox};
use crate::runtime::{self, oneshot};
use crate::storage::DataDir;
use crate::zab::{Guest, Network, NodeId, Options, Peer};

pub const DIRECTORY: &str = "quorum";

/// The peer port, if the settings ask for one.
pub async fn listen(config: &NodeConfig) -> Result<Option<Network>, NodeError> {
    let Some(asked) = config.peer_listener()? else { return Ok(None) };
    let listener = listen::bind(&asked, "--peer-listen").await?;
    let address = config.advertised_peer_listener.as_ref().or(config.own_voter_address()).cloned();
    let address = address.unwrap_or(HostPort {
        // As in Kafka, the machine's name stands in for a wildcard.
        host: match &config.advertised_listener {
            _ if !asked.is_wildcard() => asked.host,
            Some(for_clients) => for_clients.host.clone(),
            None => runtime::host_name(),
        },
        port: listener.address()?.port(),
    });
    let voters = config.first_voters.iter().filter(|(node, _)| *node != config.node_id);
    let seeds = voters.map(|(_, address)| address).chain(&config.join).cloned().collect();
    Ok(Some(Network { listener, address, seeds, guest: None }))
}

/// Replication shares the peer port. A link goes to the shard with its leader's number, which is
/// the likeliest to own its partitions.
pub fn replication(broker: &Broker, shards: Vec<ShardAddress>) -> Guest {
    let (life, shards) = ((broker.directory, broker.incarnation), Arc::<[_]>::from(shards));
    let greet = move |socket| {
        let shards = shards.clone();
        Box::pin(async move {
            let hello = Hello::receive(&socket).await;
            if let Some(hello) = hello.filter(|hello| (hello.directory, hello.incarnation) == life)
            {
                let shard = &shards[usize::from(hello.shard) % shards.len()];
                shard.tell(move |shard| shard.adopt_link(hello, socket));
            }
        }) as _
    };
    Guest { protocol: PROTOCOL, greet: Box::new(greet) }
}

/// Partitions without metadata belong to some cluster already, so their node founds none.
pub fn options(
    config: &NodeConfig,
    data_dir: &DataDir,
    network: Option<Network>,
    has_partitions: bool,
) -> Options {
    Options {
        node: NodeId(config.node_id),
        directory: data_dir.path().join(DIRECTORY),
        home: data_dir.id(),
        network,
        founders: config.founders().into_iter().filter(|_| !has_partitions).map(NodeId).collect(),
        timeout: config.peer_timeout,
        trim_bytes: config.metadata_trim_bytes,
    }
}

pub async fn start_controller(
    cores: &mut Cores,
    config: &NodeConfig,
    options: Options,
    watch: impl FnMut(&Peer<Image>) + Send + 'static,
) -> Result<(Handle, Mailbox<Arc<Metadata>>), NodeError> {
    let ((publisher, publications), (opened, handle)) = (mailbox(), oneshot::channel());
    let config = config.clone();
    cores.start("controller".to_owned(), None, async move || {
        match Controller::open(options, &config).await {
            Ok(controller) => {
                drop(opened.send(controller.handle()));
                controller.run(|metadata| publisher.send(metadata), watch).await.into()
            }
            Err(error) => error.into(),
        }
    });
    match handle.await {
        Ok(handle) => Ok((handle, publications)),
        Err(_) => Err(cores.failure().await),
    }
}
