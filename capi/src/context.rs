//! What the library knows between two calls.

use std::time::{Duration, Instant};

use ftcore::{Error, Explicit, Job, OwnMpi, Rank, Result, Session, Step};

use crate::buffers::Buffers;
use crate::windows::Windows;

/// After this many waits that failed in one step, over this long, the program is taken to poll for
/// ever. They return at once, so a step that merely has many is soon through them.
const MAX_FAILED_WAITS: u64 = 1_000_000;
const MAX_POLLING_TIME: Duration = Duration::from_secs(5);

/// How far the program has got, and in which style.
pub(crate) enum LoopState {
    Setup(&'static mut Job),
    Loop(Box<Step<'static>>),
    Explicit(Explicit<'static>),
    OwnMpi(OwnMpi),
    Over,
}

impl LoopState {
    /// The step, for communication.
    pub fn step(&mut self) -> Result<&mut Step<'static>> {
        Err(Error::program(match self {
            Self::Loop(step) => return Ok(step),
            Self::Explicit(run) => return run.step(),
            Self::OwnMpi(_) => "after ftcore_init_mpi, the program makes its own MPI calls",
            Self::Setup(_) => "this cannot come before the loop: see ftcore_phases",
            Self::Over => "this cannot come after the loop: see ftcore_phases",
        }))
    }

    /// The step, for output.
    pub fn output(&mut self) -> Result<&Step<'static>> {
        match self {
            Self::OwnMpi(run) => run.output(),
            state => state.step().map(|step| &*step),
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Over)
    }
}

pub(crate) struct Context {
    /// `None` where `OwnMpi` has it.
    pub session: Option<Session>,
    pub state: LoopState,
    pub rank: Rank,
    pub ranks: usize,
    pub windows: Windows,
    pub buffers: Buffers,
    /// The first error since the top of the loop.
    pub pending_error: Option<Error>,
    /// When a wait first failed in this step, and how many have.
    pub failed_waits: Option<(Instant, u64)>,
    /// A forked child has the context too, but no place in the job.
    pub pid: u32,
}

impl Context {
    pub fn new(session: Option<Session>, state: LoopState, rank: Rank, ranks: usize) -> Self {
        let (windows, buffers, pending_error, failed_waits) = Default::default();
        let pid = std::process::id();
        Self { session, state, rank, ranks, windows, buffers, pending_error, failed_waits, pid }
    }

    /// Lets remote accesses in for the length of `wait`, and then hands over what was fetched from
    /// the targets that it has `completed`.
    pub fn wait<T>(
        &mut self,
        completed: impl Fn(Rank) -> bool,
        wait: impl FnOnce(&mut Step) -> Result<T>,
    ) -> Result<T> {
        self.windows.release();
        let step = self.state.step()?;
        let value = wait(step)?;
        self.windows.hold(step)?;
        self.windows.deliver(step, completed).map(|()| value)
    }

    /// Makes a step that has just begun ready for the program.
    pub fn open_step(&mut self) -> Result<()> {
        let step = self.state.step()?;
        step.restore(&mut self.buffers.lend()?)?;
        self.windows.hold(step)
    }

    /// Completes the step's accesses, and leaves it ready to end.
    pub fn close_step(&mut self, so_far: Result<()>) -> Result<()> {
        let closed = so_far.and_then(|()| self.wait(|_| true, |step| step.close()));
        self.windows.discard_step();
        closed?;
        self.state.step()?.save(&self.buffers.lend()?)
    }

    /// Ends the job.
    pub fn fail(&mut self, error: &Error) {
        self.windows.discard_step();
        self.pending_error = Some(error.clone());
        if let LoopState::OwnMpi(mut run) = self.state.take() {
            run.abort(error.clone());
        }
        // It is the same error.
        let _ = self.session.as_mut().map(|session| session.leave(Err(error.clone())));
    }

    /// A program that polls, and ignores return codes, never gets to the top of its loop.
    pub fn count_failed_wait(&mut self) {
        let (since, count) = self.failed_waits.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        if *count < MAX_FAILED_WAITS || since.elapsed() < MAX_POLLING_TIME {
            return;
        }
        match self.pending_error.clone() {
            Some(error) if error.is_interruption() => {
                eprintln!(
                    "ftcore: rank {} keeps polling after FTCORE_FAILURE, so it has to be replaced",
                    self.rank
                );
                // SAFETY: no memory is involved.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            Some(error) => self.fail(&error),
            None => {}
        }
    }
}
