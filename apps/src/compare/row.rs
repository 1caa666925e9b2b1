//! The figures of one case.

use std::collections::{BTreeMap, BTreeSet};

use ftcore::{Event, Protocol, Recovery, Report, Rung};
use serde::Serialize;

use super::archive::Run;
use super::case::Case;
use super::statistics::{Statistic, median, quantile};

/// The first checkpoint precedes the loop, and one more says little.
const ENOUGH_CHECKPOINTS: f64 = 3.0;

/// A run that has ended with the right answer, and its report.
pub type Good<'a> = (&'a Run, &'a Report);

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

/// The last host of each rank.
pub fn hosts_by_rank(run: &Run) -> BTreeMap<usize, &str> {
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
    pub fn new(runs: &[Good<'a>], statistic: Statistic) -> Option<Self> {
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
