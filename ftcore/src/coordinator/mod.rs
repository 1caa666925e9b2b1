//! The supervisor's decisions, as a state machine: who is alive, which checkpoint counts, how to
//! recover and how the job ends. It does no I/O and reads no clock.

mod archive;
mod decree;
mod exits;
mod fewer;
mod injection;
mod ladder;
mod ledger;
mod notices;
mod results;
mod seating;
mod setbacks;
mod sites;
mod transcript;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use self::archive::Archive;
use self::injection::Injector;
use self::ladder::Episode;
use self::ledger::Ledger;
use self::results::Results;
use self::seating::Seating;
use self::setbacks::Setback;
use self::sites::Sites;
use crate::control::{Action, Due, Exit, Order};
use crate::durable::Manifest;
use crate::event::Event;
use crate::ids::{Generation, Process, Rank, StepId, StoreId};
use crate::options::Protocol;
use crate::parity::Group;
use crate::plan::Plan;
use crate::report::Report;
use crate::{Error, Status};

/// What the coordinator wants done.
#[derive(Debug)]
pub(crate) enum Command {
    /// End every process there is, and start the job's anew as this launch.
    Launch(u32),
    Send(Process, Order),
    /// Kill a process that has been declared dead but may still be there.
    Kill(Process),
    Remove(StoreId),
    Announce(Event),
    /// Make room on disk for this checkpoint, and answer with `prepared`.
    PrepareWrite(u64),
    /// Find out whether this checkpoint is still on disk, and answer with `confirmed`.
    Confirm(Box<Manifest>),
    /// Commit the last of these on disk, keep only these, and answer with `published`.
    Publish(Vec<Manifest>),
    /// Remove what a failed write has left on disk.
    DiscardPartial,
}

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

pub(crate) struct Coordinator {
    plan: Arc<Plan>,
    groups: Vec<Group>,
    stage: Stage,
    generation: Generation,
    now: Duration,
    seating: Seating,
    sites: Sites,
    ledger: Ledger,
    archive: Archive,
    injector: Injector,
    results: Results,
    /// Ranks lost since the last coordinated checkpoint. What they held for others is gone.
    exposed: BTreeSet<Rank>,
    /// Ranks that are left blank.
    holes: BTreeSet<Rank>,
    /// Ranks that have made determinants.
    racy: BTreeSet<Rank>,
    /// Ranks that have answered the stage's question: adopted their store, or finished.
    answered: BTreeSet<Rank>,
    /// The process whose own error has ended the job.
    culprit: Option<Process>,
    /// Whether rank 0 has been given anything on standard input.
    has_stdin: bool,
    episode: Option<Episode>,
    /// Who has failed since the job last got further than ever before.
    setbacks: Vec<Setback>,
    crashes: Vec<(Rank, Exit)>,
    furthest: StepId,
    /// Whether the program owns its loop.
    is_explicit: bool,
    pub commands: Vec<Command>,
}

impl Coordinator {
    pub fn new(plan: Arc<Plan>, now: Duration) -> Self {
        Self {
            groups: plan.layout.as_ref().map_or_else(|| plan.groups(), |l| l.groups.clone()),
            stage: Stage::Launching,
            generation: Generation::default(),
            now,
            seating: Seating::new(&plan),
            sites: Sites::default(),
            ledger: Ledger::new(&plan),
            archive: Archive::default(),
            injector: Injector::new(&plan),
            results: Results::new(&plan),
            exposed: BTreeSet::new(),
            holes: BTreeSet::new(),
            racy: BTreeSet::new(),
            answered: BTreeSet::new(),
            culprit: None,
            has_stdin: false,
            episode: None,
            setbacks: Vec::new(),
            crashes: Vec::new(),
            furthest: StepId::default(),
            is_explicit: false,
            commands: vec![Command::Launch(0)],
            plan,
        }
    }

    /// Starts afresh with another plan for the same ranks, before any process has been welcomed.
    pub fn replan(&mut self, plan: Arc<Plan>) {
        let old = std::mem::replace(self, Self::new(plan, self.now));
        (self.archive, self.results) = (old.archive, old.results);
        self.seating = Seating::for_launch(&self.plan, old.seating.launch + 1);
        self.commands = vec![Command::Launch(self.seating.launch)];
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    pub fn is_launching(&self) -> bool {
        self.stage == Stage::Launching
    }

    pub fn is_ending(&self) -> bool {
        self.stage == Stage::Ending
    }

    /// Whether the process has been told to kill itself.
    pub fn is_dying(&self, process: Process) -> bool {
        self.injector.dying.contains(&process)
    }

    pub fn is_stopping(&self) -> bool {
        self.archive.due().halt
    }

    /// How many processes have a rank.
    pub fn working(&self) -> usize {
        self.plan.seats() - self.holes.len()
    }

    pub fn is_seated(&self, process: Process) -> bool {
        self.seating.rank_of(process).is_some_and(|rank| !self.holes.contains(&rank))
    }

    /// When `advance` next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        let decision = self.episode.as_ref().and_then(|episode| episode.decide_at);
        let is_running = self.stage == Stage::Running;
        decision
            .into_iter()
            .chain(self.ledger.due_at)
            .chain(self.archive.due_at)
            .min()
            .filter(|_| is_running)
    }

    /// Moves the clock on. Call it before each input, and at the `deadline`.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        if self.stage != Stage::Running {
            return;
        }
        if self.episode.as_mut().is_some_and(|e| e.decide_at.take_if(|at| *at <= now).is_some()) {
            self.recover();
        } else if self.ledger.due_at.take_if(|at| *at <= now).is_some() {
            let own = self.plan.protocol() == Protocol::Abft;
            self.send(
                self.seating.roster.root(),
                Order::CheckpointDue(Due { all: !own, own, halt: false }),
            );
            self.ledger.asked(&self.plan, now);
        } else {
            self.advance_disk();
        }
    }

    /// A process has connected, before starting MPI.
    pub fn hello(&mut self, process: Process, pid: u32, host: String) {
        self.locate(process, &host);
        self.seating.greet(process, pid, host);
        self.announce_start(process);
        if self.injector.kills_at_start(process) {
            self.order_death(process);
        }
    }

    /// Standard input has turned out not to be empty.
    pub fn note_stdin(&mut self) {
        self.has_stdin = true;
    }

    /// Ends the job for a reason from outside the protocol.
    pub fn abort(&mut self, error: &Error) {
        self.end(error.status(), error.to_string());
    }

    /// There is nothing to do, so nothing is launched.
    pub fn call_off(&mut self) {
        self.commands.retain(|command| !matches!(command, Command::Launch(_)));
        self.stage = Stage::Over;
    }

    fn end(&mut self, status: Status, why: String) {
        if self.stage != Stage::Over {
            self.stage = Stage::Over;
            self.results.fail(status, why);
        }
    }

    /// The report of a job whose options were refused.
    pub fn refusal(error: &Error) -> Report {
        let mut coordinator = Self::new(Arc::new(Plan::smallest()), Duration::ZERO);
        coordinator.abort(error);
        coordinator.report()
    }

    pub fn report(self) -> Report {
        self.results.into_report(&self.plan, &self.ledger)
    }

    fn announce(&mut self, event: Event) {
        self.commands.push(Command::Announce(event));
    }

    pub fn warn(&mut self, text: String) {
        let warning = self.results.warn_once(text);
        self.commands.extend(warning.map(Command::Announce));
    }

    fn warn_of_undone_lines(&mut self, boundary: StepId) {
        self.results.undone_lines(boundary).into_iter().for_each(|text| self.warn(text));
    }

    fn announce_start(&mut self, process: Process) {
        let (pid, host) = self.seating.identity(process);
        self.announce(Event::Started { rank: self.seating.rank_of(process), pid, host });
    }

    fn send(&mut self, rank: Rank, order: Order) {
        self.commands.push(Command::Send(self.seating.roster.process_of(rank), order));
    }

    fn seats(&self) -> impl Iterator<Item = Rank> + use<> {
        self.first_ranks(self.plan.seats())
    }

    fn steppers(&self) -> impl Iterator<Item = Rank> + use<> {
        self.first_ranks(self.plan.steppers())
    }

    /// Holes are left out.
    fn first_ranks(&self, count: usize) -> impl Iterator<Item = Rank> + use<> {
        let holes = self.holes.clone();
        (0..count).map(Rank::new).filter(move |rank| !holes.contains(rank))
    }

    /// Whether `count` answers are one from each of the first `ranks`.
    fn is_everyone(&self, count: usize, ranks: usize) -> bool {
        count + self.holes.len() >= ranks
    }

    /// Every process has started MPI.
    fn launched(&mut self) {
        // A destroyed store is made again under its old name, and says itself whether it is whole.
        self.injector.destroyed.clear();
        self.exposed.clear();
        self.answered.clear();
        match self.ledger.round {
            _ if self.archive.has_checkpoint()
                && (self.ledger.round.is_none() || self.ledger.bare) =>
            {
                self.load()
            }
            Some(round) => {
                self.stage = Stage::Adopting;
                self.seating.use_stores(&self.ledger.stores);
                self.seat_by_stores();
                self.decree(Action::Adopt(round), &[]);
            }
            None => self.roll_back(),
        }
    }

    /// The users' number for a step, or for the nearest one.
    fn index_of(&self, step: StepId) -> u64 {
        step.index().unwrap_or(if step == StepId::FINISH { self.results.steps_taken() } else { 0 })
    }
}
