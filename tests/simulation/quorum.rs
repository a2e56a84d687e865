//! The ZAB library by itself, with a payload that the controller would not have.

use std::net::SocketAddr;
use std::time::Duration;

use ringwater::runtime::sim::{self, Machine};
use ringwater::runtime::{Listener, spawn};
use ringwater::storage::Id;
use ringwater::zab::{Network, NodeId, Options, Quorum, State};

#[derive(Clone, Default)]
struct Text(String);

/// A request adds that many bytes, and its reply is how many there were.
impl State for Text {
    type Request = usize;
    type Reply = usize;
    type Payload = String;

    fn decide(&self, more: usize) -> (Option<String>, usize) {
        (Some("x".repeat(more)), self.0.len())
    }

    fn replay(&mut self, more: &String) {
        self.0 += more;
    }

    fn snapshot(&self) -> String {
        self.0.clone()
    }
}

/// Starts a node that goes on running, and returns the reply to its one request.
async fn append(machine: &Machine, node: u32, founder: SocketAddr, bytes: usize) -> usize {
    let (reply, replied) = ringwater::runtime::oneshot::channel();
    drop(machine.run(async move || {
        let listener = Listener::bind(founder).unwrap();
        let address = listener.address().unwrap().into();
        let options = Options {
            node: NodeId(node),
            directory: "quorum".into(),
            home: Id::default(),
            network: Some(Network { listener, address, seeds: vec![founder.into()], guest: None }),
            founders: vec![NodeId(1)],
            timeout: Duration::from_secs(1),
            trim_bytes: 1 << 30,
        };
        let (quorum, handle) = Quorum::<Text>::open(options).await.unwrap();
        let _asking = spawn(async move { reply.send(handle.submit(bytes).await.unwrap().reply) });
        quorum.run(|_| ()).await
    }));
    let deadline = ringwater::runtime::now() + Duration::from_secs(2);
    ringwater::runtime::timeout_at(deadline, replied).await.expect("no answer").unwrap()
}

#[test]
fn a_history_larger_than_a_links_queue_reaches_a_newcomer() {
    sim::run(1, async |world| {
        let (first, second) = (world.add_machine(), world.add_machine());
        let founder = SocketAddr::new(first.address(), 7000);
        assert_eq!(append(&first, 1, founder, 65 << 20).await, 0);
        assert_eq!(append(&second, 2, founder, 0).await, 65 << 20);
    });
}
