//! Listening, and dealing new connections out to the shards.

use std::io::ErrorKind;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};

use super::NodeError;
use crate::broker::ShardAddress;
use crate::config::HostPort;
use crate::runtime::{self, Listener, Semaphore};

/// The ring of a process that was killed holds its port until the kernel has torn it down. That
/// takes seconds while every core is busy.
const BIND_PATIENCE: Duration = Duration::from_secs(10);

/// How long callers wait in the backlog of a node that has yet to find its quorum.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(2);

/// `flag` is how the user would choose another address.
pub async fn bind(address: &HostPort, flag: &str) -> Result<Listener, NodeError> {
    let explain = |cause: std::io::Error| {
        let cure = match cause.kind() {
            ErrorKind::AddrInUse => {
                format!("stop what is using it, or choose another port with {flag}")
            }
            ErrorKind::PermissionDenied => format!("choose a port from 1024 up with {flag}"),
            _ => format!("give one of this machine's addresses with {flag}"),
        };
        NodeError::Listen { address: address.clone(), cause, cure }
    };
    let resolved = runtime::resolve(&address.host, address.port).await.map_err(explain)?;
    let deadline = runtime::now() + BIND_PATIENCE;
    loop {
        match Listener::bind(resolved) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && runtime::now() < deadline => {
                runtime::sleep(Duration::from_millis(2)).await;
            }
            outcome => return outcome.map_err(explain),
        }
    }
}

/// Awaits `start`. If that drags on, callers are hung up on meanwhile, so that they try another node.
pub async fn turning_away<T>(
    listeners: [Option<&Listener>; 2],
    start: impl Future<Output = T>,
) -> T {
    let turn_away = async |listener: &Listener| {
        runtime::sleep(BACKLOG_PATIENCE).await;
        loop {
            drop(listener.next().await);
        }
    };
    match select(pin!(start), join_all(listeners.into_iter().flatten().map(&turn_away))).await {
        Either::Left((output, _)) => output,
        Either::Right(_) => unreachable!("there is a client listener"),
    }
}

pub async fn keep_accepting(listener: Listener, shards: Rc<[ShardAddress]>, limit: usize) {
    let (admissions, mut has_warned) = (Arc::new(Semaphore::new(limit)), false);
    for shard in shards.iter().cycle() {
        if admissions.available_permits() == 0 && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                "there are {limit} connections, so new ones wait; raise max.connections or the file limit (ulimit -n)"
            );
        }
        let admission = admissions.clone().acquire_owned().await.expect("it is never closed");
        let socket = listener.next().await;
        shard.tell(|shard| shard.adopt(socket, admission));
    }
}
