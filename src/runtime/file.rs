//! An open file. Its async methods go through the core's driver; its blocking ones are for the pool.

use std::any::Any;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use smallvec::{SmallVec, smallvec};

use super::FileError;
use super::op::Op;

/// Buffers that are written one after another.
pub type Chunks = SmallVec<[Bytes; 2]>;

/// Drops the first `count` bytes.
pub(super) fn advance(chunks: &mut Chunks, mut count: usize) {
    chunks.retain(|chunk| {
        let taken = count.min(chunk.len());
        count -= taken;
        chunk.advance(taken);
        !chunk.is_empty()
    });
}

/// A real file or a simulated one. Every method blocks, and reads and writes may be short.
pub(super) trait Handle: Any + Send + Sync {
    fn fd(&self) -> BorrowedFd<'_>;
    fn read_at(&self, position: u64, buffer: &mut BytesMut, length: usize) -> io::Result<usize>;
    fn write_at(&self, position: u64, chunks: &[Bytes], durably: bool) -> io::Result<usize>;
    fn sync(&self) -> io::Result<()>;
    fn drop_clean_pages(&self);
    fn allocate(&self, position: u64, length: u64) -> io::Result<()>;
    fn start_writeback(&self, position: u64, length: u32) -> io::Result<()>;
    fn size_bytes(&self) -> io::Result<u64>;
    fn truncate(&self, size_bytes: u64) -> io::Result<()>;
    fn try_lock(&self) -> io::Result<bool>;
}

/// An open file, closed when the last clone is dropped, on whichever core that is.
#[derive(Clone)]
pub struct File(Arc<Shared>);

struct Shared {
    handle: Box<dyn Handle>,
    path: PathBuf,
}

impl File {
    pub(super) fn new(handle: Box<dyn Handle>, path: &Path) -> Self {
        Self(Arc::new(Shared { handle, path: path.to_owned() }))
    }

    pub(super) fn renamed(mut self, path: &Path) -> Self {
        if let Some(shared) = Arc::get_mut(&mut self.0) {
            path.clone_into(&mut shared.path);
        }
        self
    }

    pub(super) fn handle(&self) -> &dyn Handle {
        &*self.0.handle
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Exactly `length` bytes; a file that ends sooner is an error.
    pub async fn read(&self, position: u64, length: usize) -> Result<Bytes, FileError> {
        let mut buffer = BytesMut::with_capacity(length);
        while buffer.len() < length {
            let (position, length) = (position + buffer.len() as u64, length - buffer.len());
            let read = Op::Read { file: self.clone(), position, buffer, length };
            let (Op::Read { buffer: filled, .. }, result) = read.submit().await else {
                unreachable!()
            };
            self.progress("read", result)?;
            buffer = filled;
        }
        Ok(buffer.freeze())
    }

    /// Writes all of `chunks` to the page cache. After an error, any part may have been written.
    pub async fn write(&self, position: u64, chunks: Chunks) -> Result<(), FileError> {
        self.write_all(position, chunks, false).await
    }

    /// Writes all of `chunks` through to the disk. It promises nothing about other writes.
    pub async fn write_durably(&self, position: u64, chunks: Chunks) -> Result<(), FileError> {
        self.write_all(position, chunks, true).await
    }

    async fn write_all(
        &self,
        mut position: u64,
        mut chunks: Chunks,
        durably: bool,
    ) -> Result<(), FileError> {
        while !chunks.is_empty() {
            let write = Op::Write { file: self.clone(), position, chunks, durably };
            let (Op::Write { chunks: rest, .. }, result) = write.submit().await else {
                unreachable!()
            };
            let written = match result {
                Err(error) if durably => return self.synced(Err(error)),
                result => self.progress(if durably { FileError::SYNC } else { "write" }, result)?,
            };
            position += written as u64;
            chunks = rest;
            advance(&mut chunks, written);
        }
        Ok(())
    }

    /// Makes durable every write that had completed when this was called.
    pub async fn sync(&self) -> Result<(), FileError> {
        let (_, result) = Op::Sync { file: self.clone() }.submit().await;
        self.synced(result.map(drop))
    }

    /// Sets disk space aside without changing the file's size.
    pub async fn allocate(&self, position: u64, length: u64) -> Result<(), FileError> {
        let (_, result) = Op::Allocate { file: self.clone(), position, length }.submit().await;
        self.explain("reserve space for", result.map(drop))
    }

    /// Sends cached pages on their way to the disk, so that a later sync finds less to do. It
    /// promises nothing, and leaves it to that sync to report a failure.
    pub async fn start_writeback(&self, position: u64, length: u32) {
        drop(Op::StartWriteback { file: self.clone(), position, length }.submit().await);
    }

    /// Appends exactly `length` bytes of the file to `buffer`.
    pub fn blocking_read(
        &self,
        position: u64,
        buffer: &mut BytesMut,
        length: usize,
    ) -> Result<(), FileError> {
        buffer.reserve(length);
        let mut done = 0;
        while done < length {
            let result = self.handle().read_at(position + done as u64, buffer, length - done);
            done += self.progress("read", result)?;
        }
        Ok(())
    }

    pub fn blocking_write(&self, mut position: u64, bytes: Bytes) -> Result<(), FileError> {
        let mut chunks: Chunks = smallvec![bytes];
        advance(&mut chunks, 0);
        while !chunks.is_empty() {
            let written =
                self.progress("write", self.handle().write_at(position, &chunks, false))?;
            position += written as u64;
            advance(&mut chunks, written);
        }
        Ok(())
    }

    /// Like [`Self::start_writeback`].
    pub fn blocking_start_writeback(&self, range: std::ops::Range<u64>) {
        if let Ok(length @ 1..) = u32::try_from(range.end - range.start) {
            drop(self.handle().start_writeback(range.start, length));
        }
    }

    pub fn blocking_sync(&self) -> Result<(), FileError> {
        self.synced(self.handle().sync())
    }

    pub fn blocking_allocate(&self, position: u64, length: u64) -> Result<(), FileError> {
        self.explain("reserve space for", self.handle().allocate(position, length))
    }

    pub fn blocking_size_bytes(&self) -> Result<u64, FileError> {
        self.explain("measure", self.handle().size_bytes())
    }

    /// Cuts the file, and gives back any space that was set aside beyond the cut.
    pub fn blocking_truncate(&self, size_bytes: u64) -> Result<(), FileError> {
        self.explain("truncate", self.handle().truncate(size_bytes))
    }

    /// Takes the file's lock, unless somebody has it. It is held until the file is closed and the
    /// last operation on it has ended, which may be a moment after its process was killed.
    pub fn try_lock(&self) -> Result<bool, FileError> {
        self.explain("lock", self.handle().try_lock())
    }

    pub(super) fn progress(
        &self,
        action: &'static str,
        result: io::Result<usize>,
    ) -> Result<usize, FileError> {
        match result {
            Ok(0) => self.explain(action, Err(io::ErrorKind::UnexpectedEof.into())),
            result => self.explain(action, result),
        }
    }

    /// After a failed sync, Linux counts pages that it could not write as clean. The next process
    /// must not read those, and take them for what the disk holds.
    fn synced(&self, result: io::Result<()>) -> Result<(), FileError> {
        self.explain(FileError::SYNC, result.inspect_err(|_| self.handle().drop_clean_pages()))
    }

    fn explain<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T, FileError> {
        result.map_err(FileError::about(action, self.path()))
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path().fmt(f)
    }
}
