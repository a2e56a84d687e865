//! Cuts the files of a closed log. It blocks, so it runs on the pool. A crash at any step leaves a
//! log that opens, and that has all the records which were to stay.

use std::io::ErrorKind;

use bytes::BytesMut;

use super::contents::Mark;
use super::layout::{self, DAMAGED, LOG, PartitionDir, RecoveryPoint, SNAPSHOT, Unsynced};
use crate::record::Offset;
use crate::runtime::{DirEntry, Disk, File, FileError, Open};

const COPY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Cut {
    /// What `was_shown` to a consumer may still be in a socket's hands, as pages of the file.
    At {
        end: Mark,
        was_shown: bool,
    },
    All {
        start: Offset,
    },
    /// Like all from offset 0, but the segments are only renamed.
    Aside,
}

impl Cut {
    /// `point` is what holds afterwards. After a failure, it may be called again.
    pub fn carry_out(
        self,
        disk: &Disk,
        directory: &PartitionDir,
        point: RecoveryPoint,
    ) -> Result<(), FileError> {
        disk.create_dir(directory.path())?;
        let entries = disk.list(directory.path())?;
        let (snapshots, bases) = (offsets(&entries, SNAPSHOT), offsets(&entries, LOG));

        // A recovery would take the cut for damage, if anything still promised what is behind it.
        let is_void = |at: &Offset| !matches!(self, Self::At { end, .. } if *at <= end.offset);
        for snapshot in snapshots.into_iter().filter(is_void) {
            disk.remove_file(&directory.file(snapshot, SNAPSHOT))?;
        }
        disk.remove_file(&directory.recovery_point_file())?;
        disk.sync_dir(directory.path())?;

        match self {
            Self::At { end, was_shown } => shorten(disk, directory, &bases, end, was_shown)?,
            Self::All { start } => restart(disk, directory, &bases, start, point)?,
            Self::Aside => {
                set_aside(disk, directory, &bases)?;
                restart(disk, directory, &bases, Offset(0), point)?;
            }
        }
        directory.set_recovery_point(disk, point)
    }
}

pub fn discard_damaged(disk: &Disk, directory: &PartitionDir) -> Result<(), FileError> {
    let entries = disk.list(directory.path())?;
    let mut damaged = entries.iter().filter(|entry| entry.name.ends_with(DAMAGED));
    damaged.try_for_each(|entry| disk.remove_file(&directory.path().join(&entry.name)))
}

fn shorten(
    disk: &Disk,
    directory: &PartitionDir,
    bases: &[Offset],
    end: Mark,
    was_shown: bool,
) -> Result<(), FileError> {
    let later = bases.iter().rev().copied().take_while(|&base| base > end.segment);
    directory.remove_segments(disk, later)?;
    let path = directory.file(end.segment, LOG);
    let file = disk.open(&path, Open::Existing)?;
    if was_shown {
        return disk.replace_with(&path, |copy| copy_start(&file, copy, end.position)).map(drop);
    }
    file.blocking_truncate(end.position)?;
    file.blocking_sync()
}

fn copy_start(from: &File, to: &File, size_bytes: u64) -> Result<(), FileError> {
    (0..size_bytes).step_by(COPY_BYTES).try_for_each(|position| {
        let mut bytes = BytesMut::new();
        from.blocking_read(position, &mut bytes, COPY_BYTES.min((size_bytes - position) as usize))?;
        to.blocking_write(position, bytes.freeze())
    })
}

/// The new segment is there before the earlier ones go, so the log's end never falls below it.
fn restart(
    disk: &Disk,
    directory: &PartitionDir,
    bases: &[Offset],
    start: Offset,
    point: RecoveryPoint,
) -> Result<(), FileError> {
    directory
        .remove_segments(disk, bases.iter().rev().copied().take_while(|&base| base > start))?;
    directory.create(disk, point.topic_id)?;
    disk.remove_file(&directory.epochs_file())?;
    disk.replace(&directory.file(start, LOG), "")?;
    directory.sync_names(disk, Unsynced::Directory)?;
    directory.remove_segments(disk, bases.iter().copied().take_while(|&base| base < start))?;
    disk.remove_file(&directory.removals_file())?;
    disk.sync_dir(directory.path())
}

/// If an earlier repair never ended, its files are the more complete, and are the ones that stay.
fn set_aside(disk: &Disk, directory: &PartitionDir, bases: &[Offset]) -> Result<(), FileError> {
    bases.iter().rev().try_for_each(|&base| {
        let path = directory.file(base, LOG);
        let aside = path.with_added_extension(DAMAGED);
        match disk.open(&aside, Open::Existing) {
            Err(error) if error.kind() == ErrorKind::NotFound => drop(disk.rename(&path, &aside)?),
            _ => {}
        }
        directory.remove_segments(disk, [base])
    })
}

/// Ascending, as `entries` are.
fn offsets(entries: &[DirEntry], extension: &str) -> Vec<Offset> {
    let names = entries.iter().filter_map(|entry| layout::parse_name(&entry.name));
    names.filter(|name| name.1 == extension).map(|name| name.0).collect()
}
