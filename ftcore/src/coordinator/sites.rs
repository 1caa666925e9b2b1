//! The seating decisions of a job on named hosts: where each launch goes, which spare takes a
//! rank, and which hosts are no longer used.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Coordinator, Stage};
use crate::ids::{Process, Rank, StoreId};
use crate::options::Protocol;
use crate::placement::{self, HostId, Layout, Survival};

/// The processes of a host that fails are all lost within this time.
const TOGETHER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Sites {
    /// The host of each process of this launch: as asked for, and then as found.
    hosts: Vec<HostId>,
    /// The host that has each store.
    homes: BTreeMap<StoreId, HostId>,
    /// Hosts that are taken to have failed, and are avoided while the job can do without them.
    failed: BTreeSet<HostId>,
    /// The latest losses of this launch.
    losses: Vec<(Duration, HostId)>,
    /// The levels at which the user was last told that a domain may be lost.
    promised: Option<usize>,
}

impl Coordinator {
    /// The host that has a store.
    pub fn home_of(&self, store: StoreId) -> Option<HostId> {
        self.sites.homes.get(&store).copied()
    }

    pub fn host_of(&self, process: Process) -> Option<HostId> {
        self.sites.hosts.get(process.index()).copied()
    }

    /// The hosts that the next launch should use, if they answer.
    pub fn hosts_wanted(&self) -> Vec<HostId> {
        let Some(layout) = &self.plan.layout else { return Vec::new() };
        let failed = &self.sites.failed;
        let is_out = |rank: &Rank| self.home_of_rank(*rank).is_some_and(|h| failed.contains(&h));
        let without: Vec<Rank> = self.seats().filter(is_out).collect();
        let needs_all = failed.len() == layout.machine.hosts.len()
            || self.beyond_parity(&without, true).is_some() && !self.archive.has_checkpoint();
        layout.machine.ids().filter(|host| needs_all || !failed.contains(host)).collect()
    }

    fn home_of_rank(&self, rank: Rank) -> Option<HostId> {
        self.home_of(*self.ledger.stores.get(rank.index())?)
    }

    /// Chooses among the `usable` hosts one for each process of the launch that is about to start.
    /// A rank goes to its store, so that it is also the process of the same number.
    pub fn place_launch(&mut self, usable: &[HostId]) -> &[HostId] {
        let Some(layout) = self.plan.layout.clone() else { return &[] };
        let Layout { machine, seats, spares, .. } = &*layout;
        let usable: BTreeSet<HostId> = usable.iter().copied().collect();
        self.sites.failed = machine.ids().filter(|host| !usable.contains(host)).collect();
        let known = |rank: Rank| {
            Some(self.home_of_rank(rank).unwrap_or(seats[rank.index()]))
                .filter(|h| usable.contains(h))
        };
        let mut tally = placement::tally_for_seating(&self.plan, machine, &self.groups, known);
        let mut loads = placement::loads(machine, self.seats().filter_map(known));
        let mut hosts = Vec::new();
        for rank in self.seats() {
            hosts.push(known(rank).unwrap_or_else(|| {
                let cost = |&host: &HostId| (tally.excess(rank, host), loads[host.0]);
                let host = usable.iter().copied().min_by_key(cost).unwrap_or_default();
                tally.add(rank, host);
                loads[host.0] += 1;
                host
            }));
        }
        let first_loads = placement::loads(machine, seats.iter().copied());
        let ranks = loads.clone();
        for &planned in spares.iter().take(self.plan.spares) {
            let is_as_it_was =
                usable.contains(&planned) && ranks[planned.0] <= first_loads[planned.0];
            let emptiest = || usable.iter().copied().min_by_key(|host| loads[host.0]);
            let host = if is_as_it_was { planned } else { emptiest().unwrap_or_default() };
            loads[host.0] += 1;
            hosts.push(host);
        }
        self.sites.losses.clear();
        self.sites.hosts = hosts;
        &self.sites.hosts
    }

    /// A process has said where it is.
    pub(super) fn locate(&mut self, process: Process, name: &str) {
        let found = self.plan.layout.as_ref().and_then(|layout| layout.machine.find(name));
        if let Some((host, found)) = self.sites.hosts.get_mut(process.index()).zip(found) {
            *host = found;
        }
    }

    /// Gives each rank a process on the host of its store, wherever the launcher has put them.
    pub(super) fn seat_by_stores(&mut self) {
        let hosts = &self.sites.hosts;
        let away = |&rank: &Rank| self.home_of_rank(rank).is_some_and(|h| h != hosts[rank.index()]);
        let (strays, mut moved): (Vec<Rank>, _) = (self.seats().filter(away).collect(), Vec::new());
        let is_settled = |rank: Rank| self.home_of_rank(rank).is_some() && !away(&rank);
        let mut free = BTreeMap::<HostId, Vec<Process>>::new();
        for index in (0..hosts.len()).rev().filter(|&index| !is_settled(Rank::new(index))) {
            free.entry(hosts[index]).or_default().push(Process(index as u32));
        }
        let mut homeless = Vec::new();
        for rank in strays {
            match self.home_of_rank(rank).and_then(|home| free.get_mut(&home)?.pop()) {
                Some(process) => moved.push((rank, process)),
                None => homeless.push(rank),
            }
        }
        let mut free: BTreeSet<Process> = free.into_values().flatten().collect();
        homeless.retain(|rank| !free.remove(&Process(rank.0)));
        moved.extend(homeless.into_iter().zip(free));
        self.seating.rearrange(&moved);
        moved.into_iter().for_each(|(_, process)| self.announce_start(process));
    }

    /// The idle process for each vacant rank that best keeps its groups apart. `None`, with nothing
    /// changed, if there are too few.
    pub(super) fn seat_spares(&mut self, ranks: &[Rank]) -> Option<Vec<Process>> {
        let Some(layout) = self.plan.layout.clone() else {
            return self.seating.fill(ranks.iter().copied(), |_, _| 0);
        };
        let (hosts, seating) = (&self.sites.hosts, &self.seating);
        let host_of = |rank| {
            (!seating.is_vacant(rank)).then(|| hosts[seating.roster.process_of(rank).index()])
        };
        let mut tally =
            placement::tally_for_seating(&self.plan, &layout.machine, &self.groups, host_of);
        self.seating.fill(ranks.iter().copied(), |rank, idle| {
            let host = |index: usize| hosts[idle[index].index()];
            let best = (0..idle.len()).min_by_key(|&i| tally.excess(rank, host(i))).unwrap_or(0);
            tally.add(rank, host(best));
            best
        })
    }

    /// Records where the stores are, and warns if the job survives less than it was said to.
    pub(super) fn review_seating(&mut self) {
        let Some(layout) = self.plan.layout.clone() else { return };
        let host = |rank| self.sites.hosts[self.seating.roster.process_of(rank).index()];
        let seats: Vec<HostId> = self.seats().map(host).collect();
        self.sites.homes.extend(self.seating.stores.iter().copied().zip(seats.iter().copied()));
        let survival = |seats| Survival::of(&self.plan, &layout.machine, &self.groups, seats);
        let promised = self.sites.promised.unwrap_or_else(|| survival(&layout.seats).levels);
        let levels = survival(&seats).levels;
        self.sites.promised = Some(levels);
        if levels < promised {
            self.warn(format!(
                "where its ranks are now, the job may not survive the loss of a {}; --spare-nodes \
                 gives them somewhere else to go",
                layout.machine.levels[levels].name
            ));
        }
    }

    /// A host has failed if it loses all of several processes at once, while no other loses any.
    pub(super) fn note_loss(&mut self, process: Process) {
        let Some(host) = self.host_of(process) else { return };
        let (now, sites) = (self.now, &mut self.sites);
        sites.losses.retain(|&(at, _)| now.saturating_sub(at) < TOGETHER);
        sites.losses.push((now, host));
        let is_alone = sites.losses.len() > 1 && sites.losses.iter().all(|&(_, h)| h == host);
        if is_alone && self.living_on(host).is_empty() {
            self.avoid(host);
        }
    }

    fn living_on(&self, host: HostId) -> Vec<Process> {
        self.seating.living().filter(|&process| self.host_of(process) == Some(host)).collect()
    }

    /// Leaves a host out of later launches.
    fn avoid(&mut self, host: HostId) {
        self.sites.failed.insert(host);
    }

    pub fn avoids(&self, host: HostId) -> bool {
        self.sites.failed.contains(&host)
    }

    /// Declares every process of a host dead, before any decision is taken.
    pub fn lose_host(&mut self, name: &str, cause: &str) {
        let launch = self.seating.launch;
        for process in self.condemn_host(name) {
            // A loss at the start ends the launch, and the rest with it.
            if self.seating.launch == launch {
                self.lost(process, &format!("was on host {name}, which {cause}"));
            }
        }
    }

    /// The same for a host that still works, unless its loss would cost more than a recovery.
    pub fn evict_host(&mut self, name: &str, cause: &str) {
        let Some(layout) = self.plan.layout.clone() else { return };
        let Some(host) = layout.machine.find(name).filter(|&host| !self.avoids(host)) else {
            return;
        };
        let living = self.living_on(host).into_iter();
        let ranks: Vec<Rank> = living.filter_map(|process| self.seating.rank_of(process)).collect();
        let is_protected = self.stage == Stage::Running
            && self.episode.is_none()
            && self.plan.protocol() != Protocol::None
            && self.sites.failed.len() + 1 < layout.machine.hosts.len();
        if is_protected && self.beyond_parity(&ranks, true).is_none() {
            self.lose_host(name, cause);
        } else {
            self.warn(format!(
                "host {name} {cause}, but is kept: the job cannot do without it now"
            ));
        }
    }

    /// Avoids a host from now on, and returns its processes.
    pub(super) fn condemn_host(&mut self, name: &str) -> Vec<Process> {
        match self.plan.layout.as_ref().and_then(|layout| layout.machine.find(name)) {
            Some(host) => {
                self.avoid(host);
                self.living_on(host)
            }
            None => self.seating.on_host(name),
        }
    }
}
