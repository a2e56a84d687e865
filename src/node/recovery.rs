//! Gets a cluster going again from one stopped node, when most of its voters are gone for good.

use std::path::Path;

use super::quorum::DIRECTORY;
use crate::controller::Image;
use crate::runtime::unblock;
use crate::storage::{DataDir, Id, StorageError};
use crate::zab::{Epoch, Survivor};

pub struct Recovery {
    survivor: Survivor<Image>,
    _locked: DataDir,
}

impl Recovery {
    pub async fn open(data_dir: &Path) -> Result<Self, StorageError> {
        // Opening a data directory that is not there would make it.
        let directory = data_dir.join(DIRECTORY);
        let directory = unblock(move |disk| disk.list(&directory).map(|_| directory)).await?;
        let _locked = DataDir::open(data_dir).await?;
        Ok(Self { survivor: Survivor::open(&directory).await?, _locked })
    }

    /// See [`Survivor::standing`].
    pub fn standing(&self) -> (Epoch, u64) {
        self.survivor.standing()
    }

    /// See [`Survivor::secede`].
    pub async fn carry_out(self) -> Result<Id, StorageError> {
        self.survivor.secede(Image::after_lost_commits).await
    }
}
