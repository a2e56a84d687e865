//! The epoll driver, for where io_uring is forbidden: sockets by readiness, files on threads.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use rustc_hash::FxHashMap;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};

use super::doorbell::Doorbell;
use super::pool::Pool;
use crate::runtime::Socket;
use crate::runtime::op::{Command, Completion, Driver, Op, OpId};
use crate::runtime::socket::{Endpoint, Interest, would_block};

const DOORBELL: u64 = u64::MAX;

/// `epoll_wait` counts its timeout in 31 bits of milliseconds.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

/// A socket that has this many events in a row while nothing is asked of it is no longer watched.
/// It has probably gone to another core.
const MAX_UNWANTED_EVENTS: u8 = 16;

pub struct Epoll {
    epoll: OwnedFd,
    events: Vec<Event>,
    /// By descriptor, so an entry stays until its number is used again.
    sockets: FxHashMap<RawFd, Watched>,
    /// The socket that each waiting operation waits on.
    waiting: FxHashMap<OpId, RawFd>,
    files: FileThreads,
}

struct Watched {
    /// Tells this socket from a later one with the same descriptor.
    endpoint: Weak<dyn Endpoint>,
    /// The waiting operation of each [`Interest`].
    ops: [Option<(OpId, Op)>; 2],
    /// The last receive emptied the socket, and no event has come since.
    drained: bool,
    hung_up: bool,
    unwanted_events: u8,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let files = FileThreads::start()?;
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, &files.outbox.doorbell.0, EventData::new_u64(DOORBELL), flags)?;
        let (sockets, waiting) = Default::default();
        Ok(Self { epoll, events: Vec::with_capacity(1024), sockets, waiting, files })
    }

    /// Tries a socket's operation, and leaves it waiting if the socket is not ready.
    fn attempt(&mut self, id: OpId, mut op: Op) -> Option<Completion> {
        let (socket, interest) = op.waits_for().expect("a socket's operation");
        let fd = socket.0.fd().as_raw_fd();
        let watched = match self.watch(socket) {
            Ok(watched) => watched,
            Err(error) => return Some(Completion { id, op, result: Err(error) }),
        };
        watched.unwanted_events = 0;
        if !(interest == Interest::Read && watched.drained) {
            let result = op.attempt();
            if let (Op::Receive { length, .. }, Ok(count)) = (&op, &result) {
                watched.drained = count < length && !watched.hung_up;
            }
            if !result.as_ref().is_err_and(would_block) {
                return Some(Completion { id, op, result });
            }
        }
        let other = watched.ops[interest as usize].replace((id, op));
        assert!(other.is_none(), "two operations wait on one side of a socket");
        self.waiting.insert(id, fd);
        None
    }

    fn watch(&mut self, socket: &Socket) -> io::Result<&mut Watched> {
        let fd = socket.0.fd().as_raw_fd();
        let is_current =
            |known: &Watched| std::ptr::addr_eq(known.endpoint.as_ptr(), Arc::as_ptr(&socket.0));
        if !self.sockets.get(&fd).is_some_and(is_current) {
            let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
            epoll::add(&self.epoll, socket.0.fd(), EventData::new_u64(fd as u64), flags)?;
            let endpoint = Arc::downgrade(&socket.0);
            self.sockets.insert(
                fd,
                Watched {
                    endpoint,
                    ops: [None, None],
                    drained: false,
                    hung_up: false,
                    unwanted_events: 0,
                },
            );
        }
        Ok(self.sockets.get_mut(&fd).expect("just ensured"))
    }

    fn cancel(&mut self, id: OpId) -> Option<Completion> {
        let ops = &mut self.sockets.get_mut(&self.waiting.remove(&id)?)?.ops;
        let (id, op) = ops.iter_mut().find_map(|op| op.take_if(|(waiting, _)| *waiting == id))?;
        Some(Completion { id, op, result: Err(io::Error::from_raw_os_error(libc::ECANCELED)) })
    }

    fn handle(&mut self, event: Event, completions: &mut Vec<Completion>) {
        let (flags, fd) = (event.flags, event.data.u64() as RawFd);
        let Some(watched) = self.sockets.get_mut(&fd) else { return };
        watched.unwanted_events += 1;
        if watched.unwanted_events >= MAX_UNWANTED_EVENTS {
            let endpoint = self.sockets.remove(&fd).and_then(|watched| watched.endpoint.upgrade());
            // If that fails, its events are only passed over.
            let _ = endpoint.map(|endpoint| epoll::delete(&self.epoll, endpoint.fd()));
            return;
        }
        watched.hung_up |= flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        watched.drained &= !flags.contains(EventFlags::IN) && !watched.hung_up;
        for (id, op) in std::mem::take(&mut watched.ops).into_iter().flatten() {
            self.waiting.remove(&id);
            completions.extend(self.attempt(id, op));
        }
    }
}

impl Driver for Epoll {
    fn name(&self) -> &'static str {
        "epoll"
    }

    fn doorbell(&self) -> Waker {
        self.files.outbox.doorbell.clone().into()
    }

    fn exchange(
        &mut self,
        commands: &mut Vec<Command>,
        patience: Option<Duration>,
        completions: &mut Vec<Completion>,
    ) {
        for command in commands.drain(..) {
            match command {
                Command::Start(id, op) if op.waits_for().is_none() => self.files.queue(id, op),
                Command::Start(id, op) => completions.extend(self.attempt(id, op)),
                Command::Cancel(id) => completions.extend(self.cancel(id)),
            }
        }
        self.files.start_writes();

        let patience = if completions.is_empty() { patience } else { Some(Duration::ZERO) };
        let timeout = patience.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP).try_into().ok();
        let mut events = std::mem::take(&mut self.events);
        match epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => panic!("epoll_wait: {error}"),
        }
        events.drain(..).for_each(|event| self.handle(event, completions));
        self.events = events;
        self.files.collect(completions);
    }
}

/// Runs file operations. Each kind has its own threads, so that appends never wait behind syncs
/// or cold reads.
struct FileThreads {
    writers: Pool,
    readers: Pool,
    syncers: Pool,
    /// This turn's buffered writes, which go to a thread together.
    writes: Vec<(OpId, Op)>,
    in_flight: usize,
    outbox: Arc<Outbox>,
    finished: Receiver<Completion>,
}

struct Outbox {
    finished: Sender<Completion>,
    doorbell: Arc<Doorbell>,
    rung: AtomicBool,
}

impl FileThreads {
    fn start() -> io::Result<Self> {
        let (sender, finished) = crossbeam_channel::unbounded();
        Ok(Self {
            writers: Pool::start("write", 2)?,
            readers: Pool::start("read", 4)?,
            syncers: Pool::start("sync", 10)?,
            writes: Vec::new(),
            in_flight: 0,
            outbox: Arc::new(Outbox {
                finished: sender,
                doorbell: Doorbell::new()?,
                rung: false.into(),
            }),
            finished,
        })
    }

    fn queue(&mut self, id: OpId, op: Op) {
        self.in_flight += 1;
        match op {
            Op::Read { .. } | Op::FillPipe { .. } => self.run(&self.readers, vec![(id, op)]),
            Op::Sync { .. } | Op::StartWriteback { .. } | Op::Write { durably: true, .. } => {
                self.run(&self.syncers, vec![(id, op)])
            }
            _ => self.writes.push((id, op)),
        }
    }

    fn start_writes(&mut self) {
        if !self.writes.is_empty() {
            let writes = std::mem::take(&mut self.writes);
            self.run(&self.writers, writes);
        }
    }

    fn run(&self, pool: &Pool, ops: Vec<(OpId, Op)>) {
        let outbox = self.outbox.clone();
        pool.run(Box::new(move || {
            for (id, mut op) in ops {
                let result = op.attempt();
                outbox
                    .finished
                    .send(Completion { id, op, result })
                    .expect("the driver waits for us");
            }
            if !outbox.rung.swap(true, Ordering::AcqRel) {
                outbox.doorbell.ring();
            }
        }));
    }

    fn collect(&mut self, completions: &mut Vec<Completion>) {
        self.outbox.rung.swap(false, Ordering::AcqRel);
        completions.extend(self.finished.try_iter().inspect(|_| self.in_flight -= 1));
    }
}

impl Drop for FileThreads {
    /// No write may land after its core has ended.
    fn drop(&mut self) {
        self.finished.iter().take(self.in_flight).for_each(drop);
    }
}
