//! What a set of runs shows.

use std::collections::BTreeSet;

use ftcore::{Protocol, Report, Rung};
use serde::Serialize;

use super::answer;
use super::archive::Run;
use super::case::Case;
use super::machine::Machine;
use super::row::{Good, Row, hosts_by_rank};
use super::statistics::{Statistic, differ};
use super::sweep::PROTOCOLS;
use crate::child::{Answer, Workload};

#[derive(Serialize)]
pub struct Results<'a> {
    pub statistic: Statistic,
    pub studies: Vec<Study<'a>>,
    pub failures: Vec<Failed<'a>>,
}

/// A run that did not end with the right answer. No figure includes it.
#[derive(Serialize)]
pub struct Failed<'a> {
    pub command: &'a str,
    pub why: String,
}

/// One problem on one kind of machine.
#[derive(Serialize)]
pub struct Study<'a> {
    pub problem: String,
    /// What it shows, in a sentence or two.
    pub answer: String,
    pub weak: bool,
    pub machine: &'a Machine,
    pub hosts: BTreeSet<&'a str>,
    pub rows: Vec<Row<'a>>,
    #[serde(skip)]
    pub statistic: Statistic,
}

impl<'a> Results<'a> {
    pub fn new(runs: &'a [Run], statistic: Statistic) -> Self {
        let (mut good, mut failures) = (Vec::new(), Vec::new());
        for run in runs {
            match check(run, runs) {
                Ok(report) => good.push((run, report)),
                Err(why) => failures.push(Failed { command: &run.command, why }),
            }
        }
        let studies = group(good, |a, b| {
            problem(&a.case) == problem(&b.case) && a.machine.is_like(&b.machine)
        });
        let studies = studies.into_iter().filter_map(|runs| Study::new(runs, statistic)).collect();
        Self { statistic, studies, failures }
    }
}

fn problem(case: &Case) -> (&Workload, bool) {
    (case.grown_from.as_ref().unwrap_or(&case.workload), case.grown_from.is_some())
}

/// In the order of first appearance.
fn group<'a>(runs: Vec<Good<'a>>, same: impl Fn(&Run, &Run) -> bool) -> Vec<Vec<Good<'a>>> {
    let mut groups: Vec<Vec<Good>> = Vec::new();
    for run in runs {
        match groups.iter_mut().find(|group| same(group[0].0, run.0)) {
            Some(group) => group.push(run),
            None => groups.push(vec![run]),
        }
    }
    groups
}

/// A run must end well, and a recovery must keep the digest of the undisturbed case, or its lines.
pub fn check<'a>(run: &'a Run, runs: &[Run]) -> Result<&'a Report, String> {
    let report = run.ended.success().ok_or_else(|| run.ended.why())?;
    if run.case.failure.is_none() || report.recoveries.iter().any(|r| r.kind == Rung::Abft) {
        return Ok(report);
    }
    let case = run.case.undisturbed();
    let twins =
        runs.iter().filter(|other| other.case == case && other.machine.is_like(&run.machine));
    let clean: Vec<_> =
        twins.filter_map(|twin| Some((&twin.ended, twin.ended.success()?))).collect();
    let answer = Answer::of(&clean, &run.case.ignored).ok();
    answer.and_then(|answer| answer.fault_of(&run.ended, report)).map_or(Ok(report), Err)
}

impl<'a> Study<'a> {
    fn new(runs: Vec<Good<'a>>, statistic: Statistic) -> Option<Self> {
        let first = runs.first()?.0;
        let hosts = runs.iter().flat_map(|(run, _)| hosts_by_rank(run).into_values()).collect();
        let cases = group(runs, |a, b| a.case_as_run() == b.case_as_run());
        let mut rows: Vec<_> = cases.iter().filter_map(|runs| Row::new(runs, statistic)).collect();
        let order: Vec<_> =
            cases.iter().map(|runs| runs[0].0.case.as_run(runs[0].1).undisturbed()).collect();
        rows.sort_by_cached_key(|Row { case, .. }| {
            let first = case.began_as.unwrap_or(case.protocol);
            let protocol = PROTOCOLS.iter().position(|&protocol| protocol == first);
            let variant = order.iter().position(|other| *other == case.undisturbed());
            (case.ranks, protocol, variant, case.failure.is_some())
        });
        (1..).zip(&mut rows).for_each(|(number, row)| row.number = number);
        (0..rows.len()).for_each(|index| set_against_others(&mut rows, index));
        let (workload, weak) = problem(&first.case);
        (!rows.is_empty()).then(|| Self {
            problem: workload.to_string(),
            answer: answer::of(&rows),
            statistic,
            weak,
            machine: &first.machine,
            hosts,
            rows,
        })
    }

    /// The rows of each number of ranks, from the fewest.
    pub fn sizes(&self) -> Vec<&[Row<'a>]> {
        self.rows.chunk_by(|a, b| a.case.ranks == b.case.ranks).collect()
    }

    /// A word that is safe in a file's name.
    pub fn app(&self) -> String {
        self.problem.chars().take_while(char::is_ascii_alphanumeric).collect()
    }

    pub fn title(&self) -> String {
        format!("{}{}", self.problem, if self.weak { " (grown with the ranks)" } else { "" })
    }
}

/// Gives a row its slowdown, and says which differences are within the noise.
fn set_against_others(rows: &mut [Row], index: usize) {
    let row = &rows[index];
    let alike = rows.iter().filter(|other| {
        (other.case.ranks, &other.case.workload) == (row.case.ranks, &row.case.workload)
    });
    let is_tie = |other: &Row| other.number != row.number && !differ(&row.times, &other.times);
    let rivals = alike.clone().filter(|other| other.case.failure == row.case.failure);
    let ties = rivals.filter(|other| is_tie(other)).map(|other| other.number).collect();
    let unprotected = alike.filter(|other| other.case.protocol == Protocol::None);
    let base = unprotected.min_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let against_base = |time: fn(&Row) -> f64| {
        base.map(|base| time(row) / time(base) - 1.0).filter(|share| share.is_finite())
    };
    let slowdowns = (against_base(|row| row.seconds), against_base(|row| row.timed_seconds));
    let within_noise = base.is_some_and(is_tie);
    let row = &mut rows[index];
    (row.slowdown, row.timed_slowdown) = slowdowns;
    (row.within_noise, row.ties) = (within_noise, ties);
}
