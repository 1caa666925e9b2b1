//! Decides whether a job's files are watched, and takes over the journal of the job that it resumes.

use std::path::Path;

use ftcore_files::Journal;
use ftcore_files::places::Places;
use ftcore_os::disk::{CheckpointDir, Inspected};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::{JournalState, Manifest};
use ftcore_proto::plan::Plan;
use ftcore_proto::settings;

use super::{FileWatchMode, Files};
use crate::hosts::workspace::random_hex;

pub(super) const REMEDY: &str = "give --files leave to go on with the files as they are";

/// Reads every checkpoint in a directory whole, oldest first, with its journal, and changes nothing.
pub fn inspect(directory: &Path) -> Result<Vec<Inspected>> {
    let check = |manifest: &Manifest| {
        Journal::inspect(directory, manifest.journal_position(), manifest.boundary()).err()
    };
    ftcore_os::disk::inspect(directory, check)
}

/// Whether a program on a layer has written it. Such a one has never looked after its own files.
fn is_of_layer(manifest: &Manifest) -> bool {
    let parts = manifest.files.iter().take(1).flat_map(|file| &file.descriptor.parts);
    parts.map(|part| &*part.name).take(3).eq(["(set-up)", "(buffers)", "(messages)"])
}

impl Files {
    /// `watch` is `None` for a program that looks after its own files, and says why there can be no watch.
    pub fn open(
        plan: &Plan,
        watch: Option<Result<(), String>>,
        checkpoints: Option<&CheckpointDir>,
        checks_setup: bool,
    ) -> Result<Self> {
        let mut files = Self::new(plan, checks_setup);
        if checkpoints.is_some_and(|checkpoints| checkpoints.finished.is_some()) {
            return Ok(files);
        }
        let newest = checkpoints.and_then(|checkpoints| checkpoints.manifests().last());
        let is_followed =
            newest.is_some_and(|newest| newest.journal.is_some() || is_of_layer(newest));
        // Such a program cannot share out its state, and would find that out with its files taken back to the start.
        if let Some(newest) = newest.filter(|_| is_followed && plan.restart_source.is_some()) {
            let (old, new) = (newest.ranks, plan.settings.ranks);
            return Err(Error::input(format!(
                "the checkpoint is of {old} ranks, and this job has {new}: resume with -n {old}"
            )));
        }
        let directory = plan.settings.checkpoint_dir.as_deref();
        let places = || Places::new(random_hex::<6>()?, &std::env::current_dir()?, directory);
        let refuse = |why: &str| {
            Error::lost(format!("the program's files cannot be put back, since {why}; {REMEDY}"))
        };
        let unusable =
            |error| Error::input(format!("cannot keep a journal of the program's files: {error}"));
        files.mode = match (plan.settings.files, watch) {
            (settings::Files::Leave, _) => FileWatchMode::Left,
            (_, Some(Err(why))) if is_followed => return Err(refuse(&why)),
            (_, Some(Err(why))) => FileWatchMode::Unwatched(why),
            (_, None) if is_followed => return Err(refuse("this job has no agents to track them")),
            (_, None) => return Ok(files),
            _ if matches!(
                newest.and_then(|it| it.journal.as_ref()),
                Some(JournalState::Unwatched)
            ) =>
            {
                return Err(refuse("they were not tracked when the checkpoint was taken"));
            }
            _ => FileWatchMode::Watched,
        };
        let places = places().map_err(unusable)?;
        let resumes = plan.settings.resume && (is_followed || newest.is_none());
        if files.mode == FileWatchMode::Watched && resumes {
            if newest.is_none() && directory.is_some_and(Journal::is_version_1) {
                return Err(refuse(
                    "their journal is of an earlier release, which does not say whose it is",
                ));
            }
            let position = newest.and_then(Manifest::journal_position);
            files.journal = Journal::resume(places.clone(), &plan.settings.problem, position)?;
            files.give_up_newer = checkpoints.map(|it| Box::new(it.giving_up_newer()) as _);
            (files.is_resumed, files.resumes_checkpoint) = (true, is_followed);
        }
        if files.journal.is_none() {
            Journal::remove(&places).map_err(unusable)?;
            let create = || Journal::create(places, plan.settings.problem.clone(), &plan.directory);
            files.journal = (files.mode == FileWatchMode::Watched)
                .then(create)
                .transpose()
                .map_err(unusable)?;
        }
        Ok(files)
    }
}
