//! Sorts what the processes say.

use super::{Command, Coordinator, Stage};
use crate::Status;
use crate::control::{Fact, Notice, Order};
use crate::event::Event;
use crate::ids::{Generation, Process, Rank, StepId};

impl Coordinator {
    /// A process says something, in the generation that it has last heard of.
    pub fn notice(&mut self, process: Process, generation: Generation, notice: Notice) {
        if self.stage == Stage::Over || !self.seating.is_alive(process) {
            return;
        }
        match (notice, self.seating.rank_of(process)) {
            (Notice::Up, _) => {
                if self.seating.mark_up(process) && self.stage == Stage::Launching {
                    self.launched();
                }
            }
            // What a victim says while its store is being destroyed is no news.
            (Notice::Failed { .. }, _) if self.injector.dying.contains(&process) => {}
            (Notice::Failed { status, message }, _) => {
                self.culprit = Some(process);
                self.end(status, message);
            }
            (Notice::StoreDeleted, _) if self.injector.dying.contains(&process) => {}
            (Notice::Leaving { cpu, peak_memory }, _) => self.results.note_exit(cpu, peak_memory),
            (notice, Some(rank)) => self.notice_of_any_generation(rank, generation, notice),
            (_, None) => {}
        }
    }

    fn notice_of_any_generation(&mut self, rank: Rank, generation: Generation, notice: Notice) {
        match notice {
            Notice::Ready { steps, scan } => {
                self.results.steps = Some(steps);
                self.ledger.note_scan(&self.plan, scan);
                self.try_resume_from_disk();
            }
            Notice::StoreDeleted => {
                self.warn("stores were deleted, and are written again by their processes".into());
                self.send(rank, Order::RecreateStore);
            }
            Notice::Unrestorable(why) if self.stage == Stage::Running => self.start_over(why),
            Notice::Explicit => self.is_explicit = true,
            Notice::Progress(step) => self.progress(step),
            Notice::LastStep(step) => self.results.last_step = Some(step),
            Notice::Racy => drop(self.racy.insert(rank)),
            Notice::Corrupted(flip) => self.injector.corruptions.retain(|other| *other != flip),
            Notice::Output { step, mut facts } => {
                // The old ranks' findings already have those of their set-up.
                if step == StepId::SETUP && self.plan.heritage.is_some() {
                    facts.retain(|fact| !matches!(fact, Fact::Digest(_)));
                }
                let events = self.results.take_output(rank, step, facts);
                self.commands.extend(events.into_iter().map(Command::Announce));
            }
            Notice::Warning(text) => self.warn(text),
            Notice::Archived { number, file } => self.archived(rank, number, file),
            Notice::Done(usage) if generation >= self.seating.roster.birth_of(rank) => {
                self.results.note_usage(usage);
                self.answered.insert(rank);
                self.try_finish();
            }
            notice if generation == self.generation => self.notice_of_this_generation(rank, notice),
            _ => {}
        }
    }

    fn notice_of_this_generation(&mut self, rank: Rank, notice: Notice) {
        match (self.stage, notice) {
            (Stage::Adopting, Notice::Adopted { whole }) => self.adopted(rank, whole),
            (Stage::Loading, Notice::Loaded { damage }) => self.loaded(rank, damage),
            (Stage::Running, Notice::Heard { step, witness_for, gap }) => {
                if let Some(step) = step {
                    self.results.note_position(rank, step);
                    self.reached(step);
                }
                self.heard(rank, witness_for, gap);
            }
            (Stage::Running, Notice::Began { round, ranks, demanded, halt }) => {
                self.archive.halted = halt.then_some(round);
                self.began(round, ranks, demanded);
            }
            (Stage::Running, Notice::Stored { round, label, stop, written }) => {
                self.stored(rank, round, label, stop, written);
            }
            (Stage::Running, Notice::Passed(round)) => self.passed(round),
            (Stage::Running, Notice::Held(round)) => self.held(rank, round),
            (Stage::Running, Notice::Cannot(why)) => self.cannot(why),
            (Stage::Running, Notice::Damaged) => {
                self.broken(&format!("rank {rank}'s checkpoint is damaged"))
            }
            (Stage::Running, Notice::Resumed(step)) => {
                self.resumed(rank, self.plan.resumes_at(step))
            }
            (Stage::Running, Notice::Parked(kill)) => self.parked(rank, kill),
            _ => {}
        }
    }

    /// Rank 0 has begun this step.
    fn progress(&mut self, step: StepId) {
        self.reached(step);
        if step <= StepId::SETUP {
            return;
        }
        self.results.note_progress(step);
        if self.results.running_since.is_none() {
            self.results.running_since = Some(self.now);
            self.ledger.schedule(&self.plan, self.now);
            self.schedule_disk();
            self.announce(Event::Running);
        }
        let steps = self.results.steps.unwrap_or_default();
        self.announce(Event::Progress { step: self.index_of(step), steps });
    }

    fn adopted(&mut self, rank: Rank, whole: bool) {
        self.answered.insert(rank);
        self.exposed.extend((!whole).then_some(rank));
        let gone: Vec<Rank> = self.exposed.iter().copied().collect();
        if !self.is_everyone(self.answered.len(), self.plan.seats()) || self.is_lost_without(&gone)
        {
            return;
        }
        self.answered.clear();
        if self.ledger.bare { self.load() } else { self.roll_back() }
    }

    /// Declares the end once every rank has finished. Whoever has died since no longer matters.
    pub(super) fn try_finish(&mut self) {
        // `MPI_Finalize` would wait for the dead.
        if self.stage != Stage::Running
            || self.plan.must_finalize && self.is_deciding()
            || !self.is_everyone(self.answered.len(), self.plan.steppers())
        {
            return;
        }
        self.results.finished_at = Some(self.now);
        if self.archive.is_writing() {
            return;
        }
        self.episode.take_if(|episode| !episode.is_under_way);
        self.conclude();
        self.warn_of_undone_lines(StepId::NEVER);
        self.stage = Stage::Ending;
        if let Some(fault) = self.injector.unfired() {
            self.results
                .fail(Status::BadInput, format!("{fault} never fired: the job did not get there"));
        }
        self.commands
            .extend(self.seating.living().map(|process| Command::Send(process, Order::End)));
    }
}
