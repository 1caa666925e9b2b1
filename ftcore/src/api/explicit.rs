//! The style of fault-tolerant OpenSHMEM, in which the program owns its loop.

use std::time::Duration;

use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::rank::Resume;
use ftcore_proto::settings::Protocol;

use super::boundary::{Boundary, Loop};
use super::job::Job;
use super::step::Step;
use crate::runtime::Awaited;

/// What [`Explicit::checkpoint_all`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "after a failure, the state has to be restored"]
pub enum Standing {
    /// The state is saved, and the work goes on.
    Saved,
    /// The state has to be restored: after a failure, or to resume from disk.
    Failed,
    /// Every rank has called [`Step::stop`], and no failure can undo that.
    Finished,
}

/// A job whose program takes the checkpoints and answers the failures. The work between two
/// checkpoints is one step, and every rank sees every failure.
///
/// ```
/// use ftcore::{Options, Standing, sim::Sim};
///
/// let mut options = Options::new(3);
/// options.set("kill", "1@4")?;
/// let report = Sim::new(options).run(|job| {
///     let total = job.value("total", 0_u64)?;
///     let work = |step: &mut ftcore::Step| {
///         *step.local_mut(&total)? += step.index();
///         if step.index() == 9 {
///             step.result("total", *step.local(&total)?);
///             step.stop();
///         }
///         Ok(())
///     };
///     let (mut run, mut outcome) = (job.explicit()?, Ok(()));
///     loop {
///         match run.checkpoint_all(outcome)? {
///             Standing::Saved => {}
///             Standing::Failed => {
///                 let lost = run.query_fault().to_vec();
///                 run.restart_ranks(&lost)?;
///                 run.restore_all()?;
///             }
///             Standing::Finished => return Ok(()),
///         }
///         outcome = work(run.step()?);
///     }
/// });
/// assert_eq!(report.result["total"], 45);
/// # Ok::<(), ftcore::Error>(())
/// ```
pub struct Explicit<'job> {
    steps: Loop<'job>,
    /// The calls that are due after a failure.
    due: Option<PendingCall>,
    lost: Vec<Rank>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PendingCall {
    Restart,
    Restore,
}

impl Job {
    /// Ends the set-up, and leaves the loop to the program.
    pub fn explicit(&mut self) -> Result<Explicit<'_>> {
        if self.protocol() == Protocol::Abft {
            return Err(Error::input("--protocol abft does not go with checkpoint_all"));
        }
        self.runtime.notify(ToSupervisor::Explicit);
        self.end_setup(u64::MAX, Boundary::Committed)?;
        Ok(Explicit { steps: Loop::new(self), due: None, lost: Vec::new() })
    }

    /// Whether a loop with no end of its own is going to begin from a checkpoint.
    pub(crate) fn begins_restored(&self) -> Result<bool> {
        // The supervisor reads no checkpoint from disk until it knows the loop's length.
        self.runtime.notify(ToSupervisor::Ready { steps: u64::MAX, scan: Duration::ZERO });
        Ok(self.rollback_step()?.is_some_and(|from| from > StepId::SETUP))
    }

    /// The checkpoint that this rank has to go back to, once the supervisor has named it.
    fn rollback_step(&self) -> Result<Option<StepId>> {
        self.runtime.serve_until(Awaited::Supervisor, |state| match state.pending_resume() {
            None => Ok(Some(None)),
            Some(&Resume::Restore(from)) => Ok(Some(Some(from))),
            Some(_) => Ok(None),
        })
    }
}

impl<'job> Explicit<'job> {
    /// Completes all accesses, and saves every window and protected value of every rank. It comes
    /// before the first work too, because a replacement begins there.
    ///
    /// `work` is how the work since the last call went: a failure makes its calls fail. Any error
    /// that comes back is the program's own, and must end it.
    pub fn checkpoint_all(&mut self, work: Result<()>) -> Result<Standing> {
        if self.due.is_some() {
            return work.and(Err(Error::program("checkpoint_all is called before restore_all")));
        }
        if self.steps.is_over() {
            return Err(Error::program("checkpoint_all is called after the end"));
        }
        let is_first = self.steps.step().is_none();
        let job = self.steps.end_step(work)?;
        let rollback_step = job.rollback_step()?;
        self.lost = job.runtime.lock().state.failed_ranks().to_vec();
        let is_fresh = is_first && rollback_step == Some(StepId::SETUP) && self.lost.is_empty();
        if rollback_step.is_some() && !is_fresh {
            self.due = Some(PendingCall::Restart);
            return Ok(Standing::Failed);
        }
        self.begin()?;
        match self.steps.step() {
            // A failure has struck in this very moment.
            Some(step) if step.restores > u32::from(is_fresh) => {
                self.lost = step.job.runtime.lock().state.failed_ranks().to_vec();
                self.due = Some(PendingCall::Restart);
                Ok(Standing::Failed)
            }
            step => {
                self.lost.clear();
                Ok(if step.is_some() { Standing::Saved } else { Standing::Finished })
            }
        }
    }

    fn begin(&mut self) -> Result<()> {
        if let Some(step) = self.steps.pass_to_numbered(Ok(()))? {
            step.checkpoint();
        }
        Ok(())
    }

    /// The ranks whose failure the last [`checkpoint_all`](Self::checkpoint_all) reported. There
    /// are none if the job resumes from disk, or has lost only its launcher.
    pub fn query_fault(&self) -> &[Rank] {
        &self.lost
    }

    /// Waits until the replacements of `ranks` have their checkpoints, as far as this rank can
    /// tell. The supervisor has chosen their processes, and every lost rank must be named.
    pub fn restart_ranks(&mut self, ranks: &[Rank]) -> Result<()> {
        if self.due != Some(PendingCall::Restart) {
            return Err(Error::program("restart_ranks must follow a checkpoint_all that failed"));
        }
        let differs = |a: &[Rank], b: &[Rank]| a.iter().copied().find(|rank| !b.contains(rank));
        if let Some(rank) = differs(&self.lost, ranks) {
            return Err(Error::program(format!("restart_ranks leaves out the lost rank {rank}")));
        } else if let Some(rank) = differs(ranks, &self.lost) {
            return Err(Error::program(format!("restart_ranks names the living rank {rank}")));
        }
        if let Some(job) = self.steps.job() {
            job.runtime.serve_until(Awaited::Supervisor, |state| {
                Ok((!state.is_rebuilding()).then_some(()))
            })?;
        }
        self.due = Some(PendingCall::Restore);
        Ok(())
    }

    /// Puts every window and protected value back as the last checkpoint has it.
    pub fn restore_all(&mut self) -> Result<()> {
        if self.due.take_if(|due| *due == PendingCall::Restore).is_none() {
            return Err(Error::program("restore_all must follow restart_ranks"));
        }
        if let Some(job) = self.steps.job() {
            // A binding's program may have written its windows with no borrow.
            job.runtime.lock().state.touch_windows();
            self.begin()?;
        }
        Ok(())
    }

    /// The next step, if the failure that was reported struck so late that the state is restored
    /// already. A binding whose program can write windows with no borrow must then undo that.
    pub fn restored_step(&self) -> Option<&Step<'job>> {
        self.steps.step().filter(|_| self.due.is_some())
    }

    /// The means to work and communicate, until the next checkpoint.
    pub fn step(&mut self) -> Result<&mut Step<'job>> {
        match (self.steps.step_mut(), self.due) {
            (Some(step), None) => Ok(step),
            _ => Err(Error::program(
                "work must follow restore_all, or a checkpoint_all that has saved the state",
            )),
        }
    }
}
