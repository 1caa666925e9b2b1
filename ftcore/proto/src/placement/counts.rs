//! Counts the members that sets of ranks have in each failure domain.

use std::collections::HashMap;

use crate::ids::Rank;
use crate::topology::{HostId, MOST_LEVELS, Machine};

/// How far sets exceed their tolerance. Any excess at a level outweighs that at higher ones.
pub type Excess = u128;

pub struct DomainCounts<'a> {
    machine: &'a Machine,
    /// How many members of a set may be lost together.
    tolerance: usize,
    sets_of: HashMap<Rank, Vec<usize>>,
    /// By set, level and domain.
    counts: HashMap<(usize, usize, usize), usize>,
}

impl<'a> DomainCounts<'a> {
    /// `host_of` is `None` for a rank that has no place yet.
    pub fn new(
        machine: &'a Machine,
        tolerance: usize,
        sets: &[Vec<Rank>],
        host_of: impl Fn(Rank) -> Option<HostId>,
    ) -> Self {
        let mut sets_of = HashMap::<_, Vec<_>>::new();
        for (set, ranks) in sets.iter().enumerate() {
            ranks.iter().for_each(|&rank| sets_of.entry(rank).or_default().push(set));
        }
        let placed: Vec<_> = sets_of.keys().filter_map(|&r| Some((r, host_of(r)?))).collect();
        let mut count_groups = Self { machine, tolerance, sets_of, counts: HashMap::new() };
        placed.into_iter().for_each(|(rank, host)| count_groups.add(rank, host));
        count_groups
    }

    fn cells(&self, rank: Rank, host: HostId) -> impl Iterator<Item = (usize, usize, usize)> {
        self.sets_of.get(&rank).into_iter().flatten().flat_map(move |&set| {
            let levels = self.machine.levels.iter().enumerate();
            levels.map(move |(index, level)| (set, index, level.domains[host.0]))
        })
    }

    pub fn add(&mut self, rank: Rank, host: HostId) {
        for cell in self.cells(rank, host).collect::<Vec<_>>() {
            *self.counts.entry(cell).or_default() += 1;
        }
    }

    pub fn remove(&mut self, rank: Rank, host: HostId) {
        for cell in self.cells(rank, host).collect::<Vec<_>>() {
            self.counts.entry(cell).and_modify(|count| *count -= 1);
        }
    }

    /// What it would cost to add `rank` on `host`.
    pub fn excess(&self, rank: Rank, host: HostId) -> Excess {
        let cost = |cell: (usize, usize, usize)| {
            let over = (self.counts.get(&cell).unwrap_or(&0) + 1).saturating_sub(self.tolerance);
            (over.min(1 << 10) as Excess) << (15 * (MOST_LEVELS - cell.1))
        };
        self.cells(rank, host).map(cost).sum()
    }

    /// The most members that any set has on one node.
    pub fn most_on_a_node(&self) -> usize {
        let on_nodes = self.counts.iter().filter(|((_, level, _), _)| *level == 0);
        on_nodes.map(|(_, &count)| count).max().unwrap_or(0)
    }

    /// The number of levels, from the node up, at which any one domain may be lost.
    pub fn levels_survived(&self) -> usize {
        let exceeded = self.counts.iter().filter(|&(_, &count)| count > self.tolerance);
        exceeded.map(|((_, level, _), _)| *level).min().unwrap_or(self.machine.levels.len())
    }
}

/// How many of `rank_hosts` each host has.
pub fn loads(machine: &Machine, rank_hosts: impl IntoIterator<Item = HostId>) -> Vec<usize> {
    let mut loads = vec![0; machine.hosts.len()];
    rank_hosts.into_iter().for_each(|host| loads[host.0] += 1);
    loads
}
