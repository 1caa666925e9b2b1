//! The start and the end of a step, and the checkpoints between steps.

use std::time::Duration;

use super::{Position, RankState};
use crate::checkpoint::{CheckpointDecision, Checkpointer, ProcessImage};
use crate::control::{CheckpointRequest, StepOutput, ToSupervisor};
use crate::error::{Error, Result};
use crate::format::ImageDescriptor;
use crate::ids::{Round, StepId};
use crate::settings::{Corruption, Kill, Moment};

/// An image that is in the store, and has yet to be reported.
pub struct StoredImage {
    round: Round,
    descriptor: ImageDescriptor,
    written: u64,
}

impl RankState {
    /// Whether the job has a coordinated checkpoint, without which a rollback goes to the start.
    pub fn has_checkpoint(&self) -> bool {
        self.rounds.has_checkpoint()
    }

    /// The set-up code has run. Keeps the state that it made, for as long as a rollback goes there.
    pub fn save_initial_state(&mut self) -> Result<()> {
        if let Some(checkpointer) =
            self.checkpointer.as_mut().filter(|_| !self.rounds.has_checkpoint())
        {
            self.regions.encode()?;
            checkpointer.save_initial(&self.regions)?;
        }
        self.size_log();
        Ok(())
    }

    pub fn begin_step(&mut self, step: StepId) {
        self.position = Position { step: Some(step), is_open: true, ..Position::default() };
        (self.boundaries.unclaimed, self.messaging.empty_polls) = (0, 0);
        self.watch_for_stop();
        self.show_position();
        self.request_logs();
        self.serve();
    }

    /// Ends the step, which `next` follows, and takes its `outputs` for the supervisor. `None` if
    /// that has to wait.
    pub fn end_step(
        &mut self,
        outputs: &mut Vec<StepOutput>,
        next: Option<StepId>,
    ) -> Result<Option<()>> {
        // Output must not depend on a determinant that could still be lost.
        if self.logs.awaits_logger() {
            return Ok(None);
        }
        assert!(!self.position.is_open, "a step ends only after its closing gsync");
        let step = self.step();
        self.replay.iter_mut().for_each(|replay| replay.end_step(step));
        self.check_replay();
        self.check()?;
        if let Some(peer) = self.mailbox.unclaimed(step) {
            return Err(Error::program(format!(
                "rank {peer} called a collective, or post or complete, that this rank did not match"
            )));
        }
        self.send_outputs(step, std::mem::take(outputs));
        match (step, next) {
            (StepId::REPAIR, Some(next)) => self.out.notify(ToSupervisor::Resumed(next)),
            (_, Some(StepId::FINISH)) => self.out.notify(ToSupervisor::LastStep(step)),
            (_, None) => {
                let mut usage = self.logs.usage();
                usage.events += self.logged_polls;
                self.out.notify(ToSupervisor::Done(usage));
            }
            _ => {}
        }
        if !self.is_catching_up() {
            self.redo.take_if(|redo| redo.until <= step);
        }
        self.size_log();
        Ok(Some(()))
    }

    pub fn send_outputs(&mut self, step: StepId, outputs: Vec<StepOutput>) {
        if !outputs.is_empty() {
            self.out.notify(ToSupervisor::Output { step, outputs });
        }
    }

    /// What this rank asks for in the gsync that closes its step: a checkpoint of `all` if the
    /// program does, of the peers that pin too much of its log, or of nobody while it catches up.
    pub fn checkpoint_requests(&self, all: bool) -> CheckpointDecision {
        let mut ranks = self.logs.demands(self.rank());
        ranks.retain(|&peer| self.plan.is_app_rank(peer));
        // A rollback needs the images of one round.
        let all = all || self.plan.program.is_carried() && !std::mem::take(&mut ranks).is_empty();
        let mut requests = CheckpointDecision::default();
        let veto = self.is_catching_up();
        requests.merge(CheckpointDecision { all, ranks, veto, ..CheckpointDecision::default() });
        requests
    }

    /// Rank 0 turns the requests of all ranks into the decision for the boundary before `next`.
    pub fn decide(&mut self, requests: CheckpointDecision, next: StepId) -> CheckpointDecision {
        // A replay's earlier decisions were abandoned with their generation.
        if self.checkpointer.is_none()
            || requests.veto
            || self.is_catching_up()
            || self.step() == StepId::FINISH
        {
            return CheckpointDecision::default();
        }
        self.rounds.decide(&self.plan, requests, (next, self.out.generation))
    }

    /// Leaves a decision for the next boundary.
    pub fn put_off(&mut self, CheckpointDecision { all, own, halt, .. }: CheckpointDecision) {
        self.rounds.handle_request(CheckpointRequest { all, own, halt });
    }

    /// Whether no round is in progress, as far as this rank knows.
    pub fn is_committed(&self) -> bool {
        self.rounds.is_committed()
    }

    /// Whether the round that was decided still counts, and has this rank's state.
    pub fn is_stored_in(&self, decision: &CheckpointDecision) -> bool {
        decision.generation == self.out.generation
            && self.checkpointer.is_some()
            && decision.includes(self.rank())
    }

    /// Starts the round that was decided, if it still counts, and stores this rank's state and any
    /// `process` if it takes part. The round before must be committed.
    pub fn begin_round(
        &mut self,
        decision: &CheckpointDecision,
        boundary: StepId,
        process: Option<&dyn ProcessImage>,
    ) -> Result<Option<StoredImage>> {
        if decision.generation != self.out.generation {
            return Ok(None);
        }
        let round = Round { generation: decision.generation, boundary };
        // Demands on every rank add up to a coordinated checkpoint.
        let all = decision.all || decision.ranks.len() == self.plan.app_ranks();
        if self.rank() == self.membership.root() {
            let demanded = if decision.all { 0 } else { decision.ranks.len() as u32 };
            let ranks = (!all).then(|| decision.ranks.clone());
            self.out.notify(ToSupervisor::Began { round, ranks, demanded, halt: decision.halt });
        }
        let decision = CheckpointDecision { all, ..decision.clone() };
        let checkpointer = self.checkpointer.as_mut().filter(|_| decision.includes(self.out.rank));
        self.rounds.begin(round, checkpointer.is_some());
        self.logs.round_began(&decision, boundary);
        let Some(checkpointer) = checkpointer else {
            self.out.notify(ToSupervisor::Passed(round));
            return Ok(None);
        };
        self.regions.encode()?;
        let (descriptor, written) =
            checkpointer.take(round, &decision, (&self.regions, process), &self.out)?;
        Ok(Some(StoredImage { round, descriptor, written }))
    }

    /// Storing the image has stopped the program for this long.
    pub fn report_stored(&mut self, image: StoredImage, stop: Duration) {
        let StoredImage { round, descriptor, written } = image;
        self.out.notify(ToSupervisor::Stored { round, descriptor, stop, written });
    }

    /// Whether the program may go on after a round has begun: the job is not to stop there, and the
    /// image is not being sent from the state itself.
    pub fn may_leave_round(&self, decision: &CheckpointDecision) -> bool {
        let is_halted = decision.halt && decision.generation == self.out.generation;
        !is_halted && !self.checkpointer.as_ref().is_some_and(Checkpointer::is_sending_state)
    }

    /// Stores blocks ahead in the last quarter of the steps before a checkpoint is expected. What
    /// waits and the progress thread have not got through is spread over the boundaries that are left.
    pub fn speculate(&mut self, next: StepId) -> Result<()> {
        if let Some((checkpointer, left)) =
            self.checkpointer.as_mut().zip(self.rounds.boundaries_left(next))
        {
            checkpointer.begin_speculating();
            let blocks = checkpointer.blocks_to_speculate().div_ceil(left as usize);
            checkpointer.speculate(blocks, &self.regions)?;
        }
        Ok(())
    }

    /// Sizes the log for the state as it is now.
    pub(super) fn size_log(&mut self) {
        self.logs.set_budget(self.plan.log_budget(self.state_bytes() as u64));
    }

    /// The `--kill` that this rank sets off at a moment which `is_now`.
    pub fn find_kill(&self, is_now: impl Fn(Moment) -> bool) -> Option<Kill> {
        self.faults.find_kill(&self.plan, self.rank(), is_now)
    }

    /// The program waits at the moment of this kill. True once it has fired.
    pub fn park(&mut self, kill: &Kill) -> bool {
        // Another victim may need this rank to get to its own moment.
        self.take_urgent();
        self.faults.park(kill, &mut self.out)
    }

    /// The same in a checkpoint, of which one packet is sent and the rest held back.
    pub fn park_in_checkpoint(&mut self, kill: &Kill) {
        self.work_in_background();
        self.faults.pause();
        self.park(kill);
    }

    /// Whether that still lasts.
    pub fn is_parked_in_checkpoint(&self) -> bool {
        self.faults.is_paused()
    }

    /// Whether this flip of `--corrupt` is still to be made, which it then is no longer.
    pub fn take_corruption(&mut self, flip: Corruption) -> bool {
        self.faults.take_corruption(flip, &mut self.out)
    }
}
