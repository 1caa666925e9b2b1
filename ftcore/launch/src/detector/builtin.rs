//! The detectors that every job has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ftcore_os::connection::HEARTBEAT_PERIOD;

use super::{Culprit, Detector, Fault, Finding, Kind, Sign};

/// Finds processes that have ended, by their closed connections.
#[derive(Debug, Default)]
pub struct Exit;

impl Detector for Exit {
    fn observe(&mut self, _: Duration, sign: Sign) -> Vec<Finding> {
        match sign {
            Sign::Closed(process) => {
                vec![Fault::new(Kind::EXIT, Culprit::Process(process), "died").into()]
            }
            _ => Vec::new(),
        }
    }
}

/// Finds frozen processes, and hosts that are cut off.
///
/// A host is blamed when several processes on it fall silent together and none speaks, while
/// another host's do.
#[derive(Debug)]
pub struct Silence {
    patience: Duration,
    /// Each process's host, and when it was last heard. `None` once its silence is reported.
    processes: BTreeMap<usize, (String, Option<Duration>)>,
}

impl Silence {
    /// A process may be silent for this long.
    pub fn new(patience: Duration) -> Self {
        Self { patience: patience.max(3 * HEARTBEAT_PERIOD), processes: BTreeMap::new() }
    }

    fn find(&mut self, now: Duration) -> Option<Fault> {
        let is_older = |heard: Option<Duration>, age| heard.is_some_and(|at| now - at > age);
        let mut processes = self.processes.iter();
        let (&process, (host, _)) = processes.find(|(_, (_, at))| is_older(*at, self.patience))?;
        let host = host.clone();
        // The last heartbeats of a host are up to a period apart.
        let is_quiet = |at: Option<Duration>| at.is_none() || is_older(at, self.patience / 2);
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            self.processes.values().partition(|(other, _)| *other == host);
        let is_host = here.len() > 1
            && here.iter().all(|(_, at)| is_quiet(*at))
            && elsewhere.iter().any(|(_, at)| !is_quiet(*at));
        for (&other, (its_host, heard)) in &mut self.processes {
            heard.take_if(|_| other == process || is_host && *its_host == host);
        }
        let culprit = if is_host { Culprit::Host(host) } else { Culprit::Process(process) };
        Some(Fault::new(Kind::SILENCE, culprit, "has fallen silent"))
    }
}

impl Detector for Silence {
    fn observe(&mut self, now: Duration, sign: Sign) -> Vec<Finding> {
        match sign {
            Sign::Launched => self.processes.clear(),
            Sign::Joined { process, host, .. } => {
                self.processes.insert(process, (host.into(), Some(now)));
            }
            Sign::Heard(process) => {
                self.processes.entry(process).and_modify(|(_, heard)| *heard = Some(now));
            }
            Sign::Removed(process) => drop(self.processes.remove(&process)),
            Sign::Tick => return self.find(now).into_iter().map(Finding::from).collect(),
            _ => {}
        }
        Vec::new()
    }
}

/// Finds links that lose their carrier, and get it back.
#[derive(Debug, Default)]
pub struct Links {
    host_of: BTreeMap<usize, String>,
    hosts: BTreeMap<String, Ports>,
}

#[derive(Debug, Default)]
struct Ports {
    /// What each process last saw. Only the first counts, since they see a change at different times.
    views: BTreeMap<usize, Vec<String>>,
    up: BTreeSet<String>,
    down: BTreeSet<String>,
}

impl Ports {
    fn changes(&mut self, host: &str) -> Vec<Finding> {
        let Some(view) = self.views.values().next() else { return Vec::new() };
        let fault = |cause| Fault::new(Kind::LINK, Culprit::Host(host.into()), cause);
        let mut findings = Vec::new();
        for link in std::mem::replace(&mut self.up, view.iter().cloned().collect()) {
            if !self.up.contains(&link) {
                findings.push(fault(format!("has lost its link {link}")).into());
                self.down.insert(link);
            }
        }
        let back = view.iter().filter(|&link| self.down.remove(link));
        findings
            .extend(back.map(|link| Finding::Mended(fault(format!("has its link {link} back")))));
        findings
    }
}

impl Detector for Links {
    fn observe(&mut self, _: Duration, sign: Sign) -> Vec<Finding> {
        let (process, view) = match sign {
            Sign::Links { process, up } => (process, Some(up)),
            Sign::Removed(process) => (process, None),
            Sign::Joined { process, host, .. } => {
                self.host_of.insert(process, host.into());
                return Vec::new();
            }
            Sign::Launched => {
                self.hosts.values_mut().for_each(|ports| ports.views.clear());
                return Vec::new();
            }
            _ => return Vec::new(),
        };
        let Some(host) = self.host_of.get(&process) else { return Vec::new() };
        let ports = self.hosts.entry(host.clone()).or_default();
        match view {
            Some(up) => ports.views.insert(process, up.to_vec()),
            None => ports.views.remove(&process),
        };
        ports.changes(host)
    }
}
