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
pub use values::{Interval, Network, Protocol, Redundancy};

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
    /// Where stores live.
    pub store_dir: Option<PathBuf>,
    /// The `mpirun` to start the job with.
    pub launcher: Option<PathBuf>,
    /// What carries MPI's traffic.
    pub network: Network,
    /// How long a process may be silent, or a job without progress, before it counts as failed.
    pub patience: Duration,
    /// Sends the program's standard output to standard error, as `--json` does.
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
            interval: Interval::Daly,
            mtbf: Duration::from_secs(24 * 3600),
            group: None,
            parity: 1,
            redundancy: Redundancy::Spread,
            log_budget: None,
            loggers: 1,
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

impl Default for Options {
    fn default() -> Self {
        Self::new(2)
    }
}
