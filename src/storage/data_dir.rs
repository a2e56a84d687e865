//! The data directory as a whole: its lock, its identity, its format version and its partitions.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use super::journal::{self, JournalFile};
use super::layout::{DELETED, PartitionDir};
use super::{Id, PartitionId, Share, StorageError, TopicId, TopicName, cleaner};
use crate::runtime::{self, Disk, File, FileError, Open, Semaphore, unblock};

/// Rises whenever an older release could misread what a newer one stores.
const FORMAT_VERSION: u32 = 1;

const IDENTITY_FILE: &str = "ringwater.properties";
const LOCK_FILE: &str = ".lock";
const CLEAN_STOP_FILE: &str = ".kafka_cleanshutdown";

/// A process that was killed keeps its locks until the kernel has ended its last operation.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// An open data directory, whose journals have been replayed. The stores of all cores share it.
pub struct DataDir {
    path: PathBuf,
    id: Id,
    capacity_bytes: u64,
    clean_stop: Option<u64>,
    journal_files: Mutex<Vec<Option<JournalFile>>>,
    /// Its stores take turns to compact.
    pub(super) cleaners: Semaphore,
    _lock: File,
}

/// A partition's directory, as it was found.
pub struct Listed {
    pub topic: TopicName,
    pub index: u32,
    /// A power cut may have taken it, if nothing in the directory was ever synced.
    pub topic_id: Option<TopicId>,
}

impl DataDir {
    /// Makes the directory if need be, and keeps others out of it until this is dropped.
    pub async fn open(path: impl Into<PathBuf>) -> Result<Self, StorageError> {
        let path = path.into();
        let lock_file = with_path(&path, prepare).await?;
        lock(&lock_file, &path).await?;
        let fresh_id = Id::random();
        let (id, capacity_bytes) = with_path(&path, move |disk, path| {
            Ok::<_, StorageError>((identify(disk, path, fresh_id)?, disk.capacity_bytes(path)?))
        })
        .await?;
        let clean_stop = with_path(&path, take_clean_stop).await?;
        let journal_files = journal::replay(&path, &journal_dir(&path)).await?;
        let journal_files = Mutex::new(journal_files.into_iter().map(Some).collect());
        let cleaners = Semaphore::new(cleaner::PERMITS as usize);
        Ok(Self { path, id, capacity_bytes, clean_stop, journal_files, cleaners, _lock: lock_file })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Random, so that a wiped disk can be told from the one that it replaces.
    pub fn id(&self) -> Id {
        self.id
    }

    /// What [`Self::mark_clean_stop`] was given, if that was the last thing done before this opening.
    pub fn clean_stop(&self) -> Option<u64> {
        self.clean_stop
    }

    /// Call it once every store is closed. Without room for the mark, the stop counts as unclean.
    pub async fn mark_clean_stop(&self, broker_epoch: u64) -> Result<(), FileError> {
        let mark = serde_json::json!({ "version": 0, "brokerEpoch": broker_epoch }).to_string();
        match with_path(&self.path, |disk, path| disk.replace(&path.join(CLEAN_STOP_FILE), mark))
            .await
        {
            Err(error) if !error.is_shortage() => Err(error),
            _ => Ok(()),
        }
    }

    /// The partitions that have a directory. Deletions that a crash interrupted are finished.
    pub async fn partitions(&self) -> Result<Vec<Listed>, StorageError> {
        with_path(&self.path, |disk, path| {
            let mut partitions = Vec::new();
            for entry in disk.list(path)?.into_iter().filter(|entry| entry.is_dir) {
                let directory = PartitionDir::new(path, &entry.name);
                if directory.path().extension().is_some_and(|extension| extension == DELETED) {
                    disk.remove_dir(directory.path())?;
                } else if let Some((topic, index)) = parse_partition(&entry.name) {
                    partitions.push(Listed { topic, index, topic_id: directory.topic_id(disk)? });
                }
            }
            Ok(partitions)
        })
        .await
    }

    /// Deletes a partition that no store has open.
    pub async fn remove(&self, id: PartitionId) -> Result<(), FileError> {
        with_path(&self.path, move |disk, path| PartitionDir::new(path, &id).remove(disk, &id))
            .await
    }

    /// Frees the name of a partition that nobody claims, and keeps its files.
    pub async fn set_aside(&self, Listed { topic, index, .. }: Listed) -> Result<(), FileError> {
        with_path(&self.path, move |disk, path| {
            PartitionDir::new(path, format!("{topic}-{index}")).set_aside(disk)
        })
        .await
    }

    pub(super) fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// Deals the journal's files out to the stores.
    pub(super) fn take_journal_files(&self, share: Share) -> Vec<JournalFile> {
        let mut files = self.journal_files.lock().expect("nothing panics under this lock");
        files.iter_mut().skip(share.index).step_by(share.count).filter_map(Option::take).collect()
    }
}

pub(super) fn journal_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("journal")
}

pub(super) async fn lock(file: &File, data_dir: &Path) -> Result<(), StorageError> {
    let deadline = runtime::now() + LOCK_PATIENCE;
    while !file.try_lock()? {
        if runtime::now() >= deadline {
            return Err(StorageError::Unusable(format!(
                "the data directory {} is locked by another process; stop that one, or choose another directory",
                data_dir.display()
            )));
        }
        runtime::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

fn with_path<T, F>(path: &Path, work: F) -> impl Future<Output = T> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce(&Disk, &Path) -> T + Send + 'static,
{
    let path = path.to_owned();
    unblock(move |disk| work(disk, &path))
}

/// Opens the lock file, unless the directory is somebody else's: we delete what we do not know.
fn prepare(disk: &Disk, path: &Path) -> Result<File, StorageError> {
    disk.create_dirs_durably(path)?;
    let entries = disk.list(path)?;
    let is_harmless = |name: &str| {
        name.starts_with(['.']) || name.starts_with(IDENTITY_FILE) || name == "lost+found"
    };
    if !entries.iter().any(|entry| entry.name == IDENTITY_FILE)
        && let Some(foreign) = entries.iter().find(|entry| !is_harmless(&entry.name))
    {
        return Err(StorageError::Unusable(format!(
            "{} holds {:?} but no {IDENTITY_FILE}, so it is not Ringwater's; choose an empty or new directory",
            path.display(),
            foreign.name
        )));
    }
    Ok(disk.open(&path.join(LOCK_FILE), Open::Create)?)
}

fn identify(disk: &Disk, path: &Path, fresh_id: Id) -> Result<Id, StorageError> {
    let file = path.join(IDENTITY_FILE);
    let Some(bytes) = disk.read(&file, 1 << 16)? else {
        disk.replace(&file, format!("format.version={FORMAT_VERSION}\ndirectory.id={fresh_id}\n"))?;
        return Ok(fresh_id);
    };
    let properties = java_properties::read(&bytes[..]).unwrap_or_default();
    let version =
        properties.get("format.version").and_then(|version| version.trim().parse::<u32>().ok());
    let id = properties.get("directory.id").and_then(|id| Id::parse(id.trim()));
    match (version, id) {
        (Some(FORMAT_VERSION), Some(id)) => Ok(id),
        (Some(newer), _) if newer > FORMAT_VERSION => Err(StorageError::Unusable(format!(
            "the data directory {} has format version {newer}, and this release reads up to {FORMAT_VERSION}; run a newer Ringwater",
            path.display()
        ))),
        _ => Err(StorageError::Unusable(format!(
            "{} lacks a valid format.version or directory.id; restore it from a backup",
            file.display()
        ))),
    }
}

/// The mark is durably gone before anything else is written.
fn take_clean_stop(disk: &Disk, path: &Path) -> Result<Option<u64>, FileError> {
    let file = path.join(CLEAN_STOP_FILE);
    let Some(bytes) = disk.read(&file, 1 << 16)? else { return Ok(None) };
    disk.remove_file(&file)?;
    disk.sync_dir(path)?;
    let mark = serde_json::from_slice::<serde_json::Value>(&bytes).ok();
    Ok(mark.and_then(|mark| mark["brokerEpoch"].as_u64()))
}

fn parse_partition(name: &str) -> Option<(TopicName, u32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index = digits.parse().ok().filter(|index: &u32| index.to_string() == digits)?;
    Some((TopicName::new(topic).ok()?, index))
}
