//! One of the journal's files. All its blocks are written in advance, so a commit changes no file
//! system metadata, and costs the disk one write and one flush.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use smallvec::smallvec;

use crate::runtime::{self, BLOCK_BYTES, Disk, File, FileError, Open, aligned_zeros, unblock};
use crate::storage::frames::{FIRST_FRAME, Format, Nonce};

/// A frame has blocks of its own, so a torn write cannot harm the commit before it.
pub const FORMAT: Format = Format { magic: b"RWJOURN1", alignment: BLOCK_BYTES };

pub const EXTENSION: &str = "journal";

/// A new file is written in pieces of this size, so that commits get in between.
const ZEROS_BYTES: usize = 1 << 20;

pub struct JournalFile {
    file: File,
    size_bytes: u64,
    pub nonce: Nonce,
    /// Where the next frame goes.
    pub position: u64,
}

impl JournalFile {
    /// `file` holds no frame with this nonce.
    pub fn empty(file: File, size_bytes: u64, nonce: Nonce) -> Self {
        Self { file, size_bytes, nonce, position: FIRST_FRAME }
    }

    /// Writes a new file under a temporary name, so that a listed one is always whole.
    pub async fn create(directory: &Path, size_bytes: u64) -> Result<Self, FileError> {
        let path = directory.join(format!("{:016x}.{EXTENSION}", runtime::random() as u64));
        let (temporary, nonce) = (path.with_added_extension("tmp"), Nonce::random());
        let filled = fill(temporary.clone(), size_bytes, nonce).await;
        let file = unblock(move |disk| {
            let published = filled.and_then(|()| publish(disk, &temporary, &path));
            published.or_else(|error| {
                disk.remove_file(&temporary).and(disk.remove_file(&path)).and(Err(error))
            })
        });
        Ok(Self::empty(file.await?, size_bytes, nonce))
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn room_bytes(&self) -> usize {
        (self.size_bytes - self.position) as usize
    }

    /// Takes the place for a frame, and returns the write that puts it there.
    pub fn commit(&mut self, frame: Bytes) -> impl Future<Output = Result<(), FileError>> + use<> {
        let (file, position) = (self.file.clone(), self.position);
        self.position += frame.len() as u64;
        async move { file.write_durably(position, smallvec![frame]).await }
    }

    /// Durably voids every frame.
    pub async fn clear(&mut self) -> Result<(), FileError> {
        (self.nonce, self.position) = (Nonce::random(), 0);
        self.commit(FORMAT.first_block(self.nonce)).await
    }
}

async fn fill(path: PathBuf, size_bytes: u64, nonce: Nonce) -> Result<(), FileError> {
    let file = unblock(move |disk| {
        disk.open(&path, Open::Create).and_then(|_| disk.open(&path, Open::Direct))
    })
    .await?;
    file.write(0, smallvec![FORMAT.first_block(nonce)]).await?;
    let zeros = aligned_zeros();
    for position in (FIRST_FRAME..size_bytes).step_by(ZEROS_BYTES) {
        file.write(
            position,
            smallvec![zeros.slice(..ZEROS_BYTES.min((size_bytes - position) as usize))],
        )
        .await?;
    }
    file.sync().await
}

fn publish(disk: &Disk, temporary: &Path, path: &Path) -> Result<File, FileError> {
    disk.rename(temporary, path)?;
    disk.sync_dir(path.parent().expect("it was made by joining"))?;
    let file = disk.open(path, Open::Direct)?;
    // Whoever starts after we are killed waits for this lock, and so for our last write.
    file.try_lock()?;
    Ok(file)
}
