//! Keeps track of the faults of `--kill` and `--corrupt`.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::ids::{ProcessId, Rank, StoreId};
use crate::plan::Plan;
use crate::settings::{Corruption, Kill, Moment};

pub(super) struct Injector {
    /// The faults that have yet to fire.
    kills: Vec<Kill>,
    corruptions: Vec<Corruption>,
    /// The ranks that wait at a kill's moment, in this generation.
    parked: Vec<(Rank, Kill)>,
    /// Victims that are not yet dead. No recovery starts before they are.
    dying: BTreeSet<ProcessId>,
    destroyed: BTreeSet<StoreId>,
}

impl Injector {
    pub fn new(plan: &Plan) -> Self {
        Self {
            kills: plan.settings.kills.clone(),
            corruptions: plan.settings.corruptions.clone(),
            parked: Vec::new(),
            dying: BTreeSet::new(),
            destroyed: BTreeSet::new(),
        }
    }

    pub fn kills(&self) -> &[Kill] {
        &self.kills
    }

    pub fn corruptions(&self) -> &[Corruption] {
        &self.corruptions
    }

    /// The first victim to connect ends the launch, so it stands for all.
    pub fn kills_at_start(&mut self, process: ProcessId) -> bool {
        let is_due =
            |kill: &Kill| kill.moment == Moment::Start && kill.ranks().contains(&Rank(process.0));
        self.kills.iter().position(is_due).map(|index| self.kills.remove(index)).is_some()
    }

    /// A rank waits at a kill's moment. True once all do that set it off.
    pub fn park(&mut self, plan: &Plan, rank: Rank, kill: &Kill) -> bool {
        self.parked.push((rank, kill.clone()));
        matches!(kill.moment, Moment::Replay(_))
            || plan
                .triggers(kill)
                .into_iter()
                .all(|rank| self.parked.contains(&(rank, kill.clone())))
    }

    /// The next kill that is set off by the clock, and when, in a job that has run `since` then.
    pub fn next_timed(&self, since: Option<Duration>) -> Option<(Duration, &Kill)> {
        let timed = self.kills.iter().filter_map(|kill| match kill.moment {
            Moment::After(time) => Some((since? + time, kill)),
            _ => None,
        });
        timed.min_by_key(|&(time, _)| time)
    }

    pub fn unpark_all(&mut self) {
        self.parked.clear();
    }

    pub fn note_fired(&mut self, kill: &Kill) {
        if let Some(index) = self.kills.iter().position(|unfired| unfired == kill) {
            self.kills.remove(index);
        }
    }

    pub fn note_corrupted(&mut self, flip: Corruption) {
        self.corruptions.retain(|other| *other != flip);
    }

    /// Forgets the kills that name a rank which is no more.
    pub fn forget_kills_of(&mut self, ranks: &BTreeSet<Rank>) {
        self.kills.retain(|kill| !kill.ranks().iter().any(|rank| ranks.contains(rank)));
    }

    /// The process is being told to destroy its store and die.
    pub fn doom(&mut self, process: ProcessId, store: StoreId) {
        self.dying.insert(process);
        self.destroyed.insert(store);
    }

    pub fn is_dying(&self, process: ProcessId) -> bool {
        self.dying.contains(&process)
    }

    pub fn has_dying(&self) -> bool {
        !self.dying.is_empty()
    }

    /// Whether the death was an injected one.
    pub fn note_death(&mut self, process: ProcessId) -> bool {
        self.dying.remove(&process)
    }

    pub fn take_dying(&mut self) -> BTreeSet<ProcessId> {
        std::mem::take(&mut self.dying)
    }

    pub fn has_destroyed(&self, store: StoreId) -> bool {
        self.destroyed.contains(&store)
    }

    /// A destroyed store is made again under its old name, and says itself whether it is whole.
    pub fn forget_destroyed(&mut self) {
        self.destroyed.clear();
    }

    /// The first fault that was asked for and has not happened.
    pub fn unfired(&self) -> Option<String> {
        let kills = self.kills.iter().map(|kill| format!("--kill {kill}"));
        kills.chain(self.corruptions.iter().map(|flip| format!("--corrupt {flip}"))).next()
    }
}
