//! The supervisor's journal: it follows the log, keeps it short, and puts files back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ftcore_os::disk::make_private;
use ftcore_proto::control::Refusal;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::JournalPosition;
use ftcore_proto::ids::{Rank, StepId};
use rustix::fs::FallocateFlags;

use crate::contents::unless_gone;
use crate::history::{Garbage, RecordTime};
use crate::places::{ASIDE_SUFFIX, JOURNAL_DIRECTORY, Name, Places};
use crate::planning::UndoTarget;
use crate::record::{JournalRecord, START, SetAside};
use crate::sharing::ReservedNames;
use crate::status::{Volume, boot_id};
use crate::stored::{self, LOG, SNAPSHOT, Snapshot, Stored};
use crate::task::Task;
use crate::undo::has_later_writes;
use crate::view::PastView;
use crate::{log, version1};

/// The log is not folded into a snapshot until it has grown by this much, and by the snapshot's size.
const SHORTEST_LOG: u64 = 4 << 20;

/// Runs a task on a host that sees a volume, or returns `None` if the job has no such host.
pub type Hosts<'h> = &'h mut dyn FnMut(Volume, &Places, Task) -> Option<Result<SetAside, String>>;

pub struct Journal {
    places: Places,
    /// In the checkpoint directory, or else the job's own.
    directory: PathBuf,
    log: Arc<File>,
    state: Snapshot,
    /// The log's offset at which it is next folded.
    fold_at: u64,
    guard: Option<ReservedNames>,
    clash: Option<String>,
    is_abandoned: bool,
}

impl Journal {
    /// Begins an empty one. `workspace` has it if the job has no checkpoint directory.
    pub fn create(places: Places, problem: String, workspace: &Path) -> io::Result<Self> {
        let state = Snapshot { job: places.job.clone(), problem, ..Snapshot::default() };
        Self::open(places, state, workspace)
    }

    fn open(places: Places, mut state: Snapshot, workspace: &Path) -> io::Result<Self> {
        let directory = places.journal_directory().unwrap_or_else(|| workspace.into());
        make_private(&directory)?;
        let log = Arc::new(log::open(&directory.join(LOG), true)?);
        (state.offset, state.boot, state.is_detached) = (log.metadata()?.len(), boot_id()?, false);
        state.history.is_closed = false;
        let mut journal = Self {
            places,
            directory,
            log,
            state,
            fold_at: 0,
            guard: None,
            clash: None,
            is_abandoned: false,
        };
        journal.fold().map(|()| journal)
    }

    /// Takes over the journal in the checkpoint directory, if there is one. `position` is what the
    /// newest checkpoint has of it.
    pub fn resume(
        mut places: Places,
        problem: &str,
        position: Option<&JournalPosition>,
    ) -> Result<Option<Self>> {
        let directory = places.journal_directory().unwrap_or_default();
        let unusable = |error| {
            Error::lost(format!("cannot use {}: {error}", directory.join(SNAPSHOT).display()))
        };
        let mut state = match stored::read(&directory, position).map_err(Error::lost)? {
            Stored::Missing => return Ok(None),
            Stored::Current(state) if state.problem == problem => *state,
            Stored::Current(state) if state.history.has_changes() => {
                return Err(Error::input(format!(
                    "{} has the journal of another problem, {:?}; this is {problem:?}",
                    directory.display(),
                    state.problem
                )));
            }
            Stored::Current(_) => return Ok(None),
            Stored::Version1(bytes) => {
                let records = version1::records(&directory.join(SNAPSHOT), &bytes, &places)
                    .map_err(unusable)?;
                let mut state = Snapshot {
                    job: places.job.clone(),
                    problem: problem.into(),
                    ..Snapshot::default()
                };
                records.into_iter().for_each(|record| state.history.apply(record));
                state
            }
        };
        places.job.clone_from(&state.job);
        let has_crashed = !state.history.is_closed && state.boot != boot_id()?;
        state.history.resume(has_crashed);
        Self::open(places, state, &directory).map(Some).map_err(unusable)
    }

    /// Whether the journal in a checkpoint directory is of version 1, which names no problem.
    pub fn is_version_1(checkpoints: &Path) -> bool {
        matches!(stored::read(&checkpoints.join(JOURNAL_DIRECTORY), None), Ok(Stored::Version1(_)))
    }

    /// Says what is wrong with the journal of a checkpoint of this boundary, or with the old bytes
    /// that it has in the checkpoint directory.
    pub fn inspect(
        checkpoints: &Path,
        position: Option<&JournalPosition>,
        boundary: StepId,
    ) -> Result<(), String> {
        let Stored::Current(state) = stored::read(&checkpoints.join(JOURNAL_DIRECTORY), position)?
        else {
            return Ok(());
        };
        let places =
            Places::new(state.job, checkpoints, Some(checkpoints)).map_err(|it| it.to_string())?;
        state.history.check_copies(boundary, &places)
    }

    /// Removes an earlier job's journal, and the old contents that it has in these places. What that
    /// job has set aside stays.
    pub fn remove(places: &Places) -> io::Result<()> {
        let Some(directory) = places.journal_directory().filter(|it| it.is_dir()) else {
            return Ok(());
        };
        if let Ok(Stored::Current(old)) = stored::read(&directory, None) {
            let is_near = |name: &&Name| name.is_in_run_directory();
            let near = old.history.keep_directories.iter().filter(is_near).cloned();
            Task::Clear(near.collect()).run(places).map_err(io::Error::other)?;
        }
        remove_files(&directory)
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    /// Where agents of this host append, and the same file for those who append for other agents.
    pub fn log(&self) -> (PathBuf, Arc<File>) {
        (self.directory.join(LOG), self.log.clone())
    }

    pub fn has_changes(&self) -> bool {
        self.state.history.has_changes()
    }

    /// Whether the last checkpoint's files can be reached only through other hosts.
    pub fn needs_hosts(&self) -> bool {
        let history = &self.state.history;
        !history.system_v.is_empty()
            || history.nodes.values().any(|node| node.name.volume() != Volume::SHARED)
    }

    fn is_on_disk(&self) -> bool {
        self.places.journal_directory().is_some()
    }

    /// Reads what has been appended.
    pub fn catch_up(&mut self) -> io::Result<()> {
        let Self { log, state, guard, clash, .. } = self;
        log::read(log, &mut state.offset, log.metadata()?.len(), |record| {
            if let (Some(guard), JournalRecord::Events(batch), None) = (&guard, &record, &clash) {
                *clash = guard.clash(batch);
            }
            state.records += 1;
            state.history.apply(record);
        })?;
        if self.state.offset >= self.fold_at { self.fold() } else { Ok(()) }
    }

    /// Writes a snapshot, and frees the part of the log that it has.
    fn fold(&mut self) -> io::Result<()> {
        let mut len = 0;
        if self.is_on_disk() && !self.is_abandoned {
            self.directory.parent().map_or(Ok(()), make_private)?;
            make_private(&self.directory)?;
            self.state.is_detached = self.is_deleted()?;
            len = self.state.write(&self.directory)?;
        }
        self.fold_at = self.state.offset + len.max(SHORTEST_LOG);
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match rustix::fs::fallocate(&*self.log, flags, 0, self.state.offset.max(1)) {
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn is_deleted(&self) -> io::Result<bool> {
        Ok(self.log.metadata()?.nlink() == 0)
    }

    /// Makes the log again if it has been deleted. No agent may be running.
    pub fn renew(&mut self) -> io::Result<()> {
        self.catch_up()?;
        if self.is_deleted()? && !self.is_abandoned {
            self.directory.parent().filter(|_| self.is_on_disk()).map_or(Ok(()), make_private)?;
            *self =
                Self::open(self.places.clone(), std::mem::take(&mut self.state), &self.directory)?;
        }
        Ok(())
    }

    fn append(&mut self, record: &JournalRecord) -> io::Result<()> {
        log::append(&self.log, &log::frame(record)?)?;
        self.catch_up()
    }

    /// Makes the journal durable, for a checkpoint on disk.
    pub fn sync(&mut self) -> io::Result<JournalPosition> {
        self.catch_up()?;
        if self.is_abandoned {
            return Err(io::Error::other("it lacks some records"));
        } else if self.is_deleted()? || !self.directory.join(SNAPSHOT).exists() {
            self.fold()?;
        }
        self.log.sync_data()?;
        let Snapshot { job, offset, records, .. } = &self.state;
        Ok(JournalPosition { job: job.clone(), offset: *offset, records: *records })
    }

    /// No run will go back to another boundary than these, the last of which is the newest.
    pub fn settle(&mut self, boundaries: Vec<StepId>) -> io::Result<()> {
        self.append(&JournalRecord::Settled(boundaries))
    }

    /// No later job is to take this journal for complete.
    pub fn abandon(&mut self) -> io::Result<()> {
        self.is_abandoned = true;
        unless_gone(fs::remove_file(self.directory.join(SNAPSHOT)))
    }

    /// Some records are missing, for this reason, so no run can go back any more.
    pub fn spoil(&mut self, why: String) -> io::Result<()> {
        self.state
            .history
            .irreversible
            .push((RecordTime { rank: Rank::ROOT, step: StepId::NEVER, order: 0 }, why));
        self.abandon()
    }

    /// Frees what nothing needs any more.
    pub fn discard_garbage(&mut self, hosts: Hosts) -> Result<(), String> {
        let mut by_volume = BTreeMap::<_, Vec<_>>::new();
        for garbage in std::mem::take(&mut self.state.history.garbage) {
            let (Garbage::File(name) | Garbage::Bytes(name, _)) = &garbage;
            by_volume.entry(name.volume()).or_default().push(garbage);
        }
        for (volume, garbage) in by_volume {
            self.run(volume, Task::Discard(garbage), hosts).transpose()?;
        }
        Ok(())
    }

    fn run(&self, volume: Volume, task: Task, hosts: Hosts) -> Option<Result<SetAside, String>> {
        match volume {
            Volume::SHARED => Some(task.run(&self.places)),
            _ => hosts(volume, &self.places, task),
        }
    }

    /// The System V objects that going back to this boundary has to remove, on every host.
    pub fn system_v_since(&self, from: StepId) -> Option<Task> {
        let made = self
            .state
            .history
            .system_v
            .iter()
            .filter(|it| it.is_new && it.key != 0 && it.moment.step >= from);
        let objects = Vec::from_iter(made.map(|it| (it.object, it.key)));
        (!objects.is_empty()).then_some(Task::RemoveSystemV(objects))
    }

    /// Puts the files back, or changes nothing. The agents of the ranks that go back have stopped.
    /// `label` tells this time from the job's others. Returns the files that are set aside for good.
    pub fn go_back(
        &mut self,
        target: &UndoTarget,
        label: &str,
        hosts: Hosts,
        before_changes: impl FnOnce() -> io::Result<()>,
    ) -> Result<Vec<Name>, Refusal> {
        let broken = |error| {
            Refusal::Lost(format!("cannot keep the journal of the program's files: {error}"))
        };
        self.catch_up().map_err(broken)?;
        (self.guard, self.clash) = (None, None);
        let history = &self.state.history;
        let guard = target.ranks.map(|ranks| history.guard(ranks, target.from));
        let guard = guard.transpose().map_err(Refusal::Relaunch)?;
        let mut plans = Vec::new();
        for (volume, plan) in history.plan(target)? {
            let plan = Arc::new(plan);
            match (self.run(volume, Task::Check(plan.clone()), hosts), plan.first_needed()) {
                (Some(outcome), _) => drop(outcome.map_err(Refusal::Lost)?),
                // What the job has left on a host that it no longer uses is in nobody's way.
                (None, None) => continue,
                (None, Some(name)) => {
                    let why = format!("cannot put {name} back: its host is no longer in the job");
                    return Err(if target.from > START {
                        Refusal::StartOver(why)
                    } else {
                        Refusal::Lost(why)
                    });
                }
            }
            plans.extend(plan.changes_files().then_some((volume, plan)));
        }
        self.guard = guard;
        before_changes().map_err(broken)?;
        if !plans.is_empty() {
            self.append(&JournalRecord::GoingBack)
                .and_then(|()| self.log.sync_data())
                .map_err(broken)?;
        }
        let mut doubtful = Vec::new();
        for (volume, plan) in plans {
            let outcome = self.run(volume, Task::Apply(plan, label.into()), hosts);
            let outcome = outcome
                .unwrap_or_else(|| Err("a host was lost while its files were put back".into()));
            let set_aside = outcome.map_err(Refusal::Lost)?;
            doubtful.extend_from_slice(&set_aside.doubtful);
            self.append(&JournalRecord::SetAside(set_aside)).map_err(broken)?;
        }
        self.append(&JournalRecord::WentBack(target.ranks.map(Vec::from), target.from))
            .map_err(broken)?;
        // A file that has come back must not keep a second link.
        self.discard_garbage(hosts).map_err(Refusal::Lost)?;
        Ok(doubtful)
    }

    /// Why the replay in progress cannot go on, if another rank has got in its way.
    pub fn take_clash(&mut self) -> Option<String> {
        let clash = self.clash.take()?;
        self.guard = None;
        Some(clash)
    }

    pub fn is_guarding(&self) -> bool {
        self.guard.is_some()
    }

    pub fn end_replay(&mut self) {
        self.guard = None;
    }

    /// What a rehearsal of one of this rank's steps before the first mark finds.
    pub fn view(&self, rank: Rank, step: StepId) -> PastView {
        self.state.history.view(rank, step)
    }

    /// What this rank last recorded of its open files before a boundary.
    pub fn streams(&self, rank: Rank, boundary: StepId) -> Option<Vec<u8>> {
        let mut earlier = self.state.history.streams.range((rank, START)..(rank, boundary));
        earlier.next_back().map(|(_, bytes)| bytes.clone())
    }

    /// The job is over, and no agent is running. The journal stays if a later job `may_resume`, and the
    /// old contents if one `will_resume`. What is set aside goes if the job `has_succeeded`, unless it may
    /// have somebody else's bytes. Returns where the rest is.
    pub fn close(
        &mut self,
        [may_resume, will_resume]: [bool; 2],
        has_succeeded: bool,
        hosts: Hosts,
    ) -> Result<Vec<PathBuf>, String> {
        let failed = |error| format!("cannot close the journal of the program's files: {error}");
        self.append(&JournalRecord::Closed).map_err(failed)?;
        self.discard_garbage(hosts)?;
        let history = &mut self.state.history;
        let mut unneeded = Vec::new();
        if has_succeeded && history.set_aside.doubtful.is_empty() {
            let is_ours = |name: &Name| {
                let path = self.places.path(name);
                name.volume() != Volume::SHARED
                    || !path.exists()
                    || has_later_writes(&path).is_ok_and(|has| !has)
            };
            unneeded
                .extend(history.set_aside.directories.iter().filter(|name| is_ours(name)).cloned());
            history.set_aside.directories.retain(|name| !unneeded.contains(name));
        }
        if !will_resume {
            unneeded.extend(std::mem::take(&mut history.keep_directories));
        }
        let left =
            history.set_aside.directories.iter().map(|name| self.places.path(name)).collect();
        for name in unneeded {
            self.run(name.volume(), Task::Clear(vec![name]), hosts).transpose()?;
        }
        match may_resume {
            true => self
                .renew()
                .and_then(|()| self.append(&JournalRecord::Closed))
                .and_then(|()| self.fold()),
            false if self.is_on_disk() => remove_files(&self.directory),
            false => Ok(()),
        }
        .map_err(failed)?;
        Ok(left)
    }
}

/// Removes a journal's own files, those of version 1 too, and then its directory if that is empty.
fn remove_files(directory: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    let is_aside = |path: &Path| path.to_string_lossy().ends_with(ASIDE_SUFFIX);
    let mut is_empty = true;
    for entry in entries {
        let path = entry?.path();
        if is_aside(&path) {
            is_empty = false;
        } else {
            unless_gone(if path.is_dir() {
                fs::remove_dir_all(path)
            } else {
                fs::remove_file(path)
            })?;
        }
    }
    if is_empty { fs::remove_dir(directory) } else { Ok(()) }
}
