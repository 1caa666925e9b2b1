//! A checkpoint directory, in the hands of the one job that may use it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::inspect;
use super::layout::{self, FINISHED, LOCK, MANIFEST, RETIRED, Stage};
use super::manifest::{self, FORMAT, InputFile, Manifest, Unreadable};
use crate::heritage::Heritage;
use crate::plan::Plan;
use crate::{Error, Report, Result};

#[derive(Serialize, Deserialize)]
struct Finished {
    problem: String,
    #[serde(default)]
    inputs: Option<Vec<InputFile>>,
    #[serde(default)]
    arguments: Option<String>,
    report: Report,
}

pub(crate) struct Vault {
    directory: PathBuf,
    problem: String,
    inputs: Vec<InputFile>,
    arguments: String,
    lock: File,
    /// Whether the job finished with other arguments, so that there may be more to do.
    is_extended: bool,
    /// The checkpoints to resume from, oldest first.
    pub manifests: Vec<Manifest>,
    /// Above the number of every checkpoint there has been.
    pub next: u64,
    /// The report of the job, if it had finished.
    pub finished: Option<Report>,
    pub warnings: Vec<String>,
}

impl Vault {
    /// Changes nothing in a directory that it refuses.
    pub fn open(directory: &Path, plan: &Plan, arguments: String) -> Result<Self> {
        let unusable = |error| unusable(directory, error);
        let (lock, warning) = lock(directory)?;
        let listed = layout::list(directory).map_err(unusable)?;
        let mut vault = Self {
            directory: directory.to_owned(),
            problem: plan.options.problem.clone(),
            inputs: plan.inputs.clone(),
            arguments,
            lock,
            is_extended: false,
            manifests: Vec::new(),
            next: listed.last().map_or(1, |(number, _)| number.saturating_add(1)),
            finished: None,
            warnings: warning.into_iter().collect(),
        };
        let damage = vault.survey(&listed)?;
        let has_checkpoints = listed.iter().any(|(_, stage)| *stage != Stage::Partial);
        vault.prepare(plan, has_checkpoints, damage)?;
        Ok(vault)
    }

    /// Reads what is there, and returns what is wrong with it.
    fn survey(&mut self, listed: &[(u64, Stage)]) -> Result<Vec<String>> {
        let mut damage = Vec::new();
        for &(number, stage) in listed.iter().filter(|(_, stage)| *stage == Stage::Committed) {
            match Manifest::read(&stage.path(&self.directory, number).join(MANIFEST), number) {
                Ok(manifest) => {
                    self.check_problem(&manifest.problem, manifest.inputs.as_deref())?;
                    self.manifests.push(manifest);
                }
                Err(Unreadable::Damaged(why)) => {
                    damage.push(format!("checkpoint {number} is damaged ({why})"))
                }
                Err(Unreadable::Newer(format)) => return Err(too_new(&self.directory, format)),
            }
        }
        // Without a whole one the job is resumed from its last checkpoint, and finishes again.
        match manifest::read::<Finished>(&self.directory.join(FINISHED)) {
            Ok(finished) => {
                self.check_problem(&finished.problem, finished.inputs.as_deref())?;
                self.is_extended = finished.arguments.is_some_and(|old| old != self.arguments);
                self.finished = Some(finished.report);
            }
            Err(Unreadable::Damaged(_)) => {}
            Err(Unreadable::Newer(format)) => return Err(too_new(&self.directory, format)),
        }
        Ok(damage)
    }

    fn check_problem(&self, problem: &str, inputs: Option<&[InputFile]>) -> Result<()> {
        let inputs = inputs.unwrap_or(&self.inputs);
        let names = |files: &[InputFile]| match files {
            [] => "no --input".to_owned(),
            _ => files.iter().map(|file| &*file.name).collect::<Vec<_>>().join(", "),
        };
        let changed = self.inputs.iter().zip(inputs).find(|(now, then)| now.hash != then.hash);
        let why = match changed {
            _ if problem != self.problem => format!(
                "{problem:?}; this is {:?}. Runs that are to share checkpoints need the same --problem",
                self.problem
            ),
            _ if inputs.len() != self.inputs.len() => {
                format!("which had {}; this has {}", names(inputs), names(&self.inputs))
            }
            Some((now, then)) => {
                format!("whose {} had other contents than {} has now", then.name, now.name)
            }
            None => return Ok(()),
        };
        let name = self.directory.display();
        Err(Error::input(format!("{name} has the checkpoints of another problem, {why}")))
    }

    fn prepare(
        &mut self,
        plan: &Plan,
        has_checkpoints: bool,
        mut damage: Vec<String>,
    ) -> Result<()> {
        let name = self.directory.display();
        match (plan.options.resume, self.finished.is_some(), self.manifests.last()) {
            (true, true, _) if self.is_extended => {
                self.finished = None;
                self.prepare(plan, has_checkpoints, damage)?;
                fs::remove_file(self.directory.join(FINISHED))?;
            }
            (true, true, _) => self.warnings.push(format!(
                "the job in {name} has already finished, so nothing runs and no file is written"
            )),
            // A finished job's checkpoints are of no more use, so the same job may run again.
            (false, true, _) => {
                (self.finished, self.manifests) = (None, Vec::new());
                self.keep_only(&[]);
                fs::remove_file(self.directory.join(FINISHED))?;
            }
            (false, false, _) if has_checkpoints => {
                return Err(Error::input(format!(
                    "{name} has the checkpoints of an unfinished job: add --resume, or choose another directory"
                )));
            }
            (false, false, _) => {}
            (true, false, None) if has_checkpoints => {
                return Err(Error::lost(format!(
                    "no checkpoint in {name} can be used: {}",
                    damage.join("; ")
                )));
            }
            (true, false, None) => self
                .warnings
                .push(format!("{name} has no checkpoint yet, so the job starts afresh")),
            (true, false, Some(newest))
                if (newest.ranks, newest.files.len()) != (plan.options.ranks, plan.steppers())
                    && (newest.files.len() > newest.ranks || plan.options.checksum_ranks > 0) =>
            {
                return Err(Error::input(format!(
                    "the checkpoints in {name} are of {} ranks and {} checksum ranks; this job has {} and {}",
                    newest.ranks,
                    newest.files.len().saturating_sub(newest.ranks),
                    plan.options.ranks,
                    plan.options.checksum_ranks
                )));
            }
            (true, false, Some(newest)) => {
                let ranks = newest.files.len();
                self.manifests.retain(|manifest| manifest.files.len() == ranks);
                // Ranks of the same number check their own files as they load them.
                while ranks != plan.steppers()
                    && let Some(newest) = self.manifests.last()
                    && let Some(why) = inspect::damage(&self.directory, newest)
                {
                    damage.push(format!("checkpoint {} is damaged ({why})", newest.number));
                    self.manifests.pop();
                }
                if self.manifests.is_empty() {
                    return self.prepare(plan, has_checkpoints, damage);
                }
                self.warnings
                    .extend(damage.into_iter().map(|why| format!("{why}, and is passed over")));
            }
        }
        Ok(())
    }

    /// The checkpoint to resume from, if it is of another number of ranks.
    pub fn heritage(&self, plan: &Plan) -> Option<Heritage> {
        let newest =
            self.manifests.last().filter(|newest| newest.files.len() != plan.steppers())?;
        Some(Heritage::on_disk(self.directory.clone(), newest))
    }

    /// Makes the directory again, and locks it, if it has been deleted.
    fn reclaim(&mut self) -> io::Result<()> {
        if self.lock.metadata().is_ok_and(|lock| lock.nlink() > 0) && self.directory.is_dir() {
            return Ok(());
        }
        (self.lock, _) = lock(&self.directory).map_err(io::Error::other)?;
        Ok(())
    }

    /// Makes the place where the ranks will write their files of a checkpoint.
    pub fn begin(&mut self, number: u64) -> io::Result<()> {
        self.reclaim()?;
        fs::create_dir_all(Stage::Partial.path(&self.directory, number))
    }

    /// Whether a checkpoint at this stage still has every file that it needs.
    fn has_files_of(&self, manifest: &Manifest, stage: Stage) -> bool {
        manifest.files.iter().enumerate().all(|(rank, file)| {
            let earlier = file.uses.iter().map(|&number| (Stage::Committed, number));
            earlier.chain([(stage, manifest.number)]).all(|(stage, number)| {
                stage.path(&self.directory, number).join(layout::rank_name(rank)).exists()
            })
        })
    }

    /// Whether a checkpoint that was committed is still there.
    pub fn has(&self, manifest: &Manifest) -> bool {
        Stage::Committed.path(&self.directory, manifest.number).join(MANIFEST).exists()
            && self.has_files_of(manifest, Stage::Committed)
    }

    /// Commits the last of `kept`, whose ranks' files are written, and then removes all others.
    pub fn publish(&self, kept: &[Manifest]) -> io::Result<()> {
        let Some(new) = kept.last() else { return Ok(()) };
        let partial = Stage::Partial.path(&self.directory, new.number);
        if !self.has_files_of(new, Stage::Partial) {
            return Err(io::Error::other("some of its files have been deleted"));
        }
        manifest::write(&partial.join(MANIFEST), new)?;
        layout::sync(&partial)?;
        fs::rename(partial, Stage::Committed.path(&self.directory, new.number))?;
        layout::sync(&self.directory)?;
        self.keep_only(kept);
        Ok(())
    }

    /// What cannot be removed now does no harm, and is tried again after the next checkpoint.
    fn keep_only(&self, kept: &[Manifest]) {
        for (number, stage) in layout::list(&self.directory).unwrap_or_default() {
            let path = stage.path(&self.directory, number);
            let is_used = |rank: usize| {
                kept.iter().any(|m| m.files.get(rank).is_some_and(|f| f.uses.contains(&number)))
            };
            match stage {
                Stage::Committed if kept.iter().any(|manifest| manifest.number == number) => {}
                Stage::Committed if retire(&path).is_err() => {}
                Stage::Partial => clear(&path, |_| false),
                _ => clear(&path, is_used),
            }
        }
    }

    /// Frees the room of every write that did not succeed.
    pub fn discard_partial(&self) {
        for (number, stage) in layout::list(&self.directory).unwrap_or_default() {
            if stage == Stage::Partial {
                clear(&stage.path(&self.directory, number), |_| false);
            }
        }
    }

    /// Records that the job has finished, so that resuming it does nothing.
    pub fn finish(mut self, report: &Report) -> io::Result<()> {
        self.reclaim()?;
        let finished = Finished {
            problem: self.problem,
            inputs: Some(self.inputs),
            arguments: Some(self.arguments),
            report: report.clone(),
        };
        manifest::write(&self.directory.join(FINISHED), &finished)?;
        layout::sync(&self.directory)
    }
}

fn unusable(directory: &Path, error: io::Error) -> Error {
    Error::input(format!("cannot keep checkpoints in {}: {error}", directory.display()))
}

/// Makes the directory and locks it. The kernel lets go of the lock however its job ends. A file
/// system that has no locks gives a warning.
fn lock(directory: &Path) -> Result<(File, Option<String>)> {
    let (name, mut options) = (directory.display(), File::options());
    let lock = fs::create_dir_all(directory)
        .and_then(|()| options.write(true).create(true).truncate(false).open(directory.join(LOCK)))
        .map_err(|error| unusable(directory, error))?;
    match lock.try_lock() {
        Ok(()) => Ok((lock, None)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::input(format!("{name} is in use by another job")))
        }
        Err(error) => Ok((lock, Some(format!("cannot lock {name} against other jobs: {error}")))),
    }
}

pub(super) fn too_new(directory: &Path, format: u32) -> Error {
    Error::input(format!(
        "{} has a checkpoint of format {format}, but this release reads formats up to {FORMAT}: use a newer one",
        directory.display()
    ))
}

fn retire(path: &Path) -> io::Result<()> {
    // A damaged checkpoint may have no manifest.
    fs::rename(path.join(MANIFEST), path.join(RETIRED))
        .or_else(|_| fs::write(path.join(RETIRED), ""))
}

/// Removes ftcore's own files from a checkpoint's directory, and that too if it is then empty.
fn clear(path: &Path, is_used: impl Fn(usize) -> bool) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name == MANIFEST
            || name.to_str().and_then(layout::rank_of).is_some_and(|rank| !is_used(rank))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    let names =
        || fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.file_name());
    if names().all(|name| name == RETIRED) {
        let _ = fs::remove_file(path.join(RETIRED));
        let _ = fs::remove_dir(path);
    }
}
