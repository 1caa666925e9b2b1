//! The one loop under every style of program, and the boundary between two of its steps.
//!
//! [`Job::phases`], `ftcore_loop`, [`Explicit`](crate::Explicit), `OwnMpi` and the marks of a layer all
//! hold a [`Loop`]. They differ in their [`Boundary`], and in which state they copy around it.

use std::mem;

use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::settings::Protocol;

use super::job::Job;
use super::loop_state::{FreeLoop, FreePosition, LoopState, POSITION};
use super::step::{Phase, Step};

/// What separates two passes of a program's loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// A gsync. A checkpoint that begins there commits while the next step runs.
    Fenced,
    /// A gsync, after which the rank waits until any checkpoint has committed or been abandoned. It is
    /// for a program that has no progress thread, or that must know its checkpoint to be safe.
    Committed,
    /// Each rank completes its own accesses, and waits for the others only for a checkpoint.
    Free,
}

/// A job, and the step that it is in.
pub struct Loop<'job>(LoopPosition<'job>);

#[allow(clippy::large_enum_variant, reason = "a box would cost each iteration an allocation")]
enum LoopPosition<'job> {
    Between(&'job mut Job),
    In(Step<'job>),
    /// The job has finished, or an error has ended it.
    Over,
}

impl Job {
    /// Ends the set-up. The loop has `count` numbered steps, unless the program stops it earlier.
    #[doc(hidden)]
    pub fn end_setup(&mut self, count: u64, boundary: Boundary) -> Result<()> {
        if self.loop_state.is_some() {
            return Err(Error::program("a job can run only one loop"));
        }
        let free = (boundary == Boundary::Free).then(|| self.declare_free_loop()).transpose()?;
        let awaits_commit = boundary == Boundary::Committed;
        self.loop_state = Some(LoopState { count, free, awaits_commit, ..LoopState::default() });
        // The ranks of a free loop may each have a count of their own.
        let count = if boundary == Boundary::Free { u64::MAX } else { count };
        self.check_faults_can_fire(count)?;
        self.loop_state().first = self.inherited_step(count)?;
        let mut driver = self.runtime.lock();
        let start = driver.now();
        driver.state.save_initial_state()?;
        let scan = driver.now().saturating_sub(start);
        driver.notify(ToSupervisor::Ready { steps: count, scan });
        Ok(())
    }

    fn declare_free_loop(&mut self) -> Result<FreeLoop> {
        if self.protocol() == Protocol::Abft || self.can_inherit {
            return Err(Error::input(
                "a free loop can neither repair itself nor go on with another number of ranks",
            ));
        }
        let region = self.own_bytes(POSITION)?;
        self.runtime.notify(ToSupervisor::FreeLoop);
        Ok(FreeLoop { region, position: FreePosition::default(), open: None })
    }

    /// Calls `body` for each step, of any phase.
    pub(super) fn run_loop(
        &mut self,
        count: u64,
        boundary: Boundary,
        mut body: impl FnMut(&mut Step) -> Result<()>,
    ) -> Result<()> {
        self.end_setup(count, boundary)?;
        let (mut steps, mut outcome) = (Loop::new(self), Ok(()));
        while let Some(step) = steps.pass(outcome)? {
            // A panic, like an error, may only mean that a recovery has shown the step nonsense.
            outcome = crate::panics::catch_panic(|| body(step));
        }
        Ok(())
    }
}

impl<'job> Loop<'job> {
    /// [`Job::end_setup`] must come before the first step.
    pub fn new(job: &'job mut Job) -> Self {
        Self(LoopPosition::Between(job))
    }

    /// Passes the boundary: ends the present step, if there is one, with what the program made of it,
    /// takes any checkpoint or recovers, and begins the next. `None` once the whole job has finished.
    /// An error must end the job.
    pub fn pass(&mut self, outcome: Result<()>) -> Result<Option<&mut Step<'job>>> {
        self.end_step(outcome)?;
        self.begin_step()
    }

    /// As [`pass`](Self::pass), but it also passes through the phases that have no number.
    pub(crate) fn pass_to_numbered(
        &mut self,
        mut outcome: Result<()>,
    ) -> Result<Option<&mut Step<'job>>> {
        let mut restores = 0;
        while let Some(step) = self.pass(mem::replace(&mut outcome, Ok(())))? {
            restores += step.restores;
            if let Phase::Step(_) = step.phase() {
                step.restores = restores;
                break;
            }
        }
        Ok(self.step_mut())
    }

    /// The first half of [`pass`](Self::pass), for a program that is told of a failure before its state
    /// is restored.
    pub(super) fn end_step(&mut self, outcome: Result<()>) -> Result<&mut Job> {
        self.0 = LoopPosition::Between(match mem::replace(&mut self.0, LoopPosition::Over) {
            LoopPosition::Between(job) => outcome.map(|()| job)?,
            LoopPosition::In(step) => step.end(outcome)?,
            LoopPosition::Over => {
                outcome?;
                return Err(Error::program("the top of the loop is reached after its end"));
            }
        });
        Ok(self.job_mut().expect("the step has ended"))
    }

    fn begin_step(&mut self) -> Result<Option<&mut Step<'job>>> {
        let LoopPosition::Between(job) = mem::replace(&mut self.0, LoopPosition::Over) else {
            unreachable!("the step before has ended");
        };
        if let Some(step) = job.begin_step()? {
            self.0 = LoopPosition::In(step);
        }
        Ok(self.step_mut())
    }

    /// The job, unless it is in a step or over.
    pub(crate) fn job(&self) -> Option<&Job> {
        if let LoopPosition::Between(job) = &self.0 { Some(job) } else { None }
    }

    pub(crate) fn job_mut(&mut self) -> Option<&mut Job> {
        if let LoopPosition::Between(job) = &mut self.0 { Some(job) } else { None }
    }

    /// The present step.
    pub fn step(&self) -> Option<&Step<'job>> {
        if let LoopPosition::In(step) = &self.0 { Some(step) } else { None }
    }

    /// The present step.
    pub fn step_mut(&mut self) -> Option<&mut Step<'job>> {
        if let LoopPosition::In(step) = &mut self.0 { Some(step) } else { None }
    }

    /// Whether the job has finished, or an error has ended it.
    pub fn is_over(&self) -> bool {
        matches!(self.0, LoopPosition::Over)
    }

    /// An error has ended the job, so no step may be used any more.
    pub(crate) fn abandon(&mut self) {
        self.0 = LoopPosition::Over;
    }
}
