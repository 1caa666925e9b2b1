//! The checkpoint of a job with another number of ranks, which this one goes on from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::format::{ImageDescriptor, Manifest, RankFile};
use crate::ids::{Rank, Round, StepId, StoreId};
use crate::parity::ParityGroup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestartSource {
    pub boundary: StepId,
    /// The checkpoint directory, or the job's directory of stores.
    pub directory: PathBuf,
    pub ranks: usize,
    /// By old rank. Only the supervisor has them all, and a process asks for the ones that it reads.
    #[serde(skip)]
    pub images: Arc<[ImageSource]>,
}

/// Where one old rank's image is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ImageSource {
    Disk {
        number: u64,
        file: RankFile,
    },
    Stores {
        round: Round,
        group: ParityGroup,
        /// Those of the group.
        stores: BTreeMap<Rank, StoreId>,
        descriptor: ImageDescriptor,
    },
}

impl RestartSource {
    pub fn new(boundary: StepId, directory: PathBuf, images: Arc<[ImageSource]>) -> Self {
        Self { boundary, directory, ranks: images.len(), images }
    }

    pub fn on_disk(directory: PathBuf, manifest: &Manifest) -> Self {
        let number = manifest.number;
        let images = manifest.files.iter().cloned().map(|file| ImageSource::Disk { number, file });
        Self::new(manifest.boundary(), directory, images.collect())
    }

    /// The stores that it needs.
    pub fn stores(&self) -> BTreeSet<StoreId> {
        let groups = self.images.iter().filter_map(|image| match image {
            ImageSource::Disk { .. } => None,
            ImageSource::Stores { stores, .. } => Some(stores.values().copied()),
        });
        groups.flatten().collect()
    }
}
