//! Programs that keep their own MPI calls.
//!
//! There is no progress thread, so nothing is served between two marks. A mark therefore returns
//! only when no peer needs this rank any more: a checkpoint has committed, and after a relaunch
//! every rank has its state.

use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::plan::Plan;

use super::capabilities::{Capabilities, Communication};
use super::session::Session;
use crate::api::{Boundary, Buffer, Group, Loop, Step};
use crate::messaging::inside;

/// Keeps the agent informed, and the program's place in each file. An error is a text for the user.
#[doc(hidden)]
pub trait OwnFiles {
    /// MPI is about to start.
    fn begin_joining(&mut self) -> Result<(), String>;
    /// The set-up is about to. `warn` tells the user.
    fn finish_joining(
        &mut self,
        rank: Rank,
        plan: &Plan,
        warn: Box<dyn Fn(String)>,
    ) -> Result<(), String>;
    /// A checkpoint is being taken.
    fn save(&mut self);
    /// One takes over. After an error the job has to start again.
    fn restore(&mut self) -> Result<(), String>;
    /// A step of the loop begins.
    fn enter(&mut self, step: StepId) -> Result<(), String>;
}

/// Gives an MPI program parity checkpoints, relaunch and resume. `MPI_COMM_WORLD` holds its ranks
/// and no others, and is the program's alone.
///
/// ```no_run
/// use ftcore::{Buffer, OwnMpi};
///
/// let mut ft = OwnMpi::init();
/// let (mut cells, mut i) = (vec![0.0; 1000], 0_u64);
/// while i < 500 {
///     ft.mark(&mut [Buffer::new("cells", &mut cells), Buffer::value("i", &mut i)])?;
///     // Any MPI calls.
///     i += 1;
/// }
/// ft.finish()?;
/// # Ok::<(), ftcore::Error>(())
/// ```
pub struct OwnMpi {
    session: Session,
    steps: Loop<'static>,
    rank: Rank,
    ranks: usize,
    /// How many buffers every mark has.
    buffers: usize,
    is_restarted: bool,
    files: Option<Box<dyn OwnFiles>>,
}

impl OwnMpi {
    /// Takes the place of `MPI_Init`, with `MPI_THREAD_SERIALIZED`. It may instead follow the
    /// program's own `MPI_Init` or `MPI_Init_thread`, and the program then calls `MPI_Finalize` after
    /// [`finish`](Self::finish). If the job cannot start, the process says why and exits.
    pub fn init() -> Self {
        Self::init_with(None)
    }

    /// The same for a program whose files are put back.
    #[doc(hidden)]
    pub fn init_with(mut files: Option<Box<dyn OwnFiles>>) -> Self {
        let begun = files.as_mut().map_or(Ok(()), |files| files.begin_joining());
        let capabilities = Capabilities::native(Communication::HostMpi);
        let (mut session, job) = inside(|| Session::join_or_exit(capabilities));
        let (rank, ranks) = (job.rank(), job.ranks());
        if let Some(files) = &mut files {
            let supervisor = *session.supervisor();
            let warn = move |text| supervisor.send(ToSupervisor::Warning(text));
            if let Err(why) =
                begun.and_then(|()| files.finish_joining(rank, &job.plan, Box::new(warn)))
            {
                // The supervisor says why.
                let _ = session.leave(Err(Error::lost(why)));
                std::process::exit(0);
            }
        }
        Self { session, steps: Loop::new(job), rank, ranks, buffers: 0, is_restarted: false, files }
    }

    /// This process's rank in `MPI_COMM_WORLD`.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The size of `MPI_COMM_WORLD`.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Whether the first mark overwrites the buffers from a checkpoint, so that the program need not
    /// compute their first values.
    pub fn is_restarted(&self) -> Result<bool> {
        self.steps.job().map_or(Ok(self.is_restarted), |job| job.begins_restored())
    }

    /// Marks the top of the loop, on all ranks, with no message on its way and no epoch open.
    ///
    /// `buffers` is all that lives from one pass to the next, the loop's counter included. They
    /// are saved when a checkpoint is due. After a relaunch, the first mark overwrites them.
    /// An error has ended the job.
    pub fn mark(&mut self, buffers: &mut [Buffer]) -> Result<()> {
        let outcome = self.pass(buffers);
        if let Err(error) = &outcome {
            self.abort(error.clone());
        }
        outcome
    }

    fn pass(&mut self, buffers: &mut [Buffer]) -> Result<()> {
        let (mut is_boundary, mut saved) = (true, Ok(()));
        if let Some(job) = self.steps.job_mut() {
            self.buffers = buffers.len();
            self.is_restarted = job.begins_restored()?;
            if let Some(files) = self.files.as_mut().filter(|_| !self.is_restarted) {
                files.save();
            }
            job.protect_for_restore(buffers)?;
            job.end_setup(u64::MAX, Boundary::Committed)?;
        } else if let Some(step) = self.steps.step_mut() {
            if buffers.len() != self.buffers {
                return Err(Error::program("every mark must have the buffers of the first"));
            }
            saved = step.save(buffers);
            is_boundary = step.closed.as_ref().is_some_and(CheckpointDecision::starts_round);
            if let Some(files) = self.files.as_mut().filter(|_| is_boundary) {
                files.save();
            }
        } else {
            return Err(Error::program("the loop is marked after its end"));
        }
        let step = self.steps.pass_to_numbered(saved)?;
        let step = step.ok_or_else(|| Error::program("the loop is marked after a stop"))?;
        if step.restores > 0 {
            step.restore(buffers)?;
        }
        let files = self.files.as_mut().filter(|_| is_boundary);
        if step.restores > 0 || files.is_some() {
            if let Some(files) = files {
                if let Some(Err(why)) =
                    (self.is_restarted && step.restores > 0).then(|| files.restore())
                {
                    return step.job.start_over(why);
                }
                files.enter(step.id).map_err(Error::lost)?;
            }
            // No rank goes on before all have their state, and have left the last step.
            step.barrier(&Group::all())?;
        }
        Ok(())
    }

    /// The present pass, for output that counts once: [`Step::print`], [`Step::digest`] and
    /// [`Step::verify`]. What follows the loop belongs to the last pass.
    pub fn output(&self) -> Result<&Step<'static>> {
        let why = || Error::program("output must come between the first mark and the finish");
        self.steps.step().ok_or_else(why)
    }

    /// Ends the job with the program's own error.
    pub fn abort(&mut self, error: Error) {
        self.steps.abandon();
        // It is the caller's own error.
        let _ = self.session.leave(Err(error));
    }

    /// Takes the place of `MPI_Finalize`. Until it returns, a failure repeats the last passes.
    pub fn finish(mut self) -> Result<()> {
        if self.steps.job().is_some() {
            self.mark(&mut [])?;
        }
        let outcome = match self.steps.step_mut() {
            Some(step) => {
                step.stop();
                self.steps.pass_to_numbered(Ok(())).map(drop)
            }
            None => Ok(()),
        };
        self.session.leave(outcome)
    }
}
