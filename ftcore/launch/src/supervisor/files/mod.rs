//! The program's own files: the agents that watch them, and the journal that puts them back.

mod opening;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ftcore_agent::wire::{Order, Watching};
use ftcore_files::places::Places;
use ftcore_files::record::START;
use ftcore_files::task::Task;
use ftcore_files::{Journal, UndoTarget};
use ftcore_os::connection::RUN_VARIABLE;
use ftcore_proto::control::Refusal;
use ftcore_proto::format::JournalState;
use ftcore_proto::ids::{ProcessId, Rank, StepId};
use ftcore_proto::plan::{Joining, Plan};

use self::opening::REMEDY;
pub use self::opening::inspect;
use super::agents::{AgentRecord, Agents};

/// How many files a warning names.
const NAMED: usize = 3;

#[derive(PartialEq)]
enum FileWatchMode {
    /// The program looks after its own files.
    Own,
    /// Under `--files leave`.
    Left,
    /// There can be no watch, for this reason.
    Unwatched(String),
    Watched,
}

/// What holds for one launch.
#[derive(Default)]
struct LaunchFiles {
    number: u32,
    /// Whether its commands run before a checkpoint takes over.
    is_rehearsed: bool,
    /// Whether the files have yet to go back to the start, which takes all hosts.
    awaits_hosts: bool,
}

pub(super) struct Files {
    mode: FileWatchMode,
    /// It outlasts a watch that is given up, since it knows what has to be cleared away.
    journal: Option<Journal>,
    pub agents: Agents,
    launch: LaunchFiles,
    patience: Duration,
    /// Tells this job from those that it resumes.
    label: String,
    /// How often the job has gone back.
    count: u32,
    /// Whether any rank has been given its place in the job.
    has_begun: bool,
    /// Whether the program is one whose files ought to be watched.
    is_followed: bool,
    /// Until the files have been checked against the journal of an earlier job.
    is_resumed: bool,
    resumes_checkpoint: bool,
    /// For the checkpoints that `--resume-from` passes over.
    give_up_newer: Option<Box<dyn FnOnce() -> std::io::Result<()> + Send>>,
    /// False if the user has named the problem, and so vouches for what the set-up reads.
    checks_setup: bool,
    /// For the user.
    pub warnings: Vec<String>,
}

impl Files {
    /// For a program that looks after its own files.
    pub fn new(plan: &Plan, checks_setup: bool) -> Self {
        let (journal, agents, launch, count, warnings) = Default::default();
        let [has_begun, is_followed, is_resumed, resumes_checkpoint] = [false; 4];
        let label =
            humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace([':', '-'], "");
        let (mode, patience) = (FileWatchMode::Own, plan.settings.patience);
        Self {
            mode,
            journal,
            agents,
            launch,
            patience,
            label,
            count,
            has_begun,
            is_followed,
            is_resumed,
            resumes_checkpoint,
            give_up_newer: None,
            checks_setup,
            warnings,
        }
    }

    fn watched(&mut self) -> Option<&mut Journal> {
        self.journal.as_mut().filter(|_| self.mode == FileWatchMode::Watched)
    }

    pub fn is_watched(&self) -> bool {
        self.mode == FileWatchMode::Watched
    }

    /// Whether this launch's commands run again before a checkpoint takes over.
    pub fn is_rehearsed(&self) -> bool {
        self.launch.is_rehearsed
    }

    /// What the job's first line has to add.
    pub fn statement(&self) -> Option<String> {
        let FileWatchMode::Unwatched(why) = &self.mode else { return None };
        Some(format!(
            "the program's files cannot be tracked ({why}), so a loss ends the job unless it has --files leave"
        ))
    }

    /// What to remove if the supervisor is killed, unless a later job may need it.
    pub fn litter(&self) -> Option<PathBuf> {
        let places = self.journal.as_ref()?.places();
        (!places.has_checkpoints()).then(|| places.run_directory().join(places.hidden_name()))
    }

    /// The agents of the launch before have been stopped. Returns the variables for this one's.
    pub fn begin_launch(
        &mut self,
        number: u32,
        plan: &Plan,
        has_checkpoint: bool,
    ) -> Result<Vec<(&'static str, OsString)>, Refusal> {
        self.agents = Agents::new(plan.processes());
        let is_rehearsed = has_checkpoint && (self.has_begun || self.resumes_checkpoint);
        self.launch = LaunchFiles { number, is_rehearsed, awaits_hosts: false };
        self.check_watch()?;
        self.has_begun |= plan.joining == Joining::Unseen;
        let variables =
            Vec::from_iter(std::env::current_dir().ok().map(|run| (RUN_VARIABLE, run.into())));
        if let Some(journal) = self.watched() {
            let needs_hosts = journal.renew().map(|()| journal.needs_hosts()).map_err(broken)?;
            self.launch.awaits_hosts = !has_checkpoint && needs_hosts;
            if !has_checkpoint && !needs_hosts {
                self.put_back(&[], START, false)?;
            }
        }
        Ok(variables)
    }

    /// Work is about to be done again, if any has been done.
    fn check_watch(&self) -> Result<(), Refusal> {
        match &self.mode {
            FileWatchMode::Unwatched(why) if self.has_begun || self.launch.is_rehearsed => {
                Err(Refusal::Lost(format!(
                    "the program's files are not tracked, because {why}; {REMEDY}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Where the records of agents on other hosts go.
    pub fn log(&self) -> Option<Arc<File>> {
        self.journal.as_ref().map(|journal| journal.log().1)
    }

    /// An agent has said why it cannot watch.
    pub fn handle_unwatched(&mut self, agent: ProcessId, why: &str) -> Result<(), Refusal> {
        if self.is_watched() {
            let unwatched =
                FileWatchMode::Unwatched(format!("on the host of process {} {why}", agent.0));
            let mode = std::mem::replace(&mut self.mode, unwatched);
            self.check_watch()?;
            self.warnings.extend(self.statement());
            let unwatched = std::mem::replace(&mut self.mode, mode);
            self.give_up(unwatched);
        }
        Ok(())
    }

    /// All agents are ready, and no command has started.
    pub fn handle_hosts(&mut self) -> Result<(), Refusal> {
        match std::mem::take(&mut self.launch.awaits_hosts) && self.is_watched() {
            true => self.put_back(&[], START, false),
            false => Ok(()),
        }
    }

    /// How an agent is to watch this process, if at all.
    pub fn watching(
        &self,
        agent: &AgentRecord,
        rank: Rank,
        is_replacement: bool,
    ) -> Option<Watching> {
        // The script around a program that looks after its own files must not disturb the survivors'.
        let is_wanted = self.is_watched() || self.mode == FileWatchMode::Own && is_replacement;
        let journal = self.journal.as_ref().filter(|_| is_wanted)?;
        let view =
            || if self.is_watched() { journal.view(rank, START) } else { Default::default() };
        Some(Watching {
            places: journal.places().clone(),
            log: agent.handle.is_some().then(|| journal.log().0.into()),
            label: format!("{}-{}-{}", self.label, self.launch.number, agent.process.0),
            rank,
            view: (is_replacement || self.launch.is_rehearsed).then(view),
        })
    }

    /// The agents let every call go on from here.
    fn give_up(&mut self, mode: FileWatchMode) {
        if let Some(Err(error)) = self.watched().map(Journal::abandon) {
            self.warnings
                .push(format!("cannot remove the journal of the program's files: {error}"));
        }
        self.mode = mode;
        self.agents.iter().for_each(|agent| agent.send(&Order::Leave));
    }

    /// A process has joined, and has said whether it tells its agent of its steps.
    pub fn handle_program(&mut self, process: ProcessId, is_followed: bool) {
        self.is_followed = is_followed;
        match self.mode {
            _ if is_followed => {}
            FileWatchMode::Own => self.agents.send(process, &Order::Leave),
            _ => self.give_up(FileWatchMode::Own),
        }
    }

    pub fn send_views(&mut self, process: ProcessId, rank: Rank) {
        if let Some(journal) = &self.journal {
            self.agents.send(
                process,
                &Order::Views([StepId::SETUP, START].map(|step| journal.view(rank, step)).into()),
            );
        }
    }

    pub fn stop_all(&mut self) {
        self.agents.stop(|_| true);
        self.note_failures();
    }

    fn note_failures(&mut self) {
        let failure = self.agents.iter().filter_map(AgentRecord::take_failure).min();
        if let Some((journal, why)) = self.journal.as_mut().zip(failure) {
            let why = format!("the journal of the program's files cannot be written: {why}");
            self.warnings.push(format!("{why}, so the job can no longer restore them"));
            if let Err(error) = journal.spoil(why) {
                self.warnings
                    .push(format!("cannot remove the journal of the program's files: {error}"));
            }
        }
    }

    /// Puts the files back as these ranks had them, and lets their processes go on. `is_dead` tells the lost ones.
    pub fn go_back(
        &mut self,
        ranks: &[(Rank, ProcessId)],
        from: StepId,
        [is_alone, is_in_place]: [bool; 2],
        is_dead: impl Fn(ProcessId) -> bool,
    ) -> Result<(), Refusal> {
        self.check_watch()?;
        self.has_begun = true;
        if !self.is_watched() {
            return Ok(());
        } else if self.launch.is_rehearsed && !is_alone && from <= StepId::SETUP {
            return Err(Refusal::StartOver("no checkpoint is left".into()));
        }
        self.agents.stop(is_dead);
        // Commands that have run for real have started on the right files.
        if is_alone || is_in_place || self.launch.is_rehearsed {
            self.put_back(ranks, from, is_alone)?;
        }
        for &(rank, process) in ranks {
            let streams = self.journal.as_ref().and_then(|journal| journal.streams(rank, from));
            self.agents.send(process, &Order::Role { from, streams });
        }
        Ok(())
    }

    fn put_back(
        &mut self,
        ranks: &[(Rank, ProcessId)],
        from: StepId,
        is_alone: bool,
    ) -> Result<(), Refusal> {
        self.note_failures();
        let Self { journal: Some(journal), agents, patience, .. } = self else { return Ok(()) };
        let volumes_of = |&process| {
            agents.get(process).and_then(|agent| agent.volumes.clone()).unwrap_or_default()
        };
        let volumes = Vec::from_iter(ranks.iter().map(|(_, process)| volumes_of(process)));
        let ranks = Vec::from_iter(ranks.iter().map(|&(rank, _)| rank));
        let sees = |rank, volume| {
            ranks.binary_search(&rank).ok().is_none_or(|at| volumes[at].contains(&volume))
        };
        let (is_resumed, checks_setup) = (self.is_resumed, self.checks_setup || !self.is_resumed);
        let target = UndoTarget {
            ranks: is_alone.then_some(&ranks),
            from,
            is_resumed,
            checks_setup,
            sees: &sees,
        };
        self.count += u32::from(journal.has_changes());
        let (label, system_v) =
            (format!("{}-{}", self.label, self.count), journal.system_v_since(from));
        let doubtful = journal.go_back(
            &target,
            &label,
            &mut |volume, places, task| agents.run(volume, places, &task, *patience),
            || self.give_up_newer.take().map_or(Ok(()), |give_up| give_up()),
        )?;
        for agent in agents.living().filter(|_| system_v.is_some()) {
            let outcome =
                system_v.clone().and_then(|task| agent.run(journal.places(), task, *patience));
            outcome.transpose().map_err(Refusal::Lost)?;
        }
        self.is_resumed = false;
        if !doubtful.is_empty() {
            let names =
                Vec::from_iter(doubtful.iter().take(NAMED).map(ToString::to_string)).join(", ");
            let others = if doubtful.len() > NAMED {
                format!(" and {} more", doubtful.len() - NAMED)
            } else {
                String::new()
            };
            self.warnings.push(format!(
                "the journal lacks the job's last changes to {names}{others}, so what was taken out stays set aside"
            ));
        }
        Ok(())
    }

    /// Reads the log, always or only while a replay is guarded. Says so if a rank has got in the replay's way.
    pub fn poll(&mut self, is_due: bool) -> Result<(), Refusal> {
        if is_due {
            self.note_failures();
        }
        let Self { journal: Some(journal), mode: FileWatchMode::Watched, agents, patience, .. } =
            self
        else {
            return Ok(());
        };
        if is_due || journal.is_guarding() {
            journal.catch_up().map_err(broken)?;
        }
        let mut hosts =
            |volume, places: &Places, task| agents.run(volume, places, &task, *patience);
        if let Some(Err(why)) = is_due.then(|| journal.discard_garbage(&mut hosts)) {
            self.warnings
                .push(format!("old contents of the program's files cannot be removed: {why}"));
        }
        journal.take_clash().map_or(Ok(()), |why| Err(Refusal::Relaunch(why)))
    }

    pub fn end_replay(&mut self) {
        self.journal.iter_mut().for_each(Journal::end_replay);
    }

    pub fn settle(&mut self, boundaries: Vec<StepId>) -> Result<(), Refusal> {
        self.end_replay();
        self.watched().map_or(Ok(()), |journal| journal.settle(boundaries).map_err(broken))
    }

    /// What a checkpoint on disk records of the journal, which is durable when this returns.
    pub fn sync(&mut self) -> io::Result<Option<JournalState>> {
        self.note_failures();
        let unwatched = self.is_followed.then_some(JournalState::Unwatched);
        self.watched()
            .map_or(Ok(unwatched), |journal| Ok(Some(JournalState::Synced(journal.sync()?))))
    }

    /// The job is over. Returns where anything is set aside, and what to remove on other hosts.
    pub fn close(
        &mut self,
        has_succeeded: bool,
        has_checkpoint: bool,
    ) -> (Option<String>, Vec<PathBuf>) {
        self.stop_all();
        self.agents = Agents::default();
        let (mut elsewhere, is_watched) = (Vec::new(), self.is_watched());
        let Some(mut journal) = self.journal.take() else { return (None, elsewhere) };
        let may_resume =
            is_watched && journal.places().has_checkpoints() && (has_checkpoint || !has_succeeded);
        // Only a named problem can be run again with other arguments, from its last checkpoint.
        let will_resume = may_resume && (!has_succeeded || !self.checks_setup);
        let mut hosts = |_, places: &Places, task| {
            if let Task::Clear(names) = task {
                elsewhere.extend(names.iter().map(|name| places.path(name)));
            }
            None
        };
        let left = journal
            .close([may_resume, will_resume], has_succeeded, &mut hosts)
            .unwrap_or_else(|why| {
                self.warnings.push(why);
                Vec::new()
            });
        let left = Vec::from_iter(left.iter().map(|path| path.display().to_string()));
        if !left.is_empty() {
            self.warnings.push(format!(
                "data that a recovery removed from the program's files is set aside in {}",
                left.join(" and ")
            ));
        }
        (left.into_iter().next(), elsewhere)
    }
}

fn broken(error: io::Error) -> Refusal {
    Refusal::Lost(format!("cannot keep the journal of the program's files: {error}"))
}
