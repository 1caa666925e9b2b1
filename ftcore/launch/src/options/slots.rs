//! How many ranks a job has if no flag says, and how many of them each host takes.

use ftcore_agent::binding::{HardwareLevel, Processors};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::topology::Host;

use super::Options;
use crate::hosts::facts::HostFacts;
use crate::hosts::{allocation, resources};

impl Options {
    /// Runs the job on the `nodes` of a Slurm allocation, whose tasks are their slots.
    pub(crate) fn take_allocation(&mut self, mut nodes: Vec<Host>) -> Result<()> {
        let counts_tasks = self.mpirun.lacks_count && !self.has_ranks_per_node();
        // Within a step the list is the step's, which matters only if it is needed.
        let tasks = match allocation::tasks(nodes.len()) {
            Err(_) if !counts_tasks => None,
            tasks => tasks?,
        };
        match tasks {
            Some(tasks) => {
                nodes.iter_mut().zip(tasks).for_each(|(node, tasks)| node.slots = Some(tasks));
                self.take_default_hosts(nodes);
            }
            None => self.hosts = nodes,
        }
        Ok(())
    }

    /// Runs the job on hosts that no flag has named. Their slots are no limit.
    pub(crate) fn take_default_hosts(&mut self, hosts: Vec<Host>) {
        self.hosts = hosts;
        (self.mpirun.counts_slots, self.mpirun.mapping.oversubscribes) = (true, true);
    }

    fn has_ranks_per_node(&self) -> bool {
        self.ranks_per_node.is_some() || self.mpirun.mapping.each.is_some()
    }

    fn working(&mut self) -> &mut [Host] {
        let count = self.hosts.len().saturating_sub(self.spare_nodes);
        &mut self.hosts[..count]
    }

    pub(crate) fn count_ranks(&mut self) -> Result<()> {
        let (mapping, hosts) = (self.mpirun.mapping, self.working().len().max(1));
        if let Some((each, part)) = mapping.each.zip(mapping.by) {
            let parts =
                if part == HardwareLevel::Host { 1 } else { Processors::own()?.count(part) };
            self.ranks_per_node = Some(each * parts);
        }
        let room = self.ranks_per_node.map(|each| each.saturating_mul(hosts));
        if self.mpirun.lacks_count && (self.mpirun.counts_slots || mapping.each.is_some()) {
            let slots = self.working().iter_mut().map(|host| *host.slots.get_or_insert(1));
            self.ranks = room.unwrap_or(slots.fold(0, usize::saturating_add).max(1));
        }
        match room.filter(|&room| mapping.each.is_some() && room < self.ranks) {
            Some(room) => Err(Error::input(format!(
                "{} ranks do not fit: -N or --map-by ppr leaves room for {room}",
                self.ranks
            ))),
            None => Ok(()),
        }
    }

    /// Takes the `facts` of the hosts that have answered, or none for this host alone.
    pub(crate) fn fit_slots(&mut self, facts: &[HostFacts]) -> Result<()> {
        let (mapping, mut left) = (self.mpirun.mapping, self.ranks);
        let cores = facts.iter().map(|host| host.cores).min().unwrap_or_else(resources::cores);
        if let Some(asked) = mapping.cores_asked_for().filter(|&asked| asked > cores) {
            return Err(Error::input(format!(
                "--map-by or --bind-to asks for {asked} cores for each rank, but a host has {cores}"
            )));
        }
        let mut slots = self.working().iter().map(|host| host.slots);
        match slots.try_fold(0_usize, |all, slots| Some(all.saturating_add(slots?))) {
            Some(all) if all < left && mapping.oversubscribes => {
                self.hosts.iter_mut().for_each(|host| host.slots = None);
            }
            // With `PE` a slot may be a rank or a core.
            Some(all) if all >= left && mapping.fills_hosts() && mapping.cpus.is_none() => {
                for slots in self.working().iter_mut().flat_map(|host| &mut host.slots) {
                    *slots = left.min(*slots);
                    left -= *slots;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host of each rank.
    fn hosts(flags: &str) -> Result<String> {
        let mut options = Options::default();
        options.set_mpirun_line(format!("{flags} x").split(' ').map(Into::into).collect())?;
        options.count_ranks()?;
        options.fit_slots(&[])?;
        let layout = options.plan()?.layout.unwrap();
        Ok(layout.ranks[..options.ranks].iter().map(|&host| layout.machine.name(host)).collect())
    }

    #[test]
    fn ranks_go_to_the_hosts_that_mpirun_would_choose() {
        for (flags, right) in [
            ("-H a:3,b", "aaab"),
            ("-H a,b -N 2", "aabb"),
            ("-hosts a,b,c -ppn 2 -n 3", "aab"),
            ("-H a:2,b:2 --map-by node", "abab"),
            ("-H a:2,b:2 --map-by node --rank-by slot", "aabb"),
            ("-H a,b --map-by ppr:2:node --rank-by node", "abab"),
            ("-H a:3,b:3 -np 4 --map-by slot", "aaab"),
            ("-H a:1,b:1 -np 4 --oversubscribe", "aabb"),
        ] {
            assert_eq!(hosts(flags).unwrap(), right, "{flags}");
        }
        for flags in ["-H a:1,b:1 -np 4", "-H a -N 1 -np 2", "-H a --map-by slot:PE=9999"] {
            assert!(hosts(flags).is_err(), "{flags}");
        }
    }
}
