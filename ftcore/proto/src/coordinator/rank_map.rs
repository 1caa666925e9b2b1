//! Which process has which rank, in one launch.

use crate::control::Membership;
use crate::ids::{Generation, ProcessId, Rank, StoreId};
use crate::plan::Plan;

#[derive(Clone, Default)]
struct ProcessRecord {
    id: ProcessId,
    rank: Option<Rank>,
    pid: u32,
    host: String,
    is_up: bool,
    is_dead: bool,
    /// Whether its agent, if that lives, may start another in its place.
    is_renewable: bool,
}

pub(super) struct RankMap {
    launch: u32,
    membership: Membership,
    /// The newest of each agent.
    processes: Vec<ProcessRecord>,
    up: usize,
    /// Each rank's store.
    stores: Vec<StoreId>,
}

impl RankMap {
    pub fn new(plan: &Plan, launch: u32) -> Self {
        let ranks = plan.all_ranks();
        let record = |index| ProcessRecord {
            id: ProcessId(index as u32),
            rank: (index < ranks).then(|| Rank::new(index)),
            ..ProcessRecord::default()
        };
        let store = |index| StoreId { launch, process: ProcessId(index) };
        Self {
            launch,
            membership: Membership::default(),
            processes: (0..plan.processes()).map(record).collect(),
            up: 0,
            stores: (0..ranks as u32).map(store).collect(),
        }
    }

    /// The map of the next launch. Holes stay holes.
    pub fn relaunch(&self, plan: &Plan) -> Self {
        let mut next = Self::new(plan, self.launch + 1);
        next.membership.holes.clone_from(&self.membership.holes);
        next
    }

    pub fn launch(&self) -> u32 {
        self.launch
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn stores(&self) -> &[StoreId] {
        &self.stores
    }

    pub fn use_stores(&mut self, stores: &[StoreId]) {
        self.stores = stores.to_vec();
    }

    pub fn use_store(&mut self, rank: Rank, store: StoreId) {
        self.stores[rank.index()] = store;
    }

    fn record(&self, process: ProcessId) -> &ProcessRecord {
        &self.processes[process.agent(self.processes.len())]
    }

    fn record_mut(&mut self, process: ProcessId) -> &mut ProcessRecord {
        let agent = process.agent(self.processes.len());
        &mut self.processes[agent]
    }

    pub fn identify(&mut self, process: ProcessId, pid: u32, host: String) {
        let record = self.record_mut(process);
        (record.pid, record.host) = (pid, host);
    }

    pub fn identity(&self, process: ProcessId) -> (u32, String) {
        let record = self.record(process);
        (record.pid, record.host.clone())
    }

    /// True once all have started MPI.
    pub fn mark_up(&mut self, process: ProcessId) -> bool {
        self.up += usize::from(!std::mem::replace(&mut self.record_mut(process).is_up, true));
        self.up == self.processes.len()
    }

    pub fn is_alive(&self, process: ProcessId) -> bool {
        let record = self.record(process);
        record.id == process && !record.is_dead
    }

    pub fn mark_dead(&mut self, process: ProcessId, is_renewable: bool) {
        assert!(self.is_alive(process), "a process dies once");
        let record = self.record_mut(process);
        (record.is_dead, record.is_renewable) = (true, is_renewable);
        self.membership.dead.push(process);
    }

    /// Gives a dead process's agent a new one, which is idle until the dead one's rank is filled.
    pub fn renew(&mut self, dead: ProcessId) -> Option<ProcessId> {
        let successor = dead.successor(self.processes.len());
        let record = Some(self.record_mut(dead)).filter(|it| it.id == dead && it.is_renewable)?;
        (record.id, record.rank, record.is_dead) = (successor, None, false);
        record.is_renewable = false;
        Some(successor)
    }

    pub fn has_deaths(&self) -> bool {
        !self.membership.dead.is_empty()
    }

    /// Whether the launcher's MPI may have seen a death.
    pub fn has_lost_agents(&self) -> bool {
        self.processes.iter().any(|record| record.is_dead)
    }

    pub fn are_all_dead(&self) -> bool {
        self.processes.iter().all(|record| record.is_dead)
    }

    pub fn rank_of(&self, process: ProcessId) -> Option<Rank> {
        Some(self.record(process)).filter(|record| record.id == process)?.rank
    }

    pub fn process_of(&self, rank: Rank) -> ProcessId {
        self.membership.process_of(rank)
    }

    pub fn store_of(&self, process: ProcessId) -> StoreId {
        let own = StoreId { launch: self.launch, process };
        self.rank_of(process).map_or(own, |rank| self.stores[rank.index()])
    }

    pub fn living(&self) -> impl Iterator<Item = ProcessId> + '_ {
        self.processes.iter().filter(|record| !record.is_dead).map(|record| record.id)
    }

    pub fn on_host(&self, host: &str) -> Vec<ProcessId> {
        self.living().filter(|&process| self.record(process).host == host).collect()
    }

    pub fn is_vacant(&self, rank: Rank) -> bool {
        !self.is_alive(self.process_of(rank))
    }

    /// How many ranks are left blank.
    pub fn holes(&self) -> usize {
        self.membership.holes.len()
    }

    pub fn is_hole(&self, rank: Rank) -> bool {
        self.membership.holes.binary_search(&rank).is_ok()
    }

    pub fn make_holes(&mut self, ranks: impl IntoIterator<Item = Rank>) {
        self.membership.holes.extend(ranks);
        self.membership.holes.sort_unstable();
        self.membership.holes.dedup();
    }

    /// The ranks below `count` that are not holes.
    pub fn first_ranks(&self, count: usize) -> impl Iterator<Item = Rank> + use<> {
        let holes = self.membership.holes.clone();
        (0..count).map(Rank::new).filter(move |rank| holes.binary_search(rank).is_err())
    }

    /// These ranks, or (`None`) all, go back to a checkpoint in this generation.
    pub fn restart(&mut self, ranks: Option<Vec<Rank>>, generation: Generation) {
        let Membership { restarted, all_restarted, .. } = &mut self.membership;
        match ranks {
            Some(ranks) => restarted.extend(ranks.into_iter().map(|rank| (rank, generation))),
            None => (*all_restarted, *restarted) = (generation, Default::default()),
        }
    }

    /// At the start of a launch, gives these ranks to other processes than those of their numbers.
    pub fn rearrange(&mut self, moves: &[(Rank, ProcessId)]) {
        moves.iter().for_each(|(rank, _)| self.processes[rank.index()].rank = None);
        for &(rank, process) in moves {
            self.processes[process.index()].rank = Some(rank);
            self.membership.moved.insert(rank, process);
        }
    }

    /// Gives each vacant rank to its last process's successor, or else to the idle process at the
    /// index that `choose` gives, and returns those. `None`, with nothing changed, if there are too few.
    pub fn fill(
        &mut self,
        ranks: &[Rank],
        mut choose: impl FnMut(Rank, &[ProcessId]) -> usize,
    ) -> Option<Vec<ProcessId>> {
        let successor = |rank| {
            Some(self.process_of(rank).successor(self.processes.len()))
                .filter(|&successor| self.is_alive(successor))
        };
        let mut vacant: Vec<Rank> = ranks.iter().copied().filter(|&r| self.is_vacant(r)).collect();
        vacant.sort_by_key(|&rank| successor(rank).is_none());
        let idle = self.living().filter(|&process| self.rank_of(process).is_none());
        let mut idle: Vec<ProcessId> = idle.collect();
        if idle.len() < vacant.len() {
            return None;
        }
        let mut take = |rank| match idle.iter().position(|&it| Some(it) == successor(rank)) {
            Some(index) => idle.remove(index + choose(rank, &idle[index..=index])),
            None => idle.remove(choose(rank, &idle)),
        };
        let spares: Vec<ProcessId> = vacant.iter().map(|&rank| take(rank)).collect();
        for (rank, &process) in vacant.into_iter().zip(&spares) {
            self.record_mut(process).rank = Some(rank);
            self.membership.moved.insert(rank, process);
            self.stores[rank.index()] = StoreId { launch: self.launch, process };
        }
        Some(spares)
    }
}
