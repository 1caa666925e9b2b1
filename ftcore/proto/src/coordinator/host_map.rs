//! The placement decisions of a job on named hosts: where each launch goes, which spare takes a
//! rank, and which hosts are no longer used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::rank_map::RankMap;
use crate::ids::{ProcessId, Rank, StoreId};
use crate::parity::ParityGroup;
use crate::placement::{self, Survival};
use crate::plan::Plan;
use crate::topology::{HostId, Layout};

/// The processes of a host that fails are all lost within this time.
const TOGETHER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct HostMap {
    /// `None` in a job whose hosts were not named, for which there is nothing to decide.
    layout: Option<Arc<Layout>>,
    /// The host of each process of this launch: as asked for, and then as found.
    hosts: Vec<HostId>,
    /// The host of each rank, in the last generation or else as the launch was asked for.
    rank_hosts: Vec<HostId>,
    /// The host that has each store.
    homes: BTreeMap<StoreId, HostId>,
    /// Hosts that are taken to have failed, and are avoided while the job can do without them.
    failed: BTreeSet<HostId>,
    /// The latest losses of this launch.
    losses: Vec<(Duration, HostId)>,
    /// The levels at which the user was last told that a domain may be lost.
    promised: Option<usize>,
}

impl HostMap {
    pub fn new(layout: Option<Arc<Layout>>) -> Self {
        Self { layout, ..Self::default() }
    }

    /// The job goes on with other ranks. The old ones' stores stay where they are.
    pub fn set_layout(&mut self, layout: Option<Arc<Layout>>) {
        self.hosts.retain(|_| layout.is_some());
        self.layout = layout;
    }

    pub fn host_of_rank(&self, rank: Rank) -> Option<HostId> {
        self.rank_hosts.get(rank.index()).copied()
    }

    pub fn home_of(&self, store: StoreId) -> Option<HostId> {
        self.homes.get(&store).copied()
    }

    /// The host that has a rank's store, among `stores` in the order of their ranks.
    pub fn home_of_rank(&self, stores: &[StoreId], rank: Rank) -> Option<HostId> {
        self.home_of(*stores.get(rank.index())?)
    }

    pub fn host_of(&self, process: ProcessId) -> Option<HostId> {
        self.hosts.get(process.agent(self.hosts.len())).copied()
    }

    pub fn find(&self, name: &str) -> Option<HostId> {
        self.layout.as_ref()?.machine.find(name)
    }

    pub fn all(&self) -> Vec<HostId> {
        self.layout.iter().flat_map(|layout| layout.machine.ids()).collect()
    }

    pub fn has_failed(&self, host: HostId) -> bool {
        self.failed.contains(&host)
    }

    /// How many hosts have not failed.
    pub fn sound(&self) -> usize {
        self.all().len() - self.failed.len()
    }

    /// Chooses among the `usable` hosts one for each process of the launch that is about to start.
    /// A rank goes to its store, so that it is also the process of the same number.
    pub fn place_launch(
        &mut self,
        plan: &Plan,
        (groups, stores): (&[ParityGroup], &[StoreId]),
        usable: &[HostId],
    ) -> &[HostId] {
        let Some(layout) = self.layout.clone() else { return &[] };
        let Layout { machine, ranks: planned, spares, .. } = &*layout;
        let usable: BTreeSet<HostId> = usable.iter().copied().collect();
        self.failed = machine.ids().filter(|host| !usable.contains(host)).collect();
        let known = |rank: Rank| {
            let host = self.home_of_rank(stores, rank).unwrap_or(planned[rank.index()]);
            usable.contains(&host).then_some(host)
        };
        let ranks = (0..plan.all_ranks()).map(Rank::new);
        let mut counts = placement::counts_for_assignment(plan, machine, groups, known);
        let mut loads = placement::loads(machine, ranks.clone().filter_map(known));
        let mut hosts = Vec::new();
        for rank in ranks {
            hosts.push(known(rank).unwrap_or_else(|| {
                let cost = |&host: &HostId| (counts.excess(rank, host), loads[host.0]);
                let host = usable.iter().copied().min_by_key(cost).unwrap_or_default();
                counts.add(rank, host);
                loads[host.0] += 1;
                host
            }));
        }
        let (first_loads, rank_loads) =
            (placement::loads(machine, planned.iter().copied()), loads.clone());
        for &host in spares.iter().take(plan.spares) {
            let is_as_it_was = usable.contains(&host) && rank_loads[host.0] <= first_loads[host.0];
            let emptiest = || usable.iter().copied().min_by_key(|host| loads[host.0]);
            let host = if is_as_it_was { host } else { emptiest().unwrap_or_default() };
            loads[host.0] += 1;
            hosts.push(host);
        }
        self.losses.clear();
        self.rank_hosts = hosts[..plan.all_ranks()].to_vec();
        self.hosts = hosts;
        &self.hosts
    }

    /// A process has said where it is.
    pub fn locate(&mut self, process: ProcessId, name: &str) {
        let agent = process.agent(self.hosts.len());
        if let Some((found, host)) = self.find(name).zip(self.hosts.get_mut(agent)) {
            *host = found;
        }
    }

    /// The moves that give each rank a process on the host of its store, wherever the launcher has
    /// put the processes.
    pub fn moves_to_stores(
        &self,
        stores: &[StoreId],
        ranks: impl Iterator<Item = Rank>,
    ) -> Vec<(Rank, ProcessId)> {
        let (hosts, home) = (&self.hosts, |rank| self.home_of_rank(stores, rank));
        let is_away = |&rank: &Rank| home(rank).is_some_and(|host| host != hosts[rank.index()]);
        let is_settled = |rank: Rank| home(rank).is_some() && !is_away(&rank);
        let mut free = BTreeMap::<HostId, Vec<ProcessId>>::new();
        for index in (0..hosts.len()).rev().filter(|&index| !is_settled(Rank::new(index))) {
            free.entry(hosts[index]).or_default().push(ProcessId(index as u32));
        }
        let (mut moves, mut homeless) = (Vec::new(), Vec::new());
        for rank in ranks.filter(is_away) {
            match home(rank).and_then(|home| free.get_mut(&home)?.pop()) {
                Some(process) => moves.push((rank, process)),
                None => homeless.push(rank),
            }
        }
        let mut free: BTreeSet<ProcessId> = free.into_values().flatten().collect();
        homeless.retain(|rank| !free.remove(&ProcessId(rank.0)));
        moves.extend(homeless.into_iter().zip(free));
        moves
    }

    /// Gives each vacant one of `ranks` the idle process that best keeps its groups apart, and
    /// returns those. `None`, with nothing changed, if there are too few.
    pub fn assign_spares(
        &self,
        plan: &Plan,
        groups: &[ParityGroup],
        rank_map: &mut RankMap,
        ranks: &[Rank],
    ) -> Option<Vec<ProcessId>> {
        let Some(layout) = &self.layout else { return rank_map.fill(ranks, |_, _| 0) };
        let host_of =
            |rank| self.host_of(rank_map.process_of(rank)).filter(|_| !rank_map.is_vacant(rank));
        let mut counts = placement::counts_for_assignment(plan, &layout.machine, groups, host_of);
        rank_map.fill(ranks, |rank, idle| {
            let host = |index: usize| self.hosts[idle[index].agent(self.hosts.len())];
            let best = (0..idle.len()).min_by_key(|&i| counts.excess(rank, host(i))).unwrap_or(0);
            counts.add(rank, host(best));
            best
        })
    }

    /// Records where the stores are. Gives a warning if the job survives less than it was said to.
    pub fn review(
        &mut self,
        plan: &Plan,
        groups: &[ParityGroup],
        rank_map: &RankMap,
    ) -> Option<String> {
        let layout = self.layout.clone()?;
        let host = |rank| self.hosts[rank_map.process_of(Rank::new(rank)).agent(self.hosts.len())];
        let hosts: Vec<HostId> = (0..plan.all_ranks()).map(host).collect();
        self.homes.extend(rank_map.stores().iter().copied().zip(hosts.iter().copied()));
        self.rank_hosts.clone_from(&hosts);
        let survived = |hosts| Survival::of(plan, &layout.machine, groups, hosts).levels;
        let levels = survived(&hosts);
        let promised = self.promised.replace(levels).unwrap_or_else(|| survived(&layout.ranks));
        (levels < promised).then(|| {
            format!(
                "where its ranks are now, the job may not survive the loss of a {}; --spare-nodes \
                 gives them somewhere else to go",
                layout.machine.levels[levels].name
            )
        })
    }

    /// A host has failed if it loses all of several processes at once, while no other loses any.
    pub fn note_loss(&mut self, process: ProcessId, rank_map: &RankMap, now: Duration) {
        let Some(host) = self.host_of(process) else { return };
        self.losses.retain(|&(at, _)| now.saturating_sub(at) < TOGETHER);
        self.losses.push((now, host));
        let is_alone = self.losses.len() > 1 && self.losses.iter().all(|&(_, h)| h == host);
        if is_alone && self.living_on(host, rank_map).is_empty() {
            self.failed.insert(host);
        }
    }

    /// An agent there has outlived its process, so the host has not failed after all.
    pub fn note_survivor(&mut self, process: ProcessId) {
        self.host_of(process).map(|host| self.failed.remove(&host));
    }

    pub fn living_on(&self, host: HostId, rank_map: &RankMap) -> Vec<ProcessId> {
        rank_map.living().filter(|&process| self.host_of(process) == Some(host)).collect()
    }

    /// Avoids a host from now on, and returns its processes.
    pub fn condemn(&mut self, name: &str, rank_map: &RankMap) -> Vec<ProcessId> {
        let Some(host) = self.find(name) else { return rank_map.on_host(name) };
        self.failed.insert(host);
        self.living_on(host, rank_map)
    }
}
