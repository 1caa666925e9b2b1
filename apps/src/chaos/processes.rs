//! Signals that can reach only this command's own descendants.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, pidfd_open, pidfd_send_signal,
    set_child_subreaper, waitpid,
};

/// How long processes that were sent `SIGKILL` may take to go.
const DYING: Duration = Duration::from_secs(2);

/// A hold on a live descendant, which stays good if its id is used again.
pub struct Descendant {
    pid: u32,
    handle: OwnedFd,
}

/// A process's state and its parent.
fn status(pid: u32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

fn as_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

impl Descendant {
    /// `None` for a process that has ended, or that this one did not start, such as one whose id
    /// belongs to another host.
    pub fn hold(pid: u32) -> Option<Self> {
        let handle = pidfd_open(as_pid(pid)?, PidfdFlags::empty()).ok()?;
        let (state, parent) = status(pid)?;
        let mut ancestors = std::iter::successors(Some(parent), |&pid| Some(status(pid)?.1));
        (state != 'Z' && ancestors.any(|pid| pid == std::process::id()))
            .then_some(Self { pid, handle })
    }

    /// False if it has gone.
    pub fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.handle, signal).is_ok()
    }

    /// The store that it has open below `stores`.
    pub fn store(&self, stores: &Path) -> Option<PathBuf> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).ok()?.flatten();
        let mut files = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
        let heap = files.find(|file| file.starts_with(stores) && file.ends_with("heap"))?;
        heap.parent().map(Path::to_owned)
    }
}

/// Makes whatever a job leaves behind a child of this process.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Ends the processes that outlived a job, and names them.
pub fn end_orphans() -> Vec<String> {
    let mut left = Vec::new();
    // An orphan's own children arrive when it has gone, hence the rounds.
    for _ in 0..3 {
        let orphans = await_orphans();
        for orphan in orphans.iter().filter_map(|&pid| Descendant::hold(pid)) {
            let name = fs::read_to_string(format!("/proc/{}/comm", orphan.pid)).unwrap_or_default();
            left.push(format!("process {} ({})", orphan.pid, name.trim()));
            orphan.signal(Signal::KILL);
        }
    }
    left
}

/// The children that have not ended in a while.
fn await_orphans() -> Vec<u32> {
    let start = Instant::now();
    loop {
        let listed = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        let children: Vec<u32> =
            listed.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
        if children.is_empty() || start.elapsed() > DYING {
            return children;
        }
        for &child in &children {
            let _ = as_pid(child).map(|child| waitpid(Some(child), WaitOptions::NOHANG));
        }
        thread::sleep(Duration::from_millis(2));
    }
}
