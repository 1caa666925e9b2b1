//! Loops in which each rank counts its own iterations, and passes from one to the next alone.
//!
//! To the protocol, all iterations between two checkpoints are one step. The supervisor ends that
//! once it has stopped every rank at a boundary.

use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::control::{StepOutput, StopReason, ToSupervisor};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::StepId;
use ftcore_proto::printed::{Printed, Text};
use ftcore_proto::rank::Passage;
use ftcore_proto::rma::{Op, RegionId};

use super::boundary::Boundary;
use super::handle::Window;
use super::job::Job;
use super::loop_state::{FreeLoop, FreePosition, LoopState, OpenStep};
use super::step::{Phase, Step};
use crate::runtime::Awaited;

/// # Free loops
impl Job {
    /// As [`steps`](Self::steps), with no gsync between iterations, and a `count` that may differ
    /// from rank to rank. An iteration ends with its own accesses complete, and with no lock held
    /// but those of [`lock_all`](Step::lock_all). Ranks wait for each other only for a checkpoint.
    ///
    /// Others may access a rank's windows at any time, also once it has left its loop.
    ///
    /// ```
    /// # use ftcore::{Op, Options, Rank, sim::Sim};
    /// let mut options = Options::new(3);
    /// options.set("interval", "4")?;
    /// options.set("kill", "1@9")?;
    /// let report = Sim::new(options).run(|job| {
    ///     let counter = job.window::<u64>("counter", 1)?;
    ///     let count = 10 + job.rank().index() as u64;
    ///     job.free_loop(count, |step| {
    ///         let ticket = step.fetch_and_op(&counter, Rank::new(0), 0, 1, Op::Sum)?;
    ///         step.flush_all()?;
    ///         if step.take(ticket)?[0] == 32 {
    ///             step.result("last", true);
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["last"], true);
    /// # Ok::<(), ftcore::Error>(())
    /// ```
    pub fn free_loop(
        &mut self,
        count: u64,
        mut iteration: impl FnMut(&mut Step) -> Result<()>,
    ) -> Result<()> {
        self.check_needs_no_phases()?;
        self.free_phases(count, |step| match step.phase() {
            Phase::Step(_) => iteration(step),
            _ => Ok(()),
        })
    }

    /// As [`free_loop`](Self::free_loop), with [`Phase::Setup`] before it and [`Phase::Finish`] once
    /// every rank has left it. Those two are ordinary steps.
    pub fn free_phases(
        &mut self,
        count: u64,
        step: impl FnMut(&mut Step) -> Result<()>,
    ) -> Result<()> {
        self.run_loop(count, Boundary::Free, step)
    }

    /// As [`start_loop`](Self::start_loop), for a free loop.
    pub fn start_free_loop(&mut self, count: u64) -> Result<()> {
        self.end_setup(count, Boundary::Free)
    }

    fn free(&mut self) -> &mut FreeLoop {
        self.loop_state().free.as_mut().expect("only a free loop has iterations")
    }

    /// The iteration that a step begins with, if it is one of a free loop.
    pub(super) fn first_iteration(&mut self, id: StepId, is_restored: bool) -> Result<Option<u64>> {
        let Some(free) = self.loop_state.as_mut().and_then(|state| state.free.as_mut()) else {
            return Ok(None);
        };
        if is_restored {
            let driver = self.runtime.lock();
            // Only a program on a layer has checkpoints without one, from runs on the host's MPI.
            let unsaved = FreePosition { iteration: id.index().unwrap_or(0), ..Default::default() };
            let saved = driver.state.region(free.region)?.bytes();
            free.position = postcard::from_bytes(saved).unwrap_or(unsaved);
        }
        Ok(id.index().map(|_| free.position.iteration))
    }

    pub(super) fn continue_step(&mut self, OpenStep { id, outputs, locks }: OpenStep) -> Step<'_> {
        let loop_state = self.loop_state();
        (loop_state.begun, loop_state.is_in_step) = (loop_state.begun + 1, true);
        self.data_path.get_mut().begin_iteration();
        let iteration = self.free().position.iteration;
        self.report_progress(StepId::numbered(iteration));
        self.probe_before_step();
        let kill = self.kill_in(StepId::numbered(iteration));
        Step {
            iteration: Some(iteration),
            outputs: outputs.into(),
            locks,
            kill,
            ..Step::new(self, id, None)
        }
    }
}

impl Step<'_> {
    /// Whether the rank's loop has no iteration with this number.
    fn is_beyond_loop(&self, iteration: u64) -> bool {
        let Some(LoopState { count, free: Some(free), .. }) = &self.job.loop_state else {
            return false;
        };
        free.position.has_stopped || iteration >= *count
    }

    pub(super) fn leaves_free_loop(&self) -> bool {
        self.iteration.is_some_and(|iteration| self.is_beyond_loop(iteration + 1))
    }

    /// Takes the locks that the step before gave up. False if there is nothing for the program to run.
    pub(super) fn open_iteration(&mut self) -> Result<bool> {
        let Some(iteration) = self.iteration else { return Ok(true) };
        let is_run = !self.is_beyond_loop(iteration);
        self.job.free().position.iteration += u64::from(is_run);
        let next = self.job.free().position.iteration;
        self.job.runtime.lock().begin_iteration(next.saturating_sub(1));
        self.kill.take_if(|_| !is_run);
        if std::mem::take(&mut self.job.free().position.has_any_locks) {
            for window in std::mem::take(&mut self.job.free().position.locked) {
                self.lock_all(&Window::<u8>::new(RegionId(window)))?;
            }
            // No exclusive lock may get in between.
            self.gsync()?;
        }
        Ok(is_run)
    }

    pub(super) fn close_iteration(&mut self) -> Result<()> {
        self.check_open("close")?;
        self.check_epochs_closed()?;
        let ranks = self.job.plan.app_ranks();
        let is_whole = |locks: &[(RegionId, _)]| locks.len() == ranks;
        self.locks.sort_unstable();
        if let Some(locks) = self.locks.chunk_by(|a, b| a.0 == b.0).find(|locks| !is_whole(locks)) {
            let target = locks[0].1;
            return Err(Error::program(format!(
                "the iteration ends with a lock on rank {target} held"
            )));
        }
        if !self.job.data_path.get_mut().incomplete_targets().is_empty() {
            self.flush_all()?;
        }
        let wish = self.leaves_free_loop().then_some(StopReason::Left);
        if self.reach_boundary(wish)? { self.close_free_step() } else { Ok(()) }
    }

    /// Passes the boundary, or waits there. True if the step is to end, and false if the iteration is
    /// closed.
    pub(crate) fn reach_boundary(&mut self, reason: Option<StopReason>) -> Result<bool> {
        self.before_waiting(true)?;
        let next = self.job.free().position.iteration;
        let wish = reason.or(self.job.loop_state().wants_checkpoint.then_some(StopReason::Asked));
        let awaited = reason.map_or(Awaited::Supervisor, |_| Awaited::Peers(self.job.end_name));
        match self.job.runtime.wait(awaited, |state| state.pass_boundary(next, wish))? {
            Passage::GoOn => self.skip_boundary()?,
            Passage::EndStep(step) => {
                let is_scheduled = self.job.runtime.lock().state.is_scheduled(next);
                self.job.loop_state().wants_checkpoint |= is_scheduled && reason.is_none();
                self.next = Some(step);
            }
        }
        Ok(self.closed.is_none())
    }

    /// Closes the iteration at a place where the rank cannot stop.
    pub(crate) fn skip_boundary(&mut self) -> Result<()> {
        self.before_waiting(true)?;
        (self.closed, self.next) = (Some(CheckpointDecision::default()), None);
        Ok(())
    }

    /// Whether the step that follows is named for the iteration that this rank begins it with.
    pub(crate) fn ends_in_step(&self) -> bool {
        self.iteration.is_none_or(|iteration| self.next == Some(StepId::numbered(iteration + 1)))
    }

    /// A checkpoint has no locks, so they are given up and taken again.
    pub(crate) fn close_free_step(&mut self) -> Result<()> {
        let mut locked: Vec<_> = self.locks.iter().map(|(window, _)| window.0).collect();
        locked.dedup();
        for &window in &locked {
            self.unlock_all(&Window::<u8>::new(RegionId(window)))?;
        }
        let mut most = [locked.len() as u64];
        self.close_step(&mut most, Op::Max)?;
        let position = &mut self.job.free().position;
        (position.locked, position.has_any_locks) = (locked, most[0] > 0);
        Ok(())
    }

    /// Follows an iteration's boundary. True if its step goes on.
    pub(super) fn end_iteration(&mut self) -> Result<bool> {
        if self.iteration.is_none() {
            return Ok(false);
        }
        self.print_lines()?;
        if self.next.is_some() {
            let (region, position) = (self.job.free().region, &self.job.free().position);
            let bytes = postcard::to_allocvec(position).map_err(Error::program)?;
            self.job.runtime.lock().state.assign_region(region, &bytes)?;
            return Ok(false);
        }
        let (mut outputs, locks) = (self.outputs.take(), std::mem::take(&mut self.locks));
        if outputs.len() > 64 {
            outputs = fold(outputs);
        }
        self.job.loop_state().last_waits = self.waits;
        self.job.free().open = Some(OpenStep { id: self.id, outputs, locks });
        Ok(true)
    }

    /// A step can last for hours, so its lines do not wait for its end.
    fn print_lines(&mut self) -> Result<()> {
        let mut text = String::new();
        self.outputs.get_mut().retain(|output| {
            let StepOutput::Print(line) = output else { return true };
            text.extend([line, "\n"]);
            false
        });
        if text.is_empty() {
            return Ok(());
        }
        let printed = &mut self.job.free().position.printed;
        let place = Some(std::mem::replace(printed, printed.after(text.as_bytes())));
        self.job.runtime.wait(Awaited::Supervisor, |state| Ok(state.secure_determinants()))?;
        self.job.runtime.call(|state| {
            let text = Text::Unicode(text);
            state.notify(ToSupervisor::Printed(Printed { place, is_setup: false, text }));
        })
    }
}

/// Outputs with the same effect, of which there are no more than there are names and reasons.
fn fold(outputs: Vec<StepOutput>) -> Vec<StepOutput> {
    use StepOutput::{Digest, Result, TimerStarted, TimerStopped, Verified, Warn, Work};
    let mut folded: Vec<StepOutput> = Vec::new();
    for output in outputs {
        let is_like = |old: &&mut StepOutput| match (&**old, &output) {
            (Result(a, _), Result(b, _)) | (Warn(a), Warn(b)) => a == b,
            (Verified(a, _), Verified(b, _)) => a == b,
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        match (folded.iter_mut().find(is_like), output) {
            (Some(Digest(sum)), Digest(hash)) => *sum = sum.wrapping_add(hash),
            (Some(old @ (Result(..) | Work(..) | TimerStopped(_))), new) => *old = new,
            (Some(Verified(..) | Warn(_) | TimerStarted(_)), _) => {}
            (_, new) => folded.push(new),
        }
    }
    folded
}
