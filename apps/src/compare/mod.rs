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

use ftcore::{Error, Result, Status};

use self::archive::{Archive, Run};
use self::flags::Outputs;
pub use self::flags::{Flags, ReportFlags};
use self::machine::Machine;
use self::results::Results;
use self::sweep::Sweep;
use crate::child::Runner;
use crate::console::say;
use crate::format::time;
use crate::{chart, files};

/// Rare enough not to disturb what is measured.
const POLL: Duration = Duration::from_millis(25);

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
        // A case whose warm-up failed has its error in the results already.
        let warm_up = runs.iter().find(|run| run.repeat == 0 && run.case == case.undisturbed());
        let job = match warm_up.map(|run| (run.ended.success(), &run.ended.events)) {
            Some((None, _)) => continue,
            Some((Some(report), events)) => case.job(case::steps(report, events)),
            None => case.job(0),
        };
        let Some(ended) = runner.run(&job, |_| ())? else { return Ok((runs, false)) };
        if ended.status == Some(Status::BadInput.code().into()) && runs.is_empty() {
            return Err(Error::input(format!("ftrma {job}: {}", ended.why())));
        }
        let outcome = ended.success().map_or_else(|| ended.why(), |report| time(report.seconds));
        let round = if repeat == 0 { "warm-up".into() } else { format!("repeat {repeat}") };
        let (count, ranks) = (schedule.len(), case.ranks);
        say(format_args!("{}/{count}, {round}: {} on {ranks}: {outcome}", index + 1, case.label()));
        let (command, threads) = (format!("ftrma {job}"), entry.threads);
        let run =
            Run { case: case.clone(), repeat, command, threads, machine: machine.clone(), ended };
        archive.keep(&run)?;
        runs.push(run);
    }
    Ok((runs, true))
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
