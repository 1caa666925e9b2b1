//! The checkpoint of a job with another number of ranks, which this one goes on from.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Directory, read_stores};
use crate::control::Label;
use crate::durable::{Manifest, RankFile, read_rank_file};
use crate::ids::{Rank, Round, StepId, StoreId};
use crate::parity::Group;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Heritage {
    pub boundary: StepId,
    /// The checkpoint directory, or the job's directory of stores.
    pub directory: PathBuf,
    pub source: Source,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Source {
    Disk { number: u64, files: Vec<RankFile> },
    Stores { round: Round, stores: Vec<StoreId>, groups: Vec<Group>, labels: Vec<Label> },
}

impl Heritage {
    pub fn on_disk(directory: PathBuf, manifest: &Manifest) -> Self {
        let source = Source::Disk { number: manifest.number, files: manifest.files.clone() };
        Self { boundary: manifest.boundary(), directory, source }
    }

    pub fn ranks(&self) -> usize {
        match &self.source {
            Source::Disk { files, .. } => files.len(),
            Source::Stores { labels, .. } => labels.len(),
        }
    }

    /// The stores that it needs.
    pub fn stores(&self) -> &[StoreId] {
        match &self.source {
            Source::Disk { .. } => &[],
            Source::Stores { stores, .. } => stores,
        }
    }

    /// One of the old ranks' images, checked against its hash.
    pub fn read(&self, rank: Rank) -> Result<(&Label, Vec<u8>)> {
        match &self.source {
            Source::Disk { number, files } => {
                let (file, mut image) = (&files[rank.index()], Vec::new());
                let keep = |block: &[u8]| {
                    image.extend_from_slice(block);
                    Ok(())
                };
                read_rank_file(&self.directory, *number, rank.index(), file, keep)
                    .map_err(Error::lost)?;
                Ok((&file.label, image))
            }
            Source::Stores { round, stores, groups, labels } => {
                let (shelf, label) = (Directory(self.directory.clone()), &labels[rank.index()]);
                let group = groups.iter().find(|group| group.members.contains(&rank));
                let image = group
                    .and_then(|group| read_stores(&shelf, (*round, stores), (rank, label), group));
                let why =
                    || Error::lost(format!("the checkpoint of old rank {rank} cannot be rebuilt"));
                Ok((label, image.ok_or_else(why)?))
            }
        }
    }
}
