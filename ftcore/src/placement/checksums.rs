//! Keeps apart the ranks that share a checksum of the program's own.

use std::cmp::Reverse;

use super::{HostId, Machine, Tally, loads};
use crate::ids::Rank;
use crate::options::Protocol;
use crate::plan::Plan;

/// The exchanges to try, which bounds the time that a placement takes.
const TRIES: usize = 200_000;

/// The sets of which the program can rebuild `--parity` ranks each.
pub(super) fn sets(plan: &Plan) -> Vec<Vec<Rank>> {
    match &plan.options.checksum_sets {
        _ if plan.protocol() != Protocol::Abft => Vec::new(),
        sets if sets.is_empty() => vec![(0..plan.steppers()).map(Rank::new).collect()],
        sets => sets.clone(),
    }
}

/// Moves ranks between `seats` if that lets their sets survive more. Each host keeps its count.
///
/// Sets may overlap, as the rows and columns of a grid do, which makes this a colouring problem:
/// a greedy pass is followed by exchanges that do no harm.
pub(super) fn separate(plan: &Plan, machine: &Machine, seats: &mut [HostId]) {
    let (sets, parity) = (sets(plan), plan.options.parity);
    let before = Tally::new(machine, parity, &sets, |rank| seats.get(rank.index()).copied());
    if sets.len() < 2 || before.levels_survived() == machine.levels.len() {
        return;
    }
    let mut tally = Tally::new(machine, parity, &sets, |_| None);
    let mut room = loads(machine, seats.iter().copied());
    let mut moved = Vec::new();
    for rank in (0..seats.len()).map(Rank::new) {
        let open = machine.ids().filter(|host| room[host.0] > 0);
        let host = open.min_by_key(|&host| (tally.excess(rank, host), Reverse(room[host.0])));
        let host = host.unwrap_or_default();
        tally.add(rank, host);
        room[host.0] -= 1;
        moved.push(host);
    }
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..TRIES.min(100 * moved.len() * moved.len()) {
        let pair = [random.usize(..moved.len()), random.usize(..moved.len())];
        if moved[pair[0]] != moved[pair[1]] {
            exchange(&mut tally, &mut moved, pair);
        }
    }
    if tally.levels_survived() > before.levels_survived() {
        seats.copy_from_slice(&moved);
    }
}

/// Swaps the hosts of two ranks, unless that costs more.
fn exchange(tally: &mut Tally, seats: &mut [HostId], pair: [usize; 2]) {
    let [a, b] = pair.map(Rank::new);
    let [here, there] = pair.map(|rank| seats[rank]);
    tally.remove(a, here);
    tally.remove(b, there);
    let mut cost = |first, second| {
        let excess = tally.excess(a, first);
        tally.add(a, first);
        let excess = excess + tally.excess(b, second);
        tally.remove(a, first);
        excess
    };
    if cost(there, here) <= cost(here, there) {
        seats.swap(pair[0], pair[1]);
    }
    tally.add(a, seats[pair[0]]);
    tally.add(b, seats[pair[1]]);
}
