//! When to stop trying: failures that keep a job from getting any further.

use super::{Coordinator, Stage};
use crate::Status;
use crate::control::Exit;
use crate::ids::{Rank, StepId};
use crate::options::{OnFailure, Protocol};

/// How often one rank, or the launch, may fail without the job getting any further.
const TRIES: usize = 4;
/// The same for failures at different steps, which are less likely to be the program's own.
const SCATTERED_TRIES: usize = 32;

/// A failure, of a rank or the launch.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Setback {
    who: Option<Rank>,
    step: StepId,
}

impl Coordinator {
    pub(super) fn note_setback(&mut self, who: Option<Rank>, injected: bool) {
        if !injected {
            self.setbacks.push(Setback { who, step: self.results.latest });
        }
    }

    /// The job has got this far.
    pub(super) fn reached(&mut self, step: StepId) {
        // Where the survivors say that they were is the best word on where the last failure struck.
        if let Some(setback) = self
            .setbacks
            .last_mut()
            .filter(|_| self.episode.as_ref().is_some_and(|e| !e.stopped.is_empty()))
        {
            setback.step = setback.step.max(step);
        }
        if step > self.furthest {
            self.furthest = step;
            self.setbacks.clear();
            // The survivors' word on where a crash struck is no progress.
            if self.episode.is_none() {
                self.crashes.clear();
            }
        }
    }

    pub(super) fn furthest_place(&self) -> String {
        match self.furthest {
            StepId::REPAIR => "before its first step".to_owned(),
            step => format!("without getting past {step}"),
        }
    }

    /// Whether the rank's last crash was the same, and the job has got no further since. A crash that
    /// `has_excuse` does not count as a first one.
    pub(super) fn crashes_again(&mut self, rank: Rank, exit: Exit, has_excuse: bool) -> bool {
        if self.crashes.contains(&(rank, exit)) {
            return true;
        }
        self.crashes.extend((!has_excuse).then_some((rank, exit)));
        false
    }

    /// Ends the job if it cannot or should not be recovered.
    pub(super) fn gives_up(&mut self, cause: &str) -> bool {
        // A crash is as far as the job gets each time, give or take the step that ranks can be apart.
        let is_there = |setback: &&Setback| setback.step.next().next() >= self.furthest;
        let tries =
            |who| self.setbacks.iter().filter(is_there).filter(|other| other.who == who).count();
        let place = self.furthest_place();
        let (status, why) = match self
            .setbacks
            .iter()
            .map(|setback| setback.who)
            .find(|&who| tries(who) >= TRIES)
        {
            Some(Some(rank)) => (
                Status::Wrong,
                format!(
                    "rank {rank} died {TRIES} times {place}, so the program itself seems to crash there"
                ),
            ),
            Some(None) => (Status::Lost, format!("the job failed {TRIES} times {place}: {cause}")),
            None if self.setbacks.len() >= SCATTERED_TRIES => {
                (Status::Lost, format!("the job failed {SCATTERED_TRIES} times {place}: {cause}"))
            }
            None if self.plan.options.on_failure == OnFailure::Abort => {
                (Status::Lost, format!("{cause}, which ends a job under --on-failure abort"))
            }
            None if self.plan.protocol() == Protocol::None && self.stage == Stage::Running => (
                Status::Lost,
                format!("{cause}, and --protocol none keeps nothing to recover from"),
            ),
            None => return false,
        };
        self.end(status, why);
        true
    }

    /// Whether the rank's next death may be taken for the program's own crash.
    pub(super) fn is_on_last_try(&self, rank: Rank) -> bool {
        self.setbacks.iter().filter(|setback| setback.who == Some(rank)).count() >= TRIES - 1
    }
}
