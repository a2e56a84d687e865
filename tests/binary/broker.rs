//! Runs `ringwater serve` as a child process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// `auto` is io_uring wherever the machine allows it.
pub const DRIVERS: [&str; 2] = ["io.driver=auto", "io.driver=epoll"];

pub fn ringwater() -> Command {
    Command::new(env!("CARGO_BIN_EXE_ringwater"))
}

/// On a free port, unless `arguments` set another.
pub fn serve(data_dir: &Path, arguments: &[&str]) -> Command {
    let mut command = ringwater();
    command
        .arg("serve")
        .arg("--data-dir")
        .arg(data_dir)
        .args(["--listen", "127.0.0.1:0"])
        .args(arguments);
    command
}

/// It is killed when dropped.
pub struct Broker {
    process: Child,
    log: BufReader<ChildStderr>,
    /// What it logged until it was ready.
    pub greeting: String,
}

impl Broker {
    pub fn start(command: Command) -> Self {
        Self::launch(command).ready()
    }

    /// Does not wait, since the nodes of a cluster become ready only together.
    pub fn launch(mut command: Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap());
        Self { process, log, greeting: String::new() }
    }

    pub fn ready(mut self) -> Self {
        self.wait_for_line("ready for clients");
        self
    }

    pub fn wait_for_line(&mut self, part: &str) {
        while !self.greeting.contains(part) {
            let count = self.log.read_line(&mut self.greeting).unwrap();
            assert!(count > 0, "it exited: {}", self.greeting);
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn address(&self) -> &str {
        self.announced("ready for clients on ")
    }

    /// The whole response to a GET.
    pub fn http(&self, path: &str) -> String {
        let mut socket = TcpStream::connect(self.announced("http://")).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        std::io::read_to_string(socket).unwrap()
    }

    /// Sends SIGKILL, and does not wait for it to take effect.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Sends SIGTERM, expects a clean exit, and returns what it logged since it was ready.
    pub fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        let mut log = String::new();
        self.log.read_to_string(&mut log).unwrap();
        let was_ready = self.greeting.contains("ready for clients");
        let farewell = if was_ready { "stopped cleanly" } else { "stopped before it was ready" };
        assert!(self.process.wait().unwrap().success() && log.contains(farewell), "{log}");
        log
    }

    fn announced(&self, before: &str) -> &str {
        self.greeting.split_once(before).unwrap().1.split_whitespace().next().unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        self.process.wait().unwrap();
    }
}
