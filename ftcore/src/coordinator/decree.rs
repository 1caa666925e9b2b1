//! Tells every rank what a new generation asks of it.

use std::collections::BTreeMap;

use super::{Command, Coordinator};
use crate::control::{Action, Decree, Label, Order};
use crate::ids::Rank;

impl Coordinator {
    /// Starts a generation.
    pub(super) fn decree(&mut self, action: Action, rebuild: &[(Rank, Label)]) {
        self.generation.0 += 1;
        self.review_seating();
        let roster = &mut self.seating.roster;
        roster.holes = self.holes.iter().copied().collect();
        if let Action::Replay(_) = action {
            roster.born.extend(self.exposed.iter().map(|&rank| (rank, self.generation)));
        } else {
            roster.all_born = self.generation;
            roster.born.clear();
        }
        self.ledger.abandon();
        self.injector.parked.clear();
        let mut due = self.archive.due();
        let is_inherited = self.plan.heritage.is_some() && self.ledger.round.is_none();
        due.all |=
            (self.episode.is_some() || self.ledger.bare || is_inherited) && self.needs_checkpoint();
        let mut decree = Decree {
            generation: self.generation,
            seat: Rank::ROOT,
            store: self.seating.stores[0],
            group: None,
            roster: self.seating.roster.clone(),
            exposed: self.exposed.iter().copied().collect(),
            failed: self.episode.iter().flat_map(|episode| &episode.lost).copied().collect(),
            rebuild: rebuild.to_vec(),
            unsaved: self.ledger.round.is_none(),
            bare: self.ledger.bare,
            due,
            kills: self.injector.kills.clone(),
            corruptions: self.injector.corruptions.clone(),
            action,
        };
        let groups =
            self.groups.iter().flat_map(|group| group.ranks().map(move |rank| (rank, group)));
        let groups: BTreeMap<Rank, _> = groups.collect();
        for seat in self.seats() {
            (decree.seat, decree.store) = (seat, self.seating.stores[seat.index()]);
            decree.group = groups.get(&seat).map(|&group| group.clone());
            let process = self.seating.roster.process_of(seat);
            self.commands.push(Command::Send(process, Order::Decree(Box::new(decree.clone()))));
        }
    }
}
