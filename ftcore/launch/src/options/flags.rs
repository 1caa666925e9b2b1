//! The one table behind the job flags and their `FTCORE_*` variables.

use std::path::Path;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::settings::duration;

use super::Options;
use crate::topology::{hosts_of_file, hosts_of_list, read_topology};

/// A job flag.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Flag {
    /// Its long name, without the dashes.
    pub name: &'static str,
    /// What to call its value, or `None` for a switch.
    pub value: Option<&'static str>,
    /// One line of help.
    pub help: &'static str,
    set: fn(&mut Options, &str) -> Result<()>,
}

macro_rules! flags {
    ($($name:literal $value:expr, $help:literal, |$o:ident, $v:ident| $set:expr;)*) => {
        &[$(Flag { name: $name, value: $value, help: $help, set: |$o, $v| {
            $set;
            Ok(())
        } },)*]
    };
}

/// Every job flag, in the order of the help text.
pub const FLAGS: &[Flag] = flags! {
    "ranks" Some("N"), "Compute ranks; parity, checksum and logger processes come on top [default: 2; for `run`, the tasks of a Slurm allocation]",
        |o, v| (o.ranks, o.is_ranks_chosen) = (count(v)?, true);
    "threads" Some("T"), "Threads in a rank [default: the cores that are left]",
        |o, v| o.threads = Some(count(v)?);
    "bind-to" Some("PART"), "none, hwthread, core, l2cache, l3cache, numa or socket [default: as mpirun for an MPI program, or else none]",
        |o, v| o.mpirun.mapping.bind_to(v)?;
    "spares" Some("S"), "Idle replacements [default: the parity]",
        |o, v| o.spares = Some(count(v)?);
    "engine" Some("NAME"), "messages, or windows: native MPI windows, under --protocol checkpoint or none [default: messages]",
        |o, v| o.choose_engine(v.parse()?);
    "no-direct" None, "Use messages even between the ranks of one host, and keep windows in private memory",
        |o, v| o.no_direct = switch(v)?;
    "protocol" Some("NAME"), "none, checkpoint, log-puts, log-gets, log, ml, abft or rerun [default: log; abft for pdgemm and pcg]",
        |o, v| (o.protocol, o.is_protection_chosen, o.is_protocol_chosen) = (v.parse()?, true, true);
    "interval" Some("daly|STEPS|DURATION"), "Time between coordinated checkpoints [default: daly]",
        |o, v| (o.interval, o.is_protection_chosen) = (v.parse()?, true);
    "mtbf" Some("DURATION"), "The whole job's mean time between failures [default: 24h]",
        |o, v| o.mtbf = duration(v)?;
    "group" Some("G"), "Ranks in a parity group [default: up to 8]",
        |o, v| o.group = Some(count(v)?);
    "parity" Some("M"), "How many of a group may be lost together [default: 1]",
        |o, v| o.parity = count(v)?;
    "redundancy" Some("FORM"), "spread, dedicated, partner or partner-only [default: spread]",
        |o, v| o.redundancy = v.parse()?;
    "log-budget" Some("SIZE"), "Log memory for each rank [default: 8 times its state, if that fits]",
        |o, v| o.log_budget = Some(size(v)?);
    "max-overhead" Some("PERCENT"), "The share of the run that logging may cost, beyond which losses mean a rollback [default: 10%, or no limit with --protocol, --interval or --log-budget]",
        |o, v| o.max_overhead = Some(percent(v)?);
    "loggers" Some("L"), "Event loggers under --protocol ml [default: 1]",
        |o, v| o.loggers = count(v)?;
    "checksum-ranks" Some("C"), "Checksum ranks of your own program under --protocol abft",
        |o, v| o.checksum_ranks = count(v)?;
    "own-mpi" None, "The program makes its own MPI calls; saves the first attempt that would find this out",
        |o, v| o.own_mpi = switch(v)?;
    "speculate" None, "Store pages that have settled ahead of a checkpoint, to shorten its stop",
        |o, v| o.speculate = switch(v)?;
    "checkpoint-dir" Some("DIR"), "Also write checkpoints to this shared directory",
        |o, v| o.checkpoint_dir = Some(v.into());
    "disk-interval" Some("daly|STEPS|DURATION"), "Time between checkpoints on disk [default: --interval]",
        |o, v| o.disk_interval = Some(v.parse()?);
    "keep" Some("N"), "Checkpoints to keep on disk [default: 2]",
        |o, v| o.keep = count(v)?;
    "resume" None, "Go on from the newest checkpoint in --checkpoint-dir",
        |o, v| o.resume = switch(v)?;
    "resume-from" Some("N"), "Go on from the checkpoint of this number, and give up the newer ones",
        |o, v| (o.resume, o.resume_from) = (true, Some(count(v)? as u64));
    "problem" Some("NAME"), "Names the problem that checkpoints belong to, so that a run can be extended [default: the program and its arguments]",
        |o, v| o.problem = v.into();
    "input" Some("FILE"), "A file whose contents are part of the problem, and must not change; repeatable",
        |o, v| o.inputs.push(v.into());
    "images" Some("on|off"), "Whether a checkpoint of an MPI or OpenSHMEM program is an image of its process, or has only its named buffers [default: on, unless there is a --problem]",
        |o, v| o.images = v.parse()?;
    "files" Some("undo|leave"), "Whether an MPI or OpenSHMEM program's files are tracked, and restored in a recovery [default: undo]",
        |o, v| o.files = v.parse()?;
    "time-limit" Some("DURATION"), "Checkpoint to disk and stop with status 75 after this long [default: just before a Slurm allocation ends]",
        |o, v| o.time_limit = Some(duration(v)?);
    "store-dir" Some("DIR"), "Node-local memory for checkpoints [default: /dev/shm, or a temporary directory if that is too small]",
        |o, v| o.store_dir = Some(v.into());
    "launcher" Some("mpirun|srun|PATH"), "What starts the processes [default: the first mpirun on the PATH that suits the program]",
        |o, v| o.launcher = Some(v.into());
    "launcher-args" Some("ARGS"), "Options to pass on to it, split as a shell would; repeatable",
        |o, v| o.launcher_args.extend(shlex::split(v).ok_or_else(|| Error::input("a quote is not closed"))?);
    "hosts" Some("LIST"), "Hosts to run on, such as a,b:4,n[1-8] [default: Slurm's allocation, or this host]",
        |o, v| o.hosts = hosts_of_list(v)?;
    "hostfile" Some("FILE"), "The same from a file, with a host on each line",
        |o, v| o.hosts = hosts_of_file(o.note_settings_file(v))?;
    "ranks-per-node" Some("R"), "Compute ranks on each host [default: as even as possible]",
        |o, v| o.ranks_per_node = Some(count(v)?);
    "spare-nodes" Some("K"), "Keep the last K hosts idle, to replace whole nodes",
        |o, v| o.spare_nodes = count(v)?;
    "topology" Some("FILE"), "Failure domains above the host, as TOML or Slurm's topology.conf",
        |o, v| o.topology = read_topology(o.note_settings_file(v))?.into();
    "placement" Some("NAME"), "aware or naive: whether groups are spread over failure domains [default: aware]",
        |o, v| o.placement = v.parse()?;
    "network" Some("NAME"), "auto, site, survivable, multipath or tcp [default: auto]",
        |o, v| o.network = v.parse()?;
    "link-faults" Some("N"), "Replace a host after this many link faults in ten minutes [default: 3]",
        |o, v| o.link_faults = count(v)?;
    "patience" Some("DURATION"), "How long a process may be silent, or the job stalled [default: 10s]",
        |o, v| o.patience = duration(v)?;
    "on-failure" Some("MODE"), "rebuild, shrink, blank or abort [default: rebuild]",
        |o, v| o.on_failure = v.parse()?;
    "holes" Some("MODE"), "ignore or error: what a call does that names a missing rank [default: ignore]",
        |o, v| o.holes = v.parse()?;
    "json" None, "Print the report as JSON, alone on standard output",
        |o, v| o.json = switch(v)?;
    "events" Some("FILE"), "Write events to this file, as JSON Lines",
        |o, v| o.events = Some(v.into());
    "kill" Some("RANKS@STEP"), "SIGKILL these ranks in that step, or after a time such as 2s, and destroy their stores; repeatable",
        |o, v| for kill in v.split_whitespace() { o.kills.push(kill.parse()?) };
    "corrupt" Some("RANK@STEP"), "Flip a high bit in that rank's live data; repeatable",
        |o, v| for flip in v.split_whitespace() { o.corruptions.push(flip.parse()?) };
};

impl Flag {
    /// The environment variable that stands for this flag.
    pub fn variable(&self) -> String {
        format!("FTCORE_{}", self.name.to_uppercase().replace('-', "_"))
    }
}

impl Options {
    pub(super) fn note_settings_file<'a>(&mut self, name: &'a str) -> &'a Path {
        self.settings_files.push(name.into());
        name.as_ref()
    }

    /// Sets an option as the flag `--name value` does.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let flag = FLAGS.iter().find(|flag| flag.name == name);
        let flag = flag.ok_or_else(|| Error::input(format!("there is no job flag --{name}")))?;
        (flag.set)(self, value).map_err(|why| Error::input(format!("--{name} {value}: {why}")))
    }

    /// The defaults, changed by any `FTCORE_*` variables.
    pub fn from_env() -> Result<Self> {
        let mut options = Self::default();
        options.set_from_env().map(|()| options)
    }

    /// Sets every option whose `FTCORE_*` variable is set.
    pub fn set_from_env(&mut self) -> Result<()> {
        for flag in FLAGS {
            let variable = flag.variable();
            if let Some(value) = std::env::var(&variable).ok().filter(|value| !value.is_empty()) {
                (flag.set)(self, &value)
                    .map_err(|why| Error::input(format!("{variable}={value}: {why}")))?;
            }
        }
        Ok(())
    }
}

fn size(text: &str) -> Result<u64> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| Error::input("expected a size above 0, such as 64MiB or 2G"))
}

fn percent(text: &str) -> Result<f64> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let share =
        number.filter(|number| number.is_finite() && *number >= 0.0).map(|number| number / 100.0);
    share.ok_or_else(|| Error::input("expected a percentage, such as 10 or 2.5%"))
}

pub(super) fn switch(text: &str) -> Result<bool> {
    match &*text.to_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::input("expected 1 or 0")),
    }
}

pub(super) fn count(text: &str) -> Result<usize> {
    text.parse().map_err(|_| Error::input("expected a whole number"))
}
