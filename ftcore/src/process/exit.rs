//! Tells the supervisor when a program ends by itself, so that it is not taken for a lost process.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use ftcore_os::connection::ADDRESS_VARIABLE;
use ftcore_proto::control::Termination;
use mpi::ffi::MPI_Comm;

use super::supervisor::SupervisorConnection;

/// With the id of its process: a forked child has the connection too, but no place in the job.
static SUPERVISOR: OnceLock<(u32, Arc<SupervisorConnection>)> = OnceLock::new();

static BEFORE_ABORT: OnceLock<fn()> = OnceLock::new();

unsafe extern "C" {
    /// Unlike `atexit`, it passes on the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub(super) fn report_through(supervisor: Arc<SupervisorConnection>) {
    if SUPERVISOR.set((std::process::id(), supervisor)).is_ok() {
        // SAFETY: the handler is a function that stays loaded, and ignores its argument.
        unsafe { on_exit(exiting, std::ptr::null_mut()) };
    }
}

pub(super) fn call_before_abort(function: fn()) {
    BEFORE_ABORT.get_or_init(|| function);
}

fn report(exit: Termination) {
    if let Some((_, supervisor)) = SUPERVISOR.get().filter(|(pid, _)| *pid == std::process::id()) {
        supervisor.report_exit(exit);
    }
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    let status = status & 0xff;
    let strands_peers = status != 0 && super::mpi::awaits_program_finalize();
    report(if strands_peers {
        Termination::Aborted(status)
    } else {
        Termination::Returned(status)
    });
}

/// Takes the place of MPI's own, which under a launcher that survives deaths looks like one more.
/// Fortran's bindings call it by this name.
#[unsafe(no_mangle)]
unsafe extern "C" fn PMPI_Abort(comm: MPI_Comm, code: c_int) -> c_int {
    type Abort = unsafe extern "C" fn(MPI_Comm, c_int) -> c_int;
    // SAFETY: null stands for all streams, and where the symbol exists it has this signature.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"PMPI_Abort".as_ptr());
        if let Some(abort) = std::mem::transmute::<*mut c_void, Option<Abort>>(next)
            && std::env::var_os(ADDRESS_VARIABLE).is_none()
        {
            return abort(comm, code);
        }
        libc::fflush(std::ptr::null_mut());
        BEFORE_ABORT.get().inspect(|function| function());
        report(Termination::Aborted(code));
        libc::_exit(code)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Abort(comm: MPI_Comm, code: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { PMPI_Abort(comm, code) }
}
