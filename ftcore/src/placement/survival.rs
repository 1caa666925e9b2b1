//! Which losses a placement survives, counted from where the ranks are, and how to say so.

use super::{HostId, Machine, Tally, checksums, tally};
use crate::ids::Rank;
use crate::options::{Placement, Protocol};
use crate::parity::Group;
use crate::plan::Plan;

pub(crate) struct Survival<'a> {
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
    pub fn of(plan: &'a Plan, machine: &'a Machine, groups: &[Group], seats: &[HostId]) -> Self {
        let host_of = |rank: Rank| seats.get(rank.index()).copied();
        let parity = tally(plan, machine, groups, host_of);
        let checksums = Tally::new(machine, plan.options.parity, &checksums::sets(plan), host_of);
        let loads = super::loads(machine, seats.iter().copied());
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
        let (options, most) = (&self.plan.options, self.most_on_a_node);
        let mut warnings = Vec::new();
        if options.protocol == Protocol::None {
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
            let remedy = match options.placement {
                _ if self.hosts_in_use == 1 => "more hosts".into(),
                Placement::Naive => "--placement aware".into(),
                _ if options.group.is_some() => format!("a smaller --group, or --parity {most}"),
                _ => format!("more hosts, or --parity {most}"),
            };
            warnings.push(format!(
                "the checkpoints in memory would not survive the loss of a node, which has {most} \
                 ranks of a group with parity {}: that takes {remedy}",
                options.parity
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
