//! A segment's list of aborted transactions, and its `.txnindex` file. What takes a [`Disk`] blocks.
//!
//! The file is Kafka's, with a checksum at its end, which Kafka's tools pass over. Every saved segment
//! has one, if only that checksum, so a list that is lost or damaged never passes for an empty one.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use super::StorageError;
use super::layout::{ABORT_INDEX, LOG, PartitionDir};
use super::scan::{Scanner, Verifier};
use super::transactions::Transactions;
use crate::record::{Header, Marker, Offset, ProducerId, checksum};
use crate::runtime::{Disk, FileError, Open};

/// A segment is closed when it has this many.
pub const MAX_ABORTS: usize = 1 << 17;
const ENTRY_BYTES: usize = 34;
const CHECKSUM_BYTES: usize = 4;
const MAX_FILE_BYTES: usize = 1 << 30;

/// It is listed in the segment of its marker, in the order of the markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// Every transaction that starts below this had ended by then.
    pub stable: Offset,
}

/// Tells the batches of some aborted transactions from all others.
pub struct AbortSet(BTreeMap<(ProducerId, Offset), Offset>);

impl AbortSet {
    pub fn new(aborted: &[Aborted]) -> Self {
        Self(aborted.iter().map(|it| ((it.producer, it.marker), it.first)).collect())
    }

    pub fn covers(&self, header: Header<'_>) -> bool {
        let base = header.base_offset();
        header.producer().filter(|_| header.is_transactional()).is_some_and(|sender| {
            let next = self.0.range((sender.id, base + 1)..).next();
            next.is_some_and(|(&(producer, _), &first)| producer == sender.id && first <= base)
        })
    }
}

/// How many a file of this size lists, if it is plausible.
pub fn count_in(size_bytes: u64) -> Option<usize> {
    let entries_bytes = (size_bytes as usize).checked_sub(CHECKSUM_BYTES)?;
    entries_bytes.is_multiple_of(ENTRY_BYTES).then_some(entries_bytes / ENTRY_BYTES)
}

pub fn save(
    disk: &Disk,
    directory: &PartitionDir,
    base: Offset,
    list: &[Aborted],
) -> Result<(), FileError> {
    let mut bytes = Vec::with_capacity(list.len() * ENTRY_BYTES + CHECKSUM_BYTES);
    for Aborted { producer, first, marker, stable } in list {
        bytes.put_i16(0); // The version.
        [producer.0, first.0, marker.0, stable.0].into_iter().for_each(|it| bytes.put_u64(it));
    }
    bytes.put_u32(checksum(&bytes));
    disk.replace(&directory.file(base, ABORT_INDEX), bytes)
}

/// `None` if the file is missing or damaged.
pub fn load(
    disk: &Disk,
    directory: &PartitionDir,
    base: Offset,
) -> Result<Option<Vec<Aborted>>, FileError> {
    let bytes = disk.read(&directory.file(base, ABORT_INDEX), MAX_FILE_BYTES)?.unwrap_or_default();
    let intact = bytes
        .split_last_chunk()
        .filter(|(entries, sum)| checksum(entries) == u32::from_be_bytes(**sum));
    let decode = |entry: &[u8]| {
        let mut entry = &entry[2..];
        let [producer, first, marker, stable] = [(); 4].map(|()| Offset(entry.get_u64()));
        Aborted { producer: ProducerId(producer.0), first, marker, stable }
    };
    Ok(intact.map(|(entries, _)| entries.chunks_exact(ENTRY_BYTES).map(decode).collect()))
}

/// Makes the lists of a log's first segments again, and returns that of the one at `wanted`. A
/// transaction may start in any earlier one, so `bounds` has every base, and then where to stop.
/// Files that are missing or damaged are saved if there is room.
pub fn rebuild(
    disk: &Disk,
    directory: &PartitionDir,
    bounds: &[Offset],
    wanted: Offset,
    sparse_end: Offset,
) -> Result<Vec<Aborted>, StorageError> {
    tracing::warn!("{}: its list of aborted transactions is rebuilt", directory.path().display());
    let (mut transactions, mut found) = (Transactions::default(), Vec::new());
    for &[base, end] in bounds.array_windows() {
        let file = disk.open(&directory.file(base, LOG), Open::Existing)?;
        let mut scanner = Scanner::new(file, 0, Verifier::new(base, sparse_end))?;
        let (mut list, mut next) = (Vec::new(), base);
        while next < end
            && let Some((header, batch)) = scanner.next()?
        {
            list.extend(transactions.add(header, Marker::parse(header, batch)));
            next = header.end_offset();
            transactions.settle(next);
        }
        scanner.ensure_ends_at(end.max(next))?;
        if load(disk, directory, base)?.is_none() {
            save(disk, directory, base, &list).or_else(FileError::unless_shortage)?;
        }
        if base == wanted {
            found = list;
        }
    }
    Ok(found)
}
