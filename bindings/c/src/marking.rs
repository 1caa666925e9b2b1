//! The top of the loop.

use std::ffi::c_int;

use ftcore::{Error, Phase, Protocol, Result};

use crate::arguments::{non_negative, write_out};
use crate::boundary::{call, code, loop_call};
use crate::constants::{FTCORE_FINISH, FTCORE_FOREVER, FTCORE_SETUP};
use crate::context::{Context, LoopState};

impl Context {
    /// Ends the step, if there is one, and begins the next that the program is to run.
    fn advance(&mut self, mut so_far: Result<()>, count: i64, phases: bool) -> Result<Option<i64>> {
        loop {
            if let LoopState::Loop(_) = self.state {
                so_far = self.close_step(so_far);
            }
            let job = match self.state.take() {
                LoopState::Loop(step) => step.end(so_far)?,
                LoopState::Setup(job) if job.protocol() == Protocol::Abft => {
                    return Err(Error::input(
                        "--protocol abft needs a program that repairs itself",
                    ));
                }
                LoopState::Setup(job) => {
                    so_far?;
                    job.protect(&self.buffers.lend()?)?;
                    job.start_loop(match count {
                        FTCORE_FOREVER => u64::MAX,
                        _ => non_negative("the count of steps", count)? as u64,
                    })?;
                    job
                }
                state => {
                    self.state = state;
                    so_far?;
                    return Err(Error::program("a job has one loop, which follows ftcore_init"));
                }
            };
            let Some(step) = job.begin_step()? else { return Ok(None) };
            let number = match step.phase() {
                Phase::Step(index) => index as i64,
                Phase::Setup => FTCORE_SETUP,
                _ => FTCORE_FINISH,
            };
            self.state = LoopState::Loop(Box::new(step));
            // Without its borrows the program must not run: a restore would miss what it wrote.
            so_far = self.open_step();
            if so_far.is_ok() && (phases || number >= 0) {
                return Ok(Some(number));
            }
        }
    }
}

/// `step` must be null, or valid for writing.
unsafe fn next(count: i64, step: *mut i64, phases: bool) -> c_int {
    let has_step = loop_call(|context, so_far| match context.advance(so_far, count, phases)? {
        // SAFETY: the caller's promise.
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
    // SAFETY: the caller's promise.
    unsafe { next(count, step, false) }
}

/// As `ftcore_loop`, with the steps `FTCORE_SETUP` and `FTCORE_FINISH` around the numbered ones,
/// for the communication that comes before and after them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_phases(count: i64, step: *mut i64) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { next(count, step, true) }
}

/// Makes this the last numbered step. All ranks call it, in the same step.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_stop() -> c_int {
    call("ftcore_stop", |context| context.state.step().map(|step| step.stop()))
}

/// After `ftcore_init_mpi`: marks the top of the loop, on all ranks, with no message on its way and
/// no epoch open. It saves the protected buffers when that is due. After a relaunch, the first
/// mark overwrites them.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_mark() -> c_int {
    code(loop_call(|context, so_far| match (so_far, &mut context.state) {
        (Ok(()), LoopState::OwnMpi(run)) => run.mark(&mut context.buffers.lend()?),
        (so_far, _) => so_far.and(Err(Error::program("ftcore_mark goes with ftcore_init_mpi"))),
    }))
}
