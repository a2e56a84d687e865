//! The simulated file system, as a process sees it.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::lock;
use super::machine::Process;
use super::volume::{Change, InodeId, Volume};
use crate::runtime::disk::FileSystem;
use crate::runtime::file::Handle;
use crate::runtime::host::Host;
use crate::runtime::{DirEntry, Open};

impl Process {
    fn volume(&self) -> io::Result<MutexGuard<'_, Volume>> {
        self.ensure_alive()?;
        Ok(lock(&self.machine.0.volume))
    }

    /// The volume, to make one change to it, unless this is where the machine crashes.
    fn volume_to_change(&self) -> io::Result<MutexGuard<'_, Volume>> {
        let mut volume = self.volume()?;
        let countdown = volume.faults.crash.take();
        if let Some((0, crash)) = countdown {
            drop(volume);
            crash(&self.machine);
            return self.volume();
        }
        volume.faults.crash = countdown.map(|(left, crash)| (left - 1, crash));
        volume.change_count += 1;
        Ok(volume)
    }

    fn relink(&self, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let id = self.volume()?.find(from)?;
        let mut volume = self.volume_to_change()?;
        let (directory, name) = volume.split(from)?;
        let to = to.map(|to| volume.split(to)).transpose()?;
        assert!(to.as_ref().is_none_or(|to| to.0 == directory), "a rename leaves its directory");
        let add = to.map(|(_, name)| (name, id));
        volume.change(directory, Change::Relink { remove: Some(name), add });
        Ok(())
    }
}

impl FileSystem for Process {
    fn open(self: Arc<Self>, path: &Path, how: Open) -> io::Result<Box<dyn Handle>> {
        let found = self.volume()?.find(path);
        let id = match found {
            Err(_) if how == Open::Create => self.volume_to_change()?.create(path, false)?,
            found => found?,
        };
        Ok(Box::new(SimFile { process: self, id, holds_lock: false.into() }))
    }

    fn open_dir(self: Arc<Self>, path: &Path) -> io::Result<Box<dyn Handle>> {
        self.open(path, Open::Existing)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.volume_to_change()?.create(path, true).map(drop)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let mut volume = self.volume()?;
        let directory = volume.find(path)?;
        let entries = volume.inode(directory).current.entries.clone();
        let describe = |(name, id)| {
            let inode = volume.inode(id);
            let size_bytes = inode.current.bytes.len() as u64;
            DirEntry {
                name,
                is_dir: inode.is_dir,
                size_bytes,
                modified_millis: inode.modified_millis,
            }
        };
        Ok(entries.into_iter().map(describe).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.relink(from, Some(to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.relink(path, None)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        for entry in self.list(path)? {
            self.remove_dir(&path.join(entry.name))?;
        }
        self.relink(path, None)
    }

    fn capacity_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(1 << 30)
    }

    /// Only a fault fills a simulated volume.
    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        if self.volume()?.faults.full { Ok(0) } else { self.capacity_bytes(path) }
    }

    fn max_open_files(&self) -> usize {
        1024
    }
}

pub struct SimFile {
    process: Arc<Process>,
    id: InodeId,
    holds_lock: AtomicBool,
}

impl SimFile {
    pub fn changes(&self) -> u64 {
        self.process.machine.disk_changes()
    }

    pub fn sync_time(&self) -> Duration {
        Duration::from_micros(400) + lock(&self.process.machine.0.volume).faults.sync_delay
    }

    pub fn sync_changes_before(&self, changes: u64) -> io::Result<()> {
        self.process.volume_to_change()?.sync(self.id, 0..=changes)
    }
}

impl Handle for SimFile {
    fn fd(&self) -> BorrowedFd<'_> {
        unreachable!("only real drivers ask for descriptors")
    }

    fn read_at(&self, position: u64, buffer: &mut BytesMut, length: usize) -> io::Result<usize> {
        let mut volume = self.process.volume()?;
        let rest = volume.inode(self.id).current.bytes.get(position as usize..).unwrap_or_default();
        let count = rest.len().min(length);
        buffer.extend_from_slice(&rest[..count]);
        Ok(count)
    }

    fn write_at(&self, position: u64, chunks: &[Bytes], durably: bool) -> io::Result<usize> {
        let (position, mut bytes) = (position as usize, chunks.concat());
        let mut chance = self.process.world().rng();
        if !durably && bytes.len() > 1 && chance.u8(..20) == 0 {
            bytes.truncate(chance.usize(1..bytes.len()));
        }
        let mut volume = self.process.volume_to_change()?;
        if let Err(full) = volume.ensure_space() {
            let inode = volume.inode(self.id);
            let room =
                inode.allocated_bytes.max(inode.current.bytes.len()).saturating_sub(position);
            bytes.truncate(Some(room).filter(|&room| room > 0).ok_or(full)?);
        }
        let (count, change) = (bytes.len(), volume.change_count);
        volume.change(self.id, Change::Write { position, bytes: bytes.into() });
        volume.inode(self.id).modified_millis = self.process.unix_millis();
        drop(volume);
        if durably {
            // A kill does not stop the kernel halfway, and a power cut leaves nothing to sync.
            let survival = self.process.volume_to_change().map(drop);
            lock(&self.process.machine.0.volume).sync(self.id, change..=change).and(survival)?;
        }
        Ok(count)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_changes_before(u64::MAX)
    }

    fn drop_clean_pages(&self) {
        if let Ok(mut volume) = self.process.volume() {
            volume.inode(self.id).drop_clean_pages();
        }
    }

    fn allocate(&self, position: u64, length: u64) -> io::Result<()> {
        let mut volume = self.process.volume()?;
        volume.ensure_space()?;
        let allocated_bytes = &mut volume.inode(self.id).allocated_bytes;
        *allocated_bytes = (*allocated_bytes).max((position + length) as usize);
        Ok(())
    }

    /// Any unsynced sector may be on the disk already, so this changes nothing.
    fn start_writeback(&self, _: u64, _: u32) -> io::Result<()> {
        self.process.ensure_alive()
    }

    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.process.volume()?.inode(self.id).current.bytes.len() as u64)
    }

    fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        let mut volume = self.process.volume_to_change()?;
        volume.change(self.id, Change::Resize(size_bytes as usize));
        volume.inode(self.id).allocated_bytes = 0;
        Ok(())
    }

    fn try_lock(&self) -> io::Result<bool> {
        if !std::mem::replace(&mut self.process.volume()?.inode(self.id).locked, true) {
            self.holds_lock.store(true, Ordering::Relaxed);
        }
        Ok(self.holds_lock.load(Ordering::Relaxed))
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        if *self.holds_lock.get_mut()
            && let Ok(mut volume) = self.process.volume()
        {
            volume.inode(self.id).locked = false;
        }
    }
}
