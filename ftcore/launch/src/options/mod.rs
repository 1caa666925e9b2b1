//! What a user can ask of a job.

mod check;
mod flags;
pub(crate) mod mapping;
pub(crate) mod mpirun;
#[cfg(test)]
mod placement_tests;
mod planning;
mod slots;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ftcore_proto::ids::Rank;
use ftcore_proto::settings::{
    Corruption, Engine, Files, Holes, Images, Interval, Kill, Network, OnFailure, Placement,
    Protocol, Redundancy,
};
use ftcore_proto::topology::{Host, Topology};
use serde::{Deserialize, Serialize};

pub use flags::{FLAGS, Flag};
pub use mpirun::{mpirun_help, split_job_flags};
pub use planning::{Needs, refusal};

pub(crate) const MOST_PROCESSES: usize = 1 << 24;

/// The settings of a job. Each field is the job flag of the same name; `None` is its default.
///
/// Its serialised form is for the job's own processes. It is incomplete, and may change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// Compute ranks.
    pub ranks: usize,
    /// Ranks that hold the program's own checksums under [`Protocol::Abft`].
    pub checksum_ranks: usize,
    #[serde(skip)]
    pub(crate) checksum_sets: Vec<Vec<Rank>>,
    /// Threads in a rank.
    pub threads: Option<usize>,
    /// Idle replacements.
    pub spares: Option<usize>,
    /// How the job is protected.
    pub protocol: Protocol,
    /// What carries out remote accesses.
    pub engine: Engine,
    /// Whether the program makes MPI calls of its own.
    pub own_mpi: bool,
    /// The time between coordinated checkpoints.
    pub interval: Interval,
    /// The whole job's mean time between failures.
    pub mtbf: Duration,
    /// Ranks in a parity group.
    pub group: Option<usize>,
    /// How many of a group may be lost together.
    pub parity: usize,
    /// Where the redundancy lives.
    pub redundancy: Redundancy,
    /// The bytes that a rank's log may hold.
    pub log_budget: Option<u64>,
    /// The share of the run, such as 0.1, that logs and demand checkpoints may cost. Beyond it the job
    /// stops logging.
    pub max_overhead: Option<f64>,
    /// Whether a flag has chosen the protocol or the interval, even as their defaults.
    #[serde(skip)]
    pub(crate) is_protection_chosen: bool,
    #[serde(skip)]
    pub(crate) is_protocol_chosen: bool,
    #[serde(skip)]
    pub(crate) is_ranks_chosen: bool,
    /// What `mpirun`'s own flags have asked for.
    #[serde(skip)]
    pub(crate) mpirun: mpirun::MpirunRequests,
    /// Event loggers under [`Protocol::Ml`].
    pub loggers: usize,
    /// Whether to store changed pages ahead of a checkpoint.
    pub speculate: bool,
    /// Whether even the ranks of one host reach each other's windows by messages alone.
    pub no_direct: bool,
    /// The shared directory for checkpoints on disk.
    pub checkpoint_dir: Option<PathBuf>,
    /// The time between those.
    pub disk_interval: Option<Interval>,
    /// How many of them are kept.
    pub keep: usize,
    /// Whether to go on from the newest.
    pub resume: bool,
    /// The number of the one to go on from instead.
    pub resume_from: Option<u64>,
    /// When to checkpoint and stop.
    pub time_limit: Option<Duration>,
    /// Names what the job computes, so that it never resumes another's checkpoints. If empty, it
    /// is the program's name and arguments.
    pub problem: String,
    /// What becomes of the files of an MPI or OpenSHMEM program when it goes back.
    pub files: Files,
    /// Whether its checkpoints are images of its processes. A named problem has none.
    pub images: Images,
    /// Files whose contents are part of the problem, and must not change while the job runs.
    #[serde(skip)]
    pub inputs: Vec<PathBuf>,
    /// Files that the program writes. None may be an input, or the file of `events`.
    #[serde(skip)]
    pub outputs: Vec<PathBuf>,
    /// The files that flags were read from, which no output may overwrite either.
    #[serde(skip)]
    pub(crate) settings_files: Vec<PathBuf>,
    /// Names a program that reads no standard input, makes no MPI call and does nothing after its
    /// loop, as the applications of the `ftrma` command do.
    #[doc(hidden)]
    pub application: Option<String>,
    /// The layer for the MPI that this was built with, for where none is installed.
    #[doc(hidden)]
    #[serde(skip)]
    pub layer: &'static [u8],
    /// The file to write events to.
    pub events: Option<PathBuf>,
    /// Where stores live.
    pub store_dir: Option<PathBuf>,
    /// The `mpirun` or `srun` to start the job with.
    pub launcher: Option<PathBuf>,
    /// Further arguments for it.
    pub launcher_args: Vec<String>,
    /// How many link faults in ten minutes make a host count as failing.
    pub link_faults: usize,
    /// Set by `hosts` or `hostfile`. No rank needs what grows with the job, so none is sent it.
    #[serde(skip)]
    pub(crate) hosts: Vec<Host>,
    #[serde(skip)]
    pub(crate) topology: Arc<Topology>,
    /// Compute ranks on each host.
    pub ranks_per_node: Option<usize>,
    /// How many of the hosts, the last ones, are kept to replace others.
    pub spare_nodes: usize,
    /// How ranks that protect each other are put on hosts.
    pub placement: Placement,
    /// What carries MPI's traffic.
    pub network: Network,
    /// How long a process may be silent, or a job without progress, before it counts as failed.
    pub patience: Duration,
    /// Keeps standard output for the report as JSON. The program's goes to standard error.
    pub json: bool,
    /// What becomes of a lost rank.
    pub on_failure: OnFailure,
    /// What a call does that names a rank which is left blank.
    pub holes: Holes,
    /// Failures to inject.
    pub kills: Vec<Kill>,
    /// Bit flips to inject.
    pub corruptions: Vec<Corruption>,
}

impl Options {
    /// The defaults, for this many compute ranks.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            checksum_ranks: 0,
            checksum_sets: Vec::new(),
            threads: None,
            spares: None,
            protocol: Protocol::Log,
            engine: Engine::Messages,
            own_mpi: false,
            interval: Interval::Daly,
            mtbf: Duration::from_secs(24 * 3600),
            group: None,
            parity: 1,
            redundancy: Redundancy::Spread,
            log_budget: None,
            max_overhead: None,
            is_protection_chosen: false,
            is_protocol_chosen: false,
            is_ranks_chosen: false,
            mpirun: mpirun::MpirunRequests::default(),
            loggers: 1,
            speculate: false,
            no_direct: false,
            checkpoint_dir: None,
            disk_interval: None,
            keep: 2,
            resume: false,
            resume_from: None,
            time_limit: None,
            problem: String::new(),
            files: Files::Undo,
            images: Images::On,
            inputs: Vec::new(),
            outputs: Vec::new(),
            settings_files: Vec::new(),
            application: None,
            layer: &[],
            events: None,
            store_dir: None,
            launcher: None,
            launcher_args: Vec::new(),
            link_faults: 3,
            hosts: Vec::new(),
            topology: Arc::default(),
            ranks_per_node: None,
            spare_nodes: 0,
            placement: Placement::Aware,
            network: Network::Auto,
            patience: Duration::from_secs(10),
            json: false,
            on_failure: OnFailure::Rebuild,
            holes: Holes::Ignore,
            kills: Vec::new(),
            corruptions: Vec::new(),
        }
    }

    /// Says which ranks share a checksum under [`Protocol::Abft`], so that placement can keep each
    /// set apart. Sets may overlap. Without them, all ranks count as one set.
    pub fn set_checksum_sets(&mut self, sets: impl IntoIterator<Item = Vec<Rank>>) {
        // A larger job is refused later, with its reason.
        if self.ranks.saturating_add(self.checksum_ranks) <= MOST_PROCESSES {
            self.checksum_sets = sets.into_iter().collect();
        }
    }

    /// `windows` has its own default protocol, which `--protocol` then overrides.
    fn choose_engine(&mut self, engine: Engine) {
        self.engine = engine;
        if engine == Engine::Windows && self.protocol != Protocol::None {
            self.protocol = Protocol::Checkpoint;
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(2)
    }
}
