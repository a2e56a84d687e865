//! Real files and directories.

use std::fs::{self, TryLockError};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use rustix::fs::FallocateFlags;
use rustix::io::ReadWriteFlags;
use rustix::process::{Resource, getrlimit};

use super::Machine;
use crate::runtime::disk::FileSystem;
use crate::runtime::file::Handle;
use crate::runtime::op::MAX_CHUNKS;
use crate::runtime::{DirEntry, Open};

impl FileSystem for Machine {
    fn open(self: Arc<Self>, path: &Path, how: Open) -> io::Result<Box<dyn Handle>> {
        let mut options = fs::OpenOptions::new();
        options.read(true).write(true).create(how == Open::Create);
        if how == Open::Direct {
            match options.clone().custom_flags(libc::O_DIRECT).open(path) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                result => return Ok(Box::new(result?)),
            }
        }
        Ok(Box::new(options.open(path)?))
    }

    fn open_dir(self: Arc<Self>, path: &Path) -> io::Result<Box<dyn Handle>> {
        Ok(Box::new(fs::File::open(path)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let metadata = entry.metadata()?;
            Ok(DirEntry {
                name: entry.file_name().to_string_lossy().into_owned(),
                is_dir: metadata.is_dir() || metadata.is_symlink() && entry.path().is_dir(),
                size_bytes: metadata.len(),
                modified_millis: metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000,
            })
        };
        fs::read_dir(path)?.map(describe).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn capacity_bytes(&self, path: &Path) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(path)?;
        Ok(volume.f_blocks * volume.f_frsize)
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(path)?;
        Ok(volume.f_bavail * volume.f_frsize)
    }

    fn max_open_files(&self) -> usize {
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
    }
}

impl Handle for fs::File {
    fn fd(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }

    fn read_at(&self, position: u64, buffer: &mut BytesMut, length: usize) -> io::Result<usize> {
        read_into(buffer, length, |room| Ok(rustix::io::pread(self, room, position)?.0))
    }

    fn write_at(&self, position: u64, chunks: &[Bytes], durably: bool) -> io::Result<usize> {
        let flags = if durably { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
        Ok(rustix::io::pwritev2(self, &slices(chunks), position, flags)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn drop_clean_pages(&self) {
        // The disk is failing already, and nothing else is left to try.
        let _ = rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed);
    }

    fn allocate(&self, position: u64, length: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, FallocateFlags::KEEP_SIZE, position, length)?)
    }

    fn start_writeback(&self, position: u64, length: u32) -> io::Result<()> {
        let (fd, flags) = (self.as_raw_fd(), libc::SYNC_FILE_RANGE_WRITE);
        // SAFETY: The call takes only numbers, and the descriptor is open.
        match unsafe { libc::sync_file_range(fd, position as _, length.into(), flags) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        self.set_len(size_bytes)
    }

    fn try_lock(&self) -> io::Result<bool> {
        match fs::File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

pub fn slices(chunks: &[Bytes]) -> smallvec::SmallVec<[IoSlice<'_>; 8]> {
    chunks.iter().take(MAX_CHUNKS).map(|chunk| IoSlice::new(chunk)).collect()
}

/// Lets `read` fill up to `length` bytes of the buffer's spare room, and keeps what it filled.
pub fn read_into(
    buffer: &mut BytesMut,
    length: usize,
    read: impl FnOnce(&mut [MaybeUninit<u8>]) -> io::Result<&mut [u8]>,
) -> io::Result<usize> {
    let room = &mut buffer.spare_capacity_mut()[..length];
    let start = room.as_ptr().cast::<u8>();
    let filled = read(room)?;
    assert!(filled.as_ptr() == start && filled.len() <= length);
    let count = filled.len();
    // SAFETY: `filled` is initialised, by its type, and is the first `count` spare bytes.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}
