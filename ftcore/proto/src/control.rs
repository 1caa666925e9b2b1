//! What the supervisor and the processes tell each other.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Status;
use crate::format::{ImageDescriptor, RankFile};
use crate::ids::{Generation, ProcessId, Rank, Round, StepId, StoreId};
use crate::memory::Limit;
use crate::parity::ParityGroup;
use crate::printed::Printed;
use crate::settings::{Corruption, Kill};

/// From the supervisor to a process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToRank {
    ViewChange(Box<ViewChange>),
    /// To a replacement: these ranks hold logs for it.
    LogHolders(Vec<Rank>),
    /// To rank 0.
    CheckpointDue(CheckpointRequest),
    /// To rank 0, after the orders for a stop. Asks for [`ToSupervisor::StopAcknowledged`].
    AcknowledgeStop,
    /// To a rank in a free loop.
    Boundary(BoundaryOrder),
    /// Write the coordinated checkpoint to disk under this number, as changes to `base`.
    WriteToDisk {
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
    /// Logging costs some rank too much, so nobody is to log any more.
    StopLogging,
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
    /// To a process on another host: do this there.
    OnHost(HostCommand),
    /// Send a store of this host to the supervisor, for the request with this number.
    SendStore(StoreId, u64),
}

/// What the supervisor wants at the next boundary.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CheckpointRequest {
    /// A coordinated checkpoint.
    pub all: bool,
    /// The program's own checkpoint, under `abft`.
    pub own: bool,
    /// No step after the checkpoint.
    pub halt: bool,
}

/// Starts a generation. It says all that a spare needs to know to take a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewChange {
    pub generation: Generation,
    pub rank: Rank,
    pub store: StoreId,
    pub group: Option<ParityGroup>,
    pub membership: Membership,
    /// Ranks lost since the last coordinated checkpoint, and with them what they held.
    pub lost_since_commit: Vec<Rank>,
    /// The ranks whose failure this recovery is from.
    pub failed: Vec<Rank>,
    /// Those of `lost_since_commit` that lack their part of the coordinated checkpoint.
    pub unrestored: Vec<Rank>,
    /// What ranks of this group get back from the others.
    pub rebuilds: Vec<Rebuild>,
    /// Whether logging has been stopped for its cost.
    pub is_logging_stopped: bool,
    pub redo: Option<Redo>,
    /// Whether a rollback would go to the start, for want of a checkpoint.
    pub unsaved: bool,
    /// Whether the checkpoint came from disk, and has no parity yet.
    pub lacks_parity: bool,
    /// Whether the checkpoint is an earlier launch's, and its blocks are checked only as they are
    /// restored. The next round then builds nothing on its parity.
    pub is_unchecked: bool,
    pub request: CheckpointRequest,
    pub kills: Vec<Kill>,
    pub corruptions: Vec<Corruption>,
    pub restart: Restart,
    /// For a rank that goes back.
    pub past: Past,
}

/// What the supervisor has kept of a rank's run since the checkpoint that it goes back to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Past {
    /// For a replay. Each begins with its step.
    pub determinants: Vec<[u64; 4]>,
    pub ends: Vec<StepEnd>,
}

/// Where a rank ended a step of a free loop.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepEnd {
    pub step: StepId,
    /// The first that the step did not have.
    pub iteration: u64,
    pub next: StepId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BoundaryOrder {
    /// Stop at the first boundary before this iteration or a later one, and say where you are.
    StopAt(u64),
    /// The attempt is given up.
    GoOn,
    /// All have stopped, and this step follows.
    EndStep(StepId),
}

/// Where a rank of a free loop is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BoundaryReport {
    Stopped(Stop),
    /// With the iteration after its next boundary, and whether it has only waited since it last said.
    Running {
        next: u64,
        is_blocked: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub step: StepId,
    /// The one that it would run next.
    pub iteration: u64,
    pub reason: StopReason,
    /// The messages of collectives that it has sent in this step, less those that it has taken.
    pub unclaimed: i64,
    /// Whether it has only waited since its last stop.
    pub is_idle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    /// The supervisor, the program or a full log wants a checkpoint.
    Asked,
    /// An interval of steps has come round, so all should stop before this iteration.
    Scheduled,
    /// It has left its loop.
    Left,
    /// It has left the program, and a checkpoint could not bring it back there.
    Finished,
}

/// What one lost rank gets back from its group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rebuild {
    pub rank: Rank,
    /// The image that it goes on from, unless that is the one in `coordinated`.
    pub latest: Option<ImageDescriptor>,
    /// Its part of this round: the parity that it held, and its image if it has state.
    pub coordinated: Option<(Round, Option<ImageDescriptor>)>,
}

/// The work that a recovery repeats, so that the ranks can say what it cost.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Redo {
    /// The recovery's place in the report.
    pub recovery: usize,
    /// The step in which the failure struck, as far as the supervisor knows.
    pub until: StepId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Restart {
    /// After a relaunch: open the store and say whether it holds this round.
    Adopt(Round),
    /// Do nothing but what further messages say.
    Wait,
    /// All go back to the coordinated checkpoint. The first start is a rollback to the set-up.
    Rollback(StepId),
    /// The lost ranks go back to their newest checkpoints, and replay.
    Replay(StepId),
    /// The program rebuilds these ranks.
    Repair(Vec<Rank>),
}

/// Who is where. It lists only what failures have changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Membership {
    /// Ranks that are not in the process of the same number.
    pub moved: BTreeMap<Rank, ProcessId>,
    pub dead: Vec<ProcessId>,
    /// Ranks that are left blank, in order.
    pub holes: Vec<Rank>,
    /// When every rank last went back.
    pub all_restarted: Generation,
    /// Ranks that have gone back alone since.
    pub restarted: BTreeMap<Rank, Generation>,
}

impl Membership {
    #[inline]
    pub fn process_of(&self, rank: Rank) -> ProcessId {
        self.moved.get(&rank).copied().unwrap_or(ProcessId(rank.0))
    }

    /// The rank that makes the decisions that ride on a gsync.
    pub fn root(&self) -> Rank {
        Rank::new((0..).zip(&self.holes).take_while(|(index, hole)| hole.index() == *index).count())
    }

    /// Whatever a rank said before this generation belongs to work that was undone.
    pub fn restart_of(&self, rank: Rank) -> Generation {
        self.restarted.get(&rank).copied().unwrap_or(self.all_restarted)
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Termination {
    /// By returning from `main` or calling `exit`, with no peer waiting for it in MPI.
    Returned(i32),
    /// By its own choice, in any other way, such as `MPI_Abort` or `_exit`.
    Aborted(i32),
    Signal(i32),
}

impl Termination {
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
pub enum ToSupervisor {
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
    /// The answer to a view change that recovers.
    ViewAcknowledged {
        step: Option<StepId>,
        holds_logs_for: Vec<Rank>,
        gap: Option<String>,
    },
    Adopted {
        whole: bool,
    },
    Loaded {
        damage: Option<String>,
    },
    Written {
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
        descriptor: ImageDescriptor,
        stop: Duration,
        written: u64,
    },
    /// This rank has reached the round's boundary, and has no part in the round.
    Passed(Round),
    /// The parity that this rank holds is complete.
    ParityHeld(Round),
    /// This rank has made a determinant.
    Nondeterministic,
    /// Logging costs this rank too much, as found in this step. It goes on until it is told to stop.
    LoggingTooCostly(StepId),
    /// The same for a rank that has dropped its log, since this limit left too little memory.
    LogDropped(StepId, Limit),
    /// The store has the rank's part of this coordinated checkpoint again.
    Restored(Round),
    /// The processor time that this rank has spent on the recovery at this place in the report.
    Wasted(usize, Duration),
    /// The program's loop is a free one.
    FreeLoop,
    /// With the number of attempts that the rank has seen end in this generation.
    Boundary(u32, BoundaryReport),
    /// Determinants to keep, since what the rank says next depends on them.
    Determinants(Vec<[u64; 4]>),
    /// A replacement in a free loop needs the logs no more, and has had this many packets.
    CaughtUp(u64),
    Printed(Printed),
    /// The process has the orders for a stop, and follows them at its next boundary.
    StopAcknowledged,
    /// Whether the rank keeps passing marks at which it cannot stop.
    Busy(bool),
    /// The program's marks do nothing.
    NoCheckpoints,
    /// No image can be taken of the process for now, for this reason.
    NoImage(String),
    /// The rank's image cannot be restored here, for this reason.
    ImageRefused(String),
    /// No rank can be replayed from now on, for this reason.
    Unreplayable(String),
    /// This restored rank shares memory with that one, and waits for it.
    SharesMemory(Rank),
    /// The program cannot be run in the way that it was started.
    Replan(Replan),
    /// The rung in progress cannot serve.
    RungFailed(String),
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
        outputs: Vec<StepOutput>,
    },
    Warning(String),
    /// The rank has finished its last step.
    Done(LogUsage),
    Failed {
        status: Status,
        message: String,
    },
    /// What the process has used so far. It says so now and then, since it may die without a word.
    ProcessorTime(Duration),
    /// The process is about to exit, having used this much.
    Leaving {
        peak_memory: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Replan {
    /// It has done this, which only the host's MPI can.
    Trapped(String),
    /// It joins the job by itself, so the layer must take none of its calls.
    OwnMpi,
    /// It has turned out to have marks.
    Marked,
}

/// Why ranks cannot go back in the way that was chosen, and what is left.
#[derive(Clone, Debug)]
pub enum Refusal {
    Relaunch(String),
    StartOver(String),
    Lost(String),
}

/// A step's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepOutput {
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
pub struct LogUsage {
    pub log_peak: u64,
    pub log_budget: u64,
    pub events: u64,
    pub determinants: u64,
}

/// What the supervisor has a process do on a host that it cannot reach itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum HostCommand {
    /// End a process of the job that has been declared dead.
    Kill {
        pid: u32,
        start_time: u64,
    },
    Remove(StoreId),
    /// Remove MPI's files of this launch.
    ClearLaunch(u32),
}
