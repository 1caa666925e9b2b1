//! The begin-step and end-step pair under every loop.

use std::cell::RefCell;
use std::time::Duration;

use super::{Job, Step};
use crate::checkpoint::{Directive, Keeper};
use crate::control::{Fact, Notice};
use crate::error::Cause;
use crate::ids::StepId;
use crate::node::{Node, Resume};
use crate::options::Protocol;
use crate::runtime::Awaited;
use crate::{Error, Result};

/// How often rank 0 says where it is.
const PROGRESS_PERIOD: Duration = Duration::from_millis(50);

/// What the loop remembers from step to step.
#[derive(Default)]
pub(super) struct Course {
    count: u64,
    /// The step after the set-up, if that is not step 0.
    first: Option<StepId>,
    /// `None` after the last step.
    next: Option<StepId>,
    /// Counts the steps begun, so that a handle from an earlier one is recognised.
    pub begun: u64,
    is_in_step: bool,
    /// Whether the state includes all that the set-up step does.
    is_set_up: bool,
    pub wants_checkpoint: bool,
    pub own_checkpoint_due: bool,
    pub last_waits: u64,
    reported: Duration,
}

impl Course {
    pub fn numbered(&self, index: u64) -> StepId {
        if index < self.count { StepId::numbered(index) } else { StepId::FINISH }
    }

    fn after(&self, step: StepId) -> Option<StepId> {
        match (step, step.index()) {
            (StepId::SETUP, _) => self.first.or(Some(self.numbered(0))),
            (_, index) => index.map(|index| self.numbered(index + 1)),
        }
    }
}

impl Job {
    pub(super) fn course(&mut self) -> &mut Course {
        self.course.get_or_insert_default()
    }

    /// Ends the set-up, for a caller that cannot hand its loop to [`phases`](Self::phases). It
    /// then alternates [`begin_step`](Self::begin_step) and [`Step::end`].
    pub fn start_loop(&mut self, count: u64) -> Result<()> {
        if self.course.replace(Course { count, ..Course::default() }).is_some() {
            return Err(Error::program("a job can run only one loop"));
        }
        self.check_faults_can_fire(count)?;
        self.course().first = self.inherited_step(count)?;
        let mut engine = self.runtime.lock();
        let start = engine.wire.now();
        let node = &mut engine.node;
        if let Some(keeper) = node.keeper.as_mut().filter(|_| node.unsaved) {
            node.regions.encode()?;
            keeper.save_initial(&node.regions)?;
        }
        let scan = engine.wire.now().saturating_sub(start);
        let is_first_start = engine.node.roster.dead.is_empty();
        engine.node.provide(is_first_start)?;
        engine.notify(Notice::Ready { steps: count, scan });
        Ok(())
    }

    /// The next step to run, after any recovery. `None` once the whole job has finished.
    pub fn begin_step(&mut self) -> Result<Option<Step<'_>>> {
        if self.course.as_ref().is_none_or(|course| course.is_in_step) {
            return Err(Error::program("begin_step must follow start_loop, or a step's end"));
        }
        let mut restores = 0;
        let (id, lost) = loop {
            let next = self.course().next;
            let resume =
                self.runtime.serve_until(Awaited::Supervisor, |node| match node.resume {
                    Some(_) => Ok(node.try_resume()?.map(Some)),
                    None => Ok((next.is_some() || node.ended).then_some(None)),
                })?;
            let rank = self.rank;
            let course = self.course();
            match (resume, next) {
                (None, None) => return Ok(None),
                (None, Some(next)) => break (next, Vec::new()),
                (Some(Resume::Repair(lost)), _) if course.is_set_up || lost.contains(&rank) => {
                    (course.is_set_up, course.own_checkpoint_due) = (true, false);
                    break (StepId::REPAIR, lost);
                }
                (Some(Resume::Restore(from)), _) => {
                    (course.is_set_up, course.own_checkpoint_due) = (from > StepId::SETUP, false);

                    self.holes = self.runtime.lock().node.roster.holes.clone();
                    restores += 1;
                    break (from, Vec::new());
                }
                _ => self.give_up(format!("rank {rank} had not finished its set-up")),
            }
        };
        self.origin.get_mut().reset();
        match self.native.as_mut().map(|native| native.get_mut().begin_step(&self.runtime)) {
            Some(Err(error)) if error.cause() == Cause::Interrupted => return self.begin_step(),
            outcome => outcome.transpose()?,
        };
        let course = self.course();
        course.begun += 1;
        course.is_in_step = true;
        let next = course.after(id);
        self.enter(id);
        self.probe_before_step();
        let kill = self.kill_in(id);
        let facts = RefCell::default();
        let (locks, closed, started, posted) = Default::default();
        Ok(Some(Step {
            job: self,
            id,
            next,
            closed,
            locks,
            started,
            posted,
            facts,
            lost,
            restores,
            waits: 0,
            kill,
        }))
    }

    /// The program has returned.
    pub(crate) fn leave(&mut self) -> Result<()> {
        if self.course.is_none() {
            return Err(Error::program("the program returned without running its loop"));
        }
        if !self.runtime.lock().node.ended {
            return Err(Error::program("the program returned before its loop had ended"));
        }
        Ok(())
    }

    fn enter(&mut self, id: StepId) {
        let mut engine = self.runtime.lock();
        engine.node.begin_step(id);
        if let Some(course) =
            self.course.as_mut().filter(|_| self.rank == engine.node.roster.root())
        {
            let now = engine.wire.now();
            if id <= StepId::numbered(0) || now.abs_diff(course.reported) > PROGRESS_PERIOD {
                course.reported = if id == StepId::SETUP { Duration::ZERO } else { now };
                engine.node.out.notify(Notice::Progress(id));
            }
        }
        engine.flush();
    }

    fn give_up(&self, why: String) {
        let mut engine = self.runtime.lock();
        // A newer decree makes the reason out of date.
        if engine.node.resume.is_none() {
            engine.node.give_up(why);
        }
        engine.flush();
    }

    fn checkpoint(&mut self, directive: &Directive, boundary: StepId) -> Result<()> {
        self.await_commit()?;
        let mut engine = self.runtime.lock();
        engine.node.check()?;
        let start = engine.wire.now();
        let Some(stored) = engine.node.begin_round(directive, boundary)? else {
            engine.flush();
            return Ok(());
        };
        let stop = engine.wire.now().saturating_sub(start);
        engine.node.report_stored(stored, stop);
        engine.flush();
        if directive.all {
            self.await_kill_in_checkpoint(engine, boundary)?;
        } else {
            drop(engine);
        }
        self.runtime.wait(Awaited::Supervisor, |node| {
            let is_halted = directive.halt && directive.generation == node.out.generation;
            Ok((!is_halted && !node.keeper.as_ref().is_some_and(Keeper::is_sending_state))
                .then_some(()))
        })?;
        // A repair relies on the program's exact checkpoint, so no step runs ahead of it.
        if self.protocol() == Protocol::Abft { self.await_commit() } else { Ok(()) }
    }

    pub(crate) fn await_commit(&self) -> Result<()> {
        self.runtime.wait(Awaited::Supervisor, |node| Ok(node.is_committed().then_some(())))
    }
}

impl<'job> Step<'job> {
    /// Ends a step from [`Job::begin_step`], given what the program made of it, and gives the job
    /// back. An error from here must end the job.
    pub fn end(mut self, outcome: Result<()>) -> Result<&'job mut Job> {
        self.job.course().is_in_step = false;
        self.conclude(outcome).map(|()| self.job)
    }

    fn conclude(&mut self, outcome: Result<()>) -> Result<()> {
        let has_run = outcome.is_ok();
        let Err(error) = outcome.and_then(|()| self.pass_boundary()) else { return Ok(()) };
        let mut engine = self.job.runtime.lock();
        // A repair may go on after a step that has done all its work, which then never runs again.
        if has_run && matches!(engine.node.resume, Some(Resume::Repair(_))) {
            self.emit(&mut engine.node);
        }
        engine.node.fault()?;
        // In an interrupted step the program may have run into nonsense. A real error comes again.
        let (interrupted, replaying) = (engine.node.resume.is_some(), engine.node.is_catching_up());
        drop(engine);
        match error.cause() {
            _ if interrupted => {}
            _ if replaying => self.job.give_up(format!("the replay failed: {error}")),
            Cause::BeyondRepair if self.id == StepId::REPAIR => self.job.give_up(error.to_string()),
            _ => return Err(error),
        }
        Ok(())
    }

    fn emit(&self, node: &mut Node) {
        let facts = self.facts.take();
        if !facts.is_empty() {
            node.out.notify(Notice::Output { step: self.id, facts });
        }
    }

    fn pass_boundary(&mut self) -> Result<()> {
        if self.closed.is_none() {
            let repairs_itself = self.job.protocol() == Protocol::Abft;
            if self.id == StepId::SETUP && repairs_itself && !self.job.course().wants_checkpoint {
                // With a gsync of its own, every rank is fit for a repair before any is in step 0.
                self.gsync()?;
                self.job.course().is_set_up = true;
            }
            self.close()?;
        }
        let is_finding = |fact: &Fact| matches!(fact, Fact::Digest(_) | Fact::Verified(..));
        if self.job.protocol() == Protocol::Abft
            && self.id != StepId::FINISH
            && self.facts.get_mut().iter().any(is_finding)
        {
            return Err(Error::program(
                "under abft, digest and verify belong in the finish: a repair may skip a lost rank's step",
            ));
        }
        if self.id == StepId::REPAIR && self.next.is_none() {
            return Err(Error::program("a repair must call resume_at"));
        }
        let (id, next) = (self.id, self.next);
        self.job.runtime.wait(Awaited::Supervisor, |node| {
            // Output must not depend on a determinant that could still be lost.
            if node.logs.awaits_logger() {
                return Ok(None);
            }
            node.end_step()?;
            self.emit(node);
            match (id, next) {
                (StepId::REPAIR, Some(next)) => node.out.notify(Notice::Resumed(next)),
                (_, Some(StepId::FINISH)) => node.out.notify(Notice::LastStep(id)),
                (_, None) => node.out.notify(Notice::Done(node.logs.usage)),
                _ => {}
            }
            let is_first_start = node.roster.dead.is_empty();
            node.provide(id == StepId::SETUP && is_first_start).map(Some)
        })?;
        self.job.probe_after_step(id)?;
        let directive = self.closed.take().unwrap_or_default();
        match next {
            Some(boundary) if directive.starts_round() => {
                self.job.checkpoint(&directive, boundary)?
            }
            Some(next) if self.job.plan.options.speculate => {
                self.job.runtime.call(|node| node.speculate(next))??
            }
            _ => {}
        }
        let course = self.job.course();
        (course.next, course.is_set_up, course.last_waits) = (next, true, self.waits);
        course.own_checkpoint_due = directive.own;
        Ok(())
    }
}
