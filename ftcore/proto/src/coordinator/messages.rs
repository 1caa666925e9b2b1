//! Routes what the processes say.

use super::command::Command;
use super::recovery::ActiveRecovery;
use super::{Coordinator, Stage};
use crate::control::{StepOutput, ToRank, ToSupervisor};
use crate::error::Status;
use crate::event::Event;
use crate::ids::{Generation, ProcessId, Rank, StepId};
use crate::plan::Joining;
use crate::settings::{Kill, Moment, Victims};

impl Coordinator {
    /// A process says something, in the generation that it has last heard of.
    pub fn handle_message(
        &mut self,
        process: ProcessId,
        generation: Generation,
        message: ToSupervisor,
    ) {
        if self.stage == Stage::Over || !self.rank_map.is_alive(process) {
            return;
        }
        match (message, self.rank_map.rank_of(process)) {
            (ToSupervisor::Up, _) => {
                if self.rank_map.mark_up(process) && self.stage == Stage::Launching {
                    self.handle_launched();
                }
            }
            // What a victim says while its store is being destroyed is no news.
            (ToSupervisor::Failed { .. } | ToSupervisor::StoreDeleted, _)
                if self.is_dying(process) => {}
            (ToSupervisor::Failed { status, message }, _) => {
                self.results.blame(process);
                self.end(status, message);
            }
            (ToSupervisor::ProcessorTime(cpu), _) => {
                self.results.note_cpu(self.rank_map.launch(), process, cpu)
            }
            (ToSupervisor::Leaving { peak_memory }, _) => self.results.note_exit(peak_memory),
            (message, Some(rank)) => self.handle_of_any_generation(rank, generation, message),
            (_, None) => {}
        }
    }

    fn handle_of_any_generation(
        &mut self,
        rank: Rank,
        generation: Generation,
        message: ToSupervisor,
    ) {
        match message {
            ToSupervisor::Ready { steps, scan } => {
                self.results.note_steps(steps);
                self.catalog.note_scan(&self.plan, scan);
                self.try_resume_from_disk();
            }
            ToSupervisor::StoreDeleted => {
                let text = "stores were deleted, and are written again by their processes";
                self.commands.warn(text.into());
                self.send(rank, ToRank::RecreateStore);
            }
            ToSupervisor::Unrestorable(why) if self.stage == Stage::Running => self.start_over(why),
            ToSupervisor::FreeLoop => {
                self.gathering.enable(self.plan.settings.patience.saturating_mul(3))
            }
            ToSupervisor::Printed(printed) => {
                self.results.handle_printed(rank, &printed, &mut self.commands)
            }
            ToSupervisor::Unreplayable(why) => self.forbid_replays(why),
            ToSupervisor::SharesMemory(other) => self.check_neighbors([rank, other]),
            ToSupervisor::StopAcknowledged => self.announce_stop(),
            ToSupervisor::Busy(true) => drop(self.program.busy.insert(rank)),
            ToSupervisor::Busy(false) => drop(self.program.busy.remove(&rank)),
            ToSupervisor::NoCheckpoints => self.program.takes_no_checkpoints = true,
            ToSupervisor::Replan(replan) if self.stage == Stage::Running => {
                self.handle_replan(replan)
            }
            ToSupervisor::Determinants(records)
                if generation >= self.rank_map.membership().restart_of(rank) =>
            {
                self.determinants.entry(rank).or_default().extend(records)
            }
            ToSupervisor::Explicit => self.program.is_explicit = true,
            ToSupervisor::Nondeterministic => drop(self.program.nondeterministic.insert(rank)),
            ToSupervisor::LoggingTooCostly(step) => self.stop_logging(step, None),
            ToSupervisor::LogDropped(step, limit) => self.stop_logging(step, Some(limit)),
            ToSupervisor::Restored(round)
                if self.stage == Stage::Running && self.catalog.round() == Some(round) =>
            {
                self.handle_restored(rank, generation)
            }
            ToSupervisor::Wasted(recovery, cpu) => {
                self.recovery_log.note_waste(recovery, cpu);
                if generation == self.generation {
                    self.recovery_log.note_caught_up(rank, recovery, self.now, &mut self.commands);
                }
            }
            ToSupervisor::Progress(step) => self.handle_progress(step),
            ToSupervisor::LastStep(step) => self.results.note_last_step(step),
            ToSupervisor::Corrupted(flip) => self.injector.note_corrupted(flip),
            ToSupervisor::Output { step, mut outputs } => {
                // The old ranks' digest already has that of their set-up.
                if step == StepId::SETUP && self.plan.restart_source.is_some() {
                    outputs.retain(|output| !matches!(output, StepOutput::Digest(_)));
                }
                self.results.handle_output(rank, step, outputs, &mut self.commands);
            }
            ToSupervisor::Warning(text) => self.commands.warn(text),
            ToSupervisor::Written { number, file } => self.handle_file(rank, number, file),
            ToSupervisor::Done(usage)
                if generation >= self.rank_map.membership().restart_of(rank) =>
            {
                self.results.note_usage(usage);
                self.answered.insert(rank);
                self.try_finish();
            }
            message if generation == self.generation => {
                self.handle_of_this_generation(rank, message)
            }
            _ => {}
        }
    }

    fn handle_of_this_generation(&mut self, rank: Rank, message: ToSupervisor) {
        match (self.stage, message) {
            (Stage::Adopting, ToSupervisor::Adopted { whole }) => self.handle_adopted(rank, whole),
            (Stage::Loading, ToSupervisor::Loaded { damage }) => {
                self.answered.insert(rank);
                self.disk.note_damage(damage);
                self.try_resume_from_disk();
            }
            (Stage::Running, ToSupervisor::ViewAcknowledged { step, holds_logs_for, gap }) => {
                step.into_iter().for_each(|step| self.note_position(rank, step));
                self.handle_acknowledgement(rank, holds_logs_for, gap);
            }
            (Stage::Running, ToSupervisor::Began { round, ranks, demanded, halt }) => {
                self.disk.handle_began(round, halt);
                self.catalog.handle_began(round, ranks, demanded);
                self.try_commit(round);
            }
            (Stage::Running, ToSupervisor::Stored { round, descriptor, stop, written }) => {
                self.catalog.handle_stored(round, (rank, descriptor), (stop, written), self.now);
                self.try_commit(round);
            }
            (Stage::Running, ToSupervisor::Passed(round)) => {
                self.catalog.handle_passed(round);
                self.try_commit(round);
            }
            (Stage::Running, ToSupervisor::ParityHeld(round)) => {
                self.catalog.handle_held(round, rank);
                self.try_commit(round);
            }
            (Stage::Running, ToSupervisor::Boundary(attempt, report)) => {
                self.gathering.handle_report(rank, attempt, report);
                self.gather();
            }
            (Stage::Running, ToSupervisor::NoImage(why)) => self.handle_no_image(rank, &why),
            (Stage::Loading | Stage::Running, ToSupervisor::ImageRefused(why)) => {
                self.refuse_image(rank, &why)
            }
            (Stage::Running, ToSupervisor::CaughtUp(packets)) => {
                self.handle_caught_up(rank, packets);
                self.gather();
            }
            (Stage::Running, ToSupervisor::RungFailed(why)) => self.abandon_rung(why),
            (Stage::Running, ToSupervisor::Damaged) => {
                self.catalog.note_damage();
                self.handle_broken_launch(&format!("rank {rank}'s checkpoint is damaged"))
            }
            (Stage::Running, ToSupervisor::Resumed(step)) => {
                self.handle_resumed(rank, self.plan.resumes_at(step))
            }
            (Stage::Running, ToSupervisor::Parked(kill)) => self.handle_parked(rank, &kill),
            _ => {}
        }
    }

    /// Rank 0 has begun this step.
    fn handle_progress(&mut self, step: StepId) {
        self.note_progress(step);
        if step <= StepId::SETUP {
            return;
        }
        if self.results.note_running(step, self.now) {
            self.catalog.schedule(&self.plan, self.now);
            self.disk.schedule(&self.plan, self.now);
            self.commands.announce(Event::Running);
        }
        let (step, steps) = (self.results.index_of(step), self.results.steps().unwrap_or_default());
        self.commands.announce(Event::Progress { step, steps });
    }

    /// The job has got this far.
    pub(super) fn note_progress(&mut self, step: StepId) {
        // Its steps count its stops, of which each rollback makes one.
        if !self.plan.stops_anywhere() {
            self.count_progress(step);
        }
    }

    pub(super) fn count_progress(&mut self, step: StepId) {
        if self.recovery.as_ref().is_some_and(ActiveRecovery::is_restarting) {
            self.retry_limit.locate_failure(step);
        }
        self.retry_limit.note_progress(step, self.recovery.is_some());
    }

    fn note_position(&mut self, rank: Rank, step: StepId) {
        self.results.note_position(rank, step);
        self.note_progress(step);
    }

    /// A rank waits at the moment of a `--kill`, which fires once all its victims do.
    fn handle_parked(&mut self, rank: Rank, kill: &Kill) {
        if !self.injector.kills().contains(kill) {
            return;
        }
        if let Moment::Step(step) | Moment::Replay(step) = kill.moment {
            self.note_position(rank, StepId::numbered(step));
        }
        if !self.injector.park(&self.plan, rank, kill) || self.is_deciding() {
            return;
        }
        self.fire(kill);
    }

    pub(super) fn fire_due_kill(&mut self) {
        let next = self.injector.next_timed(self.results.running_since());
        let due = next.filter(|&(time, _)| time <= self.now && !self.is_deciding());
        if let Some(kill) = due.map(|(_, kill)| kill.clone()) {
            self.fire(&kill);
        }
    }

    fn fire(&mut self, kill: &Kill) {
        let victims = match &kill.victims {
            Victims::Ranks(ranks) => ranks.iter().map(|&r| self.rank_map.process_of(r)).collect(),
            Victims::Host(host) => self.host_map.condemn(host, &self.rank_map),
        };
        if victims.iter().all(|&process| self.rank_map.rank_of(process).is_none()) {
            return self.end(Status::BadInput, format!("--kill {kill}: no rank runs on that host"));
        }
        self.injector.note_fired(kill);
        victims.into_iter().for_each(|process| self.inject_death(process));
    }

    /// Declares the end once every rank has finished. Whoever has died since no longer matters.
    pub(super) fn try_finish(&mut self) {
        // `MPI_Finalize` would wait for the dead.
        if self.stage != Stage::Running
            || self.plan.must_finalize() && self.is_deciding()
            || !self.all_have_answered(self.plan.app_ranks())
        {
            return;
        }
        self.results.note_finish(Some(self.now));
        if self.disk.writing().is_some() {
            return;
        }
        self.recovery.take_if(|recovery| !recovery.is_under_way());
        self.finish_recovery();
        self.recovery_log.close(self.now, &mut self.commands);
        self.results.warn_of_undone_lines(StepId::NEVER, &mut self.commands);
        self.stage = Stage::Ending;
        for process in Vec::from_iter(self.rank_map.living()) {
            match self.plan.joining {
                Joining::ByAgents if !self.has_rank(process) => self.dismiss(process),
                _ => self.commands.push(Command::Send(process, ToRank::End)),
            }
        }
    }
}
