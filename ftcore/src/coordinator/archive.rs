//! When a checkpoint goes to disk, which one to resume from, and stopping after one.

use std::time::Duration;

use super::{Command, Coordinator, Stage};
use crate::control::{Action, Due, Order};
use crate::durable::{Manifest, RankFile};
use crate::event::{Event, Level};
use crate::ids::{Rank, Round, StepId};

use crate::Status;

/// A write may take this many times the patience.
const WRITE_LIMIT: u32 = 360;
/// Stands in for a write's cost, in seconds, until one has been measured.
const FIRST_GUESS: f64 = 1.0;

#[derive(Default)]
pub(super) struct Archive {
    /// The checkpoints on disk that are not known to be damaged, oldest first.
    kept: Vec<Manifest>,
    next: u64,
    cost: Option<f64>,
    pub due_at: Option<Duration>,
    /// The next coordinated checkpoint goes to disk.
    wanted: bool,
    /// The present one does, as soon as the write in progress is over.
    waiting: bool,
    writing: Option<Writing>,
    /// Why the job is to stop, and the round at which its ranks have.
    stopping: Option<String>,
    pub halted: Option<Round>,
    /// Whether the write that a stop waits for has failed once already.
    has_retried: bool,
    /// What is wrong with the checkpoint being loaded.
    damage: Option<String>,
}

struct Writing {
    round: Round,
    manifest: Manifest,
    files_left: usize,
    began: Duration,
    error: Option<String>,
}

impl Archive {
    pub fn has_checkpoint(&self) -> bool {
        !self.kept.is_empty()
    }

    /// The job's ranks change, so its checkpoints on disk no longer fit, and one that
    /// does is wanted at once. Returns the newest.
    pub fn disown(&mut self) -> Option<Manifest> {
        self.wanted |= self.has_checkpoint();
        std::mem::take(&mut self.kept).pop()
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// What rank 0 is yet to be asked for.
    pub fn due(&self) -> Due {
        let halt = self.stopping.is_some();
        Due { all: self.wanted || halt, own: false, halt }
    }
}

impl Coordinator {
    /// Gives the job a checkpoint directory, with these checkpoints to resume from.
    pub fn use_disk(&mut self, mut kept: Vec<Manifest>, next: u64) {
        // The program itself shares out a checkpoint of other ranks.
        if let Some(old) = kept.pop_if(|_| self.plan.heritage.is_some()) {
            self.results.resumed_from = Some(old.step);
            self.results.start_from(old.findings);
            self.announce(Event::Resumed { step: old.step });
            kept.clear();
        }
        self.archive =
            Archive { kept, next, wanted: self.plan.heritage.is_some(), ..Archive::default() };
    }

    /// How long the last checkpoint on disk took, with its round in memory.
    pub fn write_time(&self) -> Option<Duration> {
        let in_memory = self.ledger.cost.map_or(0.0, |cost| cost.complete_seconds);
        self.archive.cost.map(|cost| Duration::from_secs_f64(cost + in_memory))
    }

    /// Ends the job after a checkpoint on disk, or at once if it keeps none.
    pub fn stop(&mut self, why: String) {
        if self.stage == Stage::Ending {
            return;
        } else if self.plan.options.checkpoint_dir.is_none() {
            return self
                .end(Status::Lost, format!("{why}, with no --checkpoint-dir to resume from"));
        }
        if self.archive.stopping.replace(why).is_some() {
            return;
        }
        if self.stage == Stage::Running {
            self.send(self.seating.roster.root(), Order::CheckpointDue(self.archive.due()));
        }
        self.announce(Event::Stopping);
    }

    /// Starts the disk's interval.
    pub(super) fn schedule_disk(&mut self) {
        let (cost, mtbf) = (self.archive.cost.unwrap_or(FIRST_GUESS), self.plan.options.mtbf);
        let period = self.plan.disk_interval().and_then(|interval| interval.period(cost, mtbf));
        self.archive.due_at = period.map(|period| self.now + period);
    }

    pub(super) fn advance_disk(&mut self) {
        let now = self.now;
        if self.archive.due_at.take_if(|at| *at <= now).is_some() {
            self.archive.wanted = true;
            self.send(self.seating.roster.root(), Order::CheckpointDue(self.archive.due()));
        }
        let limit = self.plan.options.patience.saturating_mul(WRITE_LIMIT);
        if self
            .archive
            .writing
            .as_ref()
            .is_some_and(|writing| now.saturating_sub(writing.began) > limit)
        {
            self.published(Err("it took too long".into()));
        }
    }

    /// A coordinated checkpoint has been committed in memory.
    pub(super) fn consider_archiving(&mut self, round: Round) {
        let on_schedule =
            self.plan.disk_interval().is_some_and(|interval| interval.falls_on(round.boundary));
        let archive = &mut self.archive;
        archive.waiting |=
            std::mem::take(&mut archive.wanted) || on_schedule || archive.halted == Some(round);
        self.start_writing();
    }

    /// A slow disk so gets the newest checkpoint each time, and misses some between.
    fn start_writing(&mut self) {
        let is_ready =
            self.archive.waiting && self.archive.writing.is_none() && self.exposed.is_empty();
        let Some(round) = self.ledger.round.filter(|_| is_ready && self.stage == Stage::Running)
        else {
            return;
        };
        let manifest = Manifest {
            number: self.archive.next,
            problem: self.plan.options.problem.clone(),
            ranks: self.plan.options.ranks,
            step: self.index_of(round.boundary),
            at_finish: round.boundary == StepId::FINISH,
            steps: self.results.steps,
            inputs: Some(self.plan.inputs.clone()),
            time: self.now.as_secs(),
            findings: self.results.findings_before(round.boundary),
            files: vec![RankFile::default(); self.plan.steppers()],
        };
        self.commands.push(Command::PrepareWrite(manifest.number));
        (self.archive.next, self.archive.waiting) = (manifest.number + 1, false);
        let files_left = self.plan.steppers();
        self.archive.writing =
            Some(Writing { round, manifest, files_left, began: self.now, error: None });
    }

    /// The ranks can write their files, unless the directory has failed.
    pub fn prepared(&mut self, outcome: Result<(), String>) {
        let Some(number) = self.archive.writing.as_ref().map(|w| w.manifest.number) else { return };
        if outcome.is_err() {
            return self.published(outcome);
        }
        for rank in self.steppers() {
            let base = self.archive.kept.last();
            let base = base.map(|base| (base.number, base.files[rank.index()].clone()));
            self.send(rank, Order::Archive { number, base });
        }
    }

    /// A rank has written its file, or failed to.
    pub(super) fn archived(&mut self, rank: Rank, number: u64, file: Result<RankFile, String>) {
        let Some(writing) = self.archive.writing.as_mut().filter(|w| w.manifest.number == number)
        else {
            return;
        };
        writing.files_left -= 1;
        match file {
            Ok(file) => writing.manifest.files[rank.index()] = file,
            Err(why) => writing.error = Some(why),
        }
        match (writing.files_left, writing.error.clone()) {
            (0, Some(why)) => self.published(Err(why)),
            (0, None) => {
                let old = &self.archive.kept;
                let old = &old[old.len().saturating_sub(self.plan.options.keep - 1)..];
                self.commands.push(Command::Publish(
                    [old, std::slice::from_ref(&writing.manifest)].concat(),
                ));
            }
            _ => {}
        }
    }

    /// A writer has died, so the checkpoint that ends the recovery goes to disk instead.
    pub(super) fn abandon_write(&mut self) {
        let was_writing = self.archive.writing.take_if(|writing| writing.files_left > 0).is_some();
        self.archive.wanted |= std::mem::take(&mut self.archive.waiting) || was_writing;
    }

    /// The write in progress is over.
    pub fn published(&mut self, outcome: Result<(), String>) {
        let Some(Writing { round, manifest, began, .. }) = self.archive.writing.take() else {
            return;
        };
        let (step, has_failed) = (manifest.step, outcome.is_err());
        match outcome {
            Ok(()) => {
                let archive = &mut self.archive;
                archive.kept.push(manifest);
                archive.kept.drain(..archive.kept.len().saturating_sub(self.plan.options.keep));
                archive.cost = Some(self.now.saturating_sub(began).as_secs_f64().max(1e-3));
                self.ledger.counts.disk += 1;
                self.announce(Event::Checkpoint { step, level: Level::Disk, ranks: None });
            }
            Err(why) => {
                self.commands.push(Command::DiscardPartial);
                self.warn(format!("a checkpoint could not be written to disk: {why}"));
            }
        }
        if self.archive.stopping.is_some() && self.archive.halted == Some(round) {
            // The directory may have been deleted during the write.
            if has_failed && !std::mem::replace(&mut self.archive.has_retried, true) {
                self.archive.waiting = true;
                return self.start_writing();
            }
            return self.confirm_newest();
        }
        self.schedule_disk();
        self.start_writing();
        self.try_finish();
    }

    /// A job that stops promises a resume only from a checkpoint that is really there.
    fn confirm_newest(&mut self) {
        match self.archive.kept.last() {
            Some(newest) => self.commands.push(Command::Confirm(Box::new(newest.clone()))),
            None => {
                let why = self.archive.stopping.clone().unwrap_or_default();
                self.end(Status::Lost, format!("{why}, and no checkpoint could be written"));
            }
        }
    }

    pub fn confirmed(&mut self, is_there: bool) {
        let why = self.archive.stopping.clone().unwrap_or_default();
        match self.archive.kept.pop().filter(|_| is_there) {
            Some(Manifest { step, .. }) => self.end(
                Status::Stopped,
                format!("{why}; run again with --resume to go on from step {step}"),
            ),
            None => self.confirm_newest(),
        }
    }

    /// Has the ranks read the newest checkpoint on disk, in place of what their stores have.
    pub(super) fn load(&mut self) {
        let Some(manifest) = self.archive.kept.last().cloned() else { return };
        self.stage = Stage::Loading;
        self.answered.clear();
        self.exposed.clear();
        self.decree(Action::Wait, &[]);
        for (rank, file) in self.steppers().zip(manifest.files) {
            self.send(rank, Order::Load { number: manifest.number, file });
        }
    }

    pub(super) fn loaded(&mut self, rank: Rank, damage: Option<String>) {
        self.answered.insert(rank);
        self.archive.damage = self.archive.damage.take().or(damage);
        self.try_resume_from_disk();
    }

    /// Goes on once every rank has read its file, and the length of the loop is known.
    pub(super) fn try_resume_from_disk(&mut self) {
        let is_read = self.stage == Stage::Loading && self.answered.len() == self.plan.steppers();
        let newest = self.archive.kept.last().filter(|_| is_read);
        let Some((manifest, steps)) = newest.cloned().zip(self.results.steps) else { return };
        let boundary = self.archive.damage.take().map_or_else(|| manifest.boundary_in(steps), Err);
        let boundary = match boundary {
            Ok(boundary) => boundary,
            Err(why) => {
                self.archive.kept.pop();
                let damaged =
                    format!("the checkpoint of step {} on disk is damaged ({why})", manifest.step);
                if !self.archive.has_checkpoint() {
                    return self.end(Status::Lost, format!("{damaged}, and no older one is left"));
                }
                self.warn(format!("{damaged}, so the job falls back to an older one"));
                return self.load();
            }
        };
        if self.results.running_since.is_none() {
            self.results.resumed_from = Some(manifest.step);
            self.announce(Event::Resumed { step: manifest.step });
        }
        let round = Round { generation: self.generation, boundary };
        self.results.start_from(manifest.findings);
        if boundary == StepId::FINISH {
            self.results.last_step = manifest.step.checked_sub(1).map(StepId::numbered);
        }
        self.ledger.start_from(round, manifest.files.into_iter().map(|file| file.label));
        self.answered.clear();
        self.roll_back();
    }
}
