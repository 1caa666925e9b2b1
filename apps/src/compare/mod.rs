//! `ftrma compare` and `ftrma report`: the protocols side by side.

mod archive;
mod case;
mod columns;
mod figures;
mod flags;
mod machine;
mod page;
mod results;
mod statistics;
mod sweep;
mod timeline;
mod weak;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use ftcore::{Error, Report, Result, Status};

use self::archive::{Archive, Run};
use self::case::{Case, Failure};
use self::flags::Outputs;
pub use self::flags::{Flags, ReportFlags};
use self::machine::Machine;
use self::results::Results;
use self::sweep::Sweep;
use crate::child::{Ended, Runner, Workload};
use crate::console::say;
use crate::format::time;
use crate::{chart, files};

/// Rare enough not to disturb what is measured.
const POLL: Duration = Duration::from_millis(25);
const RETIMINGS: u32 = 4;

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let sweep = Sweep::new(flags)?;
    if flags.dry_run {
        sweep.print_needs(flags)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut archive = Archive::open(flags.out.as_deref())?;
    flags.outputs.check()?;
    let (runs, is_complete) = measure(flags, &sweep, &mut archive)?;
    if !is_complete {
        say(match flags.out {
            Some(_) => "interrupted; the same command goes on from here",
            None => "interrupted; with --out DIR a comparison can be continued",
        });
    }
    if let Some(directory) = &flags.out {
        let all = Results::new(&archive.runs);
        files::write(&directory.join("results.csv"), columns::csv(&all)?)?;
        files::write(&directory.join("results.json"), files::json(&all)?)?;
        files::write(&directory.join("report.html"), page::html(&all)?)?;
    }
    let status = publish(&Results::new(&runs), &flags.outputs)?;
    Ok(if is_complete { status } else { Status::Stopped }.into())
}

/// Makes the runs that the archive lacks. Returns those of the sweep, and whether that is all.
fn measure(flags: &Flags, sweep: &Sweep, archive: &mut Archive) -> Result<(Vec<Run>, bool)> {
    let (runner, machine) = (Runner::new(*flags.timeout, POLL)?, Machine::here());
    let schedule = sweep.schedule(flags.repeats);
    let mut runs: Vec<Run> = Vec::new();
    for (index, &(repeat, entry)) in schedule.iter().enumerate() {
        let case = &entry.case;
        if let Some(kept) = archive.find(case, repeat, &machine) {
            runs.push(kept.clone());
            continue;
        }
        let Some(job) = job_of(case, repeat, &runs) else { continue };
        let Some((job, ended)) = run_case(&runner, case, repeat, job)? else {
            return Ok((runs, false));
        };
        let is_refused = ended.status == Some(Status::BadInput.code().into());
        if is_refused && runs.is_empty() {
            return Err(Error::input(format!("ftrma {job}: {}", ended.why())));
        }
        let round = if repeat == 0 { "warm-up".into() } else { format!("repeat {repeat}") };
        let (count, ranks) = (schedule.len(), case.ranks);
        let place = format!("{}/{count}, {round}: {} on {ranks}", index + 1, case.label());
        // That a program makes its own MPI calls, and so takes fewer protocols, may show only in a run.
        let is_own_mpi = |run: &Run| run.ended.success().is_some_and(|report| report.own_mpi);
        if is_refused && repeat == 0 && flags.protocols.is_empty() && runs.iter().any(is_own_mpi) {
            say(format_args!("{place}: left out, with {}", ended.why()));
            continue;
        }
        let outcome = match ended.success().map(|report| (report, case.as_run(report))) {
            None => ended.why(),
            Some((report, ran)) if ran == *case => time(report.wall_seconds),
            Some((report, ran)) => format!("{}, as {}", time(report.wall_seconds), ran.variant()),
        };
        say(format_args!("{place}: {outcome}"));
        let command = format!("ftrma {job}");
        let run = Run { case: case.clone(), repeat, command, machine: machine.clone(), ended };
        archive.keep(&run)?;
        runs.push(run);
    }
    Ok((runs, true))
}

/// A kill that is timed by the warm-up comes too late for a run that is twice as quick. That run was
/// not the case, so it times the kill of another. `None` if interrupted.
fn run_case(
    runner: &Runner,
    case: &Case,
    repeat: u32,
    mut job: Workload,
) -> Result<Option<(Workload, Ended)>> {
    let mut retimings = 0..RETIMINGS;
    while let Some(ended) = runner.run(&job, |_| ())? {
        let is_unharmed =
            |report: &&Report| report.status == Status::BadInput && report.recoveries.is_empty();
        let report = ended.report.as_ref().filter(|_| case.failure == Some(Failure::Halfway));
        match report.filter(is_unharmed).zip(retimings.next()) {
            Some((report, _)) => job = case.job(&case::kill_moment(report, &ended.events, repeat)),
            None => return Ok(Some((job, ended))),
        }
    }
    Ok(None)
}

/// The job of a case in a round. There is none after a warm-up that failed or that ran just as an
/// earlier case did.
fn job_of(case: &Case, repeat: u32, runs: &[Run]) -> Option<Workload> {
    if repeat == 0 {
        return Some(case.job("0"));
    }
    let warm_ups = || runs.iter().filter(|run| run.repeat == 0);
    let own = warm_ups().find(|run| run.case == case.undisturbed())?;
    let ran = own.case_as_run()?;
    let first = warm_ups().find(|run| run.case_as_run().as_ref() == Some(&ran))?;
    let moment = case::kill_moment(own.ended.success()?, &own.ended.events, repeat);
    (first.case == own.case).then(|| case.job(&moment))
}

pub fn report(flags: &ReportFlags) -> Result<ExitCode> {
    let runs = archive::merge(&flags.directories)?;
    let results = Results::new(&runs);
    if let Some(directory) = &flags.svg {
        std::fs::create_dir_all(directory).map_err(|why| files::bad(directory, why))?;
        for (index, study) in results.studies.iter().enumerate() {
            for (name, figure) in figures::of(study) {
                let name = format!("{}-{}-{name}.svg", index + 1, study.app());
                files::write(&directory.join(name), chart::svg(&[figure])?)?;
            }
        }
    }
    Ok(publish(&results, &flags.outputs)?.into())
}

fn publish(results: &Results, outputs: &Outputs) -> Result<Status> {
    files::print(if outputs.json { files::json(results)? } else { columns::text(results) })?;
    if let Some(path) = &outputs.csv {
        files::write(path, columns::csv(results)?)?;
    }
    if let Some(path) = &outputs.html {
        files::write(path, page::html(results)?)?;
    }
    for failure in &results.failures {
        say(format_args!("error: {}: {}", failure.command, failure.why));
    }
    Ok(if results.failures.is_empty() { Status::Done } else { Status::Wrong })
}

impl Outputs {
    /// Hours of runs must not end at a mistyped path.
    fn check(&self) -> Result<()> {
        let is_writable = |path: &PathBuf| {
            let parent = path.parent().filter(|parent| *parent != Path::new(""));
            !path.is_dir() && parent.is_none_or(Path::is_dir)
        };
        match [&self.csv, &self.html].into_iter().flatten().find(|path| !is_writable(path)) {
            Some(path) => Err(files::bad(path, "expected a file in a directory that exists")),
            None => Ok(()),
        }
    }
}
