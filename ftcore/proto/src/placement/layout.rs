//! The hosts and the groups of a job's first launch.

use std::cmp::Reverse;

use super::checksums;
use super::counts::{DomainCounts, loads};
use crate::error::{Error, Result};
use crate::ids::Rank;
use crate::parity::ParityGroup;
use crate::plan::Plan;
use crate::settings::{Placement, Protocol};
use crate::topology::{Host, HostId, Layout, Machine, Topology};

/// Lays `plan` out on its hosts, which settles its group size, holders and spares.
pub fn lay_out(plan: &mut Plan, hosts: &[Host], topology: &Topology) -> Result<Layout> {
    let settings = &plan.settings;
    let machine = Machine::new(hosts, topology);
    let working = hosts.len().saturating_sub(settings.spare_nodes);
    if working == 0 {
        let (spare, all) = (settings.spare_nodes, hosts.len());
        return Err(Error::input(format!(
            "--spare-nodes {spare} leaves none of {all} hosts to work"
        )));
    }
    let app_ranks = place_app_ranks(plan, &machine, working)?;
    Ok(lay_out_around(plan, machine, &app_ranks))
}

/// The same, given the hosts of the application ranks.
pub fn lay_out_around(plan: &mut Plan, machine: Machine, app_ranks: &[HostId]) -> Layout {
    let settings = plan.settings.clone();
    let working = machine.hosts.len() - settings.spare_nodes;
    let is_free = settings.group.is_none() && settings.placement == Placement::Aware;
    let sizes = (if is_free { 1 } else { plan.group }..=plan.group).rev();
    let candidates = sizes.map(|size| {
        plan.set_group(size);
        let (rank_hosts, groups) = place_groups(plan, &machine, working, app_ranks);
        let levels = count_groups(plan, &machine, &groups, |rank| Some(rank_hosts[rank.index()]))
            .levels_survived();
        (levels, size, rank_hosts, groups)
    });
    let best = candidates.max_by_key(|&(levels, size, ..)| (levels, size));
    let (_, size, rank_hosts, groups) = best.unwrap_or_default();
    plan.set_group(size);
    let spares = place_spares(plan, &machine, working, &rank_hosts);
    plan.spares = spares.len();
    Layout { machine, ranks: rank_hosts, spares, groups }
}

/// The count of `groups`, and of the program's checksum sets before them where it has any.
pub fn counts_for_assignment<'a>(
    plan: &Plan,
    machine: &'a Machine,
    groups: &[ParityGroup],
    host_of: impl Fn(Rank) -> Option<HostId>,
) -> DomainCounts<'a> {
    let mut sets = checksums::sets(plan);
    sets.extend(groups.iter().map(|group| group.ranks().collect()));
    sets.retain(|_| plan.settings.placement == Placement::Aware);
    DomainCounts::new(machine, plan.settings.parity, &sets, host_of)
}

pub(super) fn count_groups<'a>(
    plan: &Plan,
    machine: &'a Machine,
    groups: &[ParityGroup],
    host_of: impl Fn(Rank) -> Option<HostId>,
) -> DomainCounts<'a> {
    let sets: Vec<Vec<Rank>> = groups.iter().map(|group| group.ranks().collect()).collect();
    DomainCounts::new(machine, plan.settings.parity, &sets, host_of)
}

/// The compute ranks of each working host: `--ranks-per-node`, or as even as the slots allow.
fn shares(plan: &Plan, machine: &Machine, working: usize) -> Result<Vec<usize>> {
    let (ranks, each) = (plan.settings.ranks, plan.settings.ranks_per_node);
    let room = |host: usize| each.or(machine.hosts[host].slots).unwrap_or(ranks).min(ranks);
    let total: usize = (0..working).map(room).sum();
    if total < ranks {
        return Err(Error::input(format!(
            "{ranks} ranks do not fit: the hosts{} have room for {total}; add hosts, or raise \
             --ranks-per-node",
            if plan.settings.spare_nodes > 0 { " that are not spare" } else { "" }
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

fn place_app_ranks(plan: &Plan, machine: &Machine, working: usize) -> Result<Vec<HostId>> {
    let mut loads = shares(plan, machine, working)?;
    let blocks = loads.iter().enumerate().flat_map(|(h, &n)| (0..n).map(move |turn| (turn, h)));
    let mut seats: Vec<_> = blocks.collect();
    seats.sort_by_key(|&(turn, _)| plan.settings.is_cyclic.then_some(turn));
    let mut rank_hosts: Vec<HostId> = seats.into_iter().map(|(_, host)| HostId(host)).collect();
    for _ in 0..plan.settings.checksum_ranks {
        let host = (0..working).min_by_key(|&host| loads[host]).unwrap_or(0);
        loads[host] += 1;
        rank_hosts.push(HostId(host));
    }
    if plan.settings.placement == Placement::Aware {
        checksums::separate(plan, machine, &mut rank_hosts);
    }
    Ok(rank_hosts)
}

/// The hosts of all ranks, and the groups: those that are safe at the most levels.
fn place_groups(
    plan: &Plan,
    machine: &Machine,
    working: usize,
    app_ranks: &[HostId],
) -> (Vec<HostId>, Vec<ParityGroup>) {
    // Levels need not nest, so each is tried as the one to sort by.
    let attempts = (0..machine.levels.len()).map(|top| {
        let groups = deal(plan, machine, app_ranks, top);
        let mut rank_hosts = app_ranks.to_vec();
        let mut count =
            count_groups(plan, machine, &groups, |rank| app_ranks.get(rank.index()).copied());
        let mut loads = loads(machine, app_ranks.iter().copied());
        let is_aware = plan.settings.placement == Placement::Aware;
        for rank in (plan.app_ranks()..plan.all_ranks()).map(Rank::new) {
            let cost = |&host: &HostId| (is_aware.then(|| count.excess(rank, host)), loads[host.0]);
            let host = machine.ids().take(working).min_by_key(cost).unwrap_or_default();
            count.add(rank, host);
            loads[host.0] += 1;
            rank_hosts.push(host);
        }
        (count.levels_survived(), rank_hosts, groups)
    });
    let (_, rank_hosts, groups) = attempts.max_by_key(|(levels, ..)| *levels).unwrap_or_default();
    (rank_hosts, groups)
}

/// Deals the ranks out to the groups in turn, domain by domain. Of a domain with n ranks, each of
/// k groups then has at most ⌈n/k⌉, which no other choice can beat.
fn deal(plan: &Plan, machine: &Machine, app_ranks: &[HostId], top: usize) -> Vec<ParityGroup> {
    let mut groups = plan.groups();
    let is_one_host = app_ranks.iter().all(|&host| host == app_ranks[0]);
    if plan.settings.placement == Placement::Naive || is_one_host || groups.is_empty() {
        return groups;
    }
    let mut ranks: Vec<usize> = (0..app_ranks.len()).collect();
    ranks.sort_by_cached_key(|&rank| machine.path(app_ranks[rank], top));
    let count = groups.len();
    for (index, group) in groups.iter_mut().enumerate() {
        group.members = ranks.iter().skip(index).step_by(count).map(|&r| Rank::new(r)).collect();
    }
    groups
}

/// Each spare node can stand in for the fullest host. Single spares go where there is most room.
fn place_spares(
    plan: &Plan,
    machine: &Machine,
    working: usize,
    rank_hosts: &[HostId],
) -> Vec<HostId> {
    if plan.protocol() == Protocol::None || plan.relaunch_reason.is_some() {
        return Vec::new();
    }
    let mut loads = loads(machine, rank_hosts.iter().copied());
    let fullest = loads.iter().copied().max().unwrap_or(0);
    let nodes = machine.ids().skip(working).flat_map(|host| std::iter::repeat_n(host, fullest));
    let mut spares: Vec<HostId> = nodes.collect();
    let default = if spares.is_empty() { plan.settings.parity } else { 0 };
    for _ in 0..plan.settings.spares.unwrap_or(default) {
        let host = (0..working).min_by_key(|&host| (loads[host], Reverse(host))).unwrap_or(0);
        loads[host] += 1;
        spares.push(HostId(host));
    }
    spares
}
