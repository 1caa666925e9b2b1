//! Lists and verifies checkpoints with no job running.

use std::path::Path;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::{BLOCK, Manifest};
use serde::Serialize;

use super::layout::{self, DiskState, MANIFEST};
use super::manifest::{self, Unreadable};
use super::rank_file;

/// A checkpoint on disk. If its manifest is damaged, only `number` and `damage` say anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Inspected {
    /// Counts the directory's checkpoints from 1.
    pub number: u64,
    /// What the job computes.
    pub problem: String,
    /// Its compute ranks.
    pub ranks: usize,
    /// The step that the checkpoint precedes.
    pub step: u64,
    /// When it was taken, in seconds since the Unix epoch.
    pub time: u64,
    /// The state of all ranks.
    pub state_bytes: u64,
    /// The part of that which no earlier checkpoint had.
    pub written_bytes: u64,
    /// Why it cannot be used, if it cannot.
    pub damage: Option<String>,
}

/// Reads every checkpoint in a directory whole, oldest first, and changes nothing. `check_journal`
/// says what is wrong with a checkpoint's journal.
pub fn inspect(
    directory: &Path,
    check_journal: impl Fn(&Manifest) -> Option<String>,
) -> Result<Vec<Inspected>> {
    let listed = layout::list(directory)
        .map_err(|error| Error::input(format!("cannot read {}: {error}", directory.display())))?;
    let committed = listed.into_iter().filter(|(_, state)| *state == DiskState::Committed);
    committed
        .map(|(number, state)| {
            match manifest::read_manifest(&state.path(directory, number).join(MANIFEST), number) {
                Ok(manifest) => {
                    let damage = damage(directory, &manifest).or_else(|| check_journal(&manifest));
                    Ok(describe(manifest, damage))
                }
                Err(Unreadable::Damaged(why)) => {
                    Ok(Inspected { number, damage: Some(why), ..Inspected::default() })
                }
                Err(Unreadable::Newer(format)) => Err(manifest::too_new(directory, format)),
            }
        })
        .collect()
}

/// Reads a checkpoint whole, and says what is wrong with it.
pub(super) fn damage(directory: &Path, manifest: &Manifest) -> Option<String> {
    let read = |(rank, file)| {
        rank_file::read_rank_file(directory, manifest.number, rank, file, |_| Ok(()))
    };
    manifest.files.iter().enumerate().find_map(|file| read(file).err())
}

fn describe(manifest: Manifest, damage: Option<String>) -> Inspected {
    let Manifest { number, problem, ranks, step, time, files, .. } = manifest;
    let state_bytes =
        files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.descriptor.state_bytes()));
    let written_bytes =
        files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.blocks * BLOCK as u64));
    Inspected { number, problem, ranks, step, time, state_bytes, written_bytes, damage }
}
