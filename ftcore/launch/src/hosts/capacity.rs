//! Whether a job fits on its hosts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytesize::ByteSize;
use ftcore_os::connection;
use ftcore_os::headroom::available_memory;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::parity::Holding;
use ftcore_proto::placement;
use ftcore_proto::plan::Plan;
use ftcore_proto::settings::{Engine, Protocol};
use ftcore_proto::topology::HostId;

use super::facts::HostFacts;
use super::limits::{Limits, SMALLEST_SEGMENT};
use super::resources::cores;
use super::workspace::{ample_room, choose_parent, room_in};

/// About what a process takes with MPI started.
const PROCESS: f64 = 12e6;
/// The launcher's own files on a host.
const LAUNCHER_FILES: u64 = 12 << 20;
/// What one peer can hold of a process's segment, for good if it dies: 32 packets in flight, each
/// with up to two of Open MPI's fragments of 32 KiB.
const SEGMENT_PER_PEER: u64 = 2 << 20;
const LARGEST_SEGMENT: u64 = 256 << 20;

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

/// The memory of all of a job's processes and stores, without logs.
pub(crate) fn memory_needed(plan: &Plan, footprint: Footprint) -> u64 {
    let (live, stores) = Load::whole(plan).memory(plan, footprint);
    (live + stores) as u64
}

/// What a job puts on one host.
struct Load {
    app_ranks: usize,
    /// Ranks of all kinds.
    all_ranks: usize,
    processes: usize,
}

impl Load {
    fn whole(plan: &Plan) -> Self {
        Self {
            app_ranks: plan.app_ranks(),
            all_ranks: plan.all_ranks(),
            processes: plan.processes(),
        }
    }

    /// The bytes of its processes, and of its stores.
    fn memory(&self, plan: &Plan, footprint: Footprint) -> (f64, f64) {
        let live = self.app_ranks as f64 * (footprint.state as f64 + footprint.other as f64)
            + PROCESS * self.processes as f64;
        (
            live,
            footprint.state as f64 * stored_states(plan) * self.all_ranks as f64
                / plan.all_ranks() as f64,
        )
    }
}

/// The load of each host. A spare node counts as in use, which it must be able to be.
fn loads(plan: &Plan) -> Vec<Load> {
    let Some(layout) = plan.layout.as_ref().filter(|_| plan.spans_hosts) else {
        return vec![Load::whole(plan)];
    };
    let count = |hosts: &[HostId]| placement::loads(&layout.machine, hosts.iter().copied());
    let (app_ranks, all_ranks) = (count(&layout.ranks[..plan.app_ranks()]), count(&layout.ranks));
    let load = |(host, spares): (usize, usize)| match all_ranks[host] {
        0 => Load { app_ranks: spares, all_ranks: spares, processes: spares },
        all_ranks => Load { app_ranks: app_ranks[host], all_ranks, processes: all_ranks + spares },
    };
    count(&layout.spares).into_iter().enumerate().map(load).collect()
}

/// How MPI is to use memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MpiMemory {
    /// The bytes of shared memory from which a process sends. Only what it uses takes room.
    pub segment: u64,
    /// Whether any host limits the address space of a process.
    pub is_limited: bool,
}

/// How a job fits on its hosts.
pub(crate) struct HostFit {
    /// Which of the directories for stores it takes.
    pub parent: usize,
    pub memory: MpiMemory,
    pub warning: Option<String>,
}

/// A host, with what the job puts on it.
struct HostLoad<'a> {
    host: &'a HostFacts,
    load: Load,
    /// The bytes of its processes.
    live: u64,
    stores: u64,
    /// The bytes of MPI's files.
    mpi: u64,
}

impl<'a> HostLoad<'a> {
    fn new(
        plan: &Plan,
        footprint: Footprint,
        host: &'a HostFacts,
        load: Load,
        launches: bool,
    ) -> Self {
        let (live, stores) = load.memory(plan, footprint);
        let has_windows = plan.settings.engine == Engine::Windows;
        let windows =
            footprint.state.saturating_mul(load.app_ranks as u64 * u64::from(has_windows));
        let files =
            LAUNCHER_FILES + SMALLEST_SEGMENT + load.processes as u64 * (SEGMENT_PER_PEER / 2);
        let mpi = if launches { files.saturating_add(windows) } else { 0 };
        Self { host, load, live: live as u64, stores: stores as u64, mpi }
    }

    fn place(&self) -> String {
        match &*self.host.name {
            "" => String::new(),
            name => format!(" on host {name}"),
        }
    }

    fn free(&self, parent: usize) -> u64 {
        self.host.free.get(parent).copied().unwrap_or(0)
    }

    /// The room in which the job is sure to fit. Beside two checkpoints, a store may have the
    /// set-up's state and a checkpoint on demand.
    fn wanted(&self, plan: &Plan) -> u64 {
        let may_store = plan.protocol() != Protocol::None
            || plan.settings.checkpoint_dir.is_some()
            || plan.settings.engine == Engine::Windows;
        match self.stores {
            0 if may_store => ample_room(self.host.memory).max(2 * self.mpi),
            stores => stores.saturating_add(self.mpi).saturating_mul(2),
        }
    }

    /// What its stores are sure to take. Under `abft` the constant data may be a small part of the state.
    fn least_stored(&self, plan: &Plan) -> u64 {
        if plan.protocol() == Protocol::Abft { 0 } else { self.stores }
    }

    /// Open MPI refuses a segment that would not fit if all of it were used.
    fn largest_segment(&self, parent: usize) -> u64 {
        let room = self.free(parent).saturating_sub(self.mpi.saturating_add(self.stores)) / 2;
        room.min(self.host.limits.largest_segment(self.load.processes))
    }

    /// The bytes that one process maps for the job, without its log.
    fn mapped(&self, footprint: Footprint, segment: u64) -> u64 {
        let (store, segments) =
            (self.stores / self.load.all_ranks as u64, segment * self.load.processes as u64);
        [footprint.state, footprint.other, store].into_iter().fold(segments, u64::saturating_add)
    }

    fn check(&self, plan: &Plan, parents: &[PathBuf], parent: usize) -> Result<()> {
        let (place, needed) = (self.place(), self.live.saturating_add(self.stores));
        if needed > self.host.memory {
            return Err(Error::input(format!(
                "the job needs {} of memory{place} ({} for its {} processes, {} for checkpoints and parity), but {} is available",
                ByteSize(needed),
                ByteSize(self.live),
                self.load.processes,
                ByteSize(self.stores),
                ByteSize(self.host.memory)
            )));
        }
        let stored = self.least_stored(plan);
        if stored.saturating_add(self.mpi) > self.free(parent) {
            return Err(Error::input(format!(
                "checkpoints, parity and MPI's files need {}{place}, but {} has {} free; choose another --store-dir",
                ByteSize(stored.saturating_add(self.mpi)),
                parents[parent].display(),
                ByteSize(self.free(parent))
            )));
        }
        self.host.limits.check_file_size(stored / self.load.all_ranks as u64, &place)
    }
}

/// Refuses a job that cannot fit on `hosts`, or on this host if there are none. Otherwise gives
/// it the threads, and the room for logs, that the fullest host has. Its stores may go in any of
/// `parents`. Unless the supervisor `launches` them, its processes are running already.
pub(crate) fn fit(
    plan: &mut Plan,
    footprint: Footprint,
    hosts: &[HostFacts],
    parents: &[PathBuf],
    launches: bool,
) -> Result<HostFit> {
    let limits = Limits::own();
    let own = [HostFacts {
        cores: cores(),
        memory: available_memory().unwrap_or(u64::MAX),
        free: room_in(parents),
        limits: if launches { limits } else { Limits::default() },
        ..HostFacts::default()
    }];
    let hosts = if hosts.is_empty() { &own } else { hosts };
    let used = hosts.iter().zip(loads(plan)).filter(|(_, load)| load.all_ranks > 0);
    let shares: Vec<_> =
        used.map(|(host, load)| HostLoad::new(plan, footprint, host, load, launches)).collect();

    let mut demands: Vec<_> = shares.iter().map(|s| (&*s.host.free, s.wanted(plan))).collect();
    // The launcher's files are on this host, even if no rank is.
    demands.push((&own[0].free, LAUNCHER_FILES));
    let parent = choose_parent(parents.len(), &demands);
    for share in &shares {
        share.check(plan, parents, parent)?;
        share.host.limits.check_files(share.load.processes, 0, &share.place())?;
    }
    let names = [String::new(), connection::host_name()];
    let is_here = |share: &&HostLoad| launches && names.contains(&share.host.name);
    let here = shares.iter().filter(is_here).map(|share| share.load.processes).sum();
    limits.check_files(here, plan.processes(), "")?;

    let peers = shares.iter().map(|share| share.load.processes as u64).max().unwrap_or(1);
    let wanted = (2 * SMALLEST_SEGMENT + peers * SEGMENT_PER_PEER).min(LARGEST_SEGMENT);
    let segment = shares.iter().map(|share| share.largest_segment(parent)).fold(wanted, u64::min);
    let segment = segment.max(SMALLEST_SEGMENT) >> 20 << 20;

    share_cores(plan, &shares, |share| {
        share.host.limits.most_threads(share.mapped(footprint, segment))
    });
    for share in &shares {
        let mapped = share.mapped(footprint, segment);
        let space = share.host.limits.spare_space(mapped, plan.threads, &share.place())?;
        let memory = share.host.memory - share.live - share.stores;
        plan.log_room =
            plan.log_room.min(space.min(memory / share.load.app_ranks.max(1) as u64) / 2);
    }

    let short = shares.iter().find(|share| share.free(0) < share.wanted(plan));
    let warning = (parent > 0).then(|| {
        let (free, place) = short.map_or((own[0].free[0], String::new()), |s| (s.free(0), s.place()));
        format!(
            "{} has only {} free{place}, so checkpoints and MPI's files go to {}, which may be slower",
            parents[0].display(),
            ByteSize(free),
            parents[parent].display()
        )
    });
    let is_limited = shares.iter().any(|share| share.host.limits.address_space != u64::MAX);
    Ok(HostFit { parent, memory: MpiMemory { segment, is_limited }, warning })
}

/// Sets the threads of each rank, to no more than the `most` of any host unless they were given.
fn share_cores(plan: &mut Plan, shares: &[HostLoad], most: impl Fn(&HostLoad) -> usize) {
    // The cores, application ranks and ranks of each machine.
    let mut machines = BTreeMap::<&str, (usize, usize, usize)>::new();
    for HostLoad { host, load, .. } in shares {
        let (_, app_ranks, all_ranks) = machines.entry(&host.kernel).or_insert((host.cores, 0, 0));
        (*app_ranks, *all_ranks) = (*app_ranks + load.app_ranks, *all_ranks + load.all_ranks);
    }
    let left = machines.values().filter_map(|&(cores, app_ranks, _)| cores.checked_div(app_ranks));
    let threads = shares.iter().map(most).fold(left.min().unwrap_or(1), usize::min);
    plan.threads = plan.settings.threads.unwrap_or(threads.max(1));
    plan.crowded = machines.values().any(|&(cores, app_ranks, all_ranks)| {
        app_ranks.saturating_mul(plan.threads - 1).saturating_add(all_ranks) > cores
    });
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
