//! Whether a job fits on this machine.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytesize::ByteSize;

use crate::options::Protocol;
use crate::parity::Holding;
use crate::plan::Plan;
use crate::{Error, Result};

/// About what a process takes with MPI started.
const PROCESS: f64 = 12e6;

/// The memory that the largest rank needs, as far as it is known beforehand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The bytes that a checkpoint saves.
    pub state: u64,
    /// All its other bytes: scratch, work space and the accesses of one epoch.
    pub other: u64,
}

/// What a job takes of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// Its processes, spares included.
    pub slots: usize,
    /// The memory of those processes and their stores, without logs.
    pub memory_bytes: u64,
}

impl Needs {
    /// Checks the options, but not whether the job fits on this machine.
    pub fn of(options: &crate::Options, footprint: Footprint) -> Result<Self> {
        let plan = Plan::new(options)?;
        let (live, stores) = memory(&plan, footprint);
        Ok(Self { slots: plan.processes(), memory_bytes: (live + stores) as u64 })
    }
}

/// The bytes of all processes, and of all stores.
fn memory(plan: &Plan, footprint: Footprint) -> (f64, f64) {
    let live = plan.steppers() as f64 * (footprint.state as f64 + footprint.other as f64)
        + PROCESS * plan.processes() as f64;
    (live, footprint.state as f64 * stored_states(plan))
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Refuses a job that cannot fit. Returns the memory that is left for each rank's log.
pub(super) fn check(plan: &Plan, footprint: Footprint, store_directory: &Path) -> Result<u64> {
    let ranks = plan.steppers() as f64;
    let (live, stores) = memory(plan, footprint);
    let size = |bytes: f64| ByteSize(bytes as u64);
    let memory = available_memory().map_or(f64::INFINITY, |bytes| bytes as f64);
    if live + stores > memory {
        return Err(Error::input(format!(
            "the job needs {} of memory ({} for its {} processes, {} for checkpoints and parity), but {} is available",
            size(live + stores),
            size(live),
            plan.processes(),
            size(stores),
            size(memory)
        )));
    }
    if let Some(free) = free_space(store_directory).filter(|&free| stores > free as f64) {
        return Err(Error::input(format!(
            "checkpoints and parity need {} of memory, but {} has {} free; choose another --store-dir",
            size(stores),
            store_directory.parent().unwrap_or(store_directory).display(),
            ByteSize(free)
        )));
    }
    Ok(((memory - live - stores) / ranks / 2.0) as u64)
}

/// The size of all stores, in states of one rank: the committed checkpoint and the next, with parity.
fn stored_states(plan: &Plan) -> f64 {
    let one_set = plan.groups().into_iter().map(|group| {
        let members = group.members.len() as f64;
        match group.holding {
            Holding::Spread(m) => members * members / (members - m as f64),
            Holding::Partners(m) => members * (1 + m) as f64,
            Holding::PartnerOnly => members,
            Holding::Dedicated(holders) => members + holders.len() as f64,
        }
    });
    // Under `abft` only constant data is checkpointed, and that is kept once.
    one_set.sum::<f64>() * if plan.protocol() == Protocol::Abft { 1.0 } else { 2.0 }
}

/// The bytes that the kernel could give, within the limits of this process's control groups.
pub fn available_memory() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let available = line.trim().trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limits = Path::new(group).ancestors().filter_map(|group| {
        fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max"))
            .ok()?
            .trim()
            .parse()
            .ok()
    });
    Some(limits.fold(available, u64::min))
}

fn free_space(directory: &Path) -> Option<u64> {
    let path = CString::new(directory.as_os_str().as_bytes()).ok()?;
    // SAFETY: `statvfs` is plain data, and both pointers are valid for the call.
    unsafe {
        let mut status: libc::statvfs = std::mem::zeroed();
        (libc::statvfs(path.as_ptr(), &mut status) == 0).then(|| status.f_bavail * status.f_frsize)
    }
}
