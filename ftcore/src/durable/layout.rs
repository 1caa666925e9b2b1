//! The names in a checkpoint directory. Nothing with another name is ever touched.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub(super) const LOCK: &str = "ftcore-checkpoints.lock";
pub(super) const FINISHED: &str = "ftcore-finished";
pub(super) const MANIFEST: &str = "manifest";

/// The stages of a checkpoint's directory. Renaming takes it from one to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Partial,
    Committed,
    /// No longer a checkpoint, but newer ones use blocks in its files.
    Retired,
}

impl Stage {
    fn name(self, number: u64) -> String {
        let suffix = match self {
            Self::Partial => ".partial",
            Self::Committed => "",
            Self::Retired => ".retired",
        };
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
    let open = |stage: Stage| File::open(stage.path(directory, number).join(rank_name(rank)));
    open(Stage::Committed).or_else(|error| open(Stage::Retired).map_err(|_| error))
}

/// Every checkpoint's directory, oldest first.
pub(super) fn list(directory: &Path) -> io::Result<Vec<(u64, Stage)>> {
    let parse = |name: &str| {
        let number = name.strip_prefix("ftcore-")?.split('.').next()?.parse().ok()?;
        let stages = [Stage::Partial, Stage::Committed, Stage::Retired];
        Some((number, stages.into_iter().find(|stage| stage.name(number) == name)?))
    };
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        found.extend(entry?.file_name().to_str().and_then(parse));
    }
    found.sort_unstable();
    Ok(found)
}

/// Makes the names in a directory durable.
pub(super) fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}
