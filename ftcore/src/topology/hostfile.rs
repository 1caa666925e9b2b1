//! The hosts of `--hosts` and `--hostfile`.

use std::collections::BTreeMap;
use std::path::Path;

use super::hostlist::{self, Expander};
use super::{at_line, read_text};
use crate::{Error, Result};

/// A host that a job may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// The name by which the launcher reaches it.
    pub name: String,
    /// What it calls itself, once that is known.
    pub own_name: String,
    /// The most compute ranks that it takes, if that was said.
    pub slots: Option<usize>,
}

impl Host {
    pub fn named(name: String) -> Self {
        Self { own_name: name.clone(), name, slots: None }
    }

    /// Its names, with and without their domains.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let whole = [self.name.rsplit('@').next().unwrap_or_default(), &self.own_name];
        let is_address = |name: &str| name.parse::<std::net::Ipv4Addr>().is_ok();
        let short = whole.into_iter().filter(move |name| !is_address(name));
        whole.into_iter().chain(short.filter_map(|name| name.split('.').next()))
    }
}

/// A host that is named again gains a slot, as in the node files of batch systems.
struct Roll {
    hosts: Vec<Host>,
    places: BTreeMap<String, usize>,
    expander: Expander,
}

impl Roll {
    fn new() -> Self {
        Self { hosts: Vec::new(), places: BTreeMap::new(), expander: Expander::new() }
    }

    /// `entry` is a pattern, with or without `:SLOTS`.
    fn add(&mut self, entry: &str, slots: Option<usize>) -> Result<()> {
        let (pattern, slots) = match entry.split_once(':') {
            Some(("", _)) => return Err(Error::input(format!("{entry:?} lacks a host's name"))),
            Some((pattern, count)) => (pattern, Some(slot_count(count)?)),
            None => (entry, slots),
        };
        for name in self.expander.expand(pattern)? {
            match self.places.get(&name) {
                Some(&place) => {
                    let known = &mut self.hosts[place].slots;
                    *known = Some(known.unwrap_or(1).saturating_add(slots.unwrap_or(1)));
                }
                None => {
                    self.places.insert(name.clone(), self.hosts.len());
                    self.hosts.push(Host { slots, ..Host::named(name) });
                }
            }
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Result<()> {
        let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let (settings, entries): (Vec<&str>, Vec<&str>) =
            hostlist::split(&line).partition(|word| word.contains('='));
        let (mut slots, mut most) = (None, None);
        for (key, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
            match key.to_lowercase().as_str() {
                "slots" | "cpu" | "count" => slots = Some(slot_count(value)?),
                "max_slots" | "max-slots" => most = Some(slot_count(value)?),
                _ => return Err(Error::input(format!("expected slots=N, not {key}="))),
            }
        }
        if entries.is_empty() && !settings.is_empty() {
            return Err(Error::input("the host's name is missing"));
        }
        if let Some(count) = entries.iter().find(|entry| entry.parse::<usize>().is_ok()) {
            return Err(Error::input(format!("{count} is not a host: write slots={count}")));
        }
        entries.into_iter().try_for_each(|entry| self.add(entry, slots.or(most)))
    }

    fn finish(self) -> Result<Vec<Host>> {
        if self.hosts.is_empty() { Err(Error::input("it names no host")) } else { Ok(self.hosts) }
    }
}

fn slot_count(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| Error::input(format!("expected a number of slots above 0, not {text:?}")))
}

/// Reads a list such as `a,b:4,n[1-8]`.
pub(crate) fn hosts_of_list(list: &str) -> Result<Vec<Host>> {
    let mut roll = Roll::new();
    hostlist::split(list).try_for_each(|entry| roll.add(entry, None))?;
    roll.finish()
}

/// Reads a host file of Open MPI, MPICH or a batch system.
pub(crate) fn hosts_of_file(path: &Path) -> Result<Vec<Host>> {
    let mut roll = Roll::new();
    for (number, line) in (1..).zip(read_text(path)?.lines()) {
        let line = line.split('#').next().unwrap_or_default();
        roll.add_line(line).map_err(|why| at_line(number, why))?;
    }
    roll.finish()
}
