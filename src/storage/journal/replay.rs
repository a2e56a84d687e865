//! At start, puts whatever the journals hold back into the segments, and then empties them.
//!
//! An entry only says what some bytes of a file must be, so the order does not matter, and neither
//! does a crash halfway.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::MAX_FRAME_BYTES;
use super::entry::Entry;
use super::file::{EXTENSION, FORMAT, JournalFile};
use crate::record::Offset;
use crate::runtime::{BLOCK_BYTES, Disk, File, Open, aligned_buffer, unblock};
use crate::storage::data_dir::lock;
use crate::storage::frames::Frames;
use crate::storage::layout::{LOG, PartitionDir, RecoveryPoint, Unsynced};
use crate::storage::{PartitionId, StorageError, TopicId};

/// Each holds one file in memory.
const FILES_AT_ONCE: usize = 8;

/// No setting allows a larger file.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// The segments that were written to, and the offset up to which the journal made them durable.
type Restored = BTreeMap<PartitionId, (BTreeSet<Offset>, Offset)>;

/// Returns the journal's files, all empty.
pub async fn replay(data_dir: &Path, directory: &Path) -> Result<Vec<JournalFile>, StorageError> {
    let paths = unblock({
        let directory = directory.to_owned();
        move |disk| list(disk, &directory)
    });
    let mut replays =
        stream::iter(paths.await?).map(|path| replay_file(data_dir, path)).buffered(FILES_AT_ONCE);
    let (mut files, mut restored) = (Vec::new(), Restored::new());
    while let Some((file, partitions)) = replays.try_next().await? {
        files.push(file);
        for (partition, (mut segments, end)) in partitions {
            let known = restored.entry(partition).or_default();
            known.0.append(&mut segments);
            known.1 = known.1.max(end);
        }
    }
    // Syncing only after all is written lets the file system commit its own journal just once.
    try_join_all(restored.into_iter().map(|(partition, (segments, end))| {
        let directory = PartitionDir::new(data_dir, &partition);
        unblock(move |disk| sync(disk, &directory, partition.topic_id, &segments, end))
    }))
    .await?;
    // Blank ones too: the nonce that we read may come from a write that never reached the disk.
    try_join_all(files.iter_mut().map(JournalFile::clear)).await?;
    Ok(files)
}

fn list(disk: &Disk, directory: &Path) -> Result<Vec<PathBuf>, StorageError> {
    disk.create_dirs_durably(directory)?;
    let mut paths = Vec::new();
    for path in disk.list(directory)?.iter().map(|entry| directory.join(&entry.name)) {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some(EXTENSION) => paths.push(path),
            Some("tmp") => disk.remove_file(&path)?,
            _ => {}
        }
    }
    // A process that was killed may have named a file without syncing the name.
    disk.sync_dir(directory)?;
    Ok(paths)
}

/// Returns the file, and what it held.
async fn replay_file(
    data_dir: &Path,
    path: PathBuf,
) -> Result<(JournalFile, Restored), StorageError> {
    let file = unblock(move |disk| disk.open(&path, Open::Direct)).await?;
    lock(&file, data_dir).await?;
    let data_dir = data_dir.to_owned();
    unblock(move |disk| {
        let size_bytes = file.blocking_size_bytes()?.min(MAX_FILE_BYTES) / BLOCK_BYTES as u64
            * BLOCK_BYTES as u64;
        let Frames { nonce, payloads, .. } = read(&file, size_bytes as usize).map_err(with_cure)?;
        let mut segments = BTreeMap::<_, Vec<_>>::new();
        for mut payload in payloads {
            while !payload.is_empty() {
                let entry = Entry::decode(&mut payload).ok_or_else(|| {
                    with_cure(StorageError::damaged(file.path(), 0, "an entry is malformed"))
                })?;
                segments
                    .entry((entry.partition.clone(), entry.end.segment))
                    .or_default()
                    .push(entry);
            }
        }
        let restored = restore(disk, &data_dir, segments)?;
        Ok((JournalFile::empty(file, size_bytes, nonce), restored))
    })
    .await
}

/// A file is known to be blank from where its first two frames would start.
fn read(file: &File, size_bytes: usize) -> Result<Frames, StorageError> {
    let read_first = |length| {
        let mut bytes = aligned_buffer(length);
        file.blocking_read(0, &mut bytes, length)?;
        FORMAT.read(file.path(), &bytes.freeze())
    };
    match read_first(size_bytes.min(MAX_FRAME_BYTES + 2 * BLOCK_BYTES)) {
        Ok(frames) if frames.is_blank() => Ok(frames),
        _ => read_first(size_bytes),
    }
}

/// Writes the entries that are not synced in their segments already.
fn restore(
    disk: &Disk,
    data_dir: &Path,
    segments: BTreeMap<(PartitionId, Offset), Vec<Entry>>,
) -> Result<Restored, StorageError> {
    let mut restored = Restored::new();
    for ((partition, base), mut entries) in segments {
        let directory = PartitionDir::new(data_dir, &partition);
        let synced = prepare(disk, &directory, partition.topic_id)?;
        entries.retain(|entry| Some(entry.end.offset) > synced);
        let Some(last) = entries.iter().map(|entry| entry.end.offset).max() else { continue };

        let file = disk.open(&directory.file(base, LOG), Open::Create)?;
        for run in entries.chunk_by(|before, after| before.end.position == after.position()) {
            let pieces: Vec<_> = run.iter().map(|entry| &entry.bytes[..]).collect();
            file.blocking_write(run[0].position(), pieces.concat().into())?;
        }
        let (bases, end) = restored.entry(partition).or_default();
        bases.insert(base);
        *end = last.max(*end);
    }
    Ok(restored)
}

/// Returns the recovery point. Without one, a power cut may have taken the directory.
fn prepare(
    disk: &Disk,
    directory: &PartitionDir,
    topic_id: TopicId,
) -> Result<Option<Offset>, StorageError> {
    match directory.recovery_point(disk)? {
        Some(point) if point.topic_id == topic_id => Ok(Some(point.synced)),
        Some(_) => {
            let reason = format!("the journal has records for it under topic id {}", topic_id.0);
            Err(StorageError::damaged(&directory.recovery_point_file(), 0, reason))
        }
        None => Ok(directory.create(disk, topic_id).map(|()| None)?),
    }
}

fn sync(
    disk: &Disk,
    directory: &PartitionDir,
    topic_id: TopicId,
    segments: &BTreeSet<Offset>,
    end: Offset,
) -> Result<(), StorageError> {
    let earlier = directory.recovery_point(disk)?;
    let unsynced = match earlier {
        Some(point) if segments.iter().all(|&base| base < point.synced) => Unsynced::Nothing,
        Some(_) => Unsynced::Segments,
        None => Unsynced::Directory,
    };
    directory.sync_segments(disk, segments.iter().copied())?;
    directory.sync_names(disk, unsynced)?;
    let committed = earlier.map(|point| point.committed).unwrap_or_default();
    Ok(directory.set_recovery_point(disk, RecoveryPoint { topic_id, synced: end, committed })?)
}

fn with_cure(error: StorageError) -> StorageError {
    match error {
        StorageError::Damaged { .. } => StorageError::Unusable(format!(
            "{error}; restore it, or move it away to start without the records that only it holds"
        )),
        error => error,
    }
}
