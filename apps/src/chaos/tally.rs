//! Judges faulted runs, and counts them.

use std::collections::BTreeMap;
use std::fmt;

use ftcore::{Rung, Status};
use serde::Serialize;

use super::fault::Fault;
use crate::child::{Answer, Ended};
use crate::format::word;
use crate::table::Table;

const RUNGS: [Rung; 4] = [Rung::Abft, Rung::Local, Rung::Rollback, Rung::Relaunch];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Right,
    /// It said that it had lost more than it can survive, and it may have.
    Lost,
    /// It did not survive what it should have.
    GaveUp,
    Wrong,
    Hang,
    Leftover,
}

impl Verdict {
    const ALL: [Self; 6] =
        [Self::Right, Self::Lost, Self::GaveUp, Self::Wrong, Self::Hang, Self::Leftover];

    /// With the reason, unless it is right.
    pub fn of(
        ended: &Ended,
        clean: &Answer,
        left: &[String],
        may_be_lost: bool,
    ) -> (Self, Option<String>) {
        let fault = ended.success().and_then(|report| clean.fault_of(ended, report));
        let ended_with = |status: Status| ended.status == Some(status.code().into());
        let (verdict, why) = match ended.success() {
            _ if ended.timed_out => (Self::Hang, ended.why()),
            _ if fault.is_some() => return (Self::Wrong, fault),
            _ if ended_with(Status::Wrong) => (Self::Wrong, ended.why()),
            _ if !left.is_empty() => (Self::Leftover, format!("it left {}", left.join(", "))),
            Some(_) => return (Self::Right, None),
            None if may_be_lost && ended_with(Status::Lost) => (Self::Lost, ended.why()),
            None => (Self::GaveUp, ended.why()),
        };
        (verdict, Some(why))
    }

    fn is_failure(self) -> bool {
        self > Self::Lost
    }
}

#[derive(Serialize)]
pub struct Trial {
    seed: u64,
    fault: Fault,
    /// Empty if the job ended before its fault was due.
    deeds: Vec<String>,
    verdict: Verdict,
    why: Option<String>,
    rungs: Vec<Rung>,
    /// Repeats this run.
    command: String,
    /// The last that a failed job said.
    messages: Vec<String>,
}

impl Trial {
    pub fn new(
        seed: u64,
        fault: Fault,
        deeds: Vec<String>,
        (verdict, why): (Verdict, Option<String>),
        command: String,
        ended: Ended,
    ) -> Self {
        let rungs =
            ended.report.iter().flat_map(|report| &report.recoveries).map(|r| r.kind).collect();
        let messages = if verdict.is_failure() { ended.messages } else { Vec::new() };
        Self { seed, fault, deeds, verdict, why, rungs, command, messages }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let deeds = if self.deeds.is_empty() { "missed".into() } else { self.deeds.join(", ") };
        write!(f, "seed {}, {}: {deeds}: {}", self.seed, word(self.fault), word(self.verdict))?;
        if !self.rungs.is_empty() {
            write!(f, ", by {}", self.rungs.iter().map(word).collect::<Vec<_>>().join(" and "))?;
        }
        self.why.iter().try_for_each(|why| write!(f, " ({why})"))?;
        if self.verdict.is_failure() {
            self.messages.iter().try_for_each(|line| write!(f, "\n    | {line}"))?;
            write!(f, "\n    repeat with: {}", self.command)?;
        }
        Ok(())
    }
}

#[derive(Default, Serialize)]
struct Counts {
    runs: usize,
    /// Runs that ended before their fault was due, or had no process for it.
    missed: usize,
    rungs: BTreeMap<Rung, usize>,
    verdicts: BTreeMap<Verdict, usize>,
}

#[derive(Serialize)]
pub struct Tally {
    pub failed: usize,
    total: Counts,
    faults: BTreeMap<Fault, Counts>,
    runs: Vec<Trial>,
}

impl Tally {
    pub fn new(runs: Vec<Trial>) -> Self {
        let (mut total, mut faults) = (Counts::default(), BTreeMap::new());
        for trial in &runs {
            for counts in [&mut total, faults.entry(trial.fault).or_default()] {
                counts.runs += 1;
                counts.missed += usize::from(trial.deeds.is_empty());
                trial.rungs.iter().for_each(|&rung| *counts.rungs.entry(rung).or_default() += 1);
                *counts.verdicts.entry(trial.verdict).or_default() += 1;
            }
        }
        let failed = runs.iter().filter(|trial| trial.verdict.is_failure()).count();
        Self { failed, total, faults, runs }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["fault", "runs", "missed"].map(String::from).into_iter();
        let mut table = Table::new(1, header.chain(RUNGS.map(word)).chain(Verdict::ALL.map(word)));
        let kinds = self.faults.iter().map(|(fault, counts)| (word(fault), counts));
        for (name, counts) in kinds.chain([("all".into(), &self.total)]) {
            let rungs = RUNGS.map(|rung| counts.rungs.get(&rung).copied().unwrap_or(0));
            let verdicts = Verdict::ALL.map(|it| counts.verdicts.get(&it).copied().unwrap_or(0));
            let numbers = [counts.runs, counts.missed].into_iter().chain(rungs).chain(verdicts);
            table.rows.push([name].into_iter().chain(numbers.map(|n| n.to_string())).collect());
        }
        writeln!(f, "{table}{} of {} runs failed", self.failed, self.total.runs)?;
        let mut failed = self.runs.iter().filter(|trial| trial.verdict.is_failure());
        failed.try_for_each(|trial| writeln!(f, "  {}: {}", word(trial.verdict), trial.command))
    }
}
