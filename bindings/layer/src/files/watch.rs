//! What this process knows of the files that its program uses.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, Once, PoisonError};
use std::time::Duration;

use ftcore::Error;
use ftcore::messaging::files::{Access, FileRepair, FileUse, KEPT_FILES, Kept, Stamp};
use ftcore::messaging::{Endpoint, Outlet, Refusal, StepId, ToSupervisor, inside, is_inside};
use serde::{Deserialize, Serialize};

use super::directories::Directories;
use super::early::{Early, before_fork};
use super::kept::Keeper;
use super::repair::{self, name_of};
use super::stand_ins::StandIns;
use super::streams::{Inode, Key, Opened, SavedStream};
use crate::current::if_program;
use crate::threads::is_programs;

/// A file's length and date.
pub(super) type Version = (u64, Duration);

static WATCH: LazyLock<Mutex<Watch>> = LazyLock::new(Mutex::default);
static IS_ON: AtomicBool = AtomicBool::new(false);
/// Whether a marked program may have yet to reach its first mark.
static WATCHES_LOOKS: AtomicBool = AtomicBool::new(true);

thread_local! {
    static HAS_WATCH: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn with_watch<T>(work: impl FnOnce(&mut Watch) -> T) -> T {
    HAS_WATCH.set(true);
    let value = inside(|| work(&mut WATCH.lock().unwrap_or_else(PoisonError::into_inner)));
    HAS_WATCH.set(false);
    value
}

/// Runs `work` if it is the program that is calling. Only the thread that joined has the endpoint.
pub(super) fn if_watched<T>(work: impl FnOnce(&mut Watch, Option<&Endpoint>) -> T) -> Option<T> {
    if is_inside() { None } else { if_watched_even_inside(work) }
}

/// The same for a descriptor of the program's, to which a mark's flush writes too.
pub(super) fn if_watched_even_inside<T>(
    work: impl FnOnce(&mut Watch, Option<&Endpoint>) -> T,
) -> Option<T> {
    if !IS_ON.load(Relaxed) || HAS_WATCH.get() || !is_programs() {
        return None;
    }
    // SAFETY: the pointer is to this thread's `errno`.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: as above.
    let (before, mut work) = (unsafe { *errno }, Some(work));
    let mut run = |endpoint: Option<&Endpoint>| {
        work.take().map(|work| with_watch(|watch| work(watch, endpoint)))
    };
    let value = if_program(|endpoint| run(Some(endpoint))).unwrap_or_else(|| run(None));
    // SAFETY: as above.
    unsafe { *errno = before };
    value
}

pub(super) fn watches_looks() -> bool {
    WATCHES_LOOKS.load(Relaxed)
}

/// What a checkpoint has of the program's files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedFiles {
    streams: Vec<SavedStream>,
    /// Those that the set-up has written.
    pub(super) written: BTreeSet<String>,
    resolved: BTreeMap<PathBuf, PathBuf>,
    /// Why the checkpoint is of no use, if it is not.
    obstacle: Option<String>,
}

#[derive(Default)]
pub(crate) struct Watch {
    /// The job's directory.
    pub(super) scratch: PathBuf,
    pub(super) outlet: Option<Outlet>,
    /// Until the program starts.
    pub(super) early: Option<Early>,
    pub(super) step: StepId,
    /// Whether a marked program has yet to reach its first mark.
    pub is_setup: bool,
    /// Whether the other ranks have not gone back.
    pub(super) is_alone: bool,
    /// The checkpoint that the first mark is going to restore.
    pub(super) restoring: Option<SavedFiles>,
    /// What the set-up found each time that it looked at a file, when it first ran.
    pub(super) setup_inputs: BTreeMap<String, VecDeque<FileRepair>>,
    pub(super) looks: BTreeMap<String, u32>,
    /// The other reads of the run that is being repeated.
    pub(super) inputs: Vec<FileRepair>,
    /// What the supervisor has been told of in this step, besides writes.
    pub(super) reported: BTreeSet<(String, Access, Option<Version>)>,
    /// The files written in this step, each with its old length unless it is safe to overwrite.
    pub(super) writes: BTreeMap<String, Option<u64>>,
    /// Whether the process has used a file's contents, or else has only ever replaced them.
    pub(super) is_used: BTreeMap<String, bool>,
    pub(super) keeper: Keeper,
    pub(super) stand_ins: StandIns,
    pub(super) opened: BTreeMap<Inode, Opened>,
    /// Whether each file that the set-up has written was there before.
    pub(super) setup_writes: BTreeMap<String, bool>,
    pub(super) directories: Directories,
    pub(super) follows_stdin: bool,
    /// As they were at the first mark.
    pub(super) first_stamps: BTreeMap<Key, Stamp>,
    pub(super) first_writers: Vec<Key>,
    pub(super) first_stdin: Option<[u64; 3]>,
}

extern "C" fn in_forked_child() {
    Watch::switch_off();
}

impl Watch {
    pub(super) fn switch_on() {
        static FORKS: Once = Once::new();
        FORKS.call_once(|| {
            // SAFETY: the handlers are functions that stay loaded.
            unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_forked_child)) };
        });
        IS_ON.store(true, Relaxed);
    }

    pub(super) fn switch_off() {
        IS_ON.store(false, Relaxed);
    }

    pub(super) fn use_directory(&mut self, scratch: &Path) {
        (self.scratch, self.keeper.directory) = (scratch.into(), scratch.into());
        self.stand_ins = StandIns::new(scratch);
    }

    /// The process has joined. Only a marked program has a set-up.
    pub fn join(&mut self, outlet: &Outlet, is_marked: bool) {
        if self.early.is_none() {
            self.use_directory(outlet.directory());
        }
        if let Some(directory) = &outlet.plan().settings.checkpoint_dir {
            self.keeper.directory = directory.join(KEPT_FILES);
        }
        (self.outlet, self.is_setup) = (Some(outlet.clone()), is_marked);
        WATCHES_LOOKS.store(is_marked, Relaxed);
        Self::switch_on();
    }

    /// Undoes the writes of the run that is being repeated.
    pub fn begin(
        &mut self,
        step: StepId,
        (saved, is_alone): (Option<SavedFiles>, bool),
        mut repairs: Vec<FileRepair>,
    ) -> Result<(), Refusal> {
        if let Some(saved) = &saved {
            saved.obstacle.clone().map_or(Ok(()), |why| Err(Refusal::StartOver(why)))?;
            self.setup_writes = saved.written.iter().map(|path| (path.clone(), true)).collect();
            self.directories.first_resolved.clone_from(&saved.resolved);
        }
        (self.step, self.restoring, self.is_alone) = (step, saved, is_alone);
        // A file has to be moved back before its new name is done away with, or given back to another.
        repairs.sort_by_key(|FileRepair { file, .. }| {
            Reverse(matches!(file.contents, Some(Kept::Moved(_))).then_some(file.time))
        });
        for repair in repairs {
            let FileUse { access, is_setup, ref path, .. } = repair.file;
            match access {
                Access::Look | Access::Read if is_setup && self.restoring.is_some() => {
                    self.is_used.extend((access == Access::Read).then(|| (path.clone(), true)));
                    self.setup_inputs.entry(path.clone()).or_default().push_back(repair)
                }
                Access::Read => self.inputs.push(repair),
                Access::MakeDirectory | Access::RemoveDirectory
                    if is_setup && self.restoring.is_some() =>
                {
                    self.directories.expect_again(&repair.file)
                }
                Access::MakeDirectory | Access::RemoveDirectory => {
                    self.directories.undo(&repair.file).map_err(|why| self.refusal(&repair, why))?
                }
                Access::Look | Access::Run => {}
                _ => repair::undo(&repair).map_err(|why| self.refusal(&repair, why))?,
            }
        }
        self.undo_unreported()?;
        self.check_early_reads()
    }

    /// The next rung that could do without this repair.
    pub(super) fn refusal(&self, repair: &FileRepair, why: String) -> Refusal {
        match self.restoring {
            _ if self.is_alone => Refusal::Relaunch(why),
            Some(_) if repair.has_original => Refusal::StartOver(why),
            _ => Refusal::Lost(why),
        }
    }

    /// Any thread may find that the process cannot go on.
    pub(super) fn refuse(&self, endpoint: Option<&Endpoint>, refusal: Refusal) -> ! {
        let message = match (refusal, endpoint) {
            (Refusal::Relaunch(why), Some(endpoint)) => endpoint.abandon_recovery(why),
            (Refusal::Relaunch(why) | Refusal::StartOver(why), _) => {
                ToSupervisor::Unrestorable(why)
            }
            (Refusal::Lost(why), _) => {
                let error = Error::lost(format!("the job cannot go back: {why}"));
                ToSupervisor::Failed { status: error.status(), message: error.to_string() }
            }
        };
        match (endpoint, &self.outlet) {
            (Some(endpoint), _) => endpoint.await_end(message),
            (None, Some(outlet)) => outlet.send(message),
            (None, None) => panic!("ftcore: {message:?}"),
        }
        // The supervisor answers by ending this process.
        loop {
            std::thread::park();
        }
    }

    pub fn check_inputs(&self) -> Result<(), Refusal> {
        let check =
            |input: &FileRepair| repair::check(&input.file).map_err(|why| self.refusal(input, why));
        self.inputs.iter().try_for_each(check)
    }

    /// All ranks have undone their writes, and the program is about to go on.
    pub fn start(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        self.end_early(endpoint)?;
        let unread = |error| io::Error::other(format!("cannot read standard input: {error}"));
        if self.is_setup { self.adopt_stdin(endpoint).map_err(unread) } else { Ok(()) }
    }

    /// The program's buffers have been flushed.
    pub fn save(&mut self) -> SavedFiles {
        let (streams, obstacle) = self.save_streams();
        if let Some((why, outlet)) = obstacle.as_ref().zip(self.outlet.as_ref()) {
            outlet.send(ToSupervisor::Warning(format!(
                "{why}, so a loss or a resume starts the job again"
            )));
        }
        self.forget_temporaries();
        let written = self.setup_writes.keys().cloned().collect();
        SavedFiles { streams, written, resolved: self.directories.first_resolved.clone(), obstacle }
    }

    /// A set-up that runs again may make and remove again what it has made and removed.
    fn forget_temporaries(&mut self) {
        if self.is_setup {
            self.setup_writes.retain(|path, was_there| *was_there || name_of(path).is_some());
        }
    }

    /// Leaves the open files as the checkpoint has them.
    pub fn restore(&mut self) -> io::Result<()> {
        self.setup_inputs.clear();
        self.directories.hide_lent();
        self.restoring.take().map_or(Ok(()), |saved| self.swap_stand_ins(&saved.streams))
    }

    /// A step of the loop begins.
    pub fn enter(&mut self, endpoint: &Endpoint, step: StepId) {
        if std::mem::replace(&mut self.step, step) != step {
            self.inputs.clear();
        }
        self.forget_temporaries();
        let is_first = std::mem::take(&mut self.is_setup);
        WATCHES_LOOKS.store(false, Relaxed);
        self.keeper.sent = 0;
        self.reported.clear();
        self.writes.clear();
        self.note_streams(endpoint, is_first);
        self.note_premature(endpoint);
    }
}
