//! A rank's part in `--kill` and `--corrupt`. A victim waits at the moment named, still serving,
//! until the supervisor has it killed together with the others.

use crate::control::ToSupervisor;
use crate::ids::{Generation, Rank};
use crate::packet::Outbox;
use crate::plan::Plan;
use crate::settings::{Corruption, Kill, Moment};

#[derive(Default)]
pub(super) struct InjectedFaults {
    /// Those that have yet to fire.
    kills: Vec<Kill>,
    corruptions: Vec<Corruption>,
    /// Holds back the rest of a checkpoint's packets, for a kill in the middle of one.
    is_paused: bool,
    /// The kill that the supervisor has last been told this rank waits for.
    parked: Option<(Generation, Kill)>,
}

impl InjectedFaults {
    pub fn new(kills: Vec<Kill>, corruptions: Vec<Corruption>) -> Self {
        Self { kills, corruptions, ..Self::default() }
    }

    /// A kill that `rank` sets off at a moment which `is_now`.
    pub fn find_kill(
        &self,
        plan: &Plan,
        rank: Rank,
        is_now: impl Fn(Moment) -> bool,
    ) -> Option<Kill> {
        let mut due = self.kills.iter().filter(|kill| is_now(kill.moment));
        let is_own = |kill: &&Kill| {
            matches!(kill.moment, Moment::Replay(_)) || plan.triggers(kill).contains(&rank)
        };
        due.find(is_own).cloned()
    }

    /// Says once in each generation that the rank waits for this kill. True once it has fired.
    pub fn park(&mut self, kill: &Kill, out: &mut Outbox) -> bool {
        let parked = Some((out.generation, kill.clone()));
        if std::mem::replace(&mut self.parked, parked) != self.parked {
            out.notify(ToSupervisor::Parked(kill.clone()));
        }
        !self.kills.contains(kill)
    }

    pub fn pause(&mut self) {
        self.is_paused = true;
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether this flip is still to be made, which it then is no longer.
    pub fn take_corruption(&mut self, flip: Corruption, out: &mut Outbox) -> bool {
        let is_due = self.corruptions.contains(&flip);
        if is_due {
            self.corruptions.retain(|other| *other != flip);
            out.notify(ToSupervisor::Corrupted(flip));
        }
        is_due
    }
}
