//! A hold on a process of this host that stays good when its id is used again.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, PidfdFlags, Signal, WaitOptions};

use crate::directory;

pub struct Pid {
    pid: process::Pid,
    /// `None` on kernels before 5.3, or when descriptors have run out.
    handle: Option<OwnedFd>,
}

impl Pid {
    /// `None` if the process has gone already.
    pub fn hold(pid: u32) -> Option<Self> {
        let pid = process::Pid::from_raw(pid.try_into().ok()?).filter(|pid| !pid.is_init())?;
        let handle = process::pidfd_open(pid, PidfdFlags::empty()).ok();
        (handle.is_some() || process::test_kill_process(pid).is_ok())
            .then_some(Self { pid, handle })
    }

    /// Does nothing if the process has gone.
    pub fn kill(&self) {
        let _ = match &self.handle {
            Some(handle) => process::pidfd_send_signal(handle, Signal::KILL),
            None => process::kill_process(self.pid, Signal::KILL),
        };
    }

    /// Waits for the process to end.
    pub fn await_exit(&self, limit: Duration) {
        if let Some((handle, limit)) = self.handle.as_ref().zip(Timespec::try_from(limit).ok()) {
            let _ = poll(&mut [PollFd::new(handle, PollFlags::IN)], Some(&limit));
        }
    }

    /// True only if all threads of the process with this id have ended. Without a handle, that
    /// shows once it has been collected.
    pub fn is_gone(pid: u32) -> bool {
        let Some(pid) = pid.try_into().ok().and_then(process::Pid::from_raw) else { return false };
        match process::pidfd_open(pid, PidfdFlags::empty()) {
            Ok(handle) => {
                poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&Timespec::default()))
                    == Ok(1)
            }
            Err(_) => process::test_kill_process(pid) == Err(Errno::SRCH),
        }
    }

    /// Collects the process if it has ended and, `mpirun` having died, is this one's child.
    pub fn reap(&self) {
        let _ = process::waitpid(Some(self.pid), WaitOptions::NOHANG);
    }
}

/// The kernel's id of this process. In a restored one, the C library's `getpid` gives its image's.
pub fn own() -> u32 {
    process::getpid().as_raw_nonzero().get() as u32
}

/// Makes this process the parent of its descendants' orphans. Without that, init collects them.
pub fn adopt_orphans() {
    let _ = process::set_child_subreaper(Some(process::getpid()));
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let list = |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok();
    let lists = threads_of(pid).into_iter().filter_map(list);
    lists.collect::<String>().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// All processes below one, each parent before its children.
pub fn descendants_of(pid: u32) -> Vec<u32> {
    children_of(pid).into_iter().flat_map(family_of).collect()
}

/// The same, after the process itself.
pub fn family_of(pid: u32) -> Vec<u32> {
    [vec![pid], descendants_of(pid)].concat()
}

/// Has a command inherit no descriptor but its standard streams.
pub fn without_descriptors(command: &mut Command) -> &mut Command {
    let mark = || {
        // SAFETY: it only sets a flag. Before Linux 5.11 it fails, and the descriptors are inherited.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    };
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(mark) }
}

pub fn threads_of(pid: u32) -> Vec<u32> {
    directory::numbers(format!("/proc/{pid}/task"))
}

pub fn descriptors_of(pid: u32) -> Vec<i32> {
    directory::numbers(format!("/proc/{pid}/fd"))
}

/// Whether its first thread has ended.
pub fn is_zombie(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    status.rsplit_once(')').is_some_and(|(_, rest)| rest.starts_with(" Z"))
}
