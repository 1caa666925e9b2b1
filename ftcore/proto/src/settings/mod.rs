//! The options of a job that the protocol depends on.

mod choices;
mod faults;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::Rank;

pub use self::choices::{
    Engine, Files, Holes, Images, Interval, Network, OnFailure, Placement, Protocol, Redundancy,
    duration,
};
pub use self::faults::{Corruption, Kill, Moment, Victims, merge_kills};

/// Each field is that of `ftcore::Options`, which documents it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub ranks: usize,
    pub checksum_ranks: usize,
    /// No rank needs what grows with the job, so none is sent it.
    #[serde(skip)]
    pub checksum_sets: Vec<Vec<Rank>>,
    pub threads: Option<usize>,
    pub spares: Option<usize>,
    pub protocol: Protocol,
    pub engine: Engine,
    pub own_mpi: bool,
    pub interval: Interval,
    pub mtbf: Duration,
    pub group: Option<usize>,
    pub parity: usize,
    pub redundancy: Redundancy,
    pub log_budget: Option<u64>,
    /// The share of the run that logging may cost, if there is a limit.
    pub max_overhead: Option<f64>,
    pub is_overhead_chosen: bool,
    pub loggers: usize,
    pub speculate: bool,
    /// False under `--no-direct`, and under `--network tcp`.
    pub direct: bool,
    pub checkpoint_dir: Option<PathBuf>,
    pub disk_interval: Option<Interval>,
    pub keep: usize,
    pub resume: bool,
    pub resume_from: Option<u64>,
    pub problem: String,
    pub files: Files,
    /// Whether a program on a layer is to have images of its processes.
    pub images: bool,
    pub ranks_per_node: Option<usize>,
    /// Whether ranks go to the hosts in turn, and not in blocks.
    pub is_cyclic: bool,
    pub spare_nodes: usize,
    pub placement: Placement,
    pub patience: Duration,
    pub on_failure: OnFailure,
    pub holes: Holes,
    pub kills: Vec<Kill>,
    pub corruptions: Vec<Corruption>,
}
