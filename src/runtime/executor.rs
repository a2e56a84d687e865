//! One core's tasks and its turn. Wakers work from any thread, and disturb a core only if it sleeps.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::{Poll, Waker};
use std::time::Duration;

use async_task::{Runnable, Task};
use crossbeam_channel::{Receiver, Sender};
use slab::Slab;

use super::Instant;
use super::host::Host;
use super::op::{Completion, Driver, Ops};
use super::socket::Pipes;
use super::time::Timers;

/// Tasks that keep waking each other cannot hold back I/O for longer than this many polls.
const POLLS_PER_TURN: usize = 16_384;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Core>>> = const { RefCell::new(None) };
}

/// What tasks can reach of the core that they run on.
pub(super) struct Core {
    pub host: Arc<dyn Host>,
    pub driver_name: &'static str,
    pub ops: RefCell<Ops>,
    pub timers: RefCell<Timers>,
    pub pipes: RefCell<Pipes>,
    /// The clocks as they were first read in this turn.
    turn_time: Cell<Option<Instant>>,
    turn_millis: Cell<Option<i64>>,
    ready: RefCell<VecDeque<Runnable>>,
    yielded: RefCell<Vec<Waker>>,
    /// Every unfinished task, so that a core that ends can drop them all.
    tasks: RefCell<Slab<Waker>>,
    remote: Arc<Remote>,
    turns: Cell<u64>,
}

impl Core {
    pub fn turn_time(&self) -> Instant {
        once(&self.turn_time, || self.host.now())
    }

    pub fn turn_millis(&self) -> i64 {
        once(&self.turn_millis, || self.host.unix_millis())
    }
}

fn once<T: Copy>(cache: &Cell<Option<T>>, read: impl FnOnce() -> T) -> T {
    let value = cache.get().unwrap_or_else(read);
    cache.set(Some(value));
    value
}

/// How other threads hand a core its woken tasks. It holds each task at most once.
struct Remote {
    woken: Sender<Runnable>,
    asleep: AtomicBool,
    doorbell: Waker,
}

impl Remote {
    fn schedule(self: &Arc<Self>, task: Runnable) {
        CURRENT.with_borrow(|current| match current {
            Some(core) if Arc::ptr_eq(&core.remote, self) => {
                core.ready.borrow_mut().push_back(task)
            }
            _ => {
                self.woken.send(task).expect("a core ends only after its last task");
                // Pairs with the fence in `submit`: either it sees our task or we see it asleep.
                fence(Ordering::SeqCst);
                if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
                {
                    self.doorbell.wake_by_ref();
                }
            }
        });
    }
}

pub(super) fn with_core<T>(use_core: impl FnOnce(&Rc<Core>) -> T) -> T {
    CURRENT.with_borrow(|core| use_core(core.as_ref().expect("call this inside runtime::block_on")))
}

/// Runs `future` on the calling core. Dropping the task cancels it; detaching it does not.
pub fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    struct Listed(Rc<Core>, usize);
    impl Drop for Listed {
        fn drop(&mut self) {
            let _waker = self.0.tasks.borrow_mut().remove(self.1);
        }
    }

    with_core(|core| {
        let listed = Listed(core.clone(), core.tasks.borrow().vacant_key());
        let remote = core.remote.clone();
        let future = async move {
            let _listed = listed;
            future.await
        };
        let (runnable, task) = async_task::spawn_local(future, move |task| remote.schedule(task));
        core.tasks.borrow_mut().insert(runnable.waker());
        core.ready.borrow_mut().push_back(runnable);
        task
    })
}

/// Waits for the next turn, so that long work can be sliced.
pub async fn yield_now() {
    let turn = with_core(|core| core.turns.get());
    poll_fn(|context| {
        with_core(|core| {
            if core.turns.get() != turn {
                return Poll::Ready(());
            }
            core.yielded.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
    })
    .await;
}

/// How much the calling core has done since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub turns: u64,
    pub cpu_time: Duration,
}

pub fn load() -> Load {
    with_core(|core| Load { turns: core.turns.get(), cpu_time: core.host.thread_cpu_time() })
}

/// A core with its driver.
pub(super) struct Executor {
    core: Rc<Core>,
    driver: Box<dyn Driver>,
    woken: Receiver<Runnable>,
    completions: Vec<Completion>,
}

/// While this lives, the thread's free functions reach one executor's core.
pub(super) struct Entered(Option<Rc<Core>>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Executor {
    pub fn new(host: Arc<dyn Host>, driver: Box<dyn Driver>) -> Self {
        let (sender, woken) = crossbeam_channel::unbounded();
        let remote = Remote { woken: sender, asleep: false.into(), doorbell: driver.doorbell() };
        let core = Core {
            host,
            driver_name: driver.name(),
            ops: RefCell::default(),
            timers: RefCell::default(),
            pipes: RefCell::default(),
            turn_time: Cell::new(None),
            turn_millis: Cell::new(None),
            ready: RefCell::default(),
            yielded: RefCell::default(),
            tasks: RefCell::default(),
            remote: Arc::new(remote),
            turns: Cell::new(0),
        };
        Self { core: Rc::new(core), driver, woken, completions: Vec::new() }
    }

    pub fn enter(&self) -> Entered {
        Entered(CURRENT.replace(Some(self.core.clone())))
    }

    /// Runs everything that is ready, without blocking. Returns whether there was anything.
    pub fn turn(&mut self) -> bool {
        let core = &self.core;
        core.turns.set(core.turns.get() + 1);
        core.turn_time.set(None);
        core.turn_millis.set(None);
        core.ready.borrow_mut().extend(self.woken.try_iter());
        let any_completed = !self.completions.is_empty();
        for completion in self.completions.drain(..) {
            core.ops.borrow_mut().complete(completion);
        }
        core.timers.borrow_mut().fire(|| core.turn_time());
        core.yielded.borrow_mut().drain(..).for_each(Waker::wake);

        let ready = std::iter::from_fn(|| core.ready.borrow_mut().pop_front());
        ready.take(POLLS_PER_TURN).map(Runnable::run).count() > 0 || any_completed
    }

    /// Gives the driver this turn's operations and collects completions. With nothing to run, a
    /// real driver sleeps until there is something.
    pub fn submit(&mut self) {
        let core = &self.core;
        let mut patience = Some(Duration::ZERO);
        if core.ready.borrow().is_empty() && core.yielded.borrow().is_empty() {
            core.remote.asleep.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            if self.woken.is_empty() {
                patience = self.next_timer().map(|deadline| deadline - core.host.now());
            }
        }
        self.driver.exchange(&mut core.ops.borrow_mut().commands, patience, &mut self.completions);
        core.remote.asleep.store(false, Ordering::Relaxed);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.core.timers.borrow().next()
    }
}

impl Drop for Executor {
    /// Drops every task on this thread. Another thread may be halfway through waking one.
    fn drop(&mut self) {
        let _entered = self.enter();
        while !self.core.tasks.borrow().is_empty() {
            let wakers: Vec<_> = self.core.tasks.borrow().iter().map(|(_, w)| w.clone()).collect();
            wakers.into_iter().for_each(Waker::wake);
            drop(self.core.ready.take());
            self.woken.try_iter().for_each(drop);
        }
        drop(self.core.ready.take());
    }
}
