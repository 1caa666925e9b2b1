//! What this process knows of the files that its program uses.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, Once, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use ftcore::Error;
use ftcore::messaging::files::{Access, FileRepair, FileUse, KEPT_FILES, Kept, Stamp};
use ftcore::messaging::{Endpoint, Outlet, Refusal, StepId, ToSupervisor, inside, is_inside};
use serde::{Deserialize, Serialize};

use super::directories::Directories;
use super::early::{Early, before_fork};
use super::kept::Keeper;
use super::repair::{self, directory_of, name_of, stamp};
use super::stand_ins::{Origin, StandIns};
use super::streams::{Inode, Key, Opened, SavedStream};
use crate::current::if_program;
use crate::threads::is_programs;

/// A longer file that is overwritten is copied only if this process has used its contents.
const LONGEST_UNUSED: u64 = 64 << 20;
/// A set-up that looks at a file more often is taken to find the same from then on.
const MOST_LOOKS: u32 = 64;

/// A file's length and date.
type Version = (u64, Duration);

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

/// What a call is about to do to a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Intent {
    /// `Look` or `Read`.
    pub read: Option<Access>,
    pub write: Option<Access>,
    /// It gets a descriptor that could write. Fortran opens its inputs so.
    pub may_write_later: bool,
    /// The old contents are gone at once.
    pub clears: bool,
    pub creates: bool,
    pub is_exclusive: bool,
}

/// What a checkpoint has of them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedFiles {
    streams: Vec<SavedStream>,
    /// Those that the set-up has written.
    written: BTreeSet<String>,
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
    step: StepId,
    /// Whether a marked program has yet to reach its first mark.
    pub is_setup: bool,
    /// Whether the other ranks have not gone back.
    pub(super) is_alone: bool,
    /// The checkpoint that the first mark is going to restore.
    pub(super) restoring: Option<SavedFiles>,
    /// What the set-up found each time that it looked at a file, when it first ran.
    setup_inputs: BTreeMap<String, VecDeque<FileRepair>>,
    looks: BTreeMap<String, u32>,
    /// The other reads of the run that is being repeated.
    inputs: Vec<FileRepair>,
    /// What the supervisor has been told of in this step, besides writes.
    reported: BTreeSet<(String, Access, Option<Version>)>,
    /// The files written in this step, each with its old length unless it is safe to overwrite.
    pub(super) writes: BTreeMap<String, Option<u64>>,
    /// Whether the process has used a file's contents, or else has only ever replaced them.
    is_used: BTreeMap<String, bool>,
    keeper: Keeper,
    pub(super) stand_ins: StandIns,
    pub(super) opened: BTreeMap<Inode, Opened>,
    /// Whether each file that the set-up has written was there before.
    setup_writes: BTreeMap<String, bool>,
    pub(super) directories: Directories,
    pub(super) follows_stdin: bool,
    /// As they were at the first mark.
    pub(super) first_stamps: BTreeMap<Key, Stamp>,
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
        // A file has to be moved back before its new name is done away with.
        repairs.sort_by_key(|repair| !matches!(repair.file.contents, Some(Kept::Moved(_))));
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
    fn refuse(&self, endpoint: Option<&Endpoint>, refusal: Refusal) -> ! {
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

    /// Whether the path stands for what it did when the set-up first ran, and not for what it does now.
    pub(super) fn is_overlaid(&self, path: &str) -> bool {
        self.setup_inputs.contains_key(path) || self.stand_ins.by_path.contains_key(path)
    }

    pub(super) fn next_input(&mut self, path: &str) -> Option<FileRepair> {
        let inputs = self.setup_inputs.get_mut(path)?;
        if inputs.len() > 1 { inputs.pop_front() } else { inputs.front().cloned() }
    }

    /// Whether writes to this file must not count yet.
    fn is_off_limits(&self, path: &str, intent: Intent) -> bool {
        match (&self.restoring, &self.early) {
            // A set-up that clears away old files would now find those of its loop.
            (Some(saved), _) => {
                let is_others = || !self.writes.contains_key(path) && name_of(path).is_some();
                saved.written.contains(path) || intent.write.is_some() && is_others()
            }
            // A file that is the process's alone may be wanted by name, as by the loader.
            (None, Some(early)) => {
                let name = path.rsplit('/').next().unwrap_or(path);
                let has_pid = name.contains(&std::process::id().to_string());
                early.has_stand_ins
                    && !(intent.is_exclusive || has_pid || self.writes.contains_key(path))
            }
            (None, None) => false,
        }
    }

    /// The program is about to use a file. Returns a stand-in, if it is to use that instead.
    pub(super) fn route(
        &mut self,
        endpoint: Option<&Endpoint>,
        path: &str,
        intent: Intent,
    ) -> Option<PathBuf> {
        let Intent { read, write, may_write_later, .. } = intent;
        let input = read.and_then(|_| self.next_input(path));
        let may_overwrite = may_write_later || write.is_some_and(|write| write != Access::Append);
        if let Some(stand_in) = self.stand_ins.get(path, may_overwrite) {
            return Some(stand_in);
        }
        let now = stamp(path);
        read.filter(|_| input.is_none()).inspect(|&read| self.note_read(endpoint, path, read, now));
        let has_changed = |input: &FileRepair| {
            input.file.before != now
                || matches!(input.file.contents, Some(Kept::Bytes(_) | Kept::Copy(_)))
        };
        let is_gone =
            |input: &FileRepair| input.file.before.is_some() && input.file.contents.is_none();
        let old = input.filter(|input| repair::is_here(&input.file) && has_changed(input));
        let old = old.filter(|old| read != Some(Access::Look) || !is_gone(old));
        if let Some(old) = old.as_ref().filter(|old| is_gone(old)) {
            self.refuse(endpoint, self.refusal(old, repair::rewritten(path)));
        }
        let may_write = may_write_later || write.is_some();
        if old.is_none() && !(may_write && self.is_off_limits(path, intent)) {
            let write = write.or((intent.creates && now.is_none()).then_some(Access::Rewrite));
            write.inspect(|&write| self.note_write(endpoint, path, write));
            return None;
        }
        let is_repeated = self.restoring.is_some();
        let origin = match (&old, now) {
            (Some(old), _) => Origin::Input(&old.file),
            _ if intent.is_exclusive => Origin::Missing,
            (_, None) if !is_repeated || read.is_some() => Origin::Missing,
            _ if intent.clears => Origin::Blank(0),
            _ if read.is_none() && (is_repeated || write == Some(Access::Append)) => {
                Origin::Blank(now.map_or(0, |now| now.len))
            }
            _ => Origin::Present,
        };
        let made = match &origin {
            _ if may_write => self.stand_ins.add(path, &origin, write.unwrap_or(Access::Update)),
            Origin::Input(FileUse { contents: Some(Kept::Copy(copy)), before, .. })
                if stamp(copy).map(|copy| copy.len) == before.map(|before| before.len) =>
            {
                Ok(copy.into())
            }
            _ => self.stand_ins.make(path, &origin),
        };
        Some(made.unwrap_or_else(|error| {
            let why = format!("cannot make a stand-in for {path}: {error}");
            match &old {
                Some(old) => self.refuse(endpoint, self.refusal(old, why)),
                None => self.refuse(endpoint, Refusal::Lost(why)),
            }
        }))
    }

    fn note_read(
        &mut self,
        endpoint: Option<&Endpoint>,
        path: &str,
        access: Access,
        now: Option<Stamp>,
    ) {
        // Another rank may have changed it since the replay began.
        let next = self.reported.range((path.to_owned(), Access::Look, None)..).next();
        let is_first =
            next.is_none_or(|(known, ..)| known != path) && !self.writes.contains_key(path);
        if let Some(input) = self.inputs.iter().find(|input| is_first && input.file.path == path)
            && let Err(why) = repair::check(&input.file)
            && endpoint.map_or(self.is_alone, Endpoint::is_replaying)
        {
            self.refuse(endpoint, Refusal::Relaunch(why));
        }
        if access == Access::Read {
            self.is_used.insert(path.into(), true);
        }
        let version = now.map(|now| (now.len, now.modified));
        let mut is_news = self.reported.insert((path.into(), access, version));
        if self.is_setup || self.early.is_some() {
            let looks = self.looks.entry(path.into()).or_default();
            *looks = looks.saturating_add(1);
            is_news |= *looks <= MOST_LOOKS;
        }
        if is_news {
            self.note(endpoint, path, access, now, None);
        }
    }

    pub(super) fn note_write(&mut self, endpoint: Option<&Endpoint>, path: &str, access: Access) {
        let is_append = access == Access::Append;
        if self.writes.get(path).is_some_and(|old_end| old_end.is_none() || is_append) {
            return;
        }
        let before = stamp(path);
        let is_used = self.is_used.get(path).copied();
        let contents = before.and_then(|Stamp { len, .. }| match access {
            Access::Append => Some(Kept::InPlace),
            Access::Unlink => None,
            Access::Update => self.keeper.keep(path, len, true),
            _ => self.keeper.keep(path, len, is_used.unwrap_or(len <= LONGEST_UNUSED)),
        });
        let uses = matches!(access, Access::Append | Access::Update);
        self.is_used.insert(path.into(), uses || is_used == Some(true));
        self.writes.insert(path.into(), before.filter(|_| is_append).map(|before| before.len));
        self.note(endpoint, path, access, before, contents);
    }

    /// The program is about to rename a file, or the directory that it is in. A long one that it
    /// has never read is not copied. `access` says whether a run that goes back could do without it.
    pub(super) fn note_move(
        &mut self,
        endpoint: Option<&Endpoint>,
        (from, to): (&str, &str),
        access: Access,
    ) {
        let Some(before) = stamp(from).filter(|_| self.writes.get(from) != Some(&None)) else {
            return;
        };
        let is_used = self.is_used.get(from) == Some(&true);
        let is_small = access == Access::Update && before.len <= LONGEST_UNUSED;
        let kept = self.keeper.keep(from, before.len, is_used || is_small);
        self.writes.insert(from.into(), None);
        let access = if is_used { Access::Update } else { access };
        self.note(endpoint, from, access, Some(before), kept.or(Some(Kept::Moved(to.into()))));
    }

    /// The program is about to make a file with a name that was free.
    pub(super) fn note_made(&mut self, endpoint: Option<&Endpoint>, path: &str) {
        self.writes.insert(path.into(), None);
        self.note(endpoint, path, Access::Rewrite, None, None);
    }

    /// For what is neither a read nor a write.
    pub(super) fn note_once(&mut self, endpoint: Option<&Endpoint>, path: &str, access: Access) {
        if self.reported.insert((path.into(), access, None)) {
            self.note(endpoint, path, access, None, None);
        }
    }

    fn note(
        &mut self,
        endpoint: Option<&Endpoint>,
        path: &str,
        access: Access,
        before: Option<Stamp>,
        contents: Option<Kept>,
    ) {
        // Of several ranks' copies, the first to be complete has nobody's writes in it.
        let (time, directory) = (UNIX_EPOCH.elapsed().unwrap_or_default(), directory_of(path));
        let file = FileUse {
            path: path.into(),
            directory,
            access,
            is_setup: false,
            time,
            before,
            name: name_of(path),
            contents,
        };
        match &mut self.early {
            Some(early) => early.note(file, &self.scratch),
            None => self.report(endpoint, file),
        }
    }

    /// A change waits until it is in the journal, since the launch or the job may end at any moment.
    pub(super) fn report(&mut self, endpoint: Option<&Endpoint>, file: FileUse) {
        let access = file.access;
        if access.writes() && self.is_setup {
            self.setup_writes.entry(file.path.clone()).or_insert(file.before.is_some());
        }
        let Some(outlet) = &self.outlet else { return };
        let message = ToSupervisor::Opened(self.step, FileUse { is_setup: self.is_setup, ..file });
        match endpoint {
            Some(endpoint) => endpoint.announce(message),
            None => outlet.send(message),
        }
        if access.changes() {
            outlet.sync();
        }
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
