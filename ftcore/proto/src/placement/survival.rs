//! Which losses a placement survives, counted from where the ranks are, and how to say so.

use super::checksums;
use super::counts::{DomainCounts, loads};
use super::layout::count_groups;
use crate::ids::Rank;
use crate::parity::ParityGroup;
use crate::plan::Plan;
use crate::settings::{Placement, Protocol};
use crate::topology::{HostId, Machine};

pub struct Survival<'a> {
    plan: &'a Plan,
    machine: &'a Machine,
    /// The levels, from the node up, at which the checkpoints outlive any one domain.
    pub levels: usize,
    most_on_a_node: usize,
    /// The same for the program's own checksums.
    checksum_levels: usize,
    hosts_in_use: usize,
}

impl<'a> Survival<'a> {
    pub fn of(
        plan: &'a Plan,
        machine: &'a Machine,
        groups: &[ParityGroup],
        rank_hosts: &[HostId],
    ) -> Self {
        let host_of = |rank: Rank| rank_hosts.get(rank.index()).copied();
        let parity = count_groups(plan, machine, groups, host_of);
        let checksums =
            DomainCounts::new(machine, plan.settings.parity, &checksums::sets(plan), host_of);
        let loads = loads(machine, rank_hosts.iter().copied());
        Self {
            plan,
            machine,
            levels: if plan.protocol() == Protocol::None { 0 } else { parity.levels_survived() },
            most_on_a_node: parity.most_on_a_node(),
            checksum_levels: checksums.levels_survived(),
            hosts_in_use: loads.into_iter().filter(|&load| load > 0).count(),
        }
    }

    /// "any one node, blade or chassis".
    pub fn domains(&self, levels: usize) -> String {
        let names: Vec<&str> = self.machine.levels[..levels].iter().map(|l| &*l.name).collect();
        match names.split_last() {
            Some((last, [])) => format!("any one {last}"),
            Some((last, others)) => format!("any one {} or {last}", others.join(", ")),
            None => "no node".into(),
        }
    }

    /// A clause for the job's first line.
    pub fn statement(&self) -> String {
        let hosts = self.hosts_in_use;
        let on = format!("on {hosts} host{}", if hosts == 1 { "" } else { "s" });
        match self.machine.levels.get(self.levels) {
            _ if self.levels == 0 => on,
            None => format!("{on}, it survives the loss of {}", self.domains(self.levels)),
            Some(next) => format!(
                "{on}, it survives the loss of {}, but not of a {}",
                self.domains(self.levels),
                next.name
            ),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let (settings, most) = (&self.plan.settings, self.most_on_a_node);
        let mut warnings = Vec::new();
        if settings.protocol == Protocol::None {
            return warnings;
        }
        if let Some(&first) = self.machine.unlisted.first() {
            warnings.push(format!(
                "the topology leaves out {} of the hosts, such as {}; they are taken to fail together",
                self.machine.unlisted.len(),
                self.machine.name(first)
            ));
        }
        if self.levels == 0 {
            let remedy = match settings.placement {
                _ if self.hosts_in_use == 1 => "more hosts".into(),
                Placement::Naive => "--placement aware".into(),
                _ if settings.group.is_some() => format!("a smaller --group, or --parity {most}"),
                _ => format!("more hosts, or --parity {most}"),
            };
            warnings.push(format!(
                "the checkpoints in memory would not survive the loss of a node, which has {most} \
                 ranks of a group with parity {}: that takes {remedy}",
                settings.parity
            ));
        } else if self.checksum_levels == 0 {
            warnings.push(
                "the checksums would not survive the loss of a node, so the job would start over: \
                 that takes more hosts, or a higher --parity"
                    .into(),
            );
        }
        warnings
    }
}
