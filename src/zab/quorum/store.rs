//! The quorum's directory: finding the log or making one, and the task that writes it.

use std::path::Path;
use std::time::Duration;

use super::log::{Log, Owner};
use super::{Event, Options};
use crate::runtime::mailbox::{Address, Mailbox};
use crate::runtime::{self, Disk, FileError, unblock};
use crate::storage::{Id, StorageError};
use crate::zab::{Datum, Entry, History, Identity, State};

pub const LOG_FILE: &str = "log";
const DAMAGED_FILE: &str = "log.damaged";

/// An old copy of a voter's log has forgotten promises, and does not know it.
const CURE: &str =
    "if other nodes have the metadata, pass --join; only if none has, restore it from a backup";

const PAUSE_WHEN_FULL: Duration = Duration::from_millis(100);

pub struct Opened<P> {
    pub log: Log,
    pub history: History<P>,
    /// A log was once set aside here, so this is no place to found a cluster.
    pub was_damaged: bool,
}

/// A new log has a new identity, so the node counts for nothing until the voters have taken it in.
pub async fn open<P: Datum>(options: &Options) -> Result<Opened<P>, StorageError> {
    let (directory, has_peers) = (options.directory.clone(), options.network.is_some());
    let (found, was_damaged) = unblock(move |disk| find(disk, &directory, has_peers)).await?;
    let path = options.directory.join(LOG_FILE);
    let (log, history) = match found {
        Some(found) => found,
        None if !has_peers && (was_damaged || options.founders.is_empty()) => {
            return Err(lost(&options.directory));
        }
        None => {
            let identity = Identity { node: options.node, directory: Id::random() };
            let owner = Owner { identity, home: options.home };
            (Log::create::<P>(path.clone(), owner, Vec::new()).await?, History::default())
        }
    };
    let complaint = match log.owner() {
        owner if owner.home != options.home => {
            "comes from another data directory; put this one's own back".to_owned()
        }
        Owner { identity: Identity { node, .. }, .. } if node != options.node => format!(
            "belongs to node {node}, and this is node {}; pass --node-id {node}, or choose another data directory",
            options.node
        ),
        _ => return Ok(Opened { log, history, was_damaged }),
    };
    Err(StorageError::Unusable(format!("{} {complaint}", path.display())))
}

pub fn lost(directory: &Path) -> StorageError {
    StorageError::Unusable(format!("{} has lost the metadata; {CURE}", directory.display()))
}

type Found<P> = (Option<(Log, History<P>)>, bool);

fn find<P: Datum>(
    disk: &Disk,
    directory: &Path,
    has_peers: bool,
) -> Result<Found<P>, StorageError> {
    disk.create_dirs_durably(directory)?;
    let (path, aside) = (directory.join(LOG_FILE), directory.join(DAMAGED_FILE));
    let found = match Log::read(disk, &path) {
        Err(damage @ StorageError::Damaged { .. }) if has_peers => {
            tracing::error!(
                "{damage}; it is kept as {DAMAGED_FILE}, and this node will not vote until it has recovered from its peers; only if it has none, restore the log from a backup"
            );
            disk.rename(&path, &aside)?;
            disk.sync_dir(directory)?;
            None
        }
        Err(damage @ StorageError::Damaged { .. }) => {
            return Err(StorageError::Unusable(format!("{damage}; {CURE}")));
        }
        found => found?,
    };
    Ok((found, disk.list(directory)?.iter().any(|entry| entry.name == DAMAGED_FILE)))
}

pub struct Write<P> {
    pub entries: Vec<Entry<P>>,
    /// A whole log that has the same effect as appending `entries`.
    pub trimmed: Option<Vec<Entry<P>>>,
}

pub async fn keep_writing<S: State>(
    mut log: Log,
    growth_bytes: u64,
    mut writes: Mailbox<Write<S::Payload>>,
    events: Address<Event<S>>,
) {
    loop {
        match write(&mut log, writes.receive().await).await {
            Ok(()) => events.send(Event::Stored { wants_trimming: log.has_grown_by(growth_bytes) }),
            Err(error) => return events.send(Event::Failed(error)),
        }
        log.seal().await;
    }
}

/// A shortage is waited out: the peer has acted on these entries, so they cannot be taken back.
async fn write<P: Datum>(
    log: &mut Log,
    Write { entries, trimmed }: Write<P>,
) -> Result<(), FileError> {
    if let Some(trimmed) = trimmed {
        match log.replace(trimmed).await {
            Err(error) if error.is_shortage() => tracing::error!("the log is not trimmed: {error}"),
            outcome => return outcome,
        }
    }
    let mut has_complained = false;
    loop {
        match log.append(&entries).await {
            Err(error) if error.is_shortage() => {
                if !std::mem::replace(&mut has_complained, true) {
                    tracing::error!("{error}; no change can be saved here until there is room");
                }
                runtime::sleep(PAUSE_WHEN_FULL).await;
            }
            outcome => return outcome,
        }
    }
}
