//! When a checkpoint goes to disk, which ones are there, and stopping after one.

use std::time::Duration;

use crate::control::CheckpointRequest;
use crate::format::{Manifest, RankFile};
use crate::ids::{Rank, Round, StepId};
use crate::plan::Plan;

/// A write may take this many times the patience.
const WRITE_LIMIT: u32 = 360;
/// Stands in for a write's cost, in seconds, until one has been measured.
const FIRST_GUESS: f64 = 1.0;

#[derive(Default)]
pub(super) struct DiskSchedule {
    /// The checkpoints on disk that are not known to be damaged, oldest first.
    kept: Vec<Manifest>,
    next: u64,
    cost: Option<f64>,
    due_at: Option<Duration>,
    earliest: Duration,
    /// The next coordinated checkpoint goes to disk.
    wanted: bool,
    /// The present one does, as soon as the write in progress is over.
    waiting: bool,
    writing: Option<ActiveWrite>,
    /// Why the job is to stop, and the round at which its ranks have.
    stopping: Option<String>,
    halted: Option<Round>,
    is_stop_announced: bool,
    /// Since when a stop has been waiting for a write to begin.
    stop_waits_since: Duration,
    /// Whether the write that a stop waits for has failed once already.
    has_retried: bool,
    /// What is wrong with the checkpoint being loaded.
    damage: Option<String>,
}

struct ActiveWrite {
    round: Round,
    manifest: Manifest,
    files_left: usize,
    began: Duration,
    error: Option<String>,
}

/// A write that is over.
pub(super) struct FinishedWrite {
    pub step: u64,
    /// Whether the job is now to stop.
    pub is_last: bool,
}

impl DiskSchedule {
    /// `next` is above the number of every checkpoint that the directory has had.
    pub fn new(kept: Vec<Manifest>, next: u64) -> Self {
        Self { kept, next, ..Self::default() }
    }

    pub fn newest(&self) -> Option<&Manifest> {
        self.kept.last()
    }

    pub fn has_checkpoint(&self) -> bool {
        !self.kept.is_empty()
    }

    /// Those of the checkpoints that are on disk, or on their way there.
    pub fn boundaries(&self) -> Vec<StepId> {
        let all = self.kept.iter().chain(self.writing.as_ref().map(|write| &write.manifest));
        all.map(|manifest| StepId::numbered(manifest.step)).collect()
    }

    pub fn drop_newest(&mut self) -> Option<Manifest> {
        self.kept.pop()
    }

    /// The checkpoints on disk no longer fit the job, so one that does is wanted at once. Returns
    /// the newest.
    pub fn disown(&mut self) -> Option<Manifest> {
        self.wanted |= self.has_checkpoint();
        std::mem::take(&mut self.kept).pop()
    }

    pub fn note_damage(&mut self, damage: Option<String>) {
        self.damage = self.damage.take().or(damage);
    }

    pub fn take_damage(&mut self) -> Option<String> {
        self.damage.take()
    }

    /// The seconds that the last write took.
    pub fn cost(&self) -> Option<f64> {
        self.cost
    }

    /// What rank 0 is yet to be asked for.
    pub fn request(&self) -> CheckpointRequest {
        let halt = self.stopping.is_some();
        CheckpointRequest { all: self.wanted || halt, own: false, halt }
    }

    /// False if the job was stopping already.
    pub fn begin_stop(&mut self, why: String, now: Duration) -> bool {
        if self.stopping.is_none() {
            self.stop_waits_since = now;
        }
        self.stopping.replace(why).is_none()
    }

    /// True the first time that it is asked of a job that is stopping.
    pub fn poll_stop_notice(&mut self) -> bool {
        self.stopping.is_some() && !std::mem::replace(&mut self.is_stop_announced, true)
    }

    /// How long a stop has waited with no write in progress.
    pub fn stop_wait(&self, now: Duration) -> Option<Duration> {
        (self.stopping.is_some() && self.writing.is_none())
            .then(|| now.saturating_sub(self.stop_waits_since))
    }

    pub fn stop_reason(&self) -> Option<&str> {
        self.stopping.as_deref()
    }

    /// A round has begun, after which the ranks `halt` or go on.
    pub fn handle_began(&mut self, round: Round, halt: bool) {
        self.halted = halt.then_some(round);
    }

    /// Starts the disk's interval.
    pub fn schedule(&mut self, plan: &Plan, now: Duration) {
        let (cost, mtbf) = (self.cost.unwrap_or(FIRST_GUESS), plan.settings.mtbf);
        let period = plan.disk_interval().and_then(|interval| interval.period(cost, mtbf));
        self.due_at = period.map(|period| self.earliest.max(now + period));
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due_at
    }

    /// What to ask of rank 0, if the interval is over.
    pub fn poll_due(&mut self, now: Duration) -> Option<CheckpointRequest> {
        self.due_at.take_if(|at| *at <= now)?;
        self.wanted = true;
        Some(self.request())
    }

    /// A coordinated checkpoint has been committed in memory. No other falls due before `earliest`.
    pub fn handle_commit(&mut self, plan: &Plan, round: Round, earliest: Duration) {
        (self.earliest, self.due_at) = (earliest, self.due_at.map(|at| at.max(earliest)));
        let on_schedule = plan.disk_interval().is_some_and(|i| i.falls_on(round.boundary));
        self.waiting |=
            std::mem::take(&mut self.wanted) || on_schedule || self.halted == Some(round);
    }

    /// The number of the checkpoint to write, if one should begin now. A slow disk so gets the
    /// newest checkpoint each time, and misses some between.
    pub fn poll_write(&self) -> Option<u64> {
        (self.waiting && self.writing.is_none()).then_some(self.next)
    }

    pub fn begin_write(&mut self, round: Round, manifest: Manifest, now: Duration) {
        let is_newest = self.newest().is_none_or(|newest| newest.step <= manifest.step);
        assert!(is_newest, "no older state displaces a newer one");
        (self.next, self.waiting) = (manifest.number + 1, false);
        let files_left = manifest.files.len();
        self.writing = Some(ActiveWrite { round, manifest, files_left, began: now, error: None });
    }

    /// The number of the checkpoint that is being written.
    pub fn writing(&self) -> Option<u64> {
        self.writing.as_ref().map(|write| write.manifest.number)
    }

    pub fn is_overdue(&self, plan: &Plan, now: Duration) -> bool {
        let limit = plan.settings.patience.saturating_mul(WRITE_LIMIT);
        self.writing.as_ref().is_some_and(|write| now.saturating_sub(write.began) > limit)
    }

    /// A rank has written its file, or failed to. After the last, gives the checkpoints to `keep`
    /// with the new one last, or the error.
    pub fn handle_file(
        &mut self,
        (rank, number): (Rank, u64),
        file: Result<RankFile, String>,
        keep: usize,
    ) -> Option<Result<Vec<Manifest>, String>> {
        let write = self.writing.as_mut().filter(|write| write.manifest.number == number)?;
        write.files_left -= 1;
        match file {
            Ok(file) => write.manifest.files[rank.index()] = file,
            Err(why) => write.error = Some(why),
        }
        let old = &self.kept[self.kept.len().saturating_sub(keep - 1)..];
        let all = || [old, std::slice::from_ref(&write.manifest)].concat();
        (write.files_left == 0).then(|| write.error.clone().map_or_else(|| Ok(all()), Err))
    }

    /// A writer has died, so the checkpoint that ends the recovery goes to disk instead.
    pub fn abandon_write(&mut self) {
        let was_writing = self.writing.take_if(|write| write.files_left > 0).is_some();
        self.wanted |= std::mem::take(&mut self.waiting) || was_writing;
    }

    pub fn finish_write(
        &mut self,
        plan: &Plan,
        is_written: bool,
        now: Duration,
    ) -> Option<FinishedWrite> {
        let ActiveWrite { round, manifest, began, .. } = self.writing.take()?;
        let step = manifest.step;
        if is_written {
            self.kept.push(manifest);
            self.kept.drain(..self.kept.len().saturating_sub(plan.settings.keep));
            self.cost = Some(now.saturating_sub(began).as_secs_f64().max(1e-3));
        }
        let is_awaited = self.stopping.is_some() && self.halted == Some(round);
        // The directory may have been deleted during the write.
        let retries = is_awaited && !is_written && !std::mem::replace(&mut self.has_retried, true);
        self.waiting |= retries;
        self.stop_waits_since = now;
        self.schedule(plan, now);
        Some(FinishedWrite { step, is_last: is_awaited && !retries })
    }
}
