//! What the library knows between two calls.

use std::time::{Duration, Instant};

use ftcore::{Error, Explicit, Job, Loop, OwnMpi, Rank, Result, Session, Step};

use crate::buffers::Buffers;
use crate::carrier::MpiLayer;
use crate::window_table::WindowTable;

/// After this many waits that failed in one step, over this long, the program is taken to poll for
/// ever. They return at once, so a step that merely has many is soon through them.
const MAX_FAILED_WAITS: u64 = 1_000_000;
const MAX_POLLING_TIME: Duration = Duration::from_secs(5);

/// For messages about calls that deadlock or do not match.
const CALL_NAMES: &[(&str, &str)] = &[
    ("close", "the top of the loop"),
    ("gsync", "ftcore_win_fence"),
    ("lock", "ftcore_win_lock"),
    ("unlock", "ftcore_win_unlock"),
    ("unlock_all", "ftcore_win_unlock_all"),
    ("flush", "ftcore_win_flush"),
    ("flush_all", "ftcore_win_flush_all"),
    ("start", "ftcore_win_start"),
    ("complete", "ftcore_win_complete"),
    ("wait", "ftcore_win_wait"),
    ("barrier", "ftcore_barrier"),
    ("broadcast", "ftcore_bcast"),
    ("reduce", "ftcore_reduce"),
    ("all_reduce", "ftcore_allreduce"),
    ("gather", "ftcore_gather"),
    ("all_gather", "ftcore_allgather"),
    ("all_to_all", "ftcore_alltoall"),
];

const AFTER_LOOP: &str = "this cannot come after the loop, where no failure is recovered from: move \
                          it into the step FTCORE_FINISH of ftcore_phases";

/// How far the program has got, and in which style.
pub(crate) enum ProgramStage {
    Setup(&'static mut Job),
    Loop(Loop<'static>),
    Explicit(Explicit<'static>),
    OwnMpi(OwnMpi),
    /// `owns_mpi` if `ftcore_init_mpi` took the place of `MPI_Init`.
    Carried {
        carrier: &'static dyn MpiLayer,
        owns_mpi: bool,
    },
    Over,
}

impl ProgramStage {
    /// The step, for communication.
    pub fn step(&mut self) -> Result<&mut Step<'static>> {
        Err(Error::program(match self {
            Self::Loop(steps) => match steps.step_mut() {
                Some(step) => return Ok(step),
                None => AFTER_LOOP,
            },
            Self::Explicit(run) => return run.step(),
            Self::OwnMpi(_) | Self::Carried { .. } => "the program makes its own MPI calls",
            Self::Setup(_) => {
                "this cannot come before the loop, since a replacement runs that code alone: move it \
                 into the step FTCORE_SETUP of ftcore_phases"
            }
            Self::Over => AFTER_LOOP,
        }))
    }

    /// Whether a program that communicates through ftcore is before or after its steps.
    pub fn is_outside_loop(&mut self) -> bool {
        match self {
            Self::Setup(_) | Self::Over => true,
            Self::Explicit(run) => run.step().is_err(),
            Self::Loop(_) | Self::OwnMpi(_) | Self::Carried { .. } => false,
        }
    }

    /// Shows `tell` the step, for output.
    pub fn output(&mut self, mut tell: impl FnMut(&Step)) -> Result<()> {
        match self {
            Self::OwnMpi(run) => run.output().map(tell),
            Self::Carried { carrier, .. } => {
                carrier.output(&mut tell);
                Ok(())
            }
            state => state.step().map(|step| tell(step)),
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Over)
    }
}

pub(crate) struct Context {
    /// `None` where `OwnMpi` has it.
    pub session: Option<Session>,
    pub state: ProgramStage,
    pub rank: Rank,
    pub ranks: usize,
    pub windows: WindowTable,
    pub buffers: Buffers,
    /// The first error since the top of the loop.
    pub pending_error: Option<Error>,
    /// When a wait first failed in this step, and how many have.
    pub failed_waits: Option<(Instant, u64)>,
    pub is_finalized: bool,
    /// A forked child inherits the context, but is not a rank.
    pub pid: u32,
}

impl Context {
    pub fn new(
        session: Option<Session>,
        mut state: ProgramStage,
        rank: Rank,
        ranks: usize,
    ) -> Self {
        if let ProgramStage::Setup(job) = &mut state {
            job.rename_calls(CALL_NAMES);
        }
        let (windows, buffers, pending_error, failed_waits, is_finalized) = Default::default();
        let pid = std::process::id();
        Self {
            session,
            state,
            rank,
            ranks,
            windows,
            buffers,
            pending_error,
            failed_waits,
            is_finalized,
            pid,
        }
    }

    /// Lets remote accesses in during `wait`. Then copies what was fetched from the targets that it
    /// has `completed` to the program's buffers.
    pub fn wait<T>(
        &mut self,
        completed: impl Fn(Rank) -> bool,
        wait: impl FnOnce(&mut Step) -> Result<T>,
    ) -> Result<T> {
        self.windows.release();
        let step = self.state.step()?;
        let value = wait(step)?;
        self.windows.borrow_all(step)?;
        self.windows.deliver_fetches(step, completed).map(|()| value)
    }

    /// Makes a step that has just begun ready for the program.
    pub fn open_step(&mut self) -> Result<()> {
        let step = self.state.step()?;
        step.restore(&mut self.buffers.lend()?)?;
        self.windows.borrow_all(step)
    }

    /// Completes the step's accesses, and leaves it ready to end.
    pub fn close_step(&mut self, so_far: Result<()>) -> Result<()> {
        let closed = so_far.and_then(|()| self.windows.check_epochs_closed());
        let closed = closed.and_then(|()| self.wait(|_| true, |step| step.close()));
        self.windows.discard_step();
        closed?;
        self.state.step()?.save(&self.buffers.lend()?)
    }

    /// Keeps the first error since the top of the loop, and returns it.
    ///
    /// Unless it may be a recovery's doing, it ends the job at once: a program that ignores the
    /// code may well crash or hang before it gets to the top of its loop.
    pub fn record_error(&mut self, error: Error) -> Error {
        if let Some(first) = &self.pending_error {
            return first.clone();
        }
        if self.is_finalized {
            // The supervisor no longer listens to this rank.
            ftcore::say(format!("rank {}, after ftcore_finalize: {error}", self.rank));
        }
        if error.is_interruption() || self.state.step().is_ok_and(|step| step.is_recovering()) {
            self.pending_error = Some(error.clone());
        } else {
            self.fail(&error);
        }
        error
    }

    /// Ends the job.
    pub fn fail(&mut self, error: &Error) {
        self.windows.discard_step();
        self.pending_error = Some(error.clone());
        match self.state.take() {
            ProgramStage::OwnMpi(mut run) => run.abort(error.clone()),
            ProgramStage::Carried { carrier, .. } => carrier.fail(error),
            _ => {}
        }
        // `leave` only returns the error that it is given.
        let _ = self.session.as_mut().map(|session| session.leave(Err(error.clone())));
    }

    /// Bounds the polling of a program that ignores return codes, and so would never get to the top
    /// of its loop.
    pub fn count_failed_wait(&mut self) {
        let (since, count) = self.failed_waits.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        if *count < MAX_FAILED_WAITS || since.elapsed() < MAX_POLLING_TIME {
            return;
        }
        match self.pending_error.clone() {
            Some(error) if error.is_interruption() => {
                ftcore::say(format!(
                    "rank {} keeps polling after FTCORE_FAILURE, so it has to be replaced",
                    self.rank
                ));
                // SAFETY: no memory is involved.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            Some(error) => self.fail(&error),
            None => {}
        }
    }
}
