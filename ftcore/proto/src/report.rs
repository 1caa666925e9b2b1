//! What a job tells its user at its end.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::Status;
use crate::ids::{Rank, name_ranks};
use crate::settings::{Engine, Protocol};

/// What a checkpoint has of each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CheckpointKind {
    /// An image of its process.
    Image,
    /// The state that the program has named.
    Buffers,
}

/// A rung of the recovery ladder. Each takes over when the one before cannot serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Rung {
    /// The program rebuilt the lost data from its own checksums.
    Abft,
    /// Only the lost ranks went back, and replayed their peers' logs.
    Local,
    /// All ranks went back to the last coordinated checkpoint.
    Rollback,
    /// All processes were started again, from checkpoints that outlived them.
    Relaunch,
}

/// One recovery, from the first failure until the job was protected again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recovery {
    /// The ranks that were lost.
    pub ranks: Vec<Rank>,
    /// The rung that served.
    pub kind: Rung,
    /// The step at which work was taken up again.
    pub from_step: u64,
    /// From noticing the failure until the job was protected again.
    pub seconds: f64,
    /// From noticing the failure until every rank was computing again.
    pub restart_seconds: f64,
    /// From noticing the failure until every rank was as far as it had been. `None` until that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_seconds: Option<f64>,
    /// The processor time that the application ranks used from then until the end of the step in
    /// which the failure had struck. Only the report has it, since it is known later than the event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wasted_cpu_seconds: Option<f64>,
    /// Why an earlier rung could not serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = if self.ranks.is_empty() { "the job".into() } else { name_ranks(&self.ranks) };
        let how = match self.kind {
            Rung::Abft => "from checksums, going on at",
            Rung::Local => "locally, from",
            Rung::Rollback => "by a rollback to",
            Rung::Relaunch => "by a relaunch from",
        };
        let step = self.from_step;
        match self.lost_seconds {
            None => write!(f, "recovering {who} {how} step {step}")?,
            Some(lost) => {
                write!(f, "recovered {who} {how} step {step}, in {lost:.2} s")?;
                let repeated = lost - self.restart_seconds;
                if repeated >= 0.005 {
                    write!(f, ", counting {repeated:.2} s to repeat its work")?;
                }
            }
        }
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}

/// Work done in a second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// How much.
    pub value: f64,
    /// Of what.
    pub unit: String,
}

/// The checkpoints that were committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoints {
    /// Those of all ranks: by the interval, after a recovery, or on demands that named them all.
    pub coordinated: u64,
    /// The ranks in those that left some rank out.
    pub uncoordinated: u64,
    /// The ranks, in either kind, whose checkpoint a peer's log budget demanded.
    pub demand: u64,
    /// The coordinated ones that were also written to disk.
    pub disk: u64,
}

/// What the last coordinated checkpoint took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckpointCost {
    /// The longest that a rank was stopped.
    pub stop_seconds: f64,
    /// From its start until it was committed, with its parity.
    pub complete_seconds: f64,
    /// The state of all ranks.
    pub state_bytes: u64,
    /// The part of it that had changed, and was written.
    pub written_bytes: u64,
}

/// How a job went. `docs/reference.md` describes its JSON.
// Reports are read back from checkpoint directories, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The program's name.
    pub app: String,
    /// How the job ended.
    pub status: Status,
    /// Why, unless it is done.
    pub error: Option<String>,
    /// What the program returned, exited or aborted with, if not 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program_status: Option<i32>,
    /// Compute ranks.
    pub ranks: usize,
    /// All processes but the spares.
    pub processes: usize,
    /// The threads of a rank.
    #[serde(default)]
    pub threads: Option<usize>,
    /// How it was protected at its end.
    pub protocol: Protocol,
    /// The step in which logging was stopped for its cost, which left [`Protocol::Checkpoint`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged_until_step: Option<u64>,
    /// What carried out the accesses.
    pub engine: Engine,
    /// Whether the program made its own MPI calls, which pass through no engine.
    #[serde(default)]
    pub own_mpi: bool,
    /// The name and version of the job's MPI.
    pub mpi: String,
    /// What carried MPI's traffic.
    pub transport: String,
    /// Whether the result passed its checks, if it has any.
    pub verified: Option<bool>,
    /// A hash of the whole result, if the program gives one.
    pub digest: Option<String>,
    /// The timed part, recovery included.
    pub seconds: f64,
    /// The whole job.
    pub wall_seconds: f64,
    /// The processor time of all processes. One that died counts up to its last report of it.
    pub cpu_seconds: f64,
    /// The sum of the peak resident memory of the processes that reached the end.
    pub peak_memory_bytes: u64,
    /// The program's work over `seconds`.
    pub rate: Option<Rate>,
    /// How many checkpoints were taken.
    pub checkpoints: Checkpoints,
    /// What the last one had. `None` if there was none.
    #[serde(default)]
    pub checkpoint_kind: Option<CheckpointKind>,
    /// What the last coordinated one took.
    pub checkpoint_cost: Option<CheckpointCost>,
    /// The most that any rank's log held.
    pub log_peak_bytes: u64,
    /// The most that any rank's log was allowed to hold.
    pub log_budget_bytes: Option<u64>,
    /// The share of events that needed a determinant: of receptions, readings and polls in vain.
    pub nondeterministic_share: Option<f64>,
    /// For each compute rank, the steps that it began again.
    pub steps_repeated: Vec<u64>,
    /// Every recovery, in order.
    pub recoveries: Vec<Recovery>,
    /// The step at which the job was resumed from disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_from_step: Option<u64>,
    /// The directory that has what going back took out of the program's files, if anything is left there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<String>,
    /// The program's own results.
    pub result: serde_json::Map<String, serde_json::Value>,
    /// Every warning, in order.
    pub warnings: Vec<String>,
    /// The lines that the program printed. Only the simulator keeps them.
    #[serde(skip)]
    pub output: Vec<String>,
}
