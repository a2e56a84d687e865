//! The key-value example, as three processes.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::broker::Broker;

#[test]
fn the_store_keeps_what_it_confirmed_while_a_majority_lives() {
    let directory = tempfile::tempdir().unwrap();
    let mut nodes = start_three(directory.path());
    insist(&nodes[0], "SET motto still waters\r\n", "OK");

    for node in &nodes {
        let pipeline: String = (0..500).map(|n| format!("SET n {n}\nGET n\n")).collect();
        let expected = (0..500).flat_map(|n| ["OK".to_owned(), format!("VALUE {n}")]);
        assert_eq!(talk(node, pipeline), expected.collect::<Vec<_>>());
    }

    let longest = format!("SET n {}", "x".repeat((16 << 10) - 6));
    let lines = format!("{longest}\r\n{longest}x\n{}\nGET\n", longest.repeat(40));
    assert_eq!(
        talk(&nodes[1], [lines.as_bytes(), b"GET \xff\ndel n\nGET n\nSET motto unfini"].concat()),
        [
            "OK",
            "ERROR a line may have 16384 bytes",
            "ERROR a line may have 16384 bytes",
            "ERROR expected SET key value, GET key, DEL key or STATUS",
            "ERROR a line must be UTF-8",
            "OK",
            "MISSING",
        ]
    );

    drop(nodes.remove(leader(&nodes[0]) - 1));
    insist(&nodes[0], "GET motto\n", "VALUE still waters");
    insist(&nodes[1], "SET motto run deep\n", "OK");

    drop(nodes.pop());
    insist(&nodes[0], "DEL motto\n", "ERROR no quorum within 3s, so the outcome is unknown");
}

/// Cargo tells a test nothing about examples, and builds them only for some runs. `cargo run` does
/// so if need be, and then becomes the example.
fn start_three(directory: &Path) -> Vec<Broker> {
    let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let peers = ports.map(|port| port.local_addr().unwrap().to_string()).join(",");
    let start = |node| {
        let mut command = Command::new(env!("CARGO"));
        command.args(["run", "--quiet", "--example", "key_value", "--", "--node", node]);
        command.args(["--listen", "127.0.0.1:0", "--peers", &peers]);
        command.arg("--data-dir").arg(directory.join(node));
        Broker::start(command)
    };
    ["1", "2", "3"].map(start).into()
}

fn talk(node: &Broker, lines: impl AsRef<[u8]>) -> Vec<String> {
    let mut socket = TcpStream::connect(node.address()).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    socket.write_all(lines.as_ref()).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    std::io::read_to_string(socket).unwrap().lines().map(String::from).collect()
}

/// While the leader changes, a request may fail.
fn insist(node: &Broker, line: &str, expected: &str) {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match talk(node, line) {
            answers if answers == [expected] => return,
            answers => {
                assert!(answers[0].starts_with("ERROR") && Instant::now() < deadline, "{answers:?}")
            }
        }
    }
}

fn leader(node: &Broker) -> usize {
    talk(node, "STATUS\n")[0].split([' ', '=']).nth(2).unwrap().parse().unwrap()
}
