//! Joining and leaving the job.

use std::ffi::{c_char, c_int};

use ftcore::{Error, Session};

use crate::arguments::{text, write_out};
use crate::boundary::{call_even_after_error, code, enter, has_joined, loop_call};
use crate::carrier::CARRIER;
use crate::context::{Context, ProgramStage};
use crate::mpi_init;

fn initialise(join: impl FnOnce() -> Context) -> c_int {
    code(enter(|slot| {
        if let Some(context) = slot {
            return Err(context.record_error(Error::program("ftcore is initialised twice")));
        }
        *slot = Some(join());
        Ok(())
    }))
}

/// Takes the place of `MPI_Init` in a program that communicates through ftcore alone. A spare
/// waits in here until it gets a rank. If the job cannot start, the process says why and exits.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_init() -> c_int {
    initialise(|| {
        let (session, job) = Session::join();
        // SAFETY: the handler is a function that stays loaded.
        unsafe { libc::atexit(leave_at_exit) };
        let (rank, ranks) = (job.rank(), job.ranks());
        Context::new(Some(session), ProgramStage::Setup(job), rank, ranks)
    })
}

/// An early exit is the program's mistake, and must not pass for a failure to recover from.
extern "C" fn leave_at_exit() {
    // An error has gone to the supervisor.
    let _ = enter(|slot| match slot.as_mut().filter(|context| context.pid == std::process::id()) {
        Some(Context { session: Some(session), pending_error, .. }) => {
            session.leave(pending_error.take().filter(|e| !e.is_interruption()).map_or(Ok(()), Err))
        }
        _ => Ok(()),
    });
}

/// Takes the place of `MPI_Init` in a program that keeps its own MPI calls. The thread level is
/// `MPI_THREAD_SERIALIZED`. It may instead follow the program's own `MPI_Init` or
/// `MPI_Init_thread`, and the program then calls `MPI_Finalize` after `ftcore_finalize`. If the job
/// cannot start, the process says why and exits.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_init_mpi() -> c_int {
    initialise(|| match CARRIER.get().filter(|carrier| carrier.is_wanted()) {
        Some(&carrier) => {
            let owns_mpi = !carrier.is_active();
            carrier.start();
            mpi_init::carried(carrier, owns_mpi)
        }
        None => mpi_init::on_host_mpi(),
    })
}

/// For the calls that may follow a plain `MPI_Init`.
pub(crate) fn join_after_mpi_init() {
    // With no context, the call that follows says what is missing.
    let _ = enter(|slot| {
        if slot.is_none() && !has_joined() {
            *slot = mpi_init::after_mpi_init(ftcore_finalize);
        }
        Ok(())
    });
}

/// Takes the place of `MPI_Finalize`. It returns any error that has ended the job.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_finalize() -> c_int {
    code(loop_call(|context, so_far| {
        // After this call no failure repeats any output.
        // SAFETY: null stands for all streams.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        so_far.or_else(|error| if error.is_interruption() { Ok(()) } else { Err(error) })?;
        if let ProgramStage::Carried { carrier, owns_mpi } = context.state {
            // A program that started MPI itself may communicate until it finalises that.
            if owns_mpi {
                carrier.finish();
            }
            return Ok(());
        }
        context.windows.discard_step();
        context.is_finalized = true;
        match (context.state.take(), &mut context.session) {
            (ProgramStage::OwnMpi(run), _) => run.finish(),
            (_, session) => session.as_mut().map_or(Ok(()), |session| session.leave(Ok(()))),
        }
    }))
}

/// Ends the whole job with status 1 and this message, and does not return. Unlike a crash, it is
/// not recovered from. After `FTCORE_FAILURE` the program's data means nothing, so then it does
/// return, as it does before `ftcore_init`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_abort(message: *const c_char) -> c_int {
    // SAFETY: `message` is null, or ends in a NUL.
    let error = unsafe { text(message) }.map_or_else(|error| error, Error::program);
    let outcome = enter(|slot| match slot {
        None => Err(error),
        Some(context) => match context.pending_error.clone().unwrap_or(error) {
            first if first.is_interruption() => Err(first),
            first => {
                context.fail(&first);
                Ok(())
            }
        },
    });
    // The status is the supervisor's to give, and any other would make `mpirun` complain.
    outcome.err().unwrap_or_else(|| std::process::exit(0))
}

/// `MPI_Comm_rank`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_comm_rank(rank: *mut c_int) -> c_int {
    call_even_after_error("ftcore_comm_rank", |context| {
        // SAFETY: `rank` is null, or valid for writing.
        unsafe { write_out(rank, context.rank.index() as c_int) }
    })
}

/// `MPI_Comm_size`: the ranks that run the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_comm_size(size: *mut c_int) -> c_int {
    call_even_after_error("ftcore_comm_size", |context| {
        // SAFETY: `size` is null, or valid for writing.
        unsafe { write_out(size, context.ranks as c_int) }
    })
}
