//! A rank's boundaries in a free loop. A step lasts until the supervisor has stopped every rank at
//! one, so passing a boundary takes no message.

use super::RankState;
use crate::control::{BoundaryOrder, BoundaryReport, Stop, StopReason, ToSupervisor};
use crate::error::Result;
use crate::ids::StepId;
use crate::settings::Protocol;

/// A log wants an image once it has this many times as much, and at least the second.
const LOG_PER_IMAGE: u64 = 4;
const SMALLEST_DEMAND: u64 = 128 << 20;

/// What comes of a boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    GoOn,
    /// The step ends here, and this one follows.
    EndStep(StepId),
}

pub(super) struct Boundaries {
    /// The one that the program is in, once its free loop has begun.
    pub iteration: Option<u64>,
    /// Counts the attempts that have ended in this generation.
    attempt: u32,
    stop_at: Option<u64>,
    /// Whether the supervisor has been told of this stop.
    is_stopped: bool,
    /// An attempt has failed, so the rank stops only when it is told to.
    is_excused: bool,
    next: Option<StepId>,
    /// Since the supervisor last asked.
    has_waited: bool,
    has_received: bool,
    pub unclaimed: i64,
    /// Whether the supervisor has yet to hear that the replay is over.
    owes_word: bool,
    /// For a program that stops anywhere: the size of the log from which on a call looks whether it should.
    pub stops_from: usize,
    /// Whether it wants a checkpoint for no other reason.
    pub has_wish: bool,
    /// What it had done when it left its last stop, and whether that was all at the next.
    pub activity: u64,
    pub is_idle: bool,
}

impl Default for Boundaries {
    fn default() -> Self {
        Self {
            iteration: None,
            attempt: 0,
            stop_at: None,
            is_stopped: false,
            is_excused: false,
            next: None,
            has_waited: false,
            has_received: false,
            unclaimed: 0,
            owes_word: false,
            stops_from: usize::MAX,
            has_wish: false,
            activity: 0,
            is_idle: false,
        }
    }
}

impl Boundaries {
    /// The rank takes no further part in this attempt, and begins none.
    pub fn excuse(&mut self) {
        (self.stop_at, self.is_excused, self.has_wish) = (None, true, false);
    }

    pub fn is_excused(&self) -> bool {
        self.is_excused
    }

    pub fn note_blocked(&mut self) {
        self.has_waited = true;
    }

    #[inline]
    pub fn note_packet(&mut self) {
        self.has_received = true;
    }

    /// Another replay may need more of this rank than any survivor had, so it must not stop unasked.
    pub fn begin_replay(&mut self, is_alone: bool) {
        (self.owes_word, self.is_excused) = (true, !is_alone);
    }

    /// A step's end, once ordered, holds in every later generation.
    pub fn change_view(&mut self) {
        (self.attempt, self.stop_at, self.is_stopped) = (0, None, false);
    }

    fn end_attempt(&mut self, next: Option<StepId>) {
        (self.attempt, self.stop_at, self.is_stopped) = (self.attempt + 1, None, false);
        (self.is_excused, self.next) = (next.is_none(), next.or(self.next));
        self.has_wish = false;
    }
}

impl RankState {
    pub(super) fn handle_order(&mut self, order: BoundaryOrder) {
        let own = &mut self.boundaries;
        let target = match order {
            BoundaryOrder::GoOn => return own.end_attempt(None),
            BoundaryOrder::EndStep(next) => return own.end_attempt(Some(next)),
            BoundaryOrder::StopAt(target) => target,
        };
        own.stop_at = Some(target);
        let next = own.iteration.map_or(0, |iteration| iteration + 1);
        own.is_stopped &= next >= target;
        let is_blocked =
            std::mem::take(&mut own.has_waited) & !std::mem::take(&mut own.has_received);
        if !own.is_stopped {
            let report = BoundaryReport::Running { next, is_blocked };
            self.out.notify(ToSupervisor::Boundary(own.attempt, report));
        }
    }

    pub fn begin_iteration(&mut self, iteration: u64) {
        self.boundaries.iteration = Some(iteration);
        if !self.is_catching_up() {
            self.redo.take_if(|redo| redo.until < StepId::numbered(iteration));
        }
    }

    /// The boundary before `iteration`. `wish` is the program's own reason to stop there, if it has
    /// one. `None` while the rank has to wait.
    pub fn pass_boundary(
        &mut self,
        iteration: u64,
        wish: Option<StopReason>,
    ) -> Result<Option<Passage>> {
        let step = self.step();
        if !self.take_urgent() {
            return Ok(None);
        } else if let Some(next) = self.boundaries.next.take() {
            return Ok(Some(Passage::EndStep(next)));
        } else if self.is_catching_up() {
            return Ok(self.replay_boundary(iteration, wish));
        }
        self.report_replay();
        let Some(reason) = self.reason_to_stop(iteration, wish) else {
            return Ok((!self.is_held_by_log()).then_some(Passage::GoOn));
        };
        // If the step ends here, a replay has to get here too.
        if !self.boundaries.is_stopped && self.secure_determinants().is_some() {
            self.boundaries.is_stopped = true;
            let Boundaries { unclaimed, is_idle, .. } = self.boundaries;
            let stop = Stop { step, iteration, reason, unclaimed, is_idle };
            let report = BoundaryReport::Stopped(stop);
            self.out.notify(ToSupervisor::Boundary(self.boundaries.attempt, report));
        }
        Ok(None)
    }

    fn replay_boundary(&mut self, iteration: u64, wish: Option<StopReason>) -> Option<Passage> {
        let step = self.step();
        if self.awaits_flush() {
            return None;
        }
        let end = self.replay.as_mut().and_then(|replay| replay.take_end(step, iteration));
        self.check_replay();
        let has_left = matches!(wish, Some(StopReason::Left | StopReason::Finished));
        end.map(Passage::EndStep).or((!has_left).then_some(Passage::GoOn))
    }

    fn reason_to_stop(&self, iteration: u64, wish: Option<StopReason>) -> Option<StopReason> {
        let own = &self.boundaries;
        match (wish, own.stop_at) {
            (Some(StopReason::Left | StopReason::Finished), _) => wish,
            (_, Some(target)) => (iteration >= target).then_some(StopReason::Asked),
            _ if own.is_stopped => Some(StopReason::Asked),
            _ if own.is_excused || self.checkpointer.is_none() => None,
            _ if self.is_scheduled(iteration) => Some(StopReason::Scheduled),
            _ => wish.or((own.has_wish || self.is_demanded_by_log()).then_some(StopReason::Asked)),
        }
    }

    /// The size at which the log wants a checkpoint, or has the program wait for the one that is under way.
    fn log_limit(&self) -> u64 {
        let budget = self.logs.usage().log_budget;
        let for_image = (LOG_PER_IMAGE * self.image_bytes as u64).max(SMALLEST_DEMAND);
        match self.is_committed() {
            true if self.plan.stops_anywhere() => for_image.min(budget / 2),
            true => budget / 2,
            false if self.plan.stops_anywhere() => (2 * for_image).min(budget / 4 * 3),
            false => budget / 4 * 3,
        }
    }

    fn is_demanded_by_log(&self) -> bool {
        self.is_committed() && self.logs.has_reached(self.log_limit())
    }

    fn is_held_by_log(&self) -> bool {
        !self.is_committed() && self.logs.has_reached(self.log_limit())
    }

    /// The size of the log at which the next may change.
    pub(super) fn next_log_limit(&self) -> usize {
        let is_heeded = !(self.is_committed() && self.boundaries.is_excused);
        if is_heeded && self.logs.is_logging() { self.log_limit() as usize } else { usize::MAX }
    }

    pub(super) fn would_wait_at_boundary(&self) -> bool {
        let own = &self.boundaries;
        let is_wanted = !own.is_excused && (own.has_wish || self.is_demanded_by_log());
        own.next.is_some() || own.stop_at.is_some() || is_wanted || self.is_held_by_log()
    }

    /// Whether an interval of steps comes round before this iteration.
    pub fn is_scheduled(&self, iteration: u64) -> bool {
        let (boundary, plan) = (StepId::numbered(iteration), &self.plan);
        let is_due = plan.protocol() != Protocol::None && plan.settings.interval.falls_on(boundary)
            || plan.disk_interval().is_some_and(|interval| interval.falls_on(boundary));
        is_due && !plan.stops_anywhere()
    }

    /// Says once that the replay is over. A checkpoint may have done away with it by then.
    #[inline]
    pub(super) fn report_replay(&mut self) {
        if self.boundaries.owes_word
            && self.resume.is_none()
            && self.replay.as_ref().is_none_or(|replay| replay.is_over())
        {
            self.boundaries.owes_word = false;
            self.out.notify(ToSupervisor::CaughtUp(self.logs.usage().events));
        }
    }
}
