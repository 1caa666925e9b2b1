//! A job's hosts, and the domain of each at every level.

use std::collections::{BTreeMap, BTreeSet};

use crate::parity::ParityGroup;

/// The most levels above the host.
pub const MOST_LEVELS: usize = 7;

/// One kind of failure domain, such as the cabinet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tier {
    pub name: String,
    /// Each host's domain, by the host's name.
    pub domains: BTreeMap<String, usize>,
}

/// The levels above the host, the lowest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology(pub Vec<Tier>);

/// A host that a job may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The name by which the launcher reaches it.
    pub name: String,
    /// What it calls itself, once that is known.
    pub own_name: String,
    /// The most compute ranks that it takes, if that was said.
    pub slots: Option<usize>,
    /// Where its `ssh` listens, if that was said.
    pub port: Option<u16>,
}

impl Host {
    pub fn named(name: String) -> Self {
        Self { own_name: name.clone(), name, slots: None, port: None }
    }

    /// Its names, with and without their domains.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let whole = [self.name.rsplit('@').next().unwrap_or_default(), &self.own_name];
        let is_address = |name: &str| name.parse::<std::net::Ipv4Addr>().is_ok();
        let short = whole.into_iter().filter(move |name| !is_address(name));
        whole.into_iter().chain(short.filter_map(|name| name.split('.').next()))
    }
}

/// A host, by its place among the job's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub usize);

#[derive(Clone, Debug)]
pub struct DomainLevel {
    pub name: String,
    /// By host.
    pub domains: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub hosts: Vec<Host>,
    /// The node first. A higher level is left out where one of its domains has all the hosts.
    pub levels: Vec<DomainLevel>,
    /// Hosts that some level of the topology does not mention.
    pub unlisted: BTreeSet<HostId>,
    by_name: BTreeMap<String, HostId>,
}

impl Machine {
    pub fn new(hosts: &[Host], topology: &Topology) -> Self {
        let mut levels =
            vec![DomainLevel { name: "node".into(), domains: (0..hosts.len()).collect() }];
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
                levels.push(DomainLevel { name: tier.name.clone(), domains });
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

/// Where a job's first launch puts its processes.
#[derive(Clone, Debug)]
pub struct Layout {
    pub machine: Machine,
    /// The host of each rank.
    pub ranks: Vec<HostId>,
    /// The host of each spare.
    pub spares: Vec<HostId>,
    pub groups: Vec<ParityGroup>,
}
