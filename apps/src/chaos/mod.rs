//! `ftrma chaos`: a job again and again under faults from outside, checked against a clean run.

mod fault;
mod processes;
mod saboteur;
mod tally;

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;
use ftcore::{Error, Protocol, Report, Result, Status};
use tempfile::TempDir;

use self::fault::{Fault, Pace};
use self::saboteur::Saboteur;
use self::tally::{Tally, Trial, Verdict};
use crate::child::{Answer, Ended, Runner, Workload, take};
use crate::console::say;
use crate::files;
use crate::format::word;

/// Short enough to land a fault inside a recovery.
const POLL: Duration = Duration::from_micros(500);
/// How long the two clean runs may take.
const CLEAN_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// A run has hung after this many times the clean one's time and the job's patience.
const HANG: u32 = 12;

#[derive(clap::Args)]
#[command(override_usage = "ftrma chaos [OPTIONS] APP [its flags] [job flags]\n       \
                      ftrma chaos [OPTIONS] [job flags] -- PROGRAM [ARGS]")]
pub struct Flags {
    /// Faulted runs
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// The seed of the first run; each later one has the next
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// The kinds of fault, which take turns [default: all]
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// A faulted run that takes longer has hung [default: 12 times a clean run and --patience]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<humantime::Duration>,
    /// Do not compare a program's lines that contain this, such as its timings; repeatable
    #[arg(long, value_name = "TEXT")]
    ignore: Vec<String>,
    /// Print the tally and every run as JSON
    #[arg(long)]
    json: bool,
    #[arg(last = true, hide = true)]
    job: Vec<String>,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let workload = Workload::new(&flags.job)?;
    let (options, _) = workload.rehearse()?;
    let parent = options.store_parent();
    processes::adopt_orphans()?;
    let mut runner = Runner::new(CLEAN_TIMEOUT, POLL)?;
    let Some(((first, one), (second, clean))) =
        rehearse(&runner, &workload)?.zip(rehearse(&runner, &workload)?)
    else {
        return Ok(Status::Stopped.into());
    };
    let answer = Answer::of(&[(&first, &one), (&second, &clean)], &flags.ignore)?;
    // A fault that is timed by the quicker run seldom comes too late.
    let pace = Pace::of(if one.seconds < clean.seconds { &first } else { &second });
    let usual = Duration::from_secs_f64(clean.wall_seconds) + options.patience;
    runner.timeout = flags.timeout.map_or(HANG * usual, Into::into);
    let kinds = if flags.faults.is_empty() { Fault::value_variants() } else { &flags.faults };
    let mut trials = Vec::new();
    for seed in (0..flags.runs).map(|run| flags.seed.wrapping_add(run)) {
        let fault = kinds[(seed % kinds.len() as u64) as usize];
        let stores = private_directory(&parent)?;
        let mut job = workload.clone();
        take(&mut job.flags, "store-dir");
        job.flags.push(format!("--store-dir={}", stores.path().display()));
        let mut saboteur =
            Saboteur::new(fault.script(seed, &pace), seed, clean.ranks, stores.path());
        let ended = runner.run(&job, |events| saboteur.act(events))?;
        let left = [processes::end_orphans(), names_in(stores.path())].concat();
        let Some(ended) = ended else { break };
        let may_be_lost = fault.is_multiple() || options.protocol == Protocol::None;
        let (verdict, why) = Verdict::of(&ended, &answer, &left, may_be_lost);
        let timeout = flags.timeout.map(|time| format!(" --timeout '{time}'")).unwrap_or_default();
        let ignored =
            flags.ignore.iter().map(|text| format!(" --ignore={}", shell_words::quote(text)));
        let ignored: String = ignored.collect();
        let command = format!(
            "ftrma chaos --runs 1 --seed {seed} --faults {}{timeout}{ignored} {workload}",
            word(fault)
        );
        let trial = Trial::new(seed, fault, saboteur.into_deeds(), (verdict, why), command, ended);
        say(&trial);
        trials.push(trial);
    }
    let is_complete = trials.len() as u64 == flags.runs;
    let tally = Tally::new(trials);
    if flags.json {
        files::print(files::json(&tally)?)?
    } else {
        files::print(&tally)?
    }
    Ok(match tally.failed {
        0 if is_complete => Status::Done,
        0 => Status::Stopped,
        _ => Status::Wrong,
    }
    .into())
}

/// A run with no fault. `None` if interrupted.
fn rehearse(runner: &Runner, workload: &Workload) -> Result<Option<(Ended, Report)>> {
    let Some(ended) = runner.run(workload, |_| ())? else { return Ok(None) };
    let Some(report) = ended.success().cloned() else {
        let why = format!("a run without faults failed with {}", ended.why());
        let is_input = ended.status == Some(Status::BadInput.code().into());
        return Err(if is_input { Error::input(why) } else { Error::program(why) });
    };
    Ok(Some((ended, report)))
}

fn private_directory(parent: &Path) -> Result<TempDir> {
    let made = fs::create_dir_all(parent)
        .and_then(|()| TempDir::with_prefix_in("chaos-", parent.canonicalize()?));
    made.map_err(|why| files::bad(parent, why))
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| format!("the stores {}", entry.file_name().display())).collect()
}
