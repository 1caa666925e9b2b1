//! The flags of `compare` and `report`.

use std::path::PathBuf;

use ftcore::Protocol;

use super::statistics::Statistic;

#[derive(clap::Args)]
#[command(override_usage = "ftrma compare APP [OPTIONS] [its flags] [job flags]\n       \
                      ftrma compare [OPTIONS] [job flags] -- PROGRAM [ARGS]")]
pub struct Flags {
    /// [default: all that apply]
    #[arg(
        long,
        alias = "protocol",
        value_name = "NAME,...",
        value_delimiter = ',',
        help_heading = "Sweeps"
    )]
    pub(super) protocols: Vec<Protocol>,
    /// [default: messages, and windows for the protocols that it has]
    #[arg(
        long,
        alias = "engine",
        value_name = "NAME,...",
        value_delimiter = ',',
        help_heading = "Sweeps"
    )]
    pub(super) engines: Vec<String>,
    /// Compute ranks [default: 2]
    #[arg(short = 'n', long, value_name = "N,...", value_delimiter = ',', help_heading = "Sweeps")]
    pub(super) ranks: Vec<usize>,
    /// Times between coordinated checkpoints
    #[arg(
        long,
        value_name = "daly|STEPS|DURATION,...",
        value_delimiter = ',',
        help_heading = "Sweeps"
    )]
    pub(super) interval: Vec<String>,
    /// How many of a group may be lost together
    #[arg(long, value_name = "M,...", value_delimiter = ',', help_heading = "Sweeps")]
    pub(super) parity: Vec<String>,
    /// Log memory for each rank
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', help_heading = "Sweeps")]
    pub(super) log_budget: Vec<String>,
    /// Grow the problem with the ranks, from its size on the fewest
    #[arg(long, help_heading = "Sweeps")]
    pub(super) weak: bool,
    /// Timed runs of each case, each after an untimed one
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub(super) repeats: u32,
    /// The failure [default: the last rank, near the middle of the run]
    #[arg(long, value_name = "RANKS@STEP|DURATION", conflicts_with = "no_failures")]
    pub(super) kill: Option<String>,
    /// Leave out the runs with a failure
    #[arg(long)]
    pub(super) no_failures: bool,
    /// Do not compare a program's lines that contain this, such as its timings; repeatable
    #[arg(long, value_name = "TEXT")]
    pub(super) ignore: Vec<String>,
    /// Show the cases, and the slots and memory that they need
    #[arg(long)]
    pub(super) dry_run: bool,
    /// End a run that takes longer, and count it as failed
    #[arg(long, value_name = "DURATION", default_value = "6h")]
    pub(super) timeout: humantime::Duration,
    /// Keep every run here, and do not repeat those that are here already
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    #[command(flatten)]
    pub(super) outputs: Outputs,
    #[arg(last = true, hide = true)]
    pub(super) job: Vec<String>,
}

#[derive(clap::Args)]
pub struct ReportFlags {
    /// Directories from `compare --out`
    #[arg(required = true, value_name = "DIR")]
    pub(super) directories: Vec<PathBuf>,
    /// Write each chart to an SVG file in this directory
    #[arg(long, value_name = "DIR")]
    pub(super) svg: Option<PathBuf>,
    #[command(flatten)]
    pub(super) outputs: Outputs,
}

#[derive(clap::Args)]
pub(super) struct Outputs {
    /// Give each case's best time, and not its median
    #[arg(long)]
    best: bool,
    /// Print every column, and not only those that fit 120 characters
    #[arg(long)]
    pub wide: bool,
    /// Print the results as JSON, in place of the table
    #[arg(long)]
    pub json: bool,
    /// Write the results as CSV
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// Write one self-contained page, with charts
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

impl Outputs {
    pub fn statistic(&self) -> Statistic {
        if self.best { Statistic::Best } else { Statistic::Median }
    }
}
