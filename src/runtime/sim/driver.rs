//! The simulator's driver. File operations take a random time, and so complete out of order.

use std::any::Any;
use std::io;
use std::task::Waker;
use std::time::Duration;

use super::World;
use super::disk::SimFile;
use crate::runtime::op::{Command, Completion, Driver, Op, OpId};
use crate::runtime::socket::would_block;
use crate::runtime::{File, Instant};

pub struct SimDriver {
    world: World,
    pending: Vec<Pending>,
}

struct Pending {
    id: OpId,
    op: Op,
    due: Instant,
    /// A sync covers only the changes that were made before it started.
    changes_at_start: u64,
    result: Option<io::Result<usize>>,
}

impl SimDriver {
    pub fn new(world: World) -> Self {
        Self { world, pending: Vec::new() }
    }

    fn start(&mut self, id: OpId, op: Op) {
        let due = match &op {
            Op::Sync { file } | Op::Write { file, durably: true, .. } => {
                self.world.after_about(simulated(file).sync_time())
            }
            _ if op.waits_for().is_none() => self.world.after_about(Duration::from_micros(20)),
            _ => self.world.now(),
        };
        let changes_at_start =
            if let Op::Sync { file } = &op { simulated(file).changes() } else { 0 };
        self.pending.push(Pending { id, op, due, changes_at_start, result: None });
    }
}

impl Driver for SimDriver {
    fn name(&self) -> &'static str {
        "simulator"
    }

    fn doorbell(&self) -> Waker {
        Waker::noop().clone()
    }

    fn exchange(
        &mut self,
        commands: &mut Vec<Command>,
        _: Option<Duration>,
        completions: &mut Vec<Completion>,
    ) {
        for command in commands.drain(..) {
            match command {
                Command::Start(id, op) => self.start(id, op),
                Command::Cancel(id) => {
                    if let Some(pending) = self.pending.iter_mut().find(|pending| pending.id == id)
                    {
                        pending.result = Some(Err(io::Error::from_raw_os_error(libc::ECANCELED)));
                    }
                }
            }
        }
        let now = self.world.now();
        for Pending { id, op, result, .. } in
            self.pending.extract_if(.., |pending| pending.advance(now))
        {
            completions.push(Completion { id, op, result: result.expect("it has ended") });
        }
    }
}

impl Pending {
    /// Returns whether the operation has ended.
    fn advance(&mut self, now: Instant) -> bool {
        if self.result.is_none() && self.due <= now {
            let result = match &mut self.op {
                Op::Sync { file } => {
                    simulated(file).sync_changes_before(self.changes_at_start).map(|()| 0)
                }
                op => op.attempt(),
            };
            self.result = Some(result).filter(|result| !result.as_ref().is_err_and(would_block));
        }
        self.result.is_some()
    }
}

fn simulated(file: &File) -> &SimFile {
    (file.handle() as &dyn Any).downcast_ref().expect("a simulated core has only simulated files")
}
