//! Where a cluster of real processes runs.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::Value;

use crate::broker::{Broker, ringwater};
use crate::kafka::*;

/// The first of four free client ports whose peer ports are free too. All are below the ports that
/// the kernel gives out, and no two tests of this process get the same.
fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next =
        || 12_000 + (std::process::id() % 80) as u16 * 100 + TAKEN.fetch_add(4, Ordering::Relaxed);
    let is_free = |port: u16| {
        [port, port + 10_000].iter().all(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
    };
    std::iter::repeat_with(next).find(|&first| (first..first + 4).all(is_free)).unwrap()
}

/// The directories and ports of three voters and a fourth node, which count from 1.
pub struct Site {
    pub data: tempfile::TempDir,
    pub first_port: u16,
}

impl Site {
    pub fn new() -> Self {
        Self { data: tempfile::tempdir().unwrap(), first_port: free_ports() }
    }

    pub fn address(&self, node: u16) -> String {
        format!("127.0.0.1:{}", self.first_port + node - 1)
    }

    pub fn peer_address(&self, node: u16) -> String {
        self.address(node + 10_000)
    }

    pub fn bootstrap(&self) -> String {
        [1, 2, 3].map(|node| self.address(node)).join(",")
    }

    pub fn data_dir(&self, node: u16) -> PathBuf {
        self.data.path().join(node.to_string())
    }

    pub fn serve(&self, node: u16, arguments: &[&str]) -> Command {
        let mut command = ringwater();
        command.args(["serve", "--node-id", &node.to_string(), "--listen", &self.address(node)]);
        command.arg("--data-dir").arg(self.data_dir(node)).args(arguments);
        command
    }

    pub fn launch_voter(&self, node: u16, arguments: &[&str]) -> Broker {
        let peers = [1, 2, 3].map(|node| format!("{node}@{}", self.peer_address(node))).join(",");
        Broker::launch(self.serve(node, &[&["--peers", &peers], arguments].concat()))
    }

    pub fn start_voters(&self, arguments: &[&str]) -> [Broker; 3] {
        [1, 2, 3].map(|node| self.launch_voter(node, arguments)).map(Broker::ready)
    }

    /// What `ringwater quorum` prints, or its complaint.
    pub fn quorum(&self, arguments: &[&str]) -> Result<Value, String> {
        let output = ringwater()
            .arg("quorum")
            .args(arguments)
            .args(["--json", "-b", &self.bootstrap()])
            .output()
            .unwrap();
        match output.status.success() {
            true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
    }

    pub fn wait_for_states(&self, expected: [&str; 3]) {
        wait_for(&format!("{expected:?}"), || {
            let status = self.quorum(&["status"]).ok()?;
            let nodes = status["nodes"].as_array()?.iter();
            let mut states: Vec<_> = nodes.map(|node| node["state"].as_str().unwrap()).collect();
            states.sort();
            (states == expected).then_some(())
        });
    }

    pub fn write(&self, topic: &str, partitions: i32) {
        create_topic(&self.bootstrap(), topic, partitions, &[]);
        let producer = producer(&self.bootstrap(), &[("enable.idempotence", "true")]);
        for partition in 0..partitions {
            let record = BaseRecord::<(), _, _>::with_opaque_to(topic, 0).payload("precious");
            producer.send(record.partition(partition)).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    pub fn assert_written(&self, topic: &str, partitions: i32) {
        for messages in read_all(&self.bootstrap(), topic, partitions) {
            assert_eq!(
                messages.iter().map(Message::payload).collect::<Vec<_>>(),
                [Some(&b"precious"[..])]
            );
        }
    }
}

pub const WHOLE: [&str; 3] = ["following", "following", "leading"];
