//! The checkpoint of a job with another number of ranks, which this one goes on from.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::format::{ImageDescriptor, Manifest, RankFile};
use crate::ids::{Round, StepId, StoreId};
use crate::parity::ParityGroup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestartSource {
    pub boundary: StepId,
    /// The checkpoint directory, or the job's directory of stores.
    pub directory: PathBuf,
    pub level: RestartLevel,
}

/// Where the checkpoint is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RestartLevel {
    Disk {
        number: u64,
        files: Vec<RankFile>,
    },
    Stores {
        round: Round,
        stores: Vec<StoreId>,
        groups: Vec<ParityGroup>,
        descriptors: Vec<ImageDescriptor>,
    },
}

impl RestartSource {
    pub fn on_disk(directory: PathBuf, manifest: &Manifest) -> Self {
        let level = RestartLevel::Disk { number: manifest.number, files: manifest.files.clone() };
        Self { boundary: manifest.boundary(), directory, level }
    }

    pub fn ranks(&self) -> usize {
        match &self.level {
            RestartLevel::Disk { files, .. } => files.len(),
            RestartLevel::Stores { descriptors, .. } => descriptors.len(),
        }
    }

    /// The stores that it needs.
    pub fn stores(&self) -> &[StoreId] {
        match &self.level {
            RestartLevel::Disk { .. } => &[],
            RestartLevel::Stores { stores, .. } => stores,
        }
    }
}
