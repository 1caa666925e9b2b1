//! `ftrma doctor`: what the installed MPI survives, found by killing ranks of small jobs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use crate::files;
use crate::format::word;
use ftcore::command::{FLAGS, Multipath};
use ftcore::{Error, Report, Result, Rung, Status};
use serde::Serialize;

const FFT: &str = "fft3d --class S --ranks 3 --interval 2";
const PRODUCT: &str = "pdgemm --size 192 --block 32 --ranks 2";
const KILL: &str = "--kill 1@3";

/// The name of a trial, its job, and the kind of recovery that it is to show.
const TRIALS: [(&str, &str, &str, Rung); 6] = [
    ("abft", PRODUCT, "--protocol abft", Rung::Abft),
    ("local", FFT, "--protocol log", Rung::Local),
    ("rollback", FFT, "--protocol checkpoint", Rung::Rollback),
    ("relaunch", FFT, "--protocol checkpoint --spares 0", Rung::Relaunch),
    ("local over TCP", FFT, "--protocol log --network tcp", Rung::Local),
    ("relaunch on native windows", FFT, "--engine windows", Rung::Relaunch),
];

#[derive(clap::Args)]
pub struct Args {
    /// The mpirun to try [default: the first on the PATH that suits this build]
    #[arg(long, value_name = "PATH")]
    launcher: Option<PathBuf>,
    /// Run the trials on these hosts, and so over their network [default: this host]
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    mpi: String,
    /// What carries a job's traffic when no flag chooses.
    transport: String,
    /// Whether a job on that transport went on after a kill, with no relaunch.
    survives: bool,
    trials: Vec<Trial>,
    /// This host's interfaces, and what it lacks to use several at once.
    links: Vec<String>,
    multipath_needs: Vec<String>,
}

#[derive(Serialize)]
struct Trial {
    name: &'static str,
    /// The job ended with a verified result, after one recovery of the kind that was tried.
    works: bool,
    /// From the kill until the job was protected again.
    seconds: Option<f64>,
    /// What happened instead.
    reason: Option<String>,
    command: String,
}

impl Args {
    /// Ends with status 3 if no trial works.
    pub fn run(&self) -> Result<ExitCode> {
        let clean = self.job(FFT)?;
        if clean.verified != Some(true) {
            let why = clean.error.as_deref().unwrap_or("its result is wrong");
            return Err(Error::input(format!("a job without any kill fails: {why}")));
        }
        let (mpi, transport) = (clean.mpi, clean.transport);
        let place = self.hosts.as_deref().unwrap_or("this host");
        self.show(format_args!("{mpi}, on {place}. One rank is killed in each job."));
        let mut trials = Vec::new();
        for (name, job, flags, kind) in TRIALS {
            let command = format!("{job} {flags} {KILL}");
            let outcome = judge(&self.job(&command)?, kind);
            match &outcome {
                Ok(seconds) => self.show(format_args!("  {name:<27} works, in {seconds:.3} s")),
                Err(why) => self.show(format_args!("  {name:<27} no: {why}")),
            }
            let (works, command) = (outcome.is_ok(), format!("ftrma {command}"));
            let (seconds, reason) = (outcome.clone().ok(), outcome.err());
            trials.push(Trial { name, works, seconds, reason, command });
        }
        let survives = trials.iter().any(|trial| trial.name == "local" && trial.works);
        let verdict = match survives {
            true => "survives a death: a lost rank is recovered inside the running job",
            false => {
                "did not recover a rank locally: expect a loss to cost a rollback or a relaunch"
            }
        };
        self.show(format_args!("{mpi} over {transport} {verdict}."));
        let Multipath { links, needs, .. } = Multipath::survey();
        let names = if links.is_empty() { "none".into() } else { links.join(", ") };
        if needs.is_empty() {
            self.show(format_args!("Links: {names}. Jobs on several hosts use them together."));
        } else {
            self.show(format_args!("Links: {names}. For redundant links, as root on every host:"));
            needs.iter().for_each(|need| self.show(format_args!("  {need}")));
        }
        let status = if trials.iter().any(|t| t.works) { Status::Done } else { Status::Lost };
        if self.json {
            let findings =
                Findings { mpi, transport, survives, trials, links, multipath_needs: needs };
            files::print(files::json(&findings)?)?;
        }
        Ok(status.into())
    }

    fn show(&self, line: std::fmt::Arguments) {
        if !self.json {
            let _ = writeln!(io::stdout(), "{line}");
        }
    }

    /// A job's report. Its supervisor bounds every wait.
    fn job(&self, arguments: &str) -> Result<Report> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments.split(' ')).arg("--json").stdin(Stdio::null());
        if let Some(launcher) = &self.launcher {
            command.arg("--launcher").arg(launcher);
        }
        // Variables meant for the user's own jobs must not change a trial, or aim it at their files.
        for flag in FLAGS.iter().filter(|flag| !["launcher", "store-dir"].contains(&flag.name)) {
            command.env_remove(flag.variable());
        }
        match &self.hosts {
            Some(hosts) => command.args(["--hosts", hosts]),
            // The trials stay on this host, even in an allocation.
            None => command.env_remove("SLURM_JOB_ID").env_remove("SLURM_JOBID"),
        };
        let output = command.output()?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            let said = String::from_utf8_lossy(&output.stderr);
            let last = said.lines().last().unwrap_or("a job ended without a report");
            Error::input(last.trim_start_matches("ftrma: error: "))
        })
    }
}

/// The seconds that the recovery took, or why the trial failed.
fn judge(report: &Report, kind: Rung) -> Result<f64, String> {
    match &report.recoveries[..] {
        _ if report.verified != Some(true) => {
            Err(report.error.clone().unwrap_or("the result is wrong".into()))
        }
        [only] if only.kind == kind => Ok(only.seconds),
        [.., last] => {
            let reason = last.reason.as_deref().unwrap_or("after a second failure");
            Err(format!("it took a {} ({reason})", word(last.kind)))
        }
        [] => Err("the kill did not fire".into()),
    }
}
