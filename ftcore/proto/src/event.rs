//! What a job tells its user while it runs.

use serde::{Deserialize, Serialize};

use crate::error::Status;
use crate::ids::Rank;
use crate::report::Recovery;

/// Where a checkpoint is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Level {
    /// In the nodes' memory, with parity.
    Memory,
    /// In the checkpoint directory.
    Disk,
}

/// Something that happened in a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    /// The job is about to start.
    #[non_exhaustive]
    Protection {
        /// What it survives, and how.
        description: String,
    },
    /// A launcher such as `mpirun` has started.
    #[non_exhaustive]
    Launched {
        /// Its process id.
        pid: u32,
    },
    /// A process has started, or a spare has taken a rank.
    #[non_exhaustive]
    Started {
        /// `None` for a spare.
        rank: Option<Rank>,
        /// Its process id.
        pid: u32,
        /// Its host's name.
        host: String,
    },
    /// The job goes on from a checkpoint on disk.
    #[non_exhaustive]
    Resumed {
        /// The step that it precedes.
        step: u64,
    },
    /// The first numbered step has begun.
    Running,
    /// Rank 0 has reached a step. It says so 20 times a second at most.
    #[non_exhaustive]
    Progress {
        /// The step.
        step: u64,
        /// The most that there can be.
        steps: u64,
    },
    /// A checkpoint is complete.
    #[non_exhaustive]
    Checkpoint {
        /// The step that it precedes.
        step: u64,
        /// Where it is.
        level: Level,
        /// Its ranks, if not all.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ranks: Option<Vec<Rank>>,
    },
    /// Something has failed.
    #[non_exhaustive]
    Failure {
        /// The rank that was lost, if one was.
        rank: Option<Rank>,
        /// What happened.
        cause: String,
    },
    /// A detector has found a fault that by itself costs no process.
    #[non_exhaustive]
    Fault {
        /// Its kind, such as `link`.
        kind: String,
        /// Where.
        host: String,
        /// What happened.
        text: String,
    },
    /// Such a fault is over.
    #[non_exhaustive]
    Mended {
        /// Its kind.
        kind: String,
        /// Where.
        host: String,
        /// What happened.
        text: String,
    },
    /// The job is protected again.
    Recovered(Recovery),
    /// Follows each [`Recovered`](Self::Recovered), once its `lost_seconds` are known.
    CaughtUp(Recovery),
    /// The program has printed a line.
    #[non_exhaustive]
    Output {
        /// The line.
        text: String,
        /// Whose it is.
        #[serde(default)]
        rank: Rank,
    },
    /// The program has printed part of a line, or a line that is not UTF-8.
    #[non_exhaustive]
    Bytes {
        /// With any line end.
        bytes: Vec<u8>,
        /// Whose they are.
        #[serde(default)]
        rank: Rank,
    },
    /// Something needs the user's attention.
    #[non_exhaustive]
    Warning {
        /// What.
        text: String,
    },
    /// The job will stop at the next boundary, after a checkpoint on disk.
    Stopping,
    /// The job is over.
    #[non_exhaustive]
    Finished {
        /// How it ended.
        status: Status,
        /// The same as a number.
        exit_status: u8,
    },
}

impl Event {
    /// The line that tells a person of it, if it is worth one.
    pub fn message(&self) -> Option<String> {
        match self {
            Self::Protection { description } => Some(description.clone()),
            Self::Resumed { step } => Some(format!("resumed from step {step}")),
            Self::Stopping => Some("taking a checkpoint before stopping".into()),
            Self::Failure { cause, .. } => Some(cause.clone()),
            Self::Fault { text, .. } | Self::Mended { text, .. } => Some(text.clone()),
            Self::Recovered(recovery) if recovery.lost_seconds.is_some() => None,
            Self::Recovered(recovery) | Self::CaughtUp(recovery) => Some(recovery.to_string()),
            Self::Warning { text } => Some(format!("warning: {text}")),
            _ => None,
        }
    }
}

/// For the supervisor, which is in another crate than these variants.
#[doc(hidden)]
impl Event {
    pub fn protection(description: String) -> Self {
        Self::Protection { description }
    }

    pub fn launched(pid: u32) -> Self {
        Self::Launched { pid }
    }

    pub fn fault(kind: String, host: String, text: String) -> Self {
        Self::Fault { kind, host, text }
    }

    pub fn mended(kind: String, host: String, text: String) -> Self {
        Self::Mended { kind, host, text }
    }

    pub fn bytes(bytes: Vec<u8>, rank: Rank) -> Self {
        Self::Bytes { bytes, rank }
    }

    pub fn warning(text: String) -> Self {
        Self::Warning { text }
    }

    pub fn finished(status: Status) -> Self {
        Self::Finished { status, exit_status: status.code() }
    }
}
