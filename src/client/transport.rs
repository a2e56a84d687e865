//! The client's event loop: tokio-uring, or plain tokio where io_uring is forbidden.

use std::io;

use super::Error;

const RING_ENTRIES: u32 = 1024;

/// How sockets reach the kernel in the running event loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Ring,
    Epoll,
}

/// Runs `task` to its end on this thread. It may use [`tokio::task::spawn_local`].
pub fn block_on<T, E: From<Error>>(
    task: impl AsyncFnOnce(Transport) -> Result<T, E>,
) -> Result<T, E> {
    if let Ok(runtime) = ring_runtime() {
        return runtime.block_on(task(Transport::Ring));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    tokio::task::LocalSet::new()
        .block_on(&runtime.map_err(Error::EventLoop)?, task(Transport::Epoll))
}

fn ring_runtime() -> io::Result<tokio_uring::Runtime> {
    // Otherwise each response interrupts our core, at the expense of a local broker's core.
    let mut ring = tokio_uring::uring_builder();
    ring.setup_coop_taskrun();
    tokio_uring::Runtime::new(tokio_uring::builder().entries(RING_ENTRIES).uring_builder(&ring))
}

impl Transport {
    /// Lets the event loop submit and reap I/O once, without sleeping.
    pub async fn turn(self) -> io::Result<()> {
        match self {
            // tokio-uring submits only when its thread parks, which a bare yield prevents.
            Self::Ring => tokio_uring::no_op().await?,
            Self::Epoll => tokio::task::yield_now().await,
        }
        Ok(())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "io_uring",
            Self::Epoll => "epoll",
        }
    }
}
