//! Which process has which rank, in one launch.

use crate::control::Roster;
use crate::ids::{Process, Rank, StoreId};
use crate::plan::Plan;

#[derive(Clone, Default)]
struct Occupant {
    rank: Option<Rank>,
    pid: u32,
    host: String,
    is_up: bool,
    is_dead: bool,
}

pub(super) struct Seating {
    pub launch: u32,
    pub roster: Roster,
    processes: Vec<Occupant>,
    up: usize,
    /// Each rank's store.
    pub stores: Vec<StoreId>,
}

impl Seating {
    pub fn new(plan: &Plan) -> Self {
        Self::for_launch(plan, 0)
    }

    pub fn for_launch(plan: &Plan, launch: u32) -> Self {
        let seats = plan.seats();
        let occupant = |index| Occupant {
            rank: (index < seats).then(|| Rank::new(index)),
            ..Occupant::default()
        };
        Self {
            launch,
            roster: Roster::default(),
            processes: (0..plan.processes()).map(occupant).collect(),
            up: 0,
            stores: (0..seats as u32)
                .map(|index| StoreId { launch, process: Process(index) })
                .collect(),
        }
    }

    pub fn use_stores(&mut self, stores: &[StoreId]) {
        self.stores = stores.to_vec();
    }

    pub fn greet(&mut self, process: Process, pid: u32, host: String) {
        let occupant = &mut self.processes[process.index()];
        (occupant.pid, occupant.host) = (pid, host);
    }

    pub fn identity(&self, process: Process) -> (u32, String) {
        let occupant = &self.processes[process.index()];
        (occupant.pid, occupant.host.clone())
    }

    /// True once all have started MPI.
    pub fn mark_up(&mut self, process: Process) -> bool {
        self.up +=
            usize::from(!std::mem::replace(&mut self.processes[process.index()].is_up, true));
        self.up == self.processes.len()
    }

    pub fn is_alive(&self, process: Process) -> bool {
        !self.processes[process.index()].is_dead
    }

    pub fn mark_dead(&mut self, process: Process) {
        self.processes[process.index()].is_dead = true;
        self.roster.dead.push(process);
    }

    pub fn rank_of(&self, process: Process) -> Option<Rank> {
        self.processes[process.index()].rank
    }

    pub fn store_of(&self, process: Process) -> StoreId {
        let own = StoreId { launch: self.launch, process };
        self.rank_of(process).map_or(own, |rank| self.stores[rank.index()])
    }

    pub fn living(&self) -> impl Iterator<Item = Process> + '_ {
        (0..self.processes.len() as u32).map(Process).filter(|&process| self.is_alive(process))
    }

    pub fn on_host(&self, host: &str) -> Vec<Process> {
        self.living().filter(|process| self.processes[process.index()].host == host).collect()
    }

    pub fn is_vacant(&self, rank: Rank) -> bool {
        !self.is_alive(self.roster.process_of(rank))
    }

    /// At the start of a launch, seats these ranks in other processes than those of their numbers.
    pub fn rearrange(&mut self, moves: &[(Rank, Process)]) {
        moves.iter().for_each(|(rank, _)| self.processes[rank.index()].rank = None);
        for &(rank, process) in moves {
            self.processes[process.index()].rank = Some(rank);
            self.roster.moved.insert(rank, process);
        }
    }

    /// Gives each vacant rank to the idle process at the index that `choose` gives, and returns
    /// those. `None`, with nothing changed, if there are too few.
    pub fn fill(
        &mut self,
        ranks: impl Iterator<Item = Rank>,
        mut choose: impl FnMut(Rank, &[Process]) -> usize,
    ) -> Option<Vec<Process>> {
        let vacant: Vec<Rank> = ranks.filter(|&rank| self.is_vacant(rank)).collect();
        let idle = self.living().filter(|&process| self.rank_of(process).is_none());
        let mut idle: Vec<Process> = idle.collect();
        if idle.len() < vacant.len() {
            return None;
        }
        let spares: Vec<Process> =
            vacant.iter().map(|&rank| idle.remove(choose(rank, &idle))).collect();
        for (rank, &process) in vacant.into_iter().zip(&spares) {
            self.processes[process.index()].rank = Some(rank);
            self.roster.moved.insert(rank, process);
            self.stores[rank.index()] = StoreId { launch: self.launch, process };
        }
        Some(spares)
    }
}
