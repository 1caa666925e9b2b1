//! The recoveries so far, and the time that each has cost.
//!
//! A job is often protected again long before it is where it was: after a rollback it has yet to
//! repeat its work. So a recovery is announced twice, as [`Event::Recovered`] and as
//! [`Event::CaughtUp`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::command::Commands;
use crate::event::Event;
use crate::ids::Rank;
use crate::report::{Recovery, Rung};

#[derive(Default)]
pub(super) struct RecoveryLog {
    /// Each with the time at which it began. Only the last can lack its `lost_seconds`.
    recoveries: Vec<(Recovery, Duration)>,
    /// The processor time that each has cost, by its place.
    waste: BTreeMap<usize, Duration>,
    /// The ranks that have yet to repeat the work that the newest recovery has undone.
    behind: BTreeSet<Rank>,
    /// When one of those last caught up.
    caught_up_at: Option<Duration>,
    /// When the job first had each of its checkpoints, by their steps.
    commits: BTreeMap<u64, Duration>,
}

impl RecoveryLog {
    /// The place in the report of the recovery in progress.
    pub fn next_place(&self) -> usize {
        self.recoveries.len()
    }

    pub fn note_commit(&mut self, step: u64, now: Duration) {
        self.commits.entry(step).or_insert(now);
    }

    /// A view change asks these ranks to say when they are as far as they had been.
    pub fn await_ranks(&mut self, ranks: impl Iterator<Item = Rank>) {
        (self.behind, self.caught_up_at) = (ranks.collect(), None);
    }

    pub fn note_waste(&mut self, place: usize, cpu: Duration) {
        *self.waste.entry(place).or_default() += cpu;
    }

    /// A rank has repeated the work that the recovery at this place has undone.
    pub fn note_caught_up(
        &mut self,
        rank: Rank,
        place: usize,
        now: Duration,
        commands: &mut Commands,
    ) {
        if place + usize::from(self.is_open()) != self.next_place() {
            return;
        }
        self.behind.remove(&rank);
        self.caught_up_at = Some(now);
        if self.behind.is_empty() {
            self.close(now, commands);
        }
    }

    /// The job is protected again. `estimated_since` is when its first step began, for a program whose
    /// ranks cannot tell how far they are.
    pub fn add(
        &mut self,
        mut recovery: Recovery,
        estimated_since: Option<Duration>,
        now: Duration,
        commands: &mut Commands,
    ) {
        let began = now.saturating_sub(Duration::from_secs_f64(recovery.seconds));
        self.close(began, commands);
        recovery.lost_seconds = match estimated_since {
            Some(start) => Some(self.estimate(&recovery, start, began)),
            None if self.behind.is_empty() => {
                Some(lost(&recovery, began, self.caught_up_at.unwrap_or(now)))
            }
            None => None,
        };
        commands.announce(Event::Recovered(recovery.clone()));
        if recovery.lost_seconds.is_some() {
            commands.announce(Event::CaughtUp(recovery.clone()));
        }
        self.recoveries.push((recovery, began));
    }

    /// A replay lasts until the rank is where it was. Work that is rolled back is taken to need as
    /// long as it first did.
    fn estimate(&self, recovery: &Recovery, start: Duration, began: Duration) -> f64 {
        if recovery.kind <= Rung::Local {
            return recovery.seconds;
        }
        let saved = self.commits.get(&recovery.from_step).copied().unwrap_or(start);
        let mut work = began.saturating_sub(saved).as_secs_f64();
        for (earlier, at) in self.recoveries.iter().filter(|(_, at)| *at > saved) {
            if earlier.kind <= Rung::Local {
                work -= earlier.seconds;
            } else {
                work = began.saturating_sub(*at).as_secs_f64() - earlier.restart_seconds;
            }
        }
        recovery.restart_seconds + work.max(0.0)
    }

    fn is_open(&self) -> bool {
        self.recoveries.last().is_some_and(|(recovery, _)| recovery.lost_seconds.is_none())
    }

    /// Stops the last recovery's clock, if it still runs: the ranks have caught up, another failure
    /// has come, or the job has ended.
    pub fn close(&mut self, end: Duration, commands: &mut Commands) {
        if let Some((recovery, began)) = self.recoveries.last_mut()
            && recovery.lost_seconds.is_none()
        {
            recovery.lost_seconds = Some(lost(recovery, *began, end));
            commands.announce(Event::CaughtUp(recovery.clone()));
        }
    }

    pub fn for_report(&self) -> Vec<Recovery> {
        let with_waste = |(place, (recovery, _)): (usize, &(Recovery, Duration))| Recovery {
            wasted_cpu_seconds: self.waste.get(&place).map(Duration::as_secs_f64),
            ..recovery.clone()
        };
        self.recoveries.iter().enumerate().map(with_waste).collect()
    }
}

fn lost(recovery: &Recovery, began: Duration, end: Duration) -> f64 {
    end.saturating_sub(began).as_secs_f64().max(recovery.restart_seconds)
}
