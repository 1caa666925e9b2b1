//! The top of the loop.

use std::ffi::c_int;

use ftcore::{Boundary, Error, Loop, Phase, Protocol, Result};

use crate::arguments::{non_negative, write_out};
use crate::boundary::{call, code, loop_call};
use crate::constants::{FTCORE_FINISH, FTCORE_FOREVER, FTCORE_SETUP};
use crate::context::{Context, ProgramStage};
use crate::job::join_after_mpi_init;

#[derive(Clone, Copy)]
struct Style {
    has_phases: bool,
    boundary: Boundary,
}

impl Context {
    fn start_loop(&mut self, count: i64, boundary: Boundary) -> Result<()> {
        let ProgramStage::Setup(job) = &mut self.state else {
            return Err(Error::program("a job has one loop, which follows ftcore_init"));
        };
        if job.protocol() == Protocol::Abft {
            return Err(Error::input("--protocol abft needs a program that repairs itself"));
        }
        job.protect(&self.buffers.lend()?)?;
        let count = match count {
            FTCORE_FOREVER => u64::MAX,
            _ => non_negative("the count of steps", count)? as u64,
        };
        job.end_setup(count, boundary)?;
        if let ProgramStage::Setup(job) = self.state.take() {
            self.state = ProgramStage::Loop(Loop::new(job));
        }
        Ok(())
    }

    /// Ends the step, if there is one, and begins the next that the program is to run.
    fn advance(&mut self, mut so_far: Result<()>, count: i64, style: Style) -> Result<Option<i64>> {
        if let ProgramStage::Loop(_) = self.state {
            so_far = self.close_step(so_far);
        } else {
            so_far.clone()?;
            self.start_loop(count, style.boundary)?;
        }
        loop {
            let ProgramStage::Loop(steps) = &mut self.state else { unreachable!("it has started") };
            let Some(step) = steps.pass(so_far)? else {
                self.state = ProgramStage::Over;
                return Ok(None);
            };
            let number = match step.phase() {
                Phase::Step(index) => index as i64,
                Phase::Setup => FTCORE_SETUP,
                _ => FTCORE_FINISH,
            };
            // Without its borrows the program must not run: a restore would miss what it wrote.
            so_far = self.open_step();
            if so_far.is_ok() && (style.has_phases || number >= 0) {
                return Ok(Some(number));
            }
            so_far = self.close_step(so_far);
        }
    }
}

/// # Safety
/// `step` is null, or valid for writing.
unsafe fn next(count: i64, step: *mut i64, style: Style) -> c_int {
    let has_step = loop_call(|context, so_far| match context.advance(so_far, count, style)? {
        // SAFETY: `step` is null, or valid for writing.
        Some(number) => unsafe { write_out(step, number) }.map(|()| true),
        None => Ok(false),
    });
    has_step.unwrap_or(false).into()
}

/// The loop's condition: `while (ftcore_loop(count, &step))`. It ends the step before with a
/// fence, checkpoints or recovers, and returns 1 with the number of the step to run, which after a
/// failure may be an earlier one. It returns 0 at the end, and after an error, which
/// `ftcore_finalize` returns. Leave the loop in no other way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_loop(count: i64, step: *mut i64) -> c_int {
    // SAFETY: `step` is null, or valid for writing.
    unsafe { next(count, step, Style { has_phases: false, boundary: Boundary::Fenced }) }
}

/// As `ftcore_loop`, with the steps `FTCORE_SETUP` and `FTCORE_FINISH` around the numbered ones,
/// for the communication that comes before and after them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_phases(count: i64, step: *mut i64) -> c_int {
    // SAFETY: `step` is null, or valid for writing.
    unsafe { next(count, step, Style { has_phases: true, boundary: Boundary::Fenced }) }
}

/// As `ftcore_loop`, with no fence between iterations, and a `count` that may differ from rank to
/// rank. It completes this rank's accesses, and waits for others only when a checkpoint is due.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_free_loop(count: i64, step: *mut i64) -> c_int {
    // SAFETY: `step` is null, or valid for writing.
    unsafe { next(count, step, Style { has_phases: false, boundary: Boundary::Free }) }
}

/// As `ftcore_free_loop`, with the steps `FTCORE_SETUP` before it and `FTCORE_FINISH` once every
/// rank has left it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_free_phases(count: i64, step: *mut i64) -> c_int {
    // SAFETY: `step` is null, or valid for writing.
    unsafe { next(count, step, Style { has_phases: true, boundary: Boundary::Free }) }
}

/// Makes this the last numbered step. All ranks call it, in the same step; in a free loop, each when
/// it has done.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_stop() -> c_int {
    call("ftcore_stop", |context| context.state.step().map(|step| step.stop()))
}

/// Marks the top of the loop of a program that makes its own MPI calls, with no request pending and
/// no epoch open but `MPI_Win_lock_all`. It saves the protected buffers when that is due. The first
/// mark waits for all ranks, and overwrites the buffers if the job goes on from a checkpoint.
/// Where the program is not logged, every mark waits for all ranks, and no message may be on its way.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_mark() -> c_int {
    join_after_mpi_init();
    code(loop_call(|context, so_far| match (so_far, &mut context.state) {
        (Ok(()), ProgramStage::OwnMpi(run)) => run.mark(&mut context.buffers.lend()?),
        (Ok(()), ProgramStage::Carried { carrier, .. }) => {
            context.buffers.lend().map(|mut buffers| carrier.mark(&mut buffers))
        }
        (so_far, _) => so_far.and(Err(needs_own_mpi("ftcore_mark"))),
    }))
}

/// Returns 1 if the first `ftcore_mark` is going to overwrite the protected buffers, so that their
/// first values need not be computed, and else 0.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_restarted() -> c_int {
    join_after_mpi_init();
    let mut is_restarted = false;
    call("ftcore_restarted", |context| {
        is_restarted = match &context.state {
            ProgramStage::OwnMpi(run) => run.is_restarted()?,
            ProgramStage::Carried { carrier, .. } => carrier.is_restarted(),
            _ => return Err(needs_own_mpi("it")),
        };
        Ok(())
    });
    is_restarted.into()
}

fn needs_own_mpi(call: &str) -> Error {
    Error::program(format!("{call} goes with ftcore_init_mpi or MPI_Init"))
}
