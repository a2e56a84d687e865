//! `ringwater rebalance`, under load.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::broker::{Broker, ringwater};
use crate::kafka::{Placement, wait_for, wait_for_partitions};
use crate::load::{Load, assert_replicas_are_identical};
use crate::site::Site;

const TOPIC: &str = "orders";

fn command(site: &Site, via: u16, arguments: &[&str]) -> Command {
    let mut command = ringwater();
    command.args(["rebalance", "-b", &site.address(via)]).args(arguments);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What it prints, or its complaint.
fn rebalance(site: &Site, via: u16, arguments: &[&str]) -> Result<String, String> {
    let output = command(site, via, arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// A run that goes on beside the test. It is killed when dropped.
struct Run(Child);

impl Run {
    /// Returns once it has said `part` on stderr.
    fn until(mut command: Command, part: &str) -> Self {
        let mut run = Self(command.spawn().unwrap());
        let mut lines = BufReader::with_capacity(1, run.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(part)), "it never said {part:?}");
        run
    }

    /// Whether it succeeded, and the rest of its stderr.
    fn end(mut self) -> (bool, String) {
        let status = wait_for("the run to end", || self.0.try_wait().unwrap());
        let mut said = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        (status.success(), said)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn join_fourth(site: &Site) -> Broker {
    Broker::start(site.serve(4, &["--join", &site.peer_address(2)]))
}

/// The replicas of each of the four nodes, and how many it leads, once all is at rest.
fn shares(site: &Site) -> [(usize, usize); 4] {
    let is_at_rest =
        |it: &Placement| (it.replicas.len(), it.in_sync.len(), it.leader) == (3, 3, it.replicas[0]);
    let all = wait_for_partitions("moves to end", &site.address(4), TOPIC, is_at_rest);
    [1, 2, 3, 4].map(|node| {
        let held = all.iter().filter(|it| it.replicas.contains(&node));
        (held.clone().count(), held.filter(|it| it.leader == node).count())
    })
}

#[test]
fn a_fourth_node_gets_its_share_and_another_is_emptied() {
    let site = Site::new();
    let [first, second, third] = site.start_voters(&[]);
    let load = Load::idempotent(&site, TOPIC, 1000);
    let refusal = |arguments| rebalance(&site, 1, arguments).unwrap_err();
    assert!(refusal(&["--remove", "1"]).contains("needs 3 nodes for its replicas, and 2 would"));
    assert!(refusal(&["--remove", "9"]).contains("has no node 9"));

    let fourth = join_fourth(&site);
    for arguments in [&["--dry-run"][..], &[]] {
        let shown = rebalance(&site, 4, arguments).unwrap();
        assert!(shown.contains("6 replicas to copy") && shown.contains("with --yes"), "{shown}");
    }
    assert_eq!(shares(&site)[3], (0, 0));
    rebalance(&site, 4, &["--yes", "--throttle", "20MB"]).unwrap();
    assert_eq!(shares(&site), [(6, 2); 4]);
    assert!(rebalance(&site, 4, &[]).unwrap().contains("Nothing to move"));

    // The node that it was pointed at dies on the way.
    let arguments = ["--yes", "--remove", "1", "--at-once", "2"];
    let run = Run::until(command(&site, 1, &arguments), "partitions done");
    drop(first);
    let (has_succeeded, said) = run.end();
    assert!(has_succeeded, "{said}");
    assert_eq!(shares(&site).map(|(replicas, _)| replicas), [0, 8, 8, 8]);

    load.finish_and_audit(&site.address(4));
    [fourth, third, second].into_iter().for_each(|node| drop(node.stop()));
    assert_replicas_are_identical(&site, TOPIC, &[2, 3, 4]);
}

#[test]
fn moves_outlive_an_interrupted_run_are_waited_for_and_can_be_called_off() {
    let site = Site::new();
    let _voters = site.start_voters(&[]);
    let load = Load::idempotent(&site, TOPIC, 1000);
    let _fourth = join_fourth(&site);

    // At this rate, no move ever catches up with the load.
    let slow = Run::until(command(&site, 4, &["--yes", "--throttle", "100"]), "partitions done");
    wait_for("a move to start", || {
        let all = wait_for_partitions("the topic", &site.address(4), TOPIC, |_| true);
        all.iter().any(|it| it.replicas.len() == 4).then_some(())
    });
    kill_process(Pid::from_child(&slow.0), Signal::INT).unwrap();
    let (has_succeeded, said) = slow.end();
    assert!(!has_succeeded && said.contains("go on, and the throttle stays"), "{said}");

    let waiting = Run::until(command(&site, 4, &["--dry-run"]), "Waiting for the moves under way");
    rebalance(&site, 4, &["--cancel", "--yes"]).unwrap();
    assert!(waiting.end().0);

    // This would never end if the throttle were still there.
    let (has_succeeded, said) = Run::until(command(&site, 4, &["--yes"]), "Ctrl-C").end();
    assert!(has_succeeded, "{said}");
    assert_eq!(shares(&site), [(6, 2); 4]);
    load.finish_and_audit(&site.bootstrap());
}
