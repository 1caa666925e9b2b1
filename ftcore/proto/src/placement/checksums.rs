//! Keeps apart the ranks that share a checksum of the program's own.

use std::cmp::Reverse;

use super::counts::DomainCounts;
use super::counts::loads;
use crate::ids::Rank;
use crate::plan::Plan;
use crate::settings::Protocol;
use crate::topology::{HostId, Machine};

/// The exchanges to try, which bounds the time that a placement takes.
const TRIES: usize = 200_000;

/// The sets of which the program can rebuild `--parity` ranks each.
pub(super) fn sets(plan: &Plan) -> Vec<Vec<Rank>> {
    match &plan.settings.checksum_sets {
        _ if plan.protocol() != Protocol::Abft => Vec::new(),
        sets if sets.is_empty() => vec![(0..plan.app_ranks()).map(Rank::new).collect()],
        sets => sets.clone(),
    }
}

/// Moves ranks between `rank_hosts` if that lets their sets survive more. Each host keeps its count.
///
/// Sets may overlap, as the rows and columns of a grid do, which makes this a colouring problem:
/// a greedy pass is followed by exchanges that do no harm.
pub(super) fn separate(plan: &Plan, machine: &Machine, rank_hosts: &mut [HostId]) {
    let (sets, parity) = (sets(plan), plan.settings.parity);
    let before =
        DomainCounts::new(machine, parity, &sets, |rank| rank_hosts.get(rank.index()).copied());
    if sets.len() < 2 || before.levels_survived() == machine.levels.len() {
        return;
    }
    let mut count_groups = DomainCounts::new(machine, parity, &sets, |_| None);
    let mut room = loads(machine, rank_hosts.iter().copied());
    let mut moved = Vec::new();
    for rank in (0..rank_hosts.len()).map(Rank::new) {
        let open = machine.ids().filter(|host| room[host.0] > 0);
        let host =
            open.min_by_key(|&host| (count_groups.excess(rank, host), Reverse(room[host.0])));
        let host = host.unwrap_or_default();
        count_groups.add(rank, host);
        room[host.0] -= 1;
        moved.push(host);
    }
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..TRIES.min(100 * moved.len() * moved.len()) {
        let pair = [random.usize(..moved.len()), random.usize(..moved.len())];
        if moved[pair[0]] != moved[pair[1]] {
            exchange(&mut count_groups, &mut moved, pair);
        }
    }
    if count_groups.levels_survived() > before.levels_survived() {
        rank_hosts.copy_from_slice(&moved);
    }
}

/// Swaps the hosts of two ranks, unless that costs more.
fn exchange(count_groups: &mut DomainCounts, rank_hosts: &mut [HostId], pair: [usize; 2]) {
    let [a, b] = pair.map(Rank::new);
    let [here, there] = pair.map(|rank| rank_hosts[rank]);
    count_groups.remove(a, here);
    count_groups.remove(b, there);
    let mut cost = |first, second| {
        let excess = count_groups.excess(a, first);
        count_groups.add(a, first);
        let excess = excess + count_groups.excess(b, second);
        count_groups.remove(a, first);
        excess
    };
    if cost(there, here) <= cost(here, there) {
        rank_hosts.swap(pair[0], pair[1]);
    }
    count_groups.add(a, rank_hosts[pair[0]]);
    count_groups.add(b, rank_hosts[pair[1]]);
}
