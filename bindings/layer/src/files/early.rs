//! What a program does to files before it joins its job.
//!
//! The first launch's ranks write for real. They keep notes in the job's directory, since a kill may
//! come before they can tell the supervisor. Every other process gets stand-ins, which count only once
//! it has a rank that runs the program from its start.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ftcore::messaging::files::{Access, FileRepair, FileUse};
use ftcore::messaging::{Endpoint, Refusal};

use super::children::note_child;
use super::repair::{self, stamp, unless_gone};
use super::stand_ins::StandIn;
use super::watch::{Watch, if_watched, with_watch};

const NOTES: &str = "early-writes-";

pub(super) struct Early {
    pub has_stand_ins: bool,
    /// An idle spare ends while it is joining.
    pub is_joining: bool,
    uses: Vec<FileUse>,
}

fn own_notes(scratch: &Path) -> PathBuf {
    scratch.join(format!("{NOTES}{}", std::process::id()))
}

fn all_notes(scratch: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(scratch).into_iter().flatten().flatten();
    let notes = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(NOTES));
    notes.map(|entry| entry.path()).collect()
}

impl Early {
    pub fn note(&mut self, file: FileUse, scratch: &Path) {
        if file.access.writes() && !self.has_stand_ins {
            let add = || {
                DirBuilder::new().recursive(true).mode(0o700).create(scratch)?;
                let mut notes =
                    File::options().create(true).append(true).open(own_notes(scratch))?;
                notes.write_all((serde_json::to_string(&file)? + "\n").as_bytes())
            };
            // Without the job's directory the process cannot join either, and says so then.
            let _: io::Result<()> = add();
        }
        self.uses.push(file);
    }
}

/// Watches a process that is going to join a job with this directory.
pub(crate) fn begin_early(scratch: &Path, has_stand_ins: bool) {
    with_watch(|watch| {
        watch.use_directory(scratch);
        watch.early = Some(Early { has_stand_ins, is_joining: false, uses: Vec::new() });
    });
    Watch::switch_on();
}

/// The process was no rank of a layer's after all, so its writes are its own affair.
pub(crate) fn end_without_joining() {
    if_watched(|watch, _| {
        if watch.early.as_ref().is_some_and(|early| !early.is_joining) {
            Watch::switch_off();
            if let Err(error) = watch.commit(None) {
                ftcore::say(error);
            }
            let _ = fs::remove_file(own_notes(&watch.scratch));
        }
    });
}

pub(super) extern "C" fn before_fork() {
    note_child("fork");
}

fn differs(read: &FileUse, version: Option<ftcore::messaging::files::Stamp>) -> bool {
    match read.access {
        Access::Read => read.before != version,
        Access::Look => read.before.is_some() != version.is_some(),
        _ => false,
    }
}

fn stale(read: &FileUse) -> String {
    format!("the program read {} before MPI_Init, when it had yet to be put back", read.path)
}

impl Watch {
    pub fn note_joining(&mut self) {
        self.early.iter_mut().for_each(|early| early.is_joining = true);
    }

    /// Undoes the writes that a process of the first launch did not live to report.
    pub(super) fn undo_unreported(&self) -> Result<(), Refusal> {
        if !self.early.as_ref().is_some_and(|early| early.has_stand_ins) {
            return Ok(());
        }
        let notes = all_notes(&self.scratch);
        if self.is_alone && !notes.is_empty() {
            return Err(Refusal::Relaunch("a rank was lost inside MPI_Init".into()));
        }
        let text: String = notes.iter().filter_map(|path| fs::read_to_string(path).ok()).collect();
        let mut writes: Vec<FileUse> =
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        writes.sort_by_key(|file| std::cmp::Reverse(file.time));
        let repair =
            |file| FileRepair { file, is_shared: false, is_taken: false, has_original: false };
        writes.into_iter().try_for_each(|file| repair::undo(&repair(file))).map_err(Refusal::Lost)
    }

    /// Compares the early reads with those of the set-up that a checkpoint follows, or of a lost rank.
    pub(super) fn check_early_reads(&mut self) -> Result<(), Refusal> {
        if self.restoring.is_none() {
            let stale = self.stale_input().filter(|_| self.is_alone);
            return stale.map_or(Ok(()), |why| Err(Refusal::Relaunch(why)));
        }
        let uses = self.early.as_ref().map(|early| early.uses.clone()).unwrap_or_default();
        for read in uses.iter().filter(|file| file.access.reads()) {
            let matters = |input: &FileRepair| read.access == Access::Read || input.has_original;
            if let Some(input) = self.next_input(&read.path).filter(matters)
                && differs(read, input.file.before)
            {
                return Err(self.refusal(&input, stale(read)));
            }
        }
        Ok(())
    }

    /// Says so if an early read has found a file that has since been put back.
    pub fn stale_input(&self) -> Option<String> {
        let early =
            self.early.as_ref().filter(|it| it.has_stand_ins && self.restoring.is_none())?;
        let is_own = |file: &FileUse| self.writes.contains_key(&file.path);
        early.uses.iter().find(|it| !is_own(it) && differs(it, stamp(&it.path))).map(stale)
    }

    /// Reports the early uses, and makes the writes count unless a checkpoint has them already.
    pub(super) fn end_early(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        let Some(Early { has_stand_ins, uses, .. }) = self.early.take() else { return Ok(()) };
        if self.restoring.is_some() {
            return Ok(());
        }
        let is_marked = self.is_setup;
        for file in uses.into_iter().filter(|file| is_marked || file.access != Access::Look) {
            self.report(Some(endpoint), file);
        }
        let notes = match has_stand_ins {
            true => all_notes(&self.scratch),
            false => vec![own_notes(&self.scratch)],
        };
        notes.iter().try_for_each(|notes| fs::remove_file(notes).or_else(unless_gone))?;
        self.commit(Some(endpoint))
    }

    /// Does to the real files what has been done to the stand-ins.
    fn commit(&mut self, endpoint: Option<&Endpoint>) -> io::Result<()> {
        for (path, stand_in) in std::mem::take(&mut self.stand_ins.by_path) {
            let StandIn { file, first, is_only_appended } = stand_in;
            let now = stamp(&file);
            if now == first && now == stamp(&path) {
                continue;
            }
            let access = match first {
                _ if is_only_appended => Access::Append,
                Some(first) if first.len > 0 && now.is_some() => Access::Update,
                _ => Access::Rewrite,
            };
            endpoint.inspect(|&endpoint| self.note_write(Some(endpoint), &path, access));
            let write = || {
                let mut written = File::open(&file)?;
                let start = first.filter(|_| is_only_appended).map_or(0, |first| first.len);
                written.seek(SeekFrom::Start(start))?;
                let mut options = File::options();
                options.write(true).create(true).append(is_only_appended);
                io::copy(&mut written, &mut options.truncate(!is_only_appended).open(&path)?)
                    .map(drop)
            };
            let outcome =
                if now.is_some() { write() } else { fs::remove_file(&path).or_else(unless_gone) };
            outcome.map_err(|error| io::Error::other(format!("cannot write {path}: {error}")))?;
        }
        self.swap_stand_ins(&[])
    }
}
