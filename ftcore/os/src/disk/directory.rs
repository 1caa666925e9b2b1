//! A checkpoint directory, which one job at a time may use.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ftcore_proto::coordinator::{Coordinator, DiskCommand};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::{InputFile, Manifest};
use ftcore_proto::ids::StoreId;
use ftcore_proto::plan::Plan;
use ftcore_proto::report::Report;
use ftcore_proto::restart_source::RestartSource;
use serde::{Deserialize, Serialize};

use super::inspect;
use super::layout::{self, BUILD, DiskState, FINISHED, LOCK, MANIFEST, RETIRED, STORES};
use super::manifest::{self, Unreadable};

#[derive(Serialize, Deserialize)]
struct Finished {
    problem: String,
    #[serde(default)]
    inputs: Option<Vec<InputFile>>,
    #[serde(default)]
    arguments: Option<String>,
    report: Report,
}

pub struct CheckpointDir {
    directory: PathBuf,
    problem: String,
    inputs: Vec<InputFile>,
    arguments: String,
    lock: File,
    /// Whether the job finished with other arguments, so that there may be more to do.
    is_extended: bool,
    /// The checkpoints to resume from, oldest first.
    manifests: Vec<Manifest>,
    /// The newer ones that `--resume-from` passes over.
    passed_over: Vec<u64>,
    /// Above the number of every checkpoint there has been.
    next: u64,
    /// The report of the job, if it had finished.
    pub finished: Option<Report>,
    warnings: Vec<String>,
}

impl CheckpointDir {
    /// Changes nothing in a directory that it refuses.
    pub fn open(directory: &Path, plan: &Plan, arguments: String) -> Result<Self> {
        let unusable = |error| unusable(directory, error);
        let (lock, warning) = lock(directory)?;
        let listed = layout::list(directory).map_err(unusable)?;
        let mut checkpoint_dir = Self {
            directory: directory.to_owned(),
            problem: plan.settings.problem.clone(),
            inputs: plan.inputs.clone(),
            arguments,
            lock,
            is_extended: false,
            manifests: Vec::new(),
            passed_over: Vec::new(),
            next: listed.last().map_or(1, |(number, _)| number.saturating_add(1)),
            finished: None,
            warnings: warning.into_iter().collect(),
        };
        let damage = checkpoint_dir.survey(&listed)?;
        if let Some(number) = plan.settings.resume_from {
            checkpoint_dir.choose(number, &damage)?;
        }
        let has_checkpoints = listed.iter().any(|(_, state)| *state != DiskState::Partial);
        checkpoint_dir.prepare(plan, has_checkpoints, damage)?;
        checkpoint_dir.remove_stores(None).map_err(unusable)?;
        Ok(checkpoint_dir)
    }

    /// Reads what is there, and returns what is wrong with it.
    fn survey(&mut self, listed: &[(u64, DiskState)]) -> Result<Vec<String>> {
        let mut damage = Vec::new();
        for &(number, state) in listed.iter().filter(|(_, state)| *state == DiskState::Committed) {
            match manifest::read_manifest(
                &state.path(&self.directory, number).join(MANIFEST),
                number,
            ) {
                Ok(manifest) => {
                    self.check_problem(&manifest.problem, manifest.inputs.as_deref())?;
                    self.manifests.push(manifest);
                }
                Err(Unreadable::Damaged(why)) => {
                    damage.push(format!("checkpoint {number} is damaged ({why})"))
                }
                Err(Unreadable::Newer(format)) => {
                    return Err(manifest::too_new(&self.directory, format));
                }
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
            Err(Unreadable::Newer(format)) => {
                return Err(manifest::too_new(&self.directory, format));
            }
        }
        Ok(damage)
    }

    /// Makes this checkpoint the newest to resume from.
    fn choose(&mut self, number: u64, damage: &[String]) -> Result<()> {
        let numbers = Vec::from_iter(self.manifests.iter().map(|it| it.number));
        if !numbers.contains(&number) {
            let others = numbers.iter().map(|it| format!("; it has checkpoint {it}"));
            let others: String = others.chain(damage.iter().map(|it| format!("; {it}"))).collect();
            let name = self.directory.display();
            return Err(Error::input(format!(
                "{name} has no checkpoint {number} to resume from{others}"
            )));
        }
        self.passed_over = numbers.into_iter().filter(|&it| it > number).collect();
        self.manifests.retain(|it| it.number <= number);
        self.is_extended = true;
        Ok(())
    }

    /// Returns what gives those up, for a job that is about to change the files that they need.
    pub fn giving_up_newer(&self) -> impl FnOnce() -> io::Result<()> + use<> {
        let path = |&number| DiskState::Committed.path(&self.directory, number);
        let paths = Vec::from_iter(self.passed_over.iter().rev().map(path));
        move || paths.iter().try_for_each(|path| retire(path).and_then(|()| layout::sync(path)))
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
        match (plan.settings.resume, self.finished.is_some(), self.manifests.last()) {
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
                if (newest.ranks, newest.files.len())
                    != (plan.settings.ranks, plan.app_ranks())
                    && (newest.files.len() > newest.ranks || plan.settings.checksum_ranks > 0) =>
            {
                return Err(Error::input(format!(
                    "the checkpoints in {name} are of {} ranks and {} checksum ranks; this job has {} and {}",
                    newest.ranks,
                    newest.files.len().saturating_sub(newest.ranks),
                    plan.settings.ranks,
                    plan.settings.checksum_ranks
                )));
            }
            (true, false, Some(newest)) => {
                let ranks = newest.files.len();
                self.manifests.retain(|manifest| manifest.files.len() == ranks);
                // Ranks of the same number check their own files as they load them.
                while ranks != plan.app_ranks()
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

    /// The checkpoints to resume from, oldest first.
    pub fn manifests(&self) -> &[Manifest] {
        &self.manifests
    }

    /// The checkpoint to resume from, if it is of another number of ranks.
    pub fn restart_source(&self, plan: &Plan) -> Option<RestartSource> {
        let newest =
            self.manifests.last().filter(|newest| newest.files.len() != plan.app_ranks())?;
        Some(RestartSource::on_disk(self.directory.clone(), newest))
    }

    /// Tells the coordinator what there is to resume from.
    pub fn attach(&mut self, coordinator: &mut Coordinator) {
        coordinator.use_disk(std::mem::take(&mut self.manifests), self.next);
        self.warnings.drain(..).for_each(|warning| coordinator.handle_warning(warning));
    }

    /// Carries out one of the coordinator's commands, and gives it the answer.
    pub fn execute(&mut self, command: DiskCommand, coordinator: &mut Coordinator) {
        let told = |outcome: io::Result<()>| outcome.map_err(|error| error.to_string());
        match command {
            DiskCommand::PrepareWrite(number) => {
                coordinator.handle_write_prepared(told(self.begin(number)))
            }
            DiskCommand::Publish(kept) => coordinator.handle_published(told(self.publish(&kept))),
            DiskCommand::Confirm(manifest) => coordinator.handle_confirmed(self.has(&manifest)),
            DiskCommand::DiscardPartial => self.discard_partial(),
        }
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
    fn begin(&mut self, number: u64) -> io::Result<()> {
        self.reclaim()?;
        layout::make_private(&DiskState::Partial.path(&self.directory, number))
    }

    /// Whether a checkpoint at this stage still has every file that it needs.
    fn has_files_of(&self, manifest: &Manifest, state: DiskState) -> bool {
        manifest.files.iter().enumerate().all(|(rank, file)| {
            let earlier = file.uses.iter().map(|&number| (DiskState::Committed, number));
            earlier.chain([(state, manifest.number)]).all(|(state, number)| {
                state.path(&self.directory, number).join(layout::rank_name(rank)).exists()
            })
        })
    }

    /// Whether a checkpoint that was committed is still there.
    fn has(&self, manifest: &Manifest) -> bool {
        DiskState::Committed.path(&self.directory, manifest.number).join(MANIFEST).exists()
            && self.has_files_of(manifest, DiskState::Committed)
    }

    /// Commits the last of `kept`, whose ranks' files are written, and then removes all others.
    fn publish(&self, kept: &[Manifest]) -> io::Result<()> {
        let Some(new) = kept.last() else { return Ok(()) };
        let partial = DiskState::Partial.path(&self.directory, new.number);
        if !self.has_files_of(new, DiskState::Partial) {
            return Err(io::Error::other("some of its files have been deleted"));
        }
        manifest::write(&partial.join(MANIFEST), new)?;
        layout::sync(&partial)?;
        fs::rename(partial, DiskState::Committed.path(&self.directory, new.number))?;
        layout::sync(&self.directory)?;
        self.keep_only(kept);
        Ok(())
    }

    /// What cannot be removed now does no harm, and is tried again after the next checkpoint.
    fn keep_only(&self, kept: &[Manifest]) {
        for (number, state) in layout::list(&self.directory).unwrap_or_default() {
            let path = state.path(&self.directory, number);
            let is_used = |rank: usize| {
                kept.iter().any(|m| m.files.get(rank).is_some_and(|f| f.uses.contains(&number)))
            };
            match state {
                DiskState::Committed if kept.iter().any(|manifest| manifest.number == number) => {}
                DiskState::Committed if retire(&path).is_err() => {}
                DiskState::Partial => clear(&path, |_| false),
                _ => clear(&path, is_used),
            }
        }
    }

    /// Frees the room of every write that did not succeed.
    fn discard_partial(&self) {
        for (number, state) in layout::list(&self.directory).unwrap_or_default() {
            if state == DiskState::Partial {
                clear(&state.path(&self.directory, number), |_| false);
            }
        }
    }

    /// Frees the room of a store that was kept here, or with `None` of all.
    pub fn remove_stores(&self, store: Option<StoreId>) -> io::Result<()> {
        for entry in
            unless_missing(fs::read_dir(self.directory.join(STORES)))?.into_iter().flatten()
        {
            let path = entry?.path();
            let name = path.extension().unwrap_or_default().to_string_lossy();
            if store.map_or(StoreId::is_name(&name), |store| name == store.to_string()) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Records that the job has finished, so that resuming it does nothing.
    pub fn finish(mut self, report: &Report) -> io::Result<()> {
        self.reclaim()?;
        let finished = Finished {
            problem: self.problem.clone(),
            inputs: Some(self.inputs.clone()),
            arguments: Some(self.arguments.clone()),
            report: report.clone(),
        };
        manifest::write(&self.directory.join(FINISHED), &finished)?;
        layout::sync(&self.directory)?;
        unless_missing(fs::remove_dir_all(self.directory.join(BUILD)))?;
        self.remove_stores(None)?;
        match unless_missing(fs::remove_dir(self.directory.join(STORES))) {
            Err(error) if error.kind() != io::ErrorKind::DirectoryNotEmpty => Err(error),
            _ => Ok(()),
        }
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn unusable(directory: &Path, error: io::Error) -> Error {
    Error::input(format!("cannot keep checkpoints in {}: {error}", directory.display()))
}

/// Makes the directory and locks it. The kernel lets go of the lock however its job ends. A file
/// system that has no locks gives a warning.
fn lock(directory: &Path) -> Result<(File, Option<String>)> {
    let (name, mut options) = (directory.display(), File::options());
    let lock = (directory.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| layout::make_private(directory))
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
