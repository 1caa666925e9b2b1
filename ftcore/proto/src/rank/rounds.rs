//! Which checkpoint is asked for, begun and committed, as far as one rank knows.

use crate::checkpoint::CheckpointDecision;
use crate::control::CheckpointRequest;
use crate::ids::{Generation, Round, StepId};
use crate::plan::Plan;
use crate::settings::Protocol;

#[derive(Default)]
pub(super) struct Rounds {
    /// What the supervisor has asked of rank 0.
    request: CheckpointRequest,
    begun: Option<Round>,
    committed: Option<Round>,
    /// Whether the job has a coordinated checkpoint, without which a rollback goes to the start.
    has_checkpoint: bool,
    /// The step of this rank's last checkpoint, and the steps between that and the one before.
    spacing: Option<(u64, u64)>,
}

impl Rounds {
    /// A new generation abandons the round in progress.
    pub fn restart(&mut self, request: CheckpointRequest, has_checkpoint: bool) {
        (self.request, self.has_checkpoint, self.begun) = (request, has_checkpoint, None);
    }

    pub fn handle_request(&mut self, CheckpointRequest { all, own, halt }: CheckpointRequest) {
        self.request.all |= all;
        self.request.own |= own;
        self.request.halt |= halt;
    }

    /// Adds the supervisor's request and the schedule to what the ranks ask for at the boundary
    /// before `next`.
    pub fn decide(
        &mut self,
        plan: &Plan,
        mut decision: CheckpointDecision,
        (next, generation): (StepId, Generation),
    ) -> CheckpointDecision {
        let request = std::mem::take(&mut self.request);
        let on_schedule = plan.settings.interval.falls_on(next);
        let for_disk = plan.disk_interval().is_some_and(|interval| interval.falls_on(next));
        let (abft, unprotected) =
            (plan.protocol() == Protocol::Abft, plan.protocol() == Protocol::None);
        decision.all |= request.all || for_disk || on_schedule && !abft && !unprotected;
        decision.own = request.own || on_schedule && abft;
        (decision.halt, decision.generation) = (request.halt, generation);
        decision
    }

    pub fn begin(&mut self, round: Round, takes_part: bool) {
        assert!(self.is_committed(), "a round begins only once the one before is committed");
        self.begun = Some(round);
        if takes_part {
            let last = self.spacing.map_or(0, |(last, _)| last);
            self.spacing = round.boundary.index().map(|now| (now, now.saturating_sub(last)));
        }
    }

    pub fn commit(&mut self, round: Round, is_coordinated: bool) {
        assert!(self.committed < Some(round), "rounds are committed in order");
        self.committed = Some(round);
        self.has_checkpoint |= is_coordinated;
    }

    /// Whether no round is in progress.
    pub fn is_committed(&self) -> bool {
        self.begun <= self.committed
    }

    pub fn has_checkpoint(&self) -> bool {
        self.has_checkpoint
    }

    /// How many boundaries are left before a checkpoint is expected, once `next` is in the last
    /// quarter of the steps before it.
    pub fn boundaries_left(&self, next: StepId) -> Option<u64> {
        let ((last, gap), next) = self.spacing.zip(next.index())?;
        Some((last + gap).saturating_sub(next).max(1)).filter(|&left| left <= gap.div_ceil(4))
    }
}
