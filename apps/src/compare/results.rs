//! What a set of runs shows.

use std::collections::{BTreeMap, BTreeSet};

use ftcore::{Event, Protocol, Recovery, Report, Rung};
use serde::Serialize;

use super::answer;
use super::archive::Run;
use super::case::Case;
use super::machine::Machine;
use super::statistics::{Statistic, differ, median, quantile};
use super::sweep::PROTOCOLS;
use crate::child::{Answer, Workload};

/// The first checkpoint precedes the loop, and one more says little.
const ENOUGH_CHECKPOINTS: f64 = 3.0;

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

/// The repeats that ran as one case. `seconds`, `timed_seconds` and `rate` are the
/// chosen statistic of them, and the other figures their medians.
#[derive(Serialize)]
pub struct Row<'a> {
    /// Its place in the study, from 1.
    pub number: usize,
    #[serde(flatten)]
    pub case: Case,
    pub command: &'a str,
    pub transport: &'a str,
    pub threads: Option<usize>,
    /// Of the whole command, in each run.
    pub times: Vec<f64>,
    pub seconds: f64,
    pub quartile_seconds: (f64, f64),
    /// Of the untimed runs, each of which followed another case.
    pub cold_seconds: Option<f64>,
    /// The part that the program times itself, which `rate` is of.
    pub timed_seconds: f64,
    pub rate: Option<f64>,
    pub rate_unit: Option<&'a str>,
    /// Beyond the compute ranks, without the spares.
    pub extra_processes: usize,
    pub spares: usize,
    /// Against the faster engine's `none`, as a share.
    pub slowdown: Option<f64>,
    /// The same for the timed part, as the papers give it.
    pub timed_slowdown: Option<f64>,
    pub within_noise: bool,
    /// The other rows, of the same size and failure, whose times cannot be told from these.
    pub ties: Vec<usize>,
    pub cpu_seconds: f64,
    pub peak_memory_bytes: f64,
    pub log_peak_bytes: f64,
    pub checkpoints: f64,
    /// Until the job was protected again.
    pub recovery_seconds: Option<f64>,
    /// Until it was as far as it had been.
    pub lost_seconds: Option<f64>,
    pub wasted_cpu_seconds: Option<f64>,
    pub recovery_kinds: BTreeSet<Rung>,
    /// Over all ranks.
    pub steps_repeated: f64,
    pub shares_cores: bool,
    pub few_checkpoints: bool,
    /// The run that is nearest to `seconds`.
    #[serde(skip)]
    pub typical: &'a Run,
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

type Good<'a> = (&'a Run, &'a Report);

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

/// The last host of each rank.
fn hosts_by_rank(run: &Run) -> BTreeMap<usize, &str> {
    let hosts_by_rank = run.ended.events.iter().filter_map(|timed| match &timed.event {
        Event::Started { rank, host, .. } => Some((rank.as_ref()?.index(), host.as_str())),
        _ => None,
    });
    hosts_by_rank.collect()
}

/// Spares sleep, and so do not count.
fn shares_cores(run: &Run, report: &Report) -> bool {
    let mut threads = BTreeMap::new();
    for (rank, host) in hosts_by_rank(run) {
        *threads.entry(host).or_insert(0) +=
            report.threads.filter(|_| rank < run.case.ranks).unwrap_or(1);
    }
    threads.into_values().any(|threads| threads > run.machine.cores)
}

impl<'a> Row<'a> {
    fn new(runs: &[Good<'a>], statistic: Statistic) -> Option<Self> {
        let mut runs: Vec<_> = runs.iter().copied().filter(|(run, _)| run.repeat > 0).collect();
        let times: Vec<_> = runs.iter().map(|(_, report)| report.wall_seconds).collect();
        runs.sort_by(|a, b| a.1.wall_seconds.total_cmp(&b.1.wall_seconds));
        let (typical, report) = *runs.get((runs.len() as f64 * statistic.share()) as usize)?;
        let reports = || runs.iter().map(|&(_, report)| report);
        let middle = |figure: fn(&Report) -> f64| median(reports().map(figure));
        let checkpoints =
            middle(|r| (r.checkpoints.coordinated + r.checkpoints.uncoordinated) as f64)?;
        let of_recoveries = |figure: fn(&Recovery) -> Option<f64>| {
            let recovered = reports().filter(|report| !report.recoveries.is_empty());
            median(recovered.filter_map(|report| report.recoveries.iter().map(figure).sum()))
        };
        let timed: Vec<_> = reports().map(|report| report.seconds).collect();
        let rates: Vec<_> = reports().filter_map(|it| Some(it.rate.as_ref()?.value)).collect();
        let first_launch =
            typical.ended.events.iter().take_while(|t| !matches!(t.event, Event::Failure { .. }));
        let case = typical.case.as_run(report);
        Some(Self {
            number: 0,
            command: &typical.command,
            transport: &report.transport,
            threads: report.threads,
            seconds: quantile(&times, statistic.share())?,
            quartile_seconds: (quantile(&times, 0.25)?, quantile(&times, 0.75)?),
            times,
            cold_seconds: median(runs.iter().filter_map(|(run, _)| run.cold_seconds)),
            timed_seconds: quantile(&timed, statistic.share())?,
            rate: quantile(&rates, 1.0 - statistic.share()),
            rate_unit: report.rate.as_ref().map(|rate| rate.unit.as_str()),
            extra_processes: report.processes.saturating_sub(report.ranks),
            spares: first_launch
                .filter(|t| matches!(t.event, Event::Started { rank: None, .. }))
                .count(),
            slowdown: None,
            timed_slowdown: None,
            within_noise: false,
            ties: Vec::new(),
            cpu_seconds: middle(|report| report.cpu_seconds)?,
            peak_memory_bytes: middle(|report| report.peak_memory_bytes as f64)?,
            log_peak_bytes: middle(|report| report.log_peak_bytes as f64)?,
            checkpoints,
            recovery_seconds: of_recoveries(|recovery| Some(recovery.seconds)),
            lost_seconds: of_recoveries(|recovery| recovery.lost_seconds),
            wasted_cpu_seconds: of_recoveries(|recovery| recovery.wasted_cpu_seconds),
            recovery_kinds: reports().flat_map(|r| &r.recoveries).map(|r| r.kind).collect(),
            steps_repeated: middle(|report| report.steps_repeated.iter().sum::<u64>() as f64)?,
            shares_cores: shares_cores(typical, report),
            few_checkpoints: case.failure.is_none()
                && !matches!(case.protocol, Protocol::None | Protocol::Abft)
                && checkpoints < ENOUGH_CHECKPOINTS,
            case,
            typical,
        })
    }
}
