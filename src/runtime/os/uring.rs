//! The io_uring driver: one ring, entered once a turn.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

use super::doorbell::Doorbell;
use super::network::{poll_flags, send_flags};
use crate::runtime::op::{Command, Completion, Driver, MAX_CHUNKS, Op, OpId};
use crate::runtime::socket::Pipe;

const SUBMISSION_ENTRIES: u32 = 512;
/// More completions than this wait in the kernel; none is dropped.
const COMPLETION_ENTRIES: u32 = 4096;

/// Kernel threads for file operations. Storage keeps its slow operations well below this, so that
/// an append always finds one.
const MAX_WORKERS: u32 = 24;

/// `user_data` of the entries that are not operations.
const DOORBELL: u64 = u64::MAX;
const CANCELLATION: u64 = u64::MAX - 1;

/// `IORING_RECVSEND_POLL_FIRST`.
const POLL_FIRST: u16 = 1;

/// Why a ring could not be made, in an operator's words.
pub fn explain(error: &io::Error) -> String {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "a seccomp profile (such as Docker's default) or kernel.io_uring_disabled forbids it"
        }
        Some(libc::ENOSYS) => "the kernel lacks it, or a seccomp profile hides it",
        Some(libc::EINVAL) => "the kernel is older than Linux 6.1",
        Some(libc::ENOMEM) => "the limit on locked memory (ulimit -l) is too small",
        _ => "the kernel refused",
    };
    format!("{cause} ({error})")
}

pub struct Ring {
    ring: IoUring,
    /// What the kernel may be using, by operation id. Only `reap` empties a slot.
    slots: Vec<Option<Slot>>,
    in_flight: usize,
    doorbell: Arc<Doorbell>,
    doorbell_watched: bool,
}

struct Slot {
    op: Op,
    /// For writes of several chunks. It is boxed, so it stays put when `slots` grows.
    vectors: Option<Box<Vectors>>,
}

struct Vectors {
    iovecs: Vec<libc::iovec>,
    message: libc::msghdr,
}

impl Ring {
    /// The ring's kernel workers share `cpu` with its thread, where the pages are in cache.
    pub fn new(cpu: Option<usize>) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)?;
        ring.submitter().register_iowq_max_workers(&mut [MAX_WORKERS, MAX_WORKERS])?;
        if let Some(cpu) = cpu.filter(|&cpu| cpu < libc::CPU_SETSIZE as usize) {
            // SAFETY: A CPU set is plain bits, and `cpu` is within it.
            let set = unsafe {
                let mut set = std::mem::zeroed();
                libc::CPU_SET(cpu, &mut set);
                set
            };
            // Unpinned workers are slower, but as correct.
            let _ = ring.submitter().register_iowq_aff(&set);
        }
        let doorbell = Doorbell::new()?;
        Ok(Self { ring, slots: Vec::new(), in_flight: 0, doorbell, doorbell_watched: false })
    }

    fn start(&mut self, id: OpId, op: Op) {
        if self.slots.len() <= id {
            self.slots.resize_with(id + 1, || None);
        }
        assert!(self.slots[id].is_none(), "operation {id} is already in flight");
        let entry = self.slots[id].insert(Slot { op, vectors: None }).entry();
        self.in_flight += 1;
        // SAFETY: The kernel may use the entry's buffers and descriptors until it completes. The
        // slot owns them all, and the bytes are on the heap. Only `reap` releases a slot, on that
        // completion, even after a cancel. Our `Drop` reaps every slot first.
        unsafe { self.push(&entry.user_data(id as u64)) };
    }

    fn cancel(&mut self, id: OpId) {
        let entry = opcode::AsyncCancel::new(id as u64).build().user_data(CANCELLATION);
        // SAFETY: The entry refers to no memory.
        unsafe { self.push(&entry) };
    }

    fn watch_doorbell(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.doorbell.0.as_raw_fd()), libc::POLLIN as u32);
        // SAFETY: The entry refers to no memory, and the descriptor lives as long as we do.
        unsafe { self.push(&poll.multi(true).build().user_data(DOORBELL)) };
        self.doorbell_watched = true;
    }

    /// # Safety
    /// All that `entry` refers to must stay valid until it completes.
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: The caller's promise is the one that this needs.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            self.enter(Some(Duration::ZERO));
        }
    }

    /// Submits the queue, lets the kernel finish deferred work, and waits for one completion.
    fn enter(&mut self, patience: Option<Duration>) {
        let submitter = self.ring.submitter();
        let result = match patience {
            None => submitter.submit_and_wait(1),
            Some(patience) => {
                let timeout = Timespec::from(patience);
                submitter.submit_with_args(1, &SubmitArgs::new().timespec(&timeout))
            }
        };
        if let Err(error) = result {
            let passing = [libc::ETIME, libc::EINTR, libc::EBUSY, libc::EAGAIN];
            assert!(passing.map(Some).contains(&error.raw_os_error()), "io_uring_enter: {error}");
        }
    }

    fn reap(&mut self, completions: &mut Vec<Completion>) {
        for entry in self.ring.completion() {
            match entry.user_data() {
                DOORBELL => self.doorbell_watched = cqueue::more(entry.flags()),
                CANCELLATION => {}
                id => {
                    let slot = self.slots[id as usize].take().expect("it was started");
                    self.in_flight -= 1;
                    completions.push(slot.complete(id as OpId, entry.result()));
                }
            }
        }
    }
}

impl Driver for Ring {
    fn name(&self) -> &'static str {
        "io_uring"
    }

    fn doorbell(&self) -> Waker {
        self.doorbell.clone().into()
    }

    fn exchange(
        &mut self,
        commands: &mut Vec<Command>,
        patience: Option<Duration>,
        completions: &mut Vec<Completion>,
    ) {
        if !self.doorbell_watched {
            self.watch_doorbell();
        }
        for command in commands.drain(..) {
            match command {
                Command::Start(id, op) => self.start(id, op),
                Command::Cancel(id) => self.cancel(id),
            }
        }
        self.enter(patience);
        self.reap(completions);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        for id in 0..self.slots.len() {
            if self.slots[id].is_some() {
                self.cancel(id);
            }
        }
        while self.in_flight > 0 {
            self.enter(None);
            self.reap(&mut Vec::new());
        }
    }
}

impl Slot {
    fn entry(&mut self) -> squeue::Entry {
        let fd = |fd: BorrowedFd<'_>| Fd(fd.as_raw_fd());
        let count = |length: usize| length.min(i32::MAX as usize) as u32;
        match &mut self.op {
            Op::Read { file, position, buffer, length } => {
                let room = buffer.spare_capacity_mut()[..*length].as_mut_ptr().cast();
                opcode::Read::new(fd(file.handle().fd()), room, count(*length))
                    .offset(*position)
                    .build()
            }
            Op::Write { file, position, chunks, durably } => {
                let (fd, flags) =
                    (fd(file.handle().fd()), if *durably { libc::RWF_DSYNC } else { 0 });
                if let [chunk] = &chunks[..] {
                    let write = opcode::Write::new(fd, chunk.as_ptr(), count(chunk.len()));
                    return write.offset(*position).rw_flags(flags).build();
                }
                let iovecs = &self.vectors.insert(Vectors::of(chunks)).iovecs;
                let write = opcode::Writev::new(fd, iovecs.as_ptr(), count(iovecs.len()));
                write.offset(*position).rw_flags(flags).build()
            }
            Op::Sync { file } => {
                opcode::Fsync::new(fd(file.handle().fd())).flags(FsyncFlags::DATASYNC).build()
            }
            Op::Allocate { file, position, length } => {
                let allocate = opcode::Fallocate::new(fd(file.handle().fd()), *length);
                allocate.offset(*position).mode(libc::FALLOC_FL_KEEP_SIZE).build()
            }
            Op::StartWriteback { file, position, length } => {
                let range = opcode::SyncFileRange::new(fd(file.handle().fd()), *length);
                range.offset(*position).flags(libc::SYNC_FILE_RANGE_WRITE).build()
            }
            Op::FillPipe { file, position, pipe, length } => {
                let (from, to) = (fd(file.handle().fd()), Fd(pipe.writer.as_raw_fd()));
                let splice = opcode::Splice::new(from, *position as i64, to, -1, count(*length));
                splice.flags(libc::SPLICE_F_NONBLOCK).build()
            }
            Op::Receive { socket, buffer, length, expect_wait } => {
                let room = buffer.spare_capacity_mut()[..*length].as_mut_ptr().cast();
                let receive = opcode::Recv::new(fd(socket.0.fd()), room, count(*length));
                receive.ioprio(if *expect_wait { POLL_FIRST } else { 0 }).build()
            }
            Op::Send { socket, chunks, more } => {
                let (fd, flags) = (fd(socket.0.fd()), send_flags(*more));
                if let [chunk] = &chunks[..] {
                    return opcode::Send::new(fd, chunk.as_ptr(), count(chunk.len()))
                        .flags(flags)
                        .build();
                }
                let message = &self.vectors.insert(Vectors::of(chunks)).message;
                opcode::SendMsg::new(fd, message).flags(flags as u32).build()
            }
            Op::DrainPipe { socket, pipe, length, more } => {
                let (from, to) = (Fd(pipe.reader.as_raw_fd()), fd(socket.0.fd()));
                let splice = opcode::Splice::new(from, -1, to, -1, count(*length));
                splice.flags(Pipe::drain_flags(*more).bits()).build()
            }
            Op::Ready { socket, interest } => {
                opcode::PollAdd::new(fd(socket.0.fd()), poll_flags(*interest).bits().into()).build()
            }
        }
    }

    fn complete(self, id: OpId, result: i32) -> Completion {
        let mut op = self.op;
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        if let (Op::Read { buffer, .. } | Op::Receive { buffer, .. }, Ok(count)) =
            (&mut op, &result)
        {
            // SAFETY: The kernel has written this many bytes to the start of the spare capacity.
            unsafe { buffer.set_len(buffer.len() + count) };
        }
        Completion { id, op, result }
    }
}

impl Vectors {
    fn of(chunks: &[Bytes]) -> Box<Self> {
        let iovec = |chunk: &Bytes| libc::iovec {
            iov_base: chunk.as_ptr().cast_mut().cast(),
            iov_len: chunk.len(),
        };
        let mut iovecs: Vec<_> = chunks.iter().take(MAX_CHUNKS).map(iovec).collect();
        // SAFETY: All zeros is a valid `msghdr`: no address, no data and no control messages.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        message.msg_iov = iovecs.as_mut_ptr();
        message.msg_iovlen = iovecs.len() as _;
        Box::new(Self { iovecs, message })
    }
}
