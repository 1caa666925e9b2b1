//! Loops with a gsync after each step, and how any step begins and ends.

use std::time::Duration;

use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::control::{StepOutput, ToSupervisor};
use ftcore_proto::error::{Cause, Error, Result};
use ftcore_proto::ids::StepId;
use ftcore_proto::rank::Resume;
use ftcore_proto::settings::Protocol;

use super::boundary::Boundary;
use super::job::Job;
use super::step::{Phase, Step};
use crate::runtime::Awaited;

/// How often rank 0 says where it is.
const PROGRESS_PERIOD: Duration = Duration::from_millis(50);

impl Job {
    /// Runs steps `0..count`, again where a failure calls for it, and returns when every rank has
    /// finished. A job has one loop.
    ///
    /// A step must be a deterministic function of the protected state and of what its calls
    /// return. Variables that `step` captures are not restored, so they may only be work space.
    pub fn steps(
        &mut self,
        count: u64,
        mut step: impl FnMut(&mut Step) -> Result<()>,
    ) -> Result<()> {
        self.check_needs_no_phases()?;
        self.phases(count, |current| match current.phase() {
            Phase::Step(_) => step(current),
            _ => Ok(()),
        })
    }

    pub(super) fn check_needs_no_phases(&self) -> Result<()> {
        if self.protocol() == Protocol::Abft {
            return Err(Error::input(
                "--protocol abft needs a program that repairs itself, through Job::phases",
            ));
        }
        if self.has_buffers {
            return Err(Error::program(
                "buffers must be restored and saved in every phase, so they need Job::phases",
            ));
        }
        Ok(())
    }

    /// As [`steps`](Self::steps), but also calls `step` for each other [`Phase`].
    pub fn phases(&mut self, count: u64, step: impl FnMut(&mut Step) -> Result<()>) -> Result<()> {
        self.run_loop(count, Boundary::Fenced, step)
    }

    /// Ends the set-up, for a caller that cannot hand its loop to [`phases`](Self::phases). It
    /// then alternates [`begin_step`](Self::begin_step) and [`Step::end`].
    pub fn start_loop(&mut self, count: u64) -> Result<()> {
        self.end_setup(count, Boundary::Fenced)
    }

    /// The next step to run, after any recovery. `None` once the whole job has finished.
    pub fn begin_step(&mut self) -> Result<Option<Step<'_>>> {
        let (mut job, mut restores) = (self, 0);
        while let Some(mut step) = job.begin_any_step()? {
            restores += step.restores;
            match step.open_iteration() {
                Ok(true) => return Ok(Some(Step { restores, ..step })),
                // A rank that has left its free loop still has a part in every step.
                outcome => job = step.end(outcome.map(drop))?,
            }
        }
        Ok(None)
    }

    fn begin_any_step(&mut self) -> Result<Option<Step<'_>>> {
        if self.loop_state.as_ref().is_none_or(|loop_state| loop_state.is_in_step) {
            return Err(Error::program("begin_step must follow start_loop, or a step's end"));
        }
        if let Some(open) = self.loop_state().free.as_mut().and_then(|free| free.open.take()) {
            return Ok(Some(self.continue_step(open)));
        }
        let mut restores = 0;
        let (id, lost) = loop {
            let next = self.loop_state().next;
            let resume = self.runtime.serve_until(Awaited::Supervisor, |state| {
                match state.pending_resume() {
                    Some(_) => Ok(state.poll_resume()?.map(Some)),
                    None => Ok((next.is_some() || state.has_ended()).then_some(None)),
                }
            })?;
            if matches!(resume, Some(Resume::Restore(_))) {
                self.restore_image();
                if self.runtime.lock().state.pending_resume().is_some() {
                    continue;
                }
            }
            let rank = self.rank;
            let loop_state = self.loop_state();
            match (resume, next) {
                (None, None) => return Ok(None),
                (None, Some(next)) => break (next, Vec::new()),
                (Some(Resume::Repair(lost)), _) if loop_state.is_set_up || lost.contains(&rank) => {
                    (loop_state.is_set_up, loop_state.own_checkpoint_due) = (true, false);
                    break (StepId::REPAIR, lost);
                }
                (Some(Resume::Restore(from)), _) => {
                    (loop_state.is_set_up, loop_state.own_checkpoint_due) =
                        (from > StepId::SETUP, false);
                    self.holes = self.runtime.lock().state.membership().holes.clone();
                    restores += 1;
                    break (from, Vec::new());
                }
                _ => self.abandon_rung(format!("rank {rank} had not finished its set-up")),
            }
        };
        match self.data_path.get_mut().begin_step(&self.runtime) {
            Err(error) if error.cause() == Cause::Interrupted => return self.begin_any_step(),
            outcome => outcome?,
        }
        let loop_state = self.loop_state();
        loop_state.begun += 1;
        loop_state.is_in_step = true;
        let next = loop_state.after(id);
        self.runtime.lock().state.begin_step(id);
        let iteration = self.first_iteration(id, restores > 0)?;
        let place = iteration.map_or(id, StepId::numbered);
        self.report_progress(place);
        self.probe_before_step();
        let kill = self.kill_in(place);
        Ok(Some(Step { iteration, lost, restores, kill, ..Step::new(self, id, next) }))
    }

    /// The program has returned.
    pub(crate) fn leave(&mut self) -> Result<()> {
        if self.loop_state.is_none() {
            return Err(Error::program("the program returned without running its loop"));
        }
        if !self.runtime.lock().state.has_ended() {
            return Err(Error::program("the program returned before its loop had ended"));
        }
        Ok(())
    }

    pub(super) fn report_progress(&mut self, id: StepId) {
        let mut driver = self.runtime.lock();
        if let Some(loop_state) =
            self.loop_state.as_mut().filter(|_| self.rank == driver.state.membership().root())
        {
            let now = driver.now();
            if id <= StepId::numbered(0) || now.abs_diff(loop_state.reported) > PROGRESS_PERIOD {
                loop_state.reported = if id == StepId::SETUP { Duration::ZERO } else { now };
                driver.state.notify(ToSupervisor::Progress(id));
            }
        }
        driver.flush();
    }

    fn abandon_rung(&self, why: String) {
        let mut driver = self.runtime.lock();
        // A newer view change makes the reason out of date.
        if driver.state.pending_resume().is_none() {
            driver.state.abandon_rung(why);
        }
        driver.flush();
    }

    fn checkpoint(&mut self, decision: &CheckpointDecision, boundary: StepId) -> Result<()> {
        self.await_commit()?;
        let runtime = self.runtime.clone();
        let mut driver = runtime.lock();
        driver.state.check()?;
        driver.make_room_for_store();
        let start = driver.now();
        let Some(stored) = self.store(&mut driver, decision, boundary)? else {
            driver.flush();
            return Ok(());
        };
        let stop = driver.now().saturating_sub(start);
        driver.state.report_stored(stored, stop);
        if !decision.all {
            driver.note_demand_checkpoint(stop);
        }
        driver.flush();
        if decision.all {
            self.await_kill_in_checkpoint(driver, boundary)?;
        } else {
            drop(driver);
        }
        self.runtime
            .wait(Awaited::Supervisor, |state| Ok(state.may_leave_round(decision).then_some(())))?;
        // A repair relies on the program's exact checkpoint, so no step runs ahead of it.
        if self.protocol() == Protocol::Abft { self.await_commit() } else { Ok(()) }
    }

    pub(super) fn await_commit(&self) -> Result<()> {
        self.runtime.wait(Awaited::Supervisor, |state| Ok(state.is_committed().then_some(())))
    }
}

impl<'job> Step<'job> {
    /// Ends a step from [`Job::begin_step`], given what the program made of it, and gives the job
    /// back. An error from here must end the job.
    pub fn end(mut self, mut outcome: Result<()>) -> Result<&'job mut Job> {
        let awaits_commit = self.job.loop_state().awaits_commit;
        if awaits_commit {
            outcome = outcome.and_then(|()| self.save(&[]));
            // A program that owns its loop could not go on from a checkpoint after the last step.
            if outcome.is_ok() && self.next == Some(StepId::FINISH) {
                self.closed = Some(CheckpointDecision::default());
            }
        }
        self.job.loop_state().is_in_step = false;
        self.conclude(outcome)?;
        if awaits_commit {
            // With no progress thread, a lone rank would never hear from the supervisor.
            self.job.runtime.lock().progress();
            match self.job.await_commit() {
                Err(error) if !error.is_interruption() => return Err(error),
                _ => {}
            }
        }
        Ok(self.job)
    }

    fn conclude(&mut self, outcome: Result<()>) -> Result<()> {
        let has_run = outcome.is_ok();
        let Err(error) = outcome.and_then(|()| self.pass_boundary()) else { return Ok(()) };
        let mut driver = self.job.runtime.lock();
        // A repair may go on after a step that has done all its work, which then never runs again.
        if has_run && matches!(driver.state.pending_resume(), Some(Resume::Repair(_))) {
            driver.state.send_outputs(self.id, self.outputs.take());
        }
        driver.state.error()?;
        // In an interrupted step the program may have run into nonsense. A real error comes again.
        let (interrupted, replaying) =
            (driver.state.pending_resume().is_some(), driver.state.is_catching_up());
        drop(driver);
        match error.cause() {
            _ if interrupted => {}
            _ if replaying => self.job.abandon_rung(format!("the replay failed: {error}")),
            Cause::BeyondRepair if self.id == StepId::REPAIR => {
                self.job.abandon_rung(error.to_string())
            }
            _ => return Err(error),
        }
        Ok(())
    }

    fn pass_boundary(&mut self) -> Result<()> {
        if self.closed.is_none() {
            let repairs_itself = self.job.protocol() == Protocol::Abft;
            if self.id == StepId::SETUP && repairs_itself && !self.job.loop_state().wants_checkpoint
            {
                // With a gsync of its own, every rank is fit for a repair before any is in step 0.
                self.gsync()?;
                self.job.loop_state().is_set_up = true;
            }
            self.close()?;
        }
        if self.end_iteration()? {
            return Ok(());
        }
        let is_finding = |output: &StepOutput| {
            matches!(output, StepOutput::Digest(_) | StepOutput::Verified(..))
        };
        if self.job.protocol() == Protocol::Abft
            && self.id != StepId::FINISH
            && self.outputs.get_mut().iter().any(is_finding)
        {
            return Err(Error::program(
                "under abft, digest and verify belong in the finish: a repair may skip a lost rank's step",
            ));
        }
        if self.id == StepId::REPAIR && self.next.is_none() {
            return Err(Error::program("a repair must call resume_at"));
        }
        let (id, next) = (self.id, self.next);
        let outputs = self.outputs.get_mut();
        self.job.runtime.wait(Awaited::Supervisor, |state| state.end_step(outputs, next))?;
        let mut driver = self.job.runtime.lock();
        driver.measure_waste();
        driver.flush();
        drop(driver);
        self.job.probe_after_step(id)?;
        let decision = self.closed.take().unwrap_or_default();
        match next {
            Some(boundary) if decision.starts_round() => {
                self.job.checkpoint(&decision, boundary)?
            }
            Some(next) if self.job.plan.settings.speculate => {
                self.job.runtime.call(|state| state.speculate(next))??
            }
            _ => {}
        }
        let loop_state = self.job.loop_state();
        (loop_state.next, loop_state.is_set_up, loop_state.last_waits) = (next, true, self.waits);
        loop_state.own_checkpoint_due = decision.own;
        Ok(())
    }
}
