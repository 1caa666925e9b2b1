//! The events and questions about whole hosts.

use super::{Coordinator, Stage};
use crate::ids::{ProcessId, Rank, StoreId};
use crate::settings::Protocol;
use crate::topology::HostId;

impl Coordinator {
    /// The host that has a store.
    pub fn home_of(&self, store: StoreId) -> Option<HostId> {
        self.host_map.home_of(store)
    }

    pub fn host_of(&self, process: ProcessId) -> Option<HostId> {
        self.host_map.host_of(process)
    }

    /// Whether the host is taken to have failed.
    pub fn avoids(&self, host: HostId) -> bool {
        self.host_map.has_failed(host)
    }

    /// The hosts that the next launch should use, if they answer. One that has failed is among them
    /// only if the job cannot do without it.
    pub fn hosts_wanted(&self) -> Vec<HostId> {
        let home = |rank| self.host_map.home_of_rank(self.catalog.stores(), rank);
        let is_out = |&rank: &Rank| home(rank).is_some_and(|host| self.avoids(host));
        let without: Vec<Rank> = self.all_ranks().filter(is_out).collect();
        let needs_all = self.host_map.sound() == 0
            || self.catalog.beyond_parity(&without, true).is_some() && !self.disk.has_checkpoint();
        self.host_map.all().into_iter().filter(|&host| needs_all || !self.avoids(host)).collect()
    }

    /// The host of each process of the launch that is about to start, among the `usable` ones.
    /// Under `shrink` and `blank` this can change the [`plan`](Self::plan), or end the job.
    pub fn place_launch(&mut self, usable: &[HostId]) -> &[HostId] {
        self.go_on_without_hosts(usable);
        let checkpoint = (self.catalog.groups(), self.catalog.stores());
        self.host_map.place_launch(&self.plan, checkpoint, usable)
    }

    /// Declares every process of a host dead, before any decision is taken.
    pub fn handle_lost_host(&mut self, name: &str, cause: &str) {
        let launch = self.rank_map.launch();
        for process in self.host_map.condemn(name, &self.rank_map) {
            // A loss at the start ends the launch, and the rest with it.
            if self.rank_map.launch() == launch {
                self.handle_lost(process, &format!("was on host {name}, which {cause}"));
            }
        }
    }

    /// The same for a host that still works, unless its loss would cost more than a recovery.
    pub fn handle_failing_host(&mut self, name: &str, cause: &str) {
        let Some(host) = self.host_map.find(name).filter(|&host| !self.avoids(host)) else {
            return;
        };
        let living = self.host_map.living_on(host, &self.rank_map).into_iter();
        let ranks: Vec<Rank> =
            living.filter_map(|process| self.rank_map.rank_of(process)).collect();
        let is_protected = self.stage == Stage::Running
            && self.recovery.is_none()
            && self.plan.protocol() != Protocol::None
            && self.host_map.sound() > 1;
        if is_protected && self.catalog.beyond_parity(&ranks, true).is_none() {
            self.handle_lost_host(name, cause);
        } else {
            let text =
                format!("host {name} {cause}, but is kept: the job cannot do without it now");
            self.commands.warn(text);
        }
    }
}
