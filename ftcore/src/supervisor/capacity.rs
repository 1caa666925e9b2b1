//! Whether a job fits on its hosts.

use std::collections::BTreeMap;

use std::path::Path;

use bytesize::ByteSize;

use super::resources::{available_memory, cores, free_space};
use super::survey::Facts;
use crate::options::Protocol;
use crate::parity::Holding;
use crate::placement::{self, HostId};
use crate::plan::Plan;
use crate::{Error, Result};

/// About what a process takes with MPI started.
const PROCESS: f64 = 12e6;

/// The memory that the largest rank needs, as far as it is known beforehand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The bytes that a checkpoint saves.
    pub state: u64,
    /// All its other bytes: scratch, work space and the accesses of one epoch.
    pub other: u64,
}

impl Footprint {
    /// A footprint with these fields.
    pub fn new(state: u64, other: u64) -> Self {
        Self { state, other }
    }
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
        let mut options = options.clone();
        if options.hosts.is_empty() {
            options.hosts = super::allocation::hosts()?;
        }
        let plan = Plan::new(&options)?;
        let (live, stores) = Load::whole(&plan).memory(&plan, footprint);
        Ok(Self { slots: plan.processes(), memory_bytes: (live + stores) as u64 })
    }
}

/// What a job puts on one host.
struct Load {
    steppers: usize,
    /// Ranks of all kinds.
    seats: usize,
    processes: usize,
}

impl Load {
    fn whole(plan: &Plan) -> Self {
        Self { steppers: plan.steppers(), seats: plan.seats(), processes: plan.processes() }
    }

    /// The bytes of its processes, and of its stores.
    fn memory(&self, plan: &Plan, footprint: Footprint) -> (f64, f64) {
        let live = self.steppers as f64 * (footprint.state as f64 + footprint.other as f64)
            + PROCESS * self.processes as f64;
        (
            live,
            footprint.state as f64 * stored_states(plan) * self.seats as f64 / plan.seats() as f64,
        )
    }
}

/// The load of each host. A spare node counts as in use, which it must be able to be.
fn loads(plan: &Plan) -> Vec<Load> {
    let Some(layout) = plan.layout.as_ref().filter(|_| plan.spans_hosts) else {
        return vec![Load::whole(plan)];
    };
    let count = |hosts: &[HostId]| placement::loads(&layout.machine, hosts.iter().copied());
    let (steppers, seats) = (count(&layout.seats[..plan.steppers()]), count(&layout.seats));
    let load = |(host, spares): (usize, usize)| match seats[host] {
        0 => Load { steppers: spares, seats: spares, processes: spares },
        seats => Load { steppers: steppers[host], seats, processes: seats + spares },
    };
    count(&layout.spares).into_iter().enumerate().map(load).collect()
}

/// Refuses a job that cannot fit on `hosts`, or on this host if there are none. Otherwise gives
/// it the threads, and the room for logs, that the fullest host has.
pub(super) fn fit(
    plan: &mut Plan,
    footprint: Footprint,
    hosts: &[Facts],
    store_directory: &Path,
) -> Result<()> {
    let own = [Facts {
        cores: cores(),
        memory: available_memory().unwrap_or(u64::MAX),
        free: free_space(store_directory).unwrap_or(u64::MAX),
        ..Facts::default()
    }];
    let hosts = if hosts.is_empty() { &own } else { hosts };
    // The cores, steppers and ranks of each machine.
    let mut machines = BTreeMap::<&str, (usize, usize, usize)>::new();
    for (host, load) in hosts.iter().zip(loads(plan)).filter(|(_, load)| load.seats > 0) {
        plan.log_room = plan.log_room.min(check(plan, footprint, host, &load, store_directory)?);
        let (_, steppers, seats) = machines.entry(&host.kernel).or_insert((host.cores, 0, 0));
        (*steppers, *seats) = (*steppers + load.steppers, *seats + load.seats);
    }
    let left = machines.values().filter_map(|&(cores, steppers, _)| cores.checked_div(steppers));
    plan.threads = plan.options.threads.unwrap_or(left.min().unwrap_or(1).max(1));
    plan.crowded = machines.values().any(|&(cores, steppers, seats)| {
        steppers.saturating_mul(plan.threads - 1).saturating_add(seats) > cores
    });
    Ok(())
}

/// Returns the memory that is left for the log of each rank on a host.
fn check(
    plan: &Plan,
    footprint: Footprint,
    host: &Facts,
    load: &Load,
    store_directory: &Path,
) -> Result<u64> {
    let ranks = load.steppers as f64;
    let (live, stores) = load.memory(plan, footprint);
    let (size, memory) = (|bytes: f64| ByteSize(bytes as u64), host.memory as f64);
    let place =
        if host.name.is_empty() { String::new() } else { format!(" on host {}", host.name) };
    if live + stores > memory {
        return Err(Error::input(format!(
            "the job needs {} of memory{place} ({} for its {} processes, {} for checkpoints and parity), but {} is available",
            size(live + stores),
            size(live),
            load.processes,
            size(stores),
            size(memory)
        )));
    }
    if stores > host.free as f64 {
        return Err(Error::input(format!(
            "checkpoints and parity need {} of memory{place}, but {} has {} free; choose another --store-dir",
            size(stores),
            store_directory.parent().unwrap_or(store_directory).display(),
            ByteSize(host.free)
        )));
    }
    Ok(((memory - live - stores) / ranks.max(1.0) / 2.0) as u64)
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
