//! The names in a checkpoint directory. Nothing with another name is ever touched.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub(super) const LOCK: &str = "ftcore-checkpoints.lock";
pub(super) const FINISHED: &str = "ftcore-finished";
pub(super) const BUILD: &str = "ftcore-build";
pub(super) const STORES: &str = "ftcore-stores";
pub(super) const MANIFEST: &str = "manifest";
/// What a manifest is renamed to when its checkpoint is retired.
pub(super) const RETIRED: &str = "retired";

/// The stages of a checkpoint. One renaming takes it from each to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DiskState {
    Partial,
    Committed,
    /// No longer a checkpoint, but newer ones use blocks in its files.
    Retired,
}

impl DiskState {
    fn name(self, number: u64) -> String {
        let suffix = if self == Self::Partial { ".partial" } else { "" };
        format!("ftcore-{number:06}{suffix}")
    }

    pub fn path(self, directory: &Path, number: u64) -> PathBuf {
        directory.join(self.name(number))
    }
}

pub(super) fn rank_name(rank: usize) -> String {
    format!("rank-{rank}")
}

pub(super) fn rank_of(name: &str) -> Option<usize> {
    name.strip_prefix("rank-")?.parse().ok().filter(|&rank| rank_name(rank) == name)
}

/// Opens a rank's file of a checkpoint that is, or once was, committed.
pub(super) fn open_rank(directory: &Path, number: u64, rank: usize) -> io::Result<File> {
    File::open(DiskState::Committed.path(directory, number).join(rank_name(rank)))
}

/// Every checkpoint's directory, oldest first.
pub(super) fn list(directory: &Path) -> io::Result<Vec<(u64, DiskState)>> {
    let parse = |name: &str| {
        let number = name.strip_prefix("ftcore-")?.split('.').next()?.parse().ok()?;
        let is_retired = directory.join(name).join(RETIRED).exists();
        let states = [
            DiskState::Partial,
            if is_retired { DiskState::Retired } else { DiskState::Committed },
        ];
        Some((number, states.into_iter().find(|state| state.name(number) == name)?))
    };
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        found.extend(entry?.file_name().to_str().and_then(parse));
    }
    found.sort_unstable();
    Ok(found)
}

/// Where stores go that memory has no room for. Once it exists, every store of the job goes there.
pub fn stores_in(directory: &Path) -> PathBuf {
    directory.join(STORES)
}

/// Makes the names in a directory durable.
pub fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// Makes a directory that only its owner can enter, unless it exists. Its parent must exist.
pub fn make_private(directory: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Err(_) if directory.is_dir() => Ok(()),
        outcome => outcome,
    }
}

/// Makes or empties a file that only its owner can read, since it may hold a rank's memory.
pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}
