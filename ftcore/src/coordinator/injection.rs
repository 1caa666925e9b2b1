//! Carries out `--kill`, and keeps track of the faults that have yet to fire.

use std::collections::BTreeSet;

use super::{Command, Coordinator};
use crate::Status;
use crate::control::Order;
use crate::ids::{Process, Rank, StepId, StoreId};
use crate::options::{Corruption, Kill, Moment, Victims};
use crate::plan::Plan;

pub(super) struct Injector {
    pub kills: Vec<Kill>,
    pub corruptions: Vec<Corruption>,
    /// The ranks that wait at a kill's moment, in this generation.
    pub parked: Vec<(Rank, Kill)>,
    /// Victims that are not yet dead. No recovery starts before they are.
    pub dying: BTreeSet<Process>,
    pub destroyed: BTreeSet<StoreId>,
}

impl Injector {
    pub fn new(plan: &Plan) -> Self {
        Self {
            kills: plan.options.kills.clone(),
            corruptions: plan.options.corruptions.clone(),
            parked: Vec::new(),
            dying: BTreeSet::new(),
            destroyed: BTreeSet::new(),
        }
    }

    /// The first victim to connect ends the launch, so it stands for all.
    pub fn kills_at_start(&mut self, process: Process) -> bool {
        let is_due =
            |kill: &Kill| kill.moment == Moment::Start && kill.ranks().contains(&Rank(process.0));
        self.kills.iter().position(is_due).map(|index| self.kills.remove(index)).is_some()
    }

    /// The first fault that was asked for and has not happened.
    pub fn unfired(&self) -> Option<String> {
        let kills = self.kills.iter().map(|kill| format!("--kill {kill}"));
        kills.chain(self.corruptions.iter().map(|flip| format!("--corrupt {flip}"))).next()
    }
}

impl Coordinator {
    pub(super) fn parked(&mut self, rank: Rank, kill: Kill) {
        let Some(index) = self.injector.kills.iter().position(|unfired| *unfired == kill) else {
            return;
        };
        self.injector.parked.push((rank, kill.clone()));
        if let Moment::Step(step) | Moment::Replay(step) = kill.moment {
            self.results.note_position(rank, StepId::numbered(step));
            self.reached(StepId::numbered(step));
        }
        let is_parked = |rank| self.injector.parked.contains(&(rank, kill.clone()));
        if !self.plan.triggers(&kill).into_iter().all(is_parked) || self.is_deciding() {
            return;
        }
        let victims = match &kill.victims {
            Victims::Ranks(ranks) => {
                ranks.iter().map(|&rank| self.seating.roster.process_of(rank)).collect()
            }
            Victims::Host(host) => self.condemn_host(host),
        };
        if victims.iter().all(|&process| self.seating.rank_of(process).is_none()) {
            return self.end(Status::BadInput, format!("--kill {kill}: no rank runs on that host"));
        }
        self.injector.kills.remove(index);
        victims.into_iter().for_each(|process| self.order_death(process));
    }

    pub(super) fn order_death(&mut self, process: Process) {
        let store = self.seating.store_of(process);
        self.injector.dying.insert(process);
        self.injector.destroyed.insert(store);
        self.commands.push(Command::Send(process, Order::Die(store)));
    }
}
