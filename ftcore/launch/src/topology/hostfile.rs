//! The hosts of `--hosts` and `--hostfile`.

use std::collections::BTreeMap;
use std::path::Path;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::topology::Host;

use super::hostlist::{self, Expander};
use super::text::{at_line, read_text};

/// A host that is named again gains a slot, as in the node files of batch systems.
struct HostCollector {
    hosts: Vec<Host>,
    places: BTreeMap<String, usize>,
    expander: Expander,
}

impl HostCollector {
    fn new() -> Self {
        Self { hosts: Vec::new(), places: BTreeMap::new(), expander: Expander::new() }
    }

    /// `entry` is a pattern, with or without `:SLOTS`.
    fn add(&mut self, entry: &str, settings: &LineSettings) -> Result<()> {
        let (pattern, slots) = match entry.split_once(':') {
            Some(("", _)) => return Err(Error::input(format!("{entry:?} lacks a host's name"))),
            Some((pattern, count)) => (pattern, Some(slot_count(count)?)),
            None => (entry, settings.slots.or(settings.most)),
        };
        for name in self.expander.expand(pattern)? {
            let name = match settings.user.filter(|_| !name.contains('@')) {
                Some(user) => self.expander.expand(&format!("{user}@{name}"))?.concat(),
                None => name,
            };
            match self.places.get(&name) {
                Some(&place) => {
                    let known = &mut self.hosts[place].slots;
                    *known = Some(known.unwrap_or(1).saturating_add(slots.unwrap_or(1)));
                }
                None => {
                    self.places.insert(name.clone(), self.hosts.len());
                    self.hosts.push(Host { slots, port: settings.port, ..Host::named(name) });
                }
            }
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Result<()> {
        let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        // MPICH's binding=user:0,1 has commas of its own.
        let words = line.split_whitespace().filter(|word| !word.starts_with("binding="));
        let line = words.collect::<Vec<_>>().join(" ").replace(" :", ":").replace(": ", ":");
        let (settings, entries): (Vec<&str>, Vec<&str>) =
            hostlist::split(&line).partition(|word| word.contains('='));
        if entries.is_empty() && !settings.is_empty() {
            return Err(Error::input("the host's name is missing"));
        }
        let settings = LineSettings::parse(&settings)?;
        let is_count =
            |word: &&str| word.parse::<f64>().is_ok() && !word.starts_with(char::is_alphabetic);
        // Grid Engine adds a queue and a range of processors to a host and its slots.
        let entries = match entries[..] {
            [_, count, queue, ..] if is_count(&count) && is_queue(queue, &entries[3..]) => {
                &entries[..2]
            }
            _ => &entries[..],
        };
        let mut words = entries.iter().copied().peekable();
        while let Some(entry) = words.next() {
            if is_count(&entry) {
                return Err(Error::input(format!("expected a host's name before {entry}")));
            }
            let slots = words.next_if(is_count).map(slot_count).transpose()?;
            self.add(entry, &LineSettings { slots: slots.or(settings.slots), ..settings })?;
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<Host>> {
        if self.hosts.is_empty() { Err(Error::input("it names no host")) } else { Ok(self.hosts) }
    }
}

/// Whether the third word of a line, with the `rest` after it, is Grid Engine's and not a host.
fn is_queue(word: &str, rest: &[&str]) -> bool {
    let is_processors = |word: &&str| ["UNDEFINED", "<NULL>"].contains(word);
    word.contains('@') || word.ends_with(".q") || rest.first().is_some_and(is_processors)
}

/// The `key=value` words of a line.
#[derive(Clone, Copy, Default)]
struct LineSettings<'a> {
    slots: Option<usize>,
    most: Option<usize>,
    port: Option<u16>,
    user: Option<&'a str>,
}

impl<'a> LineSettings<'a> {
    fn parse(words: &[&'a str]) -> Result<Self> {
        let mut settings = Self::default();
        for (key, value) in words.iter().filter_map(|word| word.split_once('=')) {
            match key.to_lowercase().replace('-', "_").as_str() {
                "slots" | "cpu" | "count" => settings.slots = Some(slot_count(value)?),
                "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
                    settings.most = Some(slot_count(value)?);
                }
                "port" => {
                    let bad = |_| Error::input(format!("expected a port's number, not {value:?}"));
                    settings.port = Some(value.parse().map_err(bad)?);
                }
                "user" | "username" | "user_name" => settings.user = Some(value),
                // The supervisor chooses the network, and an agent finds its own cores.
                "ifhn" | "boards" | "sockets" | "sockets_per_board" | "cores"
                | "cores_per_socket" => {}
                _ => return Err(Error::input(format!("expected slots=N, not {key}="))),
            }
        }
        Ok(settings)
    }
}

fn slot_count(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| Error::input(format!("expected a number of slots above 0, not {text:?}")))
}

/// Reads a list such as `a,b:4,n[1-8]`.
pub fn hosts_of_list(list: &str) -> Result<Vec<Host>> {
    let mut roll = HostCollector::new();
    hostlist::split(list).try_for_each(|entry| roll.add(entry, &LineSettings::default()))?;
    roll.finish()
}

/// Reads a host file of Open MPI, MPICH or a batch system.
pub fn hosts_of_file(path: &Path) -> Result<Vec<Host>> {
    let mut roll = HostCollector::new();
    for (number, line) in (1..).zip(read_text(path)?.lines()) {
        let line = line.split('#').next().unwrap_or_default();
        roll.add_line(line).map_err(|why| at_line(number, why))?;
    }
    roll.finish()
}
