//! When to stop trying: failures that keep a job from getting any further.

use std::collections::BTreeMap;

use crate::control::Termination;
use crate::error::Status;
use crate::ids::{Rank, StepId};

/// How often one rank, or the launch, may fail without the job getting any further.
const TRIES: usize = 4;
/// The same for failures at different steps, which are less likely to be the program's own.
const SCATTERED_TRIES: usize = 32;

#[derive(Default)]
pub(super) struct RetryLimit {
    /// The step that the job has never got beyond.
    furthest: StepId,
    /// Each failure since it got there: of a rank or (`None`) the launch, and in which step.
    failures: Vec<(Option<Rank>, StepId)>,
    crashes: Vec<(Rank, Termination)>,
    /// For a program with no steps: the most packets that each rank has been replayed with.
    work: BTreeMap<Rank, u64>,
    /// The failures of a program whose progress is not seen.
    unplaced: usize,
}

impl RetryLimit {
    pub fn furthest(&self) -> StepId {
        self.furthest
    }

    pub fn note_failure(&mut self, who: Option<Rank>, step: StepId) {
        self.failures.push((who, step));
    }

    pub fn note_unplaced_failure(&mut self) {
        self.unplaced += 1;
    }

    /// A survivor was in this step, which is the best word on where the last failure struck.
    pub fn locate_failure(&mut self, step: StepId) {
        if let Some((_, struck)) = self.failures.last_mut() {
            *struck = step.max(*struck);
        }
    }

    /// The job has got this far. What ranks say `in_recovery` is of where a crash struck, and so no
    /// sign that it is over.
    pub fn note_progress(&mut self, step: StepId, in_recovery: bool) {
        if step > self.furthest {
            self.furthest = step;
            self.failures.clear();
            self.work.clear();
            self.crashes.retain(|_| in_recovery);
        }
    }

    /// A replay has had this many packets. If that is more than before, the job has got further.
    pub fn note_work(&mut self, rank: Rank, packets: u64) {
        let most = self.work.entry(rank).or_default();
        if packets > *most {
            self.failures.retain(|&(who, _)| who != Some(rank));
        }
        *most = packets.max(*most);
    }

    /// Where the job keeps failing, for a message.
    pub fn place(&self) -> String {
        match self.furthest {
            StepId::REPAIR => "before it had made any progress".to_owned(),
            step => format!("without getting past {step}"),
        }
    }

    /// Whether the rank has crashed in this way before, and the job has got no further since. A
    /// crash that `has_excuse` does not count as a first one.
    pub fn crashes_again(&mut self, rank: Rank, how: Termination, has_excuse: bool) -> bool {
        let is_repeated = self.crashes.contains(&(rank, how));
        self.crashes.extend((!has_excuse && !is_repeated).then_some((rank, how)));
        is_repeated
    }

    /// How to end the job, if it has been tried often enough. `cause` is the last failure's.
    pub fn verdict(&self, cause: &str) -> Option<(Status, String)> {
        // A crash is as far as the job gets each time, give or take the step that ranks can be apart.
        let there = self.failures.iter().filter(|(_, step)| step.next().next() >= self.furthest);
        let tries = |who| there.clone().filter(|&&(other, _)| other == who).count();
        let place = self.place();
        match self.failures.iter().map(|&(who, _)| who).find(|&who| tries(who) >= TRIES) {
            Some(Some(rank)) => Some((
                Status::Wrong,
                format!(
                    "rank {rank} died {TRIES} times {place}, so the program itself seems to crash there"
                ),
            )),
            Some(None) => {
                Some((Status::Lost, format!("the job failed {TRIES} times {place}: {cause}")))
            }
            None if self.failures.len().max(self.unplaced) >= SCATTERED_TRIES => Some((
                Status::Lost,
                format!("the job failed {SCATTERED_TRIES} times {place}: {cause}"),
            )),
            None => None,
        }
    }

    /// Whether the rank's next death may be taken for the program's own crash.
    pub fn is_on_last_try(&self, rank: Rank) -> bool {
        self.failures.iter().filter(|&&(who, _)| who == Some(rank)).count() >= TRIES - 1
    }
}
