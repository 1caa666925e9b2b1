//! Stops the ranks of a free loop at their boundaries, so that their step can end in a checkpoint.
//!
//! Any boundaries make a consistent state. The trouble is that a rank which has yet to stop may be
//! waiting for one that has. So ranks that are close together are brought to the same iteration,
//! stopped ranks are let on while all others are blocked, and an attempt has a time limit.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::control::{BoundaryOrder, BoundaryReport, StepEnd, Stop, StopReason};
use crate::ids::{Rank, StepId};

/// How often the ranks that still run are asked where they are.
const POLL: Duration = Duration::from_millis(10);
/// How long stopped ranks wait for one more. It doubles with each attempt that fails.
const FIRST_LIMIT: Duration = Duration::from_secs(1);
/// After a failed attempt, the job runs for this many times as long as that took.
const BACK_OFF: u32 = 4;
/// Ranks that are at most this many iterations apart are taken to move in step.
const CLOSE: u64 = 2;

/// After so many checkpoints in a row between which all ranks have only waited, the next is put off. It
/// would hide a deadlock.
const MOST_IDLE: u32 = 3;

/// What the coordinator is to do.
pub(super) enum GatheringAction {
    Order(Rank, BoundaryOrder),
    /// An attempt has been given up.
    Failed,
}

#[derive(Default)]
struct GatheringAttempt {
    /// No rank is to stop before this iteration, nor before its own in `targets`.
    floor: u64,
    targets: BTreeMap<Rank, u64>,
    /// The answers to the last poll: each rank's next boundary, and whether it is blocked.
    running: BTreeMap<Rank, (u64, bool)>,
    /// `None` until the first answers have been used.
    next_poll: Option<Duration>,
    blocked_polls: u32,
    /// The most ranks that were stopped at once, and since when.
    best: (usize, Duration),
    /// How many were stopped when some were last let on.
    released_at: usize,
}

#[derive(Default)]
pub(super) struct Gathering {
    is_enabled: bool,
    ranks: Vec<Rank>,
    number: u32,
    is_wanted: bool,
    /// Replacements that have yet to catch up.
    replaying: Vec<Rank>,
    stopped: BTreeMap<Rank, Stop>,
    /// How many of those have left their loop, and whether any cannot be saved.
    left: usize,
    has_finished: bool,
    attempt: Option<GatheringAttempt>,
    failures: u32,
    /// The attempts in a row that an obstacle to an image has ended.
    refusals: u32,
    retry_at: Duration,
    idle_steps: u32,
    /// How long a job has to be left alone for a deadlock to show.
    quiet: Duration,
    /// Each step that has ended, the next, and the iteration of each rank.
    ends: Vec<(StepId, StepId, BTreeMap<Rank, u64>)>,
    outcomes: VecDeque<GatheringAction>,
}

impl Gathering {
    pub fn enable(&mut self, quiet: Duration) {
        (self.is_enabled, self.quiet) = (true, quiet);
    }

    /// A rank can have no image now, so the attempt ends, and the next is made later.
    pub fn put_off(&mut self, now: Duration) {
        (self.is_wanted, self.retry_at) = (true, now + FIRST_LIMIT * (1 << self.refusals.min(5)));
        self.refusals += 1;
        self.end_attempt(BoundaryOrder::GoOn);
    }

    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Ends the wait that follows an attempt.
    pub fn hurry(&mut self) {
        (self.retry_at, self.refusals) = (Duration::ZERO, 0);
    }

    /// A generation begins, in which some of the `ranks` replay or (`None`) all go back.
    pub fn restart(&mut self, ranks: Vec<Rank>, replaying: Option<Vec<Rank>>) {
        self.ends.retain(|_| replaying.is_some());
        self.clear();
        (self.ranks, self.number, self.replaying) = (ranks, 0, replaying.unwrap_or_default());
        (self.retry_at, self.has_finished) = (Duration::ZERO, false);
    }

    fn clear(&mut self) {
        self.stopped.clear();
        (self.left, self.attempt) = (0, None);
    }

    /// True if that was the last to.
    pub fn handle_caught_up(&mut self, rank: Rank) -> bool {
        self.replaying.retain(|&other| other != rank);
        self.replaying.is_empty()
    }

    pub fn ends_of(&self, rank: Rank, from: StepId) -> Vec<StepEnd> {
        let ends = self.ends.iter().filter(|(step, ..)| *step >= from);
        ends.filter_map(|&(step, next, ref at)| {
            Some(StepEnd { step, iteration: *at.get(&rank)?, next })
        })
        .collect()
    }

    /// No replay will begin before this boundary.
    pub fn settle(&mut self, boundary: StepId) {
        self.ends.retain(|(step, ..)| *step >= boundary);
    }

    pub fn handle_report(&mut self, rank: Rank, number: u32, report: BoundaryReport) {
        match (report, &mut self.attempt) {
            _ if number != self.number => {}
            (BoundaryReport::Stopped(stop), attempt) => {
                let has_left = matches!(stop.reason, StopReason::Left | StopReason::Finished);
                // It has been told to go further since.
                if !has_left && attempt.as_ref().is_some_and(|a| stop.iteration < a.target(rank)) {
                    return;
                }
                attempt.iter_mut().for_each(|attempt| _ = attempt.running.remove(&rank));
                self.left += usize::from(self.stopped.insert(rank, stop).is_none() && has_left);
                self.has_finished |= stop.reason == StopReason::Finished;
            }
            (BoundaryReport::Running { next, is_blocked }, Some(attempt))
                if !self.stopped.contains_key(&rank) =>
            {
                attempt.running.insert(rank, (next, is_blocked));
            }
            (BoundaryReport::Running { .. }, _) => {}
        }
    }

    fn limit(&self) -> Duration {
        FIRST_LIMIT * (1 << self.failures.min(16))
    }

    /// Whether any rank stands still for the sake of a checkpoint.
    fn is_holding_up(&self) -> bool {
        self.stopped.len() > self.left
    }

    /// Whether some do, in an attempt that will end by its limit at the latest.
    pub fn is_under_way(&self) -> bool {
        self.attempt.is_some() && self.deadline().is_some()
    }

    fn have_all_answered(&self, attempt: &GatheringAttempt) -> bool {
        attempt.running.len() + self.stopped.len() == self.ranks.len()
    }

    pub fn deadline(&self) -> Option<Duration> {
        match &self.attempt {
            _ if !self.is_enabled || !self.replaying.is_empty() => None,
            None => (self.is_wanted && !self.has_finished).then_some(self.retry_at),
            Some(attempt) => self.is_holding_up().then(|| {
                let limit = attempt.best.1 + self.limit();
                attempt.next_poll.filter(|_| self.have_all_answered(attempt)).unwrap_or(limit)
            }),
        }
    }

    pub fn poll(&mut self, now: Duration) -> Option<GatheringAction> {
        if self.outcomes.is_empty() && self.is_enabled && self.replaying.is_empty() {
            self.advance(now);
        }
        self.outcomes.pop_front()
    }

    fn advance(&mut self, now: Duration) {
        let (are_all_stopped, is_holding_up) =
            (self.stopped.len() == self.ranks.len(), self.is_holding_up());
        if are_all_stopped && !is_holding_up {
            return self.end_step(|_| StepId::FINISH);
        } else if self.has_finished {
            return if is_holding_up {
                self.end_attempt(BoundaryOrder::GoOn)
            };
        } else if are_all_stopped && self.stopped.values().map(|s| s.unclaimed).sum::<i64>() == 0 {
            let first = self.stopped.values().map(|stop| stop.iteration).min().unwrap_or(0);
            let are_idle = self.stopped.values().all(|stop| stop.is_idle);
            (self.idle_steps, self.refusals) = (if are_idle { self.idle_steps + 1 } else { 0 }, 0);
            if self.idle_steps >= MOST_IDLE {
                self.retry_at = now + self.quiet;
            }
            return self.end_step(|step| step.next().max(StepId::numbered(first)));
        }
        let Some(mut attempt) = self.attempt.take() else {
            return if is_holding_up || self.is_wanted && now >= self.retry_at {
                self.begin(now)
            };
        };
        if self.stopped.len() > attempt.best.0 || !is_holding_up && attempt.best.0 <= self.left {
            attempt.best = (self.stopped.len(), now);
        }
        if is_holding_up && now >= attempt.best.1 + self.limit() {
            self.outcomes.push_back(GatheringAction::Failed);
            (self.is_wanted, self.retry_at) = (true, now + BACK_OFF * self.limit());
            self.failures += 1;
            return self.end_attempt(BoundaryOrder::GoOn);
        }
        let is_due = are_all_stopped || attempt.next_poll.is_none_or(|time| time <= now);
        if is_holding_up && is_due && self.have_all_answered(&attempt) {
            self.review(&mut attempt);
            attempt.next_poll = Some(now + POLL);
            self.ask(&mut attempt);
        }
        self.attempt = Some(attempt);
    }

    fn begin(&mut self, now: Duration) {
        let scheduled = self.stopped.values().filter(|stop| stop.reason == StopReason::Scheduled);
        let floor = scheduled.map(|stop| stop.iteration).min().unwrap_or(0);
        let mut attempt = GatheringAttempt {
            floor,
            best: (self.stopped.len(), now),
            ..GatheringAttempt::default()
        };
        self.release(&mut attempt, |iteration| (iteration < floor).then_some(floor));
        self.ask(&mut attempt);
        self.attempt = Some(attempt);
    }

    fn ask(&mut self, attempt: &mut GatheringAttempt) {
        attempt.running.clear();
        for &rank in self.ranks.iter().filter(|rank| !self.stopped.contains_key(rank)) {
            self.outcomes.push_back(GatheringAction::Order(
                rank,
                BoundaryOrder::StopAt(attempt.target(rank)),
            ));
        }
    }

    /// Lets stopped ranks go on to the iteration that `target` gives for theirs.
    fn release(&mut self, attempt: &mut GatheringAttempt, target: impl Fn(u64) -> Option<u64>) {
        self.stopped.retain(|&rank, stop| {
            let target = target(stop.iteration).filter(|_| stop.reason != StopReason::Left);
            attempt.targets.extend(target.map(|target| (rank, target)));
            target.is_none()
        });
    }

    /// Every rank has said where it is.
    fn review(&mut self, attempt: &mut GatheringAttempt) {
        let waiting = self.stopped.values().filter(|stop| stop.reason != StopReason::Left);
        let (lowest, highest) = waiting
            .map(|stop| stop.iteration)
            .fold((u64::MAX, 0), |(low, high), at| (low.min(at), high.max(at)));
        let furthest = attempt.running.values().map(|&(next, _)| next).fold(highest, u64::max);
        let is_blocked = attempt.running.values().all(|&(_, is_blocked)| is_blocked);
        attempt.blocked_polls = if is_blocked { attempt.blocked_polls + 1 } else { 0 };
        // All have stopped, but inside a collective.
        let is_cut = attempt.running.is_empty();
        let is_close = furthest - lowest <= CLOSE;
        let may_align = is_cut || is_close && (attempt.next_poll.is_none() || is_blocked);
        if lowest < furthest && may_align {
            attempt.floor = attempt.floor.max(furthest);
            self.release(attempt, |iteration| (iteration < furthest).then_some(furthest));
        } else if is_cut || attempt.blocked_polls > 2 {
            // The rank that has come furthest is likeliest to be one that others wait for, as a
            // master is. If letting it on has not helped, all are.
            let stopped = self.stopped.len();
            let is_for_all =
                is_cut || stopped <= std::mem::replace(&mut attempt.released_at, stopped);
            self.release(attempt, |at| (is_for_all || at == highest).then_some(at + 1));
            (attempt.floor, attempt.blocked_polls) = (if is_cut { attempt.floor } else { 0 }, 0);
        }
    }

    fn end_step(&mut self, after: impl FnOnce(StepId) -> StepId) {
        let Some(step) = self.stopped.values().next().map(|stop| stop.step) else { return };
        assert!(self.stopped.values().all(|stop| stop.step == step), "all stop in the same step");
        let next = after(step);
        let iterations = self.stopped.iter().map(|(&rank, stop)| (rank, stop.iteration));
        self.ends.push((step, next, iterations.collect()));
        self.is_wanted = false;
        self.end_attempt(BoundaryOrder::EndStep(next));
    }

    fn end_attempt(&mut self, order: BoundaryOrder) {
        self.outcomes.extend(self.ranks.iter().map(|&rank| GatheringAction::Order(rank, order)));
        self.number += 1;
        self.clear();
    }
}

impl GatheringAttempt {
    fn target(&self, rank: Rank) -> u64 {
        self.targets.get(&rank).copied().unwrap_or(0).max(self.floor)
    }
}
