//! A hold on a process of this host that stays good when its id is used again.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::time::Duration;

pub(crate) struct Pid {
    pid: libc::pid_t,
    /// `None` on kernels before 5.3, or when descriptors have run out.
    handle: Option<OwnedFd>,
}

impl Pid {
    /// `None` if the process has gone already.
    pub fn hold(pid: u32) -> Option<Self> {
        let pid = libc::pid_t::try_from(pid).ok().filter(|&pid| pid > 1)?;
        // SAFETY: the calls take no pointers, and a descriptor that one returns is ours alone.
        unsafe {
            let fd = libc::syscall(libc::SYS_pidfd_open, pid, 0);
            let handle = (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as _));
            (handle.is_some() || libc::kill(pid, 0) == 0).then_some(Self { pid, handle })
        }
    }

    pub fn kill(&self) {
        // SAFETY: the signal's information may be null.
        unsafe {
            match &self.handle {
                Some(fd) => libc::syscall(
                    libc::SYS_pidfd_send_signal,
                    fd.as_raw_fd(),
                    libc::SIGKILL,
                    ptr::null::<u8>(),
                    0,
                ),
                None => libc::kill(self.pid, libc::SIGKILL).into(),
            };
        }
    }

    /// Waits for the process to end.
    pub fn await_exit(&self, limit: Duration) {
        if let Some(fd) = &self.handle {
            let mut watched = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the pointer is to one live `pollfd`.
            unsafe { libc::poll(&mut watched, 1, limit.as_millis() as _) };
        }
    }

    /// Collects the process if it has ended and, `mpirun` having died, is this one's child.
    pub fn reap(&self) {
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(self.pid, ptr::null_mut(), libc::WNOHANG) };
    }
}

/// Makes this process the parent of its descendants' orphans.
pub(super) fn prepare_to_supervise() {
    // SAFETY: no memory is involved, and failure is harmless.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
}

/// Undoes what a parent can pass on that keeps a supervisor from working: blocked signals, and an
/// ignored `SIGCHLD`. Call it before any thread is started.
pub fn reset_signals() {
    keep_children();
    unblock_signals();
}

/// While `SIGCHLD` is ignored, the kernel discards the status of every child.
pub(super) fn keep_children() {
    // SAFETY: `sigaction` is plain data, and the new action may be null.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_IGN {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
    }
}

/// For the calling thread. It is safe between a fork and an exec.
pub(super) fn unblock_signals() {
    // SAFETY: `sigset_t` is plain data, and the old mask may be null.
    unsafe {
        let mut none: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, ptr::null_mut());
    }
}
