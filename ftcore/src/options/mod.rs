//! What a user can ask of a job.

mod faults;
mod flags;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use faults::{Corruption, Kill};
pub(crate) use faults::{Moment, Victims};
pub use flags::{FLAGS, Flag};
pub use values::{Engine, Interval, Network, Protocol, Redundancy};

/// The settings of a job. Each field is the job flag of the same name; `None` is its default.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// Compute ranks.
    pub ranks: usize,
    /// Ranks that hold the program's own checksums under [`Protocol::Abft`].
    pub checksum_ranks: usize,
    /// Threads in a rank.
    pub threads: Option<usize>,
    /// Idle replacements.
    pub spares: Option<usize>,
    /// How the job is protected.
    pub protocol: Protocol,
    /// What carries out remote accesses.
    pub engine: Engine,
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
    /// Event loggers under [`Protocol::Ml`].
    pub loggers: usize,
    /// Whether to store changed pages ahead of a checkpoint.
    pub speculate: bool,
    /// The shared directory for checkpoints on disk.
    pub checkpoint_dir: Option<PathBuf>,
    /// The time between those.
    pub disk_interval: Option<Interval>,
    /// How many of them are kept.
    pub keep: usize,
    /// Whether to go on from the newest.
    pub resume: bool,
    /// When to checkpoint and stop.
    pub time_limit: Option<Duration>,
    /// Names what the job computes, so that it never resumes another's checkpoints. If empty, it
    /// is the program's name and arguments.
    pub problem: String,
    /// The file to write events to.
    pub events: Option<PathBuf>,
    /// Where stores live.
    pub store_dir: Option<PathBuf>,
    /// The `mpirun` to start the job with.
    pub launcher: Option<PathBuf>,
    /// What carries MPI's traffic.
    pub network: Network,
    /// How long a process may be silent, or a job without progress, before it counts as failed.
    pub patience: Duration,
    /// Keeps standard output for the report as JSON. The program's goes to standard error.
    pub quiet: bool,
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
            threads: None,
            spares: None,
            protocol: Protocol::Log,
            engine: Engine::Messages,
            interval: Interval::Daly,
            mtbf: Duration::from_secs(24 * 3600),
            group: None,
            parity: 1,
            redundancy: Redundancy::Spread,
            log_budget: None,
            loggers: 1,
            speculate: false,
            checkpoint_dir: None,
            disk_interval: None,
            keep: 2,
            resume: false,
            time_limit: None,
            problem: String::new(),
            events: None,
            store_dir: None,
            launcher: None,
            network: Network::Auto,
            patience: Duration::from_secs(10),
            quiet: false,
            kills: Vec::new(),
            corruptions: Vec::new(),
        }
    }
}

impl Options {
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
