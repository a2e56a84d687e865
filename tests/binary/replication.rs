//! Three replicas under load, while their nodes are killed, frozen, wiped and restarted.

use rustix::process::Signal;

use crate::broker::Broker;
use crate::kafka::wait_for_partitions;
use crate::load::{Load, assert_replicas_are_identical};
use crate::site::{Site, WHOLE};

const NODES: [u16; 3] = [1, 2, 3];
const TOPIC: &str = "orders";

struct Cluster {
    nodes: [Option<Broker>; 3],
    arguments: [Vec<&'static str>; 3],
    site: Site,
}

impl Cluster {
    fn start(arguments: [Vec<&'static str>; 3]) -> Self {
        let site = Site::new();
        let launched = NODES.map(|node| site.launch_voter(node, &arguments[node as usize - 1]));
        Self { nodes: launched.map(|node| Some(node.ready())), arguments, site }
    }

    /// The node is killed if it is dropped.
    fn take(&mut self, node: u16) -> Broker {
        self.nodes[node as usize - 1].take().unwrap()
    }

    fn restart(&mut self, node: u16) {
        let broker = self.site.launch_voter(node, &self.arguments[node as usize - 1]);
        self.put_back(node, broker.ready());
    }

    fn put_back(&mut self, node: u16, broker: Broker) {
        self.nodes[node as usize - 1] = Some(broker);
        self.await_in_sync(TOPIC);
        self.site.wait_for_states(WHOLE);
    }

    fn await_in_sync(&self, topic: &str) {
        for address in NODES.map(|node| self.site.address(node)) {
            wait_for_partitions("three in sync", &address, topic, |it| it.in_sync.len() == 3);
        }
    }

    fn stop_and_compare(mut self, topics: &[&str]) {
        topics.iter().for_each(|topic| self.await_in_sync(topic));
        NODES.into_iter().for_each(|node| drop(self.take(node).stop()));
        topics.iter().for_each(|topic| assert_replicas_are_identical(&self.site, topic, &NODES));
    }
}

#[test]
fn killing_each_node_in_turn_loses_and_doubles_nothing() {
    let mut cluster = Cluster::start(Default::default());
    let load = Load::idempotent(&cluster.site, TOPIC, 1000);
    for node in NODES {
        drop(cluster.take(node));
        load.await_progress();
        cluster.restart(node);
    }
    load.finish_and_audit(&cluster.site.bootstrap());
    cluster.stop_and_compare(&[TOPIC]);
}

#[test]
fn writes_go_on_without_a_frozen_controller_and_it_catches_up_when_it_thaws() {
    let mut cluster = Cluster::start(Default::default());
    let load = Load::idempotent(&cluster.site, TOPIC, 1000);
    let node = cluster.site.quorum(&["status"]).unwrap()["leader"].as_u64().unwrap() as u16;
    let frozen = cluster.take(node);
    frozen.signal(Signal::STOP);
    load.await_progress();
    frozen.signal(Signal::CONT);
    cluster.put_back(node, frozen);
    load.finish_and_audit(&cluster.site.bootstrap());
    cluster.stop_and_compare(&[TOPIC]);
}

#[test]
fn wiped_nodes_copy_large_batches_back_on_epoll_with_unequal_shard_counts() {
    // What is not in the tail cache is sent by splice.
    let settings = ["--set", "io.driver=epoll", "--set", "log.tail.cache.bytes=65536"];
    let mut cluster =
        Cluster::start(["1", "2", "3"].map(|it| [&settings[..], &["--shards", it]].concat()));
    let load = Load::idempotent(&cluster.site, TOPIC, 400_000);
    for node in [3, 1] {
        load.await_progress();
        drop(cluster.take(node));
        std::fs::remove_dir_all(cluster.site.data_dir(node)).unwrap();
        load.await_progress();
        cluster.restart(node);
    }
    load.finish_and_audit(&cluster.site.bootstrap());
    cluster.stop_and_compare(&[TOPIC]);
}

#[test]
fn a_rolling_restart_fails_no_send_even_of_a_client_with_default_settings() {
    let mut cluster = Cluster::start(Default::default());
    let loads = [
        Load::idempotent(&cluster.site, TOPIC, 1000),
        Load::with_default_settings(&cluster.site, "plain"),
    ];
    for node in NODES {
        cluster.take(node).stop();
        loads.iter().for_each(Load::await_progress);
        cluster.restart(node);
        cluster.await_in_sync("plain");
    }
    loads.into_iter().for_each(|load| load.finish_and_audit(&cluster.site.bootstrap()));
    cluster.stop_and_compare(&[TOPIC, "plain"]);
}
