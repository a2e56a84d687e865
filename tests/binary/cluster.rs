//! Clusters of real processes.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rustix::process::{Pid, Signal, kill_process};

use crate::broker::{Broker, DRIVERS, ringwater};
use crate::kafka::*;
use crate::site::{Site, WHOLE};

#[test]
fn every_confirmed_topic_outlives_the_leaders_that_are_killed_meanwhile() {
    for driver in DRIVERS {
        let site = Site::new();
        let mut nodes = site.start_voters(&["--set", driver]);
        let (confirmed, is_over) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
        let keep_creating = |stream: usize| {
            let (mut client, deadline) = (admin(&site.bootstrap()), Instant::now() + PATIENCE);
            let goes_on = |_: &_| !is_over.load(Ordering::Relaxed) && Instant::now() < deadline;
            for name in (0..).map(|number| format!("topic-{stream}-{number}")).take_while(goes_on) {
                match try_create_topic(&client, &name, 1, &[], Duration::from_millis(500)) {
                    Ok(()) => drop(confirmed.lock().unwrap().insert(name)),
                    // librdkafka may go on waiting for a dead controller.
                    Err(_) => client = admin(&site.bootstrap()),
                }
            }
        };
        let await_more = || {
            let enough = confirmed.lock().unwrap().len() + 50;
            wait_for("more topics", || (confirmed.lock().unwrap().len() > enough).then_some(()));
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|stream| drop(scope.spawn(move || keep_creating(stream))));
            for _ in 0..4 {
                await_more();
                let leader = site.quorum(&["status"]).unwrap()["leader"].as_u64().unwrap() as u16;
                nodes[leader as usize - 1].kill();
                await_more();
                nodes[leader as usize - 1] = site.launch_voter(leader, &["--set", driver]).ready();
            }
            is_over.store(true, Ordering::Relaxed);
        });

        drop(nodes);
        for node in site.start_voters(&[]).iter() {
            let metadata = consumer(node.address()).fetch_metadata(None, PATIENCE).unwrap();
            let listed = metadata.topics().iter().map(|topic| topic.name().to_owned()).collect();
            assert!(confirmed.lock().unwrap().is_subset(&listed));
        }
    }
}

#[test]
fn one_used_node_grows_into_three_and_shrinks_again() {
    let site = Site::new();
    let alone = Broker::start(site.serve(1, &[]));
    assert!(TcpStream::connect(site.peer_address(1)).is_err(), "it has a peer port");
    site.write("old", 2);
    alone.stop();

    let first = Broker::start(
        site.serve(1, &["--peer-listen", &site.peer_address(1), "--http", "127.0.0.1:0"]),
    );
    assert!(site.quorum(&["add", "2"]).unwrap_err().contains("start it with --join"));
    let _others =
        [2, 3].map(|node| Broker::start(site.serve(node, &["--join", &site.peer_address(1)])));
    site.wait_for_states(["leading", "observing", "observing"]);
    for node in ["2", "3"] {
        site.quorum(&["add", node]).unwrap();
    }
    site.wait_for_states(WHOLE);
    site.write("new", 3);
    site.assert_written("old", 2);
    site.assert_written("new", 3);
    let page = first.http("/metrics");
    assert!(
        page.contains("ringwater_quorum_is_leader 1\n")
            && page.contains("ringwater_brokers_live 3\n"),
        "{page}"
    );

    assert_ne!(site.quorum(&["remove", "1"]).unwrap()["leader"], 1);
    site.wait_for_states(["following", "leading", "observing"]);
}

#[test]
fn a_damaged_log_is_named_and_its_node_gets_its_vote_back() {
    let site = Site::new();
    let [_first, _second, third] = site.start_voters(&[]);
    site.write("orders", 3);
    third.stop();
    let log = site.data_dir(3).join("quorum/log");
    let mut bytes = std::fs::read(&log).unwrap();
    bytes[4200] ^= 1;
    std::fs::write(&log, bytes).unwrap();

    let third = site.launch_voter(3, &[]).ready();
    assert!(
        third.greeting.contains(&format!("{} is damaged", log.display())),
        "{}",
        third.greeting
    );
    site.wait_for_states(WHOLE);
    site.assert_written("orders", 3);
}

#[test]
fn a_node_that_waits_for_its_quorum_says_why_turns_clients_away_and_can_be_stopped() {
    let site = Site::new();
    let mut lonely = site.launch_voter(1, &[]);
    lonely.wait_for_line("missing: 2,3");
    assert!(ringwater().args(["quorum", "status", "-b", &site.address(1)]).output().is_ok_and(
        |output| { String::from_utf8_lossy(&output.stderr).contains("see the broker's log") }
    ));
    lonely.stop();
}

#[test]
fn a_survivor_can_be_made_the_only_voter_when_the_majority_is_lost() {
    let site = Site::new();
    let nodes = site.start_voters(&[]);
    site.write("orders", 3);
    let survivor = site.data_dir(1).display().to_string();
    let recover = || site.quorum(&["recover", "--force", "--data-dir", &survivor]);
    assert!(recover().unwrap_err().contains("is locked"));
    drop(nodes);
    [2, 3]
        .iter()
        .for_each(|&node| std::fs::remove_dir_all(site.data_dir(node).join("quorum")).unwrap());

    let looked = site.quorum(&["recover", "--data-dir", &survivor]).unwrap();
    assert!(looked["cluster_id"].is_null() && looked["logged"].as_u64() > Some(0));
    let cluster_id = recover().unwrap()["cluster_id"].clone();
    let _nodes = site.start_voters(&[]);
    site.assert_written("orders", 3);
    assert_eq!(site.quorum(&["add", "2"]).unwrap()["cluster_id"], cluster_id);
}

#[test]
fn the_cluster_command_says_how_to_connect_and_takes_its_nodes_with_it() {
    for signal in [Signal::INT, Signal::KILL] {
        let site = Site::new();
        let mut command = ringwater();
        command
            .args(["cluster", "--port", &site.first_port.to_string()])
            .current_dir(site.data.path());
        let mut cluster = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(cluster.stdout.take().unwrap()).lines();
        let is_announced = lines.any(|line| {
            line.unwrap().ends_with(&format!("bootstrap.servers={}", site.bootstrap()))
        });
        let status = site.quorum(&["status"]);

        kill_process(Pid::from_child(&cluster), signal).unwrap();
        let output = cluster.wait_with_output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(is_announced && status.is_ok(), "{log}");
        if signal == Signal::INT {
            assert!(
                output.status.success() && log.matches("stopped cleanly").count() == 3,
                "{log}"
            );
        }
        let other_size = ringwater()
            .args(["cluster", "--nodes", "1"])
            .current_dir(site.data.path())
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&other_size.stderr).contains("holds a cluster of 3"));
        let is_gone = |node| TcpStream::connect(site.peer_address(node)).is_err();
        wait_for("the nodes to go", || (1..=3).all(is_gone).then_some(()));
    }
}

#[test]
fn the_cluster_command_fails_if_one_node_cannot_start() {
    let site = Site::new();
    let _squatter = TcpListener::bind(site.address(2)).unwrap();
    let arguments = ["cluster", "--port", &site.first_port.to_string()];
    let output = ringwater().args(arguments).current_dir(site.data.path()).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && log.contains("node 2 could not start"), "{log}");
}
