//! `ftrma compare` and `ftrma report`: the protocols side by side.

mod answer;
mod archive;
mod case;
mod columns;
mod figures;
mod flags;
mod machine;
mod page;
mod papers;
mod results;
mod row;
mod spreadsheet;
mod statistics;
mod sweep;
mod timeline;
mod timing;
mod weak;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ftcore::{Result, Status};

use self::archive::Archive;
use self::flags::Outputs;
pub use self::flags::{Flags, ReportFlags};
use self::results::Results;
use self::sweep::Sweep;
use crate::console::say;
use crate::{chart, files};

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let sweep = Sweep::new(flags)?;
    if flags.dry_run {
        sweep.print_needs(flags)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut archive = Archive::open(flags.out.as_deref())?;
    flags.outputs.check()?;
    let (runs, is_complete) = timing::measure(flags, &sweep, &mut archive)?;
    if !is_complete {
        say(match flags.out {
            Some(_) => "interrupted; the same command goes on from here",
            None => "interrupted; with --out DIR a comparison can be continued",
        });
    }
    if let Some(directory) = &flags.out {
        let all = Results::new(&archive.runs, flags.outputs.statistic());
        files::write(&directory.join("results.csv"), spreadsheet::csv(&all)?)?;
        files::write(&directory.join("results.json"), files::json(&all)?)?;
        files::write(&directory.join("report.html"), page::html(&all)?)?;
    }
    let status = publish(&Results::new(&runs, flags.outputs.statistic()), &flags.outputs)?;
    Ok(if is_complete { status } else { Status::Stopped }.into())
}

pub fn report(flags: &ReportFlags) -> Result<ExitCode> {
    let runs = archive::merge(&flags.directories)?;
    let results = Results::new(&runs, flags.outputs.statistic());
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
    files::print(if outputs.json {
        files::json(results)?
    } else {
        columns::text(results, outputs.wide)
    })?;
    if let Some(path) = &outputs.csv {
        files::write(path, spreadsheet::csv(results)?)?;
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
