//! Options that are impossible, alone or together.

use ftcore_proto::error::{Error, Result};
use ftcore_proto::settings::{Engine, Holes, Interval, OnFailure, Protocol, Redundancy};

use super::{MOST_PROCESSES, Options};

const LARGEST_GROUP: usize = 255;

pub(crate) fn check(o: &Options) -> Result<()> {
    let counts = [o.ranks, o.checksum_ranks, o.loggers, o.spares.unwrap_or(0)];
    let spread = o.redundancy == Redundancy::Spread && o.protocol != Protocol::Abft;
    let goes_without = matches!(o.on_failure, OnFailure::Shrink | OnFailure::Blank);
    let why = match o.group {
        _ if o.ranks == 0 => "--ranks must be at least 1".into(),
        _ if counts.iter().any(|&count| count > MOST_PROCESSES) => {
            format!("a job can have at most {MOST_PROCESSES} ranks, spares or loggers")
        }
        _ if o.threads == Some(0) => "--threads must be at least 1".into(),
        _ if o.ranks_per_node == Some(0) => "--ranks-per-node must be at least 1".into(),
        _ if o.spare_nodes > 0 && o.hosts.is_empty() => {
            "--spare-nodes needs --hosts, --hostfile or a Slurm allocation".into()
        }
        _ if o.max_overhead.is_some_and(|share| !(0.0..f64::INFINITY).contains(&share)) => {
            "--max-overhead must be a percentage of 0 or more".into()
        }
        _ if o.link_faults == 0 => "--link-faults must be at least 1".into(),
        _ if o.loggers == 0 => "--loggers must be at least 1".into(),
        _ if o.interval == Interval::Steps(0) => "--interval must be at least 1 step".into(),
        _ if goes_without && matches!(o.protocol, Protocol::None | Protocol::Abft) => {
            format!(
                "--on-failure {} goes on from checkpoints, which --protocol {} does not take",
                o.on_failure, o.protocol
            )
        }
        _ if o.on_failure == OnFailure::Blank
            && (o.checkpoint_dir.is_some() || o.engine != Engine::Messages) =>
        {
            "--on-failure blank works neither with --checkpoint-dir nor on --engine windows".into()
        }
        _ if o.holes == Holes::Error && o.on_failure != OnFailure::Blank => {
            "--holes error needs --on-failure blank".into()
        }
        _ if o.keep == 0 => "--keep must be at least 1".into(),
        _ if o.checkpoint_dir.is_none()
            && (o.resume || o.time_limit.is_some() || o.disk_interval.is_some()) =>
        {
            "--resume, --time-limit and --disk-interval need a --checkpoint-dir".into()
        }
        _ if o.protocol == Protocol::Rerun && (o.checkpoint_dir.is_some() || goes_without) => {
            "--protocol rerun takes no checkpoints, and so no --checkpoint-dir, shrink or blank"
                .into()
        }
        _ if matches!(o.protocol, Protocol::None | Protocol::Rerun) => return Ok(()),
        _ if o.redundancy == Redundancy::PartnerOnly
            && (o.parity != 1 || o.checkpoint_dir.is_some()) =>
        {
            "--redundancy partner-only has one copy and none at home: for --parity above 1 or a \
             --checkpoint-dir, use partner"
                .into()
        }
        _ if o.engine == Engine::Windows && o.protocol != Protocol::Checkpoint => format!(
            "--protocol {} needs --engine messages: native windows cannot survive a death, so they \
             take only --protocol checkpoint or none",
            o.protocol
        ),
        _ if !(1..LARGEST_GROUP).contains(&o.parity) => format!(
            "--parity must be from 1 to {}; for no protection use --protocol none",
            LARGEST_GROUP - 1
        ),
        Some(group) if !(1..=LARGEST_GROUP).contains(&group) => {
            format!("--group must be from 1 to {LARGEST_GROUP}")
        }
        Some(group) if spread && group <= o.parity => format!(
            "a group of {group} cannot survive the loss of {}: raise --group, lower --parity, or \
             use --redundancy dedicated",
            o.parity
        ),
        _ => return Ok(()),
    };
    Err(Error::input(why))
}
