//! The files of one partition's directory. Everything that takes a [`Disk`] blocks.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use uuid::Uuid;

use super::{Id, PartitionId, TopicId};
use crate::record::{Offset, checksum};
use crate::runtime::{Disk, FileError, Open};

/// The extensions of the files that are named for an offset.
pub const LOG: &str = "log";
pub const OFFSET_INDEX: &str = "index";
pub const TIME_INDEX: &str = "timeindex";
pub const ABORT_INDEX: &str = "txnindex";
pub const SNAPSHOT: &str = "snapshot";

/// The extension of a directory that is on its way out.
pub const DELETED: &str = "deleted";

/// Added to the name of a damaged log's segment, which is kept until the log has been copied again.
pub const DAMAGED: &str = "damaged";

const METADATA_PREFIX: &str = "version: 0\ntopic_id: ";
const SMALL_FILE_BYTES: usize = 4096;

/// The offset and extension of a file such as `00000000000000000042.log`.
pub fn parse_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
    Some((Offset::from_wire(digits.parse().ok()?)?, extension))
}

/// The names that a power cut could take.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsynced {
    Nothing,
    Segments,
    /// The directory's own, and its topic id, too.
    Directory,
}

/// A file that Kafka does not have. Its offsets may lag behind the truth, and are never ahead.
#[derive(Clone, Copy)]
pub struct RecoveryPoint {
    pub topic_id: TopicId,
    /// The segments are synced below this.
    pub synced: Offset,
    /// The high watermark, or `synced` if that is lower.
    pub committed: Offset,
}

impl RecoveryPoint {
    fn encode(self) -> Vec<u8> {
        let mut bytes = self.topic_id.0.0.as_bytes().to_vec();
        bytes.put_u64(self.synced.0);
        bytes.put_u64(self.committed.0);
        bytes.put_u32(checksum(&bytes));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..32)?;
        let point = Self {
            topic_id: TopicId(Id(Uuid::from_u128(fields.get_u128()))),
            synced: Offset(fields.get_u64()),
            committed: Offset(fields.get_u64()),
        };
        (bytes == point.encode()).then_some(point)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionDir(PathBuf);

impl PartitionDir {
    pub fn new(data_dir: &Path, name: impl ToString) -> Self {
        Self(data_dir.join(name.to_string()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn data_dir(&self) -> &Path {
        self.0.parent().expect("it was made by joining")
    }

    pub fn file(&self, offset: Offset, extension: &str) -> PathBuf {
        self.0.join(format!("{offset:020}.{extension}"))
    }

    pub fn metadata_file(&self) -> PathBuf {
        self.0.join("partition.metadata")
    }

    pub fn epochs_file(&self) -> PathBuf {
        self.0.join("leader-epoch-checkpoint")
    }

    /// Empty. It says that a recovery has cut the log.
    pub fn torn_tail_file(&self) -> PathBuf {
        self.0.join("torn-tail").with_extension(DAMAGED)
    }

    pub fn recovery_point_file(&self) -> PathBuf {
        self.0.join("recovery-point")
    }

    pub fn removals_file(&self) -> PathBuf {
        self.0.join("removals")
    }

    /// Makes the directory and says whose it is. Nothing is synced.
    pub fn create(&self, disk: &Disk, topic_id: TopicId) -> Result<(), FileError> {
        disk.create_dir(&self.0)?;
        let text = format!("{METADATA_PREFIX}{}", topic_id.0);
        let size_bytes = text.len() as u64;
        let file = disk.overwrite(&self.metadata_file(), text)?;
        if file.blocking_size_bytes()? > size_bytes {
            file.blocking_truncate(size_bytes)
        } else {
            Ok(())
        }
    }

    /// Whose directory this is, if it says. A directory of no known topic gets deleted, so the copy
    /// of the id that has a checksum counts first.
    pub fn topic_id(&self, disk: &Disk) -> Result<Option<TopicId>, FileError> {
        match self.recovery_point(disk)? {
            Some(point) => Ok(Some(point.topic_id)),
            None => self.stated_topic_id(disk),
        }
    }

    pub fn stated_topic_id(&self, disk: &Disk) -> Result<Option<TopicId>, FileError> {
        let bytes = disk.read(&self.metadata_file(), SMALL_FILE_BYTES)?.unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.strip_prefix(METADATA_PREFIX).and_then(|id| Id::parse(id.trim())).map(TopicId))
    }

    pub fn recovery_point(&self, disk: &Disk) -> Result<Option<RecoveryPoint>, FileError> {
        let bytes = disk.read(&self.recovery_point_file(), SMALL_FILE_BYTES)?;
        Ok(bytes.and_then(|bytes| RecoveryPoint::decode(&bytes)))
    }

    /// It is not synced. If there is no room for it, it is left as it is: that must stop nothing.
    pub fn set_recovery_point(&self, disk: &Disk, point: RecoveryPoint) -> Result<(), FileError> {
        let written = disk.overwrite(&self.recovery_point_file(), point.encode());
        written.map(drop).or_else(FileError::unless_shortage)
    }

    /// A new descriptor is told of any failed write that no earlier sync has reported.
    pub fn sync_segments(
        &self,
        disk: &Disk,
        bases: impl IntoIterator<Item = Offset>,
    ) -> Result<(), FileError> {
        bases
            .into_iter()
            .try_for_each(|base| disk.open(&self.file(base, LOG), Open::Existing)?.blocking_sync())
    }

    pub fn sync_names(&self, disk: &Disk, unsynced: Unsynced) -> Result<(), FileError> {
        if unsynced >= Unsynced::Segments {
            disk.sync_dir(&self.0)?;
        }
        if unsynced == Unsynced::Directory {
            disk.open(&self.metadata_file(), Open::Existing)?.blocking_sync()?;
            disk.sync_dir(self.data_dir())?;
        }
        Ok(())
    }

    /// Each segment is durably gone before the next is touched, so a crash leaves no gap.
    pub fn remove_segments(
        &self,
        disk: &Disk,
        bases: impl IntoIterator<Item = Offset>,
    ) -> Result<(), FileError> {
        let directory = disk.open_dir(&self.0)?;
        bases.into_iter().try_for_each(|base| {
            [OFFSET_INDEX, TIME_INDEX, ABORT_INDEX, LOG]
                .iter()
                .try_for_each(|extension| disk.remove_file(&self.file(base, extension)))?;
            directory.blocking_sync()
        })
    }

    /// Deletes the directory. Its name is durably free before any of its files goes.
    pub fn remove(&self, disk: &Disk, id: &PartitionId) -> Result<(), FileError> {
        let doomed = self.data_dir().join(format!("{}.{}.{DELETED}", id.topic_id.0, id.index));
        disk.remove_dir(&doomed)?;
        self.rename(disk, &doomed)?;
        disk.remove_dir(&doomed)
    }

    /// Durably frees the directory's name, and keeps its files under another.
    pub fn set_aside(&self, disk: &Disk) -> Result<(), FileError> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        // A topic's name may leave no room for more, so only the end of it is kept.
        let name = &name[name.len().saturating_sub(200)..];
        let mut places = (1..).map(|number| self.data_dir().join(format!("{name}.{number}.stray")));
        let aside =
            places.find(|place| disk.list(place).is_err()).expect("there is no end to them");
        self.rename(disk, &aside)?;
        tracing::warn!(
            "{} belongs to no topic that this node knows; it is now {}; it may hold records that exist nowhere else",
            self.0.display(),
            aside.display()
        );
        Ok(())
    }

    fn rename(&self, disk: &Disk, to: &Path) -> Result<(), FileError> {
        disk.rename(&self.0, to)?;
        disk.sync_dir(self.data_dir())
    }
}
