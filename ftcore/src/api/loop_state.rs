//! What the loop remembers from step to step.

use std::time::Duration;

use ftcore_proto::control::StepOutput;
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::printed::OutputPosition;
use ftcore_proto::rma::RegionId;
use serde::{Deserialize, Serialize};

/// The name of the state that has a rank's place in a free loop.
pub(crate) const POSITION: &str = "free loop";

#[derive(Default)]
pub(super) struct LoopState {
    pub count: u64,
    /// The step after the set-up, if that is not step 0.
    pub first: Option<StepId>,
    /// `None` after the last step.
    pub next: Option<StepId>,
    /// Counts the steps begun, so that a handle from an earlier one is recognised.
    pub begun: u64,
    pub is_in_step: bool,
    /// Whether the state includes all that the set-up step does.
    pub is_set_up: bool,
    pub wants_checkpoint: bool,
    pub own_checkpoint_due: bool,
    pub last_waits: u64,
    pub reported: Duration,
    /// Whether a step ends only once its checkpoint has committed.
    pub awaits_commit: bool,
    /// `None` in a loop of steps.
    pub free: Option<FreeLoop>,
}

impl LoopState {
    pub fn numbered(&self, index: u64) -> StepId {
        if index < self.count { StepId::numbered(index) } else { StepId::FINISH }
    }

    pub fn after(&self, step: StepId) -> Option<StepId> {
        match (step, step.index()) {
            (StepId::SETUP, _) => self.first.or(Some(self.numbered(0))),
            (_, index) => index.map(|index| self.numbered(index + 1)),
        }
    }
}

/// What a checkpoint has of a free loop.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct FreePosition {
    /// The next to run.
    pub iteration: u64,
    pub has_stopped: bool,
    pub printed: OutputPosition,
    /// The windows of this rank's `lock_all`s, and whether any rank has such.
    pub locked: Vec<u32>,
    pub has_any_locks: bool,
}

pub(super) struct FreeLoop {
    pub region: RegionId,
    pub position: FreePosition,
    /// What an iteration hands on to the next of the same step.
    pub open: Option<OpenStep>,
}

pub(super) struct OpenStep {
    pub id: StepId,
    pub outputs: Vec<StepOutput>,
    pub locks: Vec<(RegionId, Rank)>,
}
