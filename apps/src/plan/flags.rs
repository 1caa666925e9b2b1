//! The planner's flags. Durations are held in seconds.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;

type Parsed<T> = Result<T, String>;

#[derive(clap::Args)]
pub struct Flags {
    /// The levels from the top down, each with its count in one of the level above
    #[arg(long, value_name = "LEVEL=COUNT,...", value_delimiter = ',', value_parser = |text: &str| named(text, count),
        default_value = "cabinet=4,chassis=3,blade=8,node=4", help_heading = "Machine")]
    pub(super) machine: Vec<(String, usize)>,
    /// Ranks on each element of the last level
    #[arg(long, value_name = "R", default_value = "32", value_parser = count, help_heading = "Machine")]
    pub(super) ranks_per_node: usize,
    /// The mean time between failures of one element, for each level that fails; `rank` is a level too [default: 5y for a node]
    #[arg(long, value_name = "LEVEL=DURATION,...", value_delimiter = ',', value_parser = |text: &str| named(text, seconds), help_heading = "Failures")]
    pub(super) mtbf: Vec<(String, f64)>,
    /// The chance that a failure takes a further element of its level with it [default: 5%, or the trace's]
    #[arg(long, value_name = "SHARE", value_parser = chance, help_heading = "Failures")]
    pub(super) together: Option<f64>,
    /// Draw the gaps between failures from a Weibull distribution [default: exponential]
    #[arg(long, value_name = "SHAPE", value_parser = |text: &str| within(text, 0.2, 10.0), conflicts_with = "trace", help_heading = "Failures")]
    pub(super) weibull: Option<f64>,
    /// Replay recorded node failures: CSV with the columns node, start and end, or node, time_hours and down_hours
    #[arg(long, value_name = "FILE", help_heading = "Failures")]
    pub(super) trace: Option<PathBuf>,
    /// The nodes that the trace watched [default: the machine's if it fits them, else those that it names]
    #[arg(long, value_name = "N", requires = "trace", value_parser = count, help_heading = "Failures")]
    pub(super) trace_nodes: Option<usize>,
    /// Take measured costs from a job's --json report; repeatable
    #[arg(long, value_name = "FILE", num_args = 1.., help_heading = "Costs")]
    pub(super) costs: Vec<PathBuf>,
    /// How long a checkpoint stops the job [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = "Costs")]
    pub(super) checkpoint_time: Option<f64>,
    /// From a failure until the state is back [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = "Costs")]
    pub(super) restart_time: Option<f64>,
    /// The same for a repair from checksums [default: the restart time]
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = "Costs")]
    pub(super) repair_time: Option<f64>,
    /// The machine time that a protocol adds without failures [default: log=9%,ml=18%,abft=12%]
    #[arg(long, value_name = "PROTOCOL=SHARE,...", value_delimiter = ',', value_parser = |text: &str| named(text, |text| within(text, 0.0, 100.0)), help_heading = "Costs")]
    pub(super) overhead: Vec<(String, f64)>,
    /// How many times as fast as the first time a replay runs [default: 1.5]
    #[arg(long, value_name = "FACTOR", value_parser = |text: &str| within(text, 0.01, 1e6), help_heading = "Costs")]
    pub(super) replay_speed: Option<f64>,
    /// What a checkpoint saves of one rank [default: 1GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Costs")]
    pub(super) state: Option<ByteSize>,
    /// The work that a catastrophic failure can undo: a job, or up to a checkpoint on disk [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = "Costs")]
    pub(super) job_length: Option<f64>,
    /// The daily probability of a catastrophic failure to stay below
    #[arg(long, value_name = "P", default_value = "1e-4", value_parser = chance)]
    pub(super) risk: f64,
    /// The group sizes to choose from
    #[arg(long, value_name = "G,...", value_delimiter = ',', default_value = "2,4,8,16", value_parser = RangedU64ValueParser::<usize>::new().range(2..=255))]
    pub(super) group: Vec<usize>,
    /// The parities to choose from
    #[arg(long, value_name = "M,...", value_delimiter = ',', default_value = "1,2,3", value_parser = RangedU64ValueParser::<usize>::new().range(1..=254))]
    pub(super) parity: Vec<usize>,
    /// The seed of the simulation
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub(super) seed: u64,
    /// Print the prediction as JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Plot the prediction
    #[arg(long, value_name = "FILE")]
    pub(super) svg: Option<PathBuf>,
}

fn named<T>(text: &str, value: impl Fn(&str) -> Parsed<T>) -> Parsed<(String, T)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, text) = pair.ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value(text.trim())?))
}

fn count(text: &str) -> Parsed<usize> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number above 0".into())
}

fn seconds(text: &str) -> Parsed<f64> {
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero());
    time.map(|time| time.as_secs_f64())
        .ok_or("expected a duration above 0, such as 30s or 5y".into())
}

fn chance(text: &str) -> Parsed<f64> {
    within(text, 0.0, 0.99)
}

/// A number, or a percentage.
fn within(text: &str, least: f64, most: f64) -> Parsed<f64> {
    let (digits, unit) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let value = digits.parse::<f64>().ok().map(|value| value / unit);
    value
        .filter(|value| (least..=most).contains(value))
        .ok_or_else(|| format!("expected a number from {least} to {most}"))
}
