//! Directories and whole files. Everything here blocks, so it runs inside [`super::unblock`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::File;
use super::file::Handle;

/// Trouble with a file, naming the file.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: Box<Path>,
    cause: Arc<io::Error>,
}

impl FileError {
    pub(super) const SYNC: &str = "sync";

    pub(super) fn about(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { action, path: path.into(), cause: cause.into() }
    }

    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }

    /// For what may be left undone while there is no room for it.
    pub fn unless_shortage(self) -> Result<(), Self> {
        if self.is_shortage() { Ok(()) } else { Err(self) }
    }

    pub fn is_failed_sync(&self) -> bool {
        self.action == Self::SYNC
    }

    /// Whether the machine is only short of space or descriptors, so that trying again is sound.
    /// A failed sync never is: the kernel may have thrown the pages away.
    pub fn is_shortage(&self) -> bool {
        let shortages = [libc::ENOSPC, libc::EDQUOT, libc::EMFILE, libc::ENFILE];
        !self.is_failed_sync() && self.cause.raw_os_error().is_some_and(|e| shortages.contains(&e))
    }
}

/// How to open a file. It is always opened for reading and writing, and never emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Existing,
    Create,
    /// An existing file, past the page cache where the file system allows. Buffers, positions and
    /// lengths must be multiples of [`super::BLOCK_BYTES`].
    Direct,
}

#[derive(Clone, Debug)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
    pub size_bytes: u64,
    pub modified_millis: i64,
}

/// A real file system or a simulated one.
pub(super) trait FileSystem: Send + Sync {
    fn open(self: Arc<Self>, path: &Path, how: Open) -> io::Result<Box<dyn Handle>>;
    fn open_dir(self: Arc<Self>, path: &Path) -> io::Result<Box<dyn Handle>>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, path: &Path) -> io::Result<Vec<DirEntry>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    fn capacity_bytes(&self, path: &Path) -> io::Result<u64>;
    fn free_bytes(&self, path: &Path) -> io::Result<u64>;
    fn max_open_files(&self) -> usize;
}

/// The machine's file system. A name that is made, changed or removed survives a power cut only
/// once its directory has been synced.
#[derive(Clone)]
pub struct Disk(pub(super) Arc<dyn FileSystem>);

impl Disk {
    pub fn open(&self, path: &Path, how: Open) -> Result<File, FileError> {
        let handle = self.0.clone().open(path, how).map_err(FileError::about("open", path))?;
        Ok(File::new(handle, path))
    }

    /// Opens a directory so that it can be synced.
    pub fn open_dir(&self, path: &Path) -> Result<File, FileError> {
        let handle = self.0.clone().open_dir(path).map_err(FileError::about("open", path))?;
        Ok(File::new(handle, path))
    }

    pub fn sync_dir(&self, path: &Path) -> Result<(), FileError> {
        self.open_dir(path)?.blocking_sync()
    }

    /// Makes a directory, unless it exists.
    pub fn create_dir(&self, path: &Path) -> Result<(), FileError> {
        match self.0.create_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.map_err(FileError::about("create", path)),
        }
    }

    /// Makes a directory and its parents, so that they survive a power cut.
    pub fn create_dirs_durably(&self, path: &Path) -> Result<(), FileError> {
        if let Err(error) = self.create_dir(path) {
            if error.kind() != io::ErrorKind::NotFound || parent(path) == path {
                return Err(error);
            }
            self.create_dirs_durably(parent(path))?;
            self.create_dir(path)?;
        }
        match self.sync_dir(parent(path)) {
            // A parent that we may not read is somebody else's, who also made this directory.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            result => result,
        }
    }

    /// A directory's entries, sorted by name.
    pub fn list(&self, path: &Path) -> Result<Vec<DirEntry>, FileError> {
        let mut entries = self.0.list(path).map_err(FileError::about("list", path))?;
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Renames within one directory. Returns whether there was anything to rename.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<bool, FileError> {
        Ok(if_found(self.0.rename(from, to).map_err(FileError::about("rename", from)))?.is_some())
    }

    /// Removes a file, if it exists.
    pub fn remove_file(&self, path: &Path) -> Result<(), FileError> {
        if_found(self.0.remove_file(path).map_err(FileError::about("remove", path))).map(drop)
    }

    /// Removes a directory and all that it holds, if it exists.
    pub fn remove_dir(&self, path: &Path) -> Result<(), FileError> {
        if_found(self.0.remove_dir(path).map_err(FileError::about("remove", path))).map(drop)
    }

    /// The size of the volume that holds `path`.
    pub fn capacity_bytes(&self, path: &Path) -> Result<u64, FileError> {
        self.0.capacity_bytes(path).map_err(FileError::about("measure", path))
    }

    /// How much of that volume a process without privileges may still fill.
    pub fn free_bytes(&self, path: &Path) -> Result<u64, FileError> {
        self.0.free_bytes(path).map_err(FileError::about("measure", path))
    }

    /// How many files and sockets the process may have open. This does not block.
    pub fn max_open_files(&self) -> usize {
        self.0.max_open_files()
    }

    /// A whole file, or `None` if there is none. One larger than `limit_bytes` is an error.
    pub fn read(&self, path: &Path, limit_bytes: usize) -> Result<Option<Bytes>, FileError> {
        let Some(file) = if_found(self.open(path, Open::Existing))? else { return Ok(None) };
        let size_bytes = file.blocking_size_bytes()?;
        if size_bytes > limit_bytes as u64 {
            return Err(FileError::about("read", path)(io::ErrorKind::FileTooLarge.into()));
        }
        let mut bytes = BytesMut::new();
        file.blocking_read(0, &mut bytes, size_bytes as usize)?;
        Ok(Some(bytes.freeze()))
    }

    /// Writes at the start of a file, making it if need be. Nothing is synced.
    pub fn overwrite(&self, path: &Path, bytes: impl Into<Bytes>) -> Result<File, FileError> {
        let file = self.open(path, Open::Create)?;
        file.blocking_write(0, bytes.into())?;
        Ok(file)
    }

    /// Durably gives a file new contents. A crash leaves the old or the new, never a mixture.
    pub fn replace(&self, path: &Path, bytes: impl Into<Bytes>) -> Result<(), FileError> {
        self.replace_with(path, |file| file.blocking_write(0, bytes.into())).map(drop)
    }

    /// Like [`Self::replace`], with contents that `fill` writes. It returns the new file, open.
    /// A crash may leave a `.tmp` file.
    pub fn replace_with(
        &self,
        path: &Path,
        fill: impl FnOnce(&File) -> Result<(), FileError>,
    ) -> Result<File, FileError> {
        let temporary: PathBuf = path.with_added_extension("tmp");
        self.remove_file(&temporary)?;
        // Opened first, so that no lack of descriptors can strike after the rename.
        let directory = self.open_dir(parent(path))?;
        let file = self.open(&temporary, Open::Create)?;
        if let Err(error) = fill(&file) {
            self.remove_file(&temporary)?;
            return Err(error);
        }
        file.blocking_sync()?;
        self.0.rename(&temporary, path).map_err(FileError::about("rename", &temporary))?;
        directory.blocking_sync()?;
        Ok(file.renamed(path))
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn if_found<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
