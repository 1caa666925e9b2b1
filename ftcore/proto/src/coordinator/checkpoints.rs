//! Takes a checkpoint from its request to its commit and on to the disk, and reads one back.

use std::time::Duration;

use super::command::{Command, DiskCommand};
use super::disk_schedule::{DiskSchedule, FinishedWrite};
use super::{Coordinator, Stage};
use crate::control::{CheckpointRequest, Restart, ToRank};
use crate::error::Status;
use crate::event::{Event, Level};
use crate::format::{Manifest, RankFile};
use crate::ids::{Rank, Round, StepId};
use crate::plan::Joining;
use crate::report::Rung;

/// A stop waits this many times the patience for a program to come to a mark, or to its end.
const STOP_LIMIT: u32 = 30;

impl Coordinator {
    /// Gives the job a checkpoint directory, with these checkpoints to resume from. `next` is above
    /// the number of every checkpoint that it has had.
    pub fn use_disk(&mut self, kept: Vec<Manifest>, next: u64) {
        self.disk = DiskSchedule::new(kept, next);
        // The program itself shares out a checkpoint of other ranks.
        if let Some(old) = self.plan.restart_source.as_ref().and_then(|_| self.disk.disown()) {
            self.results.note_resume(old.step);
            self.results.start_from(old.summary);
            self.commands.announce(Event::Resumed { step: old.step });
        }
    }

    /// How long the last checkpoint on disk took, with its round in memory.
    pub fn write_time(&self) -> Option<Duration> {
        let in_memory = self.catalog.cost().map_or(0.0, |cost| cost.complete_seconds);
        self.disk.cost().map(|cost| Duration::from_secs_f64(cost + in_memory))
    }

    /// Ends the job after a checkpoint on disk, or at once if it keeps none.
    pub fn handle_stop(&mut self, why: String) {
        if self.stage == Stage::Ending {
            // A program may do any amount of work after `MPI_Finalize`.
            if self.plan.program.is_carried() {
                self.disk.begin_stop(why, self.now);
            }
            return;
        } else if !self.plan.has_checkpoints() {
            return self.end(Status::Lost, format!("{why}, with no ftcore_mark to resume from"));
        } else if self.plan.settings.checkpoint_dir.is_none() {
            let why = format!("{why}, with no --checkpoint-dir to resume from");
            return self.end(Status::Lost, why);
        }
        if !self.disk.begin_stop(why, self.now) {
            return;
        }
        if self.stage != Stage::Running {
            return self.announce_stop();
        }
        self.request_checkpoint(self.disk.request());
        self.gathering.hurry();
        self.gather();
        self.send(self.rank_map.membership().root(), ToRank::AcknowledgeStop);
    }

    /// Says once that the job is stopping, when no boundary can be passed without it.
    pub(super) fn announce_stop(&mut self) {
        if self.disk.poll_stop_notice() {
            self.commands.announce(Event::Stopping);
        }
    }

    /// Stops a program on a layer without the checkpoint, if that is not going to come.
    pub(super) fn limit_stop(&mut self) {
        let may_never_come = self.plan.program.is_carried() || self.plan.joining != Joining::Direct;
        let applies = may_never_come && self.stage != Stage::Over;
        let Some(waited) = self.disk.stop_wait(self.now).filter(|_| applies) else { return };
        let (patience, is_ending) = (self.plan.settings.patience, self.stage == Stage::Ending);
        let why = if waited > patience.saturating_mul(STOP_LIMIT) {
            match is_ending {
                true => "the program has not ended in time",
                false if self.plan.stops_anywhere() => "the ranks have not all made a call in time",
                false => "the ranks have not all come to an ftcore_mark in time",
            }
        } else if is_ending {
            return;
        } else if !self.plan.has_checkpoints()
            || self.program.takes_no_checkpoints
            || self.plan.joining == Joining::Unseen
        {
            "the program takes no checkpoints"
        } else if waited > patience && self.program.has_obstacle {
            "no image can be taken"
        } else if waited > patience && !self.program.busy.is_empty() {
            "the program has something under way at every ftcore_mark"
        } else {
            return;
        };
        self.commands.warn(format!("{why}, so the job stops without a new checkpoint"));
        self.confirm_newest();
    }

    fn request_checkpoint(&mut self, request: CheckpointRequest) {
        self.send(self.rank_map.membership().root(), ToRank::CheckpointDue(request));
        self.gathering.want();
    }

    pub(super) fn request_due_checkpoints(&mut self) {
        let due = [self.catalog.poll_due(&self.plan, self.now), self.disk.poll_due(self.now)];
        due.into_iter().flatten().for_each(|request| self.request_checkpoint(request));
        if self.disk.is_overdue(&self.plan, self.now) {
            self.handle_published(Err("it took too long".into()));
        }
    }

    pub(super) fn try_commit(&mut self, round: Round) {
        assert_eq!(round.generation, self.generation, "a round counts only in its generation");
        // With a loss waiting for its decision, a commit would count on parity that is gone. And
        // it would free the blocks from which a rank is being restored.
        if self.is_deciding() || self.losses.is_restoring() {
            return;
        }
        let is_first = self.catalog.round().is_none();
        let voters = (self.plan.app_ranks() - self.rank_map.holes(), self.rank_map.stores());
        let Some(commit) = self.catalog.poll_commit(round, voters, self.now) else { return };
        for rank in self.all_ranks() {
            self.send(rank, ToRank::Commit { round, ranks: commit.ranks.clone() });
        }
        self.settle_pasts(round.boundary, commit.ranks.as_deref());
        let (step, is_coordinated) =
            (self.results.index_of(round.boundary), commit.ranks.is_none());
        self.commands.announce(Event::Checkpoint {
            step,
            level: Level::Memory,
            ranks: commit.ranks,
        });
        if !is_coordinated {
            return;
        }
        // Once the job has a checkpoint of its own, the old ranks' are of no use.
        let inherited = self.plan.restart_source.iter().filter(|_| is_first);
        self.commands.remove(inherited.flat_map(|source| source.stores()));
        self.commands.remove(commit.obsolete);
        self.catalog.schedule(&self.plan, self.now);
        // The image that ends a rollback is no progress. One that falls due in a replay is.
        if !self.plan.stops_anywhere()
            || self.recovery.as_ref().is_none_or(|it| it.rung() == Rung::Local)
        {
            self.count_progress(round.boundary);
        }
        (self.program.has_obstacle, self.program.refuses_images) = (false, false);
        self.recovery_log.note_commit(step, self.now);
        self.results.settle(round.boundary, &mut self.commands);
        self.losses.take();
        self.finish_recovery();
        // Without images no rank is replayed from a checkpoint.
        if self.plan.program.is_carried() && !self.plan.has_images() && self.plan.protocol().logs()
        {
            self.end_logging(round.boundary);
        }
        self.disk.handle_commit(&self.plan, round, self.catalog.earliest_next(self.now));
        self.start_writing();
    }

    fn start_writing(&mut self) {
        let is_whole = self.losses.is_empty() && self.stage == Stage::Running;
        let due = self.catalog.round().zip(self.disk.poll_write()).filter(|_| is_whole);
        let Some((round, number)) = due else { return };
        let manifest = Manifest {
            number,
            problem: self.plan.settings.problem.clone(),
            ranks: self.plan.settings.ranks,
            step: self.results.index_of(round.boundary),
            at_finish: round.boundary == StepId::FINISH,
            steps: self.results.steps(),
            inputs: Some(self.plan.inputs.clone()),
            journal: None,
            time: self.now.as_secs(),
            summary: self.results.summary_before(round.boundary),
            files: vec![RankFile::default(); self.plan.app_ranks()],
        };
        self.disk.begin_write(round, manifest, self.now);
        self.commands.push(Command::Disk(DiskCommand::PrepareWrite(number)));
    }

    /// The answer to [`DiskCommand::PrepareWrite`].
    pub fn handle_write_prepared(&mut self, outcome: Result<(), String>) {
        let Some(number) = self.disk.writing() else { return };
        if outcome.is_err() {
            return self.handle_published(outcome);
        }
        for rank in self.app_ranks() {
            let base =
                self.disk.newest().map(|base| (base.number, base.files[rank.index()].clone()));
            self.send(rank, ToRank::WriteToDisk { number, base });
        }
    }

    pub(super) fn handle_file(&mut self, rank: Rank, number: u64, file: Result<RankFile, String>) {
        match self.disk.handle_file((rank, number), file, self.plan.settings.keep) {
            Some(Ok(kept)) => self.commands.push(Command::Disk(DiskCommand::Publish(kept))),
            Some(Err(why)) => self.handle_published(Err(why)),
            None => {}
        }
    }

    /// The answer to [`DiskCommand::Publish`].
    pub fn handle_published(&mut self, outcome: Result<(), String>) {
        let finished = self.disk.finish_write(&self.plan, outcome.is_ok(), self.now);
        let Some(FinishedWrite { step, is_last }) = finished else { return };
        match outcome {
            Ok(()) => {
                self.catalog.count_disk_write();
                self.commands.announce(Event::Checkpoint { step, level: Level::Disk, ranks: None });
            }
            Err(why) => {
                self.commands.push(Command::Disk(DiskCommand::DiscardPartial));
                self.commands.warn(format!("a checkpoint could not be written to disk: {why}"));
            }
        }
        if is_last {
            return self.confirm_newest();
        }
        self.start_writing();
        self.try_finish();
    }

    /// A job that stops promises a resume only from a checkpoint that is really there.
    fn confirm_newest(&mut self) {
        match self.disk.newest() {
            Some(newest) => {
                self.commands.push(Command::Disk(DiskCommand::Confirm(Box::new(newest.clone()))))
            }
            None => {
                let why = self.disk.stop_reason().unwrap_or_default();
                self.end(Status::Lost, format!("{why}, and no checkpoint could be written"));
            }
        }
    }

    /// The answer to [`DiskCommand::Confirm`].
    pub fn handle_confirmed(&mut self, is_there: bool) {
        let Some(Manifest { step, .. }) = self.disk.drop_newest().filter(|_| is_there) else {
            return self.confirm_newest();
        };
        let why = self.disk.stop_reason().unwrap_or_default();
        let why = format!("{why}; run again with --resume to go on from step {step}");
        self.end(Status::Stopped, why);
    }

    /// Has the ranks read the newest checkpoint on disk, in place of what their stores have.
    pub(super) fn load(&mut self) {
        let Some(manifest) = self.disk.newest().cloned() else { return };
        self.stage = Stage::Loading;
        self.answered.clear();
        self.losses.take();
        self.change_view(Restart::Wait, Vec::new());
        for (rank, file) in self.app_ranks().zip(manifest.files) {
            self.send(rank, ToRank::Load { number: manifest.number, file });
        }
    }

    /// Goes on once every rank has read its file, and the length of the loop is known.
    pub(super) fn try_resume_from_disk(&mut self) {
        let is_read = self.stage == Stage::Loading && self.all_have_answered(self.plan.app_ranks());
        let newest = self.disk.newest().filter(|_| is_read).cloned();
        let Some((manifest, steps)) = newest.zip(self.results.steps()) else { return };
        let boundary = match self.disk.take_damage().map_or(manifest.boundary_in(steps), Err) {
            Ok(boundary) => boundary,
            Err(why) => return self.fall_back_on_older(manifest.step, &why),
        };
        if !self.results.has_run() {
            self.results.note_resume(manifest.step);
            self.commands.announce(Event::Resumed { step: manifest.step });
        }
        self.results.start_from(manifest.summary);
        if boundary == StepId::FINISH {
            self.results.note_last_step(
                manifest.step.checked_sub(1).map_or(StepId::SETUP, StepId::numbered),
            );
        }
        let round = Round { generation: self.generation, boundary };
        self.catalog.start_from(round, manifest.files.into_iter().map(|file| file.descriptor));
        self.answered.clear();
        self.roll_back();
    }

    fn fall_back_on_older(&mut self, step: u64, why: &str) {
        self.disk.drop_newest();
        let damaged = format!("the checkpoint of step {step} on disk is damaged ({why})");
        if !self.disk.has_checkpoint() {
            return self.end(Status::Lost, format!("{damaged}, and no older one is left"));
        }
        self.commands.warn(format!("{damaged}, so the job falls back to an older one"));
        self.load();
    }
}
