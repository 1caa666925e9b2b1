//! The Slurm allocation that the supervisor runs in, and when to stop so as to end within it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime};

use ftcore_proto::error::{Error, Result};
use ftcore_proto::topology::{Host, Topology};

use crate::topology::{hosts_of_list, read_topology};

/// How long Slurm's controller has to answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// For ending the processes, and for the batch script to requeue itself.
const SLACK: Duration = Duration::from_secs(5);
/// Bytes a second that a job is taken to write, until it has done so once.
const SLOW_DISK: f64 = 100e6;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The allocation's nodes, or none outside one.
pub(crate) fn hosts() -> Result<Vec<Host>> {
    let Some(list) = variable("SLURM_JOB_ID").and(variable("SLURM_JOB_NODELIST")) else {
        return Ok(Vec::new());
    };
    hosts_of_list(&list).map_err(|why| Error::input(format!("SLURM_JOB_NODELIST={list}: {why}")))
}

/// The allocation's tasks on each of its `nodes`, if Slurm says.
pub(crate) fn tasks(nodes: usize) -> Result<Option<Vec<usize>>> {
    let parse = |list: String| {
        parse_tasks(&list, nodes).ok_or_else(|| {
            Error::input(format!(
                "SLURM_TASKS_PER_NODE={list} does not give the tasks of {nodes} nodes: give -n"
            ))
        })
    };
    variable("SLURM_TASKS_PER_NODE").map(parse).transpose()
}

/// Reads a list such as `2(x3),1`.
fn parse_tasks(list: &str, nodes: usize) -> Option<Vec<usize>> {
    let mut tasks = Vec::new();
    for entry in list.split(',') {
        let (count, times) = match entry.split_once("(x") {
            Some((count, times)) => (count, times.strip_suffix(')')?.parse().ok()?),
            None => (entry, 1),
        };
        if times > nodes - tasks.len() {
            return None;
        }
        tasks.extend(std::iter::repeat_n(count.parse::<usize>().ok()?, times));
    }
    (tasks.len() == nodes).then_some(tasks)
}

/// The site's `topology.conf`, if Slurm uses one, or a warning.
pub(crate) fn topology() -> Result<Topology, String> {
    let configuration =
        PathBuf::from(variable("SLURM_CONF").unwrap_or("/etc/slurm/slurm.conf".into()));
    let path = configuration.with_file_name("topology.conf");
    if configuration.with_file_name("topology.yaml").exists() {
        Err("Slurm's topology.yaml is not read: give the failure domains with --topology".into())
    } else if path.exists() {
        read_topology(&path).map_err(|why| format!("{} is ignored: {why}", path.display()))
    } else {
        Ok(Topology::default())
    }
}

/// When the allocation ends, since the Unix epoch.
fn end() -> Option<Duration> {
    let job = variable("SLURM_JOB_ID")?;
    if let Some(end) = variable("SLURM_JOB_END_TIME") {
        return end.parse().ok().map(Duration::from_secs);
    }
    // Slurm before 23.02 has to be asked.
    let mut command = Command::new("squeue");
    command.args(["--noheader", "--format=%e", "--jobs", &job]).env("SLURM_TIME_FORMAT", "%s");
    let (answer, answered) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || answer.send(command.stdin(Stdio::null()).output()))
        .ok()?;
    let output = answered.recv_timeout(ANSWER_LIMIT).ok()?.ok()?;
    String::from_utf8_lossy(&output.stdout).trim().parse().ok().map(Duration::from_secs)
}

/// The default time limit. Times are since the Unix epoch.
pub(crate) struct WalltimeDeadline {
    end: Duration,
    /// Stands in for the time of a write until one has been measured.
    guess: Duration,
    longest_step: Duration,
    progress: Option<(Duration, u64)>,
}

impl WalltimeDeadline {
    /// `None` outside an allocation that ends.
    pub fn of_allocation(state_bytes: f64) -> Option<Self> {
        let end = end().filter(|&end| SystemTime::UNIX_EPOCH.checked_add(end).is_some())?;
        let guess = Duration::from_secs_f64((state_bytes / SLOW_DISK).clamp(1.0, 1e6));
        Some(Self { end, guess, longest_step: Duration::ZERO, progress: None })
    }

    pub fn note_step(&mut self, now: Duration, step: u64) {
        if let Some((then, earlier)) = self.progress.replace((now, step)).filter(|&(_, e)| e < step)
        {
            self.longest_step =
                self.longest_step.max((now - then).div_f64((step - earlier) as f64));
        }
    }

    /// Whether to stop now. A stop may wait for the step in progress and the next, and for the
    /// write in progress and its own.
    pub fn is_due(&self, now: Duration, write: Option<Duration>) -> bool {
        now + 2 * (self.longest_step + write.unwrap_or(self.guess)) + SLACK >= self.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_are_read_for_every_node_or_not_at_all() {
        assert_eq!(parse_tasks("3,1", 2), Some(vec![3, 1]));
        assert_eq!(parse_tasks("2(x3),1", 4), Some(vec![2, 2, 2, 1]));
        for list in ["2", "2(x3)", "2(x2", "1,x", "1(x99999999999999)"] {
            assert_eq!(parse_tasks(list, 2), None, "{list}");
        }
    }

    #[test]
    fn slow_steps_and_writes_bring_the_stop_forward() {
        let s = Duration::from_secs;
        let mut walltime =
            WalltimeDeadline { end: s(1000), guess: s(1), longest_step: s(0), progress: None };
        let first_due =
            |walltime: &WalltimeDeadline, write| (0..).find(|&now| walltime.is_due(s(now), write));
        assert_eq!(first_due(&walltime, None), Some(993));
        walltime.note_step(s(10), 0);
        walltime.note_step(s(50), 2);
        assert_eq!(first_due(&walltime, Some(s(30))), Some(895));
    }
}
