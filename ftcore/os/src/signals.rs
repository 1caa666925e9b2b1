//! The dispositions and masks of signals.

use std::ffi::c_int;
use std::{mem, ptr};

/// The signals that ask a job to stop.
pub const STOP_SIGNALS: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGUSR1];

/// `SIG_DFL`, `SIG_IGN` or a handler.
pub fn disposition(number: c_int) -> libc::sighandler_t {
    // SAFETY: `sigaction` is plain data, and with no new action nothing is changed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(number, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

/// Blocks or unblocks the [`STOP_SIGNALS`] in this thread. It allocates nothing, so it may follow a `fork`.
pub fn mask_stop_signals(how: c_int) {
    // SAFETY: the set is plain data, and is emptied before it is used.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut set);
        for number in STOP_SIGNALS {
            libc::sigaddset(&mut set, number);
        }
        libc::pthread_sigmask(how, &set, ptr::null_mut());
    }
}

/// Undoes what a parent can pass on that keeps a supervisor from working: blocked signals, and an
/// ignored `SIGCHLD`. Call it before any thread is started.
pub fn reset_signals() {
    keep_children();
    unblock_signals();
}

/// While `SIGCHLD` is ignored, the kernel discards the status of every child.
pub fn keep_children() {
    if disposition(libc::SIGCHLD) == libc::SIG_IGN {
        // SAFETY: no memory is involved.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }
}

/// For the calling thread. It is safe between a fork and an exec.
pub fn unblock_signals() {
    // SAFETY: `sigset_t` is plain data, and the old mask may be null.
    unsafe {
        let mut none: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, ptr::null_mut());
    }
}

/// Runs `work` with all signals blocked but those of a crash. The threads that it starts keep that
/// mask, so that a program's signals go to the program's own threads.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: `sigset_t` is plain data, and both sets are live locals.
    unsafe {
        let (mut all, mut old): (libc::sigset_t, libc::sigset_t) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        for crash in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
            libc::sigdelset(&mut all, crash);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut old);
        let value = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, ptr::null_mut());
        value
    }
}
