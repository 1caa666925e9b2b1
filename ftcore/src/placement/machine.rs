//! A job's hosts, and the domain of each at every level.

use std::collections::{BTreeMap, BTreeSet};

use crate::topology::{Host, Topology};

/// A host, by its place among the job's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HostId(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct Level {
    pub name: String,
    /// By host.
    pub domains: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub hosts: Vec<Host>,
    /// The node first. A higher level is left out where one of its domains has all the hosts.
    pub levels: Vec<Level>,
    /// Hosts that some level of the topology does not mention.
    pub unlisted: BTreeSet<HostId>,
    by_name: BTreeMap<String, HostId>,
}

impl Machine {
    pub fn new(hosts: &[Host], topology: &Topology) -> Self {
        let mut levels = vec![Level { name: "node".into(), domains: (0..hosts.len()).collect() }];
        let mut unlisted = BTreeSet::new();
        for tier in &topology.0 {
            let domain = |(index, host): (usize, &Host)| {
                let listed = host.names().find_map(|name| tier.domains.get(name).copied());
                unlisted.extend(listed.is_none().then_some(HostId(index)));
                // Hosts of which nothing is known are taken to fail together.
                listed.unwrap_or(usize::MAX)
            };
            let domains: Vec<usize> = hosts.iter().enumerate().map(domain).collect();
            if domains.iter().any(|&domain| domain != domains[0]) {
                levels.push(Level { name: tier.name.clone(), domains });
            }
        }
        let ids = || (0..).map(HostId).zip(hosts);
        let short = ids().flat_map(|(id, host)| host.names().map(move |name| (name.into(), id)));
        // Where names collide, the later ones count.
        let by_name = short
            .chain(ids().map(|(id, host)| (host.name.clone(), id)))
            .chain(ids().map(|(id, host)| (host.own_name.clone(), id)));
        Self { hosts: hosts.to_vec(), levels, unlisted, by_name: by_name.collect() }
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = HostId> + use<> {
        (0..self.hosts.len()).map(HostId)
    }

    pub fn find(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    pub fn name(&self, host: HostId) -> &str {
        &self.hosts[host.0].name
    }

    /// A key that sorts the hosts of each domain together, at every level up to `top`.
    pub fn path(&self, host: HostId, top: usize) -> Vec<usize> {
        self.levels[..=top].iter().rev().map(|level| level.domains[host.0]).collect()
    }
}
