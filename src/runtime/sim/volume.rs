//! What a simulated disk holds: for each file and directory, what is durable and what came since.
//!
//! It promises no more than POSIX does. After a power cut, each unsynced change to a directory
//! and each unsynced sector of a file is there or not, independently of all the others.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path};
use std::time::Duration;

use bytes::Bytes;

use super::Machine;

const SECTOR_BYTES: usize = 512;

pub type InodeId = usize;
const ROOT: InodeId = 0;

/// A kill or a power cut.
type Crash = fn(&Machine);

pub struct Volume {
    inodes: Vec<Inode>,
    pub change_count: u64,
    pub faults: Faults,
}

#[derive(Default)]
pub struct Faults {
    /// With how many more changes are made before it.
    pub crash: Option<(u64, Crash)>,
    pub syncs_until_failure: Option<u64>,
    pub full: bool,
    pub sync_delay: Duration,
}

#[derive(Default)]
pub struct Inode {
    pub is_dir: bool,
    pub current: Contents,
    durable: Contents,
    /// Each with the volume's `change_count` when it was made.
    unsynced: Vec<(u64, Change)>,
    pub allocated_bytes: usize,
    pub modified_millis: i64,
    pub locked: bool,
}

#[derive(Clone, Default)]
pub struct Contents {
    pub bytes: Vec<u8>,
    pub entries: BTreeMap<String, InodeId>,
}

pub enum Change {
    Write {
        position: usize,
        bytes: Bytes,
    },
    Resize(usize),
    /// Creates, removes or (with both) renames, in one step.
    Relink {
        remove: Option<String>,
        add: Option<(String, InodeId)>,
    },
}

impl Default for Volume {
    fn default() -> Self {
        let root = Inode { is_dir: true, ..Inode::default() };
        Self { inodes: vec![root], change_count: 0, faults: Faults::default() }
    }
}

impl Volume {
    pub fn inode(&mut self, id: InodeId) -> &mut Inode {
        &mut self.inodes[id]
    }

    pub fn find(&self, path: &Path) -> io::Result<InodeId> {
        path.components().try_fold(ROOT, |directory, component| match component {
            Component::Normal(name) => {
                let entries = &self.inodes[directory].current.entries;
                entries.get(&*name.to_string_lossy()).copied().ok_or(io::ErrorKind::NotFound.into())
            }
            _ => Ok(directory),
        })
    }

    /// The directory that holds `path`, and its name there.
    pub fn split(&self, path: &Path) -> io::Result<(InodeId, String)> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::AlreadyExists)?;
        Ok((self.find(parent)?, name.to_string_lossy().into_owned()))
    }

    pub fn create(&mut self, path: &Path, is_dir: bool) -> io::Result<InodeId> {
        let (directory, name) = self.split(path)?;
        if self.inodes[directory].current.entries.contains_key(&name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.ensure_space()?;
        let id = self.inodes.len();
        self.inodes.push(Inode { is_dir, ..Inode::default() });
        self.change(directory, Change::Relink { remove: None, add: Some((name, id)) });
        Ok(id)
    }

    pub fn ensure_space(&self) -> io::Result<()> {
        if self.faults.full { Err(io::Error::from_raw_os_error(libc::ENOSPC)) } else { Ok(()) }
    }

    pub fn change(&mut self, id: InodeId, change: Change) {
        let inode = &mut self.inodes[id];
        inode.current.apply(&change);
        inode.unsynced.push((self.change_count, change));
    }

    /// Makes durable those changes to one inode that were made within `changes`.
    pub fn sync(&mut self, id: InodeId, changes: std::ops::RangeInclusive<u64>) -> io::Result<()> {
        let Inode { durable, unsynced, .. } = &mut self.inodes[id];
        let covered = unsynced.extract_if(.., |(made, _)| changes.contains(made));
        let countdown = self.faults.syncs_until_failure;
        self.faults.syncs_until_failure = countdown.and_then(|left| left.checked_sub(1));
        if countdown == Some(0) {
            // As on Linux, the pages stay readable and count as clean, so a retry would succeed.
            covered.for_each(drop);
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        covered.for_each(|(_, change)| durable.apply(&change));
        Ok(())
    }

    pub fn unlock_all(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.locked = false);
    }

    pub fn lose_unsynced(&mut self, chance: &mut fastrand::Rng) {
        let survival = chance.choice([0.0, 0.5, 0.9, 1.0]).expect("there are choices");
        let mut survives = || chance.f64() < survival;
        for inode in &mut self.inodes {
            for (_, change) in inode.unsynced.drain(..) {
                inode.durable.apply_torn(change, &mut survives);
            }
            inode.current = inode.durable.clone();
        }
    }
}

impl Inode {
    pub fn drop_clean_pages(&mut self) {
        self.current = self.durable.clone();
        self.unsynced.iter().for_each(|(_, change)| self.current.apply(change));
    }
}

impl Contents {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { position, bytes } => self.write(*position, bytes),
            Change::Resize(size) => self.bytes.resize(*size, 0),
            Change::Relink { remove, add } => {
                remove.as_ref().map(|name| self.entries.remove(name));
                self.entries.extend(add.clone());
            }
        }
    }

    fn apply_torn(&mut self, change: Change, survives: &mut impl FnMut() -> bool) {
        let Change::Write { mut position, mut bytes } = change else {
            return if survives() {
                self.apply(&change)
            };
        };
        if survives() {
            self.write(position + bytes.len(), &[]);
        }
        while !bytes.is_empty() {
            let sector = bytes.split_to(bytes.len().min(SECTOR_BYTES - position % SECTOR_BYTES));
            if survives() {
                self.write(position, &sector);
            }
            position += sector.len();
        }
    }

    fn write(&mut self, position: usize, bytes: &[u8]) {
        let end = position + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[position..end].copy_from_slice(bytes);
    }
}
