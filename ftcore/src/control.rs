//! What the supervisor and the processes tell each other.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Status;
use crate::durable::RankFile;
use crate::errand::Errand;
use crate::ids::{Generation, Process, Rank, Round, StepId, StoreId};
use crate::options::{Corruption, Kill};
use crate::parity::Group;

/// From the supervisor to a process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Decree(Box<Decree>),
    /// To a replacement: these ranks have something to tell it.
    Witnesses(Vec<Rank>),
    /// To rank 0.
    CheckpointDue(Due),
    /// Write the coordinated checkpoint to disk under this number, as changes to `base`.
    Archive {
        number: u64,
        base: Option<(u64, RankFile)>,
    },
    /// Take this checkpoint on disk for the coordinated one.
    Load {
        number: u64,
        file: RankFile,
    },
    /// The round is complete, for these ranks or (`None`) for all.
    Commit {
        round: Round,
        ranks: Option<Vec<Rank>>,
    },
    /// Write the store again, from the process's own mapping of it.
    RecreateStore,
    /// Destroy this store and die by `SIGKILL`.
    Die(StoreId),
    /// Every rank has finished its last step.
    End,
    /// From a supervisor that lives in process 0, and so cannot end processes: exit like this.
    Dismiss(Status),
    /// To a process on another host that has been declared dead: exit, and touch nothing.
    Expel,
    Errand(Errand),
}

/// What the supervisor wants at the next boundary.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Due {
    /// A coordinated checkpoint.
    pub all: bool,
    /// The program's own checkpoint, under `abft`.
    pub own: bool,
    /// No step after the checkpoint.
    pub halt: bool,
}

/// Starts a generation. It says all that a spare needs to know to take a seat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Decree {
    pub generation: Generation,
    pub seat: Rank,
    pub store: StoreId,
    pub group: Option<Group>,
    pub roster: Roster,
    /// Ranks lost since the last coordinated checkpoint, and with them what they held.
    pub exposed: Vec<Rank>,
    /// The ranks whose failure this recovery is from.
    pub failed: Vec<Rank>,
    /// The images to rebuild from parity.
    pub rebuild: Vec<(Rank, Label)>,
    /// Whether a rollback would go to the start, for want of a checkpoint.
    pub unsaved: bool,
    /// Whether the checkpoint came from disk, and has no parity yet.
    pub bare: bool,
    pub due: Due,
    pub kills: Vec<Kill>,
    pub corruptions: Vec<Corruption>,
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    /// After a relaunch: open the store and say whether it holds this round.
    Adopt(Round),
    /// Do nothing but what further orders say.
    Wait,
    /// All go back to the coordinated checkpoint. The first start is a rollback to the set-up.
    Rollback(StepId),
    /// The exposed ranks go back to their newest checkpoints, and replay.
    Replay(StepId),
    /// The program rebuilds these ranks.
    Repair(Vec<Rank>),
}

/// Who is where. It lists only what failures have changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// Ranks that are not in the process of the same number.
    pub moved: BTreeMap<Rank, Process>,
    pub dead: Vec<Process>,
    /// Ranks that are left blank, in order.
    pub holes: Vec<Rank>,
    /// When every rank last went back.
    pub all_born: Generation,
    /// Ranks that have gone back alone since.
    pub born: BTreeMap<Rank, Generation>,
}

impl Roster {
    pub fn process_of(&self, rank: Rank) -> Process {
        self.moved.get(&rank).copied().unwrap_or(Process(rank.0))
    }

    /// The rank that makes the decisions that ride on a gsync.
    pub fn root(&self) -> Rank {
        Rank::new((0..).zip(&self.holes).take_while(|(index, hole)| hole.index() == *index).count())
    }

    /// Whatever a rank said before this generation belongs to a life that was undone.
    pub fn birth_of(&self, rank: Rank) -> Generation {
        self.born.get(&rank).copied().unwrap_or(self.all_born)
    }
}

/// Identifies a rank's checkpoint, so that a rebuilt one can be read and checked. It is part of
/// the disk format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Label {
    pub hash: u64,
    pub parts: Vec<Part>,
}

impl Label {
    pub fn state_bytes(&self) -> u64 {
        self.parts.iter().filter(|part| part.saved).map(|part| part.bytes).sum()
    }
}

/// A window or protected value in a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub name: String,
    pub bytes: u64,
    /// False for scratch, of which only the size is kept.
    pub saved: bool,
    /// The size that the set-up code gave it, if that was another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<u64>,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Exit {
    /// By returning from `main` or calling `exit`, with no peer waiting for it in MPI.
    Returned(i32),
    /// By its own choice, in any other way, such as `MPI_Abort` or `_exit`.
    Aborted(i32),
    Signal(i32),
}

impl Exit {
    /// The status that a shell would give.
    pub fn status(self) -> i32 {
        match self {
            Self::Returned(status) | Self::Aborted(status) => status,
            Self::Signal(number) => 128 + number,
        }
    }

    /// The name of the signal, if it is one that a program's own mistake raises.
    pub fn crash(self) -> Option<&'static str> {
        const CRASHES: [(i32, &str); 4] =
            [(4, "SIGILL"), (6, "SIGABRT"), (8, "SIGFPE"), (11, "SIGSEGV")];
        CRASHES
            .into_iter()
            .find_map(|(number, name)| (self == Self::Signal(number)).then_some(name))
    }
}

/// From a process to the supervisor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// MPI has started.
    Up,
    /// The set-up code has run.
    Ready {
        steps: u64,
        scan: Duration,
    },
    /// The program must see every failure, so no recovery may be local.
    Explicit,
    Progress(StepId),
    /// The loop ends with this step, which `stop` can make an earlier one than its last.
    LastStep(StepId),
    /// The answer to a decree that recovers.
    Heard {
        step: Option<StepId>,
        witness_for: Vec<Rank>,
        gap: Option<String>,
    },
    Adopted {
        whole: bool,
    },
    Loaded {
        damage: Option<String>,
    },
    Archived {
        number: u64,
        file: Result<RankFile, String>,
    },
    /// From rank 0: a round has begun for these ranks or (`None`) for all.
    Began {
        round: Round,
        ranks: Option<Vec<Rank>>,
        demanded: u32,
        halt: bool,
    },
    /// This rank's image is in its store.
    Stored {
        round: Round,
        label: Label,
        stop: Duration,
        written: u64,
    },
    /// This rank has reached the round's boundary, and has no part in the round.
    Passed(Round),
    /// The parity that this rank holds is complete.
    Held(Round),
    /// This rank has made a determinant.
    Racy,
    /// The rung in progress cannot serve.
    Cannot(String),
    /// A checkpoint in memory does not match its hash.
    Damaged,
    /// The store's files have been deleted from under the process.
    StoreDeleted,
    /// No checkpoint of this job fits the program's buffers, for this reason.
    Unrestorable(String),
    /// The rank has restored or repaired its state, and goes on at this step.
    Resumed(StepId),
    /// The rank waits at this kill's moment.
    Parked(Kill),
    Corrupted(Corruption),
    Output {
        step: StepId,
        facts: Vec<Fact>,
    },
    Warning(String),
    /// The rank has finished its last step.
    Done(Usage),
    Failed {
        status: Status,
        message: String,
    },
    /// The process is about to exit, having used this much.
    Leaving {
        cpu: Duration,
        peak_memory: u64,
    },
}

/// A step's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Fact {
    Print(String),
    Warn(String),
    Digest(u128),
    Verified(bool, String),
    Result(String, serde_json::Value),
    Work(f64, String),
    TimerStarted(Duration),
    TimerStopped(Duration),
}

/// What logging took on one rank.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub log_peak: u64,
    pub log_budget: u64,
    pub events: u64,
    pub determinants: u64,
}
