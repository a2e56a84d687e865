//! Simulated TCP: ordered streams with delays, bounded windows, and reads and writes cut at random.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::lock;
use super::machine::Process;
use crate::runtime::Instant;
use crate::runtime::socket::{Endpoint, Interest};

const DELAY: Duration = Duration::from_micros(50);
const WINDOW_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Network {
    listeners: BTreeMap<SocketAddr, Weak<SimSocket>>,
    machines: u32,
    ports_given: u16,
    /// By (from, to). A path that is not listed is open and quick.
    pub paths: BTreeMap<(IpAddr, IpAddr), Path>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    /// What is sent waits, as TCP would send it again, and so does a close.
    Blocked,
    Slow(Duration),
}

impl Network {
    fn path(&self, from: SocketAddr, to: SocketAddr) -> Path {
        self.paths.get(&(from.ip(), to.ip())).copied().unwrap_or(Path::Slow(DELAY))
    }

    pub fn new_address(&mut self) -> IpAddr {
        self.machines += 1;
        Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + self.machines).into()
    }

    fn new_port(&mut self) -> u16 {
        self.ports_given = self.ports_given.wrapping_add(1);
        0x8000 | self.ports_given
    }

    fn listener(&self, address: SocketAddr) -> Option<Arc<SimSocket>> {
        self.listeners.get(&address)?.upgrade().filter(|listener| listener.process.is_alive())
    }
}

/// Whatever address a machine listens on, it is its own.
pub fn listen(process: Arc<Process>, address: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
    let world = process.world().clone();
    let mut network = lock(&world.0.network);
    let port = if address.port() == 0 { network.new_port() } else { address.port() };
    let local = SocketAddr::new(process.machine.address(), port);
    if network.listener(local).is_some() {
        return Err(ErrorKind::AddrInUse.into());
    }
    let listener = SimSocket::new(process, [local, local], Default::default());
    network.listeners.insert(local, Arc::downgrade(&listener));
    Ok(listener)
}

pub fn dial(process: Arc<Process>, remote: SocketAddr) -> io::Result<Arc<dyn Endpoint>> {
    let world = process.world().clone();
    let mut network = lock(&world.0.network);
    let local = SocketAddr::new(process.machine.address(), network.new_port());
    if [network.path(local, remote), network.path(remote, local)].contains(&Path::Blocked) {
        // It never turns writable.
        let full = Stream { queued_bytes: WINDOW_BYTES, ..Stream::default() };
        return Ok(SimSocket::new(
            process,
            [local, remote],
            [Arc::default(), Mutex::new(full).into()],
        ));
    }
    let listener = network.listener(remote).ok_or(ErrorKind::ConnectionRefused)?;
    let [there, back]: [Arc<Mutex<Stream>>; 2] = Default::default();
    let accepted =
        SimSocket::new(listener.process.clone(), [remote, local], [there.clone(), back.clone()]);
    lock(&listener.backlog).push_back(accepted);
    Ok(SimSocket::new(process, [local, remote], [back, there]))
}

/// One direction of a connection.
#[derive(Default)]
struct Stream {
    packets: VecDeque<(Instant, Bytes)>,
    queued_bytes: usize,
    closed: bool,
    /// Its reader has shut it down, which takes no packet.
    abandoned: bool,
}

struct SimSocket {
    process: Arc<Process>,
    local: SocketAddr,
    peer: SocketAddr,
    incoming: Arc<Mutex<Stream>>,
    outgoing: Arc<Mutex<Stream>>,
    backlog: Mutex<VecDeque<Arc<SimSocket>>>,
}

impl SimSocket {
    fn new(
        process: Arc<Process>,
        [local, peer]: [SocketAddr; 2],
        [incoming, outgoing]: [Arc<Mutex<Stream>>; 2],
    ) -> Arc<Self> {
        Arc::new(Self { process, local, peer, incoming, outgoing, backlog: Mutex::default() })
    }

    fn path(&self, from: SocketAddr, to: SocketAddr) -> Path {
        lock(&self.process.world().0.network).path(from, to)
    }

    /// Usually all of `length`, and now and then less.
    fn some_of(&self, length: usize) -> usize {
        let mut chance = self.process.world().rng();
        if length > 1 && chance.u8(..8) == 0 { chance.usize(1..length) } else { length }
    }
}

impl Endpoint for SimSocket {
    fn fd(&self) -> BorrowedFd<'_> {
        unreachable!("only real drivers ask for descriptors")
    }

    fn is_ready(&self, interest: Interest) -> bool {
        match interest {
            Interest::Read => {
                let incoming = lock(&self.incoming);
                let now = self.process.world().now();
                let has_news = incoming
                    .packets
                    .front()
                    .map_or(incoming.closed, |(arrival, _)| *arrival <= now);
                has_news && self.path(self.peer, self.local) != Path::Blocked
                    || incoming.abandoned
                    || !lock(&self.backlog).is_empty()
            }
            Interest::Write => {
                let outgoing = lock(&self.outgoing);
                outgoing.closed || outgoing.queued_bytes < WINDOW_BYTES
            }
        }
    }

    fn accept(&self) -> io::Result<Arc<dyn Endpoint>> {
        Ok(lock(&self.backlog).pop_front().ok_or(ErrorKind::WouldBlock)?)
    }

    fn receive(&self, buffer: &mut BytesMut, length: usize) -> io::Result<usize> {
        if !self.is_ready(Interest::Read) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let (now, length) = (self.process.world().now(), self.some_of(length));
        let mut incoming = lock(&self.incoming);
        let mut count = 0;
        while count < length
            && let Some((_, packet)) =
                incoming.packets.front_mut().filter(|(arrival, _)| *arrival <= now)
        {
            let bytes = packet.split_to(packet.len().min(length - count));
            buffer.extend_from_slice(&bytes);
            count += bytes.len();
            incoming.packets.pop_front_if(|(_, packet)| packet.is_empty());
        }
        incoming.queued_bytes -= count;
        Ok(count)
    }

    fn send(&self, chunks: &[Bytes], _more: bool) -> io::Result<usize> {
        self.process.ensure_alive()?;
        if !self.is_ready(Interest::Write) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut outgoing = lock(&self.outgoing);
        let path = self.path(self.local, self.peer);
        let knows =
            || lock(&self.incoming).abandoned || self.path(self.peer, self.local) != Path::Blocked;
        if outgoing.closed {
            return if knows() {
                Err(ErrorKind::BrokenPipe.into())
            } else {
                Ok(chunks.iter().map(Bytes::len).sum())
            };
        }
        let mut packet = chunks.concat();
        packet.truncate(self.some_of(packet.len().min(WINDOW_BYTES - outgoing.queued_bytes)));
        let count = packet.len();
        if count > 0 {
            outgoing.queued_bytes += count;
            let delay = if let Path::Slow(delay) = path { delay } else { DELAY };
            outgoing.packets.push_back((self.process.world().after_about(delay), packet.into()));
        }
        Ok(count)
    }

    fn connected(&self) -> io::Result<()> {
        Ok(())
    }

    fn shut_down(&self) {
        *lock(&self.incoming) = Stream { closed: true, abandoned: true, ..Stream::default() };
        lock(&self.outgoing).closed = true;
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        Ok(self.peer)
    }
}

impl Drop for SimSocket {
    fn drop(&mut self) {
        self.shut_down();
    }
}
