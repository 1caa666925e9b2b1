//! Tells the supervisor when a program ends by itself, so that it is not taken for a lost process.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore_os::connection::{ADDRESS_VARIABLE, UNSEEN_VARIABLE};
use ftcore_proto::control::Termination;
use mpi::ffi::MPI_Comm;

use super::supervisor::SupervisorConnection;

static IS_SUPERVISED: AtomicBool = AtomicBool::new(false);
static BEFORE_ABORT: OnceLock<fn()> = OnceLock::new();

unsafe extern "C" {
    /// Unlike `atexit`, it passes on the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// For a process that has joined with a supervisor of its own.
pub(super) fn report_exits() {
    IS_SUPERVISED.store(true, Relaxed);
    // SAFETY: the handler is a function that stays loaded, and ignores its argument.
    unsafe { on_exit(exiting, std::ptr::null_mut()) };
}

/// A launcher would take a rank that leaves its peers waiting for a lost one, and the job would run again.
extern "C" fn after_main() {
    if std::env::var_os(UNSEEN_VARIABLE).is_some() && super::mpi::is_running() {
        crate::say("the program has ended without MPI_Finalize");
        // SAFETY: the handler stays loaded, and one that is added during an exit is run next.
        unsafe { on_exit(fail_unless_failed, std::ptr::null_mut()) };
    }
}

extern "C" fn fail_unless_failed(status: c_int, _: *mut c_void) {
    if status & 0xff == 0 {
        // SAFETY: null stands for all streams.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(1)
        }
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = after_main;

/// Has `function` called before the process ends in `MPI_Abort`.
pub fn call_before_abort(function: fn()) {
    BEFORE_ABORT.get_or_init(|| function);
}

fn report(exit: Termination) {
    if let Some(supervisor) = SupervisorConnection::own().filter(|_| IS_SUPERVISED.load(Relaxed)) {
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
        if let Some(function) = BEFORE_ABORT.get() {
            function();
        }
        report(Termination::Aborted(code));
        let is_unseen = std::env::var_os(UNSEEN_VARIABLE).is_some();
        libc::_exit(if is_unseen && code & 0xff == 0 { 1 } else { code })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Abort(comm: MPI_Comm, code: c_int) -> c_int {
    // SAFETY: both names are one function of MPI's, with the same conditions.
    unsafe { PMPI_Abort(comm, code) }
}
