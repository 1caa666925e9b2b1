//! Signals that have gone on to the program, and what they mean for the ends that follow.

use std::time::Duration;

use super::{Coordinator, Stage};
use crate::error::Status;
use crate::ids::ProcessId;

/// A process that ends this soon after a signal has ended of it.
const EFFECT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Forwarded {
    /// When a program that has been told to end is killed.
    deadline: Option<Duration>,
    /// The last of the others, and when it was sent.
    last: Option<(&'static str, Duration)>,
}

impl Forwarded {
    /// Why no rank can be replayed, if a signal is in the way.
    pub fn obstacle(&self) -> Option<String> {
        self.last.map(|(signal, _)| format!("no log has the {signal} that the program was sent"))
    }

    /// No rank will go back to before a signal that was sent by now.
    pub fn settle(&mut self, now: Duration) {
        self.last.take_if(|(_, at)| now.saturating_sub(*at) >= EFFECT);
    }
}

impl Coordinator {
    /// The program has been sent a signal that asks it to end. No loss is recovered from now on.
    pub fn handle_termination(&mut self, signal: &str) {
        if self.stage != Stage::Over {
            self.results.fail(Status::Lost, format!("stopped by {signal}"));
            self.forwarded.deadline.get_or_insert(self.now + self.plan.settings.patience);
        }
    }

    /// The program has been sent a signal that means what it likes.
    pub fn handle_user_signal(&mut self, signal: &'static str) {
        self.forwarded.last = Some((signal, self.now));
    }

    pub fn is_terminating(&self) -> bool {
        self.forwarded.deadline.is_some()
    }

    pub(super) fn limit_termination(&mut self) {
        if self.forwarded.deadline.is_some_and(|deadline| deadline <= self.now) {
            self.stage = Stage::Over;
        }
    }

    /// Takes the end of a living process, if a signal explains it. The others keep their time to act.
    pub(super) fn is_ended_by_signal(&mut self, process: ProcessId) -> bool {
        let recent = self.forwarded.last.filter(|&(_, at)| self.now.saturating_sub(at) < EFFECT);
        if let Some((signal, _)) =
            recent.filter(|_| self.has_rank(process) && !self.is_dying(process))
        {
            self.handle_termination(signal);
        }
        if self.is_terminating() {
            self.dismiss(process);
            if self.app_ranks().all(|rank| self.rank_map.is_vacant(rank)) {
                self.stage = Stage::Over;
            }
        }
        self.is_terminating()
    }
}
