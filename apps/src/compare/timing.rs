//! Makes the runs of a sweep, so that no order of them favours a case.
//!
//! A run pays for what ran before it: memory that its predecessor did not use can be many times as slow to
//! touch. So each timed run follows an untimed one of its own case. The cases take turns, so that a drift
//! of the machine hits all alike. `bench-scripts/timing.sh` keeps the same rule for other commands.

use std::time::Duration;

use ftcore::{Error, Report, Result, Status};

use super::archive::{Archive, Run};
use super::case::{self, Case, Failure};
use super::machine::Machine;
use super::sweep::Sweep;
use super::{Flags, results};
use crate::child::{Runner, Workload};
use crate::console::say;
use crate::format::time;

/// Rare enough not to disturb what is measured.
const POLL: Duration = Duration::from_millis(25);
const RETIMINGS: u32 = 4;

/// Makes the runs that the archive lacks. Returns those of the sweep, and whether that is all.
pub fn measure(flags: &Flags, sweep: &Sweep, archive: &mut Archive) -> Result<(Vec<Run>, bool)> {
    let timer = Timer { runner: Runner::new(*flags.timeout, POLL)?, machine: Machine::here() };
    let schedule = sweep.schedule(flags.repeats);
    let mut runs: Vec<Run> = Vec::new();
    for (index, &(repeat, entry)) in schedule.iter().enumerate() {
        let case = &entry.case;
        if let Some(kept) = archive.find(case, repeat, &timer.machine) {
            runs.push(kept.clone());
            continue;
        }
        let Some(job) = job_of(case, repeat, &runs) else { continue };
        let Some(Turn { run, suspect }) = timer.take_turn(case, repeat, job, &runs)? else {
            return Ok((runs, false));
        };
        let ended = &run.ended;
        let is_refused = ended.status == Some(Status::BadInput.code().into());
        if is_refused && runs.is_empty() {
            return Err(Error::input(format!("{}: {}", run.command, ended.why())));
        }
        let round = if repeat == 0 { "trial".into() } else { format!("repeat {repeat}") };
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
        for run in suspect.into_iter().chain([run]) {
            archive.keep(&run)?;
            runs.push(run);
        }
    }
    Ok((runs, true))
}

struct Turn {
    run: Run,
    /// The untimed run, if its result looks wrong. It is kept as a trial, to be reported but not timed.
    suspect: Option<Run>,
}

/// Its methods return `None` if they are interrupted.
struct Timer {
    runner: Runner,
    machine: Machine,
}

impl Timer {
    /// A trial, or a timed run after its untimed one. An untimed run that fails ends the turn.
    fn take_turn(
        &self,
        case: &Case,
        repeat: u32,
        mut job: Workload,
        earlier: &[Run],
    ) -> Result<Option<Turn>> {
        let Some(untimed) = self.run(case, repeat, &mut job)? else { return Ok(None) };
        let cold_seconds = match untimed.ended.success() {
            Some(report) if repeat > 0 => Some(report.wall_seconds),
            _ => return Ok(Some(Turn { run: untimed, suspect: None })),
        };
        let is_suspect = results::check(&untimed, earlier).is_err();
        let suspect = is_suspect.then_some(Run { repeat: 0, ..untimed });
        let timed = self.run(case, repeat, &mut job)?;
        Ok(timed.map(|timed| Turn { run: Run { cold_seconds, ..timed }, suspect }))
    }

    /// A kill that is timed by the trial comes too late for a run that is twice as quick. That run was
    /// not the case, so it times the kill of another, which takes `job`'s place.
    fn run(&self, case: &Case, repeat: u32, job: &mut Workload) -> Result<Option<Run>> {
        let mut retimings = 0..RETIMINGS;
        while let Some(ended) = self.runner.run(job, |_| ())? {
            let is_unharmed = |report: &&Report| {
                report.status == Status::BadInput && report.recoveries.is_empty()
            };
            let report = ended.report.as_ref().filter(|_| case.failure == Some(Failure::Halfway));
            if let Some((report, _)) = report.filter(is_unharmed).zip(retimings.next()) {
                *job = case.job(&case::kill_moment(report, &ended.events, repeat));
                continue;
            }
            let (case, machine, command) =
                (case.clone(), self.machine.clone(), format!("ftrma {job}"));
            return Ok(Some(Run { case, repeat, command, machine, cold_seconds: None, ended }));
        }
        Ok(None)
    }
}

/// The job of a case in a round. There is none after a trial that failed or that ran just as an
/// earlier case did.
fn job_of(case: &Case, repeat: u32, runs: &[Run]) -> Option<Workload> {
    if repeat == 0 {
        return Some(case.job("0"));
    }
    let trials = || runs.iter().filter(|run| run.repeat == 0);
    let own = trials().find(|run| run.case == case.undisturbed())?;
    let ran = own.case_as_run()?;
    let first = trials().find(|run| run.case_as_run().as_ref() == Some(&ran))?;
    let moment = case::kill_moment(own.ended.success()?, &own.ended.events, repeat);
    (first.case == own.case).then(|| case.job(&moment))
}
