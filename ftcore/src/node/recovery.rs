//! A rank's part in a new generation.

use super::Node;
use crate::Result;
use crate::control::{Action, Decree, Notice};
use crate::ids::{Rank, StepId};
use crate::log::Replay;
use crate::rma::{Mail, Target};

#[derive(Clone, Debug)]
pub(crate) enum Resume {
    /// Nowhere, until the next decree.
    Wait,
    /// At this step, from its checkpoint.
    Restore(StepId),
    /// In the repair of these ranks, each of which first restores what checkpoint there is.
    Repair(Vec<Rank>),
}

impl Node {
    pub(super) fn obey(&mut self, decree: Decree) {
        let Decree { generation, roster, exposed, rebuild, action, .. } = decree;
        (self.out.generation, self.roster) = (generation, roster);
        (self.kills, self.corruptions) = (decree.kills, decree.corruptions);
        (self.unsaved, self.paused, self.begun) = (decree.unsaved, false, None);
        (self.due, self.failed) = (decree.due, decree.failed);
        self.logs.round_abandoned();
        let (rank, step) = (self.rank(), self.position.step);

        if let Action::Adopt(round) = action {
            let whole = self.keeper.as_mut().is_none_or(|keeper| keeper.adopt(rank, round));
            self.out.notify(Notice::Adopted { whole });
            return self.go_back(Resume::Wait);
        }
        if let Action::Wait = action {
            return self.go_back(Resume::Wait);
        }
        if let Some(keeper) = &mut self.keeper {
            keeper.abandon(&exposed, decree.bare, matches!(action, Action::Rollback(_)));
            keeper.start_rebuild(&rebuild, &exposed, &self.out);
        }
        let (mut witness_for, mut gap) = (Vec::new(), None);
        match action {
            Action::Adopt(_) | Action::Wait => {}
            Action::Rollback(from) => self.go_back(Resume::Restore(from)),
            Action::Repair(lost) => self.go_back(Resume::Repair(lost)),
            Action::Replay(from) if exposed.contains(&rank) => {
                self.go_back(Resume::Restore(from));
                let replaying = exposed.iter().filter(|&&lost| self.plan.is_stepper(lost));
                self.replay = Some(Replay::new(replaying.count() == 1));
            }
            Action::Replay(from) => {
                for lost in exposed {
                    match self.logs.testify(lost, from, &mut self.out) {
                        Ok(is_witness) => witness_for.extend(is_witness.then_some(lost)),
                        Err(why) => gap = Some(why),
                    }
                }
            }
        }
        // A rollback follows. Until then, the replacement must get nothing from beyond the gap.
        if gap.is_some() {
            self.resume = Some(Resume::Wait);
        }
        self.out.notify(Notice::Heard { step, witness_for, gap });
    }

    /// Forgets all traffic. The program's memory is left alone until it is back in its loop.
    fn go_back(&mut self, resume: Resume) {
        (self.target, self.mail) = (Target::default(), Mail::default());
        (self.replay, self.resume) = (None, Some(resume));
        self.position.open = false;
        self.logs.restart();
    }

    /// Restores the state once all that it takes has arrived, and says where to go on.
    pub fn try_resume(&mut self) -> Result<Option<Resume>> {
        let rebuilt = self.keeper.as_ref().is_none_or(|keeper| !keeper.is_rebuilding());
        if !rebuilt || !self.replay.as_ref().is_none_or(Replay::can_start) {
            return Ok(None);
        }
        let to_start = match &self.resume {
            None | Some(Resume::Wait) => return Ok(None),
            Some(Resume::Restore(from)) => Some(*from == StepId::SETUP),
            Some(Resume::Repair(lost)) => lost.contains(&self.rank()).then_some(self.unsaved),
        };
        if let Some((to_start, keeper)) = to_start.zip(self.keeper.as_mut())
            && !keeper.restore(&mut self.regions, to_start)?
        {
            self.resume = Some(Resume::Wait);
            self.out.notify(Notice::Damaged);
            return Ok(None);
        }
        if let Some(Resume::Restore(from)) = self.resume {
            self.out.notify(Notice::Resumed(from));
        }
        Ok(self.resume.take())
    }

    /// Whether this process took its rank in a local recovery that is still in progress.
    pub fn is_replacement(&self) -> bool {
        self.replay.is_some()
    }

    /// Whether peers have seen things that the replay has yet to do again.
    pub fn is_catching_up(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| !replay.has_caught_up())
    }

    pub(super) fn check_replay(&mut self) {
        if let Some(why) = self.replay.as_ref().and_then(Replay::departure) {
            self.give_up(why.to_owned());
        }
    }

    /// The program waits for a peer, and nothing has arrived.
    pub fn blocked(&mut self) {
        let step = self.step();
        self.replay.iter_mut().for_each(|replay| replay.blocked(step));
        self.check_replay();
    }
}
