//! The start and the end of a step, and the checkpoints between steps.

use std::time::Duration;

use super::{Node, Position};
use crate::checkpoint::Directive;
use crate::control::{Label, Notice};
use crate::ids::{Rank, Round, StepId};
use crate::options::{Interval, Protocol};
use crate::{Error, Result};

impl Node {
    pub fn begin_step(&mut self, step: StepId) {
        self.position = Position { step: Some(step), open: true, ..Position::default() };
        self.serve();
    }

    pub fn end_step(&mut self) -> Result<()> {
        let step = self.step();
        self.replay.iter_mut().for_each(|replay| replay.end_step(step));
        self.check_replay();
        self.check()?;
        match self.mail.unclaimed(step) {
            Some(peer) => Err(Error::program(format!(
                "rank {peer} called a collective, or post or complete, that this rank did not match"
            ))),
            None => Ok(()),
        }
    }

    /// The ranks whose checkpoint this rank's log needs.
    pub fn demands(&self) -> Vec<Rank> {
        self.logs
            .demands(self.rank())
            .into_iter()
            .filter(|&peer| self.plan.is_stepper(peer))
            .collect()
    }

    /// Rank 0 turns the wishes of all ranks into the decision for the boundary before `next`.
    pub fn decide(&mut self, mut wishes: Directive, next: StepId) -> Directive {
        // A replay's earlier decisions were abandoned with their generation.
        if self.keeper.is_none()
            || wishes.veto
            || self.is_catching_up()
            || self.step() == StepId::FINISH
        {
            return Directive::default();
        }
        let due = std::mem::take(&mut self.due);
        let on_schedule = self.plan.options.interval.falls_on(next);
        let for_disk = self.plan.disk_interval().is_some_and(|interval| interval.falls_on(next));
        let (abft, unprotected) =
            (self.plan.protocol() == Protocol::Abft, self.plan.protocol() == Protocol::None);
        wishes.all |= due.all || for_disk || on_schedule && !abft && !unprotected;
        wishes.own = due.own || on_schedule && abft;
        wishes.halt = due.halt;
        wishes.generation = self.out.generation;
        wishes
    }

    /// Whether no round is in progress, as far as this rank knows.
    pub fn is_committed(&self) -> bool {
        self.begun <= self.committed
    }

    /// Starts the round that `directive` decided, if it still counts. Returns what to report once
    /// this rank's state is stored, if it takes part.
    pub fn begin_round(
        &mut self,
        directive: &Directive,
        boundary: StepId,
    ) -> Result<Option<(Round, Label, u64)>> {
        if directive.generation != self.out.generation {
            return Ok(None);
        }
        let round = Round { generation: directive.generation, boundary };
        // Demands on every rank add up to a coordinated checkpoint.
        let all = directive.all || directive.ranks.len() == self.plan.steppers();
        if self.rank() == self.roster.root() {
            let demanded = if directive.all { 0 } else { directive.ranks.len() as u32 };
            self.out.notify(Notice::Began {
                round,
                ranks: (!all).then(|| directive.ranks.clone()),
                demanded,
                halt: directive.halt,
            });
        }
        let directive = Directive { all, ..directive.clone() };
        self.begun = Some(round);
        self.logs.round_began(&directive, boundary);

        match self.keeper.as_mut().filter(|_| directive.includes(self.out.rank)) {
            Some(keeper) => {
                self.regions.encode()?;
                let (label, written) = keeper.take(round, &directive, &self.regions, &self.out)?;
                self.rhythm = boundary
                    .index()
                    .map(|now| (now, now.saturating_sub(self.rhythm.map_or(0, |(last, _)| last))));
                Ok(Some((round, label, written)))
            }
            None => {
                self.out.notify(Notice::Passed(round));
                Ok(None)
            }
        }
    }

    /// Stores blocks ahead in the last quarter of the steps before a checkpoint is expected. What
    /// waits and the helper thread have not got through is spread over the boundaries that are left.
    pub fn speculate(&mut self, next: StepId) -> Result<()> {
        let rhythm = self.rhythm.zip(next.index()).filter(|_| self.plan.options.speculate);
        let Some((keeper, ((last, gap), next))) = self.keeper.as_mut().zip(rhythm) else {
            return Ok(());
        };
        let steps_left = (last + gap).saturating_sub(next).max(1);
        if steps_left <= gap.div_ceil(4) {
            keeper.begin_speculating();
            keeper.speculate(
                keeper.blocks_to_speculate().div_ceil(steps_left as usize),
                &self.regions,
            )?;
        }
        Ok(())
    }

    pub fn report_stored(&mut self, (round, label, written): (Round, Label, u64), stop: Duration) {
        self.out.notify(Notice::Stored { round, label, stop, written });
    }

    pub(super) fn commit(&mut self, round: Round, ranks: Option<&[Rank]>) {
        self.committed = Some(round);
        if ranks.is_none() {
            (self.unsaved, self.replay) = (false, None);
        }
        self.logs.trim(round.boundary, ranks, self.out.rank);
        let keeper = self.keeper.as_mut();
        if let Some(Err(error)) = keeper.map(|k| k.commit(round, ranks.is_none(), &mut self.out)) {
            self.fault.get_or_insert(error);
        }
    }

    /// Sizes the log for the state as it is now, and touches the memory that logs and checkpoints
    /// will need.
    pub fn provide(&mut self, touch: bool) -> Result<()> {
        let state = self.regions.state_bytes();
        let budget = self.plan.log_budget(state as u64);
        self.logs.usage.log_budget = budget;
        if !(touch && self.plan.touch) {
            return Ok(());
        }
        if self.plan.protocol().logs() && self.plan.steppers() > 1 {
            // Demand checkpoints keep a log near half its budget.
            self.out.pool.reserve((budget as usize / 2).min(2 * self.regions.total_bytes()));
        }
        // At Daly's interval a short job never takes a checkpoint, and a long one hardly notices
        // the page faults of its first.
        let soon =
            self.plan.options.interval != Interval::Daly || self.plan.options.log_budget.is_some();
        match &mut self.keeper {
            Some(keeper) if soon && self.plan.protocol() != Protocol::Abft => keeper.reserve(state),
            _ => Ok(()),
        }
    }
}
