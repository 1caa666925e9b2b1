//! Where the members of parity groups are.

use std::collections::{BTreeSet, HashMap};
use std::iter::repeat_n;

use crate::Machine;
use crate::tally::{Counter, Tally};

/// Beyond this many failed elements, the counts of sets leave the range of a float.
pub(crate) const LARGEST_INCIDENT: usize = 500;

/// Groups that are placed with the elements of one level, the *domains*, in mind.
///
/// Neighbouring domains form runs, and a group has the rank at the same place in every domain of
/// a run. Awareness of level 0 is therefore naive placement: groups of neighbouring ranks. Where
/// domains are few, a group has several members in each, spread over a lower level.
#[derive(Clone, Debug)]
pub struct Layout {
    machine: Machine,
    aware_of: usize,
    parity: usize,
    /// The domains in each of the first `long_runs` runs. The others have one less.
    run: usize,
    long_runs: usize,
    short_runs: usize,
    /// A group's members in one domain. Above 1 there is only one run.
    per_domain: usize,
    /// The level whose siblings those members are spread over.
    spread_over: usize,
}

impl Layout {
    /// Groups of at most `group` members that survive the loss of `parity`. `None` if the machine
    /// has no such level, or would have a group that is no larger than its parity.
    pub fn new(machine: &Machine, aware_of: usize, group: usize, parity: usize) -> Option<Self> {
        if aware_of >= machine.levels() || group == 0 {
            return None;
        }
        let domains = machine.count(aware_of);
        let runs = domains.div_ceil(group);
        let run = domains.div_ceil(runs);
        let short_runs = runs * run - domains;
        let (per_domain, spread_over) = (2..=group / domains)
            .flat_map(|members| (0..aware_of).map(move |level| (members, level)))
            .rfind(|&(members, level)| machine.fan_out(level).is_multiple_of(members))
            .unwrap_or((1, 0));
        let (machine, long_runs) = (machine.clone(), runs - short_runs);
        let layout =
            Self { machine, aware_of, parity, run, long_runs, short_runs, per_domain, spread_over };
        (layout.smallest_group() > parity).then_some(layout)
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The size of the largest group.
    pub fn group(&self) -> usize {
        self.run * self.per_domain
    }

    fn smallest_group(&self) -> usize {
        self.group() - usize::from(self.short_runs > 0)
    }

    /// The parity that a rank holds at most, as a share of its state.
    pub fn parity_share(&self) -> f64 {
        self.parity as f64 / (self.smallest_group() - self.parity) as f64
    }

    /// The lowest rank of this rank's group.
    pub fn group_of(&self, rank: usize) -> usize {
        let size = self.machine.ranks_in(self.aware_of);
        let (domain, place) = (rank / size, rank % size);
        let first = match domain.checked_sub(self.long_runs * self.run) {
            None => domain - domain % self.run,
            Some(beyond) => domain - beyond % (self.run - 1),
        };
        let siblings = self.machine.ranks_in(self.spread_over + 1);
        first * size + place - place % siblings + place % (siblings / self.per_domain)
    }

    /// Whether some group loses more than its parity when these different elements of `level` fail.
    pub(crate) fn is_catastrophic(&self, level: usize, failed: &BTreeSet<usize>) -> bool {
        let size = self.machine.ranks_in(level);
        let mut lost = HashMap::new();
        failed.iter().flat_map(|element| element * size..(element + 1) * size).any(|rank| {
            *lost.entry(self.group_of(rank)).and_modify(|count| *count += 1).or_insert(1)
                > self.parity
        })
    }

    /// Entry x is the exact probability that some group loses more than its parity when x
    /// elements of `level`, drawn at random, fail. It ends at `most`, at 500 or with the level.
    pub fn catastrophic_given(&self, level: usize, most: usize) -> Vec<f64> {
        let (elements, domains) = (self.machine.count(level), self.machine.count(self.aware_of));
        let most = most.min(elements).min(LARGEST_INCIDENT);
        let weight = most.max(1) as f64 / std::f64::consts::E / elements as f64;
        let counter = Counter { most, parity: self.parity, weight };
        let tally = if self.per_domain > 1 {
            let touched =
                if level <= self.spread_over { self.group() } else { domains.min(elements) };
            counter.row([self.group()], self.group() / touched).times(elements / touched)
        } else if level <= self.aware_of {
            self.runs(counter, 1).times(elements / domains)
        } else {
            self.runs(counter, domains / elements)
        };
        tally.fatal_shares()
    }

    /// All runs, over elements of so many domains. The long ones repeat whenever a run and an
    /// element end together, so only one period and the tail are walked.
    fn runs(&self, counter: Counter, per_element: usize) -> Tally {
        let period = (1..per_element)
            .find(|runs| (runs * self.run).is_multiple_of(per_element))
            .unwrap_or(per_element);
        let tail = repeat_n(self.run, self.long_runs % period)
            .chain(repeat_n(self.run - 1, self.short_runs));
        let periods = counter.row(repeat_n(self.run, period), per_element);
        periods.times(self.long_runs / period).beside(&counter.row(tail, per_element))
    }
}
