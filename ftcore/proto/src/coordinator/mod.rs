//! The supervisor's decisions, as a state machine: who is alive, which checkpoint counts, how to
//! recover and how the job ends.
//!
//! [`Coordinator`] routes events between these parts, each of which owns its state:
//!
//! | Part | Knows |
//! |---|---|
//! | `RankMap` | which process has which rank |
//! | `HostMap` | which host has which process and store |
//! | `CheckpointCatalog` | which checkpoints in memory count |
//! | `DiskSchedule` | which are on disk, and when the next goes there |
//! | `Gathering` | which ranks of a free loop have stopped for a checkpoint |
//! | `Losses` | which ranks were lost since the last coordinated checkpoint |
//! | `ActiveRecovery` | how far the recovery in progress has come |
//! | `RecoveryLog` | what the recoveries so far have cost |
//! | `RetryLimit` | when to stop trying |
//! | `MpiRecord` | whether MPI goes on after a death |
//! | `Injector` | the faults that `--kill` and `--corrupt` have yet to cause |
//! | `Results` | what the ranks have printed and computed |

mod agents;
mod carried;
mod catalog;
mod checkpoints;
mod command;
mod disk_schedule;
mod failures;
mod gathering;
mod host_map;
mod hosts;
mod images;
mod injector;
mod ladder;
mod losses;
mod messages;
mod mpi_record;
mod printed;
mod rank_map;
mod recovery;
mod recovery_log;
mod results;
mod retry_limit;
mod shrink;
mod signals;
mod stream;
mod view_change;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::catalog::CheckpointCatalog;
use self::command::Commands;
use self::disk_schedule::DiskSchedule;
use self::gathering::Gathering;
use self::host_map::HostMap;
use self::injector::Injector;
use self::losses::Losses;
use self::mpi_record::MpiRecord;
use self::rank_map::RankMap;
use self::recovery::ActiveRecovery;
use self::recovery_log::RecoveryLog;
use self::results::Results;
use self::retry_limit::RetryLimit;
use self::signals::Forwarded;
use crate::control::ToRank;
use crate::error::{Error, Status};
use crate::event::Event;
use crate::ids::{Generation, ProcessId, Rank};
use crate::plan::{Joining, Plan};
use crate::report::Report;

pub use self::command::{Command, DiskCommand, FilesCommand};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Waiting for every process to start MPI.
    Launching,
    /// Waiting for every rank to say whether its old store is whole.
    Adopting,
    /// Waiting for every rank to read its checkpoint from disk.
    Loading,
    Running,
    /// The end is declared, and the processes are leaving.
    Ending,
    Over,
}

/// The supervisor's side of the protocol. It does no I/O and reads no clock.
///
/// Its driver repeats the following until [`is_over`](Self::is_over), and then takes the
/// [`report`](Self::report):
///
/// 1. Carry out every command from [`poll_command`](Self::poll_command), in order. A command that
///    names a `handle_*` method is answered by that before the next is polled.
/// 2. Wait for an event, at most until [`poll_timeout`](Self::poll_timeout).
/// 3. Call [`handle_time`](Self::handle_time), and carry out the commands again.
/// 4. Give the event, if there was one, to its `handle_*` method.
///
/// One process's messages must be handled in the order sent, and before its loss. Those of an
/// earlier launch must not be handled at all.
pub struct Coordinator {
    plan: Arc<Plan>,
    stage: Stage,
    generation: Generation,
    now: Duration,
    commands: Commands,
    rank_map: RankMap,
    host_map: HostMap,
    catalog: CheckpointCatalog,
    disk: DiskSchedule,
    recovery: Option<ActiveRecovery>,
    recovery_log: RecoveryLog,
    retry_limit: RetryLimit,
    mpi_record: MpiRecord,
    injector: Injector,
    results: Results,
    losses: Losses,
    gathering: Gathering,
    /// Those that each rank has handed over.
    determinants: BTreeMap<Rank, Vec<[u64; 4]>>,
    /// Ranks that have answered the stage's question: opened their checkpoint, or finished.
    answered: BTreeSet<Rank>,
    program: ProgramTraits,
    forwarded: Forwarded,
}

/// What running the program has shown about it, which limits the choice of a recovery.
#[derive(Default)]
struct ProgramTraits {
    /// Whether any process of it has joined this launch.
    has_joined: bool,
    /// The ranks that have made determinants.
    nondeterministic: BTreeSet<Rank>,
    /// Whether it owns its loop, and so must see every failure.
    is_explicit: bool,
    /// Whether rank 0 has been given anything on standard input.
    has_stdin: bool,
    /// Why its logs are not all that a replay would need, if they are not.
    unreplayable: Option<String>,
    /// Whether an event logger has been replaced with no checkpoint since.
    has_lost_logger: bool,
    /// The ranks that keep passing marks at which they cannot stop.
    busy: BTreeSet<Rank>,
    takes_no_checkpoints: bool,
    /// Whether a rank has put off an image since the last checkpoint.
    has_obstacle: bool,
    /// Those that the user has been told of.
    obstacles: BTreeSet<String>,
    /// Whether the images of that checkpoint cannot be restored, so that its named buffers have to serve.
    refuses_images: bool,
    /// While all ranks get new processes for a rollback: those whose stores are still there.
    keeps_stores: Option<Vec<Rank>>,
}

impl Coordinator {
    /// Its first command launches the job.
    pub fn new(plan: Arc<Plan>, now: Duration) -> Self {
        let mut commands = Commands::default();
        commands.push(Command::Launch(0));
        Self {
            stage: Stage::Launching,
            generation: Generation::default(),
            now,
            commands,
            rank_map: RankMap::new(&plan, 0),
            host_map: HostMap::new(plan.layout.clone()),
            catalog: CheckpointCatalog::new(&plan),
            disk: DiskSchedule::default(),
            recovery: None,
            recovery_log: RecoveryLog::default(),
            retry_limit: RetryLimit::default(),
            mpi_record: MpiRecord::default(),
            injector: Injector::new(&plan),
            results: Results::new(&plan),
            losses: Losses::default(),
            gathering: Gathering::default(),
            determinants: BTreeMap::new(),
            answered: BTreeSet::new(),
            program: ProgramTraits::default(),
            forwarded: Forwarded::default(),
            plan,
        }
    }

    /// Starts afresh with another plan for the same ranks, before any process has been welcomed.
    pub fn replan(&mut self, plan: Arc<Plan>) {
        let old = std::mem::replace(self, Self::new(plan, self.now));
        (self.disk, self.results, self.commands) = (old.disk, old.results, old.commands);
        self.recovery_log = old.recovery_log;
        self.rank_map = RankMap::new(&self.plan, old.rank_map.launch() + 1);
        self.commands.push(Command::Launch(self.rank_map.launch()));
    }

    /// There is nothing to do, so nothing is launched.
    pub fn cancel(&mut self) {
        self.commands.cancel_launch();
        self.stage = Stage::Over;
    }

    /// The next thing for the driver to do.
    pub fn poll_command(&mut self) -> Option<Command> {
        if self.stage == Stage::Over {
            self.recovery_log.close(self.now, &mut self.commands);
        }
        self.commands.pop()
    }

    /// When [`handle_time`](Self::handle_time) next has something to do.
    pub fn poll_timeout(&self) -> Option<Duration> {
        let decision = self.recovery.as_ref().and_then(ActiveRecovery::deadline);
        let kill = self.injector.next_timed(self.results.running_since()).map(|(at, _)| at);
        let others = [self.gathering.deadline(), kill].map(|at| at.filter(|_| !self.is_deciding()));
        let deadlines =
            [decision, self.catalog.deadline(), self.disk.deadline(), others[0], others[1]];
        deadlines.into_iter().flatten().min().filter(|_| self.stage == Stage::Running)
    }

    /// Moves the clock on.
    pub fn handle_time(&mut self, now: Duration) {
        self.now = now;
        self.limit_stop();
        self.limit_termination();
        if self.stage != Stage::Running {
            return;
        }
        if self.recovery.as_mut().is_some_and(|recovery| recovery.poll_decision(now)) {
            self.recover();
        } else {
            self.request_due_checkpoints();
            self.fire_due_kill();
            self.gather();
        }
    }

    /// A process has connected, before starting MPI.
    pub fn handle_hello(&mut self, process: ProcessId, pid: u32, host: String) {
        self.program.has_joined |= self.has_rank(process) && self.plan.joining != Joining::Unseen;
        self.host_map.locate(process, &host);
        self.rank_map.identify(process, pid, host);
        self.announce_start(process);
        if self.program.has_joined {
            self.refuse_late_joiner();
        }
        if self.injector.kills_at_start(process) {
            self.inject_death(process);
        }
    }

    /// Standard input has turned out not to be empty.
    pub fn handle_stdin(&mut self) {
        self.program.has_stdin = true;
    }

    /// Tells the user once, and puts it in the report.
    pub fn handle_warning(&mut self, text: String) {
        self.commands.warn(text);
    }

    /// Ends the job for a reason from outside the protocol.
    pub fn handle_error(&mut self, error: &Error) {
        self.end(error.status(), error.to_string());
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn is_launching(&self) -> bool {
        self.stage == Stage::Launching
    }

    /// Whether the end is declared, and the processes are leaving.
    pub fn is_ending(&self) -> bool {
        self.stage == Stage::Ending
    }

    pub fn has_run(&self) -> bool {
        self.results.has_run()
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    /// Whether the job will stop after its next checkpoint.
    pub fn is_stopping(&self) -> bool {
        self.disk.stop_reason().is_some()
    }

    /// Whether any rank is behind the others, or about to be.
    pub fn is_recovering(&self) -> bool {
        self.recovery.is_some()
    }

    /// Whether a loss waits for the choice of its recovery.
    pub fn is_deciding(&self) -> bool {
        self.injector.has_dying() || self.recovery.as_ref().is_some_and(|r| r.deadline().is_some())
    }

    /// Whether the process has been told to kill itself.
    pub fn is_dying(&self, process: ProcessId) -> bool {
        self.injector.is_dying(process)
    }

    pub fn is_alive(&self, process: ProcessId) -> bool {
        self.rank_map.is_alive(process)
    }

    /// `None` for a spare.
    pub fn rank_of(&self, process: ProcessId) -> Option<Rank> {
        self.rank_map.rank_of(process).filter(|&rank| !self.rank_map.is_hole(rank))
    }

    pub fn has_rank(&self, process: ProcessId) -> bool {
        self.rank_of(process).is_some()
    }

    /// How many processes have a rank.
    pub fn working(&self) -> usize {
        self.plan.all_ranks() - self.rank_map.holes()
    }

    /// The process whose own error has ended the job. It may have output left to flush.
    pub fn culprit(&self) -> Option<ProcessId> {
        self.results.culprit()
    }

    pub fn report(mut self) -> Report {
        // The program's own failure comes first.
        if let Some(fault) = self.injector.unfired().filter(|_| self.results.has_finished()) {
            let why = format!("{fault} never fired: the job did not get there");
            self.results.fail(Status::BadInput, why);
        }
        let recoveries = self.recovery_log.for_report();
        self.results.into_report(
            &self.plan,
            &self.catalog,
            recoveries,
            self.commands.into_warnings(),
        )
    }

    fn end(&mut self, status: Status, why: String) {
        if self.stage != Stage::Over {
            self.stage = Stage::Over;
            self.results.fail(status, why);
        }
    }

    fn announce_start(&mut self, process: ProcessId) {
        let (pid, host) = self.rank_map.identity(process);
        self.commands.announce(Event::Started { rank: self.rank_map.rank_of(process), pid, host });
    }

    fn send(&mut self, rank: Rank, message: ToRank) {
        self.commands.push(Command::Send(self.rank_map.process_of(rank), message));
    }

    /// Holes are left out.
    fn all_ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        self.rank_map.first_ranks(self.plan.all_ranks())
    }

    /// Holes are left out.
    fn app_ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        self.rank_map.first_ranks(self.plan.app_ranks())
    }

    /// Whether each of the first `ranks` has answered.
    fn all_have_answered(&self, ranks: usize) -> bool {
        self.answered.len() + self.rank_map.holes() >= ranks
    }

    /// The recovery in progress, which begins now if there is none.
    fn recovery(&mut self) -> &mut ActiveRecovery {
        self.recovery.get_or_insert_with(|| ActiveRecovery::new(self.now))
    }

    fn inject_death(&mut self, process: ProcessId) {
        let store = self.rank_map.store_of(process);
        self.injector.doom(process, store);
        self.commands.push(Command::Send(process, ToRank::Die(store)));
    }
}
