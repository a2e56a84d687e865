//! Puts a compacted segment in the place of its originals.
//!
//! It is written under a temporary name, which a recovery removes. Renaming it to
//! `BASE.END.swap` decides the matter: from then on, a recovery finishes the swap.

use std::ops::Range;
use std::path::PathBuf;

use crate::record::Offset;
use crate::runtime::{DirEntry, Disk, FileError};
use crate::storage::layout::{self, ABORT_INDEX, LOG, OFFSET_INDEX, PartitionDir, TIME_INDEX};

const SWAP: &str = ".swap";

/// A log has one at a time.
pub fn draft_file(directory: &PartitionDir) -> PathBuf {
    directory.path().join("compacted.tmp")
}

/// The draft is synced, and has `offsets`. It is left without indexes. After a failure, this may be
/// called again.
pub fn carry_out(
    disk: &Disk,
    directory: &PartitionDir,
    offsets: &Range<Offset>,
) -> Result<(), FileError> {
    disk.rename(&draft_file(directory), &swap_file(directory, offsets))?;
    finish(disk, directory, offsets)
}

/// Returns whether there was a swap to finish.
pub fn finish_interrupted(
    disk: &Disk,
    directory: &PartitionDir,
    entries: &[DirEntry],
) -> Result<bool, FileError> {
    let offsets = entries.iter().find_map(|entry| {
        let (base, end) = layout::parse_name(entry.name.strip_suffix(SWAP)?)?;
        Some(base..Offset(end.parse().ok()?))
    });
    offsets.map_or(Ok(false), |offsets| finish(disk, directory, &offsets).map(|()| true))
}

fn finish(disk: &Disk, directory: &PartitionDir, offsets: &Range<Offset>) -> Result<(), FileError> {
    let names = disk.open_dir(directory.path())?;
    names.blocking_sync()?;
    for entry in disk.list(directory.path())? {
        let is_outdated = layout::parse_name(&entry.name).is_some_and(|(base, extension)| {
            let is_index = [OFFSET_INDEX, TIME_INDEX, ABORT_INDEX].contains(&extension);
            offsets.contains(&base) && (is_index || extension == LOG && base > offsets.start)
        });
        if is_outdated {
            disk.remove_file(&directory.path().join(entry.name))?;
        }
    }
    names.blocking_sync()?;
    disk.rename(&swap_file(directory, offsets), &directory.file(offsets.start, LOG))?;
    names.blocking_sync()
}

fn swap_file(directory: &PartitionDir, offsets: &Range<Offset>) -> PathBuf {
    directory.file(offsets.start, &format!("{:020}{SWAP}", offsets.end))
}
