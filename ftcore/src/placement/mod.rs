//! Puts ranks on hosts and into groups, so that the loss of a domain takes no more of any group
//! than its redundancy covers.
//!
//! Ranks stay in blocks of neighbours, as a launcher would place them, and it is the parity groups
//! that cut across the hosts. Only a program's own checksums, whose sets are given, move ranks.

mod checksums;
mod machine;
mod survival;
mod tally;

use std::cmp::Reverse;

pub(crate) use self::machine::{HostId, Machine};
pub(crate) use self::survival::Survival;
pub(crate) use self::tally::Tally;
use crate::ids::Rank;
use crate::options::{Placement, Protocol};
use crate::parity::Group;
use crate::plan::Plan;
use crate::{Error, Result};

/// Where a job's first launch puts its processes.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub machine: Machine,
    /// The host of each rank.
    pub seats: Vec<HostId>,
    /// The host of each spare.
    pub spares: Vec<HostId>,
    pub groups: Vec<Group>,
}

/// Lays `plan` out on its hosts, which settles its group size, holders and spares.
pub(crate) fn lay_out(plan: &mut Plan) -> Result<Layout> {
    let options = plan.options.clone();
    let machine = Machine::new(&options.hosts, &options.topology);
    let working = options.hosts.len().saturating_sub(options.spare_nodes);
    if working == 0 {
        let (spare, all) = (options.spare_nodes, options.hosts.len());
        return Err(Error::input(format!(
            "--spare-nodes {spare} leaves none of {all} hosts to work"
        )));
    }
    let steppers = place_steppers(plan, &machine, working)?;
    let is_free = options.group.is_none() && options.placement == Placement::Aware;
    let sizes = (if is_free { 1 } else { plan.group }..=plan.group).rev();
    let candidates = sizes.map(|size| {
        plan.set_group(size);
        let (seats, groups) = place_groups(plan, &machine, working, &steppers);
        let levels =
            tally(plan, &machine, &groups, |rank| Some(seats[rank.index()])).levels_survived();
        (levels, size, seats, groups)
    });
    let best = candidates.max_by_key(|&(levels, size, ..)| (levels, size));
    let (_, size, seats, groups) = best.unwrap_or_default();
    plan.set_group(size);
    let spares = place_spares(plan, &machine, working, &seats);
    plan.spares = spares.len();
    Ok(Layout { machine, seats, spares, groups })
}

/// The count of `groups`, and of the program's checksum sets before them where it has any.
pub(crate) fn tally_for_seating<'a>(
    plan: &Plan,
    machine: &'a Machine,
    groups: &[Group],
    host_of: impl Fn(Rank) -> Option<HostId>,
) -> Tally<'a> {
    let mut sets = checksums::sets(plan);
    sets.extend(groups.iter().map(|group| group.ranks().collect()));
    sets.retain(|_| plan.options.placement == Placement::Aware);
    Tally::new(machine, plan.options.parity, &sets, host_of)
}

fn tally<'a>(
    plan: &Plan,
    machine: &'a Machine,
    groups: &[Group],
    host_of: impl Fn(Rank) -> Option<HostId>,
) -> Tally<'a> {
    let sets: Vec<Vec<Rank>> = groups.iter().map(|group| group.ranks().collect()).collect();
    Tally::new(machine, plan.options.parity, &sets, host_of)
}

/// How many of `seats` each host has.
pub(crate) fn loads(machine: &Machine, seats: impl IntoIterator<Item = HostId>) -> Vec<usize> {
    let mut loads = vec![0; machine.hosts.len()];
    seats.into_iter().for_each(|host| loads[host.0] += 1);
    loads
}

/// The compute ranks of each working host: `--ranks-per-node`, or as even as the slots allow.
fn shares(plan: &Plan, machine: &Machine, working: usize) -> Result<Vec<usize>> {
    let (ranks, each) = (plan.options.ranks, plan.options.ranks_per_node);
    let room = |host: usize| each.or(machine.hosts[host].slots).unwrap_or(ranks).min(ranks);
    let total: usize = (0..working).map(room).sum();
    if total < ranks {
        return Err(Error::input(format!(
            "{ranks} ranks do not fit: the hosts{} have room for {total}; add hosts, or raise \
             --ranks-per-node",
            if plan.options.spare_nodes > 0 { " that are not spare" } else { "" }
        )));
    }
    let mut order: Vec<usize> = (0..working).collect();
    order.sort_by_key(|&host| room(host));
    let (mut shares, mut left) = (vec![0; working], ranks);
    for (done, host) in order.into_iter().enumerate() {
        let even = if each.is_some() { left } else { left.div_ceil(working - done) };
        shares[host] = even.min(room(host));
        left -= shares[host];
    }
    Ok(shares)
}

fn place_steppers(plan: &Plan, machine: &Machine, working: usize) -> Result<Vec<HostId>> {
    let mut loads = shares(plan, machine, working)?;
    let blocks = loads.iter().enumerate().flat_map(|(h, &n)| std::iter::repeat_n(HostId(h), n));
    let mut seats: Vec<HostId> = blocks.collect();
    for _ in 0..plan.options.checksum_ranks {
        let host = (0..working).min_by_key(|&host| loads[host]).unwrap_or(0);
        loads[host] += 1;
        seats.push(HostId(host));
    }
    if plan.options.placement == Placement::Aware {
        checksums::separate(plan, machine, &mut seats);
    }
    Ok(seats)
}

/// The hosts of all ranks, and the groups: those that are safe at the most levels.
fn place_groups(
    plan: &Plan,
    machine: &Machine,
    working: usize,
    steppers: &[HostId],
) -> (Vec<HostId>, Vec<Group>) {
    // Levels need not nest, so each is tried as the one to sort by.
    let attempts = (0..machine.levels.len()).map(|top| {
        let groups = deal(plan, machine, steppers, top);
        let mut seats = steppers.to_vec();
        let mut count = tally(plan, machine, &groups, |rank| steppers.get(rank.index()).copied());
        let mut loads = loads(machine, steppers.iter().copied());
        let is_aware = plan.options.placement == Placement::Aware;
        for rank in (plan.steppers()..plan.seats()).map(Rank::new) {
            let cost = |&host: &HostId| (is_aware.then(|| count.excess(rank, host)), loads[host.0]);
            let host = machine.ids().take(working).min_by_key(cost).unwrap_or_default();
            count.add(rank, host);
            loads[host.0] += 1;
            seats.push(host);
        }
        (count.levels_survived(), seats, groups)
    });
    let (_, seats, groups) = attempts.max_by_key(|(levels, ..)| *levels).unwrap_or_default();
    (seats, groups)
}

/// Deals the ranks out to the groups in turn, domain by domain. Of a domain with n ranks, each of
/// k groups then has at most ⌈n/k⌉, which no other choice can beat.
fn deal(plan: &Plan, machine: &Machine, steppers: &[HostId], top: usize) -> Vec<Group> {
    let mut groups = plan.groups();
    let is_one_host = steppers.iter().all(|&host| host == steppers[0]);
    if plan.options.placement == Placement::Naive || is_one_host || groups.is_empty() {
        return groups;
    }
    let mut ranks: Vec<usize> = (0..steppers.len()).collect();
    ranks.sort_by_cached_key(|&rank| machine.path(steppers[rank], top));
    let count = groups.len();
    for (index, group) in groups.iter_mut().enumerate() {
        group.members = ranks.iter().skip(index).step_by(count).map(|&r| Rank::new(r)).collect();
    }
    groups
}

/// Each spare node can stand in for the fullest host. Single spares go where there is most room.
fn place_spares(plan: &Plan, machine: &Machine, working: usize, seats: &[HostId]) -> Vec<HostId> {
    if plan.protocol() == Protocol::None || plan.frailty.is_some() {
        return Vec::new();
    }
    let mut loads = loads(machine, seats.iter().copied());
    let fullest = loads.iter().copied().max().unwrap_or(0);
    let nodes = machine.ids().skip(working).flat_map(|host| std::iter::repeat_n(host, fullest));
    let mut spares: Vec<HostId> = nodes.collect();
    let default = if spares.is_empty() { plan.options.parity } else { 0 };
    for _ in 0..plan.options.spares.unwrap_or(default) {
        let host = (0..working).min_by_key(|&host| (loads[host], Reverse(host))).unwrap_or(0);
        loads[host] += 1;
        spares.push(HostId(host));
    }
    spares
}

#[cfg(test)]
mod tests;
