//! What a rank asks its driver to do with the checkpoint directory.

use std::sync::Arc;

use super::backend::HeapReader;
use super::image::Image;
use crate::format::RankFile;
use crate::ids::Rank;

pub enum DiskRequest {
    /// Do it in the background, and then tell the supervisor with `ToSupervisor::Written`.
    Write(DiskWrite),
    /// Do it at once, through `RankState::handle_disk_read`.
    Read(DiskRead),
}

/// All that it takes to write one rank's file of the checkpoint `number`.
pub struct DiskWrite {
    pub number: u64,
    pub rank: Rank,
    /// The newest checkpoint on disk.
    pub base: Option<(u64, RankFile)>,
    /// Its blocks stay where they are in the heap for as long as this is held.
    pub image: Arc<Image>,
    pub heap: Box<dyn HeapReader>,
    /// For each block, whether `base` has it.
    pub unchanged: Vec<bool>,
}

/// One rank's file of the checkpoint `number`.
pub struct DiskRead {
    pub number: u64,
    pub rank: Rank,
    pub file: RankFile,
}
