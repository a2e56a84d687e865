//! Executors, timers, mailboxes, files and sockets: everything through which a node meets the world.
//!
//! A *core* is one thread with one executor and one driver. In a *turn* it hands out completions,
//! runs every task that is ready, and submits what those tasks asked for in one system call. Tasks
//! run in the order in which they were woken, so a task that another wakes runs after all that the
//! turn began with, and sees their work as one batch.
//!
//! The same code runs on three drivers: io_uring, epoll, and the seeded simulator in [`sim`].
//! Operations own their buffers, so dropping one never frees memory that the kernel still holds.

mod buffers;
mod direct;
mod disk;
mod executor;
mod file;
mod host;
pub mod mailbox;
mod notify;
mod op;
mod os;
pub mod sim;
mod socket;
mod time;

#[cfg(test)]
mod tests;

pub use async_task::Task;
pub use buffers::BufferPool;
pub use direct::{
    BLOCK_BYTES, DirectBuffer, aligned_buffer, aligned_zeros, allow_only_requested_huge_pages,
};
pub use disk::{DirEntry, Disk, FileError, Open};
pub use executor::{Load, load, spawn, yield_now};
pub use file::{Chunks, File};
pub use host::{
    cpus, disk, driver_name, host_name, random, resolve, start_core, unblock,
    unblock_in_background, unix_millis,
};
pub use notify::Notify;
pub use os::{DriverChoice, block_on, stop_signal};
pub use socket::{Listener, Socket};
pub use time::{Instant, now, sleep, sleep_until, timeout_at, turn_time};
/// Wakes one waiter on any core, or the next to wait.
pub use tokio::sync::Notify as Signal;
pub use tokio::sync::{
    Mutex, MutexGuard, OwnedSemaphorePermit, Semaphore, SemaphorePermit, oneshot,
};
