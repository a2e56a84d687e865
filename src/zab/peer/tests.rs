//! What the stories in `tests/zab` cannot reach from outside.

use std::sync::Arc;

use super::*;
use crate::zab::{Epoch, Identity, Snapshot, Zxid};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Sum(u32);

impl State for Sum {
    type Request = u32;
    type Reply = ();
    type Payload = u32;

    fn decide(&self, more: u32) -> (Option<u32>, ()) {
        (Some(more), ())
    }

    fn replay(&mut self, more: &u32) {
        self.0 += more;
    }

    fn snapshot(&self) -> u32 {
        self.0
    }
}

/// Finishes every write, until a lone voter has nothing left to do.
fn settle(peer: &mut Peer<Sum>) {
    loop {
        let (before, outputs) = (peer.role(), peer.flush());
        if outputs.iter().any(|output| matches!(output, Output::Store(_))) {
            peer.step(Input::Stored);
        } else if peer.is_current() && peer.role() == before {
            return;
        }
    }
}

/// C13.
#[test]
fn a_new_epoch_begins_before_the_counter_wraps() {
    let identity = Identity { node: NodeId(1), directory: Id::default() };
    let mut peer = Peer::<Sum>::new(Member { identity, address: None }, History::default());
    peer.step(Input::MayFound(vec![NodeId(1)], Id::default()));
    settle(&mut peer);
    let (through, membership) = (Zxid::new(Epoch(1), 0xffff_fffd), peer.local.membership().clone());
    peer.local.log(Entry::Snapshot(Snapshot {
        through,
        length: 0,
        membership,
        state: Arc::new(0),
    }));

    let zxids = [0, 1, 2, 3].map(|ticket| {
        peer.step(Input::Submit(Ticket(ticket), Request::Decide(1)));
        settle(&mut peer);
        (peer.committed().epoch().0, peer.committed().counter())
    });
    assert_eq!(zxids, [(1, 0xffff_fffe), (1, 0xffff_ffff), (2, 1), (2, 2)]);
    assert_eq!((peer.history().mark().accepted, peer.state()), (Epoch(2), &Sum(4)));
}
